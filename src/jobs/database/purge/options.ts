import { quoted, UsageError } from '../../../common/errors.js'
import { durationMs } from '../../../common/units.js'
import { timeIn } from '../../../sources/json/time-range.js'
import { type Access, accessOf, type AccessOptions } from '../../../sources/postgres/options.js'
import type { PathOptions } from '../../../stored/find.js'

/** Everything `postgres purge` can be told. Each option is the flag of the same name. */
export interface PurgeOptions extends PathOptions, Omit<AccessOptions, 'allowRowSecurity'> {
  from: string
  table: string
  /** An age such as `90d` or `6mo`, a date, or a time. */
  before?: string | Date
  by?: string
  where?: string
  cascade?: boolean
  allowOmissions?: boolean
  /** Without it nothing changes, and the result tells what would. */
  yes?: boolean
  batchSize?: number
  maxDuration?: string | number
  /** 0 does not wait for replicas. */
  maxLag?: string | number
}

/** Those options, checked and with their defaults. */
export interface PurgeSettings extends Pick<PurgeOptions, 'from' | 'table' | 'by' | 'where'> {
  access: Access
  startedMs: number
  beforeMs?: number
  cascade: boolean
  allowOmissions: boolean
  isDry: boolean
  batchSize: number
  maxDurationMs: number
  maxLagMs: number
}

async function cutoffOf(before: string | Date, nowMs: number): Promise<number> {
  if (typeof before === 'string' && /^\d+m$/.test(before))
    throw new UsageError(`--before ${before} could be minutes or months. Write ${before}in or ${before}o.`)
  const ms = before instanceof Date ? before.getTime() : await timeIn(before, nowMs)
  if (Number.isFinite(ms)) return ms!
  throw new UsageError(
    `--before takes an age (12h, 90d, 8w, 6mo, 1y), a date (2025-06-01) or a time (2025-06-01T12:00Z), not ${quoted(String(before))}.`,
  )
}

export async function purgeSettings(options: PurgeOptions): Promise<PurgeSettings> {
  const { from, table, before, by, where, batchSize = 50_000, maxDuration, maxLag = '10s' } = options
  const startedMs = Date.now()
  if (!from || !table) throw new UsageError('Name the archive with --from, and the table with --table.')
  if (before === undefined && where === undefined) throw new UsageError('Say which rows go, with --before or --where.')
  // an unset variable of a script must not widen the purge
  if (where?.trim() === '') throw new UsageError('--where is empty. Give a condition, or leave it out.')
  if (by !== undefined && before === undefined)
    throw new UsageError('--by names the column for --before. Pass that too.')
  if (!Number.isInteger(batchSize) || batchSize < 1) throw new UsageError('--batch-size must be 1 or more.')
  return {
    ...{ from, table, by, where, startedMs, batchSize },
    access: accessOf({ ...options, allowRowSecurity: false }),
    beforeMs: before === undefined ? undefined : await cutoffOf(before, startedMs),
    cascade: options.cascade === true,
    allowOmissions: options.allowOmissions === true,
    isDry: options.yes !== true,
    maxDurationMs: maxDuration === undefined ? Infinity : durationMs(maxDuration, '--max-duration', 1),
    maxLagMs: durationMs(maxLag, '--max-lag') || Infinity,
  }
}
