import { indexAt, type Span, UNDATED } from '../../../common/spans.js'
import type { Batch } from '../../../parquet/feed.js'
import type { Vector } from '../../../parquet/vector.js'
import type { Axis } from '../../../sources/postgres/changes/axis.js'
import type { Fingerprint, Window } from '../../../sources/postgres/changes/window-queries.js'
import type { Stretch } from './timeline.js'

const TWO_32 = 2 ** 32
/** A file is scattered if it gets more rows this long after its first. */
const SCATTERED_AFTER_ROWS = 200_000

/** A sum modulo 2^64, in two halves. */
class Sum {
  private low: number = 0
  private high: number = 0

  add(values: DataView, at: number): void {
    const low = this.low + values.getUint32(at, true)
    this.low = low >>> 0
    this.high = (this.high + values.getUint32(at + 4, true) + (low >= TWO_32 ? 1 : 0)) >>> 0
  }

  toString(): string {
    return ((BigInt(this.high) << 32n) | BigInt(this.low)).toString(36)
  }
}

/** The fetched rows of one window, which may be a new one in a gap. */
export class WindowRows implements Span {
  count: number = 0
  first: number = Infinity
  last: number = -Infinity
  readonly sum: Sum = new Sum()
  readonly stamp: Sum = new Sum()

  constructor(
    readonly start: number,
    readonly end: number,
    /** The number of the temporary file that its rows go to. */
    readonly file: number,
    readonly window?: Window,
  ) {}

  get fingerprint(): Fingerprint {
    return { count: this.count, sum: String(this.sum), stamp: String(this.stamp) }
  }
}

/** Sorts fetched rows into windows, and sums their hashes on the way so that no window needs a second query. */
export class WindowSorter {
  private readonly byStart: Map<number, WindowRows> = new Map()
  /** How many rows had been fetched before each file's first. */
  private readonly opened: Map<number, number> = new Map()
  private readonly scattered: Set<number> = new Set()
  private rows: number = 0

  /** The stretches are sorted. With `fileWidth`, the windows in each span of that width share a file. */
  constructor(
    private readonly axis: Axis,
    private readonly stretches: Stretch[],
    private readonly fileWidth?: number,
  ) {}

  get all(): WindowRows[] {
    return [...this.byStart.values()].sort((a, b) => a.start - b.start)
  }

  /** Whether the rows come about in order, so that few files would be cut in two by ending a query now. */
  get areClustered(): boolean {
    return this.scattered.size < this.opened.size / 10
  }

  /** Fills a batch's last column with file numbers. The two before it have the hashes, and `values` the axis. */
  assign({ vectors, rows }: Batch, values: Vector): void {
    const [{ slots: identities }, { slots: stamps }, files] = vectors.slice(-3)
    let target: WindowRows | undefined
    for (let row = 0, at = 0; row < rows; row++, at += 8) {
      const position = values.isNull(row)
        ? UNDATED.start
        : this.axis.positionOf(values.slots.getInt32(at + 4, true), values.slots.getUint32(at, true))
      if (target === undefined || position < target.start || position >= target.end) target = this.windowAt(position)
      target.count++
      if (position < target.first) target.first = position
      if (position > target.last) target.last = position
      target.sum.add(identities, at)
      target.stamp.add(stamps, at)
      const to = files.next()
      files.slots.setInt32(to, target.file, true)
    }
    this.rows += rows
  }

  private windowAt(position: number): WindowRows {
    const { byStart, opened, fileWidth } = this
    const stretch = this.stretches[indexAt(this.stretches, position)]
    const cell = stretch.window ? stretch : this.axis.cellAt(position)
    const start = Math.max(stretch.start, cell.start)
    let target = byStart.get(start)
    if (!target) {
      const file = fileWidth ? Math.floor(start / fileWidth) : byStart.size
      byStart.set(start, (target = new WindowRows(start, Math.min(stretch.end, cell.end), file, stretch.window)))
      if (!opened.has(file)) opened.set(file, this.rows)
    }
    if (this.rows - opened.get(target.file)! > SCATTERED_AFTER_ROWS) this.scattered.add(target.file)
    return target
  }
}
