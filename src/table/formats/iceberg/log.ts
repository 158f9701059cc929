// An Iceberg table as its current snapshot has it.
import { existsSync, realpathSync } from 'node:fs'

import { DamageError, messageOf, StaleError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey } from '../../../store/store.js'
import type { TableLog } from '../log-state.js'
import { type Catalog, DATA_FOLDER, type LoadedTable } from './catalog.js'
import { type Deletes, resolveDeletes } from './deletes.js'
import {
  Content,
  type DataFile,
  decodeList,
  decodeManifest,
  type LiveFile,
  type Manifest,
  type ManifestFile,
  Status,
} from './manifests.js'
import { ancestry, currentSchema, type Metadata, normalized, Property, type Snapshot, specWithId } from './metadata.js'
import { isKnownSpec } from './partitions.js'
import { digestOf, type Field } from './schema.js'

const recordIn = (metadata: Metadata | undefined): number | undefined =>
  Number(metadata?.properties?.[Property.record]) || undefined

/** All that a commit of another engine can change and that matters here. */
function essenceOf(metadata: Metadata | undefined): string {
  const ids = [metadata?.['current-snapshot-id'], metadata?.['current-schema-id'], metadata?.['default-spec-id']]
  return String([...ids, metadata?.['format-version'], metadata?.location, recordIn(metadata)])
}

/** On a disk, a link may give one folder two paths. */
const isSamePlace = (a: string, b: string): boolean =>
  a === b || ([a, b].every(each => each.startsWith('/') && existsSync(each)) && realpathSync(a) === realpathSync(b))

/** All files are named by their paths below the table's folder of data. */
export class IcebergLog implements TableLog {
  /** It counts the changes that this process has seen. */
  version: number = -1
  loaded?: LoadedTable
  manifests: Manifest[] = []
  readonly files: Map<string, LiveFile> = new Map()
  deletes: Deletes = { files: new Map(), rows: new Map() }
  /** Whether it has been moved or copied, so that its metadata names the files of another place. */
  isMoved: boolean = false
  private readonly unusable: WeakMap<Manifest, boolean> = new WeakMap()

  private constructor(
    private readonly runtime: Runtime,
    readonly catalog: Catalog,
    private readonly stateFolder: string,
  ) {}

  static async read(runtime: Runtime, catalog: Catalog, folder: string): Promise<IcebergLog> {
    const log = new IcebergLog(runtime, catalog, folder)
    await log.catchUp()
    return log
  }

  get metadata(): Metadata | undefined {
    return this.loaded?.metadata
  }

  get fields(): Field[] {
    return this.metadata ? currentSchema(this.metadata).fields : []
  }

  /** The key of the folder that the table lies in. Until a catalog has chosen that, it is the one with our state. */
  get folder(): string {
    return this.loaded?.folder ?? this.stateFolder
  }

  get dataFolder(): string {
    return joinKey(this.folder, DATA_FOLDER)
  }

  get record(): number | undefined {
    return recordIn(this.metadata)
  }

  get columnsText(): string | undefined {
    return this.version < 0 ? undefined : digestOf(this.fields)
  }

  get unmetNeed(): string | undefined {
    const { metadata } = this
    return metadata && metadata['format-version'] !== 2
      ? `changed the format version (to ${metadata['format-version']})`
      : undefined
  }

  get externalChange(): string | undefined {
    const { metadata, record, manifests } = this
    if (!metadata) return undefined
    for (const { summary = {}, 'snapshot-id': id } of ancestry(metadata)) {
      if (Number(summary[Property.record]) === record) break
      if (summary[Property.record] && record) return `rolled back the rows (to snapshot ${id})`
      if (summary.operation !== 'replace')
        return `changed the rows (${summary.operation ?? 'a write'}, in snapshot ${id})`
    }
    const specIds = [metadata['default-spec-id'], ...manifests.map(({ file }) => file.partition_spec_id)]
    if (!specIds.every(id => isKnownSpec(specWithId(metadata, id) ?? { 'spec-id': id, fields: [] })))
      return 'changed the partitions'
    return manifests.some(manifest => this.hasUnusableFiles(manifest))
      ? 'written equality deletes, or files that are no Parquet or lie outside the data folder'
      : undefined
  }

  async catchUp(): Promise<void> {
    for (let loaded = await this.catalog.load(); ;) {
      if (!loaded && this.version < 0) return
      if (!loaded) throw new StaleError(`The metadata of ${this.runtime.store.locate(this.folder)} has been removed.`)
      try {
        return await this.adopt(loaded)
      } catch (error) {
        // a living writer deletes the manifests of a snapshot once that has expired
        const earlier = loaded
        loaded = error instanceof DamageError ? await this.catalog.load() : undefined
        if (!loaded || essenceOf(loaded.metadata) === essenceOf(earlier.metadata)) throw error
      }
    }
  }

