// Brings PostgreSQL's own text and a stored cell to one value, with DuckDB's casts. The writer's decoder and
// casts have no part in that.
// A text that the stored type cannot hold as it is gives NULL, and then the text itself is compared.
import { INTERVAL_STRUCT, parseDecimalType, typeTree } from '../../parquet/types.js'
import type { Column } from '../../schema/column.js'
import { depthOf, elementOf } from '../../schema/join.js'
import { printed } from '../../schema/print.js'
import type { BaseType } from '../../sources/postgres/describe.js'

/** The types of DuckDB that have every value of a type of PostgreSQL, and read its text as that value. */
const LOSSLESS_TYPES: Record<string, string[] | undefined> = {
  bool: ['BOOLEAN'],
  int2: ['DOUBLE'],
  int4: ['DOUBLE'],
  float4: ['FLOAT'],
  float8: ['DOUBLE'],
  uuid: ['UUID'],
  time: ['TIME'],
  date: ['DATE', 'TIMESTAMP'],
  timestamp: ['TIMESTAMP'],
  timestamptz: ['TIMESTAMPTZ'],
  interval: [INTERVAL_STRUCT],
}
const INTEGERS = ['int2', 'int4', 'int8']
const DECIMALS = [...INTEGERS, 'numeric', 'money']

const scaleOf = (type: string): number | undefined =>
  /INT$|^U?INTEGER$/.test(type) ? 0 : parseDecimalType(type)?.scale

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

/** The value of a text in a scalar type, or NULL where that has too few decimals. */
function read(text: string, type: string, isInteger: boolean = false): string {
  if (type === 'VARCHAR') return text
  if (type === 'BLOB') return String.raw`CASE WHEN starts_with(${text}, '\x') THEN TRY(unhex(substr(${text}, 3))) END`
  if (type === INTERVAL_STRUCT) return interval(text)
  if (/^(DATE|TIMESTAMP)/.test(type))
    return String.raw`TRY_CAST(CASE WHEN ends_with(${text}, ' BC') THEN regexp_replace(${text}, '^(\S+)(.*) BC', '\1 (BC)\2') ELSE ${text} END AS ${type})`
  const [scale, cast] = [scaleOf(type), `TRY_CAST(${text} AS ${type})`]
  if (scale === undefined || isInteger) return cast
  return `CASE WHEN instr(${text}, '.') = 0 OR length(rtrim(${text}, '0')) - instr(${text}, '.') <= ${scale} THEN ${cast} END`
}

/** The same for a stored text. A time with a zone is never read as one without, nor the other way round. */
function readPrinted(text: string, type: string): string {
  if (!/^(DATE|TIMESTAMP)/.test(type)) return read(text, type)
  const hasZone = String.raw`regexp_matches(${text}, ':[\d.]+(Z|[+-][\d:]+)$')`
  return `CASE WHEN ${hasZone} = ${type === 'TIMESTAMPTZ'} OR ends_with(${text}, 'infinity') THEN ${read(text, type)} END`
}

/** A number in a type, or NULL where that changes a significant digit. */
function withSameDigits(text: string, type: string): string {
  const digits = (number: string): string => `trim(regexp_replace(${number}, '[eE].*|[+.-]', '', 'g'), '0')`
  const cast = `TRY_CAST(${text} AS ${type})`
  return `CASE WHEN ${digits(`${cast}::VARCHAR`)} = ${digits(text)} THEN ${cast} END`
}

/** Whether `read` gives just the value that a text of a type of PostgreSQL stands for. */
const isExact = (source: string, type: string): boolean =>
  /^(VARCHAR|BLOB)$/.test(type) ||
  Boolean(LOSSLESS_TYPES[source]?.includes(type)) ||
  (DECIMALS.includes(source) && scaleOf(type) !== undefined)

/** The source's type may have changed since the export, or the output's may have been widened. */
function withoutLoss(text: string, source: string, type: string): string {
  if (isExact(source, type)) return read(text, type, INTEGERS.includes(source))
  if (source === 'float4' && type === 'DOUBLE') return `TRY_CAST(${text} AS FLOAT)::DOUBLE`
  if (DECIMALS.includes(source) && /^(FLOAT|DOUBLE)$/.test(type)) return withSameDigits(text, type)
  return `CASE WHEN ${printed(`(${read(text, type)})`, type)} = ${text} THEN ${read(text, type)} END`
}

