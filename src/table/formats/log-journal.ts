// How a table's records and the log of its format make one commit.
import { posix } from 'node:path'

import { ExportError, OutageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { DAY_MS } from '../../common/units.js'
import type { Runtime } from '../../run/runtime.js'
import { joinKey, pathIn, STATE_FOLDER } from '../../store/store.js'
import { Chain, type State } from '../state/chain.js'
import { type Changes, type Descriptor, isCopy, Key, type TableFile } from '../state/entries.js'
import { carryOut, takenOver, takeOver } from '../state/publishing.js'
import { type CommitRecord, type Loaded, Records } from '../state/records.js'
import { isParquet } from './folders.js'
import type { Commit, JoinedCommit, WriterOptions } from './format.js'
import { confirmJoined, joinedWork } from './joined.js'
import { loadCommitted, externalChangeMessage, type TableLog } from './log-state.js'
import { type CatalogTable, FORMAT_TITLES, type FormatName } from './options.js'
import { parseStored } from './stored-files.js'

const DEFAULT_RETAIN_MS = 7 * DAY_MS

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
  readonly catalog?: CatalogTable
  readonly externalChange: string | undefined
  readonly externalChangeMessage: string | undefined
  readonly mayHaveLostCommit: boolean
  /** Writes what the entry will refer to. */
  prepare(commit: Commit): Promise<LogStep>
  /** The step that opens the table. With `needsEntry` it adds an entry, even if that tells readers nothing. */
  firstStep(changes: Changes, needsEntry: boolean): LogStep
  /** Leaves no file and no entry of earlier versions. Safe to repeat. */
  removeHistory(): Promise<void>
}

/** The paths on the store of the files that some changes to a state remove or replace. */
export function replacedFiles(before: State, changes: Changes): string[] {
  return [...changes].flatMap(([key, file]) => {
    const stored = key.startsWith(Key.file) ? before.get<TableFile>(key)?.stored : undefined
    return stored && stored !== (file as TableFile | null)?.stored ? stored : []
  })
}

/**
 * The state of a table with a log is in numbered records, as a plain table's is. A record that changes files or columns
 * counts only once an entry of the log names it, so creating that entry is the commit. Any other record counts by itself,
 * and adds no version.
 */
export class LogJournal<Log extends TableLog> {
  /** Set from when the log shows another engine's commit until `takeExternalCommits` has told of it. */
  private hasExternalCommits: boolean = false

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

  /** How long the table keeps the files that have left it. */
  get retainMs(): number {
    return this.state.get<{ retainMs: number }>(Key.retention)?.retainMs ?? DEFAULT_RETAIN_MS
  }

  get place(): string {
    return this.runtime.store.locate(this.state.records.folder)
  }

  /**
   * Finishes the last commit, makes this run the table's writer, and says whether that was before any other committed.
   * `paths` are those of the files in its folder. `onAccepted` is the format's first write, once nothing speaks against any.
   */
  async claim(
    writer: LogWriter,
    options: WriterOptions,
    paths: string[],
    onAccepted: () => Promise<void>,
  ): Promise<boolean> {
    const { owns, replacesAll, mendsItself, defaultRetainMs } = options
    const { log, state, place, loaded } = this
    const { externalChange } = writer
    if (log.version < 0 && paths.some(path => isParquet(path) && owns(path) && !parseStored(path)))
      throw new ExportError(
        `${place} holds plain Parquet files, and cannot become a table of ${FORMAT_TITLES[writer.name]}. Choose another output or, if this export wrote them, pass --format parquet.`,
      )
    // a first run leaves a record before any file
    if (log.version < 0 && loaded.last === 0 && !mendsItself && !replacesAll && paths.some(path => parseStored(path)))
      throw state.records.aheadOfLog(false)
    if (log.version >= 0 && log.record === undefined)
      throw new ExportError(`${place} is another tool's ${FORMAT_TITLES[writer.name]} table. Choose another output.`)
    const change = replacesAll || (mendsItself && writer.mayHaveLostCommit) ? log.unmetNeed : externalChange
    if (change)
      throw new ExportError(
        change === externalChange ? writer.externalChangeMessage! : externalChangeMessage(change, place),
      )
    await onAccepted()
    await this.recover(writer)

    const retention = state.get<object>(Key.retention)
    const isNew = log.version < 0 || loaded.records.length === 0
    const retainMs = options.retainMs ?? (isNew && !retention ? defaultRetainMs : undefined) ?? this.retainMs
    const changes = new Map(retainMs === this.retainMs ? [] : [[Key.retention, { ...retention, retainMs }]])
    // a record without its entry may belong to a paused writer, which only a further entry stops
    const isPending = loaded.last > (loaded.records.at(-1)?.number ?? 0) && log.version >= 0
    const step = writer.firstStep(changes, isPending)
    // after an external change no entry is written, since it would hide that change from later runs
    if (!(step.appendEntry && externalChange) && !(await this.append(writer, step))) return false

    const { folder } = state.records
    const ownsKey = (key: string): boolean => owns(parseStored(pathIn(folder, key))?.path ?? pathIn(folder, key))
    await this.runtime.store.discardLeftovers(joinKey(folder, STATE_FOLDER), ownsKey, true)
    return true
  }

