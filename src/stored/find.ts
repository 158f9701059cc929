// Finds what a PATH holds: tables, and files that belong to none.
import { posix } from 'node:path'

import { ExportError, quoted } from '../common/errors.js'
import { groupBy, mapSettled, pause, THREADS } from '../common/tasks.js'
import type { Logger } from '../monitor/logger.js'
import type { ProgressView } from '../monitor/progress.js'
import { Runtime } from '../run/runtime.js'
import type { StoreOptions } from '../store/open.js'
import { type Entry, pathIn } from '../store/store.js'
import { type ListedFile, TableView } from '../table/table.js'
import { datasetPaths } from '../jobs/events/dataset/layout.js'
import { ENDING } from '../jobs/events/one-off.js'
import { manifestOfMirror } from '../jobs/database/mirror/state.js'
import { type Manifest, readManifest } from '../jobs/database/snapshot/manifest.js'
import { spanOf, SUPERSEDED_FOLDER } from '../jobs/database/archive/layout.js'

/** The files that show a folder to be a table's. */
const TABLE_MARK = /(?:^|\/)(?:_export\/\d{12}\.json|_manifest\.json|_delta_log\/[^/]+)$/
const COMMIT_WAIT_MS = 250
const COMMIT_WAITS = 20

/** What every job on a PATH can be told. */
export interface PathOptions extends StoreOptions {
  signal?: AbortSignal
  progress?: ProgressView
}

/** One output. A `file` is a one-off export, perhaps in parts, or another tool's file. */
export interface Stored {
  kind: 'file' | 'dataset' | 'snapshot' | 'archive' | 'superseded'
  /** As users know it. */
  place: string
  table?: TableView
  /** A mirror counts as a snapshot, and its state stands in for the manifest. */
  manifest?: Partial<Manifest> & Pick<Manifest, 'table' | 'files' | 'columns'>
  /** Its files that are there, in order of their paths. */
  files: ListedFile[]
  /** The paths of the files that it records and lacks, and of the Parquet files that it does not record. */
  missing: string[]
  strays: string[]
}

/** Whether readers pass over a path, as they do the hidden files and those that start with an underscore. */
const isHidden = (path: string): boolean => /(^|\/)[._]/.test(path)
const isParquet = (path: string): boolean => /\.(parquet|parq|pq)$/i.test(path)

function kindOf({ folder, source }: TableView, manifest: unknown): Stored['kind'] {
  if (posix.basename(posix.dirname(folder)) === SUPERSEDED_FOLDER) return 'superseded'
  if (manifest) return 'snapshot'
  if (posix.basename(folder).startsWith('table=')) return 'archive'
  return source?.startsWith('{') ? 'snapshot' : 'dataset'
}

/** The files that a Delta table's log names. Its readers pass over all others. */
function inLog(table: TableView, all: ListedFile[]): Pick<Stored, 'files' | 'missing'> {
  const { rewrites } = table
  const present = new Map(all.map(file => [file.path, file]))
  const replaced = new Set(rewrites.flatMap(rewrite => rewrite.replaced))
  const named = [
    ...[...table.files()].flatMap(([path, { stored }]) => (replaced.has(path) ? [] : [{ path, stored: stored! }])),
    ...rewrites.flatMap(({ strangers }) => strangers.map(({ path }) => ({ path, stored: path }))),
  ].sort((a, b) => (a.path < b.path ? -1 : 1))
  return {
    files: named.flatMap(({ path, stored }) => (present.has(stored) ? [{ ...present.get(stored)!, path }] : [])),
    missing: named.flatMap(({ path, stored }) => (present.has(stored) ? [] : path)),
  }
}

function describe(table: TableView, found: Manifest | 'foreign' | undefined, entries: Entry[]): Stored {
  const { folder } = table
  const kind = kindOf(table, found)
  const manifest = found === 'foreign' ? undefined : (found ?? manifestOfMirror(table))
  const all = entries.map(entry => ({ ...entry, path: pathIn(folder, entry.key) }))
  if (table.format === 'delta')
    return { kind, place: table.locate(), table, manifest, ...inLog(table, all), strays: [] }
  const inner = all.flatMap(({ path }) => (TABLE_MARK.test(path) ? path.replace(TABLE_MARK, '') || [] : []))
  const own = all.filter(
    ({ path }) => isParquet(path) && !isHidden(path) && !inner.some(each => path.startsWith(`${each}/`)),
  )
  // the state of format 1 lists no files, so those with the right names count
  const byName =
    kind === 'dataset' ? datasetPaths(posix.basename(folder)).isData : kind === 'archive' ? spanOf : undefined
  const recorded = new Set(
    [...table.files(), ...(manifest?.files.map(({ path }) => [path]) ?? [])].map(([path]) => path),
  )
  const isOwn = ({ path }: ListedFile): boolean =>
    table.mark.listsFiles || !byName ? recorded.has(path) : Boolean(byName(path))
  const present = new Set(own.map(({ path }) => path))
  return {
    kind,
    place: table.locate(),
    table,
    manifest,
    files: own.filter(isOwn),
    missing: [...recorded].filter(path => !present.has(path)).sort(),
    strays: own.filter(file => !isOwn(file)).map(({ path }) => path),
  }
}

