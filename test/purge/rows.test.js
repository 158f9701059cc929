// Which rows a purge deletes, and what the archive knows afterwards.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase } from '../../dist/index.js'
import { fails, run, sleep, start, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { PLACES } from '../support/places.js'
import { connect, database } from '../support/postgres.js'
import { afterPut, KEYED, KEYLESS, LOG_ENTRY, PARTITIONED, purgeable } from '../support/purge.js'
import { contentsOf } from '../support/read.js'

for (const [name, place] of Object.entries(PLACES))
  for (const format of ['parquet', 'delta'])
    test(`the commands count, purge and restore rows of a ${format} archive on ${name}`, async () => {
      const [db, { url, env: own }] = [await database(KEYED), await place()]
      const options = { env: { ...own, ...db.env } }
      const dump = () => db.query.column('SELECT t::text FROM t ORDER BY id')
      const [before, words] = [await dump(), ['--from', url, '--table', 't']]
      await succeeds(['postgres', 'sync', '--once', '-o', url, '--format', format, '--partition-by', 'month'], options)
      const dry = await run(['postgres', 'purge', ...words, '--before', '2024-01-04'], options)
      assert.match(dry.stdout, /^Would purge 3 rows from public\.t, with created_at before 2024-01-04T00:00:00\.000Z/)
      assert.match(dry.stdout, /do not shrink the disk[^]*Nothing has changed/)
      assert.deepEqual([dry.code, await dump()], [0, before])
      const config = tempFile('before: "2024-01-04"\nyes: true', 'purge.yaml')
      assert.equal((await succeeds(['postgres', 'purge', ...words, '--config', config], options)).rows, 3)
      assert.deepEqual(await dump(), before.slice(3))
      assert.match((await run(['inspect', url], options)).stdout, /^6 rows[^]*Purged from the database: 3 rows/m)
      await succeeds(['verify', url, '--source', 'postgres'], options)
      assert.equal((await succeeds(['postgres', 'restore', ...words], options)).rows, 3)
      assert.deepEqual(await dump(), before)
      assert.equal((await succeeds(['postgres', 'sync', '--once', '-o', url], options)).rows, 0)
      await succeeds(['verify', url, '--source', 'postgres'], options)
    })

test('a dry run changes no file, and counts what would stay', async () => {
  const { db, out, purge, ids } = await purgeable(KEYED)
  await db.query(`UPDATE t SET v = 'new' WHERE id = 2`)
  const before = contentsOf(out)
  const { dryRun, rows, stayed } = await purge({ yes: false })
  assert.deepEqual([dryRun, rows, stayed], [true, 2, { unarchived: 1 }])
  assert.deepEqual([contentsOf(out), await ids()], [before, [1, 2, 3, 4, 5, 6]])
})

test('a late row and a changed one stay with exit code 1, and go after a sync', async () => {
  const { db, out, cycle, purge, ids } = await purgeable(KEYED)
  await db.query(`INSERT INTO t VALUES (7, '2024-01-01Z', 'late'); UPDATE t SET v = 'new' WHERE id = 2`)
  const args = ['postgres', 'purge', '--from', out, '--table', 't', '--before', '2024-01-04', '--yes']
  await fails(args, /2 rows with no equal copy in the archive\. Run sync/, db)
  assert.deepEqual(await ids(), [2, 4, 5, 6, 7])
  await cycle()
  assert.equal((await purge()).rows, 2)
})

test('a difference that PostgreSQL or its settings would hide keeps a row', async () => {
  const { db, stays, ids } = await purgeable(`CREATE TABLE t (id int, created_at timestamptz, f float8, j json, v text);
    INSERT INTO t SELECT i, '2024-01-01Z', 0.1, '{"a":1}', '' FROM generate_series(1, 5) i`)
  await db.query(`ALTER DATABASE ${db.name} SET extra_float_digits = -10; ALTER DATABASE ${db.name} SET TimeZone = 'Pacific/Apia';
    UPDATE t SET f = 0.10000000000000002 WHERE id = 1; UPDATE t SET j = '{"a": 1}' WHERE id = 2;
    UPDATE t SET v = NULL WHERE id = 3; UPDATE t SET created_at = created_at + interval '1 us' WHERE id = 4`)
  assert.deepEqual([await stays(), await ids()], [{ unarchived: 4 }, [1, 2, 3, 4]])
})

test('a copy pays for one deletion, across batches and runs', async () => {
  const twin = `INSERT INTO t VALUES (1, '2024-01-01Z', 'v1');`
  const { db, after, stays, purge, restore, ids, proved } = await purgeable(KEYLESS + twin)
  await db.query(twin)
  assert.deepEqual([await stays({ batchSize: 1 }), await ids()], [{ unarchived: 1 }, [1, 4, 5, 6]])
  assert.deepEqual(await stays(), { unarchived: 1 })
  assert.equal(await after(), 1)
  await proved()
  assert.equal((await purge()).rows, 1)
  await restore()
  assert.deepEqual([await ids(), await after()], [[1, 1, 1, 2, 3, 4, 5, 6], 0])
})

test('a later row with the key of a purged one is a new row', async () => {
  const { after, purge, rows, superseded, proved, restore } = await purgeable(KEYED)
  await purge()
  assert.equal(await after(`INSERT INTO t VALUES (1, '2024-01-01Z', 'other'), (2, '2024-01-02Z', 'v2')`), 2)
  assert.deepEqual((await rows('id, v')).slice(0, 4), ['1 other', '1 v1', '2 v2', '2 v2'])
  assert.deepEqual(await superseded(), [])
  await proved()
  await assert.rejects(restore(), /1 key of these rows with other values/)
})

test('a row that is moved out of the range while the purge waits for it is spared', async () => {
  const { db, purge, ids } = await purgeable(KEYED)
  const other = await connect(db.url)
  await other(`BEGIN; UPDATE t SET created_at = '2030-01-01Z' WHERE id = 2`)
  afterPut(LOG_ENTRY, () => other('COMMIT'))
  assert.deepEqual([(await purge()).rows, await ids()], [2, [2, 4, 5, 6]])
})

test('a row that changes or takes a vacuumed slot between two batches stays', async () => {
  const { db, stays, dump } = await purgeable(
    `${KEYED} UPDATE t SET v = v WHERE id = 3; UPDATE t SET v = v WHERE id = 4`,
  )
  const other = await connect(db.url)
  await other('VACUUM t')
  afterPut(LOG_ENTRY, () =>
    other(`UPDATE t SET v = 'new' WHERE id = 3; INSERT INTO t VALUES (7, '2024-01-01Z', 'late')`),
  )
  assert.deepEqual(await stays({ batchSize: 1 }), { changed: 2 })
  assert.equal((await dump()).filter(row => /new|late/.test(row)).length, 2)
})

test('a locked row stays, and its holder is never the victim of a deadlock', async () => {
  const { db, stays, ids } = await purgeable(KEYED)
  const other = await connect(db.url)
  await other('BEGIN; SELECT FROM t WHERE id = 3 FOR UPDATE')
  const purging = stays()
  await sleep(100)
  await other('SELECT FROM t WHERE id = 1 FOR UPDATE')
  assert.ok((await purging).locked >= 1)
  await other('COMMIT')
  assert.ok((await ids()).includes(3) && !(await ids()).includes(2))
})

test('a column that comes with a default stops a purge, before it or between its batches', async () => {
  const { db, refuses, cycle, purge, ids } = await purgeable(`${KEYED} UPDATE t SET v = v WHERE id = 2`)
  await db.query('ALTER TABLE t ADD a int DEFAULT 5')
  await refuses(/columns have changed.*Run sync/)
  await cycle()
  let altered
  afterPut(LOG_ENTRY, async () => {
    altered = db.query('ALTER TABLE t ADD b int DEFAULT 5')
    await sleep(100)
  })
  await assert.rejects(purge({ batchSize: 1 }), /was altered during the purge/)
  await altered
  assert.equal((await ids()).length, 5)
})

test('a damaged or missing file pays for nothing', async () => {
  const { out, files, refuses, stays, ids } = await purgeable(KEYED)
  const path = join(out, files()[0])
  const bytes = readFileSync(path)
  writeFileSync(path, Buffer.from(bytes).fill(bytes[6] ^ 1, 6, 7))
  await refuses(/checksum|damaged/)
  rmSync(path)
  assert.deepEqual([await stays(), await ids()], [{ unarchived: 1 }, [1, 4, 5, 6]])
})

test('the advice for rows whose file has been removed leads to their purge', async () => {
  const { out, files, purge, cycle, ids } = await purgeable(KEYED)
  const [path, other] = [join(out, files()[0]), tempFolder()]
  rmSync(path)
  await cycle()
  await assert.rejects(purge(), ({ message }) => message.includes(path) && /another output/.test(message))
  await cycle('', { outputDir: other })
  assert.deepEqual([(await purge({ from: other })).rows, await ids()], [1, [4, 5, 6]])
})

test('--before goes by the column that it names, and --where narrows it', async () => {
  const { purge, refuses, ids, out } = await purgeable(
    `${KEYED} ALTER TABLE t ADD due date; UPDATE t SET due = '2024-02-01'::date - id`,
  )
  for (const [options, pattern] of [
    [{ before: '6m' }, /minutes or months.*6mo/],
    [{ before: 'soon' }, /takes an age/],
    [{ before: undefined }, /--before or --where/],
    [{ where: ' ' }, /--where is empty/],
    [{ by: 'v' }, /not a timestamp or date/],
    [{ where: 'id = 1) OR (true' }, /condition|syntax/],
    [{ where: 'nothing = 1' }, /nothing/],
  ])
    await refuses(pattern, options)
  assert.equal((await purge({ before: '1200mo' })).rows, 0)
  assert.equal((await purge({ by: 'due', before: '2024-01-27' })).by, 'due')
  await purge({ where: `id = 1 OR t.v = 'v5' OR v = 'a secret' -- old` })
  assert.deepEqual(await ids(), [2, 3, 4, 5])
  await purge({ before: undefined, where: 'id = 5' })
  assert.deepEqual(await ids(), [2, 3, 4])
  assert.doesNotMatch(JSON.stringify(contentsOf(out)), /secret/)
})

test('the record survives compaction, erasure, a lost state and a copy of the folder', async () => {
  const own = await purgeable(KEYED, { partitionBy: 'month' })
  const { out, after, purge, purgedRows, logger, ids } = own
  await purge({ before: '2024-01-02' })
  await purge()
  await after(`INSERT INTO t VALUES (7, '2024-01-01Z', 'late')`)
  await compact(out, {}, logger)
  assert.equal(await purgedRows(), 3)
  await erase(out, { table: 't', where: 'id = 2', yes: true }, logger)
  assert.equal(await purgedRows(), 2)
  rmSync(join(out, 'table=t/_export'), { recursive: true })
  assert.deepEqual([await after(), await purgedRows()], [0, 2])
  const copy = tempFolder()
  cpSync(out, copy, { recursive: true })
  await own.restore({ from: copy })
  assert.deepEqual(await ids(), [1, 3, 4, 5, 6, 7])
})

test('a row that was erased from the archive goes only with --allow-omissions', async () => {
  const { out, stays, purge, logger, ids } = await purgeable(KEYED)
  await erase(out, { table: 't', where: 'id = 2', yes: true }, logger)
  assert.deepEqual(await stays(), { erased: 1 })
  assert.deepEqual([(await purge({ allowOmissions: true })).rows, await ids()], [1, [4, 5, 6]])
})

test('a signal and --max-duration stop it after the batch', async () => {
  const { stays, ids, purgedRows } = await purgeable(`${KEYED} UPDATE t SET v = v WHERE id = 2`)
  assert.deepEqual(await stays({ maxDuration: '1ms' }), { stopped: 3 })
  const stop = new AbortController()
  afterPut(LOG_ENTRY, () => stop.abort())
  assert.deepEqual(await stays({ batchSize: 1, signal: stop.signal }), { stopped: 2 })
  assert.deepEqual([await ids(), await purgedRows()], [[2, 3, 4, 5, 6], 1])
})

test('a purge and a restore work beside a running sync', async () => {
  const { db, out, purge, restore, rows, proved, purgedRows } = await purgeable(KEYED)
  const running = start(
    ['postgres', 'sync', '-o', out, '--interval', '50ms', '--full-check', '50ms', '--http-port', 0],
    db,
  )
  await running.logged(/Checked/)
  assert.equal((await purge()).rows, 3)
  await db.query(`INSERT INTO t VALUES (7, now(), 'new')`)
  await running.logged(/1 new row/)
  assert.equal((await restore({ where: 'id = 1' })).rows, 1)
  assert.equal((await running.stop()).code, 0, running.stderr)
  assert.deepEqual([await rows('id'), await purgedRows()], [[...'1234567'], 2])
  await proved()
})

test('SELECT and DELETE are all that a role needs', async () => {
  const { db, purge, refuses, restore } = await purgeable(KEYED)
  const as = async grants => ({ db: { url: (await db.role(`GRANT ${grants} ON t TO $role`)).DATABASE_URL } })
  await refuses(/Grant the role SELECT and DELETE/, await as('SELECT'))
  assert.equal((await purge(await as('SELECT, DELETE'))).rows, 3)
  await assert.rejects(restore(await as('SELECT')), /Grant the role SELECT and INSERT/)
  assert.equal((await restore(await as('SELECT, INSERT'))).rows, 3)
})

test('a condition that reads its own table takes the rows that it meant at the start', async () => {
  for (const setup of [KEYED, PARTITIONED]) {
    const { purge, ids } = await purgeable(setup)
    await purge({ before: '2030-01-01', where: 'id IN (SELECT id FROM t ORDER BY id LIMIT 2)', batchSize: 1 })
    assert.deepEqual(await ids(), [3, 4, 5, 6])
  }
})

test('a rewrite of the table between two batches stops the purge', async () => {
  const { db, purge, ids, purgedRows } = await purgeable(KEYED)
  let rewritten
  afterPut(LOG_ENTRY, async () => {
    rewritten = db.query('VACUUM FULL t')
    await sleep(100)
  })
  await assert.rejects(purge({ batchSize: 1 }), /was altered during the purge/)
  await rewritten
  assert.deepEqual([await ids(), await purgedRows()], [[2, 3, 4, 5, 6], 1])
})

test('--column-type may not change a purged value', async () => {
  const { cycle, purge, restore, dump } = await purgeable(
    `${KEYED} UPDATE t SET v = CASE id WHEN 1 THEN '007' ELSE '8' END; ALTER TABLE t ADD n numeric DEFAULT 12345678901234567.89, ADD m text DEFAULT '5'`,
  )
  const before = await dump()
  await purge()
  for (const columnTypes of [{ v: 'INTEGER' }, { n: 'DOUBLE' }])
    await assert.rejects(cycle('', { columnTypes }), /would change values of "[vn]" in rows that were purged/)
  await cycle('', { columnTypes: { m: 'INTEGER' } })
  await restore({ allowOmissions: true })
  assert.deepEqual(await dump(), before)
})
