// What an Iceberg table's manifests say of its files.
import { partitionAt, partitionValuesIn } from '../../../common/partitions.js'
import { UNDATED } from '../../../common/spans.js'
import { mapSettled } from '../../../common/tasks.js'
import { setFieldIds } from '../../../parquet/field-ids.js'
import type { FileSource } from '../../../run/files.js'
import type { Column } from '../../../schema/column.js'
import { type Entry, joinKey, pathIn } from '../../../store/store.js'
import type { State } from '../../state/chain.js'
import { type Descriptor, Key } from '../../state/entries.js'
import { isParquet } from '../folders.js'
import type { DeletedRows, Draft, FileStatistics, History, StagedFile, TableReader } from '../format.js'
import { type LoggedFile, LogReader } from '../log-reader.js'
import type { CatalogTable } from '../options.js'
import { storedPath, upload } from '../stored-files.js'
import { listMetadata } from './expiry.js'
import type { IcebergLog } from './log.js'
import { decodeManifest, partitionValueOf } from './manifests.js'
import { ancestry, type Metadata, Property, specWithId } from './metadata.js'
import { isKnownSpec, partitioningOf, partitionStartMs } from './partitions.js'
import { type Field, flattened, NextFields, numbered } from './schema.js'
import { parseStatistics, type StagedStatistics, stagedStatistics } from './statistics.js'

/** Ours start with that word, and those of other engines end with it. */
const DELETES_NAME = /(^|\/)deletes-[^/]*$|-deletes\.parquet$/

export class IcebergReader<S extends State = State> extends LogReader<IcebergLog, S> implements TableReader {
  /** It holds the ids that staged files have, for as long as the columns stay. */
  private next?: { schemaId?: number; fields: NextFields }
  private names?: { metadata?: Metadata; byId: Map<number, string> }

  get catalog(): CatalogTable | undefined {
    return this.log.catalog.table
  }

  get location(): string {
    return this.log.folder
  }

  get isUnfinished(): boolean {
    return Boolean(this.log.loaded?.isUnfinished)
  }

  get fieldNames(): ReadonlyMap<number, string> {
    const { metadata, fields } = this.log
    if (!this.names || this.names.metadata !== metadata)
      this.names = { metadata, byId: new Map(flattened(fields).map(({ id, name }) => [id, name])) }
    return this.names.byId
  }

  get fault(): string | undefined {
    const { metadata, isMoved, files } = this.log
    const place = this.runtime.store.locate(this.folder)
    if (isMoved)
      return `${place} has been moved or copied, and readers still look for its files in ${metadata!.location}. Run compact on it, which gives it new metadata.`
    const total = metadata && ancestry(metadata)[0]?.summary?.['total-records']
    const rows = [...files.values()].reduce((sum, { file }) => sum + file.record_count, 0n)
    return total && total !== String(rows)
      ? `The snapshot of ${place} counts ${total} rows, and its manifests ${rows}.`
      : undefined
  }

  get retainedBytes(): number {
    const later = this.log.metadata ? ancestry(this.log.metadata).slice(0, -1) : []
    return later.reduce((sum, { summary }) => sum + Number(summary?.['removed-files-size'] ?? 0), 0)
  }

  keyOf(stored: string): string {
    return joinKey(this.log.dataFolder, stored)
  }

  deletedRowsOf(stored: string): DeletedRows | undefined {
    return this.log.deletes.rows.get(stored)
  }

  /** Its files are those that have left the table, and those that were never committed. */
  async history(): Promise<History> {
    const { log } = this
    const all = (await this.listFolder()).map(entry => ({ ...entry, path: pathIn(log.dataFolder, entry.key) }))
    const files = all.filter(
      ({ path }) => isParquet(path) && !log.files.has(path) && !log.deletes.files.has(path) && !DELETES_NAME.test(path),
    )
    return { files, hasBoundsOfDeletedFiles: () => this.hasBoundsOfOthers(new Set(all.map(({ path }) => path))) }
  }

