// The tables in a mirror's output.
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import type { SourceTable } from '../../../sources/postgres/tables.js'
import { joinKey } from '../../../store/store.js'
import { Table, TableView } from '../../../table/table.js'
import { folderName } from '../snapshot/folders.js'
import type { ArchiveSettings } from '../archive/archive.js'
import { mirroredOf } from './state.js'
import { type Mirror, openMirror } from './tidied.js'

const SLOTS_FOLDER = '_slots'

export class Mirrors {
  private readonly opened: Map<string, Mirror> = new Map()
  private slotState?: Table

  constructor(private readonly runtime: Runtime) {}

  folderOf(table: SourceTable): string {
    return joinKey(this.runtime.root, folderName(table))
  }

  async open(table: SourceTable): Promise<Mirror> {
    const folder = this.folderOf(table)
    const known = this.opened.get(folder)
    if (known && !(await known.table.isStale())) return known
    const mirror = await openMirror(this.runtime, folder)
    this.opened.set(folder, mirror)
    return mirror
  }

  async openSlotState(name: string): Promise<Table> {
    const { runtime } = this
    return (this.slotState ??= await Table.open(runtime, joinKey(runtime.root, SLOTS_FOLDER, name), {
      isData: () => false,
      format: 'parquet',
    }))
  }

  /** Every mirror in the output, also those of other shards and of tables that are gone. */
  async all(): Promise<TableView<ArchiveSettings>[]> {
    const { runtime } = this
    const folders = (await runtime.store.folders(runtime.root))
      .filter(name => name.includes('.'))
      .map(name => joinKey(runtime.root, name))
    const views = await mapSettled(
      folders,
      8,
      async folder => this.opened.get(folder)?.table ?? TableView.read<ArchiveSettings>(runtime, folder),
    )
    return views.filter(mirroredOf)
  }

  async read(names: string[]): Promise<TableView[]> {
    return mapSettled(names, 8, name => TableView.read(this.runtime, joinKey(this.runtime.root, name)))
  }

  /** Forgets one mirror or all, since the state in memory may not be the store's. */
  forget(table?: SourceTable): void {
    if (table) return void this.opened.delete(this.folderOf(table))
    this.opened.clear()
    this.slotState = undefined
  }
}
