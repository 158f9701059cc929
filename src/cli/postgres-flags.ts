import { Args, Flags } from '@oclif/core'

import { UsageError } from '../common/errors.js'
import type { PostgresOptions } from '../jobs/database/options.js'
import type { AccessOptions } from '../sources/postgres/options.js'
import type { PathOptions } from '../stored/find.js'
import {
  baseFlags,
  commonFlags,
  commonOptions,
  DURATION,
  type FlagValues,
  MANY,
  s3Options,
  singleWriterFlag,
} from './flags.js'

const DATABASE = { helpGroup: 'DATABASE' }
const TUNING = { helpGroup: 'TUNING', min: 1 }

const connectionFlags = {
  'db-host': Flags.string({ ...DATABASE, summary: 'Default: DATABASE_URL, POSTGRES_HOST, PGHOST, localhost.' }),
  'db-port': Flags.integer({
    ...DATABASE,
    min: 1,
    max: 65_535,
    summary: 'Default: DATABASE_URL, POSTGRES_PORT, PGPORT, 5432.',
  }),
  'db-name': Flags.string({
    ...DATABASE,
    summary: 'A name or a connection URL. Default: DATABASE_URL, POSTGRES_DATABASE, PGDATABASE, postgres.',
  }),
  'db-user': Flags.string({
    ...DATABASE,
    summary: 'Default: DATABASE_URL, PG2P_DB_USER, POSTGRES_USERNAME, PGUSER, postgres.',
  }),
  'db-timeout': Flags.string({
    ...DATABASE,
    ...DURATION,
    default: '60s',
    summary: 'How long to wait for a lock, or for a server that has stopped answering.',
  }),
  'db-pool-size': Flags.integer({ ...TUNING, summary: 'The most connections. Default: the number of cores, up to 8.' }),
}

/** The flags for reading a database. */
export const databaseFlags = {
  'allow-row-security': Flags.boolean({ summary: 'Export only the visible rows where row security hides some.' }),
  ...connectionFlags,
}

/** The flags of every PostgreSQL command. */
export const postgresFlags = {
  ...commonFlags,
  ...databaseFlags,
  table: Flags.string({ ...MANY, summary: 'A table or view, as name or schema.name. Default: every table.' }),
  exclude: Flags.string({ ...MANY, summary: 'A table to leave out. * stands for any text.' }),
  columns: Flags.string({
    ...MANY,
    delimiter: ',',
    helpValue: '[TABLE.]COLUMN',
    summary: 'Export only these columns, of that table or of every one. Takes a list with commas.',
  }),
  portable: Flags.boolean({ summary: 'Write uuid and time as text, which Spark needs.' }),
  parallelism: Flags.integer({ ...TUNING, max: 10_000, summary: 'Chunks for each table. Default: by its size.' }),
  'fetch-size': Flags.integer({ ...TUNING, default: 10_000, summary: 'Rows held for each connection.' }),
}

/** The flags of the commands that move rows between a table and its archive. */
export const archiveFlags = {
  ...baseFlags,
  ...connectionFlags,
  'single-writer': singleWriterFlag,
  table: Flags.string({ required: true, summary: 'The table, as name or schema.name.' }),
}

export const urlArgument = Args.string({ ignoreStdin: true, description: 'A connection URL, in place of DATABASE_URL' })

export const PASSWORD_HELP =
  'The password comes from the URL, PG2P_DB_PASSWORD, POSTGRES_PASSWORD, PGPASSWORD or a password file.'

export function databaseOptions(flags: Partial<FlagValues<typeof databaseFlags>>, url?: string): AccessOptions {
  // the argument is not quoted, since it may be a password
  if (url && !/:\/\/|=/.test(url))
    throw new UsageError('The argument is not a connection URL such as postgres://user@host/database. See --help.')
  return {
    db: { url, host: flags['db-host'], port: flags['db-port'], database: flags['db-name'], user: flags['db-user'] },
    dbTimeout: flags['db-timeout'],
    allowRowSecurity: flags['allow-row-security'],
    poolSize: flags['db-pool-size'],
  }
}

export function archiveOptions(
  flags: FlagValues<typeof archiveFlags>,
  url: string | undefined,
): AccessOptions & PathOptions & { table: string } {
  return {
    ...databaseOptions(flags, url),
    table: flags.table,
    s3: s3Options(flags),
    singleWriter: flags['single-writer'],
  }
}

/** The library options that `postgresFlags` and the URL stand for. */
export function postgresOptions(flags: FlagValues<typeof postgresFlags>, url: string | undefined): PostgresOptions {
  return {
    ...commonOptions(flags),
    ...databaseOptions(flags, url),
    tables: flags.table,
    exclude: flags.exclude,
    columns: flags.columns,
    portable: flags.portable,
    parallelism: flags.parallelism,
    fetchSize: flags['fetch-size'],
  }
}
