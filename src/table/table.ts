import { ExportError } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import type { Output } from '../parquet/output.js'
import type { Column } from '../schema/column.js'
import { type Entry, joinKey, STATE_FOLDER } from '../store/store.js'
import { ERASED_FOLDER } from './erasures.js'
import { Journal, State } from './journal.js'
import { Records } from './records.js'
import { Key, type TableFile, type TableSettings } from './state.js'

/** Which paths below a table's folder are its own. */
export interface TableLayout {
  isData(path: string): boolean
  /** Its other files, such as a manifest. */
  isDocument?(path: string): boolean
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

/** What a table held at its last commit. Reading that disturbs no writer. */
export class TableView<Settings extends TableSettings = TableSettings> {
  protected constructor(
    readonly output: Output,
    readonly folder: string,
    private readonly state: State,
  ) {}

  static async read<Settings extends TableSettings>(output: Output, folder: string): Promise<TableView<Settings>> {
    return new TableView(output, folder, new State((await new Records(output.store, folder).load()).records))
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
    return joinKey(this.folder, path)
  }

  /** The table or one of its files, as users know it. */
  locate(path: string = ''): string {
    return this.output.store.locate(this.keyOf(path))
  }
}

/** A folder of Parquet files with one schema, its settings, and the position of its source. Only a `Transaction` changes it. */
export class Table<Settings extends TableSettings = TableSettings> extends TableView<Settings> {
  private constructor(
    output: Output,
    /** For `Transaction` alone. */
    readonly journal: Journal,
    private readonly layout: TableLayout,
  ) {
    super(output, journal.folder, journal)
  }

  /** Opens a table for writing, or a new one. It finishes what the last writer left half done. */
  static async open<Settings extends TableSettings>(
    output: Output,
    folder: string,
    layout: TableLayout,
  ): Promise<Table<Settings>> {
    const owns = (key: string): boolean => {
      const path = pathIn(folder, key)
      return layout.isData(path) || Boolean(layout.isDocument?.(path)) || path.startsWith(ERASED_FOLDER)
    }
    return new Table(output, await Journal.open(output.store, output.lease, folder, owns), layout)
  }

  /** Lists the folder, which takes time in step with its size. */
  async list(): Promise<Listing> {
    const listing: Listing = { intact: [], damaged: [], unknown: [], missing: [] }
    const present = new Set<string>()
    for (const entry of await this.output.store.list(this.folder, 'deep')) {
      const path = pathIn(this.folder, entry.key)
      if (!this.layout.isData(path)) continue
      const known = this.file(path)
      const isSame = known?.bytes === entry.bytes || known?.foreign
      listing[!known || known.removed ? 'unknown' : isSame ? 'intact' : 'damaged'].push({ ...entry, path })
      present.add(path)
    }
    for (const [path] of this.files()) if (!present.has(path)) listing.missing.push(path)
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

export function pathIn(folder: string, key: string): string {
  return folder ? key.slice(joinKey(folder).length + 1) : key
}
