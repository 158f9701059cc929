import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { snapshotPostgres } from '../../dist/index.js'
import {
  assertFailed,
  fails,
  filesIn,
  memoryLogger,
  sleep,
  start,
  succeeds,
  tempFolder,
  until,
} from '../support/cli.js'
import { PLACES, relay, s3 } from '../support/places.js'
import { connect, database } from '../support/postgres.js'
import { column, quote, rowsOf, sql, typesOf } from '../support/read.js'

const series = (from, to) => `generate_series(${from}, ${to}) i`
const NOISE = `(SELECT string_agg(md5(i || ' ' || k), '') FROM generate_series(1, 8) k)`
const snapshot = (db, ...flags) =>
  succeeds(['postgres', 'snapshot', ...(flags.includes('-o') ? [] : ['-o', tempFolder()]), ...flags], db)
const parts = folder => quote(`${folder}/*.parquet`)

/** Each exported table's rows and distinct ids, as `rows/ids`. */
async function counts({ tables }) {
  const entries = tables.map(async ({ table, path }) => [
    table,
    (await column(`SELECT count(*) || '/' || count(DISTINCT id) FROM ${parts(path)}`))[0],
  ])
  return Object.fromEntries(await Promise.all(entries))
}

/** A view that takes as long to read as a lock is held. Its first rows come at once. */
const GATED = `CREATE TABLE a AS SELECT i AS id, ${NOISE} AS noise FROM ${series(1, 60_000)};
  CREATE VIEW z AS SELECT id, noise FROM a WHERE id < 50000 OR pg_advisory_xact_lock_shared(1) IS NOT NULL`
const waiting = db =>
  until(
    async () =>
      (await db.query(`SELECT pid FROM pg_stat_activity WHERE datname = '${db.name}' AND wait_event_type = 'Lock'`))[0],
    'a blocked query',
  )

test('partitions of every kind go with their parent, and no row is exported twice', async () => {
  const db = await database(`
    CREATE TABLE p (id int, k int) PARTITION BY RANGE (id);
    CREATE TABLE p_low PARTITION OF p FOR VALUES FROM (0) TO (5000) PARTITION BY HASH (id);
    CREATE TABLE p_h0 PARTITION OF p_low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE p_h1 (k int, id int); ALTER TABLE p_low ATTACH PARTITION p_h1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE p_rest PARTITION OF p DEFAULT PARTITION BY LIST (k);
    CREATE TABLE p_one PARTITION OF p_rest FOR VALUES IN (1); CREATE TABLE p_other PARTITION OF p_rest DEFAULT;
    INSERT INTO p SELECT i, nullif(i % 3, 0) FROM ${series(1, 20_000)}; ANALYZE p;
    CREATE TABLE parent (id int); CREATE TABLE child (extra text) INHERITS (parent);
    CREATE SCHEMA far; CREATE TABLE far.child () INHERITS (parent);
    INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2, 'x'); INSERT INTO far.child VALUES (3);
    CREATE TABLE empty (id int); CREATE VIEW v AS SELECT id FROM p; CREATE MATERIALIZED VIEW m AS SELECT 1 AS id`)
  assert.deepEqual(await counts(await snapshot(db, '--parallelism', 7)), {
    'public.child': '1/1',
    'public.empty': '0/0',
    'public.p': '20000/20000',
    'public.parent': '2/2',
  })
  assert.deepEqual(
    await counts(
      await snapshot(
        db,
        ...['p', 'p_low', 'parent', 'v', 'm', 'public.v'].flatMap(name => ['--table', name]),
        '--parallelism',
        3,
      ),
    ),
    {
      'public.p': '15001/15001',
      'public.p_low': '4999/4999',
      'public.parent': '3/3',
      'public.v': '20000/20000',
      'public.m': '1/1',
    },
  )
  const env = await db.role('GRANT SELECT ON p TO $role')
  assert.deepEqual(
    await counts(await snapshot({ env }, 'partitioned', '--table', 'p', '--partition-column', 'k', '--parallelism', 4)),
    { 'public.p': '20000/20000' },
  )
})

