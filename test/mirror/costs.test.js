// A cycle reads and writes in step with what has changed.
import assert from 'node:assert/strict'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { compact, erase, inspect } from '../../dist/index.js'
import { endpointsOf, filesIn, start, until } from '../support/cli.js'
import { entry, replay, replayedRows } from '../support/delta.js'
import { IS_LONG } from '../support/effort.js'
import { many, MARKING_WAYS, mirror, mirrored, newSlot, WAYS, waysOf } from '../support/mirror.js'
import { connect } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'
import { hashed } from '../support/redaction.js'
import { startPostgres } from '../support/servers.js'

const PARTS = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000); CREATE TABLE high PARTITION OF t FOR VALUES FROM (1000) TO (2000);
  INSERT INTO t SELECT n, md5(n::text) FROM generate_series(0, 1499) n`
const filesOf = async out => new Set((await replay(join(out, 'public.t'))).files.keys())

for (const [way, optionsOf] of Object.entries(WAYS)) {
  describe(way, () => {
    test('one changed row has a small part of the table written again, also with random keys', async () => {
      const { db, out, run: cycle } = await mirror(many(100_000, 'uuid', 'gen_random_uuid()'), optionsOf())
      const { writtenBytes: whole } = await cycle()
      await db.query(`UPDATE t SET v = 'new' WHERE n = 5000`)
      const { writtenBytes } = await cycle()
      assert.ok(writtenBytes > 0 && writtenBytes < whole / 4, `${writtenBytes} of ${whole}`)
      const before = await filesOf(out)
      assert.equal((await cycle()).rows, 0)
      assert.deepEqual(await filesOf(out), before)
      if (IS_LONG || way === 'by a slot') await proves(out, against(db))
    })

    test('all tables of a cycle show one moment', async () => {
      const { db, out, rows, log, ...rest } = await mirror(
        'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)',
        optionsOf(),
      )
      await rest.run()
      const [writer, deadline] = [await connect(db.url), { isOver: false }]
      const writing = (async () => {
        for (let id = 0; !deadline.isOver; id++)
          await writer(`INSERT INTO a VALUES (${id}); INSERT INTO b VALUES (${id})`)
      })()
      try {
        for (let round = 0; round < 2; round++) {
          await rest.run()
          assert.equal((await rows('a')).length, (await rows('b')).length, `${out} ${log.lines.at(-1)}`)
        }
      } finally {
        deadline.isOver = true
        await writing
      }
    })
  })
}

for (const [way, optionsOf] of waysOf({ ...WAYS, ...MARKING_WAYS }, 'by comparison', ...Object.keys(MARKING_WAYS)))
  test(`${way}, a partition that comes, goes or is truncated costs no other`, async () => {
    const { db, out, run } = await mirrored(PARTS, { ...optionsOf(), tables: ['t'] })
    const [low] = [...(await replay(join(out, 'public.t'))).files].find(
      ([, { stats }]) => JSON.parse(stats).minValues.id === 0,
    )
    for (const [change, rows] of [
      ['CREATE TABLE next PARTITION OF t FOR VALUES FROM (2000) TO (3000)', 0],
      ['CREATE TABLE more (LIKE t); INSERT INTO more VALUES (3001); ALTER TABLE t ATTACH PARTITION more DEFAULT', 1],
      ['INSERT INTO t VALUES (2001)', 1],
      ['TRUNCATE next; INSERT INTO t VALUES (2002), (2003)', 2],
      ['DROP TABLE high', 0],
      ['ALTER TABLE t DETACH PARTITION more; DROP TABLE more', 0],
    ]) {
      await db.query(change)
      assert.equal((await run({ tables: undefined })).rows, rows, change)
      assert.ok((await filesOf(out)).has(low), change)
      const held = (await replayedRows(join(out, 'public.t'))).map(({ id }) => id).sort((a, b) => a - b)
      assert.deepEqual(held.map(String), await db.query.column('SELECT id FROM t ORDER BY id'), change)
    }
  })

test('a new mirror keeps old files for an hour, reports its bytes, and warns when old ones take too many', async () => {
  const { db, out, log, run: cycle } = await mirrored(many(50_000))
  await db.query('DELETE FROM t WHERE id > 3000').then(() => cycle())
  assert.match(log.lines.join('\n'), /old files of "public.t" take over 10 times .* --retain, .* --deletion-vectors/)
  const running = start(['postgres', 'mirror', '-o', out, '--http-port', '0'], db)
  const get = await endpointsOf(running)
  await running.logged(/read 0 rows and wrote 0 B, with [\d.]+ KB live and [\d.]+ MB retained/)
  const { written_bytes: written, live_bytes: live, retained_bytes: retained } = (await get('/metrics')).json
  assert.ok(written === 0 && live > 1e5 && retained > 10 * live)
  await running.stop()
  const records = filesIn(out).filter(name => /_export.*\.json$/.test(name))
  assert.match(records.map(name => readFileSync(join(out, name), 'utf8')).join(), /"retainMs":3600000\b/)
})

test('--prune removes the mirrors of dropped and renamed tables, and keeps their rules and erasures', async () => {
  const {
    db,
    out,
    log,
    after,
    run: cycle,
    rows,
  } = await mirror(`${many(3)}; CREATE TABLE gone (n int); CREATE TABLE other (n int)`)
  await after('', { hashColumns: ['t.v'] })
  await erase(out, { where: 'id = 1' }, log)
  await db.query('DROP TABLE gone; ALTER TABLE t RENAME TO u')
  const pathsOf = ({ leftovers }, isPruned) => leftovers.filter(each => each.pruned === isPruned).map(each => each.path)
  const left = ['gone', 't'].map(name => join(out, `public.${name}`))
  assert.deepEqual(pathsOf(await cycle(), false), left)
  await cycle({ prune: true, dryRun: true })
  assert.equal((await rows('t')).length, 2)
  assert.deepEqual(pathsOf(await cycle({ prune: true, tables: ['u'] }), true), left)
  assert.ok(existsSync(join(out, 'public.other/_delta_log')))
  assert.deepEqual(
    filesIn(out).filter(name => /^public\.(t|gone)\/part/.test(name)),
    [],
  )
  await after(
    `CREATE TABLE t (LIKE u INCLUDING ALL); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'); UPDATE u SET n = 0`,
  )
  assert.deepEqual([await rows('t'), (await rows('u')).length], [[{ id: 2, n: 2, v: hashed('b') }], 2])
  await proves(out, against(db))
})

