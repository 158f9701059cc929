import { setMaxListeners } from 'node:events'
import type { IncomingMessage } from 'node:http'
import type { Readable } from 'node:stream'
import { text } from 'node:stream/consumers'

import pRetry from 'p-retry'

import { ByteSink } from '../../common/byte-sink.js'
import { ExportError, messageOf, OutageError } from '../../common/errors.js'
import { proxyFor } from '../../common/proxy.js'
import { pause } from '../../common/tasks.js'
import { HOUR_MS } from '../../common/units.js'
import { AuthError, type Credentials } from './credentials.js'
import { send } from './send.js'

const RETRIED_STATUSES = [408, 425, 429]
const RENEWALS = 3

/** Flowcore understood a request and refused it. */
export class ApiError extends ExportError {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message)
  }
}

class Retryable extends OutageError {
  constructor(
    message: string,
    readonly waitMs: number = 0,
  ) {
    super(message)
  }
}

export interface HttpOptions {
  retries: number
  timeoutMs: number
  /** Told of each failed attempt. */
  onFailure(message: string): void
}

export interface Request<T> {
  /** What is being done, for messages. */
  step: string
  /** Called for each attempt, since `shrink` can change the URL. */
  url(): URL
  /** Reads the body. If it throws anything but an `ExportError`, the body counts as cut short. */
  parse(body: ByteSink): T
  signal: AbortSignal
  /** The largest body to accept. */
  maxBytes?(): number
  /** Makes the next attempt ask for less, after one that took too long or was too large. Says whether it could. */
  shrink?(): boolean
}

function retryAfterMs(response: IncomingMessage): number {
  const header = response.headers['retry-after'] ?? ''
  return Math.min(/^[\d.]+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now(), HOUR_MS) || 0
}

/** The message in an error's body, without any credentials that the server may have echoed. */
function serverMessage(body: string, authorization: string): string {
  const message = /"message"\s*:\s*"((?:[^"\\]|\\.)*)"/.exec(body)?.[1]
  const secret = authorization.split(/[ :]/).at(-1)!
  return message ? `: ${message.replaceAll(secret, '***').slice(0, 200)}` : ''
}

/** GET requests to Flowcore, with timeouts, backoff and token renewal. */
export class Http {
  /** Whether the latest attempt failed in a way that is retried. */
  failing: boolean = false

  constructor(
    private readonly credentials: Credentials,
    private readonly options: HttpOptions,
  ) {}

  async get<T>(request: Request<T>): Promise<T> {
    const { signal, step } = request
    const { retries, onFailure } = this.options
    try {
      return await pRetry(() => this.attempt(request), {
        retries,
        signal,
        minTimeout: 100,
        maxTimeout: 15_000,
        randomize: true,
        shouldRetry: ({ error }) => error instanceof OutageError,
        onFailedAttempt: async ({ error, retriesLeft }) => {
          if (!(error instanceof OutageError) || signal.aborted) return
          this.failing = true
          if (retriesLeft === 0) return
          onFailure(`Cannot ${step} (${error.message}). Trying again.`)
          if (error instanceof Retryable) await pause(error.waitMs, signal)
        },
      })
    } catch (error) {
      signal.throwIfAborted()
      if (!(error instanceof OutageError)) throw error
      const proxy = proxyFor(request.url())
      throw new OutageError(
        `Cannot ${step} from ${request.url().origin}${proxy ? ` through the proxy ${proxy.origin}` : ''} (${error.message}), after ${retries} retries. Check the network and run again, or raise --retries.`,
      )
    }
  }

  private async attempt<T>(request: Request<T>): Promise<T> {
    const controller = new AbortController()
    const abort = (): void => controller.abort()
    const timer = setTimeout(abort, this.options.timeoutMs)
    setMaxListeners(0, request.signal)
    request.signal.addEventListener('abort', abort)
    try {
      let body
      while (!(body = await this.download(request, controller.signal))) timer.refresh()
      const result = request.parse(body)
      this.failing = false
      return result
    } catch (error) {
      if (error instanceof ExportError) throw error
      if (!controller.signal.aborted) throw new Retryable(messageOf(error))
      if (!request.signal.aborted) request.shrink?.()
      throw new Retryable(`no answer in ${this.options.timeoutMs / 1000} s`)
    } finally {
      clearTimeout(timer)
      request.signal.removeEventListener('abort', abort)
    }
  }

  /** The body, or undefined if it was too large and a smaller one should be asked for. */
  private async download(request: Request<unknown>, signal: AbortSignal): Promise<ByteSink | undefined> {
    const response = await this.authorized(request, signal)
    const maxBytes = request.maxBytes?.() ?? Infinity
    const chunks: Uint8Array[] = []
    let size = 0
    for await (const chunk of response as AsyncIterable<Uint8Array>) {
      chunks.push(chunk)
      if ((size += chunk.length) <= maxBytes) continue
      if (request.shrink?.()) return undefined
      throw new ExportError(`Cannot ${request.step}: a single event is larger than the limit of 64 MiB.`)
    }
    const body = new ByteSink()
    body.reserve(size + 1)
    for (const chunk of chunks) body.append(chunk)
    return body
  }

  private async authorized({ url, step, shrink }: Request<unknown>, signal: AbortSignal): Promise<Readable> {
    const { credentials } = this
    for (let renewals = 0; ; renewals++) {
      const header = credentials.header(signal)
      const authorization = await header
      const { response, body, foreignOrigin } = await send({ step, url: url(), authorization, signal })
      const status = response.statusCode!
      if (status === 200) return body
      const answer = `HTTP ${status}${serverMessage(await text(body), authorization)}`
      if (status === 504 || status === 408) shrink?.()
      if (status >= 500 || RETRIED_STATUSES.includes(status)) throw new Retryable(answer, retryAfterMs(response))
      if (foreignOrigin)
        throw new AuthError(
          `Cannot ${step}: the call was redirected to ${foreignOrigin}, which gets no credentials (${answer}). Check FLOWCORE_BASE_URL and any proxy.`,
        )
      if (status === 403)
        throw new AuthError(
          `Cannot ${step} (${answer}). Give ${credentials.origin} the read and fetch permissions on the data core.`,
        )
      if (status !== 401) throw new ApiError(`Cannot ${step} (${answer}).`, status)
      if (!credentials.renewable || renewals === RENEWALS)
        throw new AuthError(`Flowcore refused ${credentials.origin} (${answer}). Check it, or get a new one.`)
      credentials.expire(header)
    }
  }
}
