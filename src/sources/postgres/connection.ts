import { Socket } from 'node:net'

import pg from 'pg'

import { codeOf, ExportError, messageOf, OutageError, quoted } from '../../common/errors.js'
import type { ConnectionSettings } from './settings.js'

export const LOCK_NOT_AVAILABLE = '55P03'
export const TOO_MANY_CONNECTIONS = '53300'

const READ_BYTES = 256 * 1024
const PASSWORD_ADVICE = 'Set the password in DATABASE_URL, PG2P_DB_PASSWORD, POSTGRES_PASSWORD or PGPASSWORD.'
const ADVICE: [RegExp, string][] = [
  [/row-level security/, 'Use a role with BYPASSRLS, or pass --allow-row-security to export only the visible rows.'],
  [
    /conflict with recovery/,
    'The standby cancelled the query. Turn on hot_standby_feedback, raise max_standby_streaming_delay, or use the primary.',
  ],
  [
    /snapshot identifier|snapshot ".*" does not exist|import.* snapshot/,
    'The transaction that exported the snapshot must stay open, on this same server and database.',
  ],
  [/lock timeout|deadlock/, 'Another session holds an exclusive lock on a table. Run again when it has finished.'],
  [/permission denied/, 'Grant SELECT on it, or leave it out with --table or --columns.'],
  [/out of shared memory/, 'Raise max_locks_per_transaction, or export fewer tables at once.'],
]

/** A string in PostgreSQL's SQL. */
export const pgLiteral: (text: string) => string = pg.escapeLiteral

/** Says what a failed query means for the user, keeping the server's code. */
function explainQuery(error: unknown): ExportError {
  if (error instanceof ExportError) return error
  const message = messageOf(error)
  const code = codeOf(error)
  const advice = ADVICE.find(([pattern]) => pattern.test(message))?.[1]
  const isLost = !(error instanceof pg.DatabaseError) || /^(08|57P)/.test(code ?? '')
  const explained =
    isLost && !advice
      ? new OutageError(`The connection to PostgreSQL was lost (${message}). Run again once the server is up.`)
      : new ExportError(`PostgreSQL says: ${message}.${advice ? ` ${advice}` : ''}`)
  return Object.assign(explained, { code, cause: error })
}

function explainConnect(error: unknown, { host, port, user }: ConnectionSettings): ExportError {
  const message = messageOf(error)
  const code = codeOf(error)
  const failed = `Cannot connect to PostgreSQL at ${host}:${port} as ${quoted(user)}`
  if (/password must be a/.test(message))
    return new ExportError(`${failed}: it asks for a password. ${PASSWORD_ADVICE}`)
  if (/password|SASL/.test(message)) return new ExportError(`${failed}: ${message}. ${PASSWORD_ADVICE}`)
  if (code === '3D000') return new ExportError(`${failed}: ${message}. Check --db-name.`)
  if (code === '28000')
    return new ExportError(`${failed}: ${message}. Check --db-user, sslmode and the server's pg_hba.conf.`)
  if (/SSL|certificate/i.test(message)) return new ExportError(`${failed}: ${message}. Check sslmode and sslrootcert.`)
  return Object.assign(
    new OutageError(`${failed}: ${message}. Check --db-host and --db-port, and that the server is up.`),
    { code },
  )
}

/** One connection to the server. Its errors are already explained. */
export class Connection {
  readonly client: pg.Client
  /** Set while the socket's listener keeps no chunk, so that each can be passed without a copy. */
  lendsChunks: boolean = false
  private failure?: unknown

  private constructor(
    config: pg.ClientConfig,
    private readonly signal: AbortSignal,
  ) {
    // one buffer for all reads saves making and collecting one for each; under TLS the socket's reads bypass it
    const buffer = Buffer.allocUnsafeSlow(READ_BYTES)
    const callback = (count: number): void =>
      void socket.emit('data', this.lendsChunks ? buffer.subarray(0, count) : Buffer.copyBytesFrom(buffer, 0, count))
    const socket: Socket = new Socket({ onread: { buffer, callback } } as object)
    this.client = new pg.Client({ ...config, stream: () => socket, fallback_application_name: 'export-parquet' })
    this.client.on('error', error => {
      this.failure ??= error
    })
    signal.addEventListener('abort', this.destroy)
  }

  /** Connects, sending no settings that a pooler would refuse. */
  static async open(settings: ConnectionSettings, signal: AbortSignal): Promise<Connection> {
    const { transports, timeoutMs, ...fields } = settings
    let failure: unknown
    for (const ssl of transports) {
      signal.throwIfAborted()
      const config = {
        ...fields,
        ssl,
        connectionTimeoutMillis: timeoutMs,
        keepAlive: true,
        keepAliveInitialDelayMillis: 30_000,
      }
      const connection = new Connection(config, signal)
      try {
        await connection.client.connect()
        return connection
      } catch (error) {
        connection.destroy()
        if (!failure || /does not support SSL/.test(messageOf(failure))) failure = error
        if (!/SSL|certificate|pg_hba/i.test(messageOf(error))) break
      }
    }
    signal.throwIfAborted()
    throw explainConnect(failure, settings)
  }

  /** Runs one statement and returns its rows. */
  async query<Row extends pg.QueryResultRow>(text: string, values: unknown[] = []): Promise<Row[]> {
    return (await this.statement<Row>(text, values)).rows
  }

  /** Runs one statement and returns the columns of its result. */
  async fieldsOf(text: string): Promise<pg.FieldDef[]> {
    return (await this.statement(text, [])).fields
  }

  /** Within a transaction, asks for a fact that some servers refuse to give. A refusal gives undefined. */
  async optional<Row extends pg.QueryResultRow>(text: string): Promise<Row | undefined> {
    await this.run(['SAVEPOINT optional'])
    try {
      return (await this.query<Row>(text))[0]
    } catch (error) {
      if (error instanceof OutageError) throw error
      await this.run(['ROLLBACK TO optional'])
      return undefined
    } finally {
      await this.run(['RELEASE optional'])
    }
  }

  /** Runs several statements in one round trip. */
  async run(statements: string[]): Promise<void> {
    await this.explained(this.client.query(statements.join('; ')))
  }

  async explained<T>(call: Promise<T>): Promise<T> {
    return call.catch(error => {
      this.signal.throwIfAborted()
      throw explainQuery(
        error instanceof ExportError || error instanceof pg.DatabaseError ? error : (this.failure ?? error),
      )
    })
  }

  /** Says goodbye if the connection is idle, and drops it either way. */
  close(): void {
    this.client.end().catch(() => {})
    this.socket.destroySoon()
    this.signal.removeEventListener('abort', this.destroy)
  }

  readonly destroy = (): void => {
    this.socket.destroy()
    this.signal.removeEventListener('abort', this.destroy)
  }

  /** The extended protocol takes one statement only, so that a user's SQL in it cannot end the read-only transaction. */
  private async statement<Row extends pg.QueryResultRow>(
    text: string,
    values: unknown[],
  ): Promise<pg.QueryResult<Row>> {
    return this.explained(this.client.query<Row>({ text, values, queryMode: 'extended' } as pg.QueryConfig))
  }

  private get socket(): Socket {
    return this.client.connection.stream as Socket
  }
}
