// The exports of tables that are gone, which `--prune` removes.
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
