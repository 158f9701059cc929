import { DamageError } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import type { FileSource } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { joinKey, pathIn, STATE_FOLDER } from '../store/store.js'
import type {
  DeletedRows,
  Draft,
  ExternalCompaction,
  FileStatistics,
  History,
  ListedFile,
  StagedFile,
  TableFormat,
  TableReader,
  TableWriter,
  VisibleFile,
} from './formats/format.js'
import type { CatalogTable } from './formats/options.js'
import { State } from './state/chain.js'
import { Entries, Key, type TableFile, type TableSettings } from './state/entries.js'
import { REAPPLY_ADVICE, Records } from './state/records.js'

/** How the files that readers take compare with a table's state. Each list is in the order in which a glob reads. */
export interface Listing {
  /** Those that are as the state has them. */
  intact: ListedFile[]
  /** Those whose size has changed, and those that are lost though a log names them. */
  damaged: VisibleFile[]
  /** Those that the state does not have. */
  unknown: VisibleFile[]
  /** Those that another engine has committed. */
  external: VisibleFile[]
  /** The paths of the files that the user has removed. */
  missing: string[]
}

/** What a table held at its last commit. Reading that disturbs no writer. */
export class TableView<Settings extends TableSettings = TableSettings> extends Entries<Settings> {
  /** `folder` is where its state and documents lie. */
  constructor(
    readonly runtime: Runtime,
    readonly folder: string,
    readonly format: TableFormat,
    protected readonly reader: TableReader,
  ) {
    super()
  }

  get<T>(key: string): T | undefined {
    return this.reader.state.get(key)
  }

  /** The entries whose keys start with a prefix, by the rest of their keys. */
  entries<T>(prefix: string): Iterable<[string, T]> {
    return this.reader.state.entries(prefix)
  }

  /** Changes with every commit. It is 0 in a folder without state. */
  get version(): number {
    return this.reader.state.version
  }

  /** Whether its last commit was under way or cut short when it was read. */
  get isUnfinished(): boolean {
    return this.reader.state.isUnfinished || Boolean(this.reader.isUnfinished)
  }

  /** Whether that commit was finished, and no other has begun since. */
  async isCurrent(): Promise<boolean> {
    const last = (await new Records(this.runtime.store, this.folder).numbers()).at(-1) ?? 0
    return !this.isUnfinished && last === this.version
  }

  /** Whether the run that made its last commit may still be running. */
  async hasLiveWriter(): Promise<boolean> {
    const { lastWriter } = this.reader.state
    return lastWriter !== undefined && this.runtime.lease.mayBeAlive(lastWriter)
  }

  /** Whether files may lack the columns that came after them. */
  get mayLackColumns(): boolean {
    return this.format.hasLog || this.settings.newColumns === 'forward' || this.hasDrift
  }

  /** Whether a glob over its folder gives other rows than it has. */
  get needsOwnReader(): boolean {
    return this.format.hasLog
  }

  /** Whether users may remove its files, as a lifecycle rule does. */
  get allowsRemovedFiles(): boolean {
    return !this.format.hasLog
  }

  /** Whether files that have left it stay for a while. Opening it for writing deletes those whose time is up. */
  get retainsOldFiles(): boolean {
    return this.format.hasLog
  }

  /** What another engine has done to it that cannot be followed, in words. */
  get externalChange(): string | undefined {
    return this.reader.externalChange
  }

  /** A message about another engine's change, with what to do. */
  get externalChangeMessage(): string | undefined {
    return this.reader.externalChangeMessage
  }

  /** Why readers would not get the rows that it has, as a sentence. */
  get fault(): string | undefined {
    return this.reader.fault
  }

  get catalog(): CatalogTable | undefined {
    return this.reader.catalog
  }

  /** The key of the folder that its readers know. */
  get location(): string {
    return this.reader.location ?? this.folder
  }

  /** The names of its columns and of their parts by field id, if its readers go by those ids. */
  get fieldNames(): ReadonlyMap<number, string> | undefined {
    return this.reader.fieldNames
  }

  externalCompactions(): ExternalCompaction[] {
    return this.reader.externalCompactions()
  }

  files(): Iterable<[string, TableFile]> {
    return this.entries(Key.file)
  }

  /** The checksums of its files that hold no rows, by path. */
  documents(): Iterable<[string, number]> {
    return this.entries(Key.document)
  }

  /** The JSON of the value that gave a column its type, by the column's name. */
  causes(): Map<string, string> {
    return new Map(this.entries(Key.cause))
  }

  /** The parts of the source's position whose keys start with a prefix, by the rest of their keys. */
  positions<T>(prefix: string): Map<string, T> {
    return new Map(this.entries<T>(Key.position + prefix))
  }

  history(): Promise<History> {
    return this.reader.history()
  }

