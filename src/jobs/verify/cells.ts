// Checks cells against the JSON that they are read back as. The comparison of rows sees only that JSON, and a plain reader
// only the cell. The two can disagree where `_exact` has an entry, or where a date has a format of its own.
import { quoted, shortened } from '../../common/errors.js'
import { identifier, readParquet } from '../../parquet/sql.js'
import type { Runtime } from '../../run/runtime.js'
import { childrenOf, type Column, isNested, UNTYPED } from '../../schema/column.js'
import { roleIn } from '../../schema/event-columns.js'
import { entryOf } from '../../schema/exact.js'
import { isNumber } from '../../schema/join.js'
import { cellJson, nestedJson, printed } from '../../schema/print.js'
import { type EventSettings, settingsOf } from '../../stored/events.js'
import { readLines, slicesOf } from '../../stored/lines.js'
import type { OpenFile } from '../../table/files.js'
import type { TableView } from '../../table/table.js'
import { nanosOfClock, timeReader } from './times.js'

/** Parsed JSON that keeps every digit. A string starts with `"`, and any other scalar is its JSON text. */
type Value = string | null | Value[] | { [key: string]: Value }
type Test = (cell: Value, original: Value) => boolean

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[^\s,:[\]{}]+/g
const NOT_FINITE = /^(NaN|-?Infinity)$/

const parse = (json: string): Value =>
  JSON.parse(
    json.replace(TOKEN, token => (token === 'null' ? token : token[0] === '"' ? `"\\${token}` : `"${token}"`)),
  ) as Value

