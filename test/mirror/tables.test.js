// What holds for both ways of mirroring.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { compact, erase, snapshotPostgres } from '../../dist/index.js'
import { filesIn, run, succeeds } from '../support/cli.js'
import { replay } from '../support/delta.js'
import { IS_LONG } from '../support/effort.js'
import { MARKING_WAYS, mirror, mirrored, server, WAYS, waysOf } from '../support/mirror.js'
import { s3 } from '../support/places.js'
import { database } from '../support/postgres.js'
import { against, disproves, linesOf, proves } from '../support/proof.js'

const T = `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'v' || n FROM generate_series(1, 5) n`
const PARTS = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
  INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c')`
const LARGE = `(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)`

// a hazard, a table, and changes after each of which the mirror must equal it
const HAZARDS = [
  [
    'an unchanged TOAST value, also under a new key',
    `CREATE TABLE t (id int PRIMARY KEY, n int, v text); INSERT INTO t VALUES (1, 0, ${LARGE})`,
    'UPDATE t SET n = 1',
    'UPDATE t SET id = 2',
    'ALTER TABLE t REPLICA IDENTITY FULL',
    'UPDATE t SET id = 3',
  ],
  [
    'a key that is itself in TOAST',
    `CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL; INSERT INTO t VALUES (left(${LARGE}, 2500), 0)`,
    'UPDATE t SET n = 1',
    'DELETE FROM t',
  ],
  [
    'keys that swap, come and go',
    T,
    'UPDATE t SET id = -id WHERE id < 3; UPDATE t SET id = 3 + id WHERE id < 0',
    `DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'again'), (9, 'brief'); DELETE FROM t WHERE id = 9`,
    'DELETE FROM t',
    `INSERT INTO t VALUES (1, NULL)`,
  ],
  [
    'a key of several awkward columns',
    String.raw`CREATE TABLE t (a text, b timestamptz, c uuid, d bytea, e char(3), "F f" bigint, v int, PRIMARY KEY ("F f", a, b, c, d, e));
    INSERT INTO t SELECT a, '2024-01-01 00:00:00.000001Z', gen_random_uuid(), '\x005c', 'e', 9007199254740993, 0 FROM unnest(ARRAY['', 'NULL', '"{\,''é']) a`,
    'UPDATE t SET v = 1',
    `UPDATE t SET b = 'infinity'`,
    `DELETE FROM t WHERE a <> ''`,
  ],
  [
    'equal rows without a key',
    'CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (2)',
    'DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t)',
    'UPDATE t SET n = 1',
  ],
  [
    'a key whose equal values differ',
    'CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.0)',
    'UPDATE t SET id = 1.00',
    'UPDATE t SET id = 1.001',
  ],
  [
    'TRUNCATE, and a table made anew',
    T,
    `TRUNCATE t; INSERT INTO t VALUES (1, 'x')`,
    'TRUNCATE t',
    `DROP TABLE t; ${T}`,
    'VACUUM FULL t',
  ],
  [
    'partitions that exchange rows, come and go',
    PARTS,
    'UPDATE t SET id = 12 WHERE id = 1',
    'TRUNCATE low',
    `CREATE TABLE more (id int PRIMARY KEY, v text); INSERT INTO more VALUES (21, 'm'); ALTER TABLE t ATTACH PARTITION more FOR VALUES FROM (20) TO (30)`,
    `UPDATE more SET v = 'n'`,
    `ALTER TABLE t DETACH PARTITION high; UPDATE high SET v = 'out'; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)`,
    'ALTER TABLE t DETACH PARTITION high',
  ],
  [
    'inheritance',
    `${T}; CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 'twin')`,
    `UPDATE child SET v = 'x'`,
  ],
  [
    'values that need a wider type',
    `CREATE TABLE t (id int PRIMARY KEY, n numeric, at time, a aclitem, u uuid[]); INSERT INTO t VALUES (1, 1, '10:00', 'postgres=r/postgres', ARRAY[gen_random_uuid()])`,
    'INSERT INTO t VALUES (2, 2)',
    'INSERT INTO t VALUES (3, 1e25 + 0.125)',
    `INSERT INTO t VALUES (4, 'NaN', '24:00')`,
    'UPDATE t SET n = 5 WHERE id = 1',
  ],
]