  get liveBytes(): number {
    return [...this.files()].reduce((sum, [, { bytes }]) => sum + bytes, 0)
  }

  get retainedBytes(): number {
    return this.reader.retainedBytes
  }

  /** The format knows them also where the state has been lost. */
  deletedRowsOf({ key }: ListedFile): DeletedRows | undefined {
    return this.reader.deletedRowsOf(pathIn(this.reader.keyOf(''), key))
  }

  statisticsOf(path: string): FileStatistics | undefined {
    return this.reader.statisticsOf(this.file(path)?.stored ?? path)
  }

  /** The key of one of its files of rows or, for any other path, of a document. */
  keyOf(path: string): string {
    const file = this.file(path)
    return file ? this.reader.keyOf(file.stored ?? path) : joinKey(this.folder, path)
  }

  /** A file as its state has it. */
  listed(path: string): ListedFile {
    return { path, key: this.keyOf(path), bytes: this.file(path)!.bytes }
  }

  /** The table or one of its files, as users know it. */
  locate(path: string = ''): string {
    return this.runtime.store.locate(this.keyOf(path))
  }

  /** The DuckDB query that reads all of it. */
  get query(): string {
    return this.format.query({ folder: this.locate(), mayLackColumns: this.mayLackColumns, catalog: this.catalog })
  }

  /** Writes a file for `Transaction.addStaged`. With the table's present columns that needs no ownership, so another process can do it. */
  async stage(path: string, source: FileSource, draft?: Draft): Promise<StagedFile> {
    return this.reader.stage(
      path,
      source,
      draft ?? { descriptor: this.descriptor, columns: this.schema, oldNames: new Map() },
    )
  }

  /** Lists the files, which takes time in step with their number. */
  async list(): Promise<Listing> {
    const listing: Listing = { intact: [], damaged: [], unknown: [], external: [], missing: [] }
    const present = new Set(this.externalCompactions().flatMap(({ replaced }) => replaced))
    for (const file of await this.reader.listFiles()) {
      const known = this.file(file.path)
      present.add(file.path)
      if (file.isExternal) listing.external.push(file)
      else if (!known || known.removed) listing.unknown.push(file)
      else listing[known.bytes === file.bytes || known.foreign ? 'intact' : 'damaged'].push(file)
    }
    for (const [path] of this.files()) if (!present.has(path)) listing.missing.push(path)
    return listing
  }

  /** Whether its records name files though it has no log, as when that has been deleted or its first commit was cut short. */
  async hasLostLog(): Promise<boolean> {
    if (!this.format.hasLog || this.source !== undefined || (await this.hasLiveWriter())) return false
    const { records } = await new Records(this.runtime.store, this.folder).load()
    return [...new State(records).entries(Key.file)].length > 0
  }

  /** The error for a file whose size has changed, or that a log names though it is lost. */
  damage({ path, bytes }: Pick<ListedFile, 'path' | 'bytes'>): DamageError {
    const restore = `Restore it${this.descriptor?.kind === 'mirror' ? ', or run the mirror, which copies the table again' : ''}.`
    if (this.format.hasLog && bytes === 0)
      return new DamageError(
        `${this.locate(path)}${this.file(path)?.marks ? ', or the file that marks its deleted rows,' : ''} is missing. ${restore}`,
      )
    const sizes = `it has ${formatCount(bytes, 'byte')}, and was written with ${formatCount(this.file(path)!.bytes)}`
    const advice = this.allowsRemovedFiles
      ? `Restore it, or move it away to go on without its rows. If you changed it yourself, delete the numbered .json files in ${this.locate(STATE_FOLDER)}. ${REAPPLY_ADVICE}`
      : restore
    return new DamageError(`${this.locate(path)} is damaged: ${sizes}. ${advice}`)
  }
}

/** A table that this run owns. Only a `Transaction` changes it. */
export class Table<Settings extends TableSettings = TableSettings> extends TableView<Settings> {
  /** How many times this run has written a file again for its columns. */
  conformedFiles: number = 0
  /** The size of the files of rows and the marks that this run has committed. */
  writtenBytes: number = 0
  /** The listing that opening took, and the version that it is of. */
  private opening?: { version: number; listing: Listing }

  constructor(
    runtime: Runtime,
    folder: string,
    format: TableFormat,
    readonly writer: TableWriter,
  ) {
    super(runtime, folder, format, writer)
  }

  /** Keeps a listing for the next call of `list`, since a writer often starts with one. */
  keepListing(listing: Listing | undefined): void {
    this.opening = listing && { version: this.version, listing }
  }

  override async list(): Promise<Listing> {
    const { opening } = this
    this.opening = undefined
    return opening?.version === this.version ? opening.listing : super.list()
  }
}
