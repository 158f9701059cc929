// Reads a table, or opens it for writing, in whichever format it has.
import { posix } from 'node:path'

import { ExportError } from '../common/errors.js'
import type { Runtime } from '../run/runtime.js'
import { joinKey, pathIn, STATE_FOLDER } from '../store/store.js'
import { adoptionOf } from './adopt.js'
import { takeInExternalCompactions } from './compaction.js'
import { ERASED_FOLDER } from './erasures.js'
import { IDS_ENDING } from './event-ids.js'
import { EXCLUSIONS, lostCopyOf, lostExclusionsOf } from './exclusions.js'
import { DELTA } from './formats/delta/delta.js'
import { RUNS_FOLDER } from './formats/folders.js'
import type { TableFormat, WriterOptions } from './formats/format.js'
import { ICEBERG } from './formats/iceberg/iceberg.js'
import type { CatalogSettings, FormatName, FormatSettings } from './formats/options.js'
import { PLAIN } from './formats/plain/plain.js'
import { LAYOUTS, supersededFolderOf } from './layouts.js'
import { checkErasuresPresent, markErased } from './lost-erasures.js'
import { MANIFEST } from './manifest.js'
import { foldPurgeLog, readPurgeLog } from './purge-log.js'
import { State } from './state/chain.js'
import { type Changes, Key, type NewColumns, type TableKind, type TableSettings, withArticle } from './state/entries.js'
import { type Loaded, Records } from './state/records.js'
import { Table, TableView } from './table.js'
import { Transaction } from './transaction.js'
import { leaveNullFolders, upgradeOf } from './upgrade.js'

export const FORMATS: Record<FormatName, TableFormat> = { parquet: PLAIN, delta: DELTA, iceberg: ICEBERG }

export interface OpenOptions extends FormatSettings, Pick<WriterOptions, 'mendsItself' | 'defaultRetainMs'> {
  /** What the table is, or is to become. One that holds only state has no kind. */
  kind?: TableKind
  /** The name of a new table in a catalog. Default: that of its folder. */
  name?: string
  /** Set if the job needs a format with a log: the one for a new table, if the output has no other. */
  defaultFormat?: FormatName
  /** What `modelAmong` gives for the other tables of the output. */
  model?(): Promise<TableView | undefined>
  /** Set if the run replaces every row. */
  replacesAll?: boolean
  /** What the run asks for, which also holds for the files that are adopted now. */
  newColumns?: NewColumns
}

/** Only a folder without records needs a look for the log of a format. */
async function formatIn(runtime: Runtime, folder: string, { records }: Loaded): Promise<TableFormat> {
  if (records.length > 0) return FORMATS[(records.at(-1)!.tableFormat ?? PLAIN.name) as FormatName]
  if ((await runtime.store.folders(folder)).length === 0) return PLAIN
  for (const format of Object.values(FORMATS)) if (await format.exists(runtime, folder)) return format
  return PLAIN
}

/**
 * What a table held at its last commit. An older format is upgraded in memory, and lost state rebuilt. A plain folder
 * without any state counts as a table only with `isKnownTable`.
 */
export async function readTable<Settings extends TableSettings>(
  runtime: Runtime,
  folder: string,
  { isKnownTable = false }: { isKnownTable?: boolean } = {},
): Promise<TableView<Settings>> {
  const loaded = await new Records(runtime.store, folder).load()
  const format = await formatIn(runtime, folder, loaded)
  const reader = await format.read(runtime, folder, loaded)
  const table = new TableView<Settings>(runtime, folder, format, reader)
  const listsFiles = table.descriptor !== undefined || [...table.files()].length > 0
  reader.state.apply(await lostExclusionsOf(table))
  reader.state.apply(await upgradeOf(table, true))
  const hasSign = isKnownTable || loaded.last > 0 || format.hasLog
  if (!listsFiles && (hasSign || (await runtime.store.folders(folder)).includes(RUNS_FOLDER)))
    reader.state.apply(await adoptionOf(table, (await table.list()).unknown))
  return table
}

/** The neighbour from which a new table takes its format and catalog, unless it is told others. */
export function modelAmong(others: TableView[], needsLog: boolean = false): TableView | undefined {
  const started = others.filter(each => each.source !== undefined)
  const areAlike = started.every(each => each.format === started[0].format)
  return others.find(each => each.catalog) ?? started.find(each => each.format.hasLog && (areAlike || needsLog))
}

/** A folder's own format or, if nothing has been written there, the one that is asked for or that its neighbours have. */
async function chooseFormat(
  runtime: Runtime,
  folder: string,
  loaded: Loaded,
  options: OpenOptions,
): Promise<{ format: TableFormat; catalog?: CatalogSettings }> {
  const [own, place] = [await formatIn(runtime, folder, loaded), runtime.store.locate(folder)]
  const isAsked = (options.format ?? own.name) === own.name
  // this spares most runs a look at the store, and at their whole state
  const hasHadSchema = loaded.records.some(({ state }) => state?.some(([key]) => key === Key.schema))
  if (isAsked && hasHadSchema) return { format: own, catalog: options.catalog }
  if (own.hasLog ? await own.exists(runtime, folder) : new State(loaded.records).get(Key.schema)) {
    if (isAsked) return { format: own, catalog: options.catalog }
    throw new ExportError(
      `${place} was started with --format ${own.name}. Leave out ${options.catalog ? '--catalog' : '--format'}, or choose another output.`,
    )
  }
  const model = options.catalog ? undefined : await options.model?.()
  const format =
    FORMATS[options.format ?? model?.format.name ?? (own.hasLog ? own.name : (options.defaultFormat ?? own.name))]
  const [catalog, path] = [options.catalog ?? model?.catalog?.settings, pathIn(runtime.root, folder)]
  if (!options.format && !catalog && format === model?.format && format.folderFor(path) !== path)
    throw new ExportError(
      `${place} would be the only plain table of its output. Pass --format ${format.name}, as for the others.`,
    )
  return { format, catalog }
}

