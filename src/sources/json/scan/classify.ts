import { Kind } from '../../../schema/kinds.js'
import { Byte, isDigit } from './json-syntax.js'

const MONTH_DAYS = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
export const POWERS = Array.from({ length: 23 }, (_, power) => Number(`1e${power}`))
const UNIX_LENGTHS = Object.assign(new Int32Array(21).fill(Kind.otherDigits), {
  10: Kind.tenDigits,
  13: Kind.thirteenDigits,
  16: Kind.sixteenDigits,
  19: Kind.nineteenDigits,
})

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

/** How a number fares in a double: 0 if its shortest print gives the number back, and otherwise `longhand` or `inexact`. */
export function doubleKind(text: string): number {
  const value = Number(text)
  if (!Number.isFinite(value)) return Kind.inexact
  if (String(value) === text) return 0
  const wanted = normalized(text)
  if (wanted === normalized(value.toExponential())) return 0
  const digits = wanted.indexOf('e')
  return digits <= 101 && wanted === normalized(value.toExponential(digits - 1)) ? Kind.longhand : Kind.inexact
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

/** What rounding takes from the product of two doubles (Dekker's method). */
function productError(a: number, b: number, product: number): number {
  const splitA = a * 134_217_729
  const splitB = b * 134_217_729
  const highA = splitA - (splitA - a)
  const highB = splitB - (splitB - b)
  return highA * highB - product + highA * (b - highB) + (a - highA) * highB + (a - highA) * (b - highB)
}

/**
 * Shows by arithmetic that a plain decimal is the shortest print of a double, which spares the usual 16 or 17 digits a
 * trip through strings. False means unknown. With `anyLength` it need only be some print of that double.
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

/** The kind of a checked JSON number. `seen` lets it skip a test whose answer is already known for the column. */
export function numberKind(bytes: Buffer, start: number, end: number, seen: number): number {
  const first = bytes[start] === Byte.minus ? start + 1 : start
  let at = first
  while (isDigit(bytes[at])) at++
  const digits = at - first
  let decimals = 0
  let kind: number = Kind.fraction | Kind.otherDigits
  if (at === end) {
    kind = UNIX_LENGTHS[Math.min(digits, 20)]
    if (digits === 19 && !isZeros(bytes, end - 3, end)) kind |= Kind.otherDigits
    const limit = first === start ? '9223372036854775807' : '9223372036854775808'
    const fits =
      digits < 19 || (digits === 19 && (bytes[first] < Byte.nine || bytes.toString('latin1', first, end) <= limit))
    kind |= fits ? Kind.int64 : digits <= 38 ? Kind.int38 : Kind.hugeInt
  } else if (bytes[at] === Byte.point) {
    while (isDigit(bytes[++at])) decimals++
    if (digits === 10 && at === end)
      kind = Kind.tenDigits | (isZeros(bytes, end - decimals + 6, end) ? Kind.fraction : kind)
  }
  if ((at === end && digits + decimals <= 15) || seen & Kind.inexact) return kind
  if (at === end && isPrintedDouble(bytes, first, end, decimals, (seen & Kind.longhand) !== 0)) return kind
  return kind | doubleKind(bytes.toString('latin1', start, end))
}

/** The value of two digits, or a number too large for any part of a time. */
export function pair(bytes: Buffer, at: number): number {
  return isDigit(bytes[at]) && isDigit(bytes[at + 1]) ? bytes[at] * 10 + bytes[at + 1] - Byte.zero * 11 : 100_000
}

function clockKind(bytes: Buffer, at: number, end: number): Kind {
  if (end - at < 5 || pair(bytes, at) > 23 || bytes[at + 2] !== Byte.colon || pair(bytes, at + 3) > 59)
    return Kind.oddTime
  at += 5
  if (end - at >= 3 && bytes[at] === Byte.colon) {
    if (pair(bytes, at + 1) > 59) return Kind.oddTime
    at += 3
    if (end - at >= 2 && bytes[at] === Byte.point && isDigit(bytes[at + 1])) {
      const point = at
      while (++at < end && isDigit(bytes[at])) if (at - point > 6 && bytes[at] !== Byte.zero) return Kind.oddTime
    }
  }
  const rest = end - at
  if (rest === 0) return Kind.local
  if (rest === 1) return bytes[at] === Byte.Z ? Kind.zoned : Kind.oddTime
  if ((bytes[at] !== Byte.plus && bytes[at] !== Byte.minus) || pair(bytes, at + 1) > 23) return Kind.oddTime
  return rest === 3 || ((rest === 5 || (rest === 6 && bytes[at + 3] === Byte.colon)) && pair(bytes, end - 2) <= 59)
    ? Kind.zoned
    : Kind.oddTime
}

/** The kind of a string's content. */
export function stringKind(bytes: Buffer, start: number, end: number): Kind {
  if (end - start < 10 || bytes[start + 4] !== Byte.minus || bytes[start + 7] !== Byte.minus) return Kind.text
  const year = pair(bytes, start) * 100 + pair(bytes, start + 2)
  const month = pair(bytes, start + 5)
  const day = pair(bytes, start + 8)
  if (year > 9999 || month > 99 || day > 99) return Kind.text
  const leapDay = month === 2 && year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 1 : 0
  if (year === 0 || month > 12 || day === 0 || day > MONTH_DAYS[month] + leapDay) return Kind.oddTime
  if (end - start === 10) return Kind.date
  return bytes[start + 10] === Byte.T || bytes[start + 10] === Byte.space
    ? clockKind(bytes, start + 11, end)
    : Kind.text
}

/** The offset from UTC, in minutes, of the zoned time that ends at a position. */
export function offsetOf(bytes: Buffer, end: number): number {
  if (bytes[end - 1] === Byte.Z) return 0
  let sign = end - 3
  while (bytes[sign] !== Byte.plus && bytes[sign] !== Byte.minus) sign--
  const minutes = pair(bytes, sign + 1) * 60 + (sign === end - 3 ? 0 : pair(bytes, end - 2))
  return bytes[sign] === Byte.minus ? 0 - minutes : minutes
}
