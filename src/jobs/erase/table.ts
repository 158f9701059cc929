// Searches a table, and takes the rows out in one commit.
import { mapSettled } from '../../common/tasks.js'
import type { StagedRows } from '../../run/files.js'
import type { Column } from '../../schema/column.js'
import { keyOf } from '../../schema/redactions.js'
import type { Stored } from '../../stored/find.js'
import { applyEdits } from '../../table/edits.js'
import { IDS_FOLDER, withIdsOf } from '../../table/event-ids.js'
import { removeFromIdFiles } from '../../table/event-removal.js'
import { openFiles } from '../../table/files.js'
import type { History } from '../../table/formats/format.js'
import { EVENT_HASH } from '../../table/identity.js'
import { markErased } from '../../table/lost-erasures.js'
import { removeOldVersions } from '../../table/old-versions.js'
import { openSupersededIfAny, openTable } from '../../table/open.js'
import { filesAway, missingFiles } from '../../table/out-of-reach.js'
import { isOfEvents, Key, type TableKind } from '../../table/state/entries.js'
import type { Table } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import { hasUnknownKey } from '../../table/upgrade.js'
import type { Condition } from './condition.js'
import { emptiedDataKeys } from './data-keys.js'
import { ErasedRows } from './erased-rows.js'
import { Filter } from './filter.js'
import { Matches, ROW, type Search, type Target, Unsearchable } from './matches.js'

/** Files that the table does not record are searched too, since a reader takes their rows. */
async function matchesIn(table: Table, search: Search, schema: Column[] = table.schema): Promise<Matches> {
  const { intact, damaged, unknown, missing } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  if (missing.length > 0 && !search.allowsMissingFiles) throw missingFiles(missing.map(path => table.locate(path)))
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

/** A table with the rows that are to go: those that match, and the other versions of those rows. */
export class TableTarget implements Target {
  lacking?: string[]

  private constructor(
    private readonly table: Table,
    private readonly rows: ErasedRows,
    private readonly history: History,
    private readonly condition: Condition,
    private readonly supersededTable?: Table,
  ) {}

  /** `successors` are the columns that the same table of the database has in a later folder. */
  static async search(
    { kind, table: view, place }: Stored,
    successors: Column[],
    search: Search,
  ): Promise<TableTarget> {
    const table = await openTable(search.runtime, view!.folder, { kind: kind as TableKind })
    const { runtime, schema, settings, formerNames, descriptor } = table
    // an erasure is recorded under the output's key
    if (settings.redactions?.key) keyOf(settings.redactions.key, place)
    const [matches, history] = [await matchesIn(table, search), await table.history()]
    const supersededTable = await openSupersededIfAny(table)
    const searched = {
      place,
      schema,
      settings,
      formerNames,
      successors,
      isOfEvents: isOfEvents(kind),
      partitions: descriptor!.partitions,
    }
    const filter = new Filter(matches.engine, search, searched)
    await matches.checkSearchable(filter, search)
    const { where, columns, lacking } = await filter.on()
    const marked = matches.files.flatMap(file => (file.deleted ? { ...file, onlyDeleted: true } : []))
    const rows = new ErasedRows(table, where ? columns : undefined, {
      matches,
      superseded: supersededTable && (await matchesIn(supersededTable, search, schema)),
      retained: await Matches.open(runtime, [...(await openFiles(runtime, history.files, table)), ...marked], schema),
    })
    const target = new TableTarget(table, rows, history, search.condition, supersededTable)
    if (!(await rows.search(filter, search.onFile)) && !where && !filter.namesFormerColumn) target.lacking = lacking
    if (hasUnknownKey(table) && !search.allowsUnknownKey && (await target.hasMatches()))
      throw new Unsearchable(
        'Release 1.1.0 did not record its primary key, so the rows would come back once the source changes them. Run its export once and erase again, or pass --allow-unknown-key if it will never be exported again.',
      )
    return target
  }

  get matches(): Matches {
    return this.rows.found.matches
  }

  get superseded(): Matches | undefined {
    return this.rows.found.superseded
  }

  get retained(): Matches {
    return this.rows.found.retained
  }

  /** Adds the rows that go from another table with the same key. */
  async addRowsOf(other: TableTarget): Promise<void> {
    await this.rows.addRowsOf(other.rows)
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

  private async hasMatches(): Promise<boolean> {
    return (await mapSettled(this.rows.all, 1, each => each.count())).some(Boolean)
  }

  private async needsCommit(): Promise<boolean> {
    // the bounds of a file that is gone cannot be searched
    if ((await this.hasMatches()) || (await this.history.hasBoundsOfDeletedFiles())) return true
    // only a commit keeps a file that is away from coming back with the rows
    return (await filesAway(this.table)).length > 0
  }

  private async eraseRows(): Promise<{ files: StagedRows[]; hasPurged: boolean }> {
    const { table, rows, matches, superseded, supersededTable } = this
    if (!(await this.needsCommit())) return { files: [], hasPurged: false }
    const [own, other] = [new Transaction(table), supersededTable && new Transaction(supersededTable)]
    const files = await Transaction.runAll(other ? [own, other] : [own], async () => {
      if (table.descriptor!.hasIdFiles && (await matches.count()) > 0)
        await removeIds(own, matches).then(() => rows.noteGone())
      await rows.record(own)
      return [
        ...(await removeMatches(own, matches)),
        ...(await own.rewriteMarked()),
        ...(other ? await removeMatches(other, superseded!) : []),
      ]
    })
    await markErased(table)
    return { files, hasPurged: table.retainsOldFiles }
  }
}
