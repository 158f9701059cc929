// Chooses the proxy for an HTTP request from the environment. The packages for proxies load only when one is set.
import { type AgentOptions, Agent as HttpAgent } from 'node:http'
import { Agent as HttpsAgent } from 'node:https'

import { getProxyForUrl } from 'proxy-from-env'

import { UsageError } from './errors.js'

/** The proxy that the environment names for a URL. Messages may show only its origin, since it can hold a password. */
export function proxyFor(url: URL): URL | undefined {
  const proxy = getProxyForUrl(url.href)
  if (!proxy) return undefined
  if (/^https?:\/\//i.test(proxy) && URL.canParse(proxy)) return new URL(proxy)
  throw new UsageError(
    `The proxy for ${url.origin} is not a URL such as http://proxy:3128. Correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add ${url.hostname} to NO_PROXY.`,
  )
}

/** An agent for requests with a protocol such as `https:`, which go through the proxy if there is one. */
export async function newAgent(protocol: string, proxy: URL | undefined, options: AgentOptions): Promise<HttpAgent> {
  const isSecure = protocol === 'https:'
  if (!proxy) return isSecure ? new HttpsAgent(options) : new HttpAgent(options)
  return isSecure
    ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options)
    : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options)
}
