// Moves the outputs of renamed tables to the folders of their new names.
import { posix } from 'node:path'

import type { SourceTable } from '../../sources/postgres/tables.js'
import { joinKey } from '../../store/store.js'
import { droppedPartitionPaths } from '../../table/dropped-partitions.js'
import { erasurePaths } from '../../table/erasures.js'
import { markErased } from '../../table/lost-erasures.js'
import { copyInto, empty } from '../../table/move.js'
import { openSuperseded, openSupersededIfAny } from '../../table/open.js'
import { isOriginal, isOutputOf } from '../../table/siblings.js'
import { Key } from '../../table/state/entries.js'
import type { Table } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import type { OutputTables } from './tables.js'

/** A move is two commits, a copy and a removal. Until the second, this position of the copy names the folder of the original. */
const COPIED_FROM = 'copiedFrom'
/** This position is set until an archive's rows have been checked against the erasures that its new folder had. */
export const INHERITS_ERASURES = 'inheritsErasures'

async function finishMove(tables: OutputTables, from: string, to: string): Promise<void> {
  const [source, target] = [await tables.open(from), await tables.open(to)]
  if (source.lineage?.id === target.lineage?.id) {
    for (const path of await droppedPartitionPaths(source)) await source.runtime.store.remove(source.keyOf(path))
    const superseded = await openSupersededIfAny(source)
    const transactions = [source, ...(superseded ? [superseded] : [])].map(table => new Transaction(table))
    await Transaction.runAll(transactions, async () => transactions.forEach(empty))
  }
  await Transaction.run(target, async transaction => transaction.setPosition(COPIED_FROM, null))
  tables.expire()
}

async function move(tables: OutputTables, source: Table, to: string): Promise<void> {
  const target = await tables.open(to, source.format.name)
  const transactions = [new Transaction(target)]
  await Transaction.runAll(transactions, async () => {
    await copyInto(transactions[0], source)
    const [name, brought] = [posix.basename(source.folder), await erasurePaths(source)]
    transactions[0].setPosition(COPIED_FROM, name)
    transactions[0].set(Key.formerFolders, [...new Set([...(source.get<string[]>(Key.formerFolders) ?? []), name])])
    if ((await erasurePaths(target)).some(path => !brought.includes(path)))
      transactions[0].setPosition(INHERITS_ERASURES, true)
    const superseded = await openSupersededIfAny(source)
    if (!superseded) return
    transactions.push(new Transaction(await openSuperseded(target)))
    await copyInto(transactions[1], superseded)
  })
  await markErased(target)
  await finishMove(tables, source.folder, to)
  tables.runtime.log.info(`Moved ${source.locate()} to ${posix.basename(to)}, since its table was renamed.`)
}

/** The outputs of `sources` are open. One stays where it is if its new folder has the rows of a table that is gone. */
export async function followRenames(
  tables: OutputTables,
  origin: string,
  sources: SourceTable[],
  beforeMove: (table: Table) => Promise<void>,
): Promise<void> {
  const isInPlace = (source: SourceTable): boolean => {
    const table = tables.of(source)!
    return isOutputOf(table, origin, source) === true && !table.position(COPIED_FROM)
  }
  if (sources.every(isInPlace)) return
  for (const table of await tables.all()) {
    const from = table.position<string>(COPIED_FROM)
    if (from) await finishMove(tables, joinKey(tables.runtime.root, from), table.folder)
  }
  const byOid = new Map(sources.map(source => [source.oid, source]))
  const kept = new Set<string>()
  for (;;) {
    const moves = new Map<string, SourceTable>()
    const all = await tables.all()
    const originals = new Set(all.filter(isOriginal).map(({ lineage }) => lineage?.id))
    for (const { lineage, folder } of all.filter(each => isOriginal(each) || !originals.has(each.lineage?.id))) {
      const source = lineage?.origin === origin ? byOid.get(lineage.oid) : undefined
      if (source && tables.folderOf(source) !== folder && !kept.has(folder)) moves.set(folder, source)
    }
    const [from, to] = [...moves].find(([, source]) => [...tables.of(source)!.files()].length === 0) ?? []
    // tables that have swapped names wait for each other, so one steps aside
    const leadsTo = (folder: string, goal: string, steps: number): boolean => {
      const next = steps > 0 && moves.has(folder) && tables.folderOf(moves.get(folder)!)
      return next !== false && (next === goal || leadsTo(next, goal, steps - 1))
    }
    const folder = from ?? [...moves.keys()].find(each => leadsTo(each, each, moves.size))
    if (folder === undefined) return
    // the files of a dry run cannot be read, so its tables go on where they are
    if (tables.runtime.isDry) {
      for (const [each, source] of moves) {
        if (to && each !== folder) continue
        kept.add(each)
        await tables.keepIn(source, each)
      }
      continue
    }
    const table = await tables.open(folder)
    await beforeMove(table)
    if (to) await tables.locate([to], table.format.name)
    await move(tables, table, to ? tables.folderOf(to) : `${folder}%2E%2Emoving`)
  }
}
