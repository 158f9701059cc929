import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError, quoted } from '../../common/errors.js'
import type { Vector } from '../../parquet/vector.js'

/** The binary forms that the server is asked to send. */
export const enum Wire {
  bool,
  int2,
  word,
  long,
  date,
  timestamp,
  numeric,
  uuid,
  interval,
  time,
  text,
  jsonb,
  bytea,
  /** Text that passes through the decoder's `redact`. */
  redacted,
}

/** How to read one column. All decoders have the same fields, which keeps the row loop fast. */
export interface Decoder {
  column: string
  wire: Wire
  /** The dimensions of an array, or 0. */
  depth: number
  precision: number
  scale: number
  /** Returns a sink that holds the redacted form of a text. */
  redact: ((text: Uint8Array) => ByteSink) | undefined
}

const TWO_32 = 2 ** 32
const INT32_MAX = 0x7fffffff
const INT32_MIN = -0x80000000
/** PostgreSQL counts from 2000 and Parquet from 1970. */
const EPOCH_DAYS = 10_957
const EPOCH_MICROS_HIGH = 0x35d01
const EPOCH_MICROS_LOW = 0x3b37e000
const DAY_MICROS = 86_400_000_000
const NUMERIC_NEGATIVE = 0x4000
const POWERS = Array.from({ length: 39 }, (_, power) => Number(`1e${power}`))

/** A column has a value that only another type can keep. */
export class UnfitValue extends ExportError {
  constructor(
    private readonly column: string,
    private readonly problem: string,
    private readonly type: 'VARCHAR' | 'BLOB',
    table?: string,
  ) {
    const choice = quoted(`${table ? `${table}.` : ''}${column}=${type}`)
    super(
      `Column ${quoted(column)} holds ${problem}. Export it as ${type === 'BLOB' ? 'bytes' : 'text'} with --column-type ${choice}.`,
    )
  }

  /** The same with the table in its advice, since a bare name stands for that column of every table. */
  inTable(table: string): UnfitValue {
    return new UnfitValue(this.column, this.problem, this.type, table)
  }
}

function cannotKeep({ column }: Decoder, problem: string): ExportError {
  return new UnfitValue(column, problem, 'VARCHAR')
}

function addLong(vector: Vector, high: number, low: number): void {
  const at = vector.next()
  vector.slots.setInt32(at, low, true)
  vector.slots.setInt32(at + 4, high, true)
}

function addWord(vector: Vector, word: number): void {
  const at = vector.next()
  vector.slots.setInt32(at, word, true)
}

function addTimestamp(decoder: Decoder, vector: Vector, high: number, low: number): void {
  if (high === INT32_MAX && low === TWO_32 - 1) return addLong(vector, high, low)
  // DuckDB's -infinity is the negated largest value
  if (high === INT32_MIN) return addLong(vector, high, 1)
  low += EPOCH_MICROS_LOW
  high += low < TWO_32 ? EPOCH_MICROS_HIGH : EPOCH_MICROS_HIGH + 1
  if (high > INT32_MAX || (high === INT32_MAX && low === TWO_32 - 1))
    throw cannotKeep(decoder, 'a time past the year 294247, where Parquet ends')
  addLong(vector, high, low)
}

function addTime(decoder: Decoder, vector: Vector, high: number, low: number): void {
  if (high * TWO_32 + low === DAY_MICROS) throw cannotKeep(decoder, '24:00:00, which is no TIME in Parquet')
  addLong(vector, high, low)
}

/** Refuses an infinite interval, which PostgreSQL sends as the largest or the smallest value in all three fields. */
function addInterval(decoder: Decoder, vector: Vector, view: DataView, at: number): void {
  const months = view.getInt32(at + 12)
  const days = view.getInt32(at + 8)
  const high = view.getInt32(at)
  const low = view.getInt32(at + 4)
  if (months === high && days === high && ((high === INT32_MAX && low === -1) || (high === INT32_MIN && low === 0)))
    throw cannotKeep(decoder, 'an infinite interval, which months, days and microseconds cannot keep')
  vector.next()
  addWord(vector.children[0], months)
  addWord(vector.children[1], days)
  addLong(vector.children[2], high, low)
}

const limbs = new Uint32Array(4)

function multiplyAdd(factor: number, carry: number): void {
  for (let index = 0; index < 4; index++) {
    const product = limbs[index] * factor + carry
    limbs[index] = product
    carry = Math.floor(product / TWO_32)
  }
}

/** Builds a number past 53 bits in 32-bit limbs, which is many times quicker than a bigint. */
function addLargeNumeric(decoder: Decoder, vector: Vector, view: DataView, at: number, shift: number): void {
  const digits = view.getUint16(at)
  const last = view.getInt16(at + 6 + digits * 2) / POWERS[Math.max(-shift, 0)]
  const room = decoder.precision - decoder.scale - 4 * view.getInt16(at + 2)
  if (!Number.isInteger(last) || room < 1 || (room < 4 && view.getInt16(at + 8) >= POWERS[room])) {
    throw cannotKeep(decoder, 'a number that its DECIMAL type cannot keep')
  }
  limbs[0] = limbs[1] = limbs[2] = limbs[3] = 0
  for (let digit = 0; digit < digits - 1; digit++) multiplyAdd(10_000, view.getInt16(at + 8 + digit * 2))
  multiplyAdd(POWERS[4 + Math.min(shift, 0)], last)
  for (let left = shift; left > 0; left -= 4) multiplyAdd(POWERS[Math.min(left, 4)], 0)
  if (view.getUint16(at + 4) === NUMERIC_NEGATIVE) {
    for (let index = 0; index < 4; index++) limbs[index] = ~limbs[index]
    multiplyAdd(1, 1)
  }
  const slot = vector.next()
  for (let offset = 0; offset < vector.width; offset += 4)
    vector.slots.setUint32(slot + offset, limbs[offset >> 2], true)
}