/** Takes a folder over. */
async function claim(runtime: Runtime, folder: string, options: OpenOptions): Promise<Table> {
  const { kind, name = posix.basename(folder) } = options
  // before any wait, so that of several tables the first that is opened becomes the lease's home
  await runtime.lease.writer(folder)
  const loaded = await new Records(runtime.store, folder).load()
  const { format, catalog } = await chooseFormat(runtime, folder, loaded, options)
  const owns = (path: string): boolean =>
    (kind && LAYOUTS[kind].matches(path)) ||
    path === MANIFEST ||
    path === EXCLUSIONS ||
    path.endsWith(IDS_ENDING) ||
    path.startsWith(ERASED_FOLDER)
  const writer = await format.open(runtime, folder, { ...options, catalog, name, loaded, owns })
  return new Table(runtime, folder, format, writer)
}

/**
 * Opens a table for writing, or a new one. Afterwards the last writer's commit is finished, the state has the present
 * format, it covers every file, and the files' names tell which rows have been purged.
 */
export async function openTable<Settings extends TableSettings>(
  runtime: Runtime,
  folder: string,
  options: OpenOptions,
): Promise<Table<Settings>> {
  const { kind, replacesAll, mendsItself, newColumns } = options
  const table = (await claim(runtime, folder, options)) as Table<Settings>
  table.writer.state.includeInNext(await lostExclusionsOf(table))
  table.writer.state.includeInNext(await lostCopyOf(table))
  if (!kind) return table
  await checkErasuresPresent(table)
  await markErased(table)
  const checkKind = (changes: Changes): Changes => {
    const { kind: own = kind } = (changes.get(Key.descriptor) as typeof table.descriptor) ?? table.descriptor ?? {}
    if (own === kind) return changes
    throw new ExportError(
      `${table.locate()} holds ${withArticle(own)}, and not ${withArticle(kind)}. Choose another output.`,
    )
  }
  // it is stored with the next commit, so that no reader finds the descriptor of format 1 without its files
  table.writer.state.includeInNext(checkKind(await upgradeOf(table, kind === 'snapshot' || kind === 'mirror')))
  // after a lost commit the log's files are not to be trusted, and the run writes all rows anew
  if (replacesAll || table.externalChange || (kind === 'snapshot' && !table.format.hasLog)) return table
  const listing = await table.list()
  table.keepListing(listing)
  await Transaction.run(table, async transaction => {
    for (const [key, value] of checkKind(await adoptionOf(table, listing.unknown, kind))) transaction.set(key, value)
    if (newColumns && transaction.hasDrift) transaction.setSettings({ ...transaction.settings, newColumns })
  })
  await leaveNullFolders(table)
  if (!(mendsItself && table.externalChange)) await takeInExternalCompactions(table)
  await foldPurgeLog(table, await readPurgeLog(table))
  return table
}

/**
 * The folder for a table, given its path below the output in names that `safeName` has encoded. A new table gets the
 * folder that its format asks for, and one that exists keeps its own.
 */
export async function tableFolder(runtime: Runtime, path: string, format: FormatName = PLAIN.name): Promise<string> {
  const { store, root } = runtime
  const folderIn = (each: TableFormat): string => joinKey(root, each.folderFor(path))
  const wanted = folderIn(FORMATS[format])
  const others = [...new Set(Object.values(FORMATS).map(folderIn))].filter(folder => folder !== wanted)
  for (const folder of others.length > 0 ? [wanted, ...others] : [])
    if ((await store.folders(folder)).some(name => name !== STATE_FOLDER) || (await store.list(folder, 'shallow'))[0])
      return folder
  return wanted
}

const supersededTables = new WeakMap<Table, Promise<Table>>()

/** The table of an archive's superseded rows. It is opened after the archive, whose commits include it. */
export async function openSuperseded(archive: Table): Promise<Table> {
  const { runtime, folder } = archive
  if (!supersededTables.has(archive))
    supersededTables.set(
      archive,
      openTable(runtime, supersededFolderOf(folder), { kind: 'superseded', format: PLAIN.name }),
    )
  return supersededTables.get(archive)!
}

/** The same, if the table is an archive that has any. */
export async function openSupersededIfAny(table: Table): Promise<Table | undefined> {
  if (table.descriptor?.kind !== 'archive') return undefined
  const folder = supersededFolderOf(table.folder)
  const exists = supersededTables.has(table) || (await table.runtime.store.list(folder, 'deep')).length > 0
  return exists ? openSuperseded(table) : undefined
}
