// `_exact` is a JSON object by column name. Each entry is a string that holds the JSON text of the original value,
// which lets it carry what JSON readers refuse, such as half a surrogate pair.
import { literal, pointerTo } from '../parquet/sql.js'
import type { Cell } from './cell.js'
import { objectOf } from './print.js'

/** The SQL for a column's entry in an `_exact` cell. */
export function entryOf(exact: string, name: string): string {
  const entry = `json_extract_string(${exact}, ${pointerTo(name)})`
  // Each call keeps its own parsed copy of the cells, so it skips those without the name. Other names may be escaped.
  return /^[\w .-]+$/.test(name) ? `(CASE WHEN contains(${exact}, '"${name}"') THEN ${entry} END)` : entry
}

/** The SQL for an `_exact` cell. The entries of `cells` replace those in `earlier`, and its other entries stay. */
export function exactOf(cells: Pick<Cell, 'column' | 'exact'>[], earlier?: string): string {
  const fresh = objectOf(
    cells.flatMap(({ column, exact }) => (exact ? [[column.name, `to_json(${exact})::VARCHAR`]] : [])),
  )
  if (!earlier) return `nullif(${fresh}, '{}')::JSON`
  const removals = literal(JSON.stringify(Object.fromEntries(cells.map(({ column }) => [column.name, null]))))
  return `nullif(json_merge_patch(coalesce(${earlier}, '{}'), ${removals}, ${fresh})::VARCHAR, '{}')::JSON`
}

/** The SQL for an `_exact` cell with further entries, by column name. Those that it has stay. */
export function addToExact(earlier: string, entries: [name: string, text: string][]): string {
  const added = objectOf(entries.map(([name, text]) => [name, `to_json(${text})::VARCHAR`]))
  return `nullif(json_merge_patch(${added}, coalesce(${earlier}, '{}'))::VARCHAR, '{}')::JSON`
}
