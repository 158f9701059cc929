import { Kind } from '../../sources/json/scan/kinds.js'

export const UNIX_TIMESTAMPS = ['named', 'all', 'off'] as const
export type UnixTimestamps = (typeof UNIX_TIMESTAMPS)[number]

/** Stands for a part that a column does not have. */
export const NO_TEXT = 'NULL::VARCHAR'

/** A column's values as SQL over text: the content of its strings, and the JSON of its other values. */
export interface Parts {
  string?: string
  json?: string
}

interface FormRule {
  type: string
  /** Makes the typed value. */
  write(parts: Required<Parts>): string
  /** Takes a stored value apart again, so that it can be written in a wider form. */
  read(column: string): Parts
}

const cast = (type: string, part: keyof Parts): FormRule => ({
  type,
  write: parts => `${parts[part]}::${type}`,
  read: column => ({ [part]: `${column}::VARCHAR` }),
})

const unixTime = (micros: number): FormRule => ({
  type: 'TIMESTAMPTZ',
  write: ({ json }) => `make_timestamptz(${json}::BIGINT * ${micros})`,
  read: column => ({ json: `(epoch_us(${column}) // ${micros})::VARCHAR` }),
})

const isoTime = (type: string, zone: string): FormRule => ({
  ...cast(type, 'string'),
  read: column => ({
    string: String.raw`regexp_replace(strftime(make_timestamp(epoch_us(${column})), '%Y-%m-%dT%H:%M:%S.%f'), '\.0{6}$|000$', '') || '${zone}'`,
  }),
})

/** The ways a column can be stored. Footers and dataset state hold these names. */
export const FORMS = {
  boolean: cast('BOOLEAN', 'json'),
  bigint: cast('BIGINT', 'json'),
  decimal: cast('DECIMAL(38,0)', 'json'),
  digits: cast('VARCHAR', 'json'),
  seconds: unixTime(1_000_000),
  milliseconds: unixTime(1000),
  microseconds: unixTime(1),
  double: {
    ...cast('DOUBLE', 'json'),
    read: column => ({ json: String.raw`regexp_replace(${column}::VARCHAR, '\.0$', '')` }),
  },
  zoned: isoTime('TIMESTAMPTZ', 'Z'),
  local: isoTime('TIMESTAMP', ''),
  date: cast('DATE', 'string'),
  text: cast('VARCHAR', 'string'),
  json: {
    type: 'JSON',
    write: ({ string, json }) => (string === NO_TEXT ? `${json}::JSON` : `coalesce(${json}::JSON, to_json(${string}))`),
    read: column => ({
      string: `CASE WHEN starts_with(${column}, '"') THEN json_extract_string(${column}, '$') END`,
      json: `CASE WHEN NOT starts_with(${column}, '"') THEN ${column}::VARCHAR END`,
    }),
  },
} satisfies Record<string, FormRule>

export type Form = keyof typeof FORMS

const TIME_WORDS = new Set([
  'at',
  'time',
  'timestamp',
  'ts',
  'date',
  'datetime',
  'epoch',
  'created',
  'updated',
  'modified',
  'deleted',
  'expires',
  'expiry',
  'expiration',
  'exp',
  'iat',
  'nbf',
  'since',
  'until',
  'deadline',
])
const UNIT_WORDS = new Set([
  's',
  'sec',
  'secs',
  'seconds',
  'ms',
  'msec',
  'millis',
  'milliseconds',
  'us',
  'usec',
  'micros',
  'microseconds',
  'unix',
  'utc',
])
const UNIX_FORMS: Record<number, Form> = {
  [Kind.tenDigits]: 'seconds',
  [Kind.thirteenDigits]: 'milliseconds',
  [Kind.sixteenDigits]: 'microseconds',
}

function mayBeUnixTime(key: string, mode: UnixTimestamps): boolean {
  if (mode !== 'named') return mode === 'all' && !/id$/i.test(key)
  const words = key
    .replace(/([a-z\d])([A-Z])|([A-Z])([A-Z][a-z])/g, '$1$3 $2$4')
    .toLowerCase()
    .split(/[^\p{L}\d]+/u)
    .filter(Boolean)
  while (UNIT_WORDS.has(words.at(-1)!)) words.pop()
  return TIME_WORDS.has(words.at(-1)!)
}

function stringForm(kinds: number): { form: Form; reason?: string } {
  if (kinds === Kind.zoned) return { form: 'zoned' }
  if (kinds === Kind.date) return { form: 'date' }
  if ((kinds & ~Kind.date) === Kind.local) return { form: 'local' }
  if (kinds === Kind.text) return { form: 'text', reason: 'strings' }
  if (kinds & Kind.text) return { form: 'text', reason: 'some values are dates or times and some are not' }
  if (kinds & Kind.oddTime)
    return { form: 'text', reason: 'a date or time is impossible, not ISO 8601, or finer than a microsecond' }
  return { form: 'text', reason: 'times with a zone are mixed with values that have none' }
}

function numberForm(key: string, kinds: number, mode: UnixTimestamps): { form: Form; reason?: string } {
  if (kinds & Kind.fraction)
    return kinds & Kind.inexact ? { form: 'json', reason: 'a double would change a number' } : { form: 'double' }
  if (kinds & Kind.hugeInt) return { form: 'digits', reason: 'an integer has more than 38 digits' }
  if (kinds & Kind.int38) return { form: 'decimal' }
  const unix = UNIX_FORMS[kinds & Kind.lengths]
  return unix && mayBeUnixTime(key, mode) ? { form: unix, reason: `from Unix ${unix}` } : { form: 'bigint' }
}

/** The narrowest form that keeps every kind of value seen under a key, and why, where that is not plain to see. */
export function formOf(key: string, kinds: number, mode: UnixTimestamps): { form: Form; reason?: string } {
  if (kinds === 0) return { form: 'text', reason: 'only nulls' }
  const families: [number, string][] = [
    [Kind.boolean, 'booleans'],
    [Kind.numbers, 'numbers'],
    [Kind.strings, 'strings'],
    [Kind.nested, 'objects or arrays'],
  ]
  const seen = families.filter(([family]) => kinds & family).map(([, name]) => name)
  if (seen.length > 1) return { form: 'json', reason: `a mix of ${seen.join(' and ')}` }
  if (kinds === Kind.nested) return { form: 'json', reason: seen[0] }
  if (kinds === Kind.boolean) return { form: 'boolean' }
  return kinds & Kind.strings ? stringForm(kinds) : numberForm(key, kinds, mode)
}
