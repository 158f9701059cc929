// When a purge drops a partition, and how a restore makes it again.
import assert from 'node:assert/strict'
import { mock, test } from 'node:test'

import { Client } from 'pg'

import { mirrorPostgres, snapshotPostgres, syncPostgres } from '../../dist/index.js'
import { sleep, tempFolder } from '../support/cli.js'
import { connect } from '../support/postgres.js'
import { afterPut, DAYS, PARTITION_RECORD, PARTITIONED, purgeable } from '../support/purge.js'

const bounds = db =>
  db.query(`SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_class WHERE relispartition ORDER BY 1`)

test('a partition in the range is dropped, another loses rows, and both come back', async () => {
  const { db, purge, restore, partitions, ids, dump, after, proved, purgedRows } = await purgeable(PARTITIONED)
  const before = [await dump(), await bounds(db)]
  for (const yes of [false, true]) {
    const { rows, droppedPartitions, rowsInPlace } = await purge({ yes })
    assert.deepEqual([rows, droppedPartitions, rowsInPlace], [3, ['public.p1'], 1])
  }
  assert.deepEqual(
    [await partitions(), await ids(), await after(), await purgedRows()],
    [['p2', 'p3'], [4, 5, 6], 0, 3],
  )
  await proved()
  assert.deepEqual((await restore({ where: 'id = 3' })).createdPartitions, [])
  assert.deepEqual((await restore()).createdPartitions, ['public.p1'])
  assert.deepEqual([await dump(), await bounds(db)], before)
  assert.deepEqual([await after(), await purgedRows()], [0, 0])
  await proved()
})

test('a partition stays if one of its rows fails --where or has no copy', async () => {
  const { db, purge, stays, partitions, ids } = await purgeable(PARTITIONED)
  await purge({ before: '2024-01-03', where: 'id <> 2' })
  await db.query(`UPDATE t SET v = 'new' WHERE id = 4`)
  assert.deepEqual(
    [await partitions(), await ids()],
    [
      ['p1', 'p2', 'p3'],
      [2, 3, 4, 5, 6],
    ],
  )
  assert.deepEqual(await stays({ before: '2024-01-05' }), { unarchived: 1 })
  assert.deepEqual(
    [await partitions(), await ids()],
    [
      ['p2', 'p3'],
      [4, 5, 6],
    ],
  )
})

test('a DEFAULT partition is never dropped, and does not keep another from it', async () => {
  const { purge, restore, partitions, dump } = await purgeable(
    `${PARTITIONED} CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (0, '2020-01-01Z', 'old')`,
  )
  const before = await dump()
  assert.deepEqual([(await purge()).rows, await partitions()], [4, ['p2', 'p3', 'rest']])
  await restore()
  assert.deepEqual([await dump(), await partitions()], [before, ['p1', 'p2', 'p3', 'rest']])
})

for (const change of [`INSERT INTO t VALUES (7, '2024-01-01Z', 'late')`, `UPDATE p1 SET v = 'late' WHERE id = 1`])
  test(`a write after the proof saves the partition: ${change.split(' ')[0]}`, async () => {
    const { db, stays, partitions, dump } = await purgeable(`${PARTITIONED} COMMENT ON TABLE p1 IS 'ours'`)
    afterPut(PARTITION_RECORD, () => db.query(change))
    assert.deepEqual([await stays(), await partitions()], [{ unarchived: 1 }, ['p1', 'p2', 'p3']])
    assert.equal((await dump()).filter(row => row.includes('late')).length, 1)
    assert.deepEqual(await db.query.column(`SELECT obj_description('p1'::regclass)`), ['ours'])
  })

test('a reader that holds the parent does not make inserts wait for the DETACH', async () => {
  const { db, purge, partitions } = await purgeable(PARTITIONED)
  const reader = await connect(db.url)
  await reader('BEGIN; SELECT FROM t')
  const detaching = new Promise(resolve => afterPut(PARTITION_RECORD, resolve))
  const purging = purge()
  await detaching
  await db.query(`SET lock_timeout = '900ms'`)
  for (let id = 10; id < 20; id++) await db.query(`INSERT INTO t VALUES (${id}, now(), 'new')`).then(() => sleep(100))
  await reader('COMMIT')
  assert.deepEqual([(await purging).rows, await partitions()], [3, ['p2', 'p3']])
})

