import { DAY_MS } from '../../common/units.js'
import type { Batch } from '../../parquet/feed.js'
import { dayOf, END_MS, type Fingerprint, FIRST_MS, type Span, type Window } from './windows.js'

const TWO_32 = 2 ** 32
/** A slot is scattered if it gets more rows this long after its first. */
const SCATTERED_AFTER_ROWS = 200_000

/** The fetched rows that go to one file: those of a window, of one day of a gap, or the undated ones. */
export class Slot {
  count: number = 0
  firstMs: number = Infinity
  lastMs: number = -Infinity
  private low: number = 0
  private high: number = 0

  constructor(
    readonly id: number,
    readonly start: number,
    readonly end: number,
    /** How many rows had been fetched before its first. */
    readonly position: number,
    readonly window?: Window,
  ) {}

  add(ms: number, low: number, high: number): void {
    this.count++
    if (ms < this.firstMs) this.firstMs = ms
    if (ms > this.lastMs) this.lastMs = ms
    const sum = this.low + low
    this.low = sum >>> 0
    this.high = (this.high + high + (sum >= TWO_32 ? 1 : 0)) >>> 0
  }

  get fingerprint(): Fingerprint {
    return { count: this.count, sum: ((BigInt(this.high) << 32n) | BigInt(this.low)).toString(36) }
  }

  /** The span of a new window. One near the present ends at its last row, so that the next cycle adds a file and rewrites none. */
  span(nowMs: number): Span {
    return {
      start: this.start >= nowMs ? this.firstMs : this.start,
      end: this.end > nowMs - DAY_MS ? this.lastMs + 1 : this.end,
    }
  }
}

/** Sorts fetched rows into slots, and sums their hashes on the way so that a new window needs no second query. */
export class Slots {
  readonly undated: Slot = new Slot(0, NaN, NaN, 0)
  private readonly byStart: Map<number, Slot> = new Map()
  private readonly scattered: Set<Slot> = new Set()
  private last: Slot = this.undated
  private rows: number = 0

  /** The spans are sorted. Rows dated before and after `nowMs` never share a new window. */
  constructor(
    private readonly spans: (Span & { window?: Window })[],
    private readonly nowMs: number,
  ) {}

  get dated(): Slot[] {
    return [...this.byStart.values()].sort((a, b) => a.start - b.start)
  }

  /** Whether the rows come about in order of time, so that few slots would be cut in two by ending a query now. */
  get areClustered(): boolean {
    return this.scattered.size < this.byStart.size / 10
  }

  /** Fills a batch's last column with slot numbers, from its timestamps and the hashes in the column before. */
  assign({ vectors, rows }: Batch, timestampIndex: number): void {
    const times = vectors[timestampIndex]
    const [{ slots: hashes }, numbers] = vectors.slice(-2)
    // makes each batch look its first slot up, which is where scattering is noticed
    this.last = this.undated
    for (let row = 0; row < rows; row++) {
      const high = times.slots.getInt32(row * 8 + 4, true)
      // microseconds to milliseconds in exact steps, as 2^32 is 4,294,967 thousands and 296
      const ms = high * 4_294_967 + Math.floor((high * 296 + times.slots.getUint32(row * 8, true)) / 1000)
      const slot = times.isNull(row) || ms < FIRST_MS || ms >= END_MS ? this.undated : this.slotAt(ms)
      slot.add(ms, hashes.getUint32(row * 8, true), hashes.getUint32(row * 8 + 4, true))
      const at = numbers.next()
      numbers.slots.setInt32(at, slot.id, true)
    }
    this.rows += rows
  }

  private slotAt(ms: number): Slot {
    if (ms >= this.last.start && ms < this.last.end) return this.last
    const { spans, nowMs } = this
    let low = 0
    for (let high = spans.length - 1; low < high;) {
      const middle = (low + high + 1) >> 1
      if (spans[middle].start <= ms) low = middle
      else high = middle - 1
    }
    let { start, end } = spans[low]
    if (!spans[low].window) {
      start = Math.max(start, dayOf(ms), ms >= nowMs ? nowMs : start)
      end = Math.min(end, dayOf(ms) + DAY_MS, ms < nowMs ? nowMs : end)
    }
    if (!this.byStart.has(start))
      this.byStart.set(start, new Slot(this.byStart.size + 1, start, end, this.rows, spans[low].window))
    this.last = this.byStart.get(start)!
    if (this.rows - this.last.position > SCATTERED_AFTER_ROWS) this.scattered.add(this.last)
    return this.last
  }
}
