import { NodeHttpHandler } from '@smithy/node-http-handler'

import { ExportError } from '../common/errors.js'
import { newAgent, proxyFor } from '../common/proxy.js'

type Handle = NodeHttpHandler['handle']

const TIMEOUTS = { connectionTimeout: 10_000, socketTimeout: 120_000 }
const POOL = { keepAlive: true, maxSockets: 50 }

async function handlerThrough(proxy: URL): Promise<NodeHttpHandler> {
  const [httpAgent, httpsAgent] = await Promise.all(['http:', 'https:'].map(each => newAgent(each, proxy, POOL)))
  return new NodeHttpHandler({ ...TIMEOUTS, httpAgent, httpsAgent })
}

/** Chooses the proxy for each request, since the SDK also uses this handler for other hosts, such as STS. */
export class ProxyingHandler extends NodeHttpHandler {
  private readonly proxied: Map<string, Promise<NodeHttpHandler>> = new Map()

  constructor() {
    super(TIMEOUTS)
  }

  override async handle(...[request, options]: Parameters<Handle>): ReturnType<Handle> {
    const { protocol, hostname, port } = request
    const url = proxyFor(new URL(`${protocol}//${hostname}${port ? `:${port}` : ''}`))
    if (!url) return super.handle(request, options)
    if (!this.proxied.has(url.href)) this.proxied.set(url.href, handlerThrough(url))
    const handler = await this.proxied.get(url.href)!
    const proxy = url.host
    // with an Expect header Node sends the headers at once, before the agent can add the proxy's login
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
