import { explain, ExportError, listed, quoted, UsageError } from '../../common/errors.js'
import { mapSettled, pause, THREADS } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import { noProgress } from '../../monitor/progress.js'
import { Output, type StagedRows, type WriteProfile, type WrittenFile } from '../../parquet/output.js'
import { namesIn, type Redactions, unmatchedMessage, withRemembered } from '../../schema/redactions.js'
import { type DatabaseId, databaseIdOf, sourceText } from '../../sources/postgres/database-id.js'
import { loadColumns, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { describeQuery, type NamedQuery } from '../../sources/postgres/query.js'
import { Session } from '../../sources/postgres/session.js'
import {
  chooseTables,
  type ChosenTables,
  labelOf,
  loadRelations,
  type SourceTable,
} from '../../sources/postgres/tables.js'
import { announceRetry, TRIES, WaitError } from '../../sources/postgres/waits.js'
import { joinKey } from '../../store/store.js'
import { Transaction } from '../../table/transaction.js'
import { ALL_COLUMNS, askedColumns, strayColumns } from '../postgres-columns.js'
import {
  aboutTable,
  type ByTable,
  columnNamed,
  type PostgresOptions,
  type PostgresSettings,
  postgresSettings,
  strayTables,
  type TableReport,
  valueFor,
} from '../postgres-options.js'
import { hasMatch, redactColumns, redactedIn } from '../postgres-redactions.js'
import { type CopyContext, copyTable, rowsIn, type Wanted } from './copy-table.js'
import { claimFolder, findLeftovers, folderName } from './folders.js'
import { MANIFEST, type Manifest } from './manifest.js'

/** Small tables are read faster than they are written, so several may be at the writer at once. */
const TABLES_IN_FLIGHT = 8
/** A snapshot is written while it is decoded, and idle DuckDB threads would spin on the cores needed for that. */
const PROFILE: WriteProfile = { ordered: false, threads: Math.ceil(THREADS / 2), compression: 'snappy' }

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

export interface SnapshotResult {
  rows: number
  files: WrittenFile[]
  tables: TableReport[]
  /** The earlier exports in the output of tables that are gone, and whether this run removed them. */
  leftovers: { path: string; pruned: boolean }[]
  snapshot?: Manifest['snapshot']
  walPosition?: string | null
}

/** What a run exports, over all shards. */
interface Choice {
  database: DatabaseId
  tables: SourceTable[]
  /** The oid of every table and view, by its label. */
  existing: Map<string, number>
}

/** One run: every table is staged, and then one commit publishes them all. */
class Snapshot {
  private readonly startedMs: number = Date.now()
  private readonly queries: NamedQuery[]
  private walPosition: string | null = null
  /** Those of this run, and those of the exports that it replaces. */
  private redactions?: Redactions

  constructor(
    private readonly output: Output,
    private readonly session: Session,
    private readonly options: SnapshotOptions,
    private readonly settings: PostgresSettings,
  ) {
    this.queries = Object.entries(options.queries ?? {}).map(([name, sql]) => ({ name, sql }))
  }

  async run(): Promise<SnapshotResult> {
    const { output, session, options, settings } = this
    const choice = await this.choose()
    const tables = choice.tables.filter(settings.inShard)
    const queries = this.queries.filter(({ name }) => settings.inShard({ schema: '', name }))
    const named = [...tables, ...queries.map(({ name }) => ({ schema: '', name }))]
    if (named.length === 0) {
      output.log.warn('No table falls into this shard.')
      return { rows: 0, files: [], tables: [], leftovers: [] }
    }
    const isFlat = options.flat && choice.tables.length + this.queries.length === 1
    const folders = named.map(each => (isFlat ? output.root : joinKey(output.root, folderName(each))))
    // the first folder is the lease's home, where the next writer of any of these looks for an unfinished commit
    const transactions = await mapSettled(folders, 16, folder =>
      claimFolder(output, folder, options.overwrite ?? false),
    )
    this.redactions = transactions.reduce(
      (rules, { table }) => withRemembered(rules, table.settings.redactions, table.locate()),
      settings.redactions,
    )
    const replaced = transactions.flatMap(({ table }) => namesIn(table.settings.redactions))
    for (const transaction of transactions) {
      transaction.setSource(sourceText(choice.database))
      if (this.redactions) transaction.setSettings({ redactions: this.redactions })
    }
    const { parts, leftovers } = await Transaction.runAll(transactions, async () => {
      const described = await session.begin(tables, options.snapshotId, queries)
      await this.checkPaths(described, replaced)
      this.walPosition = await session.walPosition()
      const copied = await this.copyTables(described, transactions)
      await session.commit()
      const found = isFlat ? [] : await this.leftovers(choice, described)
      for (const folder of options.prune ? found : []) {
        const pruning = await claimFolder(output, folder, true)
        pruning.remove(MANIFEST)
        transactions.push(pruning)
      }
      return { parts: copied, leftovers: found }
    })
    return {
      rows: rowsIn(parts.flat()),
      files: parts.flat().map(part => output.describe(part)),
      tables: named.map((each, index) => ({
        table: labelOf(each),
        path: output.store.locate(folders[index]),
        format: transactions[index].table.format,
        rows: rowsIn(parts[index]),
        columns: transactions[index].schema.map(({ name, type }) => ({ name, type })),
      })),
      leftovers: leftovers.map(folder => ({ path: output.store.locate(folder), pruned: options.prune ?? false })),
      ...this.position(),
    }
  }

  /** Checks the options against the tables of all shards, before anything is written. */
  private async choose(): Promise<Choice> {
    const { options, queries, settings } = this
    const { schema = 'public', tables: names, exclude, mode, partitionColumn } = options
    const wantsTables = queries.length === 0 || options.schema !== undefined || Boolean(names?.length)
    return this.session.lookUp(async connection => {
      const relations = await loadRelations(connection)
      const tables = wantsTables
        ? this.usable(await chooseTables(connection, relations, { schemas: [schema], tables: names, exclude }), schema)
        : []
      const columns = await loadColumns(connection, tables)
      const withColumns = tables.map(table => ({ table, columns: columns.get(table.oid) ?? [] }))
      const stray = strayColumns(options.columns ?? [], withColumns)
      if (stray) throw stray
      for (const { table, columns: own } of withColumns) {
        this.wantedColumns(table, own)
        const by = valueFor(partitionColumn, table)
        if (by !== undefined) columnNamed(table, own, by)
        if (
          names?.length &&
          ((mode === 'partitioned' && table.kind !== 'p') || (mode === 'hypertable' && !table.hypertable))
        ) {
          this.output.log.warn(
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
  private usable({ tables, leftOut, unreadable, unused }: ChosenTables, schema: string): SourceTable[] {
    const { log } = this.output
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

  private wantedColumns(table: SourceTable, columns: SourceColumn[]): SourceColumn[] {
    const names = askedColumns(this.options.columns ?? [], table, columns)
    return !names || names.includes(ALL_COLUMNS) ? columns : names.map(name => columnNamed(table, columns, name))
  }

  /** Fails if a path that is new to the output leads to nothing in the tables of this shard that it names. */
  private async checkPaths(tables: TableInfo[], known: string[]): Promise<void> {
    const found = new Map<string, boolean>()
    for (const table of tables)
      for (const each of redactedIn(this.settings.redactions, table, table.columns))
        found.set(
          each.rule,
          known.includes(each.rule) || found.get(each.rule) || (await hasMatch(this.session, table, each)),
        )
    const unmatched = [...found].flatMap(([rule, isFound]) => (isFound ? [] : rule))
    if (unmatched.length > 0) throw new UsageError(unmatchedMessage(unmatched))
  }

  private wanted(table: TableInfo): Wanted {
    const { where, partitionColumn, queries } = this.options
    const redacted = (columns: SourceColumn[]): SourceColumn[] =>
      redactColumns(columns, redactedIn(this.redactions, table, table.columns))
    if (!table.schema) return { table, columns: redacted(table.columns), query: queries![table.name] }
    const by = valueFor(partitionColumn, table)
    return {
      table,
      columns: redacted(this.wantedColumns(table, table.columns)),
      hasChosenColumns: this.wantedColumns(table, table.columns) !== table.columns,
      where: valueFor(where, table),
      partitionColumn: by === undefined ? undefined : columnNamed(table, table.columns, by),
    }
  }

  /** Reads one table at a time, while the last few are still being written. */
  private async copyTables(tables: TableInfo[], transactions: Transaction[]): Promise<StagedRows[][]> {
    const { session, settings, startedMs } = this
    const progress = this.options.progress ?? noProgress
    const context: CopyContext = { session, settings, progress, startedMs, position: this.position() }
    const writing: Promise<StagedRows[]>[] = []
    const failures: unknown[] = []
    for (const [index, table] of tables.entries()) {
      const fail = (error: unknown): StagedRows[] => {
        failures.push(aboutTable(table, explain(error)))
        session.close()
        return []
      }
      await writing[index - TABLES_IN_FLIGHT]
      if (failures.length > 0) break
      await new Promise<void>(onRead => {
        const copy = async (): Promise<StagedRows[]> =>
          copyTable(context, this.wanted(table), transactions[index], onRead)
        writing.push(copy().catch(fail).finally(onRead))
      })
    }
    const parts = await Promise.all(writing)
    if (failures.length > 0) throw failures[0]
    return parts
  }

  /** A table that has become a partition counts as gone, since its parent's export now holds its rows. */
  private async leftovers({ database, tables, existing }: Choice, described: TableInfo[]): Promise<string[]> {
    const exported = new Set(described.flatMap(({ members }) => members))
    return findLeftovers(this.output, new Set(tables.map(folderName)), database, table => {
      const oid = existing.get(labelOf(table))
      return oid === undefined ? this.settings.inShard(table) : exported.has(oid)
    })
  }

  private position(): Pick<Manifest, 'snapshot' | 'walPosition'> {
    const { id, transactions, takenMs } = this.session.mark
    return {
      snapshot: { id: this.options.snapshotId ?? id, transactions, takenAt: new Date(takenMs).toISOString() },
      walPosition: this.walPosition,
    }
  }
}

async function attempt(options: SnapshotOptions, settings: PostgresSettings, log: Logger): Promise<SnapshotResult> {
  const output = await Output.open(options, PROFILE, log)
  let session: Session | undefined
  try {
    session = await Session.open(settings.connection, { ...settings, inUtc: false, log }, output.signal)
    return await new Snapshot(output, session, options, settings).run()
  } finally {
    session?.close()
    await output.close()
  }
}

/** Writes one consistent copy of tables. A run that has given up waiting has published nothing, so it starts anew. */
export async function runSnapshot(options: SnapshotOptions, log: Logger): Promise<SnapshotResult> {
  const settings = postgresSettings(options)
  for (let tries = 1; ; tries++) {
    try {
      return await attempt(options, settings, log)
    } catch (error) {
      if (!(error instanceof WaitError) || tries === TRIES) throw error
      await pause(announceRetry(error, tries, settings.timeoutMs, log), options.signal)
      options.signal?.throwIfAborted()
    }
  }
}
