// The closing lines of the commands that take a PATH.
import { shortened } from '../common/errors.js'
import { formatBytes, formatCount } from '../common/units.js'
import type { CompactResult } from '../jobs/compact.js'
import type { EraseResult, Receipt } from '../jobs/erase/result.js'
import type { Inspected, InspectResult } from '../jobs/inspect.js'
import { checkLines } from '../jobs/verify/report.js'
import { unfinishedMessage } from '../stored/runs.js'
import type { VerifyResult } from '../jobs/verify/verdict.js'
import { FORMAT_TITLES } from '../table/formats/options.js'
import { withArticle } from '../table/state/entries.js'

export function verifyLines({ checks, faults, notes, verdict }: VerifyResult): string[] {
  return [...checks.flatMap(checkLines), ...notes, ...faults, verdict]
}

/** Rows of cells in columns. Those at the places in `right` are aligned to the right. */
function aligned(rows: string[][], right: number[]): string[] {
  const widths = rows[0].map((_, place) => Math.min(Math.max(...rows.map(row => row[place].length)), 40))
  return rows.map(row =>
    `  ${row.map((cell, place) => cell[right.includes(place) ? 'padStart' : 'padEnd'](widths[place])).join('  ')}`.trimEnd(),
  )
}

function outputLines({
  path,
  kind,
  format,
  source,
  times,
  rows,
  deletedRows,
  purgedRows,
  unsettledRows,
  files,
  bytes,
  fileBytes,
  columns,
  filesIfCompacted,
  unfinishedRun,
}: Inspected): string[] {
  const unfinished = unfinishedRun ? [unfinishedMessage(unfinishedRun)] : []
  if (unfinishedRun && columns.length === 0) return [`${path}: a backfill with no rows yet`, ...unfinished]
  const { least, median, most } = fileBytes
  const sizes =
    files > 1 ? `, from ${formatBytes(least)} to ${formatBytes(most)} each, median ${formatBytes(median)}` : ''
  const percent = (share: number): string =>
    share > 0 && share < 0.005 ? '<1%' : share < 1 && share > 0.995 ? '>99%' : `${Math.round(share * 100)}%`
  const cells = columns.map(column => [
    shortened(column.name),
    shortened(column.type, 160),
    column.nullShare === undefined ? '' : percent(column.nullShare),
    formatBytes(column.bytes),
    [column.reason, column.cause && `because of ${column.cause}`].filter(Boolean).join(', '),
  ])
  return [
    `${path}: ${withArticle(kind)}${FORMAT_TITLES[format] ? ` in ${FORMAT_TITLES[format]}` : ''}${source ? ` from ${source}` : ''}`,
    `${formatCount(rows, 'row')} in ${formatCount(files, 'file')}, ${formatBytes(bytes)}${sizes}`,
    ...unfinished,
    ...(deletedRows ? [`The files also hold ${formatCount(deletedRows, 'row')} marked as deleted.`] : []),
    ...(purgedRows ? [`Purged from the database: ${formatCount(purgedRows, 'row')}.`] : []),
    ...(unsettledRows
      ? [
          `A purge or restore was stopped at ${formatCount(unsettledRows, 'row')}. The next sync finds out where those are.`,
        ]
      : []),
    ...(times ? [`${times.column} from ${times.from} to ${times.to}`] : []),
    ...aligned([['Column', 'Type', 'Nulls', 'Size', ''], ...cells], [2, 3]),
    ...(filesIfCompacted ? [`Compaction would pay: it leaves about ${formatCount(filesIfCompacted, 'file')}.`] : []),
  ]
}

export function inspectLines({ outputs }: InspectResult): string[] {
  return outputs.flatMap((output, index) => [
    ...(index > 0 ? [''] : []),
    ...(output.ddl?.split('\n') ?? outputLines(output)),
  ])
}

export function compactLines({ merged, mergedBytes, files, passedOver }: CompactResult, isDry: boolean): string[] {
  const bytes = files.reduce((sum, file) => sum + file.bytes, 0)
  return [
    ...(passedOver > 0 ? [`Left ${formatCount(passedOver, 'file')} of no dataset, archive or snapshot alone.`] : []),
    merged === 0
      ? 'There are no small files to merge.'
      : `${isDry ? 'Would merge' : 'Merged'} ${formatCount(merged, 'file')} of ${formatBytes(mergedBytes)} into ${formatCount(files.length, 'file')} of ${formatBytes(bytes)}.`,
  ]
}

function receiptLine({ path, rows, oldVersions, searched, purged, problem }: Receipt, isDry: boolean): string {
  if (problem) return `${path} may still hold the rows. ${problem}`
  if (!searched) return `Skipped ${path}, which lacks a column of the condition.`
  const versions = oldVersions > 0 ? ` and ${formatCount(oldVersions, 'old version')}` : ''
  return `${path}: ${formatCount(rows, 'row')}${versions}${purged ? `; its history ${isDry ? 'would go' : 'is gone'}` : ''}`
}

export function eraseLines({ rows, changedFiles, outputs }: EraseResult, isDry: boolean): string[] {
  const old = outputs.reduce((sum, { oldVersions }) => sum + oldVersions, 0)
  const versions = old > 0 ? ` and ${formatCount(old, 'old version')}` : ''
  const files = changedFiles > 0 ? ` from ${formatCount(changedFiles, 'file')}` : ''
  const none = outputs.some(({ problem }) => problem) ? [] : ['No row matches.']
  return [
    ...outputs
      .filter(({ problem, purged }) => outputs.length > 1 || problem || purged)
      .map(each => receiptLine(each, isDry)),
    ...(rows + old > 0
      ? [`${isDry ? 'Would erase' : 'Erased'} ${formatCount(rows, 'row')}${versions}${files}.`]
      : none),
  ]
}
