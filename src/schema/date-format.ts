// The formats of dates and times. A format is a pattern for DuckDB's strftime, with these tokens added:
//   %< %>      the first and second of two numbers that are day and month, in the order that the column's values show
//   %0 to %6   a point and that many decimals of the second; %~ has as many as are needed, and %= has 0, 3 or 6.
//              After a comma they have no point
//   %+z %z %:z an offset written as +01, +0100 or +01:00
import { quoted, UsageError } from '../common/errors.js'
import { literal } from '../parquet/sql.js'
import type { Column, TimeForm } from './column.js'
import { hasAmbiguousOrder, Kind } from './kinds.js'

export const ISO_DATE = '%Y-%m-%d'
export const ISO_CLOCK = '%H:%M:%S%='
/** A column whose times come in more formats than this stays text. */
export const MOST_FORMATS = 256

/** The zones of RFC 2822, in hours from UTC. */
export const ZONE_HOURS: Record<string, number> = {
  ...{ Z: 0, UT: 0, UTC: 0, GMT: 0 },
  ...{ EDT: -4, EST: -5, CDT: -5, CST: -6, MDT: -6, MST: -7, PDT: -7, PST: -8 },
}
const OFFSET = /%[+:]?z/
const FRACTION = /%[0-6~=]/

/**
 * The tokens of `--date-format`, which are those of dayjs, and ours for each. Longer ones come first, so they match
 * first.
 */
const DAYJS_TOKENS = new Map(
  `YYYY %Y,YY %y,MMMM %B,MMM %b,MM %m,M %-m,DD %d,D %-d,dddd %A,ddd %a,HH %H,H %-H,hh %I,h %-I,mm %M,m %-M,ss %S,s %-S,
  .SSSSSS %6,.SSS %3,.SS %2,.S %1,A %p,a %p,ZZ %z,Z %:z`
    .split(/,\s*/)
    .map(pair => pair.split(' ') as [string, string]),
)

export function offsetText(minutes: number): string {
  const two = (value: number): string => String(Math.floor(value)).padStart(2, '0')
  return `${minutes < 0 ? '-' : '+'}${two(Math.abs(minutes) / 60)}:${two(Math.abs(minutes) % 60)}`
}

/** The name of the zone in a format, such as GMT, unless the format has a numeric offset. */
function zoneOf(format: string): string | undefined {
  const words = format.replace(/\(.*\)|%-?./g, ' ').split(/[^A-Z]+/)
  return OFFSET.test(format) ? undefined : words.find(word => Object.hasOwn(ZONE_HOURS, word))
}

export function timeFormOf(format: string): TimeForm {
  return OFFSET.test(format) || zoneOf(format) ? 'zoned' : /%-?[HI]/.test(format) ? 'local' : 'date'
}

export function isoFormat({ form, offset = 0 }: Pick<Column, 'form' | 'offset'>): string {
  return form === 'date' ? ISO_DATE : `${ISO_DATE}T${ISO_CLOCK}${form === 'local' ? '' : offset === 0 ? 'Z' : '%:z'}`
}

/** The format of the clock in an ISO 8601 time that has some length before its zone. */
export function isoClock(length: number): string {
  const decimals = length - 'YYYY-MM-DDThh:mm:ss.'.length
  if (decimals > 0) return `%H:%M:%S%${Math.min(decimals, 6)}${'0'.repeat(Math.max(decimals - 6, 0))}`
  return decimals === -1 ? ISO_CLOCK : length > 0 ? '%H:%M' : ''
}

/** Translates the `--date-format` of a column from dayjs's tokens to ours. */
export function fromDayjsFormat(name: string, dayjsFormat: string): string {
  const refuse = (problem: string): never => {
    throw new UsageError(
      `The --date-format of ${quoted(name)} ${problem}. Write it like DD/MM/YYYY or "M/D/YY h:mm A", with other letters in [brackets].`,
    )
  }
  const tokens = [...DAYJS_TOKENS.keys()].map(token => token.replace('.', '\\.')).join('|')
  const format = dayjsFormat.replace(new RegExp(`\\[([^\\]%]*)]|(${tokens})|[A-SU-Za-z%]`, 'g'), (all, text, token) =>
    token ? DAYJS_TOKENS.get(token)! : (text ?? refuse(`has ${quoted(all)}, which it does not take`)),
  )
  return [/%[Yy]/, /%-?[mbB]/, /%-?d/].every(part => part.test(format))
    ? format
    : refuse('needs a year, a month and a day')
}

