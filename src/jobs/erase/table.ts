// Takes rows out of a table, and keeps them from coming back.
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { identifier } from '../../parquet/sql.js'
import type { StagedRows } from '../../run/files.js'
import type { Column } from '../../schema/column.js'
import { keyOf } from '../../schema/redactions.js'
import { joinKey, parentOf } from '../../store/store.js'
import type { Stored } from '../../stored/find.js'
import { applyEdits } from '../../table/edits.js'
import { addErasure } from '../../table/erasures.js'
import { IDS_FOLDER, withIdsOf } from '../../table/event-ids.js'
import { removeFromIdFiles } from '../../table/event-removal.js'
import { type OpenFile, openFiles } from '../../table/files.js'
import type { History } from '../../table/formats/format.js'
import {
  EVENT_HASH,
  identityOf,
  liveColumns,
  normalizedHash,
  type RowIdentity,
  shortKeyOf,
  timeColumns,
  timeSql,
  valuesHash,
  fallbackColumnsOf,
} from '../../table/identity.js'
import { supersededFolderOf } from '../../table/layouts.js'
import { removeOldVersions } from '../../table/old-versions.js'
import { openSupersededIfAny, openTable } from '../../table/open.js'
import { isOriginal } from '../../table/siblings.js'
import { isOfEvents, Key, type TableKind } from '../../table/state/entries.js'
import type { Table, TableView } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import { addRecordErasure, idHashIn } from './backfill.js'
import type { Condition } from './condition.js'
import { emptiedDataKeys } from './data-keys.js'
import { Filter } from './filter.js'
import { Matches, ROW, type RowFacts, type Search, type Target } from './matches.js'

/** Files that the table does not record are searched too, since a reader takes their rows. */
async function matchesIn(table: Table, schema: Column[] = table.schema): Promise<Matches> {
  const { intact, damaged, unknown } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  return Matches.open(table.runtime, await openFiles(table.runtime, [...intact, ...unknown], table), schema)
}

async function removeMatches(transaction: Transaction, matches: Matches): Promise<StagedRows[]> {
  const staged = await mapSettled(await matches.byFile(), 2, each =>
    transaction.rewrite([each.file], async ([path]) => matches.remaining(each, path)),
  )
  for (const name of transaction.table.causes().keys()) transaction.set(Key.cause + name, null)
  transaction.forgetsHistory = true
  return staged.filter(file => file !== undefined)
}

/** Gives each match the hash of its event from the files of ids, and takes those ids out. */
async function removeIds(transaction: Transaction, matches: Matches): Promise<void> {
  const { table } = transaction
  const { engine, name } = matches
  for (const { number, file } of await matches.byFile()) {
    // the ids of a reordered file cannot be matched to its rows, so they stay, and that stops a repeat too
    if (file.recorded!.isReordered) continue
    await withIdsOf(table, [file], select =>
      engine.run(`UPDATE ${name} SET hash = ${EVENT_HASH} FROM (SELECT *, row_number() OVER () AS ${ROW} FROM (${select}))
        WHERE file = ${number} AND place = ${ROW}`),
    )
  }
  const keys = (await table.runtime.store.list(table.keyOf(IDS_FOLDER), 'shallow')).map(({ key }) => key)
  await removeFromIdFiles(transaction, keys, `SELECT hash FROM ${name} WHERE hash IS NOT NULL`, engine)
}

/**
 * Fails if an archive's folder has been renamed without its superseded rows, whose old versions would stay. They show as
 * superseded rows without an archive. `searched` are the outputs that are erased from anyway.
 */
