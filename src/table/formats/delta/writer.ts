import { ExportError, OutageError, StaleError } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { type Entry, joinKey, pathIn } from '../../../store/store.js'
import type { Chain } from '../../state/chain.js'
import { Key } from '../../state/entries.js'
import { takenOver } from '../../state/publishing.js'
import { isParquet } from '../folders.js'
import type { Commit, JoinedCommit, TableWriter, WriterOptions } from '../format.js'
import { LogJournal, type LogStep, type LogWriter } from '../logged.js'
import { type Action, APP_ID, comparableSchema, LOG_FOLDER, unmetNeed } from './actions.js'
import { actionsOf, type LoggedCommit } from './entry.js'
import { parseStored } from './files.js'
import { DeltaLog } from './log.js'
import { DeltaReader } from './reader.js'
import { CHECKPOINT_EVERY, DEFAULT_RETENTION, type Retention, trimLog, vacuum, withCheckpoint } from './retention.js'
import { encodeVectors, vectorPath } from './vectors.js'

/** A `txn` action names the record. Other engines keep that in their checkpoints, and their vacuum passes over `_export`. */
export class DeltaWriter extends DeltaReader<Chain> implements TableWriter, LogWriter {
  readonly name = 'delta'
  /** The listing that opening took, until it has been used or a commit has outdated it. */
  private listed?: Entry[]
  /** Set from when the log shows another engine's commit until `refresh` has told of it. */
  private hasExternalCommits: boolean = false

  private constructor(
    runtime: Runtime,
    private readonly journal: LogJournal<DeltaLog>,
  ) {
    super(runtime, journal.log.folder, journal.log, journal.state)
  }

  static async open(runtime: Runtime, folder: string, options: WriterOptions): Promise<DeltaWriter> {
    const readLog = (): Promise<DeltaLog> => DeltaLog.read(runtime, folder)
    return LogJournal.open(runtime, folder, options.loaded, readLog, journal =>
      new DeltaWriter(runtime, journal).claim(options),
    )
  }

  async refresh(): Promise<boolean> {
    this.listed = undefined
    if (!(await this.log.isIntact()))
      throw new StaleError(
        `The last commit of ${this.place} has been overwritten or removed, as by another engine or a backup.`,
      )
    await this.catchUp()
    await this.expire()
    const { hasExternalCommits } = this
    this.hasExternalCommits = false
    return hasExternalCommits
  }

  async commit(commit: Commit, joined: JoinedCommit[]): Promise<void> {
    if (await this.journal.commit(this, commit, joined)) await this.expire()
  }

  async prepare(commit: Commit): Promise<LogStep> {
    // the state may still name files that the log has given up, whose rows would come back with the new ones
    if (this.hasExternalCommits && commit.removedFiles.length + commit.replaces.size + commit.marked.size > 0)
      throw this.overtaken()
    this.listed = undefined
    return this.stepFor({ ...commit, vectors: await this.putVectors(commit) })
  }

  /** The entries go too, since they have statistics. */
  async purge(): Promise<void> {
    const { log, folder } = this
    const paths = (await this.listFolder()).map(({ key }) => pathIn(folder, key))
    // another writer's clock may be ahead of this one's
    await vacuum(this.runtime.store, log, Infinity, paths)
    await log.writeCheckpoint()
    await log.trim(log.version)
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

  /** Finishes the last commit, and makes this run the table's writer. Gives nothing if another has committed meanwhile. */
  private async claim(options: WriterOptions): Promise<this | undefined> {
    const { owns, replacesAll, mendsItself, defaultRetainMs } = options
    const { journal, log, folder, place, retention, externalChange } = this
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

    await store.discardLeftovers(joinKey(folder, LOG_FOLDER), () => false, true)
    await journal.recover(this)

    const { hasPendingRecord, isNew } = journal
    const retainMs = options.retainMs ?? (isNew && !this.state.get(Key.retention) ? defaultRetainMs : undefined)
    const isChanged = retainMs !== undefined && retainMs !== retention.retainMs
    const changes = new Map(isChanged ? [[Key.retention, { ...retention, retainMs }]] : [])
    // after an external change no entry is written, since it would hide that change from later runs
    const isHeld = hasPendingRecord && externalChange
    if (!isHeld && !(await journal.append(this, this.stepFor({ changes }, hasPendingRecord)))) return undefined

    const ownsKey = (key: string): boolean => owns(parseStored(pathIn(folder, key))?.path ?? pathIn(folder, key))
    await store.discardLeftovers(this.stateFolder, ownsKey, true)
    await this.expire(paths)
    this.listed = listed
    return this
  }

  private async expire(listed?: string[]): Promise<void> {
    await vacuum(this.runtime.store, this.log, Date.now() - this.retention.retainMs, listed)
  }

  private stepFor(commit: LoggedCommit, needsEntry: boolean = false): LogStep {
    const { log } = this
    const { changes } = commit
    const actions = actionsOf(log, this.state, commit)
    if (actions.length === 0 && !needsEntry) return { changes }
    const appendEntry = (record: number): Promise<void> => this.appendEntry(record, actions, commit)
    if (log.version + 1 - Math.max(log.checkpointVersion, 0) < CHECKPOINT_EVERY) return { changes, appendEntry }
    const retention = (changes.get(Key.retention) as Retention | undefined) ?? this.retention
    return {
      changes: new Map(changes).set(Key.retention, withCheckpoint(retention, log.version + 1)),
      appendEntry,
      afterwards: () => log.writeCheckpoint().then(() => trimLog(log, this.retention)),
    }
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