/** A table with its files as they were at one moment, also beside its writer. It waits a little for a commit under way. */
export async function readTable(runtime: Runtime, folder: string): Promise<Stored> {
  for (let waits = 0, table = await TableView.read(runtime, folder); ; waits++) {
    const [entries, manifest] = await Promise.all([
      runtime.store.list(folder, 'deep'),
      readManifest(runtime.store, folder),
    ])
    const after = await TableView.read(runtime, folder)
    const isSettled = after.mark.number === table.mark.number && !after.mark.isUnfinished
    if (isSettled || waits === COMMIT_WAITS) return describe(table, manifest, entries)
    if (after.mark.isUnfinished) await pause(COMMIT_WAIT_MS, runtime.signal)
    table = after
  }
}

function looseFiles(runtime: Runtime, entries: Entry[]): Stored[] {
  return [...groupBy(entries, ({ key }) => key.replace(ENDING, ''))].map(([stem, parts]) => ({
    kind: 'file',
    place: runtime.store.locate(parts.length > 1 ? `${stem}.part-*.parquet` : parts[0].key),
    files: parts.map(entry => ({ ...entry, path: posix.basename(entry.key) })),
    missing: [],
    strays: [],
  }))
}

async function find(runtime: Runtime, path: string): Promise<Stored[]> {
  const { store, root } = runtime
  const bytes = root && !path.endsWith('/') ? await store.size(root) : undefined
  if (bytes !== undefined) return looseFiles(runtime, [{ key: root, bytes }])
  const entries = await store.list(root, 'deep')
  // a name that an export was given also stands for its file, or its parts
  if (entries.length === 0 && root) {
    const [folder, stem] = [posix.dirname(root).replace(/^\.$/, ''), root.replace(ENDING, '')]
    const beside = await store.list(folder, 'shallow', posix.basename(stem))
    return looseFiles(
      runtime,
      beside.filter(({ key }) => key !== stem && key.replace(ENDING, '') === stem),
    )
  }
  const folders = new Set(
    entries.filter(({ key }) => TABLE_MARK.test(key)).map(({ key }) => key.replace(TABLE_MARK, '')),
  )
  const isInTable = (key: string): boolean =>
    folders.has('') ||
    (key.includes('/') && [posix.dirname(key)].some(up => up !== key && (folders.has(up) || isInTable(up))))
  const loose = entries.filter(({ key }) => isParquet(key) && !isHidden(pathIn(root, key)) && !isInTable(key))
  const tables = await mapSettled([...folders].sort(), 8, folder => readTable(runtime, folder))
  const isUsed = ({ files, missing, strays, table }: Stored): boolean =>
    files.length + missing.length + strays.length > 0 || table!.source !== undefined
  const isLast = ({ kind }: Stored): number => Number(kind === 'superseded')
  return [...tables.filter(isUsed).sort((a, b) => isLast(a) - isLast(b)), ...looseFiles(runtime, loose)]
}

/** Runs a task on the outputs at a PATH. Unless it `writes`, nothing there can change. */
export async function withStored<T>(
  path: string,
  options: PathOptions & { writes?: boolean },
  log: Logger,
  task: (all: Stored[], runtime: Runtime) => Promise<T>,
): Promise<T> {
  const place = { ...options, outputDir: path, dryRun: !options.writes, skipsProbe: true }
  const runtime = await Runtime.open(place, { ordered: true, threads: THREADS, compression: 'zstd' }, log)
  try {
    runtime.lease.enterMaintenance()
    const all = await find(runtime, path)
    if (all.length === 0)
      throw new ExportError(
        `There is no Parquet file at ${quoted(path)}. Give a file, an export's folder, or a folder of those.`,
      )
    return await task(all, runtime)
  } finally {
    await runtime.close()
  }
}

/** The outputs without the superseded rows of archives, unless there is nothing else. */
export function withoutSuperseded(all: Stored[]): Stored[] {
  const current = all.filter(({ kind }) => kind !== 'superseded')
  return current.length > 0 ? current : all
}
