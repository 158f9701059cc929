import assert from 'node:assert/strict'
import { mkdirSync, readFileSync, rmSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { archive } from '../support/archive.js'
import { fails, succeeds } from '../support/cli.js'
import { onlyLong } from '../support/effort.js'
import { connect } from '../support/postgres.js'
import { needsPyarrow, pyarrow, quote, sql, typesOf } from '../support/read.js'

const DAY = 86_400_000
const JAN = Date.UTC(2024, 0, 1)

for (const key of ['PRIMARY KEY', '']) {
  const kind = key ? 'with a key' : 'without a key'
  const TABLE = `CREATE TABLE t (id int ${key}, updated_at timestamptz DEFAULT now())`

  test(`late, tied, back-dated, future and undated rows arrive once, ${kind}`, async () => {
    const { db, after, values, files } = await archive(`${TABLE}; INSERT INTO t VALUES (1, '2024-01-01 12:00Z')`)
    const slow = await connect(db.url)
    await slow('BEGIN; INSERT INTO t VALUES (2)')
    assert.equal(
      await after(
        `INSERT INTO t VALUES (3, now()), (4, now() + interval '2 hours'), (5, '9999-12-31 23:59:59.999999Z'), (6, NULL), (7, '0044-03-15 BC')`,
      ),
      6,
    )
    await slow('COMMIT')
    assert.equal(await after(), 1)
    assert.equal(await after(`INSERT INTO t SELECT 8, updated_at FROM t WHERE id = 3; INSERT INTO t VALUES (9)`), 2)
    assert.equal(
      await after(
        `INSERT INTO t VALUES (10, '2024-01-01 11:00Z'), (11, '1969-12-31 23:59:59.9995Z'), (12, 'infinity'), (13, '-infinity'), (14, '280000-01-01')`,
      ),
      5,
    )
    assert.equal(await after(), 0)
    assert.deepEqual(
      await values(),
      Array.from({ length: 14 }, (_, index) => index + 1),
    )
    assert.ok(files().includes(`table=t/year=2024/month=01/day=01/${JAN}_${JAN + DAY}.parquet`))
    assert.equal(files().filter(name => name.includes('/year=0000/month=00/day=00/')).length, 2)
    const bound = part => `regexp_extract(filename, '/(-?\\d+)_(-?\\d+)', ${part})::BIGINT * 1000`
    assert.deepEqual(
      await values(
        `DISTINCT filename LIKE '%year=0000%' OR epoch_us(updated_at) BETWEEN ${bound(1)} AND ${bound(2)} - 1`,
      ),
      [true],
    )
  })

  test(`deleted rows stay, and a moved row adds a version, ${kind}`, async () => {
    const { after, values } = await archive(
      `${TABLE}; INSERT INTO t SELECT i, '2024-01-01 12:00Z' FROM generate_series(1, 3) i`,
    )
    assert.equal(await after(), 3)
    assert.equal(await after(`DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, '2024-01-01 12:00Z')`), 1)
    assert.equal(await after('UPDATE t SET updated_at = now() WHERE id = 2'), 1)
    assert.equal(await after('TRUNCATE t'), 0)
    assert.deepEqual(await values(), [1, 2, 2, 3, 4])
  })

  test(`a removed day stays removed until the source gains rows in it, ${kind}`, async () => {
    const { db, out, after, values } = await archive(`${TABLE}; CREATE TABLE other (id int)`)
    // on a busy server, some older transaction is always open
    const older = await connect(db.url)
    await older('BEGIN; INSERT INTO other VALUES (1)')
    await after(
      `INSERT INTO t SELECT i, timestamptz '2024-01-01 12:00Z' + i / 5 * interval '1 day' FROM generate_series(1, 5) i`,
    )
    await older('COMMIT')
    rmSync(join(out, 'table=t/year=2024/month=01/day=01'), { recursive: true })
    assert.deepEqual(
      [await after(), await after('ALTER TABLE t ADD note text DEFAULT 1'), await after('DELETE FROM t WHERE id = 1')],
      [0, 0, 0],
    )
    await after(`DELETE FROM t WHERE id IN (2, 3); INSERT INTO t VALUES (6, '2024-01-01 01:00Z')`)
    assert.deepEqual(await values(), [4, 5, 6])
  })

  test(`added, dropped and retyped columns repeat no row, ${kind}`, async () => {
    const { out, after, values, files } =
      await archive(`${TABLE}; ALTER TABLE t ADD price numeric, ADD gone text, ADD grid int[], ADD n smallint;
      INSERT INTO t VALUES (1, '2024-01-01', 1.5, 'x', NULL, 1), (2, NULL, 2, 'y', '{}', 2)`)
    const late = (id, price) =>
      `INSERT INTO t (id, updated_at, price) VALUES (${id}, '2024-01-01', ${price}), (-${id}, NULL, ${price});`
    assert.equal(await after(), 2)
    assert.equal(await after(`ALTER TABLE t ADD added int DEFAULT 7`), 0)
    assert.equal(await after(late(3, 0.000_001)), 2)
    assert.equal(await after(`ALTER TABLE t DROP gone, ALTER n TYPE bigint; ${late(4, '1e40')}`), 2)
    assert.equal(
      await after(
        `ALTER TABLE t ADD gone text DEFAULT 'back', ALTER n TYPE text; INSERT INTO t (id, grid) VALUES (5, '{{1},{2}}'); ${late(6, 1)}`,
      ),
      3,
    )
    assert.equal(await after(late(7, 1)), 2)
    assert.deepEqual(await values(), [-7, -6, -4, -3, 1, 2, 3, 4, 5, 6, 7])
    assert.deepEqual((await values(`concat_ws(' ', id, price::DOUBLE, gone_dropped, gone, n, added)`)).slice(4, 7), [
      '1 1.5 x back 1 7',
      '2 2.0 y back 2 7',
      '3 1e-06 back 7',
    ])
    for (const file of files()) {
      const { price, n, grid } = await typesOf(join(out, file))
      assert.deepEqual([price, n, grid], ['VARCHAR', 'VARCHAR', 'INTEGER[][]'])
    }
  })

  test(`without its state it resumes from the files, ${kind}`, async () => {
    const { out, after, values } = await archive(
      `${TABLE}; ALTER TABLE t RENAME updated_at TO at; INSERT INTO t VALUES (1, '2024-01-01'), (2, now()), (3, NULL)`,
    )
    await after()
    rmSync(join(out, 'table=t/_export'), { recursive: true })
    assert.equal(
      await after(
        `ALTER TABLE t ADD updated_at timestamptz DEFAULT now(); INSERT INTO t VALUES (4, '2024-01-01'), (5, NULL)`,
      ),
      2,
    )
    assert.deepEqual([await after(), await values()], [0, [1, 2, 3, 4, 5]])
  })
}

test('equal rows without a key are counted', async () => {
  const twin = `INSERT INTO t VALUES (1, '2024-01-01');`
  const { after, values } = await archive(`CREATE TABLE t (id int, at timestamp); ${twin.repeat(2)}`)
  assert.deepEqual([await after(), await after(twin), await after(), await values()], [2, 1, 0, [1, 1, 1]])
})

for (const zone of ['Pacific/Kiritimati', 'America/Los_Angeles']) {
  test(`a zoneless column on a server in ${zone} misses no row between full checks`, async () => {
    const { db, after, values } = await archive(
      'CREATE TABLE t (id int PRIMARY KEY, at timestamp DEFAULT localtimestamp)',
      { fullCheck: '1d', lookback: '1m' },
    )
    await db.query(`ALTER DATABASE ${db.name} SET TimeZone = '${zone}'; SET TimeZone = '${zone}'`)
    for (const id of [1, 2, 3]) assert.equal(await after(`INSERT INTO t VALUES (${id})`), 1)
    assert.deepEqual(await values('"at"::VARCHAR'), await db.query.column('SELECT at FROM t ORDER BY 1'))
    assert.deepEqual(await values(`DISTINCT make_date(year::INTEGER, month::INTEGER, day::INTEGER) = "at"::DATE`), [
      true,
    ])
    assert.equal(await after(`INSERT INTO t VALUES (4, '2024-01-01')`), 0)
    assert.equal(await after('', { fullCheck: undefined }), 1)
  })
}

test('a first run splits at midnight and by size, and later checks agree with it', async () => {
  const { after, values, files } = await archive(
    `CREATE TABLE t AS SELECT i AS id, timestamptz '2024-01-01Z' + (i::int8 * 7919 % 60000) * interval '4321 ms' AS at, md5(i::text) AS noise
    FROM generate_series(1, 60000) i`,
    { fileSizeThreshold: '300KB', parallelism: 4 },
  )
  assert.equal(await after(), 60_000)
  const spans = files().map(name => /(\d+)_(\d+)/.exec(name).slice(1).map(Number))
  assert.ok(spans.length > 9)
  assert.ok(
    spans.every(
      ([from, to], index) =>
        from === (spans[index - 1]?.[1] ?? JAN) && Math.floor(from / DAY) === Math.floor((to - 1) / DAY),
    ),
  )
  assert.equal(await after(`INSERT INTO t SELECT -id, at FROM t WHERE id % 500 = 0`), 120)
  assert.deepEqual([await after(), await values("count(DISTINCT id) || '/' || count(*)")], [0, ['60120/60120']])
})

test("another tool's files count as complete and stay as they are", async () => {
  const { out, after, values } = await archive(
    `CREATE TABLE t AS SELECT i AS id, timestamptz '2024-01-01Z' + i * interval '20 min' AS at FROM generate_series(1, 4) i`,
  )
  const foreign = join(out, `table=t/year=2024/month=01/day=01/${JAN}_${JAN + DAY / 24}.parquet`)
  mkdirSync(dirname(foreign), { recursive: true })
  await sql(`COPY (SELECT 1 AS id) TO ${quote(foreign)}`)
  const before = readFileSync(foreign)
  assert.deepEqual(
    [await after(), await after('ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (5, now())')],
    [2, 1],
  )
  assert.deepEqual([await values('id::INTEGER'), readFileSync(foreign)], [[1, 3, 4, 5], before])
})

const MANY = `
  CREATE TABLE both_times (id int, year int, first timestamp, created_at timestamptz, updated_at timestamptz); INSERT INTO both_times VALUES (1, 1999, NULL, NULL, '2024-01-01');
  CREATE TABLE indexed (id int, a timestamp, b timestamp); CREATE INDEX ON indexed (b); CREATE TABLE timeless (id int);
  CREATE TABLE parted (id int, created_at timestamp) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1, '2024-01-01');
  CREATE SCHEMA shop; ${['"../x"', '"a/b"', 'shop.t', '"shop.t"'].map(name => `CREATE TABLE ${name} AS SELECT 1 AS id, timestamp '2024-01-01' AS at;`).join('')}`

test('tables are found, their columns chosen and kept, and each stays in its folder', async () => {
  const { db, out, files } = await archive(MANY)
  const args = ['postgres', 'sync', '--once', '-o', out]
  const lines = (await succeeds(args, db)).stderr.split('\n')
  const said = table => lines.find(line => line.startsWith(`${table}: `)).slice(table.length + 2)
  assert.deepEqual(
    [/by "updated_at"/.test(said('both_times')), /by "b"\.$/.test(said('indexed')), /^Skipping/.test(said('timeless'))],
    [true, true, true],
  )
  assert.deepEqual(
    files().map(name => name.split('/')[0].slice(6)),
    ['%2E%2E%2Fx', 'a%2Fb', 'both_times', 'parted', 'shop%2Et', 'shop.t'],
  )
  assert.deepEqual(
    await sql(
      `SELECT "table", year, year_2 FROM read_parquet('${out}/**/*.parquet', union_by_name = true, hive_partitioning = true) WHERE "table" < 'c' ORDER BY 1`,
    ),
    [
      ['../x', null],
      ['a/b', null],
      ['both_times', 1999],
    ].map(([table, year]) => ({ table, year: '2024', year_2: year })),
  )

  await db.query(`INSERT INTO parted VALUES (2, now()); INSERT INTO "a/b" VALUES (2, now())`)
  const env = {
    ...db.env,
    DATA_PATH: out,
    EXPORT_ONCE: 'true',
    EXPORT_EXCLUDE: 'a/b, shop.t',
    EXPORT_TIMESTAMP_COLUMN: 'both_times=first',
  }
  await fails(['postgres', 'sync'], /1 table failed.*both_times.*files are by "updated_at", not "first"/, { env })
  assert.equal(files().length, 7)
  const shards = await Promise.all(['0/2', '1/2'].map(shard => succeeds([...args, '--shard', shard], db)))
  assert.equal(shards[0].rows + shards[1].rows, 1)
})

test('pyarrow reads the tree with Hive partitioning', needsPyarrow, async () => {
  const { out, after } = await archive(
    `CREATE TABLE t (year int, at timestamptz); INSERT INTO t VALUES (1999, '2024-01-02 12:00Z'), (1998, NULL)`,
  )
  await after()
  assert.deepEqual(
    pyarrow(out, `ds.dataset(path, partitioning='hive').to_table(['table', 'year', 'day', 'year_2']).to_pylist()`),
    [
      { table: 't', year: 0, day: 0, year_2: 1998 },
      { table: 't', year: 2024, day: 2, year_2: 1999 },
    ],
  )
})

test('large rows are written, split and compared within the memory limit', onlyLong, async () => {
  const rows = (from, to) =>
    `SELECT i AS id, timestamptz '2024-01-01Z' + i % 50 * interval '1 hour' AS at, repeat(md5(i::text), 32768) AS body FROM generate_series(${from}, ${to}) i`
  const { after, values } = await archive(`CREATE TABLE t AS ${rows(1, 400)}`, { fileSizeThreshold: '6MB' })
  assert.deepEqual([await after(), await after(`INSERT INTO t ${rows(401, 401)}`)], [400, 1])
  assert.deepEqual(await values(`count(DISTINCT id) || '/' || sum(strlen(body))`), [`401/${401 << 20}`])
})

test('a first run long enough for several queries gives each day one file, and the next run adds nothing', async () => {
  const { from, after } = await archive(`
    CREATE UNLOGGED TABLE t AS SELECT i AS id, timestamptz '2023-01-01Z' + i * interval '864 s' AS at, repeat(md5(i::text), 80) AS body
    FROM generate_series(0, 29999) i`)
  assert.equal(await after(), 30_000)
  assert.deepEqual(
    await sql(`
      SELECT count(*)::INT AS rows, count(DISTINCT id)::INT AS ids, count(DISTINCT filename)::INT AS files,
        bool_and(body = repeat(md5(id::TEXT), 80) AND day::INT = day(DATE '2023-01-01' + id // 100)) AS intact
      FROM ${from()}`),
    [{ rows: 30_000, ids: 30_000, files: 300, intact: true }],
  )
  assert.equal(await after(), 0)
})
