import { Cron } from 'croner'

import { quoted, UsageError } from '../../common/errors.js'
import { durationMs, isDuration } from '../../common/units.js'

/** When the next cycle is due, given the start of the last. Times that pass during a cycle are not made up for. */
export function parseSchedule(interval: string | number): (lastStartMs: number) => number {
  if (typeof interval === 'number' || isDuration(interval)) {
    const ms = durationMs(interval, '--interval', 1)
    return lastStartMs => lastStartMs + ms
  }
  try {
    const cron = new Cron(interval, { timezone: process.env.TZ || 'UTC' })
    if (cron.nextRun()) return () => cron.nextRun()?.getTime() ?? Infinity
  } catch {
    // refused below
  }
  throw new UsageError(
    `--interval takes a duration such as 30m or a cron expression such as "0 * * * *", not ${quoted(interval)}.`,
  )
}