  statisticsOf(stored: string): FileStatistics | undefined {
    const { files, metadata, fields } = this.log
    const live = files.get(stored)
    const spec = live && specWithId(metadata!, live.specId)
    if (!spec || !isKnownSpec(spec)) return undefined
    return parseStatistics(live.file, spec, fields, this.state.get<Column[]>(Key.schema) ?? [])
  }

  /** The file is written straight to a name of its own, since no reader sees it before a manifest names it. */
  async stage(path: string, source: FileSource, draft: Draft): Promise<StagedFile> {
    const [stored, fields, partitioning] = [storedPath(path), this.fieldsFor(draft), partitioningOf(draft)]
    let ids: number[] = []
    const file = await upload(this.runtime, this.keyOf(stored), source, this.waitingFolder, {
      edit: local => void (ids = setFieldIds(local, numbered(fields))),
      statisticsOf: (metadata, columns) =>
        JSON.stringify({
          ids,
          ...stagedStatistics(metadata, columns, fields, partitioning),
        } satisfies StagedStatistics),
    })
    return { ...file, path, stored }
  }

  /** Where a file lies on a disk until it is whole. */
  protected get waitingFolder(): string {
    return this.log.folder === this.folder ? this.stateFolder : this.log.dataFolder
  }

  protected fieldsFor(draft: Draft): Field[] {
    const { metadata, fields, catalog } = this.log
    const schemaId = metadata?.['current-schema-id']
    if (!this.next || this.next.schemaId !== schemaId)
      this.next = { schemaId, fields: new NextFields(fields, metadata?.['last-column-id'] ?? 0, catalog.lowersNames) }
    return this.next.fields.of(draft)
  }

  protected async listDataFolder(): Promise<Entry[]> {
    return this.runtime.store.list(this.log.dataFolder, 'deep')
  }

  protected hasOtherColumns(): boolean {
    return this.log.columnsText !== this.log.metadata!.properties?.[Property.columns]
  }

  protected describe(stored: string): LoggedFile {
    const { file, specId } = this.log.files.get(stored)!
    const [spec, value] = [specWithId(this.log.metadata!, specId), partitionValueOf(file)]
    const keys = this.state.get<Descriptor>(Key.descriptor)?.partitions ?? []
    const own = { bytes: Number(file.file_size_in_bytes), rows: Number(file.record_count) }
    if (keys.length === 0) return { ...own, partition: '' }
    if (!spec || !isKnownSpec(spec) || spec.fields[0]?.transform !== keys.at(-1)) return own
    const startMs = value === null ? UNDATED.start : partitionStartMs(keys.at(-1)!, value ?? 0)
    return { ...own, partition: this.partitionKey(`${partitionAt(keys, startMs)}/`) }
  }

  protected partitionKey(path: string): string {
    return String(partitionValuesIn(path))
  }

  protected hasWholeMarks(stored: string, sizes: Map<string, number>): boolean {
    const { files, rows } = this.log.deletes
    return (rows.get(stored)?.sources ?? []).every(
      source => sizes.get(this.keyOf(source)) === Number(files.get(source)!.file.file_size_in_bytes),
    )
  }

  /** Whether any manifest, in use or not, has the bounds of a file of rows that is not among some. */
  private async hasBoundsOfOthers(present: Set<string>): Promise<boolean> {
    const { log, runtime } = this
    const listed = log.loaded ? await listMetadata(runtime.store, log) : []
    const manifests = listed.filter(({ key }) => /\/(?!snap-)[^/]*\.avro$/.test(key))
    const found = await mapSettled(manifests, 16, async ({ key }) => {
      const body = await runtime.store.read(key)
      try {
        return decodeManifest(body!).some(
          ({ data_file: file }) =>
            !file.content && file.lower_bounds?.length && !present.has(log.storedOf(file.file_path)!),
        )
      } catch {
        // what a damaged one holds is not known
        return body !== undefined
      }
    })
    return found.includes(true)
  }
}
