// Tells afterwards whether a transaction of a purge or restore has committed.
import { codeOf, ExportError } from '../../common/errors.js'
import { type Connection, pgLiteral } from './connection.js'
import { databaseIdOf, originOf } from './database-id.js'
import type { Session } from './session.js'

const XID_IN_FUTURE = '22023'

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

/** It is undefined if the role may not look. */
async function isThere(connection: Connection, { table, row }: Witness): Promise<boolean | undefined> {
  const [found] = await connection.query<{ name: string }>(
    'SELECT oid::regclass::text AS name FROM pg_class WHERE oid = $1',
    [row?.via ?? table],
  )
  if (!found || !row) return Boolean(found)
  const version = `tableoid = ${Number(table)} AND ctid = ${pgLiteral(row.ctid)} AND xmin = ${pgLiteral(row.xmin)}`
  return (await connection.optional<{ exists: boolean }>(`SELECT EXISTS (SELECT FROM ${found.name} WHERE ${version})`))
    ?.exists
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
  const isStandby = (await connection.query('SELECT WHERE pg_is_in_recovery()')).length > 0
  const [{ status }] = await connection
    .query<{ status: string | null }>('SELECT txid_status($1) AS status', [xid])
    .catch(error =>
      codeOf(error) === XID_IN_FUTURE ? [{ status: isStandby ? 'in progress' : 'aborted' }] : Promise.reject(error),
    )
  if (status === 'in progress') return undefined
  if (status === 'aborted') return false
  const there = await isThere(connection, witness)
  // a recovery from a crash keeps the server's start, and may give the id out again, so a row that is still there counts more
  if (status === 'committed' && serverStart === commit.serverStart) return witness.isThereAfter || !there
  if (there !== undefined) return there === witness.isThereAfter
  throw new ExportError('This role cannot tell whether an interrupted purge or restore has committed. Run that again.')
}

/** Whether the session reads a standby whose snapshot is from before a commit. */
export async function isBehind(session: Session, { xid }: PendingCommit): Promise<boolean> {
  const test = 'pg_is_in_recovery() AND NOT txid_visible_in_snapshot($1, txid_current_snapshot())'
  return (await session.query(`SELECT WHERE ${test}`, [xid])).length > 0
}
