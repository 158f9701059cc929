import { setMaxListeners } from 'node:events'

import pLimit, { type LimitFunction } from 'p-limit'

import { pause } from '../../../common/tasks.js'
import { HOUR_MS } from '../../../common/units.js'
import type { DatasetSink } from '../dataset/dataset-sink.js'
import { bucketAt, lowestIdAt } from '../../../sources/json/event-time.js'
import type { Status } from '../../../monitor/status.js'
import type { BucketKeeper } from './bucket-keeper.js'
import type { EventType } from '../../../sources/flowcore/catalog.js'
import { ApiError } from '../../../sources/flowcore/http.js'
import { planReads, type ReadOptions, type TypeBucket } from '../../../sources/flowcore/reader.js'
import type { Source } from '../../../sources/flowcore/source.js'

/** The pace below is set for this roll interval, and speeds up with a shorter one. */
const USUAL_ROLL_MS = 300_000
const IDLE_REQUESTS_PER_SECOND = 0.85
const POLL_MS_PER_REQUEST = 3000
/** How far a poll of a busy hour reaches back before the previous one. Later arrivals are found by the re-reads. */
const POLL_OVERLAP_MS = 5000
/** How long a roll waits for the poll before it. */
const ROLL_WAIT_MS = 3000
const LONGEST_ROUND_GAP_MS = 30_000
const SWEPT_PER_ROUND = 20
const ROLLS_BETWEEN_SWEEPS = 3

export interface FollowOptions {
  rollMs: number
  /** Reads all settled buckets again at the start. */
  scan: boolean
  status?: Status
  onRefusal(error: ApiError): void
}

/**
 * Brings datasets up to date with a stream and keeps them so. After the catch-up three loops run side by side:
 * polling the present hour, rolling files, and a slow round that looks for back-dated events.
 */
export class Follower {
  private types: EventType[] = []
  private polledMs: number = Date.now()
  private readonly polling: LimitFunction = pLimit(1)
  /** The event types that the last poll covered, and the hours that are too full to read whole each time. */
  private polled: Set<string> = new Set()
  private busyHours: Set<string> = new Set()
  private caughtUp: boolean = false

  constructor(
    private readonly source: Source,
    private readonly sink: DatasetSink,
    private readonly keeper: BucketKeeper,
    private readonly options: FollowOptions,
  ) {}

  /** Reads, in bucket order, everything that the datasets may lack. */
  async catchUp(mustExist: boolean, signal: AbortSignal): Promise<void> {
    this.polledMs = Date.now()
    await this.discover(mustExist, signal)
    const { unread, recent, settled } = this.keeper.sort(await this.source.buckets(this.types, signal))
    const changed = await this.keeper.changedAmong(this.options.scan ? recent.concat(settled) : recent, { signal })
    await this.keeper.take(planReads(unread.concat(changed)), { signal })
    if (!this.keeper.isFull) this.sink.markCaughtUp()
    this.caughtUp = true
  }

  /** Catches up and follows, until `stop` aborts, the time range has ended or `--max` is reached. The caller publishes the rest. */
  async follow(mustExist: boolean, stop: AbortSignal, onCaughtUp: () => void): Promise<void> {
    const ended = new AbortController()
    const { signal } = ended
    const failures: unknown[] = []
    const end = (): void => ended.abort()
    const watch = (loop: Promise<unknown>): Promise<unknown> =>
      loop
        .catch(error => {
          if (error !== signal.reason) failures.push(error)
        })
        .finally(end)
    setMaxListeners(0, signal)
    stop.addEventListener('abort', end)
    if (stop.aborted) end()
    const loops = [watch(this.rollLoop(signal))]
    await watch(
      this.catchUp(mustExist, signal).then(async () => {
        onCaughtUp()
        loops.push(watch(this.roundLoop(signal)))
        await this.pollLoop(signal)
      }),
    )
    await Promise.all(loops)
    stop.removeEventListener('abort', end)
    if (failures.length > 0) throw failures[0]
  }

  private async discover(mustExist: boolean, signal: AbortSignal): Promise<void> {
    const types = await this.source.catalog.eventTypes(mustExist, signal)
    await this.sink.prepare(types)
    this.types = types
  }

  private get requestsPerPoll(): number {
    return Math.max(planReads(this.types.map(type => ({ type, bucket: '' }))).length, 1)
  }

  private get pollGapMs(): number {
    return Math.min(this.requestsPerPoll * POLL_MS_PER_REQUEST, this.options.rollMs)
  }

  private async pollLoop(signal: AbortSignal): Promise<void> {
    const { endMs } = this.source.range
    while (!this.keeper.isFull) {
      if (Date.now() >= endMs + POLL_OVERLAP_MS) return this.polling(() => this.catchUp(false, signal))
      await pause(Math.min(Math.max(this.polledMs + this.pollGapMs - Date.now(), 0), 1000), signal)
      signal.throwIfAborted()
      // a roll polls too
      await this.polling(async () => Date.now() >= this.polledMs + this.pollGapMs && this.poll(signal))
    }
  }

