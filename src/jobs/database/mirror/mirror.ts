// Keeps tables equal to those of a database.
import { ExportError, listed, OutageError, quoted, UsageError } from '../../../common/errors.js'
import { formatBytes, formatCount, HOUR_MS, MIB } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Status } from '../../../monitor/status.js'
import { timelineOf } from '../../../sources/postgres/changes/definition.js'
import { originOf } from '../../../sources/postgres/database-id.js'
import type { Access } from '../../../sources/postgres/options.js'
import { Session } from '../../../sources/postgres/session.js'
import { checkSlotName, Slot } from '../../../sources/postgres/slot/slot.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { joinKey } from '../../../store/store.js'
import { openTable } from '../../../table/open.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { Cycle, DatabaseJob } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { DOTTED, type Folders } from '../folders.js'
import { findLeftovers, type Leftover, prune } from '../leftovers.js'
import { databaseSettings } from '../options.js'
import { NO_COLUMNS, noResult, type SyncResult } from '../result.js'
import { type CycleOptions, isOnce, runCycles } from '../service.js'
import { SlotFollower } from './slot-follower.js'
import { type MirrorCycle, updateMirror } from './update.js'

const SLOTS_FOLDER = '_slots'
const RETAINED_SHARE = 10

/** Everything `postgres mirror` can be told. Each option is the flag of the same name. */
export interface MirrorOptions extends Omit<CycleOptions, 'format' | 'parallelism'> {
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

interface SlotChoice {
  name: string
  publication?: string
}

class MirrorJob implements DatabaseJob {
  readonly kind = 'mirror'
  readonly isIncremental = true
  readonly folders: Folders = DOTTED
  readonly mendsItself = true
  readonly defaultRetainMs: number = HOUR_MS
  /** Whether each has been removed, by its path. */
  readonly leftovers: Map<string, boolean> = new Map()
  private slotState?: Table
  private lastLabels?: string

  constructor(private readonly choices: { slot?: SlotChoice; deletionVectors: boolean; prune: boolean }) {}

  async choose(cycle: Cycle): Promise<FoundTable[]> {
    const { tables } = cycle.found
    cycle.warnOfUnused('--exclude or --column-type', [], cycle.isFirst)
    for (const table of tables) if (table.columns.length === 0) cycle.skip(table, NO_COLUMNS)
    const chosen = tables.filter(({ columns }) => columns.length > 0)
    if (cycle.isFirst && chosen.length === 0 && !(await cycle.run.tables.all()).some(each => each.sourceTable))
      throw new ExportError('There is no table to mirror. Check --db-name, --schema and --exclude.')
    return chosen
  }

  async run(cycle: Cycle, sources: FoundTable[]): Promise<void> {
    const { slot, deletionVectors } = this.choices
    const session = await cycle.session()
    const shared = { timeline: await session.lookUp(() => timelineOf(session)), deletionVectors }
    // one snapshot serves all tables, so that no row arrives before one that it refers to
    await (slot
      ? this.follow(cycle, slot, sources, shared)
      : cycle.update([sources], update => updateMirror(update, shared)))
    await this.handleLeftovers(cycle, sources)
    this.warnOfRetained(cycle)
  }

  outcome({ rows, writtenBytes }: SyncResult, status: Status): string {
    const [live, retained] = (['live', 'retained'] as const).map(count => formatBytes(status.totalBytes(count) ?? 0))
    return `read ${formatCount(rows, 'row')} and wrote ${formatBytes(writtenBytes)}, with ${live} live and ${retained} retained,`
  }

  forget(): void {
    this.slotState = undefined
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
      if (isLeftover && pruned) await Transaction.run(await run.tables.open(folder), async each => prune(each))
      else
        cycle.warn(
          `${quoted(labelOf(name))} is gone from the source, or is not chosen. ${table.locate()} stays as it is.`,
        )
    }
    if (isComplete) this.lastLabels = String([...labels])
  }

