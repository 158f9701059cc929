import assert from 'node:assert/strict'
import { describe, test } from 'node:test'

import {
  assertFailed,
  BIN,
  endpointsOf,
  fails,
  QUICK_LEASE,
  seeded,
  sleep,
  start,
  succeeds,
  tempFile,
  until,
} from '../support/cli.js'
import { KILLS, seedOf } from '../support/effort.js'
import { Flowcore, HOUR } from '../support/flowcore.js'
import { disk, PLACES, relay, s3 } from '../support/places.js'
import { column, quote } from '../support/read.js'

const YEAR = 365 * 24 * HOUR

async function held(place, expression = 'n::INTEGER') {
  if (!(await place.files()).some(name => name.endsWith('.parquet'))) return []
  return column(
    `SELECT ${expression} FROM read_parquet(${quote(`${await place.local()}/**/*.parquet`)}, union_by_name = true) ORDER BY 1`,
  )
}

const holds = (place, expected) =>
  until(async () => String(await held(place)) === String(expected), `the events ${expected}`)
const follow = (flowcore, place, flags = [], options = {}) =>
  start([flowcore.url(), '-o', place.url, ...flags], {
    ...options,
    env: { ...flowcore.env, ...place.env, ...options.env },
  })
const QUICK = ['--roll-interval', '500ms', '--http-port', 0]

