import { posix } from 'node:path'

import { OutageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { joinKey } from '../../../store/store.js'
import { erasurePaths } from '../../../table/erasures.js'
import { TableView } from '../../../table/table.js'
import { copyInto } from '../../../table/take-over.js'
import { Transaction } from '../../../table/transaction.js'
import { Archive, type ArchiveSettings, type Relation } from './archive.js'

/** Set in an archive that is a copy of the one in this folder, until that has been cleared. */
const COPIED_FROM = 'copiedFrom'

/** What is known of an archive without opening it. */
interface Neighbour {
  relation: Relation
  copiedFrom?: string
  table: TableView<ArchiveSettings>
}

/** The archives of an output, by the names of their folders. They stay open between cycles. */
export class Archives {
  private readonly opened: Map<string, Archive> = new Map()
  private survey?: Promise<Map<string, Neighbour>>
  private readonly folderOfId: Map<string, string> = new Map()

  constructor(private readonly runtime: Runtime) {}

  has(folder: string): boolean {
    return this.opened.has(folder)
  }

  async open(folder: string): Promise<Archive> {
    if (!this.opened.has(folder))
      this.opened.set(folder, await Archive.open(this.runtime, joinKey(this.runtime.root, folder)))
    return this.opened.get(folder)!
  }

  /** Opens an archive for a cycle, and again if another engine has replaced its files. */
  async openFresh(folder: string): Promise<Archive> {
    if (await this.opened.get(folder)?.table.isStale()) this.drop(folder)
    return this.open(folder)
  }

  /** Forgets an archive whose state in memory may be ahead of the store. */
  drop(folder: string): void {
    this.opened.delete(folder)
  }

  /** Forgets all, since another run may have changed them. */
  dropAll(): void {
    this.opened.clear()
  }

  /** Starts a cycle, in which the other archives are looked at once at most. */
  refresh(): void {
    this.survey = undefined
  }

  /** The ids of the other archives that have read a table or any of its partitions. Its own archive is open. */
  async kinOf(folder: string, origin: string, { oid, members }: TableInfo): Promise<string[]> {
    const wanted = new Set(members)
    // a table that takes the name of a dropped one goes on with that archive, whatever its own earlier one holds
    const isNew = this.opened.get(folder)!.windows.length === 0
    const isKin = (other: Relation): boolean =>
      other.origin === origin &&
      (isNew || other.oid !== oid) &&
      [...other.members, ...other.former].some(each => wanted.has(each))
    return [...(await this.neighbours())].flatMap(([name, { relation }]) =>
      name !== folder && isKin(relation) ? relation.id : [],
    )
  }

  /** Every archive in the output, also those of other shards and of tables that are gone. */
  async all(): Promise<TableView<ArchiveSettings>[]> {
    const others = [...(await this.neighbours()).values()].map(({ table }) => table)
    return [...new Set([...others, ...[...this.opened.values()].map(({ table }) => table)])]
  }

  /** The archives with some ids, as they are now. One that has been removed is left out. */
  async read(ids: string[]): Promise<TableView<ArchiveSettings>[]> {
    const views = await mapSettled(ids, 16, async id => {
      const find = async (): Promise<TableView<ArchiveSettings> | undefined> => {
        const view = this.folderOfId.has(id) ? await this.view(this.folderOfId.get(id)!) : undefined
        return view?.position<Relation>('relation')?.id === id ? view : undefined
      }
      return (await find()) ?? (await this.neighbours().then(find))
    })
    return views.filter(view => view !== undefined)
  }

  /**
   * Moves the archives of renamed tables to the folders of their new names. `wanted` has those folders by oid, and all
   * of them are open. An archive stays where it is if that folder has the archive of a table that is gone.
   */
  async followRenames(origin: string, wanted: Map<number, string>): Promise<void> {
    const isInPlace = ([oid, folder]: [number, string]): boolean => {
      const { relation, table } = this.opened.get(folder)!
      return relation?.origin === origin && relation.oid === oid && !table.position(COPIED_FROM)
    }
    if ([...wanted].every(isInPlace)) return
    for (const [folder, { copiedFrom }] of await this.neighbours())
      if (copiedFrom) await this.finishMove(copiedFrom, folder)
    for (;;) {
      const moves = new Map<string, string>()
      for (const [folder, { relation }] of await this.neighbours()) {
        const target = relation.origin === origin ? wanted.get(relation.oid) : undefined
        if (target !== undefined && target !== folder) moves.set(folder, target)
      }
      const isFree = (folder: string): boolean => [...this.opened.get(folder)!.table.files()].length === 0
      const next = [...moves].find(([, to]) => isFree(to))
      // tables that have swapped names wait for each other, so one steps aside
      const leadsTo = (from: string, goal: string, steps: number): boolean =>
        steps > 0 && moves.has(from) && (moves.get(from) === goal || leadsTo(moves.get(from)!, goal, steps - 1))
      const inRing = [...moves.keys()].find(from => leadsTo(from, from, moves.size))
      if (next) await this.move(...next)
      else if (inRing) await this.move(inRing, `${inRing}%2E%2Emoving`)
      else return
    }
  }

  /** A move is two commits, a copy and a removal. The copy names its origin, so that the next run can finish the move. */
  private async move(from: string, to: string): Promise<void> {
    const source = await this.open(from)
    const target = await Archive.open(this.runtime, joinKey(this.runtime.root, to), source.table.format)
    this.opened.set(to, target)
    const transactions = [new Transaction(target.table)]
    await Transaction.runAll(transactions, async () => {
      await copyInto(transactions[0], source.table)
      transactions[0].setPosition(COPIED_FROM, from)
      if (!(await source.hasSuperseded())) return
      transactions.push(new Transaction(await target.superseded()))
      await copyInto(transactions[1], await source.superseded())
    })
    await this.finishMove(from, to)
    this.runtime.log.info(
      `Moved ${source.table.locate()} to ${posix.basename(target.table.folder)}, since its table was renamed.`,
    )
  }

  private async finishMove(from: string, to: string): Promise<void> {
    const [source, target] = [await this.open(from), await this.open(to)]
    if (source.relation?.id === target.relation?.id) {
      const tables = [source.table, ...((await source.hasSuperseded()) ? [await source.superseded()] : [])]
      const transactions = tables.map(table => new Transaction(table))
      await Transaction.runAll(transactions, async () => {
        for (const transaction of transactions) transaction.clear()
        for (const path of await erasurePaths(source.table)) transactions[0].remove(path)
      })
    }
    await Transaction.run(target.table, async transaction => transaction.setPosition(COPIED_FROM, null))
    this.refresh()
  }

  private async view(folder: string): Promise<TableView<ArchiveSettings>> {
    return TableView.read(this.runtime, joinKey(this.runtime.root, folder))
  }

  private async neighbours(): Promise<Map<string, Neighbour>> {
    const { store, root } = this.runtime
    const look = async (folder: string): Promise<[string, Neighbour][]> => {
      // an archive that cannot be read is reported when its own table is exported
      const table =
        this.opened.get(folder)?.table ??
        (await this.view(folder).catch(error => (error instanceof OutageError ? Promise.reject(error) : undefined)))
      const relation = table?.position<Relation>('relation')
      if (!relation) return []
      this.folderOfId.set(relation.id, folder)
      return [[folder, { relation, copiedFrom: table!.position(COPIED_FROM), table: table! }]]
    }
    this.survey ??= store
      .folders(root)
      .then(names =>
        mapSettled(
          names.filter(name => name.startsWith('table=')),
          16,
          look,
        ),
      )
      .then(found => new Map(found.flat()))
    return this.survey
  }
}
