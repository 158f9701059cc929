// The write-ahead log of a purge or restore. Before the database commits a batch, an entry says which archived rows that
// is about. The entries lie outside the state, and are folded into the names of the files in the end.
import { posix } from 'node:path'
import { deflateSync, inflateSync } from 'node:zlib'

import { Bitmap } from '../common/bitmap.js'
import { DamageError, OutageError } from '../common/errors.js'
import { groupBy, mapSettled } from '../common/tasks.js'
import { joinKey } from '../store/store.js'
import { type OpenFile, openFiles } from './files.js'
import { type RowStatus, statusOf, statusSuffix } from './names.js'
import { type FilePart, partsOf, writeParts } from './row-status.js'
import { takenOver } from './state/publishing.js'
import type { Table, TableView } from './table.js'
import { Transaction } from './transaction.js'

export const PURGED_FOLDER = '_purged'
const ENTRY_NAME = /^(\d+)-(\d+)\.json$/
/** This position has the last commit that may have purged rows. A standby must have replayed it before it is read. */
export const LAST_PURGE = 'lastPurge'

/** `Commit` is whatever lets the database tell whether it has committed the batch. */
interface Entry<Commit> {
  /** Absent if the rows are restored. */
  purge?: RowStatus['purge']
  commit: Commit
  /** `positions` is a deflated bitmap in base64. The other fields tell the file from any later one with its path. */
  files: { path: string; rows: number; bytes: number; crc32?: number; positions: string }[]
}

/** An entry as it was read. A run writes one only once its last batch has committed, so only its last is in doubt. */
export interface LogEntry<Commit = unknown> extends Entry<Commit> {
  key: string
  startedMs: number
  isCommitted?: boolean
}

/** The entries that a table's log has, in the order of their writing. */
export async function readPurgeLog<Commit>(table: TableView): Promise<LogEntry<Commit>[]> {
  if (table.descriptor?.kind !== 'archive') return []
  const { store } = table.runtime
  const named = (await store.list(table.keyOf(PURGED_FOLDER), 'shallow'))
    .flatMap(({ key }) => {
      const [, startedMs, number] = ENTRY_NAME.exec(posix.basename(key)) ?? []
      return number ? { key, startedMs: Number(startedMs), number: Number(number) } : []
    })
    .sort((a, b) => a.startedMs - b.startedMs || a.number - b.number)
  const entries = await mapSettled(named.entries(), 16, async ([index, { key, startedMs }]) => {
    const body = await store.read(key)
    const isCommitted = named[index + 1]?.startedMs === startedMs || undefined
    try {
      return body ? [{ ...(JSON.parse(body.toString()) as Entry<Commit>), key, startedMs, isCommitted }] : []
    } catch {
      throw new DamageError(`${store.locate(key)} is damaged, so it is not known which rows were purged. Restore it.`)
    }
  })
  return entries.flat()
}

/** The status of an entry's rows, which had the status `before`. */
function statusAfter({ purge, startedMs, isCommitted }: LogEntry, before: RowStatus): RowStatus {
  if (isCommitted === undefined) return { ...before, purge: purge ?? before.purge, unsettledMs: startedMs }
  if (isCommitted) return { purge }
  return { ...before, purge: purge ? undefined : before.purge, unsettledMs: undefined }
}

/** The entries' rows in the files that are still as they were, by path. All others have been folded. */
function unfoldedIn(table: TableView, entries: LogEntry[]): Map<string, { entry: LogEntry; positions: string }[]> {
  const all = entries.flatMap(entry => entry.files.map(file => ({ ...file, entry })))
  const unfolded = all.filter(({ path, rows, bytes, crc32 }) => {
    const now = table.file(path)
    return now?.rows === rows && now.bytes === bytes && (now.crc32 ?? crc32) === (crc32 ?? now.crc32)
  })
  return groupBy(unfolded, ({ path }) => path)
}

