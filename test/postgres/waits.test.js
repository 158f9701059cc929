import assert from 'node:assert/strict'
import { test } from 'node:test'

import { assertFailed, fails, filesIn, start, succeeds, tempFolder } from '../support/cli.js'
import { connect, database, stallingRelay } from '../support/postgres.js'
import { column, quote } from '../support/read.js'

const TABLES = ['a', 't']
  .map(name => `CREATE TABLE ${name} AS SELECT i AS id, now() AS created_at FROM generate_series(1, 5000) i;`)
  .join('')
const COMMANDS = [['snapshot'], ['sync', '--once']]
const args = (words, out, limit = '1s') => ['postgres', ...words, '-o', out, '--db-timeout', limit]
const countIn = async out => (await column(`SELECT count(*)::INTEGER FROM ${quote(`${out}/**/*.parquet`)}`))[0]

for (const words of COMMANDS) {
  test(`${words[0]} names a locked table and its holder, gives up, and tries again`, async () => {
    const [db, out] = [await database(TABLES), tempFolder()]
    const holder = await connect(db.url)
    const [pid] = await holder.column('BEGIN; LOCK TABLE t; SELECT pg_backend_pid()')
    const running = start(args(words, out, '3s'), db)
    await running.logged(
      new RegExp(`Waiting up to 3 s for a lock on .{1,2}public.t.{1,2}, which is held up by process ${pid}`),
    )
    await running.logged(/Gave up after 3 s .*public\.t.*Try 2 of 3/)
    await holder('COMMIT')
    assert.equal((await running.ended).code, 0, running.stderr)
    assert.equal(await countIn(out), 10_000)
  })

  test(`${words[0]} gives up a COPY that has stopped, and tries again`, async () => {
    const [db, out] = [await database(TABLES), tempFolder()]
    const link = Object.assign(await stallingRelay(db.url), { stalls: 1 })
    const { rows, stderr } = await succeeds([...args(words, out), '--table', 't'], link)
    assert.match(stderr, /Waiting for PostgreSQL.*public\.t[^]*stopped answering.*public\.t.*Try 2 of 3/)
    assert.deepEqual([rows, await countIn(out)], [5000, 5000])
  })
}

test('a lock that stays fails the run after three tries, with nothing published', async () => {
  const [db, out] = [await database(TABLES), tempFolder()]
  await (
    await connect(db.url)
  )('BEGIN; LOCK TABLE t')
  const { stderr } = await fails(args(['snapshot'], out), /Gave up after 1 s .*--db-timeout\.$/, db)
  assert.equal(stderr.match(/Gave up/g).length, 3)
  assert.deepEqual(
    filesIn(out).filter(name => name.endsWith('.parquet')),
    [],
  )
})

test('a service outlasts a server that answers nothing at all', async () => {
  const [db, out] = [await database(TABLES), tempFolder()]
  const link = Object.assign(await stallingRelay(db.url), { stalls: 1, isTotal: true })
  const running = start([...args(['sync'], out), '--table', 't', '--http-port', 0], link)
  await running.logged(/stopped answering/)
  link.isTotal = false
  await running.logged(/5,000 new rows/)
  await running.stop()
  assert.equal(await countIn(out), 5000)
})

test('a query that is slow but at work is waited for, also when no second connection can be had', async () => {
  const db = await database('CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(3)')
  for (const env of [db.env, await db.role('GRANT SELECT ON slow TO $role; ALTER ROLE $role CONNECTION LIMIT 1')]) {
    const { rows, stderr } = await succeeds([...args(['snapshot'], tempFolder()), '--table', 'slow'], { env })
    assert.equal(rows, 1)
    assert.match(stderr, /Waiting for PostgreSQL, which has sent nothing of "public.slow"/)
    assert.doesNotMatch(stderr, /Try 2/)
  }
})

test('a wait can be interrupted', async () => {
  const db = await database(TABLES)
  await (
    await connect(db.url)
  )('BEGIN; LOCK TABLE t')
  const running = start(args(['snapshot'], tempFolder(), '8s'), db)
  await running.logged(/Waiting up to/)
  assertFailed(await running.stop('SIGINT'), /Interrupted/, 130)
})
