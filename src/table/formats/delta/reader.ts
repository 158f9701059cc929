// A Delta table's state, and how far its log still agrees with that.
import { randomUUID } from 'node:crypto'

import { DamageError } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import type { FileSource } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import { type Entry, joinKey, pathIn, STATE_FOLDER } from '../../../store/store.js'
import type { State } from '../../state/chain.js'
import { Key, type TableFile } from '../../state/entries.js'
import { BACKUP_ENDING } from '../../state/records.js'
import type {
  DeletedRows,
  ExternalCompaction,
  FileStatistics,
  History,
  ListedFile,
  StagedFile,
  TableReader,
  VisibleFile,
} from '../format.js'
import { type Add, comparableSchema, partitionValuesOf, schemaString, unmetNeed } from './actions.js'
import { parseStored, storedPath, upload } from './files.js'
import type { DeltaLog } from './log.js'
import { BOUNDED_PROPERTY, boundedNames, parseStatistics } from './statistics.js'
import { decodeVector, rangeOf, vectorPath } from './vectors.js'

/** The files of one partition that only the state has, and those that only the log has. */
interface Difference {
  replaced: [string, TableFile][]
  external: [string, Add][]
}

export class DeltaReader<S extends State = State> implements TableReader {
  constructor(
    protected readonly runtime: Runtime,
    protected readonly folder: string,
    protected readonly log: DeltaLog,
    readonly state: S,
  ) {}

  get externalChange(): string | undefined {
    const { protocol, metadata, externalChange } = this.log
    const schema = this.state.get<Column[]>(Key.schema)
    const change = unmetNeed(protocol, metadata) ?? externalChange
    if (change || !metadata || !schema) return change
    if (comparableSchema(metadata.schemaString) !== comparableSchema(schemaString(schema, metadata.partitionColumns)))
      return 'changed the columns'
    return this.hasOtherRows ? 'added or removed rows' : undefined
  }

  get retainedBytes(): number {
    const { files, tombstones } = this.log
    const sizes = new Map([...tombstones.values()].map(({ path, size }) => [decodeURIComponent(path), size ?? 0]))
    return [...sizes].reduce((sum, [path, size]) => sum + (files.has(path) ? 0 : size), 0)
  }

  /**
   * Whether the log's files differ from the state's by more than a compaction. The entries may be gone, and then only the
   * counts tell. A file of ours that only the log has shows that the commit which removed it has been overwritten.
   */
  protected get hasOtherRows(): boolean {
    if (this.log.duplicates.size > 0) return true
    const own = [...this.state.entries<TableFile>(Key.file)].map(
      ([, file]) => [file, this.log.files.get(file.stored!)] as const,
    )
    if (own.some(([{ marks }, add]) => add && (marks?.count ?? 0) !== (add.deletionVector?.cardinality ?? 0)))
      return true
    return this.differences().some(({ replaced, external }) => {
      const gained =
        external.reduce((sum, [, { stats }]) => sum + (parseStatistics(stats).numRecords ?? NaN), 0) -
        replaced.reduce((sum, [, { rows }]) => sum + rows, 0)
      return Math.abs(gained) > 0 || replaced.length === 0 || external.some(([path]) => parseStored(path))
    })
  }

  deletedRowsOf(stored: string): DeletedRows | undefined {
    const vector = this.log.files.get(stored)?.deletionVector
    if (!vector) return undefined
    const { store } = this.runtime
    const positions = async (): Promise<Uint32Array> => {
      const key = this.keyOf(vectorPath(vector) ?? stored)
      const framed = await store.read(key, rangeOf(vector))
      const found = framed && (await decodeVector(framed, vector))
      if (found?.length === vector.cardinality) return found
      throw new DamageError(
        `The deletion vector in ${store.locate(key)} is missing or damaged. Restore it, or delete that file and run the mirror.`,
      )
    }
    return { count: vector.cardinality, positions }
  }

  externalCompactions(): ExternalCompaction[] {
    return this.differences().map(({ replaced, external }) => ({
      replaced: replaced.map(([path]) => path),
      files: external.map(([path, { size }]) => ({ path, key: this.keyOf(path), bytes: size })),
    }))
  }

