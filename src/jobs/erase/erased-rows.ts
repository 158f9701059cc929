// Tells which rows of a table go with those that match, and records them all so that they stay out.
import { identifier } from '../../parquet/sql.js'
import type { Column } from '../../schema/column.js'
import { addErasure } from '../../table/erasures.js'
import type { OpenFile } from '../../table/files.js'
import {
  fallbackColumnsOf,
  identityOf,
  liveColumns,
  normalizedHash,
  type RowIdentity,
  shortKeyOf,
  timeColumns,
  timeSql,
  valuesHash,
} from '../../table/identity.js'
import type { Table } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'
import { addRecordErasure, idHashIn } from './backfill.js'
import type { Filter } from './filter.js'
import { Matches, type RowFacts, type Search } from './matches.js'

/** The matches among a table's rows, its superseded rows, and those that only its earlier versions have. */
interface Found {
  matches: Matches
  superseded?: Matches
  retained: Matches
}

/** The SQL for the value of a column in a file. An old file has the names and types of its time. */
const valuesIn =
  (file: OpenFile) =>
  (column: Column): string => {
    const own =
      file.columns.find(({ number }) => number !== undefined && number === column.number) ??
      file.columns.find(({ name }) => name === column.name)
    const cell = identifier((own ?? column).name)
    return !own || own.type === column.type ? cell : `TRY_CAST(${cell} AS ${column.type})`
  }

export class ErasedRows {
  private readonly identity: RowIdentity
  private readonly fallbackColumns?: Column[]
  /** The columns that tell an old version which matches from the other versions of its row, if there are such. */
  private readonly versionColumns?: Column[]
  /** A table of DuckDB with the `hash` and `fallback` of the rows that go in all their versions. */
  private readonly gone: string

  /** `compared` are the columns of the condition, if the table has them all. */
  constructor(
    private readonly table: Table,
    compared: Column[] | undefined,
    readonly found: Found,
  ) {
    this.identity = identityOf(table)
    this.gone = `${found.matches.name}_gone`
    const [{ columns }, live] = [this.identity, liveColumns(table)]
    if (columns.length === 0) return
    this.fallbackColumns = fallbackColumnsOf(columns, live)
    if (compared?.every(column => live.includes(column)))
      this.versionColumns = live.filter(column => columns.includes(column) || compared.includes(column))
  }

  get all(): Matches[] {
    const { matches, superseded = [], retained } = this.found
    return [matches, superseded, retained].flat()
  }

  /** Finds the rows, and says whether any file has the columns of the condition. */
  async search(filter: Filter, onFile: Search['onFile']): Promise<boolean> {
    const [{ matches, superseded, retained }, { identity }] = [this.found, this]
    const facts = (file: OpenFile): RowFacts => this.factsOf(file)
    const searched = [
      await matches.search(filter, facts, onFile),
      await superseded?.search(filter, facts),
      await retained.search(filter, facts),
    ]
    await this.noteGone()
    const { kind } = this.table.descriptor!
    if (kind === 'dataset' && identity.hash && (await retained.count()) > 0) await this.addLostEvents()
    if (kind === 'archive' && identity.hasKey && (await matches.count()) > 0) await this.addVersions()
    return searched.includes(true)
  }

  /** Adds the rows that go from another table with the same key. */
  async addRowsOf(other: ErasedRows): Promise<void> {
    const [own, theirs, { engine, name }] = [this.identity, other.identity, this.found.matches]
    if (!own.hasKey || !theirs.hasKey || own.columns.length !== theirs.columns.length) return
    if (!(await this.hasAny(`FROM ${other.gone}`))) return
    for (const matches of this.all) await this.addRows(matches, other.gone)
    await engine.run(`INSERT INTO ${this.gone} SELECT DISTINCT hash, fallback FROM ${name}
      WHERE hash IN (SELECT hash FROM ${other.gone}) AND hash NOT IN (SELECT hash FROM ${this.gone})`)
  }

  async record(transaction: Transaction): Promise<void> {
    const { kind } = this.table.descriptor!
    if (kind === 'backfill') await addRecordErasure(transaction, this.found.matches, this.found.retained)
    // no source feeds the superseded rows, so none can come back there
    else if (kind !== 'superseded') await this.addErasures(transaction)
  }

  /** Takes the hashes that the matches have now. */
  async noteGone(): Promise<void> {
    const { engine, name } = this.found.matches
    await engine.run(
      `CREATE OR REPLACE TABLE ${this.gone} AS SELECT DISTINCT hash, fallback FROM ${name} WHERE hash IS NOT NULL`,
    )
  }

