// Recognizes dates and times that are not ISO 8601, in formats whose only ambiguity is the order of day and month.
import { Kind } from '../../../schema/kinds.js'
import { ISO_CLOCK, ISO_DATE, ZONE_HOURS } from '../../../schema/date-format.js'
import { Byte, isDigit } from './json-syntax.js'

const MONTHS = 'january february march april may june july august september october november december'.split(' ')
const WEEKDAYS = 'sunday monday tuesday wednesday thursday friday saturday'.split(' ')
const SHORTEST = '1/1/24'.length
const LONGEST = 80
const CACHE_SIZE = 4096

const YEAR = String.raw`(?<year>[12]\d{3})`
const DAY = String.raw`(?<day>\d\d?)`
const NAME = '(?<name>[A-Za-z]{3,9})'
const WEEKDAY = '(?:(?<weekday>[A-Za-z]{3,9}),? )?'
const CLOCK = String.raw`(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?<fraction>(?:[.,]\d{1,6})?))?(?: ?(?<half>[AP]M|[ap]m))?`
const ZONE = String.raw`(?: ?(?<zone>${Object.keys(ZONE_HOURS).join('|')})| ?(?:GMT|UTC)?(?<offset>[+-]\d\d(?::?\d\d)?)(?: [A-Z]{3,4}| \([A-Za-z ]+\))?)?`
const TIME = `(?:(?:,? |[T:]| at )${CLOCK}${ZONE})?`
/** The formats that are recognized. 2024.03.04 is not among them, since version numbers look like that. */
const PATTERNS = [
  String.raw`(?<first>\d\d?)(?<mark>[/.-])(?<other>\d\d?)\k<mark>${YEAR}${TIME}`,
  String.raw`${YEAR}(?<mark>[/-])(?<month>\d\d?)\k<mark>${DAY}${TIME}`,
  String.raw`${WEEKDAY}${DAY}[ /-]${NAME}(?:,? |[/-])${YEAR}${TIME}`,
  `${WEEKDAY}${NAME} ${DAY},? ${YEAR}${TIME}`,
  `${WEEKDAY}${NAME} {1,2}${DAY} ${CLOCK}${ZONE} ${YEAR}`,
].map(pattern => new RegExp(`^${pattern}$`, 'd'))
const SHORT_YEAR = /^[0-3]?\d\/[0-3]?\d\/\d\d( \d\d?:\d\d.{0,10})?$/

export interface NonIsoTime {
  kind: number
  format?: string
  /** In minutes from UTC, for a zoned time. */
  offset?: number
  /** Unix microseconds, with the day first if either could be. A time without a zone counts as UTC. */
  micros?: number
}

type Groups = Record<string, string | undefined>

const placeIn = (names: string[], word: string): number =>
  names.findIndex(name => word.toLowerCase() === (word.length === 3 ? name.slice(0, 3) : name))

/** The day, the month, and the `Kind` bit for what they show about their order. */
function dayAndMonth({ first, other, mark, day, month, name }: Groups): [number, number, number] {
  if (!first) return [Number(day), name ? placeIn(MONTHS, name) + 1 : Number(month), 0]
  const [a, b] = [Number(first), Number(other)]
  // a date with points, such as 03.04.2024, always has the day first
  if (b > 12 && mark !== '.') return [b, a, Kind.monthFirst]
  return [a, b, a > 12 ? Kind.dayFirst : a === b ? 0 : Kind.eitherFirst]
}

function tokenFor(group: string, text: string, { half }: Groups): string | undefined {
  const number = (letter: string): string => `%${text.length === 1 ? '-' : ''}${letter}`
  const letter = { first: '<', other: '>', day: 'd', month: 'm', hour: half ? 'I' : 'H' }[group]
  if (letter) return number(letter)
  return {
    year: '%Y',
    name: text.length > 3 ? '%B' : '%b',
    weekday: text.length > 3 ? '%A' : '%a',
    minute: '%M',
    second: '%S',
    fraction: `${text[0] === ',' ? ',' : ''}%${Math.max(text.length - 1, 0)}`,
    half: '%p',
    offset: text.length === 3 ? '%+z' : text.length === 5 ? '%z' : '%:z',
  }[group]
}

