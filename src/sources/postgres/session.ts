import type pg from 'pg'

import { codeOf, ExportError, messageOf, OutageError, quoted } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import { LOCK_NOT_AVAILABLE, TOO_MANY_CONNECTIONS } from './advice.js'
import { Connection, pgLiteral } from './connection.js'
import { describeTables, type TableInfo, type TextSetting } from './describe.js'
import { describeQuery, type NamedQuery, rewrittenAmongLocked } from './query.js'
import type { ConnectionSettings } from './settings.js'
import { labelOf, type SourceTable, sqlNameOf } from './tables.js'
import type { Timeout } from './waits.js'

const BEGIN_WRITING = 'BEGIN ISOLATION LEVEL REPEATABLE READ'
const BEGIN = `${BEGIN_WRITING} READ ONLY`
const SNAPSHOT_TRIES = 5
const HELPER_LOCK_MS = 1000
const CATALOG = 'the catalog'

export interface SessionOptions {
  /** The most connections to use. */
  poolSize: number
  allowRowSecurity: boolean
  /** Works in UTC. Otherwise a user's SQL sees the role's own time zone. */
  inUtc: boolean
  /** Takes `PGTZ` and `PGDATESTYLE` as psql does, so that a user's SQL means what it would there. */
  isAsPsql?: boolean
  /** How long to wait for a lock, or for a server that has stopped answering. */
  timeoutMs: number
  log: Logger
}

/** What identifies a PostgreSQL snapshot, for the table's state and for other connections. */
export interface SnapshotInfo {
  /** The name under which other connections join it. */
  id: string
  /** Its transactions, as `txid_current_snapshot` prints them. */
  transactions: string
  takenMs: number
}

export interface TransactionOptions {
  writes: boolean
  /** How long it waits for a lock. Default: the session's timeout. */
  lockMs?: number
  first?: string[]
}

function psqlSettings({ isAsPsql }: SessionOptions): string[] {
  const { PGTZ: TimeZone, PGDATESTYLE: DateStyle } = isAsPsql ? process.env : ({} as NodeJS.ProcessEnv)
  return Object.entries({ TimeZone, DateStyle }).flatMap(([name, value]) =>
    value ? `${name} = ${pgLiteral(value)}` : [],
  )
}

/**
 * The connections that read one snapshot. The leader locks the tables and takes the snapshot. Helpers are further
 * connections, which join it when there is enough to read.
 */
export class Session {
  mark!: SnapshotInfo
  private helpers: Promise<Connection | undefined>[] = []
  private helpersStop: AbortController = new AbortController()

  private constructor(
    readonly leader: Connection,
    readonly version: number,
    readonly moneyScale: number,
    /** When the server was started. */
    readonly serverStart: string,
    /** The role's own values of the settings that `withPinnedSettings` has to switch while it prints a value. */
    readonly unpinned: Partial<Record<TextSetting, string>>,
    private readonly timeout: Timeout,
    readonly options: SessionOptions,
    private readonly signal: AbortSignal,
  ) {
    signal.addEventListener('abort', this.closeHelpers)
  }

  static async open(settings: ConnectionSettings, options: SessionOptions, signal: AbortSignal): Promise<Session> {
    const leader = await Connection.open(settings, signal)
    const timeout = (leader.timeout = { log: options.log, limitMs: options.timeoutMs, subject: CATALOG })
    try {
      await leader.run([BEGIN, ...psqlSettings(options).map(setting => `SET LOCAL ${setting}`)])
      const [{ version, scale, start, backend, ...current }] = await leader.query<
        { version: number; scale: number; start: string; backend: number } & Record<TextSetting, string>
      >(
        `SELECT current_setting('server_version_num')::int AS version, scale(0::money::numeric) AS scale,
          extract(epoch FROM pg_postmaster_start_time())::text AS start,
          current_setting('TimeZone') AS "TimeZone", current_setting('search_path') AS search_path, pg_backend_pid() AS backend`,
      )
      leader.backend = backend
      await leader.run(['COMMIT'])
      const isUtc = options.inUtc || /^(Etc\/)?(UTC|GMT)$/.test(current.TimeZone)
      const unpinned = { search_path: current.search_path, TimeZone: isUtc ? undefined : current.TimeZone }
      return new Session(leader, version, scale, start, unpinned, timeout, options, signal)
    } catch (error) {
      leader.close()
      throw error
    }
  }

  async query<Row extends pg.QueryResultRow>(text: string, values?: unknown[]): Promise<Row[]> {
    return this.leader.query<Row>(text, values)
  }

