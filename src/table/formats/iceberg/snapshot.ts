// Writes the manifests of a new snapshot, and gives the updates that commit it.
import { randomBytes, randomUUID } from 'node:crypto'

import { batches, groupBy, mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey } from '../../../store/store.js'
import type { StagedFile } from '../format.js'
import { DATA_FOLDER, METADATA_FOLDER } from './catalog.js'
import type { IcebergLog } from './log.js'
import {
  Content,
  type DataFile,
  encodeList,
  encodeManifest,
  type LiveFile,
  type Manifest,
  type ManifestEntry,
  Status,
  sumOf,
} from './manifests.js'
import {
  ancestry,
  applyUpdates,
  currentSchema,
  LAST_ADDED,
  lastIdIn,
  MAIN,
  type Metadata,
  Property,
  type Snapshot,
  specWithId,
  type Update,
} from './metadata.js'
import { listName, manifestName } from './names.js'
import { defaultSpecUpdates, isKnownSpec, lostSpecIds, type Partitioning, specFor } from './partitions.js'
import { digestOf, type Field, flattened, textOf } from './schema.js'
import { metricsOf, type StagedStatistics } from './statistics.js'

/** A file that leaves costs a rewrite of its manifest, so none grows past this. */
const MOST_ENTRIES = 1000
/** A manifest with no more entries than this is always merged into the next. */
const FEW_ENTRIES = 16

/** What a snapshot changes. Files are named by their paths below the folder of data. */
export interface Change {
  fields: Field[]
  partitioning?: Partitioning
  added: StagedFile[]
  removed: Set<string>
  /** For each of some files of rows, a file of deletes that replaces all that it had. */
  deletes: Map<string, LiveFile>
  changesRows: boolean
  /** Set if no manifest of an earlier snapshot may stay. */
  startsAnew: boolean
}

type Placed = ManifestEntry & { specId: number }

/** The location that new paths start with. */
export const locationOf = ({ store }: Runtime, log: IcebergLog): string =>
  log.isMoved ? store.locate(log.folder) : log.metadata!.location.replace(/\/+$/, '')

/** A catalog would answer a schema that it has already with that one's id. */
function schemaUpdates(metadata: Metadata, fields: Field[]): Update[] {
  const [{ schemas }, text] = [metadata, textOf(fields)]
  if (textOf(currentSchema(metadata).fields) === text) return []
  const earlier = schemas.find(schema => textOf(schema.fields) === text)
  if (earlier) return [{ action: 'set-current-schema', 'schema-id': earlier['schema-id'] }]
  const schema = {
    type: 'struct',
    'schema-id': Math.max(...schemas.map(each => each['schema-id'])) + 1,
    fields,
  } as const
  return [
    { action: 'add-schema', schema, 'last-column-id': Math.max(metadata['last-column-id'], lastIdIn(fields)) },
    { action: 'set-current-schema', 'schema-id': LAST_ADDED },
  ]
}

/**
 * Takes the manifests out of `kept` that are to be merged with `count` new entries. It takes each that is not much larger
 * than the result so far, so an entry is written again only a logarithmic number of times.
 */
function takeSmall(kept: Set<Manifest>, { specId, data_file: { content } }: Placed, count: number): Manifest[] {
  const alike = [...kept].filter(({ file }) => file.partition_spec_id === specId && file.content === content)
  const taken: Manifest[] = []
  for (const manifest of alike.sort((a, b) => a.entries.length - b.entries.length)) {
    const { length } = manifest.entries
    if (length > Math.max(2 * count, FEW_ENTRIES) || count + length > MOST_ENTRIES) break
    kept.delete(manifest)
    taken.push(manifest)
    count += length
  }
  return taken
}