  /** Brings the tables up to date, by the keys that the slot has for those that it can follow. */
  private async follow(cycle: Cycle, choice: SlotChoice, sources: FoundTable[], shared: MirrorCycle): Promise<void> {
    const { log, result, run } = cycle
    const { runtime } = run
    const control = await cycle.connect()
    const slot = new Slot(control, choice.name, choice.publication)
    try {
      this.slotState ??= await openTable(runtime, joinKey(runtime.root, SLOTS_FOLDER, choice.name), {})
      const follower = new SlotFollower(
        slot,
        this.slotState,
        `${originOf(cycle.found.database)} ${shared.timeline}`,
        log,
      )
      const followed = new Set(await follower.prepare(await cycle.session(), sources))
      const compared = sources.filter(source => !followed.has(source)).map(labelOf)
      const them = compared.length > 1 ? 'them' : 'it'
      if (compared.length > 0)
        run.sayOnce(log, 'info', `The slot cannot follow ${listed(compared)}, so each cycle compares ${them}.`)
      await cycle.update(
        [sources],
        async update => {
          const done = await updateMirror(update, { ...shared, keys: follower.keysOf(update.source, update.table) })
          follower.finished(update.source, update.table)
          return done
        },
        { onSnapshot: (session, described) => follower.read(session, described) },
      )
      // after an outage or a stop the slot stays where it is, so that the next cycle can use it and need not compare
      const isCutShort =
        cycle.left > 0 || runtime.signal.aborted || result.failures.some(error => error instanceof OutageError)
      if (!isCutShort) await follower.confirm()
      run.status.heldWalBytes = (await slot.state())?.heldBytes
    } finally {
      control.close()
      const hasStarted = result.tables.length > 0 || (sources.length === 0 && result.failures.length === 0)
      if (!hasStarted && (slot.created.slot || slot.created.publication))
        await this.abandon(cycle, choice, slot.created)
    }
  }

  /** A slot that nobody reads would keep the server's log for good. */
  private async abandon(cycle: Cycle, { name, publication }: SlotChoice, created: Slot['created']): Promise<void> {
    try {
      const { connection, ...options } = cycle.run.settings
      const session = await Session.open(
        connection,
        { ...options, inUtc: true, log: cycle.log },
        new AbortController().signal,
      )
      await new Slot(session, name, publication).drop(created).finally(() => session.close())
    } catch {
      cycle.log.warn(`The slot ${quoted(name)} keeps the server's log. Run again, or remove it with --drop-slot.`)
    }
  }
}

async function dropSlot(
  { name, publication }: SlotChoice,
  access: Access,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const session = await Session.open(access.connection, { ...access, inUtc: true, log }, signal)
  const dropped = await new Slot(session, name, publication).drop().finally(() => session.close())
  log.info(dropped.length > 0 ? `Removed ${dropped.join(' and ')}.` : 'There is no such slot.')
}

/** Makes Delta tables equal to the database's once, or on a schedule until `signal` aborts. */
export async function runMirror(options: MirrorOptions, log: Logger): Promise<MirrorResult> {
  const { slot: name, publication, interval = '1m', dryRun, signal = new AbortController().signal } = options
  if (name !== undefined) checkSlotName(name)
  else if (publication !== undefined || options.dropSlot)
    throw new UsageError('--publication and --drop-slot need --slot.')
  if (options.dropSlot && dryRun) throw new UsageError('--drop-slot has no dry run. Leave out one of them.')
  const settings = databaseSettings({ ...options, format: 'delta', once: isOnce(options) })
  // a dry run changes nothing on the server either
  const slot = name === undefined || dryRun ? undefined : { name, publication }
  const job = new MirrorJob({ slot, deletionVectors: options.deletionVectors ?? false, prune: options.prune ?? false })
  const { rows, files, tables, skipped, keptOut, writtenBytes } = await (options.dropSlot
    ? dropSlot(slot!, settings, log, signal).then(noResult)
    : runCycles({ ...options, interval }, settings, job, log))
  const leftovers = [...job.leftovers].map(([path, pruned]) => ({ path, pruned }))
  return { rows, files, tables, skipped, keptOut, writtenBytes, leftovers }
}
