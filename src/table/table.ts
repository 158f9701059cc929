import { ExportError } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import type { Format, Runtime } from '../run/runtime.js'
import type { Column } from '../schema/column.js'
import { type Entry, joinKey, pathIn, STATE_FOLDER } from '../store/store.js'
import { State } from './state/chain.js'
import { parseStored } from './formats/delta/files.js'
import { DeltaJournal } from './formats/delta/journal.js'
import { DeltaLog } from './formats/delta/log.js'
import { foreignChangeIn, loadDelta, type Rewrite, rewritesIn } from './formats/delta/view.js'
import { ERASED_FOLDER } from './erasures.js'
import { Journal } from './formats/plain/journal.js'
import { type Loaded, Records } from './state/records.js'
import { Key, type TableFile, type TableSettings } from './state/entries.js'

/** Which paths below a table's folder are its own. */
export interface TableLayout {
  isData(path: string): boolean
  /** Its other files, such as a manifest. */
  isDocument?(path: string): boolean
  /** The format that the table must have, in place of the run's. */
  format?: Format
  /** Set if the run replaces every row. */
  replacesAll?: boolean
}

export interface ListedFile extends Entry {
  /** Below the table's folder. */
  path: string
}

/** How a table's folder compares with its state. */
export interface Listing {
  /** The files that are as the state has them, in the order in which a glob reads them. */
  intact: ListedFile[]
  /** Those whose size has changed. */
  damaged: ListedFile[]
  /** Those that the state does not have. */
  unknown: ListedFile[]
  /** The paths of the files that are gone. */
  missing: string[]
}

/** Whether a folder is a Delta table's. Only one without records needs a look for a log. */
async function isDelta(runtime: Runtime, folder: string, { records }: Loaded): Promise<boolean> {
  return records.length > 0 ? Boolean(records.at(-1)!.isDelta) : DeltaLog.exists(runtime, folder)
}

/** What a table held at its last commit. Reading that disturbs no writer. */
export class TableView<Settings extends TableSettings = TableSettings> {
  protected constructor(
    readonly runtime: Runtime,
    readonly folder: string,
    private readonly state: State,
    protected readonly log?: DeltaLog,
  ) {}

  static async read<Settings extends TableSettings>(runtime: Runtime, folder: string): Promise<TableView<Settings>> {
    const plain = await new Records(runtime.store, folder).load()
    if (!(await isDelta(runtime, folder, plain))) return new TableView(runtime, folder, new State(plain.records))
    const { log, loaded } = await loadDelta(runtime, folder)
    return new TableView(runtime, folder, new State(loaded.records), log)
  }

  get format(): Format {
    return this.log ? 'delta' : 'parquet'
  }

  /** Whether files may lack the columns that came after them. */
  get isUneven(): boolean {
    return this.format === 'delta' || this.settings.newColumns === 'forward'
  }

  /** What other engines have merged, and what else they have done. Only a Delta table tells. */
  get rewrites(): Rewrite[] {
    return this.log ? rewritesIn(this.log, this.state) : []
  }

  get foreignChange(): string | undefined {
    return this.log && foreignChangeIn(this.log, this.state)
  }

  get schema(): Column[] {
    return this.state.get(Key.schema) ?? []
  }

  /** Names what the rows come from. */
  get source(): string | undefined {
    return this.state.get(Key.source)
  }

  get settings(): Partial<Settings> {
    return this.state.get(Key.settings) ?? {}
  }

  file(path: string): TableFile | undefined {
    return this.state.get(Key.file + path)
  }

  files(): Iterable<[string, TableFile]> {
    return this.state.entries(Key.file)
  }

  /** A file's statistics as JSON, if it is in a Delta table's log. */
  statistics(path: string): string | undefined {
    return this.log?.files.get(this.file(path)!.stored!)?.stats ?? undefined
  }

  get mark(): State['mark'] {
    return this.state.mark
  }

  /** The checksums of its files that hold no rows, by path. */
  documents(): Iterable<[string, number]> {
    return this.state.entries(Key.document)
  }

  /** A part of the source's position. What it means is the job's business. */
  position<T>(key: string): T | undefined {
    return this.state.get(Key.position + key)
  }

