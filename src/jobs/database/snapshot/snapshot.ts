// Copies tables as they are at one moment: every table is staged, and then one commit publishes them all.
import { DoubtError, ExportError, quoted } from '../../../common/errors.js'
import { mapSettled, THREADS } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import { noProgress, type ProgressView } from '../../../monitor/progress.js'
import { Status } from '../../../monitor/status.js'
import { type StagedRows, sumOfRows, type WrittenFile } from '../../../run/files.js'
import { Runtime, type WriteProfile } from '../../../run/runtime.js'
import { partitionColumnOf, planChunks } from '../../../sources/postgres/chunks.js'
import { columnNamed, columnsOf } from '../../../sources/postgres/columns.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { checkCondition } from '../../../sources/postgres/probes.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { planColumns } from '../../../sources/postgres/types.js'
import { MANIFEST, readManifest } from '../../../table/manifest.js'
import { partName } from '../../../table/names.js'
import { Key, type TakenAt } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { copyRows, TableProgress } from '../copy.js'
import { aboutTable, type Cycle, type DatabaseJob } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { withErased } from '../erasures.js'
import { DOTTED, type Folders } from '../folders.js'
import { findLeftovers, type Leftover, prune as pruneTable } from '../leftovers.js'
import { databaseSettings, valueFor } from '../options.js'
import type { Skipped, TableReport } from '../result.js'
import { Runner } from '../runner.js'
import { runOnce } from '../service.js'
import type { TableUpdate } from '../table-update.js'
import { checkChoices, conditionFor, type SnapshotChoices, type SnapshotOptions } from './options.js'

/** Small tables are read faster than they are written, so several may be at the writer at once. */
const TABLES_IN_FLIGHT = 8
/** A snapshot is written while it is decoded, and idle DuckDB threads would spin on the cores needed for that. */
const PROFILE: WriteProfile = { ordered: false, threads: Math.ceil(THREADS / 2), compression: 'snappy' }
/** A table of several chunks keeps two busy even on two cores: one takes rows while the other compresses a row group. */
const LARGE_TABLE_THREADS = Math.min(THREADS, 2)

export interface SnapshotResult extends Partial<TakenAt> {
  rows: number
  files: WrittenFile[]
  tables: TableReport[]
  /** What was left out though no option said so. */
  skipped: Skipped[]
  /** The rows that were left out since they have been erased. */
  keptOut: number
  /** The earlier exports in the output of tables that are gone, and whether this run removed them. */
  leftovers: Leftover[]
}

interface Copied {
  update: TableUpdate
  files: StagedRows[]
}

/** Starts the transaction that removes the export in a table. Without `overwrite` there must be none. */
async function replace(table: Table, overwrite?: boolean): Promise<Transaction> {
  const manifest = table.descriptor && (await readManifest(table))
  if (manifest === 'foreign')
    throw new ExportError(
      `${table.locate(MANIFEST)} is damaged, or is not one that this release wrote. Move that folder away, or choose another output.`,
    )
  if (manifest && !overwrite) {
    const { damaged, missing } = await table.list()
    const [broken] = [...damaged.map(({ path }) => path), ...missing]
    const note = broken ? `, whose file ${table.locate(broken)} is damaged or missing` : ''
    throw new ExportError(
      `${table.locate()} already holds a finished export${note}. Pass --overwrite to replace it, or choose another output.`,
    )
  }
  const transaction = new Transaction(table)
  transaction.clear()
  return transaction
}

class SnapshotJob implements DatabaseJob {
  readonly kind = 'snapshot'
  readonly isIncremental = false
  readonly replacesAll?: boolean
  readonly folders: Folders = { ...DOTTED, pathOf: table => (this.isFlat ? '' : DOTTED.pathOf(table)) }
  takenAt?: TakenAt
  leftovers: TableView[] = []
  private readonly startedMs: number = Date.now()
  private isFlat: boolean = false

  constructor(
    private readonly choices: SnapshotChoices,
    private readonly progress: ProgressView,
  ) {
    this.replacesAll = choices.overwrite
  }

  async choose(cycle: Cycle): Promise<FoundTable[]> {
    checkChoices(cycle, this.choices)
    this.isFlat = Boolean(this.choices.flat) && cycle.found.tables.length === 1
    return cycle.found.tables
  }

  async run(cycle: Cycle, sources: FoundTable[]): Promise<void> {
    const { overwrite, prune, snapshotId } = this.choices
    const { tables } = cycle.run
    if (sources.length === 0) return cycle.warn('No table falls into this shard.')
    // the first table is the lease's home, where the next writer of any of these looks for an unfinished commit
    const transactions = await mapSettled(sources, 16, source => replace(tables.of(source)!, overwrite))
    const copies = await Transaction.runAll(transactions, async () => {
      const session = await cycle.session()
      const described = await cycle.begin(session, sources, snapshotId)
      const { id, transactions: running, takenMs } = session.mark
      const snapshot = { id: snapshotId ?? id, transactions: running, takenAt: new Date(takenMs).toISOString() }
      this.takenAt = { snapshot, walPosition: await session.walPosition() }
      const copied = await this.copyTables(cycle, session, described, transactions)
      await session.commit()
      this.leftovers = this.isFlat
        ? []
        : (await findLeftovers(cycle, new Set(described.flatMap(({ members }) => members)))).filter(
            ({ takenAt }) => takenAt,
          )
      // a table that has stopped may have no other export than one of those
      for (const { folder, format } of prune && cycle.result.failures.length === 0 ? this.leftovers : []) {
        const pruning = await replace(await tables.open(folder, format.name), true)
        pruneTable(pruning)
        transactions.push(pruning)
      }
      return copied
    })
    for (const { update, files } of copies) cycle.report(update, { rows: sumOfRows(files), files })
  }

