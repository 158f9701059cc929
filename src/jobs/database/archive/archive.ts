// What an archive records besides its rows, and how its files stand.
import type { PartitionChoice } from '../../../common/partitions.js'
import { ALL_TIME, contains, indexAt, overlapping, type Span } from '../../../common/spans.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Window } from '../../../sources/postgres/changes/window-queries.js'
import type { ListedFile } from '../../../table/formats/format.js'
import { isPurged, spanOf } from '../../../table/names.js'
import { Key, type TableSettings } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { timeline } from './timeline.js'

const WINDOW = 'window '
export const CHECKS = 'checks'
/** This position is set once the names of the files tell which rows are outdated. Those of older formats do not. */
export const HAS_STATUSES = 'hasStatuses'

export interface ArchiveSettings extends TableSettings {
  /** The source columns that the windows are by. `timestamp` is null where they are by keys. */
  timestamp?: string | null
  fallback?: string
  /** Where the windows are by keys, what those are made of. It is empty once a late rule has changed the rows. */
  keys?: string
  partitionBy?: PartitionChoice
}

/** When the table was last checked from the lookback on, and as a whole, by the database's clock. */
export interface Checks {
  lastMs: number
  fullMs: number
}

export interface ArchiveFile extends Span {
  path: string
  rows: number
}

/** Which files are not as they were written. */
export interface Health {
  missing: ArchiveFile[]
  damaged: (ArchiveFile & ListedFile)[]
}

const archiveFile = (table: TableView, path: string): ArchiveFile => ({
  path,
  rows: table.file(path)!.rows,
  ...spanOf(path)!,
})

/** The files that an archive has written and that are not known to be gone, or with `removed` those too. */
export function filesOf(table: TableView, removed: boolean = false): ArchiveFile[] {
  return [...table.files()].flatMap(([path, file]) =>
    file.foreign || (file.removed && !removed) ? [] : archiveFile(table, path),
  )
}

export const unpurged = <T extends ArchiveFile>(files: T[]): T[] => files.filter(file => !isPurged(file))

/** Those of some files that overlap any of some sorted and separate spans. */
export function filesWithin<T extends Span>(files: T[], spans: Span[]): T[] {
  return spans.length === 0 ? [] : files.filter(file => overlapping(spans, file).length > 0)
}

export const windowsOf = (table: TableView): Window[] => [...table.positions<Window>(WINDOW).values()]

/** Those of some files that may hold rows which the table had lost when their windows were last checked. */
export function filesWithGoneRows(table: TableView, files: ArchiveFile[]): ArchiveFile[] {
  const windows = windowsOf(table).map(({ start, end, checked }) => ({ start, end, rows: -(checked?.count ?? 0) }))
  // a merged file spans several windows, so the rows are counted for each run of spans that overlap
  const runs: (Span & { surplus: number })[] = []
  for (const { start, end, rows } of [...files, ...windows].sort((a, b) => a.start - b.start)) {
    const run = runs.at(-1)
    if (run && start < run.end) Object.assign(run, { end: Math.max(run.end, end), surplus: run.surplus + rows })
    else runs.push({ start, end, surplus: rows })
  }
  // erased rows are counted in their windows and have no copy, so a lack may hide a surplus
  return filesWithin(
    files,
    runs.filter(({ surplus }) => surplus !== 0),
  )
}

export function setWindow(transaction: Transaction, { start, end, checked, foreign }: Window): void {
  transaction.setPosition(`${WINDOW}${start} ${end}`, { start, end, checked, foreign })
}

/** Forgets the fingerprints, which are sums over the plain values. The next cycle then compares all rows. */
export function forgetChecks(transaction: Transaction): void {
  for (const window of windowsOf(transaction.table)) setWindow(transaction, { ...window, checked: undefined })
  transaction.setPosition(CHECKS, null)
  transaction.set(Key.settings, { ...transaction.settings, keys: '' })
}

/** Looks at some files, or lists the folder for all. */
export async function healthOf(table: Table, files?: ArchiveFile[]): Promise<Health> {
  if (!files) {
    const { missing, damaged } = await table.list()
    return {
      missing: missing.filter(path => !table.file(path)!.foreign).map(path => archiveFile(table, path)),
      damaged: damaged.map(file => ({ ...file, ...archiveFile(table, file.path) })),
    }
  }
  const health: Health = { missing: [], damaged: [] }
  await mapSettled(files, 16, async file => {
    const listed = table.listed(file.path)
    const bytes = (await table.runtime.store.stat(listed.key))?.bytes
    if ((bytes === undefined && table.allowsRemovedFiles) || table.file(file.path)!.removed) health.missing.push(file)
    else if (bytes !== listed.bytes) health.damaged.push({ ...file, ...listed, bytes: bytes ?? 0 })
  })
  return health
}

export function intactFiles(files: ArchiveFile[], { missing, damaged }: Health): ArchiveFile[] {
  const unusable = new Set([...missing, ...damaged].map(({ path }) => path))
  return files.filter(({ path }) => !unusable.has(path))
}

/** Gives windows to the files that the table has adopted: another tool's, or all of them when the state has been lost. */
export async function indexAdopted(table: Table): Promise<void> {
  const adopted = [...table.files()].filter(([, file]) => file.isUnindexed)
  if (adopted.length === 0) return
  const spans = adopted.map(([path, { foreign }]) => ({ ...spanOf(path)!, foreign }))
  // a file of late rows lies within the window of an earlier one, and a file by keys spans many windows
  const isByKeys = (table.settings as ArchiveSettings).timestamp === null
  const covered = timeline([...windowsOf(table), ...(isByKeys ? [] : spans)], ALL_TIME)
  await Transaction.run(table, async transaction => {
    for (const span of spans) {
      const { window } = covered[indexAt(covered, span.end - 1)]
      if (window === span || (span.foreign && !(window && contains(window, span)))) setWindow(transaction, span)
    }
    for (const [path] of adopted) transaction.markIndexed(path)
  })
  const own = spans.filter(({ foreign }) => !foreign).length
  const { log } = table.runtime
  if (own < spans.length)
    log.info(`Counting ${formatCount(spans.length - own, 'file')} of another tool in ${table.locate()} as complete.`)
  if (own > 0 && !table.position(CHECKS))
    log.warn(`The state of ${table.locate()} did not cover ${formatCount(own, 'file')}, so it was rebuilt from them.`)
}
