import { quoted } from '../common/errors.js'
import { failure, literal } from '../parquet/sql.js'
import type { Cell, ValueFacts } from './cell.js'
import { lossless } from './chosen-types.js'
import { type Column, isNested, sourceNameOf, type UnixUnit } from './column.js'
import { asIso, offsetText } from './date-format.js'
import { depthOf, holdsStrings, isUnixTime } from './join.js'
import { Kind } from './kinds.js'
import { fromNested } from './nested.js'
import { jsonOf, NO_TEXT, printed, splitCell, splitJson, type SplitValue, textOf } from './print.js'

/**
 * For each unit: a regex for the numbers that a TIMESTAMPTZ keeps exactly, and the SQL that turns one into
 * microseconds.
 */
const UNIX_UNITS: Record<UnixUnit, { pattern: string; micros(text: string, kinds: number): string }> = {
  seconds: {
    pattern: String.raw`\d{10}(\.\d{1,6}0*)?`,
    micros: (text, kinds) =>
      kinds & Kind.fraction ? `(${text}::DECIMAL(24,6) * 1000000)::BIGINT` : `${text}::BIGINT * 1000000`,
  },
  milliseconds: { pattern: String.raw`\d{13}`, micros: text => `${text}::BIGINT * 1000` },
  microseconds: { pattern: String.raw`\d{16}`, micros: text => `${text}::BIGINT` },
  nanoseconds: { pattern: String.raw`\d{16}000`, micros: text => `${text}::BIGINT // 1000` },
}
const ISO_DATE = String.raw`\d{4}-\d\d-\d\d`
const ISO_TIME = String.raw`${ISO_DATE}[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?`

/** A regex for the texts that a date or time cell keeps without loss. */
function timeRegex({ form, offset = 0 }: Column): string {
  if (form === 'date') return ISO_DATE
  if (form === 'local') return ISO_TIME
  if (form !== 'zoned') return `0|-?${UNIX_UNITS[form as UnixUnit].pattern}`
  const [hours, minutes] = offsetText(offset).replace('+', '[+]').split(':')
  return ISO_TIME + (offset === 0 ? '(Z|[+-]00(:?00)?)' : `${hours}(:?${minutes})${minutes === '00' ? '?' : ''}`)
}

/**
 * The SQL conditions under which `splitCell` would not print a value back. `seen` rules out those that no value can
 * meet.
 */
function losses(column: Column, split: SplitValue, value: string, seen: ValueFacts): string[] {
  const { type, form, chosen, offset = 0 } = column
  const [own, other] = holdsStrings(column) ? [split.string, split.json] : [split.json, split.string]
  const found = other ? [`${other} IS NOT NULL`] : []
  if (!own || type === 'VARCHAR') return found
  if (form === 'string' || column.spellings) return [...found, `${splitCell(column, `(${value})`).string} <> ${own}`]
  if (column.hasOtherSpellings) return [...found, `${textOf(splitCell(column, `(${value})`))} <> ${own}`]
  if (type === 'BOOLEAN' && chosen) return [...found, `(${value})::VARCHAR <> ${own}`]
  if (form === 'literal') {
    const digits = (text: string): string => `trim(regexp_replace(${text}, '[eE].*|[.-]', '', 'g'), '0')`
    if (chosen && !/^(FLOAT|DOUBLE)$/.test(type)) return [...found, `regexp_full_match(${own}, '-[0.]+([eE].*)?')`]
    const mayRound = type === 'DOUBLE' && seen.kinds & (Kind.notShortest | Kind.inexact)
    return mayRound ? [...found, `${digits(printed(`(${value})`, type))} <> ${digits(own)}`] : found
  }
  const isMixed =
    chosen || (form === 'local' && seen.kinds & Kind.date) || (form === 'zoned' && (seen.offset ?? offset) !== offset)
  return isMixed ? [...found, `NOT regexp_full_match(${own}, ${literal(timeRegex(column))})`] : found
}

/**
 * The SQL that replaces NaN and the infinities in JSON text by null. To leave strings alone, it puts a mark after each
 * string and in place of each such number, removes the marks that follow a quote, and turns the rest into null.
 */
function finite(json: string): string {
  const marked = String.raw`regexp_replace(${json}, '("(?:\\.|[^"\\])*")|NaN|-?Infinity', '\1' || chr(1), 'g')`
  return `replace(replace(${marked}, '"' || chr(1), '"'), chr(1), 'null')`
}

/** Converts JSON values to a column. `castFailure` marks those that its type is known not to keep. */
export function fromJson(column: Column, split: SplitValue, seen: ValueFacts, castFailure?: string): Cell {
  if (isNested(column)) return fromNested(column, jsonOf(split), fromJson)
  const { type, form } = column
  const text = textOf(split)
  if (form === 'json') {
    const json = jsonOf(split)
    if (!seen.sanitized && !(seen.kinds & Kind.nonFinite)) return { column, value: `${json}::JSON`, text }
    return { column, value: `${finite(json)}::JSON`, text, exact: `nullif(${json}, ${finite(json)})` }
  }
  let value = `${asIso(column, text)}::${type}`
  if (column.chosen && type !== 'VARCHAR') {
    value = lossless(asIso(column, text), type)
    if (castFailure) value = `CASE WHEN NOT (${castFailure}) THEN ${value} END`
    castFailure = `${text} IS NOT NULL AND ${value} IS NULL`
  } else {
    if (isUnixTime(column)) value = `make_timestamptz(${UNIX_UNITS[form as UnixUnit].micros(text, seen.kinds)})`
    if (castFailure) value = `CASE WHEN NOT (${castFailure}) THEN ${value} END`
  }
  const lost = [...(castFailure ? [castFailure] : []), ...losses(column, split, value, seen)]
  const exact = lost.length > 0 ? `CASE WHEN (${lost.join(') OR (')}) THEN ${jsonOf(split)} END` : undefined
  return { column, value, text, castFailure, exact }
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
    return { ...cell, value: kept, castFailure: `${value} IS NOT NULL AND ${kept} IS NULL` }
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
  const stored = splitCell(from, cell)
  const { kinds = Kind.all, mended: sanitized } = from
  if (!entry) return fromJson(to, stored, { kinds, offset: from.offset ?? 0, sanitized })
  // A rescued value stays rescued, and DuckDB cannot parse half a surrogate pair. Both keep the entry that they have.
  const isUsable = `${cell} IS NOT NULL AND json_valid(${entry})`
  const original = splitJson(entry)
  const part = (name: keyof SplitValue): string =>
    `(CASE WHEN ${isUsable} THEN ${original[name]} ELSE ${stored[name] ?? NO_TEXT} END)`
  const made = fromJson(to, { string: part('string'), json: part('json') }, { kinds, offset: NaN, sanitized })
  const exact = made.exact ?? NO_TEXT
  // a struct with an entry has had a field rescued before, so it does not count as a new failure
  const castFailure = made.castFailure && isNested(to) ? `(${made.castFailure}) AND ${entry} IS NULL` : made.castFailure
  return { ...made, castFailure, exact: `CASE WHEN ${isUsable} THEN ${exact} ELSE coalesce(${entry}, ${exact}) END` }
}
