// Reads and writes the files of `_delta_log`.
import { writeFile } from 'node:fs/promises'
import { posix } from 'node:path'

import { DamageError } from '../../../common/errors.js'
import { batches, mapSettled } from '../../../common/tasks.js'
import { removePath } from '../../../common/temp-folder.js'
import { literal, readParquet } from '../../../parquet/sql.js'
import type { Rows } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import { createOnce, joinKey } from '../../../store/store.js'
import type { TableLog } from '../log-state.js'
import {
  type Action,
  type Add,
  APP_ID,
  comparableSchema,
  LOG_FOLDER,
  type Metadata,
  type Protocol,
  type Remove,
  type Txn,
  unmetNeed,
} from './actions.js'
import { vectorPath } from './vectors.js'

const LAST_CHECKPOINT = '_last_checkpoint'
const LOG_FILE = /^(\d{20})\.(json|checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet)?/
const ENTRIES_AT_ONCE = 16
const MAP = 'MAP(VARCHAR, VARCHAR)'
const VECTOR =
  'STRUCT(storageType VARCHAR, pathOrInlineDv VARCHAR, "offset" INTEGER, sizeInBytes INTEGER, cardinality BIGINT)'
const CHECKPOINT_COLUMNS: Record<string, string> = {
  txn: 'STRUCT(appId VARCHAR, version BIGINT, lastUpdated BIGINT)',
  add: `STRUCT(path VARCHAR, partitionValues ${MAP}, size BIGINT, modificationTime BIGINT, dataChange BOOLEAN, stats VARCHAR, tags ${MAP}, deletionVector ${VECTOR})`,
  remove: `STRUCT(path VARCHAR, deletionTimestamp BIGINT, dataChange BOOLEAN, size BIGINT, deletionVector ${VECTOR})`,
  metaData: `STRUCT(id VARCHAR, name VARCHAR, description VARCHAR, format STRUCT(provider VARCHAR, options ${MAP}), schemaString VARCHAR, partitionColumns VARCHAR[], configuration ${MAP}, createdTime BIGINT)`,
  protocol:
    'STRUCT(minReaderVersion INTEGER, minWriterVersion INTEGER, readerFeatures VARCHAR[], writerFeatures VARCHAR[])',
}

const padded = (number: number, width: number = 20): string => String(number).padStart(width, '0')
const asLines = (actions: Action[]): string => actions.map(action => `${JSON.stringify(action)}\n`).join('')

/** A file with other deleted rows counts as another file. */
const idOf = ({ path, deletionVector: vector }: Add | Remove): string =>
  decodeURIComponent(path) + (vector ? ` ${vector.pathOrInlineDv} ${vector.offset}` : '')

/** The paths of the files that an action names: that of the rows, and that of their deletion vector. */
export const pathsIn = ({ path, deletionVector }: Add | Remove): string[] => [
  decodeURIComponent(path),
  ...[vectorPath(deletionVector) ?? []].flat(),
]

/** A Delta table as its log has it. */
export class DeltaLog implements TableLog {
  /** -1 while there is no table. */
  version: number = -1
  checkpointVersion: number = -1
  protocol?: Protocol
  metadata?: Metadata
  /** By their paths below the table's folder. */
  readonly files: Map<string, Add> = new Map()
  /** Files that are in the table a second time, with another deletion vector, since a commit has been overwritten. */
  readonly duplicates: Map<string, Add> = new Map()
  /** By those paths, each with the id of its deletion vector. */
  readonly tombstones: Map<string, Remove> = new Map()
  externalChange?: string
  private readonly transactions: Map<string, Txn> = new Map()
  /** By version: the last entry when the log was opened or checked, and those that have come since. */
  private unchecked: Map<number, Buffer> = new Map()

  private constructor(
    private readonly runtime: Runtime,
    readonly folder: string,
  ) {}

