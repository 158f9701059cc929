import { Byte, isDigit } from './json-syntax.js'

/** What has been seen in a column, as bits. Footers and dataset state store these numbers, so they must not change. */
export const enum Kind {
  boolean = 1,
  int64 = 2,
  int38 = 4,
  hugeInt = 8,
  fraction = 16,
  /** A number that a double would change. */
  inexact = 32,
  tenDigits = 64,
  thirteenDigits = 128,
  sixteenDigits = 256,
  otherDigits = 512,
  zoned = 1024,
  local = 2048,
  date = 4096,
  /** Starts like a date, but is no date or time that a TIMESTAMP holds. */
  oddTime = 8192,
  text = 16_384,
  nested = 32_768,

  integers = int64 | int38 | hugeInt,
  lengths = tenDigits | thirteenDigits | sixteenDigits | otherDigits,
  numbers = integers | lengths | fraction | inexact,
  strings = zoned | local | date | oddTime | text,
}

const MONTH_DAYS = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
const POWERS = Array.from({ length: 23 }, (_, power) => Number(`1e${power}`))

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

/** Whether the nearest double, printed shortest or to as many digits, gives a number back. */
export function survivesDouble(text: string): boolean {
  const value = Number(text)
  if (!Number.isFinite(value)) return false
  if (String(value) === text) return true
  const wanted = normalized(text)
  if (wanted === normalized(value.toExponential())) return true
  const digits = wanted.indexOf('e')
  return digits <= 101 && wanted === normalized(value.toExponential(digits - 1))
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
 * Shows by arithmetic that a double lies within half a last digit of a plain decimal, which is so for any printed double.
 * False means unknown. This spares the usual 16 or 17 digits a trip through strings.
 */
function isNearDouble(bytes: Buffer, start: number, end: number, decimals: number): boolean {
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
  const unit = POWERS[decimals]
  const guess = (upper + low) / unit
  const scaled = guess * unit
  const miss = upper - scaled + low - productError(guess, unit, scaled)
  return Math.abs(miss - (guess + miss / unit - guess) * unit) < 0.499
}

/** The kind of a checked JSON number. `seen` lets it skip a test whose answer is already known for the column. */
export function numberKind(bytes: Buffer, start: number, end: number, seen: number): number {
  const first = bytes[start] === Byte.minus ? start + 1 : start
  let at = first
  while (isDigit(bytes[at])) at++
  const digits = at - first
  let decimals = 0
  let kind: number = Kind.fraction
  if (at === end) {
    kind =
      digits === 10
        ? Kind.tenDigits
        : digits === 13
          ? Kind.thirteenDigits
          : digits === 16
            ? Kind.sixteenDigits
            : Kind.otherDigits
    const limit = first === start ? '9223372036854775807' : '9223372036854775808'
    const fits =
      digits < 19 || (digits === 19 && (bytes[first] < Byte.nine || bytes.toString('latin1', first, end) <= limit))
    kind |= fits ? Kind.int64 : digits <= 38 ? Kind.int38 : Kind.hugeInt
  } else if (bytes[at] === Byte.point) {
    while (isDigit(bytes[++at])) decimals++
  }
  if ((at === end && digits + decimals <= 15) || seen & Kind.inexact) return kind
  return (at === end && isNearDouble(bytes, first, end, decimals)) ||
    survivesDouble(bytes.toString('latin1', start, end))
    ? kind
    : kind | Kind.inexact
}

/** The value of two digits, or a number too large for any part of a time. */
function pair(bytes: Buffer, at: number): number {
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
