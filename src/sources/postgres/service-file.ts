import { existsSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'

import { explain, listedPaths, quoted, UsageError } from '../../common/errors.js'
import { checked, type Conninfo } from './conninfo.js'

/** Reads one service. An INI parser will not do, since it would cut a password at # or ; and take its quotes off. */
function readService(path: string, name: string): Conninfo | undefined {
  let lines: string[]
  try {
    lines = readFileSync(path, 'utf8')
      .split('\n')
      .map(line => line.trim())
  } catch (error) {
    throw explain(error, 'Cannot read the service file')
  }
  const start = lines.findIndex(line => line.startsWith(`[${name}]`))
  if (start < 0) return undefined
  const pairs: [string, string][] = []
  for (let index = start + 1; index < lines.length && !lines[index].startsWith('['); index++) {
    if (/^(#|$)/.test(lines[index])) continue
    const [, key, value] = /^(\w+)=(.*)$/.exec(lines[index]) ?? []
    if (!key || key.startsWith('service'))
      throw new UsageError(`Line ${index + 1} of ${path} must be name=value, and cannot name another service.`)
    // of two lines for one setting, libpq takes the first
    pairs.unshift([key, value])
  }
  return checked(pairs, path)
}

/** The settings of a service, from the user's file or else the system's. */
export function serviceSettings(name: string, file: string | undefined): Conninfo {
  const paths = [
    file ?? join(homedir(), '.pg_service.conf'),
    join(process.env.PGSYSCONFDIR || '/etc/postgresql-common', 'pg_service.conf'),
  ]
  for (const path of paths.filter(each => each === file || existsSync(each))) {
    const settings = readService(path, name)
    if (settings) return settings
  }
  throw new UsageError(
    `There is no service ${quoted(name)} in ${listedPaths(paths)}. Check the name, or set PGSERVICEFILE to its file.`,
  )
}
