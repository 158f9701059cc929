// Brings PostgreSQL's own text and a stored cell to one value, with DuckDB's casts. The binary decoder has no part in that.
import { INTERVAL_STRUCT, parseDecimalType, typeTree } from '../../parquet/types.js'
import { lossless } from '../../schema/chosen-types.js'
import type { Column } from '../../schema/column.js'
import { elementOf } from '../../schema/join.js'

const mapped = (list: string, depth: number, each: (value: string) => string): string =>
  `list_transform(${list}, lambda v${depth}: ${each(`v${depth}`)})`

/** An interval as `1 year 2 mons -3 days +04:05:06.7`, or as `14 mons -3 days 14706700000 microseconds`. */
function interval(text: string): string {
  const part = (pattern: string): string =>
    String.raw`coalesce(TRY_CAST(regexp_extract(${text}, '${pattern}', 1) AS HUGEINT), 0)`
  const unit = (name: string): string => part(String.raw`([+-]?\d+) ${name}`)
  const fraction = String.raw`rpad(regexp_extract(${text}, '\.(\d+)$', 1), 6, '0')::HUGEINT`
  const clock = `((${part(String.raw`(\d+):\d\d:`)} * 60 + ${part(String.raw`:(\d\d):`)}) * 60 + ${part(String.raw`:\d\d:(\d\d)`)}) * 1000000 + ${fraction}`
  const micros = String.raw`${unit('microseconds')} + (${clock}) * CASE WHEN regexp_matches(${text}, '-\d+:') THEN -1 ELSE 1 END`
  return String.raw`CASE WHEN regexp_matches(${text}, '\d') THEN TRY_CAST({months: ${unit('year')} * 12 + ${unit('mon')}, days: ${unit('day')}, micros: ${micros}} AS ${INTERVAL_STRUCT}) END`
}

/** The value of a text in a scalar type, or NULL where that type would round it. */
function scalar(text: string, type: string, isExact: boolean): string {
  if (type === 'VARCHAR') return text
  if (type === 'BLOB') return String.raw`CASE WHEN starts_with(${text}, '\x') THEN TRY(unhex(substr(${text}, 3))) END`
  if (type === INTERVAL_STRUCT) return interval(text)
  if (/^(DATE|TIMESTAMP)/.test(type))
    return String.raw`TRY_CAST(CASE WHEN ends_with(${text}, ' BC') THEN regexp_replace(${text}, '^(\S+)(.*) BC', '\1 (BC)\2') ELSE ${text} END AS ${type})`
  const scale = type.endsWith('INT') || type === 'INTEGER' ? 0 : parseDecimalType(type)?.scale
  const cast = `TRY_CAST(${text} AS ${type})`
  if (scale === undefined || isExact) return cast
  return `CASE WHEN instr(${text}, '.') = 0 OR length(rtrim(${text}, '0')) - instr(${text}, '.') <= ${scale} THEN ${cast} END`
}

function nested(value: string, type: string, each: (scalar: string) => string, depth: number = 0): string {
  const { element } = typeTree(type)
  return element ? mapped(value, depth, inner => nested(inner, element.type, each, depth + 1)) : each(value)
}

/** How one column is compared. */
export class ComparedColumn {
  /** The type in which both sides are compared. */
  readonly type: string

  /** `isInteger` says that the source's text never has a fraction. */
  constructor(
    readonly column: Column,
    private readonly isInteger: boolean = false,
  ) {
    // a column that had to become text holds the database's values as DuckDB prints them
    this.type = elementOf(column.type) === 'VARCHAR' ? (column.readAs ?? column.type) : column.type
  }

  /** Whether the source must give a JSON array of texts. */
  get isList(): boolean {
    return this.type.endsWith('[]')
  }

  fromSource(text: string): string {
    const { type, column } = this
    // a chosen type may round, as the user has asked
    if (column.chosen && !/^(VARCHAR|BLOB|JSON)$/.test(type)) return lossless(text, type)
    const texts = this.isList ? `TRY_CAST(${text}::JSON AS ${type.replace(/^.*?(?=(\[])+$)/s, 'VARCHAR')})` : text
    return nested(texts, type, each => scalar(each, elementOf(type).replace('JSON', 'VARCHAR'), this.isInteger))
  }

  fromCell(cell: string): string {
    const { type, column } = this
    if (type === column.type) return `${cell}::${type.replace(/^JSON$/, 'VARCHAR')}`
    return this.isList ? `TRY_CAST(${cell} AS ${type})` : scalar(cell, type, false)
  }

  /**
   * What to hash of a value. `original` is what it was made from, which counts where that gave nothing. DuckDB hashes
   * 0 and -0 alike, and an empty list and one of NULL.
   */
  hashed(value: string, original: string): string[] {
    const { type } = this
    if (/^(VARCHAR|JSON)$/.test(type)) return [value]
    const parts =
      this.isList || type === INTERVAL_STRUCT
        ? [`${value}::VARCHAR`]
        : /^(FLOAT|DOUBLE)$/.test(type)
          ? [value, `signbit(${value}) AND ${value} = 0`]
          : [value]
    return [...parts, `${original} IS NULL`]
  }
}
