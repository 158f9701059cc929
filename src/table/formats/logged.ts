// How a table's records and the log of its format make one commit.
import { posix } from 'node:path'

import { DamageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Runtime } from '../../run/runtime.js'
import { joinKey } from '../../store/store.js'
import { Chain, State } from '../state/chain.js'
import { type Changes, type Descriptor, isCopy, Key, type TableSettings } from '../state/entries.js'
import { carryOut, takenOver, takeOver } from '../state/publishing.js'
import { type CommitRecord, type Loaded, Records } from '../state/records.js'
import type { Commit, FormatName, JoinedCommit } from './format.js'
import { confirmJoined, joinedWork } from './joined.js'

/** What readers follow. */
export interface TableLog {
  /** Below 0 while there is no table. */
  readonly version: number
  /** The number of the record that it names. */
  readonly record: number | undefined
}

/** A log with the records that count with it, and the changes that their state needs. */
export interface Committed<Log extends TableLog> {
  log: Log
  loaded: Loaded
  corrections: Changes
}

/** What a format makes of some changes. */
export interface LogStep {
  changes: Changes
  /** Adds an entry that names a record to the log. It is absent if readers have nothing to learn. */
  appendEntry?(record: number): Promise<void>
  /** Runs once the record counts. */
  afterwards?(): Promise<void>
}

/** What a format does in a commit. */
export interface LogWriter {
  readonly name: FormatName
  /** Writes what the entry will refer to. */
  prepare(commit: Commit): Promise<LogStep>
  /** Leaves no file and no entry of earlier versions. Safe to repeat. */
  purge(): Promise<void>
}

/**
 * For a log that names no record, as after its last entry was overwritten. A snapshot or a mirror can get all rows
 * again, so it keeps the latest state with its rules, and forgets only its files. Any other state counts as lost.
 */
async function afterLostCommit(records: Records, none: Loaded): Promise<Omit<Committed<TableLog>, 'log'>> {
  const loaded = await records.load()
  const state = new State(loaded.records)
  if (!isCopy(state.get<Descriptor>(Key.descriptor)?.kind)) return { loaded: none, corrections: new Map() }
  return { loaded, corrections: new Map([...state.entries(Key.file)].map(([path]) => [Key.file + path, null])) }
}

/** For a folder without a log. Its rules about personal data still hold, though no commit that recorded them does. */
async function rulesWithoutLog(records: Records, loaded: Loaded): Promise<Changes> {
  const isLatest = loaded.last === (loaded.records.at(-1)?.number ?? 0)
  const latest = new State(isLatest ? [] : (await records.load()).records)
  const { redactions, redacted, plainColumns } = latest.get<TableSettings>(Key.settings) ?? {}
  const rules: Changes = new Map().set(Key.settings, { redactions, redacted, plainColumns })
  return redactions ? rules.set(Key.lineage, latest.get(Key.lineage) ?? null) : new Map()
}

/** There are no records if the state has been lost. */
export async function loadCommitted<Log extends TableLog>(
  records: Records,
  readLog: () => Promise<Log>,
): Promise<Committed<Log>> {
  for (let log = await readLog(); ;) {
    const named = log.record
    const loaded = await records
      .load(({ number, awaitsLog, logged }) => (awaitsLog ? number === named : logged === named))
      .catch(error => (error instanceof DamageError ? error : Promise.reject(error)))
    if (!(loaded instanceof DamageError) && log.version < 0)
      return { log, loaded, corrections: await rulesWithoutLog(records, loaded) }
    if (!(loaded instanceof DamageError) && loaded.records.length > 0) return { log, loaded, corrections: new Map() }
    // a living writer removes records once the log names a later one, so they are missing only if it still names this
    log = await readLog()
    if (log.record !== named) continue
    if (loaded instanceof DamageError) throw loaded
    return { log, ...(await afterLostCommit(records, loaded)) }
  }
}

/**
 * The state of a table with a log is in numbered records, as a plain table's is. A record that changes files or columns
 * counts only once an entry of the log names it, so creating that entry is the commit. Any other record counts by itself,
 * and adds no version.
 */
export class LogJournal<Log extends TableLog> {
  private constructor(
    private readonly runtime: Runtime,
    readonly log: Log,
    readonly state: Chain,
    /** The records that counted when it was opened. */
    private readonly loaded: Loaded,
  ) {}

