// Keeps tables equal to those of a database.
import { ExportError, quoted, UsageError } from '../../../common/errors.js'
import { formatBytes, formatCount, HOUR_MS, MIB } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Status } from '../../../monitor/status.js'
import type { Runtime } from '../../../run/runtime.js'
import { timelineOf } from '../../../sources/postgres/changes/definition.js'
import { checkSlotName } from '../../../sources/postgres/slot/slot.js'
import { labelOf, type TableName } from '../../../sources/postgres/tables.js'
import { needsTable } from '../../../table/formats/options.js'
import { Transaction } from '../../../table/transaction.js'
import type { Cycle, DatabaseJob } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { DOTTED, dottedName, type Folders } from '../folders.js'
import { findLeftovers, type Leftover, prune } from '../leftovers.js'
import { databaseSettings } from '../options.js'
import { NO_COLUMNS, noResult, type SyncResult } from '../result.js'
import { type CycleOptions, isOnce, runCycles } from '../service.js'
import { SlotMirror } from './by-slot.js'
import { updateMirror } from './update.js'

const RETAINED_SHARE = 10

/** Everything `postgres mirror` can be told. Each option is the flag of the same name. */
export interface MirrorOptions extends Omit<CycleOptions, 'parallelism'> {
  slot?: string
  publication?: string
  dropSlot?: boolean
  deletionVectors?: boolean
  prune?: boolean
}

/** `rows` are those that were read from the database. */
export type MirrorResult = Pick<SyncResult, 'rows' | 'files' | 'tables' | 'skipped' | 'keptOut' | 'writtenBytes'> & {
  /** The mirrors of tables that are gone. */
  leftovers: Leftover[]
}

class MirrorJob implements DatabaseJob {
  readonly kind = 'mirror'
  readonly isIncremental = true
  readonly folders: Folders = DOTTED
  readonly mendsItself = true
  readonly defaultFormat = 'delta'
  readonly defaultRetainMs: number = HOUR_MS
  /** Whether each has been removed, by its path. */
  readonly leftovers: Map<string, boolean> = new Map()
  private lastLabels?: string

  constructor(private readonly choices: { slot?: SlotMirror; deletionVectors?: boolean; prune: boolean }) {}

  async mayBeGone({ store, root }: Runtime): Promise<TableName[]> {
    return this.choices.prune ? (await store.folders(root)).flatMap(name => dottedName(name) ?? []) : []
  }

  async choose(cycle: Cycle): Promise<FoundTable[]> {
    const { tables } = cycle.found
    cycle.warnOfUnused('--exclude or --column-type', [], cycle.isFirst)
    for (const table of tables) if (table.columns.length === 0) cycle.skip(table, NO_COLUMNS)
    const chosen = tables.filter(({ columns }) => columns.length > 0)
    if (
      cycle.isFirst &&
      chosen.length === 0 &&
      !(await cycle.run.tables.all()).some(each => each.sourceTable ?? each.lineage)
    )
      throw new ExportError('There is no table to mirror. Check --db-name, --schema and --exclude.')
    return chosen
  }

  async run(cycle: Cycle, sources: FoundTable[]): Promise<void> {
    const { slot, deletionVectors } = this.choices
    const session = await cycle.session()
    const shared = { timeline: await session.lookUp(() => timelineOf(session)), deletionVectors }
    // one snapshot serves all tables, so that no row arrives before one that it refers to
    await (slot ? slot.update(cycle, sources, shared) : cycle.update([sources], update => updateMirror(update, shared)))
    await this.handleLeftovers(cycle, sources)
    this.warnOfRetained(cycle)
  }

  outcome({ rows, writtenBytes }: SyncResult, status: Status): string {
    const [live, retained] = (['live', 'retained'] as const).map(count => formatBytes(status.totalBytes(count) ?? 0))
    return `read ${formatCount(rows, 'row')} and wrote ${formatBytes(writtenBytes)}, with ${live} live and ${retained} retained,`
  }

  forget(): void {
    this.choices.slot?.forget()
  }

  private warnOfRetained(cycle: Cycle): void {
    for (const [name, { live, retained }] of cycle.run.status.bytes)
      if (retained > Math.max(live * RETAINED_SHARE, MIB))
        cycle.warn(
          `The old files of ${quoted(name)} take over ${RETAINED_SHARE} times as much space as the table. A shorter --retain, a longer --interval or --deletion-vectors takes less.`,
        )
  }

  /** Looks for the mirrors of tables that are gone whenever the chosen tables have changed, and removes them if asked to. */
  private async handleLeftovers(cycle: Cycle, sources: FoundTable[]): Promise<void> {
    const { found, run, result } = cycle
    const labels = new Set(found.tables.map(labelOf))
    if (this.lastLabels === String([...labels])) return
    // a table that has failed may have no other mirror than one of those
    const isComplete = result.failures.length === 0 && cycle.left === 0
    const exported = new Set(sources.flatMap(source => run.tables.of(source)?.lineage?.members ?? []))
    const [leftovers, pruned] = [await findLeftovers(cycle, exported), this.choices.prune && isComplete]
    for (const table of await run.tables.all()) {
      const { sourceTable: name, folder } = table
      if (!name || !run.settings.inShard(name) || labels.has(labelOf(name))) continue
      const isLeftover = leftovers.some(each => each.folder === folder)
      if (isLeftover) this.leftovers.set(table.locate(), pruned)
      if (isLeftover && pruned) {
        const opened = await run.tables.open(folder)
        await Transaction.run(opened, async each => prune(each))
        run.status.stored(labelOf(name), 0, opened)
      } else
        cycle.warn(
          `${quoted(labelOf(name))} is gone from the source, or is not chosen. ${table.locate()} stays as it is.`,
        )
    }
    if (isComplete) this.lastLabels = String([...labels])
  }
}

/** Makes Delta or Iceberg tables equal to the database's once, or on a schedule until `signal` aborts. */
export async function runMirror(options: MirrorOptions, log: Logger): Promise<MirrorResult> {
  const { slot: name, publication, interval = '1min', dryRun, signal = new AbortController().signal } = options
  if (name !== undefined) checkSlotName(name)
  else if (publication !== undefined || options.dropSlot)
    throw new UsageError('--publication and --drop-slot need --slot.')
  if (options.dropSlot && dryRun) throw new UsageError('--drop-slot has no dry run. Leave out one of them.')
  if (options.format && !needsTable(options))
    throw new UsageError('A mirror needs a format that can delete rows. Pass --format delta or --format iceberg.')
  const settings = databaseSettings({ ...options, once: isOnce(options) })
  // a dry run changes nothing on the server either
  const slot = name === undefined || dryRun ? undefined : new SlotMirror(name, publication)
  const job = new MirrorJob({ slot, deletionVectors: options.deletionVectors, prune: options.prune ?? false })
  const dropped = options.dropSlot ? await slot!.drop(settings, log, signal) : undefined
  if (dropped) log.info(dropped.length > 0 ? `Removed ${dropped.join(' and ')}.` : 'There is no such slot.')
  const { rows, files, tables, skipped, keptOut, writtenBytes } = dropped
    ? noResult()
    : await runCycles({ ...options, interval }, settings, job, log)
  const leftovers = [...job.leftovers].map(([path, pruned]) => ({ path, pruned }))
  return { rows, files, tables, skipped, keptOut, writtenBytes, leftovers }
}
