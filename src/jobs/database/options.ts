import { ExportError, LeaseError, listed, OutageError, quoted, UsageError } from '../../common/errors.js'
import { shardFilter } from '../../common/shard.js'
import { THREADS } from '../../common/tasks.js'
import { DEFAULT_FILE_BYTES, durationMs, sizeBytes } from '../../common/units.js'
import type { ProgressView } from '../../monitor/progress.js'
import { chosenTypes } from '../../schema/chosen-types.js'
import { askedRedactions, type RedactionOptions, type Redactions } from '../../schema/redactions.js'
import type { Format, OutputOptions } from '../../run/runtime.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { connectionSettings, type ConnectionSettings, type DatabaseOptions } from '../../sources/postgres/settings.js'
import { isNamed, labelOf, type SourceTable } from '../../sources/postgres/tables.js'
import type { TypeOptions } from '../../sources/postgres/types.js'

/** What every PostgreSQL job can be told. Each option is the flag of the same name. */
export interface PostgresOptions extends OutputOptions, RedactionOptions {
  db?: DatabaseOptions
  /** How long to wait for a lock, or for a server that has stopped answering. */
  dbTimeout?: string | number
  tables?: string[]
  /** Tables to leave out. `*` stands for any text. */
  exclude?: string[]
  /** The only columns to export, as `column` for every table, or `table.column` or `schema.table.column` for one. */
  columns?: string[]
  /** Types by `column`, `table.column` or `schema.table.column`. */
  columnTypes?: Record<string, string>
  portable?: boolean
  allowRowSecurity?: boolean
  poolSize?: number
  parallelism?: number
  fetchSize?: number
  fileSizeThreshold?: string | number
  shard?: string
  progress?: ProgressView
}

/** What a run wrote of one table. */
export interface TableReport {
  table: string
  path: string
  format: Format
  rows: number
  columns: { name: string; type: string }[]
}

/** The options, checked and with their defaults. */
export interface PostgresSettings {
  connection: ConnectionSettings
  timeoutMs: number
  poolSize: number
  parallelism?: number
  fetchSize: number
  fileBytes: number
  allowRowSecurity: boolean
  /** Those that this run was given. */
  redactions?: Redactions
  inShard(table: Pick<SourceTable, 'schema' | 'name'>): boolean
  typeOptions(table: TableInfo): TypeOptions
  /** The `--column-type` names that fit no column of these tables. */
  unusedTypes(tables: { table: SourceTable; columns: SourceColumn[] }[]): string[]
}

const spellings = (table: SourceTable, column: string): string[] => [
  `${labelOf(table)}.${column}`,
  `${table.name}.${column}`,
  column,
]

export function postgresSettings(options: PostgresOptions): PostgresSettings {
  const { poolSize = THREADS, parallelism, fetchSize = 10_000, portable = false, allowRowSecurity = false } = options
  const types = Object.entries(options.columnTypes ?? {})
  // BLOB is allowed only here, since only a database can give the raw bytes of a text
  const blobs = types.filter(([, type]) => /^\s*(BLOB|BYTEA)\s*$/i.test(type))
  const asked = chosenTypes(Object.fromEntries(types.filter(pair => !blobs.includes(pair))))
  for (const [name] of blobs) asked.set(name, 'BLOB')
  const timeoutMs = durationMs(options.dbTimeout ?? '60s', '--db-timeout')
  if (timeoutMs < 1000) throw new UsageError('--db-timeout must be 1s or more.')
  const inShard = shardFilter(options.shard)
  return {
    connection: connectionSettings(options.db),
    timeoutMs,
    poolSize,
    parallelism,
    fetchSize,
    allowRowSecurity,
    redactions: askedRedactions(options),
    fileBytes: sizeBytes(options.fileSizeThreshold ?? DEFAULT_FILE_BYTES, '--file-size-threshold'),
    inShard: table => inShard(labelOf(table)),
    typeOptions: table => ({
      portable,
      chosen: new Map(
        table.columns.flatMap(({ name }) => {
          const key = spellings(table, name).find(spelling => asked.has(spelling))
          return key === undefined ? [] : [[name, asked.get(key)!]]
        }),
      ),
    }),
    unusedTypes: tables =>
      [...asked.keys()].filter(
        key => !tables.some(({ table, columns }) => columns.some(({ name }) => spellings(table, name).includes(key))),
      ),
  }
}

/** A value for all tables, or one for each of some, by `name` or `schema.name`. */
export type ByTable<T extends string> = T | Record<string, T>

/** The value for a table. The name `*` stands for the tables that have none of their own. */
export function valueFor<T extends string>(setting: ByTable<T> | undefined, table: SourceTable): T | undefined {
  if (typeof setting !== 'object') return setting
  const name = [labelOf(table), table.name, '*'].find(each => Object.hasOwn(setting, each))
  return name === undefined ? undefined : setting[name]
}

/** The names in a setting that fit none of some tables. */
export function strayTables(setting: ByTable<string> | undefined, tables: SourceTable[]): string[] {
  const names = typeof setting === 'object' ? Object.keys(setting) : []
  return names.filter(name => name !== '*' && !tables.some(table => isNamed(table, name)))
}

export function columnNamed(table: SourceTable, columns: SourceColumn[], name: string): SourceColumn {
  const column = columns.find(each => each.name === name)
  if (column) return column
  throw new ExportError(
    `${quoted(labelOf(table))} has no column ${quoted(name)}. Its columns are: ${listed(columns.map(each => each.name))}.`,
  )
}

/** Names the table in an error about it. */
export function aboutTable(table: SourceTable, error: ExportError): ExportError {
  const label = quoted(labelOf(table))
  const isGeneral =
    error instanceof OutageError || error instanceof LeaseError || error instanceof UsageError || error.exitCode !== 1
  return isGeneral || error.message.includes(label)
    ? error
    : new ExportError(`Cannot export ${label}. ${error.message}`, { cause: error.cause })
}
