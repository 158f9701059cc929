import { isDeepStrictEqual } from 'node:util'

import { mapSettled } from '../common/tasks.js'
import { formatCount } from '../common/units.js'
import type { FileSource, LocalFile, Rows } from '../run/files.js'
import { type Column, storesAlike, UNTYPED, withExact, withoutCounts, withRole, written } from '../schema/column.js'
import { Conformer, NeedsExact } from './conform.js'
import { EXCLUSIONS, exclusionsFile } from './exclusions.js'
import { type OpenFile, openFiles, storedRowsOf, withCopies } from './files.js'
import { removeOldVersions } from './old-versions.js'
import type { Commit, Draft, ListedFile, StagedFile } from './formats/format.js'
import { MANIFEST, manifestFile } from './manifest.js'
import { checkRemovable, filesAway } from './out-of-reach.js'
import {
  asJson,
  type Changes,
  Entries,
  type FileHistory,
  isCopy,
  Key,
  type TableFile,
  type TableFooter,
  type TableSettings,
} from './state/entries.js'
import type { Table } from './table.js'

const FILES_AT_ONCE = 8
/** About what a scattered row takes in a bitmap. */
export const BYTES_PER_MARK = 2

interface Evolution {
  /** The names that the files use for renamed columns, by their new names. */
  oldNames?: Map<string, string>
  /** The paths that the caller is going to replace or remove. */
  except?: Set<string>
}

/** A query for the rows of a rewritten file. What it leaves out is as in the first of the old files. */
type RewrittenRows = Omit<Rows, 'footer'> & { footer?: Partial<TableFooter> }

/**
 * One change to a table: files added, replaced and removed, the schema, the settings and the source's position.
 * Nothing is visible before the commit, and all that can fail on the data has been done by then.
 */
export class Transaction<Settings extends TableSettings = TableSettings> extends Entries<Settings> {
  /** The published files that were written again for their columns, and the values in them that went to `_exact`. */
  readonly conformed = { files: 0, rescued: 0 }
  /** Unset it if the table keeps its rows, which spares the readers that follow its changes. */
  changesRows: boolean = true
  /** Set it to leave no earlier version, and so none of the values that the table no longer has. */
  forgetsHistory: boolean = false
  private readonly changes: Changes = new Map()
  private readonly staged = { files: new Map<string, StagedFile>(), documents: new Map<string, StagedFile>() }
  private readonly removed = { files: new Set<string>(), documents: new Set<string>(), external: new Set<string>() }
  private readonly replaces: Set<string> = new Set()
  private readonly marked: Commit['marked'] = new Map()
  private readonly oldNames: Draft['oldNames'] = new Map()
  /** The next columns, while `evolve` writes files with those. */
  private evolving?: Column[]
  private onlyWidens: boolean = false
  private endsVersionRemoval: boolean = false

  constructor(readonly table: Table<Settings>) {
    super()
  }

  /** Runs a task and commits what it did, or discards that if it fails. */
  static async run<Settings extends TableSettings, T>(
    table: Table<Settings>,
    task: (transaction: Transaction<Settings>) => Promise<T>,
  ): Promise<T> {
    const transaction = new Transaction(table)
    return Transaction.runAll([transaction], () => task(transaction))
  }

  /**
   * The same for several tables, with one commit for all whose format allows that. The task may add to the list. The
   * commit is recorded in the first table, so that one must be the first that this run opened, or one that every writer
   * opens before the others.
   */
  static async runAll<T>(transactions: Transaction[], task: () => Promise<T>): Promise<T> {
    let result: T
    try {
      result = await task()
      await mapSettled(transactions, FILES_AT_ONCE, each => each.complete())
      transactions[0].table.runtime.signal.throwIfAborted()
    } catch (error) {
      for (const each of transactions) await each.discard()
      throw error
    }
    const [first, ...others] = transactions.map(each => ({ writer: each.table.writer, commit: each.toCommit() }))
    const joined = others.flatMap(({ writer, commit }) => writer.join?.(commit) ?? [])
    await first.writer.commit(
      first.commit,
      joined.filter(({ changes, publish, remove }) => changes.size + publish.flat().length + remove.length > 0),
    )
    await mapSettled(
      others.filter(({ writer }) => !writer.join),
      FILES_AT_ONCE,
      ({ writer, commit }) => writer.commit(commit, []),
    )
    for (const { table, staged, marked } of transactions) {
      for (const { bytes } of staged.files.values()) table.writtenBytes += bytes
      for (const { length } of marked.values()) table.writtenBytes += length * BYTES_PER_MARK
    }
    for (const { table, conformed } of transactions.filter(each => each.conformed.files > 0)) {
      table.conformedFiles += conformed.files
      table.runtime.log.info(
        `${table.runtime.isDry ? 'Would rewrite' : 'Rewrote'} ${formatCount(conformed.files, 'file')} in ${table.locate()} with the present columns.`,
      )
    }
    for (const { table } of transactions.filter(
      each => each.table.get(Key.owesVersionRemoval) && !each.endsVersionRemoval,
    )) {
      await removeOldVersions(table)
      await Transaction.run(table, async last => {
        last.endsVersionRemoval = true
        last.set(Key.owesVersionRemoval, null)
      })
    }
    return result
  }

