import { groupBy } from '../../common/tasks.js'

/** How many rows a purge has deleted, or a restore has loaded. */
export interface TableCounts {
  table: string
  rows: number
  /** Those of other tables, which a foreign key has led to or which inherit from that one. */
  cascaded: { table: string; rows: number }[]
}

export function countsByTable(named: string, counts: TableCounts['cascaded']): TableCounts {
  const sums = [...groupBy(counts, ({ table }) => table)].map(([table, own]) => ({
    table,
    rows: own.reduce((sum, { rows }) => sum + rows, 0),
  }))
  const rows = sums.find(({ table }) => table === named)?.rows ?? 0
  return { table: named, rows, cascaded: sums.filter(each => each.table !== named && each.rows > 0) }
}
