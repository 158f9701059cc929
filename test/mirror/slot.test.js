// The hazards of logical replication itself.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { test } from 'node:test'

import { Client } from 'pg'

import { endpointsOf, start, until } from '../support/cli.js'
import { mirror, mirrored, newSlot, server } from '../support/mirror.js'
import { connect, database } from '../support/postgres.js'
import { startPostgres } from '../support/servers.js'

const T = `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'v' FROM generate_series(1, 5) n`
const CHANGE = `UPDATE t SET v = v || 'x' WHERE id = 1`
const bySlot = (setup = T, options, url) => mirror(setup, { slot: newSlot(), ...options }, url)
const startedBySlot = (setup = T, options, url) => mirrored(setup, { slot: newSlot(), ...options }, url)
const published = async db =>
  (await db.query('SELECT tablename FROM pg_publication_tables ORDER BY 1')).map(row => row.tablename)

test('the application can still update tables without a usable key', async () => {
  const { db, after } =
    await startedBySlot(`${T}; CREATE TABLE keyless AS SELECT 1 AS n; CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE);
    CREATE TABLE nothing (n int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
    CREATE TABLE parted (n int) PARTITION BY RANGE (n); CREATE TABLE part PARTITION OF parted DEFAULT`)
  assert.deepEqual(await published(db), ['t'])
  await after(
    ['keyless', 'deferred', 'nothing', 'parted']
      .map(name => `INSERT INTO ${name} VALUES (1); UPDATE ${name} SET n = 2`)
      .join(';'),
  )
  await after('ALTER TABLE t DROP CONSTRAINT t_pkey')
  await after(CHANGE)
})

test('a transaction that was open when its table was published, or at a cycle, is not lost', async () => {
  const { db, after } = await bySlot(`${T}; CREATE TABLE u (id int PRIMARY KEY)`, { tables: ['t', 'u'] })
  await after('', { tables: ['t'] })
  const open = await connect(db.url)
  await open(`BEGIN; INSERT INTO u VALUES (1); UPDATE t SET v = 'late' WHERE id = 2`)
  await after()
  assert.equal(await after(CHANGE), 1)
  await open('COMMIT')
  assert.equal(await after(), 2)
  assert.equal(await after('INSERT INTO u VALUES (2)'), 1)
})

