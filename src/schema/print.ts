// SQL that turns a stored cell back into the JSON value that it came from.
import { identifier, literal } from '../parquet/sql.js'
import { INTERVAL_STRUCT } from '../parquet/types.js'
import { type Column, storedType, UNTYPED } from './column.js'
import { formattedTime } from './date-format.js'

export const NO_TEXT = 'NULL::VARCHAR'
/** No field has this in its name, since an object with a URL for a key stays JSON. */
const MARK = '://'
export const STRING = String.raw`"(?:[^"\\]|\\.)*"`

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

/** The JSON text of a cell, or NULL. */
export function cellJson(column: Column, cell: string): string {
  if (column.type === UNTYPED) return NO_TEXT
  return column.form === 'json' ? `${cell}::VARCHAR` : jsonOf(splitCell(column, cell))
}

/** Whether to_json prints a scalar as it came. */
const isPlain = ({ type, form }: Column): boolean =>
  type === UNTYPED || (form === 'string' ? type === 'VARCHAR' : form === 'literal' && /^(BIGINT|BOOLEAN)$/.test(type))

/**
 * A nested type with other scalars. `scalarOf` gives each a type, or a number to mark it with. With `marksAbsent`, a
 * field that can be absent gets an empty field before it.
 */
export function markedType(
  part: Column,
  scalarOf: (scalar: Column) => string | number,
  marksAbsent: boolean = false,
): string {
  if (part.form === 'list') return `${markedType(part.element!, scalarOf, marksAbsent)}[]`
  if (part.form === 'struct') {
    const fields = part.fields!.map((field, index) => {
      const mark = marksAbsent && field.absent ? `"${MARK}a${index}" BOOLEAN, ` : ''
      return `${mark}${identifier(field.name)} ${markedType(field, scalarOf, marksAbsent)}`
    })
    return `STRUCT(${fields.join(', ')})`
  }
  const type = scalarOf(part)
  return typeof type === 'string' ? type : `UNION("${MARK}${type}" VARCHAR)`
}

/** Replaces each marked scalar in a JSON text by what the SQL with its number makes of `piece.value`. */
export function mapMarked(json: string, sqls: string[]): string {
  const parts = String.raw`regexp_extract(text, '^(\d+)":(null|${STRING})\}(.*)', ['number', 'value', 'rest'])`
  const pieces = `list_transform(string_split(${json}, '{"${MARK}'), lambda text, place: CASE WHEN place > 1 THEN ${parts} ELSE {number: '', value: '', rest: text} END)`
  const cases = sqls.map((sql, number) => `WHEN '${number}' THEN coalesce(${sql}, 'null')`)
  return `list_aggr(list_transform(${pieces}, lambda piece: CASE piece.number ${cases.join(' ')} ELSE '' END || piece.rest), 'string_agg', '')`
}

/**
 * The JSON text of a STRUCT or LIST, without its absent fields. `print` gives that of a scalar that is not plain.
 *
 * An expression for each field takes DuckDB much memory, and each nested lambda doubles that. So one call of to_json
 * prints the whole value, after a cast has marked the parts to correct in its text. A scalar becomes a UNION whose tag
 * numbers the SQL that prints it, and a field that can be absent gets an empty field before it.
 */
export function nestedJson(column: Column, cell: string, print: (scalar: Column, value: string) => string): string {
  const prints = new Map<string, number>()
  const numberOf = (scalar: Column): number => {
    const sql = print(scalar, `((piece.value ->> '$')::${scalar.type})`)
    return prints.get(sql) ?? prints.set(sql, prints.size).size - 1
  }
  const texts = markedType(column, scalar => (isPlain(scalar) ? storedType(scalar) : 'VARCHAR'))
  const marked = markedType(column, scalar => (isPlain(scalar) ? storedType(scalar) : numberOf(scalar)), true)
  let json = `to_json(${cell}${prints.size > 0 ? `::${texts}` : ''}${marked === texts ? '' : `::${marked}`})::VARCHAR`
  if (marked.includes(`"${MARK}a`)) {
    const absent = String.raw`"${MARK}a\d+":null,(${STRING}:(null|\{"${MARK}\d+":null\}),?)?`
    // JSON has no raw control character, so one can show where a comma may be left over
    json = String.raw`regexp_replace(regexp_replace(${json}, '${absent}', chr(1), 'g'), ',\x01+(\})|\x01', '\1', 'g')`
  }
  return prints.size === 0 ? json : mapMarked(json, [...prints.keys()])
}

/** The JSON value that a stored cell stands for. */
export function splitCell(column: Column, cell: string): SplitValue {
  const { type, form } = column
  const shown = /^(FLOAT|DOUBLE)$/.test(type) ? withDecimals(printed(cell, type), column.decimals) : `${cell}::VARCHAR`
  const micros = `epoch_us(${cell})`
  switch (form!) {
    case 'literal':
      return { json: shown }
    case 'string':
      return { string: shown }
    case 'json':
      return splitJson(shown)
    case 'struct':
    case 'list':
      return { json: nestedJson(column, cell, cellJson) }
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
