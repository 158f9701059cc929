// The values of a column whose kinds have been observed, as the numbers that Parquet stores. Each is what DuckDB's cast
// gives. A text is kept beside its number unless `typedText` gives it back, since the column may yet turn out to be text.
import { newDoubles, Numbers, Texts } from '../../../parquet/values.js'
import type { TimeForm } from '../../../schema/column.js'
import { offsetOf, pair, POWERS } from './classify.js'
import { Byte, isDigit } from './json-syntax.js'
import type { Part } from './task.js'

/** A double holds any integer of this many digits, so one division rounds it as a parser would. */
const EXACT_DIGITS = 15
/** DuckDB prints a smaller double with an exponent. */
const LEAST_PLAIN = 1e-4
const CLOCK = `'%Y-%m-%dT%H:%M:%S.%f'`
const CLOCK_BYTES = 26
/** The days from 1 March of the year 0 to 1970. */
const EPOCH_DAYS = 719_468

/** The numbers, unless one is too large for a double or is the `-0` whose sign an integer would lose. */
export function integersOf({ source: { bytes }, rows, starts, ends, count }: Texts): Numbers | undefined {
  const values = newDoubles(count)
  for (let index = 0; index < count; index++) {
    let at = starts[index]
    const isNegative = bytes[at] === Byte.minus
    let value = 0
    if (isNegative) at++
    for (const end = ends[index]; at < end; at++) value = value * 10 + (bytes[at] - Byte.zero)
    if (value > Number.MAX_SAFE_INTEGER || (isNegative && value === 0)) return undefined
    values[index] = isNegative ? -value : value
  }
  return new Numbers('INT64', rows, values)
}

export function booleansOf({ source: { bytes }, rows, starts, count }: Texts): Numbers {
  const values = newDoubles(count)
  for (let index = 0; index < count; index++) values[index] = Number(bytes[starts[index]] !== Byte.f)
  return new Numbers('BOOLEAN', rows, values)
}

/** A short decimal without an exponent, or NaN. */
function shortDecimal(bytes: Buffer, start: number, end: number): number {
  const isNegative = bytes[start] === Byte.minus
  let at = isNegative ? start + 1 : start
  if (end - at > EXACT_DIGITS) return NaN
  let digits = 0
  let point = end - 1
  for (; at < end; at++) {
    const byte = bytes[at]
    if (byte === Byte.point) point = at
    else if (byte <= Byte.nine) digits = digits * 10 + (byte - Byte.zero)
    else return NaN
  }
  const value = digits / POWERS[end - 1 - point]
  return isNegative ? -value : value
}

export function doublesOf({ source, rows, starts, ends, count }: Texts): { double: Numbers; json: Texts } {
  const { bytes } = source
  const values = newDoubles(count)
  const json = new Texts(source)
  for (let index = 0; index < count; index++) {
    const start = starts[index]
    const end = ends[index]
    const value = shortDecimal(bytes, start, end)
    values[index] = Number.isNaN(value) ? Number(bytes.toString('latin1', start, end)) : value
    const isShortest = bytes[end - 1] !== Byte.zero || !hasPoint(bytes, start, end)
    if (!isShortest || !(Math.abs(value) >= LEAST_PLAIN || end - start === 1)) json.add(rows[index], start, end)
  }
  return { double: new Numbers('DOUBLE', rows, values), json }
}

function hasPoint(bytes: Buffer, start: number, end: number): boolean {
  while (start < end && bytes[start] !== Byte.point) start++
  return start < end
}

/** The days since 1970 of an ISO date. Years are counted from March, which puts a leap day at the end. */
function daysAt(bytes: Buffer, at: number): number {
  const month = pair(bytes, at + 5)
  const year = pair(bytes, at) * 100 + pair(bytes, at + 2) - (month < 3 ? 1 : 0)
  const leapDays = (year >> 2) - ((year / 100) | 0) + ((year / 400) | 0)
  const inYear = (((153 * (month < 3 ? month + 9 : month - 3) + 2) / 5) | 0) + pair(bytes, at + 8) - 1
  return year * 365 + leapDays + inYear - EPOCH_DAYS
}

/** The microseconds since midnight of the clock time from one position to another. */
function clockAt(bytes: Buffer, at: number, end: number): number {
  let micros = (pair(bytes, at) * 60 + pair(bytes, at + 3)) * 60e6
  if (at + 5 === end || bytes[at + 5] !== Byte.colon) return micros
  micros += pair(bytes, at + 6) * 1e6
  if (at + 8 === end || bytes[at + 8] !== Byte.point) return micros
  at += 9
  for (let power = 5; power >= 0 && at < end && isDigit(bytes[at]); power--)
    micros += (bytes[at++] - Byte.zero) * POWERS[power]
  return micros
}

/** The ISO dates or times of one form, unless one lies so far from 1970 that a double would round its microseconds. */
export function timesOf(texts: Texts, form: TimeForm): Partial<Record<Part, Numbers | Texts>> | undefined {
  const { source, rows, starts, ends, count } = texts
  const { bytes } = source
  const [values, widths] = [newDoubles(count), newDoubles(count)]
  const [hasClock, isZoned] = [form !== 'date', form === 'zoned']
  let areUsual = true
  for (let index = 0; index < count; index++) {
    const start = starts[index]
    const end = ends[index]
    let value = daysAt(bytes, start)
    if (hasClock) {
      const hasOffset = isZoned && bytes[end - 1] !== Byte.Z
      const clockEnd = isZoned ? end - 1 : end
      value = value * 86_400e6 - (hasOffset ? offsetOf(bytes, end) * 60e6 : 0) + clockAt(bytes, start + 11, end)
      if (Math.abs(value) > Number.MAX_SAFE_INTEGER) return undefined
      if (hasOffset || bytes[start + 10] !== Byte.T || clockEnd - start > CLOCK_BYTES) areUsual = false
      widths[index] = clockEnd - start
    }
    values[index] = value
  }
  return {
    [form]: new Numbers(hasClock ? 'INT64' : 'INT32', rows, values),
    string: areUsual ? undefined : texts,
    width: areUsual && hasClock ? new Numbers('INT64', rows, widths) : undefined,
  }
}

export function scaled({ rows, values: integers }: Numbers, factor: number): Numbers {
  const values = newDoubles(integers.length)
  for (let index = 0; index < values.length; index++) values[index] = integers[index] * factor
  return new Numbers('INT64', rows, values)
}

/** For each of the two parts that hold text, the SQL that gives what was left out of it, by the part that has that. */
export function typedText(nameOf: (part: Part) => string | undefined): Record<'string' | 'json', string[]> {
  const from = (part: Part, text: (name: string) => string): string[] => (nameOf(part) ? [text(nameOf(part)!)] : [])
  const printed = (name: string): string => `${name}::VARCHAR`
  const clock = (part: Part, zone: string): string[] =>
    from('width', width => from(part, name => `left(strftime(make_timestamp(epoch_us(${name})), ${CLOCK}), ${width}) || '${zone}'`)[0])
  return {
    string: [...from('date', printed), ...clock('local', ''), ...clock('zoned', 'Z')].filter(Boolean),
    json: [
      ...from('boolean', printed),
      ...from('integer', printed),
      ...from('double', name => String.raw`regexp_replace(${printed(name)}, '\.0$', '')`),
    ],
  }
}
