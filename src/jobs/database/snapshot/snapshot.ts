import { explain, UsageError } from '../../../common/errors.js'
import { mapSettled, pause, THREADS } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import { noProgress } from '../../../monitor/progress.js'
import { Runtime, type StagedRows, type WriteProfile, type WrittenFile } from '../../../run/runtime.js'
import { namesIn, type Redactions, unmatchedMessage, withRemembered } from '../../../schema/redactions.js'
import { sourceText } from '../../../sources/postgres/database-id.js'
import type { SourceColumn, TableInfo } from '../../../sources/postgres/describe.js'
import type { NamedQuery } from '../../../sources/postgres/query.js'
import { Session } from '../../../sources/postgres/session.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { announceRetry, TRIES, WaitError } from '../../../sources/postgres/waits.js'
import { joinKey } from '../../../store/store.js'
import { Transaction } from '../../../table/transaction.js'
import {
  aboutTable,
  columnNamed,
  type PostgresSettings,
  postgresSettings,
  type TableReport,
  valueFor,
} from '../options.js'
import { hasMatch, redactColumns, redactedIn } from '../redactions.js'
import { type Choice, choose, type SnapshotOptions, wantedColumns } from './choice.js'
import { type CopyContext, copyTable, rowsIn, type Wanted } from './copy-table.js'
import { claimFolder, findLeftovers, folderName } from './folders.js'
import { MANIFEST, type Manifest } from './manifest.js'

/** Small tables are read faster than they are written, so several may be at the writer at once. */
const TABLES_IN_FLIGHT = 8
/** A snapshot is written while it is decoded, and idle DuckDB threads would spin on the cores needed for that. */
const PROFILE: WriteProfile = { ordered: false, threads: Math.ceil(THREADS / 2), compression: 'snappy' }

export interface SnapshotResult {
  rows: number
  files: WrittenFile[]
  tables: TableReport[]
  /** The earlier exports in the output of tables that are gone, and whether this run removed them. */
  leftovers: { path: string; pruned: boolean }[]
  snapshot?: Manifest['snapshot']
  walPosition?: string | null
}

/** One run: every table is staged, and then one commit publishes them all. */
class Snapshot {
  private readonly startedMs: number = Date.now()
  private readonly queries: NamedQuery[]
  private walPosition: string | null = null
  /** Those of this run, and those of the exports that it replaces. */
  private redactions?: Redactions

  constructor(
    private readonly runtime: Runtime,
    private readonly session: Session,
    private readonly options: SnapshotOptions,
    private readonly settings: PostgresSettings,
  ) {
    this.queries = Object.entries(options.queries ?? {}).map(([name, sql]) => ({ name, sql }))
  }

  async run(): Promise<SnapshotResult> {
    const { runtime, session, options, settings } = this
    const choice = await choose(session, options, settings, this.queries)
    const tables = choice.tables.filter(settings.inShard)
    const queries = this.queries.filter(({ name }) => settings.inShard({ schema: '', name }))
    const named = [...tables, ...queries.map(({ name }) => ({ schema: '', name }))]
    if (named.length === 0) {
      runtime.log.warn('No table falls into this shard.')
      return { rows: 0, files: [], tables: [], leftovers: [] }
    }
    const isFlat = options.flat && choice.tables.length + this.queries.length === 1
    const folders = named.map(each => (isFlat ? runtime.root : joinKey(runtime.root, folderName(each))))
    // the first folder is the lease's home, where the next writer of any of these looks for an unfinished commit
    const transactions = await mapSettled(folders, 16, folder =>
      claimFolder(runtime, folder, options.overwrite ?? false),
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
        const pruning = await claimFolder(runtime, folder, true)
        pruning.remove(MANIFEST)
        transactions.push(pruning)
      }
      return { parts: copied, leftovers: found }
    })
    return {
      rows: rowsIn(parts.flat()),
      files: parts.flat().map(part => runtime.describe(part)),
      tables: named.map((each, index) => ({
        table: labelOf(each),
        path: runtime.store.locate(folders[index]),
        format: transactions[index].table.format,
        rows: rowsIn(parts[index]),
        columns: transactions[index].schema.map(({ name, type }) => ({ name, type })),
      })),
      leftovers: leftovers.map(folder => ({ path: runtime.store.locate(folder), pruned: options.prune ?? false })),
      ...this.position(),
    }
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
      columns: redacted(wantedColumns(this.options, table, table.columns)),
      hasChosenColumns: wantedColumns(this.options, table, table.columns) !== table.columns,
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
    return findLeftovers(this.runtime, new Set(tables.map(folderName)), database, table => {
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
  const runtime = await Runtime.open(options, PROFILE, log)
  let session: Session | undefined
  try {
    session = await Session.open(settings.connection, { ...settings, inUtc: false, log }, runtime.signal)
    return await new Snapshot(runtime, session, options, settings).run()
  } finally {
    session?.close()
    await runtime.close()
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
