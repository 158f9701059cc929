// Commits to an Iceberg table. Each entry of its log is a snapshot, and a table property names the record.
import { DamageError, ExportError, OutageError, StaleError } from '../../../common/errors.js'
import { mapSettled, pause } from '../../../common/tasks.js'
import type { FileSource } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import { joinKey, pathIn } from '../../../store/store.js'
import type { Chain } from '../../state/chain.js'
import { type Changes, Key } from '../../state/entries.js'
import type { Commit, Draft, JoinedCommit, StagedFile, TableWriter, WriterOptions } from '../format.js'
import { LogJournal, type LogStep, type LogWriter, replacedFiles } from '../log-journal.js'
import { parseStored } from '../stored-files.js'
import { type Catalog, DATA_FOLDER, METADATA_FOLDER } from './catalog.js'
import { lostDeletes, writeDeletes } from './deletes.js'
import { expiredAmong, listMetadata, removalOf, removeExpired, removeOrphans } from './expiry.js'
import { IcebergLog } from './log.js'
import type { LiveFile } from './manifests.js'
import { currentSchema, type Metadata, Property, specWithId } from './metadata.js'
import { lostSpecIds, partitioningOf } from './partitions.js'
import { IcebergReader } from './reader.js'
import { digestOf, textOf } from './schema.js'
import { type Change, locationOf, NextSnapshot } from './snapshot.js'
import { Upkeep } from './upkeep.js'

const MOST_CONFLICTS = 20
const CONFLICT_PAUSE_MS = 50

/** All that the files of a snapshot rely on in some metadata. */
function idsIn(metadata: Metadata, { manifests }: NextSnapshot): string {
  const specs = manifests.map(({ file }) => specWithId(metadata, file.partition_spec_id)?.fields ?? [])
  return String([
    digestOf(currentSchema(metadata).fields),
    specs.flat().map(each => [each['source-id'], each.transform]),
  ])
}

export class IcebergWriter extends IcebergReader<Chain> implements TableWriter, LogWriter {
  readonly name = 'iceberg'
  private readonly upkeep: Upkeep
  private creating?: Promise<void>
  private mendsItself: boolean = false

  private constructor(
    runtime: Runtime,
    private readonly journal: LogJournal<IcebergLog>,
  ) {
    super(runtime, journal.state.records.folder, journal.log, journal.state)
    this.upkeep = new Upkeep(runtime, journal)
  }

  /** `findCatalog` is called once the folder's last writer is gone. */
  static async open(
    runtime: Runtime,
    folder: string,
    options: WriterOptions,
    findCatalog: () => Promise<Catalog>,
  ): Promise<IcebergWriter> {
    const readLog = async (): Promise<IcebergLog> => IcebergLog.read(runtime, await findCatalog(), folder)
    return LogJournal.open(runtime, folder, options.loaded, readLog, journal =>
      new IcebergWriter(runtime, journal).claim(options),
    )
  }

  async refresh(): Promise<boolean> {
    const { journal, log } = this
    const { record = 0 } = log
    this.keepListing(undefined)
    await journal.catchUp().catch(error => {
      if ((log.record ?? 0) >= record) throw error
      throw new StaleError(`The last commit of ${journal.place} has been lost, as by its catalog or a backup.`)
    })
    await this.upkeep.expire(Date.now() - journal.retainMs)
    return journal.takeExternalCommits()
  }

  override async stage(path: string, source: FileSource, draft: Draft): Promise<StagedFile> {
    await this.create(draft)
    return super.stage(path, source, draft)
  }

  async commit(commit: Commit, joined: JoinedCommit[]): Promise<void> {
    await this.journal.commit(this, commit, joined)
  }

  async prepare(commit: Commit): Promise<LogStep> {
    const { log } = this
    const { changes, draft, files: added, marked, changesRows, forgetsHistory } = commit
    const hasColumns = (changes.has(Key.schema) ? changes.get(Key.schema) : this.state.get(Key.schema)) ?? added[0]
    this.keepListing(undefined)
    if (!hasColumns && log.version < 0) return { changes }
    await this.create(draft)
    const fields = hasColumns ? this.fieldsFor(draft) : log.fields
    const removed = new Set([...commit.removedExternal, ...replacedFiles(this.state, changes)])
    const startsAnew = forgetsHistory || changes.get(Key.schema) === null
    const isSame = log.version >= 0 && textOf(fields) === textOf(log.fields)
    if (isSame && !startsAnew && added.length + removed.size + marked.size === 0) return { changes }
    const change = { fields, partitioning: partitioningOf(draft), added, removed, changesRows, startsAnew }
    const isAffected = (stored: string): boolean => !isSame || removed.has(stored) || marked.has(stored)
    return { changes, appendEntry: record => this.appendEntry(record, change, marked, isAffected) }
  }

  firstStep(changes: Changes, needsEntry: boolean): LogStep {
    const { log, state } = this
    if (!needsEntry && !log.isMoved) return { changes }
    const draft = { descriptor: state.get(Key.descriptor), columns: state.get<Column[]>(Key.schema) ?? [] } as Draft
    const change = { fields: log.fields, added: [], removed: new Set<string>(), changesRows: true, startsAnew: false }
    const partitioning = partitioningOf(draft)
    return {
      changes,
      appendEntry: record => this.appendEntry(record, { ...change, partitioning }, new Map(), () => false),
    }
  }

  async removeHistory(): Promise<void> {
    await this.upkeep.removeHistory()
  }

