import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import * as sdk from '@flowcore/sdk'

import { serviceUrl, tokenUrl } from '../../build/sources/flowcore/endpoints.js'
import { assertFailed, fails, filesIn, seeded, start, succeeds, tempFolder, until } from '../support/cli.js'
import { API_KEY, ENVELOPE, Flowcore, HOUR } from '../support/flowcore.js'
import { column, quote, rowsOf, typesOf } from '../support/read.js'

const NOON = Date.UTC(2025, 5, 1, 12)
const upTo = count => Array.from({ length: count }, (_, n) => n)

async function filled(buckets, each) {
  const flowcore = await Flowcore.start()
  for (const n of upTo(buckets * each))
    flowcore.add(`order.0/order.${n % 2}`, { n }, NOON + Math.floor(n / each) * HOUR + (n % each))
  return flowcore
}

async function numbers(flowcore, flags = [], { url = flowcore.url(), env = flowcore.env } = {}) {
  const {
    files: [{ path }],
  } = await succeeds([url, '--no-live', '-o', tempFolder(), ...flags], { env })
  return column(`SELECT n::INTEGER FROM ${quote(path)}`)
}

const failsOn = (flowcore, url, pattern, { flags = [], ...options } = {}) =>
  fails([url, '--no-live', '-o', tempFolder(), ...flags], pattern, { env: flowcore.env, ...options })

test('the official SDK reads from the stand-in, with the same requests', async () => {
  const flowcore = await filled(1, 5)
  const client = new sdk.FlowcoreClient({ apiKey: API_KEY })
  client.setBaseUrl(flowcore.origin)
  const [core] = await client.execute(new sdk.DataCoreListCommand({ tenant: 'acme', name: 'My Shop' }))
  const [flow] = await client.execute(new sdk.FlowTypeListCommand({ dataCoreId: core.id }))
  const eventTypeId = (await client.execute(new sdk.EventTypeListCommand({ flowTypeId: flow.id }))).map(({ id }) => id)
  let timeBucket
  for (const id of eventTypeId)
    [timeBucket] = (
      await client.execute(new sdk.TimeBucketListCommand({ tenant: 'acme', eventTypeId: id }))
    ).timeBuckets
  const seen = []
  let cursor
  do {
    const page = await client.execute(
      new sdk.EventListCommand({
        tenant: 'acme',
        eventTypeId,
        timeBucket,
        cursor,
        pageSize: 2,
        includeSensitiveData: true,
      }),
    )
    seen.push(...page.events.map(({ payload }) => payload.n))
    cursor = page.nextCursor
  } while (cursor)
  client.close()

  const taken = () =>
    [
      ...new Set(
        flowcore.requests.splice(0).map(({ method, url, authorization }) => {
          url.searchParams.sort()
          return `${method} ${url.pathname}?${url.searchParams} ${authorization}`
        }),
      ),
    ].sort()
  const theirs = taken()
  assert.deepEqual(seen, upTo(5))
  assert.deepEqual(await numbers(flowcore, ['-z', 2, '-i']), seen)
  assert.deepEqual(taken(), theirs)
})

test('buckets are read concurrently and arrive in order, also through the disk', async () => {
  const flowcore = await filled(30, 100)
  Object.assign(flowcore, { latencyMs: 10, bucketsPerPage: 7 })
  assert.deepEqual(await numbers(flowcore, ['-z', 30, '-x', 5, '-b', 40]), upTo(3000))
  assert.equal(flowcore.mostInFlight, 5)
  assert.deepEqual(await numbers(flowcore, ['-m', 150]), upTo(150))
})

test('every URL form picks its event types', async () => {
  const flowcore = await Flowcore.start()
  for (const [n, type] of ['a.0/user.made.0', 'a.0/user.gone.0', 'a.0/userXmade.1', 'b c.0/other.0'].entries())
    flowcore.add(type, { n }, NOON + n * HOUR)
  const forms = {
    '*': [0, 1, 2, 3],
    'a.0/*': [0, 1, 2],
    'a.0/user.made.0.stream': [0],
    'a.0/user.*.stream': [0, 1],
    'a.0/[user.gone.0, userXmade.1].stream': [1, 2],
  }
  for (const [rest, expected] of Object.entries(forms))
    assert.deepEqual(await numbers(flowcore, [], { url: flowcore.url(rest) }), expected)
  assert.deepEqual(await numbers(flowcore, [], { url: 'https://flowcore.io/acme/My%20Shop/b%20c.0/*' }), [3])
  await failsOn(flowcore, flowcore.url('a.0/user.made.0'), /not a stream URL/, { code: 2 })
})

