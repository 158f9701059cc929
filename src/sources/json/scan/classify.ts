import { Kind } from '../../../schema/kinds.js'
import { Byte, isDigit } from './json-syntax.js'

const POWERS = Float64Array.from({ length: 23 }, (_, power) => Number(`1e${power}`))
const UNIX_LENGTHS = Object.assign(new Int32Array(21).fill(Kind.otherDigits), {
  10: Kind.tenDigits,
  13: Kind.thirteenDigits,
  16: Kind.sixteenDigits,
  19: Kind.nineteenDigits,
})

/** A double holds any integer of this many digits, so one division rounds it as a parser would. */
const EXACT_DIGITS = 15
/** DuckDB prints a smaller double with an exponent. */
const LEAST_PLAIN = 1e-4

/**
 * Further results of the last call of a reader. Shared arrays save making an object for each value. V8 treats an array as
 * a constant only if it has a buffer of its own.
 */
export const found = new Int32Array(new ArrayBuffer(32))
export const enum Found {
  /** 1 if SQL can print the text back from the value, and otherwise 0. */
  isPrintable,
  /** A zoned time's offset from UTC, in minutes. */
  offset,
  /** A number that is equal for ISO 8601 times that are spelled alike. Its low byte is the length before the zone. */
  shape,
  /** The digits after a number's point. */
  decimals,
  /** Where a number ends, or the copy of a string. */
  end,
}
/** A number, the days of a date, or the microseconds of a time. It is NaN where a double might round it. */
export const foundValue = new Float64Array(new ArrayBuffer(8))

function isZeros(bytes: Buffer, start: number, end: number): boolean {
  while (start < end && bytes[start] === Byte.zero) start++
  return start >= end
}

/** A number's significant digits and the power of ten of the first, as one comparable string. */
function normalized(text: string): string {
  const [, whole, fraction = '', exponent = '0'] = /^-?(\d+)(?:\.(\d+))?(?:e(.+))?$/i.exec(text)!
  const digits = whole + fraction
  const first = digits.search(/[1-9]/)
  if (first < 0) return ''
  let end = digits.length
  while (digits[end - 1] === '0') end--
  return `${digits.slice(first, end)}e${Number(exponent) + whole.length - first}`
}

/**
 * 0 if a number is the shortest print of a double, `notShortest` if it is a longer print of one, and otherwise
 * `inexact`.
 */
export function doubleKind(text: string): number {
  const value = Number(text)
  if (!Number.isFinite(value)) return Kind.inexact
  if (String(value) === text) return 0
  const wanted = normalized(text)
  if (wanted === normalized(value.toExponential())) return 0
  const digits = wanted.indexOf('e')
  return digits <= 101 && wanted === normalized(value.toExponential(digits - 1)) ? Kind.notShortest : Kind.inexact
}

const scratch = new DataView(new ArrayBuffer(8))

/** Half the gap between a positive double and the next. */
function halfGap(value: number): number {
  scratch.setFloat64(0, value)
  // clearing the mantissa leaves the power of two below the value
  scratch.setUint32(0, scratch.getUint32(0) & 0x7ff00000)
  scratch.setUint32(4, 0)
  return scratch.getFloat64(0) / 2 ** 53
}

/** The rounding error of the product of two doubles, by Dekker's method. */
function productError(a: number, b: number, product: number): number {
  const splitA = a * 134_217_729
  const splitB = b * 134_217_729
  const highA = splitA - (splitA - a)
  const highB = splitB - (splitB - b)
  return highA * highB - product + highA * (b - highB) + (a - highA) * highB + (a - highA) * (b - highB)
}

/**
 * Proves by arithmetic that a decimal without an exponent is the shortest print of a double. That saves converting
 * numbers of 16 or 17 digits to strings. False means unknown. With `anyLength`, any correct print of the double will
 * do.
 */
function isPrintedDouble(bytes: Buffer, start: number, end: number, decimals: number, anyLength: boolean): boolean {
  let high = 0
  let low = 0
  let lowDigits = 0
  for (let at = start; at < end; at++) {
    if (bytes[at] === Byte.point) continue
    if (high < 1e8) {
      high = high * 10 + bytes[at] - Byte.zero
    } else {
      low = low * 10 + bytes[at] - Byte.zero
      lowDigits++
    }
  }
  if (lowDigits > 9 || decimals > 22) return false
  const upper = high * POWERS[lowDigits]
  if (decimals === 0 && upper + low <= Number.MAX_SAFE_INTEGER) return true
  const unit = POWERS[decimals]
  const guess = (upper + low) / unit
  const scaled = guess * unit
  const miss = upper - scaled + low - productError(guess, unit, scaled)
  const nearest = guess + miss / unit
  // from here on, distances are in units of the last digit
  const above = miss - (nearest - guess) * unit
  if (Math.abs(above) >= 0.499) return false
  const pastShorter = bytes[end - 1] - Byte.zero - above
  return anyLength || Math.min(Math.abs(pastShorter), 10 - pastShorter) > halfGap(nearest) * unit * 1.001
}