  get<T>(key: string): T | undefined {
    return this.changes.has(key) ? ((this.changes.get(key) as T | null) ?? undefined) : this.table.get(key)
  }

  /** Sets an entry of the state, or removes it with null. */
  set(key: string, value: unknown): void {
    const stored = asJson(value)
    if (isDeepStrictEqual(stored, asJson(this.table.get(key)))) this.changes.delete(key)
    else this.changes.set(key, stored)
  }

  setPosition(key: string, value: unknown): void {
    this.set(Key.position + key, value)
  }

  setSettings(settings: Partial<Settings>): void {
    const endsForward = this.settings.newColumns === 'forward' && settings.newColumns !== 'forward'
    if (endsForward && !this.table.format.hasLog) this.set(Key.drift, true)
    this.set(Key.settings, settings)
  }

  /** Forgets the history, also that which a bucket with versioning keeps. If that fails, each later commit tries again. */
  removeAllVersions(): void {
    this.forgetsHistory = true
    this.set(Key.owesVersionRemoval, true)
  }

  /** The paths of the files that the table will have, sorted. */
  paths(): string[] {
    const changed = [...this.changes.keys()].flatMap(key =>
      key.startsWith(Key.file) ? key.slice(Key.file.length) : [],
    )
    return [...new Set([...[...this.table.files()].map(([path]) => path), ...changed])]
      .filter(path => this.file(path))
      .sort()
  }

  /** The footer for a new file, with the columns that it must have. */
  footer(more?: Partial<TableFooter>): TableFooter {
    const { descriptor, source, settings } = this
    // the counts change with each file, and leaving them out lets compaction recognise equal footers by their bytes
    const columns = written(this.schema).map(withoutCounts)
    const untyped = withRole(columns, 'envelope') ? [] : this.schema.filter(({ type }) => type === UNTYPED)
    return {
      columns,
      untyped: untyped.length > 0 ? untyped : undefined,
      descriptor,
      source,
      settings,
      isPortable: this.table.format.substitutesTypes || undefined,
      ...more,
    }
  }

  /** Stages a file. One with the path of a published file replaces that. */
  async add(path: string, source: FileSource, history?: FileHistory): Promise<StagedFile> {
    return this.addStaged(await this.table.stage(path, source, this.draft), history)
  }

  /** The same for a file that has been staged already, perhaps by another process. */
  async addStaged(file: StagedFile, history: FileHistory | undefined = this.file(file.path)): Promise<StagedFile> {
    const { path, rows, bytes, crc32, stored } = file
    const earlier = this.staged.files.get(path)
    if (this.removed.files.delete(path) || (this.file(path) && !earlier)) this.replaces.add(path)
    this.staged.files.set(path, file)
    const { tier, isSized, sourcePartition, shard, isReordered, covers, idStamps, isUnindexed } = history ?? {}
    const kept = { tier, isSized, sourcePartition, shard, isReordered, covers, idStamps, isUnindexed }
    this.set(Key.file + path, { rows, bytes, crc32, stored, ...kept } satisfies TableFile)
    if (earlier) await this.table.writer.discard(earlier)
    return file
  }

  /** Stages a file that holds none of the table's rows. To replace one, remove it first. */
  async addDocument(path: string, source: FileSource): Promise<void> {
    const file = await this.table.writer.stageDocument(path, source)
    if (this.removed.documents.delete(path)) this.replaces.add(path)
    this.staged.documents.set(path, file)
    this.set(Key.document + path, file.crc32)
  }

  remove(path: string): void {
    this.removed.files.add(path)
    this.set(Key.file + path, null)
  }

  /** Marks a published file's rows as deleted. `positions` include those that are already. */
  markDeleted(path: string, positions: Uint32Array, spentBytes: number): void {
    const file = this.file(path)!
    const rows = file.rows + (file.marks?.count ?? 0) - positions.length
    this.marked.set(file.stored!, positions)
    this.set(Key.file + path, { ...file, rows, marks: { count: positions.length, spentBytes } } satisfies TableFile)
  }

  /** Records that the source's position now accounts for an adopted file. */
  markIndexed(path: string): void {
    this.set(Key.file + path, { ...this.file(path), isUnindexed: undefined })
  }

