// Runs a job's cycles once or on a schedule, with its monitor and its shutdown.
import { explain, ExportError, LeaseError, OutageError } from '../../common/errors.js'
import { pause, THREADS, withGracePeriod } from '../../common/tasks.js'
import { durationMs, formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { type MonitorOptions, withMonitor } from '../../monitor/monitor.js'
import { Runtime, type WriteProfile } from '../../run/runtime.js'
import { Connection } from '../../sources/postgres/connection.js'
import { announceRetry, TRIES, WaitError } from '../../sources/postgres/waits.js'
import type { DatabaseJob } from './cycle.js'
import type { DatabaseSettings, PostgresOptions } from './options.js'
import { addResult, noResult, type SyncResult } from './result.js'
import { Runner } from './runner.js'
import { parseSchedule } from './schedule.js'

const PROFILE: WriteProfile = { ordered: false, threads: THREADS, compression: 'snappy' }
/** A cycle that met an outage is tried again after this long, whatever the schedule. */
const RETRY_MS = 5000
/** The share of the shutdown timeout in which the current files may be finished. The rest is for clearing up. */
const FINISHING_SHARE = 0.8

/** What `postgres sync` and `postgres mirror` can both be told. Each option is the flag of the same name. */
export interface CycleOptions extends PostgresOptions, MonitorOptions {
  interval?: string | number
  once?: boolean
  schemas?: string[]
  acceptNewSource?: boolean
  /** How long to go on once `signal` has aborted. */
  shutdownTimeout?: string | number
}

export const isOnce = ({ once, dryRun }: CycleOptions): boolean => Boolean(once || dryRun)

/** Runs one cycle, and another while a table has been given up waiting for. */
export async function runOnce(runner: Runner): Promise<SyncResult> {
  const { runtime, settings, stop } = runner
  const total = noResult()
  for (let tries = 1; ; tries++) {
    const mayRetry = (error: unknown): error is WaitError =>
      error instanceof WaitError && tries < TRIES && !stop.aborted
    const { failures, ...result } = await runner.runCycle().catch(error => {
      if (!mayRetry(error)) throw error
      return { ...noResult(), failures: [error] }
    })
    addResult(total, result)
    if (failures.length === 0) return total
    const waited = failures.find(mayRetry)
    if (waited) await pause(announceRetry(waited, tries, settings.timeoutMs, runtime.log), stop)
    if (waited) runtime.signal.throwIfAborted()
    if (waited && !stop.aborted) continue
    const outcome = stop.aborted
      ? 'The run was stopped, so run it again.'
      : `${formatCount(failures.length, 'table')} failed; any others are up to date.`
    throw new ExportError(`${outcome} ${failures[0].message}`)
  }
}

async function runScheduled(runner: Runner, nextMs: (lastStartMs: number) => number): Promise<SyncResult> {
  const { status, stop } = runner
  const { log, lease } = runner.runtime
  const total = noResult()
  let resting = new AbortController()
  const wake = (): void => resting.abort()
  lease.onYieldRequest = wake
  stop.addEventListener('abort', wake, { once: true })
  for (let isFirst = true; !stop.aborted;) {
    const startedMs = Date.now()
    let failures: ExportError[]
    try {
      const result = await runner.runCycle()
      failures = result.failures
      addResult(total, result)
      isFirst = false
    } catch (error) {
      if (stop.aborted) break
      // at the start, a wrong password or name is a mistake to correct, not something to wait out
      if (error instanceof LeaseError || (isFirst && !(error instanceof OutageError))) throw error
      failures = [explain(error)]
      log.error(failures[0].message)
      status.failed(failures[0].message)
    }
    const retryMs = failures.some(error => error instanceof OutageError) ? Date.now() + RETRY_MS : Infinity
    const dueMs = Math.min(nextMs(startedMs), retryMs)
    do {
      resting = new AbortController()
      if (!lease.mustYield && !stop.aborted) await pause(dueMs - Date.now(), resting.signal)
      if (lease.mustYield && !stop.aborted)
        await lease
          .yieldToMaintenance(stop)
          .finally(() => runner.forget())
          .catch(error => stop.aborted || log.error(explain(error).message))
    } while (Date.now() < dueMs && !stop.aborted)
  }
  return total
}

/** Runs one cycle, or cycles on a schedule until `signal` aborts. */
export async function runCycles(
  options: CycleOptions & { interval: string | number },
  settings: DatabaseSettings,
  job: DatabaseJob,
  log: Logger,
): Promise<SyncResult> {
  const { signal: stop = new AbortController().signal } = options
  const { once } = settings
  const schedule = parseSchedule(options.interval)
  const graceMs = durationMs(options.shutdownTimeout ?? '30s', '--shutdown-timeout') * FINISHING_SHARE
  let opened: Runtime | undefined
  const cycleUntil = async (signal: AbortSignal): Promise<SyncResult> => {
    const runtime = (opened = await Runtime.open({ ...options, signal }, PROFILE, log))
    return withMonitor(once ? {} : options, log, async status => {
      const runner = new Runner(runtime, settings, job, status, stop)
      status.probes.set('store', () => runtime.store.probe(runtime.root))
      status.probes.set('source', async () => {
        const connection = await Connection.open(settings.connection, signal)
        await connection.ping().finally(() => connection.close())
      })
      return once ? runOnce(runner) : runScheduled(runner, schedule)
    })
  }
  // whatever still runs is abandoned before the runtime closes
  return withGracePeriod(stop, () => graceMs, cycleUntil).finally(() => opened?.close())
}