  /** Reads one table at a time, while the last few are still being written. One in doubt keeps its earlier export. */
  private async copyTables(
    cycle: Cycle,
    session: Session,
    sources: TableInfo[],
    transactions: Transaction[],
  ): Promise<Copied[]> {
    const writing: Promise<Copied | []>[] = []
    const failures: unknown[] = []
    for (const [index, source] of sources.entries()) {
      const fail = async (error: unknown): Promise<[]> => {
        if (error instanceof DoubtError) {
          await transactions[index].reset()
          cycle.fail(source, error)
        } else {
          failures.push(aboutTable(source, error))
          session.close()
        }
        return []
      }
      await writing[index - TABLES_IN_FLIGHT]
      if (failures.length > 0) break
      await new Promise<void>(onRead => {
        writing.push(this.copyTable(cycle, session, source, transactions[index], onRead).catch(fail).finally(onRead))
      })
    }
    const copies = await Promise.all(writing)
    if (failures.length > 0) throw failures[0]
    return copies.flat()
  }

  /** `onRead` is called once the session is free for the next table. */
  private async copyTable(
    cycle: Cycle,
    session: Session,
    whole: TableInfo,
    transaction: Transaction,
    onRead: () => void,
  ): Promise<Copied> {
    const update = await cycle.prepare(session, whole)
    const { source, settings, types, log } = update
    const { schema, name } = source
    const where = conditionFor(this.choices, update)
    const by = schema ? valueFor(this.choices.partitionColumn, source) : undefined
    if (where !== undefined) await checkCondition(session, source, where)
    const plans = await planColumns(session, source, source.columns, where, types)
    const splitBy = by === undefined ? undefined : partitionColumnOf(source, columnNamed(whole, by), log)
    const chunks = await planChunks(session, source, splitBy, settings.parallelism, where)
    if (chunks.length > 1) await (await update.table.runtime.engine()).raiseThreads(LARGE_TABLE_THREADS)
    const columns = columnsOf(source, plans)
    for (const column of columns.filter(each => each.source))
      log.warn(
        `Column ${quoted(column.source!)} of ${quoted(labelOf(source))} is named ${quoted(column.name)}, since Parquet readers ignore case.`,
      )
    const query = schema ? undefined : settings.queries.find(each => each.name === name)!.sql
    update.describe(transaction, { kind: 'snapshot', time: [], partitions: [] })
    transaction.set(Key.sourceTable, { schema, name, query, where })
    transaction.set(Key.takenAt, this.takenAt)
    await transaction.evolve(columns)
    const progress = new TableProgress(update, 1, this.progress)
    const nameOf = (index: number): string => partName(this.startedMs, index)
    const copy = { plans, chunks, where, progress, nameOf, onRead: () => (progress.stop(), onRead()) }
    const files = await withErased(update, transaction, { columns }, erasures =>
      copyRows(update, transaction, { ...copy, erasures }),
    ).finally(() => progress.stop())
    return { update, files }
  }
}

/** Writes one consistent copy of tables. A try that has given up waiting has published nothing, so it starts anew. */
export async function runSnapshot(options: SnapshotOptions, log: Logger): Promise<SnapshotResult> {
  const { schema, tables, mode, where, partitionColumn, snapshotId, overwrite, prune = false, flat } = options
  const schemas = [...(options.schemas ?? []), ...(schema === undefined ? [] : [schema])]
  const settings = databaseSettings({ ...options, schemas: schemas.length > 0 ? schemas : ['public'], once: true })
  settings.queries = Object.entries(options.queries ?? {}).map(([name, sql]) => ({ name, sql }))
  const namesNoTable = schemas.length === 0 && !tables?.length
  if (namesNoTable && settings.queries.length > 0) settings.choice = undefined
  else settings.isWholeDatabase = namesNoTable
  const job = new SnapshotJob(
    { mode, where, partitionColumn, snapshotId, overwrite, prune, flat },
    options.progress ?? noProgress,
  )
  const runtime = await Runtime.open(options, PROFILE, log)
  try {
    const {
      rows,
      files,
      tables: reports,
      skipped,
      keptOut,
    } = await runOnce(new Runner(runtime, settings, job, new Status(), runtime.signal))
    const leftovers = job.leftovers.map(table => ({ path: table.locate(), pruned: prune }))
    return { rows, files, tables: reports, skipped, keptOut, leftovers, ...job.takenAt }
  } finally {
    await runtime.close()
  }
}
