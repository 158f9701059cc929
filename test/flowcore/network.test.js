import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer, request as forward } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { test } from 'node:test'
import { createServer as createTlsServer } from 'node:tls'

import { tokenUrl } from '../../build/sources/flowcore/endpoints.js'
import { fails, succeeds, tempFolder } from '../support/cli.js'
import { API_KEY, Flowcore } from '../support/flowcore.js'

const CLIENT = { FLOWCORE_API_KEY: '', FLOWCORE_CLIENT_ID: 'client', FLOWCORE_CLIENT_SECRET: 'clientsecret' }
const PROXY_LOGIN = `Basic ${btoa('me:proxy@secret')}`

async function filled() {
  const flowcore = await Flowcore.start()
  for (const n of [1, 2, 3]) flowcore.add('f/a', { n })
  return flowcore
}

const args = flowcore => [flowcore.url(), '--no-live', '--retries', 1, '-o', tempFolder()]
const exported = async (flowcore, env) => (await succeeds(args(flowcore), { env: { ...flowcore.env, ...env } })).rows

async function refused(flowcore, pattern, env, { flags = [], code } = {}) {
  const { stderr } = await fails([...args(flowcore), ...flags], pattern, { env: { ...flowcore.env, ...env }, code })
  assert.doesNotMatch(stderr, /topsecretvalue|clientsecret|proxy(@|%40)secret|wrongsecret/)
}

async function listening(server) {
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return server.address().port
}

function link(a, b) {
  for (const socket of [a, b]) socket.on('error', () => {}).unref()
  a.pipe(b).pipe(a)
}

/** The variables that lead to a stand-in over TLS, with a certificate that the command trusts. */
async function overTls(flowcore) {
  const [key, cert] = ['key', 'cert'].map(name => join(tempFolder(), name))
  const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1'.split(' ')
  execFileSync('openssl', [...request, '-keyout', key, '-out', cert], { stdio: 'ignore' })
  const server = createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }, socket =>
    link(socket, connect(new URL(flowcore.origin).port, '127.0.0.1')),
  )
  return { FLOWCORE_BASE_URL: `https://127.0.0.1:${await listening(server)}`, NODE_EXTRA_CA_CERTS: cert }
}

/** A proxy that wants a password and leads only to loopback. `answer` is a status for each tunnel, or `hang`. */
async function startProxy() {
  const proxy = { targets: [], answer: 200 }
  const server = createServer((request, response) => {
    const { url, method, headers } = request
    if (headers['proxy-authorization'] !== PROXY_LOGIN) return response.writeHead(407).end()
    proxy.targets.push(url)
    const { port, pathname, search } = new URL(url)
    const onward = forward({ host: '127.0.0.1', port, path: pathname + search, method, headers, agent: false }, reply =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    )
    request.pipe(onward)
  }).on('connect', ({ url, headers }, socket) => {
    const status = headers['proxy-authorization'] === PROXY_LOGIN ? proxy.answer : 407
    socket.on('error', () => {}).unref()
    if (status === 'hang') return
    socket.write(`HTTP/1.1 ${status} Answer\r\n\r\n`)
    if (status !== 200) return socket.end()
    proxy.targets.push(url)
    link(socket, connect(url.split(':')[1], '127.0.0.1'))
  })
  proxy.url = `http://me:proxy%40secret@127.0.0.1:${await listening(server)}`
  return proxy
}

test('a reply of another shape is an error that names the step', async () => {
  const flowcore = await filled()
  for (const [path, body, pattern] of [
    ['/instance', 'null', /Cannot look up the tenant: the reply from http.* is not a tenant/],
    ['/instance', { isDedicated: true, instance: { domain: 'a/b' } }, /Cannot look up the tenant: the reply/],
    ['/data-cores', { items: [] }, /Cannot list the data cores: the reply/],
    ['/flow-types', [null], /Cannot list the flow types: the reply/],
    ['/event-types', { data: [] }, /Cannot list the event types: the reply/],
    ['/event-types', [{ name: 'a' }], /Cannot list the event types: the reply/],
    ['/time-buckets', [], /Cannot list the time buckets of "f\/a": the reply/],
    ['/time-buckets', { timeBuckets: [], nextCursor: {} }, /Cannot list the time buckets of "f\/a": the reply/],
    ['/events', { events: null }, /Cannot read bucket .* not a page of events/],
    ['/events', { events: [], nextCursor: false }, /Cannot read bucket .* not a page of events/],
  ]) {
    flowcore.intercept = url => url.pathname.endsWith(path) && { body }
    await refused(flowcore, pattern)
  }
})

