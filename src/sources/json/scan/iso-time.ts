// Reads dates and times in ISO 8601, as DuckDB's cast does.
import { heap, placeText, withHeap } from '../../../parquet/heap.js'
import { Kind } from '../../../schema/kinds.js'
import { Found, found, foundValue } from './classify.js'
import { Byte } from './json-syntax.js'

const MONTH_DAYS = Uint8Array.of(0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
/** The days from 1 March of the year 0 to 1970. */
const EPOCH_DAYS = 719_468
const DATE_BYTES = 10
const DASHES = 0x2d00002d
/** The length of a time with microseconds and no zone. */
const CLOCK_BYTES = 26

const PAIRS = new Uint16Array(1 << 16).fill(10_000)
for (let value = 0; value < 100; value++) PAIRS[Buffer.from(String(value).padStart(2, '0')).readUInt16LE()] = value

/** The value of two digits, or a number too large for any part of a time. */
export const pair = (view: DataView, at: number): number => PAIRS[view.getUint16(at | 0, true)]

/** The days since 1970. Years are counted from March, which puts a leap day at the end. */
function daysOf(year: number, month: number, day: number): number {
  if (month < 3) year--
  const leapDays = (year >> 2) - ((year / 100) | 0) + ((year / 400) | 0)
  return year * 365 + leapDays + (((153 * ((month + 9) % 12) + 2) / 5) | 0) + day - 1 - EPOCH_DAYS
}

/** The minutes in an offset such as `+02:00`, `+0200` or `+02`, or NaN. */
function offsetOf(at: number, end: number): number {
  const { bytes, view } = heap
  const hasMinutes = end - at === 5 || (end - at === 6 && bytes[at + 3] === Byte.colon)
  if ((bytes[at] !== Byte.plus && bytes[at] !== Byte.minus) || (!hasMinutes && end - at !== 3)) return NaN
  const hours = pair(view, at + 1)
  const minutes = hasMinutes ? pair(view, end - 2) : 0
  if (hours > 23 || minutes > 59) return NaN
  return bytes[at] === Byte.minus ? 0 - hours * 60 - minutes : hours * 60 + minutes
}

/** Reads the clock that follows a date, fills `found`, and returns the kind of the whole time. */
function clockKind(start: number, end: number, days: number): Kind {
  const { bytes, view } = heap
  let at = (start + 16) | 0
  if (at > end || bytes[start + 13] !== Byte.colon) return Kind.invalidTime
  const hours = pair(view, start + 11)
  const minutes = pair(view, start + 14)
  let seconds = 0
  let micros = 0
  if (end - at >= 3 && bytes[at] === Byte.colon) {
    seconds = pair(view, at + 1)
    at += 3
    if (end - at >= 2 && bytes[at] === Byte.point) {
      const point = at
      for (let unit = 100_000; ++at < end; unit = (unit / 10) | 0) {
        const digit = bytes[at] - Byte.zero
        if (digit >>> 0 > 9) break
        if (unit === 0 && digit > 0) return Kind.invalidTime
        micros += Math.imul(digit, unit)
      }
      if (at === point + 1) return Kind.invalidTime
    }
  }
  const isUsual = at === end || (at + 1 === end && bytes[at] === Byte.Z)
  const offset = isUsual ? 0 : offsetOf(at, end)
  if (hours > 23 || minutes > 59 || seconds > 59 || Number.isNaN(offset)) return Kind.invalidTime
  const separator = bytes[start + DATE_BYTES]
  const value = (days * 86_400 + ((hours * 60 + minutes - offset) * 60 + seconds)) * 1e6 + micros
  foundValue[0] = Math.abs(value) <= Number.MAX_SAFE_INTEGER ? value : NaN
  found[Found.isPrintable] = isUsual && separator === Byte.T && at - start <= CLOCK_BYTES ? 1 : 0
  found[Found.offset] = offset
  // no format prints the offset -00:00
  const length = !isUsual && offset === 0 && bytes[at] === Byte.minus ? 0 : Math.min(at - start, 255)
  found[Found.shape] = length | ((end - at) << 8) | (separator << 16)
  return at === end ? Kind.local : Kind.zoned
}

/** Whether a text may start with a date, by the two dashes in `2025-06-01`. */
export const isLikeDate = (start: number, end: number): boolean =>
  (heap.view.getInt32((start + 4) | 0, true) & 0xff0000ff) === DASHES && ((end - start) | 0) >= DATE_BYTES

/** The kind of a string's content, which lies in the heap. */
export function stringKind(start: number, end: number): Kind {
  if (!isLikeDate(start, end)) return Kind.text
  const { bytes, view } = heap
  const year = pair(view, start) * 100 + pair(view, start + 2)
  const month = pair(view, start + 5)
  const day = pair(view, start + 8)
  if (year > 9999 || month > 99 || day > 99) return Kind.text
  const leapDay = month === 2 && year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 1 : 0
  if (year === 0 || month > 12 || day === 0 || day > MONTH_DAYS[month] + leapDay) return Kind.invalidTime
  const days = daysOf(year, month, day)
  if (end - start > DATE_BYTES) {
    const separator = bytes[start + DATE_BYTES]
    return separator === Byte.T || separator === Byte.space ? clockKind(start, end, days) : Kind.text
  }
  foundValue[0] = days
  found[Found.isPrintable] = 1
  return Kind.date
}

/** The same for any text. It empties the heap, so no scan may call it. */
export const kindOfText = (text: string): Kind => withHeap(() => stringKind(...placeText(text)))
