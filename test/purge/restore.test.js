// What a restore takes, and what it refuses.
import assert from 'node:assert/strict'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout } from 'node:timers/promises'

import { inspect, mirrorPostgres, snapshotPostgres } from '../../dist/index.js'
import { Load } from '../../dist/jobs/database/restore/load.js'
import { tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { linesOf } from '../support/proof.js'
import { KEYED, KEYLESS, purgeable } from '../support/purge.js'
import { contentsOf, sql } from '../support/read.js'

test('it takes the purged rows, and those that left in other ways only with --all-rows', async () => {
  const { db, out, purge, restore, ids } = await purgeable(KEYED)
  await purge()
  await db.query('DELETE FROM t WHERE id = 5')
  const before = contentsOf(out)
  const dry = await restore({ dryRun: true })
  assert.deepEqual([dry.rows, dry.otherRows, await ids(), contentsOf(out)], [3, 1, [4, 6], before])
  assert.deepEqual([(await restore()).otherRows, await ids()], [1, [1, 2, 3, 4, 6]])
  assert.equal((await restore()).rows, 0)
  const all = await restore({ allRows: true })
  assert.deepEqual([all.rows, all.skipped, await ids()], [1, 5, [1, 2, 3, 4, 5, 6]])
})

for (const format of ['parquet', 'delta'])
  test(`the latest version is the one that sync last saw, in a ${format} archive`, async () => {
    const own = await purgeable(KEYED.replace('created_at', 'updated_at'), { format })
    const { db, out, cycle, restore, logger } = own
    await cycle(`UPDATE t SET updated_at = '2024-01-09Z', v = 'later' WHERE id = 1`)
    await cycle(`UPDATE t SET updated_at = '2023-01-01Z', v = 'backdated' WHERE id = 2`)
    const expected = ['1 later', '2 backdated', '3 v3', '4 v4', '5 v5', '6 v6']
    const texts = rows => rows.map(({ id, v }) => `${id} ${v}`).sort()
    assert.equal((await linesOf(out)).length, 8)
    assert.deepEqual(texts((await linesOf(out, { latest: true })).map(line => JSON.parse(line))), expected)
    assert.deepEqual(await linesOf(out, { latest: true, where: `v = 'v1'` }), [])
    if (format === 'parquet') {
      await sql((await inspect(out, { ddl: 'duckdb' }, logger)).outputs[0].ddl)
      assert.deepEqual(texts(await sql('FROM t_latest')), expected)
    }
    await db.query('TRUNCATE t')
    assert.equal((await restore({ allRows: true, where: `v IN ('v1', 'v2')` })).rows, 0)
    await restore({ allRows: true })
    assert.deepEqual(texts(await db.query('TABLE t')), expected)
  })

test('an equal row is skipped, and a key with other values stops it all', async () => {
  const { db, purge, restore, ids, dump } = await purgeable(KEYED)
  await purge()
  await db.query(`INSERT INTO t VALUES (1, '2024-01-01Z', 'v1'), (2, '2030-01-01Z', 'other')`)
  const before = await dump()
  await assert.rejects(restore(), /1 key of these rows with other values, such as .*2.*Nothing was restored/)
  assert.deepEqual(await dump(), before)
  const { rows, skipped } = await restore({ where: 'id <> 2' })
  assert.deepEqual([rows, skipped, await ids()], [1, 1, [1, 2, 3, 4, 5, 6]])
})

test('equal rows without a key are counted', async () => {
  const { db, restore, ids } = await purgeable(
    `${KEYLESS} INSERT INTO t SELECT t.* FROM t, generate_series(1, 2) WHERE id = 1`,
  )
  await db.query('DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE id = 1) OR id > 1')
  assert.equal((await restore({ allRows: true, where: 'id < 3' })).rows, 2)
  assert.deepEqual(await ids(), [1, 1, 1, 2])
})

test('identity and generated columns come back, and a sequence only moves on', async () => {
  const { db, purge, restore, dump } =
    await purgeable(`CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n serial,
      created_at timestamptz DEFAULT '2024-01-01Z', twice int GENERATED ALWAYS AS (n * 2) STORED);
    INSERT INTO t (created_at) SELECT '2024-01-01Z' FROM generate_series(1, 3)`)
  const before = await dump()
  await purge()
  await db.query('ALTER TABLE t ALTER id RESTART; ALTER SEQUENCE t_n_seq RESTART 100')
  await restore()
  assert.deepEqual(await dump(), before)
  assert.deepEqual(await db.query('INSERT INTO t DEFAULT VALUES RETURNING id, n'), [{ id: '4', n: '100' }])
})

test('an INSERT trigger needs --allow-triggers, and must leave the rows as they are', async () => {
  const { db, purge, restore, ids, purgedRows } = await purgeable(KEYED)
  await purge()
  await db.query(`CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.id = 2 THEN NEW.v = 'touched'; END IF; RETURN NEW; END $$;
    CREATE TRIGGER touch BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION touch()`)
  await assert.rejects(restore(), /INSERT trigger "touch"\. Pass --allow-triggers/)
  await assert.rejects(restore({ allowTriggers: true }), /would not hold 1 row as stored/)
  assert.deepEqual([await ids(), await purgedRows()], [[4, 5, 6], 3])
  assert.equal((await restore({ allowTriggers: true, where: 'id <> 2' })).rows, 2)
})

test('a column that came after the purge takes its default, and a renamed one its values', async () => {
  const { db, purge, restore, cycle, after, proved } = await purgeable(KEYED)
  await purge({ before: '2024-01-02' })
  await cycle('ALTER TABLE t ADD a int DEFAULT 5; UPDATE t SET a = NULL WHERE id = 2')
  await purge({ before: '2024-01-03' })
  await db.query(`ALTER TABLE t ADD b int NOT NULL DEFAULT 7; ALTER TABLE t RENAME v TO w`)
  await restore()
  assert.deepEqual(await db.query.column('SELECT (w, a, b) FROM t WHERE id < 3 ORDER BY id'), ['(v1,5,7)', '(v2,,7)'])
  await after()
  await proved()
})

test('a column that the table lacks, or that the archive hashed, needs --allow-omissions', async () => {
  const hashing = { hashColumns: ['mail'] }
  const { db, purge, restore } = await purgeable(
    `${KEYED} ALTER TABLE t ADD mail text DEFAULT 'a@example.com'`,
    hashing,
  )
  await purge({ allowOmissions: true })
  await db.query(`ALTER TABLE t DROP v; ALTER TABLE t ALTER mail SET DEFAULT 'unknown'`)
  await assert.rejects(restore(), /the hashed "public\.t\.mail"; "v", which "public\.t" lacks\. Pass --allow-omissions/)
  await restore({ allowOmissions: true })
  assert.deepEqual(await db.query.column('SELECT DISTINCT mail FROM t WHERE id < 4'), ['unknown'])
})

test('--into makes a table with the types and key, and leaves the record of the purge', async () => {
  const { db, purge, restore, dump, purgedRows } = await purgeable(
    `${KEYED} ALTER TABLE t ADD n numeric(5,2)[] DEFAULT '{1.5}'`,
  )
  const before = await dump()
  await purge()
  assert.equal((await restore({ into: 'Copy', dryRun: true })).rows, 3)
  assert.equal((await restore({ into: 'Copy' })).createdTable, true)
  assert.deepEqual([await dump('"Copy"'), await purgedRows()], [before.slice(0, 3), 3])
  assert.equal((await restore({ into: 'Copy' })).skipped, 3)
  await assert.rejects(db.query('INSERT INTO "Copy" (id) VALUES (1)'), { code: '23505' })
})

test('it loads a snapshot or a mirror, into another database too', async () => {
  const { db, restore, dump, logger } = await purgeable(KEYED)
  const [snapshot, mirror] = [tempFolder(), tempFolder()]
  const source = { db: { url: db.url } }
  await mirrorPostgres({ ...source, outputDir: mirror, once: true, deletionVectors: true }, logger)
  await db.query(`UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2`)
  await mirrorPostgres({ ...source, outputDir: mirror, once: true, deletionVectors: true }, logger)
  await snapshotPostgres({ ...source, outputDir: snapshot }, logger)
  for (const from of [snapshot, mirror]) {
    const other = await database(`${KEYED} TRUNCATE t`)
    await restore({ from, db: { url: other.url } })
    assert.deepEqual(await other.query.column('SELECT t::text FROM t ORDER BY 1'), await dump())
  }
})

test('a damaged or missing file stops it', async () => {
  const { out, files, purge, restore, ids } = await purgeable(KEYED)
  await purge()
  const path = join(out, files()[0])
  const bytes = readFileSync(path)
  writeFileSync(path, Buffer.from(bytes).fill(bytes[6] ^ 1, 6, 7))
  await assert.rejects(restore(), /checksum|damaged/)
  rmSync(path)
  await assert.rejects(restore(), /is missing\. Put it back/)
  assert.deepEqual(await ids(), [4, 5, 6])
})

test('of two purged rows with one key, --where chooses one, and neither is left out in silence', async () => {
  const { db, cycle, purge, restore } = await purgeable(KEYED)
  await purge()
  await cycle(`INSERT INTO t VALUES (1, '2024-01-02Z', 'again')`)
  await purge()
  await assert.rejects(restore(), /1 purged row with the key of a later one/)
  await restore({ where: `v = 'v1'`, into: 'first' })
  await restore({ allowOmissions: true })
  assert.deepEqual(await db.query.column('SELECT v FROM first UNION ALL SELECT v FROM t WHERE id = 1'), ['v1', 'again'])
})

test('no zone is guessed for a time that was purged without one', async () => {
  const { db, cycle, purge, restore } = await purgeable(
    `${KEYED} ALTER TABLE t ADD at timestamp DEFAULT '2020-01-01 10:00'`,
  )
  await purge()
  await db.query(`ALTER TABLE t ALTER at TYPE timestamptz USING at AT TIME ZONE 'America/Lima'`)
  await assert.rejects(restore(), /would not hold 3 rows as stored/)
  await cycle()
  await assert.rejects(restore(), /would not hold 3 rows as stored/)
  await db.query('CREATE TABLE other (LIKE t); ALTER TABLE other ALTER at TYPE text')
  await restore({ into: 'other' })
  assert.deepEqual(await db.query.column('SELECT DISTINCT at FROM other'), ['2020-01-01 10:00:00'])
})

test('rows from before the table had its key come back, and stay in the archive once', async () => {
  const { cycle, purge, restore, rows, proved } = await purgeable(KEYLESS)
  await purge()
  await cycle('ALTER TABLE t ADD uid serial PRIMARY KEY')
  assert.equal((await restore({ into: 'other' })).rows, 3)
  await restore()
  assert.equal((await restore()).otherRows, 0)
  await cycle()
  assert.deepEqual(await rows('id'), [...'123456'])
  await proved()
})

test('the rows of an inheriting table are counted under its name, and fit a new table', async () => {
  const { purge, restore, ids } = await purgeable(
    `${KEYED} CREATE TABLE c (extra int) INHERITS (t); INSERT INTO c VALUES (1, '2024-01-01Z', 'v', 1)`,
  )
  const cascaded = [{ table: 'public.c', rows: 1 }]
  assert.deepEqual((await purge()).cascaded, cascaded)
  await restore({ into: 'other' })
  assert.deepEqual([(await restore()).cascaded, await ids('other')], [cascaded, [1, 1, 2, 3]])
})

test('without its state an archive gives no latest version, and says why', async () => {
  const { out, restore } = await purgeable(KEYED)
  rmSync(join(out, 'table=t/_export'), { recursive: true })
  await assert.rejects(linesOf(out, { latest: true }), /run sync first/)
  await assert.rejects(restore(), /run sync first/)
})

for (const next of ['more rows', 'the end'])
  test(`a row that the server refuses before ${next} gives the server's reason, and restores nothing`, async t => {
    const { db, purge, restore, ids } = await purgeable(KEYED)
    await purge()
    await db.query('ALTER TABLE t ADD CONSTRAINT late CHECK (id > 3)')
    const { insert } = Load.prototype
    t.mock.method(Load.prototype, 'insert', function (...args) {
      const own = insert.apply(this, args)
      const slowly = write => async lines => {
        await write(lines)
        await setTimeout(300)
        if (next === 'more rows') await write(lines)
      }
      return { ...own, send: write => own.send(slowly(write)) }
    })
    await assert.rejects(restore(), /violates check constraint "late"/)
    assert.deepEqual(await ids(), [4, 5, 6])
  })
