// What leaves a mirror wrong or stuck with no change that it could see. Each cycle must notice, say so and be right.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { erase, syncPostgres } from '../../dist/index.js'
import { fails, filesIn, start, succeeds, tempFolder } from '../support/cli.js'
import { entry, logFiles, overwriteByOptimize, replay } from '../support/delta.js'
import { IS_LONG } from '../support/effort.js'
import { many, mirror, mirrored, newSlot, server, WAYS, waysOf } from '../support/mirror.js'
import { connect, serverVersion } from '../support/postgres.js'
import { against, disproves, linesOf, proves } from '../support/proof.js'
import { assertNowhere } from '../support/redaction.js'

const T = many(5)
const said = ({ lines }) => lines.join('\n')

/** Puts another engine's commit in place of one that has added a file. */
function overwriteEntry(folder, name = logFiles(folder).at(-1)) {
  assert.ok(entry(folder, Number.parseInt(name)).some(({ add }) => add))
  writeFileSync(join(folder, '_delta_log', name), `${JSON.stringify({ commitInfo: { operation: 'VACUUM START' } })}\n`)
}

// The restores come first, since each copies all the server's databases.
test('a restore from a disk snapshot is noticed by each way of mirroring, and by sync', async () => {
  const compared = await mirror(`${T}; ALTER TABLE t ADD at date DEFAULT '2025-01-01'`)
  const { db, log } = compared
  const [followed, archive] = [tempFolder(), tempFolder()]
  const cycles = async change => {
    const query = await connect(db.url)
    await query(change).finally(query.close)
    await compared.run()
    await compared.run({ outputDir: followed, slot: 'restored' })
    await syncPostgres({ db: { url: db.url }, outputDir: archive, once: true }, log)
  }
  await cycles('')
  const restore = server.snapshot()
  await cycles(`UPDATE t SET v = 'bad' WHERE id = 1`)
  assert.doesNotMatch(said(log), /as after a restore/)
  restore()
  await cycles(`UPDATE t SET v = 'fix' WHERE id = 1`)
  assert.match(said(log), /The server has restarted, and "public.t" has other rows than its mirror/)
  for (const out of [compared.out, followed, archive]) await proves(out, against(db))
})

test('after a restore that has left the same rows, a change with an earlier transaction id is found', async () => {
  const { db, out, run } = await mirror(many(5000), { deletionVectors: true })
  const cycle = async (change, transactions) => {
    const query = await connect(db.url)
    for (const statement of [change, ...Array(transactions).fill('SELECT txid_current()')]) await query(statement)
    await query.close().then(() => run())
  }
  await db.query.close()
  const restore = server.snapshot()
  await cycle('', 20)
  restore()
  await cycle('', 0)
  await cycle(`UPDATE t SET v = 'changed' WHERE id = 1`, 40)
  await proves(out, against(db))
})

test('after a restore, equal rows that lie in other ranges are noticed', async () => {
  const { db, out, run } = await mirror(many(0))
  const cycle = async change => {
    const query = await connect(db.url)
    await query(change).finally(query.close)
    await run()
  }
  await db.query.close()
  const restore = server.snapshot()
  await cycle('INSERT INTO t SELECT n, n, md5(n::text) FROM generate_series(1, 30000) n')
  restore()
  await cycle('INSERT INTO t SELECT n, n, md5(n::text) FROM generate_series(30000, 1, -1) n')
  await cycle('UPDATE t SET n = 0 WHERE id = 1')
  await proves(out, against(db))
})

for (const deletionVectors of IS_LONG ? [false, true] : [true])
  test(`${deletionVectors ? 'with' : 'without'} deletion vectors, a commit that an OPTIMIZE has overwritten is mended, and rules and retention stay`, async () => {
    const { out, after } = await mirror(`${many(5000)}; UPDATE t SET v = 'secret' WHERE id = 1`, { deletionVectors })
    const folder = join(out, 'public.t')
    await after('', { dropColumns: ['v'], retain: '2h' })
    await after('UPDATE t SET n = 0 WHERE id = 1')
    await overwriteByOptimize(folder)
    const advice = /has lost a commit.*Run the mirror again/
    assert.match((await disproves(out)).faults.join(), advice)
    await fails(['erase', out, '--where', 'id = 1'], advice)
    await fails(['cat', out], advice)
    assert.equal(await after(), 5000)
    assert.equal(await after(), 0)
    await assertNowhere(/secret/, out)
    const records = filesIn(folder).filter(name => name.startsWith('_export/'))
    assert.match(records.map(name => readFileSync(join(folder, name), 'utf8')).join(), /"retainMs":7200000/)
  })

test('a file that is missing too, with the last commit or with the state, is mended', async () => {
  const { out, after } = await mirrored(T, { retain: 0 })
  const folder = join(out, 'public.t')
  await after('UPDATE t SET n = 0 WHERE id = 1')
  overwriteEntry(folder)
  await after()
  await after('', { deletionVectors: true })
  await after('INSERT INTO t VALUES (6)')
  const [path] = (await replay(folder)).files.keys()
  for (const each of ['_export', path]) rmSync(join(folder, each), { recursive: true })
  await after()
})

