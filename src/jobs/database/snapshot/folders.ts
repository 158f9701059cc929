// The folders of a snapshot's output: those that a run writes, and those that earlier runs left.
import { ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { type DatabaseId, isSameDatabase } from '../../../sources/postgres/database-id.js'
import type { SourceTable } from '../../../sources/postgres/tables.js'
import { joinKey, safeName } from '../../../store/store.js'
import { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { mirroredOf } from '../mirror/state.js'
import { foreignManifest, MANIFEST, type Manifest, readManifest, SNAPSHOT_PATHS } from './manifest.js'

type Named = Pick<SourceTable, 'schema' | 'name'>

/** The first dot of the name follows the schema, so that no two tables or queries share a folder. */
export function folderName({ schema, name }: Named): string {
  const dotless = (text: string): string => safeName(text).replaceAll('.', '%2E')
  return schema ? `${dotless(schema)}.${safeName(name)}` : dotless(name)
}

/** The first part that a manifest lists and that is missing or has another size. */
async function damagedPart(table: Table, { files }: Manifest): Promise<string | undefined> {
  const sizes = new Map((await table.runtime.store.list(table.folder, 'shallow')).map(({ key, bytes }) => [key, bytes]))
  return files.find(({ path, bytes }) => sizes.get(table.keyOf(path)) !== bytes)?.path
}

/** Opens a folder, and starts the transaction that removes the export in it. Without `overwrite` there must be none. */
export async function claimFolder(runtime: Runtime, folder: string, overwrite: boolean): Promise<Transaction> {
  const table = await Table.open(runtime, folder, { ...SNAPSHOT_PATHS, replacesAll: overwrite })
  const manifest = await readManifest(runtime.store, folder)
  if (manifest === 'foreign') throw foreignManifest(table.locate(MANIFEST))
  if (manifest && !overwrite) {
    const damaged = await damagedPart(table, manifest)
    const note = damaged ? `, whose file ${table.locate(damaged)} is damaged or missing` : ''
    throw new ExportError(
      `${table.locate()} already holds a finished export${note}. Pass --overwrite to replace it, or choose another output.`,
    )
  }
  if (mirroredOf(table) && !overwrite)
    throw new ExportError(`${table.locate()} holds a mirror. Pass --overwrite to replace it, or choose another output.`)
  const transaction = new Transaction(table)
  transaction.clear()
  if (manifest) transaction.remove(MANIFEST)
  // the state of format 1 lists no files
  for (const { path } of manifest?.files ?? []) transaction.remove(path)
  return transaction
}

/** The folders, other than those named, with an export from this database of a table that `isGone`. */
export async function findLeftovers(
  runtime: Runtime,
  except: Set<string>,
  database: DatabaseId,
  isGone: (table: Named) => boolean,
): Promise<string[]> {
  const { store, root } = runtime
  const others = (await store.folders(root)).filter(name => name.includes('.') && !except.has(name)).sort()
  const found = await mapSettled(others, 16, async name => {
    const folder = joinKey(root, name)
    const manifest = await readManifest(store, folder)
    if (typeof manifest !== 'object' || !manifest.schema) return []
    const table = { schema: manifest.schema, name: manifest.table }
    if (folderName(table) !== name || !isGone(table)) return []
    const { source } = await TableView.read(runtime, folder)
    return source === undefined || isSameDatabase(source, database) ? [folder] : []
  })
  return found.flat()
}
