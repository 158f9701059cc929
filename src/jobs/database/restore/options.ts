import { UsageError } from '../../../common/errors.js'
import type { AccessOptions } from '../../../sources/postgres/options.js'
import type { PathOptions } from '../../../stored/find.js'
import type { TableCounts } from '../table-counts.js'

/** Everything `postgres restore` can be told. Each option is the flag of the same name. */
export interface RestoreOptions extends PathOptions, Omit<AccessOptions, 'allowRowSecurity'> {
  from: string
  table: string
  into?: string
  where?: string
  allRows?: boolean
  cascade?: boolean
  allowOmissions?: boolean
  allowTriggers?: boolean
  dryRun?: boolean
}

export interface RestoreResult extends TableCounts {
  /** Set if nothing has changed, and the rest tells what would. */
  dryRun: boolean
  createdTable: boolean
  /** The rows that the database had already. */
  skipped: number
  /** The rows that have left the database in other ways than by a purge, and that only `allRows` takes. */
  otherRows: number
  createdPartitions: string[]
  /** What was not loaded, in words. */
  omissions: string[]
}

export function checkOptions({ from, table, into, where, cascade }: RestoreOptions): void {
  if (!from || !table) throw new UsageError('Name the output with --from, and the table with --table.')
  // an unset variable of a script must not change what is loaded, or where to
  if (where?.trim() === '') throw new UsageError('--where is empty. Give a condition, or leave it out.')
  if (into === '') throw new UsageError('--into is empty. Name a table, or leave it out.')
  if (cascade && into !== undefined)
    throw new UsageError('--into loads one table, so leave out --cascade, and restore each table in turn.')
}
