// Which tables and columns a snapshot's options choose.
import { ExportError, listed, quoted, UsageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import { namesIn, unmatchedMessage } from '../../../schema/redactions.js'
import { type DatabaseId, databaseIdOf } from '../../../sources/postgres/database-id.js'
import { loadColumns, type SourceColumn } from '../../../sources/postgres/describe.js'
import { describeQuery, type NamedQuery } from '../../../sources/postgres/query.js'
import type { Session } from '../../../sources/postgres/session.js'
import {
  chooseTables,
  type ChosenTables,
  labelOf,
  loadRelations,
  type SourceTable,
} from '../../../sources/postgres/tables.js'
import { ALL_COLUMNS, askedColumns, strayColumns } from '../asked-columns.js'
import {
  type ByTable,
  columnNamed,
  type PostgresOptions,
  type PostgresSettings,
  strayTables,
  valueFor,
} from '../options.js'
import { redactedIn } from '../redactions.js'

/** Everything `postgres snapshot` can be told. Each option is the flag of the same name. */
export interface SnapshotOptions extends PostgresOptions {
  mode?: 'default' | 'partitioned' | 'hypertable'
  schema?: string
  /** SQL by name. With queries, tables are exported only if `tables` or `schema` names them. */
  queries?: Record<string, string>
  where?: ByTable<string>
  partitionColumn?: ByTable<string>
  snapshotId?: string
  overwrite?: boolean
  prune?: boolean
  /** Puts the files of a single table straight into the output folder. */
  flat?: boolean
}

/** What a run exports, over all shards. */
export interface Choice {
  database: DatabaseId
  tables: SourceTable[]
  /** The oid of every table and view, by its label. */
  existing: Map<string, number>
}

/** Checks the options against the tables of all shards, before anything is written. */
export async function choose(
  session: Session,
  options: SnapshotOptions,
  settings: PostgresSettings,
  queries: NamedQuery[],
): Promise<Choice> {
  const { log } = session.options
  const { schema = 'public', tables: names, exclude, mode, partitionColumn } = options
  const wantsTables = queries.length === 0 || options.schema !== undefined || Boolean(names?.length)
  return session.lookUp(async connection => {
    const relations = await loadRelations(connection)
    const tables = wantsTables
      ? usable(await chooseTables(connection, relations, { schemas: [schema], tables: names, exclude }), schema, log)
      : []
    const columns = await loadColumns(connection, tables)
    const withColumns = tables.map(table => ({ table, columns: columns.get(table.oid) ?? [] }))
    const stray = strayColumns(options.columns ?? [], withColumns)
    if (stray) throw stray
    for (const { table, columns: own } of withColumns) {
      wantedColumns(options, table, own)
      const by = valueFor(partitionColumn, table)
      if (by !== undefined) columnNamed(table, own, by)
      if (
        names?.length &&
        ((mode === 'partitioned' && table.kind !== 'p') || (mode === 'hypertable' && !table.hypertable))
      ) {
        log.warn(
          `The catalog does not show ${quoted(labelOf(table))} to be ${mode === 'hypertable' ? 'a hypertable with chunks' : mode}. It is read as what it is.`,
        )
      }
    }
    const results = await mapSettled(queries, 1, query => describeQuery(connection, query))
    const all = [...withColumns, ...results.map(table => ({ table, columns: table.columns }))]
    const fitting = all.flatMap(each => redactedIn(settings.redactions, each.table, each.columns))
    const unmatched = namesIn(settings.redactions).filter(name => !fitting.some(({ rule }) => rule === name))
    if (unmatched.length > 0) throw new UsageError(unmatchedMessage(unmatched))
    const unknown = [options.where, partitionColumn].flatMap(setting => strayTables(setting, tables))
    if (unknown.length > 0)
      throw new UsageError(`There are settings for ${listed(unknown)}, which is not among the chosen tables.`)
    const unused = settings.unusedTypes(all)
    if (unused.length > 0)
      throw new UsageError(
        `--column-type names ${listed(unused)}, which no chosen table has. Write column, or table.column.`,
      )
    const existing = new Map(relations.map(relation => [labelOf(relation), relation.oid]))
    return { database: await databaseIdOf(connection), tables, existing }
  })
}

/** The tables to export, once what is left out has been checked and reported. */
function usable({ tables, leftOut, unreadable, unused }: ChosenTables, schema: string, log: Logger): SourceTable[] {
  // a mistyped name would export the very table that it was to keep out
  const mistyped = unused.filter(name => !name.includes('*'))
  if (mistyped.length > 0)
    throw new UsageError(
      `--exclude names ${listed(mistyped)}, which is not among the chosen tables. Correct or remove it. A partition goes with its parent.`,
    )
  if (unused.length > 0) log.warn(`No table matches ${listed(unused)} in --exclude.`)
  for (const { table, reason } of unreadable) log.warn(`Skipping ${quoted(labelOf(table))}: ${reason}.`)
  if (tables.length > 0) return tables
  throw new ExportError(
    leftOut.length + unreadable.length > 0
      ? 'Every table is left out. Check --exclude, and export unlogged tables from the primary.'
      : `The schema ${quoted(schema)} has no tables. Check --db-name and --schema.`,
  )
}

export function wantedColumns(options: SnapshotOptions, table: SourceTable, columns: SourceColumn[]): SourceColumn[] {
  const names = askedColumns(options.columns ?? [], table, columns)
  return !names || names.includes(ALL_COLUMNS) ? columns : names.map(name => columnNamed(table, columns, name))
}
