import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

export const HOUR = 3_600_000
export const API_KEY = 'fc_keyid_topsecretvalue'
const GREGORIAN_MS = 12_219_292_800_000n

export const bucketOf = ms => `${new Date(ms).toISOString().slice(0, 13).replace(/\D/g, '')}0000`
const ticksAt = ms => (BigInt(ms) + GREGORIAN_MS) * 10_000n
const ticksOf = id => BigInt(`0x${id.slice(15, 18)}${id.slice(9, 13)}${id.slice(0, 8)}`)

export function timeId(ms, tail = randomUUID().slice(19)) {
  const hex = ticksAt(ms).toString(16).padStart(15, '0')
  return `${hex.slice(7)}-${hex.slice(3, 7)}-1${hex.slice(0, 3)}-${tail}`
}

/** An event's JSON. A payload given as a string is JSON text already. */
export function eventJson(
  type,
  payload,
  { at = Date.UTC(2025, 5, 1, 12), eventId = timeId(at), dataCoreId = 'core-1' } = {},
) {
  const [flowType, eventType] = type.split('/')
  const head = JSON.stringify({
    eventId,
    timeBucket: bucketOf(at),
    tenant: 'acme',
    dataCoreId,
    flowType,
    eventType,
    metadata: { producer: 'shop' },
  })
  return `${head.slice(0, -1)},"payload":${typeof payload === 'string' ? payload : JSON.stringify(payload)},"validTime":"${new Date(at).toISOString()}"}`
}

/**
 * A stand-in for the Flowcore platform, with the tenant `acme` and its data core `My Shop`.
 * `fault(url)` may return a status, `reset`, `cut`, `hang` or `empty` to spoil a request. `intercept(url)` may return
 * `{ status, headers, body }` to answer in its place, before credentials are checked.
 */
export class Flowcore {
  latencyMs = 0
  fault = () => undefined
  intercept = () => undefined
  retryAfter = undefined
  instance = { isDedicated: false, instance: null }
  bucketsPerPage = 10_000
  /** Accepted Authorization headers. */
  accepted = new Set([`ApiKey keyid:${API_KEY}`])
  requests = []
  mostInFlight = 0
  types = new Map()
  #inFlight = 0
  #serial = 0
  #server = createServer((request, response) => void this.#serve(request, response))

  static async start() {
    const flowcore = new Flowcore()
    await once(flowcore.#server.listen(0, '127.0.0.1').unref(), 'listening')
    flowcore.origin = `http://127.0.0.1:${flowcore.#server.address().port}`
    flowcore.env = { FLOWCORE_BASE_URL: flowcore.origin, FLOWCORE_API_KEY: API_KEY }
    return flowcore
  }

  url(rest = '*') {
    return `https://flowcore.io/acme/My Shop/${rest}`
  }

  /** The event type `flow/type`, made if it is new. */
  type(label, fields) {
    const [flow, name] = label.split('/')
    if (!this.types.has(label))
      this.types.set(label, { id: `type-${this.#serial++}`, flow, name, buckets: new Map(), fields })
    return this.types.get(label)
  }

  /** Adds an event and returns its id. `idAt` gives the id another time than the bucket's. */
  add(label, payload, at = Date.now(), idAt = at) {
    const { buckets } = this.type(label)
    const eventId = timeId(idAt)
    const events = buckets.get(bucketOf(at)) ?? buckets.set(bucketOf(at), []).get(bucketOf(at))
    const event = {
      order: (ticksAt(idAt) << 32n) | BigInt(this.#serial++),
      json: eventJson(label, payload, { at, eventId }),
    }
    events.splice(events.findLastIndex(({ order }) => order < event.order) + 1, 0, event)
    return eventId
  }

  eventRequests() {
    return this.requests.filter(({ url }) => url.pathname.endsWith('/events'))
  }

  close() {
    this.#server.close().closeAllConnections()
  }

  /** The body of a page of events. */
  page(query, size) {
    const after = BigInt(
      query.get('cursor')?.slice(1) ?? (query.has('afterEventId') ? ticksOf(query.get('afterEventId')) << 32n : 0n),
    )
    const rest = this.#typesOf(query)
      .flatMap(({ buckets }) => {
        const events = buckets.get(query.get('timeBucket')) ?? []
        const from = events.findIndex(({ order }) => order > after)
        return from < 0 ? [] : events.slice(from, from + size + 1)
      })
      .sort((a, b) => (a.order < b.order ? -1 : 1))
    const events = rest.slice(0, size)
    // a cursor is opaque, so no two need be equal
    const cursor =
      rest.length > size
        ? `,"nextCursor":"${'ab'[Number(query.get('cursor')?.[0] === 'a')]}${events.at(-1)?.order ?? after}"`
        : ''
    return `{"events":[${events.map(({ json }) => json).join(',')}]${cursor}}`
  }

  #typesOf(query) {
    const ids = query.getAll('eventTypeId')
    const types = [...this.types.values()].filter(({ id }) => ids.includes(id))
    if (types.length < ids.length) throw Object.assign(new Error('event types not found'), { status: 404 })
    return types
  }

  #answer({ pathname, searchParams: query }, fault) {
    const named = list => list.filter(({ name }) => name === (query.get('name') ?? name))
    const common = { tenantId: 'tenant-1', description: '', isDeleting: false }
    const all = [...this.types.values()]
    switch (pathname.replace('/api/v1', '')) {
      case '/tenants/by-name/acme/instance':
        return this.instance
      case '/data-cores':
        return query.get('tenant') !== 'acme'
          ? []
          : named(
              ['My Shop', 'Other'].map((name, index) => ({
                ...common,
                id: `core-${index + 1}`,
                tenant: 'acme',
                name,
                accessControl: 'private',
                deleteProtection: false,
                isFlowcoreManaged: false,
                access: ['read'],
              })),
            )
      case '/flow-types':
        return query.get('dataCoreId') !== 'core-1'
          ? []
          : named(
              [...new Set(all.map(({ flow }) => flow))].map(name => ({
                ...common,
                id: `flow-${name}`,
                dataCoreId: 'core-1',
                name,
              })),
            )
      case '/event-types':
        return named(
          all
            .filter(({ flow }) => `flow-${flow}` === query.get('flowTypeId'))
            .map(({ id, flow, name, fields }) => ({
              ...common,
              id,
              dataCoreId: 'core-1',
              flowTypeId: `flow-${flow}`,
              name,
              isTruncating: false,
              createdAt: '2024-01-01T00:00:00Z',
              updatedAt: null,
              ...fields,
            })),
        )
      case '/time-buckets': {
        // unsorted, as the platform's may be
        const buckets = this.#typesOf(query)
          .flatMap(type => [...type.buckets.keys()])
          .reverse()
          .filter(bucket => bucket > (query.get('fromTimeBucket') ?? '') && bucket < (query.get('toTimeBucket') ?? '9'))
        const end = Number(query.get('cursor') ?? 0) + this.bucketsPerPage
        return {
          timeBuckets: buckets.slice(Math.max(end - this.bucketsPerPage - 1, 0), end),
          nextCursor: end < buckets.length ? end : undefined,
        }
      }
      case '/events':
        return this.page(query, fault === 'empty' ? 0 : Number(query.get('pageSize') ?? 10_000))
      default:
        throw Object.assign(new Error('not found'), { status: 404 })
    }
  }

