import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError, listed, quoted, UsageError } from '../../common/errors.js'
import { groupBy, mapSettled } from '../../common/tasks.js'
import { HOUR_MS } from '../../common/units.js'
import { bucketAt, bucketStartMs, type TimeRange, typeLabel, type TypeName } from '../json/index.js'
import type { Logger } from '../../monitor/logger.js'
import { isPattern } from '../../schema/name-patterns.js'
import { serviceUrl } from './endpoints.js'
import { ApiError, type Http } from './http.js'
import { BUCKET_PAGE, type BucketPage, type ReplySchema, type Resource, RESOURCES, TENANT } from './replies.js'
import { isExcludedType, matchesPattern, type StreamUrl } from './stream-url.js'

/** An event type of the stream. Names are not unique in a data core, so one name can have several ids. */
export interface EventType extends TypeName {
  ids: string[]
  /** Whether it has fields that hold fake values, unless the real ones are asked for. */
  isMasked?: boolean
}

export interface CatalogOptions {
  concurrency: number
  includeSensitiveData: boolean
  hasType(label: string): boolean
  /** Patterns for the event types to leave out. */
  exclude?: string[]
}

const namesOf = (resources: Resource[]): string => listed([...new Set(resources.map(({ name }) => name))].sort())

/** What a stream URL names on the platform: its data core, event types and their buckets. */
export class Catalog {
  /** The domain that serves a dedicated tenant's events. */
  domain?: string
  private dataCores: Resource[] = []
  private readonly warned: Set<string> = new Set()

  constructor(
    private readonly http: Http,
    private readonly stream: StreamUrl,
    private readonly options: CatalogOptions,
    private readonly log: Logger,
  ) {}

  /** Finds the tenant and the data core. */
  async resolve(signal: AbortSignal): Promise<void> {
    const { tenant, dataCore } = this.stream
    const instanceUrl = serviceUrl('tenant', `/tenants/by-name/${encodeURIComponent(tenant)}/instance`)
    const found = await this.json('look up the tenant', TENANT, instanceUrl, signal)
    if (!found) throw new ExportError(`Flowcore has no tenant ${quoted(tenant)}. Check the first name in the URL.`)
    this.domain = (found.isDedicated && found.instance?.domain) || undefined
    if (found.isDedicated && !this.domain)
      throw new ExportError(`The dedicated tenant ${quoted(tenant)} has no instance yet. Wait until it is running.`)
    const list = async (name?: string): Promise<Resource[]> =>
      (await this.json(
        'list the data cores',
        RESOURCES,
        serviceUrl('data-core-2', '/data-cores', [
          ['tenant', tenant],
          ['name', name],
        ]),
        signal,
      )) ?? []
    this.dataCores = (await list(dataCore)).filter(({ name }) => name === dataCore)
    if (this.dataCores.length === 0) {
      throw new ExportError(
        `The tenant ${quoted(tenant)} has no data core ${quoted(dataCore)}. It has: ${namesOf(await list().catch(() => []))}.`,
      )
    }
  }

