import { isDeepStrictEqual } from 'node:util'

import { mapSettled } from '../common/tasks.js'
import { formatCount } from '../common/units.js'
import type { FileSource, StagedRows } from '../run/runtime.js'
import { type Column, storesAlike, withExact, withoutCounts, written } from '../schema/column.js'
import type { Staged } from '../store/store.js'
import type { Changes } from './state/chain.js'
import { DeltaStaging } from './formats/delta/staging.js'
import { ERASED_FOLDER } from './erasures.js'
import { Leveller, NeedsExact } from './level.js'
import { plainStaging, publishingOrder, type Staging } from './staging.js'
import { Key, type TableFile, type TableFooter, type TableSettings } from './state/entries.js'
import type { ListedFile, Table } from './table.js'

const FILES_AT_ONCE = 8

export interface Evolution {
  /** The names that the files use for renamed columns, by their new names. */
  oldNames?: Map<string, string>
  /** The paths that the caller is going to replace or remove. */
  except?: Set<string>
}

const plain = <T>(value: T): T => JSON.parse(JSON.stringify(value ?? null)) as T

/**
 * One change to a table: files added, replaced and removed, the schema, the settings and the source's position.
 * Nothing is visible before the commit, and all that can fail on the data has been done by then.
 */
export class Transaction<Settings extends TableSettings = TableSettings> {
  /** The published files that were written again for their columns, and the values in them that went to `_exact`. */
  readonly levelled = { files: 0, rescued: 0 }
  private readonly changes: Changes = new Map()
  private readonly added: StagedRows[] = []
  private readonly replaced: StagedRows[] = []
  private readonly documents: Staged[] = []
  /** The keys that were to be removed until a file was staged under them. */
  private readonly overwritten: Set<string> = new Set()
  private readonly removed: Set<string> = new Set()
  /** Set while some files may lack columns or have other types, whatever the schema was. */
  isUneven: boolean = false
  private firstGoesLast: boolean = false
  private forgets: boolean = false
  /** What only a Delta table's commit needs. */
  private readonly delta = { drops: [] as string[], keepsRows: false }
  readonly staging: Staging

