// A logical replication slot, used through SQL. Reading it consumes nothing, and only `advance` moves it.
import { codeOf, ExportError, OutageError, quoted, UsageError } from '../../../common/errors.js'
import { identifier } from '../../../parquet/sql.js'
import { type Connection, pgLiteral } from '../connection.js'
import { streamCopy, type RowConsumer } from '../copy.js'
import type { Session } from '../session.js'
import type { SourceTable } from '../tables.js'
import { hasPublication, keepPublication } from './publication.js'

/** A slot's name, short enough that the publication named after it fits in 63 bytes. */
const NAME = /^[a-z\d_]{1,48}$/
const [NO_SLOT_FREE, IN_USE] = ['53400', '55006']

const NO_SLOT_ADVICE = `The server has no free slot. Drop one, or raise max_replication_slots and restart it, as with ALTER SYSTEM SET max_replication_slots = 20;`

const HOSTED_ADVICE =
  'On RDS or Aurora, set rds.logical_replication to 1 and grant rds_replication instead. On Cloud SQL, turn on cloudsql.logical_decoding. On Azure, set the parameter wal_level.'

/** The server cannot decode a slot's log, and will not be able to later either. */
export class UndecodableError extends ExportError {}

export interface SlotState {
  /** The slot's confirmed position. It holds no transaction that committed before this. */
  confirmed: bigint
  heldBytes: number
}

const asNumber = (lsn: string): string => `(${lsn} - '0/0')::text`
const asLsn = (position: bigint): string => `'${(position >> 32n).toString(16)}/${(position % 2n ** 32n).toString(16)}'`

export function checkSlotName(name: string): void {
  if (!NAME.test(name))
    throw new UsageError(`--slot takes up to 48 small letters, digits and underscores, not ${quoted(name)}.`)
}

export class Slot {
  readonly publication: string
  /** What `prepare` has created. */
  readonly created = { slot: false, publication: false }

  /** Nothing else may use the session. Without `givenPublication`, the slot creates and maintains its own. */
  constructor(
    private readonly session: Session,
    readonly name: string,
    private readonly givenPublication?: string,
  ) {
    this.publication = givenPublication ?? `export_parquet_${name}`
  }

