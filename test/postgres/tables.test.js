// Which tables an archive has, by which column, and in which files.
import assert from 'node:assert/strict'
import { readFileSync, rmSync, statSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { archive } from '../support/archive.js'
import { fails, run, succeeds } from '../support/cli.js'
import { relay } from '../support/places.js'
import { database } from '../support/postgres.js'
import { column, contentsOf, footerOf, needsPyarrow, parquetFiles, plainly, pyarrow } from '../support/read.js'

const table = name => `CREATE TABLE ${name} (id int PRIMARY KEY, v text, created_at date DEFAULT '2024-01-01');`
const sync = (out, ...flags) => ['postgres', 'sync', '--once', '-o', out, ...flags]

test('a renamed table takes its archive along, also when tables swap names', async () => {
  const { cycle, rows, superseded, writesNothing } = await archive(
    `${table('a')} ${table('b')} INSERT INTO a VALUES (1, 'gone'), (2, 'x'); INSERT INTO b VALUES (3, 'b')`,
  )
  await cycle()
  await cycle(`DELETE FROM a WHERE id = 1; UPDATE a SET v = 'y'`)
  await cycle(`ALTER TABLE a RENAME TO old; ${table('a')} INSERT INTO a VALUES (4, 'new')`)
  assert.deepEqual(
    [await rows('v', 'old'), await rows('v', 'a'), await superseded('v', 'old'), await superseded('v', 'a')],
    [['gone', 'y'], ['new'], ['x'], []],
  )
  await cycle('ALTER TABLE old RENAME TO c; ALTER TABLE b RENAME TO old; ALTER TABLE c RENAME TO b')
  assert.deepEqual(
    [await rows('v', 'b'), await rows('v', 'old'), await superseded('v', 'b')],
    [['gone', 'y'], ['b'], ['x']],
  )
  await writesNothing()
})

test('a table that takes the name of a dropped one goes on with that archive', async () => {
  const { cycle, rows } = await archive(
    `${table('t')} ${table('next')} INSERT INTO t VALUES (1, 'gone'), (2, 'old'); INSERT INTO next VALUES (2, 'new'), (3, 'new')`,
  )
  await cycle()
  await cycle('DROP TABLE t; ALTER TABLE next RENAME TO t')
  assert.deepEqual(await rows('id, v'), ['1 gone', '2 new', '3 new'])
})

for (const key of [', PRIMARY KEY (id)', '']) {
  test(`rows of a detached or attached partition are archived once, ${key ? 'with' : 'without'} a key`, async () => {
    const { cycle, rows, writesNothing } =
      await archive(`CREATE TABLE t (id int NOT NULL, created_at date DEFAULT '2024-01-01'${key}) PARTITION BY RANGE (id);
      CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high (LIKE t INCLUDING ALL); CREATE SCHEMA retired;
      INSERT INTO t VALUES (1), (2); INSERT INTO high VALUES (11), (12)`)
    await cycle()
    await writesNothing(
      'ALTER TABLE t DETACH PARTITION low; ALTER TABLE low SET SCHEMA retired; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)',
    )
    await cycle('INSERT INTO retired.low VALUES (3); INSERT INTO t VALUES (13)')
    await writesNothing(
      'ALTER TABLE t ATTACH PARTITION retired.low FOR VALUES FROM (0) TO (10); ALTER TABLE t DETACH PARTITION high; UPDATE t SET id = id',
    )
    assert.deepEqual(
      [await rows('id'), await rows('id', 'retired.low'), await rows('id', 'high')],
      [['1', '2', '13'], ['3'], ['11', '12']],
    )
  })
}

test('tables without a time are skipped and listed, and a run that has no other fails', async () => {
  const { db, out, rows } = await archive('CREATE TABLE plain AS SELECT 1 AS id')
  await fails(sync(out), /no table has a time column: "public.plain".*--all-tables/, db)
  await db.query(`${table('t')} INSERT INTO t VALUES (1)`)
  assert.match((await run(sync(out), db)).stdout, /^Skipped public.plain: it has no time column/)
  assert.deepEqual(
    (await succeeds(sync(out), db)).skipped.map(each => each.table),
    ['public.plain'],
  )
  assert.equal((await succeeds(sync(out, '--table', 'plain'), db)).rows, 1)
  assert.deepEqual([await rows('id', 'plain'), await rows('id')], [['1'], ['1']])
})

for (const id of ['i', 'md5(i::text)']) {
  test(`a table without a time is compared by its key ${id}, and a change rewrites one file`, async () => {
    const { cycle, rows, files, out, superseded, writesNothing } = await archive(
      `CREATE TABLE t AS SELECT ${id} AS id, i, 0 AS v FROM generate_series(1, 20000) i; ALTER TABLE t ADD PRIMARY KEY (id)`,
      { allTables: true, fileSizeThreshold: '200KB' },
    )
    await cycle()
    assert.ok(files().length >= 4 && files().every(name => /^table=t\/keys_\d+_\d+\.parquet$/.test(name)))
    const {
      rows: added,
      updated,
      rewritten,
    } = await cycle(
      `UPDATE t SET v = 1 WHERE i = 5; DELETE FROM t WHERE i = 6; INSERT INTO t SELECT ${id}, i, 2 FROM generate_series(20001, 20010) i`,
    )
    assert.deepEqual([added, updated, rewritten, await superseded('i, v')], [10, 1, 1, ['5 0']])
    await writesNothing('UPDATE t SET v = v; ALTER TABLE t ADD CHECK (v < 9)')
    rmSync(parquetFiles(`${out}/table=t`)[0])
    await cycle()
    assert.deepEqual(await rows('count(*) = count(DISTINCT i), count(*) >= 20009, sum(v)'), ['true true 21'])
  })
}

const CHOICES = [
  ['deleted_at timestamptz, created_at timestamptz, last_modified timestamptz', 'last_modified'],
  ['created_at timestamp NOT NULL, "updatedAt" timestamp', 'updatedAt'],
  ['updated_at timestamp, last_update timestamp NOT NULL', 'last_update'],
  ['born date, modified_date date', 'modified_date'],
  ['seen timestamp, date_created date', 'date_created'],
  ['shipped date, ordered date NOT NULL', 'ordered'],
  ['deleted_at timestamp, happened timestamp', 'happened'],
]

test('a time of modification is chosen before one of creation, and NOT NULL before nullable', async () => {
  const { cycle, out } = await archive(
    CHOICES.map(
      ([columns], index) => `CREATE TABLE t${index} (${columns}); INSERT INTO t${index} VALUES (now(), now());`,
    ).join(''),
  )
  await cycle()
  assert.deepEqual(
    parquetFiles(out).map(path => footerOf(path).settings.timestamp),
    CHOICES.map(([, name]) => name),
  )
})

const NULLS = `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz, updated_at timestamptz);
  INSERT INTO t VALUES (1, '2024-01-01Z', NULL), (2, NULL, NULL), (3, '2024-01-01Z', 'infinity'), (4, '2024-01-01Z', '2024-02-02Z')`

test('a row with a NULL timestamp goes by its creation time, or else to the year 0000', async () => {
  const { cycle, values, writesNothing } = await archive(NULLS)
  await cycle()
  await writesNothing('UPDATE t SET id = id')
  await cycle(`INSERT INTO t VALUES (5, '2024-01-01Z', NULL), (6, '-infinity', NULL)`)
  assert.deepEqual(await values(String.raw`id || regexp_extract(filename, '/year=.*/')`), [
    '1/year=2024/month=01/day=01/',
    '2/year=0000/month=00/day=00/',
    '3/year=0000/month=00/day=00/',
    '4/year=2024/month=02/day=02/',
    '5/year=2024/month=01/day=01/',
    '6/year=0000/month=00/day=00/',
  ])
})

test('pandas reads a table with NULL timestamps', needsPyarrow, async () => {
  const { cycle, out } = await archive(NULLS.replace(`'infinity'`, 'NULL'))
  await cycle()
  assert.deepEqual(
    pyarrow(`${out}/table=t`, `sorted(importlib.import_module('pandas').read_parquet(path).id.tolist())`),
    [1, 2, 3, 4],
  )
})

for (const [partitionBy, folders] of [
  ['month', 15],
  ['year', 3],
  ['none', 1],
]) {
  test(`--partition-by ${partitionBy} gives fewer files, and is remembered`, async () => {
    const { cycle, files, rows } = await archive(
      `${table('t')} INSERT INTO t SELECT i, 'a', date '2023-01-01' + i FROM generate_series(0, 399) i; INSERT INTO t VALUES (-1, 'a', NULL)`,
    )
    await cycle('', { partitionBy })
    assert.equal(files().length, partitionBy === 'none' ? 2 : folders)
    await cycle(
      `INSERT INTO t VALUES (-2, 'a', '2023-03-03'), (-3, 'a', '2024-02-20'); UPDATE t SET v = 'b' WHERE id = 40`,
    )
    const own = files().filter(name => name.startsWith('table='))
    assert.equal(new Set(own.map(name => name.replace(/[^/]*$/, ''))).size, folders)
    assert.deepEqual(await rows(`count(*), count(DISTINCT id), count(*) FILTER (v = 'b')`), ['403 403 1'])
    await assert.rejects(cycle('', { partitionBy: 'day' }), new RegExp(`written with --partition-by ${partitionBy}`))
  })
}

test('a late row goes to a new file', async () => {
  const { cycle, files, out } = await archive(`${table('t')} INSERT INTO t VALUES (1)`)
  await cycle()
  const [before] = contentsOf(out)
  await cycle('INSERT INTO t VALUES (2)')
  await cycle('INSERT INTO t VALUES (3)')
  assert.deepEqual(contentsOf(out)[0], before)
  assert.deepEqual(
    files().map(name => name.split('_').slice(2).join()),
    ['', '2.parquet', '3.parquet'],
  )
})

for (const [kind, change] of [
  ['by time', ''],
  ['by keys', 'ALTER TABLE t DROP created_at;'],
]) {
  test(`a damaged file ${kind} is written again if the table has all its rows, and otherwise named and kept`, async () => {
    const { cycle, rows, out } = await archive(`${table('t')} ${change} INSERT INTO t VALUES (1), (2)`, {
      allTables: true,
    })
    await cycle()
    truncateSync(parquetFiles(out)[0], 100)
    await cycle('INSERT INTO t VALUES (3)')
    assert.deepEqual(await rows('id'), ['1', '2', '3'])
    await cycle('DELETE FROM t WHERE id IN (1, 2); INSERT INTO t VALUES (4), (5)')
    const [path] = await column(
      `SELECT filename FROM read_parquet('${out}/**/*.parquet', filename = true) WHERE id = 1`,
    )
    truncateSync(path, 100)
    await assert.rejects(cycle(), error => error.message.includes(`${path} is damaged`))
    assert.equal(statSync(path).size, 100)
  })
}

test('another database is refused, and another address or name of the same one is not', async () => {
  const setUp = id => `${table('t')} INSERT INTO t VALUES (${id})`
  const { db, out, cycle, rows } = await archive(setUp(1))
  await cycle()
  await succeeds(sync(out), { env: { DATABASE_URL: (await relay(db.url)).url } })
  await succeeds(sync(out), { env: await db.role('GRANT SELECT ON t TO $role') })
  const other = await database(`${setUp(2)}; ${table('more')} INSERT INTO more VALUES (3)`)
  const before = contentsOf(out)
  await fails(sync(out), /archive of another database.*--accept-new-source/, other)
  assert.deepEqual(contentsOf(out), before)
  await succeeds(sync(out, '--accept-new-source'), other)
  await succeeds(sync(out), other)
  assert.deepEqual(await rows('id'), ['1', '2'])
})

test('snapshot --query exports a result, alone or with tables, with the same types', async () => {
  const { db, out } = await archive(`${table('t')} INSERT INTO t VALUES (1, 'a'), (2, 'b')`)
  const query = `sums=SELECT sum(id)::numeric / 2 AS half, max(created_at), array_agg(v ORDER BY v) AS x, 7 AS x FROM t -- all\n;`
  const snapshot = (...flags) => ['postgres', 'snapshot', '-o', out, '--overwrite', ...flags]
  const { tables, files } = await succeeds(snapshot('--query', query), db)
  assert.deepEqual(
    tables.map(each => each.table),
    ['sums'],
  )
  assert.deepEqual(await plainly(join(out, 'sums')), [['1.5000', '2024-01-01', ['a', 'b'], 7]])
  assert.deepEqual(
    footerOf(files[0].path).columns.map(({ name, type }) => `${name} ${type}`),
    ['half DECIMAL(18,4)', 'max DATE', 'x VARCHAR[]', 'x_2 INTEGER'],
  )
  await succeeds(snapshot('--query', query, '--table', 't'), db)
  const [one, two] = ['sums', 'public.t'].map(
    name => JSON.parse(readFileSync(join(out, name, '_manifest.json'))).snapshot,
  )
  assert.deepEqual(one, two)
  await fails(snapshot('--query', 'x=SELECT nothing'), /query "x".*"nothing" does not exist/, db)
  await fails(
    snapshot('--query', 'x=SELECT 1) a; COMMIT; DELETE FROM t; SELECT * FROM (SELECT 1'),
    /multiple commands/,
    db,
  )
  await fails(snapshot('--query', 'SELECT 1'), /NAME=SQL/, { ...db, code: 2 })
})

test('snapshot names the exports of dropped and renamed tables, and --prune removes those alone', async () => {
  const { db, out, files } = await archive(['a', 'b', 'c'].map(table).join(''))
  const snapshot = (...flags) => ['postgres', 'snapshot', '-o', out, '--overwrite', ...flags]
  await succeeds(snapshot(), db)
  await succeeds(snapshot(), await database(table('elsewhere')))
  await db.query('DROP TABLE a; ALTER TABLE b RENAME TO d')
  assert.match((await run(snapshot(), db)).stdout, /^Left over: .*public\.a,.*\nLeft over: .*public\.b,.*--prune/)
  assert.deepEqual(
    (await succeeds(snapshot('--prune', '--table', 'd'), db)).leftovers.map(({ pruned }) => pruned),
    [true, true],
  )
  assert.deepEqual(
    files().map(name => name.split('/')[0]),
    ['public.c', 'public.d', 'public.elsewhere'],
  )
  assert.deepEqual((await succeeds(snapshot(), db)).leftovers, [])
  truncateSync(parquetFiles(out)[0], 100)
  await fails(
    ['postgres', 'snapshot', '-o', out, '--table', 'c'],
    /whose file .*public\.c.* is damaged or missing.*--overwrite/,
    db,
  )
})
