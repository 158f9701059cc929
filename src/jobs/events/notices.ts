import { joinFirst, listed, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { InputReport } from '../../sources/json/input/report.js'
import { MAX_KEY_COLUMNS } from '../../sources/json/scan/task.js'
import type { EventResult, TypeChange } from './options.js'

export function retypedMessage({ path, column, from, to, record }: TypeChange, isDry: boolean): string {
  const cause = record ? `, first for ${record}` : ''
  return `The column ${quoted(column)} of ${path} ${isDry ? 'would change' : 'has changed'} from ${from} to ${to}${cause}. Queries on it may need a change. --on-conflict rescue or fail keeps a type.`
}

/** What reading files has found besides the records. */
export function inputNotices(input: InputReport): string[] {
  const { rejected, unmatched, unmatchedFiles, passedOverFiles, waitingFiles, otherKeys, unusedDialect } = input
  const { records, dialect } = input.suggested
  return [
    records !== undefined &&
      `Each document became one row. To export the records inside it, pass --records ${quoted(records)}.`,
    dialect !== undefined && `The values look like a ${dialect} export's. To unwrap them, pass --dialect ${dialect}.`,
    unusedDialect !== undefined && `--dialect ${unusedDialect} has unwrapped nothing. Check that it is the right one.`,
    rejected > 0 && `Rejected ${formatCount(rejected, 'malformed record')}.`,
    unmatched > 0 &&
      `Found nothing at --records in ${formatCount(unmatched, 'document')} of ${joinFirst(unmatchedFiles)}. Export those with another --records.`,
    otherKeys.length > 0 &&
      `Left behind ${listed(otherKeys)}, outside --records. --carry copies a field into each row.`,
    passedOverFiles.length > 0 &&
      `Passed over ${joinFirst(passedOverFiles.map(quoted))}. To export such a file, name it as an input. To leave it out, pass --exclude.`,
    waitingFiles.length > 0 &&
      `The end of ${joinFirst(waitingFiles)} is not whole yet or has been replaced, and waits for the next run.`,
  ].filter(line => line !== false)
}

/** What an export did besides adding rows, and which values are not where a reader would look first. */
export function noticesOf(
  { rows, repeats, otherVersions, rescued, rewritten, keptOut, outputs, input }: EventResult,
  isDry: boolean = false,
): string[] {
  const overflows = outputs.flatMap(({ overflow }) => overflow ?? [])
  const overflowed = overflows.reduce((sum, overflow) => sum + overflow.rows, 0)
  const columns = [...new Set(overflows.map(({ column }) => column))].join(' or ')
  const unsettled = [...new Set(outputs.flatMap(output => output.columns.flatMap(column => column.unsettled ?? [])))]
  return [
    ...(input ? inputNotices(input) : []),
    unsettled.length > 0 &&
      `The dates in ${listed(unsettled)} can be read in more than one way, so they stay text. Name their format, as in --date-format ${quoted(`${unsettled[0]}=DD/MM/YYYY`)}.`,
    overflowed > 0 &&
      `Keys past the first ${formatCount(MAX_KEY_COLUMNS)} have no column of their own. They are in ${columns}, as JSON, in ${formatCount(overflowed)} of ${formatCount(rows, 'row')}.`,
    rescued > 0 && `Rescued ${formatCount(rescued, 'value')} to _exact. Their cells are NULL.`,
    rewritten > 0 &&
      `${isDry ? 'Would rewrite' : 'Rewrote'} ${formatCount(rewritten, 'earlier file')} with the present columns.`,
    keptOut > 0 && `Kept out ${formatCount(keptOut, 'erased row')}.`,
    repeats > 0 && `Skipped ${formatCount(repeats, 'exact repeat')} of earlier lines.`,
    otherVersions > 0 && `Left out ${formatCount(otherVersions, 'other version')} of known ids, by --on-repeat.`,
  ].filter(line => line !== false)
}
