// A table's state, and how far the log of its format still agrees with that.
import { randomUUID } from 'node:crypto'

import { groupBy } from '../../common/tasks.js'
import type { FileSource } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { type Entry, joinKey, STATE_FOLDER } from '../../store/store.js'
import type { State } from '../state/chain.js'
import { type Descriptor, Key, type TableFile } from '../state/entries.js'
import { BACKUP_ENDING } from '../state/records.js'
import type { DeletedRows, ExternalCompaction, StagedFile, VisibleFile } from './format.js'
import { externalChangeMessage, type TableLog } from './log-state.js'
import { parseStored, upload } from './stored-files.js'

/** What a log says of one of its files. */
export interface LoggedFile {
  bytes: number
  rows?: number
  /** Names its partition, as `partitionKey` does. Absent if it may have rows of several. */
  partition?: string
}

/** The files of one partition that only the state has, and those that only the log has. */
interface Difference {
  replaced: [string, TableFile][]
  external: [string, LoggedFile][]
}

export abstract class LogReader<Log extends TableLog, S extends State> {
  private listed?: Entry[]

  constructor(
    protected readonly runtime: Runtime,
    protected readonly folder: string,
    protected readonly log: Log,
    readonly state: S,
  ) {}

  abstract keyOf(stored: string): string
  abstract deletedRowsOf(stored: string): DeletedRows | undefined
  /** Whether another engine has changed the columns, given those of the state. */
  protected abstract hasOtherColumns(schema: Column[]): boolean
  protected abstract describe(stored: string): LoggedFile
  /** Names the partition that a path of the table lies in. */
  protected abstract partitionKey(path: string): string
  /** All that lies in the folder of the files of rows. */
  protected abstract listDataFolder(): Promise<Entry[]>
  /** Whether what marks a file's deleted rows is all there, given the sizes of the folder's files by key. */
  protected abstract hasWholeMarks(stored: string, sizes: Map<string, number>): boolean

  get externalChange(): string | undefined {
    const { unmetNeed, externalChange, version } = this.log
    const schema = this.state.get<Column[]>(Key.schema)
    const change = unmetNeed ?? externalChange
    if (change || version < 0 || !schema) return change
    if (this.hasOtherColumns(schema)) return 'changed the columns'
    return this.hasOtherRows ? 'added or removed rows' : undefined
  }

  get externalChangeMessage(): string | undefined {
    const [{ externalChange, state }, place] = [this, this.runtime.store.locate(this.folder)]
    if (!externalChange) return undefined
    return state.get<Descriptor>(Key.descriptor)?.kind === 'mirror' && !this.log.unmetNeed && this.mayHaveLostCommit
      ? `The log of ${place} has lost a commit, or another engine has changed its rows. Run the mirror again, which copies it anew. If its table is gone, --prune removes it.`
      : externalChangeMessage(externalChange, place)
  }

  /** Whether the rows differ though no entry tells of a change, as when one of ours has been overwritten or lost. */
  get mayHaveLostCommit(): boolean {
    return !this.log.externalChange && this.state.get(Key.schema) !== undefined && this.hasOtherRows
  }

  /**
   * Whether the log's files differ from the state's by more than a compaction. The entries may be gone, and then only the
   * counts tell. A file of ours that only the log has shows that the commit which removed it has been overwritten.
   */
  protected get hasOtherRows(): boolean {
    const hasOtherMarks = ([, { stored, marks }]: [string, TableFile]): boolean =>
      this.log.files.has(stored!) && (marks?.count ?? 0) !== (this.deletedRowsOf(stored!)?.count ?? 0)
    if ([...this.state.entries<TableFile>(Key.file)].some(hasOtherMarks)) return true
    return this.differences().some(({ replaced, external }) => {
      const gained =
        external.reduce((sum, [, { rows }]) => sum + (rows ?? NaN), 0) -
        replaced.reduce((sum, [, { rows }]) => sum + rows, 0)
      const isSuspect = ([stored]: [string, LoggedFile]): unknown => parseStored(stored) ?? this.deletedRowsOf(stored)
      return Math.abs(gained) > 0 || replaced.length === 0 || external.some(isSuspect)
    })
  }

  externalCompactions(): ExternalCompaction[] {
    return this.differences().map(({ replaced, external }) => ({
      replaced: replaced.map(([path]) => path),
      files: external.map(([path, { bytes }]) => ({ path, key: this.keyOf(path), bytes })),
    }))
  }

  async listFiles(): Promise<VisibleFile[]> {
    const sizes = new Map((await this.listFolder()).map(({ key, bytes }) => [key, bytes]))
    return [...this.log.files.keys()].sort().map(stored => {
      const [key, own] = [this.keyOf(stored), parseStored(stored)]
      const isLost = !sizes.has(key) || !this.hasWholeMarks(stored, sizes)
      return { path: own?.path ?? stored, stored, key, bytes: isLost ? 0 : sizes.get(key)!, isExternal: !own, isLost }
    })
  }

  /** A commit cannot be taken back, so the document waits as a whole file and not as an upload that can expire. */
  async stageDocument(path: string, source: FileSource): Promise<StagedFile> {
    const key = joinKey(this.stateFolder, randomUUID() + BACKUP_ENDING)
    return { ...(await upload(this.runtime, key, source, this.stateFolder)), path }
  }

  async discard({ key }: StagedFile): Promise<void> {
    await this.runtime.store.remove(key)
  }

  /** Keeps a listing for the next call of `listFolder`, since a writer often starts with one. */
  protected keepListing(listed: Entry[] | undefined): void {
    this.listed = listed
  }

  protected async listFolder(): Promise<Entry[]> {
    const { listed } = this
    this.listed = undefined
    return listed ?? this.listDataFolder()
  }

  protected get stateFolder(): string {
    return joinKey(this.folder, STATE_FOLDER)
  }

  private differences(): Difference[] {
    const { files } = this.log
    const own = [...this.state.entries<TableFile>(Key.file)]
    const known = new Set(own.map(([, file]) => file.stored))
    const gone = own.filter(([, file]) => !file.removed && !files.has(file.stored!))
    const added = [...files.keys()].flatMap((stored): Difference['external'] =>
      known.has(stored) ? [] : [[stored, this.describe(stored)]],
    )
    if (added.some(([, { partition }]) => partition === undefined)) return [{ replaced: gone, external: added }]
    const replaced = groupBy(gone, ([path]) => this.partitionKey(path))
    const external = groupBy(added, ([, { partition }]) => partition!)
    return [...new Set([...replaced.keys(), ...external.keys()])].map(key => ({
      replaced: replaced.get(key) ?? [],
      external: external.get(key) ?? [],
    }))
  }
}
