import { OutageError } from '../../../common/errors.js'
import { AuthError } from '../../../common/http/login.js'
import type { Progress } from '../../../monitor/progress.js'
import type { Status } from '../../../monitor/status.js'
import type { EventType } from '../../../sources/flowcore/catalog.js'
import { planReads, type TypeBucket } from '../../../sources/flowcore/reader.js'
import { Source, type SourceOptions } from '../../../sources/flowcore/source.js'
import type { StreamUrl } from '../../../sources/flowcore/stream-url.js'
import { DatasetSink } from '../dataset/dataset-sink.js'
import { Tally } from '../dataset/tally.js'
import { FileSink } from '../file-sink.js'
import { throughOutages } from '../live.js'
import type { EventResult } from '../options.js'
import type { Budget, EventRun, EventTaker } from '../run.js'
import { BucketKeeper } from './bucket-keeper.js'
import { Follower } from './follower.js'

/** While Flowcore refuses requests, `/health` stays down for this long after each refusal. */
const REFUSAL_SHOWN_MS = 60_000

export interface StreamInput {
  stream: StreamUrl
  reading: SourceOptions
  lookbackMs: number
  /** Reads all settled buckets again at the start. */
  scan: boolean
  /** Patterns for the event types to leave out. */
  exclude?: string[]
}

/** One export of a stream URL. */
export interface StreamJob extends StreamInput {
  run: EventRun
  progress: Progress
}

function openSource({ stream, run, reading, exclude }: StreamJob, onFailure?: (message: string) => void): Source {
  const { temp, log } = run.runtime
  let warnedMs = 0
  const warnNowAndThen = (message: string): void => {
    if (Date.now() - warnedMs < 5000) return log.debug(message)
    warnedMs = Date.now()
    log.warn(message)
  }
  return new Source(stream, reading, {
    range: run.limits.range,
    temp,
    log,
    hasType: run.settings.inShard,
    exclude,
    onFailure: message => {
      warnNowAndThen(message)
      onFailure?.(message)
    },
  })
}

function newKeeper(
  { run, lookbackMs, progress }: StreamJob,
  source: Source,
  sink: DatasetSink,
  tally: Tally,
): BucketKeeper {
  const budget: Budget = { left: run.limits.max - tally.rows }
  let rows = tally.rows
  return new BucketKeeper(source, sink, {
    lookbackMs,
    budget,
    onPage: (taken, share) => progress.update((rows += taken), share),
  })
}

/** A stream with its event types, and their buckets in the run's range. */
export async function openBuckets(
  job: StreamJob,
): Promise<{ source: Source; types: EventType[]; buckets: TypeBucket[] }> {
  const { signal } = job.run.runtime
  const source = openSource(job)
  await source.catalog.resolve(signal)
  const types = await source.catalog.eventTypes(true, signal)
  return { source, types, buckets: await source.buckets(types, signal) }
}

/** Reads some buckets once. */
export async function passBuckets(
  { run, progress }: StreamJob,
  source: Source,
  buckets: TypeBucket[],
  sink: EventTaker,
): Promise<void> {
  const [reads, { max }, { signal }] = [planReads(buckets), run.limits, run.runtime]
  const budget: Budget = { left: max }
  let rows = 0
  let done = 0
  for await (const { events, last } of source.reader.read(reads, { signal })) {
    rows += await sink.add(events, budget)
    progress.update(rows, Math.max((done += Number(last)) / reads.length, rows / max))
    if (budget.left <= 0) break
  }
}

/** Reads a stream once, into one file or one for each event type. */
export async function streamToFiles(job: StreamJob): Promise<EventResult> {
  const { source, types, buckets } = await openBuckets(job)
  const sink = new FileSink(job.run, job.run.settings.asked, types)
  await sink.checkNames()
  await passBuckets(job, source, buckets, sink)
  return sink.finish()
}

/** Brings datasets up to date with a stream. */
export async function streamToDatasets(job: StreamJob): Promise<EventResult> {
  const {
    runtime: { signal },
    settings: { rollMs },
  } = job.run
  const source = openSource(job)
  const tally = new Tally()
  const sink = await DatasetSink.open(job.run, job.run.settings.asked, { scan: job.scan, tally })
  const follower = new Follower(source, sink, newKeeper(job, source, sink, tally), {
    rollMs,
    scan: job.scan,
    onRefusal() {},
  })
  await source.catalog.resolve(signal)
  await follower.catchUp(true, signal)
  return sink.finish()
}

/** Follows a stream until `stop` aborts. An outage of the store drops the spooled events, and starts again from the last commit. */
export async function followStream(job: StreamJob, status: Status, stop: AbortSignal): Promise<EventResult> {
  const {
    runtime: { log },
    settings: { rollMs },
  } = job.run
  const source = openSource({ ...job, reading: { ...job.reading, retries: Infinity } }, message =>
    status.failed(message),
  )
  const tally = new Tally(status)
  let refusedMs = 0
  const onRefusal = ({ message }: Error): void => {
    refusedMs = Date.now()
    log.error(message)
    status.failed(message)
  }
  status.probes.set('source', async () => {
    if (source.http.failing || Date.now() - refusedMs < REFUSAL_SHOWN_MS)
      throw new OutageError('Flowcore is unreachable.')
  })

  const attempt = async (number: number): Promise<EventResult> => {
    const sink = await DatasetSink.open(job.run, job.run.settings.asked, { isLive: true, scan: job.scan, stop, tally })
    const follower = new Follower(source, sink, newKeeper(job, source, sink, tally), {
      rollMs,
      scan: job.scan,
      status,
      onRefusal,
    })
    try {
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
  return throughOutages(job.run, status, stop, attempt)
}
