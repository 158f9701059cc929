// The exports of tables that are gone, which `--prune` removes.
import { explain, LeaseError } from '../../common/errors.js'
import { isSameDatabase } from '../../sources/postgres/database-id.js'
import { labelOf } from '../../sources/postgres/tables.js'
import { Key } from '../../table/state/entries.js'
import type { TableView } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'
import type { Cycle } from './cycle.js'

export interface Leftover {
  path: string
  /** Whether this run has removed it. */
  pruned: boolean
}

/**
 * The earlier exports from this database of tables that are gone. One that has become a partition counts as gone, since
 * its parent's export now holds its rows. `exported` are the oids of the tables whose rows this run has taken.
 */
export async function findLeftovers({ found, run }: Cycle, exported: Set<number>): Promise<TableView[]> {
  const chosen = new Set(found.tables.map(labelOf))
  const oids = new Map(found.hierarchy.relations.map(relation => [labelOf(relation), relation.oid]))
  const all = (await run.tables.all()).filter(({ source, sourceTable: name }) => {
    if (!name?.schema || chosen.has(labelOf(name))) return false
    const oid = oids.get(labelOf(name))
    const isGone = oid === undefined ? run.settings.inShard(name) : exported.has(oid)
    return isGone && (source === undefined || isSameDatabase(source, found.database))
  })
  await run.tables.locate(all.map(({ sourceTable }) => sourceTable!))
  // a folder with another name is the user's own copy
  return all.filter(({ folder, sourceTable }) => folder === run.tables.folderOf(sourceTable!))
}

/** Empties a table. Its rows may live on under another name, for which its rules and erasures still hold. */
export function prune(transaction: Transaction): void {
  const { lineage, settings } = transaction.table
  const { redactions, redacted, plainColumns } = settings
  transaction.clear()
  transaction.set(Key.lineage, lineage)
  transaction.setSettings({ redactions, redacted, plainColumns })
}

/** Deletes the old files of leftovers once their time is up. Opening a table does that, and no job opens those. */
export class OldFiles {
  /** The leftovers that still have any. */
  private folders: Set<string> = new Set()
  private lastLabels?: string

  async expire(cycle: Cycle): Promise<void> {
    const { tables, runtime } = cycle.run
    const labels = String(cycle.found.tables.map(labelOf))
    if (runtime.isDry) return
    if (labels !== this.lastLabels) {
      const exported = new Set(cycle.found.tables.flatMap(source => tables.of(source)?.lineage?.members ?? []))
      this.folders = new Set()
      for (const table of await findLeftovers(cycle, exported))
        if (await hasOldFiles(table)) this.folders.add(table.folder)
      this.lastLabels = labels
    }
    for (const folder of this.folders)
      try {
        if (!(await hasOldFiles(await tables.open(folder)))) this.folders.delete(folder)
      } catch (error) {
        if (error instanceof LeaseError) throw error
        cycle.warn(`The old files of ${runtime.store.locate(folder)} stay. ${explain(error).message}`)
      }
  }
}

const hasOldFiles = async (table: TableView): Promise<boolean> =>
  table.retainsOldFiles && (await table.history()).files.length > 0