export async function checkNoneLeftBehind(archive: TableView, searched: Stored[]): Promise<void> {
  if (isOriginal(archive)) return
  const [{ store }, { folder }] = [archive.runtime, archive]
  const own = supersededFolderOf(folder)
  const [names, archives] = await Promise.all([store.folders(posix.dirname(own)), store.folders(parentOf(folder))])
  if (names.includes(posix.basename(own))) return
  const orphan = names
    .filter(name => !archives.includes(name))
    .map(name => joinKey(posix.dirname(own), name))
    .find(each => !searched.some(({ table }) => table?.folder === each))
  if (orphan && (await store.list(orphan, 'shallow')).length > 0)
    throw new ExportError(
      `${store.locate(orphan)} may hold old versions of the rows of ${store.locate(folder)}, so nothing was erased there. Rename it to ${store.locate(own)}, or erase from the folder that holds both.`,
    )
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

/** A table with the rows that are to go: those that match, and the other versions of those rows. */
export class TableTarget implements Target {
  lacking?: string[]
  superseded?: Matches
  retained?: Matches
  private readonly identity: RowIdentity
  private readonly fallbackColumns?: Column[]
  /** The columns that tell an old version which matches from the other versions of its row, if there are such. */
  private versionColumns?: Column[]
  /** A table of DuckDB with the `hash` and `fallback` of the rows that go in all their versions. */
  private readonly gone: string

  private constructor(
    private readonly table: Table,
    readonly matches: Matches,
    private readonly history: History,
    private readonly condition: Condition,
    private readonly supersededTable?: Table,
  ) {
    this.identity = identityOf(table)
    const { columns } = this.identity
    this.fallbackColumns = columns.length > 0 ? fallbackColumnsOf(columns, liveColumns(table)) : undefined
    this.gone = `${matches.name}_gone`
  }

  /** `successors` are the columns that the same table of the database has in a later folder. */
  static async search(
    { kind, table: view, place }: Stored,
    successors: Column[],
    search: Search,
  ): Promise<TableTarget> {
    const table = await openTable(search.runtime, view!.folder, { kind: kind as TableKind })
    const { schema, settings, formerNames, descriptor } = table
    // an erasure is recorded under the output's key
    if (settings.redactions?.key) keyOf(settings.redactions.key, place)
    const target = new TableTarget(
      table,
      await matchesIn(table),
      await table.history(),
      search.condition,
      await openSupersededIfAny(table),
    )
    const searched = {
      place,
      schema,
      settings,
      formerNames,
      successors,
      isOfEvents: isOfEvents(kind),
      partitions: descriptor!.partitions,
    }
    await target.find(new Filter(target.matches.engine, search, searched), search.onFile)
    return target
  }

  /** Adds the rows that go from another table with the same key. */
  async addRowsOf(other: TableTarget): Promise<void> {
    const [own, theirs] = [this.identity, other.identity]
    if (!own.hasKey || !theirs.hasKey || own.columns.length !== theirs.columns.length) return
    if (!(await this.hasAny(`FROM ${other.gone}`))) return
    for (const matches of [this.matches, this.superseded ?? [], this.retained ?? []].flat())
      await this.addRows(matches, other.gone)
    await this.matches.engine.run(`INSERT INTO ${this.gone} SELECT DISTINCT hash, fallback FROM ${this.matches.name}
      WHERE hash IN (SELECT hash FROM ${other.gone}) AND hash NOT IN (SELECT hash FROM ${this.gone})`)
  }

  async erase(): Promise<{ files: StagedRows[]; hasPurged: boolean }> {
    const { table, matches, condition } = this
    const emptied = isOfEvents(table.descriptor!.kind) ? await emptiedDataKeys(matches, table.schema, condition) : []
    const erased = await this.eraseRows()
    if (emptied.length === 0) return erased
    await Transaction.run(table, transaction =>
      applyEdits(
        transaction,
        emptied.map(column => ({ column, changes: 'false' })),
      ),
    )
    return { ...erased, hasPurged: table.retainsOldFiles }
  }

  async losesHistory(): Promise<boolean> {
    return this.table.retainsOldFiles && (await this.needsCommit())
  }

  async removeOldVersions(): Promise<void> {
    await removeOldVersions(this.table)
  }

  private async needsCommit(): Promise<boolean> {
    const { matches, superseded, retained, history } = this
    const counts = await mapSettled([matches, superseded, retained], 1, async each => (await each?.count()) ?? 0)
    // the bounds of a file that is gone cannot be searched
    return counts.some(Boolean) || history.hasBoundsOfDeletedFiles()
  }

  private async eraseRows(): Promise<{ files: StagedRows[]; hasPurged: boolean }> {
    const { table, matches, superseded, supersededTable } = this
    if (!(await this.needsCommit())) return { files: [], hasPurged: false }
    const [own, other] = [new Transaction(table), supersededTable && new Transaction(supersededTable)]
    const files = await Transaction.runAll(other ? [own, other] : [own], async () => {
      if (table.descriptor!.hasIdFiles && (await matches.count()) > 0)
        await removeIds(own, matches).then(() => this.noteGone())
      if (table.descriptor!.kind === 'backfill') await addRecordErasure(own, matches, this.retained!)
      // no source feeds the superseded rows, so none can come back there
      else if (table.descriptor!.kind !== 'superseded') await this.addErasures(own)
      return [
        ...(await removeMatches(own, matches)),
        ...(await own.rewriteMarked()),
        ...(other ? await removeMatches(other, superseded!) : []),
      ]
    })
    return { files, hasPurged: table.retainsOldFiles }
  }

  private async find(filter: Filter, onFile: Search['onFile']): Promise<void> {
    const { table, matches, history, supersededTable, identity } = this
    const { runtime, schema } = table
    await matches.checkSearchable(filter)
    const { where, columns, lacking } = await filter.on()
    const live = liveColumns(table)
    if (where && identity.columns.length > 0 && columns?.every(column => live.includes(column)))
      this.versionColumns = live.filter(column => identity.columns.includes(column) || columns.includes(column))
    this.superseded = supersededTable && (await matchesIn(supersededTable, schema))
    const marked = matches.files.flatMap(file => (file.deleted ? { ...file, onlyDeleted: true } : []))
    this.retained = await Matches.open(
      runtime,
      [...(await openFiles(runtime, history.files, table)), ...marked],
      schema,
    )
    const facts = (file: OpenFile): RowFacts => this.factsOf(file)
    const found = [
      await matches.search(filter, facts, onFile),
      await this.superseded?.search(filter, facts),
      await this.retained.search(filter, facts),
    ]
    if (!where && !found.includes(true) && !filter.namesFormerColumn) this.lacking = lacking
    await this.noteGone()
    if (table.descriptor!.kind === 'dataset' && identity.hash && (await this.retained.count()) > 0)
      await this.addLostEvents()
    if (table.descriptor!.kind === 'archive' && identity.hasKey && (await matches.count()) > 0) await this.addVersions()
  }

  private async noteGone(): Promise<void> {
    const { engine, name } = this.matches
    await engine.run(
      `CREATE OR REPLACE TABLE ${this.gone} AS SELECT DISTINCT hash, fallback FROM ${name} WHERE hash IS NOT NULL`,
    )
  }

  /** Adds the events that only old files have, as after a lost commit, since the source would bring them again. */
  private async addLostEvents(): Promise<void> {
    const { matches, retained, gone } = this
    const present = await Matches.open(this.table.runtime, matches.files, this.table.schema)
    await this.addRows(present, retained!.name)
    await matches.engine.run(`INSERT INTO ${gone} SELECT DISTINCT hash, fallback FROM ${retained!.name}
      WHERE hash IS NOT NULL AND hash NOT IN (SELECT hash FROM ${present.name} WHERE hash IS NOT NULL)`)
  }

  /** Adds all versions of each row of an archive whose latest version matches. An earlier one that matches goes alone. */
  private async addVersions(): Promise<void> {
    const { matches, gone } = this
    const { engine, name } = matches
    const versions = await Matches.open(this.table.runtime, matches.files, this.table.schema)
    await this.addRows(versions, gone)
    // an undated version comes before any with a time
    await engine.run(`CREATE OR REPLACE TABLE ${gone} AS SELECT hash, arg_max(fallback, coalesce(time, '-infinity')) AS fallback FROM ${name} GROUP BY hash
      HAVING max(time) IS NOT DISTINCT FROM (SELECT max(time) FROM ${versions.name} each WHERE each.hash = ${name}.hash)`)
    await engine.run(`INSERT INTO ${name} FROM ${versions.name} WHERE hash IN (SELECT hash FROM ${gone})`)
    if (this.superseded) await this.addRows(this.superseded, gone)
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
    const { matches, superseded, retained, identity, fallbackColumns, versionColumns, gone } = this
    if (await this.hasAny(`FROM ${gone}`)) {
      await addErasure(transaction, `FROM ${gone}`, { columns: identity.columns, fallbackColumns })
      await this.addShortKeys(transaction)
    }
    if (!versionColumns) return
    const all = [matches, superseded ?? [], retained ?? []].flat().map(({ name }) => `FROM ${name}`)
    const versions = `SELECT DISTINCT version AS hash FROM (${all.join(' UNION ALL ')}) old WHERE old.hash NOT IN (SELECT hash FROM ${gone})`
    if (await this.hasAny(versions))
      await addErasure(transaction, versions, { columns: versionColumns, isOfOldVersions: true })
  }

  /** Lets later exports know a row that has moved to another partition, unless a row that stays has its short key too. */
  private async addShortKeys(transaction: Transaction): Promise<void> {
    const { table, matches, identity, gone } = this
    const columns = shortKeyOf(table)
    if (!columns) return
    const short = (file: OpenFile): string => valuesHash(columns, valuesIn(file))
    const facts = (file: OpenFile): RowFacts => ({
      hash: valuesHash(identity.columns, valuesIn(file)),
      version: short(file),
    })
    const alike = await Matches.open(table.runtime, matches.files, table.schema)
    await alike.add(file => `${facts(file).hash} IN (SELECT hash FROM ${gone})`, facts)
    await alike.add(file => `${short(file)} IN (SELECT version FROM ${alike.name})`, facts)
    const unique = `SELECT version AS hash FROM ${alike.name} each GROUP BY version HAVING bool_and(each.hash IN (SELECT hash FROM ${gone}))`
    if (await this.hasAny(unique))
      await addErasure(transaction, unique, { columns, isOutdated: true, isOfShortKey: true })
  }

  private async hasAny(select: string): Promise<boolean> {
    return (await this.matches.engine.firstRow(['true'], `FROM (${select})`))[0] !== undefined
  }
}