function summaryOf(entries: Placed[], manifests: Manifest[], changesRows: boolean): Record<string, string> {
  const ofContent = (all: ManifestEntry[]): ManifestEntry[][] =>
    [Content.data, Content.positionDeletes].map(content =>
      all.filter(({ data_file: file }) => file.content === content),
    )
  const [added, removed] = [Status.added, Status.deleted].map(status => entries.filter(each => each.status === status))
  const all = manifests.flatMap(manifest => manifest.entries)
  const [[addedData, addedDeletes], [removedData, removedDeletes], [data, deletes]] = [added, removed, all].map(
    ofContent,
  )
  const changes = Object.entries({
    'added-data-files': addedData.length,
    'added-records': sumOf(addedData, 'record_count'),
    'added-delete-files': addedDeletes.length,
    'added-position-deletes': sumOf(addedDeletes, 'record_count'),
    'added-files-size': sumOf(added, 'file_size_in_bytes'),
    'deleted-data-files': removedData.length,
    'deleted-records': sumOf(removedData, 'record_count'),
    'removed-delete-files': removedDeletes.length,
    'removed-position-deletes': sumOf(removedDeletes, 'record_count'),
    'removed-files-size': sumOf(removed, 'file_size_in_bytes'),
  }).filter(([, count]) => count > 0)
  const totals = Object.entries({
    'total-data-files': data.length,
    'total-records': sumOf(data, 'record_count'),
    'total-delete-files': deletes.length,
    'total-position-deletes': sumOf(deletes, 'record_count'),
    'total-equality-deletes': 0,
    'total-files-size': sumOf(all, 'file_size_in_bytes'),
  })
  const losesRows = removedData.length + addedDeletes.length > 0
  const operation = !changesRows ? 'replace' : !losesRows ? 'append' : addedData.length > 0 ? 'overwrite' : 'delete'
  return { operation, ...Object.fromEntries([...changes, ...totals].map(([name, count]) => [name, String(count)])) }
}

/** The next snapshot of a table, on top of the one that its log has now. */
export class NextSnapshot {
  readonly id: bigint = randomBytes(8).readBigUInt64BE() >> 1n
  readonly updates: Update[] = []
  /** The table's metadata with the updates so far. */
  metadata: Metadata
  manifests: Manifest[] = []
  private lostSpecs: number[] = []
  private readonly location: string
  private readonly sequence: bigint

  constructor(
    private readonly runtime: Runtime,
    private readonly log: IcebergLog,
    private readonly change: Change,
  ) {
    this.metadata = log.metadata!
    this.location = locationOf(runtime, log)
    this.sequence = BigInt((this.metadata['last-sequence-number'] ?? 0) + 1)
  }

  update(...updates: Update[]): void {
    this.updates.push(...updates)
    this.metadata = applyUpdates(this.metadata, updates)
  }

  /** Writes its files, and adds the updates that make it the current snapshot and name a record. */
  async write(record: number): Promise<void> {
    const { log, change, location, id } = this
    const [parent] = ancestry(this.metadata)
    if (log.isMoved) this.update({ action: 'assign-uuid', uuid: randomUUID() }, { action: 'set-location', location })
    this.update(...schemaUpdates(this.metadata, change.fields))
    this.update(...defaultSpecUpdates(this.metadata, change.partitioning))
    this.lostSpecs = lostSpecIds(this.metadata)
    const entries = await this.writeManifests()
    const snapshot: Snapshot = {
      'snapshot-id': id,
      'parent-snapshot-id': parent?.['snapshot-id'],
      'sequence-number': Number(this.sequence),
      // catalogs refuse a time before their last change
      'timestamp-ms': Math.max(Date.now(), this.metadata['last-updated-ms']),
      'manifest-list': `${location}/${METADATA_FOLDER}/${listName(id)}`,
      'schema-id': this.metadata['current-schema-id'],
      summary: { ...summaryOf(entries, this.manifests, change.changesRows), [Property.record]: String(record) },
    }
    await this.put(
      snapshot['manifest-list'],
      encodeList(
        this.manifests.map(({ file }) => file),
        snapshot,
      ),
    )
    this.update(
      { action: 'add-snapshot', snapshot },
      { action: 'set-snapshot-ref', 'ref-name': MAIN, type: 'branch', 'snapshot-id': id },
      {
        action: 'set-properties',
        updates: { [Property.record]: String(record), [Property.columns]: digestOf(change.fields) },
      },
    )
  }

  private async put(url: string, body: Buffer): Promise<void> {
    await this.runtime.store.put(joinKey(this.log.folder, url.slice(this.location.length + 1)), body)
  }

