// Calls to an Iceberg REST catalog, with its login.
import { text } from 'node:stream/consumers'

import { ExportError, OutageError, UsageError } from '../../../common/errors.js'
import { AuthError, clientHeader, Login } from '../../../common/http/login.js'
import {
  answerOf,
  checkAvailable,
  DEFAULT_RETRIES,
  DEFAULT_TIMEOUT_MS,
  withRetries,
} from '../../../common/http/retry.js'
import { type Call, send, type Service } from '../../../common/http/send.js'
import type { Runtime } from '../../../run/runtime.js'
import type { CatalogSettings } from '../options.js'
import { jsonOf, parseJson } from './metadata.js'

const CATALOG: Service = { name: 'the catalog', setting: '--catalog' }
const TOKEN_SERVICE: Service = { name: 'the token service', setting: '--catalog-token-url' }
const LOGIN_ADVICE = 'Set EXPORT_CATALOG_TOKEN, or EXPORT_CATALOG_CLIENT_ID and EXPORT_CATALOG_CLIENT_SECRET.'
/** The statuses that ask for a new token. */
const EXPIRED = [401, 419]

export const enum HttpStatus {
  notFound = 404,
  conflict = 409,
}

/** The catalog has understood a request, and refused it. */
export class CatalogRefusal extends ExportError {}

export interface Request {
  step: string
  /** Makes it a POST. */
  body?: object
  headers?: Record<string, string>
  /** The status that gives undefined, and is no error. */
  allows?: HttpStatus
  /** Set if it has a name that the catalog has not accepted yet. Some refuse one with the status of an outage. */
  hasNewName?: boolean
}

type Properties = Record<string, string | undefined>

function findLogin({
  url,
  tokenUrl = `${url}/v1/oauth/tokens`,
  scope = 'catalog',
}: CatalogSettings): Login | undefined {
  const [token, id, secret] = ['TOKEN', 'CLIENT_ID', 'CLIENT_SECRET'].map(name =>
    process.env[`EXPORT_CATALOG_${name}`]?.trim(),
  )
  const variables = 'EXPORT_CATALOG_CLIENT_ID and EXPORT_CATALOG_CLIENT_SECRET'
  if (token) return new Login('EXPORT_CATALOG_TOKEN', async () => `Bearer ${token}`, false)
  if (!id && !secret) return undefined
  if (!id || !secret) throw new UsageError(`Set both ${variables}, or neither.`)
  const obtain = (signal: AbortSignal): Promise<string> =>
    clientHeader({ service: TOKEN_SERVICE, url: new URL(tokenUrl), signal }, { id, secret, scope, variables })
  return new Login('EXPORT_CATALOG_CLIENT_ID', obtain, true)
}

const clients = new WeakMap<Runtime, Map<string, RestClient>>()

export class RestClient {
  private readonly login?: Login
  private config?: Promise<Properties>

  private constructor(
    private readonly runtime: Runtime,
    private readonly settings: CatalogSettings,
  ) {
    this.login = settings.type === 'glue' ? undefined : findLogin(settings)
  }

  /** The tables of a run share a client, and so its token. */
  static for(runtime: Runtime, settings: CatalogSettings): RestClient {
    const [own, key] = [clients.get(runtime) ?? new Map<string, RestClient>(), JSON.stringify(settings)]
    if (!own.has(key)) clients.set(runtime, own.set(key, new RestClient(runtime, settings)))
    return own.get(key)!
  }

  /** What the catalog's configuration says, with its defaults. */
  async properties(): Promise<Properties> {
    const { warehouse, prefix } = this.settings
    const query = warehouse ? `?warehouse=${encodeURIComponent(warehouse)}` : ''
    this.config ??= this.send<Record<string, Properties>>(`config${query}`, { step: 'get the configuration' }).then(
      config => ({ ...config!.defaults, ...(prefix && { prefix }), ...config!.overrides }),
      error => {
        this.config = undefined
        throw error
      },
    )
    return this.config
  }

  /** Calls a route below the catalog's prefix. A call that has no answer is sent again, so each must be safe to repeat. */
  async call<T>(route: string[], request: Request): Promise<T | undefined> {
    const { prefix } = await this.properties()
    return this.send([...(prefix ? [prefix] : []), ...route.map(encodeURIComponent)].join('/'), request)
  }

  private async send<T>(path: string, request: Request): Promise<T | undefined> {
    const { step, body, headers, hasNewName } = request
    const { signal, log } = this.runtime
    const url = new URL(`${this.settings.url}/v1/${path}`)
    const content = body && { type: 'application/json', text: jsonOf(body) }
    const options = {
      retries: DEFAULT_RETRIES,
      timeoutMs: DEFAULT_TIMEOUT_MS,
      advice: `Check that the catalog is up, and run again. Nothing is lost or repeated.${hasNewName ? ' If it objects to the name, choose another, or leave that table out.' : ''}`,
      onFailure: (message?: string) => message && log.warn(message),
    }
    return withRetries({ step, url: () => url, signal }, options, async attempt => {
      const reply = await this.authorized({ service: CATALOG, step, url, signal: attempt, headers, content }, request)
      try {
        return reply === undefined ? undefined : parseJson<T>(reply)
      } catch {
        // the parser's own message would quote the reply, which may hold keys
        throw new OutageError('the answer is not JSON')
      }
    })
  }

  private async authorized(call: Call, { allows }: Request): Promise<string | undefined> {
    const { login, settings } = this
    const signed = settings.type === 'glue' ? await (await import('./sigv4.js')).signedForGlue(call) : call
    const { response, body, authorization } = login
      ? await login.send(call, EXPIRED)
      : { ...(await send(signed)), authorization: undefined }
    const [status, reply] = [response.statusCode!, await text(body)]
    if (status === 200) return reply
    if (status === allows) return undefined
    const answer = answerOf(status, reply, authorization ?? signed.headers?.['x-amz-security-token'])
    checkAvailable(response, answer)
    if (!EXPIRED.includes(status)) {
      const advice =
        status === 403
          ? 'Give the login that right.'
          : `Check the export's --catalog, --warehouse and --catalog-prefix.`
      throw new CatalogRefusal(`Cannot ${call.step} at ${settings.url} (${answer}). ${advice}`)
    }
    if (!login) throw new AuthError(`${settings.url} wants a login (${answer}). ${LOGIN_ADVICE}`)
    throw new AuthError(`${settings.url} refused ${login.origin} (${answer}). Check it, or get a new one.`)
  }
}
