// Keeps tables equal to those of a database.
import { ExportError, listed, OutageError, quoted, UsageError } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { timelineOf } from '../../../sources/postgres/changes/definition.js'
import { originOf } from '../../../sources/postgres/database-id.js'
import type { Access } from '../../../sources/postgres/options.js'
import { Session } from '../../../sources/postgres/session.js'
import { checkSlotName, Slot } from '../../../sources/postgres/slot/slot.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { joinKey } from '../../../store/store.js'
import { openTable } from '../../../table/open.js'
import type { Table } from '../../../table/table.js'
import type { Cycle, DatabaseJob } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { DOTTED, type Folders } from '../folders.js'
import { databaseSettings } from '../options.js'
import { NO_COLUMNS, type SyncResult } from '../result.js'
import { type CycleOptions, isOnce, runCycles } from '../service.js'
import { SlotFollower } from './slot-follower.js'
import { updateMirror } from './update.js'

const SLOTS_FOLDER = '_slots'

/** Everything `postgres mirror` can be told. Each option is the flag of the same name. */
export interface MirrorOptions extends Omit<CycleOptions, 'format' | 'parallelism'> {
  slot?: string
  publication?: string
  dropSlot?: boolean
}

/** `rows` are those that were read from the database. */
export type MirrorResult = Pick<SyncResult, 'rows' | 'files' | 'tables' | 'skipped' | 'keptOut'>

interface SlotChoice {
  name: string
  publication?: string
}

class MirrorJob implements DatabaseJob {
  readonly kind = 'mirror'
  readonly isIncremental = true
  readonly folders: Folders = DOTTED
  private slotState?: Table
  private lastLabels?: string

  constructor(private readonly slot?: SlotChoice) {}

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
    await this.warnOfGone(cycle)
    const session = await cycle.session()
    const timeline = await session.lookUp(() => timelineOf(session))
    const followed = this.slot ? await this.follow(cycle, this.slot, sources, timeline) : []
    const compared = sources.filter(source => !followed.includes(source))
    await cycle.update(
      compared.map(source => [source]),
      update => updateMirror(update, timeline),
    )
  }

  outcome({ rows }: SyncResult): string {
    return `read ${formatCount(rows, 'row')}`
  }

  forget(): void {
    this.slotState = undefined
  }

  private async warnOfGone(cycle: Cycle): Promise<void> {
    const labels = cycle.found.tables.map(labelOf)
    for (const table of this.lastLabels === String(labels) ? [] : await cycle.run.tables.all()) {
      const { sourceTable: name } = table
      if (name && cycle.run.settings.inShard(name) && !labels.includes(labelOf(name)))
        cycle.warn(
          `${quoted(labelOf(name))} is gone from the source, or is not chosen. ${table.locate()} stays as it is.`,
        )
    }
    this.lastLabels = String(labels)
  }

  /** Brings up to date the tables that the slot can follow, and returns them. */
  private async follow(
    cycle: Cycle,
    choice: SlotChoice,
    sources: FoundTable[],
    timeline: string,
  ): Promise<SourceTable[]> {
    const { log, result, run } = cycle
    const { runtime } = run
    const control = await cycle.connect()
    try {
      const slot = new Slot(control, choice.name, choice.publication)
      this.slotState ??= await openTable(runtime, joinKey(runtime.root, SLOTS_FOLDER, choice.name), {})
      const follower = new SlotFollower(slot, this.slotState, `${originOf(cycle.found.database)} ${timeline}`, log)
      const followed = await follower.prepare(await cycle.session(), sources)
      const compared = sources.filter(source => !followed.includes(source)).map(labelOf)
      const them = compared.length > 1 ? 'them' : 'it'
      if (compared.length > 0)
        run.sayOnce(log, 'info', `The slot cannot follow ${listed(compared)}, so each cycle compares ${them}.`)
      await cycle.update(
        [followed],
        update =>
          updateMirror(update, timeline, follower.keysOf(update.source)).then(
            done => (follower.finished(update.source), done),
          ),
        { onSnapshot: (session, described) => follower.read(session, described) },
      )
      // after an outage or a stop the slot stays where it is, so that the next cycle can use it and need not compare
      const isCutShort =
        cycle.left > 0 || runtime.signal.aborted || result.failures.some(error => error instanceof OutageError)
      if (!isCutShort) await follower.confirm()
      run.status.heldWalBytes = (await slot.state())?.heldBytes
      return followed
    } finally {
      control.close()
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
  if (options.dropSlot)
    return dropSlot(slot!, settings, log, signal).then(() => ({
      rows: 0,
      files: [],
      tables: [],
      skipped: [],
      keptOut: 0,
    }))
  const { rows, files, tables, skipped, keptOut } = await runCycles(
    { ...options, interval },
    settings,
    new MirrorJob(slot),
    log,
  )
  return { rows, files, tables, skipped, keptOut }
}
