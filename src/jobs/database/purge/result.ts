import { ExportError } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { TableCounts } from '../table-counts.js'

/** Why a row stays, each with what follows its count in a message. */
export const REASONS = {
  unarchived: 'with no equal copy in the archive. Run sync, and purge again',
  erased: 'that the archive has erased. Pass --allow-omissions to delete those too',
  referenced: 'that other rows refer to. Purge those first',
  children: 'whose deletion would cascade to rows that stay. Run sync, and purge again',
  locked: 'that other sessions had locked. Purge again',
  changed: 'that came or changed during the purge. Run sync, and purge again',
  stopped: 'that the purge did not reach before it stopped. Purge again',
} as const
export type Reason = keyof typeof REASONS
export type Stayed = Partial<Record<Reason, number>>

export interface PurgeResult extends TableCounts {
  /** Set if nothing has changed, and the rest tells what would. */
  dryRun: boolean
  /** The time that `before` stands for, and the column that it went by. */
  before?: string
  by?: string
  droppedPartitions: string[]
  /** How many of all those rows went from tables that stay, which gives no disk space back. */
  rowsInPlace: number
  /** The rows that were asked for and stay, by their reason. */
  stayed: Stayed
  /** The archive's files that prove no row, and that sync does not write again: missing ones, and those of another tool. */
  unusableFiles: string[]
  /** The publications that are sent the deletes. */
  publications: string[]
  /** What the archive cannot give back, in words. */
  omissions: string[]
}

export const countOf = (stayed: Stayed): number => Object.values(stayed).reduce((sum, rows) => sum + rows, 0)

export function stayedLines({ stayed, unusableFiles: [first, ...others] }: PurgeResult): string[] {
  const lines = Object.entries(stayed).map(
    ([reason, rows]) => `${formatCount(rows, 'row')} ${REASONS[reason as Reason]}.`,
  )
  if (!first || !(stayed.unarchived || stayed.children)) return lines
  const more = others.length > 0 ? ` and ${formatCount(others.length, 'other file')}` : ''
  const advice = `Sync cannot archive the rows of ${first}${more} again, since it replaces no file that is missing or another tool's. Put a missing file back, or sync the table to another output and purge from that.`
  const index = Object.keys(stayed).findIndex(reason => reason === 'unarchived' || reason === 'children')
  return lines.with(index, `${lines[index]} ${advice}`)
}

/** Some of the rows that were asked for are still in the database. */
export class IncompletePurge extends ExportError {
  constructor(readonly result: PurgeResult) {
    super(`Not every row was purged. These stay: ${stayedLines(result).join(' ')}`)
  }
}
