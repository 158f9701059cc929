import { existsSync, readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { homedir } from 'node:os'
import { join } from 'node:path'
import type { ConnectionOptions, SecureVersion } from 'node:tls'

import { explain, ExportError, UsageError } from '../../common/errors.js'
import type { Conninfo } from './conninfo.js'

/** The options for TLS, or false for plain text. */
export type Transport = ConnectionOptions | false

/** The ways to connect to a host, in the order that libpq tries them. */
export function transportsFor(given: Conninfo, host: string): Transport[] {
  const file = (name: string, usual: string): Buffer | undefined => {
    const path = given[name] ?? join(homedir(), '.postgresql', usual)
    try {
      return given[name] || existsSync(path) ? readFileSync(path) : undefined
    } catch (error) {
      throw explain(error, `Cannot read ${name}`)
    }
  }
  const systemRoots = given.sslrootcert === 'system'
  const isRequired = given.ssl === 'true' || given.requiressl === '1'
  const mode = given.sslmode ?? (systemRoots ? 'verify-full' : isRequired ? 'require' : 'prefer')
  if (given.sslnegotiation === 'direct' && !/^(require|verify)/.test(mode))
    throw new UsageError('sslnegotiation=direct allows no plain text. Set sslmode to require or stronger.')
  if (mode === 'disable' || host.startsWith('/')) return [false]
  const ca = systemRoots ? undefined : file('sslrootcert', 'root.crt')
  if (mode.startsWith('verify') && !ca && !systemRoots) {
    throw new ExportError(`sslmode=${mode} needs a root certificate. Set PGSSLROOTCERT to its file, or to "system".`)
  }
  const tls: ConnectionOptions = {
    ca,
    crl: ca && file('sslcrl', 'root.crl'),
    ...(given.sslcertmode !== 'disable' && {
      cert: file('sslcert', 'postgresql.crt'),
      key: file('sslkey', 'postgresql.key'),
      passphrase: given.sslpassword,
    }),
    minVersion: given.ssl_min_protocol_version as SecureVersion | undefined,
    maxVersion: given.ssl_max_protocol_version as SecureVersion | undefined,
    host,
    ...(given.hostaddr && !isIP(host) && { servername: host }),
    rejectUnauthorized: Boolean(ca) || systemRoots,
    ...(mode !== 'verify-full' && !systemRoots && { checkServerIdentity: () => undefined }),
  }
  return mode === 'allow' ? [false, tls] : mode === 'prefer' ? [tls, false] : [tls]
}