test('a table that begins without rows gets data skipping, and a column regains it when a file without bounds goes', async () => {
  const { db, out, run } = await mirrored('CREATE TABLE t (id int PRIMARY KEY, n int)', { slot: newSlot() })
  const folder = join(out, 'public.t')
  const actions = async () =>
    Array.from({ length: (await replay(folder)).version + 1 }, (_, n) => entry(folder, n)).flat()
  for (const [change, columns] of [
    ['INSERT INTO t VALUES (1, 1)', '`id`,`n`'],
    ['INSERT INTO t VALUES (2, NULL)', '`id`'],
    ['DELETE FROM t WHERE id = 2', '`id`,`n`'],
  ]) {
    await db.query(change).then(() => run())
    const { configuration } = (await actions()).findLast(({ metaData }) => metaData).metaData
    assert.equal(configuration['delta.dataSkippingStatsColumns'], columns)
  }
  assert.ok((await actions()).every(({ txn }) => !txn || txn.lastUpdated > 0))
})

test("Athena's statement says when its DDL may refuse a mirror", async () => {
  const { out, log } = await mirrored('CREATE TABLE a (at timestamp); CREATE TABLE b (at timestamptz)')
  const { outputs } = await inspect(out, { ddl: 'athena' }, log)
  assert.deepEqual(
    outputs.map(({ ddl }) => [/Glue API/.test(ddl), /Copy the files to a bucket/.test(ddl)]),
    [
      [true, true],
      [false, true],
    ],
  )
})

test('rows that a level of partitions has got while it was detached arrive', async () => {
  const attach = 'ALTER TABLE t ATTACH PARTITION middle FOR VALUES FROM (0) TO (100)'
  const { db, after, run } = await mirror(
    `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE middle (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE leaf PARTITION OF middle DEFAULT; ${attach}; CREATE PUBLICATION own FOR TABLE t`,
    { slot: newSlot(), publication: 'own' },
  )
  for (const id of [1, 2, 3]) await db.query(`INSERT INTO t VALUES (${id})`).then(() => run())
  for (const change of ['ALTER TABLE t DETACH PARTITION middle', 'INSERT INTO middle VALUES (4)'])
    await db.query(change)
  await after(attach)
})

