import { quoted } from '../../common/errors.js'
import { decimalShape } from '../../schema/chosen-types.js'
import { INTERVAL_STRUCT } from '../../parquet/feed.js'
import type { FooterColumn } from '../../parquet/footer.js'
import { ColumnNames } from '../../schema/names.js'
import { failure } from '../../parquet/sql.js'
import { type ColumnPlan, type Digits, sizedDecimal } from '../../sources/postgres/types.js'
import { PARTITION_KEYS } from './windows.js'

const WHOLE_DIGITS: Record<string, number | undefined> = {
  TINYINT: 3,
  UTINYINT: 3,
  SMALLINT: 5,
  USMALLINT: 5,
  INTEGER: 10,
  UINTEGER: 10,
  BIGINT: 19,
  UBIGINT: 20,
}
const CHAINS = [
  ['TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT'],
  ['FLOAT', 'DOUBLE'],
  ['DATE', 'TIMESTAMP', 'TIMESTAMPTZ'],
]

/** A column of an archive. One that the table has dropped stays, as NULL in later rows. */
export interface ArchiveColumn extends FooterColumn {
  /** The version of the table's columns from which the source has had it without a break. */
  since: number
  /** Its position in the table, or undefined once it has been dropped. */
  number?: number
  /** Set once it has held numbers, whose text may then differ in trailing zeros. */
  wasNumber?: boolean
  digits?: Digits
}

export const sourceNameOf = ({ source, name }: FooterColumn): string => source ?? name

const depthOf = (type: string): number => /(\[])*$/.exec(type)![0].length / 2
const elementOf = (type: string): string => type.replace(/(\[])+$/, '')

function numberShape(type: string): { whole: number; scale: number } | undefined {
  const decimal = decimalShape(type)
  const whole = decimal ? decimal.precision - decimal.scale : WHOLE_DIGITS[type]
  return whole === undefined ? undefined : { whole, scale: decimal?.scale ?? 0 }
}

const isNumber = (type: string): boolean => Boolean(numberShape(type)) || CHAINS[1].includes(type)

/** The narrowest type that keeps every value of two others. */
export function commonType(a: string, b: string): string {
  if (a === b) return a
  if (depthOf(a) > 0 && depthOf(b) > 0)
    return commonType(elementOf(a), elementOf(b)) + '[]'.repeat(Math.max(depthOf(a), depthOf(b)))
  const chain = CHAINS.find(types => types.includes(a) && types.includes(b))
  if (chain) return chain[Math.max(chain.indexOf(a), chain.indexOf(b))]
  const shapes = [a, b].map(numberShape).filter(shape => shape !== undefined)
  const whole = Math.max(...shapes.map(shape => shape.whole))
  const scale = Math.max(...shapes.map(shape => shape.scale))
  if (shapes.length === 2 && whole + scale <= 38) return `DECIMAL(${whole + scale},${scale})`
  return shapes.length === 1 && isNumber(a) && isNumber(b) && whole + scale <= 15 ? 'DOUBLE' : 'VARCHAR'
}

/** The SQL that takes a value to a wider type. */
export function widened(value: string, from: string, to: string, column: string): string {
  if (from === to) return value
  if (depthOf(from) > 0 && depthOf(to) > 0 && depthOf(from) !== depthOf(to)) {
    const fail = failure(
      `Column ${quoted(column)} holds arrays of different depths, such as `,
      `${value}::VARCHAR`,
      `, which one list type cannot keep. Export it as text with --column-type ${quoted(`${column}=VARCHAR`)}.`,
    )
    return `CASE WHEN len(${value}) = 0 THEN []::${to} WHEN ${value} IS NOT NULL THEN ${fail} END`
  }
  if (from === 'BLOB') return `'\\x' || lower(hex(${value}))`
  if (from === INTERVAL_STRUCT)
    return `${value}.months || ' mons ' || ${value}.days || ' days ' || ${value}.micros || ' microseconds'`
  return `${value}::${to}`
}

/** A numeric without a precision is sized by the digits that all its values so far have used. */
function resized(column: ArchiveColumn, { type, digits }: ColumnPlan): Pick<ArchiveColumn, 'type' | 'digits'> {
  if (!digits || !column.digits || !decimalShape(elementOf(type)))
    return { type: commonType(column.type, type), digits: undefined }
  const both = {
    whole: Math.max(digits.whole, column.digits.whole),
    decimals: Math.max(digits.decimals, column.digits.decimals),
  }
  const decimal = sizedDecimal(both)
  const lists = '[]'.repeat(Math.max(depthOf(type), depthOf(column.type)))
  return { type: (decimal ? `DECIMAL(${decimal.join(',')})` : 'VARCHAR') + lists, digits: decimal && both }
}

/** The archive's columns once they also hold the planned ones. `version` goes to those that are new. */
export function evolveColumns(known: ArchiveColumn[], plans: ColumnPlan[], version: number): ArchiveColumn[] {
  const planned = new Map(plans.map(plan => [plan.source.name, plan]))
  const names = new ColumnNames([...PARTITION_KEYS, ...known.map(({ name }) => name)])
  const kept = known.map((column): ArchiveColumn => {
    const plan = planned.get(sourceNameOf(column))
    planned.delete(sourceNameOf(column))
    if (!plan) return { ...column, number: undefined }
    const { number } = plan.source
    // a dump and restore can only lower a column's number
    const isSame = column.number !== undefined && number <= column.number
    const wasNumber = column.wasNumber || isNumber(elementOf(plan.type)) || undefined
    return { ...column, ...resized(column, plan), number, since: isSame ? column.since : version, wasNumber }
  })
  const added = [...planned.values()].map(({ source, type, digits }) => ({
    ...names.column(source.name),
    type,
    digits,
    number: source.number,
    since: version,
    wasNumber: isNumber(elementOf(type)) || undefined,
  }))
  return [...kept, ...added]
}