describe('a live export', { concurrency: 3 }, () => {
  test('takes new events, new types and back-dated events, and reports them', async () => {
    const [flowcore, place] = [await Flowcore.start(), await disk()]
    const old = Date.now() - YEAR
    flowcore.add('f/a', { n: 0 }, old)
    const running = follow(flowcore, place, QUICK)
    const get = await endpointsOf(running)
    await holds(place, [0])
    flowcore.add('f/a', { n: 1 })
    flowcore.add('new/type', { n: 2 })
    flowcore.add('f/a', { n: 3 }, Date.now() - 2 * HOUR)
    flowcore.add('f/a', { n: 4 }, old - YEAR)
    flowcore.add('f/a', { n: 5 }, old)
    await holds(place, [0, 1, 2, 3, 4, 5])
    const files = await place.files()
    await sleep(1500)
    assert.deepEqual(
      (await place.files()).filter(name => name.endsWith('.parquet')),
      files.filter(name => name.endsWith('.parquet')),
    )

    const { json } = await get('/metrics')
    assert.deepEqual(json.rows_processed, { 'f/a': 5, 'new/type': 1 })
    assert.deepEqual(Object.keys(json), [
      'rows_processed',
      'files_created',
      'values_rescued',
      'columns_retyped',
      'rows_kept_out',
      'held_columns',
      'error_count',
      'last_export_time',
      'avg_export_duration',
      'lag_seconds',
      'last_errors',
    ])
    assert.match(
      (await get('/metrics', { accept: 'text/plain' })).text,
      /rows_processed_total\{name="f\/a"} 5[^]*lag_seconds \d/,
    )
    assert.deepEqual([(await get('/health')).json, (await get('/ready')).status], [{ status: 'healthy' }, 200])
    const { code, stderr, stdout } = await running.stop('SIGINT')
    assert.equal(code, 0)
    assert.ok(
      stderr
        .trim()
        .split('\n')
        .every(line => JSON.parse(line).level),
    )
    assert.match(stdout, /Read it with: SELECT \* FROM '.*\.parquet'/)
  })

  test('publishes what it holds on SIGTERM, and when its credentials are refused', async () => {
    const [flowcore, place] = [await Flowcore.start(), await disk()]
    flowcore.add('f/a', { n: 0 })
    const first = follow(flowcore, place)
    await first.logged(/Caught up/)
    assert.equal((await first.stop()).code, 0)
    flowcore.add('f/a', { n: 1 })
    const second = follow(flowcore, place)
    await second.logged(/Caught up/)
    flowcore.accepted.clear()
    assertFailed(await second.ended, /refused FLOWCORE_API_KEY/)
    assert.deepEqual(await held(place), [0, 1])
  })

  test('waits out an outage of the source or the store, and shows it', async () => {
    const [flowcore, place] = [await Flowcore.start(), await s3()]
    const link = await relay(place.origin)
    flowcore.add('f/a', { n: 0 })
    const running = follow(flowcore, place, [...QUICK, '--s3-endpoint', link.url, '--retries', 1])
    const get = await endpointsOf(running)
    const health = parts =>
      until(async () => String((await get('/health')).json.unreachable) === parts, `${parts} to be unreachable`)
    await holds(place, [0])
    flowcore.fault = () => 503
    flowcore.add('f/a', { n: 1 })
    await health('source')
    await running.logged(/HTTP 503/)
    await sleep(1500)
    flowcore.fault = () => undefined
    await holds(place, [0, 1])
    link.stop()
    flowcore.add('f/a', { n: 2 })
    await health('store')
    await running.logged(/Cannot reach S3/)
    assert.deepEqual([(await get('/health')).status, (await get('/ready')).status], [503, 200])
    link.down = false
    await holds(place, [0, 1, 2])
    await health('undefined')
    assert.equal((await running.stop()).code, 0)
  })

  test('skips no hour when the clock moves on, and polls a busy hour from where it was', async () => {
    const [flowcore, place] = [await Flowcore.start(), await disk()]
    const clock = tempFile(
      `let shift = 0; const { now } = Date; Date.now = () => now() + shift; process.on('SIGUSR2', () => { shift += ${3 * HOUR} })`,
      'clock.mjs',
    )
    for (let n = 0; n < 5; n++) flowcore.add('f/a', { n })
    const running = follow(flowcore, place, [...QUICK, '-z', 2], {
      program: [process.execPath, '--import', clock, BIN],
    })
    await until(
      () => flowcore.eventRequests().some(({ url }) => url.searchParams.has('afterEventId')),
      'a poll from an id',
    )
    // with the listing gone, only the polls can find these
    flowcore.fault = url => (url.pathname.endsWith('/time-buckets') ? 'hang' : undefined)
    for (const hours of [0, 1, 2, 3]) flowcore.add('f/a', { n: 5 + hours }, Date.now() + hours * HOUR)
    running.child.kill('SIGUSR2')
    await holds(place, [0, 1, 2, 3, 4, 5, 6, 7, 8])
    assert.equal((await running.stop()).code, 0)
  })

  test('goes on when an event type is deleted, and ends at --max or --end', async () => {
    const [flowcore, place] = [await Flowcore.start(), await disk()]
    flowcore.add('f/a', { n: 0 })
    flowcore.add('f/gone', { n: 1 })
    const running = follow(flowcore, place, [...QUICK, '-m', 3])
    await holds(place, [0, 1])
    flowcore.types.delete('f/gone')
    flowcore.add('f/a', { n: 2 })
    assert.equal((await running.ended).code, 0)
    const end = Date.now() + 3000
    flowcore.add('f/a', { n: 3 }, end - 1)
    flowcore.add('f/a', { n: 4 }, end)
    assert.equal((await follow(flowcore, place, ['-e', new Date(end).toISOString()]).ended).code, 0)
    assert.deepEqual(await held(place), [0, 1, 2, 3])
  })

  for (const [name, open] of Object.entries(PLACES)) {
    test(`refuses a newcomer on ${name}, and cannot commit after sleeping through a takeover`, async () => {
      const [flowcore, place] = [await Flowcore.start(), await open()]
      const again = [
        [flowcore.url(), '--no-live', '--resume', '-o', place.url],
        { env: { ...flowcore.env, ...place.env }, program: QUICK_LEASE },
      ]
      flowcore.add('f/a', { n: 0 })
      const sleeper = follow(flowcore, place, [], { program: QUICK_LEASE })
      await sleeper.logged(/Caught up/)
      await fails(again[0], /Another export \(process \d+ on .*\) is writing/, again[1])
      sleeper.child.kill('SIGSTOP')
      assert.equal((await succeeds(...again)).rows, 1)
      sleeper.child.kill('SIGCONT')
      assertFailed(await sleeper.stop(), /has taken over/)
      assert.deepEqual(await held(place), [0])
    })

    test(`holds each event once after ${KILLS} kills on ${name}`, async () => {
      const [flowcore, place, random] = [await Flowcore.start(), await open(), seeded(seedOf(11))]
      const flags = [
        '--roll-interval',
        '200ms',
        '--file-size-threshold',
        '30KB',
        '-z',
        50,
        ...(name === 'disk' ? ['--partition-by', 'day'] : []),
      ]
      const forms = [n => n, n => n + 0.5, n => `"${n}"`]
      const payloads = []
      let count = 0
      let round = 0
      // each round widens the columns of the two rounds before it
      const add = () => {
        const columns = forms.map((form, age) => `"c${round - age}":${form(count)}`)
        const payload = `{"n":${count},${columns}}`
        payloads.push(JSON.parse(payload))
        flowcore.add(
          `f/type${count++ % 3}`,
          payload,
          Date.now() - [0, 0, 2, 30 + count][Math.floor(random() * 4)] * HOUR,
        )
      }
      const arriving = setInterval(add, 40)
      for (; round < KILLS; round++) {
        const running = follow(flowcore, place, flags)
        await sleep(random() * 500)
        if (round % 2) await Promise.race([running.logged(/Published|Rewrote/), sleep(8000)])
        await sleep(random() * 2000)
        assert.equal((await running.stop('SIGKILL')).code, null, running.stderr)
        const sofar = await held(place)
        assert.equal(new Set(sofar).size, sofar.length)
      }
      clearInterval(arriving)
      await succeeds([flowcore.url(), '--no-live', '--resume', '--scan', '-o', place.url, ...flags], {
        env: { ...flowcore.env, ...place.env },
      })
      assert.deepEqual(
        await held(place),
        Array.from({ length: count }, (_, n) => n),
      )
      const files = quote(`${await place.local()}/**/*.parquet`)
      assert.deepEqual(
        await column(
          `SELECT name FROM parquet_schema(${files}) GROUP BY name HAVING count(DISTINCT (type, converted_type)) > 1`,
        ),
        [],
      )
      const rows = await column(`SELECT to_json(row) FROM ${files} row ORDER BY n`)
      const values = rows.map(JSON.parse).map(({ _exact, ...cells }) => ({
        ...Object.fromEntries(Object.entries(cells).filter(([key, cell]) => /^(n|c-?\d+)$/.test(key) && cell !== null)),
        // a number in a column that has become text is spelled out there
        ...Object.fromEntries(Object.entries(_exact ?? {}).map(([key, json]) => [key, JSON.parse(json)])),
      }))
      assert.deepEqual(values, payloads)
      assert.deepEqual(await place.staged(), [])
    })
  }
})