test('a partition in a schema that the role may not use is read through its parent', async () => {
  const role = newSlot()
  const { db, run } = await mirror(`CREATE SCHEMA parts; CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE parts.t0 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1);
    CREATE ROLE ${role} LOGIN PASSWORD 'p'; GRANT SELECT ON t, parts.t0 TO ${role}`)
  assert.equal((await run({ db: { url: db.url.replace(/\/\/.*@/, `//${role}:p@`) } })).rows, 1)
})

test('tables that the server cannot lock all at once are mirrored in groups', async t => {
  const limits = ['max_locks_per_transaction', 'max_connections'].map(name => `${name} = 10`)
  const settings = [...limits, 'max_wal_senders = 0', 'max_worker_processes = 0', 'autovacuum_max_workers = 1']
  const own = await startPostgres({ settings, hasCheapLogin: true })
  t.after(own.close)
  const { db, log, run } = await mirror('', {}, own.url)
  for (let n = 0; n < 20; n++) {
    await db.query(`CREATE TABLE t${n} (id int) PARTITION BY LIST (id)`)
    for (let part = 0; part < 20; part++)
      await db.query(`CREATE TABLE t${n}_${part} PARTITION OF t${n} FOR VALUES IN (${part})`)
  }
  assert.equal((await run()).tables.length, 20)
  assert.match(log.lines.join(), /Raise its max_locks_per_transaction/)
  await db.query.close()
})

test('a table that gets long values later is cut into small ranges then', async () => {
  const { after } = await mirrored(
    'CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL',
  )
  await after(`INSERT INTO t SELECT n, repeat(md5(n::text), 100) FROM generate_series(1, 3000) n`)
  assert.ok((await after(`UPDATE t SET v = 'x' WHERE id = 1`)) < 1000)
})

test('a transaction that stays open makes no cycle read a row again, and its own rows arrive', async () => {
  const { db, after } = await mirrored(many(5000), { deletionVectors: true })
  const open = await connect(db.url)
  await open('BEGIN; SAVEPOINT s; UPDATE t SET n = 0 WHERE id = 5000; RELEASE s')
  assert.equal(await after('UPDATE t SET n = 0 WHERE id <= 300'), 300)
  assert.equal(await after('UPDATE t SET n = 0 WHERE id = 301'), 1)
  await open('COMMIT')
  await after()
})

test('a row that is erased stays out when a slot or its writer shows that it has moved to another partition', async () => {
  for (const optionsOf of Object.values(MARKING_WAYS)) {
    const { out, log, after, rows } = await mirrored(
      PARTS.replace('int PRIMARY KEY, v text', 'int, v text, PRIMARY KEY (id, v)'),
      optionsOf(),
    )
    await erase(out, { where: 'id = 1' }, log)
    assert.equal(await after('UPDATE t SET id = id + 1600 WHERE id IN (1, 2)'), 1)
    assert.equal((await rows()).length, 1499)
  }
})

test('compact keeps the files of partitions apart', async () => {
  const { db, out, log, after, run } = await mirrored(PARTS, { deletionVectors: true })
  for (const id of [1600, 1601]) await db.query(`INSERT INTO t VALUES (${id})`).then(() => run())
  assert.equal((await compact(out, {}, log)).merged, 2)
  const before = await filesOf(out)
  await after('DROP TABLE low')
  assert.ok([...(await filesOf(out))].every(path => before.has(path)))
})

test('the old files of a dropped or idle table go after --retain, and --prune takes the name of a dropped one', async () => {
  const { db, out, log, run } = await mirror(`${many(1)}; CREATE SCHEMA s; CREATE TABLE s."b.c" AS TABLE t`)
  const parts = () => filesIn(out).filter(name => /part.*parquet$/.test(name)).length
  await run()
  const stop = new AbortController()
  await db.query('UPDATE t SET n = 0; UPDATE s."b.c" SET n = 0').then(() => run())
  await db.query('DROP SCHEMA s CASCADE').then(() => run())
  assert.equal(parts(), 4)
  const running = run({ once: false, interval: '100ms', retain: '1s', httpPort: 0, signal: stop.signal })
  await until(() => parts() === 2, 'the old files to go', 10_000).finally(() => stop.abort())
  await running
  await assert.rejects(run({ tables: ['b.c'] }), /There is no table/)
  await assert.rejects(run({ tables: ['typo'], prune: true }), /There is no table/)
  for (const choice of [{ tables: ['b.c'] }, { schemas: ['s'] }]) await run({ ...choice, prune: true })
  assert.equal(parts(), 1, log.lines.join('\n'))
})