  private async claim(options: WriterOptions): Promise<this | undefined> {
    const { log, journal, folder } = this
    const { store } = this.runtime
    this.mendsItself = Boolean(options.mendsItself)
    const paths = log.version < 0 ? (await store.list(folder, 'deep')).map(({ key }) => pathIn(folder, key)) : []
    if (!(await journal.claim(this, options, paths, () => log.catalog.claim(log.loaded)))) return undefined
    if (!log.loaded || log.isMoved) return this
    await store.discardLeftovers(joinKey(log.folder, METADATA_FOLDER), () => false, true)
    await store.discardLeftovers(log.dataFolder, key => parseStored(key) !== undefined, true)
    if (log.version < 0 || this.externalChange) return this
    const beforeMs = Date.now() - journal.retainMs
    await this.upkeep.expire(beforeMs)
    // a catalog that has kept them once would keep them again
    if (!log.catalog.table) await this.upkeep.removeLostSpecs()
    const files = await this.listFolder()
    await removeOrphans(store, log, [...files, ...(await listMetadata(store, log))], beforeMs)
    this.keepListing(files)
    return this
  }

  /** Makes sure that the table exists, since files need its location and its field ids. */
  private async create(draft: Draft): Promise<void> {
    const { log } = this
    if (log.loaded) return
    this.creating ??= log.catalog
      .create(this.fieldsFor(draft))
      .then(loaded => log.adopt(loaded))
      .finally(() => (this.creating = undefined))
    await this.creating
    if (log.unmetNeed)
      throw new ExportError(
        `The catalog has made a table of format version ${log.metadata!['format-version']} for ${this.journal.place}, and not of version 2. Choose another catalog.`,
      )
  }

  private async appendEntry(
    record: number,
    wanted: Omit<Change, 'deletes'>,
    marked: Commit['marked'],
    isAffected: (stored: string) => boolean,
  ): Promise<void> {
    const { log, journal, runtime } = this
    const { isMoved } = log
    const startsAnew = wanted.startsAnew || isMoved
    const change = { ...wanted, startsAnew, deletes: await this.writeDeletes(marked, wanted.removed) }
    const [tries, lostBefore] = [[] as NextSnapshot[], lostSpecIds(log.metadata!).length]
    while (tries.length < MOST_CONFLICTS) {
      const next = new NextSnapshot(runtime, log, change)
      await next.write(record)
      const expired = isMoved
        ? next.metadata.snapshots!.slice(0, -1)
        : expiredAmong(next.metadata, startsAnew ? Infinity : Date.now() - journal.retainMs)
      next.update(...removalOf(expired))
      tries.push(next)
      if (await this.send(tries, record)) {
        // what is not deleted now is left to `removeOrphans`: after a move these snapshots name the files of the other place
        if (!isMoved && !log.loaded!.isPredicted) await removeExpired(runtime.store, log, expired)
        if (lostSpecIds(log.metadata!).length > lostBefore) await this.upkeep.removeLostSpecs()
        return
      }
      await pause((tries.length - 1) * CONFLICT_PAUSE_MS, runtime.signal)
      await journal.catchUpFor(isAffected)
    }
    throw new OutageError(
      `The catalog kept reporting a conflict for ${journal.place}, so nothing was changed. Run again.`,
    )
  }

  /** Sends the last of some tries at one commit, and says whether any has landed. A lost answer looks like a conflict. */
  private async send(tries: NextSnapshot[], record: number): Promise<boolean> {
    const { log, journal } = this
    const [base, last] = [log.loaded!, tries.at(-1)!]
    const answer = await log.catalog.commit(base, last.updates)
    const now = answer ?? (await log.catalog.load())
    if (!now || (!answer && now.metadata.properties?.[Property.record] !== String(record))) return false
    if (!answer) await log.catalog.claim(now)
    const landed = tries.find(({ id }) => now.metadata.snapshots?.some(each => each['snapshot-id'] === id)) ?? last
    // whatever others have committed since shows as a conflict in the next commit
    const isLatest = now.metadata['current-snapshot-id'] === landed.id
    await log.adopt(isLatest ? now : { ...base, metadata: landed.metadata, isPredicted: true }, landed.manifests)
    if (idsIn(log.metadata!, landed) !== idsIn(landed.metadata, landed))
      throw new ExportError(
        `The catalog has given the columns or partitions of ${journal.place} other ids than its files have, so readers would get wrong values. Choose another catalog.`,
      )
    return true
  }

  /** Writes a file of deletes for each marked file and, after a move, for each that has any, since those hold its path. */
  private async writeDeletes(marked: Commit['marked'], removed: Set<string>): Promise<Change['deletes']> {
    const { log, runtime } = this
    const url = `${locationOf(runtime, log)}/${DATA_FOLDER}`
    const due = [...marked.keys(), ...(log.isMoved ? log.deletes.rows.keys() : [])]
    const place = { folder: log.dataFolder, url, waiting: this.waitingFolder }
    const targets = new Set(due.filter(stored => log.files.has(stored) && !removed.has(stored)))
    const written = await mapSettled(targets, 2, async (stored): Promise<[string, LiveFile]> => {
      const { file, specId } = log.files.get(stored)!
      const target = log.isMoved ? { ...file, file_path: `${url}/${stored}` } : file
      try {
        const positions = marked.get(stored) ?? (await this.deletedRowsOf(stored)!.positions())
        return [stored, { file: await writeDeletes(runtime, place, target, positions), specId }]
      } catch (error) {
        if (!this.mendsItself || !(error instanceof DamageError)) throw error
        return [stored, { file: lostDeletes(url, target, this.deletedRowsOf(stored)!.count), specId }]
      }
    })
    return new Map(written)
  }
}