  /** Reads the entries that others have added to the log. It fails on a change that cannot be followed. */
  async catchUp(): Promise<void> {
    const { log } = this
    const { version, record, columnsText } = log
    await log.catchUp()
    if (log.version === version) return
    if (log.record !== record) throw takenOver(this.place)
    const change =
      log.unmetNeed ?? log.externalChange ?? (columnsText === log.columnsText ? undefined : 'changed the columns')
    if (change) throw new ExportError(externalChangeMessage(change, this.place))
    this.hasExternalCommits = true
  }

  /**
   * The same after another engine has taken the place of an entry. It fails if that engine has merged any of the files that
   * the entry is for, since the merged ones have the rows that were to go, and the old columns.
   */
  async catchUpFor(isAffected: (stored: string) => boolean): Promise<void> {
    const before = [...this.log.files.keys()]
    await this.catchUp()
    if (before.some(stored => !this.log.files.has(stored) && isAffected(stored))) throw this.overtaken()
  }

  /** Whether other engines have committed since the last call. */
  takeExternalCommits(): boolean {
    const { hasExternalCommits } = this
    this.hasExternalCommits = false
    return hasExternalCommits
  }

  /** Says whether there was anything to commit. */
  async commit(writer: LogWriter, commit: Commit, joined: JoinedCommit[]): Promise<boolean> {
    const { changes, documents, removedDocuments, removedExternal } = commit
    const { folder } = this.state.records
    const steps = changes.size + documents.length + removedDocuments.length + removedExternal.length + joined.length
    if (steps === 0 && !commit.forgetsHistory) return false
    // the state may still name files that the log has given up, whose rows would come back with the new ones
    if (this.hasExternalCommits && commit.removedFiles.length + commit.replaces.size + commit.marked.size > 0)
      throw this.overtaken()
    const step = await writer.prepare(commit)
    // nobody opens a table again that has been emptied for good, so its files go now
    const forgets = ((commit.forgetsHistory || changes.get(Key.schema) === null) && this.log.version >= 0) || undefined
    const work: CommitRecord = {
      ...joinedWork({ publish: [], remove: removedDocuments.map(path => joinKey(folder, path)) }, joined),
      spares: documents.map(({ key, path }) => ({ key, of: joinKey(folder, path) })),
      forgets,
    }
    const lost = (): Error => takenOver(this.place)
    if (!(await this.append(writer, step, work))) throw lost()
    await this.finish(work)
    await confirmJoined(joined)
    if (forgets) await this.removeHistory(writer)
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    // It also shows that the entry was made, so that a log which loses it is noticed before the only copy of a row goes.
    const kind = this.state.get<Descriptor>(Key.descriptor)?.kind
    const needsClosing =
      forgets || work.publish!.length + work.remove!.length > 0 || (step.appendEntry && kind && !isCopy(kind))
    if (needsClosing && !(await this.append(writer, { changes: new Map() }))) throw lost()
    return true
  }

  /** Writes the next record and, if need be, the entry that names it. Says whether this is still the table's writer. */
  private async append(
    { name: tableFormat, catalog }: LogWriter,
    step: LogStep,
    work: CommitRecord = {},
  ): Promise<boolean> {
    const { log, state } = this
    const { number, record } = state.nextRecord(step.changes)
    const awaitsLog = step.appendEntry !== undefined
    const logged = awaitsLog ? undefined : log.record
    const own = { tableFormat, inCatalog: catalog && true, awaitsLog, logged }
    if (!(await state.records.create(number, { ...record, ...work, ...own }))) return false
    const numbers = await state.records.numbers()
    if (numbers.at(-1) !== number) return false
    await step.appendEntry?.(number)
    // before the log's first entry no record is removed, since a paused writer may yet name its own
    if (log.version >= 0) await state.confirm(numbers)
    await step.afterwards?.()
    return true
  }

  /** Does what the last writer has left undone of its commit. */
  private async recover(writer: LogWriter): Promise<void> {
    const { records } = this.loaded
    const last = records.at(-1)
    const folders = new Set(last?.spares?.map(({ of }) => posix.dirname(of!)))
    await mapSettled(folders, 4, each => this.runtime.store.discardLeftovers(each, () => false, true))
    if (last) await this.finish(last)
    if (records.some(({ forgets }) => forgets)) await this.removeHistory(writer)
  }

  private overtaken(): OutageError {
    return new OutageError(`Another engine has compacted ${this.place} meanwhile, so nothing was changed. Run again.`)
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
  private async removeHistory(writer: LogWriter): Promise<void> {
    await writer.removeHistory()
    this.state.startAnew()
  }
}
