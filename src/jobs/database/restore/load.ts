// Some staged rows that fill the same columns of one table: which of them it lacks, their COPY, and the proof of that.
import { Bitmap } from '../../../common/bitmap.js'
import { ExportError, quoted } from '../../../common/errors.js'
import { formatCount, MIB } from '../../../common/units.js'
import type { Engine } from '../../../parquet/engine.js'
import { identifier, readParquet } from '../../../parquet/sql.js'
import { pgLiteral } from '../../../sources/postgres/connection.js'
import { allOf, primaryKey, type TableInfo } from '../../../sources/postgres/describe.js'
import type { Insert } from '../../../sources/postgres/restore.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { overTable, RowQueries, type Rows } from '../../../stored/digest/table-rows.js'
import { readLines } from '../../../stored/lines.js'
import { PLACE } from '../../../table/files.js'
import { timeColumns } from '../../../table/identity.js'
import { type Candidates, PLACES, type ChosenRows } from './candidates.js'
import type { Pair } from './columns.js'
import { lineOf, textOf } from './copy-text.js'

/** The table is asked for up to this many values by name, and for a range of any more. */
const MOST_LISTED = 10_000
/** The types whose order is the same in DuckDB. */
const ORDERED = /^(int[248]|date|timestamp|timestamptz|uuid)$/
const SLICE_BYTES = 16 * MIB
const SLICE_ROWS = 120_000
const NEWLINE = 10

/** What the loads of one table share. */
export interface Context {
  engine: Engine
  session: Session
  candidates: Candidates
  table: TableInfo
  moneyPoint: string
}

/** The table's primary key among some columns, or nothing if they lack a part of it. */
export function keyAmong(table: TableInfo, pairs: Pair[]): Pair[] {
  const key = pairs.filter(({ target }) => target.inPrimaryKey)
  return key.length === primaryKey(table.columns).length ? key : []
}

let serial = 0

export class Load {
  /** How many of its rows the table lacks, and how many it has. */
  rows: number = 0
  skipped: number = 0
  /** A condition that the table's rows meet if they may be among these. */
  scope?: string
  /** Names its tables in DuckDB. */
  private readonly name: string = `load${++serial}`
  private readonly key: Pair[]
  private readonly queries: RowQueries

  /** `filter` is the condition for its rows among the staged ones. */
  constructor(
    readonly context: Context,
    readonly pairs: Pair[],
    private readonly staged: ChosenRows[],
    private readonly filter: string = 'true',
  ) {
    this.key = keyAmong(context.table, pairs)
    this.queries = new RowQueries(
      pairs.map(({ stored }) => stored),
      this.key.map(({ stored }) => stored.column),
      [],
    )
  }

  /** What follows FROM for the rows that the table lacks, among those of some staged files. */
  lacking(staged: ChosenRows[] = this.staged, range: string = 'true'): string {
    const all = `(FROM ${readParquet(staged.map(({ file }) => file))} WHERE (${this.filter}) AND ${range})`
    return this.skipped > 0 ? `(FROM ${all} ANTI JOIN ${this.name}_there USING (${PLACES}))` : all
  }

  /**
   * Finds the rows that the table has already. `mayBeThere` is the condition for the rows without a key that an equal row
   * stands for. It fails if the table has one of their keys with other values.
   */
  async match(mayBeThere: string): Promise<void> {
    const { name, queries, key } = this
    const { engine, table } = this.context
    const own = queries.ofCells(this.lacking(), undefined, [PLACES])
    const all =
      await engine.run(`CREATE TABLE ${name} (id BIGINT, content BIGINT, ${Object.values(PLACE).map(each => `${each} INTEGER`)});
      INSERT INTO ${name} SELECT ${this.digests(own)}, ${PLACES} FROM ${own.from}`)
    this.rows = all
    if (all === 0) return
    this.scope = await this.findScope()
    if (key.length === 0 && mayBeThere === 'false') return
    if ((await this.readTable(this.scope, `SEMI JOIN (SELECT id FROM ${name}) USING (id)`)) === 0) return
    const [conflicts, content] = await engine.firstRow(
      ['count(*)', 'min(content)'],
      `FROM ${name} SEMI JOIN ${name}_found USING (id) ANTI JOIN ${name}_found USING (content)`,
    )
    if (conflicts !== '0')
      throw new ExportError(
        `${quoted(labelOf(table))} has ${formatCount(Number(conflicts), 'key')} of these rows with other values, such as ${await this.nameOf(content!)}. Nothing was restored. Leave those out with --where, or load another table with --into.`,
      )
    await engine.run(`CREATE TABLE ${name}_there AS SELECT ${PLACES} FROM (FROM ${name} WHERE ${key.length > 0 ? 'true' : mayBeThere})
        JOIN (SELECT content, count(*) AS copies FROM ${name}_found GROUP BY content) USING (content)
        QUALIFY row_number() OVER (PARTITION BY content) <= copies`)
    this.skipped = await engine.run(`DELETE FROM ${name} WHERE (${PLACES}) IN (SELECT (${PLACES}) FROM ${name}_there)`)
    this.rows = all - this.skipped
  }

