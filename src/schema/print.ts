// SQL that turns a stored cell back into the JSON value that it came from.
import { literal } from '../parquet/sql.js'
import { INTERVAL_STRUCT } from '../parquet/types.js'
import { type Column, UNTYPED } from './column.js'
import { formattedTime } from './date-format.js'

export const NO_TEXT = 'NULL::VARCHAR'

/**
 * A JSON value as two SQL expressions of type text, one for strings and one for the rest. In each row at most one is
 * not NULL.
 */
export interface SplitValue {
  /** The content of the strings. */
  string?: string
  /** The JSON text of all other values. */
  json?: string
}

export function textOf({ string, json }: SplitValue): string {
  return string && json ? `coalesce(${string}, ${json})` : (string ?? json ?? NO_TEXT)
}

export function jsonOf({ string, json }: SplitValue): string {
  return textOf({ string: string && `to_json(${string})::VARCHAR`, json })
}

export function splitJson(text: string): Required<SplitValue> {
  return {
    string: `CASE WHEN starts_with(${text}, '"') THEN json_extract_string(${text}, '$') END`,
    json: `CASE WHEN NOT starts_with(${text}, '"') THEN ${text} END`,
  }
}

/** The SQL for a typed value as text that PostgreSQL can read. */
export function printed(value: string, type: string): string {
  if (type === 'BLOB') return `'\\x' || lower(hex(${value}))`
  if (type === INTERVAL_STRUCT)
    return `${value}.months || ' mons ' || ${value}.days || ' days ' || ${value}.micros || ' microseconds'`
  if (!/^(FLOAT|DOUBLE)$/.test(type)) return `${value}::VARCHAR`
  return `replace(replace(replace(${value}::VARCHAR, '-nan', 'nan'), 'nan', 'NaN'), 'inf', 'Infinity')`
}

/** The SQL for a stored value as psql printed it, as far as its type tells. */
export function asPsqlPrints(value: string, { type, digits }: Pick<Column, 'type' | 'digits'>): string {
  if (type === 'BOOLEAN') return `left(${value}::VARCHAR, 1)`
  const hasOwnScale = digits !== undefined || /^(FLOAT|DOUBLE)$/.test(type)
  return hasOwnScale && type !== 'VARCHAR' ? withoutTrailingZeros(printed(value, type)) : printed(value, type)
}

/** The SQL for a number's text without the zeros at the end of its fraction. */
export const withoutTrailingZeros = (text: string): string =>
  String.raw`regexp_replace(${text}, '(\.\d*[1-9])0+$|\.0+$', '\1')`

/** The JSON text of an object, from its keys and the SQL for their JSON texts. A NULL leaves its key out. */
export function objectOf(members: [key: string, json: string][]): string {
  const list = members.map(([key, json]) => `${literal(`${JSON.stringify(key)}:`)} || ${json}`)
  return list.length > 0 ? `('{' || concat_ws(',', ${list.join(', ')}) || '}')` : `'{}'`
}

/**
 * The JSON text of a list. `element` gives the JSON text of one value. `depth` keeps the names of nested lambdas apart.
 */
export function arrayOf(list: string, element: (value: string) => string, depth: number): string {
  const texts = `list_transform(${list}, lambda p${depth}: coalesce(${element(`p${depth}`)}, 'null'))`
  return `CASE WHEN ${list} IS NOT NULL THEN concat('[', array_to_string(${texts}, ','), ']') END`
}

/** The JSON text of a cell, or NULL. */
export function cellJson(column: Column, cell: string, depth: number = 0): string {
  if (column.type === UNTYPED) return NO_TEXT
  return column.form === 'json' ? `${cell}::VARCHAR` : jsonOf(splitCell(column, cell, depth))
}

/** The JSON value that a stored cell stands for. */
export function splitCell(column: Column, cell: string, depth: number = 0): SplitValue {
  const { type, form, fields, element } = column
  const shown = /^(FLOAT|DOUBLE)$/.test(type)
    ? String.raw`regexp_replace(${printed(cell, type)}, '\.0$', '')`
    : `${cell}::VARCHAR`
  const micros = `epoch_us(${cell})`
  switch (form!) {
    case 'literal':
      return { json: shown }
    case 'string':
      return { string: shown }
    case 'json':
      return splitJson(shown)
    case 'struct': {
      const members = fields!.map((field): [string, string] => {
        const json = cellJson(field, `struct_extract(${cell}, ${literal(field.name)})`, depth)
        return [field.name, field.absent ? json : `coalesce(${json}, 'null')`]
      })
      return { json: `CASE WHEN ${cell} IS NOT NULL THEN ${objectOf(members)} END` }
    }
    case 'list':
      return { json: arrayOf(cell, value => cellJson(element!, value, depth + 1), depth) }
    case 'seconds':
      return { json: `rtrim(rtrim((${micros} * 0.000001)::VARCHAR, '0'), '.')` }
    case 'milliseconds':
      return { json: `(${micros} // 1000)::VARCHAR` }
    case 'microseconds':
      return { json: `${micros}::VARCHAR` }
    case 'nanoseconds':
      return { json: `(${micros}::HUGEINT * 1000)::VARCHAR` }
    default:
      return { string: formattedTime(column, cell) }
  }
}
