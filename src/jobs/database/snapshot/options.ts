// What a snapshot can be told, and whether that fits the database.
import { ExportError, listed, quoted, quotedForShell, UsageError } from '../../../common/errors.js'
import { columnNamed } from '../../../sources/postgres/columns.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { askedColumns, exactColumns, unusedColumnsError, unusedTypes } from '../chosen-columns.js'
import type { Cycle } from '../cycle.js'
import { type ByTable, type PostgresOptions, unusedTables, valueFor } from '../options.js'
import type { TableUpdate } from '../table-update.js'

/** The options that only a snapshot has. */
export interface SnapshotChoices {
  mode?: 'default' | 'partitioned' | 'hypertable'
  where?: ByTable<string>
  partitionColumn?: ByTable<string>
  snapshotId?: string
  overwrite?: boolean
  prune?: boolean
  /** Puts the files of a single table straight into the output folder. */
  flat?: boolean
}

/** Everything `postgres snapshot` can be told. Each option is the flag of the same name. */
export interface SnapshotOptions extends PostgresOptions, SnapshotChoices {
  schemas?: string[]
  /** The same as `schemas` with one name. */
  schema?: string
  /** SQL by name. With queries, tables are exported only if `tables` or `schemas` names them. */
  queries?: Record<string, string>
}

/** The condition for a table's rows. It fails if there is none, though an earlier export of the table had one. */
export function conditionFor({ where }: SnapshotChoices, { source, predecessors }: TableUpdate): string | undefined {
  if (!source.schema) return undefined
  const asked = valueFor(where, source)
  if (asked?.trim()) return /^\s*true\s*$/i.test(asked) ? undefined : asked
  const limited = predecessors.find(({ sourceTable }) => sourceTable?.where?.trim())
  if (!limited) return undefined
  throw new UsageError(
    `${limited.locate()} has only some of its rows. Pass --where ${quotedForShell(limited.sourceTable!.where!)} again, or --where true for all. That holds for each chosen table, so use --table where they differ.`,
  )
}

function checkAnyTable(cycle: Cycle, tables: number): void {
  const { unused, leftOut } = cycle.found
  if (unused.length > 0) cycle.warn(`No table matches ${listed(unused)} in --exclude.`)
  if (tables > 0) return
  throw new ExportError(
    leftOut.length > 0
      ? 'Every table is left out. Check --exclude, and export unlogged tables from the primary.'
      : `There are no tables in ${listed(cycle.run.settings.choice!.schemas!)}. Check --db-name and --schema.`,
  )
}

/** Checks the options against the tables of all shards, before anything is written. */
export function checkChoices(cycle: Cycle, { mode, where, partitionColumn }: SnapshotChoices): void {
  const { choice, columns, columnTypes } = cycle.run.settings
  const tables = cycle.found.tables.filter(({ schema }) => schema)
  if (choice) checkAnyTable(cycle, tables.length)
  const error = unusedColumnsError(columns, tables)
  if (error) throw error
  for (const table of tables) {
    exactColumns(askedColumns(columns, table), table)
    const by = valueFor(partitionColumn, table)
    if (by !== undefined) columnNamed(table, by)
    const isOther = (mode === 'partitioned' && table.kind !== 'p') || (mode === 'hypertable' && !table.hypertable)
    if (isOther && choice?.tables?.length)
      cycle.warn(
        `The catalog does not show ${quoted(labelOf(table))} to be ${mode === 'hypertable' ? 'a hypertable with chunks' : mode}. It is read as what it is.`,
      )
  }
  const unknown = [where, partitionColumn].flatMap(setting => unusedTables(setting, tables))
  if (unknown.length > 0)
    throw new UsageError(`There are settings for ${listed(unknown)}, which is not among the chosen tables.`)
  const unused = unusedTypes(columnTypes, cycle.found.tables)
  if (unused.length > 0)
    throw new UsageError(
      `--column-type names ${listed(unused)}, which no chosen table has. Write column, or table.column.`,
    )
}
