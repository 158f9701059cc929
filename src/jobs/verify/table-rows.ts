// The two sides of a comparison of rows, as queries with the same columns.
import { ExportError, quoted } from '../../common/errors.js'
import type { Engine } from '../../parquet/engine.js'
import { identifier } from '../../parquet/sql.js'
import type { Column } from '../../schema/column.js'
import { printed } from '../../schema/print.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { planChunks } from '../../sources/postgres/chunks.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { readTable } from '../../sources/postgres/read.js'
import type { Session } from '../../sources/postgres/session.js'
import { textPlan } from '../../sources/postgres/types.js'
import { timeSql } from '../../table/identity.js'
import type { RowMark, Side } from './comparison.js'
import type { ShownRow } from './report.js'
import type { ComparedColumn } from './row-values.js'

const FETCH_ROWS = 20_000

/** The columns that are compared. In a query on either side, the one at place 0 is `v0`, made from `c0`. */
export class RowQueries {
  constructor(
    readonly compared: ComparedColumn[],
    /** The columns that tell rows apart, and those that date them. */
    readonly identity: Column[],
    private readonly times: Column[],
    private readonly range: TimeRange,
  ) {}

  readonly valueOf = (column: Column): string => `v${this.compared.findIndex(each => each.column === column)}`

  /** The rows of stored files. */
  ofCells(from: string): string {
    const list = this.compared.map((each, index) => `${identifier(each.column.name)} AS c${index}`)
    return this.withValues(`FROM (SELECT ${list.join(', ') || 'NULL'} FROM ${from})`, (each, cell) =>
      each.fromCell(cell),
    )
  }

  /** The rows of a feed of texts. */
  ofTexts(from: string): string {
    return this.withValues(from, (each, text) => each.fromSource(text))
  }

  /** The query for the digests of some rows. A single whole number as key gives them an order. */
  digests(rows: string, side: Side | string): string {
    const time = timeSql(this.times, this.valueOf)
    const place = /INT/.test(this.identity[0]?.type ?? '')
      ? `TRY_CAST(${this.valueOf(this.identity[0])} AS BIGINT)`
      : 'NULL'
    return `SELECT ${side}, ${this.id}, ${this.content}, coalesce(${place}, 0), ${time ? `epoch_us(${time})` : 'NULL'} FROM ${rows}`
  }

  /** The row with a mark among some rows, if it is there. */
  async find(engine: Engine, rows: string, { content }: RowMark): Promise<ShownRow | undefined> {
    const { compared, identity } = this
    const list = compared.flatMap((each, index) => [
      `coalesce(${printed(`v${index}`, each.type)}, c${index}::VARCHAR)`,
      `hash(${each.hashed(`v${index}`, `c${index}`)})`,
    ])
    // the aggregate reads every row, so that a feed is left empty
    const found = await engine.firstRow(
      ['count(*)', ...list.map(each => `first(${each})`)],
      `FROM ${rows} WHERE ${this.content} = ${content}`,
    )
    if (found.shift() === '0') return undefined
    const values = compared.map(({ column, type }, index) => {
      const text = found[index * 2]
      return {
        key: column.name,
        digest: found[index * 2 + 1]!,
        text: text === undefined ? 'NULL' : type === 'VARCHAR' ? JSON.stringify(text) : text,
      }
    })
    const named =
      identity.length > 0 ? values.filter(({ key }) => identity.some(({ name }) => name === key)) : values.slice(0, 4)
    const name = `the row with ${named.map(({ key, text }) => `${key} = ${text.slice(0, 80)}`).join(', ')}`
    return { name, hasId: identity.length > 0, values }
  }

  private get content(): string {
    return this.hashOf(this.compared)
  }

  private get id(): string {
    return this.identity.length > 0
      ? this.hashOf(this.compared.filter(({ column }) => this.identity.includes(column)))
      : this.content
  }

  /** DuckDB mixes a hash with the next only lightly, so each column's is hashed again. */
  private hashOf(columns: ComparedColumn[]): string {
    const parts = columns.map(
      each => `hash(${each.hashed(this.valueOf(each.column), this.valueOf(each.column).replace('v', 'c'))})`,
    )
    return `(hash(${parts.join(', ') || 0}) >> 1)::BIGINT`
  }

  private withValues(from: string, convert: (each: ComparedColumn, original: string) => string): string {
    const { range, times } = this
    const values = this.compared.map((each, index) => `, ${convert(each, `c${index}`)} AS v${index}`)
    const rows = `(SELECT *${values.join('')} ${from})`
    if (!range.isBounded || times.length === 0) return rows
    const ms = `epoch_us(${timeSql(times, this.valueOf)}) / 1000`
    return `(FROM ${rows} WHERE ${ms} >= '${range.startMs}'::DOUBLE AND ${ms} < '${range.endMs}'::DOUBLE)`
  }
}

/** A table in a session's snapshot, with its column for each that is compared. */
export interface LiveTable {
  session: Session
  table: TableInfo
  columns: SourceColumn[]
  where?: string
}

/** Runs a query on a table's rows as PostgreSQL prints them. */
export async function overTable<T>(
  engine: Engine,
  { session, table, columns, where }: LiveTable,
  queries: RowQueries,
  query: (rows: string) => Promise<T>,
  onRows?: (rows: number) => void,
): Promise<T> {
  const { feed, done } = readTable(session, {
    table,
    where,
    columns: columns.map((source, index) =>
      textPlan(session, source, queries.compared[index].type, Boolean(queries.compared[index].column.chosen)),
    ),
    chunks: await planChunks(session, table, undefined, undefined, where),
    fetchSize: FETCH_ROWS,
    onBatch: ({ rows }) => onRows?.(rows),
  })
  const result = await feed.read(engine, from => query(queries.ofTexts(from)))
  await done
  if (await feed.hasRows())
    throw new ExportError(`Not every row of ${quoted(table.name)} was compared. Report this as a bug.`)
  return result
}
