import { posix } from 'node:path'

import { ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Format, Runtime } from '../../../run/runtime.js'
import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import type { TableSettings } from '../../../table/state/entries.js'
import { type ListedFile, Table, type TableView } from '../../../table/table.js'
import { adopt, type Adopted } from '../../../table/take-over.js'
import { Transaction } from '../../../table/transaction.js'
import { takeInRewrites } from '../../compact/rewrites.js'
import type { Redacted } from '../redactions.js'
import { spanOf, SUPERSEDED_FOLDER, type SyncPartition, timePath } from './layout.js'
import { tidiedArchive } from './tidied.js'
import { contains, indexAt, overlapping, type Span, timeline, type Window } from './windows.js'

const WINDOW = 'window '

export interface ArchiveSettings extends TableSettings {
  /** The source columns that the windows are by. `timestamp` is null where they are by keys. */
  timestamp?: string | null
  fallback?: string
  /** Where the windows are by keys, what those are made of. */
  keys?: string
  partitionBy?: SyncPartition
  portable?: boolean
  /** Set if `--columns` has chosen the archive's columns, so that it takes no others. */
  hasChosenColumns?: boolean
  /** The columns that `redactions` have applied to. */
  redacted?: Redacted[]
}

/** Which table of the database an archive is of. */
export interface Relation {
  /** Stays with the archive when its folder changes. */
  id: string
  /** The database in which the oids count. */
  origin: string
  oid: number
  /** The tables whose rows it reads now, such as partitions, and those that it has read before. */
  members: number[]
  former: number[]
  /** The ids of other archives that hold rows of its members. */
  kin: string[]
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

/** The files that an archive has written and that are not known to be gone, or with `removed` those too. */
export function filesOf(table: TableView, removed: boolean = false): ArchiveFile[] {
  return [...table.files()].flatMap(([path, file]) =>
    file.foreign || (file.removed && !removed) ? [] : [{ path, rows: file.rows, ...spanOf(path)! }],
  )
}

/** Those of some files that overlap any of some sorted and separate spans. */
export function filesWithin<T extends Span>(files: T[], spans: Span[]): T[] {
  return spans.length === 0 ? [] : files.filter(file => overlapping(spans, file).length > 0)
}

export function setWindow(transaction: Transaction, { start, end, checked, foreign }: Window): void {
  transaction.setPosition(`${WINDOW}${start} ${end}`, { start, end, checked, foreign })
}

export async function openSuperseded(runtime: Runtime, folder: string): Promise<Table> {
  const table = await Table.open(runtime, folder, {
    isData: path => /^\d+(_\d+)?\.parquet$/.test(path),
    format: 'parquet',
  })
  const { unknown } = await table.list()
  await Transaction.run(table, transaction => adopt(transaction, unknown))
  return table
}

/** One table's folder, and the folder for the versions of rows that it has replaced. */
export class Archive {
  private superseding?: Promise<Table>
  /** The health of all files when the archive was opened, until that has been asked for. */
  private firstHealth?: Health

  private constructor(readonly table: Table<ArchiveSettings>) {}

  static async open(runtime: Runtime, folder: string, format?: Format): Promise<Archive> {
    const table = await Table.open<ArchiveSettings>(runtime, folder, { isData: path => Boolean(spanOf(path)), format })
    const archive = new Archive(table)
    const listing = await table.list()
    await Transaction.run(table, async transaction =>
      archive.takeIn(transaction, await adopt(transaction, listing.unknown)),
    )
    await takeInRewrites(tidiedArchive(table))
    archive.firstHealth = listing.unknown.length > 0 ? undefined : archive.healthFrom(listing.missing, listing.damaged)
    return archive
  }

  get relation(): Relation | undefined {
    return this.table.position('relation')
  }

  get windows(): Window[] {
    return [...this.table.positions<Window>(WINDOW).values()]
  }

