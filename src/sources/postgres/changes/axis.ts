import type { PartitionChoice } from '../../../common/partitions.js'
import { END_MS, FIRST_MS, type Span, UNDATED } from '../../../common/spans.js'
import { DAY_MS, HOUR_MS } from '../../../common/units.js'
import { identifier } from '../../../parquet/sql.js'
import { Wire } from '../decoder.js'
import type { SourceColumn } from '../describe.js'

/** A column without a zone holds local time, which can be this far behind UTC. */
const LARGEST_ZONE_LAG_MS = 12 * HOUR_MS
/** The cells are part of the stored layout, so this must not change. */
export const KEY_CELLS = 1024

/** What a table's rows are sorted into windows by. */
export interface Axis {
  readonly whole: Span
  /** The SQL for a row's value, which is a timestamp or an integer of 64 bits. NULL is undated. */
  readonly value: string
  readonly wire: Wire
  /** The position that a decoded value stands for, given its two halves. */
  positionOf(high: number, low: number): number
  /** Set if the value is just this column's. */
  readonly plainColumn?: SourceColumn
  /** The condition for the rows in some sorted and separate spans. */
  within(spans: Span[]): string
  /** The SQL for which of those spans a row is in, from 1. */
  bucket(spans: Span[]): string
  /** What a cycle checks that is told to look back to a time. */
  since(fromMs: number): Span
  /** The largest span round a position that a new window may have. */
  cellAt(position: number): Span
  /** The span of a new window, given the most that it may have and the first and last position in it. */
  fit(cell: Span, first: number, last: number): Span
}

const startOf = (ms: number, unitMs: number): number => ms - (((ms % unitMs) + unitMs) % unitMs)
const dayOf = (ms: number): number => startOf(ms, DAY_MS)

/** A time as PostgreSQL reads it. */
function timeText(ms: number): string {
  const date = new Date(ms)
  const year = date.getUTCFullYear()
  return `${String(year > 0 ? year : 1 - year).padStart(4, '0')}${date.toISOString().slice(-20, -1)}+00${year > 0 ? '' : ' BC'}`
}

function joined(spans: Span[]): Span[] {
  const all: Span[] = []
  for (const { start, end } of spans) {
    if (all.at(-1)?.end === start) all.at(-1)!.end = end
    else all.push({ start, end })
  }
  return all
}

/** Rows by a time column or, where that is NULL, by a second one. The session is in UTC, so a time without a zone counts as UTC. */
export class TimeAxis implements Axis {
  readonly whole: Span = { start: FIRST_MS, end: UNDATED.end }
  readonly wire: Wire = Wire.timestamp
  readonly value: string
  readonly plainColumn?: SourceColumn
  private readonly type: string

  /** No window crosses a span of `partitionBy`, and rows dated before and after `nowMs` never share a new one. */
  constructor(
    private readonly column: SourceColumn,
    private readonly fallback: SourceColumn | undefined,
    private readonly partitionBy: PartitionChoice,
    private readonly nowMs: number,
  ) {
    this.type = column.base.name === 'timestamptz' ? 'timestamptz' : 'timestamp'
    // dates and timestamps go further than Parquet does
    const timeOf = ({ name }: SourceColumn): string =>
      `(CASE WHEN ${identifier(name)} >= '${timeText(END_MS)}' THEN 'infinity' ELSE ${identifier(name)} END)::${this.type}`
    const hasFallback = fallback && !column.notNull
    this.plainColumn = hasFallback || column.base.name === 'date' ? undefined : column
    this.value = hasFallback ? `coalesce(${timeOf(column)}, ${timeOf(fallback)})` : timeOf(column)
  }

  positionOf(high: number, low: number): number {
    // microseconds to milliseconds in exact steps, as 2^32 is 4,294,967 thousands and 296
    const ms = high * 4_294_967 + Math.floor((high * 296 + low) / 1000)
    return ms >= FIRST_MS && ms < END_MS ? ms : UNDATED.start
  }

  within(spans: Span[]): string {
    const { column, fallback } = this
    const name = identifier(column.name)
    const hasUndated = spans.at(-1)!.end > END_MS
    const isNull = fallback
      ? `${name} IS NULL AND (${this.dated(fallback, spans)}${hasUndated ? ` OR ${identifier(fallback.name)} IS NULL` : ''})`
      : hasUndated && `${name} IS NULL`
    return `${this.dated(column, spans)}${isNull && !column.notNull ? ` OR ${isNull}` : ''}`
  }