test('a partition that a key refers to goes only once its rows have, and the key stays', async () => {
  const { db, stays, purge, partitions } = await purgeable(`${PARTITIONED}
    CREATE TABLE c (id int, at timestamptz, FOREIGN KEY (id, at) REFERENCES t); INSERT INTO c VALUES (1, '2024-01-01Z')`)
  assert.deepEqual([await stays(), await partitions()], [{ referenced: 1 }, ['p1', 'p2', 'p3']])
  await db.query('DELETE FROM c')
  assert.deepEqual((await purge()).droppedPartitions, ['public.p1'])
  await assert.rejects(db.query(`INSERT INTO c VALUES (9, '2024-01-05Z')`), { code: '23503' })
})

test('a partition that a view needs, or that the role does not own, loses its rows and stays', async () => {
  const { db, purge, partitions, ids, logger } = await purgeable(`${PARTITIONED} CREATE VIEW first AS TABLE p1`)
  await purge({ before: '2024-01-03' })
  await purge({ before: '2024-01-05', db: { url: (await db.role('GRANT SELECT, DELETE ON t TO $role')).DATABASE_URL } })
  assert.deepEqual(
    [await partitions(), await ids()],
    [
      ['p1', 'p2', 'p3'],
      [5, 6],
    ],
  )
  assert.match(logger.lines.join('\n'), /a view or a foreign key depends[^]*does not own/)
})

test('rows at one address of two partitions are told apart', async () => {
  const { purge, ids } = await purgeable(PARTITIONED)
  await purge({ before: undefined, where: 'id = 3' })
  assert.deepEqual(await ids(), [1, 2, 4, 5, 6])
})

test('partitions of partitions, with quoted names and bounds without a zone, come back', async () => {
  const { db, purge, restore, dump, partitions } = await purgeable(`CREATE SCHEMA "Old one";
    CREATE TABLE t (id int, day timestamp, v text DEFAULT 'x') PARTITION BY RANGE (day);
    CREATE TABLE "Old one"."a'b" PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2024-01-04') PARTITION BY HASH (id);
    CREATE TABLE h0 PARTITION OF "Old one"."a'b" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE h1 PARTITION OF "Old one"."a'b" FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE later PARTITION OF t FOR VALUES FROM ('2024-01-04') TO (MAXVALUE); SET TimeZone = UTC; INSERT INTO t ${DAYS}`)
  await db.query(
    `ALTER DATABASE ${db.name} SET TimeZone = 'America/Lima'; ALTER DATABASE ${db.name} SET DateStyle = 'SQL, DMY'`,
  )
  const before = [await dump(), await bounds(db)]
  assert.deepEqual([(await purge()).rows, await partitions()], [3, ['later']])
  await restore()
  assert.deepEqual([await dump(), await bounds(db)], before)
})

test('a partition is made again after its parent has been renamed', async () => {
  const { purge, restore, cycle } = await purgeable(PARTITIONED)
  await purge()
  await cycle('ALTER TABLE t RENAME TO u')
  for (const dryRun of [true, false])
    assert.deepEqual((await restore({ table: 'u', dryRun })).createdPartitions, ['public.p1'])
})

test('while a partition is detached a snapshot fails, and another archive and a mirror pass over it', async () => {
  const { db, purge, logger } = await purgeable(PARTITIONED)
  const source = () => ({ db: { url: db.url }, outputDir: tempFolder(), once: true })
  const { query } = Client.prototype
  const hook = mock.method(Client.prototype, 'query', function (text, ...rest) {
    if (!String(text).includes('IN ACCESS EXCLUSIVE MODE')) return query.call(this, text, ...rest)
    hook.mock.restore()
    return meanwhile().then(() => query.call(this, text, ...rest))
  })
  const seen = []
  async function meanwhile() {
    seen.push(await snapshotPostgres(source(), logger).catch(({ message }) => /purge has detached/.test(message)))
    for (const job of [syncPostgres, mirrorPostgres])
      seen.push((await job(source(), logger)).tables.map(({ rows }) => rows))
  }
  assert.deepEqual([(await purge()).droppedPartitions, seen], [['public.p1'], [true, [4], [4]]])
})

test('a partition that a purge cannot attach again is attached by the next one, or by its owner', async () => {
  for (const isByHand of [false, true]) {
    const { db, purge, ids } = await purgeable(PARTITIONED)
    const { query } = Client.prototype
    const hook = mock.method(Client.prototype, 'query', function (text, ...rest) {
      const isRefused = /IN ACCESS EXCLUSIVE MODE|ATTACH PARTITION/.test(text)
      return query.call(this, isRefused ? 'SELECT 1 / 0' : text, ...rest)
    })
    const { message } = await purge().catch(error => error)
    hook.mock.restore()
    const [, statements] = /left "public.p1" detached.* Run the purge again, or as its owner: (.*)/.exec(message)
    if (isByHand) await db.query(statements)
    assert.deepEqual([(await purge()).rows, await ids()], [3, [4, 5, 6]])
  }
})