  /** Adds the events that only old files have, as after a lost commit, since the source would bring them again. */
  private async addLostEvents(): Promise<void> {
    const [{ matches, retained }, { gone }] = [this.found, this]
    const present = await Matches.open(this.table.runtime, matches.files, this.table.schema)
    await this.addRows(present, retained.name)
    await matches.engine.run(`INSERT INTO ${gone} SELECT DISTINCT hash, fallback FROM ${retained.name}
      WHERE hash IS NOT NULL AND hash NOT IN (SELECT hash FROM ${present.name} WHERE hash IS NOT NULL)`)
  }

  /** Adds all versions of each row of an archive whose latest version matches. An earlier one that matches goes alone. */
  private async addVersions(): Promise<void> {
    const [{ matches, superseded }, { gone }] = [this.found, this]
    const { engine, name } = matches
    const versions = await Matches.open(this.table.runtime, matches.files, this.table.schema)
    await this.addRows(versions, gone)
    // an undated version comes before any with a time
    await engine.run(`CREATE OR REPLACE TABLE ${gone} AS SELECT hash, arg_max(fallback, coalesce(time, '-infinity')) AS fallback FROM ${name} GROUP BY hash
      HAVING max(time) IS NOT DISTINCT FROM (SELECT max(time) FROM ${versions.name} each WHERE each.hash = ${name}.hash)`)
    await engine.run(`INSERT INTO ${name} FROM ${versions.name} WHERE hash IN (SELECT hash FROM ${gone})`)
    if (superseded) await this.addRows(superseded, gone)
  }

  /** Adds to some matches the rows whose hashes a table of DuckDB has. */
  private async addRows(matches: Matches, hashes: string): Promise<void> {
    const facts = (file: OpenFile): RowFacts => this.factsOf(file)
    await matches.add(file => `${facts(file).hash} IN (SELECT hash FROM ${hashes})`, facts)
  }

  private factsOf(file: OpenFile): RowFacts {
    const { table, identity, fallbackColumns, versionColumns } = this
    if (table.descriptor!.kind === 'backfill') return { hash: idHashIn(file) }
    if (!fallbackColumns) return { hash: file.footer && identity.hash }
    const valueOf = valuesIn(file)
    return {
      hash: valuesHash(identity.columns, valueOf),
      fallback: normalizedHash(fallbackColumns, valueOf),
      version: versionColumns && valuesHash(versionColumns, valueOf),
      time: timeSql(timeColumns(table), valueOf),
    }
  }

  /**
   * An old version stays out too, by its key and the values that matched. The source may still have it, since a row's
   * time can move back, or may get it again from a backup.
   */
  private async addErasures(transaction: Transaction): Promise<void> {
    const { identity, fallbackColumns, versionColumns, gone } = this
    if (await this.hasAny(`FROM ${gone}`)) {
      await addErasure(transaction, `FROM ${gone}`, { columns: identity.columns, fallbackColumns })
      await this.addShortKeys(transaction)
    }
    if (!versionColumns) return
    const all = this.all.map(({ name }) => `FROM ${name}`)
    const versions = `SELECT DISTINCT version AS hash FROM (${all.join(' UNION ALL ')}) old WHERE old.hash NOT IN (SELECT hash FROM ${gone})`
    if (await this.hasAny(versions))
      await addErasure(transaction, versions, { columns: versionColumns, isOfOldVersions: true })
  }

  /** Lets later exports know a row that has moved to another partition, unless a row that stays has its short key too. */
  private async addShortKeys(transaction: Transaction): Promise<void> {
    const { table, identity, gone } = this
    const columns = shortKeyOf(table)
    if (!columns) return
    const short = (file: OpenFile): string => valuesHash(columns, valuesIn(file))
    const facts = (file: OpenFile): RowFacts => ({
      hash: valuesHash(identity.columns, valuesIn(file)),
      version: short(file),
    })
    const alike = await Matches.open(table.runtime, this.found.matches.files, table.schema)
    await alike.add(file => `${facts(file).hash} IN (SELECT hash FROM ${gone})`, facts)
    await alike.add(file => `${short(file)} IN (SELECT version FROM ${alike.name})`, facts)
    const unique = `SELECT version AS hash FROM ${alike.name} each GROUP BY version HAVING bool_and(each.hash IN (SELECT hash FROM ${gone}))`
    if (await this.hasAny(unique))
      await addErasure(transaction, unique, { columns, isOutdated: true, isOfShortKey: true })
  }

  private async hasAny(select: string): Promise<boolean> {
    return (await this.found.matches.engine.firstRow(['true'], `FROM (${select})`))[0] !== undefined
  }
}