test('a commit that the log has and no snapshot sees yet is kept for the next cycle', async () => {
  const { db, after } = await startedBySlot()
  const waiting = await connect(db.url)
  const setStandby = async name => {
    await db.query(`ALTER SYSTEM SET synchronous_standby_names = '${name}'`)
    await db.query('SELECT pg_reload_conf(), pg_sleep(0.3)')
  }
  await setStandby('absent')
  const commit = waiting(CHANGE)
  await until(
    async () => (await db.query(`SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)).length,
    'the wait',
  )
  assert.equal(await after().finally(() => setStandby('')), 0)
  await commit
  assert.equal(await after(), 1)
})

test('an asynchronous commit arrives in the same cycle', async () => {
  const { db, run } = await bySlot()
  await run()
  for (let round = 0; round < 3; round++) {
    await db.query(`SET synchronous_commit = off; ${CHANGE}`)
    assert.equal((await run()).rows, 1)
  }
})

test('a slot that is ahead, made anew, dropped or older than its publication leaves no gap', async () => {
  const { db, after, run, slot } = await startedBySlot()
  const drop = `SELECT pg_drop_replication_slot('${slot}')`
  for (const harm of [
    [`SELECT pg_replication_slot_advance('${slot}', pg_current_wal_lsn())`],
    [drop, `SELECT pg_create_logical_replication_slot('${slot}', 'pgoutput')`],
    [drop],
    [`DROP PUBLICATION export_parquet_${slot}`, CHANGE],
    [
      `ALTER PUBLICATION export_parquet_${slot} DROP TABLE t`,
      `DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (6)`,
      `ALTER PUBLICATION export_parquet_${slot} ADD TABLE t`,
    ],
  ]) {
    for (const statement of [CHANGE, ...harm]) await db.query(statement)
    await after()
    await db.query(CHANGE)
    assert.equal((await run()).rows, 1)
  }
  await run({ dropSlot: true })
  assert.deepEqual(
    [await db.query(`SELECT FROM pg_replication_slots WHERE slot_name = '${slot}'`), await published(db)],
    [[], []],
  )
})

test('an invalidated slot and a failover leave no gap', async t => {
  const own = await startPostgres({ settings: ['wal_level = logical', 'max_slot_wal_keep_size = 1MB'] })
  t.after(own.close)
  const { db, after, run, rows } = await startedBySlot(T, {}, own.url)
  for (const statement of [CHANGE, 'SELECT pg_switch_wal()', CHANGE, 'SELECT pg_switch_wal()', 'CHECKPOINT'])
    await db.query(statement)
  assert.deepEqual(await db.query('SELECT wal_status FROM pg_replication_slots'), [{ wal_status: 'lost' }])
  assert.equal(await after(), 5)
  const standby = await own.standby()
  t.after(standby.close)
  const url = db.url.replace(new URL(own.url).port, new URL(standby.url).port)
  await assert.rejects(run({ db: { url } }), /--slot needs the primary/)
  await run({ db: { url }, slot: undefined })
  const promoted = await connect(url)
  await promoted('SELECT pg_promote()')
  await after(`UPDATE t SET v = 'never replicated'`)
  await promoted(`UPDATE t SET v = 'promoted'`)
  await run({ db: { url } })
  assert.deepEqual([...new Set((await rows()).map(({ v }) => v))], ['promoted'])
})

test('an existing publication is used as it is, and what it filters is compared', async () => {
  const { db, after, run } = await bySlot(
    `${T}; CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1), (2);
    CREATE TABLE f AS SELECT 1 AS id; ALTER TABLE f ADD PRIMARY KEY (id);
    CREATE PUBLICATION "Own, all" FOR TABLE t, p, f WHERE (id > 100) WITH (publish_via_partition_root)`,
    { publication: 'Own, all' },
  )
  await assert.rejects(run({ publication: 'other' }), /has no publication "other"/)
  await after()
  assert.equal(await after(`${CHANGE}; INSERT INTO p VALUES (3); INSERT INTO f VALUES (2)`), 4)
  await run({ dropSlot: true })
  assert.deepEqual(await published(db), ['f', 'p', 't'])
})

test('a publication that is missing is created or left out', async () => {
  const { db, after, run } = await bySlot()
  await assert.rejects(run({ publication: 'own' }), /Create it, or leave out --publication/)
  await after()
  await db.query('CREATE PUBLICATION own FOR TABLE t')
  await after(CHANGE, { publication: 'own' })
})

test('a slot of another program takes another name, and a server without a free slot has one dropped', async () => {
  const { db, after, run, slot } = await bySlot()
  await db.query(`SELECT pg_create_logical_replication_slot('${slot}', 'pgoutput')`)
  await assert.rejects(run(), /was not made by a mirror.* Choose another name/)
  await db.query(`SELECT pg_create_physical_replication_slot('filler' || n)
    FROM generate_series(1, current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n`)
  const other = { slot: newSlot() }
  try {
    await assert.rejects(run(other), /no free slot. Drop one/)
    await db.query(`SELECT pg_drop_replication_slot('filler1')`)
    assert.equal(await after('', other), 5)
  } finally {
    await db.query(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^filler'`)
  }
})

test('a mirror whose slot another session reads takes a slot of its own', async () => {
  const { db, after, run, slot } = await startedBySlot()
  const reader = new Client({ connectionString: db.url, replication: 'database' })
  await reader.connect()
  const started = once(reader.connection, 'replicationStart')
  reader
    .query(`START_REPLICATION SLOT ${slot} LOGICAL 0/0 (proto_version '1', publication_names 'export_parquet_${slot}')`)
    .catch(() => {})
  try {
    await started
    await db.query(CHANGE)
    await assert.rejects(run(), /Give each mirror a slot of its own/)
    await after('', { slot: newSlot() })
  } finally {
    await reader.end()
  }
})

test('missing settings and rights give the statements to run', async () => {
  const plain = await bySlot(T, {}, process.env.TEST_POSTGRES_URL)
  await assert.rejects(plain.run(), /ALTER SYSTEM SET wal_level = logical/)
  const { db, run, slot } = await bySlot(`${T}; CREATE ROLE lake LOGIN PASSWORD 'p'; GRANT SELECT ON t TO lake`)
  const asRole = more => run({ db: { url: db.url.replace(/\/\/.*@/, '//lake:p@') }, ...more })
  const follow = async (pattern, more) => db.query(pattern.exec(await asRole(more).catch(({ message }) => message))[0])
  await follow(/ALTER ROLE .*;/)
  await follow(/CREATE PUBLICATION .*;/)
  assert.equal((await asRole({ publication: `export_parquet_${slot}` })).rows, 5)
  await assert.rejects(run({ slot: 'No' }), /small letters/)
})

test('a transaction with more keys than are held makes a new copy', async () => {
  const { db, run } = await startedBySlot('CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES (0)')
  await db.query(`INSERT INTO t SELECT n || repeat('x', 1000) FROM generate_series(1, 40000) n`)
  assert.equal((await run()).rows, 40_001)
})

test('an idle database does not make the slot hold the log, and the metrics say so', async () => {
  const [{ db, out, slot }, busy] = [await bySlot(), await database('', server.url)]
  const running = start(
    ['postgres', 'mirror', '-o', out, '--slot', slot, '--interval', '200ms', '--http-port', '0'],
    db,
  )
  const get = await endpointsOf(running)
  await running.logged(/Checked 1 table/)
  await busy.query('CREATE TABLE filler AS SELECT generate_series(1, 200000)')
  const [{ lsn }] = await db.query('SELECT pg_current_wal_lsn()::text AS lsn')
  const isPast = `SELECT FROM pg_replication_slots WHERE slot_name = '${slot}' AND restart_lsn >= '${lsn}'`
  await until(async () => (await db.query('CHECKPOINT').then(() => db.query(isPast))).length, 'the slot to move')
  const metrics = () => get('/metrics').then(({ json }) => json)
  await until(async () => (await metrics()).held_wal_bytes < 1e6, 'the metric')
  assert.ok((await metrics()).lag_seconds < 60)
  assert.equal((await running.stop()).code, 0)
})

test('a schema that leaves the publication for a while leaves no gap, and an unreadable table stops no other', async () => {
  const { db, after, run, rows } = await startedBySlot(
    `${T}; CREATE PUBLICATION every FOR TABLES IN SCHEMA public; CREATE ROLE limited LOGIN REPLICATION PASSWORD 'p'; GRANT SELECT ON t TO limited`,
    { publication: 'every' },
  )
  for (const statement of ['ALTER PUBLICATION every DROP TABLES IN SCHEMA public', CHANGE]) await db.query(statement)
  await after('ALTER PUBLICATION every ADD TABLES IN SCHEMA public')
  await db.query('CREATE TABLE closed (id int PRIMARY KEY); DELETE FROM t WHERE id > 1')
  await assert.rejects(
    run({ db: { url: db.url.replace(/\/\/.*@/, '//limited:p@') } }),
    /1 table failed.*permission denied/,
  )
  assert.deepEqual(await rows(), [{ id: 1, v: 'vx' }])
})
