import { quoted, UsageError } from '../common/errors.js'
import { failure, literal } from '../parquet/sql.js'
import { parseDecimalType } from '../parquet/types.js'

const WHOLE = ['TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT', 'UTINYINT', 'USMALLINT', 'UINTEGER', 'UBIGINT']
const OTHERS = ['BOOLEAN', 'FLOAT', 'DOUBLE', 'VARCHAR', 'JSON', 'DATE', 'TIME', 'TIMESTAMP', 'TIMESTAMPTZ', 'UUID']
const ALIASES: Record<string, string> = {
  BOOL: 'BOOLEAN',
  'DOUBLE PRECISION': 'DOUBLE',
  INT: 'INTEGER',
  REAL: 'FLOAT',
  STRING: 'VARCHAR',
  TEXT: 'VARCHAR',
  'TIMESTAMP WITH TIME ZONE': 'TIMESTAMPTZ',
}

const NUMBER = String.raw`[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?`
const CLOCK = String.raw`\d\d:\d\d(:\d\d(\.\d+)?)?`
const DATE = String.raw`\d{4,6}-\d\d-\d\d`

function canonicalType(text: string): string | undefined {
  const upper = text.trim().toUpperCase()
  const [, precision, scale = '0'] = /^(?:DECIMAL|NUMERIC)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)$/.exec(upper) ?? []
  if (+precision >= 1 && +precision <= 38 && +scale <= +precision) return `DECIMAL(${+precision},${+scale})`
  return [...WHOLE, ...OTHERS].find(type => type === (ALIASES[upper] ?? upper))
}

/** The types of `--column-type` by column, each under its canonical name. */
export function chosenTypes(asked: Record<string, string> = {}): Map<string, string> {
  return new Map(
    Object.entries(asked).map(([name, text]) => {
      const type = canonicalType(text)
      if (type) return [name, type]
      throw new UsageError(
        `--column-type cannot make ${quoted(name)} a ${quoted(text)}. Choose from ${[...WHOLE, 'DECIMAL(p,s)', ...OTHERS].join(', ')}.`,
      )
    }),
  )
}

/** The SQL for whether a number, given as text, has no more than `scale` significant decimals. */
function fitsScale(text: string, scale: number): string {
  const digits = `regexp_replace(${text}, '[eE].*|[+.-]', '', 'g')`
  const exponent = `coalesce(TRY_CAST(regexp_extract(${text}, '[eE](.*)', 1) AS BIGINT), 0)`
  const decimals = `length(regexp_extract(${text}, '\\.(\\d*)', 1)) - ${exponent} - length(${digits}) + length(rtrim(${digits}, '0'))`
  return `(rtrim(${digits}, '0') = '' OR ${decimals} <= ${scale})`
}

/** The SQL that casts a text to a type, giving NULL where the cast would change the value. */
export function lossless(text: string, type: string): string {
  const matches = (pattern: string): string => `regexp_full_match(${text}, ${literal(pattern)})`
  const cast = `TRY_CAST(${text} AS ${type})`
  const when = (condition: string, value: string = cast): string => `CASE WHEN ${condition} THEN ${value} END`
  const scale = WHOLE.includes(type) ? 0 : parseDecimalType(type)?.scale
  if (scale !== undefined) return when(`${matches(NUMBER)} AND ${fitsScale(text, scale)}`)
  const special = matches('NaN|-?Infinity')
  const inRange = `${matches(NUMBER)} AND isfinite(${cast}) AND (${cast} <> 0 OR ${matches('[+-]?[0.]*([eE].*)?')})`
  switch (type) {
    case 'DOUBLE':
      return when(`${special} OR ${inRange}`)
    case 'FLOAT':
      return when(`${special} OR ${inRange} AND TRY_CAST(${cast}::VARCHAR AS DOUBLE) = TRY_CAST(${text} AS DOUBLE)`)
    case 'BLOB':
      return `encode(${text})`
    case 'DATE':
      return when(matches(`-?infinity|${DATE}([T ]00:00(:00(\\.0+)?)?(Z|[+-]00(:?00)?)?)?`))
    case 'TIME':
      return when(matches(String.raw`([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6}0*)?)?`))
    case 'TIMESTAMP':
    case 'TIMESTAMPTZ': {
      const offset = type === 'TIMESTAMP' ? '00(:?00)?' : String.raw`\d\d(:?\d\d){0,2}`
      const digits = `length(split_part(ltrim(${text}, '-'), '.', 1))`
      const unit = `CASE ${digits} WHEN 10 THEN 1000000 WHEN 13 THEN 1000 WHEN 16 THEN 1 ELSE 0.001 END`
      const micros = `CAST(CAST(${text} AS DECIMAL(28,9)) * ${unit} AS BIGINT)`
      const fromUnix = when(
        matches(String.raw`-?(0(\.0+)?|\d{10}(\d{3}){0,3}(\.\d+)?)`),
        `make_timestamp(${micros})::${type}`,
      )
      return `coalesce(${when(matches(`-?infinity|${DATE}([T ]${CLOCK}(Z|[+-]${offset})?)?`))}, ${fromUnix})`
    }
    default:
      return cast
  }
}

export function castAdvice(type: string): string {
  const other = type === 'TIMESTAMP' ? 'TIMESTAMPTZ for times with an offset, or VARCHAR' : 'VARCHAR'
  return `Give another --column-type, such as ${other}.`
}

/** Like `lossless`, for rows that can be read only once: the query fails at a value that the type would not keep. */
export function checkedCast(text: string, type: string, column: string): string {
  if (type === 'VARCHAR') return text
  const fail = failure(`Column ${quoted(column)} holds `, text, `, which ${type} cannot keep. ${castAdvice(type)}`)
  return `CASE WHEN ${text} IS NOT NULL THEN coalesce(${lossless(text, type)}, ${fail}) END`
}