  private async rollLoop(signal: AbortSignal): Promise<void> {
    const { rollMs, status } = this.options
    for (let dueMs = Date.now() + rollMs; ; dueMs = Math.max(dueMs + rollMs, Date.now())) {
      await pause(dueMs - Date.now(), signal)
      signal.throwIfAborted()
      if (this.caughtUp) {
        const poll = this.polling(async () => {
          await this.tolerant(this.discover(false, signal))
          await this.poll(signal)
        })
        // what is held does not wait for a slow or unreachable source
        const isLate = await Promise.race([poll.then(() => false), pause(ROLL_WAIT_MS, signal, false).then(() => true)])
        if (isLate) await this.sink.roll()
        await poll
      }
      const completeMs = this.polledMs
      await this.sink.roll()
      if (status && this.caughtUp) status.completeUntilMs = completeMs
    }
  }

  /** Reads every hour since the last poll, so that none is skipped at the turn of the hour or after an outage. */
  private async poll(signal: AbortSignal): Promise<void> {
    const { types, source, polled, busyHours } = this
    const startedMs = Date.now()
    const fromMs = this.polledMs - POLL_OVERLAP_MS
    const wanted: TypeBucket[] = []
    for (let ms = fromMs - (fromMs % HOUR_MS); ms <= startedMs; ms += HOUR_MS) {
      if (source.range.covers(bucketAt(ms)) !== 'none')
        wanted.push(...types.map(type => ({ type, bucket: bucketAt(ms) })))
    }
    const reads = planReads(wanted).map(read => {
      const isBusy =
        busyHours.has(read.bucket + read.types[0].ids[0]) && read.types.every(({ ids }) => polled.has(ids.join()))
      return { ...read, isPoll: true, afterEventId: isBusy ? lowestIdAt(fromMs) : undefined }
    })
    const seen = await this.keeper.take(reads, { signal, onRefusal: this.options.onRefusal })
    const busy = reads.filter(read => read.afterEventId !== undefined || seen.get(read)! >= source.pageSize)
    this.busyHours = new Set(busy.map(read => read.bucket + read.types[0].ids[0]))
    this.polled = new Set(types.map(({ ids }) => ids.join()))
    this.polledMs = startedMs
  }

  /** The wait before each request of a round: what the polls and rolls leave of the idle request rate. */
  private get requestGapMs(): number {
    const flowTypes = new Set(this.types.map(({ flowType }) => flowType)).size
    const polls = this.requestsPerPoll * POLL_MS_PER_REQUEST < USUAL_ROLL_MS ? 1000 / POLL_MS_PER_REQUEST : 0
    const rolls = ((1 + flowTypes + this.requestsPerPoll) * 1000) / USUAL_ROLL_MS
    return (
      (1000 / Math.max(IDLE_REQUESTS_PER_SECOND - polls - rolls, 0.1)) *
      Math.min(this.options.rollMs / USUAL_ROLL_MS, 1)
    )
  }

  private async roundLoop(signal: AbortSignal): Promise<void> {
    const {
      keeper,
      options: { rollMs, onRefusal },
    } = this
    for (let startedMs = Date.now(); ;) {
      await pause(startedMs + Math.min(rollMs, LONGEST_ROUND_GAP_MS) - Date.now(), signal)
      signal.throwIfAborted()
      startedMs = Date.now()
      const gapMs = this.requestGapMs
      const quick: ReadOptions = { signal, onRefusal }
      const slow = { ...quick, pace: () => pause(gapMs, signal) }
      const recent: TypeBucket[][] = []
      let oldest: (TypeBucket & { checkedMs: number })[] = []
      for (const type of this.types) {
        const buckets =
          (await this.tolerant(this.source.catalog.buckets(type, this.source.range, signal, slow.pace))) ?? []
        const needs = keeper.sort(buckets.map(bucket => ({ type, bucket })))
        await keeper.take(planReads(needs.unread), quick)
        recent.push(needs.recent)
        oldest = oldest
          .concat(needs.settled.filter(({ checkedMs }) => checkedMs < startedMs - ROLLS_BETWEEN_SWEEPS * rollMs))
          .sort((a, b) => a.checkedMs - b.checkedMs || b.bucket.localeCompare(a.bucket))
          .slice(0, SWEPT_PER_ROUND * this.types.length)
      }
      for (const read of [...planReads(recent.flat()), ...planReads(oldest).slice(0, SWEPT_PER_ROUND)]) {
        const changed = await keeper.changedAmong(
          read.types.map(type => ({ type, bucket: read.bucket })),
          slow,
        )
        await keeper.take(planReads(changed), quick)
      }
    }
  }

  /** An event type that is deleted meanwhile must not end the export of the others. */
  private async tolerant<T>(step: Promise<T>): Promise<T | undefined> {
    return step.catch(error => {
      if (!(error instanceof ApiError)) throw error
      this.options.onRefusal(error)
      return undefined
    })
  }
}