  /** Starts from the last checkpoint, and lists the log only if that is not to be had. */
  static async read(runtime: Runtime, folder: string): Promise<DeltaLog> {
    const log = new DeltaLog(runtime, folder)
    const hint = await runtime.store.read(log.keyOf(LAST_CHECKPOINT))
    const [version, parts] = ['version', 'parts'].map(
      name => new RegExp(`"${name}":\\s*(\\d+)`).exec(String(hint))?.[1],
    )
    if (version !== undefined && (await log.readCheckpoint(Number(version), Number(parts ?? 1)))) {
      await log.catchUp()
      return log
    }
    const listed = await log.list()
    for (const each of listed.filter(({ kind }) => kind?.startsWith('checkpoint')).reverse())
      if (await log.readCheckpoint(each.version, each.parts)) break
    await log.catchUp()
    if (listed.some(each => each.kind === 'json' && each.version > log.version))
      throw new DamageError(
        `The entry ${log.version + 1} is missing from ${runtime.store.locate(log.keyOf(''))}. Restore it. A mirror or a snapshot starts anew if you delete that folder.`,
      )
    return log
  }

  get record(): number | undefined {
    return this.transactions.get(APP_ID)?.version
  }

  get columnsText(): string | undefined {
    return this.metadata && comparableSchema(this.metadata.schemaString)
  }

  get unmetNeed(): string | undefined {
    return unmetNeed(this.protocol, this.metadata)
  }

  async catchUp(): Promise<void> {
    const isOpening = this.unchecked.size === 0
    for (let count = 1; ; count = Math.min(count * 2, ENTRIES_AT_ONCE)) {
      const keys = Array.from({ length: count }, (_, index) => this.keyOf(`${padded(this.version + 1 + index)}.json`))
      for (const entry of await mapSettled(keys, count, key => this.runtime.store.read(key))) {
        if (!entry) return
        this.apply(this.parse(entry))
        if (isOpening) this.unchecked.clear()
        this.unchecked.set(this.version, entry)
      }
    }
  }

  /** Whether the latest entries are as they were. Some engines write entries without a condition, and so can replace one. */
  async isIntact(): Promise<boolean> {
    // no reader needs those that a checkpoint covers
    const entries = [...this.unchecked].filter(([version]) => version > this.checkpointVersion)
    this.unchecked = new Map(entries.slice(-1))
    const found = await mapSettled(entries, ENTRIES_AT_ONCE, async ([version, entry]) =>
      (await this.runtime.store.read(this.keyOf(`${padded(version)}.json`)))?.equals(entry),
    )
    return found.every(Boolean)
  }

  /** Creates the next entry, and says whether its version was free. */
  async append(actions: Action[]): Promise<boolean> {
    const { store } = this.runtime
    const [key, entry] = [this.keyOf(`${padded(this.version + 1)}.json`), Buffer.from(asLines(actions))]
    if (!(await createOnce(store, key, entry))) return false
    this.apply(actions)
    this.unchecked.set(this.version, entry)
    return true
  }

  async writeCheckpoint(): Promise<void> {
    const { store, temp } = this.runtime
    const { version, protocol, metadata } = this
    const actions: Action[] = [
      { protocol },
      { metaData: metadata },
      ...[...this.transactions.values()].map(txn => ({ txn })),
      ...[...this.duplicates.values(), ...this.files.values()].map(add => ({ add: { ...add, dataChange: false } })),
      ...[...this.tombstones.values()].map(remove => ({ remove: { ...remove, dataChange: false } })),
    ]
    const text = temp.path()
    await writeFile(text, asLines(actions))
    const columns = Object.entries(CHECKPOINT_COLUMNS).map(([name, type]) => `${literal(name)}: ${literal(type)}`)
    const select = `FROM read_json(${literal(text)}, format = 'newline_delimited', columns = {${columns}}, hive_partitioning = false)`
    const rows: Rows = { select, footer: { columns: [] }, mode: 'streaming', compression: 'snappy' }
    const key = this.keyOf(`${padded(version)}.checkpoint.parquet`)
    await store.publish([
      await this.runtime.stage(key, rows, posix.dirname(key), { holdBytes: Infinity }).finally(() => removePath(text)),
    ])
    await store.put(this.keyOf(LAST_CHECKPOINT), Buffer.from(JSON.stringify({ version, size: actions.length })))
    this.checkpointVersion = version
  }

