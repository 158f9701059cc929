import { quoted, UsageError } from '../../common/errors.js'
import type { Span } from '../../common/spans.js'
import { HOUR_MS } from '../../common/units.js'
import { Kind } from '../../schema/kinds.js'
import type { EventLine, Origin } from './event-line.js'
import { bucketStartMs, eventMicros } from './event-time.js'
import { kindOfText } from './scan/iso-time.js'

const UNITS = { min: 'minute', h: 'hour', d: 'day', w: 'week', mo: 'month', m: 'month', y: 'year' } as const

/** The time that a date, a time or an age stands for, if the text is one. With `includesDay` a date is that day's end. */
export async function timeIn(text: string, nowMs: number, includesDay: boolean = false): Promise<number | undefined> {
  if (text === 'now') return nowMs
  const [{ default: dayjs }, { default: utc }] = await Promise.all([import('dayjs'), import('dayjs/plugin/utc.js')])
  dayjs.extend(utc)
  const [, count, unit] = /^(\d{1,4})(min|mo|[hdwmy])$/.exec(text) ?? []
  if (unit)
    return dayjs
      .utc(nowMs)
      .subtract(Number(count), UNITS[unit as keyof typeof UNITS])
      .valueOf()
  switch (kindOfText(text)) {
    case Kind.date:
      return dayjs.utc(`${text}T00:00Z`).add(Number(includesDay), 'day').valueOf()
    case Kind.local:
      return dayjs.utc(`${text.replace(' ', 'T')}Z`).valueOf()
    case Kind.zoned:
      return dayjs.utc(text.replace(' ', 'T').replace(/(?<=:.*[+-]\d\d)$/, ':00')).valueOf()
    default:
      return undefined
  }
}

async function resolveTime(text: string, flag: '--start' | '--end', nowMs: number): Promise<number> {
  const ms = await timeIn(text, nowMs, flag === '--end')
  if (ms !== undefined) return ms
  throw new UsageError(
    `${flag} takes an ISO date or time (2025-06-01, 2025-06-01T12:00Z), now, or an age (30min, 1h, 1d, 1w, 1mo, 1y), not ${quoted(text)}.`,
  )
}

/** The events wanted, from `startMs` up to but not including `endMs`. */
export class TimeRange {
  constructor(
    readonly startMs: number,
    readonly endMs: number,
  ) {}

  static async resolve(start: string | undefined, end: string | undefined): Promise<TimeRange> {
    const now = Date.now()
    const range = new TimeRange(
      start === undefined ? -Infinity : await resolveTime(start, '--start', now),
      end === undefined ? Infinity : await resolveTime(end, '--end', now),
    )
    if (range.startMs >= range.endMs)
      throw new UsageError(`--start must be before --end, but they give the range ${range}. Swap them.`)
    return range
  }

  toString(): string {
    const from = this.startMs === -Infinity ? 'the first event' : new Date(this.startMs).toISOString()
    return this.endMs === Infinity ? `from ${from}` : `from ${from} up to ${new Date(this.endMs).toISOString()}`
  }

  get isBounded(): boolean {
    return this.startMs > -Infinity || this.endMs < Infinity
  }

  get span(): Span {
    return { start: this.startMs, end: this.endMs }
  }

  /** How much of a bucket's hour lies in the range. */
  covers(bucket: string): 'all' | 'part' | 'none' {
    if (!this.isBounded) return 'all'
    const ms = bucketStartMs(bucket)
    if (ms >= this.startMs && ms + HOUR_MS <= this.endMs) return 'all'
    return ms >= this.endMs || ms + HOUR_MS <= this.startMs ? 'none' : 'part'
  }

  filter(events: EventLine[]): EventLine[] {
    if (!this.isBounded) return events
    let last: Origin | undefined
    let covered: string
    let bucketMs: number
    return events.filter(({ source, idStart, origin }) => {
      if (origin !== last)
        [last, covered, bucketMs] = [origin, this.covers(origin!.bucket), bucketStartMs(origin!.bucket)]
      if (covered !== 'part') return covered === 'all'
      const ms = eventMicros(source.view, idStart, bucketMs) / 1000
      return ms >= this.startMs && ms < this.endMs
    })
  }
}
