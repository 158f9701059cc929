// Reads dates and times as they were written in JSON. It shares no code with the export, so that a fault there cannot hide itself.
import type { Column } from '../../schema/column.js'
import { Kind } from '../../schema/kinds.js'

type Parts = Record<string, string | undefined>

const CLOCK = String.raw`(?<hour>\d\d):(?<minute>\d\d)(?::(?<second>\d\d)(?:\.(?<fraction>\d+))?)?`
const ZONE = String.raw`(?<zone>Z|[+-]\d\d(?::?\d\d){0,2})`
const ISO = new RegExp(String.raw`^(?<year>\d{4,6})-(?<month>\d\d)-(?<day>\d\d)(?:[T ]${CLOCK}${ZONE}?)?$`)
const UNIX = /^(?<sign>-?)(?<whole>\d+)(?:\.(?<fraction>\d+))?$/
/** Unix nanoseconds have this many digits. */
const NANO_DIGITS = 19
const MONTHS = 'jan feb mar apr may jun jul aug sep oct nov dec'.split(' ')

const number = (name: string): string => String.raw`(?<${name}>\d\d?)`
/** What stands for each token of a column's `spellings`. */
const TOKENS: Record<string, string> = {
  ...{ Y: String.raw`(?<year>\d{4})`, y: number('shortYear'), m: number('month'), d: number('day') },
  ...{ B: '(?<name>[a-z]+)', b: '(?<name>[a-z]+)', A: '[a-z]+', a: '[a-z]+' },
  ...{ H: number('hour'), I: number('hour'), M: number('minute'), S: number('second'), p: '(?<half>[ap]m)' },
  ...{ 0: '', 6: String.raw`(?:(?<=,)|\.)(?<fraction>\d+)`, z: ZONE },
}

/** The same tokens, by the first letter of those of `--date-format`. */
const USER_TOKENS: Record<string, string> = {
  D: 'd',
  d: 'a',
  H: 'H',
  h: 'I',
  m: 'M',
  s: 'S',
  '.': '6',
  A: 'p',
  a: 'p',
  Z: 'z',
}

const fromUserFormat = (format: string): string =>
  format.replace(/\[([^\]]*)]|\.S+|([YMDdHhmsAaZ])\2*/g, (token, text: string | undefined) => {
    const [isLong, letter] = [token.length > 2, token[0]]
    return (
      text ?? `%${letter === 'Y' ? (isLong ? 'Y' : 'y') : letter === 'M' ? (isLong ? 'b' : 'm') : USER_TOKENS[letter]}`
    )
  })

function patternOf(format: string, isMonthFirst: boolean): RegExp {
  const [first, second] = isMonthFirst ? 'md' : 'dm'
  const tokens: Parts = { ...TOKENS, '<': TOKENS[first], '>': TOKENS[second] }
  // the name of a zone counts unless an offset is given too
  const zoneNames = format.includes('%z') ? '(?!)' : '(?<![A-Z(])(?:UTC?|GMT|Z|[ECMP][SD]T)(?![A-Z])'
  const source = format.replace(
    new RegExp(String.raw`%(.)|(${zoneNames})|(\s+)|[^\w]`, 'g'),
    (text, token, name, space) =>
      token ? tokens[token]! : name ? `(?<zoneName>${name})` : space ? String.raw`\s*` : `\\${text}`,
  )
  return new RegExp(String.raw`^\s*${source}\s*$`, 'i')
}

function offsetSeconds({ zone = 'Z', zoneName }: Parts): number {
  if (zoneName) return -Date.parse(`1 Jan 1970 00:00 ${zoneName}`) / 1000
  const [hours = 0, minutes = 0, seconds = 0] = zone.match(/\d\d/g)?.map(Number) ?? []
  return (hours * 3600 + minutes * 60 + seconds) * (zone[0] === '-' ? -1 : 1)
}

function nanosOf(parts: Parts): bigint {
  const {
    year = 1970,
    shortYear,
    month = 1,
    name,
    day = 1,
    hour = 0,
    half,
    minute = 0,
    second = 0,
    fraction = '',
  } = parts
  const years = shortYear ? Number(shortYear) + (Number(shortYear) < 69 ? 2000 : 1900) : Number(year)
  const months = name ? MONTHS.indexOf(name.slice(0, 3).toLowerCase()) : Number(month) - 1
  const hours = half ? (Number(hour) % 12) + (/^p/i.test(half) ? 12 : 0) : Number(hour)
  const midnight = new Date(0).setUTCFullYear(years, months, Number(day)) / 1000
  const seconds = midnight + hours * 3600 + Number(minute) * 60 + Number(second) - offsetSeconds(parts)
  return BigInt(seconds || 0) * 10n ** 9n + BigInt(fraction.padEnd(9, '0').slice(0, 9))
}

export function nanosOfClock(text: string): bigint | undefined {
  const parts = new RegExp(`^${CLOCK}$`).exec(text)?.groups
  return parts && nanosOf(parts)
}

/** Gives each way to read a text in a column of dates or times, as Unix nanoseconds. `asked` is its `--date-format`. */
export function timeReader({ spellings = [], kinds = 0 }: Column, asked?: string): (text: string) => bigint[] {
  // with more spellings, earlier runs have asked for other formats
  const formats = asked && spellings.length === 1 ? [fromUserFormat(asked)] : spellings
  const patterns = [ISO, ...formats.map(format => patternOf(format, Boolean(kinds & Kind.monthFirst)))]
  return text => {
    const { sign, whole, fraction = '' } = UNIX.exec(text)?.groups ?? {}
    const unix = whole ? [BigInt(sign + (whole + fraction).padEnd(NANO_DIGITS, '0').slice(0, NANO_DIGITS))] : []
    const matches = patterns.map(pattern => pattern.exec(text)?.groups).filter(parts => parts !== undefined)
    return [...unix, ...matches.map(nanosOf)]
  }
}
