import { ColumnNames } from './names.js'

/** The type of a column that has had only nulls. Files leave it out until a value settles its type. */
export const UNTYPED = 'NULL'

/**
 * What a cell stood for in JSON. A `literal` prints as the JSON text of a number or boolean, a `string` prints as a
 * string's content, and the rest are whole JSON values, ISO 8601 strings and Unix times.
 */
export type Form = 'literal' | 'string' | 'json' | 'date' | 'local' | 'zoned' | UnixUnit
export type UnixUnit = 'seconds' | 'milliseconds' | 'microseconds'

/** The names of the columns that stand for no single key or column of the source. */
export const ROLE_NAMES = {
  envelope: 'flowcore',
  eventTime: '_event_time',
  flowType: '_flow_type',
  eventType: '_event_type',
  payload: '_payload',
  extra: '_extra',
  exact: '_exact',
} as const
export type Role = keyof typeof ROLE_NAMES

/** The most digits before and after the point in any value of a column. */
export interface Digits {
  whole: number
  decimals: number
}

/** A type, with what is known of the values that decides how it joins another. */
export interface ColumnType {
  /** As DuckDB writes it. */
  type: string
  /** For values from JSON. */
  form?: Form
  kinds?: number
  /** For numbers whose source declares no precision. */
  digits?: Digits
}

/** A column of a file or table, as footers and state record it. */
export interface Column extends ColumnType {
  name: string
  /** The name in the source, where that differs. */
  source?: string
  role?: Role
  /** Set if the type comes from `--column-type`. */
  chosen?: boolean
  /** The offset from UTC, in minutes, of every zoned time that has no entry in `_exact`. Default 0. */
  offset?: number
  /** How many strings a date or time column has held. They count if it ever has to choose between text and JSON. */
  strings?: number
  /** The type as a database declares it. */
  sourceType?: string
  /** A digest of the labels of that type, if it is an enum. */
  labels?: string
  /** The type that the database's values have, where rows that it no longer has need a wider one. */
  readAs?: string
  /** Its position in the source table. A column that the source has dropped has none. */
  number?: number
  /** The version of the source table's columns from which the source has had it without a break. */
  since?: number
}

export const sourceNameOf = ({ source, name }: Column): string => source ?? name

/** The columns that files hold. */
export const written = (columns: Column[]): Column[] => columns.filter(({ type }) => type !== UNTYPED)

export const withRole = (columns: Column[], role: Role): Column | undefined =>
  columns.find(column => column.role === role)

/** Whether the cells of one column mean the same as they would in another. */
export function storesAlike(a: Column, b: Column): boolean {
  return a.type === b.type && a.form === b.form && (a.form !== 'zoned' || (a.offset ?? 0) === (b.offset ?? 0))
}

/** The columns with `_exact` added, unless they have it. */
export function withExact(columns: Column[]): Column[] {
  if (withRole(columns, 'exact')) return columns
  const name = new ColumnNames(columns.map(column => column.name)).claim(ROLE_NAMES.exact)
  return [...columns, { name, type: 'JSON', role: 'exact' }]
}