/** Some files of an archive as parts, each with the status that its name and the log give it. */
export function withStatuses(table: TableView, files: OpenFile[], entries: LogEntry[]): FilePart[] {
  const unfolded = unfoldedIn(table, entries)
  return files.flatMap(file => {
    const before = statusOf(file.path)
    const last = entries.findLast(({ startedMs }) => startedMs === before.unsettledMs)
    if (last?.isCommitted !== undefined) return { ...file, status: statusAfter(last, before) }
    const changes = (unfolded.get(file.path) ?? [])
      .map(({ entry, positions }) => ({ positions, status: statusAfter(entry, before) }))
      .filter(({ status }) => statusSuffix(status) !== statusSuffix(before))
    const merged = [...groupBy(changes, ({ status }) => statusSuffix(status)).values()].map(alike => {
      const rows = new Bitmap(file.rows)
      for (const { positions } of alike) rows.addAll(inflateSync(Buffer.from(positions, 'base64')))
      return { positions: rows.numbers(), status: alike[0].status }
    })
    return partsOf(file, merged)
  })
}

/** The paths of the files that some entries have yet to be folded into. */
export const unfoldedPaths = (table: TableView, entries: LogEntry[]): string[] => [...unfoldedIn(table, entries).keys()]

/** Gives the rows their status. The entries go, but for one that is still in doubt. */
export async function foldPurgeLog(table: Table, entries: LogEntry[]): Promise<void> {
  if (entries.length === 0 || table.runtime.isDry) return
  const unfolded = unfoldedIn(table, entries)
  const { intact, damaged } = await table.list()
  const files = [...intact, ...damaged].filter(({ path }) => unfolded.has(path) || statusOf(path).unsettledMs)
  await Transaction.run(table, async transaction => {
    await writeParts(transaction, withStatuses(table, await openFiles(table.runtime, files, table), entries))
    const last = entries.findLast(({ purge, isCommitted }) => purge && isCommitted)
    if (last) transaction.setPosition(LAST_PURGE, last.commit)
  })
  const settled = entries.filter(({ isCommitted }) => isCommitted !== undefined)
  await mapSettled(settled, 16, ({ key }) => table.runtime.store.remove(key))
}

/** Writes the log of one run. The table's files must not change meanwhile. */
export class PurgeLog<Commit> {
  private readonly entries: LogEntry<Commit>[] = []

  constructor(
    private readonly table: Table,
    private readonly startedMs: number,
    private readonly purge?: RowStatus['purge'],
  ) {}

  /** Records the rows of a batch, by the paths of their files. `settle` must follow before the next. */
  async append(commit: Commit, rows: Map<string, Bitmap>): Promise<void> {
    const { table, startedMs, purge, entries } = this
    // a later entry would make that one count as committed
    if (this.isInDoubt) throw new OutageError('It is not known whether the last batch has committed. Run again.')
    const files = [...rows].map(([path, { bytes: bitmap }]) => {
      const { rows: count, bytes, crc32 } = table.file(path)!
      return { path, rows: count, bytes, crc32, positions: deflateSync(bitmap, { level: 1 }).toString('base64') }
    })
    const key = table.keyOf(joinKey(PURGED_FOLDER, `${startedMs}-${entries.length + 1}.json`))
    entries.push({ purge, commit, files, key, startedMs })
    await table.runtime.store.put(key, Buffer.from(JSON.stringify({ purge, commit, files } satisfies Entry<Commit>)))
    // a run that takes the table over after this finds the entry, and one that has done so before may have missed it
    if (!(await table.isCurrent())) throw takenOver(table.locate())
  }

  get isInDoubt(): boolean {
    return this.entries.length > 0 && !this.entries.at(-1)!.isCommitted
  }

  /** Notes what has become of the last batch. */
  async settle(isCommitted: boolean): Promise<void> {
    const last = this.entries.at(-1)!
    if (isCommitted) last.isCommitted = true
    else await this.table.runtime.store.remove(last.key).then(() => this.entries.pop())
  }

  async fold(): Promise<void> {
    await foldPurgeLog(this.table, this.entries.splice(0))
  }
}
