// The rows of one table that a range and a condition ask for.
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { anyWithin, chooseTimestamp, datingColumns } from '../../sources/postgres/time-column.js'
import type { Scope } from './scope.js'

export interface Selection {
  /** The columns that the range goes by. A row is in it if any of them is. Without any, all rows are. */
  columns: SourceColumn[]
  /** In PostgreSQL's SQL. */
  where?: string
}

/** All of some conditions. A line end closes any `--` comment at the end of one. */
export function allOf(...conditions: (string | undefined)[]): string | undefined {
  return conditions.flatMap(each => (each ? `(${each}\n)` : [])).join(' AND ') || undefined
}

/** `times` are the names of the columns that the table's output goes by. Default: the one that `sync` would choose. */
export function selectionOf(
  { range, where }: Scope,
  table: TableInfo,
  partitionKeys: string[],
  times: (string | undefined)[] = [],
): Selection {
  const own = table.columns.some(({ name }) => times.includes(name))
    ? times
    : [chooseTimestamp(table, undefined, undefined)?.name]
  const columns = range.isBounded ? datingColumns(table.columns, [...own, ...partitionKeys]) : []
  return { columns, where: allOf(anyWithin(columns, { start: range.startMs, end: range.endMs }), where) }
}
