// Connection strings, and the settings that libpq knows.
import { parse as parseQuery } from 'node:querystring'

import { parse } from 'pg-connection-string'

import { quoted, UsageError } from '../../common/errors.js'

/** Settings by libpq's names. None is empty. */
export type Conninfo = Record<string, string | undefined>

interface Keyword {
  variable?: string
  /** The values that can be honoured, if not all can. */
  values?: string[]
}

const TLS_VERSIONS = ['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3']

export const KEYWORDS: ReadonlyMap<string, Keyword> = new Map(
  Object.entries({
    host: { variable: 'PGHOST' },
    hostaddr: { variable: 'PGHOSTADDR' },
    port: { variable: 'PGPORT' },
    dbname: { variable: 'PGDATABASE' },
    user: { variable: 'PGUSER' },
    password: { variable: 'PGPASSWORD' },
    passfile: { variable: 'PGPASSFILE' },
    service: { variable: 'PGSERVICE' },
    servicefile: { variable: 'PGSERVICEFILE' },
    options: { variable: 'PGOPTIONS' },
    application_name: { variable: 'PGAPPNAME' },
    fallback_application_name: {},
    connect_timeout: { variable: 'PGCONNECT_TIMEOUT' },
    keepalives: { values: ['0', '1'] },
    keepalives_idle: {},
    target_session_attrs: {
      variable: 'PGTARGETSESSIONATTRS',
      values: ['any', 'read-write', 'read-only', 'primary', 'standby', 'prefer-standby'],
    },
    load_balance_hosts: { variable: 'PGLOADBALANCEHOSTS', values: ['disable', 'random'] },
    channel_binding: { variable: 'PGCHANNELBINDING', values: ['disable', 'prefer', 'require'] },
    require_auth: { variable: 'PGREQUIREAUTH' },
    ssl: { values: ['true', 'false'] },
    requiressl: { variable: 'PGREQUIRESSL', values: ['0', '1'] },
    sslmode: { variable: 'PGSSLMODE', values: ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'] },
    sslrootcert: { variable: 'PGSSLROOTCERT' },
    sslcert: { variable: 'PGSSLCERT' },
    sslkey: { variable: 'PGSSLKEY' },
    sslpassword: {},
    sslcrl: { variable: 'PGSSLCRL' },
    sslcertmode: { variable: 'PGSSLCERTMODE', values: ['allow', 'disable'] },
    sslnegotiation: { variable: 'PGSSLNEGOTIATION', values: ['postgres', 'direct'] },
    ssl_min_protocol_version: { variable: 'PGSSLMINPROTOCOLVERSION', values: TLS_VERSIONS },
    ssl_max_protocol_version: { variable: 'PGSSLMAXPROTOCOLVERSION', values: TLS_VERSIONS },
    // these accept only the values that match what the driver does anyway
    client_encoding: { values: ['UTF8', 'utf8', 'UTF-8', 'utf-8', 'auto'] },
    sslsni: { variable: 'PGSSLSNI', values: ['1'] },
    sslcompression: { variable: 'PGSSLCOMPRESSION', values: ['0'] },
    gssencmode: { variable: 'PGGSSENCMODE', values: ['disable', 'prefer'] },
    gssdelegation: { variable: 'PGGSSDELEGATION', values: ['0'] },
    min_protocol_version: { variable: 'PGMINPROTOCOLVERSION', values: ['3.0'] },
    max_protocol_version: { variable: 'PGMAXPROTOCOLVERSION', values: ['3.0', '3.2', 'latest'] },
    // these are not supported, and are listed so that their environment variables are refused too
    sslcrldir: { variable: 'PGSSLCRLDIR', values: [] },
    requirepeer: { variable: 'PGREQUIREPEER', values: [] },
    krbsrvname: { variable: 'PGKRBSRVNAME', values: [] },
    gsslib: { variable: 'PGGSSLIB', values: [] },
  }),
)

/** Leaves out the empty settings, and refuses any that would not be honoured. `place` says where they were given. */
export function checked(pairs: [string, string | null | undefined][], place: string): Conninfo {
  const given = pairs.filter((pair): pair is [string, string] => Boolean(pair[1]))
  for (const [name, value] of given) {
    const { values } = KEYWORDS.get(name) ?? { values: [] as string[] }
    if (values?.length === 0)
      throw new UsageError(`The setting ${quoted(name)} in ${place} is unknown or not supported. Correct or remove it.`)
    if (values && !values.includes(value))
      throw new UsageError(`${name} is one of ${values.join(', ')}, not ${quoted(value)}. Correct it in ${place}.`)
  }
  return Object.fromEntries(given)
}

/** Whether a database's name is meant as a connection string, well formed or not. */
export function isConnectionString(text: string): boolean {
  return /:\/\/|:.*@|\bpassword\s*=/.test(text) || KEYWORDS.has(/^\s*(\w+)\s*=/.exec(text)?.[1] ?? '')
}

function urlPairs(url: string): [string, string | null | undefined][] {
  const [, login = '', servers, path = '', query = ''] =
    /^postgres(?:ql)?:\/\/([^/?#]*@)?([^/?#@]*)(\/[^?]*)?(?:\?(.*))?$/.exec(url)!
  // pg-connection-string cannot parse a list of servers, so it is given only the login
  const { user, password } = parse(`postgres://${login}server`)
  const addresses = servers.split(',').map(server => /^(?:\[(.*)]|([^:]*))(?::(\d*))?$/.exec(server)!)
  // An unescaped / or ? in a password leaves the @ after the server. Such a URL is refused, since a later message would
  // show the rest of the password as a database name.
  if (login ? /@.*\//.test(path) : /^[^=]*@/.test(path + query)) throw new TypeError('The login is cut short.')
  // libpq takes + for itself, not for a space
  const parameters = Object.entries(parseQuery(query.replaceAll('+', '%2B')))
  if (query.split('&').some(parameter => parameter && !parameter.includes('='))) throw new TypeError('No value.')
  return [
    ['user', user],
    ['password', password],
    ['host', addresses.map(([, bracketed, name]) => decodeURIComponent(bracketed ?? name)).join()],
    ['port', addresses.some(address => address[3]) ? addresses.map(address => address[3]).join() : undefined],
    ['dbname', decodeURIComponent(path.slice(1))],
    ...parameters.map(([name, value]): [string, string | undefined] => [name, [value].flat().at(-1)]),
  ]
}

function keywordPairs(text: string): [string, string][] {
  const pairs = [...text.matchAll(/(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))\s*/gy)]
  if (pairs.map(([whole]) => whole).join('') !== text) throw new TypeError('Not all of it is settings.')
  return pairs.map(([, name, inQuotes, bare]) => [name, (inQuotes ?? bare).replace(/\\(.)/g, '$1')])
}

/** The settings of a URL, or of a string such as `host=db dbname=shop`. */
export function parseConninfo(text: string, place: string): Conninfo {
  let pairs
  try {
    pairs = /^\w+\s*=/.test(text) ? keywordPairs(text) : urlPairs(text)
  } catch {
    // the parser's message would show the password
    throw new UsageError(
      `The text of ${place} is not of the form postgres://user:password@host:port/database. Percent-encode any / ? # & or @ in the password.`,
    )
  }
  return checked(pairs, place)
}
