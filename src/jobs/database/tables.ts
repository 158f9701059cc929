import { posix } from 'node:path'

import { StaleError } from '../../common/errors.js'
import { groupBy, mapSettled } from '../../common/tasks.js'
import type { Runtime } from '../../run/runtime.js'
import type { TableName } from '../../sources/postgres/tables.js'
import { joinKey, STATE_FOLDER } from '../../store/store.js'
import { refreshTable } from '../../table/compaction.js'
import { erasurePaths } from '../../table/erasures.js'
import type { FormatName } from '../../table/formats/options.js'
import { lostErasures, type Marker, readMarkers } from '../../table/lost-erasures.js'
import { modelAmong, type OpenOptions, openTable, readTable, tableFolder } from '../../table/open.js'
import { readSiblings, relatedFolders, type Siblings } from '../../table/siblings.js'
import type { Lineage } from '../../table/state/entries.js'
import type { Table, TableView } from '../../table/table.js'
import { type Folders, nameInCatalog } from './folders.js'

/** The tables in a job's output. Those that it writes stay open between cycles. */
export class OutputTables {
  private readonly folderOfPath: Map<string, string> = new Map()
  private readonly nameOfFolder: Map<string, string> = new Map()
  private readonly opened: Map<string, Table> = new Map()
  /** The others are read at most once in a cycle. */
  private others?: Promise<Siblings>
  private model?: Promise<TableView | undefined>
  private markers?: Promise<Marker[]>
  private byMember?: Promise<Map<string, { table: TableView }[]>>

  constructor(
    readonly runtime: Runtime,
    private readonly folders: Folders,
    private readonly options: OpenOptions,
  ) {}

  /** Finds the folders of some tables. It must come before any other call for them. */
  async locate(sources: TableName[], format: FormatName | undefined = this.options.format): Promise<void> {
    await mapSettled(sources, 16, async source => {
      const path = this.folders.pathOf(source)
      const isKnown = this.folderOfPath.has(path) && format === this.options.format
      if (!isKnown)
        this.folderOfPath.set(path, await tableFolder(this.runtime, path, format ?? this.options.defaultFormat))
      this.nameOfFolder.set(this.folderOf(source), nameInCatalog(source))
    })
  }

  /** Opens a table's output in another folder than that of its name. */
  async keepIn(source: TableName, folder: string): Promise<void> {
    this.folderOfPath.set(this.folders.pathOf(source), folder)
    await this.open(folder)
  }

  folderOf(source: TableName): string {
    return this.folderOfPath.get(this.folders.pathOf(source))!
  }

  /** The table for one of the database, if that is open. */
  of(source: TableName): Table | undefined {
    return this.opened.get(this.folderOf(source))
  }

  /** Opens the table in a folder, or brings an open one up to date. `format` makes it open anew, in that format. */
  async open(folder: string, format?: FormatName): Promise<Table> {
    const known = format ? undefined : this.opened.get(folder)
    const isFresh = await (known &&
      refreshTable(known).then(
        () => true,
        error => (error instanceof StaleError ? this.runtime.log.warn(error.message) : Promise.reject(error)),
      ))
    if (isFresh) return known!
    const table = await openTable(this.runtime, folder, {
      ...this.options,
      format: format ?? this.options.format,
      name: this.nameOfFolder.get(folder),
      model: () => (this.model ??= this.all().then(all => modelAmong(all, this.options.defaultFormat !== undefined))),
    })
    this.opened.set(folder, table)
    return table
  }

  /** Forgets an open table, or all of them, since the state in memory may not be the store's. */
  forget(source?: TableName): void {
    if (source) this.opened.delete(this.folderOf(source))
    else this.opened.clear()
  }

  /** Makes the next call of `all` read the output again. */
  expire(): void {
    this.others = this.model = this.markers = this.byMember = undefined
  }

  /** Every table of the job's kind in the output, also those of other shards and of tables that are gone. */
  async all(): Promise<TableView[]> {
    const { kind } = this.options
    const others = (await this.siblings()).tables.filter(
      ({ folder, descriptor }) => !this.opened.has(folder) && (descriptor?.kind ?? kind) === kind,
    )
    return [...others, ...this.opened.values()]
  }

  /** Fails if `all` lacks a table, since that cannot be read. */
  async checkAllRead(): Promise<void> {
    const { readError } = await this.siblings()
    if (readError) throw readError
  }

  /**
   * Fails if rows have been erased in a table's folder, or from the tables of a database with some `ids`, and neither it
   * nor the tables that it inherits from have the erasures.
   */
  async checkErasuresFollow(table: Table, ids: string[], related: TableView[]): Promise<void> {
    const markers = await (this.markers ??= readMarkers(this.runtime))
    const marker = markers.find(({ folder, id }) => folder === table.folder || ids.includes(id))
    if (marker && (await mapSettled([table, ...related], 8, erasurePaths)).flat().length === 0)
      throw lostErasures(table, marker)
  }

  /** Those that had taken rows of any of some tables of a database when the cycle began. */
  async withMembers(origin: string, oids: number[]): Promise<TableView[]> {
    const byMember = await (this.byMember ??= this.all().then(all => {
      const pairs = all.flatMap(table => {
        const { origin: own, members = [], former = [] } = table.lineage ?? {}
        return [...members, ...former].map(oid => ({ table, member: `${own} ${oid}` }))
      })
      return groupBy(pairs, ({ member }) => member)
    }))
    return [...new Set(oids.flatMap(oid => byMember.get(`${origin} ${oid}`) ?? []).map(({ table }) => table))]
  }

  /** The tables that a lineage names as related, as the store has them now. */
  async relatedTo(table: Table, lineage: Lineage): Promise<TableView[]> {
    if (lineage.related.length === 0) return []
    const folders = relatedFolders({ ...(await this.siblings()), tables: await this.all() }, table.folder, lineage)
    return mapSettled(folders, 16, folder => readTable(this.runtime, folder))
  }

  private async siblings(): Promise<Siblings> {
    return (this.others ??= this.readOthers())
  }

  private async readOthers(): Promise<Siblings> {
    const { store, root } = this.runtime
    const own = new Set(this.folderOfPath.values())
    const names = (await store.folders(root)).sort()
    const folders = names
      .map(name => joinKey(root, name))
      .filter(folder => own.has(folder) || this.folders.mayHold(posix.basename(folder)))
    // a snapshot of one table may lie in the output itself
    const isTable = own.has(root) || (this.options.kind === 'snapshot' && names.includes(STATE_FOLDER))
    return readSiblings(this.runtime, [...folders, ...(isTable ? [root] : [])], this.opened)
  }
}
