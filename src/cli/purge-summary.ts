// The closing lines of `postgres purge` and `postgres restore`.
import { listed } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import { type PurgeResult, stayedLines } from '../jobs/database/purge/result.js'
import type { RestoreResult } from '../jobs/database/restore/options.js'
import type { TableCounts } from '../jobs/database/table-counts.js'

const lineIf = (test: unknown, line: string): string[] => (test ? [line] : [])

/** The rows of each table, after a word such as `from`. */
function rowsByTable({ table, rows, cascaded }: TableCounts, word: string): string {
  return [{ table, rows }, ...cascaded].map(each => `${formatCount(each.rows, 'row')} ${word} ${each.table}`).join(', ')
}

export function purgeLines(result: PurgeResult): string[] {
  const { dryRun, by, before, droppedPartitions, rowsInPlace, publications, omissions } = result
  const range = by ? `, with ${by} before ${before}` : ''
  return [
    `${dryRun ? 'Would purge' : 'Purged'} ${rowsByTable(result, 'from')}${range}.`,
    ...lineIf(droppedPartitions.length, `${dryRun ? 'Would drop' : 'Dropped'} ${listed(droppedPartitions)}.`),
    ...stayedLines(result).map(line => `${dryRun ? 'Would keep' : 'Kept'} ${line}`),
    ...lineIf(omissions.length, `The archive cannot give back ${omissions.join('; ')}.`),
    ...lineIf(
      rowsInPlace && publications.length,
      `The deletes reach the subscribers of the publication ${listed(publications)}, so a mirror loses those rows too.`,
    ),
    ...lineIf(
      rowsInPlace,
      'Deleted rows do not shrink the disk. New rows take their room, and VACUUM FULL or pg_repack gives it back.',
    ),
    ...lineIf(dryRun, 'Nothing has changed. Add --yes to do it.'),
  ]
}

export function restoreLines(result: RestoreResult): string[] {
  const { dryRun, table, createdTable, createdPartitions, skipped, otherRows, omissions } = result
  const created = createdTable ? [table] : createdPartitions
  return [
    `${dryRun ? 'Would restore' : 'Restored'} ${rowsByTable(result, 'to')}.`,
    ...lineIf(created.length, `${dryRun ? 'Would make' : 'Made'} ${listed(created)}.`),
    ...lineIf(skipped, `The database had ${formatCount(skipped, 'row')} already.`),
    ...lineIf(omissions.length, `It leaves out ${omissions.join('; ')}.`),
    ...lineIf(
      otherRows,
      `The archive has ${formatCount(otherRows, 'other row')} that the table lacks and no purge deleted. --all-rows takes those too.`,
    ),
  ]
}
