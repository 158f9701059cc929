// Keeps every row of a database's tables, also after the database has deleted it.
import { checkChoice } from '../../../common/choices.js'
import { ExportError, listed, quoted } from '../../../common/errors.js'
import { PARTITION_CHOICES, type PartitionChoice, partitionSpan } from '../../../common/partitions.js'
import { durationMs, formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { QUERIES_AT_ONCE } from '../../../run/runtime.js'
import { labelOf, type TableName } from '../../../sources/postgres/tables.js'
import { askedColumn, isTime } from '../../../sources/postgres/time-column.js'
import { checkPurgesReplayed } from '../../../stored/purges.js'
import { autoCompact } from '../../../table/compaction.js'
import { NEW_COLUMNS, type NewColumns } from '../../../table/state/entries.js'
import { askedColumns } from '../chosen-columns.js'
import type { Cycle, DatabaseJob, Updated } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { type Folders, HIVE } from '../folders.js'
import { type ByTable, databaseSettings, unusedTables, valueFor } from '../options.js'
import { NO_COLUMNS, type SyncResult } from '../result.js'
import { type CycleOptions, isOnce, runCycles } from '../service.js'
import { SERVER_START, type TableUpdate } from '../table-update.js'
import { CHECKS, type Checks, forgetChecks, HAS_STATUSES, indexAdopted } from './archive.js'
import { checkInheritedErasures } from './inherited.js'
import { ArchivePlan } from './plan.js'
import { ArchiveUpdate } from './update.js'

/** Everything `postgres sync` can be told. Each option is the flag of the same name. */
export interface SyncOptions extends CycleOptions {
  /** Each is `COLUMN` or `TABLE=COLUMN`. */
  timestampColumns?: string[]
  allTables?: boolean
  partitionBy?: ByTable<PartitionChoice>
  newColumns?: NewColumns
  /** Merges the small files of the partitions that lie before the lookback. */
  compact?: boolean
  lookback?: string | number
  fullCheck?: string | number
}

/** The options that only an archive has, checked and with their defaults. */
interface SyncSettings extends Pick<SyncOptions, 'allTables' | 'partitionBy' | 'compact'> {
  timestampColumns: string[]
  lookbackMs: number
  fullCheckMs: number
  /** Whether a process's first cycle checks whole tables, however recently that was done. */
  startsFull: boolean
}

class SyncJob implements DatabaseJob {
  readonly kind = 'archive'
  readonly isIncremental = true
  readonly keepsRows = true
  readonly folders: Folders = HIVE
  readonly onRewritten = forgetChecks
  /** By the archive's id. The state has them too, but only as of its last commit. */
  private readonly checks: Map<string, Checks> = new Map()

  constructor(private readonly settings: SyncSettings) {}

  nameOf(table: TableName): string {
    return labelOf(table.schema === 'public' ? { ...table, schema: '' } : table)
  }

  askedTime(table: FoundTable): string | undefined {
    return askedColumn(this.settings.timestampColumns, table)
  }

  async choose(cycle: Cycle): Promise<FoundTable[]> {
    const { timestampColumns, partitionBy } = this.settings
    const { tables, leftOut } = cycle.found
    const all = [...tables, ...leftOut]
    const unused = timestampColumns.filter(entry => all.every(table => askedColumn([entry], table) === undefined))
    // a table that is renamed later takes its archive along, and with it the choice of columns, except between shards
    const isStrict = cycle.isFirst || cycle.run.settings.isSharded
    cycle.warnOfUnused(
      '--exclude, --timestamp-column, --partition-by or --column-type',
      [...unused, ...unusedTables(partitionBy, all)],
      isStrict,
    )
    const chosen = tables.filter(table => {
      const reason = this.reasonToSkip(cycle, table)
      if (reason) cycle.skip(table, reason, 'info')
      return !reason
    })
    if (chosen.length > 0) return chosen
    throw new ExportError(
      tables.length > 0
        ? `There is nothing to export, since no table has a time column: ${listed(tables.map(labelOf))}. Pass --all-tables, or name tables with --table.`
        : 'There is no table to export. Check --db-name, --schema and --exclude.',
    )
  }

  async run(cycle: Cycle, sources: FoundTable[]): Promise<void> {
    await cycle.update(
      sources.map(source => [source]),
      (update, endSnapshot) => this.update(cycle, update, endSnapshot),
      { atOnce: Math.min(cycle.run.settings.poolSize, QUERIES_AT_ONCE) },
    )
  }

  outcome({ rows, updated }: SyncResult): string {
    return formatCount(rows, 'new row') + (updated > 0 ? ` and ${formatCount(updated)} updated` : '')
  }

  /** A table without a time column is exported only if the options name it, or if this run has been exporting it. */
  private reasonToSkip({ run: { settings, tables } }: Cycle, table: FoundTable): string | undefined {
    if (table.columns.length === 0) return NO_COLUMNS
    const ofTables = settings.columns.filter(entry => entry.includes('.'))
    const isNamed =
      settings.choice!.tables?.length || askedColumns(ofTables, table) || this.askedTime(table) !== undefined
    const isWanted = this.settings.allTables || table.columns.some(isTime) || isNamed || tables.of(table)
    return isWanted ? undefined : 'it has no time column; pass --all-tables, or name it with --table in a further run'
  }

  private async update(cycle: Cycle, update: TableUpdate, endSnapshot: () => Promise<void>): Promise<Updated> {
    const { lookbackMs, fullCheckMs, startsFull, partitionBy, compact } = this.settings
    const { table, source, session, settings, log } = update
    await checkPurgesReplayed(table, session)
    await indexAdopted(table)
    await checkInheritedErasures(update)
    const plan = new ArchivePlan(update, {
      timestamp: this.askedTime(source),
      partitionBy: valueFor(partitionBy, source),
    })
    const { timestamp } = plan.timing
    const isQuick = timestamp?.leadsIndex || source.kind === 'v'
    const scans = isQuick ? '' : `${timestamp ? ' It has no index, so each' : ' Each'} cycle scans the table.`
    const by = timestamp ? quoted(timestamp.name) : 'its keys'
    cycle.run.sayOnce(log, 'info', `Exporting ${quoted(labelOf(source))} by ${by}.${scans}`)

    if (plan.hasRestarted) log.info('The server has restarted, so all rows are compared by their values.')

    const nowMs = session.mark.takenMs
    const before = this.checks.get(table.lineage?.id ?? '') ?? (startsFull ? undefined : table.position<Checks>(CHECKS))
    const isFull = !before || !update.isKnown || nowMs - before.fullMs >= fullCheckMs
    const checks = { lastMs: nowMs, fullMs: isFull ? nowMs : before.fullMs }
    // a pause longer than the lookback must not open a gap
    const fromMs = isFull ? undefined : Math.min(before.lastMs, nowMs) - lookbackMs
    const done = await new ArchiveUpdate(update, plan).run(fromMs, async (transaction, { files, rewritten }) => {
      await endSnapshot()
      transaction.setPosition(SERVER_START, session.serverStart)
      transaction.setPosition(HAS_STATUSES, true)
      if (isFull || files.length + rewritten.length > 0) transaction.setPosition(CHECKS, checks)
    })
    this.checks.set(table.lineage!.id, checks)
    const { rows, updated, files, rewritten } = done
    const more =
      rewritten.length > 0
        ? `, and rewrote ${formatCount(rewritten.length, 'file')} with ${formatCount(updated, 'updated row')}`
        : ''
    log[rows > 0 || more ? 'info' : 'debug'](
      `${table.runtime.isDry ? 'Would have exported' : 'Exported'} ${formatCount(rows, 'row')} to ${formatCount(files.length, 'file')}${more}${isFull ? ', after a full check' : ''}.`,
    )
    const isQuiet = (path: string): boolean => partitionSpan(path).end <= nowMs - lookbackMs
    await autoCompact(table, { fileBytes: settings.fileBytes, isAsked: compact, isQuiet })
    return { ...done, rewritten: rewritten.length + done.conformed }
  }
}

/** Exports new rows once, or on a schedule until `signal` aborts. */
export async function runSync(options: SyncOptions, log: Logger): Promise<SyncResult> {
  const { timestampColumns = [], allTables, partitionBy, newColumns, compact, interval = '1h' } = options
  const once = isOnce(options)
  for (const each of typeof partitionBy === 'object' ? Object.values(partitionBy) : [partitionBy])
    checkChoice(each, PARTITION_CHOICES, '--partition-by')
  checkChoice(newColumns, NEW_COLUMNS, '--new-columns')
  const settings = { ...databaseSettings({ ...options, once }), newColumns }
  const job = new SyncJob({
    ...{ timestampColumns, allTables, partitionBy, compact },
    lookbackMs: durationMs(options.lookback ?? '24h', '--lookback'),
    fullCheckMs: durationMs(options.fullCheck ?? '24h', '--full-check'),
    startsFull: !once || options.fullCheck === undefined,
  })
  return runCycles({ ...options, interval }, settings, job, log)
}
