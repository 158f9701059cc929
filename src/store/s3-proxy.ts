import { NodeHttpHandler } from '@smithy/node-http-handler'
import { getProxyForUrl } from 'proxy-from-env'

import { ExportError, UsageError } from '../common/errors.js'

type Handle = NodeHttpHandler['handle']

const TIMEOUTS = { connectionTimeout: 10_000, socketTimeout: 120_000 }
const POOL = { keepAlive: true, maxSockets: 50 }

async function handlerThrough(proxy: string): Promise<NodeHttpHandler> {
  // the URL may hold a password, so no message repeats it
  if (!URL.canParse(proxy) || !/^https?:\/\//i.test(proxy)) {
    throw new UsageError(
      'The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// or https:// URL. Correct it, or name the S3 server in NO_PROXY.',
    )
  }
  const [{ HttpProxyAgent }, { HttpsProxyAgent }] = await Promise.all([
    import('http-proxy-agent'),
    import('https-proxy-agent'),
  ])
  return new NodeHttpHandler({
    ...TIMEOUTS,
    httpAgent: new HttpProxyAgent(proxy, POOL),
    httpsAgent: new HttpsProxyAgent(proxy, POOL),
  })
}

/** Chooses the proxy for each request, since the SDK also sends its requests for a role's keys this way. */
export class ProxyingHandler extends NodeHttpHandler {
  private readonly proxied: Map<string, Promise<NodeHttpHandler>> = new Map()

  constructor() {
    super(TIMEOUTS)
  }

  override async handle(...[request, options]: Parameters<Handle>): ReturnType<Handle> {
    const { protocol, hostname, port } = request
    const url = getProxyForUrl(`${protocol}//${hostname}${port ? `:${port}` : ''}`)
    if (!url) return super.handle(request, options)
    if (!this.proxied.has(url)) this.proxied.set(url, handlerThrough(url))
    const handler = await this.proxied.get(url)!
    const proxy = new URL(url).host
    // with this header Node writes the others at once, before the agent can add the proxy's login
    delete request.headers.Expect
    const result = await handler.handle(request, options).catch((error: Error) => {
      throw Object.assign(error, { proxy })
    })
    if (result.response.statusCode !== 407) return result
    result.response.body.destroy()
    throw new ExportError(
      `The proxy at ${proxy} wants a valid login. Give it in HTTPS_PROXY or HTTP_PROXY, as http://user:password@host:port.`,
    )
  }

  override destroy(): void {
    super.destroy()
    for (const opening of this.proxied.values()) opening.then(handler => handler.destroy()).catch(() => {})
  }
}
