// The values that one column has in a block of rows, ready to be encoded. A row without a value is NULL.
import type { ByteSink } from '../common/byte-sink.js'
import { MIB } from '../common/units.js'

/** Memory for the typed arrays of one block. The next block uses it again, which is far quicker than fresh memory. */
let arena = new ArrayBuffer(0)
let arenaUsed = 0

function take(bytes: number): [ArrayBuffer, number] {
  if (arenaUsed + bytes > arena.byteLength) {
    arena = new ArrayBuffer(Math.max(arena.byteLength * 2, bytes * 2, MIB))
    arenaUsed = 0
  }
  const at = arenaUsed
  arenaUsed += (bytes + 7) & ~7
  return [arena, at]
}

export const newIntegers = (count: number): Int32Array => new Int32Array(...take(count * 4), count)
export const newDoubles = (count: number): Float64Array => new Float64Array(...take(count * 8), count)

/** Frees the arena for the next block. Every array that this thread took from it becomes invalid. */
export function releaseValues(): void {
  arenaUsed = 0
}

/**
 * The layout of a `spans` array, which has `size` integers for each value: its row, and where its bytes start and end.
 */
export const enum Span {
  row,
  start,
  end,
  size,
}

export function grown<List extends Int32Array | Float64Array>(list: List, make: (count: number) => List): List {
  const larger = make(list.length * 4 + 8 * Span.size)
  larger.set(list)
  return larger
}

/** Texts that lie in one buffer. */
export class Texts {
  count: number = 0
  spans: Int32Array

  /**
   * `isPlainEncoded` says that the texts follow each other in the source, each after its length, as in a PLAIN page.
   * With `areDistinct` they get no dictionary.
   */
  constructor(
    readonly source: ByteSink,
    capacity: number = 0,
    readonly isPlainEncoded: boolean = false,
    readonly areDistinct: boolean = false,
  ) {
    this.spans = newIntegers(capacity * Span.size)
  }

  add(row: number, start: number, end: number): void {
    const at = this.count++ * Span.size
    const spans = at < this.spans.length ? this.spans : this.grow()
    spans[at + Span.end] = end
    spans[at + Span.start] = start
    spans[at] = row
  }

  /** Starts a text that the caller appends to the source, and returns where it starts. */
  open(): number {
    this.source.reserve(4)
    return (this.source.length += 4)
  }

  close(row: number, start: number): void {
    const { view, length } = this.source
    view.setInt32(start - 4, length - start, true)
    this.add(row, start, length)
  }

  private grow(): Int32Array {
    return (this.spans = grown(this.spans, newIntegers))
  }
}

/** Parquet's types for values that a double holds exactly. */
export type NumberType = 'BOOLEAN' | 'INT32' | 'INT64' | 'DOUBLE'

export class Numbers {
  count: number

  /** Only the rows in `spans` are read, so the spans of the numbers' texts can be passed as they are. */
  constructor(
    readonly type: NumberType,
    public spans: Int32Array = newIntegers(0),
    public values: Float64Array = newDoubles(0),
  ) {
    this.count = values.length
  }

  add(row: number, value: number): void {
    const index = this.count++
    if (index === this.values.length) this.grow()
    this.spans[index * Span.size] = row
    this.values[index] = value
  }

  private grow(): void {
    this.values = grown(this.values, newDoubles)
    const spans = newIntegers(this.values.length * Span.size)
    spans.set(this.spans)
    this.spans = spans
  }
}

export type Values = Texts | Numbers
