// The types of JSON values, from the kinds that a column has seen.
import { type ColumnType, type Form, type UnixUnit, UNTYPED } from './column.js'
import { join } from './join.js'
import { hasAmbiguousOrder, Kind } from './kinds.js'

export const UNIX_TIMESTAMPS = ['named', 'all', 'off'] as const
export type UnixTimestamps = (typeof UNIX_TIMESTAMPS)[number]

const words = (text: string): Set<string> => new Set(text.split(/\s+/))
const TIME_WORDS = words(`at time timestamp ts date datetime epoch created updated modified deleted expires expiry
  expiration exp iat nbf since until deadline`)
const UNIT_WORDS = words(
  's sec secs seconds ms msec millis milliseconds us usec micros microseconds ns nano nanos nanoseconds unix utc',
)
const UNIX_UNITS = new Map<number, UnixUnit>([
  [Kind.tenDigits, 'seconds'],
  [Kind.thirteenDigits, 'milliseconds'],
  [Kind.sixteenDigits, 'microseconds'],
  [Kind.nineteenDigits, 'nanoseconds'],
])

/** The type that each kind has on its own. */
const TYPES: [Kind, string, Form][] = [
  [Kind.fraction, 'DOUBLE', 'literal'],
  [Kind.int64, 'BIGINT', 'literal'],
  [Kind.int38, 'DECIMAL(38,0)', 'literal'],
  [Kind.hugeInt, 'VARCHAR', 'literal'],
  [Kind.boolean, 'BOOLEAN', 'literal'],
  [Kind.nested, 'VARCHAR', 'literal'],
  [Kind.date, 'DATE', 'date'],
  [Kind.local, 'TIMESTAMP', 'local'],
  [Kind.zoned, 'TIMESTAMPTZ', 'zoned'],
  [Kind.invalidTime, 'VARCHAR', 'string'],
  [Kind.text, 'VARCHAR', 'string'],
]
const FAMILIES: [number, string][] = [
  [Kind.boolean, 'booleans'],
  [Kind.numbers, 'numbers'],
  [Kind.strings, 'strings'],
  [Kind.nested, 'objects or arrays'],
]

/** Whether numbers under a key count as Unix times, if they have the digits for one. */
export function takesUnixTimes(key: string, mode: UnixTimestamps): boolean {
  if (mode !== 'named') return mode === 'all' && !/id$/i.test(key)
  const parts = key
    .replace(/([a-z\d])([A-Z])|([A-Z])([A-Z][a-z])/g, '$1$3 $2$4')
    .toLowerCase()
    .split(/[^\p{L}\d]+/u)
    .filter(Boolean)
  while (UNIT_WORDS.has(parts.at(-1)!)) parts.pop()
  return TIME_WORDS.has(parts.at(-1)!)
}

/** The unit that the values have as Unix times, if they all have the digits of one unit and microseconds hold them. */
export function unixUnitOf(kinds: number): UnixUnit | undefined {
  return UNIX_UNITS.get(kinds & ~(Kind.int64 | Kind.inexact | Kind.notShortest | Kind.fraction))
}

/**
 * The narrowest type that keeps every kind of value. A mix with strings is JSON if `mostlyNested`, and otherwise text.
 */
export function inferType(kinds: number, unixTimes: boolean, mostlyNested: boolean = false): ColumnType {
  const unit = unixTimes && unixUnitOf(kinds)
  if (unit) return { type: 'TIMESTAMPTZ', form: unit, kinds }
  const json: ColumnType = { type: 'JSON', form: 'json', kinds }
  const hasStrings = Boolean(kinds & Kind.strings)
  if (!hasStrings && kinds & Kind.fraction && kinds & Kind.inexact) return json
  // in a column with fractions a huge integer does not force text, since a double keeps it unless it is `inexact`
  const shown = (kinds & Kind.fraction ? kinds & ~Kind.hugeInt : kinds) | (hasAmbiguousOrder(kinds) ? Kind.text : 0)
  const joined = TYPES.filter(([kind]) => shown & kind)
    .map(([, type, form]): ColumnType => ({ type, form, kinds }))
    .reduce(join, { type: UNTYPED, kinds })
  if (joined.type !== 'VARCHAR') return joined
  return (hasStrings ? mostlyNested : kinds & ~Kind.numbers) ? json : joined
}

/**
 * The format kinds that a date or time column accepts. A date such as 03/04/2024 is accepted only if the order of day
 * and month is known and no value contradicts it.
 */
function keptFormats(own: number, seen: number): number {
  const order = own & Kind.orders || seen & Kind.orders
  if (order === 0 || order === Kind.orders) return Kind.nonIso
  return Kind.nonIso | order | (seen & Kind.orders & ~order ? 0 : Kind.eitherFirst)
}

/**
 * The kinds of value that an inferred column keeps without changing its type. `seen` are the kinds of the new values.
 */
export function keptKinds({ type, form, kinds = 0 }: ColumnType, seen: number): number {
  const formats = keptFormats(kinds, seen)
  const anyInt64 = Kind.int64 | Kind.inexact | Kind.notShortest
  const unit = [...UNIX_UNITS].find(([, each]) => each === form)
  if (unit) return anyInt64 | unit[0] | (form === 'seconds' ? Kind.fraction : 0)
  const byType: Record<string, number | undefined> = {
    BOOLEAN: Kind.boolean,
    BIGINT: anyInt64 | Kind.lengths,
    'DECIMAL(38,0)': anyInt64 | Kind.lengths | Kind.int38,
    DOUBLE: Kind.numbers & ~Kind.inexact,
    DATE: Kind.date | formats,
    TIMESTAMP: Kind.date | Kind.local | formats,
    TIMESTAMPTZ: Kind.zoned | formats,
  }
  return byType[type] ?? Kind.all
}

/** The likeliest form for a column whose type comes from `--column-type`. */
export function formOfChosen(type: string, kinds: number): Form {
  if (type === 'JSON') return 'json'
  if (type === 'DATE') return 'date'
  if (!type.startsWith('TIMESTAMP')) return kinds & Kind.strings ? 'string' : 'literal'
  if (kinds & Kind.zoned) return 'zoned'
  if (kinds & Kind.strings) return (kinds & Kind.strings) === Kind.date ? 'date' : 'local'
  return [...UNIX_UNITS].find(([kind]) => kinds & kind)?.[1] ?? 'seconds'
}

/** Why a column was given its type, for the summary. It is undefined where the reason is obvious. */
export function reasonFor({ type, form, kinds = 0 }: ColumnType): string | undefined {
  const families = FAMILIES.filter(([family]) => kinds & family).map(([, name]) => name)
  if (families.length !== 1) return kinds === 0 ? 'only nulls' : `a mix of ${families.join(' and ')}`
  if (kinds === Kind.nested || kinds === Kind.text) return families[0]
  if (form?.endsWith('seconds')) return `from Unix ${form}`
  if (type !== 'JSON' && type !== 'VARCHAR') return undefined
  if (kinds & Kind.numbers)
    return kinds & Kind.fraction ? 'a double would change a number' : 'an integer has more than 38 digits'
  if (kinds & Kind.text) return 'some values are dates or times and some are not'
  if (hasAmbiguousOrder(kinds)) return 'the order of day and month is not certain'
  if (kinds & Kind.invalidTime) return 'a date or time is impossible, spelled oddly, or finer than a microsecond'
  return 'times with a zone are mixed with values that have none'
}