function formatOf({ 0: text, groups, indices }: RegExpExecArray): string {
  let [format, at] = ['', 0]
  for (const [group, range] of Object.entries(indices!.groups!)) {
    const token = range && tokenFor(group, groups![group], groups!)
    if (!token) continue
    format += text.slice(at, range[0]) + token
    at = range[1]
  }
  return format + text.slice(at)
}

function read(text: string): NonIsoTime | undefined {
  let match: RegExpExecArray | null = null
  for (const pattern of PATTERNS) match ??= pattern.exec(text)
  if (!match) return SHORT_YEAR.test(text) ? { kind: Kind.invalidTime | Kind.eitherFirst } : undefined
  const groups: Groups = match.groups!
  const { year, weekday, hour, minute = 0, second = 0, fraction, half, zone, offset: shift } = groups
  const [day, month, order] = dayAndMonth(groups)
  const date = new Date(Date.UTC(Number(year), month - 1, day))
  const hours = half ? (Number(hour) % 12) + (/p/i.test(half) ? 12 : 0) : Number(hour ?? 0)
  const [zoneHours, zoneMinutes] = [Number(shift?.slice(1, 3)), Number(shift?.slice(3).replace(':', ''))]
  const isPossible =
    date.getUTCMonth() === month - 1 &&
    (!weekday || placeIn(WEEKDAYS, weekday) === date.getUTCDay()) &&
    (half ? Number(hour) >= 1 && Number(hour) <= 12 : hours < 24) &&
    [minute, second, zoneMinutes].every(part => !(Number(part) > 59)) &&
    !(zoneHours > 23) &&
    // a zone name other than UTC's counts only in an RFC 2822 date, since elsewhere CST could be China's
    (!zone || ZONE_HOURS[zone] === 0 || /^(\w+, )?\d+ \w+ \d{4} /.test(text))
  if (!isPossible) return undefined
  const offset = shift ? (zoneHours * 60 + zoneMinutes) * (shift[0] === '-' ? -1 : 1) || 0 : ZONE_HOURS[zone!] * 60
  const isZoned = !Number.isNaN(offset)
  const seconds = (hours * 60 + Number(minute) - (offset || 0)) * 60 + Number(second)
  return {
    kind: Kind.nonIso | order | (isZoned ? Kind.zoned : hour ? Kind.local : Kind.date),
    format: formatOf(match),
    offset: isZoned ? offset : undefined,
    micros: date.getTime() * 1000 + seconds * 1e6 + Math.round(Number(fraction?.replace(',', '.') || 0) * 1e6),
  }
}

const cache = new Map<string, NonIsoTime | undefined>()

/** What a string's content is as a date or time, if it is one. */
export function nonIsoTime(bytes: Buffer, start: number, end: number): NonIsoTime | undefined {
  if (end - start < SHORTEST || end - start > LONGEST) return undefined
  let digits = 0
  for (let at = start; at < end && digits < 4; at++) if (isDigit(bytes[at])) digits++
  if (digits < 4) return undefined
  const text = bytes.toString('latin1', start, end)
  if (cache.has(text)) return cache.get(text)
  if (cache.size >= CACHE_SIZE) cache.clear()
  return cache.set(text, read(text)).get(text)
}

/** The format of an ISO 8601 date or time of some kind. */
export function isoFormatOf(bytes: Buffer, start: number, end: number, kind: number): string {
  if (kind === Kind.date) return ISO_DATE
  const local = `${ISO_DATE}${bytes[start + 10] === Byte.T ? 'T' : ' '}${ISO_CLOCK}`
  if (kind === Kind.local) return local
  if (bytes[end - 1] === Byte.Z) return `${local}Z`
  return local + (bytes[end - 3] === Byte.colon ? '%:z' : isDigit(bytes[end - 3]) ? '%z' : '%+z')
}
