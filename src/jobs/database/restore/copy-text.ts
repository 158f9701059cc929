// DuckDB's SQL for stored values as PostgreSQL reads them.
import { identifier, literal } from '../../../parquet/sql.js'
import { INTERVAL_STRUCT, parseDecimalType, typeTree } from '../../../parquet/types.js'
import { printed, withoutTrailingZeros } from '../../../schema/print.js'
import type { BaseType } from '../../../sources/postgres/describe.js'
import type { Pair } from './columns.js'

const HOUR = 3_600_000_000

/** The target's type, and the mark between the whole and the fraction of an amount of money. */
type Target = BaseType & { moneyPoint: string }

const replaced = (text: string, pairs: [string, string][]): string =>
  pairs.reduce((inner, [from, to]) => `replace(${inner}, ${literal(from)}, ${literal(to)})`, text)

function scalarText(value: string, type: string, { name, modifier, moneyPoint }: Target): string {
  // before version 15 no part of an interval may pass 32 bits
  if (type === INTERVAL_STRUCT)
    return `${value}.months || ' mons ' || ${value}.days || ' days ' || (${value}.micros // ${HOUR}) || ' hours '
      || (${value}.micros % ${HOUR} // 1000000) || ' seconds ' || (${value}.micros % 1000000) || ' microseconds'`
  const text = printed(
    type === 'BOOLEAN' && name !== 'bool' && !/text|char/.test(name) ? `${value}::INTEGER` : value,
    type,
  )
  if (name === 'money' && moneyPoint !== '.') return replaced(text, [['.', moneyPoint]])
  const hasOwnScale = name.startsWith('int') || (name === 'numeric' && modifier === -1)
  if (!hasOwnScale) return text
  if (parseDecimalType(type)?.scale) return `CASE WHEN ${value} = 0 THEN '0' ELSE rtrim(rtrim(${text}, '0'), '.') END`
  return /^(FLOAT|DOUBLE)$/.test(type) ? withoutTrailingZeros(text) : text
}

function valueText(value: string, type: string, target: Target, depth: number = 0): string {
  const { element } = typeTree(type)
  if (!element) return scalarText(value, type, target)
  const each = valueText(`e${depth}`, element.type, target, depth + 1)
  const escapes: [string, string][] = [
    ['\\', '\\\\'],
    ['"', '\\"'],
  ]
  const item = element.element ? each : `'"' || ${replaced(each, escapes)} || '"'`
  const items = `list_transform(${value}, lambda e${depth}: coalesce(${item}, 'NULL'))`
  return `CASE WHEN ${value} IS NOT NULL THEN concat('{', list_aggr(${items}, 'string_agg', ${literal(target.delimiter)}), '}') END`
}

/** A cell's text, or NULL. */
export function textOf({ stored, target }: Pair, moneyPoint: string): string {
  const cell = identifier(stored.column.name)
  const type = { ...target.base, moneyPoint }
  if (stored.type === stored.column.type) return valueText(cell, stored.type, type)
  // the column has become text, in which DuckDB has printed the values of the present type
  return `coalesce(${valueText(`(${stored.fromCell(cell)})`, stored.type, type)}, ${cell}::VARCHAR)`
}

/** A row as a line of COPY's text format. */
export function lineOf(pairs: Pair[], moneyPoint: string): string {
  const escapes: [string, string][] = [
    ['\\', '\\\\'],
    ['\t', '\\t'],
    ['\n', '\\n'],
    ['\r', '\\r'],
  ]
  const fields = pairs.map(pair => {
    const text = textOf(pair, moneyPoint)
    return String.raw`coalesce(${/^(VARCHAR|JSON|BLOB)/.test(pair.stored.column.type) ? replaced(text, escapes) : text}, '\N')`
  })
  return `concat_ws(chr(9), ${fields.join(', ')})`
}
