// Parquet's encodings for numbers. Integers that change by small steps are delta-encoded, in widths of whole bytes,
// which zstd compresses best.
import { type ByteSink, bytesOf } from '../common/byte-sink.js'
import { appendVarint, Encoding } from './page.js'
import type { NumberType } from './values.js'

const BLOCK_VALUES = 2048
const MINIBLOCKS = 8
const MINIBLOCK_VALUES = BLOCK_VALUES / MINIBLOCKS
const NO_WIDTHS = new Uint8Array(MINIBLOCKS)
const TWO_32 = 2 ** 32
/** The widest delta. fastparquet, which pandas uses if it lacks pyarrow, silently misreads wider ones. */
const WIDEST_BYTES = 3
/** Delta encoding is computed in doubles, which is exact only while the values span less than this. */
const EXACT_RANGE = 2 ** 52

/** The values must not hold NaN. */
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

/** The steps between the values of a block, and the greatest in each of its miniblocks. */
const steps = new Float64Array(BLOCK_VALUES)
const greatest = new Float64Array(new ArrayBuffer(MINIBLOCKS * 8))

/** Fills `steps` and `greatest` for the values from `from` up to `to`, and returns the least step. */
function takeSteps(values: Float64Array, from: number, to: number): number {
  let least = Infinity
  let last = values[from - 1]
  for (let first = 0, count = to - from; first < count; first += MINIBLOCK_VALUES) {
    let most = -Infinity
    for (let index = first, end = Math.min(first + MINIBLOCK_VALUES, count); index < end; index++) {
      const step = (steps[index] = -last + (last = values[from + index]))
      least = Math.min(least, step)
      most = Math.max(most, step)
    }
    greatest[first / MINIBLOCK_VALUES] = most
  }
  return least
}

/** Appends one miniblock: each of some `steps` minus the least, in `width` bytes. */
function appendMiniblock(body: ByteSink, from: number, to: number, least: number, width: number): void {
  body.reserve(MINIBLOCK_VALUES * width)
  const { view, length: start } = body
  body.bytes.fill(0, start + (to - from) * width, (body.length += MINIBLOCK_VALUES * width))
  for (let at = start; from < to; from++, at += width) view.setUint32(at, steps[from] - least, true)
}

/** Appends values as DELTA_BINARY_PACKED. It stops, and returns false, at a delta that is too wide. */
function appendDeltas(body: ByteSink, values: Float64Array): boolean {
  for (const count of [BLOCK_VALUES, MINIBLOCKS, values.length]) appendVarint(body, count)
  appendSigned(body, values[0])
  for (let from = 1; from < values.length; from += BLOCK_VALUES) {
    const count = Math.min(BLOCK_VALUES, values.length - from)
    const least = takeSteps(values, from, from + count)
    appendSigned(body, least)
    const widthsAt = body.length
    body.append(NO_WIDTHS)
    for (let number = 0, first = 0; first < count; number++, first += MINIBLOCK_VALUES) {
      const width = (39 - Math.clz32(Math.min(greatest[number] - least, TWO_32 - 1))) >> 3
      if (width > WIDEST_BYTES) return false
      body.bytes[widthsAt + number] = width * 8
      if (width > 0) appendMiniblock(body, first, Math.min(first + MINIBLOCK_VALUES, count), least, width)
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
