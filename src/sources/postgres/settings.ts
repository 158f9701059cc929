import { homedir } from 'node:os'
import { join } from 'node:path'

import { quoted, UsageError } from '../../common/errors.js'
import { checked, type Conninfo, isConnectionString, KEYWORDS, parseConninfo } from './conninfo.js'
import { serviceSettings } from './service-file.js'
import { type Transport, transportsFor } from './transports.js'

const AUTH_METHODS = ['password', 'md5', 'scram-sha-256', 'gss', 'sspi', 'oauth', 'none']

/** The connection fields that can be given directly. The rest come from the environment. */
export interface DatabaseOptions {
  /** A connection string, which takes the place of `DATABASE_URL`. */
  url?: string
  host?: string
  port?: number
  /** A name or, as for psql, a connection string. */
  database?: string
  user?: string
}

export interface Server {
  host: string
  /** What is connected to: `hostaddr`, or else the host. */
  address: string
  port: number
  transports: Transport[]
}

export interface ConnectionSettings {
  servers: Server[]
  inRandomOrder: boolean
  /** `target_session_attrs`. */
  target: string
  database: string
  user: string
  password?: { value: string; place: string }
  passfile: string
  channelBinding?: string
  authMethods: string[]
  /** 0 is no limit. */
  timeoutMs: number
  /** Goes to the driver as it is. */
  driver: { options?: string; application_name: string; keepAlive: boolean; keepAliveInitialDelayMillis: number }
  isDirectTls: boolean
}

/** Some settings, and where they were given. */
type SettingsSource = [place: string, settings: Conninfo]

/** Everything that holds settings, the strongest first. */
function sourcesOf({ url, host, port, database, user }: DatabaseOptions): {
  sources: SettingsSource[]
  isAsPsql: boolean
} {
  const { env } = process
  const inName = database && isConnectionString(database) ? database : undefined
  if (url && inName) throw new UsageError('There are two connection URLs. Give one, as the argument or in --db-name.')
  if (host && isConnectionString(host))
    throw new UsageError('--db-host takes the name of a host. Give a connection URL as the argument.')
  const place = url || inName ? 'the connection URL' : 'DATABASE_URL'
  const text = (url || inName || env.DATABASE_URL)?.trim()
  const inUrl = text ? parseConninfo(text, place) : {}
  const variable = (name: string, keyword: string, value: string | undefined = env[name]): SettingsSource => [
    name,
    checked([[keyword, value]], name),
  ]
  const service = inUrl.service ?? (env.PGSERVICE || undefined)
  const flags = { host, port: port ? String(port) : undefined, dbname: inName ? undefined : database, user }
  const sources: SettingsSource[] = [
    ['the flags', checked(Object.entries(flags), 'the flags')],
    [place, inUrl],
    [
      'the service file',
      service ? serviceSettings(service, inUrl.servicefile ?? (env.PGSERVICEFILE || undefined)) : {},
    ],
    variable('PG2P_DB_USER', 'user'),
    variable('PG2P_DB_PASSWORD', 'password'),
    variable('POSTGRES_HOST', 'host'),
    // Kubernetes sets POSTGRES_PORT to tcp://address:port when a service is named postgres
    variable('POSTGRES_PORT', 'port', env.POSTGRES_PORT?.replace(/^tcp:.*:/, '')),
    variable('POSTGRES_DATABASE', 'dbname'),
    variable('POSTGRES_USERNAME', 'user'),
    variable('POSTGRES_PASSWORD', 'password'),
    ...[...KEYWORDS].flatMap(([keyword, { variable: name }]) => (name ? [variable(name, keyword)] : [])),
  ]
  return { sources, isAsPsql: Boolean(url || inName || service) }
}

function serversOf(given: Conninfo): Server[] {
  const addresses = given.hostaddr?.split(',')
  const hosts = given.host?.split(',') ?? addresses ?? ['']
  const ports = given.port?.split(',') ?? ['']
  if ((ports.length > 1 && ports.length !== hosts.length) || (addresses && addresses.length !== hosts.length))
    throw new UsageError(
      'The lists of hosts, ports and hostaddr differ in length. Give one port, or one for each host.',
    )
  return hosts.map((name, index) => {
    const port = (ports[index] ?? ports[0]) || '5432'
    if (!/^\d{1,5}$/.test(port) || Number(port) > 65_535)
      throw new UsageError(`The database port must be a number up to 65535, not ${quoted(port)}.`)
    const host = name || addresses?.[index] || 'localhost'
    const address = addresses?.[index] || host
    const transports = transportsFor(given, host.startsWith('/') ? address : host)
    return { host, address, port: Number(port), transports }
  })
}

function authMethodsOf(text: string | undefined): string[] {
  if (!text) return AUTH_METHODS
  const isNegated = text.startsWith('!')
  const named = text.split(',').map(word => AUTH_METHODS.find(method => word === (isNegated ? `!${method}` : method)))
  if (named.includes(undefined))
    throw new UsageError(`require_auth is a list of ${AUTH_METHODS.join(', ')}, with ! before all of them or none.`)
  return AUTH_METHODS.filter(method => named.includes(method) !== isNegated)
}

function millisecondsOf(given: Conninfo, name: string, usualSeconds: number): number {
  const seconds = Number(given[name] ?? usualSeconds)
  if (Number.isNaN(seconds)) throw new UsageError(`${name} is a number of seconds, not ${quoted(given[name]!)}.`)
  return Math.min(Math.max(seconds, 0) * 1000, 2 ** 31 - 1)
}

/** Resolves each setting on its own, from the first source that has it. */
export function connectionSettings(options: DatabaseOptions = {}): ConnectionSettings {
  const { sources, isAsPsql } = sourcesOf(options)
  const given: Conninfo = Object.assign({}, ...sources.map(([, settings]) => settings).reverse())
  const { user = 'postgres', password } = given
  return {
    servers: serversOf(given),
    inRandomOrder: given.load_balance_hosts === 'random',
    target: given.target_session_attrs ?? 'any',
    // libpq's default database is named after the user, and a URL or service must lead where it does for psql
    database: given.dbname ?? (isAsPsql ? user : 'postgres'),
    user,
    password: password ? { value: password, place: sources.find(([, each]) => each.password)![0] } : undefined,
    passfile: given.passfile ?? join(homedir(), '.pgpass'),
    channelBinding: given.channel_binding,
    authMethods: authMethodsOf(given.require_auth),
    timeoutMs: millisecondsOf(given, 'connect_timeout', 15),
    driver: {
      options: given.options,
      application_name: given.application_name ?? given.fallback_application_name ?? 'export-parquet',
      keepAlive: given.keepalives !== '0',
      keepAliveInitialDelayMillis: millisecondsOf(given, 'keepalives_idle', 30),
    },
    isDirectTls: given.sslnegotiation === 'direct',
  }
}
