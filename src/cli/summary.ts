import { quoted, shortened } from '../common/errors.js'
import { formatBytes, formatCount } from '../common/units.js'
import { noticesOf } from '../jobs/export/notices.js'
import type { EventResult, OutputReport } from '../jobs/export/options.js'
import type { SnapshotResult } from '../jobs/snapshot/snapshot.js'
import type { SyncResult } from '../jobs/sync/result.js'
import type { WrittenFile } from '../parquet/output.js'

const SHOWN_FILES = 20
const SHOWN_COLUMNS = 200

/** The files written, or the first of many, and their total. */
export function fileLines({ rows, files }: { rows: number; files: WrittenFile[] }): string[] {
  const lines = files
    .slice(0, SHOWN_FILES)
    .map(file => `Wrote ${file.path}: ${formatCount(file.rows, 'row')}, ${formatBytes(file.bytes)}`)
  if (files.length === 1) return lines
  if (files.length === 0) return ['No new rows.']
  const bytes = files.reduce((sum, file) => sum + file.bytes, 0)
  return [
    ...lines,
    ...(files.length > SHOWN_FILES ? ['...'] : []),
    `In all ${formatCount(rows, 'row')} in ${formatCount(files.length, 'file')}, ${formatBytes(bytes)}`,
  ]
}

/** What an export of events did, with what is least expected first. */
export function eventLines(result: EventResult): string[] {
  return [...noticesOf(result), ...fileLines(result), ...columnLines(result.outputs)]
}

/** The exports of tables that are gone. */
export function leftoverLines({ leftovers }: SnapshotResult): string[] {
  return leftovers.map(({ path, pruned }) =>
    pruned ? `Removed ${path}, whose table is gone.` : `Left over: ${path}, whose table is gone. --prune removes it.`,
  )
}

/** What a sync did, with what is least expected first. */
export function syncLines(result: SyncResult): string[] {
  const { skipped, updated, superseded, rewritten } = result
  return [
    ...skipped.slice(0, SHOWN_FILES).map(({ table, reason }) => `Skipped ${table}: ${reason}.`),
    ...(skipped.length > SHOWN_FILES ? [`Skipped ${skipped.length - SHOWN_FILES} more; --json lists them.`] : []),
    ...(superseded > 0 ? [`Moved ${formatCount(superseded, 'old row')} to _superseded.`] : []),
    ...(updated > 0 ? [`Updated ${formatCount(updated, 'row')}.`] : []),
    ...(rewritten > 0 ? [`Rewrote ${formatCount(rewritten, 'earlier file')}.`] : []),
    ...fileLines(result),
  ]
}

/** Each output's columns with their types and the reasons for them. */
function columnLines(outputs: OutputReport[]): string[] {
  const lines = outputs.slice(0, SHOWN_FILES).flatMap(({ path, columns, query, overflow }) => {
    const shown = columns
      .filter(({ name }, index) => index < SHOWN_COLUMNS || name === overflow?.column)
      .map(column => ({ ...column, name: shortened(column.name) }))
    const width = (field: 'name' | 'type'): number =>
      Math.min(Math.max(...shown.map(column => column[field].length)), 40)
    const [nameWidth, typeWidth] = [width('name'), width('type')]
    return [
      ...(outputs.length > 1 ? [`Columns of ${path}:`] : []),
      ...shown.map(({ name, type, key, reason }) => {
        const notes = [key === undefined ? '' : `renamed from ${quoted(shortened(key))}`, reason]
          .filter(Boolean)
          .join('; ')
        return `  ${name.padEnd(nameWidth)}  ${type.padEnd(typeWidth)}  ${notes}`.trimEnd()
      }),
      ...(columns.length > shown.length
        ? [`  and ${formatCount(columns.length - shown.length)} more; --json lists them`]
        : []),
      ...(query ? [`Read it with: ${query}`] : []),
    ]
  })
  return outputs.length > SHOWN_FILES
    ? [...lines, `and ${outputs.length - SHOWN_FILES} more outputs; --json lists them`]
    : lines
}