test('an unknown name is an error that lists the known ones', async () => {
  const flowcore = await filled(1, 2)
  await failsOn(flowcore, 'https://flowcore.io/acne/My Shop/*', /no tenant "acne"/)
  await failsOn(flowcore, 'https://flowcore.io/acme/shop/*', /no data core "shop". It has: "My Shop", "Other"/)
  await failsOn(flowcore, flowcore.url('orders/*'), /no flow type "orders". It has: "order.0"/)
  await failsOn(flowcore, flowcore.url('order.0/[order.0,x].stream'), /no event type "x". It has: "order.0", "order.1"/)
  flowcore.fault = url => (url.pathname.endsWith('/events') ? 404 : undefined)
  await failsOn(flowcore, flowcore.url(), /Cannot read bucket 20250601120000 of "order.0" \(HTTP 404/)
})

test('the range is by the time in the id, or by the bucket where that lies outside it', async () => {
  const flowcore = await Flowcore.start()
  for (const [n, minutes] of [-1, 0, 29, 30, 60, 89, 90].entries()) flowcore.add('f/e', { n }, NOON + minutes * 60_000)
  flowcore.add('f/e', { n: 7 }, NOON + 45 * 60_000, Date.now())
  assert.deepEqual(await numbers(flowcore, ['-s', '2025-06-01T12:30', '-e', '2025-06-01T13:30Z']), [3, 4, 5])
  assert.deepEqual(await numbers(flowcore, ['-s', '2025-06-01T12:00', '-e', '2025-06-01T12:01']), [1, 7])
  const {
    files: [{ path }],
    stderr,
  } = await succeeds([flowcore.url(), '-s', '1m', '-e', '1d', '-o', tempFolder()], flowcore)
  assert.deepEqual([await typesOf(path), await rowsOf(path)], [ENVELOPE, []])
  assert.match(stderr, /Exporting from 20.* up to 20.*\n.*no events/)
})

test('big integers and odd payloads survive a pretty-printed page', async () => {
  const flowcore = await Flowcore.start()
  for (const [index, payload] of ['{\r\n "big": 9007199254740993,\n "o": {\n"a": 1.0}\n}', '[1]', '"text"'].entries())
    flowcore.add('f/e', payload, NOON + index)
  const {
    files: [{ path }],
  } = await succeeds([flowcore.url(), '--no-live', '-p', '-o', tempFolder()], flowcore)
  assert.deepEqual((await rowsOf(path)).map(Object.values), [
    ['9007199254740993', '{ "a": 1.0}', null],
    [null, null, '[1]'],
    [null, null, '"text"'],
  ])
})

test('each event is there once when a tenth of the requests fail and pages come empty', async () => {
  const flowcore = await filled(20, 200)
  const random = seeded(7)
  flowcore.fault = () => [429, 503, 'reset', 'cut', 'empty', 'empty'][Math.floor(random() * 40)]
  assert.deepEqual(await numbers(flowcore, ['-z', 10]), upTo(4000))
})

test('Retry-After is honoured, and a timeout halves the page size', async () => {
  const flowcore = await filled(1, 10)
  const faults = [429, 'hang', 'hang']
  Object.assign(flowcore, {
    retryAfter: '1',
    fault: url => (url.pathname.endsWith('/events') ? faults.shift() : undefined),
  })
  assert.deepEqual(await numbers(flowcore, ['--request-timeout', '1s']), upTo(10))
  const requests = flowcore.eventRequests()
  assert.deepEqual(
    requests.map(({ url }) => url.searchParams.get('pageSize')),
    ['1000', '1000', '500', '250'],
  )
  assert.ok(requests[1].at - requests[0].at >= 1000)
})

test('pages of large events are asked for in smaller sizes', async () => {
  const flowcore = await Flowcore.start()
  for (const n of upTo(300)) flowcore.add('f/e', { n, data: 'x'.repeat(60_000) }, NOON + n)
  assert.deepEqual(await numbers(flowcore), upTo(300))
  assert.ok(Number(flowcore.eventRequests().at(-1).url.searchParams.get('pageSize')) < 100)
})

test('a lasting failure and SIGINT leave an earlier file intact', async () => {
  const flowcore = await filled(5, 10)
  const out = tempFolder()
  const args = [flowcore.url(), '--no-live', '-o', out, '-f', 'kept', '--overwrite']
  const onLastBucket = fault => url => (url.searchParams.get('timeBucket') === '20250601160000' ? fault : undefined)
  writeFileSync(join(out, 'kept.parquet'), 'earlier')
  flowcore.fault = onLastBucket(503)
  await fails([...args, '--retries', 2], /Cannot read bucket 20250601160000 .*HTTP 503.* after 2 retries/, flowcore)
  Object.assign(flowcore, { fault: onLastBucket('hang'), requests: [] })
  const running = start(args, flowcore)
  await until(() => flowcore.eventRequests().length === 5, 'the requests')
  assertFailed(await running.stop('SIGINT'), /Interrupted/, 130)
  assert.deepEqual([filesIn(out), readFileSync(join(out, 'kept.parquet'), 'utf8')], [['kept.parquet'], 'earlier'])
})

test('each kind of credential works, the first one wins, and none is ever shown', async () => {
  const flowcore = await filled(1, 2)
  const base = { FLOWCORE_BASE_URL: flowcore.origin }
  flowcore.accepted = new Set(['ApiKey id:oldsecret', 'Bearer jwt'])
  for (const env of [
    { FLOWCORE_API_KEY: 'oldsecret', FLOWCORE_API_KEY_ID: 'id', FLOWCORE_TOKEN: 'x' },
    { FLOWCORE_TOKEN: 'jwt\n', FLOWCORE_CLIENT_ID: 'x' },
  ]) {
    assert.deepEqual(await numbers(flowcore, [], { env: { ...base, ...env } }), [0, 1])
  }
  const refusals = [
    [{}, /No Flowcore credentials.*FLOWCORE_API_KEY/],
    [{ FLOWCORE_API_KEY: API_KEY }, /refused FLOWCORE_API_KEY/],
    [{ FLOWCORE_TOKEN: 'top\nsecret' }, /cannot be sent/],
    [{ FLOWCORE_CLIENT_ID: 'a', FLOWCORE_CLIENT_SECRET: 'topsecret' }, /refused FLOWCORE_CLIENT_ID/],
  ]
  for (const [env, message] of refusals) {
    const { stderr } = await failsOn(flowcore, flowcore.url(), message, { env: { ...base, ...env }, flags: [] })
    assert.doesNotMatch(stderr, /secret/)
  }
})

test('an expired token is renewed', async () => {
  const flowcore = await filled(10, 20)
  flowcore.fault = () => void (flowcore.requests.length % 30 === 0 && flowcore.accepted.clear())
  const env = {
    FLOWCORE_BASE_URL: flowcore.origin,
    FLOWCORE_CLIENT_ID: 'client',
    FLOWCORE_CLIENT_SECRET: 'clientsecret',
  }
  assert.deepEqual(await numbers(flowcore, ['-z', 2, '-x', 4], { env }), upTo(200))
  assert.ok(flowcore.requests.filter(({ method }) => method === 'POST').length > 1)
})

test('a masked event type is warned of', async () => {
  const flowcore = await Flowcore.start()
  flowcore.type('f/people', { sensitiveDataEnabled: true })
  assert.match(
    (await succeeds([flowcore.url(), '--no-live', '-o', tempFolder()], flowcore)).stderr,
    /Warning: .*"f\/people" is masked.*-i/,
  )
})

test('a dedicated tenant has its own event source, and must have a domain', async () => {
  const flowcore = await filled(1, 2)
  flowcore.instance = { isDedicated: true, instance: { status: 'ready', domain: 'acme.example' } }
  assert.deepEqual(await numbers(flowcore), [0, 1])
  flowcore.instance.instance = null
  await failsOn(flowcore, flowcore.url(), /dedicated tenant "acme" has no instance/)
  delete process.env.FLOWCORE_BASE_URL
  assert.deepEqual(
    [serviceUrl('event-source', '/events', [], 'acme.example'), serviceUrl('tenant', '/x'), tokenUrl()].map(String),
    [
      'https://event-source.acme.example/api/v1/events',
      'https://tenant.api.flowcore.io/api/v1/x',
      'https://auth.flowcore.io/realms/flowcore/protocol/openid-connect/token',
    ],
  )
})