test('a hypertable is read through its parent, without ctid', async () => {
  const db = await database(`
    CREATE TABLE metrics (id int, at timestamptz NOT NULL); CREATE SCHEMA timescaledb_information; CREATE SCHEMA _timescaledb_internal;
    CREATE TABLE _timescaledb_internal._hyper_1_1_chunk () INHERITS (metrics); CREATE TABLE _hyper_1_2_chunk () INHERITS (metrics);
    CREATE TABLE _timescaledb_internal.tiered () INHERITS (metrics);
    CREATE VIEW timescaledb_information.chunks AS SELECT 'public'::name AS hypertable_schema, 'metrics'::name AS hypertable_name, chunk_schema::name, chunk_name::name,
      'at'::name AS primary_dimension, timestamptz '2024-01-01' AS range_start, timestamptz '2024-02-01' AS range_end, true AS is_compressed
      FROM (VALUES ('_timescaledb_internal', '_hyper_1_1_chunk'), ('public', '_hyper_1_2_chunk')) c (chunk_schema, chunk_name);
    ${['_timescaledb_internal._hyper_1_1_chunk', '_hyper_1_2_chunk', '_timescaledb_internal.tiered']
      .map(
        (chunk, index) =>
          `INSERT INTO ${chunk} SELECT i * 3 + ${index}, timestamptz '2024-01-01' + i * interval '1 min' FROM ${series(1, 1000)};`,
      )
      .join('')}`)
  const link = await relay(db.url)
  let sent = ''
  link.onData = chunk => {
    sent += chunk
  }
  assert.deepEqual(
    await counts(
      await snapshot({ env: { DATABASE_URL: `${link.url}?sslmode=disable` } }, 'hypertable', '--db-pool-size', 2),
    ),
    { 'public.metrics': '3000/3000' },
  )
  assert.match(sent, /COPY .*"at" >= /)
  assert.doesNotMatch(sent, /ctid|FROM ONLY/)
})

test('chunks take every row once, by pages or by any column', async () => {
  const db = await database(`
    CREATE TABLE t WITH (autovacuum_enabled = false) AS SELECT i AS id, nullif(i % 97, 0)::int8 * 90000000000000000 AS big,
      CASE i % 1000 WHEN 0 THEN 'NaN' WHEN 1 THEN '-Infinity' ELSE i / 7.0::float8 END AS f, (i / 3.0)::numeric(9, 2) AS n, date '2020-01-01' + i % 50 AS d,
      CASE i % 1000 WHEN 0 THEN 'infinity' WHEN 1 THEN NULL ELSE timestamptz '2024-01-01' + i * interval '1 s' END AS at, time '00:00' + i * interval '1 s' AS clock, 'x' AS word
    FROM ${series(1, 100_000)}; DELETE FROM t WHERE id BETWEEN 25001 AND 75000; CREATE INDEX ON t (id)`)
  for (const flags of [
    ['--db-pool-size', 1],
    ['--db-pool-size', 4, '--fetch-size', 100],
    ...['id', 'big', 'f', 'n', 'd', 'at', 'clock'].map(name => ['--partition-column', name]),
  ]) {
    const result = await snapshot(db, '--parallelism', 9, ...flags)
    assert.deepEqual(await counts(result), { 'public.t': '50000/50000' })
    assert.equal(/has no index/.test(result.stderr), flags[0] === '--partition-column' && flags[1] !== 'id')
  }
  await fails(['postgres', 'snapshot', '-o', tempFolder(), '--partition-column', 'word'], /numeric or temporal/, {
    ...db,
    code: 2,
  })
})

