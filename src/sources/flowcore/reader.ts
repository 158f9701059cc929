import { setMaxListeners } from 'node:events'
import { readFile, writeFile } from 'node:fs/promises'

import pLimit, { type LimitFunction } from 'p-limit'

import { ByteSink } from '../../common/byte-sink.js'
import { explain, quoted } from '../../common/errors.js'
import { batches, Condition, groupBy } from '../../common/tasks.js'
import { removePath, type TempFolder } from '../../common/temp-folder.js'
import { MIB } from '../../common/units.js'
import { type EventLine, MAX_LINE_BYTES, type TimeRange } from '../json/index.js'
import type { Catalog, EventType } from './catalog.js'
import { serviceUrl } from './endpoints.js'
import { ApiError, type Http } from './http.js'
import { type Page, parsePage } from './page.js'

/** Keeps a URL well under the usual limit of 8 KB. */
const TYPES_PER_REQUEST = 50
const BYTES_IN_FLIGHT = 64 * MIB
const BUFFERED_BYTES = 16 * MIB
/**
 * Pages that are read ahead go to disk only once the writer has waited this long, since they must then be parsed twice.
 */
const SPILL_AFTER_MS = 40
const READS_AHEAD = 4096
/** After this many pages in a row, a page size that was halved is doubled again. */
const PAGES_TO_RECOVER = 64

/** One time bucket of some event types of one flow type. It is read page by page, by following cursors. */
export interface BucketRead {
  types: EventType[]
  bucket: string
  /** Set for a live poll, which may cover only part of a bucket, or a bucket that does not exist yet. */
  isPoll?: boolean
  afterEventId?: string
}

export interface ReaderOptions {
  concurrency: number
  pageSize: number
  /** The most events held in memory ahead of the writer. */
  bufferSize: number
  includeSensitiveData: boolean
  range: TimeRange
}

export interface ReadOptions {
  signal: AbortSignal
  /** Awaited before each request. If it is given, requests go one at a time. */
  pace?(): Promise<void>
  /** If this is given, the rest of a bucket that Flowcore refuses is skipped, and the read goes on. */
  onRefusal?(error: ApiError): void
}

/** A page that waits for its turn, in memory or in a file. */
interface QueuedPage {
  page: Page | string
  last: boolean
}

export interface TypeBucket {
  type: EventType
  bucket: string
}

/** The reads for these buckets of event types, in bucket order. Only types of one flow type are known to work in one request. */
export function planReads(wanted: TypeBucket[]): BucketRead[] {
  return [...groupBy(wanted, ({ type, bucket }) => bucket + type.flowType)]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([, same]) =>
      batches(same, TYPES_PER_REQUEST).map(batch => ({
        types: batch.map(({ type }) => type),
        bucket: batch[0].bucket,
      })),
    )
}

/** Reads many buckets at once and hands over their events in order, with bounded memory. */
export class Reader {
  private readonly requests: LimitFunction
  private readonly pageSizes: Map<string, { size: number; streak: number }> = new Map()

  constructor(
    private readonly http: Http,
    private readonly catalog: Catalog,
    private readonly temp: TempFolder,
    private readonly options: ReaderOptions,
  ) {
    this.requests = pLimit(options.concurrency)
  }