  keyOf(stored: string): string {
    return joinKey(this.folder, stored)
  }

  async listFiles(): Promise<VisibleFile[]> {
    const sizes = new Map((await this.listFolder()).map(({ key, bytes }) => [key, bytes]))
    return [...this.log.files.keys()].sort().map(stored => {
      const [key, own] = [this.keyOf(stored), parseStored(stored)]
      const path = own?.path ?? stored
      const { deletionVector: vector } = this.log.files.get(stored)!
      const isCut =
        vector && vectorPath(vector) && (sizes.get(this.keyOf(vectorPath(vector)!)) ?? 0) < rangeOf(vector).end
      const isLost = !sizes.has(key) || Boolean(isCut)
      return { path, stored, key, bytes: isLost ? 0 : sizes.get(key)!, isExternal: !own, isLost }
    })
  }

  /** Its files are those that have left the table, and those that a killed run never committed. */
  async history(): Promise<History> {
    const { log, folder } = this
    const all = (await this.listFolder()).map(entry => ({ ...entry, path: pathIn(folder, entry.key) }))
    const removed = new Set([...log.tombstones.values()].map(({ path }) => decodeURIComponent(path)))
    const isOld = ({ path }: ListedFile): boolean =>
      !log.files.has(path) && (removed.has(path) || parseStored(path) !== undefined)
    const present = new Set(all.map(({ path }) => path))
    return { files: all.filter(isOld), hasBoundsOfDeletedFiles: () => log.hasRemoved(path => !present.has(path)) }
  }

  statisticsOf(stored: string): FileStatistics {
    const { stats, partitionValues } = this.log.files.get(stored) ?? {}
    const { numRecords: rows, minValues, maxValues, nullCount } = parseStatistics(stats)
    const [min, max, nulls, partition] = [minValues, maxValues, nullCount, partitionValues].map(
      values => new Map(Object.entries(values ?? {})),
    )
    const bounded = boundedNames(this.log.metadata?.configuration[BOUNDED_PROPERTY])
    return { rows, min, max, bounded, nulls, partition }
  }

  /** The file is written straight to a name of its own, since no reader sees it before the log names it. */
  async stage(path: string, source: FileSource): Promise<StagedFile> {
    const stored = storedPath(path)
    return { ...(await upload(this.runtime, this.keyOf(stored), source, this.stateFolder, true)), path, stored }
  }

  /** A commit cannot be taken back, so the document waits as a whole file and not as an upload that can expire. */
  async stageDocument(path: string, source: FileSource): Promise<StagedFile> {
    const key = joinKey(this.stateFolder, randomUUID() + BACKUP_ENDING)
    return { ...(await upload(this.runtime, key, source, this.stateFolder, false)), path }
  }

  async discard({ key }: StagedFile): Promise<void> {
    await this.runtime.store.remove(key)
  }

  protected get stateFolder(): string {
    return joinKey(this.folder, STATE_FOLDER)
  }

  /** Where all files lie in the folder itself, that spares listing the log. */
  protected async listFolder(): Promise<Entry[]> {
    const { metadata, files, tombstones } = this.log
    const isFlat =
      metadata?.partitionColumns.length === 0 &&
      ![...files.values(), ...tombstones.values()].some(({ path }) => path.includes('/'))
    return this.runtime.store.list(this.folder, isFlat ? 'shallow' : 'deep')
  }

  private differences(): Difference[] {
    const { files, metadata } = this.log
    const own = [...this.state.entries<TableFile>(Key.file)]
    const stored = new Set(own.map(([, file]) => file.stored))
    const partitionOf = (values: Add['partitionValues']): string =>
      String(metadata?.partitionColumns.map(name => Number(values[name])))
    const replaced = groupBy(
      own.filter(([, file]) => !file.removed && !files.has(file.stored!)),
      ([path]) => partitionOf(partitionValuesOf(path)),
    )
    const external = groupBy(
      [...files].filter(([path]) => !stored.has(path)),
      ([, add]) => partitionOf(add.partitionValues),
    )
    return [...new Set([...replaced.keys(), ...external.keys()])].map(key => ({
      replaced: replaced.get(key) ?? [],
      external: external.get(key) ?? [],
    }))
  }
}
