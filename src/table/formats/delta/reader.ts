// What a Delta table's log says of its files.
import { DamageError } from '../../../common/errors.js'
import type { FileSource } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import { type Entry, joinKey, pathIn } from '../../../store/store.js'
import type { State } from '../../state/chain.js'
import { Records } from '../../state/records.js'
import type { DeletedRows, FileStatistics, History, ListedFile, StagedFile, TableReader } from '../format.js'
import { type LoggedFile, LogReader } from '../log-reader.js'
import { readCommitted } from '../log-state.js'
import { parseStored, storedPath, upload } from '../stored-files.js'
import { type Add, comparableSchema, partitionValuesOf, schemaString } from './actions.js'
import { DeltaLog } from './log.js'
import { BOUNDED_PROPERTY, boundedNames, parseStatistics, statisticsOf } from './statistics.js'
import { decodeVector, rangeOf, vectorPath } from './vectors.js'

export class DeltaReader<S extends State = State> extends LogReader<DeltaLog, S> implements TableReader {
  get retainedBytes(): number {
    const { files, tombstones } = this.log
    const sizes = new Map([...tombstones.values()].map(({ path, size }) => [decodeURIComponent(path), size ?? 0]))
    return [...sizes].reduce((sum, [path, size]) => sum + (files.has(path) ? 0 : size), 0)
  }

  protected override get hasOtherRows(): boolean {
    return this.log.duplicates.size > 0 || super.hasOtherRows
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

  keyOf(stored: string): string {
    return joinKey(this.folder, stored)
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
    return {
      ...(await upload(this.runtime, this.keyOf(stored), source, this.stateFolder, { statisticsOf })),
      path,
      stored,
    }
  }

  /** Where all files lie in the folder itself, that spares listing the log. */
  protected async listDataFolder(): Promise<Entry[]> {
    const { metadata, files, tombstones } = this.log
    const isFlat =
      metadata?.partitionColumns.length === 0 &&
      ![...files.values(), ...tombstones.values()].some(({ path }) => path.includes('/'))
    return this.runtime.store.list(this.folder, isFlat ? 'shallow' : 'deep')
  }

  protected hasOtherColumns(schema: Column[]): boolean {
    const { metadata, columnsText } = this.log
    return metadata !== undefined && columnsText !== comparableSchema(schemaString(schema, metadata.partitionColumns))
  }

  protected describe(stored: string): LoggedFile {
    const { size, stats, partitionValues } = this.log.files.get(stored)!
    return { bytes: size, rows: parseStatistics(stats).numRecords, partition: this.partitionWith(partitionValues) }
  }

  protected partitionKey(path: string): string {
    return this.partitionWith(partitionValuesOf(path))
  }

  protected hasWholeMarks(stored: string, sizes: Map<string, number>): boolean {
    const { deletionVector: vector } = this.log.files.get(stored)!
    const path = vectorPath(vector)
    return !path || (sizes.get(this.keyOf(path)) ?? 0) >= rangeOf(vector!).end
  }

  private partitionWith(values: Add['partitionValues']): string {
    return String(this.log.metadata?.partitionColumns.map(name => Number(values[name])))
  }
}

export async function readDelta(runtime: Runtime, folder: string): Promise<TableReader> {
  const [log, state] = await readCommitted(new Records(runtime.store, folder), () => DeltaLog.read(runtime, folder))
  return new DeltaReader(runtime, folder, log, state)
}
