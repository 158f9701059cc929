import { Socket } from 'node:net'

import pg from 'pg'

import { codeOf, ExportError, OutageError } from '../../common/errors.js'
import { explainConnect, explainQuery, LOCK_NOT_AVAILABLE, transportFaultOf } from './advice.js'
import { Login } from './login.js'
import type { ConnectionSettings, Server } from './settings.js'
import { type Timeout, Wait } from './waits.js'

const READ_BYTES = 256 * 1024
/** The SQL that tells whether a server is what `target_session_attrs` asks for. */
const TARGETS: Record<string, string | undefined> = {
  'read-write': `current_setting('transaction_read_only') = 'off'`,
  'read-only': `current_setting('transaction_read_only') = 'on'`,
  primary: 'NOT pg_is_in_recovery()',
  standby: 'pg_is_in_recovery()',
}

/** A string in PostgreSQL's SQL. */
export const pgLiteral: (text: string) => string = pg.escapeLiteral

/** One connection to the server. Its errors are already explained. */
export class Connection {
  readonly client: pg.Client
  /** Set while the socket's listener copies each chunk at once, so that it can be given the read buffer itself. */
  lendsChunks: boolean = false
  /** The id of the server process, as last seen. Behind a pooler it can change with each transaction. */
  backend?: number
  /** Once set, a statement that gets no answer is logged, and in the end given up. */
  timeout?: Timeout
  private failure?: unknown

  private constructor(
    config: pg.ClientConfig,
    /** The settings that lead to this server and no other. */
    readonly settings: ConnectionSettings,
    private readonly signal: AbortSignal,
  ) {
    // one buffer for all reads saves making and collecting one for each; under TLS the socket's reads bypass it
    const buffer = Buffer.allocUnsafeSlow(READ_BYTES)
    const callback = (count: number): void =>
      void socket.emit('data', this.lendsChunks ? buffer.subarray(0, count) : Buffer.copyBytesFrom(buffer, 0, count))
    const socket: Socket = new Socket({ onread: { buffer, callback } } as object)
    this.client = new pg.Client({ ...config, stream: () => socket })
    this.client.on('error', error => {
      this.failure ??= error
    })
    signal.addEventListener('abort', this.destroy)
  }

  /** Connects to the first server that is up and of the wanted kind. As in libpq, a refused login ends the search. */
  static async open(settings: ConnectionSettings, signal: AbortSignal): Promise<Connection> {
    const servers = settings.servers
      .map(server => ({ server, rank: settings.inRandomOrder ? Math.random() : 0 }))
      .sort((a, b) => a.rank - b.rank)
    const failures = new Map<Server, OutageError>()
    for (const target of settings.target === 'prefer-standby' ? ['standby', 'any'] : [settings.target]) {
      for (const { server } of servers) {
        let connection: Connection | undefined
        try {
          connection = await Connection.logIn({ ...settings, servers: [server], target: 'any' }, signal)
          if (!TARGETS[target] || (await connection.query(`SELECT WHERE ${TARGETS[target]}`)).length > 0)
            return connection
          throw new OutageError(
            `PostgreSQL at ${server.host}:${server.port} does not meet target_session_attrs=${target}. Name a host that does, or change the setting.`,
          )
        } catch (error) {
          connection?.close()
          if (!(error instanceof OutageError)) throw error
          failures.set(server, error)
        }
      }
    }
    const all = [...failures.values()]
    throw all.length === 1 ? all[0] : new OutageError(all.map(({ message }) => message).join(' '))
  }

  /** Logs in to one server. Unless the user asks for it, no setting is sent that a pooler would refuse. */
  private static async logIn(settings: ConnectionSettings, signal: AbortSignal): Promise<Connection> {
    const { servers, database, user, channelBinding = 'disable' } = settings
    const [server] = servers
    let failure: unknown
    for (const ssl of server.transports) {
      signal.throwIfAborted()
      const login = new Login(settings, server, Boolean(ssl))
      const config = {
        ...settings.driver,
        host: server.address,
        port: server.port,
        database,
        user,
        password: login.password,
        ssl,
        sslnegotiation: ssl && settings.isDirectTls ? ('direct' as const) : ('postgres' as const),
        enableChannelBinding: Boolean(ssl) && channelBinding !== 'disable',
        connectionTimeoutMillis: settings.timeoutMs,
      }
      const connection = new Connection(config, settings, signal)
      try {
        login.listen(connection.client)
        await connection.client.connect()
        login.finish()
        return connection
      } catch (error) {
        connection.destroy()
        if (!failure || transportFaultOf(failure) === 'no-tls') failure = error
        if (!transportFaultOf(error)) break
      }
    }
    signal.throwIfAborted()
    throw explainConnect(failure, settings, server)
  }

  /**
   * How many bytes have arrived or left so far. It is undefined while we have paused reading, since silence is then no fault.
   */
  get received(): number | undefined {
    return this.socket.isPaused() ? undefined : this.socket.bytesRead + this.socket.bytesWritten
  }

  /** A further connection to the same server. */
  async another(signal: AbortSignal, timeoutMs: number = this.settings.timeoutMs): Promise<Connection> {
    return Connection.logIn({ ...this.settings, timeoutMs }, signal)
  }

  /** Runs one statement and returns its rows. */
  async query<Row extends pg.QueryResultRow>(text: string, values: unknown[] = []): Promise<Row[]> {
    return (await this.statement<Row>(text, values)).rows
  }

  /** Runs one statement and returns how many rows it has changed. */
  async rowCountOf(text: string): Promise<number> {
    return (await this.statement(text, [])).rowCount!
  }

  /** Runs one statement and returns the columns of its result. */
  async fieldsOf(text: string): Promise<pg.FieldDef[]> {
    return (await this.statement(text, [])).fields
  }

  /** Within a transaction, asks for a fact that some servers refuse to give. A refusal gives undefined. */
  async optional<Row extends pg.QueryResultRow>(text: string): Promise<Row | undefined> {
    try {
      return (await this.run<Row>(['SAVEPOINT optional', text, 'RELEASE optional']))[0]
    } catch (error) {
      if (error instanceof OutageError) throw error
      await this.run(['ROLLBACK TO optional', 'RELEASE optional'])
      return undefined
    }
  }

  async ping(): Promise<void> {
    await this.run(['BEGIN READ ONLY', 'COMMIT'])
  }

  /** Runs several statements in one round trip, and returns the rows of them all. */
  async run<Row extends pg.QueryResultRow>(statements: string[]): Promise<Row[]> {
    const results = await this.explained(this.client.query<Row>(statements.join('; ')))
    return [results].flat().flatMap(({ rows }) => rows)
  }

  async explained<T>(call: Promise<T>): Promise<T> {
    const wait = this.timeout && new Wait(this, this.timeout)
    try {
      return await call
    } catch (error) {
      this.signal.throwIfAborted()
      if (wait && codeOf(error) === LOCK_NOT_AVAILABLE) throw Object.assign(wait.lockError(), { code: codeOf(error) })
      throw explainQuery(
        error instanceof ExportError || error instanceof pg.DatabaseError ? error : (this.failure ?? error),
      )
    } finally {
      wait?.end()
    }
  }

  /** Drops the connection, so that the statement under way fails with this error. */
  abandon(error: ExportError): void {
    this.failure = error
    this.destroy()
  }

  /** Closes the connection: cleanly if it is idle, and by dropping it otherwise. */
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