  /** Removes the entries and checkpoints before the last checkpoint up to a version. */
  async trim(upTo: number): Promise<void> {
    const listed = await this.list()
    const start = listed.findLast(({ kind, version }) => kind === 'checkpoint.parquet' && version <= upTo)?.version ?? 0
    const old = listed.filter(({ version }) => version < start)
    await mapSettled(old, ENTRIES_AT_ONCE, ({ key }) => this.runtime.store.remove(key))
  }

  /** Whether an entry after the first removes a file that meets a test. An earlier one then has that file's bounds. */
  async hasRemoved(test: (path: string) => boolean): Promise<boolean> {
    const listed = await this.list()
    const later = listed.filter(({ kind, version }) => kind === 'json' && version > listed[0].version)
    for (const batch of batches(later, ENTRIES_AT_ONCE)) {
      const entries = await mapSettled(batch, ENTRIES_AT_ONCE, ({ key }) => this.runtime.store.read(key))
      const actions = entries.flatMap(entry => (entry ? this.parse(entry) : []))
      if (actions.some(({ remove }) => remove && test(decodeURIComponent(remove.path)))) return true
    }
    return false
  }

  private keyOf(name: string): string {
    return joinKey(this.folder, LOG_FOLDER, name)
  }

  private async list(): Promise<{ key: string; version: number; kind?: string; parts: number }[]> {
    return (await this.runtime.store.list(this.keyOf(''), 'shallow')).flatMap(({ key }) => {
      const [, version, kind, parts = 1] = LOG_FILE.exec(posix.basename(key)) ?? []
      return version ? [{ key, version: Number(version), kind, parts: Number(parts) }] : []
    })
  }

  private async readCheckpoint(version: number, parts: number): Promise<boolean> {
    const { runtime } = this
    const names = Array.from({ length: parts }, (_, part) =>
      parts > 1 ? `.${padded(part + 1, 10)}.${padded(parts, 10)}` : '',
    )
    const keys = names.map(name => this.keyOf(`${padded(version)}.checkpoint${name}.parquet`))
    return runtime.withFiles(keys, async paths => {
      if (paths.length < parts) return false
      const [rows] = await (
        await runtime.engine()
      ).columns(`SELECT to_json(entry)::VARCHAR FROM ${readParquet(paths)} entry`, 0)
      this.apply(rows.map(row => JSON.parse(row as string) as Action))
      this.externalChange = undefined
      this.version = this.checkpointVersion = version
      return true
    })
  }

  private parse(entry: Buffer): Action[] {
    try {
      return String(entry)
        .split('\n')
        .filter(line => line.trim())
        .map(line => JSON.parse(line) as Action)
    } catch {
      throw new DamageError(
        `The entry ${this.version + 1} in ${this.runtime.store.locate(this.keyOf(''))} is not JSON. Restore it.`,
      )
    }
  }

  private apply(actions: Action[]): void {
    this.version++
    for (const { add, remove, metaData, protocol, txn } of actions) {
      if (add) {
        const earlier = this.files.get(decodeURIComponent(add.path))
        if (earlier && idOf(earlier) !== idOf(add)) this.duplicates.set(idOf(earlier), earlier)
        this.files.set(decodeURIComponent(add.path), add)
        this.tombstones.delete(idOf(add))
      } else if (remove) {
        const path = decodeURIComponent(remove.path)
        if (this.files.has(path) && idOf(this.files.get(path)!) === idOf(remove)) this.files.delete(path)
        this.duplicates.delete(idOf(remove))
        this.tombstones.set(idOf(remove), remove)
      }
      if (txn) this.transactions.set(txn.appId, txn)
      this.metadata = metaData ?? this.metadata
      this.protocol = protocol ?? this.protocol
    }
    const operation = actions.find(({ commitInfo }) => commitInfo)?.commitInfo!.operation ?? 'a write'
    if (actions.some(({ txn }) => txn?.appId === APP_ID)) this.externalChange = undefined
    else if (actions.some(({ add, remove }) => (add ?? remove)?.dataChange))
      this.externalChange ??= `changed the rows (${operation}, in version ${this.version})`
  }
}
