// Takes rows out of a table, and keeps them from coming back.
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { readParquet } from '../../parquet/sql.js'
import type { StagedRows } from '../../run/files.js'
import type { Column } from '../../schema/column.js'
import { joinKey, parentOf } from '../../store/store.js'
import type { Stored } from '../../stored/find.js'
import { addErasure } from '../../table/erasures.js'
import { IDS_FOLDER, withIdsOf } from '../../table/event-ids.js'
import { openFiles } from '../../table/files.js'
import { EVENT_HASH, identityOf, rowTime } from '../../table/identity.js'
import { openSupersededIfAny, openTable, supersededFolderOf } from '../../table/open.js'
import { isOriginal } from '../../table/siblings.js'
import { Key, type TableKind } from '../../table/state/entries.js'
import type { Table, TableView } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import { Matches, ROW, type Search, type Target } from './matches.js'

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
  const isErased = `${EVENT_HASH} IN (SELECT hash FROM ${name} WHERE hash IS NOT NULL)`
  await mapSettled(await table.runtime.store.list(table.keyOf(IDS_FOLDER), 'shallow'), 2, ({ key }) =>
    table.runtime.withFiles([key], async paths => {
      const from = `FROM ${readParquet(paths)}`
      if (!(await engine.firstRow(['true'], `${from} WHERE ${isErased}`))[0]) return
      const [path, select] = [joinKey(IDS_FOLDER, posix.basename(key)), `${from} WHERE NOT ${isErased}`]
      transaction.removeDocument(path)
      await transaction.addDocument(path, { select, footer: { columns: [] }, mode: 'streaming' })
    }),
  )
}

/**
 * Adds all versions of each row of an archive whose latest version matches, and returns the query for the hashes of those
 * rows. An earlier version that matches goes alone, and the row may still be exported.
 */
async function addVersions(table: Table, matches: Matches, row: { hash?: string; time?: string }): Promise<string> {
  const { engine, name } = matches
  const versions = await matchesIn(table)
  await versions.add(`${row.hash} IN (SELECT hash FROM ${name})`, row)
  // an undated version comes before any with a time
  await engine.run(`CREATE TABLE ${name}_gone AS SELECT hash FROM ${name} GROUP BY hash
    HAVING max(time) IS NOT DISTINCT FROM (SELECT max(time) FROM ${versions.name} each WHERE each.hash = ${name}.hash)`)
  await engine.run(`INSERT INTO ${name} FROM ${versions.name} WHERE hash IN (FROM ${name}_gone)`)
  return `FROM ${name}_gone`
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
      `${store.locate(orphan)} may hold old versions of the rows of ${store.locate(folder)}, so nothing was erased. Rename it to ${store.locate(own)}, or erase from the folder that holds both.`,
    )
}

export async function searchTable(
  folder: string,
  kind: TableKind,
  { runtime, where, onFile }: Search,
): Promise<Target> {
  const table = await openTable(runtime, folder, { kind })
  const history = await openSupersededIfAny(table)
  const identity = identityOf(table)
  const hasVersions = kind === 'archive' && identity.hasKey
  const row = { hash: identity.hash, time: hasVersions ? rowTime(table) : undefined }
  const [matches, superseded] = [await matchesIn(table), history && (await matchesIn(history, table.schema))]
  await matches.add(where, row, onFile)
  await superseded?.add(where, row)
  let gone = `SELECT DISTINCT hash FROM ${matches.name} WHERE hash IS NOT NULL`
  if (hasVersions && (await matches.byFile()).length > 0) {
    gone = await addVersions(table, matches, row)
    await superseded?.add(`${row.hash} IN (${gone})`, row)
  }
  const erase = (): Promise<StagedRows[]> => {
    const [own, other] = [new Transaction(table), history && new Transaction(history)]
    return Transaction.runAll(other ? [own, other] : [own], async () => {
      if (table.descriptor!.hasIdFiles) await removeIds(own, matches)
      // no source feeds the superseded rows, so none can come back there
      const [hasAny] = kind === 'superseded' ? [] : await matches.engine.firstRow(['true'], `FROM (${gone})`)
      if (hasAny) await addErasure(own, gone, identity)
      return [...(await removeMatches(own, matches)), ...(other ? await removeMatches(other, superseded!) : [])]
    })
  }
  return { matches, superseded, erase }
}
