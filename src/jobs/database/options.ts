import { shardFilter } from '../../common/shard.js'
import { DEFAULT_FILE_BYTES, sizeBytes } from '../../common/units.js'
import type { ProgressView } from '../../monitor/progress.js'
import type { RuntimeOptions } from '../../run/runtime.js'
import { chosenTypes } from '../../schema/chosen-types.js'
import { askedRedactions, type RedactionOptions, type Redactions } from '../../schema/redactions.js'
import { type Access, accessOf, type AccessOptions } from '../../sources/postgres/options.js'
import type { NamedQuery } from '../../sources/postgres/query.js'
import { isNamed, namesOf, shardNameOf, type TableChoice, type TableName } from '../../sources/postgres/tables.js'
import { type FormatOptions, type FormatSettings, formatSettings } from '../../table/formats/options.js'
import type { NewColumns } from '../../table/state/entries.js'

/** What every PostgreSQL job can be told. Each option is the flag of the same name. */
export interface PostgresOptions extends RuntimeOptions, FormatOptions, RedactionOptions, AccessOptions {
  tables?: string[]
  /** Tables to leave out. `*` stands for any text. */
  exclude?: string[]
  /** The only columns to export, as `column` for every table, or `table.column` or `schema.table.column` for one. */
  columns?: string[]
  /** Types by `column`, `table.column` or `schema.table.column`. */
  columnTypes?: Record<string, string>
  portable?: boolean
  parallelism?: number
  fetchSize?: number
  fileSizeThreshold?: string | number
  shard?: string
  progress?: ProgressView
}

/** The options that the runner goes by, checked and with their defaults. */
export interface DatabaseSettings extends Access, FormatSettings {
  /** Which tables to export. There is none if only queries are. */
  choice?: TableChoice
  queries: NamedQuery[]
  /** Set if no option names a table, a schema or only queries. */
  isWholeDatabase: boolean
  isSharded: boolean
  inShard(table: TableName): boolean
  /** The entries of `--columns`. */
  columns: string[]
  /** The types of `--column-type`, by its entries. */
  columnTypes: Map<string, string>
  portable: boolean
  /** Those that this run was given. */
  redactions?: Redactions
  plainColumns: string[]
  rewritesHistory: boolean
  parallelism?: number
  fetchSize: number
  fileBytes: number
  /** Unset for a service, which warns of a pattern that matches nothing since that may still come. */
  once: boolean
  acceptNewSource: boolean
  newColumns?: NewColumns
}

export function databaseSettings(
  options: PostgresOptions & { schemas?: string[]; once: boolean; acceptNewSource?: boolean },
): DatabaseSettings {
  const { schemas, tables, exclude, columns = [], portable = false, parallelism, fetchSize = 10_000, once } = options
  const types = Object.entries(options.columnTypes ?? {})
  // BLOB is allowed only here, since only a database can give the raw bytes of a text
  const blobs = types.filter(([, type]) => /^\s*(BLOB|BYTEA)\s*$/i.test(type))
  const columnTypes = chosenTypes(Object.fromEntries(types.filter(pair => !blobs.includes(pair))))
  for (const [name] of blobs) columnTypes.set(name, 'BLOB')
  const inShard = shardFilter(options.shard)
  return {
    ...accessOf(options),
    ...formatSettings(options),
    ...{ columns, columnTypes, portable, parallelism, fetchSize, once },
    choice: { schemas: schemas?.length ? schemas : undefined, tables, exclude },
    queries: [],
    isWholeDatabase: !schemas?.length && !tables?.length,
    isSharded: options.shard !== undefined,
    inShard: table => inShard(shardNameOf(table)),
    redactions: askedRedactions(options),
    plainColumns: options.keepColumns ?? [],
    rewritesHistory: options.rewriteHistory ?? false,
    fileBytes: sizeBytes(options.fileSizeThreshold ?? DEFAULT_FILE_BYTES, '--file-size-threshold'),
    acceptNewSource: options.acceptNewSource ?? false,
  }
}

/** A value for all tables, or one for each of some, by `name` or `schema.name`. */
export type ByTable<T extends string> = T | Record<string, T>

/** The value for a table. The name `*` stands for the tables that have none of their own. */
export function valueFor<T extends string>(setting: ByTable<T> | undefined, table: TableName): T | undefined {
  if (typeof setting !== 'object') return setting
  const name = [...namesOf(table), '*'].find(each => Object.hasOwn(setting, each))
  return name === undefined ? undefined : setting[name]
}

/** The names in a setting that fit none of some tables. */
export function unusedTables(setting: ByTable<string> | undefined, tables: TableName[]): string[] {
  const names = typeof setting === 'object' ? Object.keys(setting) : []
  return names.filter(name => name !== '*' && !tables.some(table => isNamed(table, name)))
}
