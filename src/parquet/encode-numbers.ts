// Parquet's encodings for numbers. Integers are stored as differences, in whole bytes, which zstd packs best.
import { type ByteSink, bytesOf } from '../common/byte-sink.js'
import { appendVarint, Encoding } from './page.js'
import type { NumberType } from './values.js'

const BLOCK_VALUES = 2048
const MINIBLOCKS = 8
const MINIBLOCK_VALUES = BLOCK_VALUES / MINIBLOCKS
const TWO_32 = 2 ** 32
/** Between integers that lie closer together than this, the differences of differences are exact in a double. */
const EXACT_RANGE = 2 ** 52

function extreme(values: Float64Array, sign: number): number {
  let least = Infinity
  for (let index = 0; index < values.length; index++) if (values[index] * sign < least) least = values[index] * sign
  return least
}

export const numberBounds = (values: Float64Array): [number, number] => [extreme(values, 1), -extreme(values, -1)]

function appendSigned(body: ByteSink, value: number): void {
  let rest = value < 0 ? BigInt(value) * -2n - 1n : BigInt(value) * 2n
  for (; rest > 0x7fn; rest >>= 7n) body.byte(Number(rest & 0x7fn) | 0x80)
  body.byte(Number(rest))
}

/** Appends by how much each value from one index to another exceeds the one before it and `least`. Returns the bytes for each. */
function appendMiniblock(body: ByteSink, values: Float64Array, from: number, to: number, least: number): number {
  let most = 0
  for (let index = from; index < to; index++) {
    const excess = values[index] - values[index - 1] - least
    if (excess > most) most = excess
  }
  let width = 0
  for (let limit = 1; limit <= most; limit *= 256) width++
  if (width === 0) return 0
  body.reserve(MINIBLOCK_VALUES * width)
  const { view } = body
  let at = body.length
  for (let index = from; index < to; index++, at += width) {
    const excess = values[index] - values[index - 1] - least
    view.setUint32(at, excess, true)
    if (width > 4) view.setUint32(at + 4, excess / TWO_32, true)
  }
  body.length += MINIBLOCK_VALUES * width
  if (at < body.length) body.bytes.fill(0, at, body.length)
  return width
}

function leastStep(values: Float64Array, from: number, to: number): number {
  let least = Infinity
  for (let index = from; index < to; index++) {
    const step = values[index] - values[index - 1]
    if (step < least) least = step
  }
  return least
}

function appendDeltas(body: ByteSink, values: Float64Array): void {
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
      body.bytes[widthsAt + number] = width * 8
    }
  }
}

function appendBits(body: ByteSink, values: Float64Array): void {
  const size = (values.length + 7) >> 3
  body.reserve(size)
  const { bytes, length: at } = body
  bytes.fill(0, at, (body.length += size))
  for (let index = 0; index < values.length; index++) bytes[at + (index >> 3)] |= values[index] << (index & 7)
}

/** Appends values as they are, which is also how a footer has a chunk's bounds. */
export function appendPlain(body: ByteSink, type: NumberType, values: Float64Array): void {
  if (type === 'BOOLEAN') return appendBits(body, values)
  if (type === 'DOUBLE') body.append(bytesOf(values))
  else body.append(bytesOf(type === 'INT32' ? Int32Array.from(values) : BigInt64Array.from(values, BigInt)))
}

/** Appends values that lie within a range, and returns their encoding. */
export function appendNumbers(body: ByteSink, type: NumberType, values: Float64Array, range: number): Encoding {
  const isPlain = type === 'BOOLEAN' || type === 'DOUBLE' || range >= EXACT_RANGE
  if (isPlain) appendPlain(body, type, values)
  else appendDeltas(body, values)
  return isPlain ? Encoding.plain : Encoding.delta
}