  /** Moves on to some metadata. `written` has the manifests of its current snapshot, if this run has made that. */
  async adopt(loaded: LoadedTable, written?: Manifest[]): Promise<void> {
    const [current] = ancestry(loaded.metadata)
    const isSame = essenceOf(loaded.metadata) === essenceOf(this.metadata)
    if (isSame) this.loaded = loaded
    else await this.index(loaded, written ?? (await this.readManifests(loaded, current)))
    this.isMoved = !isSamePlace(normalized(loaded.metadata.location), this.runtime.store.locate(loaded.folder))
    // a catalog has a table from when it is created, and readers have rows from its first commit
    const exists = current ?? recordIn(loaded.metadata) ?? (loaded.file && !this.catalog.table)
    if (exists && !isSame) this.version++
  }

  /** Whether a manifest has files that are in neither `files` nor `deletes`. */
  hasUnusableFiles(manifest: Manifest): boolean {
    if (!this.unusable.has(manifest))
      this.unusable.set(
        manifest,
        manifest.entries.some(({ data_file: file }) => !this.isUsable(file)),
      )
    return this.unusable.get(manifest)!
  }

  /** The path below the folder of data that a URL in the metadata stands for, if it lies there. */
  storedOf(url: string, loaded: LoadedTable = this.loaded!): string | undefined {
    const path = pathOf(url, loaded)
    return path?.startsWith(`${DATA_FOLDER}/`) ? path.slice(DATA_FOLDER.length + 1) : undefined
  }

  /** The key for a URL in the metadata. There is none outside the table's location, so no such file is ever touched. */
  keyAt(url: string, loaded: LoadedTable = this.loaded!): string | undefined {
    const path = pathOf(url, loaded)
    return path && joinKey(loaded.folder, path)
  }

  async readList({ 'manifest-list': url }: Snapshot, loaded: LoadedTable = this.loaded!): Promise<ManifestFile[]> {
    return this.readAvro(url, loaded, decodeList)
  }

  async readManifest(file: ManifestFile, loaded: LoadedTable = this.loaded!): Promise<Manifest> {
    const known = this.manifests.find(each => each.file.manifest_path === file.manifest_path)
    if (known) return known
    const entries = await this.readAvro(file.manifest_path, loaded, body => {
      if (BigInt(body.length) !== file.manifest_length) throw new Error('it has another size than its list says')
      return decodeManifest(body, file)
    })
    return { file, entries: entries.filter(({ status }) => status !== Status.deleted) }
  }

  /** Whether a file is one of rows or of position deletes, in Parquet, and in the folder of data. */
  isUsable({ content, file_format: format, file_path: url }: DataFile, loaded: LoadedTable = this.loaded!): boolean {
    return (
      content <= Content.positionDeletes && format.toUpperCase() === 'PARQUET' && Boolean(this.storedOf(url, loaded))
    )
  }

  private async readManifests(loaded: LoadedTable, snapshot: Snapshot | undefined): Promise<Manifest[]> {
    return mapSettled(snapshot ? await this.readList(snapshot, loaded) : [], 16, file =>
      this.readManifest(file, loaded),
    )
  }

  private async readAvro<T>(url: string, loaded: LoadedTable, decode: (body: Buffer) => T): Promise<T> {
    const [{ store }, key] = [this.runtime, this.keyAt(url, loaded)]
    const body = key && (await store.read(key))
    try {
      if (!body) throw new Error(key ? 'it is missing' : 'it lies outside the table')
      return decode(body)
    } catch (error) {
      throw new DamageError(
        `The manifest ${key ? store.locate(key) : url} cannot be read (${messageOf(error)}). Restore it.`,
      )
    }
  }

  /** Brings the maps of files up to date. That costs what has changed, and nothing changes if it fails. */
  private async index(loaded: LoadedTable, manifests: Manifest[]): Promise<void> {
    const liveIn = (some: Manifest[], table: LoadedTable): [string, LiveFile][] =>
      some.flatMap(({ file: { partition_spec_id: specId }, entries }) =>
        entries.flatMap(({ data_file: file }): [string, LiveFile][] =>
          this.isUsable(file, table) ? [[this.storedOf(file.file_path, table)!, { file, specId }]] : [],
        ),
      )
    const hasRows = ({ file }: Manifest): boolean => (file.content ?? Content.data) === Content.data
    const [before, after] = [new Set(this.manifests), new Set(manifests)]
    const gone = liveIn(
      this.manifests.filter(each => hasRows(each) && !after.has(each)),
      this.loaded!,
    )
    const added = liveIn(
      manifests.filter(each => hasRows(each) && !before.has(each)),
      loaded,
    )
    const deleteFiles = liveIn(
      manifests.filter(each => !hasRows(each)),
      loaded,
    )
    const deletes = await resolveDeletes(this.runtime, joinKey(loaded.folder, DATA_FOLDER), deleteFiles, url =>
      this.storedOf(url, loaded),
    )
    for (const [stored] of gone) this.files.delete(stored)
    for (const [stored, file] of added) this.files.set(stored, file)
    Object.assign(this, { loaded, manifests, deletes })
  }
}

/** The path in a table that a URL in its metadata stands for. */
function pathOf(url: string, { metadata }: LoadedTable): string | undefined {
  const [own, start] = [normalized(url), `${normalized(metadata.location)}/`]
  const path = own.slice(start.length)
  return own.startsWith(start) && !/(^|\/)\.{0,2}(\/|$)/.test(path) ? path : undefined
}
