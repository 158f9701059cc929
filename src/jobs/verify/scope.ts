// What the user has asked `verify` to account for.
import { listed, quoted } from '../../common/errors.js'
import { shardFilter } from '../../common/shard.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { isExcluded, isNamed, shardNameOf, type TableName } from '../../sources/postgres/tables.js'

/** Each option is the flag of the same name. */
export interface ScopeOptions {
  start?: string
  end?: string
  /** A condition in PostgreSQL's SQL. */
  where?: string
  tables?: string[]
  schemas?: string[]
  /** Patterns for the tables, input files or event types to leave out. */
  exclude?: string[]
  shard?: string
}

export function rangeText({ startMs, endMs }: TimeRange): string {
  const [from, to] = [startMs, endMs].map(ms => Number.isFinite(ms) && new Date(ms).toISOString())
  return from && to ? `from ${from} up to ${to}` : from ? `from ${from}` : `before ${to}`
}

export class Scope {
  readonly where?: string
  readonly tables: string[]
  readonly schemas: string[]
  readonly exclude: string[]
  readonly shard?: string
  /** Takes the label of an event type, or a table's name after its schema. */
  readonly inShard: (name: string) => boolean

  private constructor(
    readonly range: TimeRange,
    { where, tables = [], schemas = [], exclude = [], shard }: ScopeOptions,
  ) {
    this.where = where
    this.tables = tables
    this.schemas = schemas
    this.exclude = exclude
    this.shard = shard
    this.inShard = shardFilter(shard)
  }

  static async of(options: ScopeOptions): Promise<Scope> {
    return new Scope(await TimeRange.resolve(options.start, options.end), options)
  }

  /** Whether only some rows of a table are asked for. */
  get selectsRows(): boolean {
    return this.range.isBounded || this.where !== undefined
  }

  get namesTables(): boolean {
    return this.tables.length + this.schemas.length > 0
  }

  /** Whether `--exclude` or `--shard` leaves a table out. */
  leavesOut(table: TableName): boolean {
    return isExcluded(table, this.exclude) || !this.inShard(shardNameOf(table))
  }

  /** Whether a table is asked for by its own name. A query is in every schema. */
  includes(table: TableName): boolean {
    const { tables, schemas } = this
    const isInSchemas = schemas.length === 0 || !table.schema || schemas.includes(table.schema)
    const isChosen =
      tables.length > 0
        ? tables.some(name => isNamed(table, name) && (isInSchemas || name !== table.name))
        : isInSchemas
    return isChosen && !this.leavesOut(table)
  }

  /** A phrase for each flag that narrows the proof. `columns` are those that the range went by. */
  describe(columns: string[]): string[] {
    const { range, where, tables, schemas, exclude, shard } = this
    return [
      range.isBounded && `${rangeText(range)}${columns.length > 0 ? `, by ${columns.map(quoted).join(' or ')}` : ''}`,
      where !== undefined && `where ${where}`,
      tables.length > 0 && `of ${listed(tables)}`,
      schemas.length > 0 && `in ${listed(schemas)}`,
      exclude.length > 0 && `without ${listed(exclude)}`,
      shard !== undefined && `of shard ${shard}`,
    ].filter(text => text !== false)
  }
}
