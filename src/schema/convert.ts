import { quoted } from '../common/errors.js'
import { failure, literal } from '../parquet/sql.js'
import { INTERVAL_STRUCT } from '../parquet/types.js'
import { lossless } from './chosen-types.js'
import { type Column, sourceNameOf, type UnixUnit } from './column.js'
import { depthOf, holdsStrings, isUnixTime } from './join.js'
import { Kind } from './kinds.js'

const UNIX_UNITS: Record<UnixUnit, { micros: number; digits: number }> = {
  seconds: { micros: 1_000_000, digits: 10 },
  milliseconds: { micros: 1000, digits: 13 },
  microseconds: { micros: 1, digits: 16 },
}
const ISO_DATE = String.raw`\d{4}-\d\d-\d\d`
const ISO_TIME = String.raw`${ISO_DATE}[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?`
const NO_TEXT = 'NULL::VARCHAR'

/** Values as SQL over text. A row has at most one of the two parts. */
export interface Parts {
  /** The content of the strings. */
  string?: string
  /** The JSON text of all other values. */
  json?: string
}

/** How values get into one column, as SQL. */
export interface Cell {
  column: Column
  value: string
  /** The value as text, for messages. */
  text: string
  /** True where the column's type cannot keep the value. `value` is NULL there. */
  misfit?: string
  /** The original's JSON text where the cell and the footer do not tell it, and otherwise NULL. */
  exact?: string
}

function textOf({ string, json }: Parts): string {
  return string && json ? `coalesce(${string}, ${json})` : (string ?? json ?? NO_TEXT)
}

function jsonOf({ string, json }: Parts): string {
  return textOf({ string: string && `to_json(${string})::VARCHAR`, json })
}

function offsetText(minutes: number): string {
  const two = (value: number): string => String(Math.floor(value)).padStart(2, '0')
  return `${minutes < 0 ? '-' : '+'}${two(Math.abs(minutes) / 60)}:${two(Math.abs(minutes) % 60)}`
}

/** Takes a stored cell apart into what it stood for. */
function partsOf({ type, form, offset = 0 }: Column, cell: string): Parts {
  const shown = /^(FLOAT|DOUBLE)$/.test(type)
    ? String.raw`regexp_replace(${printed(cell, type)}, '\.0$', '')`
    : `${cell}::VARCHAR`
  const time = (minutes: number, format: string): string =>
    `strftime(make_timestamp(epoch_us(${cell}) + ${minutes * 60_000_000}), '${format}')`
  const clock = (minutes: number): string =>
    String.raw`regexp_replace(${time(minutes, '%Y-%m-%dT%H:%M:%S.%f')}, '\.0{6}$|000$', '')`
  switch (form!) {
    case 'literal':
      return { json: shown }
    case 'string':
      return { string: shown }
    case 'json':
      return splitJson(shown)
    case 'date':
      return { string: time(0, '%Y-%m-%d') }
    case 'local':
      return { string: clock(0) }
    case 'zoned':
      return { string: `${clock(offset)} || '${offset === 0 ? 'Z' : offsetText(offset)}'` }
    default:
      return { json: `(epoch_us(${cell}) // ${UNIX_UNITS[form as UnixUnit].micros})::VARCHAR` }
  }
}

function splitJson(text: string): Required<Parts> {
  return {
    string: `CASE WHEN starts_with(${text}, '"') THEN json_extract_string(${text}, '$') END`,
    json: `CASE WHEN NOT starts_with(${text}, '"') THEN ${text} END`,
  }
}

/** The pattern of the texts that a date or time cell gives back, apart from their spelling. */
function timePattern({ form, offset = 0 }: Column): string {
  if (form === 'date') return ISO_DATE
  if (form === 'local') return ISO_TIME
  if (form !== 'zoned') return String.raw`-?\d{${UNIX_UNITS[form as UnixUnit].digits}}`
  const [hours, minutes] = offsetText(offset).replace('+', '[+]').split(':')
  return ISO_TIME + (offset === 0 ? '(Z|[+-]00(:?00)?)' : `${hours}(:?${minutes})${minutes === '00' ? '?' : ''}`)
}

/** The conditions under which `partsOf` would not give a value back. `seen` spares the tests that no value can meet. */
function losses(column: Column, parts: Parts, value: string, seen: Seen): string[] {
  const { type, form, chosen, offset = 0 } = column
  const [own, other] = holdsStrings(column) ? [parts.string, parts.json] : [parts.json, parts.string]
  const found = other ? [`${other} IS NOT NULL`] : []
  if (!own || type === 'VARCHAR') return found
  if (form === 'string') return [...found, `${partsOf(column, `(${value})`).string} <> ${own}`]
  if (type === 'BOOLEAN' && chosen) return [...found, `(${value})::VARCHAR <> ${own}`]
  if (form === 'literal') {
    const digits = (text: string): string => `trim(regexp_replace(${text}, '[eE].*|[.-]', '', 'g'), '0')`
    const mayRound = type === 'DOUBLE' && seen.kinds & (Kind.longhand | Kind.inexact)
    return mayRound ? [...found, `${digits(printed(`(${value})`, type))} <> ${digits(own)}`] : found
  }
  const isMixed =
    chosen || (form === 'local' && seen.kinds & Kind.date) || (form === 'zoned' && (seen.offset ?? offset) !== offset)
  return isMixed ? [...found, `NOT regexp_full_match(${own}, ${literal(timePattern(column))})`] : found
}

