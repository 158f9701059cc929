// The values that one column has in a block of rows, ready to be encoded. They lie in the heap. A row without a value is NULL.
import { SHORT_BYTES } from '../common/byte-sink.js'
import { MIB } from '../common/units.js'
import { allocate, sharedHeap } from './heap.js'

const heap = sharedHeap
const LOOPED_BYTES = SHORT_BYTES

export const newIntegers = (count: number): Int32Array => new Int32Array(heap.bytes.buffer, allocate(count * 4), count)
export const newDoubles = (count: number): Float64Array =>
  new Float64Array(heap.bytes.buffer, allocate(count * 8), count)

/** The layout of a `spans` array, which has `size` integers for each value: its row, and where its bytes start and end. */
export const enum Span {
  row,
  start,
  end,
  size,
}

/** Copies some bytes to a new place with room for `size`, and returns where that starts. */
function moved(start: number, end: number, size: number): number {
  const to = allocate(size)
  if (end > start) heap.bytes.copyWithin(to, start, end)
  return to
}

/**
 * Copies valid UTF-8, and may overwrite eight bytes past the copy. It goes by doubles, which changes no bit, because no
 * eight bytes of UTF-8 form a NaN.
 */
export function copyInHeap(start: number, end: number, to: number): void {
  const { view } = heap
  if (end - start > LOOPED_BYTES) return void heap.bytes.copyWithin(to, start, end)
  for (; ((start + 8) | 0) <= end; start = (start + 8) | 0, to = (to + 8) | 0)
    view.setFloat64(to, view.getFloat64(start, true), true)
  view.setInt32(to, view.getInt32(start, true), true)
  view.setInt32(to + 4, view.getInt32(start + 4, true), true)
}

/** A growing list of doubles. */
export class Doubles {
  /** Places in `heap.doubles`. */
  private first: number = 0
  private next: number = 0
  private limit: number = 0

  get all(): Float64Array {
    return heap.doubles.subarray(this.first, this.next)
  }

  add(value: number): void {
    if (this.next === this.limit) this.grow()
    heap.doubles[this.next++] = value
  }

  private grow(): void {
    const count = this.next - this.first
    this.first = moved(this.first * 8, this.next * 8, (count * 4 + 32) * 8) >> 3
    this.next = this.first + count
    this.limit = this.first + count * 4 + 32
  }
}

/** A growing list of spans. */
class Spans {
  /** Places in `heap.integers`. */
  private first: number = 0
  private next: number = 0
  private limit: number = 0

  get count(): number {
    return (this.next - this.first) / Span.size
  }

  get spans(): Int32Array {
    return heap.integers.subarray(this.first, this.next)
  }

  /** A field of the last span. */
  last(field: Span): number {
    return heap.integers[this.next - Span.size + field]
  }

  add(row: number, start: number, end: number): void {
    if (this.next === this.limit) this.grow()
    const { next } = this
    const { integers } = heap
    integers[next] = row
    integers[next + Span.start] = start
    integers[next + Span.end] = end
    this.next = next + Span.size
  }

  /** Follows the bytes, which have moved this far. */
  protected shift(bytes: number): void {
    for (let at = this.first; at < this.next; at += Span.size) {
      heap.integers[at + Span.start] += bytes
      heap.integers[at + Span.end] += bytes
    }
  }

  private grow(): void {
    const length = this.next - this.first
    const room = length * 4 + 32 * Span.size
    this.first = moved(this.first * 4, this.next * 4, room * 4) >> 2
    this.next = this.first + length
    this.limit = this.first + room
  }
}

/**
 * Texts of one of two sorts. Those given to `add` stay where they lie in the heap. The other methods write to a page, in
 * Parquet's PLAIN encoding. A list must keep to one sort.
 */
export class Texts extends Spans {
  /** Where its page starts and ends, and where the room for that ends. All are 0 without a page. */
  pageStart: number = 0
  pageEnd: number = 0
  pageLimit: number = 0
  /** Where the text starts that is being appended. */
  private opening: number = 0

  constructor(readonly skipsDictionary: boolean = false) {
    super()
  }

  get isPlainEncoded(): boolean {
    return this.pageLimit > 0
  }

  /** Adds a text that the caller has written from `pageEnd + 4`, which leaves room for its length. */
  addWritten(row: number, end: number): void {
    const start = this.pageEnd + 4
    heap.view.setInt32(start - 4, end - start, true)
    this.pageEnd = end
    this.add(row, start, end)
  }

  /** Adds a copy of a text. */
  addCopy(row: number, start: number, end: number): void {
    this.reserve(end - start + 4)
    copyInHeap(start, end, this.pageEnd + 4)
    this.addWritten(row, this.pageEnd + 4 + end - start)
  }

  /** Starts a text of several parts. */
  open(): void {
    this.reserve(4)
    this.opening = this.pageEnd += 4
  }

  append(start: number, end: number): void {
    this.reserve(end - start)
    copyInHeap(start, end, this.pageEnd)
    this.pageEnd += end - start
  }

  appendByte(byte: number): void {
    this.reserve(1)
    heap.bytes[this.pageEnd++] = byte
  }

  appendText(text: string): void {
    this.reserve(Buffer.byteLength(text))
    this.pageEnd += heap.bytes.write(text, this.pageEnd)
  }

  close(row: number): void {
    const end = this.pageEnd
    this.pageEnd = this.opening - 4
    this.addWritten(row, end)
  }

  /** Makes room in the page, which may move it. */
  reserve(bytes: number): void {
    if (this.pageEnd + bytes > this.pageLimit) this.growPage(bytes)
  }

  private growPage(bytes: number): void {
    const length = this.pageEnd - this.pageStart
    // only a huge record makes a page large, and little follows that in its block
    const size = length + Math.min(length * 3, 8 * MIB + (length >> 2)) + bytes + 256
    const shift = moved(this.pageStart, this.pageEnd, size) - this.pageStart
    this.shift(shift)
    this.pageEnd += shift
    this.opening += shift
    this.pageLimit = (this.pageStart += shift) + size
  }
}

/** Parquet's types for values that a double holds exactly. */
export type NumberType = 'BOOLEAN' | 'INT32' | 'INT64' | 'DOUBLE'

/** Only the rows in `spans` are read, so the spans of the numbers' texts can be passed as they are. */
export class Numbers {
  constructor(
    readonly type: NumberType,
    readonly spans: Int32Array,
    readonly values: Float64Array,
  ) {}

  get count(): number {
    return this.values.length
  }
}

/** Whole numbers that are added one by one. */
export class Integers {
  private readonly rows: Spans = new Spans()
  private readonly values: Doubles = new Doubles()

  get all(): Numbers {
    return new Numbers('INT64', this.rows.spans, this.values.all)
  }

  add(row: number, value: number): void {
    this.rows.add(row, 0, 0)
    this.values.add(value)
  }
}

export type Values = Texts | Numbers
