import { mapSettled } from '../../common/tasks.js'
import type { TempFolder } from '../../common/temp-folder.js'
import { DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS } from '../../common/http/retry.js'
import { durationMs } from '../../common/units.js'
import type { TimeRange } from '../json/index.js'
import type { Logger } from '../../monitor/logger.js'
import { Catalog, type EventType } from './catalog.js'
import { findLogin, type TokenSource } from './credentials.js'
import { Http } from './http.js'
import { Reader, type TypeBucket } from './reader.js'
import type { StreamUrl } from './stream-url.js'

/** How a stream is read from Flowcore. Each option is the flag of the same name. */
export interface SourceOptions {
  includeSensitiveData?: boolean
  pageSize?: number
  concurrency?: number
  bufferSize?: number
  retries?: number
  requestTimeout?: string | number
  /** Where a token comes from when the environment has no credentials. */
  login?: TokenSource
}

export interface SourceContext {
  range: TimeRange
  hasType(label: string): boolean
  exclude?: string[]
  temp: TempFolder
  log: Logger
  onFailure(message: string): void
}

/** One stream on the platform. */
export class Source {
  readonly http: Http
  readonly catalog: Catalog
  readonly reader: Reader
  readonly range: TimeRange
  readonly pageSize: number
  private readonly concurrency: number

  constructor(
    stream: StreamUrl,
    options: SourceOptions,
    { range, hasType, exclude, temp, log, onFailure }: SourceContext,
  ) {
    const {
      includeSensitiveData = false,
      pageSize = 1000,
      concurrency = 16,
      bufferSize = Infinity,
      retries = DEFAULT_RETRIES,
    } = options
    const timeoutMs = durationMs(options.requestTimeout ?? DEFAULT_TIMEOUT_MS, '--request-timeout', 1)
    this.range = range
    this.pageSize = pageSize
    this.concurrency = concurrency
    this.http = new Http(findLogin(options.login), { retries, timeoutMs, onFailure })
    this.catalog = new Catalog(this.http, stream, { concurrency, includeSensitiveData, hasType, exclude }, log)
    this.reader = new Reader(this.http, this.catalog, temp, {
      concurrency,
      pageSize,
      bufferSize,
      includeSensitiveData,
      range,
    })
  }

  /** Every bucket of these event types that touches the time range. */
  async buckets(types: EventType[], signal: AbortSignal): Promise<TypeBucket[]> {
    const lists = await mapSettled(types, this.concurrency, type => this.catalog.buckets(type, this.range, signal))
    return lists.flatMap((buckets, index) => buckets.map(bucket => ({ type: types[index], bucket })))
  }
}
