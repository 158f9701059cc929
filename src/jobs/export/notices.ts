import { formatCount } from '../../common/units.js'
import { MAX_KEY_COLUMNS } from '../../sources/json/scan/task.js'
import type { EventResult } from './options.js'

/** What an export did besides adding rows, and which values are not where a reader would look first. */
export function noticesOf({ rows, repeats, rescued, rewritten, outputs }: EventResult): string[] {
  const overflows = outputs.flatMap(({ overflow }) => overflow ?? [])
  const overflowed = overflows.reduce((sum, overflow) => sum + overflow.rows, 0)
  const columns = [...new Set(overflows.map(({ column }) => column))].join(' or ')
  return [
    overflowed > 0 &&
      `Keys past the first ${formatCount(MAX_KEY_COLUMNS)} have no column of their own. They are in ${columns}, as JSON, in ${formatCount(overflowed)} of ${formatCount(rows, 'row')}.`,
    rescued > 0 && `Rescued ${formatCount(rescued, 'value')} to _exact. Their cells are NULL.`,
    rewritten > 0 && `Rewrote ${formatCount(rewritten, 'earlier file')} with the present columns.`,
    repeats > 0 && `Skipped ${formatCount(repeats, 'exact repeat')} of earlier lines.`,
  ].filter(line => line !== false)
}