test('an overwritten commit between two that mark one file leaves no row twice', async () => {
  const { db, out, after, run, rows } = await mirrored(many(5000), { deletionVectors: true })
  const folder = join(out, 'public.t')
  for (const id of [1, 2]) await db.query(`UPDATE t SET n = 0 WHERE id = ${id}`).then(() => run())
  overwriteEntry(folder, logFiles(folder)[1])
  await disproves(out)
  await after()
  assert.equal((await rows()).length, 5000)
  const actions = logFiles(folder).flatMap((_, version) => entry(folder, version))
  const idsOf = kind =>
    actions.flatMap(({ [kind]: file }) => (file ? file.path + (file.deletionVector?.pathOrInlineDv ?? '') : []))
  assert.equal(idsOf('add').filter(id => !idsOf('remove').includes(id)).length, 1)
})

test('a damaged file or deletion vector is mended, a lost log keeps the rules, and a lost erasure stops the table', async () => {
  const { out, log, after, run } = await mirror(`${many(5000)}; UPDATE t SET v = 'secret' WHERE id = 1`, {
    deletionVectors: true,
  })
  const folder = join(out, 'public.t')
  await after('', { dropColumns: ['v'], retain: 0 })
  await after('DELETE FROM t WHERE id = 2')
  truncateSync(
    join(
      folder,
      filesIn(folder).find(name => name.endsWith('.bin')),
    ),
    10,
  )
  assert.equal(await after(), 4999)
  const path = join(folder, [...(await replay(folder)).files.keys()][0])
  writeFileSync(path, readFileSync(path).fill(255, 4, 200))
  assert.equal(await after('DELETE FROM t WHERE id = 3'), 4998)
  rmSync(join(folder, '_delta_log'), { recursive: true })
  await after()
  await assertNowhere(/secret/, out)
  await erase(out, { where: 'id = 4' }, log)
  rmSync(join(folder, '_erased'), { recursive: true })
  await assert.rejects(run(), /is missing, so erased rows would come back/)
})

test('changes to a table that has left a published schema for a while are found', async () => {
  const { db, after } = await mirror(`${T}; CREATE SCHEMA work; CREATE PUBLICATION own FOR TABLES IN SCHEMA public`, {
    slot: newSlot(),
    publication: 'own',
  })
  for (const id of [6, 7]) await after(`INSERT INTO t VALUES (${id})`)
  for (const change of ['ALTER TABLE t SET SCHEMA work', 'DELETE FROM work.t WHERE id = 1']) await db.query(change)
  await after('ALTER TABLE work.t SET SCHEMA public')
})

test('sync notices a renamed label inside a range', async () => {
  const { db, out, log } = await mirror(`CREATE TYPE e AS ENUM ('a'); CREATE TYPE span AS RANGE (subtype = e);
    CREATE TABLE t (id int PRIMARY KEY, span span, at date); INSERT INTO t VALUES (1, '[a,a]', '2025-01-01')`)
  for (const change of ['', `ALTER TYPE e RENAME VALUE 'a' TO 'b'`])
    await db.query(change).then(() => syncPostgres({ db: { url: db.url }, outputDir: out, once: true }, log))
  assert.match((await linesOf(join(out, 'table=t'))).join(), /^[^a]*"span":"\[b,b]"/)
})

test('a new expression of a virtual column is noticed by a mirror, and by sync', async t => {
  const setup = `CREATE TABLE t (id int PRIMARY KEY, at date, twice int GENERATED ALWAYS AS (id * 2)); INSERT INTO t VALUES (1, '2025-01-01')`
  if ((await serverVersion()) < 18) return t.skip('it needs PostgreSQL 18')
  const { db, log, after } = await mirror(setup, {}, process.env.TEST_POSTGRES_URL)
  const archive = tempFolder()
  for (const change of ['', 'ALTER TABLE t ALTER twice SET EXPRESSION AS (id * 3)']) {
    await after(change)
    await syncPostgres({ db: { url: db.url }, outputDir: archive, once: true }, log)
    await proves(archive, against(db))
  }
})

for (const [way, optionsOf] of waysOf(WAYS, 'by a slot')) {
  describe(way, () => {
    test('a missing file, a folder from a backup and an overwritten entry are mended', async () => {
      const { out, log, after } = await mirrored(T, optionsOf())
      const [folder, backup] = [join(out, 'public.t'), tempFolder()]
      rmSync(join(folder, [...(await replay(folder)).files.keys()][0]))
      await after()
      assert.match(said(log), /\.parquet is missing\. The table is copied again/)
      for (const place of [folder, out]) {
        cpSync(place, backup, { recursive: true })
        await after(`UPDATE t SET n = n + 1 WHERE id = 1`)
        rmSync(place, { recursive: true })
        cpSync(backup, place, { recursive: true })
        rmSync(backup, { recursive: true })
        await after(`UPDATE t SET n = n + 1 WHERE id = 2`)
      }
      for (const further of [false, true]) {
        await after(`UPDATE t SET n = n + 1 WHERE id = 3`)
        const name = logFiles(folder).at(-1)
        if (further) await after('INSERT INTO t VALUES (9)')
        overwriteEntry(folder, name)
        await after()
      }
    })

    test('a running mirror mends a missing file and an overwritten entry', async () => {
      const { db, out, slot } = await mirror(T, optionsOf())
      const folder = join(out, 'public.t')
      const flags = ['--interval', '300ms', '--http-port', '0', ...(slot ? ['--slot', slot] : [])]
      const running = start(['postgres', 'mirror', '-o', out, ...flags], db)
      await running.logged(/Checked 1 table/)
      await db.query('INSERT INTO t VALUES (6)')
      await running.logged(/(Checked 1 table: read [1-9][^]*){2}/)
      overwriteEntry(folder)
      await running.logged(/has been overwritten or removed[^]*Checked 1 table/)
      rmSync(join(folder, [...(await replay(folder)).files.keys()][0]))
      await running.logged(/is missing\. The table is copied again[^]*Checked 1 table/)
      assert.equal((await running.stop()).code, 0)
      await proves(out, against(db))
    })
  })
}

