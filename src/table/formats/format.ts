// How readers learn of a table's commits. Each folder beside this file implements it for one format.
import type { FileSource, StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import type { Entry, Staged } from '../../store/store.js'
import type { Chain, State } from '../state/chain.js'
import type { Changes, Descriptor } from '../state/entries.js'
import type { Loaded } from '../state/records.js'
import type { DdlDialect, DdlTable } from './ddl.js'
import type { CatalogSettings, CatalogTable, FormatName } from './options.js'

export interface ListedFile extends Entry {
  /** Its path in the table. */
  path: string
}

/** A file that the table's readers take. */
export interface VisibleFile extends ListedFile {
  /** Its path on the store, where that is not `path`. */
  stored?: string
  /** Set if another engine has committed it. */
  isExternal?: boolean
  /** Set if readers look for it in vain. */
  isLost?: boolean
}

/** A file that waits for a commit. It is plain data, so one process can stage it and another commit it. */
export interface StagedFile extends StagedRows {
  path: string
  stored?: string
  /** What the format tells readers of its values, in the format's own notation. */
  statistics?: string
}

/** What a log says of a file's rows. Readers skip the file by it. All maps are by column, and may lack any. */
export interface FileStatistics {
  rows?: number
  min: Map<string, unknown>
  max: Map<string, unknown>
  /** The columns for which readers take absent bounds to mean that there is no value. */
  bounded: string[]
  nulls: Map<string, unknown>
  /** Absent in a format that takes no values from the names of folders. */
  partition?: Map<string, unknown>
}

/** Our files of one partition, by their paths, that another engine has replaced by its own. */
export interface ExternalCompaction {
  replaced: string[]
  files: ListedFile[]
}

/** The rows of a file that readers pass over. */
export interface DeletedRows {
  count: number
  /** Sorted, and counted from 0. */
  positions(): Promise<Uint32Array>
}

/** What a table still stores of its earlier versions. */
export interface History {
  files: ListedFile[]
  /** Whether its log still has the least and greatest values of files that are gone. It may take many requests. */
  hasBoundsOfDeletedFiles(): Promise<boolean>
}

/** What a table is to be once a transaction is committed, as far as its files must agree with that. */
export interface Draft {
  descriptor?: Descriptor
  columns: Column[]
  /** The names that renamed columns have now, by their new names. A column that only takes over a name has ''. */
  oldNames: Map<string, string>
}

/** What one transaction does to its table. */
export interface Commit {
  draft: Draft
  changes: Changes
  files: StagedFile[]
  /** Files that hold no rows. They are published after those that do. */
  documents: StagedFile[]
  /** The paths among both that may be taken already. */
  replaces: Set<string>
  /** For each file that has more rows marked as deleted than before, by its path on the store: the positions of them all. */
  marked: Map<string, Uint32Array>
  removedFiles: string[]
  removedDocuments: string[]
  /** The paths of the files of other engines that leave the table. */
  removedExternal: string[]
  /** Set if it changes the types of the columns that the files have, and gives them no new one. */
  onlyWidens: boolean
  /** Unset if the table has the same rows afterwards. */
  changesRows: boolean
  /** Set if nothing may be left of earlier versions. */
  forgetsHistory: boolean
}

/** A commit to one table, as steps that the commit record of another table can include. */
export interface JoinedCommit {
  state: Chain
  changes: Changes
  /** Groups of files to publish, one group after the other. */
  publish: Staged[][]
  /** The keys among those files that may be taken already. */
  replaces: string[]
  remove: string[]
}

/** One table as of its last commit. Only this knows where the files of rows lie, which a catalog may choose. */
export interface TableReader {
  readonly state: State
  /** What another engine has done to the table that cannot be followed, in words. */
  readonly externalChange?: string
  /** A message about that change, with what to do. */
  readonly externalChangeMessage?: string
  /** Set if readers do not get its last commit yet. */
  readonly isUnfinished?: boolean
  /** Why readers would not get the rows that it has, as a sentence. */
  readonly fault?: string
  /** Where it is registered, if anywhere. */
  readonly catalog?: CatalogTable
  /** The key of the folder that its readers know, in a format where that need not be the one with its state. */
  readonly location?: string
  /** The names of its columns and of their parts by field id, in a format whose readers go by those ids. */
  readonly fieldNames?: ReadonlyMap<number, string>
  externalCompactions(): ExternalCompaction[]
  /** The key of a file of rows, given its path on the store. */
  keyOf(stored: string): string
  /** Sorted by key. It takes time in step with the size of the table. */
  listFiles(): Promise<VisibleFile[]>
  history(): Promise<History>
  /** The size of the files that have left the table and are still kept. */
  readonly retainedBytes: number
  deletedRowsOf(stored: string): DeletedRows | undefined
  /** What readers are told of a file before they open it, if anything. */
  statisticsOf(stored: string): FileStatistics | undefined
  stage(path: string, source: FileSource, draft: Draft): Promise<StagedFile>
  stageDocument(path: string, source: FileSource): Promise<StagedFile>
  discard(file: StagedFile): Promise<void>
}

/** One table, owned by this run. After a failed commit it must be opened again. */
export interface TableWriter extends TableReader {
  readonly state: Chain
  /** Reads what other engines have committed, and says whether they have. It fails on a change that cannot be followed,
   * and with a `StaleError` if the table must be opened again. It also deletes the old files whose time is up. */
  refresh(): Promise<boolean>
  /** Does all of a commit and of those that have joined it or, after a crash, none of them. */
  commit(commit: Commit, joined: JoinedCommit[]): Promise<void>
  /** Absent in a format whose tables each need a commit of their own. */
  join?(commit: Commit): JoinedCommit
}

export interface WriterOptions {
  /** The folder's records, as they were a moment ago. */
  loaded: Loaded
  /** Whether a path in the table is one that the product writes. What killed runs left at such paths is cleared. */
  owns(path: string): boolean
  /** Set if the run replaces every row, so that it does not matter what other engines have done to them. */
  replacesAll?: boolean
  /** Set if the run can write every row anew, so that it may open a table whose log has lost a commit. */
  mendsItself?: boolean
  retainMs?: number
  /** The `retainMs` of a new table for which none is given. */
  defaultRetainMs?: number
  catalog?: CatalogSettings
  /** The name that a new table gets in the catalog. */
  name: string
}

/** `folder` is where a table's state and documents lie. */
export interface TableFormat {
  readonly name: FormatName
  /**
   * Whether readers follow a log, and not a listing. Then files may lack the later columns, a file that has left the
   * table stays for a while, readers take a merge for no change, and they fail on a missing file.
   */
  readonly hasLog: boolean
  /** Whether its files hold some types in another form, which `tableFormatType` gives. */
  readonly substitutesTypes: boolean
  /** Set if so many of its readers take rows that are marked as deleted that no option is needed for that. */
  readonly marksRowsByDefault?: boolean
  /** The path that a new table gets, given one made of names that `safeName` has encoded. */
  folderFor(path: string): string
  /** Whether a path in a table's location is of its log or, under any name that an engine may give, of its rows. */
  ownsFile(path: string): boolean
  /** Whether a folder that has no records holds a table of this format. */
  exists(runtime: Runtime, folder: string): Promise<boolean>
  read(runtime: Runtime, folder: string, loaded: Loaded): Promise<TableReader>
  /** Takes a table over, or starts one. It finishes what the last writer left half done. */
  open(runtime: Runtime, folder: string, options: WriterOptions): Promise<TableWriter>
  /** The DuckDB query that reads a whole table. */
  query(table: Pick<DdlTable, 'folder' | 'mayLackColumns' | 'catalog'>): string
  /** The statement that makes it a table in another engine. */
  ddl(dialect: DdlDialect, table: DdlTable): string
}
