import { existsSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import type { ConnectionOptions } from 'node:tls'

import { parse } from 'pg-connection-string'

import { explain, ExportError, quoted, UsageError } from '../../common/errors.js'

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']

/** The connection fields that can be given directly. The rest come from the environment. */
export interface DatabaseOptions {
  host?: string
  port?: number
  database?: string
  user?: string
}

export interface ConnectionSettings extends Required<DatabaseOptions> {
  password?: string
  /** The ways to connect, in the order libpq tries them. */
  transports: (ConnectionOptions | false)[]
  timeoutMs: number
}

/** The fields of `DATABASE_URL`, and its query parameters. */
function urlFields(): Record<string, string | undefined> {
  const url = process.env.DATABASE_URL?.trim()
  if (!url) return {}
  try {
    const [, base, query] = /^(postgres(?:ql)?:\/\/[^?]*)(?:\?(.*))?$/.exec(url)!
    const { host, port, database, user, password } = parse(base)
    const parameters = Object.fromEntries(new URLSearchParams(query))
    return {
      host: host?.replace(/^\[|]$/g, ''),
      port: port ?? undefined,
      dbname: database ?? undefined,
      user,
      password,
      ...parameters,
    }
  } catch {
    // the parser's message would show the password
    throw new UsageError(
      'DATABASE_URL is not of the form postgres://user:password@host:port/database. Percent-encode any / ? # or @ in the password.',
    )
  }
}

function transports(url: Record<string, string | undefined>, host: string): (ConnectionOptions | false)[] {
  const setting = (name: string): string | undefined => url[name] || process.env[`PG${name.toUpperCase()}`] || undefined
  const file = (name: string, usual: string): Buffer | undefined => {
    const path = setting(name) ?? join(homedir(), '.postgresql', usual)
    try {
      return setting(name) || existsSync(path) ? readFileSync(path) : undefined
    } catch (error) {
      throw explain(error, `Cannot read ${name}`)
    }
  }
  const systemRoots = setting('sslrootcert') === 'system'
  const mode = setting('sslmode') ?? (systemRoots ? 'verify-full' : url.ssl === 'true' ? 'require' : 'prefer')
  if (!SSL_MODES.includes(mode)) throw new UsageError(`sslmode is one of ${SSL_MODES.join(', ')}, not ${quoted(mode)}.`)
  if (mode === 'disable' || host.startsWith('/')) return [false]
  const ca = systemRoots ? undefined : file('sslrootcert', 'root.crt')
  if (mode.startsWith('verify') && !ca && !systemRoots) {
    throw new ExportError(`sslmode=${mode} needs a root certificate. Set PGSSLROOTCERT to its file, or to "system".`)
  }
  const tls: ConnectionOptions = {
    ca,
    cert: file('sslcert', 'postgresql.crt'),
    key: file('sslkey', 'postgresql.key'),
    host,
    rejectUnauthorized: Boolean(ca) || systemRoots,
    ...(mode !== 'verify-full' && !systemRoots && { checkServerIdentity: () => undefined }),
  }
  return mode === 'allow' ? [false, tls] : mode === 'prefer' ? [tls, false] : [tls]
}

/** Resolves each field on its own, from the first source that has it. */
export function connectionSettings(options: DatabaseOptions = {}): ConnectionSettings {
  const { env } = process
  const url = urlFields()
  const host = options.host || url.host || env.POSTGRES_HOST || env.PGHOST || 'localhost'
  // Kubernetes sets POSTGRES_PORT to tcp://address:port when a service is named postgres
  const port = String(options.port || url.port || env.POSTGRES_PORT?.replace(/^tcp:.*:/, '') || env.PGPORT || 5432)
  if (!/^\d{1,5}$/.test(port) || Number(port) > 65_535)
    throw new UsageError(`The database port must be a number up to 65535, not ${quoted(port)}.`)
  return {
    host,
    port: Number(port),
    database: options.database || url.dbname || env.POSTGRES_DATABASE || env.PGDATABASE || 'postgres',
    user: options.user || url.user || env.PG2P_DB_USER || env.POSTGRES_USERNAME || env.PGUSER || 'postgres',
    password: url.password || env.PG2P_DB_PASSWORD || env.POSTGRES_PASSWORD || env.PGPASSWORD || undefined,
    transports: transports(url, host),
    timeoutMs: 1000 * (Number(url.connect_timeout || env.PGCONNECT_TIMEOUT) || 15),
  }
}