// These are found before a way is chosen, or only decide whether a slot can follow the table.
const HAZARDS_OF_DEFINITION = [
  [
    'an added default',
    T,
    'ALTER TABLE t ADD a int DEFAULT 7',
    'ALTER TABLE t ADD r float8 DEFAULT random()',
    'ALTER TABLE t DROP a, ADD a int DEFAULT 8',
    'ALTER TABLE t RENAME v TO w',
  ],
  [
    'ALTER TYPE with USING',
    T,
    'ALTER TABLE t ALTER id TYPE int USING id * 100',
    'ALTER TABLE t ALTER v TYPE int USING length(v)',
  ],
  [
    'a renamed label or field',
    `CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (n int); CREATE TABLE t (id int PRIMARY KEY, e e); CREATE TABLE u (id int PRIMARY KEY, c c);
    INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1, ROW(1))`,
    `ALTER TYPE e RENAME VALUE 'a' TO 'b'`,
    `CREATE TYPE span AS RANGE (subtype = e); CREATE TABLE r (id int PRIMARY KEY, span span, spans span_multirange); INSERT INTO r VALUES (1, '[b,b]', '{[b,b]}')`,
    `ALTER TYPE e RENAME VALUE 'b' TO 'c'`,
    'ALTER TYPE c ADD ATTRIBUTE m int',
  ],
  ['an unlogged table', T.replace('TABLE', 'UNLOGGED TABLE'), `UPDATE t SET v = 'x'`],
  [
    'a generated column',
    'CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n * 2) STORED); INSERT INTO t VALUES (1, 1)',
    'UPDATE t SET n = 5',
  ],
]

const [BY_WRITERS] = Object.entries(MARKING_WAYS)

// Each hazard has a schema of its name. They share their cycles, and begin so that all end in the last.
for (const [way, optionsOf] of [...Object.entries(WAYS), BY_WRITERS])
  test(`${way}, a mirror equals its table after each step of each hazard`, async () => {
    const { db, after, run: again } = await mirror('', optionsOf())
    const hazards = [...HAZARDS, ...(IS_LONG || way === 'by a slot' ? HAZARDS_OF_DEFINITION : [])]
    for (let left = Math.max(...hazards.map(({ length }) => length - 1)); left > 0; left--) {
      for (const [hazard, ...steps] of hazards.filter(({ length }) => length > left))
        await db
          .query(`CREATE SCHEMA IF NOT EXISTS "${hazard}"; SET search_path = "${hazard}"`)
          .then(() => db.query(steps.at(-left)))
      await after()
    }
    const { files, tables } = await again()
    assert.deepEqual([files, tables.length > hazards.length], [[], true])
  })