  removeDocument(path: string): void {
    this.removed.documents.add(path)
    this.set(Key.document + path, null)
  }

  /** Takes files that another engine has committed out of the table. */
  removeExternal(files: ListedFile[]): void {
    for (const { path } of files) this.removed.external.add(path)
  }

  /** Takes back all that it has done so far. */
  async reset(): Promise<void> {
    await this.discard()
    const { changes, staged, removed, replaces, marked, oldNames } = this
    for (const each of [changes, replaces, marked, oldNames, ...Object.values(staged), ...Object.values(removed)])
      each.clear()
    this.forgetsHistory = false
  }

  /** Removes all files of rows, and all state but the checksums of documents. So what has been erased stays out. */
  clear(): void {
    for (const [path] of this.table.files()) this.remove(path)
    this.removeExternal(this.table.externalCompactions().flatMap(({ files }) => files))
    if (this.table.takenAt) this.removeDocument(MANIFEST)
    for (const [key] of this.table.entries(''))
      if (!key.startsWith(Key.document) && key !== Key.retention && key !== Key.owesVersionRemoval) this.set(key, null)
  }

  /**
   * Replaces some files by one, which by default takes the place of the first. They are checked against their checksums
   * first. `rowsOf` is given their local copies, and may return nothing in order to leave them as they are.
   */
  async rewrite(
    files: OpenFile[],
    rowsOf: (paths: string[]) => Promise<RewrittenRows | LocalFile | undefined>,
    { path = files[0].path, history }: { path?: string; history?: FileHistory } = {},
  ): Promise<StagedFile | undefined> {
    const { runtime, writer } = this.table
    const [{ columns, compression, footer: old, recorded }] = files
    const staged = await withCopies(runtime, files, true, async paths => {
      const rows = await rowsOf(paths)
      if (!rows || 'file' in rows) return rows && writer.stage(path, rows, this.draft)
      const footer = this.footer({ columns, nullKeys: old?.nullKeys, hasOldRows: old?.hasOldRows, ...rows.footer })
      return writer.stage(path, { compression, ...rows, footer }, this.draft)
    })
    if (!staged) return undefined
    for (const file of files) if (file.path !== path && this.file(file.path)) this.remove(file.path)
    // An empty file stays if its entry lists id files, or if it is a snapshot's or mirror's last, for the columns.
    const staysEmpty = (): boolean =>
      Boolean(recorded?.idStamps) || (isCopy(this.descriptor?.kind) && this.paths().every(each => each === path))
    if (staged.rows > 0 || staysEmpty()) return this.addStaged(staged, history)
    if (this.file(path)) this.remove(path)
    return void (await writer.discard(staged))
  }

  /** Writes a published file again without the rows at some positions, which include those that are marked. */
  async rewriteWithout(file: OpenFile, positions: Uint32Array): Promise<StagedFile | undefined> {
    const rows = storedRowsOf(file) - positions.length
    const deleted = { count: positions.length, positions: async () => positions }
    this.marked.delete(file.recorded!.stored!)
    return this.rewrite([{ ...file, rows, deleted }], async ([path]) => ({ file: path, rows }))
  }

  /** Writes each file again that has rows which are marked as deleted. */
  async rewriteMarked(): Promise<StagedFile[]> {
    const { table } = this
    const listed = this.paths().flatMap(path => (this.file(path)!.marks ? table.listed(path) : []))
    const staged = await mapSettled(await openFiles(table.runtime, listed, table), 2, async file =>
      this.rewriteWithout(file, this.marked.get(file.recorded!.stored!) ?? (await file.deleted!.positions())),
    )
    return staged.filter(file => file !== undefined)
  }

  /**
   * Changes the schema, and stages a new copy of each published file that then differs from it. Call it before adding
   * files, since it adds `_exact` if a conversion needs that. It fails if a value cannot be converted.
   * It reads the published files, so `except` must have each that this transaction writes again in another way.
   */
  async evolve(columns: Column[], { oldNames = new Map(), except = new Set() }: Evolution = {}): Promise<void> {
    const before = new Map(written(this.schema).map(column => [column.name, column]))
    const mayLackColumns = this.table.format.hasLog || this.settings.newColumns === 'forward'
    const isRetyped = written(columns).some(column => !storesAlike(before.get(column.name) ?? column, column))
    const isExtended = !mayLackColumns && written(columns).some(({ name }) => !before.has(name))
    // the caller may replace files too, with values that need the wider type
    this.onlyWidens = isRetyped
    for (const [name, old] of oldNames.size > 0 ? oldNames : this.renamesOf(columns)) this.oldNames.set(name, old)
    if (this.hasDrift || (before.size > 0 && (oldNames.size > 0 || isRetyped || isExtended))) {
      const files = await this.openOwnFiles(except)
      const conform = (): Promise<void> => {
        this.evolving = columns
        return this.conform(files, new Conformer(this, columns, oldNames, mayLackColumns))
      }
      await conform().catch(error => {
        if (!(error instanceof NeedsExact)) throw error
        columns = withExact(columns)
        return conform()
      })
    }
    this.evolving = undefined
    this.set(Key.drift, null)
    this.set(Key.schema, columns)
  }

