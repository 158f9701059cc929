import { StaleError } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey, pathIn } from '../../../store/store.js'
import type { Chain } from '../../state/chain.js'
import { type Changes, Key } from '../../state/entries.js'
import type { Commit, JoinedCommit, TableWriter, WriterOptions } from '../format.js'
import { LogJournal, type LogStep, type LogWriter } from '../log-journal.js'
import { type Action, APP_ID, LOG_FOLDER } from './actions.js'
import { actionsOf, type LoggedCommit } from './entry.js'
import { DeltaLog } from './log.js'
import { DeltaReader } from './reader.js'
import { CHECKPOINT_EVERY, type Retention, trimLog, vacuum, withCheckpoint } from './retention.js'
import { encodeVectors, vectorPath } from './vectors.js'

/** A `txn` action names the record. Other engines keep that in their checkpoints, and their vacuum passes over `_export`. */
export class DeltaWriter extends DeltaReader<Chain> implements TableWriter, LogWriter {
  readonly name = 'delta'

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
    this.keepListing(undefined)
    if (!(await this.log.isIntact()))
      throw new StaleError(
        `The last commit of ${this.journal.place} has been overwritten or removed, as by another engine or a backup.`,
      )
    await this.journal.catchUp()
    await this.expire()
    return this.journal.takeExternalCommits()
  }

  async commit(commit: Commit, joined: JoinedCommit[]): Promise<void> {
    if (await this.journal.commit(this, commit, joined)) await this.expire()
  }

  async prepare(commit: Commit): Promise<LogStep> {
    this.keepListing(undefined)
    return this.stepFor({ ...commit, vectors: await this.putVectors(commit) })
  }

  firstStep(changes: Changes, needsEntry: boolean): LogStep {
    return this.stepFor({ changes }, needsEntry)
  }

  /** The entries go too, since they have statistics. */
  async removeHistory(): Promise<void> {
    const { log, folder } = this
    const paths = (await this.listFolder()).map(({ key }) => pathIn(folder, key))
    // another writer's clock may be ahead of this one's
    await vacuum(this.runtime.store, log, Infinity, paths)
    await log.writeCheckpoint()
    await log.trim(log.version)
  }

  private get retention(): Retention {
    return { checkpoints: [], ...this.state.get<object>(Key.retention), retainMs: this.journal.retainMs }
  }

  private async putVectors({ marked }: Commit): Promise<LoggedCommit['vectors']> {
    if (marked.size === 0) return undefined
    const { body, vectors } = await encodeVectors([...marked.values()])
    await this.runtime.store.put(this.keyOf(vectorPath(vectors[0])!), body)
    return new Map([...marked.keys()].map((stored, index) => [stored, vectors[index]]))
  }

  private async claim(options: WriterOptions): Promise<this | undefined> {
    const { folder } = this
    const listed = await this.listFolder()
    const paths = listed.map(({ key }) => pathIn(folder, key))
    const clearLog = (): Promise<void> =>
      this.runtime.store.discardLeftovers(joinKey(folder, LOG_FOLDER), () => false, true)
    if (!(await this.journal.claim(this, options, paths, clearLog))) return undefined
    await this.expire(paths)
    this.keepListing(listed)
    return this
  }

  private async expire(listed?: string[]): Promise<void> {
    await vacuum(this.runtime.store, this.log, Date.now() - this.journal.retainMs, listed)
  }

  private stepFor(commit: LoggedCommit, needsEntry: boolean = false): LogStep {
    const { log } = this
    const { changes } = commit
    const actions = actionsOf(log, this.state, commit)
    if (actions.length === 0 && !needsEntry) return { changes }
    const appendEntry = (record: number): Promise<void> => this.appendEntry(record, actions, commit)
    if (log.version + 1 - Math.max(log.checkpointVersion, 0) < CHECKPOINT_EVERY) return { changes, appendEntry }
    const retention = { ...this.retention, ...(changes.get(Key.retention) as object | undefined) }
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
    const txn = { appId: APP_ID, version: record, lastUpdated: commitInfo.timestamp }
    const isAffected = (stored: string): boolean =>
      actions.some(({ metaData, remove }) => metaData ?? (remove && decodeURIComponent(remove.path) === stored))
    while (!(await log.append([{ commitInfo }, { txn }, ...actions]))) await this.journal.catchUpFor(isAffected)
  }
}