/** A numeric is a count of base-10,000 digits, the weight of the first, a sign, a display scale and the digits. */
function addNumeric(decoder: Decoder, vector: Vector, view: DataView, at: number): void {
  const digits = view.getUint16(at)
  const sign = view.getUint16(at + 4)
  if (sign > NUMERIC_NEGATIVE) throw cannotKeep(decoder, 'NaN or Infinity, which a DECIMAL cannot keep')
  const shift = 4 * (view.getInt16(at + 2) + 1 - digits) + decoder.scale
  let whole = 0
  for (let digit = 0; digit < digits; digit++) whole = whole * 10_000 + view.getInt16(at + 8 + digit * 2)
  let value = digits === 0 ? 0 : shift >= 0 ? whole * POWERS[shift] : whole / POWERS[-shift]
  const isExact = whole <= Number.MAX_SAFE_INTEGER && Number.isSafeInteger(value) && value < POWERS[decoder.precision]
  if (!isExact) return addLargeNumeric(decoder, vector, view, at, shift)
  if (sign !== 0) value = -value
  const slot = vector.next()
  const { slots, width } = vector
  if (width === 2) return slots.setInt16(slot, value, true)
  slots.setInt32(slot, value, true)
  if (width === 4) return
  slots.setInt32(slot + 4, Math.floor(value / TWO_32), true)
  if (width === 8) return
  slots.setInt32(slot + 8, value < 0 ? -1 : 0)
  slots.setInt32(slot + 12, value < 0 ? -1 : 0)
}

function addScalar(decoder: Decoder, vector: Vector, source: ByteSink, at: number, length: number): void {
  const { view } = source
  switch (decoder.wire) {
    case Wire.word:
      return addWord(vector, view.getInt32(at))
    case Wire.long:
      return addLong(vector, view.getInt32(at), view.getInt32(at + 4))
    case Wire.text:
      return vector.addBytes(source, at, length, false)
    case Wire.timestamp:
      return addTimestamp(decoder, vector, view.getInt32(at), view.getUint32(at + 4))
    case Wire.numeric:
      return addNumeric(decoder, vector, view, at)
    // the text follows a version byte
    case Wire.jsonb:
      return vector.addBytes(source, at + 1, length - 1, false)
    case Wire.bytea:
      return vector.addBytes(source, at, length, true)
    case Wire.redacted: {
      const text = decoder.redact!(source.bytes.subarray(at, at + length))
      return vector.addBytes(text, 0, text.length, false)
    }
    case Wire.date: {
      const days = view.getInt32(at)
      return addWord(vector, days === INT32_MAX ? days : days === INT32_MIN ? -INT32_MAX : days + EPOCH_DAYS)
    }
    case Wire.interval:
      return addInterval(decoder, vector, view, at)
    case Wire.time:
      return addTime(decoder, vector, view.getInt32(at), view.getUint32(at + 4))
  }
  const slot = vector.next()
  const { slots } = vector
  if (decoder.wire === Wire.bool) return slots.setUint8(slot, view.getUint8(at))
  if (decoder.wire === Wire.int2) return slots.setInt16(slot, view.getInt16(at), true)
  // DuckDB holds a UUID as a 128-bit integer with its top bit flipped
  slots.setInt32(slot, view.getInt32(at + 12), true)
  slots.setInt32(slot + 4, view.getInt32(at + 8), true)
  slots.setInt32(slot + 8, view.getInt32(at + 4), true)
  slots.setInt32(slot + 12, view.getInt32(at) ^ INT32_MIN, true)
}

/** Adds one dimension of an array, whose length and lower bound lie at `bounds`, and returns the position after its elements. */
function addDimension(
  decoder: Decoder,
  vector: Vector,
  source: ByteSink,
  bounds: number,
  depth: number,
  at: number,
): number {
  const { view } = source
  const count = view.getInt32(bounds)
  if (view.getInt32(bounds + 4) !== 1)
    throw cannotKeep(decoder, 'an array whose lower bound is not 1, which a list cannot keep')
  vector.addList(count)
  const child = vector.children[0]
  for (let index = 0; index < count; index++) {
    if (depth > 1) {
      at = addDimension(decoder, child, source, bounds + 8, depth - 1, at)
      continue
    }
    const length = view.getInt32(at)
    if (length < 0) child.addNull()
    else addScalar(decoder, child, source, at + 4, length)
    at += length < 0 ? 4 : 4 + length
  }
  return at
}

function addArray(decoder: Decoder, vector: Vector, source: ByteSink, at: number): void {
  const depth = source.view.getInt32(at)
  if (depth === 0) return vector.addList(0)
  if (depth !== decoder.depth)
    throw cannotKeep(
      decoder,
      `arrays of both ${decoder.depth} and ${depth} dimensions, which one list type cannot keep`,
    )
  addDimension(decoder, vector, source, at + 12, depth, at + 12 + depth * 8)
}

/** Adds a row of a binary COPY, given from its field count on, to one vector for each column. */
export function decodeRow(decoders: Decoder[], vectors: Vector[], source: ByteSink, at: number): void {
  const { view } = source
  at += 2
  for (let index = 0; index < decoders.length; index++) {
    const length = view.getInt32(at)
    at += 4
    if (length < 0) {
      vectors[index].addNull()
      continue
    }
    const decoder = decoders[index]
    if (decoder.depth === 0) addScalar(decoder, vectors[index], source, at, length)
    else addArray(decoder, vectors[index], source, at)
    at += length
  }
}