  /** Returns the entries that it has made, those of the files that leave among them. */
  private async writeManifests(): Promise<Placed[]> {
    const { log, change } = this
    const leaving = this.leaving()
    const leaves = ({ data_file: file }: ManifestEntry): boolean => leaving.has(file) || !log.isUsable(file)
    const isRewritten = (manifest: Manifest): boolean =>
      change.startsAnew ||
      manifest.entries.length === 0 ||
      log.hasUnusableFiles(manifest) ||
      (leaving.size > 0 && manifest.entries.some(({ data_file: file }) => leaving.has(file)))
    const kept = new Set(log.manifests.filter(manifest => !isRewritten(manifest)))
    const carried = ({ file, entries }: Manifest): Placed[] =>
      entries.map(entry => ({
        ...(leaves(entry) ? this.deleted(entry) : this.existing(entry)),
        specId: file.partition_spec_id,
      }))
    const made = [...this.added(), ...log.manifests.filter(manifest => !kept.has(manifest)).flatMap(carried)]
    const groups = groupBy(
      made.filter(entry => this.isWritten(entry)),
      ({ specId, data_file: file }) => `${specId} ${file.content}`,
    )
    const lists = [...groups.values()].flatMap(group =>
      batches([...group, ...takeSmall(kept, group[0], group.length).flatMap(carried)], MOST_ENTRIES),
    )
    const { metadata, id } = this
    const snapshot = { 'snapshot-id': id, 'sequence-number': Number(this.sequence) }
    const fresh = await mapSettled(lists, 8, async entries => {
      const url = `${this.location}/${METADATA_FOLDER}/${manifestName()}`
      const context = { snapshot, schema: currentSchema(metadata), spec: specWithId(metadata, entries[0].specId)! }
      const { body, ...manifest } = encodeManifest(url, entries, context)
      await this.put(url, body)
      return manifest
    })
    this.manifests = [...fresh, ...kept]
    return made
  }

  /** The files of rows that are removed, and the files of deletes that are then of no use. */
  private leaving(): Set<DataFile> {
    const { log, change } = this
    const isSettled = (target: string): boolean =>
      !log.files.has(target) || change.removed.has(target) || change.deletes.has(target)
    return new Set([
      ...[...change.removed].flatMap(stored => log.files.get(stored)?.file ?? []),
      ...[...log.deletes.files.values()].flatMap(({ file, targets }) => (targets.every(isSettled) ? file : [])),
    ])
  }

  /** An entry for a file that has left only informs, so it is left out where it would keep a value or confuse a reader. */
  private isWritten({ status, specId }: Placed): boolean {
    if (status !== Status.deleted) return true
    const spec = specWithId(this.metadata, specId)
    return !this.change.startsAnew && spec !== undefined && isKnownSpec(spec) && !this.lostSpecs.includes(specId)
  }

  private existing(entry: ManifestEntry): ManifestEntry {
    const { log, location } = this
    const moved = log.isMoved && { file_path: `${location}/${DATA_FOLDER}/${log.storedOf(entry.data_file.file_path)}` }
    return { ...entry, status: Status.existing, data_file: moved ? { ...entry.data_file, ...moved } : entry.data_file }
  }

  private deleted(entry: ManifestEntry): ManifestEntry {
    const { content } = entry.data_file
    const file =
      content === Content.data ? { ...entry.data_file, lower_bounds: null, upper_bounds: null } : entry.data_file
    return { ...entry, status: Status.deleted, snapshot_id: this.id, data_file: file }
  }

  private added(): Placed[] {
    const { change, id, sequence } = this
    const ids = new Set(flattened(change.fields).map(field => field.id))
    const files = change.added.map(({ stored, rows, bytes, statistics = '{"ids":[],"columns":[]}' }): LiveFile => {
      const staged = JSON.parse(statistics) as StagedStatistics
      if (!staged.ids.every(each => ids.has(each))) throw new Error(`${stored} has a field id that its table lacks`)
      const { spec, update } = specFor(this.metadata, staged.partition === undefined ? undefined : change.partitioning)
      if (update) this.update(update)
      const file: DataFile = {
        content: Content.data,
        file_path: `${this.location}/${DATA_FOLDER}/${stored}`,
        file_format: 'PARQUET',
        partition: Object.fromEntries(spec.fields.map(({ name }) => [name, staged.partition ?? null])),
        record_count: BigInt(rows),
        file_size_in_bytes: BigInt(bytes),
        ...metricsOf(staged, rows),
      }
      return { file, specId: spec['spec-id'] }
    })
    const entry = { status: Status.added, snapshot_id: id, sequence_number: sequence, file_sequence_number: sequence }
    return [...files, ...change.deletes.values()].map(({ file, specId }) => ({ ...entry, data_file: file, specId }))
  }
}
