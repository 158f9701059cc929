// What `--columns` asks of each table.
import { listed, UsageError } from '../../common/errors.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { labelOf, type SourceTable } from '../../sources/postgres/tables.js'

/** After a table's name, this stands for all its columns. */
export const ALL_COLUMNS = '*'

function nameFor(entry: string, table: SourceTable, columns: SourceColumn[]): string | undefined {
  if (!entry.includes('.') || columns.some(({ name }) => name === entry)) return entry
  const prefix = [`${labelOf(table)}.`, `${table.name}.`].find(each => entry.startsWith(each))
  return prefix && entry.slice(prefix.length)
}

/** The names of the columns that are asked of a table, or undefined if none is. */
export function askedColumns(entries: string[], table: SourceTable, columns: SourceColumn[]): string[] | undefined {
  const names = new Set(entries.flatMap(entry => nameFor(entry, table, columns) ?? []))
  return names.size > 0 ? [...names] : undefined
}

/** The error for entries that fit none of the tables, if there are any. A mistyped table would be exported whole. */
export function strayColumns(
  entries: string[],
  tables: { table: SourceTable; columns: SourceColumn[] }[],
): UsageError | undefined {
  const stray = entries.filter(
    entry => entry.includes('.') && tables.every(({ table, columns }) => nameFor(entry, table, columns) === undefined),
  )
  return stray.length > 0
    ? new UsageError(`--columns names ${listed(stray)}, which fits no chosen table. Write table.column.`)
    : undefined
}