  /** The stream's event types in this shard. With `mustExist`, a name in the URL that matches nothing is an error. */
  async eventTypes(mustExist: boolean, signal: AbortSignal): Promise<EventType[]> {
    const { stream, options } = this
    const allFlows = (await this.children(this.dataCores, 'flow-type-2', '/flow-types', 'dataCoreId', signal)).flat()
    const flows = allFlows.filter(({ name }) => matchesPattern(stream.flowType, name))
    if (mustExist && flows.length === 0 && stream.flowType !== '*') {
      throw new ExportError(
        `The data core ${quoted(stream.dataCore)} has no flow type ${quoted(stream.flowType)}. It has: ${namesOf(allFlows)}.`,
      )
    }
    const all = (await this.children(flows, 'event-type-2', '/event-types', 'flowTypeId', signal)).flatMap(
      (types, index) => types.map(type => ({ ...type, flowType: flows[index].name, eventType: type.name })),
    )
    const missing = stream.eventTypes.find(
      pattern => pattern !== '*' && !all.some(({ name }) => matchesPattern(pattern, name)),
    )
    if (mustExist && missing)
      throw new ExportError(
        `The flow type ${quoted(stream.flowType)} has no event type ${quoted(missing)}. It has: ${namesOf(all)}.`,
      )
    const [labels, { exclude = [] }] = [all.map(typeLabel), options]
    const mistyped = exclude.find(name => !isPattern(name) && !labels.some(label => isExcludedType(label, [name])))
    if (mustExist && mistyped)
      throw new UsageError(
        `--exclude names ${quoted(mistyped)}, which is not among the event types: ${listed(labels)}. For one that is still to come, end it with *.`,
      )
    const wanted = all
      .filter(type => !isExcludedType(typeLabel(type), exclude))
      .filter(
        type =>
          stream.eventTypes.some(pattern => matchesPattern(pattern, type.name)) && options.hasType(typeLabel(type)),
      )
    return [...groupBy(wanted, typeLabel)]
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([label, same]) => {
        this.warnOnce(quoted(label), same)
        const [{ flowType, eventType }] = same
        return {
          flowType,
          eventType,
          ids: same.map(({ id }) => id),
          isMasked: same.some(type => type.sensitiveDataEnabled),
        }
      })
  }

  /** An event type's buckets in a range, sorted. `beforePage` can slow the listing down. */
  async buckets(
    type: EventType,
    range: TimeRange,
    signal: AbortSignal,
    beforePage?: () => Promise<void>,
  ): Promise<string[]> {
    // Flowcore does not document whether its bounds are inclusive, so an hour more is asked for at each end
    const bound = (ms: number): string | undefined => (Number.isFinite(ms) && ms > 0 ? bucketAt(ms) : undefined)
    const step = `list the time buckets of ${quoted(typeLabel(type))}`
    const buckets = new Set<string>()
    let cursor: number | string | undefined
    do {
      await beforePage?.()
      const url = serviceUrl(
        'event-source',
        '/time-buckets',
        [
          ...type.ids.map((id): [string, string] => ['eventTypeId', id]),
          ['fromTimeBucket', bound(range.startMs - HOUR_MS)],
          ['toTimeBucket', bound(range.endMs + HOUR_MS)],
          ['cursor', cursor],
        ],
        this.domain,
      )
      const page: BucketPage | undefined = await this.json(step, BUCKET_PAGE, url, signal)
      if (!page)
        throw new ApiError(
          `Cannot ${step} (HTTP 404). It may just have been deleted, or its name may exist under several ids.`,
          404,
        )
      for (const bucket of page.timeBuckets) if (range.covers(bucket) !== 'none') buckets.add(bucket)
      if (
        page.timeBuckets.some(bucket => Number.isNaN(bucketStartMs(bucket))) ||
        (cursor !== undefined && page.nextCursor === cursor)
      ) {
        throw new ApiError(
          `Cannot ${step}: the reply has an invalid bucket or repeats its cursor. Report it to Flowcore.`,
          200,
        )
      }
      cursor = page.nextCursor ?? undefined
    } while (cursor !== undefined)
    return [...buckets].sort()
  }

  private warnOnce(label: string, same: Resource[]): void {
    if (this.warned.has(label)) return
    this.warned.add(label)
    if (same.length > 1) this.log.warn(`The event type ${label} exists under ${same.length} ids. All of them are read.`)
    if (same.some(type => type.isDeleting || type.isTruncating))
      this.log.warn(`The event type ${label} is being deleted or truncated, so events may be missing.`)
    if (!same.some(type => type.sensitiveDataEnabled)) return
    if (this.options.includeSensitiveData)
      this.log.info(`The real values of ${label} come only with the sensitive-data-fetch permission.`)
    else
      this.log.warn(
        `The event type ${label} is masked: its sensitive fields hold fake values that look real. For the real ones, export with -i to a new output.`,
      )
  }

  private async children(
    parents: Resource[],
    service: string,
    path: string,
    parameter: string,
    signal: AbortSignal,
  ): Promise<Resource[][]> {
    const step = `list the ${path.slice(1).replace('-', ' ')}`
    return mapSettled(parents, this.options.concurrency, async ({ id, name }) => {
      const found = await this.json(step, RESOURCES, serviceUrl(service, path, [[parameter, id]]), signal)
      if (!found)
        throw new ApiError(
          `Cannot ${step} of ${quoted(name)} (HTTP 404). It may just have been deleted, so run again.`,
          404,
        )
      return found
    })
  }

  /** A call's reply, or undefined for 404. */
  private async json<T>(step: string, schema: ReplySchema<T>, url: URL, signal: AbortSignal): Promise<T | undefined> {
    const parse = (body: ByteSink): T => {
      const reply: unknown = JSON.parse(body.contents().toString())
      if (schema.fits(reply)) return reply
      throw new ApiError(
        `Cannot ${step}: the reply from ${url.origin} is not ${schema.expected}. Check FLOWCORE_BASE_URL and any proxy, or report it to Flowcore.`,
        200,
      )
    }
    return this.http.get({ step, signal, url: () => url, parse }).catch(error => {
      if (error instanceof ApiError && error.status === 404) return undefined
      throw error
    })
  }
}
