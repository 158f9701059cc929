// The two sides of a comparison of rows, as queries with the same columns.
import { ExportError, quoted } from '../../common/errors.js'
import { groupBy } from '../../common/tasks.js'
import type { Engine } from '../../parquet/engine.js'
import { identifier, withinSpan } from '../../parquet/sql.js'
import type { Column } from '../../schema/column.js'
import { printed } from '../../schema/print.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { planChunks } from '../../sources/postgres/chunks.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { readTable, type TableRead } from '../../sources/postgres/read.js'
import type { Session } from '../../sources/postgres/session.js'
import { nullPlan, textPlan } from '../../sources/postgres/types.js'
import { timeSql } from '../../table/identity.js'
import type { RowMark, ShownRow, Side } from './comparison.js'
import type { ComparedColumn } from './row-values.js'

const FETCH_ROWS = 20_000
const FETCH_CELLS = 400_000
/** DuckDB keeps a vector for each step of each expression. So more columns than this share expressions, through lists. */
const MANY_COLUMNS = 100

/** One side's rows. The column at place 0 is `c0` as it was read, and `v0` once it has been converted. */
export interface Rows {
  from: string
  convert(each: ComparedColumn, original: string): string
}

/** The columns that are compared. */
export class RowQueries {
  private readonly places: Map<Column, number>

  constructor(
    readonly compared: ComparedColumn[],
    /** The columns that tell rows apart, and those that date them. */
    readonly identity: Column[],
    private readonly times: Column[],
    /** Of the stored rows, only those count that lie in the range by any of the columns. */
    private readonly within?: { range: TimeRange; columns: Column[] },
  ) {
    this.places = new Map(compared.map(({ column }, index) => [column, index]))
  }

  readonly valueOf = (column: Column): string => `v${this.places.get(column)}`

  /**
   * The rows of stored files. Those of another table have their own `stored` column for each, or none. `more` are further
   * entries for the list that selects from `files`.
   */
  ofCells(
    files: string,
    stored: (Column | undefined)[] = this.compared.map(({ column }) => column),
    more: string[] = [],
  ): Rows {
    const list = this.compared.map(({ column: { type } }, index) => {
      const cell = stored[index] ? identifier(stored[index].name) : 'NULL'
      return `${stored[index]?.type === type ? cell : `TRY_CAST(${cell} AS ${type})`} AS c${index}`
    })
    const rows = this.withValues(
      `FROM (SELECT ${[...list, ...more].join(', ') || 'NULL'} FROM ${files})`,
      (each, cell) => each.fromCell(cell),
    )
    const { range, columns = [] } = this.within ?? {}
    const tests = columns.map(column =>
      withinSpan(timeSql([column], this.valueOf)!, range!.span, ms => `epoch_ms(${ms})`),
    )
    return tests.length > 0 ? { ...rows, from: `(FROM ${rows.from} WHERE ${tests.join(' OR ')})` } : rows
  }

  /** The rows of a feed of texts. */
  ofTexts(from: string): Rows {
    return this.withValues(from, (each, text) => each.fromSource(text))
  }

  /** The query for the digests of some rows. A single whole number as key gives them an order. */
  digests(rows: Rows, side: Side | string): string {
    const place = /INT/.test(this.identity[0]?.type ?? '')
      ? `TRY_CAST(${this.valueOf(this.identity[0])} AS BIGINT)`
      : 'NULL'
    return `SELECT ${side}, ${this.idOf(rows)}, ${this.contentOf(rows)}, coalesce(${place}, 0), ${this.time} FROM ${rows.from}`
  }

  /** The SQL for the hash of all of a row's values. */
  contentOf(rows: Rows): string {
    return this.hashOf(rows, this.compared)
  }

  /** The SQL for a row's time in Unix microseconds. */
  get time(): string {
    const time = timeSql(this.times, this.valueOf)
    return time ? `epoch_us(${time})` : 'NULL::BIGINT'
  }

  /** The texts of the keys of the rows with some ids, or nothing if there are more than `most`. */
  async keysOf(engine: Engine, rows: Rows, ids: string, most: number): Promise<string[][] | undefined> {
    const key = `[${this.compared.flatMap(({ column }, index) => (this.identity.includes(column) ? `c${index}` : []))}]`
    const [keys] = await engine.firstRow(
      [`to_json(min(${key}, ${most + 1}))`],
      `FROM ${rows.from} WHERE ${this.idOf(rows)} IN (${ids})`,
    )
    const all = JSON.parse(keys ?? '[]') as string[][]
    return all.length > most ? undefined : all
  }