test('redirects within the origin are followed, those of the token call too', async () => {
  const flowcore = await filled()
  const statuses = [301, 302, 303, 307, 308]
  flowcore.intercept = url => {
    if (url.searchParams.has('moved')) return undefined
    url.searchParams.set('moved', '1')
    const status = url.pathname.endsWith('/token') ? 307 : (statuses.pop() ?? 302)
    return { status, headers: { location: url.pathname + url.search } }
  }
  assert.equal(await exported(flowcore, CLIENT), 3)
  assert.deepEqual(statuses, [])
  flowcore.intercept = url => ({ status: 302, headers: { location: url.href } })
  await refused(flowcore, /Cannot look up the tenant: .* redirects more than 20 times/)
  flowcore.intercept = () => ({ status: 302 })
  await refused(flowcore, /Cannot look up the tenant: .* redirects to no valid URL/)
})

test('another origin gets no credentials, and neither does a call that comes back from it', async () => {
  const [flowcore, other] = [await filled(), await Flowcore.start()]
  const to = (origin, url) => ({ status: 307, headers: { location: `${origin}${url.pathname}?moved` } })
  flowcore.intercept = url => /\/(instance|token)$/.test(url.pathname) && !url.search && to(other.origin, url)
  other.intercept = () => ({ body: flowcore.instance })
  assert.equal(await exported(flowcore), 3)
  other.intercept = url => to(flowcore.origin, url)
  await refused(flowcore, /redirected to http.*, which gets no credentials \(HTTP 401/)
  assert.equal(flowcore.requests.at(-1).authorization, undefined)
  await refused(flowcore, /Cannot get a token: .* credentials are sent to no other origin/, CLIENT)
  assert.deepEqual(
    other.requests.map(({ method, authorization }) => [method, authorization]),
    Array(2).fill(['GET', undefined]),
  )
})

test('HTTPS_PROXY and HTTP_PROXY carry every call, unless NO_PROXY names the host', async () => {
  const [flowcore, proxy] = [await filled(), await startProxy()]
  assert.equal(await exported(flowcore, { ...CLIENT, HTTP_PROXY: proxy.url }), 3)
  assert.deepEqual(proxy.targets.splice(0).sort(), flowcore.requests.map(({ url }) => url.href).sort())
  const env = { ...(await overTls(flowcore)), ...CLIENT, HTTPS_PROXY: proxy.url }
  assert.equal(await exported(flowcore, env), 3)
  assert.deepEqual([...new Set(proxy.targets.splice(0))], [new URL(env.FLOWCORE_BASE_URL).host])
  assert.equal(await exported(flowcore, { ...env, NO_PROXY: 'localhost,127.0.0.1' }), 3)
  assert.deepEqual(proxy.targets, [])
})

test('a proxy that refuses or hangs is named, without its password', async () => {
  const [flowcore, proxy] = [await filled(), await startProxy()]
  const env = { ...(await overTls(flowcore)), HTTPS_PROXY: proxy.url }
  const wrong = proxy.url.replace('proxy%40secret', 'wrongsecret')
  await refused(flowcore, /through http:.*HTTP 407.* Give the user and password/, { ...env, HTTPS_PROXY: wrong })
  await refused(flowcore, /through http:.*HTTP 407.* Give the user and password/, { HTTP_PROXY: wrong })
  const socks = { ...env, HTTPS_PROXY: wrong.replace('http', 'socks5') }
  await refused(flowcore, /The proxy for .* is not a URL such as/, socks, { code: 2 })
  proxy.answer = 403
  await refused(flowcore, /Cannot look up the tenant through .*HTTP 403.* Let it reach Flowcore/, env)
  await refused(flowcore, /Cannot get a token through .*HTTP 403/, { ...env, ...CLIENT })
  proxy.answer = 502
  await refused(flowcore, /through the proxy .*HTTP 502.* after 1 retries/, env)
  proxy.answer = 'hang'
  await refused(flowcore, /through the proxy .*no answer in 0.5 s/, env, { flags: ['--request-timeout', '500ms'] })
  assert.deepEqual(flowcore.requests, [])
})

test('an empty variable counts as unset', async t => {
  const flowcore = await filled()
  const names = ['API_KEY', 'API_KEY_ID', 'TOKEN', 'CLIENT_ID', 'CLIENT_SECRET'].map(name => `FLOWCORE_${name}`)
  const empty = Object.fromEntries([...names, 'HTTP_PROXY', 'NO_PROXY'].map(name => [name, '']))
  assert.equal(await exported(flowcore, { ...empty, FLOWCORE_API_KEY: API_KEY }), 3)
  assert.equal(await exported(flowcore, { ...empty, ...CLIENT }), 3)
  await refused(flowcore, /No Flowcore credentials/, empty)
  const { env } = process
  t.after(() => void (process.env = env))
  for (const value of ['', ' ']) {
    process.env = { ...env, FLOWCORE_BASE_URL: value }
    assert.equal(tokenUrl().origin, 'https://auth.flowcore.io')
  }
})