function inOrder(format: string, kinds: number): string {
  const [first, second] = kinds & Kind.monthFirst ? 'md' : 'dm'
  return format.replace(/(%-?)</, `$1${first}`).replace(/(%-?)>/, `$1${second}`)
}

/**
 * The single format that prints back the most of a column's times: the first one seen of this form, adjusted by what
 * the others show about padding, month names and decimals.
 */
export function commonFormat(seen: string[], form: TimeForm, kinds: number): string | undefined {
  const all = seen.filter(format => timeFormOf(format) === form)
  if (all.length === 0) return undefined
  const fractions = new Set(all.flatMap(format => /%[0-6]/.exec(format) ?? []))
  // a 12 does not show whether numbers are padded, nor May whether names are short, so the other formats decide
  const merged = all[0]
    .replace(/%([dmHI<>])/g, (token, part) => (all.some(other => other.includes(`%-${part}`)) ? `%-${part}` : token))
    .replace('%b', token => (all.some(other => other.includes('%B')) ? '%B' : token))
    .replace(/%[0-6]/, token => (fractions.size > 1 ? '%~' : token))
  return inOrder(merged, kinds)
}

/** The formats that need strptime, because a cast reads only ISO 8601. Those that strptime reads alike are merged. */
export function formatsToParse(seen: string[]): string[] {
  const others = seen.filter(format => format !== ISO_DATE && !format.includes('%='))
  return [
    ...new Set(
      others.map(each =>
        each
          .replaceAll('%-', '%')
          .replace(/%[1-5]/, '%6')
          .replace(OFFSET, '%z'),
      ),
    ),
  ]
}

/** The SQL that rewrites a text as ISO 8601 if it has one of the column's formats, and otherwise leaves it as it is. */
export function asIso({ spellings: formats = [], kinds = 0, chosen }: Column, text: string): string {
  const usable = formats.filter(format => !format.includes('%<') || !hasAmbiguousOrder(kinds))
  const read = usable.map(format => {
    const pattern = inOrder(format, kinds).replace('%0', '').replace(',%6', ',%f').replace('%6', '.%f')
    const zone = zoneOf(format)
    const iso = `try_strptime(${text}, ${literal(pattern)})::VARCHAR${zone ? ` || '${offsetText(ZONE_HOURS[zone] * 60)}'` : ''}`
    // strptime takes "24" for the year 24, and words such as "epoch" for dates
    return chosen ? `CASE WHEN regexp_matches(${text}, '\\d') AND ${iso} >= '1' THEN ${iso} END` : iso
  })
  return read.length > 0 ? `coalesce(${read.join(', ')}, ${text})` : text
}

/** The SQL that prints a date or time cell in its column's format. */
export function formattedTime(column: Column, cell: string): string {
  const { offset = 0, spelling: format = isoFormat(column) } = column
  const zone = offsetText(offset)
  const zones: Record<string, string> = { '%:z': zone, '%z': zone.replace(':', ''), '%+z': zone.replace(/:00$/, '') }
  const print = (pattern: string): string =>
    `strftime(make_timestamp(epoch_us(${cell}) + ${offset * 60_000_000}), ${literal(pattern)})`
  const pattern = format.replace(OFFSET, token => zones[token]).replace('%0', '')
  const [token] = FRACTION.exec(pattern) ?? []
  if (!token) return print(pattern)
  const [before, after] = pattern.split(token)
  const clock = print(before.endsWith(',') ? `${before}%f` : `${before}.%f`)
  const cut: Record<string, string | undefined> = {
    '%=': `regexp_replace(${clock}, '\\.0{6}$|000$', '')`,
    '%~': `rtrim(rtrim(${clock}, '0'), '.,')`,
  }
  const head = cut[token] ?? `(${clock})[:${Number(token[1]) - 7}]`
  return after ? `(${head} || ${after.includes('%') ? print(after) : literal(after)})` : head
}
