import { durationMs } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { NEW_COLUMNS, type NewColumns } from '../../../table/state/entries.js'
import { checkChoice } from '../../../common/choices.js'
import { type CycleOptions, isOnce, runCycles } from '../cycles.js'
import { type ByTable, postgresSettings } from '../options.js'
import { type CycleSettings, SyncCycles } from './cycle.js'
import { SYNC_PARTITIONS, type SyncPartition } from './layout.js'
import type { SyncResult } from '../result.js'

/** Everything `postgres sync` can be told. Each option is the flag of the same name. */
export interface SyncOptions extends CycleOptions {
  /** Each is `COLUMN` or `TABLE=COLUMN`. */
  timestampColumns?: string[]
  allTables?: boolean
  partitionBy?: ByTable<SyncPartition>
  newColumns?: NewColumns
  /** Merges the small files of the partitions that lie before the lookback. */
  compact?: boolean
  lookback?: string | number
  fullCheck?: string | number
}

/** Exports new rows once, or on a schedule until `signal` aborts. */
export async function runSync(options: SyncOptions, log: Logger): Promise<SyncResult> {
  const { schemas, tables, exclude = [], timestampColumns = [] } = options
  const { partitionBy, newColumns, allTables = false, acceptNewSource = false } = options
  const once = isOnce(options)
  for (const each of typeof partitionBy === 'object' ? Object.values(partitionBy) : [partitionBy])
    checkChoice(each, SYNC_PARTITIONS, '--partition-by')
  checkChoice(newColumns, NEW_COLUMNS, '--new-columns')
  const settings: CycleSettings = {
    ...postgresSettings(options),
    once,
    compacts: options.compact ?? false,
    schemas: schemas?.length ? schemas : undefined,
    tables,
    exclude,
    columns: options.columns ?? [],
    timestampColumns,
    allTables,
    partitionBy,
    newColumns,
    acceptNewSource,
    isSharded: options.shard !== undefined,
    lookbackMs: durationMs(options.lookback ?? '24h', '--lookback'),
    fullCheckMs: durationMs(options.fullCheck ?? '24h', '--full-check'),
    startsFull: !once || options.fullCheck === undefined,
  }
  return runCycles(
    { ...options, interval: options.interval ?? '1h' },
    settings,
    log,
    (runtime, status, stop) => new SyncCycles(runtime, settings, status, stop),
  )
}