/** What is known of the values to convert. */
export interface Seen {
  kinds: number
  /** The offset of all zoned times, in minutes, or NaN if they have several. */
  offset?: number
}

/** Converts JSON values to a column. `misfit` marks those that its type is known not to keep. */
export function fromJson(column: Column, parts: Parts, seen: Seen, misfit?: string): Cell {
  const { type, form } = column
  const text = textOf(parts)
  let value = `${text}::${type}`
  if (form === 'json') {
    // JSON has no NaN and no infinity
    const isOdd =
      seen.kinds & Kind.nonFinite && parts.json ? `${parts.json} IN ('NaN', 'Infinity', '-Infinity')` : undefined
    value = isOdd ? `(CASE WHEN ${isOdd} THEN 'null' ELSE ${jsonOf(parts)} END)::JSON` : `${jsonOf(parts)}::JSON`
    return { column, value, text, exact: isOdd && `CASE WHEN ${isOdd} THEN ${parts.json} END` }
  }
  if (column.chosen && type !== 'VARCHAR') {
    value = lossless(text, type)
    misfit = `${text} IS NOT NULL AND ${value} IS NULL`
  } else {
    if (isUnixTime(column)) value = `make_timestamptz(${text}::BIGINT * ${UNIX_UNITS[form as UnixUnit].micros})`
    if (misfit) value = `CASE WHEN NOT (${misfit}) THEN ${value} END`
  }
  const lost = [...(misfit ? [misfit] : []), ...losses(column, parts, value, seen)]
  const exact = lost.length > 0 ? `CASE WHEN (${lost.join(') OR (')}) THEN ${jsonOf(parts)} END` : undefined
  return { column, value, text, misfit, exact }
}

/** A typed value as text, in a spelling that PostgreSQL reads. */
function printed(value: string, type: string): string {
  if (type === 'BLOB') return `'\\x' || lower(hex(${value}))`
  if (type === INTERVAL_STRUCT)
    return `${value}.months || ' mons ' || ${value}.days || ' days ' || ${value}.micros || ' microseconds'`
  if (!/^(FLOAT|DOUBLE)$/.test(type)) return `${value}::VARCHAR`
  return `replace(replace(replace(${value}::VARCHAR, '-nan', 'nan'), 'nan', 'NaN'), 'inf', 'Infinity')`
}

/** Converts a value that has a type of its own, as those of a database do. */
function fromTyped(from: Column, to: Column, value: string): Cell {
  const text = printed(value, from.type)
  const cell = { column: to, text }
  if (from.type === to.type) return { ...cell, value }
  if (to.type === 'VARCHAR') return { ...cell, value: text }
  if (to.chosen) {
    const isText = from.type === 'VARCHAR'
    const kept = to.type === 'JSON' && !isText ? `to_json(${value})` : lossless(`(${text})`, to.type)
    return { ...cell, value: kept, misfit: `${value} IS NOT NULL AND ${kept} IS NULL` }
  }
  if (depthOf(from.type) === depthOf(to.type)) return { ...cell, value: `${value}::${to.type}` }
  const name = sourceNameOf(to)
  const fail = failure(
    `Column ${quoted(name)} holds arrays of different depths, such as `,
    text,
    `, which one list type cannot keep. Export it as text with --column-type ${quoted(`${name}=VARCHAR`)}.`,
  )
  return {
    ...cell,
    value: `CASE WHEN len(${value}) = 0 THEN []::${to.type} WHEN ${value} IS NOT NULL THEN ${fail} END`,
  }
}

/** Converts a stored cell to a joined or chosen type. `entry` is the SQL for the cell's entry in `_exact`, if it can have one. */
export function convert(from: Column, to: Column, cell: string, entry?: string): Cell {
  if (!from.form) return fromTyped(from, to, cell)
  const stored = partsOf(from, cell)
  const kinds = from.kinds ?? Kind.all
  if (!entry) return fromJson(to, stored, { kinds, offset: from.offset ?? 0 })
  // A rescued value stays rescued, and DuckDB cannot parse half a surrogate pair. Both keep the entry that they have.
  const isUsable = `${cell} IS NOT NULL AND json_valid(${entry})`
  const original = splitJson(entry)
  const part = (name: keyof Parts): string =>
    `(CASE WHEN ${isUsable} THEN ${original[name]} ELSE ${stored[name] ?? NO_TEXT} END)`
  const made = fromJson(to, { string: part('string'), json: part('json') }, { kinds, offset: NaN })
  const exact = made.exact ?? NO_TEXT
  return { ...made, exact: `CASE WHEN ${isUsable} THEN ${exact} ELSE coalesce(${entry}, ${exact}) END` }
}