/** A type from `--column-type` takes any spelling, and a double or a timestamp is the nearest one. */
function asChosen(text: string, source: string, type: string): string {
  if (isExact(source, type)) return withoutLoss(text, source, type)
  if (scaleOf(type) !== undefined) return withSameDigits(text, type)
  const cast = `TRY_CAST(${text} AS ${type})`
  if (type === 'DATE') return `CASE WHEN TRY_CAST(${text} AS TIMESTAMP) = ${cast} THEN ${cast} END`
  if (!type.startsWith('TIMESTAMP')) return cast
  // Unix microseconds have 16 digits
  const exponent = String.raw`16 - length(regexp_extract(${text}, '\d+'))`
  const micros = `TRY_CAST(TRY_CAST(${text} || 'e' || (${exponent}) AS DECIMAL(38,9)) AS BIGINT)`
  return String.raw`CASE WHEN regexp_full_match(${text}, '-?[\d.]+') THEN make_timestamp(${micros})::${type} ELSE ${cast} END`
}

/** Reads each text of a list. The result is NULL if any of them gives NULL. */
function readList(texts: string, type: string, each: (text: string, type: string) => string): string {
  const mapped = (list: string, own: string, depth: number): string => {
    const { element } = typeTree(own)
    if (!element) return each(list, own)
    return `list_transform(${list}, lambda e${depth}: ${mapped(`e${depth}`, element.type, depth + 1)})`
  }
  if (elementOf(type) === 'VARCHAR') return texts
  const depth = depthOf(type)
  const count = (list: string): string => `list_count(${'flatten('.repeat(depth - 1)}${list}${')'.repeat(depth - 1)})`
  const values = mapped(texts, type, 0)
  return `CASE WHEN ${count(values)} = ${count(texts)} THEN ${values} END`
}

/** How one column is compared. */
export class ComparedColumn {
  /** The type in which both sides are compared. */
  readonly type: string

  /** `source` is the type that the database has now. */
  constructor(
    readonly column: Column,
    readonly source: Pick<BaseType, 'name' | 'isArray'> = { name: 'other', isArray: false },
  ) {
    // a column that had to become text holds the database's values as DuckDB prints them
    this.type = elementOf(column.type) === 'VARCHAR' ? (column.readAs ?? column.type) : column.type
  }

  /** Columns that agree in this are converted by the same SQL. */
  get conversion(): string {
    const { column, type, source } = this
    return [column.type, type, column.chosen, source.name, source.isArray].join()
  }

  /** Whether its type was chosen, and may have rounded values or dropped their spelling. */
  get mayRound(): boolean {
    return Boolean(this.column.chosen) && !isExact(this.source.name, this.scalarType)
  }

  /** Whether the database reads its values as those of its own type. A chosen type may have made something else of them. */
  get isLoadable(): boolean {
    const { column, source } = this
    if (!column.chosen || column.type === 'VARCHAR') return true
    if (source.isArray) return false
    if (column.type === 'BLOB') return source.name === 'bytea'
    if (/^(text|varchar|bpchar)$/.test(source.name)) return true
    if (column.type === 'JSON') return /^jsonb?$/.test(source.name)
    return /^(DATE|TIME)/.test(column.type) === /^(date|time)/.test(source.name)
  }

  /** `text` is as `textPlan` gives it. */
  fromSource(text: string): string {
    const { type, column, source } = this
    const each = (own: string): string =>
      (column.chosen ? asChosen : withoutLoss)(
        own,
        source.isArray && !this.isList ? 'other' : source.name,
        this.scalarType,
      )
    if (!this.isList) return each(text)
    if (!source.isArray) return `NULL::${type}`
    return readList(`TRY_CAST(TRY_CAST(${text} AS JSON) AS VARCHAR${'[]'.repeat(depthOf(type))})`, type, each)
  }

  fromCell(cell: string): string {
    const { type, column } = this
    if (type === column.type) return `${cell}::${type.replace(/^JSON$/, 'VARCHAR')}`
    if (!this.isList) return readPrinted(cell, type)
    return readList(`TRY_CAST(${cell} AS VARCHAR${'[]'.repeat(depthOf(type))})`, type, readPrinted)
  }

  /**
   * What to hash of a value. `original` is what it was made from, which counts where that gave nothing. DuckDB hashes
   * 0 and -0 alike, an empty list and one of NULL, and numbers of 128 bits whose halves are swapped or cancel out.
   */
  hashed(value: string, original: string): string[] {
    const { type } = this
    if (/^(VARCHAR|JSON)$/.test(type)) return [value]
    const isWide = /UUID|HUGEINT/.test(type) || (parseDecimalType(type)?.precision ?? 0) > 18
    const parts =
      this.isList || type === INTERVAL_STRUCT || isWide
        ? [`${value}::VARCHAR`]
        : /^(FLOAT|DOUBLE)$/.test(type)
          ? [value, `signbit(${value}) AND ${value} = 0`]
          : [value]
    return [...parts, `CASE WHEN ${value} IS NULL THEN ${original}::VARCHAR END`]
  }

  private get isList(): boolean {
    return this.type.endsWith('[]')
  }

  private get scalarType(): string {
    return elementOf(this.type).replace('JSON', 'VARCHAR')
  }
}
