// SQL that turns a stored cell back into the JSON value that it came from.
import { literal } from '../parquet/sql.js'
import { INTERVAL_STRUCT } from '../parquet/types.js'
import { childrenOf, type Column, isNested, UNTYPED } from './column.js'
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

/** The SQL for a double's text with zeros added to reach some decimals. A text with an exponent stays as it is. */
function withDecimals(text: string, decimals: number | undefined): string {
  if (!decimals) return String.raw`regexp_replace(${text}, '\.0$', '')`
  const padded = String.raw`regexp_replace(${text}, '(\.\d+)$', '\1${'0'.repeat(decimals)}')`
  return String.raw`regexp_replace(${padded}, '(\.\d{${decimals}}(\d*[1-9])?)0+$', '\1')`
}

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
  // array_to_string is a macro that repeats its argument, which would double the SQL at each level
  return `CASE WHEN ${list} IS NOT NULL THEN concat('[', list_aggr(${texts}, 'string_agg', ','), ']') END`
}

/** The JSON text of a struct. `member` gives that of one field, or NULL to leave its key out. */
export function structOf<Field extends { name: string }>(
  struct: string,
  fields: Field[],
  member: (field: Field, value: string) => string,
): string {
  const members = fields.map((field): [string, string] => [
    field.name,
    member(field, `struct_extract(${struct}, ${literal(field.name)})`),
  ])
  return `CASE WHEN ${struct} IS NOT NULL THEN ${objectOf(members)} END`
}

/** The JSON text of a cell, or NULL. */
export function cellJson(column: Column, cell: string, depth: number = 0): string {
  if (column.type === UNTYPED) return NO_TEXT
  return column.form === 'json' ? `${cell}::VARCHAR` : jsonOf(splitCell(column, cell, depth))
}

/** Whether to_json prints a cell as it came. One call of it costs DuckDB far less than an expression for each field. */
export function isPlain(column: Column): boolean {
  const { type, form } = column
  if (isNested(column)) return childrenOf(column).every(child => !child.absent && isPlain(child))
  return (
    type === UNTYPED || (form === 'string' ? type === 'VARCHAR' : form === 'literal' && /^(BIGINT|BOOLEAN)$/.test(type))
  )
}

/** The JSON value that a stored cell stands for. */
export function splitCell(column: Column, cell: string, depth: number = 0): SplitValue {
  const { type, form, fields, element } = column
  if (isNested(column) && isPlain(column)) return { json: `to_json(${cell})::VARCHAR` }
  const shown = /^(FLOAT|DOUBLE)$/.test(type) ? withDecimals(printed(cell, type), column.decimals) : `${cell}::VARCHAR`
  const micros = `epoch_us(${cell})`
  switch (form!) {
    case 'literal':
      return { json: shown }
    case 'string':
      return { string: shown }
    case 'json':
      return splitJson(shown)
    case 'struct': {
      const member = (field: Column, value: string): string => {
        const json = cellJson(field, value, depth)
        return field.absent ? json : `coalesce(${json}, 'null')`
      }
      return { json: structOf(cell, fields!, member) }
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
