import { createHash } from 'node:crypto'

import { hasUniqueKey } from '../columns.js'
import type { TableInfo } from '../describe.js'
import type { Session } from '../session.js'

/** The branch of the server's history. After a failover or a restore, the same transaction ids and positions mean other things. */
export async function timelineOf({ leader }: Session): Promise<string> {
  const found = await leader.optional<{ timeline: string }>(
    `SELECT CASE WHEN pg_is_in_recovery() THEN lpad(upper(to_hex((pg_control_checkpoint()).timeline_id)), 8, '0')
      ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END AS timeline`,
  )
  return found?.timeline ?? ''
}

/** A digest of what changes all of a table's values with no row being written. `more` has what else its files depend on. */
export function definitionOf({ moneyScale }: Session, table: TableInfo, more: unknown): string {
  const columns = table.columns.map(({ name, number, declared, base, inPrimaryKey }) => [
    name,
    number,
    declared,
    base.labels,
    inPrimaryKey,
    ...(base.declared ? [base.declared] : []),
  ])
  // the key of a table with inheritance children is not unique
  const all = [table.oid, columns, hasUniqueKey(table), moneyScale, more]
  return createHash('sha256').update(JSON.stringify(all)).digest('base64url').slice(0, 22)
}