  /** Takes a folder over. `claim` must append a record, or give nothing if another run has committed meanwhile. */
  static async open<Log extends TableLog, Writer>(
    runtime: Runtime,
    folder: string,
    first: Loaded,
    readLog: () => Promise<Log>,
    claim: (journal: LogJournal<Log>) => Promise<Writer | undefined>,
  ): Promise<Writer> {
    const { store, lease } = runtime
    const [records, owner] = [new Records(store, folder), await lease.writer(folder)]
    for (let latest = first; ; latest = await records.load()) {
      await takeOver(store, lease, folder, latest.records.at(-1))
      const { log, loaded, corrections } = await loadCommitted(records, readLog)
      if (loaded.last !== latest.last) continue
      const state = new Chain(loaded.records, records, owner, Math.max(loaded.last, log.record ?? 0))
      state.includeInNext(corrections)
      const writer = await claim(new LogJournal(runtime, log, state, loaded))
      if (!writer) continue
      await mapSettled(loaded.backups, 16, key => store.remove(key))
      return writer
    }
  }

  /** Whether no commit counted when it was opened. */
  get isNew(): boolean {
    return this.log.version < 0 || this.loaded.records.length === 0
  }

  /** Whether it found a record without its entry. That may belong to a paused writer, which only a further entry stops. */
  get hasPendingRecord(): boolean {
    return this.loaded.last > (this.loaded.records.at(-1)?.number ?? 0) && this.log.version >= 0
  }

  /** Does what the last writer has left undone of its commit. */
  async recover(writer: LogWriter): Promise<void> {
    const { records } = this.loaded
    const last = records.at(-1)
    const folders = new Set(last?.spares?.map(({ of }) => posix.dirname(of!)))
    await mapSettled(folders, 4, each => this.runtime.store.discardLeftovers(each, () => false, true))
    if (last) await this.finish(last)
    if (records.some(({ forgets }) => forgets)) await this.purge(writer)
  }

  /** Says whether there was anything to commit. */
  async commit(writer: LogWriter, commit: Commit, joined: JoinedCommit[]): Promise<boolean> {
    const { changes, documents, removedDocuments, removedExternal } = commit
    const { folder } = this.state.records
    const steps = changes.size + documents.length + removedDocuments.length + removedExternal.length + joined.length
    if (steps === 0 && !commit.forgetsHistory) return false
    const step = await writer.prepare(commit)
    // nobody opens a table again that has been emptied for good, so its files go now
    const forgets = ((commit.forgetsHistory || changes.get(Key.schema) === null) && this.log.version >= 0) || undefined
    const work: CommitRecord = {
      ...joinedWork({ publish: [], remove: removedDocuments.map(path => joinKey(folder, path)) }, joined),
      spares: documents.map(({ key, path }) => ({ key, of: joinKey(folder, path) })),
      forgets,
    }
    const lost = (): Error => takenOver(this.runtime.store.locate(folder))
    if (!(await this.append(writer, step, work))) throw lost()
    await this.finish(work)
    await confirmJoined(joined)
    if (forgets) await this.purge(writer)
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    const needsClosing = forgets || work.publish!.length + work.remove!.length > 0
    if (needsClosing && !(await this.append(writer, { changes: new Map() }))) throw lost()
    return true
  }

  /** Writes the next record and, if need be, the entry that names it. Says whether this is still the table's writer. */
  async append({ name: tableFormat }: LogWriter, step: LogStep, work: CommitRecord = {}): Promise<boolean> {
    const { log, state } = this
    const { number, record } = state.nextRecord(step.changes)
    const awaitsLog = step.appendEntry !== undefined
    const logged = awaitsLog ? undefined : log.record
    if (!(await state.records.create(number, { ...record, ...work, tableFormat, awaitsLog, logged }))) return false
    const numbers = await state.records.numbers()
    if (numbers.at(-1) !== number) return false
    await step.appendEntry?.(number)
    // before the log's first entry no record is removed, since a paused writer may yet name its own
    if (log.version >= 0) await state.confirm(numbers)
    await step.afterwards?.()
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

  /** After the next record no earlier one is left either. */
  private async purge(writer: LogWriter): Promise<void> {
    await writer.purge()
    this.state.startAnew()
  }
}
