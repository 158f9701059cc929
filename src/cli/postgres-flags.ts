import { Flags } from '@oclif/core'

import type { PostgresOptions } from '../jobs/postgres-options.js'
import { commonFlags, commonOptions, type FlagValues } from './flags.js'

const DATABASE = { helpGroup: 'DATABASE' }
const TUNING = { helpGroup: 'TUNING', min: 1 }

/** The flags of both PostgreSQL commands. */
export const postgresFlags = {
  ...commonFlags,
  table: Flags.string({
    multiple: true,
    multipleNonGreedy: true,
    summary: 'A table or view, as name or schema.name. Default: every table.',
  }),
  portable: Flags.boolean({ summary: 'Write uuid and time as text, which Spark needs.' }),
  'allow-row-security': Flags.boolean({ summary: 'Export only the visible rows where row security hides some.' }),
  'db-host': Flags.string({ ...DATABASE, summary: 'Default: DATABASE_URL, POSTGRES_HOST, PGHOST, localhost.' }),
  'db-port': Flags.integer({
    ...DATABASE,
    min: 1,
    max: 65_535,
    summary: 'Default: DATABASE_URL, POSTGRES_PORT, PGPORT, 5432.',
  }),
  'db-name': Flags.string({ ...DATABASE, summary: 'Default: DATABASE_URL, POSTGRES_DATABASE, PGDATABASE, postgres.' }),
  'db-user': Flags.string({
    ...DATABASE,
    summary: 'Default: DATABASE_URL, PG2P_DB_USER, POSTGRES_USERNAME, PGUSER, postgres.',
  }),
  'db-pool-size': Flags.integer({ ...TUNING, summary: 'The most connections. Default: the number of cores, up to 8.' }),
  parallelism: Flags.integer({ ...TUNING, max: 10_000, summary: 'Chunks for each table. Default: by its size.' }),
  'fetch-size': Flags.integer({ ...TUNING, default: 10_000, summary: 'Rows held for each connection.' }),
}

export const PASSWORD_HELP = 'The password comes from DATABASE_URL, PG2P_DB_PASSWORD, POSTGRES_PASSWORD or PGPASSWORD.'

/** The library options that those flags stand for. */
export function postgresOptions(flags: FlagValues<typeof postgresFlags>): PostgresOptions {
  return {
    ...commonOptions(flags),
    db: { host: flags['db-host'], port: flags['db-port'], database: flags['db-name'], user: flags['db-user'] },
    tables: flags.table,
    portable: flags.portable,
    allowRowSecurity: flags['allow-row-security'],
    poolSize: flags['db-pool-size'],
    parallelism: flags.parallelism,
    fetchSize: flags['fetch-size'],
  }
}
