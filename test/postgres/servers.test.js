import assert from 'node:assert/strict'
import { test } from 'node:test'

import { fails, succeeds, tempFolder } from '../support/cli.js'
import { relay } from '../support/places.js'
import { database, refusing, shadowing } from '../support/postgres.js'
import { startPostgres } from '../support/servers.js'

const ROWS = 'SELECT i AS id, now() AS created_at FROM generate_series(1, 1000) i'
const PARTITIONED = `CREATE TABLE p (id int, created_at timestamptz) PARTITION BY RANGE (id);
  CREATE TABLE p_low PARTITION OF p FOR VALUES FROM (0) TO (401)`
const snapshot = (...flags) => ['postgres', 'snapshot', '-o', tempFolder(), ...flags]
const sync = (...flags) => ['postgres', 'sync', '--once', '-o', tempFolder(), ...flags]
const rowsByTable = ({ tables }) => Object.fromEntries(tables.map(({ table, rows }) => [table, rows]))

/** The options that lead a run through a relay, with all that it has sent. */
async function overheard(url) {
  const link = await relay(url)
  const heard = { env: { DATABASE_URL: `${link.url}?sslmode=disable` }, sent: '' }
  link.onData = chunk => (heard.sent += chunk)
  return heard
}

test('a server that refuses the optional facts, as Aurora does its log position, is exported', async () => {
  const refusals = [
    refusing('pg_current_wal_lsn()', 'pg_lsn', "wal_level must be set to 'logical'"),
    refusing('pg_relation_size(regclass)', 'bigint', 'not supported'),
    refusing('pg_control_system()', 'TABLE (system_identifier bigint)', 'not supported'),
  ]
  const db = await database(`CREATE TABLE t AS ${ROWS}; ${shadowing(refusals.join(';'))}`)
  const { rows, walPosition } = await succeeds(snapshot('--parallelism', 4), db)
  assert.deepEqual([rows, walPosition], [1000, null])
  assert.equal((await succeeds(sync(), db)).rows, 1000)
})

test('on a standby, an unlogged table is left out with a warning unless it is named', async t => {
  const primary = await startPostgres()
  const db = await database(
    `CREATE TABLE t AS ${ROWS}; CREATE UNLOGGED TABLE cache AS ${ROWS}; ${PARTITIONED}; CREATE UNLOGGED TABLE p_rest PARTITION OF p DEFAULT`,
    primary.url,
  )
  const standby = await primary.standby()
  t.after(() => [standby, primary].forEach(server => server.close()))
  const env = { DATABASE_URL: standby.url.replace(/postgres$/, db.name) }
  for (const command of [snapshot, sync]) {
    const { rows, stderr } = await succeeds(command('--log-level', 'warn'), { env })
    assert.equal(rows, 1000)
    assert.match(stderr, /public\.cache.*: it is unlogged[^]*public\.p\b.*public\.p_rest.* is unlogged/)
    await fails(command('--table', 'cache'), /unlogged.*from the primary/, { env })
    assert.equal((await succeeds(command(), db)).rows, 2000)
  }
})

test('--exclude takes names and wildcards in both commands', async () => {
  const names = ['orders', 'tmp_a', 'tmp_b', '"tmp(c"', 'audit']
  const db = await database(
    `${names.map(name => `CREATE TABLE ${name} AS ${ROWS};`).join('')} CREATE TABLE old_orders () INHERITS (orders); INSERT INTO old_orders VALUES (0)`,
  )
  const flags = ['tmp_*', 'public.tmp(*', 'audit', '*.old_*', 'gone_*'].flatMap(name => ['--exclude', name])
  const result = await succeeds(snapshot(...flags), db)
  assert.deepEqual(rowsByTable(result), { 'public.orders': 1000 })
  assert.match(result.stderr, /No table matches "gone_\*"/)
  assert.equal((await succeeds(sync(...flags), db)).rows, 1000)
  await fails(snapshot('--exclude', 'Audit'), /--exclude names "Audit"/, { ...db, code: 2 })
  await fails(snapshot('--exclude', '*'), /Every table is left out/, db)
})

test('version 12, which wants a grant on each partition that LOCK TABLE reaches, is asked to lock only the parent', async () => {
  const db = await database(`${PARTITIONED}; CREATE TABLE p_rest PARTITION OF p DEFAULT; INSERT INTO p ${ROWS};
    ${shadowing(`CREATE FUNCTION current_setting(name text) RETURNS text LANGUAGE sql
      AS $f$ SELECT CASE name WHEN 'server_version_num' THEN '120022' ELSE pg_catalog.current_setting(name) END $f$`)}`)
  const heard = await overheard((await db.role('GRANT SELECT ON p TO $role')).DATABASE_URL)
  for (const command of [snapshot, sync]) assert.equal((await succeeds(command(), heard)).rows, 1000)
  assert.match(heard.sent, /LOCK TABLE ONLY "public"."p" IN ACCESS SHARE MODE; SELECT FROM "public"."p" LIMIT 0/)
  assert.doesNotMatch(heard.sent, /LOCK TABLE "/)
})

test('a columnar table is asked for no system column', async () => {
  const db = await database(`CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler;
    CREATE TABLE t USING columnar AS ${ROWS};
    ${PARTITIONED}; CREATE TABLE p_rest PARTITION OF p DEFAULT USING columnar; INSERT INTO p ${ROWS}`)
  const heard = await overheard(db.url)
  const exported = async (...flags) => rowsByTable(await succeeds(snapshot('--parallelism', 4, ...flags), heard))
  assert.deepEqual(await exported(), { 'public.p': 1000, 'public.t': 1000 })
  assert.deepEqual(await exported('--table', 'p', '--table', 'p_rest'), { 'public.p': 400, 'public.p_rest': 600 })
  const again = sync()
  assert.equal((await succeeds(again, heard)).rows, 2000)
  await db.query('INSERT INTO p VALUES (0, now())')
  assert.equal((await succeeds(again, heard)).rows, 1)
  assert.doesNotMatch(heard.sent, /ctid|xmin|tableoid/)
})