  /** Names the table that the next statements read, for the messages about a long wait. */
  setSubject(table: SourceTable): void {
    this.timeout.subject = quoted(labelOf(table))
  }

  /** The server's WAL position, or null where it is refused, as on Amazon Aurora by default. Needs a transaction. */
  async walPosition(): Promise<string | null> {
    const found = await this.leader.optional<{ position: string | null }>(
      'SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END)::text AS position',
    )
    return found?.position ?? null
  }

  /** Runs catalog queries in a transaction of their own. */
  async lookUp<T>(task: (connection: Connection) => Promise<T>): Promise<T> {
    this.timeout.subject = CATALOG
    await this.join(this.leader, [BEGIN, ...this.localSettings()])
    const result = await task(this.leader)
    await this.leader.run(['COMMIT'])
    return result
  }

  /**
   * Locks the tables, takes a snapshot or joins the one named, and describes the tables and queries as it sees them.
   * TRUNCATE and rewrites ignore snapshots, so the locks come first where the role's grants allow that.
   */
  async begin(tables: SourceTable[], snapshotId?: string, queries: NamedQuery[] = []): Promise<TableInfo[]> {
    if (tables.length === 1) this.setSubject(tables[0])
    else this.timeout.subject = 'the tables'
    for (let tries = 1; ; tries++) {
      await this.leader.run([
        BEGIN,
        ...(snapshotId ? [`SET TRANSACTION SNAPSHOT ${pgLiteral(snapshotId)}`] : []),
        ...this.localSettings(),
        ...this.locks(tables),
      ])
      const [{ backend, ...mark }] = await this.query<SnapshotInfo & { backend: number }>(`
        SELECT pg_export_snapshot() AS id, txid_current_snapshot()::text AS transactions, pg_backend_pid() AS backend,
          ceil(extract(epoch FROM clock_timestamp()) * 1000)::float8 AS "takenMs"`)
      this.leader.backend = backend
      this.mark = mark
      const described = await describeTables(this.leader, tables)
      for (const query of queries) described.push(await describeQuery(this.leader, query))
      const rewritten =
        described.filter(({ wasRewritten }) => wasRewritten).map(labelOf)[0] ??
        (queries.length > 0 ? await rewrittenAmongLocked(this.leader) : undefined)
      if (rewritten === undefined) return described
      if (snapshotId || tries === SNAPSHOT_TRIES) {
        throw new ExportError(
          `${quoted(rewritten)} was replaced, truncated or rewritten as the snapshot was taken or since, so the snapshot cannot see its rows. Run again with a new one.`,
        )
      }
      await this.leader.run(['ROLLBACK'])
    }
  }

