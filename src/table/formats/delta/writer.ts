import { posix } from 'node:path'

import { ExportError, OutageError, StaleError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { type Entry, joinKey, pathIn } from '../../../store/store.js'
import { Chain } from '../../state/chain.js'
import { Key } from '../../state/entries.js'
import { carryOut, takenOver, takeOver } from '../../state/publishing.js'
import { type CommitRecord, type Loaded, Records } from '../../state/records.js'
import { isParquet } from '../folders.js'
import type { Commit, JoinedCommit, TableWriter, WriterOptions } from '../format.js'
import { confirmJoined, joinedWork } from '../joined.js'
import { type Action, APP_ID, comparableSchema, LOG_FOLDER, unmetNeed } from './actions.js'
import { actionsOf, type LoggedCommit } from './entry.js'
import { parseStored } from './files.js'
import { DeltaReader, loadCommitted } from './reader.js'
import { CHECKPOINT_EVERY, DEFAULT_RETENTION, type Retention, trimLog, vacuum, withCheckpoint } from './retention.js'
import { encodeVectors, vectorPath } from './vectors.js'

/**
 * A Delta table's state is in numbered records, as a plain table's is. A record that changes files or columns counts only
 * once an entry of the log names it in a `txn` action, so creating that entry is the commit. Any other record counts by
 * itself, and adds no version. Other engines keep the `txn` in their checkpoints, and their vacuum passes over `_export`.
 */
export class DeltaWriter extends DeltaReader<Chain> implements TableWriter {
  /** The listing that opening took, until it has been used or a commit has outdated it. */
  private listed?: Entry[]
  /** Set from when the log shows another engine's commit until `refresh` has told of it. */
  private hasExternalCommits: boolean = false

  static async open(runtime: Runtime, folder: string, options: WriterOptions): Promise<DeltaWriter> {
    const { store, lease } = runtime
    const [records, owner] = [new Records(store, folder), await lease.writer(folder)]
    for (let latest = options.loaded; ; latest = await records.load()) {
      await takeOver(store, lease, folder, latest.records.at(-1))
      const { log, loaded, corrections } = await loadCommitted(runtime, folder)
      if (loaded.last !== latest.last) continue
      const state = new Chain(loaded.records, records, owner, Math.max(loaded.last, log.record ?? 0))
      state.includeInNext(corrections)
      const writer = new DeltaWriter(runtime, folder, log, state)
      if (await writer.claim(loaded, options)) return writer
    }
  }

  async refresh(): Promise<boolean> {
    this.listed = undefined
    if (!(await this.log.isIntact()))
      throw new StaleError(
        `The last commit of ${this.place} has been overwritten or removed, as by another engine or a backup.`,
      )
    await this.catchUp()
    const { hasExternalCommits } = this
    this.hasExternalCommits = false
    return hasExternalCommits
  }

  async commit(commit: Commit, joined: JoinedCommit[]): Promise<void> {
    const { changes, documents, removedDocuments, removedExternal } = commit
    const steps = changes.size + documents.length + removedDocuments.length + removedExternal.length + joined.length
    if (steps === 0 && !commit.forgetsHistory) return
    // the state may still name files that the log has given up, whose rows would come back with the new ones
    if (this.hasExternalCommits && commit.removedFiles.length + commit.replaces.size + commit.marked.size > 0)
      throw this.overtaken()
    this.listed = undefined
    // nobody opens a table again that has been emptied for good, so its files go now
    const forgets = ((commit.forgetsHistory || changes.get(Key.schema) === null) && this.log.version >= 0) || undefined
    const work: CommitRecord = {
      ...joinedWork({ publish: [], remove: removedDocuments.map(path => joinKey(this.folder, path)) }, joined),
      spares: documents.map(({ key, path }) => ({ key, of: joinKey(this.folder, path) })),
      forgets,
    }
    if (!(await this.append({ ...commit, vectors: await this.putVectors(commit) }, work))) throw takenOver(this.place)
    await this.finish(work)
    await confirmJoined(joined)
    if (forgets) await this.purge()
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    const needsClosing = forgets || work.publish!.length + work.remove!.length > 0
    if (needsClosing && !(await this.append({ changes: new Map() }))) throw takenOver(this.place)
    await vacuum(this.runtime.store, this.log, Date.now() - this.retention.retainMs)
  }

  protected override async listFolder(): Promise<Entry[]> {
    const { listed } = this
    this.listed = undefined
    return listed ?? super.listFolder()
  }

  private get place(): string {
    return this.runtime.store.locate(this.folder)
  }

  private get retention(): Retention {
    return this.state.get(Key.retention) ?? DEFAULT_RETENTION
  }

  private get loggedSchema(): string | undefined {
    return this.log.metadata && comparableSchema(this.log.metadata.schemaString)
  }

  private refusal(change: string): ExportError {
    return new ExportError(
      `Another engine has ${change} of ${this.place}, so rows could be lost or repeated from here on. Export to another output.`,
    )
  }

  private overtaken(): OutageError {
    return new OutageError(`Another engine has compacted ${this.place} meanwhile, so nothing was changed. Run again.`)
  }

  private async putVectors({ marked }: Commit): Promise<LoggedCommit['vectors']> {
    if (marked.size === 0) return undefined
    const { body, vectors } = await encodeVectors([...marked.values()])
    await this.runtime.store.put(this.keyOf(vectorPath(vectors[0])!), body)
    return new Map([...marked.keys()].map((stored, index) => [stored, vectors[index]]))
  }

  /** Reads the entries that others have added to the log. It fails on a change that cannot be followed. */
  private async catchUp(): Promise<void> {
    const { log } = this
    const [{ version, record }, schema] = [log, this.loggedSchema]
    await log.catchUp()
    if (log.version === version) return
    if (log.record !== record) throw takenOver(this.place)
    const change =
      unmetNeed(log.protocol, log.metadata) ??
      log.externalChange ??
      (schema === this.loggedSchema ? undefined : 'changed the columns')
    if (change) throw this.refusal(change)
    this.hasExternalCommits = true
  }

  /** Finishes the last commit, and makes this run the table's writer. Returns false if another has committed meanwhile. */
  private async claim(loaded: Loaded, options: WriterOptions): Promise<boolean> {
    const { owns, replacesAll, mendsItself, defaultRetainMs } = options
    const { log, folder, place, retention, externalChange } = this
    const { store } = this.runtime
    const listed = await this.listFolder()
    const paths = listed.map(({ key }) => pathIn(folder, key))
    if (log.version < 0 && paths.some(path => isParquet(path) && owns(path) && !parseStored(path)))
      throw new ExportError(`${place} holds plain Parquet files. Leave out --format, or choose another output.`)
    if (log.version >= 0 && log.record === undefined)
      throw new ExportError(`${place} is a Delta table of another tool. Choose another output.`)
    const hasLostCommit = mendsItself && !log.externalChange && this.state.get(Key.schema) && this.hasOtherRows
    const change = replacesAll || hasLostCommit ? unmetNeed(log.protocol, log.metadata) : externalChange
    if (change) throw this.refusal(change)

    const record = loaded.records.at(-1)
    const written = [joinKey(folder, LOG_FOLDER), ...(record?.spares ?? []).map(({ of }) => posix.dirname(of!))]
    await mapSettled(new Set(written), 4, each => store.discardLeftovers(each, () => false, true))
    if (record) await this.finish(record)
    if (loaded.records.some(({ forgets }) => forgets)) await this.purge()

    // A record without its entry may belong to a paused writer. An empty entry takes that version and stops it. After an
    // external change none is written, since it would hide that change from later runs.
    const isPending = loaded.last > (record?.number ?? 0) && log.version >= 0
    const isNew = (log.version < 0 || !record) && !this.state.get(Key.retention)
    const retainMs = options.retainMs ?? (isNew ? defaultRetainMs : undefined)
    const isChanged = retainMs !== undefined && retainMs !== retention.retainMs
    const changes = new Map(isChanged ? [[Key.retention, { ...retention, retainMs }]] : [])
    if (!(isPending && externalChange) && !(await this.append({ changes }, {}, isPending))) return false

    await mapSettled(loaded.backups, 16, key => store.remove(key))
    const ownsKey = (key: string): boolean => owns(parseStored(pathIn(folder, key))?.path ?? pathIn(folder, key))
    await store.discardLeftovers(this.stateFolder, ownsKey, true)
    await vacuum(store, log, Date.now() - this.retention.retainMs, paths)
    this.listed = listed
    return true
  }

  /** Gives documents their names, and does what a record names in other folders. Safe to repeat. */
  private async finish({ spares: documents = [], ...work }: CommitRecord): Promise<void> {
    const { store } = this.runtime
    await mapSettled(documents, 4, async ({ key, of }) => {
      const body = await store.read(key)
      if (body) await store.put(of!, body).then(() => store.remove(key))
    })
    const lost = await carryOut(store, work)
    if (lost) throw this.state.records.damaged(`${store.locate(lost.key)} was committed but has disappeared`)
  }

  /** Leaves nothing of earlier versions: no file, no entry with its statistics, and after the next record no other. */
  private async purge(): Promise<void> {
    const { log, folder } = this
    const paths = (await this.listFolder()).map(({ key }) => pathIn(folder, key))
    // another writer's clock may be ahead of this one's
    await vacuum(this.runtime.store, log, Infinity, paths)
    await log.writeCheckpoint()
    await log.trim(log.version)
    this.state.startAnew()
  }

  /** Writes the next record and, if need be, the entry that names it. Says whether this is still the table's writer. */
  private async append(commit: LoggedCommit, work: CommitRecord = {}, needsEntry: boolean = false): Promise<boolean> {
    const { log, state } = this
    const actions = actionsOf(log, state, commit)
    const awaitsLog = needsEntry || actions.length > 0
    const isCheckpointDue = awaitsLog && log.version + 1 - Math.max(log.checkpointVersion, 0) >= CHECKPOINT_EVERY
    const changes = new Map(commit.changes)
    const retention = (changes.get(Key.retention) as Retention | undefined) ?? this.retention
    if (isCheckpointDue) changes.set(Key.retention, withCheckpoint(retention, log.version + 1))
    const { number, record } = state.nextRecord(changes)
    const logged = awaitsLog ? undefined : log.record
    if (!(await state.records.create(number, { ...record, ...work, tableFormat: 'delta', awaitsLog, logged })))
      return false
    const numbers = await state.records.numbers()
    if (numbers.at(-1) !== number) return false
    if (awaitsLog) await this.appendEntry(number, actions, commit)
    // before the log's first entry no record is removed, since a paused writer may yet name its own
    if (log.version >= 0) await state.confirm(numbers)
    if (isCheckpointDue) await log.writeCheckpoint().then(() => trimLog(log, this.retention))
    return true
  }

  private async appendEntry(record: number, actions: Action[], { changesRows }: LoggedCommit): Promise<void> {
    const { log } = this
    const hasFiles = actions.some(({ add, remove }) => add ?? remove)
    const operation = !hasFiles ? 'SET POSITION' : changesRows ? 'WRITE' : 'OPTIMIZE'
    const commitInfo = { timestamp: Date.now(), operation, operationParameters: {}, engineInfo: APP_ID }
    while (
      !(await log.append([
        { commitInfo },
        { txn: { appId: APP_ID, version: record, lastUpdated: commitInfo.timestamp } },
        ...actions,
      ]))
    ) {
      const files = [...log.files.keys()]
      await this.catchUp()
      const gone = new Set(files.filter(path => !log.files.has(path)))
      // the files that another engine has merged meanwhile have the old columns, and the rows that were to go
      const isOutdated = ({ metaData, remove }: Action): boolean =>
        Boolean(metaData ? gone.size > 0 : remove && gone.has(decodeURIComponent(remove.path)))
      if (actions.some(isOutdated)) throw this.overtaken()
    }
  }
}
