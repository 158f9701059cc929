// Finds the published columns that a roll gives another type. That can break the queries on them.
import { type Column, written } from '../../../schema/column.js'
import type { Cause } from '../../../spool/causes.js'
import type { TableView } from '../../../table/table.js'
import type { TypeChange } from '../options.js'

/** `placeOf` names a row of the roll. */
export async function typeChanges(
  table: TableView,
  columns: Column[],
  causes: Cause[],
  placeOf: (row: number) => Promise<string>,
): Promise<TypeChange[]> {
  const published = new Map(written(table.schema).map(column => [column.name, column]))
  const changes: TypeChange[] = []
  for (const { name, type: to } of columns) {
    const from = published.get(name)?.type ?? to
    if (from === to) continue
    // a change of a nested or chosen type has no single cause
    const row = causes.find(cause => cause.name === name)?.firstRow
    changes.push({
      path: table.locate(),
      column: name,
      from,
      to,
      record: row === undefined ? undefined : await placeOf(row),
    })
  }
  return changes
}