  /** The row with a mark among some rows, if it is there. */
  async find(engine: Engine, rows: Rows, { content }: RowMark): Promise<ShownRow | undefined> {
    const { compared, identity } = this
    const lists = this.overLists(rows, compared, (each, value, original) => {
      const text = `coalesce(${printed(value, each.type)}, ${original}::VARCHAR)`
      return `[${text}, hash(${each.hashed(value, original)})::VARCHAR]`
    })
    // the aggregate reads every row, so that a feed is left empty
    const [count, ...found] = await engine.firstRow(
      ['count(*)', ...lists.map(({ list }) => `to_json(first(${list}))`)],
      `FROM ${rows.from} WHERE ${this.hashOf(rows, compared)} = ${content}`,
    )
    if (count === '0') return undefined
    const cells = new Map(
      lists.flatMap(({ columns }, index) =>
        (JSON.parse(found[index]!) as [string | null, string][]).map((cell, place) => [columns[place], cell] as const),
      ),
    )
    const values = compared.map(each => {
      const [text, digest] = cells.get(each)!
      return {
        key: each.column.name,
        digest,
        text: text === null ? 'NULL' : each.type === 'VARCHAR' ? JSON.stringify(text) : text,
      }
    })
    const named =
      identity.length > 0 ? values.filter(({ key }) => identity.some(({ name }) => name === key)) : values.slice(0, 4)
    const name = `the row with ${named.map(({ key, text }) => `${key} = ${text.slice(0, 80)}`).join(', ')}`
    return { name, hasId: identity.length > 0, values }
  }

  /** The SQL for the hash of a row's key or, without one, of all its values. */
  idOf(rows: Rows): string {
    const { compared, identity } = this
    return this.hashOf(
      rows,
      identity.length > 0 ? compared.filter(({ column }) => identity.includes(column)) : compared,
    )
  }

  /** DuckDB mixes a hash with the next only lightly, so each column's is hashed again. */
  private hashOf(rows: Rows, columns: ComparedColumn[]): string {
    const hash = (each: ComparedColumn, value: string, original: string): string =>
      `hash(${each.hashed(value, original)})`
    const parts =
      columns.length > MANY_COLUMNS
        ? this.overLists(rows, columns, hash).map(({ list }) => `hash(${list})`)
        : columns.map(each => hash(each, this.valueOf(each.column), `c${this.places.get(each.column)}`))
    return `(hash(${parts.join(', ') || 0}) >> 1)::BIGINT`
  }

  /** Groups the columns that are converted alike. For each group it gives the SQL for a list with `of` each of them. */
  private overLists(
    { convert }: Rows,
    all: ComparedColumn[],
    of: (each: ComparedColumn, value: string, original: string) => string,
  ): { columns: ComparedColumn[]; list: string }[] {
    return [...groupBy(all, ({ conversion }) => conversion).values()].map(columns => {
      const originals = columns.map(({ column }) => `c${this.places.get(column)}`)
      const body = of(columns[0], `(${convert(columns[0], 'original')})`, 'original')
      return { columns, list: `list_transform([${originals}], lambda original: ${body})` }
    })
  }

  private withValues(from: string, convert: Rows['convert']): Rows {
    const values = this.compared.map((each, index) => `, ${convert(each, `c${index}`)} AS v${index}`)
    return { from: `(SELECT *${values.join('')} ${from})`, convert }
  }
}

/** A table in a session's snapshot, with its column for each that is compared. One that was detached may lack some. */
export interface LiveTable {
  session: Session
  table: TableInfo
  columns: (SourceColumn | undefined)[]
  where?: string
  /** Set if the leader must read them, or if `where` picks few. */
  inOneQuery?: boolean
  /** Further columns, which follow the compared ones. */
  more?: TableRead['columns']
}

/** Runs a query on a table's rows as PostgreSQL prints them. */
export async function overTable<T>(
  engine: Engine,
  { session, table, columns, where, inOneQuery, more = [] }: LiveTable,
  queries: RowQueries,
  query: (rows: Rows) => Promise<T>,
  onRows?: (rows: number) => void,
): Promise<T> {
  const texts = queries.compared.map(({ type, column }, index) =>
    columns[index] ? textPlan(session, columns[index], type, Boolean(column.chosen)) : nullPlan(column.name),
  )
  const { feed, done } = readTable(session, {
    table,
    where,
    columns: [...texts, ...more],
    chunks: inOneQuery ? [undefined] : await planChunks(session, table, undefined, undefined, where),
    fetchSize: Math.min(FETCH_ROWS, Math.ceil(FETCH_CELLS / columns.length)),
    onBatch: ({ rows }) => onRows?.(rows),
  })
  const result = await feed.read(engine, from => query(queries.ofTexts(from)))
  await done
  if (await feed.hasRows())
    throw new ExportError(`Not every row of ${quoted(table.name)} was compared. Report this as a bug.`)
  return result
}