test('a slot that cannot be read is moved on, and its tables are compared', async () => {
  const { db, log, after, slot, run } = await mirrored(T, { slot: newSlot() })
  const held = `SELECT (pg_current_wal_lsn() - confirmed_flush_lsn)::int AS bytes FROM pg_replication_slots WHERE slot_name = '${slot}'`
  await db.query(`ALTER DATABASE ${new URL(db.url).pathname.slice(1)} SET temp_file_limit = '64kB'`)
  await db.query(
    `INSERT INTO t SELECT n, n, repeat('x', 1500) FROM generate_series(6, 5000) n; DELETE FROM t WHERE id > 6`,
  )
  await after()
  assert.match(said(log), /cannot decode the slot .*SQLSTATE 53400.* put right by comparison, and it is moved on/)
  assert.ok((await db.query(held))[0].bytes < 1e6)
  await run()
  assert.equal(await after('UPDATE t SET n = 0 WHERE id = 1'), 1)
})

test('so is one with a bad byte in an old change', async () => {
  const { db, log, out, run } = await mirror('', { slot: newSlot() })
  const name = `ascii_${newSlot()}`
  await db.query(`CREATE DATABASE ${name} ENCODING 'SQL_ASCII' TEMPLATE template0`)
  const url = db.url.replace(/[^/]*$/, name)
  const query = await connect(url)
  await query(T)
  await run({ db: { url } })
  await query(String.raw`UPDATE t SET v = convert_from('\xe9', 'SQL_ASCII') WHERE id = 1`)
  await query(`UPDATE t SET v = 'e' WHERE id = 1`)
  await run({ db: { url } })
  assert.match(said(log), /cannot decode the slot/)
  await proves(out, { source: url })
})

test('only heap tables that Citus does not distribute are published', async () => {
  const { db, after } = await mirrored(
    `${T}; CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler; CREATE TABLE wide (id int PRIMARY KEY) USING columnar;
    CREATE TABLE spread (id int PRIMARY KEY); CREATE VIEW pg_dist_partition AS SELECT 'spread'::regclass AS logicalrelid`,
    { slot: newSlot() },
  )
  assert.deepEqual(await db.query('SELECT tablename FROM pg_publication_tables'), [{ tablename: 't' }])
  await after('INSERT INTO wide VALUES (1); INSERT INTO spread VALUES (1)')
})

test('a publication may list a schema that the role may not use, and a start that fails leaves no slot', async () => {
  const role = newSlot()
  const { db, run, slot } = await mirror(
    `${T}; CREATE SCHEMA auth; CREATE TABLE auth.users (id int PRIMARY KEY); CREATE PUBLICATION every FOR ALL TABLES;
    CREATE ROLE ${role} LOGIN REPLICATION PASSWORD 'p'`,
    { slot: newSlot(), publication: 'every', tables: ['t'] },
    server.url,
  )
  const asRole = () => run({ db: { url: db.url.replace(/\/\/.*@/, `//${role}:p@`) } })
  await assert.rejects(asRole(), /permission denied/)
  assert.deepEqual(await db.query(`SELECT FROM pg_replication_slots WHERE slot_name = '${slot}'`), [])
  await db.query(`GRANT SELECT ON t TO ${role}`)
  assert.equal((await asRole()).rows, 5)
  await db.query('UPDATE t SET n = 0 WHERE id = 1')
  assert.equal((await asRole()).rows, 1)
})

for (const options of [{ deletionVectors: true }, { format: 'iceberg' }, { slot: 'erased_version' }])
  test(`with ${JSON.stringify(options)}, a row that changes back into an erased version leaves the mirror`, async () => {
    const { out, after } = await mirrored(`${T}; UPDATE t SET v = 'secret' WHERE id = 1`, options)
    await after(`UPDATE t SET v = 'later' WHERE id = 1`)
    await succeeds(['erase', out, '--where', `v = 'secret'`])
    await after(`UPDATE t SET v = 'secret' WHERE id = 1`)
    assert.deepEqual(
      (await linesOf(out)).filter(line => /later|secret/.test(line)),
      [],
    )
  })