test('odd names stay intact and inside their folders, and the manifest describes the export', async () => {
  const db =
    await database(`CREATE TABLE "My.Tab" ("Id" int, "a""b" text, id numeric(5,2)); INSERT INTO "My.Tab" VALUES (1, 'x', 2), (2, 'y', 3);
    CREATE TABLE "../x" (); INSERT INTO "../x" DEFAULT VALUES`)
  const out = tempFolder()
  const { files, rows } = await snapshot(db, '-o', out)
  assert.deepEqual([rows, files.map(({ path }) => path.split('/').at(-2))], [3, ['public.%2E.%2Fx', 'public.My.Tab']])
  assert.deepEqual(await typesOf(files[1].path), { Id: 'INTEGER', 'a"b': 'VARCHAR', id_2: 'DECIMAL(5,2)' })
  const manifest = JSON.parse(readFileSync(join(out, 'public.My.Tab/_manifest.json')))
  assert.deepEqual(manifest.files, [{ ...files[1], path: files[1].path.split('/').at(-1) }])
  assert.deepEqual(manifest.columns[2], {
    name: 'id_2',
    source: 'id',
    type: 'DECIMAL(5,2)',
    sourceType: 'numeric(5,2)',
    number: 3,
  })
  assert.match(`${manifest.snapshot.id} ${manifest.walPosition}`, /^[\dA-F-]+ [\dA-F]+\/[\dA-F]+$/)

  const again = ['-o', out, '--table', 'My.Tab', '--columns', 'a"b,Id', '--where', '"My.Tab"."Id" > 1 -- the second']
  await fails(['postgres', 'snapshot', ...again], /already holds a finished export.*--overwrite/, db)
  writeFileSync(join(out, 'public.My.Tab/part-mine.parquet'), 'not ours')
  const replaced = await snapshot(db, ...again, '--overwrite')
  assert.deepEqual(await rowsOf(replaced.files[0].path), [{ 'a"b': 'y', Id: 2 }])
  assert.deepEqual(
    filesIn(join(out, 'public.My.Tab')).filter(name => name.endsWith('.parquet')),
    [replaced.files[0].path.split('/').at(-1), 'part-mine.parquet'],
  )
})

test('a wrong name or condition gets one line', async () => {
  const db = await database('CREATE TABLE orders (id int)')
  const wrong = (message, ...flags) => fails(['postgres', 'snapshot', '-o', tempFolder(), ...flags], message, db)
  await wrong(/no table "Orders".*"public.orders"/, '--table', 'Orders')
  await wrong(/no schema "shop"/, '--schema', 'shop')
  await wrong(/has no column "total". Its columns are: "id"/, '--columns', 'total')
  await wrong(/column "total" does not exist/, '--where', 'total > 1')
  await wrong(/multiple commands/, '--where', 'true) LIMIT 0; COMMIT; DROP TABLE orders; SELECT (1')
  await wrong(/snapshot .*must stay open/, '--snapshot-id', '00000003-0000001B-9')
})

test('column grants, row security and short timeouts', async () => {
  const db = await database(`CREATE TABLE t AS SELECT i AS id, 'secret' AS hidden FROM ${series(1, 1000)};
    CREATE TABLE guarded AS SELECT id FROM t; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON guarded USING (id <= 10);
    CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(1.5)`)
  const env =
    await db.role(`GRANT SELECT (id) ON t TO $role; GRANT SELECT ON guarded, slow TO $role; ALTER ROLE $role CONNECTION LIMIT 1;
    ALTER ROLE $role SET statement_timeout = '1s'; ALTER ROLE $role SET idle_in_transaction_session_timeout = '1s'`)
  assert.deepEqual(
    await counts(await snapshot({ env }, '--table', 't', '--table', 'slow', '--columns', 'id', '--parallelism', 4)),
    { 'public.t': '1000/1000', 'public.slow': '1/1' },
  )
  await fails(['postgres', 'snapshot', '-o', tempFolder(), '--table', 't'], /permission denied.*--columns/, { env })
  await fails(
    ['postgres', 'snapshot', '-o', tempFolder(), '--table', 'guarded'],
    /row-level security.*--allow-row-security/,
    { env },
  )
  assert.deepEqual(
    await counts(await snapshot({ env }, '--table', 'guarded', '--allow-row-security', '--parallelism', 2)),
    { 'public.guarded': '10/10' },
  )
})