  /**
   * Runs a task in a transaction of the leader alone, which is rolled back if the task fails. `first` are statements
   * that come before its snapshot, such as locks.
   */
  async transaction<T>({ writes, lockMs, first = [] }: TransactionOptions, task: () => Promise<T>): Promise<T> {
    // what the archive has recorded must not be lost in a crash, whatever the role's own setting
    const durable = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`
    let result: T
    try {
      await this.join(this.leader, [writes ? BEGIN_WRITING : BEGIN, ...this.localSettings(lockMs), ...first])
      result = await task()
    } catch (error) {
      await this.leader.run(['ROLLBACK']).catch(() => {})
      throw error
    }
    await this.leader.run([...(writes ? [durable] : []), 'COMMIT'])
    return result
  }

  /** Ends the snapshot. A successful commit proves that the locks were held throughout. */
  async commit(): Promise<void> {
    this.closeHelpers()
    await this.leader.run(['COMMIT'])
  }

  /**
   * Runs a task for each item, on the leader and on as many helpers as the items, the pool size and the server allow.
   */
  async each<T>(items: T[], task: (item: T, connection: Connection) => Promise<void>): Promise<void> {
    const queue = [...items]
    const failures: unknown[] = []
    const fail = (error: unknown): void => {
      failures.push(error)
      this.close()
    }
    const work = async (connection: Connection, onLockTimeout?: () => void): Promise<void> => {
      while (queue.length > 0 && failures.length === 0) {
        const item = queue.shift()!
        try {
          await task(item, connection)
        } catch (error) {
          if (!onLockTimeout || codeOf(error) !== LOCK_NOT_AVAILABLE) return fail(error)
          // a helper cannot get its lock while an ALTER waits for the leader's, so the leader goes on without it
          queue.push(item)
          return onLockTimeout()
        }
      }
    }
    const working: Promise<void>[] = []
    let open = true
    for (let index = 0; index < Math.min(items.length, this.options.poolSize) - 1; index++) {
      const retire = (): void => {
        this.helpers[index] = Promise.resolve(undefined)
      }
      // behind a pooler a helper may never get a connection, so the leader starts without waiting for it
      const helper = (this.helpers[index] ??= this.openHelper())
      helper.then(
        connection => open && connection && working.push(work(connection, retire)),
        error => open && fail(error),
      )
    }
    await work(this.leader)
    open = false
    await Promise.all(working)
    await work(this.leader)
    if (failures.length > 0) throw failures[0]
  }

  close(): void {
    this.signal.removeEventListener('abort', this.closeHelpers)
    this.closeHelpers()
    this.leader.close()
  }

  private readonly closeHelpers = (): void => {
    const { helpers, helpersStop } = this
    this.helpers = []
    this.helpersStop = new AbortController()
    const reason = this.signal.reason ?? new ExportError('The snapshot has ended.')
    // connected helpers close cleanly first, and the abort then ends those that are still connecting
    for (const helper of helpers)
      helper.then(
        connection => connection?.close(),
        () => {},
      )
    setImmediate(() => helpersStop.abort(reason))
  }

  private async openHelper(): Promise<Connection | undefined> {
    const {
      mark: { id },
      helpersStop: { signal },
    } = this
    const connection = await this.leader.another(signal).catch(error => {
      if (codeOf(error) !== TOO_MANY_CONNECTIONS) throw error
      return undefined
    })
    if (!connection) return undefined
    try {
      await this.join(connection, [
        BEGIN,
        `SET TRANSACTION SNAPSHOT ${pgLiteral(id)}`,
        ...this.localSettings(HELPER_LOCK_MS),
      ])
    } catch (error) {
      connection.close()
      if (error instanceof OutageError) throw error
      // Either a load balancer chose another server, and the leader can read alone, or the leader's connection is lost,
      // and its next statement will fail.
      this.options.log.debug(`A further connection cannot join the snapshot: ${messageOf((error as Error).cause)}.`)
      return undefined
    }
    connection.timeout = this.timeout
    return connection
  }

  /** Starts a transaction, and notes which of the server's processes runs it. */
  private async join(connection: Connection, statements: string[]): Promise<void> {
    const [{ backend }] = await connection.run<{ backend: number }>([
      ...statements,
      'SELECT pg_backend_pid() AS backend',
    ])
    connection.backend = backend
  }

  /**
   * The statements that lock tables. Where LOCK TABLE is not allowed, an empty SELECT takes the same lock. That is
   * second best, since it takes the snapshot before the lock.
   */
  private locks(tables: SourceTable[]): string[] {
    // before version 13, LOCK TABLE needs a grant on each partition that it reaches
    const reachesAll = this.version >= 130_000
    const lockable = tables.filter(({ granted, kind }) => granted && (reachesAll ? 'rpv' : 'rp').includes(kind))
    const names = lockable.map(table => `${reachesAll ? '' : 'ONLY '}${sqlNameOf(table)}`)
    const queried = reachesAll ? tables.filter(table => !lockable.includes(table)) : tables
    return [
      ...(names.length > 0 ? [`LOCK TABLE ${names.join(', ')} IN ACCESS SHARE MODE`] : []),
      ...queried.map(table => `SELECT FROM ${sqlNameOf(table)} LIMIT 0`),
    ]
  }

  /** The SET LOCAL statements for a transaction. No setting may outlast it, since a pooler passes the connection on. */
  private localSettings(lockMs: number = this.options.timeoutMs): string[] {
    const { allowRowSecurity, inUtc } = this.options
    return [
      'statement_timeout = 0',
      'idle_in_transaction_session_timeout = 0',
      `lock_timeout = ${Math.min(Math.ceil(lockMs), 2 ** 31 - 1)}`,
      ...(this.version >= 170_000 ? ['transaction_timeout = 0'] : []),
      `row_security = ${allowRowSecurity}`,
      ...psqlSettings(this.options),
      `DateStyle = 'ISO'`,
      `IntervalStyle = 'postgres'`,
      'extra_float_digits = 3',
      `bytea_output = 'hex'`,
      'array_nulls = on',
      'xmloption = content',
      'quote_all_identifiers = off',
      'jit = off',
      ...(inUtc ? [`TimeZone = 'UTC'`] : []),
    ].map(setting => `SET LOCAL ${setting}`)
  }
}
