import assert from 'node:assert/strict'
import { describe, test } from 'node:test'

import { endpointsOf, fails, seeded, sleep, start, succeeds, until } from '../support/cli.js'
import { KILLS, seedOf } from '../support/effort.js'
import { disk, PLACES } from '../support/places.js'
import { connect, database } from '../support/postgres.js'
import { column, quote } from '../support/read.js'
import { startPostgres } from '../support/servers.js'

const TABLE =
  'CREATE TABLE t (id serial PRIMARY KEY, updated_at timestamptz DEFAULT now()); INSERT INTO t DEFAULT VALUES'
const serve = (env, ...flags) => start(['postgres', 'sync', '--http-port', 0, ...flags], { env })

describe('the sync service', { concurrency: 2 }, () => {
  test('runs on the variables of go-vault, outlives the database, and counts a failing table', async t => {
    const server = await startPostgres()
    t.after(() => server.close())
    const [db, place] = [
      await database(`${TABLE}; CREATE TABLE bad AS SELECT 'NaN'::numeric(5,2) AS n, now() AS at`, server.url),
      await disk(),
    ]
    const url = new URL(db.url)
    const running = start(['postgres', 'sync'], {
      env: {
        POSTGRES_HOST: url.hostname,
        POSTGRES_PORT: url.port,
        POSTGRES_DATABASE: db.name,
        POSTGRES_USERNAME: url.username,
        POSTGRES_PASSWORD: url.password,
        DATA_PATH: place.url,
        EXPORT_INTERVAL: '300ms',
        LOG_LEVEL: 'DEBUG',
        HTTP_PORT: '0',
      },
    })
    const get = await endpointsOf(running)
    const exported = rows => until(async () => (await get('/metrics')).json.rows_processed.t === rows, `${rows} rows`)
    await exported(1)
    await until(async () => /"public.bad".*NaN/.test((await get('/metrics')).json.last_errors), 'the failure')
    assert.deepEqual((await get('/health')).json, { status: 'healthy' })
    server.stop()
    assert.deepEqual([(await get('/health')).status, (await get('/ready')).status], [503, 200])
    await running.logged(/Cannot connect/)
    server.start()
    await (
      await connect(db.url)
    )('INSERT INTO t DEFAULT VALUES; CREATE TABLE added AS SELECT now() AS at')
    await exported(2)
    await until(async () => (await get('/metrics')).json.rows_processed.added === 1, 'the new table')
    const shown = [await get('/health'), await get('/metrics'), await get('/metrics', { accept: 'text/plain' })]
    assert.equal(shown[0].status, 200)
    await fails(['postgres', 'sync', '--once', '-o', place.url], /Another export/, db)
    const { code, stderr } = await running.stop()
    assert.equal(code, 0)
    assert.ok(![stderr, ...shown.map(({ text }) => text)].join().includes(url.password))
  })

  test('follows a cron expression', async () => {
    const [db, place] = [await database(TABLE), await disk()]
    // gaps of 2 and 4 seconds in turn, which no fixed interval gives
    const seconds = [...Array(60).keys()].filter(second => [0, 2].includes(second % 6))
    const running = serve(db.env, '-o', place.url, '--interval', `${seconds} * * * * *`)
    await running.logged(/(Checked 1 table[^]*){4}/)
    const times = (await running.stop()).stderr
      .split('\n')
      .filter(line => line.includes('Checked'))
      .map(line => JSON.parse(line))
      .map(({ time, msg }) => Date.parse(time) - /(\d+) ms/.exec(msg)[1])
    // the first cycle starts at once
    const starts = times.slice(1).map(ms => Math.floor((ms + 50) / 1000))
    assert.equal(new Set(starts).size, starts.length)
    for (const start of starts) assert.ok(seconds.includes(start % 60), `a cycle began at second ${start % 60}`)
    await fails(['postgres', 'sync', '--interval', 'hourly'], /duration .* or a cron expression/, { ...db, code: 2 })
  })

  for (const [outcome, timeout, rows] of [
    ['finishes', '60s', 1],
    ['abandons', '1s', 0],
  ]) {
    test(`${outcome} its work on SIGTERM with --shutdown-timeout ${timeout}`, async () => {
      const [db, place] = [await database(TABLE), await disk()]
      await db.query('BEGIN; LOCK TABLE t')
      const running = serve(db.env, '-o', place.url, '--shutdown-timeout', timeout)
      await until(
        async () => (await db.query(`SELECT FROM pg_locks WHERE NOT granted AND relation = 't'::regclass`)).length,
        'a blocked cycle',
      )
      running.child.kill('SIGTERM')
      if (rows > 0) await sleep(300).then(() => db.query('COMMIT'))
      assert.equal((await running.ended).code, 0)
      assert.equal((await place.files()).filter(name => name.endsWith('.parquet')).length, rows)
    })
  }

  for (const [name, open] of Object.entries(PLACES)) {
    test(`holds each row once after ${KILLS} kills on ${name}`, async () => {
      const [place, random] = [await open(), seeded(seedOf(13))]
      const db = await database(
        'CREATE TABLE keyed (id serial PRIMARY KEY, at timestamptz, n numeric); CREATE TABLE keyless (id int, at timestamptz, n numeric)',
      )
      const times = [
        'now()',
        'now()',
        `date_trunc('minute', now())`,
        `now() - interval '1 hour'`,
        `now() - interval '1 year' - random() * interval '9 days'`,
        'NULL',
      ]
      const env = { ...db.env, ...place.env }
      let round = 0
      const write = async holdMs => {
        const query = await connect(db.url)
        while (round < KILLS) {
          const values = `${times[Math.floor(random() * times.length)]}, 1e-${Math.min(round, 20)}`
          await query(
            `BEGIN; INSERT INTO keyed (at, n) VALUES (${values}); INSERT INTO keyless VALUES (${Math.floor(random() * 3)}, ${values})`,
          )
          await sleep(random() * holdMs)
          await query('COMMIT')
        }
      }
      const writers = [60, 200, 5000].map(write)
      for (; round < KILLS; round++) {
        const running = serve(env, '-o', place.url, '--interval', '100ms')
        if (round % 2) await running.logged(/Exporting/)
        await sleep(random() * 2500)
        assert.equal((await running.stop('SIGKILL')).code, null, running.stderr)
        assert.doesNotMatch(running.stderr, /"error"/)
      }
      await Promise.all(writers)
      await succeeds(['postgres', 'sync', '--once', '-o', place.url], { env })
      const folder = await place.local()
      for (const table of ['keyed', 'keyless']) {
        const held = await column(
          `SELECT concat_ws(' ', id, epoch_us("at"), rtrim(n::VARCHAR, '0.')) FROM ${quote(`${folder}/table=${table}/**/*.parquet`)}`,
        )
        const source = await db.query.column(
          `SELECT concat_ws(' ', id, (extract(epoch FROM at) * 1e6)::int8, rtrim(n::text, '0.')) FROM ${table}`,
        )
        assert.ok(source.length > 20)
        assert.deepEqual(held.sort(), source.sort())
      }
      assert.deepEqual(await place.staged(), [])
    })
  }
})
