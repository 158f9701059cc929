import { setMaxListeners } from 'node:events'

import { explain, ExportError, LeaseError, OutageError } from '../../common/errors.js'
import { pause } from '../../common/tasks.js'
import { durationMs, formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { type MonitorOptions, withMonitor } from '../../monitor/monitor.js'
import type { Status } from '../../monitor/status.js'
import { LISTED_FILES, Output, type WrittenFile } from '../../parquet/output.js'
import { checkAccess } from '../../store/open.js'
import { Connection } from '../../sources/postgres/connection.js'
import { type PostgresOptions, postgresSettings } from '../postgres-options.js'
import { type CycleSettings, Cycles } from './cycle.js'
import { parseSchedule } from './schedule.js'

/** A cycle that met an outage is tried again after this long, whatever the schedule. */
const RETRY_MS = 5000
/** The share of the shutdown timeout in which the current files may be finished. The rest is for clearing up. */
const FINISHING_SHARE = 0.8

/** Everything `postgres sync` can be told. Each option is the flag of the same name. */
export interface SyncOptions extends PostgresOptions, MonitorOptions {
  interval?: string | number
  once?: boolean
  schemas?: string[]
  exclude?: string[]
  /** Each is `COLUMN` or `TABLE=COLUMN`. */
  timestampColumns?: string[]
  lookback?: string | number
  fullCheck?: string | number
  /** How long to go on once `signal` has aborted. */
  shutdownTimeout?: string | number
}

export interface SyncResult {
  rows: number
  files: WrittenFile[]
}

async function runOnce(cycles: Cycles): Promise<SyncResult> {
  const { rows, files, failures } = await cycles.run()
  if (failures.length === 0) return { rows, files }
  throw new ExportError(
    `${formatCount(failures.length, 'table')} failed; any others are up to date. ${failures[0].message}`,
  )
}

async function runScheduled(
  cycles: Cycles,
  nextMs: (lastStartMs: number) => number,
  status: Status,
  log: Logger,
  stop: AbortSignal,
): Promise<SyncResult> {
  const total: SyncResult = { rows: 0, files: [] }
  for (let isFirst = true; !stop.aborted;) {
    const startedMs = Date.now()
    let failures: ExportError[]
    try {
      const result = await cycles.run()
      failures = result.failures
      total.rows += result.rows
      total.files = total.files.concat(result.files).slice(-LISTED_FILES)
      isFirst = false
    } catch (error) {
      if (stop.aborted) break
      // at the start, a wrong password or name is a mistake to correct, not something to wait out
      if (error instanceof LeaseError || (isFirst && !(error instanceof OutageError))) throw error
      failures = [explain(error)]
      log.error(failures[0].message)
      status.failed(failures[0].message)
    }
    const dueMs = nextMs(startedMs) - Date.now()
    await pause(failures.some(error => error instanceof OutageError) ? Math.min(dueMs, RETRY_MS) : dueMs, stop)
  }
  return total
}

/** Exports new rows once, or on a schedule until `signal` aborts. */
export async function runSync(options: SyncOptions, log: Logger): Promise<SyncResult> {
  const {
    once = false,
    schemas,
    tables,
    exclude = [],
    timestampColumns = [],
    signal: stop = new AbortController().signal,
  } = options
  const settings: CycleSettings = {
    ...postgresSettings(options),
    schemas: schemas?.length ? schemas : undefined,
    tables,
    exclude,
    timestampColumns,
    lookbackMs: durationMs(options.lookback ?? '24h', '--lookback'),
    fullCheckMs: durationMs(options.fullCheck ?? '24h', '--full-check'),
    startsFull: !once || options.fullCheck === undefined,
  }
  const schedule = parseSchedule(options.interval ?? '1h')
  const graceMs = durationMs(options.shutdownTimeout ?? '30s', '--shutdown-timeout') * FINISHING_SHARE
  const abandon = new AbortController()
  const onStop = (): void => void pause(graceMs, abandon.signal, false).then(() => abandon.abort(stop.reason))
  setMaxListeners(0, abandon.signal)
  const output = await Output.open({ ...options, signal: abandon.signal }, 'sync', log)
  stop.addEventListener('abort', onStop)
  try {
    output.warmUp()
    await checkAccess(output.store, output.root)
    return await withMonitor(once ? {} : options, log, async status => {
      const cycles = new Cycles(output, settings, status, stop)
      status.probes.set('store', () => output.store.probe(output.root))
      status.probes.set('source', async () => {
        const connection = await Connection.open(settings.connection, abandon.signal)
        await connection.run(['BEGIN READ ONLY', 'COMMIT']).finally(() => connection.close())
      })
      return once ? runOnce(cycles) : runScheduled(cycles, schedule, status, log, stop)
    })
  } finally {
    stop.removeEventListener('abort', onStop)
    abandon.abort(new ExportError('The export has ended.'))
    await output.close()
  }
}
