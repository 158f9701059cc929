// A file's rows as JSON text, in SQL: events as they came in, and other rows as objects.
import { identifier, literal } from '../parquet/sql.js'
import { type TypeTree, typeTree } from '../parquet/types.js'
import { type Column, sourceNameOf, UNTYPED, withRole } from '../schema/column.js'
import { holdsEvents, roleIn } from '../schema/event-columns.js'
import { entryOf } from '../schema/exact.js'
import { isNumber } from '../schema/join.js'
import { cellJson, objectOf, printed } from '../schema/print.js'
import type { OpenFile } from '../table/files.js'

/** A value of any type. Numbers keep their digits, times are ISO 8601, and bytes are hex after `\x`. */
function typedJson({ type, element, fields }: TypeTree, value: string, depth: number = 0): string {
  if (element) {
    const texts = `list_transform(${value}, lambda p${depth}: coalesce(${typedJson(element, `p${depth}`, depth + 1)}, 'null'))`
    // array_to_string is a macro that repeats its argument, which would double the SQL at each level
    return `CASE WHEN ${value} IS NOT NULL THEN concat('[', list_aggr(${texts}, 'string_agg', ','), ']') END`
  }
  if (fields) {
    const members = fields.map((field): [string, string] => [
      field.name,
      `coalesce(${typedJson(field, `struct_extract(${value}, ${literal(field.name)})`, depth)}, 'null')`,
    ])
    return `CASE WHEN ${value} IS NOT NULL THEN ${objectOf(members)} END`
  }
  if (isNumber(type) || /^(BOOLEAN|U?HUGEINT)$/.test(type)) return printed(value, type)
  if (type === 'BLOB') return `to_json(${printed(value, type)})::VARCHAR`
  if (!type.startsWith('TIMESTAMP')) return `to_json(${value})::VARCHAR`
  const iso = String.raw`regexp_replace(${value}::VARCHAR, '^(\d+-\d\d-\d\d) (\d.*?)(\+00)?$', '\1T\2${type === 'TIMESTAMPTZ' ? 'Z' : ''}')`
  return `'"' || ${iso} || '"'`
}

/** The JSON of one file's rows. `schema` has its table's columns, which may have been null where the file lacks them. */
export class JsonRows {
  private readonly columns: Column[]
  private readonly envelope?: string
  /** The keys that the envelope lists as null. */
  private readonly nulls?: string

  constructor(
    private readonly file: Pick<OpenFile, 'columns' | 'footer'>,
    schema: Column[] = [],
  ) {
    const names = new Set(file.columns.map(({ name }) => name))
    const lacking = schema
      .filter(({ name, role }) => !names.has(name) && !role)
      .map(column => ({ ...column, type: UNTYPED }))
    const order = new Map(schema.map(({ name }, index) => [name, index]))
    this.columns = [...file.columns, ...lacking].sort((a, b) => order.get(a.name)! - order.get(b.name)! || 0)
    const envelope = (this.envelope = roleIn(file.columns, 'envelope'))
    // an envelope may have a field of that name too, so the list counts only as its last member
    const last = `TRY_CAST('[' || left(string_split(${envelope}, '"nullKeys":[')[-1], -1) AS JSON)`
    this.nulls = envelope && `(CASE WHEN ends_with(${envelope}, ']}') THEN TRY_CAST(${last} AS VARCHAR[]) END)`
  }

  /** Each row as an object with some of its columns, or with all. */
  object(names?: string[]): string {
    const { columns } = this
    const chosen =
      names?.map(name => columns.find(column => column.name === name) ?? { name, type: UNTYPED }) ?? columns
    const isEvent = holdsEvents(columns)
    return objectOf(
      chosen.map(column =>
        isEvent && !column.role
          ? [sourceNameOf(column), this.valueOf(column)]
          : [
              sourceNameOf(column),
              column.type === UNTYPED
                ? `'null'`
                : `coalesce(${typedJson(typeTree(column.type), identifier(column.name))}, 'null')`,
            ],
      ),
    )
  }

  /** Each event's payload. */
  payload(): string {
    const { columns, nulls } = this
    const keyed = columns.filter(({ role }) => !role)
    const [whole, extra] = (['payload', 'extra'] as const).map(
      role => roleIn(columns, role) && this.original(withRole(columns, role)!),
    )
    const members = keyed.map(
      column => `${literal(`${JSON.stringify(sourceNameOf(column))}:`)} || ${this.valueOf(column)}`,
    )
    if (extra) members.push(`${extra}[2:-2]`)
    // a key that has had nothing but nulls has no column yet
    const known = keyed.map(column => literal(sourceNameOf(column).toWellFormed()))
    const isKnown = `list_contains([${known}]::VARCHAR[], key)${extra ? ` OR coalesce(list_contains(json_keys(${roleIn(columns, 'extra')}), key), false)` : ''}`
    const rest =
      nulls &&
      `list_transform(list_filter(${nulls}, lambda key: NOT (${isKnown})), lambda key: to_json(key)::VARCHAR || ':null')`
    if (rest) members.push(`CASE WHEN ${nulls} IS NOT NULL THEN nullif(array_to_string(${rest}, ','), '') END`)
    const object = members.length > 0 ? `concat('{', concat_ws(',', ${members.join(', ')}), '}')` : `'{}'`
    return whole ? `coalesce(${whole}, ${object})` : object
  }

  /** Each event with its envelope, if it has one. `more` gives the text of further members of that. */
  event(more: string = `''`): string {
    const { envelope, nulls, columns } = this
    if (!envelope) return this.payload()
    const text = this.original(withRole(columns, 'envelope')!)
    const withoutNulls = String.raw`regexp_replace(${text}, '(?s)^(.*)[,{]"nullKeys":\[.*', '\1')`
    const head = `nullif(CASE WHEN ${nulls} IS NULL THEN left(${text}, -1) ELSE ${withoutNulls} END, '')`
    return `concat(${head} || ${more} || ',"payload":', ${this.payload()}, CASE WHEN starts_with(${envelope}, '{"eventId"') THEN '}' END)`
  }

  /** The JSON text of a payload key's value, or NULL where the key was absent. */
  private valueOf(column: Column): string {
    const key = sourceNameOf(column)
    const isNull = this.file.footer?.nullKeys?.includes(key)
      ? 'true'
      : this.nulls && `list_contains(${this.nulls}, ${literal(key.toWellFormed())})`
    return isNull ? `coalesce(${this.original(column)}, CASE WHEN ${isNull} THEN 'null' END)` : this.original(column)
  }

  private original(column: Column): string {
    const exact = roleIn(this.columns, 'exact')
    const cell = cellJson(column.role ? { ...column, form: 'json' } : column, identifier(column.name))
    return exact ? `coalesce(${entryOf(exact, column.name)}, ${cell})` : `(${cell})`
  }
}
