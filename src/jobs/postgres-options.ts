import { ExportError, LeaseError, listed, OutageError, quoted, UsageError } from '../common/errors.js'
import { shardFilter } from '../common/shard.js'
import { THREADS } from '../common/tasks.js'
import { DEFAULT_FILE_BYTES, sizeBytes } from '../common/units.js'
import type { ProgressView } from '../monitor/progress.js'
import { chosenTypes } from '../schema/chosen-types.js'
import type { OutputOptions } from '../parquet/output.js'
import type { SourceColumn, TableInfo } from '../sources/postgres/describe.js'
import { connectionSettings, type ConnectionSettings, type DatabaseOptions } from '../sources/postgres/settings.js'
import { labelOf, type SourceTable } from '../sources/postgres/tables.js'
import type { TypeOptions } from '../sources/postgres/types.js'

/** What `postgres snapshot` and `postgres sync` can both be told. Each option is the flag of the same name. */
export interface PostgresOptions extends OutputOptions {
  db?: DatabaseOptions
  tables?: string[]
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

/** The options, checked and with their defaults. */
export interface PostgresSettings {
  connection: ConnectionSettings
  poolSize: number
  parallelism?: number
  fetchSize: number
  fileBytes: number
  allowRowSecurity: boolean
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
  const asked = chosenTypes(options.columnTypes)
  const inShard = shardFilter(options.shard)
  return {
    connection: connectionSettings(options.db),
    poolSize,
    parallelism,
    fetchSize,
    allowRowSecurity,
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
