import { parseDecimalType } from '../parquet/types.js'
import { childrenOf, type Column, type ColumnType, type Digits, type Form, isNested, UNTYPED } from './column.js'
import { Kind } from './kinds.js'

export const MAX_PRECISION = 38
/** Any decimal of this many digits survives a double. */
const DOUBLE_DIGITS = 15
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
const FLOATS = ['FLOAT', 'DOUBLE']
/** Each type holds all values of those before it. TIMESTAMPTZ is in no chain, since getting there means guessing a zone. */
const CHAINS = [['TINYINT', 'SMALLINT', 'INTEGER', 'BIGINT'], FLOATS, ['DATE', 'TIMESTAMP']]
const STRING_FORMS: (Form | undefined)[] = ['string', 'date', 'local', 'zoned']

export const depthOf = (type: string): number => /(\[])*$/.exec(type)![0].length / 2
export const elementOf = (type: string): string => type.replace(/(\[])+$/, '')
export const isUnixTime = ({ form }: ColumnType): boolean => form?.endsWith('seconds') ?? false
export const holdsStrings = ({ form }: ColumnType): boolean => STRING_FORMS.includes(form)
export const isNumber = (type: string): boolean => Boolean(digitsOf(type)) || FLOATS.includes(type)

/** The digits that an integer or decimal type has room for. */
function digitsOf(type: string): Digits | undefined {
  const decimal = parseDecimalType(type)
  const whole = decimal ? decimal.precision - decimal.scale : WHOLE_DIGITS[type]
  return whole === undefined ? undefined : { whole, decimals: decimal?.scale ?? 0 }
}

export function mostDigits(a: Digits, b: Digits): Digits {
  return { whole: Math.max(a.whole, b.whole), decimals: Math.max(a.decimals, b.decimals) }
}

/** The type for numbers with no declared precision. It has digits to spare, so that new values seldom widen it. */
export function typeForDigits({ whole, decimals }: Digits): string {
  if (whole <= 14 && decimals <= 4) return 'DECIMAL(18,4)'
  return whole + decimals <= MAX_PRECISION ? `DECIMAL(${MAX_PRECISION},${decimals})` : 'VARCHAR'
}

/**
 * Joins two scalar types. With `kinds` the values decide whether a DOUBLE keeps them, and without it the types' digits
 * do.
 */
function joinScalars(a: string, b: string, kinds: number | undefined): string {
  if (a === b) return a
  const chain = CHAINS.find(types => types.includes(a) && types.includes(b))
  if (chain) return chain[Math.max(chain.indexOf(a), chain.indexOf(b))]
  if (!isNumber(a) || !isNumber(b)) return 'VARCHAR'
  const fixed = [a, b].map(digitsOf).filter(digits => digits !== undefined)
  const { whole, decimals } = fixed.reduce(mostDigits)
  if (fixed.length === 2)
    return whole + decimals <= MAX_PRECISION ? `DECIMAL(${whole + decimals},${decimals})` : 'VARCHAR'
  const fitsDouble = kinds === undefined ? whole + decimals <= DOUBLE_DIGITS : !(kinds & Kind.inexact)
  return fitsDouble ? 'DOUBLE' : 'VARCHAR'
}

/** The narrowest type that keeps every value of two others. Text keeps anything, so it is the last resort. */
export function join(a: ColumnType, b: ColumnType): ColumnType {
  const kinds = a.kinds === undefined && b.kinds === undefined ? undefined : (a.kinds ?? 0) | (b.kinds ?? 0)
  const only = ({ type, form }: ColumnType): ColumnType => ({ type, form, kinds, digits: undefined })
  if (a.type === UNTYPED || b.type === UNTYPED) return only(a.type === UNTYPED ? b : a)
  const depths = [depthOf(a.type), depthOf(b.type)]
  const lists = '[]'.repeat(Math.max(...depths))
  const isSized = ({ type, digits }: ColumnType): boolean =>
    digits !== undefined && elementOf(type) === typeForDigits(digits)
  if (isSized(a) && isSized(b)) {
    const digits = mostDigits(a.digits!, b.digits!)
    return { type: typeForDigits(digits) + lists, digits }
  }
  if (a.type === b.type && a.form === b.form) return only(a)
  if ([a, b].some(each => each.form === 'json' || isNested(each))) return only({ type: 'JSON', form: 'json' })
  if (depths.includes(0) && lists) return only({ type: 'VARCHAR' })
  // Unix times that are joined with any other type go back to being numbers
  const [typeA, typeB] = [a, b].map(each =>
    isUnixTime(each) ? (each.kinds! & Kind.fraction ? 'DOUBLE' : 'BIGINT') : elementOf(each.type),
  )
  const type = joinScalars(typeA, typeB, kinds) + lists
  if (!a.form && !b.form) return only({ type })
  if (type.startsWith('TIMESTAMP')) return only({ type, form: 'local' })
  return only({ type, form: holdsStrings(a) || holdsStrings(b) ? 'string' : 'literal' })
}

/** Joins two versions of a column. A type from `--column-type` stays marked as chosen only if both have that type. */
function joinColumns(known: Column, column: Column): Column {
  const latest = (column.since ?? 0) > (known.since ?? 0) ? column : known
  const chosen = (known.type === column.type && (known.chosen ?? column.chosen)) || undefined
  const joined: Column = { ...(known.type === UNTYPED ? column : latest), ...join(known, column), chosen }
  const formats = [...new Set([known, column].flatMap(each => each.spellings ?? []))]
  if (formats.length > 0) joined.spellings = formats
  for (const flag of ['nulls', 'absent', 'guarded', 'hasOtherOffsets', 'hasOtherSpellings', 'mended'] as const)
    if (known[flag] || column[flag]) joined[flag] = true
  if (joined.type === 'JSON' && known.type !== column.type) joined.fields = joined.element = undefined
  if (!isNested(known) || !isNested(joined) || !isNested(column)) return joined
  const children = joinSchemas(childrenOf(known), childrenOf(column))
  return { ...joined, ...(known.fields ? { fields: children } : { element: children[0] }) }
}

/** The columns that can hold the rows of two schemas, matched by name. */
export function joinSchemas(first: Column[], second: Column[]): Column[] {
  const columns = new Map(first.map(column => [column.name, column]))
  for (const column of second) columns.set(column.name, joinColumns(columns.get(column.name) ?? column, column))
  return [...columns.values()]
}