  /**
   * Creates or updates the publication, and then the slot. Returns the id of the first transaction whose changes are
   * all sure to be published, since an earlier one may have written to a table before it was added.
   * `isKnown` says that the output has followed a slot of this name.
   */
  async prepare(tables: SourceTable[], isKnown: boolean): Promise<bigint> {
    const { publication, name } = this
    await this.checkServer()
    const existing = await this.state()
    const isThere = await this.writing(async connection => {
      const found = await hasPublication(connection, publication)
      const hasSlot = async (): Promise<boolean> =>
        (await connection.query('SELECT FROM pg_replication_slots WHERE slot_name = $1', [name])).length > 0
      if (!found && !isKnown && !this.givenPublication && (await hasSlot()))
        throw new ExportError(
          `The slot ${quoted(name)} was not made by a mirror, so another program may need it. Choose another name.`,
        )
      if (!this.givenPublication) await keepPublication(connection, tables, publication)
      else if (!found)
        throw new ExportError(
          `The database has no publication ${quoted(publication)}. Create it, or leave out --publication.`,
        )
      return found
    })
    this.created.publication = !isThere
    // a slot that is older than its publication cannot be decoded, so it is made anew
    if (!isThere || !existing) {
      await this.dropSlot()
      this.session.options.log.info(`Creating the slot ${quoted(name)}, which waits for the open transactions to end.`)
      await this.call(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`).catch(error => {
        throw codeOf(error) === NO_SLOT_FREE ? new ExportError(NO_SLOT_ADVICE) : error
      })
      this.created.slot = true
    }
    const [{ next }] = await this.session.query<{ next: string }>(
      `SELECT (x + age((x % 4294967296)::text::xid))::text AS next FROM txid_snapshot_xmax(txid_current_snapshot()) x`,
    )
    return BigInt(next)
  }

  /** Undefined if the slot is missing, or the server has given up the log that it needs. */
  async state(): Promise<SlotState | undefined> {
    const [found] = await this.session.query<{ isOurs: boolean; confirmed: string | null; heldBytes: number | null }>(
      `SELECT plugin = 'pgoutput' AND database = current_database() AS "isOurs", ${asNumber('confirmed_flush_lsn')} AS confirmed,
        CASE WHEN to_jsonb(s) ->> 'wal_status' IS DISTINCT FROM 'lost' THEN (pg_current_wal_lsn() - restart_lsn)::float8 END AS "heldBytes"
      FROM pg_replication_slots s WHERE slot_name = $1`,
      [this.name],
    )
    if (found && !found.isOurs)
      throw new ExportError(
        `The slot ${quoted(this.name)} is in use for another database or plugin. Choose another name.`,
      )
    return found?.confirmed && found.heldBytes !== null
      ? { confirmed: BigInt(found.confirmed), heldBytes: found.heldBytes }
      : undefined
  }

  /** A position after every transaction that has committed so far. */
  async end(): Promise<bigint> {
    const flushed = `SELECT ${asNumber('pg_current_wal_flush_lsn()')} AS position`
    const [{ position, latest }] = await this.session.query<{ position: string; latest: string }>(
      `${flushed}, ${asNumber('pg_current_wal_insert_lsn()')} AS latest`,
    )
    if (position === latest) return BigInt(position)
    // A slot shows only flushed WAL, and an asynchronous commit may not be flushed yet. A commit of our own flushes it.
    await this.writing(connection => connection.query(`SELECT pg_logical_emit_message(true, 'export-parquet', '')`))
    return BigInt((await this.session.query<{ position: string }>(flushed))[0].position)
  }

  /** Passes on each message up to a position. */
  async read(end: bigint, consumer: RowConsumer): Promise<void> {
    const options = `'proto_version', '1', 'publication_names', ${pgLiteral(identifier(this.publication))}`
    const select = `SELECT data FROM pg_logical_slot_peek_binary_changes('${this.name}', ${asLsn(end)}, NULL, ${options})`
    return this.session
      .lookUp(connection => streamCopy(connection, select, consumer))
      .catch(async cause => {
        const error = this.explained(cause)
        if (error instanceof OutageError || !codeOf(error)) throw error
        await this.session.leader.run(['ROLLBACK'])
        // the server's words may quote a value
        throw new UndecodableError(
          `The server cannot decode the slot ${quoted(this.name)} (SQLSTATE ${codeOf(error)}).`,
        )
      })
  }

  async advance(position: bigint): Promise<void> {
    await this.call(
      `SELECT pg_replication_slot_advance(slot_name, ${asLsn(position)}) FROM pg_replication_slots WHERE slot_name = $1 AND confirmed_flush_lsn < ${asLsn(position)}`,
    )
  }

  /** Removes the slot and its own publication, or `only` one of them, and names those that were there. */
  async drop(only: Slot['created'] = { slot: true, publication: true }): Promise<string[]> {
    await this.state()
    const dropped = only.slot && (await this.dropSlot()) ? [`the slot ${quoted(this.name)}`] : []
    if (!only.publication || this.givenPublication || !(await hasPublication(this.session.leader, this.publication)))
      return dropped
    await this.writing(connection => connection.run([`DROP PUBLICATION ${identifier(this.publication)}`]))
    return [...dropped, `the publication ${quoted(this.publication)}`]
  }

  private async dropSlot(): Promise<boolean> {
    return (
      (await this.call('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1')) > 0
    )
  }

  /** Runs a statement on the slot, which may take as long as it needs, and counts its rows. */
  private async call(text: string): Promise<number> {
    const rows = await this.writing(connection => connection.query(text, [this.name])).catch(error => {
      throw this.explained(error)
    })
    return rows.length
  }

  private explained(error: unknown): unknown {
    if (codeOf(error) === IN_USE)
      return new OutageError(
        `Another session is reading the slot ${quoted(this.name)}. Give each mirror a slot of its own.`,
      )
    return error
  }

  private async checkServer(): Promise<void> {
    const [{ level, isStandby, isAllowed, role }] = await this.session.query<{
      level: string
      isStandby: boolean
      isAllowed: boolean
      role: string
    }>(
      `SELECT current_setting('wal_level') AS level, pg_is_in_recovery() AS "isStandby", quote_ident(rolname) AS role,
        rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')) AS "isAllowed"
      FROM pg_roles WHERE rolname = current_user`,
    )
    if (isStandby) throw new ExportError('--slot needs the primary. Connect to that, or leave out --slot.')
    const statements = [
      ...(isAllowed ? [] : [`ALTER ROLE ${role} REPLICATION;`]),
      ...(level === 'logical' ? [] : ['ALTER SYSTEM SET wal_level = logical; and restart the server.']),
    ]
    if (statements.length > 0)
      throw new ExportError(
        `The server is not ready for a slot. Leave out --slot, or have a superuser run ${statements.join(' ')} ${HOSTED_ADVICE}`,
      )
  }

  private async writing<T>(task: (connection: Connection) => Promise<T>): Promise<T> {
    const { leader, options } = this.session
    const settings = [
      'synchronous_commit = local',
      'statement_timeout = 0',
      `lock_timeout = ${Math.min(Math.ceil(options.timeoutMs), 2 ** 31 - 1)}`,
    ]
    await leader.run([
      'BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE',
      ...settings.map(setting => `SET LOCAL ${setting}`),
    ])
    const result = await task(leader)
    await leader.run(['COMMIT'])
    return result
  }
}