  /** The insert of the rows that the table lacks. */
  insert(onRows: (rows: number) => void): Insert {
    const { candidates, table, moneyPoint } = this.context
    const line = lineOf(this.pairs, moneyPoint)
    const selects = this.staged.flatMap(staged => {
      const step = Math.ceil(Math.min(SLICE_BYTES / staged.rowBytes, SLICE_ROWS))
      return Array.from({ length: Math.ceil(staged.rows / step) }, (_, index) => {
        const range = `file_row_number >= ${index * step} AND file_row_number < ${(index + 1) * step}`
        return `SELECT ${line} FROM ${this.lacking([staged], range)}`
      })
    })
    const send: Insert['send'] = write =>
      readLines(
        candidates.table.runtime,
        selects,
        async ({ bytes, length }) => {
          const lines = Buffer.copyBytesFrom(bytes, 0, length)
          await write(lines)
          let rows = 0
          for (let at = 0; at < length; rows++) at = lines.indexOf(NEWLINE, at) + 1
          onRows(rows)
          return true
        },
        'grouping',
      )
    return { table, columns: this.pairs.map(({ target }) => target), send }
  }

  /** Fails unless the table's rows that meet a condition include the inserted ones, each as it is stored. */
  async prove(table: TableInfo, where: string | undefined): Promise<void> {
    const { name } = this
    const { engine } = this.context
    await this.readTable(allOf(this.scope, where), '', table)
    const totals = (from: string): Promise<unknown> =>
      engine.firstRow(['count(*)', 'sum(content)'], `FROM ${from}`).then(String)
    if ((await totals(name)) === (await totals(`${name}_found`))) return
    const [count, content] = await engine.firstRow(
      ['count(*)', 'min(content)'],
      `FROM (SELECT content FROM ${name} EXCEPT ALL SELECT content FROM ${name}_found)`,
    )
    if (count !== '0')
      throw new ExportError(
        `${quoted(labelOf(table))} would not hold ${formatCount(Number(count), 'row')} as stored, such as ${await this.nameOf(content!)}. Nothing was restored. A trigger or another type of a column may be the cause. Load another table with --into, which may have that column as text.`,
      )
  }

  /** The inserted rows that meet a condition on their place, as positions by the paths of their files. */
  async addPlaces(all: Map<string, Bitmap>, where: string): Promise<void> {
    const { engine, candidates } = this.context
    const [numbers, positions] = await engine.integers(`SELECT ${PLACES} FROM ${this.name} WHERE ${where}`)
    for (let index = 0; index < numbers.length; index++) {
      const { path, rows } = candidates.files[numbers[index]]
      ;(all.get(path) ?? all.set(path, new Bitmap(rows)).get(path)!).add(positions[index])
    }
  }

  private digests(rows: Rows): string {
    return `${this.queries.idOf(rows)} AS id, ${this.queries.contentOf(rows)} AS content`
  }

  /** Takes the digests of the table's rows, and returns their number. `join` may leave some out. */
  private async readTable(
    where: string | undefined,
    join: string,
    table: TableInfo = this.context.table,
  ): Promise<number> {
    const { engine, session } = this.context
    // only the leader sees what its transaction has written
    const live = { session, table, columns: this.pairs.map(({ target }) => target), where, inOneQuery: true }
    return overTable(engine, live, this.queries, rows =>
      engine.run(`CREATE OR REPLACE TABLE ${this.name}_found (id BIGINT, content BIGINT);
        INSERT INTO ${this.name}_found FROM (SELECT ${this.digests(rows)} FROM ${rows.from}) ${join}`),
    )
  }

  /** It goes by the key or, without one, by the time. A column whose type has changed tells nothing. */
  private async findScope(): Promise<string | undefined> {
    const { engine, candidates, moneyPoint } = this.context
    const times = timeColumns(candidates.table)
    const pairs = this.key.length > 0 ? this.key : this.pairs.filter(({ stored }) => times.includes(stored.column))
    const conditions = []
    for (const pair of pairs) {
      const { stored, target } = pair
      const { name, sourceType, chosen, readAs } = stored.column
      const isListed = this.rows <= MOST_LISTED
      if (chosen || readAs || sourceType !== target.declared || target.base.isArray) continue
      if (!isListed && (!ORDERED.test(target.base.name) || stored.type === 'VARCHAR')) continue
      const [cell, column] = [identifier(name), identifier(target.name)]
      const values = isListed ? `DISTINCT ${cell}` : `unnest([min(${cell}), max(${cell})]) AS ${cell}`
      const [texts] = await engine.columns(
        `SELECT ${textOf(pair, moneyPoint)} FROM (SELECT ${values} FROM ${this.lacking()})`,
        0,
      )
      const literals = texts.map(text => (text === null ? 'NULL' : pgLiteral(text as string)))
      const test = isListed ? `IN (${literals})` : `BETWEEN ${literals.join(' AND ')}`
      if (target.base.name !== 'money')
        conditions.push(`${column} ${test}${target.notNull ? '' : ` OR ${column} IS NULL`}`)
    }
    return allOf(...conditions)
  }

  private async nameOf(content: string): Promise<string> {
    const { queries } = this
    const mark = { id: '0', content, place: '0' }
    return (await queries.find(this.context.engine, queries.ofCells(this.lacking()), mark))!.name
  }
}
