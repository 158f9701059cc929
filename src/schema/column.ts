import { ColumnNames } from './names.js'

/** The type of a column that has had only nulls. Files leave it out until a value settles its type. */
export const UNTYPED = 'NULL'

/**
 * What a cell was in the JSON source, which decides how it is printed back: a number or boolean (`literal`), a
 * `string`, any `json` value, an object (`struct`), an array (`list`), a time written as a string, or a Unix time.
 */
export type Form = 'literal' | 'string' | 'json' | 'struct' | 'list' | TimeForm | UnixUnit
export type TimeForm = 'date' | 'local' | 'zoned'
export type UnixUnit = 'seconds' | 'milliseconds' | 'microseconds' | 'nanoseconds'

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

/** A type, with the facts about its values that `join` needs. */
export interface ColumnType {
  /** As DuckDB writes it. */
  type: string
  /** `form` and `kinds` are set for values from JSON. `kinds` has the bits of `Kind`. */
  form?: Form
  kinds?: number
  /** For numbers whose source declares no precision. */
  digits?: Digits
}

/** What a column of objects or arrays records under `--nested struct`. Its children are `Column`s too. */
export interface Nesting {
  fields?: Column[]
  element?: Column
  /**
   * Whether a field has ever been null, and whether it has ever been absent. A NULL prints as null unless `absent` is
   * set.
   */
  nulls?: boolean
  absent?: boolean
  /**
   * Set once this field has met a value that its type cannot keep. From then on each value is checked before it is
   * cast.
   */
  guarded?: boolean
  hasOtherOffsets?: boolean
  /** Set once a value had to be sanitized, because it held NaN or half a surrogate pair. */
  mended?: boolean
}

/** A column of a file or table, as footers and state record it. */
export interface Column extends ColumnType, Nesting {
  name: string
  /** The name in the source, where that differs. */
  source?: string
  role?: Role
  /** Set if the type comes from `--column-type`. */
  chosen?: boolean
  /** Set with `chosen` if it is the source that has declared the type instead. Such a type still widens. */
  isDeclared?: true
  /** The offset from UTC, in minutes, of every zoned time that has no entry in `_exact`. Default 0. */
  offset?: number
  /** The format of its dates or times, unless `_exact` has an entry. Default: ISO 8601. See date-format.ts. */
  spelling?: string
  /** Every format, other than ISO 8601, that its dates or times have had in the source. */
  spellings?: string[]
  /** The decimals that its doubles are printed with at least, as in 1.10, unless `_exact` has an entry. */
  decimals?: number
  /** Set once a dataset's column may have a number or time that its cell prints otherwise. `_exact` has each of those. */
  hasOtherSpellings?: boolean
  /**
   * How many strings a date or time column has held. If objects or arrays come later, this decides between text and
   * JSON.
   */
  strings?: number
  /** The type as a database declares it. */
  sourceType?: string
  /** If that is a domain, the type that it stands for. */
  baseType?: string
  /** Set if it is part of the source table's primary key. */
  key?: boolean
  /** A digest of the labels of the enums in that type, and of the expression of a virtual column. */
  labels?: string
  /** The type of the database's present values, if `type` is wider because of rows that the database no longer has. */
  readAs?: string
  /** Set if its hashes were made from stored values, whose text may not have been the database's. */
  needsRehash?: boolean
  /** Its position in the source table. A column that the source has dropped has none. */
  number?: number
  /** The version of the source table's column list at which this column was added, or added again after a drop. */
  since?: number
}

export const sourceNameOf = ({ source, name }: Column): string => source ?? name

/** The type of a nested part in a file. */
export const storedType = ({ type }: Column): string => (type === UNTYPED ? 'VARCHAR' : type)

/** The columns that are written to files, which leaves out the untyped ones. */
export const written = (columns: Column[]): Column[] => columns.filter(({ type }) => type !== UNTYPED)

export const withoutCounts = (column: Column): Column => ({
  ...column,
  strings: undefined,
  fields: column.fields?.map(withoutCounts),
  element: column.element && withoutCounts(column.element),
})

export const withRole = (columns: Column[], role: Role): Column | undefined =>
  columns.find(column => column.role === role)

export const isTimeForm = (form: Form | undefined): form is TimeForm => /^(date|local|zoned)$/.test(form ?? '')
export const isNested = ({ form }: ColumnType): boolean => form === 'struct' || form === 'list'

/** The fields of a struct, or the element of a list. */
export const childrenOf = ({ fields = [], element }: Column): Column[] => (element ? [element] : fields)

/** Whether the cells of one column can be copied to another unchanged and still mean the same. */
export function storesAlike(a: Column, b: Column): boolean {
  if (a.type !== b.type || a.form !== b.form || a.decimals !== b.decimals) return false
  if (isTimeForm(a.form)) return a.spelling === b.spelling && (a.offset ?? 0) === (b.offset ?? 0)
  const others = childrenOf(b)
  return (
    !isNested(a) ||
    childrenOf(a).every((child, index) => {
      const other = others[index]
      const nullsAgree = !(child.nulls && other.nulls) || child.absent === other.absent
      return nullsAgree && (child.type === UNTYPED || other.type === UNTYPED || storesAlike(child, other))
    })
  )
}

/** The columns with `_exact` added, unless they have it. */
export function withExact(columns: Column[]): Column[] {
  if (withRole(columns, 'exact')) return columns
  const name = new ColumnNames(columns.map(column => column.name)).claim(ROLE_NAMES.exact)
  return [...columns, { name, type: 'JSON', role: 'exact' }]
}

/** The type by which the source compares a column's values: that behind a domain, and `citext` without its schema. */
export const comparedTypeOf = ({ sourceType = '', baseType = sourceType }: Column): string =>
  baseType.replace(/^.*\.(?=citext$)/s, '')

/** Whether the source takes a column's texts as equal in any case. */
export const ignoresCase = (column: Column): boolean => comparedTypeOf(column) === 'citext'

/** The stored columns that are the source table's primary key. */
export const keyColumns = (columns: Column[]): Column[] => columns.filter(({ key }) => key)
