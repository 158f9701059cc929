// One archive in a purge: what it can give back of its table, and the proof that it has a row.
import { ALL_TIME, END_MS, FIRST_MS } from '../../../common/spans.js'
import type { Engine } from '../../../parquet/engine.js'
import { sourceNameOf } from '../../../schema/column.js'
import type { SourceColumn, TableInfo } from '../../../sources/postgres/describe.js'
import { addressAt } from '../../../sources/postgres/purge/addresses.js'
import type { PendingCommit } from '../../../sources/postgres/commit-outcome.js'
import { ctidPlan, type Heap } from '../../../sources/postgres/purge/rows.js'
import type { Session } from '../../../sources/postgres/session.js'
import type { PairedColumns } from '../../../stored/digest/paired-columns.js'
import { overTable, RowQueries } from '../../../stored/digest/table-rows.js'
import type { Stored } from '../../../stored/find.js'
import { type Erasure, isErased } from '../../../table/erasures.js'
import { timeColumns } from '../../../table/identity.js'
import { isPurged } from '../../../table/names.js'
import type { LogEntry, PurgeLog } from '../../../table/purge-log.js'
import { Copies, type Copy, copyAt } from './copies.js'

/** Takes the rows of the database that have been compared. A row's copy, if it has one, has been spent. */
export interface ProvedRows {
  isWanted(address: number): boolean
  add(address: number, copy: Copy | undefined, isErased: boolean): void
}

/** What a row of the query that pairs a batch with its copies stands for. They sort in this order. */
const enum Kind {
  copy,
  row,
  erasedRow,
}

export class Archive {
  readonly copies: Copies
  /** The table's columns that the archive's files go by. */
  readonly times: SourceColumn[]
  /** Absent in a dry run. */
  log?: PurgeLog<PendingCommit>
  erasures: Erasure[] = []
  private readonly queries: RowQueries

  /** `info` describes the archived table. */
  constructor(
    readonly stored: Stored,
    readonly info: TableInfo,
    private readonly paired: PairedColumns,
    entries: LogEntry[],
    private readonly engine: Engine,
  ) {
    const columns = paired.compared.map(({ column }) => column)
    const times = timeColumns(stored.table!).filter(column => columns.includes(column))
    this.times = times.map(column => paired.sources.find(({ name }) => name === sourceNameOf(column))!)
    this.queries = new RowQueries(paired.compared, [], times)
    this.copies = new Copies(stored.table!, stored.files, entries, this.queries, engine)
  }

  /** The files that prove no row and that sync leaves as they are. It refills a table without a time column. */
  get unusableFiles(): string[] {
    const { table, files, missing } = this.stored
    const foreign = files.flatMap(({ path }) => (table!.file(path)?.foreign ? path : []))
    const removed = table!.descriptor!.time.length > 0 ? missing.filter(path => !isPurged({ path })) : []
    return [...removed, ...foreign].map(path => table!.locate(path))
  }

  /** Compares the rows that meet a condition with their copies, as the session's transaction sees them. */
  async prove(session: Session, heap: Heap, where: string, proved: ProvedRows): Promise<void> {
    const { engine, queries, copies } = this
    const live = {
      session,
      table: heap.rows,
      columns: this.paired.sources,
      where,
      inOneQuery: true,
      more: [ctidPlan(heap)],
    }
    const [highs, lows, kinds, firsts, seconds] = await overTable(engine, live, queries, rows =>
      engine.integers(`WITH live AS MATERIALIZED (
          SELECT coalesce(${queries.time}, 0) AS time, ${queries.contentOf(rows)} AS content, ${this.isErased} AS erased,
            ('0x' || hex(c${queries.compared.length}))::BIGINT AS ctid FROM ${rows.from})
        SELECT (content >> 32)::INTEGER, ((content & 4294967295) - 2147483648)::INTEGER, kind::INTEGER, first, second FROM (
          SELECT content, ${Kind.copy} AS kind, file AS first, position AS second FROM ${copies.name} SEMI JOIN live USING (time, content)
          UNION ALL SELECT content, CASE WHEN erased THEN ${Kind.erasedRow} ELSE ${Kind.row} END, (ctid >> 16)::INTEGER, (ctid & 65535)::INTEGER FROM live)
        ORDER BY content, kind`),
    )
    // equal rows lie together, after their copies
    for (let index = 0, next = 0; index < kinds.length; index++) {
      if (highs[index] !== highs[index - 1] || lows[index] !== lows[index - 1]) next = index
      const address = addressAt(firsts[index], seconds[index])
      if (kinds[index] === Kind.copy || !proved.isWanted(address)) continue
      while (kinds[next] === Kind.copy && copies.isSpent(copyAt(firsts[next], seconds[next]))) next++
      const copy = kinds[next] === Kind.copy ? copyAt(firsts[next], seconds[next]) : undefined
      if (copy !== undefined) copies.spend(copy)
      proved.add(address, copy, kinds[index] === Kind.erasedRow)
    }
  }