const textOf = (value: Value): string => (typeof value === 'string' ? value.replace(/^"/, '') : '')

/** A decimal as its significant digits and the power of ten of the first, so that equal ones have equal texts. */
function normalized(number: string): string {
  const [, sign, whole, fraction = '', exponent = 0] = /^([+-]?)(\d*)(?:\.(\d*))?(?:e(.+))?$/i.exec(number) ?? []
  if (whole === undefined) return number
  const first = (whole + fraction).search(/[1-9]/)
  const digits = (whole + fraction).slice(first).replace(/0+$/, '')
  return first < 0 ? '0' : `${sign === '-' ? sign : ''}${digits}e${Number(exponent) + whole.length - first}`
}

/** JSON in a cell has null for NaN and the infinities, and U+FFFD for half a surrogate pair. */
function isSameJson(cell: Value | undefined, original: Value): boolean {
  if (typeof original === 'string') {
    if (cell === null) return NOT_FINITE.test(original)
    return typeof cell === 'string' && normalized(cell) === normalized(original.toWellFormed())
  }
  if (!original || !cell || typeof cell === 'string') return cell === original
  const members = new Map(Object.entries(original).map(([key, value]) => [key.toWellFormed(), value]))
  return (
    Array.isArray(cell) === Array.isArray(original) &&
    Object.keys(cell).length === members.size &&
    Object.entries(cell).every(([key, value]) => members.has(key) && isSameJson(value, members.get(key)!))
  )
}

/** A column of text holds any other value as its JSON. */
function isSameText(cell: Value, original: Value): boolean {
  if (typeof original === 'string' && original[0] === '"') return cell === original.toWellFormed()
  try {
    return isSameJson(parse(textOf(cell)), original)
  } catch {
    return false
  }
}

function scalarTest(column: Column, dateFormat?: string): Test {
  const { type } = column
  const equalAs =
    (read: (text: string) => unknown): Test =>
    (cell, original) =>
      typeof original === 'string' && Object.is(read(textOf(cell)), read(textOf(original)))
  if (type === 'JSON') return isSameJson
  if (type === 'VARCHAR' || type === UNTYPED) return isSameText
  if (type === 'BOOLEAN') return equalAs(text => /^(t|true|y|yes|1)$/i.test(text.trim()))
  if (type === 'DOUBLE') return equalAs(Number)
  if (type === 'FLOAT') return equalAs(text => Math.fround(Number(text)))
  if (isNumber(type)) return equalAs(normalized)
  if (type === 'UUID') return equalAs(text => text.toLowerCase().replace(/[^\da-f]/g, ''))
  if (type === 'TIME') return equalAs(nanosOfClock)
  const readings = timeReader(column, dateFormat)
  // a chosen type rounds to microseconds
  const isNear = (nanos: bigint, micros: bigint): boolean => (nanos - micros * 1000n) ** 2n < 1000n ** 2n
  return (cell, original) =>
    /^-?\d+$/.test(String(cell))
      ? readings(textOf(original)).some(nanos => isNear(nanos, BigInt(cell as string)))
      : cell === original
}

/** Whether a cell is what its column makes of an original. With `mayRescue`, any cell or field may be NULL instead. */
function testFor(column: Column, mayRescue: boolean, dateFormat?: string): Test {
  const { type } = column
  // a JSON field keeps the parts that it has had
  const { fields, element }: Partial<Column> = isNested(column) ? column : {}
  let test: Test
  if (element) {
    const each = testFor(element, mayRescue)
    test = (cell, original) =>
      Array.isArray(original) &&
      original.length === (cell as Value[]).length &&
      original.every((value, index) => each((cell as Value[])[index], value))
  } else if (fields) {
    const tests = new Map(fields.map(field => [`"${field.name}`, testFor(field, mayRescue)]))
    test = (cell, original) => {
      if (typeof original !== 'object' || Array.isArray(original)) return false
      const members = new Map(Object.entries(original!).map(([key, value]) => [key.toWellFormed(), value]))
      return (
        [...members].every(([key, value]) => tests.has(key) || (mayRescue && value === null)) &&
        [...tests].every(([key, each]) => each((cell as Record<string, Value>)[key] ?? null, members.get(key) ?? null))
      )
    }
  } else test = scalarTest(column, dateFormat)
  return (cell, original) => {
    if (cell === null) return original === null || mayRescue || (type === 'JSON' && isSameJson(cell, original))
    return original !== null && test(cell, original)
  }
}

/** The SQL for a cell as JSON, by its type alone. A time is its Unix microseconds. */
function cellText(column: Column, cell: string): string {
  const { type } = column
  if (isNested(column)) return nestedJson(column, cell, cellText)
  if (isNumber(type) || type === 'JSON') return printed(cell, type)
  const text = `to_json(${cell})::VARCHAR`
  return /^(DATE|TIMESTAMP)/.test(type)
    ? `CASE WHEN isfinite(${cell}) THEN epoch_us(${cell})::VARCHAR ELSE ${text} END`
    : text
}

/** A format that is wrong in reading and in printing alike gives the original back, from a wrong cell. */
const hasFormat = (column: Column): boolean => column.spellings !== undefined || childrenOf(column).some(hasFormat)

/** Describes the first wrong cell in some files that have the same columns, if there is one. */
export async function wrongCell(
  runtime: Runtime,
  files: OpenFile[],
  paths: string[],
  table: TableView | undefined,
): Promise<string | undefined> {
  const [{ columns }] = files
  const all: Partial<EventSettings>[] = [...files.map(settingsOf), table?.settings ?? {}]
  const mayRescue = all.some(({ onConflict, hasRescued }) => onConflict === 'rescue' || hasRescued)
  const dateFormats = new Map(all.flatMap(each => Object.entries(each.dateFormats ?? {})))
  const exact = roleIn(columns, 'exact')
  const engine = await runtime.engine('single')
  const [names = []] = exact
    ? await engine.columns(`SELECT DISTINCT unnest(json_keys(${exact})) FROM ${readParquet(paths)}`, 0)
    : []
  for (const column of columns.filter(each => names.includes(each.name) || hasFormat(each))) {
    const cell = identifier(column.name)
    const originals = [
      ...(exact ? [entryOf(exact, column.name)] : []),
      ...(hasFormat(column) ? [cellJson(column, cell)] : []),
    ]
    const original = `coalesce(${originals})`
    const pair = `'[' || coalesce(${cellText(column, cell)}, 'null') || ',' || ${original} || ']'`
    const selects = slicesOf(files, paths).map(
      from => `SELECT DISTINCT ${pair} FROM ${from} WHERE ${original} IS NOT NULL`,
    )
    const test = testFor(column, mayRescue, dateFormats.get(column.name))
    let wrong: string | undefined
    await readLines(runtime, selects, async block => {
      const lines = block.contents().toString().split('\n').slice(0, -1)
      wrong = lines.find(line => !test(...(parse(line) as [Value, Value])))
      return !wrong
    })
    if (wrong)
      return `A cell of ${quoted(column.name)} is not the value that was exported. The two are ${shortened(wrong, 240)}.`
  }
  return undefined
}
