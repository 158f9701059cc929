import { Agent as HttpAgent } from 'node:http'
import { Agent as HttpsAgent } from 'node:https'

import { getProxyForUrl } from 'proxy-from-env'

import { UsageError } from '../../common/errors.js'

export const PROXY_VARIABLES = 'HTTPS_PROXY, HTTP_PROXY and NO_PROXY'

const DIRECT = { keepAlive: true, timeout: 4000 }
/** The timeout also bounds the wait for a tunnel, so it is longer. */
const PROXIED = { keepAlive: true, timeout: 10_000 }

/** By protocol and proxy, so that connections are used again. */
const agents = new Map<string, Promise<HttpAgent>>()

/** The proxy that the environment names for a URL. Only its origin may be shown, since it can hold a password. */
export function proxyFor(url: URL): URL | undefined {
  const proxy = getProxyForUrl(url.href)
  if (!proxy) return undefined
  if (/^https?:/i.test(proxy) && URL.canParse(proxy)) return new URL(proxy)
  throw new UsageError(
    `The proxy for ${url.origin} is not a URL such as http://proxy:3128. Correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add ${url.hostname} to NO_PROXY.`,
  )
}

async function newAgent(isSecure: boolean, proxy: URL | undefined): Promise<HttpAgent> {
  if (!proxy) return isSecure ? new HttpsAgent(DIRECT) : new HttpAgent(DIRECT)
  return isSecure
    ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, PROXIED)
    : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, PROXIED)
}

export function agentFor({ protocol }: URL, proxy: URL | undefined): Promise<HttpAgent> {
  const key = `${protocol} ${proxy?.href}`
  return agents.get(key) ?? agents.set(key, newAgent(protocol === 'https:', proxy)).get(key)!
}
