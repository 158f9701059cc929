// What the server's errors mean for the user.
import pg from 'pg'

import { codeOf, ExportError, messageOf, OutageError, quoted } from '../../common/errors.js'
import type { ConnectionSettings, Server } from './settings.js'

export const INSUFFICIENT_PRIVILEGE = '42501'
export const LOCK_NOT_AVAILABLE = '55P03'
export const TOO_MANY_CONNECTIONS = '53300'

/** Advice by the server's message. In the advice, `$1` stands for the pattern's first group. */
const ADVICE: [RegExp, string][] = [
  [
    /row-level security/,
    'Use a role with BYPASSRLS. An export or a proof can also take just the visible rows, with --allow-row-security.',
  ],
  [
    /conflict with recovery/,
    'The standby cancelled the query. Turn on hot_standby_feedback, raise max_standby_streaming_delay, or use the primary.',
  ],
  [
    /snapshot identifier|snapshot ".*" does not exist|import.* snapshot/,
    'The transaction that exported the snapshot must stay open, on this same server and database.',
  ],
  [/unlogged relations during recovery/, 'A standby has no rows of an unlogged table. Export it from the primary.'],
  [/deadlock/, 'Another session holds an exclusive lock on a table. Run again when it has finished.'],
  [
    /permission denied for schema (.*)/,
    'Grant USAGE on the schema. An export or a proof can also leave its tables out with --exclude "$1.*".',
  ],
  [
    /permission denied for (?:table|view|materialized view|foreign table)/,
    'Grant SELECT on it. An export can also leave it out with --exclude, or name the columns that the role may read with --columns.',
  ],
  [/permission denied for function/, 'Grant EXECUTE on it.'],
  [/has not been populated/, 'Run REFRESH MATERIALIZED VIEW on it first.'],
  [/out of shared memory/, 'Raise max_locks_per_transaction, or export fewer tables at once.'],
]

/** Says what a failed query means for the user, keeping the server's code. */
export function explainQuery(error: unknown): ExportError {
  if (error instanceof ExportError) return error
  const code = codeOf(error)
  // a data exception that points at no place in the query quotes a row's value, which may be a personal one
  const quotesRow = code?.startsWith('22') && !(error as pg.DatabaseError).position
  const message = quotesRow ? messageOf(error).replace(/".*"/s, '"..."') : messageOf(error)
  const [pattern, text] = ADVICE.find(([each]) => each.test(message)) ?? []
  const advice = text?.replace('$1', () => pattern!.exec(message)![1])
  const isLost = !(error instanceof pg.DatabaseError) || /^(08|57P)/.test(code ?? '')
  const explained =
    isLost && !advice
      ? new OutageError(`The connection to PostgreSQL was lost (${message}). Run again once the server is up.`)
      : new ExportError(`PostgreSQL says: ${message}.${advice ? ` ${advice}` : ''}`)
  return Object.assign(explained, { code, cause: error })
}

/**
 * Whether a login failed over TLS, so that it may work with TLS switched the other way: the server has no TLS, or the
 * handshake or pg_hba.conf refused this attempt. The driver tells that only in its text.
 */
export function transportFaultOf(error: unknown): 'no-tls' | 'refused' | undefined {
  if (error instanceof ExportError) return undefined
  const message = messageOf(error)
  if (/does not support SSL/.test(message)) return 'no-tls'
  return /SSL|certificate|pg_hba/i.test(message) ? 'refused' : undefined
}

/** Says why a server could not be connected to. It is an outage if the same settings may work later, or elsewhere. */
export function explainConnect(error: unknown, settings: ConnectionSettings, { host, port }: Server): ExportError {
  const message = messageOf(error).replace(/\.$/, '')
  const code = codeOf(error)
  const failed = `Cannot connect to PostgreSQL at ${host}:${port} as ${quoted(settings.user)}: ${message}.`
  const mistake = (advice: string): ExportError => new ExportError(`${failed} ${advice}`)
  const outage = (advice: string): ExportError =>
    Object.assign(new OutageError(`${failed} ${advice}`), { code, cause: error })
  if (error instanceof ExportError) return new ExportError(failed)
  if (code === '3D000') return mistake('Check --db-name.')
  if (/password|SASL/.test(message))
    return mistake(`Check the user, and the password in ${settings.password?.place ?? settings.passfile}.`)
  if (code === '28000') return mistake(`Check --db-user, sslmode and the server's pg_hba.conf.`)
  if (/permission denied for database/.test(message)) return mistake('Grant CONNECT on it.')
  if (code === TOO_MANY_CONNECTIONS)
    return outage(`Run again when one is free, or raise max_connections or the role's connection limit.`)
  if (settings.driver.options && (/^(22|42|55)/.test(code ?? '') || /startup parameter/.test(message)))
    return mistake('Check the setting options, or PGOPTIONS.')
  if (/SSL|certificate|CRL|decrypt/i.test(message))
    return mistake('Check sslmode, sslrootcert and the other ssl settings.')
  return outage('Check --db-host and --db-port, and that the server is up.')
}
