import assert from 'node:assert/strict'
import { after, test } from 'node:test'

import { connectionSettings } from '../../build/sources/postgres/settings.js'
import { assertFailed, fails, start, succeeds, tempFolder, until } from '../support/cli.js'
import { connect, database } from '../support/postgres.js'
import { column, quote } from '../support/read.js'
import { startPgBouncer, startPostgres } from '../support/servers.js'

const secure = await startPostgres({ tls: true, settings: ['max_standby_streaming_delay = 0'] })
after(() => secure.close())
const snapshot = (...flags) => ['postgres', 'snapshot', '-o', tempFolder(), ...flags]

test('each field comes from the first source that has it', () => {
  const resolve = (env, options) => {
    const saved = process.env
    process.env = env
    const {
      servers: [{ host, port }],
      database: name,
      user,
      password,
    } = connectionSettings(options)
    process.env = saved
    return [host, port, name, user, password?.value]
  }
  const libpq = { PGHOST: 'h1', PGPORT: '1', PGDATABASE: 'd1', PGUSER: 'u1', PGPASSWORD: 'p1' }
  const all = {
    ...libpq,
    POSTGRES_HOST: 'h2',
    POSTGRES_PORT: 'tcp://192.0.2.1:2',
    POSTGRES_USERNAME: 'u2',
    POSTGRES_PASSWORD: 'p2',
    PG2P_DB_PASSWORD: 'p3',
  }
  assert.deepEqual(resolve({}), ['localhost', 5432, 'postgres', 'postgres', undefined])
  assert.deepEqual(resolve(libpq), ['h1', 1, 'd1', 'u1', 'p1'])
  assert.deepEqual(resolve(all), ['h2', 2, 'd1', 'u2', 'p3'])
  assert.deepEqual(resolve({ ...all, DATABASE_URL: 'postgresql://u4:p%404@[::1]/d4' }, { database: 'd5' }), [
    '::1',
    2,
    'd5',
    'u4',
    'p@4',
  ])
  assert.deepEqual(resolve({ DATABASE_URL: 'postgres:///d?host=/run/postgresql&user=u' }), [
    '/run/postgresql',
    5432,
    'd',
    'u',
    undefined,
  ])
})

test('sslmode means what it means to libpq', async () => {
  const db = await database('CREATE VIEW link AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()', secure.url)
  const env = query => ({ env: { DATABASE_URL: `${db.url}?${query}` } })
  const root = `sslrootcert=${secure.certificate}`
  const modes = {
    '': true,
    'sslmode=disable': false,
    'sslmode=allow': false,
    'sslmode=require': true,
    [`sslmode=verify-ca&${root}`]: true,
    [`sslmode=verify-full&host=localhost&${root}`]: true,
  }
  for (const [query, encrypted] of Object.entries(modes)) {
    assert.deepEqual(
      await column(`FROM ${quote((await succeeds(snapshot('--table', 'link'), env(query))).files[0].path)}`),
      [encrypted],
      query,
    )
  }
  await fails(snapshot(), /does not match certificate.*sslmode/, env(`sslmode=verify-full&${root}`))
  await fails(snapshot(), /self-signed/, env('sslrootcert=system'))
  await fails(snapshot(), /needs a root certificate/, env('sslmode=verify-ca'))
})

test('a failure to connect gets one line without the password', async () => {
  const cases = [
    [secure.url.replace('hunter2', 'wrong'), /password authentication failed.*password in DATABASE_URL/, 1],
    [secure.url.replace(':hunter2secret', ''), /asks for a password/, 1],
    [`${secure.url}x`, /"postgresx" does not exist.*--db-name/, 1],
    [secure.url.replace(/:\d+\//, ':9/'), /ECONNREFUSED.*--db-host/, 1],
    ['postgres://a:1/secret@127.0.0.1:9/d', /DATABASE_URL is not of the form/, 2],
    ['postgres://a:secret/x@127.0.0.1:9/d', /DATABASE_URL is not of the form/, 2],
  ]
  for (const [DATABASE_URL, message, code] of cases) {
    const { stderr } = await fails(snapshot(), message, { env: { DATABASE_URL }, code })
    assert.doesNotMatch(stderr, /secret|\n./)
  }
})

test('it works through PgBouncer in transaction mode, also with fewer server connections than it wants', async t => {
  const db = await database('CREATE TABLE t AS SELECT i AS id, now() AS created_at FROM generate_series(1, 50000) i')
  const bouncer = await startPgBouncer(db.url, 2)
  t.after(() => bouncer.close())
  const env = { DATABASE_URL: bouncer.url }
  assert.equal((await succeeds(snapshot('--parallelism', 8, '--db-pool-size', 4), { env })).rows, 50_000)
  assert.equal((await succeeds(['postgres', 'sync', '--once', '-o', tempFolder()], { env })).rows, 50_000)
  assert.equal((await succeeds(['postgres', 'mirror', '--once', '-o', tempFolder()], { env })).rows, 50_000)
  assert.deepEqual(await (await connect(bouncer.url)).column('SHOW lock_timeout'), ['0'])
})

test('a standby can be read, and its cancelling a query is explained', async t => {
  const db = await database(
    'CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW slow AS SELECT id FROM t, pg_sleep(60)',
    secure.url,
  )
  const standby = await secure.standby()
  t.after(() => standby.close())
  const env = { DATABASE_URL: standby.url.replace(/postgres$/, db.name) }
  assert.equal((await succeeds(snapshot(), { env })).rows, 1)
  const running = start(snapshot('--table', 'slow'), { env })
  const watcher = await connect(standby.url)
  await until(
    async () => (await watcher(`SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'`)).length,
    'the query',
  )
  await db.query('TRUNCATE t')
  assertFailed(await running.ended, /conflict with recovery.*hot_standby_feedback/)
})