for (const [way, optionsOf] of waysOf(WAYS, 'by a slot')) {
  describe(way, () => {
    test('a dropped table stays, and one that fails does not hold up the others', async () => {
      const {
        db,
        out,
        log,
        run: again,
        rows,
      } = await mirrored(
        `${T}; CREATE TABLE a (id int PRIMARY KEY, list int[]); CREATE TABLE gone AS SELECT 1 AS n`,
        optionsOf(),
      )
      await db.query(`DROP TABLE gone; INSERT INTO a VALUES (1, '{1}'), (2, '{{1}}'); DELETE FROM t WHERE id > 1`)
      await assert.rejects(again(), /1 table failed.*"public.a"/)
      assert.deepEqual([await rows(), await rows('gone')], [[{ id: 1, v: 'v1' }], [{ n: 1 }]])
      assert.match(log.lines.join('\n'), /"public.gone" is gone from the source/)
      await db.query('DELETE FROM a WHERE id = 2')
      await again()
      await proves(out, { ...against(db), tables: ['a'] })
      await db.query('INSERT INTO t VALUES (7)')
      assert.equal((await disproves(out, against(db))).missing, 1)
    })

    test('personal data stays out through renames, and erased rows stay out', async () => {
      const {
        db,
        out,
        log,
        after,
        run: again,
        rows,
      } = await mirror(
        `CREATE TABLE t (email text PRIMARY KEY, phone text, n int); INSERT INTO t SELECT 'secret' || n, 'secret', n FROM generate_series(1, 3) n`,
        { ...optionsOf(), compression: 'none' },
      )
      await after('', { hashColumns: ['t.email'], dropColumns: ['t.phone'] })
      await after(`DELETE FROM t WHERE n = 1; ALTER TABLE t RENAME phone TO tel`)
      await erase(out, { where: 'n = 2' }, log)
      await compact(out, {}, log)
      await after(`UPDATE t SET tel = 'secret too'; INSERT INTO t VALUES ('secret4', 'secret', 4)`)
      await after('DELETE FROM t WHERE n = 4')
      await db.query('ALTER TABLE t RENAME TO r').then(() => again())
      for (const name of ['t', 'r'])
        assert.deepEqual(
          (await rows(name)).map(({ n }) => n),
          [3],
        )
      for (const name of filesIn(out)) assert.ok(!readFileSync(join(out, name)).includes('secret'), name)
    })
  })
}

for (const [way, optionsOf] of waysOf(WAYS, 'by a slot'))
  test(`${way}, the command mirrors to S3, and a dry run changes nothing`, async () => {
    const [place, db, { slot }] = [await s3(), await database(T, server.url), optionsOf()]
    const [args, env] = [
      ['postgres', 'mirror', '--once', '-o', place.url, ...(slot ? ['--slot', slot] : [])],
      { ...db.env, ...place.env },
    ]
    assert.equal((await succeeds([...args, '--dry-run'], { env })).rows, 5)
    assert.deepEqual([await place.files(), await db.query('SELECT FROM pg_publication')], [[], []])
    assert.match((await run(args, { env })).stdout, /Mirrored 1 table, reading 5 rows/)
    await db.query(`UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2`)
    await succeeds(args, { env })
    await succeeds(['verify', place.url, '--source', 'postgres'], { env })
  })

test('an unchanged table writes nothing, a view is mirrored, and a role needs only SELECT', async () => {
  const { db, out, after } = await mirror(
    `${T}; CREATE VIEW w AS SELECT count(*) FROM t; CREATE ROLE reader LOGIN PASSWORD 'p'; GRANT SELECT ON t, w TO reader`,
    { tables: ['t', 'w'] },
  )
  const asReader = { db: { url: db.url.replace(/\/\/.*@/, '//reader:p@') } }
  await after('', asReader)
  const { files } = await replay(join(out, 'public.t'))
  assert.equal(await after('VACUUM FREEZE t', asReader), 0)
  assert.deepEqual((await replay(join(out, 'public.t'))).files, files)
  await after('DELETE FROM t WHERE id = 1', asReader)
  assert.deepEqual(await linesOf(join(out, 'public.w')), ['{"count":4}'])
})

test('a mirror and a snapshot do not write over each other, nor does another database', async () => {
  const [{ db, out, log }, other] = [await mirrored(T), await mirror(T)]
  await assert.rejects(snapshotPostgres({ db: { url: db.url }, outputDir: out }, log), /holds a mirror/)
  await assert.rejects(other.run({ outputDir: out }), /mirror of another database/)
  await snapshotPostgres({ db: { url: other.db.url }, outputDir: other.out, format: 'delta' }, log)
  await assert.rejects(other.run(), /holds a snapshot/)
})