  /** Takes the digests of all of a table's rows, in the session's snapshot, for `proveAll`. */
  async digestAll(session: Session, table: TableInfo): Promise<void> {
    const { engine, queries } = this
    const live = { session, table, columns: this.paired.sources }
    await overTable(engine, live, queries, rows =>
      engine.run(`CREATE OR REPLACE TABLE whole AS
          SELECT ${queries.time} AS time, ${queries.contentOf(rows)} AS content, ${this.isErased} AS erased FROM ${rows.from}`),
    )
  }

  /** A copy for each of those rows, or nothing if one has none. With `takesErased` an erased row needs none. */
  async proveAll(takesErased: boolean): Promise<(() => Iterable<Copy>) | undefined> {
    const { engine, copies } = this
    const wanted = `FROM whole${takesErased ? ' WHERE NOT erased' : ''}`
    const totals = ['count(*)', 'count(time)', 'min(time) // 1000 - 1', 'max(time) // 1000 + 1']
    const [rows, dated, start, end] = (await engine.firstRow(totals, wanted)).map(Number)
    if (rows === 0) return () => []
    await copies.load(dated < rows || start < FIRST_MS || end > END_MS ? ALL_TIME : { start, end })
    const candidates = `FROM ${copies.name}${dated < rows ? '' : ` WHERE time BETWEEN ${start}000 AND ${end}000`}`
    const location = 'file::BIGINT << 32 | position'
    const [files, words, lowBits, highBits] = await engine.integers(`
      WITH groups AS MATERIALIZED (
        SELECT content, count(*) - count(location) AS rows, min(location) AS location
        FROM (SELECT content, NULL AS location ${wanted} UNION ALL SELECT content, (${location}) ${candidates}) GROUP BY content HAVING rows > 0),
      chosen AS (
        SELECT location FROM groups WHERE rows = 1 AND location IS NOT NULL
        UNION ALL SELECT (${location}) FROM (${candidates}) JOIN (SELECT content, rows FROM groups WHERE rows > 1) USING (content)
          QUALIFY row_number() OVER (PARTITION BY content) <= rows)
      SELECT (word >> 27)::INTEGER, (word & 134217727)::INTEGER, (bits & 65535)::INTEGER, (bits >> 16)::INTEGER
      FROM (SELECT location >> 5 AS word, bit_or(1::BIGINT << (location & 31)) AS bits FROM chosen GROUP BY word)`)
    await engine.run('DROP TABLE whole')
    const chosen = function* (): Iterable<Copy> {
      for (let index = 0; index < files.length; index++)
        for (let bits = lowBits[index] | (highBits[index] << 16); bits !== 0; bits &= bits - 1)
          yield copyAt(files[index], words[index] * 32 + 31 - Math.clz32(bits & -bits))
    }
    let unspent = 0
    for (const copy of chosen()) unspent += Number(!copies.isSpent(copy))
    return unspent === rows ? chosen : undefined
  }

  private get isErased(): string {
    const { queries } = this
    return isErased(
      this.erasures,
      queries.compared.map(({ column }) => column),
      queries.valueOf,
    )
  }
}