test('while money moves between two tables, their export always sums the same', async () => {
  const db = await database(
    ['a', 'b']
      .map(
        name =>
          `CREATE TABLE ${name} AS SELECT i AS id, 100 AS balance FROM ${series(1, 50_000)}; CREATE INDEX ON ${name} (id);`,
      )
      .join(''),
  )
  let moving = true
  const transfers = (async () => {
    for (let n = 1; moving; n++)
      await db.query(
        `UPDATE a SET balance = balance - 7 WHERE id = ${((n * 7919) % 50_000) + 1}; UPDATE b SET balance = balance + 7 WHERE id = ${((n * 104_729) % 50_000) + 1}`,
      )
  })()
  Object.assign(process.env, db.env)
  for (let round = 0; round < 5; round++) {
    const outputDir = tempFolder()
    await snapshotPostgres({ outputDir, parallelism: 16, poolSize: 4 }, memoryLogger())
    assert.deepEqual(await sql(`SELECT count(*) AS rows, sum(balance) AS total FROM ${parts(`${outputDir}/*`)}`), [
      { rows: '100000', total: '10000000' },
    ])
  }
  moving = false
  await transfers
})

test('two shards on one snapshot give the rows of one run, and a truncation since is noticed', async () => {
  const names = ['a', 'b', 'c', 'd', 'e', 'f']
  const db = await database(
    names.map(name => `CREATE TABLE ${name} AS SELECT i AS id FROM ${series(1, 100)};`).join(''),
  )
  const holder = await connect(db.url)
  const [id] = await holder.column('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()')
  await db.query(names.map(name => `INSERT INTO ${name} VALUES (0);`).join(''))
  const out = tempFolder()
  const shards = await Promise.all(
    ['0/2', '1/2'].map(shard => snapshot(db, '-o', out, '--snapshot-id', id, '--shard', shard)),
  )
  assert.ok(shards.every(({ rows }) => rows > 0))
  assert.deepEqual(
    await counts({ tables: shards.flatMap(({ tables }) => tables) }),
    Object.fromEntries(names.map(name => [`public.${name}`, '100/100'])),
  )
  await db.query('TRUNCATE c')
  await fails(
    ['postgres', 'snapshot', '-o', tempFolder(), '--snapshot-id', id],
    /"public.c" was replaced, truncated or rewritten/,
    db,
  )
})

test('a TRUNCATE that queues behind the export neither empties nor blocks it', async () => {
  const db = await database(GATED)
  const [gate, truncater] = [await connect(db.url), await connect(db.url)]
  await db.query(`CREATE TABLE later AS SELECT i AS id FROM ${series(1, 100_000)}`)
  await gate('SELECT pg_advisory_lock(1)')
  const running = snapshot(db, '--table', 'z', '--table', 'later', '--parallelism', 50, '--db-pool-size', 3)
  await waiting(db)
  const truncated = truncater('TRUNCATE later')
  await sleep(200)
  await gate('SELECT pg_advisory_unlock(1)')
  assert.deepEqual(await counts(await running), { 'public.z': '60000/60000', 'public.later': '100000/100000' })
  await truncated
})

test('a reload that is under way is waited for, also under a column grant', async () => {
  const db = await database('CREATE TABLE t AS SELECT 1 AS id')
  const loader = await connect(db.url)
  for (const env of [db.env, await db.role('GRANT SELECT (id) ON t TO $role')]) {
    await loader('BEGIN; TRUNCATE t; INSERT INTO t VALUES (1), (2)')
    const running = snapshot({ env })
    await waiting(db)
    await loader('COMMIT')
    assert.deepEqual(await counts(await running), { 'public.t': '2/2' })
  }
})

test('the command line of postgres2parquet works as it is, and rolls files', async () => {
  const db = await database(
    `CREATE TABLE all_simple_types AS SELECT i AS primary_key, ${NOISE} AS noise FROM ${series(1, 40_000)}`,
  )
  const [place, url] = [await s3(), new URL(db.url)]
  const { files } = await succeeds(
    `postgres snapshot default --schema public --table all_simple_types --partition-column primary_key --parallelism 200
    --bucket ${place.bucket} --fetch-size 10000 --file-path /schema/table/ --file-size-threshold 2097152 --db-host ${url.hostname} --db-port ${url.port}
    --db-name ${db.name} --db-pool-size 20 --s3-endpoint ${new URL(place.origin).host} --s3-region none --s3-secure false`.split(
      /\s+/,
    ),
    {
      env: {
        PG2P_DB_USER: url.username,
        PG2P_DB_PASSWORD: url.password,
        PG2P_S3_ACCESS_KEY: place.env.AWS_ACCESS_KEY_ID,
        PG2P_S3_SECRET_ACCESS_KEY: place.env.AWS_SECRET_ACCESS_KEY,
      },
    },
  )
  assert.ok(
    files.length >= 3 && files.slice(0, -1).every(({ bytes }) => bytes > 1.5e6 && bytes < 4.2e6),
    JSON.stringify(files),
  )
  assert.deepEqual(
    await column(
      `SELECT count(*) || '/' || count(DISTINCT primary_key) FROM ${parts(await place.local('schema/table/'))}`,
    ),
    ['40000/40000'],
  )
})

for (const [name, open] of Object.entries(PLACES)) {
  test(`a failed run on ${name} shows nothing and leaves the earlier export intact`, async () => {
    const [db, place] = [await database(GATED), await open()]
    const [gate, link] = [await connect(db.url), name === 's3' && (await relay(place.origin))]
    const args = [
      'postgres',
      'snapshot',
      '-o',
      place.url,
      '--table',
      'a',
      '--table',
      'z',
      '--overwrite',
      '--file-size-threshold',
      '4MB',
      ...(link ? ['--s3-endpoint', link.url] : []),
    ]
    const env = { ...db.env, ...place.env }
    const visible = async () => (await place.files()).filter(file => !file.includes('_export/'))
    await succeeds(args, { env })
    const earlier = await visible()
    const faults = [
      async (running, { pid }) => {
        await db.query(`SELECT pg_terminate_backend(${pid})`)
        assertFailed(await running.ended, /connection to PostgreSQL was lost/)
        assert.deepEqual(await place.staged(), [])
      },
      async running => assertFailed(await running.stop('SIGINT'), /Interrupted/, 130),
      running => running.stop('SIGKILL'),
      ...(link
        ? [
            async running => {
              link.stop()
              await gate('SELECT pg_advisory_unlock_all()')
              assertFailed(await running.ended, /Cannot reach S3/)
              link.down = false
            },
          ]
        : []),
    ]
    for (const fault of faults) {
      await gate('SELECT pg_advisory_lock(1)')
      const running = start(args, { env })
      const blocked = await waiting(db)
      await until(async () => (await place.staged()).length > 2, 'staged parts')
      await fault(running, blocked)
      await gate('SELECT pg_advisory_unlock_all()')
      assert.deepEqual(await visible(), earlier)
    }
    if (!link) await fails(args, /Free some space/, { env, maxFileKb: 500 })
    assert.deepEqual(await visible(), earlier)
    assert.equal((await succeeds(args, { env })).rows, 120_000)
    assert.deepEqual(
      [await column(`SELECT count(*) FROM ${parts(`${await place.local()}/*`)}`), await place.staged()],
      [['120000'], []],
    )
  })
}

test('a table that is swapped for another as the export starts is an error, not an empty file', async () => {
  const db = await database(
    ['t', 'next']
      .map(
        name =>
          `CREATE TABLE ${name} (id int) PARTITION BY LIST (id); CREATE TABLE ${name}_all PARTITION OF ${name} DEFAULT; INSERT INTO ${name} VALUES (1);`,
      )
      .join(''),
  )
  const swapper = await connect(db.url)
  await swapper('BEGIN; ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t')
  const running = start(['postgres', 'snapshot', '--table', 't', '-o', tempFolder()], db)
  await waiting(db)
  await swapper('COMMIT')
  assertFailed(await running.ended, /"public.t" was replaced/)
})
