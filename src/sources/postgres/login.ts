import { existsSync, readFileSync, statSync } from 'node:fs'

import type pg from 'pg'
import pgpass from 'pgpass/lib/helper.js'

import { explain, ExportError } from '../../common/errors.js'
import type { ConnectionSettings, Server } from './settings.js'

function passwordFromFile({ passfile, database, user }: ConnectionSettings, server: Server): string | undefined {
  if (!existsSync(passfile)) return undefined
  if (process.platform !== 'win32' && statSync(passfile).mode & 0o077)
    throw new ExportError(`others can read the password file, so it is not used. Run chmod 600 on ${passfile}.`)
  const hosts = server.host.startsWith('/') ? [server.host, 'localhost'] : [server.host]
  return readFileSync(passfile, 'utf8')
    .split(/\r?\n/)
    .map(pgpass.parseLine)
    .find(
      entry => entry && hosts.some(host => pgpass.match({ host, port: String(server.port), database, user }, entry)),
    )?.password
}

/** One attempt to log in. The password is given only to a server that asks for it in a way that the settings allow. */
export class Login {
  private method: string = 'none'
  private offersBinding: boolean = false
  private hasProvedItself: boolean = false

  constructor(
    private readonly settings: ConnectionSettings,
    private readonly server: Server,
    private readonly isEncrypted: boolean,
  ) {}

  /** Must be called before the client connects, so that it hears each request before the driver answers it. */
  listen({ connection }: pg.Client): void {
    connection
      .on('authenticationCleartextPassword', () => (this.method = 'password'))
      .on('authenticationMD5Password', () => (this.method = 'md5'))
      .on('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
        this.method = 'scram-sha-256'
        this.offersBinding = this.isEncrypted && mechanisms.includes('SCRAM-SHA-256-PLUS')
      })
      .on('authenticationSASLFinal', () => (this.hasProvedItself = true))
  }

  readonly password = (): string => {
    const { settings, server } = this
    this.checkMethod()
    let password
    try {
      password = settings.password?.value ?? passwordFromFile(settings, server)
    } catch (error) {
      throw explain(error, 'the password file cannot be read')
    }
    if (password) return password
    throw new ExportError(
      `it asks for a password. Set it in DATABASE_URL, PG2P_DB_PASSWORD, POSTGRES_PASSWORD, PGPASSWORD or ${settings.passfile}.`,
    )
  }

  /**
   * Checks the finished login, since a server can let a client in without asking for a password, or without completing
   * SCRAM.
   */
  finish(): void {
    if (!this.hasProvedItself && this.method === 'scram-sha-256') {
      this.method = 'none'
      this.offersBinding = false
    }
    this.checkMethod()
  }

  private checkMethod(): void {
    const { channelBinding, authMethods } = this.settings
    if (channelBinding === 'require' && !this.offersBinding)
      throw new ExportError(
        'channel_binding=require needs TLS and a SCRAM password, and this login lacks one. Set both up on the server, or remove the setting.',
      )
    if (!authMethods.includes(this.method))
      throw new ExportError(
        `its method of authentication is ${this.method}, which require_auth rules out. Change pg_hba.conf or the setting.`,
      )
  }
}
