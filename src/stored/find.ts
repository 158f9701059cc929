// Finds what a PATH holds: tables, and files that belong to none.
import { posix } from 'node:path'

import { DamageError, ExportError, quoted } from '../common/errors.js'
import { groupBy, mapSettled, pause, THREADS } from '../common/tasks.js'
import type { Logger } from '../monitor/logger.js'
import type { ProgressView } from '../monitor/progress.js'
import { Runtime } from '../run/runtime.js'
import type { StoreOptions } from '../store/s3-client.js'
import { type Entry, joinKey, parentOf, pathIn } from '../store/store.js'
import { isParquet, isStateMark, tableFoldersAmong } from '../table/formats/folders.js'
import type { ListedFile } from '../table/formats/format.js'
import { supersededFolderOf } from '../table/layouts.js'
import { readTable } from '../table/open.js'
import { readSiblings, relatedFolders, type Siblings } from '../table/siblings.js'
import type { SourceTableName, TableKind } from '../table/state/entries.js'
import type { Listing, TableView } from '../table/table.js'
import { ONE_OFF_ENDING } from './events.js'
import { Runs, type UnfinishedRun } from './runs.js'

const COMMIT_WAIT_MS = 250
const COMMIT_WAITS = 20

/** What every job on a PATH can be told. */
export interface PathOptions extends StoreOptions {
  signal?: AbortSignal
  progress?: ProgressView
}

/** One output. */
export interface Stored {
  /** A `file` is a one-off export, perhaps in parts, or what another tool wrote. */
  kind: TableKind | 'file'
  /** As users know it. */
  place: string
  table?: TableView
  /** Its files that are there, in order of their paths. */
  files: ListedFile[]
  /** The paths of the files that it records and lacks. */
  missing: string[]
  /** The files that a reader takes, and that it does not record. */
  strays: ListedFile[]
  /** Set if a run of shards has begun in its folder, and has not been committed. */
  unfinished?: UnfinishedRun
}

/** Whether readers pass over a path, as they do the hidden files and those that start with an underscore. */
const isHidden = (path: string): boolean => /(^|\/)[._]/.test(path)

async function describe(table: TableView, { intact, damaged, external, unknown, missing }: Listing): Promise<Stored> {
  const [named, kind] = [[...damaged, ...external], table.descriptor?.kind]
  const runs = (kind ?? 'backfill') === 'backfill' ? new Runs(table.runtime.store, table.folder) : undefined
  const unfinished = await runs?.unfinished(table, await runs.last())
  return {
    kind: kind ?? (unfinished ? 'backfill' : 'file'),
    unfinished,
    place: table.locate(),
    table,
    files: [...intact, ...named.filter(({ isLost }) => !isLost)].sort((a, b) => (a.path < b.path ? -1 : 1)),
    missing: [...missing, ...named.flatMap(({ isLost, path }) => (isLost ? path : []))].sort(),
    strays: unknown.filter(({ path }) => !isHidden(path)),
  }
}

/** A table with its files as they were at one moment, also beside its writer. It waits a little for a commit under way. */
export async function readStored(runtime: Runtime, folder: string): Promise<Stored> {
  for (let waits = 0, table = await readTable(runtime, folder); ; waits++) {
    const listing = await table.list()
    // a run that writes opens the table next, which finishes any commit
    if (!runtime.isDry || (await table.isCurrent())) return describe(table, listing)
    const after = await readTable(runtime, folder)
    if ((after.version === table.version && !table.isUnfinished) || waits === COMMIT_WAITS)
      return describe(table, listing)
    if (after.isUnfinished) await pause(COMMIT_WAIT_MS, runtime.signal)
    table = after
  }
}

function looseFiles({ store }: Runtime, entries: Entry[]): Stored[] {
  return [...groupBy(entries, ({ key }) => key.replace(ONE_OFF_ENDING, ''))].map(([stem, parts]) => ({
    kind: 'file',
    place: store.locate(parts.length > 1 ? `${stem}.part-*.parquet` : parts[0].key),
    files: parts.map(entry => ({ ...entry, path: posix.basename(entry.key) })),
    missing: [],
    strays: [],
  }))
}

/** Whether the first run of a backfill has begun, and has not been committed. */
export const awaitsFirstRun = ({ unfinished, table }: Stored): boolean => Boolean(unfinished && !table!.descriptor)

/** Whether a table has only state left, as one has whose files have been moved or pruned. */
export const isEmptied = ({ files, missing, strays, table, unfinished }: Stored): boolean =>
  files.length + missing.length + strays.length === 0 && table!.source === undefined && !unfinished

