// Parquet's encodings for numbers. Integers that change by small steps are delta-encoded, in widths of whole bytes,
// which zstd compresses best.
import { type ByteSink, bytesOf } from '../common/byte-sink.js'
import { appendVarint, Encoding } from './page.js'
import type { NumberType } from './values.js'

const BLOCK_VALUES = 2048
const MINIBLOCKS = 8
const MINIBLOCK_VALUES = BLOCK_VALUES / MINIBLOCKS
const TWO_32 = 2 ** 32
/** The widest delta. fastparquet, which pandas uses if it lacks pyarrow, silently misreads wider ones. */
const WIDEST_BYTES = 3
/** Delta encoding is computed in doubles, which is exact only while the values span less than this. */
const EXACT_RANGE = 2 ** 52

export function numberBounds(values: Float64Array): [number, number] {
  let min = Infinity
  let max = -Infinity
  for (let index = 0; index < values.length; index++) {
    min = Math.min(min, values[index])
    max = Math.max(max, values[index])
  }
  return [min, max]
}

function appendSigned(body: ByteSink, value: number): void {
  let rest = value < 0 ? BigInt(value) * -2n - 1n : BigInt(value) * 2n
  for (; rest > 0x7fn; rest >>= 7n) body.byte(Number(rest & 0x7fn) | 0x80)
  body.byte(Number(rest))
}

/** Appends one miniblock: each value's delta minus the least delta. Returns the bytes used for each value. */
function appendMiniblock(body: ByteSink, values: Float64Array, from: number, to: number, least: number): number {
  let most = 0
  for (let index = from; index < to; index++) most = Math.max(most, values[index] - values[index - 1] - least)
  let width = 0
  for (let limit = 1; limit <= most; limit *= 256) width++
  if (width === 0 || width > WIDEST_BYTES) return width
  body.reserve(MINIBLOCK_VALUES * width)
  const { view } = body
  let at = body.length
  for (let index = from; index < to; index++, at += width)
    view.setUint32(at, values[index] - values[index - 1] - least, true)
  body.length += MINIBLOCK_VALUES * width
  if (at < body.length) body.bytes.fill(0, at, body.length)
  return width
}

function leastStep(values: Float64Array, from: number, to: number): number {
  let least = Infinity
  for (let index = from; index < to; index++) least = Math.min(least, values[index] - values[index - 1])
  return least
}

/** Appends values as DELTA_BINARY_PACKED. It stops, and returns false, at a delta that is too wide. */
function appendDeltas(body: ByteSink, values: Float64Array): boolean {
  for (const count of [BLOCK_VALUES, MINIBLOCKS, values.length]) appendVarint(body, count)
  appendSigned(body, values[0])
  for (let from = 1; from < values.length; from += BLOCK_VALUES) {
    const to = Math.min(from + BLOCK_VALUES, values.length)
    const least = leastStep(values, from, to)
    appendSigned(body, least)
    body.reserve(MINIBLOCKS)
    const widthsAt = body.length
    body.length += MINIBLOCKS
    for (let number = 0, start = from; number < MINIBLOCKS; number++, start += MINIBLOCK_VALUES) {
      const width = appendMiniblock(body, values, start, Math.min(start + MINIBLOCK_VALUES, to), least)
      if (width > WIDEST_BYTES) return false
      body.bytes[widthsAt + number] = width * 8
    }
  }
  return true
}

function appendBits(body: ByteSink, values: Float64Array): void {
  const size = (values.length + 7) >> 3
  body.reserve(size)
  const { bytes, length: at } = body
  bytes.fill(0, at, (body.length += size))
  for (let index = 0; index < values.length; index++) bytes[at + (index >> 3)] |= values[index] << (index & 7)
}

function appendLongs(body: ByteSink, values: Float64Array): void {
  body.reserve(values.length * 8)
  const { view, length: start } = body
  for (let index = 0; index < values.length; index++) {
    const high = Math.floor(values[index] / TWO_32)
    view.setUint32(start + index * 8, values[index] - high * TWO_32, true)
    view.setInt32(start + index * 8 + 4, high, true)
  }
  body.length += values.length * 8
}

/** Appends values in the PLAIN encoding, which the statistics in a footer use too. */
export function appendPlain(body: ByteSink, type: NumberType, values: Float64Array): void {
  if (type === 'BOOLEAN') appendBits(body, values)
  else if (type === 'INT64') appendLongs(body, values)
  else body.append(bytesOf(type === 'INT32' ? Int32Array.from(values) : values))
}

/** Appends values and returns the encoding that it chose. `range` is their maximum minus their minimum. */
export function appendNumbers(body: ByteSink, type: NumberType, values: Float64Array, range: number): Encoding {
  const start = body.length
  const hasSteps = (type === 'INT32' || type === 'INT64') && values.length > 1 && range < EXACT_RANGE
  if (hasSteps && appendDeltas(body, values)) return Encoding.delta
  body.length = start
  appendPlain(body, type, values)
  return Encoding.plain
}
