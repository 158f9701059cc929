// How a run reaches a database, for an export and for its proof alike.
import { UsageError } from '../../common/errors.js'
import { THREADS } from '../../common/tasks.js'
import { durationMs } from '../../common/units.js'
import { connectionSettings, type ConnectionSettings, type DatabaseOptions } from './settings.js'

/** Each option is the flag of the same name. */
export interface AccessOptions {
  db?: DatabaseOptions
  /** How long to wait for a lock, or for a server that has stopped answering. */
  dbTimeout?: string | number
  allowRowSecurity?: boolean
  poolSize?: number
}

/** Those options, checked and with their defaults. */
export interface Access {
  connection: ConnectionSettings
  timeoutMs: number
  allowRowSecurity: boolean
  poolSize: number
}

export function accessOf({
  db,
  dbTimeout = '60s',
  allowRowSecurity = false,
  poolSize = THREADS,
}: AccessOptions): Access {
  const timeoutMs = durationMs(dbTimeout, '--db-timeout')
  if (timeoutMs < 1000) throw new UsageError('--db-timeout must be 1s or more.')
  return { connection: connectionSettings(db), timeoutMs, allowRowSecurity, poolSize }
}