  bucket(spans: Span[]): string {
    // a NULL, or a value before the first span, is an undated row, and those belong to the last span
    return `coalesce(nullif(${this.search(spans.map(({ start }) => start))}, 0), ${spans.length})`
  }

  since(fromMs: number): Span {
    const { name } = this.column.base
    const lagMs = name === 'timestamptz' ? 0 : LARGEST_ZONE_LAG_MS + (name === 'date' ? DAY_MS : 0)
    return { start: Math.max(fromMs - lagMs, FIRST_MS), end: this.whole.end }
  }

  cellAt(ms: number): Span {
    if (ms === UNDATED.start) return UNDATED
    const { start, end } = this.partitionAt(ms)
    const { nowMs } = this
    return ms < nowMs ? { start, end: Math.min(end, nowMs) } : { start: Math.max(start, nowMs), end }
  }

  /** A window near the present ends at its last row, so that the next cycle finds its rows in a gap and compares none. */
  fit(cell: Span, first: number, last: number): Span {
    if (first === UNDATED.start) return UNDATED
    const { nowMs } = this
    const days = { start: Math.max(cell.start, dayOf(first)), end: Math.min(cell.end, dayOf(last) + DAY_MS) }
    const { start, end } = this.partitionBy === 'none' ? days : cell
    return { start: start >= nowMs ? first : start, end: end > nowMs - DAY_MS ? last + 1 : end }
  }

  private partitionAt(ms: number): Span {
    const { partitionBy } = this
    if (partitionBy === 'day') return { start: dayOf(ms), end: dayOf(ms) + DAY_MS }
    if (partitionBy === 'hour') return { start: startOf(ms, HOUR_MS), end: startOf(ms, HOUR_MS) + HOUR_MS }
    if (partitionBy === 'none') return { start: FIRST_MS, end: END_MS }
    const first = partitionBy === 'year' ? 0 : new Date(ms).getUTCMonth()
    const monthAt = (month: number): number => new Date(dayOf(ms)).setUTCMonth(month, 1)
    const end = monthAt(first + (partitionBy === 'year' ? 12 : 1))
    return { start: Math.max(monthAt(first), FIRST_MS), end: Number.isNaN(end) ? END_MS : end }
  }

  /** The condition for a column's values, other than NULL, in some spans. It names the column bare, so that an index serves. */
  private dated(column: SourceColumn, spans: Span[]): string {
    const name = identifier(column.name)
    const time = (ms: number): string =>
      `'${timeText(ms)}'::${column.base.name === 'timestamptz' ? 'timestamptz' : 'timestamp'}`
    const range = ({ start, end }: Span): string =>
      `${name} >= ${time(Math.max(start, FIRST_MS))}${end > END_MS ? '' : ` AND ${name} < ${time(end)}`}`
    const ranges = joined(spans)
    const past = ranges.at(-1)!.end > END_MS ? ` OR ${name} = '-infinity'` : ''
    // a few ranges can each use an index; many are quicker as one search
    if (ranges.length <= 8) return ranges.map(range).join(' OR ') + past
    const bounds = ranges.flatMap(({ start, end }) => (end > END_MS ? [start] : [start, end]))
    return `${range({ start: ranges[0].start, end: ranges.at(-1)!.end })} AND ${this.search(bounds)} % 2 = 1${past}`
  }

  private search(bounds: number[]): string {
    const value = this.plainColumn ? identifier(this.plainColumn.name) : this.value
    return `width_bucket(${value}, '{${bounds.map(ms => `"${timeText(Math.max(ms, FIRST_MS))}"`).join(',')}}'::${this.type}[])`
  }
}

/** Rows of a table without a time, by the hash of their identity. Each cell is a window. */
export class KeyAxis implements Axis {
  readonly whole: Span = { start: 0, end: KEY_CELLS }
  readonly wire: Wire = Wire.long
  readonly value: string

  constructor(identityHash: string) {
    this.value = `(${identityHash} & ${KEY_CELLS - 1})`
  }

  positionOf(_high: number, low: number): number {
    return low
  }

  within(spans: Span[]): string {
    return `width_bucket(${this.value}, '{${joined(spans).flatMap(({ start, end }) => [start, end])}}'::int8[]) % 2 = 1`
  }

  bucket(spans: Span[]): string {
    return `width_bucket(${this.value}, '{${spans.map(({ start }) => start)}}'::int8[])`
  }

  since(): Span {
    return this.whole
  }

  cellAt(cell: number): Span {
    return { start: cell, end: cell + 1 }
  }

  fit(cell: Span): Span {
    return cell
  }
}
