// The values that one column has in a block of rows, ready to be encoded. They lie in the heap. A row without a value is NULL.
import { SHORT_BYTES } from '../common/byte-sink.js'
import { MIB } from '../common/units.js'
import { allocate, heap } from './heap.js'

const FIRST_SPANS = 128
const MOST_GROWTH = 256
/** The room before a page, in which its definition levels fit unless it has many NULLs. */
export const HEADROOM = 1024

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

/** Copies valid UTF-8. It goes by doubles, which changes no bit, because no eight bytes of UTF-8 form a NaN. */
export const copyInHeap = (start: number, end: number, to: number): void => {
  const { view } = heap
  const shift = (to - start) | 0
  const last = (end - 8) | 0
  if (start > last || start < ((end - SHORT_BYTES) | 0)) return copyOtherwise(start, end, to)
  for (; start < last; start = (start + 8) | 0) view.setFloat64((start + shift) | 0, view.getFloat64(start, true), true)
  view.setFloat64((last + shift) | 0, view.getFloat64(last, true), true)
}

function copyOtherwise(start: number, end: number, to: number): void {
  const { bytes } = heap
  if (end - start > SHORT_BYTES) bytes.copyWithin(to, start, end)
  else while (start < end) bytes[to++] = bytes[start++]
}

/** How many times its present size a full list is given room for. */
let growth = 2

/** Sets how much a full list grows, from the share of its block that has been read, so that most lists grow only twice. */
export function expectGrowth(shareRead: number): void {
  growth = Math.min(Math.max(1.2 / shareRead, 2), MOST_GROWTH)
}

/** A growing list of spans, each of which may have a number. */
class Spans {
  count: number = 0
  private room: number = 0
  /** Places in `heap.integers` and in `heap.doubles`. The latter is -1 in a list without numbers. */
  private spansAt: number = 0
  private numbersAt: number

  constructor(hasNumbers: boolean) {
    this.numbersAt = hasNumbers ? 0 : -1
  }

  get hasNumbers(): boolean {
    return this.numbersAt >= 0
  }

  dropNumbers(): void {
    this.numbersAt = -1
  }

  get spans(): Int32Array {
    return heap.integers.subarray(this.spansAt, this.spansAt + this.count * Span.size)
  }

  get numbers(): Float64Array {
    return heap.doubles.subarray(this.numbersAt, this.numbersAt + this.count)
  }

  /** A field of the last span. */
  last(field: Span): number {
    return heap.integers[this.spansAt + (this.count - 1) * Span.size + field]
  }

  protected add(row: number, start: number, end: number): void {
    const { count } = this
    if (count === this.room) this.grow()
    const at = (this.spansAt + count + count + count) | 0
    const { integers } = heap
    integers[at] = row | 0
    integers[(at + Span.start) | 0] = start | 0
    integers[(at + Span.end) | 0] = end | 0
    this.count = (count + 1) | 0
  }

  /** Adds one span for each row from `first` up to `last`. */
  protected addEach(first: number, last: number, start: number, end: number): void {
    if (this.count + last - first > this.room) this.grow(last - first)
    const { integers } = heap
    for (let row = first, at = this.spansAt + this.count * Span.size; row < last; row++, at += Span.size) {
      integers[at] = row
      integers[at + Span.start] = start
      integers[at + Span.end] = end
    }
    this.count += last - first
  }

  /** Where in `heap.doubles` the number of the last span belongs. Hot code stores it there itself, since V8 boxes a double in a call. */
  get lastNumberAt(): number {
    return (this.numbersAt + this.count - 1) | 0
  }

  /** Adds `bytes` to the spans that lie between `first` and `last`, after that text has moved. */
  protected shift(first: number, last: number, bytes: number): void {
    for (let at = this.spansAt, end = at + this.count * Span.size; at < end; at += Span.size) {
      if (heap.integers[at + Span.start] <= first || heap.integers[at + Span.start] > last) continue
      heap.integers[at + Span.start] += bytes
      heap.integers[at + Span.end] += bytes
    }
  }

  private grow(more: number = 0): void {
    const { count, spansAt, numbersAt } = this
    const room = (this.room = ((count * growth) | 0) + FIRST_SPANS + more)
    this.spansAt = moved(spansAt * 4, (spansAt + count * Span.size) * 4, room * Span.size * 4) >> 2
    if (this.hasNumbers) this.numbersAt = moved(numbersAt * 8, (numbersAt + count) * 8, room * 8) >> 3
  }
}

/** Texts. Those given to `addInPlace` stay where they lie in the heap. The others go to a page, in Parquet's PLAIN encoding. */
export class Texts extends Spans {
  /** Where its page starts and ends, and where the room for that ends. All are 0 without a page. */
  pageStart: number = 0
  pageEnd: number = 0
  pageLimit: number = 0
  /** Whether the page has all texts. */
  isPlainEncoded: boolean = true
  /** Where the text starts that is being appended. */
  private opening: number = 0
  /** How many texts have started as a copy of the one before. */
  copies: number = 0

  /** Set for texts that are known to be all different. */
  readonly skipsDictionary: boolean

  constructor({
    hasNumbers = false,
    skipsDictionary = false,
  }: { hasNumbers?: boolean; skipsDictionary?: boolean } = {}) {
    super(hasNumbers)
    this.skipsDictionary = skipsDictionary
  }

  /** Whether most texts are much like the one before. */
  get areAlike(): boolean {
    return this.copies > 0.9 * this.count
  }

  addInPlace(row: number, start: number, end: number): void {
    this.isPlainEncoded = false
    this.add(row, start, end)
  }

  /** Adds a text that the caller has written from `pageEnd + 4`, which leaves room for its length. */
  addWritten(row: number, end: number): void {
    const { pageEnd } = this
    const start = (pageEnd + 4) | 0
    heap.view.setInt32(pageEnd, (end - start) | 0, true)
    this.pageEnd = end
    this.add(row, start, end)
  }

  /** Adds one text for each row from `first` up to `last`. */
  addRun(first: number, last: number, start: number, end: number): void {
    this.isPlainEncoded = false
    this.addEach(first, last, start, end)
  }

  /** Adds a copy of a text. */
  addCopy(row: number, start: number, end: number): void {
    const bytes = (end - start + 4) | 0
    this.reserve(bytes)
    const { pageEnd } = this
    copyInHeap(start | 0, end | 0, (pageEnd + 4) | 0)
    this.addWritten(row, (pageEnd + bytes) | 0)
  }

  /** Copies the last texts of the page to the room that follows, for `addWritten`, which writes each length anew. */
  copyAhead(bytes: number): void {
    this.reserve(bytes)
    copyInHeap(this.pageEnd - bytes, this.pageEnd, this.pageEnd)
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
    const size = length + (Math.min(length * (growth - 1), 8 * MIB + (length >> 2)) | 0) + bytes + 1024
    allocate(HEADROOM)
    const shift = moved(this.pageStart, this.pageEnd, size) - this.pageStart
    this.shift(this.pageStart, this.pageEnd, shift)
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
export class Integers extends Spans {
  constructor() {
    super(true)
  }

  get all(): Numbers {
    return new Numbers('INT64', this.spans, this.numbers)
  }

  addInteger(row: number, value: number): void {
    this.add(row, 0, 0)
    heap.doubles[this.lastNumberAt] = value
  }
}

export type Values = Texts | Numbers
