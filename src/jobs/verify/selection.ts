// The rows of one table that a range and a condition ask for.
import { allOf, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { anyWithin, rangeColumnsOf } from '../../sources/postgres/time-column.js'
import type { Scope } from './scope.js'

export interface Selection {
  /** The columns that the range goes by. A row is in it if any of them is. Without any, all rows are. */
  columns: SourceColumn[]
  /** In PostgreSQL's SQL. */
  where?: string
}

/** A range goes by the times that are `named`, and by those of creation. */
export function selectionOf({ range, where }: Scope, table: TableInfo, named: (string | undefined)[]): Selection {
  const columns = range.isBounded ? rangeColumnsOf(table.columns, named) : []
  return { columns, where: allOf(anyWithin(columns, range.span), where) }
}
