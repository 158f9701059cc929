import type { Column } from '../../schema/column.js'
import type { Table } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'

export interface Replaced {
  path: string
  rows: number
}

/** A table that is open for compacting or erasing, with what its job knows of its files. */
export interface Tidied {
  table: Table
  /** The SQL for a row's time, if rows have one. */
  timeOf(columns: Column[]): string | undefined
  /** Sorts the files of a partition by the times of their rows, as far as their names tell. */
  rank(path: string): number
  /** The largest file that merging may make, if that is less than the threshold. */
  mostBytes?: number
  /** Names a file that takes the place of some others, and records that. Called again, it names a further one. */
  merged(transaction: Transaction, files: Replaced[], isReordered?: boolean): Promise<string>
  /** Set if its rows must stay in their order, so that a file that has lost that cannot be merged. */
  needsOrder?: boolean
  /** Brings up to date what else lists the table's files. */
  changed?(transaction: Transaction): Promise<void>
}