  /** The parts whose keys start with a prefix, by the rest of their keys. */
  positions<T>(prefix: string): Map<string, T> {
    return new Map(this.state.entries<T>(Key.position + prefix))
  }

  keyOf(path: string): string {
    return joinKey(this.folder, this.file(path)?.stored ?? path)
  }

  /** The table or one of its files, as users know it. */
  locate(path: string = ''): string {
    return this.runtime.store.locate(this.keyOf(path))
  }
}

/** A folder of Parquet files with one schema, its settings, and the position of its source. Only a `Transaction` changes it. */
export class Table<Settings extends TableSettings = TableSettings> extends TableView<Settings> {
  private constructor(
    runtime: Runtime,
    /** For `Transaction` alone. */
    readonly journal: Journal | DeltaJournal,
    private readonly layout: TableLayout,
  ) {
    super(runtime, journal.folder, journal, journal instanceof DeltaJournal ? journal.log : undefined)
  }

  /** Opens a table for writing, or a new one. It finishes what the last writer left half done. */
  static async open<Settings extends TableSettings>(
    runtime: Runtime,
    folder: string,
    layout: TableLayout,
  ): Promise<Table<Settings>> {
    const owns = (key: string): boolean => {
      const path = pathIn(folder, key)
      return (
        layout.isData(parseStored(path)?.path ?? path) ||
        Boolean(layout.isDocument?.(path)) ||
        path.startsWith(ERASED_FOLDER)
      )
    }
    const { store, lease } = runtime
    // before any wait, so that of several tables the first that is opened becomes the lease's home
    await lease.writer(folder)
    const loaded = await new Records(store, folder).load()
    const [own, asked] = [
      (await isDelta(runtime, folder, loaded)) ? 'delta' : 'parquet',
      layout.format ?? runtime.tables.format,
    ] as const
    const format = asked ?? own
    const isUsed =
      format !== own &&
      (own === 'delta' ? await DeltaLog.exists(runtime, folder) : new State(loaded.records).get(Key.schema))
    if (isUsed)
      throw new ExportError(
        `${store.locate(folder)} was started with --format ${own}. Leave that option out, or choose another output.`,
      )
    const journal =
      format === 'delta'
        ? DeltaJournal.open(runtime, folder, { ...layout, owns })
        : Journal.open(store, lease, folder, owns, loaded)
    return new Table(runtime, await journal, layout)
  }

  /** Whether another engine has replaced files, so that the table must be opened again. It fails on any other change. */
  async isStale(): Promise<boolean> {
    const { journal } = this
    return journal instanceof DeltaJournal && journal.refresh().then(() => journal.isStale)
  }

  /** Lists the folder, which takes time in step with its size. */
  async list(): Promise<Listing> {
    const listing: Listing = { intact: [], damaged: [], unknown: [], missing: [] }
    const present = new Set<string>()
    const { log } = this
    for (const entry of await this.runtime.store.list(this.folder, 'deep')) {
      const stored = pathIn(this.folder, entry.key)
      const path = log ? log.files.has(stored) && parseStored(stored)?.path : stored
      if (!path || !this.layout.isData(path)) continue
      const known = this.file(path)
      const isSame = known?.bytes === entry.bytes || known?.foreign
      listing[!known || known.removed ? 'unknown' : isSame ? 'intact' : 'damaged'].push({ ...entry, path })
      present.add(path)
    }
    for (const [path, { stored }] of this.files()) {
      if (present.has(path)) continue
      // without a file that the log names, no reader can read the table
      if (log?.files.has(stored!)) listing.damaged.push({ path, key: this.keyOf(path), bytes: 0 })
      else if (!log) listing.missing.push(path)
    }
    return listing
  }

  /** The error for a file whose size has changed. */
  damage({ path, bytes }: ListedFile): ExportError {
    const sizes = `it has ${formatCount(bytes, 'byte')}, and was written with ${formatCount(this.file(path)!.bytes)}`
    return new ExportError(
      `${this.locate(path)} is damaged: ${sizes}. Restore it, or move it away to go on without its rows. If you changed it yourself, delete the numbered .json files in ${this.locate(STATE_FOLDER)}.`,
    )
  }
}
