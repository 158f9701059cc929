import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import { ExportError, OutageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import type { Writer } from '../../../store/lease.js'
import { joinKey, STATE_FOLDER, type Store } from '../../../store/store.js'
import { Chain, type Changes } from '../../state/chain.js'
import { type Commit, fence, takenOver } from '../plain/journal.js'
import { carryOut } from '../../publishing.js'
import { type CommitRecord, type Loaded, Records, type Spare } from '../../state/records.js'
import { Key, type TableFile } from '../../state/entries.js'
import {
  type Action,
  APP_ID,
  encodePath,
  essenceOf,
  LOG_FOLDER,
  partitionValuesOf,
  protocolFor,
  schemaString,
  unmetNeed,
} from './actions.js'
import { parseStored } from './files.js'
import type { DeltaLog } from './log.js'
import { BOUNDED_PROPERTY, boundedColumns } from './statistics.js'
import {
  CHECKPOINT_EVERY,
  DEFAULT_RETAIN_MS,
  listPaths,
  MOST_CHECKPOINTS,
  type Upkeep,
  vacuum,
  withCheckpoint,
} from './upkeep.js'
import { foreignChangeIn, loadDelta } from './view.js'

/** What a commit to a Delta table does besides. */
export interface DeltaCommit extends Commit {
  /** The statistics of the new files, by their stored paths. */
  stats?: Map<string, string | undefined>
  /** The stored paths of other engines' files that leave the table. */
  drops?: string[]
  /** Documents that wait under another key. */
  documents?: Spare[]
  /** Set if the table has the same rows afterwards. */
  keepsRows?: boolean
}

export interface DeltaOpening {
  owns(key: string): boolean
  isData(path: string): boolean
  /** Set if the run replaces every row, so that it does not matter what others have done to them. */
  replacesAll?: boolean
}

/** Gives documents their names, and does what a record names in other folders. Safe to repeat. */
async function finish(store: Store, records: Records, { spares = [], ...work }: CommitRecord): Promise<void> {
  await mapSettled(spares, 4, async ({ key, of }) => {
    const body = await store.read(key)
    if (body) await store.put(of!, body).then(() => store.remove(key))
  })
  const lost = await carryOut(store, work)
  if (lost) throw records.damaged(`${store.locate(lost.key)} was committed but has disappeared`)
}

/**
 * The log of a Delta table. Its state is in numbered records as a plain table's is, but a record counts only once an
 * entry of the Delta log names it, in a `txn` action. Creating that entry is the commit. Other engines keep that action
 * when they write checkpoints, and their vacuum passes over `_export`.
 */
export class DeltaJournal extends Chain {
  readonly stateFolder: string
  /** Set once another engine has replaced files since the table was opened. */
  isStale: boolean = false

  private constructor(
    private readonly runtime: Runtime,
    readonly folder: string,
    readonly log: DeltaLog,
    writer: Writer,
    { last, records }: Loaded,
  ) {
    super(records, new Records(runtime.store, folder), writer, Math.max(last, log.record ?? 0))
    this.stateFolder = joinKey(folder, STATE_FOLDER)
  }

  static async open(
    runtime: Runtime,
    folder: string,
    { owns, isData, replacesAll }: DeltaOpening,
  ): Promise<DeltaJournal> {
    const { store, lease } = runtime
    const [records, writer] = [new Records(store, folder), await lease.writer(folder)]
    for (;;) {
      const claimed = await records.load()
      const other = claimed.records.at(-1)?.writer
      if (other && !lease.isOwn(other))
        await lease.takeOver(other, folder, () => fence(store, other.home, other, lease.log))
      const { log, loaded } = await loadDelta(runtime, folder)
      if (loaded.last !== claimed.last) continue
      const journal = new DeltaJournal(runtime, folder, log, writer, loaded)
      const paths = await listPaths(store, folder)
      journal.check(
        paths.some(path => isData(path) && !parseStored(path)),
        replacesAll,
      )
      const record = loaded.records.at(-1)
      const written = [joinKey(folder, LOG_FOLDER), ...(record?.spares ?? []).map(({ of }) => posix.dirname(of!))]
      await mapSettled(new Set(written), 4, each => store.discardLeftovers(each, () => false, true))
      if (record) await finish(store, records, record)
      if (loaded.records.some(({ forgets }) => forgets)) await journal.purge()
      // Writing an entry stops the last writer from committing. A run that replaces every row writes none yet, since
      // that would hide the changes of other engines from later runs.
      const isBarred = replacesAll && foreignChangeIn(log, journal)
      if (!isBarred && !(await journal.append({ changes: journal.withUpkeep(new Map()) }, {}))) continue
      await mapSettled(loaded.spares, 16, key => store.remove(key))
      await store.discardLeftovers(journal.stateFolder, owns, true)
      await vacuum(store, log, Date.now() - journal.upkeep.retainMs, paths)
      return journal
    }
  }

  /** Looks for entries of other engines, and fails on one that cannot be followed. */
  async refresh(): Promise<void> {
    const { log } = this
    const [version, record, files] = [log.version, log.record, [...log.files.keys()]]
    const schema = log.metadata && essenceOf(log.metadata.schemaString)
    await log.catchUp()
    if (log.version === version) return
    if (log.record !== record) throw takenOver(this.place)
    const isReshaped = schema !== (log.metadata && essenceOf(log.metadata.schemaString))
    const change =
      unmetNeed(log.protocol, log.metadata) ?? log.foreignChange ?? (isReshaped ? 'changed the columns' : undefined)
    if (change) throw this.refusal(change)
    this.isStale ||= files.some(path => !log.files.has(path))
  }

  /** Does all of a commit or, after a crash, none of it. */
  async commit(commit: DeltaCommit): Promise<void> {
    const { changes, publish = [], remove = [], others = [], documents = [], drops = [] } = commit
    if (changes.size + remove.length + others.length + documents.length + drops.length === 0) return
    const { store } = this.runtime
    const next = others.map(([journal, own]) => ({ folder: journal.folder, ...journal.nextRecord(own) }))
    // nobody opens a table again that has been emptied for good, so its files go now
    const forgets = commit.forgets || (changes.get(Key.schema) === null && this.log.version >= 0) || undefined
    const work: CommitRecord = {
      publish,
      remove,
      spares: documents,
      others: next.length > 0 ? next : undefined,
      forgets,
    }
    if (!(await this.append({ ...commit, changes: this.withUpkeep(changes) }, work))) throw takenOver(this.place)
    await finish(store, this.records, work)
    await mapSettled(others, 16, ([journal]) => journal.confirm())
    if (forgets) await this.purge()
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    if ((forgets || publish.length + remove.length > 0) && !(await this.append({ changes: new Map() }, {})))
      throw takenOver(this.place)
    await vacuum(store, this.log, Date.now() - this.upkeep.retainMs)
  }

  private get place(): string {
    return this.runtime.store.locate(this.folder)
  }

  private get upkeep(): Upkeep {
    return this.get(Key.upkeep) ?? { retainMs: DEFAULT_RETAIN_MS, checkpoints: [] }
  }

  private get isCheckpointDue(): boolean {
    return this.log.version + 1 - Math.max(this.log.checkpointVersion, 0) >= CHECKPOINT_EVERY
  }

  private withUpkeep(changes: Changes): Changes {
    const { retainMs = this.upkeep.retainMs } = this.runtime.tables
    const upkeep = { ...this.upkeep, retainMs }
    if (this.isCheckpointDue) return new Map(changes).set(Key.upkeep, withCheckpoint(upkeep, this.log.version + 1))
    return retainMs === this.upkeep.retainMs && !changes.has(Key.upkeep)
      ? changes
      : new Map(changes).set(Key.upkeep, upkeep)
  }

  private refusal(change: string): ExportError {
    return new ExportError(
      `Another engine has ${change} of ${this.place}, so rows could be lost or repeated from here on. Export to another output.`,
    )
  }

  private check(hasPlainFiles: boolean, replacesAll: boolean | undefined): void {
    const { log, place } = this
    if (log.version < 0 && hasPlainFiles)
      throw new ExportError(`${place} holds plain Parquet files. Leave out --format, or choose another output.`)
    if (log.version >= 0 && log.record === undefined)
      throw new ExportError(`${place} is a Delta table of another tool. Choose another output.`)
    const change = replacesAll ? unmetNeed(log.protocol, log.metadata) : foreignChangeIn(log, this)
    if (change) throw this.refusal(change)
  }

  /** Leaves nothing of earlier versions: no file, no entry with its statistics, and after the next record no other. */
  private async purge(): Promise<void> {
    const { log, runtime } = this
    await vacuum(runtime.store, log, Date.now(), await listPaths(runtime.store, this.folder))
    await log.writeCheckpoint()
    await log.trim(log.version)
    this.links = []
  }

  /** The actions for the files that some changes add and remove. */
  private fileActions({ changes, stats, drops = [], keepsRows }: DeltaCommit): Action[] {
    const [nowMs, dataChange] = [Date.now(), !keepsRows]
    const gone = [...drops]
    const adds: Action[] = []
    for (const [key, value] of changes) {
      const [old, file] = key.startsWith(Key.file) ? [this.get<TableFile>(key), value as TableFile | null] : []
      const stored = file?.removed ? undefined : file?.stored
      if (old?.stored && !old.removed && old.stored !== stored) gone.push(old.stored)
      if (!stored || !stats?.has(stored)) continue
      const facts = {
        partitionValues: partitionValuesOf(stored),
        size: file!.bytes,
        modificationTime: nowMs,
        stats: stats.get(stored),
      }
      adds.push({ add: { path: encodePath(stored), ...facts, dataChange } })
    }
    const removes = gone
      .flatMap(path => this.log.files.get(path) ?? [])
      .map(({ path, partitionValues, size }) => ({
        remove: { path, deletionTimestamp: nowMs, dataChange, extendedFileMetadata: true, partitionValues, size },
      }))
    return [...removes, ...adds]
  }

  /** The actions for the present columns, where the log has others. The folders of the first files name the partitions. */
  private schemaActions(files: Action[]): Action[] {
    const { metadata, protocol, files: live } = this.log
    const columns = this.get<Column[]>(Key.schema)
    if (!columns) return []
    const first = files.find(({ add }) => add)?.add
    const isReplaced = first && files.filter(({ remove }) => remove).length === live.size
    const partitionColumns = isReplaced ? Object.keys(first.partitionValues) : (metadata?.partitionColumns ?? [])
    const schema = schemaString(columns, partitionColumns)
    const before = metadata?.configuration[BOUNDED_PROPERTY]
    const bounded = boundedColumns(
      files.flatMap(({ add }) => add?.stats ?? []),
      isReplaced ? undefined : (before ?? ''),
    )
    if (metadata && essenceOf(metadata.schemaString) === essenceOf(schema) && bounded === before) return []
    const fresh = { id: randomUUID(), format: { provider: 'parquet', options: {} }, createdTime: Date.now() }
    const configuration = { ...metadata?.configuration, [BOUNDED_PROPERTY]: bounded }
    const needed = protocolFor(schema, protocol)
    return [
      ...(needed ? [{ protocol: needed }] : []),
      { metaData: { ...fresh, ...metadata, schemaString: schema, partitionColumns, configuration } },
    ]
  }

  /** Writes the next record and the entry that names it. Says whether this is still the table's writer. */
  private async append(commit: DeltaCommit, work: CommitRecord): Promise<boolean> {
    const { log, records, isCheckpointDue } = this
    const files = this.fileActions(commit)
    const { number, record } = this.nextRecord(commit.changes)
    const shape = this.schemaActions(files)
    // A log needs columns, so until there are any the records stand alone. None is removed, since a paused writer may yet name its own.
    const awaitsLog = log.version >= 0 || shape.length > 0
    if (!(await records.create(number, { ...record, ...work, isDelta: true, awaitsLog }))) return false
    const numbers = await records.numbers()
    if (numbers.at(-1) !== number) return false
    if (!awaitsLog) return true
    const operation = files.length === 0 ? 'SET POSITION' : commit.keepsRows ? 'OPTIMIZE' : 'WRITE'
    const commitInfo = { timestamp: Date.now(), operation, operationParameters: {}, engineInfo: APP_ID }
    const actions: Action[] = [{ commitInfo }, ...shape, { txn: { appId: APP_ID, version: number } }, ...files]
    while (!(await log.append(actions))) {
      await this.refresh()
      const isOutdated =
        shape.length > 0 || files.some(({ remove }) => remove && !log.files.has(decodeURIComponent(remove.path)))
      if (isOutdated && this.isStale)
        throw new OutageError(
          `Another engine has compacted ${this.place} meanwhile, so nothing was changed. Run again.`,
        )
    }
    await this.confirm(numbers)
    if (isCheckpointDue && commit.changes.has(Key.upkeep)) {
      await log.writeCheckpoint()
      await this.trim()
    }
    return true
  }

  private async trim(): Promise<void> {
    const { checkpoints, retainMs } = this.upkeep
    const [[version, ms]] = checkpoints
    if (ms < Date.now() - retainMs || checkpoints.length >= MOST_CHECKPOINTS) await this.log.trim(version)
  }
}
