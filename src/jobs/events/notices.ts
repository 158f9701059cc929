import { joinFirst, listed, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import { MAX_KEY_COLUMNS } from '../../sources/json/scan/task.js'
import type { EventResult } from './options.js'

/** What an export did besides adding rows, and which values are not where a reader would look first. */
export function noticesOf(
  { rows, repeats, rescued, rewritten, keptOut, outputs, input }: EventResult,
  isDry: boolean = false,
): string[] {
  const overflows = outputs.flatMap(({ overflow }) => overflow ?? [])
  const overflowed = overflows.reduce((sum, overflow) => sum + overflow.rows, 0)
  const columns = [...new Set(overflows.map(({ column }) => column))].join(' or ')
  const {
    rejected = 0,
    unmatched = 0,
    unmatchedFiles = [],
    passedOverFiles = [],
    suggested: { records, dialect } = {},
  } = input ?? {}
  const unsettled = [...new Set(outputs.flatMap(output => output.columns.flatMap(column => column.unsettled ?? [])))]
  return [
    records !== undefined &&
      `Each document became one row. To export the records inside it, pass --records ${quoted(records)}.`,
    dialect !== undefined && `The values look like a ${dialect} export's. To unwrap them, pass --dialect ${dialect}.`,
    unsettled.length > 0 &&
      `The dates in ${listed(unsettled)} can be read in more than one way, so they stay text. Name their format, as in --date-format ${quoted(`${unsettled[0]}=DD/MM/YYYY`)}.`,
    rejected > 0 && `Rejected ${formatCount(rejected, 'malformed record')}.`,
    unmatched > 0 &&
      `Found nothing at --records in ${formatCount(unmatched, 'document')} of ${joinFirst(unmatchedFiles)}. Export those with another --records.`,
    passedOverFiles.length > 0 &&
      `Passed over ${joinFirst(passedOverFiles.map(quoted))}. To export such a file, name it as an input. To leave it out, pass --exclude.`,
    overflowed > 0 &&
      `Keys past the first ${formatCount(MAX_KEY_COLUMNS)} have no column of their own. They are in ${columns}, as JSON, in ${formatCount(overflowed)} of ${formatCount(rows, 'row')}.`,
    rescued > 0 && `Rescued ${formatCount(rescued, 'value')} to _exact. Their cells are NULL.`,
    rewritten > 0 &&
      `${isDry ? 'Would rewrite' : 'Rewrote'} ${formatCount(rewritten, 'earlier file')} with the present columns.`,
    keptOut > 0 && `Kept out ${formatCount(keptOut, 'erased row')}.`,
    repeats > 0 && `Skipped ${formatCount(repeats, 'exact repeat')} of earlier lines.`,
  ].filter(line => line !== false)
}