  /** Each page's events within the time range. `last` marks the end of a read. */
  async *read(
    reads: BucketRead[],
    { signal: outer, pace, onRefusal }: ReadOptions,
  ): AsyncGenerator<{ read: BucketRead; events: EventLine[]; last: boolean }> {
    const stop = new AbortController()
    const { signal } = stop
    const changed = new Condition()
    const queues = new Map<number, (QueuedPage | undefined)[]>()
    const buffered = { bytes: 0, events: 0 }
    let next = 0
    let head = 0
    let starved = false
    const fail = (reason: unknown): void => {
      stop.abort(reason)
      changed.notify()
    }
    const forward = (): void => fail(outer.reason)
    const hasRoom = (): boolean => buffered.bytes < BUFFERED_BYTES && buffered.events < this.options.bufferSize
    const count = ({ body, events }: Page, sign: number): void => {
      buffered.bytes += sign * body.length
      buffered.events += sign * events.length
    }

    const produce = async (index: number): Promise<void> => {
      const queue: (QueuedPage | undefined)[] = []
      queues.set(index, queue)
      try {
        let cursor: string | undefined
        do {
          await pace?.()
          const page = await this.fetchPage(reads[index], cursor, signal)
          cursor = page.nextCursor
          // When memory is full, this read pauses while the writer is busy. If the writer is waiting for an earlier
          // bucket instead, the page goes to disk and the read goes on.
          await changed.until(() => signal.aborted || hasRoom() || starved || (index === head && queue.length < 2))
          const inMemory = index === head || hasRoom()
          if (inMemory) count(page, 1)
          queue.push({ page: inMemory ? page : await this.spill(page), last: cursor === undefined })
          changed.notify()
        } while (cursor !== undefined)
      } catch (error) {
        if (!onRefusal || !(error instanceof ApiError)) throw error
        onRefusal(error)
        queue.push(undefined)
        changed.notify()
      }
    }
    const work = async (): Promise<void> => {
      while (next < reads.length && !signal.aborted) {
        const index = next++
        await changed.until(() => signal.aborted || index < head + READS_AHEAD)
        await produce(index)
      }
    }

    outer.throwIfAborted()
    outer.addEventListener('abort', forward)
    setMaxListeners(0, signal)
    const workers = Array.from({ length: pace ? 1 : Math.min(this.options.concurrency, reads.length) }, () =>
      work().catch(fail),
    )
    try {
      while (head < reads.length) {
        const timeout = setTimeout(() => {
          starved = true
          changed.notify()
        }, SPILL_AFTER_MS)
        await changed.until(() => signal.aborted || Boolean(queues.get(head)?.length))
        clearTimeout(timeout)
        starved = false
        signal.throwIfAborted()
        const queue = queues.get(head)!
        const item = queue[0]
        if (item) {
          const page = typeof item.page === 'string' ? await this.unspill(item.page) : item.page
          yield { read: reads[head], events: this.options.range.filter(page.events), last: item.last }
          if (page === item.page) count(page, -1)
        }
        queue.shift()
        if (!item || item.last) queues.delete(head++)
        changed.notify()
      }
    } finally {
      outer.removeEventListener('abort', forward)
      fail(new Error('The read has ended.'))
      await Promise.all(workers)
      for (const item of [...queues.values()].flat()) if (typeof item?.page === 'string') await removePath(item.page)
    }
  }

  private async fetchPage(
    { types, bucket, afterEventId }: BucketRead,
    cursor: string | undefined,
    signal: AbortSignal,
  ): Promise<Page> {
    const { options } = this
    const { flowType } = types[0]
    const paging = this.pageSizes.get(flowType) ?? { size: options.pageSize, streak: 0 }
    this.pageSizes.set(flowType, paging)
    const step = `read bucket ${bucket} of ${quoted(flowType)}`
    let size = paging.size
    const page = await this.requests(() =>
      this.http.get({
        step,
        signal,
        url: () =>
          serviceUrl(
            'event-source',
            '/events',
            [
              ...types.flatMap(({ ids }) => ids.map((id): [string, string] => ['eventTypeId', id])),
              ['timeBucket', bucket],
              ['cursor', cursor],
              ['pageSize', (size = Math.min(size, paging.size))],
              ['afterEventId', cursor === undefined ? afterEventId : undefined],
              ['includeSensitiveData', options.includeSensitiveData ? 'true' : undefined],
            ],
            this.catalog.domain,
          ),
        parse: parsePage,
        maxBytes: () => (size === 1 ? MAX_LINE_BYTES : Math.max(BYTES_IN_FLIGHT / options.concurrency, MIB)),
        shrink: () => {
          paging.streak = 0
          paging.size = Math.min(paging.size, Math.ceil(size / 2))
          return size > 1
        },
      }),
    )
    if (cursor !== undefined && page.nextCursor === cursor)
      throw new ApiError(`Cannot ${step}: the reply repeats its cursor. Report it to Flowcore.`, 200)
    const couldDouble = page.body.length * 2 < BYTES_IN_FLIGHT / options.concurrency
    if (couldDouble && ++paging.streak % PAGES_TO_RECOVER === 0)
      paging.size = Math.min(paging.size * 2, options.pageSize)
    return page
  }

  private async spill({ body }: Page): Promise<string> {
    const path = this.temp.path()
    await writeFile(path, body.contents()).catch(error => {
      throw explain(error, 'Cannot hold events in the temporary folder')
    })
    return path
  }

  private async unspill(path: string): Promise<Page> {
    const body = new ByteSink()
    body.append(await readFile(path))
    await removePath(path)
    return parsePage(body)
  }
}
