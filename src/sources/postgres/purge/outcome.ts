// Tells afterwards whether a transaction of a purge or restore has committed.
import { type Connection, pgLiteral } from '../connection.js'
import { databaseIdOf, originOf } from '../database-id.js'
import type { Session } from '../session.js'

/** Names a transaction that is about to commit. */
export interface PendingCommit {
  /** The database, and when its server was started. After a restart the id may have been given out again. */
  origin: string
  serverStart: string
  xid: string
  /** Something that is there either before the commit or after it, but not both. */
  witness: Witness
}

/** A version of a row, which is read through the table `via`. Without one, it is the table itself. */
export interface Witness {
  table: number
  row?: { via: number; ctid: string; xmin: string }
  isThereAfter: boolean
}

/** Describes the session's transaction. */
export async function pendingCommit(session: Session, origin: string, witness: Witness): Promise<PendingCommit> {
  const [{ xid }] = await session.query<{ xid: string }>('SELECT txid_current()::text AS xid')
  return { origin, serverStart: session.serverStart, xid, witness }
}

async function isThere(connection: Connection, { table, row }: Witness): Promise<boolean> {
  const [found] = await connection.query<{ name: string }>(
    'SELECT oid::regclass::text AS name FROM pg_class WHERE oid = $1',
    [row?.via ?? table],
  )
  if (!found || !row) return Boolean(found)
  const version = `tableoid = ${Number(table)} AND ctid = ${pgLiteral(row.ctid)} AND xmin = ${pgLiteral(row.xmin)}`
  return (await connection.optional(`SELECT FROM ${found.name} WHERE ${version}`)) !== undefined
}

/**
 * Whether a transaction has committed, or undefined while it is under way. If the database cannot tell, its rows count
 * as purged: they can then be restored, and at worst are archived twice.
 */
export async function hasCommitted(
  connection: Connection,
  serverStart: string,
  commit: PendingCommit,
): Promise<boolean | undefined> {
  const { origin, xid, witness } = commit
  if (origin !== originOf(await databaseIdOf(connection))) return !witness.isThereAfter
  // this fails for an id that the server has not given out
  const found = await connection.optional<{ status: string | null }>(`SELECT txid_status(${BigInt(xid)}) AS status`)
  if (!found) return (await isStandby(connection)) ? undefined : false
  if (found.status === 'in progress') return undefined
  if (found.status === 'aborted') return false
  if (found.status === 'committed' && serverStart === commit.serverStart) return true
  return (await isThere(connection, witness)) === witness.isThereAfter
}

const isStandby = async (connection: Connection): Promise<boolean> =>
  (await connection.query('SELECT WHERE pg_is_in_recovery()')).length > 0

/** Whether the session reads a standby whose snapshot is from before a commit. */
export async function isBehind(session: Session, { xid }: PendingCommit): Promise<boolean> {
  const test = 'pg_is_in_recovery() AND NOT txid_visible_in_snapshot($1, txid_current_snapshot())'
  return (await session.query(`SELECT WHERE ${test}`, [xid])).length > 0
}
