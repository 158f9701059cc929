import { UsageError } from '../../../common/errors.js'
import type { Logger } from '../../../monitor/logger.js'
import { Session } from '../../../sources/postgres/session.js'
import { checkSlotName, Slot } from '../../../sources/postgres/slot/slot.js'
import { type CycleOptions, isOnce, runCycles } from '../cycles.js'
import { postgresSettings } from '../options.js'
import type { SyncResult } from '../result.js'
import { MirrorCycles } from './cycle.js'
import type { MirrorSettings } from './mirror-table.js'

/** Everything `postgres mirror` can be told. Each option is the flag of the same name. */
export interface MirrorOptions extends Omit<CycleOptions, 'format' | 'parallelism'> {
  slot?: string
  publication?: string
  dropSlot?: boolean
}

/** `rows` are those that were read from the database. */
export type MirrorResult = Pick<SyncResult, 'rows' | 'files' | 'tables' | 'skipped'>

async function dropSlot(
  { slot, publication, signal = new AbortController().signal }: MirrorOptions,
  settings: MirrorSettings,
  log: Logger,
): Promise<MirrorResult> {
  const session = await Session.open(settings.connection, { ...settings, inUtc: true, log }, signal)
  const dropped = await new Slot(session, slot!, publication).drop().finally(() => session.close())
  log.info(dropped.length > 0 ? `Removed ${dropped.join(' and ')}.` : 'There is no such slot.')
  return { rows: 0, files: [], tables: [], skipped: [] }
}

/** Makes Delta tables equal to the database's once, or on a schedule until `signal` aborts. */
export async function runMirror(options: MirrorOptions, log: Logger): Promise<MirrorResult> {
  const {
    slot,
    publication,
    schemas,
    tables,
    exclude = [],
    columns = [],
    acceptNewSource = false,
    interval = '1m',
    dryRun,
  } = options
  if (slot !== undefined) checkSlotName(slot)
  else if (publication !== undefined || options.dropSlot)
    throw new UsageError('--publication and --drop-slot need --slot.')
  if (options.dropSlot && dryRun) throw new UsageError('--drop-slot has no dry run. Leave out one of them.')
  const settings: MirrorSettings = {
    ...postgresSettings(options),
    once: isOnce(options),
    schemas: schemas?.length ? schemas : undefined,
    tables,
    exclude,
    columns,
    timestampColumns: [],
    allTables: true,
    acceptNewSource,
    // a dry run changes nothing on the server either
    slot: dryRun ? undefined : slot,
    publication,
  }
  if (options.dropSlot) return dropSlot(options, settings, log)
  const done = await runCycles(
    { ...options, interval },
    settings,
    log,
    (runtime, status, stop) => new MirrorCycles(runtime, settings, status, stop),
  )
  return { rows: done.rows, files: done.files, tables: done.tables, skipped: done.skipped }
}
