// `verify` accounts for every table of a database, and for the rows that a DELETE would take.
import assert from 'node:assert/strict'
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { erase } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { fails, memoryLogger, run, tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { against, disproves, printedStep, proves, verified } from '../support/proof.js'

const JOBS = { snapshot: ['snapshot'], sync: ['sync', '--once'], mirror: ['mirror', '--once'] }
const SHOP = `CREATE TABLE a (id int PRIMARY KEY, created_at date); CREATE TABLE settings (k text PRIMARY KEY);
  CREATE SCHEMA billing; CREATE TABLE billing.a (LIKE a); CREATE TABLE empty (n int); CREATE VIEW v AS SELECT 1;
  INSERT INTO a VALUES (1, '2025-06-01'); INSERT INTO settings VALUES ('k'); INSERT INTO billing.a TABLE a`

/** Exports, and runs the command that the summary prints. */
async function exportAndProve(db, words, out = tempFolder()) {
  const { stdout: summary, code, stderr } = await run(['postgres', ...words, '-o', out], db)
  assert.equal(code, 0, stderr)
  return { out, summary, ...(await run(printedStep(summary), db)) }
}

test('what an export leaves out by itself is named with its flag, and fails the printed command', async () => {
  const db = await database(SHOP)
  const snapshot = await exportAndProve(db, JOBS.snapshot)
  assert.match(snapshot.summary, /^Skipped billing.a: it is in another schema; pass --schema public --schema billing/m)
  assert.deepEqual([snapshot.code, snapshot.stdout.match(/no export of "\S+"/g)], [1, ['no export of "billing.a"']])
  await exportAndProve(db, ['snapshot', '--schema', 'billing'], snapshot.out)
  await proves(snapshot.out, against(db))

  const sync = await exportAndProve(db, JOBS.sync)
  assert.match(sync.summary, /^Skipped public.settings: .*--all-tables/m)
  assert.deepEqual([sync.code, sync.stdout.match(/no export of "\S+"/g)], [1, ['no export of "public.settings"']])

  rmSync(join(snapshot.out, 'public.settings'), { recursive: true })
  await db.query('INSERT INTO empty VALUES (1); CREATE TABLE late AS SELECT 1')
  const { faults, checks } = await verified(snapshot.out, against(db))
  assert.deepEqual(
    faults.map(fault => /"(.*?)"/.exec(fault)[1]),
    ['public.late', 'public.settings'],
  )
  assert.equal(checks.find(({ path }) => path.endsWith('empty')).missing, 1)
})

test('the printed command carries what the flags of the user have left out', async () => {
  const db = await database(SHOP)
  for (const words of [
    ['snapshot', '--table', 'a'],
    ['snapshot', '--schema', 'public', '--exclude', 'set*'],
    ['snapshot', '--query', 'q=SELECT 1 AS n'],
    ['snapshot', '--table', 'v'],
    [...JOBS.sync, '--exclude', 'settings'],
    [...JOBS.mirror, '--schema', 'billing'],
    [...JOBS.mirror, '--shard', '1/2'],
  ]) {
    const { code, stdout } = await exportAndProve(db, words)
    assert.equal(code, 0, `${words}: ${stdout}`)
  }
})

for (const [job, words] of Object.entries(JOBS)) {
  test(`large objects fail the proof of ${job} until they are exported or excluded`, async () => {
    const db = await database(`CREATE TABLE docs AS SELECT lo_from_bytea(0, 'the contract') AS body, now() AS at`)
    const { out, summary, code, stdout } = await exportAndProve(db, words)
    assert.match(summary, /^Skipped pg_catalog.pg_largeobject: it holds the large objects; name it with --table/m)
    assert.deepEqual([code, /large objects have no export/.test(stdout)], [1, true])
    if (job === 'snapshot') assert.equal((await exportAndProve(db, [...words, '--exclude', 'pg_largeobject'])).code, 0)
    await exportAndProve(db, [...words, '--table', 'pg_catalog.pg_largeobject'], out)
    await proves(out, against(db))
    await db.query(`SELECT lo_put(body, 0, 'THE') FROM docs`)
    await disproves(out, against(db))
  })
}

test('hidden rows need --allow-row-security, which the verdict names, and an unreadable table fails', async () => {
  const db =
    await database(`CREATE TABLE t AS SELECT generate_series(1, 2) AS n; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
    CREATE POLICY first ON t USING (n = 1); CREATE TABLE secret ()`)
  const role = { env: await db.role('GRANT SELECT ON t TO $role') }
  const { out, code, stdout } = await exportAndProve(role, ['snapshot', '--table', 't', '--allow-row-security'])
  assert.deepEqual([code, /apart from the rows that row security hides in "public.t"\.$/m.test(stdout)], [0, true])
  await fails(['verify', out, '--source', 'postgres', '--table', 't'], /row.* security/i, role)
  const whole = await run(['verify', out, '--source', 'postgres', '--allow-row-security'], role)
  assert.deepEqual([whole.code, /"public.secret" here, and it may have rows/.test(whole.stdout)], [1, true])
})

const ORDERS = `CREATE TABLE t (id int PRIMARY KEY, v int, created_at timestamptz, updated_at timestamptz);
  INSERT INTO t VALUES (1, 1, '2025-03-01Z', '2025-03-01Z'), (2, 1, '2025-03-02Z', '2025-03-02Z'), (3, 1, '2026-02-01Z', '2026-02-01Z')`
const YEAR = { start: '2025-01-01', end: '2025-12-31' }

test('another database is not proved, unless it is accepted', async () => {
  const { out, cycle } = await archive(ORDERS)
  await cycle()
  const staging = against(await database(`${ORDERS}; TRUNCATE t`))
  assert.match((await verified(out, staging)).faults.join(), /is of another database.*--accept-new-source/)
  await proves(out, { ...staging, acceptNewSource: true })
})

test('a range covers the rows that were created in it, and names its columns', async () => {
  const { db, out, cycle } = await archive(ORDERS)
  await cycle()
  await db.query(`UPDATE t SET v = 2, updated_at = '2026-06-01Z' WHERE id = 1; UPDATE t SET v = 2 WHERE id = 3`)
  const options = { ...against(db), ...YEAR }
  assert.equal((await disproves(out, options)).missing, 1)
  await cycle()
  assert.match(
    (await verified(out, options)).verdict,
    /^Proved: .* 2 rows \(from 2025-01-01.*, by "updated_at" or "created_at"\)/,
  )
  await db.query('CREATE TABLE settings AS SELECT 1')
  await cycle('', { allTables: true })
  assert.match(
    (await verified(out, { ...against(db), start: '2052-01-01' })).faults.join(),
    /No row lies in that range/,
  )
})

test('--where proves just the rows that a DELETE would take, in the time zone of the role', async () => {
  const { db, out, cycle } = await archive(`${ORDERS}; CREATE TABLE child () INHERITS (t)`)
  await cycle()
  await db.query(`ALTER DATABASE ${db.name} SET TimeZone = 'America/Lima'; UPDATE t SET v = 2 WHERE id = 2`)
  const where = condition => ({ ...against(db), tables: ['t'], where: condition })
  assert.match((await verified(out, where('id <> 2 -- not it'))).verdict, /^Proved: .* 2 rows \(where id <> 2/)
  assert.equal((await disproves(out, where(`created_at < '2025-03-02'`))).different, 1)
  const inTokyo = ['verify', out, '--source', 'postgres', '--where', `created_at < '02/03/2025 06:00'`]
  assert.equal((await run(inTokyo, { env: { ...db.env, PGTZ: 'Asia/Tokyo', PGDATESTYLE: 'SQL, DMY' } })).code, 0)
  assert.match((await verified(out, where('id > 9'))).faults.join(), /No row meets the condition/)
  await assert.rejects(verified(out, where('nope')), /--where is not a condition on "public.child"|"public.t"/)
  await db.query(`INSERT INTO child VALUES (1, 1, now(), now())`)
  assert.match((await disproves(out, where('id = 1'))).path, /child$/)
})

const PARTITIONED = `CREATE TABLE e (id int, day date, updated_at timestamptz) PARTITION BY RANGE ((day + 0));
  CREATE TABLE e25 PARTITION OF e FOR VALUES FROM ('2025-01-01') TO ('2026-01-01'); CREATE TABLE rest PARTITION OF e DEFAULT;
  INSERT INTO e VALUES (1, '2025-03-01', '2026-03-01Z'), (2, '2026-03-01', '2026-03-01Z')`

test('a range goes by the partition key too, a partition can be named, and a detached one stays with its table', async () => {
  const { db, out, cycle } = await archive(PARTITIONED, { tables: ['e'] })
  await cycle()
  const [year, partition] = [{ ...YEAR, tables: ['e'] }, { tables: ['e25'] }].map(scope => ({
    ...against(db),
    ...scope,
  }))
  await db.query(`INSERT INTO e VALUES (3, '2026-04-01', '2026-04-01Z')`)
  for (const scope of [year, partition]) assert.equal((await proves(out, scope)).sourceRows, 1)
  const { skipped } = await cycle('ALTER TABLE e DETACH PARTITION e25')
  assert.match(skipped[0].reason, /detached from "public.e"; name it with --table/)
  for (const scope of [year, partition]) assert.equal((await proves(out, scope)).sourceRows, 1)
  await db.query(`INSERT INTO e25 VALUES (4, '2025-04-01', '2026-04-01Z')`)
  for (const scope of [year, partition]) assert.equal((await disproves(out, scope)).missing, 1)
  await proves(out, { ...against(db), exclude: ['e25'] })
  await cycle('', { tables: ['e', 'e25'] })
  await proves(out, year)
  await cycle(`ALTER TABLE e ATTACH PARTITION e25 FOR VALUES FROM ('2025-01-01') TO ('2026-01-01')`)
  assert.match((await verified(out, against(db))).verdict, /^Proved: .* 4 rows once/)
  await db.query(`INSERT INTO e25 VALUES (5, '2025-04-01', '2026-04-01Z')`)
  assert.equal((await disproves(out, year)).missing, 1)
})

test('the columns that only an inheritance child has need an export of tchild own', async () => {
  const db = await database(
    `CREATE TABLE t (id int); CREATE TABLE child (note text) INHERITS (t); INSERT INTO child VALUES (1, 'x')`,
  )
  const { out, summary, code, stdout } = await exportAndProve(db, ['snapshot', '--table', 't'])
  assert.match(summary, /^Skipped public.child: its rows go with "public.t", which lacks some of its columns/m)
  assert.deepEqual([code, /no export of "note" of "public.child"/.test(stdout)], [1, true])
  await exportAndProve(db, ['snapshot', '--table', 'child'], out)
  await proves(out, against(db))
})

test('--columns names the columns of a child too', async () => {
  const db = await database(
    `CREATE TABLE t (id int); CREATE TABLE child (note text) INHERITS (t); INSERT INTO child VALUES (1, 'x')`,
  )
  const { stdout } = await exportAndProve(db, ['snapshot', '--table', 't', '--columns', 'id'])
  assert.match(stdout, /^Proved: .*apart from "public.child.note", outside --columns/m)
})

test('only the schemas of the system are passed over, and --exclude of a child leaves its own children in', async () => {
  const db = await database(`CREATE SCHEMA timescaledb_backup; CREATE TABLE timescaledb_backup.y AS SELECT 1 AS n;
    CREATE TABLE t (n int); CREATE TABLE child () INHERITS (t); CREATE TABLE grandchild () INHERITS (child)`)
  const { out, stdout } = await exportAndProve(db, JOBS.snapshot)
  assert.match(stdout, /no export of "timescaledb_backup.y"/)
  await db.query('INSERT INTO grandchild VALUES (1)')
  assert.equal((await disproves(out, { ...against(db), tables: ['t'], exclude: ['child'] })).missing, 1)
})

test('a copy of a row is missing, though the output has its key', async () => {
  for (const [words, change] of [
    [JOBS.snapshot, 'ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t TABLE t'],
    [[...JOBS.sync, '--table', 't'], 'CREATE TABLE child () INHERITS (t); INSERT INTO child TABLE t'],
  ]) {
    const db = await database(ORDERS)
    const { out } = await exportAndProve(db, words)
    await db.query(change)
    assert.equal((await disproves(out, against(db))).missing, 3)
  }
})

test('a range passes a table without an export only by a time of creation or change, which it names', async () => {
  const { db, out, cycle } = await archive(ORDERS)
  await cycle()
  await db.query(`CREATE TABLE u AS SELECT date '2026-01-01' AS modified`)
  assert.match((await verified(out, { ...against(db), ...YEAR })).verdict, /^Proved.* or "modified"/)
  await db.query('ALTER TABLE u RENAME modified TO birthday')
  await disproves(out, { ...against(db), ...YEAR })
})

test('the folder of a dropped or renamed table is named, and a mirror is proved without it', async () => {
  const db = await database(`${ORDERS}; CREATE TABLE u AS TABLE t`)
  const { out } = await exportAndProve(db, JOBS.mirror)
  await erase(join(out, 'public.t'), { where: 'id = 1' }, memoryLogger())
  await db.query('DROP TABLE u; ALTER TABLE t RENAME TO w; DELETE FROM w WHERE id = 2')
  const { code, stdout } = await exportAndProve(db, JOBS.mirror, out)
  assert.equal(code, 0, stdout)
  for (const name of ['t', 'u'])
    assert.match(
      stdout,
      new RegExp(`public.${name}: .*\n  The source has no table "public.${name}".* left over.* --prune removes it`),
    )
  assert.match(stdout, /source's 2 rows once, apart from 1 erased row\.$/m)
})

test('the oldest files of an archive must be there, unless -s leaves them out', async () => {
  const { db, out, cycle } = await archive(ORDERS)
  await cycle()
  await db.query('DELETE FROM t WHERE id < 3')
  rmSync(join(out, 'table=t/year=2025'), { recursive: true })
  // a cycle that has gone on without them changes nothing
  await cycle()
  for (const source of [{}, against(db)]) {
    assert.match((await disproves(out, source)).faults[0], /year=2025.* is missing/)
    await proves(out, { ...source, start: '2026-01-01' })
  }
})

test('wrong statistics in a log fail, since readers skip files by them', async () => {
  const { out, cycle } = await archive(ORDERS, { format: 'delta', partitionBy: 'year' })
  await cycle()
  const log = join(out, 'table=t/_delta_log')
  const entry = join(
    log,
    readdirSync(log).findLast(name => name.endsWith('.json')),
  )
  const text = readFileSync(entry, 'utf8')
  for (const [right, wrong, fault] of [
    ['maxValues\\":{\\"id\\":2', 'maxValues\\":{\\"id\\":1', /wrong greatest value of "id"/],
    ['2025-03-01T00:00:00.000Z', '2025-03-01T00:00:00.001Z', /wrong least value of "created_at"/],
    ['nullCount\\":{\\"id\\":0', 'nullCount\\":{\\"id\\":2', /wrong number of nulls of "id"/],
    ['"year":"2025"', '"year":null', /wrong partition "year"/],
    ['minValues\\":{\\"id\\":1,', 'minValues\\":{', /wrong or absent bound of "id"/],
  ]) {
    assert.ok(text.includes(right), right)
    writeFileSync(entry, text.replace(right, wrong))
    assert.match((await disproves(out)).faults[0], fault)
  }
  writeFileSync(entry, text)
  await proves(out)
})
