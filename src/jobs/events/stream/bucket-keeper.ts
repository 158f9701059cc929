import { HOUR_MS } from '../../../common/units.js'
import { type BucketRead, planReads, type ReadOptions, type TypeBucket } from '../../../sources/flowcore/reader.js'
import type { Source } from '../../../sources/flowcore/source.js'
import type { EventLine, Origin } from '../../../sources/json/event-line.js'
import { bucketStartMs } from '../../../sources/json/event-time.js'
import type { DatasetSink } from '../dataset/dataset-sink.js'
import { Digest } from '../dataset/ids.js'
import type { Budget } from '../run.js'

/** Buckets by what they need. */
export interface Needs {
  /** Never read to the end. */
  unread: TypeBucket[]
  /** Within the lookback. */
  recent: TypeBucket[]
  /** The rest, with when each was last checked. */
  settled: (TypeBucket & { checkedMs: number })[]
}

export interface KeeperOptions {
  lookbackMs: number
  budget: Budget
  /** Told of each page that is added, with the share of the reads that are done. */
  onPage?(taken: number, share: number): void
}

const originOf = ({ type: { flowType, eventType }, bucket }: TypeBucket): Origin => ({ flowType, eventType, bucket })

/** The digests of one read, by event type. */
class Digests {
  private readonly byName: Map<string, Digest>

  constructor(readonly read: BucketRead) {
    this.byName = new Map(read.types.map(({ eventType }) => [eventType, new Digest()]))
  }

  add(events: EventLine[]): void {
    // an event under a name that the listing does not have still has to change some digest
    const [fallback] = this.byName.values()
    for (const event of events) (this.byName.get(event.origin.eventType) ?? fallback).add(event)
  }

  all(): (TypeBucket & { digest: string })[] {
    return this.read.types.map(type => ({
      type,
      bucket: this.read.bucket,
      digest: String(this.byName.get(type.eventType)),
    }))
  }
}

/** Keeps datasets up to date with buckets. The API has no counts, so the only way to find an added event is to read again. */
export class BucketKeeper {
  private readonly startedMs: number = Date.now()

  constructor(
    private readonly source: Source,
    private readonly sink: DatasetSink,
    private readonly options: KeeperOptions,
  ) {}

  get isFull(): boolean {
    return this.options.budget.left <= 0
  }

  sort(buckets: TypeBucket[]): Needs {
    const needs: Needs = { unread: [], recent: [], settled: [] }
    for (const each of buckets) {
      const { checkedMs, changedMs = 0, partial } = this.sink.stateOf(originOf(each)) ?? {}
      // an earlier run may have had a narrower time range
      if (checkedMs === undefined || (partial && checkedMs < this.startedMs)) needs.unread.push(each)
      else if (checkedMs <= Math.max(bucketStartMs(each.bucket) + HOUR_MS, changedMs) + this.options.lookbackMs)
        needs.recent.push(each)
      else needs.settled.push({ ...each, checkedMs })
    }
    return needs
  }

  /** Reads buckets only to compare their digests, which needs no file, and returns those that have changed. */
  async changedAmong(buckets: TypeBucket[], options: ReadOptions): Promise<TypeBucket[]> {
    const changed: TypeBucket[] = []
    const checkedMs = Date.now()
    let digests: Digests | undefined
    for await (const { read, events, last } of this.source.reader.read(planReads(buckets), options)) {
      if (digests?.read !== read) digests = new Digests(read)
      digests.add(events)
      if (!last) continue
      for (const each of digests.all()) {
        const stored = this.sink.stateOf(originOf(each))?.digest
        if (stored && each.digest.startsWith(stored)) await this.markRead(each, checkedMs)
        else changed.push(each)
      }
    }
    return changed
  }

  /** Adds the events that the datasets lack. Returns the number of events seen in each read. */
  async take(reads: BucketRead[], options: ReadOptions): Promise<Map<BucketRead, number>> {
    const { budget, onPage } = this.options
    const seen = new Map<BucketRead, number>()
    const checkedMs = Date.now()
    let digests: Digests | undefined
    for await (const { read, events, last } of this.source.reader.read(reads, options)) {
      const taken = await this.sink.add(events, budget)
      seen.set(read, (seen.get(read) ?? 0) + events.length)
      onPage?.(taken, (seen.size - Number(!last)) / reads.length)
      if (this.isFull) break
      if (read.isPoll) continue
      if (digests?.read !== read) digests = new Digests(read)
      digests.add(events)
      if (last) for (const each of digests.all()) await this.markRead(each, checkedMs)
    }
    return seen
  }

  private async markRead(each: TypeBucket & { digest: string }, checkedMs: number): Promise<void> {
    const partial = this.source.range.covers(each.bucket) !== 'all' || undefined
    await this.sink.markRead(originOf(each), { digest: each.digest, checkedMs, partial })
  }
}
