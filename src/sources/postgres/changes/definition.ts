import { createHash } from 'node:crypto'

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

/**
 * A digest of all that changes a table's values with no row being written: its columns, their labels and redactions, a
 * rewrite or TRUNCATE, and a partition that comes or goes. `more` has what else its files depend on.
 */
export async function definitionOf(session: Session, table: TableInfo, more: unknown): Promise<string> {
  const storage = await session.query(
    `SELECT c.oid, relfilenode, inhparent, i.xmin::text AS attached
    FROM pg_class c LEFT JOIN pg_inherits i ON inhrelid = c.oid WHERE c.oid = ANY ($1) ORDER BY 1, 3`,
    [table.members],
  )
  const columns = table.columns.map(({ name, number, declared, base, inPrimaryKey }) => [
    name,
    number,
    declared,
    base.labels,
    inPrimaryKey,
  ])
  return createHash('sha256')
    .update(JSON.stringify([columns, storage, session.moneyScale, more]))
    .digest('base64url')
    .slice(0, 22)
}