  async #serve(request, response) {
    const url = new URL(request.url, this.origin)
    const { authorization } = request.headers
    const send = (status, body, headers) =>
      response
        .writeHead(status, { 'content-type': 'application/json', ...headers })
        .end(body.length === undefined || Array.isArray(body) ? JSON.stringify(body) : body)
    this.requests.push({ method: request.method, url, authorization, at: Date.now() })
    this.mostInFlight = Math.max(this.mostInFlight, ++this.#inFlight)
    response.on('close', () => this.#inFlight--)
    const intercepted = this.intercept(url)
    if (intercepted) return send(intercepted.status ?? 200, intercepted.body ?? '', intercepted.headers)
    if (url.pathname === '/realms/flowcore/protocol/openid-connect/token') {
      const form = new URLSearchParams(await text(request))
      if (form.get('client_secret') !== 'clientsecret' || form.get('grant_type') !== 'client_credentials')
        return send(401, { error: 'invalid_client' })
      const token = randomUUID()
      this.accepted.add(`Bearer ${token}`)
      return send(200, { access_token: token, expires_in: 300 })
    }
    if (!this.accepted.has(authorization))
      return send(401, { status: 401, code: 'UNAUTHORIZED', message: `refused ${authorization}` })
    const fault = this.fault(url)
    if (this.latencyMs && url.pathname.endsWith('/events')) await sleep(this.latencyMs)
    if (fault === 'hang') return
    if (fault === 'reset') return request.socket.resetAndDestroy()
    if (typeof fault === 'number')
      return send(
        fault,
        { status: fault, code: 'FAULT', message: 'injected' },
        this.retryAfter && { 'retry-after': this.retryAfter },
      )
    try {
      const answer = this.#answer(url, fault)
      if (fault !== 'cut') return send(200, answer)
      // cut with a well-formed end, or by dropping the connection
      const half = Buffer.from(typeof answer === 'string' ? answer : JSON.stringify(answer))
      if (this.requests.length % 2) return send(200, half.subarray(0, half.length >> 1))
      response
        .writeHead(200, { 'content-length': half.length })
        .write(half.subarray(0, half.length >> 1), () => request.socket.destroy())
    } catch (error) {
      send(error.status ?? 500, { status: error.status, code: 'NOT_FOUND', message: error.message })
    }
  }
}

/** The columns that a new output has for the envelope. */
export const ENVELOPE = { flowcore: 'JSON', _event_time: 'TIMESTAMPTZ', _flow_type: 'VARCHAR', _event_type: 'VARCHAR' }