async function find(runtime: Runtime, path: string): Promise<Stored[]> {
  const { store, root } = runtime
  const bytes = root && !path.endsWith('/') ? (await store.stat(root))?.bytes : undefined
  if (bytes !== undefined) return looseFiles(runtime, [{ key: root, bytes }])
  const entries = await store.list(root, 'deep')
  // a name that an export was given also stands for its file, or its parts
  if (entries.length === 0 && root) {
    const [folder, stem] = [parentOf(root), root.replace(ONE_OFF_ENDING, '')]
    const beside = await store.list(folder, 'shallow', posix.basename(stem))
    return looseFiles(
      runtime,
      beside.filter(({ key }) => key !== stem && key.replace(ONE_OFF_ENDING, '') === stem),
    )
  }
  const keys = entries.map(({ key }) => key)
  const folders = new Set(tableFoldersAmong(keys))
  const isInTable = (key: string): boolean =>
    folders.has('') ||
    (key.includes('/') && [posix.dirname(key)].some(up => up !== key && (folders.has(up) || isInTable(up))))
  const loose = entries.filter(({ key }) => isParquet(key) && !isHidden(pathIn(root, key)) && !isInTable(key))
  // a catalog may have put a table's files below the same path as its state, and they are no table of their own
  const withState = new Set(tableFoldersAmong(keys.filter(isStateMark)))
  const read = (some: string[]): Promise<Stored[]> => mapSettled(some, 8, folder => readStored(runtime, folder))
  const known = await read([...folders].filter(folder => withState.has(folder)))
  const locations = new Set(known.map(({ table }) => store.locate(table!.location)))
  const others = await read(
    [...folders].filter(folder => !withState.has(folder) && !locations.has(store.locate(folder))),
  )
  const tables = [...known, ...others].sort((a, b) => (a.table!.folder < b.table!.folder ? -1 : 1))
  const isLast = ({ kind }: Stored): number => Number(kind === 'superseded')
  return [...tables.sort((a, b) => isLast(a) - isLast(b)), ...looseFiles(runtime, loose)]
}

/** Runs a task on the outputs at a PATH. Unless it `writes`, nothing there can change. */
export async function withStored<T>(
  path: string,
  { s3, singleWriter, signal, writes, takesEmptied }: PathOptions & { writes?: boolean; takesEmptied?: boolean },
  log: Logger,
  task: (all: Stored[], runtime: Runtime) => Promise<T>,
): Promise<T> {
  const place = { s3, singleWriter, signal, outputDir: path, dryRun: !writes, skipsProbe: true }
  const runtime = await Runtime.open(place, { ordered: true, threads: THREADS, compression: 'zstd' }, log)
  try {
    runtime.lease.enterMaintenance()
    const all = await find(runtime, path)
    for (const { table, place } of all.filter(isEmptied))
      if (await table!.hasLostLog())
        throw new DamageError(`${place} has files of rows and no log. Restore the log, or run its export again.`)
    if (all.every(isEmptied))
      throw new ExportError(
        `There is no Parquet file at ${quoted(path)}. Give a file, an export's folder, or a folder of those.`,
      )
    return await task(takesEmptied ? all : all.filter(each => !isEmptied(each)), runtime)
  } finally {
    await runtime.close()
  }
}

/** The tables beside one that have held rows of the same table of a database. `siblings` keeps those that have been read, by their parent. */
export async function readRelated(
  runtime: Runtime,
  { folder, lineage }: TableView,
  siblings: Map<string, Siblings>,
): Promise<Stored[]> {
  if (!lineage?.related.length) return []
  const root = parentOf(folder)
  const folders = async (): Promise<string[]> =>
    (await runtime.store.folders(root)).sort().map(name => joinKey(root, name))
  if (!siblings.has(root)) siblings.set(root, await readSiblings(runtime, await folders()))
  return mapSettled(relatedFolders(siblings.get(root)!, folder, lineage), 8, each => readStored(runtime, each))
}

/** The test for whether an output holds the superseded rows of one of some others. */
export function isSupersededOf(others: Stored[]): (stored: Stored) => boolean {
  const folders = new Set(
    others.flatMap(({ kind, table }) => (kind === 'archive' ? supersededFolderOf(table!.folder) : [])),
  )
  return ({ table }) => table !== undefined && folders.has(table.folder)
}

/** The name of the database's table that an output is of. One that does not record it goes by its folder. */
export function tableNameOf({ table }: Stored): SourceTableName {
  return table!.sourceTable ?? { schema: '', name: posix.basename(table!.folder) }
}

/** The outputs without the superseded rows of archives, unless there is nothing else. */
export function withoutSuperseded(all: Stored[]): Stored[] {
  const current = all.filter(({ kind }) => kind !== 'superseded')
  return current.length > 0 ? current : all
}