  private get draft(): Draft {
    return { descriptor: this.descriptor, columns: this.evolving ?? this.schema, oldNames: this.oldNames }
  }

  /** Where all rows of a database's table are written anew, a column is known by its number there, and not by its name. */
  private renamesOf(columns: Column[]): [name: string, old: string][] {
    const { table, lineage } = this
    if (!lineage?.oid || lineage.oid !== table.lineage?.oid || lineage.origin !== table.lineage.origin) return []
    for (const [path] of table.files()) if (this.file(path)) return []
    const names = new Map(table.schema.map(({ number, name }) => [number, name]))
    return columns.flatMap(({ name, number }) => (number === undefined ? [] : [[name, names.get(number) ?? '']]))
  }

  /** Opens the published files that the table keeps, and notes those that the user has removed. */
  private async openOwnFiles(except: Set<string>): Promise<OpenFile[]> {
    const { table } = this
    const { intact, unknown, damaged, missing } = await table.list()
    const isKept = (path: string): boolean => Boolean(this.file(path)) && !except.has(path)
    const isOwn = ({ path }: ListedFile): boolean =>
      isKept(path) && !this.file(path)!.foreign && !this.file(path)!.removed
    const broken = damaged.find(isOwn)
    if (broken) throw table.damage(broken)
    for (const path of missing.filter(isKept)) this.set(Key.file + path, { ...this.file(path), removed: true })
    return openFiles(table.runtime, [...intact, ...unknown].filter(isOwn), table)
  }

  private async conform(files: OpenFile[], conformer: Conformer): Promise<void> {
    const due = files.filter(file => conformer.differs(file))
    await mapSettled(due, FILES_AT_ONCE, file => this.rewrite([file], ([path]) => conformer.rowsOf(file, path)))
    this.onlyWidens &&= !conformer.addsColumns
    this.conformed.files += due.length
    this.conformed.rescued += conformer.rescued
  }

  /** Brings up to date what follows from the other changes. */
  private async complete(): Promise<void> {
    if (this.hasDrift) await this.evolve(this.schema)
    // the marked rows are history too
    if (this.forgetsHistory) await this.rewriteMarked()
    const changed = new Set([...this.removed.files, ...this.staged.files.keys()])
    await checkRemovable(this.table, changed, this.forgetsHistory)
    for (const path of this.forgetsHistory ? await filesAway(this.table) : [])
      if (this.file(path) && !changed.has(path))
        this.set(Key.file + path, { ...this.file(path), removed: true, missedErasure: true })
    await this.stageExclusions()
    if (!this.takenAt || this.staged.files.size + this.removed.files.size === 0) return
    if (this.table.takenAt) this.removeDocument(MANIFEST)
    await this.addDocument(MANIFEST, manifestFile(this.table, this, this.paths()))
  }

  /** Writes the copy of what `--exclude` has left out, if that has changed or the table has no copy. */
  private async stageExclusions(): Promise<void> {
    const lacksCopy = this.excluded.length > 0 && this.get(Key.document + EXCLUSIONS) === undefined
    if (!lacksCopy && !this.changes.has(Key.excluded)) return
    if (this.table.excluded.length > 0) this.removeDocument(EXCLUSIONS)
    if (this.excluded.length > 0) await this.addDocument(EXCLUSIONS, exclusionsFile(this.excluded))
  }

  private toCommit(): Commit {
    const { changes, staged, removed, replaces, marked, onlyWidens, changesRows, forgetsHistory } = this
    return {
      draft: this.draft,
      ...{ changes, replaces, marked, onlyWidens, changesRows, forgetsHistory },
      files: [...staged.files.values()].filter(({ path }) => !removed.files.has(path)),
      documents: [...staged.documents.values()],
      removedFiles: [...removed.files],
      removedDocuments: [...removed.documents],
      removedExternal: [...removed.external],
    }
  }

  /** What cannot be discarded now is cleared by the next run. */
  private async discard(): Promise<void> {
    const all = [...this.staged.files.values(), ...this.staged.documents.values()]
    await mapSettled(all, 16, file => this.table.writer.discard(file)).catch(() => {})
  }
}
