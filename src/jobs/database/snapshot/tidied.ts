// What compacting and erasing need to know of a snapshot.
import type { Runtime } from '../../../run/runtime.js'
import { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { takeInRewrites } from '../../compact/rewrites.js'
import type { Tidied } from '../../compact/tidied.js'
import { addManifest, foreignManifest, MANIFEST, partName, readManifest, SNAPSHOT_PATHS } from './manifest.js'

export async function tidiedSnapshot(runtime: Runtime, folder: string): Promise<Tidied> {
  const table = await Table.open(runtime, folder, SNAPSHOT_PATHS)
  const manifest = await readManifest(runtime.store, folder)
  if (typeof manifest !== 'object') throw foreignManifest(table.locate(MANIFEST))
  // the state of format 1 has neither the files nor the columns
  if (table.schema.length === 0) {
    await Transaction.run(table, async transaction => {
      await transaction.evolve(manifest.columns)
      for (const { path, ...file } of manifest.files) transaction.takeIn(path, file)
    })
  }
  const tidied: Tidied = {
    table,
    rank: () => 0,
    timeOf: () => undefined,
    async merged(transaction) {
      let index = 0
      const startedMs = Date.parse(manifest.snapshot.takenAt)
      while (transaction.file(partName(startedMs, index))) index++
      return partName(startedMs, index)
    },
    async changed(transaction) {
      const files = transaction
        .paths()
        .map(path => ({ path, rows: transaction.file(path)!.rows, bytes: transaction.file(path)!.bytes }))
      transaction.remove(MANIFEST)
      await addManifest(transaction, { ...manifest, rows: files.reduce((sum, { rows }) => sum + rows, 0), files })
    },
  }
  await takeInRewrites(tidied)
  return tidied
}