/** Where the exponent ends whose `e` is at a position, or -1 if it has no digits. */
function exponentEnd(bytes: Buffer, at: number): number {
  at += bytes[at + 1] === Byte.plus || bytes[at + 1] === Byte.minus ? 2 : 1
  if (!isDigit(bytes[at])) return -1
  while (isDigit(bytes[at])) at++
  return at
}

/**
 * Reads a number, and gives its kind, or 0 if it is none or not finite. `seen` lets it skip a test whose answer is already
 * known for the column.
 */
export function numberKind(bytes: Buffer, start: number, seen: number): number {
  const first = bytes[start] === Byte.minus ? (start + 1) | 0 : start
  let at = first
  let point = -1
  let mantissa = 0
  let byte
  for (; ; at = (at + 1) | 0) {
    const digit = ((byte = bytes[at]) - Byte.zero) | 0
    if (digit >>> 0 <= 9) mantissa = mantissa * 10 + digit
    else if (byte === Byte.point && point < 0) point = at
    else break
  }
  const digits = ((point < 0 ? at : point) - first) | 0
  const decimals = point < 0 ? 0 : (at - point - 1) | 0
  if (digits === 0 || (bytes[first] === Byte.zero && digits > 1) || at === ((point + 1) | 0)) return 0
  const value = mantissa / POWERS[decimals & 15]
  foundValue[0] = first > start ? -value : value
  found[Found.end] = at
  found[Found.decimals] = decimals
  if ((byte | 0x20) === Byte.e || ((digits + decimals) | 0) > EXACT_DIGITS || digits === 10)
    return longKind(bytes, start, mantissa, digits, seen)
  const isPlain =
    point < 0 ? mantissa > 0 || first === start : bytes[(at - 1) | 0] !== Byte.zero && value >= LEAST_PLAIN
  found[Found.isPrintable] = isPlain ? 1 : 0
  if (point >= 0) return Kind.fraction | Kind.otherDigits
  return isPlain ? UNIX_LENGTHS[digits] | Kind.int64 : Kind.negativeZero
}

/** The rest of `numberKind`, for a number that has an exponent, or may be a Unix time, or too long for a double. */
function longKind(bytes: Buffer, start: number, mantissa: number, digits: number, seen: number): number {
  const first = bytes[start] === Byte.minus ? start + 1 : start
  const hasExponent = (bytes[found[Found.end]] | 0x20) === Byte.e
  const end = (found[Found.end] = hasExponent ? exponentEnd(bytes, found[Found.end]) : found[Found.end])
  if (end < 0) return 0
  const decimals = hasExponent ? -1 : found[Found.decimals]
  const value = hasExponent || mantissa > Number.MAX_SAFE_INTEGER || decimals > 22 ? NaN : mantissa / POWERS[decimals]
  foundValue[0] = first > start ? -value : value
  found[Found.isPrintable] = decimals === 0 && digits <= EXACT_DIGITS ? 1 : 0
  let kind: number = Kind.fraction | Kind.otherDigits
  if (decimals === 0) {
    kind = UNIX_LENGTHS[Math.min(digits, 20)]
    if (digits === 19 && !isZeros(bytes, end - 3, end)) kind |= Kind.otherDigits
    const limit = first === start ? '9223372036854775807' : '9223372036854775808'
    const fits =
      digits < 19 || (digits === 19 && (bytes[first] < Byte.nine || bytes.toString('latin1', first, end) <= limit))
    kind |= fits ? Kind.int64 : digits <= 38 ? Kind.int38 : Kind.hugeInt
  } else if (decimals > 0 && digits === 10) {
    kind = Kind.tenDigits | (isZeros(bytes, end - decimals + 6, end) ? Kind.fraction : kind)
  }
  if ((decimals >= 0 && digits + decimals <= EXACT_DIGITS) || seen & Kind.inexact) return kind
  if (decimals >= 0 && isPrintedDouble(bytes, first, end, decimals, (seen & Kind.notShortest) !== 0)) return kind
  return kind | doubleKind(bytes.toString('latin1', start, end))
}