  constructor(readonly table: Table<Settings>) {
    const place = [table.runtime, table.folder, table.journal.stateFolder] as const
    this.staging = this.isDelta ? new DeltaStaging(...place) : plainStaging(...place)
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
   * The same for several tables, with one commit for all. The task may add to the list. The commit is recorded in the
   * first table, so that one must be the first that this run opened, or one that every writer opens before the others.
   */
  static async runAll<T>(transactions: Transaction[], task: () => Promise<T>): Promise<T> {
    let result: T
    try {
      result = await task()
      for (const each of transactions) if (each.isUneven) await each.evolve(each.schema)
      transactions[0].table.runtime.signal.throwIfAborted()
    } catch (error) {
      for (const each of transactions) await each.discard([...each.added, ...each.replaced, ...each.documents])
      throw error
    }
    // each Delta table has a commit of its own, and the first takes all plain ones along
    const [first, ...others] = transactions
    await first.commit(others.filter(({ isDelta }) => !isDelta))
    await mapSettled(
      others.filter(({ isDelta }) => isDelta),
      8,
      each => each.commit([]),
    )
    for (const { table, levelled } of transactions.filter(each => each.levelled.files > 0))
      table.runtime.log.info(
        `${table.runtime.isDry ? 'Would rewrite' : 'Rewrote'} ${formatCount(levelled.files, 'file')} in ${table.locate()} with the present columns.`,
      )
    return result
  }

  private get isDelta(): boolean {
    return this.table.format === 'delta'
  }

  get schema(): Column[] {
    return this.get(Key.schema) ?? []
  }

  get settings(): Partial<Settings> {
    return this.get(Key.settings) ?? {}
  }

  get source(): string | undefined {
    return this.get(Key.source)
  }

  file(path: string): TableFile | undefined {
    return this.get(Key.file + path)
  }

  /** The paths of the files that the table will have, sorted. */
  paths(): string[] {
    const changed = [...this.changes.keys()]
      .filter(key => key.startsWith(Key.file))
      .map(key => key.slice(Key.file.length))
    return [...new Set([...[...this.table.files()].map(([path]) => path), ...changed])]
      .filter(path => this.file(path))
      .sort()
  }

  /** Records a file that is there already. */
  takeIn(path: string, file: TableFile): void {
    this.set(Key.file + path, file)
  }

  position<T>(key: string): T | undefined {
    return this.get(Key.position + key)
  }

  /** Sets a part of the source's position, or removes it with null. */
  setPosition(key: string, value: unknown): void {
    this.set(Key.position + key, value)
  }

  setSource(source: string): void {
    this.set(Key.source, source)
  }

  setSettings(settings: Partial<Settings>): void {
    this.isUneven ||= !this.isDelta && this.settings.newColumns === 'forward' && settings.newColumns !== 'forward'
    this.set(Key.settings, settings)
  }

  /** The footer for a new file, with the columns that it must have. */
  footer(more?: Pick<TableFooter, 'nullKeys' | 'hasOldRows'>): TableFooter<Partial<Settings>> {
    // the counts change with each file, and leaving them out lets compaction recognise equal footers by their bytes
    const columns = written(this.schema).map(withoutCounts)
    return { columns, source: this.source, settings: this.settings, isPortable: this.isDelta || undefined, ...more }
  }

  /** Stages a file. One with the path of a published file replaces that. */
  async add(path: string, source: FileSource, facts?: Pick<TableFile, 'tier' | 'isReordered'>): Promise<StagedRows> {
    const staged = await this.staging.file(path, source)
    const list = this.table.file(path) || this.changes.get(Key.file + path) ? this.replaced : this.added
    list.push(staged)
    if (this.removed.delete(staged.key)) this.overwritten.add(staged.key)
    this.record(path, staged, facts)
    return staged
  }

  /**
   * Stages a file that holds none of the table's rows, such as a manifest. It is published after those that do.
   * `remove` one first in order to replace it.
   */
  async addDocument(path: string, source: FileSource): Promise<void> {
    const [key, staged] = [this.table.keyOf(path), await this.staging.document(path, source)]
    this.documents.push(staged)
    this.set(Key.document + path, staged.crc32)
    if (this.removed.delete(key)) this.overwritten.add(key)
  }

  remove(path: string): void {
    // a file that has left a Delta table stays for the readers of earlier versions
    if (!this.isDelta || !this.table.file(path)) this.removed.add(this.table.keyOf(path))
    this.set(Key.file + path, null)
    this.set(Key.document + path, null)
  }

  /** Records that a file is not there any more, since the user has removed it. */
  markRemoved(path: string, rows: number): void {
    this.set(Key.file + path, { bytes: 0, ...this.table.file(path), rows, removed: true } satisfies TableFile)
  }

  /** Removes all files of rows and all state. What has been erased stays so. */
  clear(): void {
    for (const [path] of this.table.files()) this.remove(path)
    this.dropStrangers(this.table.rewrites.flatMap(({ strangers }) => strangers))
    for (const [key] of this.table.journal.entries(''))
      if (!key.startsWith(Key.document + ERASED_FOLDER)) this.set(key, null)
  }

  /** Takes files of another engine out of a Delta table. */
  dropStrangers(files: { path: string }[]): void {
    this.delta.drops.push(...files.map(({ path }) => path))
  }

  /** Says that the commit changes no row, which spares the readers that follow a Delta table's changes. */
  keepRows(): void {
    this.delta.keepsRows = true
  }

  /** Makes the commit leave no earlier record, and so none of the values that the state no longer has. */
  forgetHistory(): void {
    this.forgets = true
  }

  /**
   * Changes the schema, and stages a new copy of each published file that then differs from it. Call it before adding
   * files, since it adds `_exact` if a conversion needs that. It fails if a value cannot be converted.
   */
  async evolve(columns: Column[], { oldNames = new Map(), except = new Set() }: Evolution = {}): Promise<void> {
    const before = new Map(written(this.schema).map(column => [column.name, column]))
    const differs = (column: Column): boolean =>
      before.has(column.name)
        ? !storesAlike(before.get(column.name)!, column)
        : !this.isDelta && this.settings.newColumns !== 'forward'
    this.isUneven ||= before.size > 0 && (oldNames.size > 0 || written(columns).some(differs))
    // the caller may replace files too, with values that need the wider type
    this.firstGoesLast = written(columns).every(column => storesAlike(before.get(column.name) ?? column, column))
    if (this.isUneven) {
      const { intact, unknown, damaged, missing } = await this.table.list()
      const isDue = ({ path }: ListedFile): boolean => {
        const file = this.file(path)
        return Boolean(file) && !file!.foreign && !file!.removed && !except.has(path)
      }
      const broken = damaged.find(isDue)
      if (broken) throw this.table.damage(broken)
      for (const path of missing)
        if (!except.has(path) && this.file(path)) this.markRemoved(path, this.table.file(path)!.rows)
      const files = [...intact, ...unknown].filter(isDue)
      await this.level(files, columns, oldNames).catch(error => {
        if (!(error instanceof NeedsExact)) throw error
        return this.level(files, (columns = withExact(columns)), oldNames)
      })
    }
    this.isUneven = false
    this.set(Key.schema, columns)
  }

  private async level(files: ListedFile[], columns: Column[], oldNames: Map<string, string>): Promise<void> {
    const leveller = new Leveller(this.table.runtime, columns, this.settings, oldNames, this.table.format)
    const copies = new Map<string, StagedRows>()
    await mapSettled(files, FILES_AT_ONCE, async file => {
      const copy = await leveller.copyOf(file)
      if (copy) copies.set(file.path, await this.staging.file(file.path, copy))
    }).catch(async error => {
      await this.discard([...copies.values()])
      throw error
    })
    for (const [path, staged] of copies) {
      this.replaced.push(staged)
      this.record(path, staged)
    }
    this.firstGoesLast ||= leveller.did.add
    this.levelled.files += copies.size
    this.levelled.rescued += leveller.did.rescued
  }

  private async commit(others: Transaction[]): Promise<void> {
    const plain = [this, ...others].filter(({ isDelta }) => !isDelta)
    const groups = plain.map(each => publishingOrder(each.replaced, each.firstGoesLast, [each.added, each.documents]))
    await this.table.journal.commit({
      ...this.delta,
      ...this.staging.notes,
      changes: this.changes,
      forgets: this.forgets,
      publish: (groups[0] ?? []).map((_, step) => groups.flatMap(own => own[step])).filter(group => group.length > 0),
      replaces: plain.flatMap(({ replaced, overwritten }) => [
        ...new Set([...replaced.map(({ key }) => key), ...overwritten]),
      ]),
      remove: [this, ...others].flatMap(({ removed }) => [...removed]),
      others: others.filter(({ changes }) => changes.size > 0).map(({ table, changes }) => [table.journal, changes]),
    })
  }

  /** What cannot be discarded now is cleared by the next run. */
  private async discard(files: Staged[]): Promise<void> {
    await mapSettled(files, 16, file => this.staging.discard(file)).catch(() => {})
  }

  private record(
    path: string,
    { key, rows, bytes, crc32 }: StagedRows,
    facts?: Pick<TableFile, 'tier' | 'isReordered'>,
  ): void {
    const { tier, isReordered } = facts ?? this.file(path) ?? {}
    const stored = this.staging.storedPath(key)
    this.set(Key.file + path, { rows, bytes, crc32, tier, stored, isReordered } satisfies TableFile)
  }

  private get<T>(key: string): T | undefined {
    return this.changes.has(key) ? ((this.changes.get(key) as T | null) ?? undefined) : this.table.journal.get(key)
  }

  /** Sets an entry of the state. Jobs use the methods above. */
  set(key: string, value: unknown): void {
    const stored = plain(value)
    if (isDeepStrictEqual(stored, plain(this.table.journal.get(key)))) this.changes.delete(key)
    else this.changes.set(key, stored)
  }
}
