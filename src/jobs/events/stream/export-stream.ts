import pRetry from 'p-retry'

import { OutageError } from '../../../common/errors.js'
import { durationMs } from '../../../common/units.js'
import { DatasetSink, newTally, type Tally } from '../dataset/dataset-sink.js'
import { FileSink } from '../file-sink.js'
import type { EventResult } from '../options.js'
import type { Budget, EventRun } from '../run.js'
import type { TimeRange } from '../../../sources/json/time-range.js'
import type { Progress } from '../../../monitor/progress.js'
import type { Status } from '../../../monitor/status.js'
import { BucketKeeper } from './bucket-keeper.js'
import { AuthError } from '../../../sources/flowcore/credentials.js'
import { Follower } from './follower.js'
import { planReads } from '../../../sources/flowcore/reader.js'
import { Source, type SourceOptions } from '../../../sources/flowcore/source.js'
import type { StreamUrl } from '../../../sources/flowcore/stream-url.js'

/** While Flowcore refuses requests, `/health` stays down for this long after each refusal. */
const REFUSAL_SHOWN_MS = 60_000

export interface StreamOptions extends SourceOptions {
  lookback?: string | number
  scan?: boolean
}

/** One export of a stream URL. */
export interface StreamJob {
  stream: StreamUrl
  run: EventRun
  options: StreamOptions
  range: TimeRange
  max: number
  progress: Progress
}

function openSource({ stream, run, options, range }: StreamJob, onFailure?: (message: string) => void): Source {
  const { temp, log } = run.runtime
  let warnedMs = 0
  const warnNowAndThen = (message: string): void => {
    if (Date.now() - warnedMs < 5000) return log.debug(message)
    warnedMs = Date.now()
    log.warn(message)
  }
  return new Source(stream, options, {
    range,
    temp,
    log,
    inShard: run.settings.inShard,
    onFailure: message => {
      warnNowAndThen(message)
      onFailure?.(message)
    },
  })
}

function newKeeper(
  { options, max, progress }: StreamJob,
  source: Source,
  sink: DatasetSink,
  tally: Tally,
): BucketKeeper {
  const budget: Budget = { left: max - tally.rows }
  let rows = tally.rows
  const lookbackMs = durationMs(options.lookback ?? '3h', '--lookback')
  return new BucketKeeper(source, sink, {
    lookbackMs,
    budget,
    onPage: (taken, share) => progress.update((rows += taken), share),
  })
}

/** Reads a stream once, into one file or one for each event type. */
export async function streamToFiles(job: StreamJob): Promise<EventResult> {
  const { signal } = job.run.runtime
  const source = openSource(job)
  await source.catalog.resolve(signal)
  const types = await source.catalog.eventTypes(true, signal)
  const reads = planReads(await source.buckets(types, signal))
  const sink = new FileSink(job.run, types)
  const budget: Budget = { left: job.max }
  let rows = 0
  let done = 0
  for await (const { events, last } of source.reader.read(reads, { signal })) {
    rows += await sink.add(events, budget)
    job.progress.update(rows, Math.max((done += Number(last)) / reads.length, rows / job.max))
    if (budget.left <= 0) break
  }
  return sink.finish()
}

/** Brings datasets up to date with a stream. */
export async function streamToDatasets(job: StreamJob): Promise<EventResult> {
  const {
    runtime: { signal },
    settings: { rollMs },
  } = job.run
  const source = openSource(job)
  const tally = newTally()
  const sink = new DatasetSink(job.run, { source: job.stream.canonical, isLive: false }, tally)
  const follower = new Follower(source, sink, newKeeper(job, source, sink, tally), {
    rollMs,
    scan: job.options.scan ?? false,
    onRefusal() {},
  })
  await sink.prepare([])
  await source.catalog.resolve(signal)
  await follower.catchUp(true, signal)
  return sink.finish()
}

/** Follows a stream until `stop` aborts. An outage of the store drops the spooled events, and starts again from the last commit. */
export async function followStream(job: StreamJob, status: Status, stop: AbortSignal): Promise<EventResult> {
  const {
    runtime: { store, root, log },
    settings: { rollMs },
  } = job.run
  const source = openSource({ ...job, options: { ...job.options, retries: Infinity } }, message =>
    status.failed(message),
  )
  const tally = newTally(status)
  let refusedMs = 0
  const report = ({ message }: Error): void => {
    log.error(message)
    status.failed(message)
  }
  const onRefusal = (error: Error): void => {
    refusedMs = Date.now()
    report(error)
  }
  status.probes.set('store', () => store.probe(root))
  status.probes.set('source', async () => {
    if (source.http.failing || Date.now() - refusedMs < REFUSAL_SHOWN_MS)
      throw new OutageError('Flowcore is unreachable.')
  })

  const attempt = async (number: number): Promise<EventResult> => {
    const sink = new DatasetSink(job.run, { source: job.stream.canonical, isLive: true, stop }, tally)
    const follower = new Follower(source, sink, newKeeper(job, source, sink, tally), {
      rollMs,
      scan: job.options.scan ?? false,
      status,
      onRefusal,
    })
    try {
      await sink.prepare([])
      await source.catalog.resolve(stop).catch(error => stop.aborted || Promise.reject(error))
      await follower.follow(number === 1, stop, () => {
        job.progress.stop()
        log.info('Caught up. Following new events.')
      })
      return await sink.finish()
    } catch (error) {
      if (error instanceof AuthError) await sink.roll()
      throw error
    } finally {
      await sink.discard()
    }
  }
  return pRetry(attempt, {
    retries: Infinity,
    minTimeout: 500,
    maxTimeout: 5000,
    shouldRetry: ({ error }) => {
      const retry = error instanceof OutageError && !stop.aborted
      if (retry) report(error)
      return retry
    },
  })
}