  /** Looks at some files, or lists the folder for all. */
  async health(files?: ArchiveFile[]): Promise<Health> {
    const { table, firstHealth } = this
    this.firstHealth = undefined
    if (!files) {
      const { missing, damaged } = firstHealth ? { missing: [], damaged: [] } : await table.list()
      return firstHealth ?? this.healthFrom(missing, damaged)
    }
    const found = await mapSettled(files, 16, async file => {
      const key = table.keyOf(file.path)
      return {
        ...file,
        key,
        bytes: (await table.runtime.store.size(key)) ?? (table.format === 'delta' ? 0 : undefined),
      }
    })
    const isGone = ({ path, bytes }: (typeof found)[number]): boolean =>
      bytes === undefined || Boolean(table.file(path)!.removed)
    const damaged = found.filter(file => !isGone(file) && file.bytes !== table.file(file.path)!.bytes)
    return { missing: found.filter(isGone), damaged: damaged as Health['damaged'] }
  }

  /** Whether any row has been superseded. */
  async hasSuperseded(): Promise<boolean> {
    const state = joinKey(this.supersededFolder, STATE_FOLDER)
    return Boolean(this.superseding) || (await this.table.runtime.store.list(state, 'shallow')).length > 0
  }

  /** The table of superseded rows. It is opened after the archive, whose commits include it. */
  async superseded(): Promise<Table> {
    return (this.superseding ??= openSuperseded(this.table.runtime, this.supersededFolder))
  }

  private get supersededFolder(): string {
    const { folder } = this.table
    return posix.join(posix.dirname(folder), SUPERSEDED_FOLDER, posix.basename(folder))
  }

  private healthFrom(missing: string[], damaged: ListedFile[]): Health {
    const { table } = this
    const described = (path: string): ArchiveFile => ({ path, rows: table.file(path)!.rows, ...spanOf(path)! })
    return {
      missing: missing.filter(path => !table.file(path)!.foreign).map(described),
      damaged: damaged.map(file => ({ ...file, ...described(file.path) })),
    }
  }

  /** Gives windows to the files that the state did not know: another tool's, or all of them when it has been lost. */
  private takeIn(transaction: Transaction<ArchiveSettings>, adopted: Adopted<ArchiveSettings>[]): void {
    const { table, windows } = this
    const { timestamp } = transaction.settings
    const hadState = table.position('checks') !== undefined
    // in format 1 each window had one file, and the state listed the undated ones itself
    const paths = new Set(adopted.map(({ path }) => path))
    for (const window of windows.filter(each => 'version' in each)) {
      const path = `${timePath(window, 'day', 0)}.parquet`
      if (!paths.has(path) && !window.foreign) transaction.markRemoved(path, window.checked?.count ?? 0)
      setWindow(transaction, window)
    }
    transaction.setPosition('undated', null)
    if (adopted.length === 0) return
    const other = adopted.find(
      ({ footer }) => footer && !hadState && typeof footer.settings!.timestamp !== typeof timestamp,
    )
    if (other)
      throw new ExportError(
        `${table.locate(other.path)} is divided by ${timestamp === null ? 'time' : 'key'}, and the archive's other files are not. Move it away.`,
      )
    const spans = adopted.map(({ path, footer }) => ({ ...spanOf(path)!, foreign: !footer || undefined }))
    // a file of late rows lies within the window of an earlier one, and a file by keys spans many windows
    const covered = timeline([...windows, ...(timestamp === null ? [] : spans)], { start: -Infinity, end: Infinity })
    const added = spans.filter(span => {
      const { window } = covered[indexAt(covered, span.end - 1)]
      return window === span || (span.foreign && !(window && contains(window, span)))
    })
    for (const span of added) setWindow(transaction, span)
    const own = adopted.filter(({ footer }) => footer).length
    const { log } = table.runtime
    if (own < adopted.length)
      log.info(
        `Counting ${formatCount(adopted.length - own, 'file')} of another tool in ${table.locate()} as complete.`,
      )
    if (own > 0 && !hadState)
      log.warn(`The state of ${table.locate()} did not cover ${formatCount(own, 'file')}, so it was rebuilt from them.`)
  }
}
