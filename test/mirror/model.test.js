// Random changes, kills, restores and damage.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { compact } from '../../dist/index.js'
import { KILLABLE as program, run, seeded, sleep, start, tempFolder } from '../support/cli.js'
import { logFiles, needsDeltalake, overwriteByOptimize, queryByDeltalake, replay } from '../support/delta.js'
import { cases, IS_LONG, KILLS, seedOf } from '../support/effort.js'
import { MARKING_WAYS, mirror, newSlot, server, WAYS, waysOf } from '../support/mirror.js'
import { connect } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'
import { column, quote } from '../support/read.js'
import { postgresProgram } from '../support/servers.js'

const SETUP = `CREATE TYPE mood AS ENUM ('m0'); CREATE TYPE moods AS RANGE (subtype = mood);
  CREATE TABLE t (id int PRIMARY KEY, v numeric, pad text DEFAULT md5(random()::text), span moods DEFAULT '[m0,m0]');
  INSERT INTO t (id) SELECT generate_series(100, 2000); ALTER TABLE t ALTER span DROP DEFAULT; CREATE TABLE k (n int);
  CREATE TABLE p (id int PRIMARY KEY, pad text DEFAULT md5(random()::text)) PARTITION BY RANGE (id);
  CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (1000); INSERT INTO p SELECT generate_series(0, 999)`
const partOf = n => [`p${(n % 2) + 1}`, ((n % 2) + 1) * 1000]
const CHANGES = [
  n =>
    `INSERT INTO t (id, v) SELECT g, ${n} FROM generate_series(${n}, ${n} + 5) g ON CONFLICT (id) DO UPDATE SET v = t.v + 1`,
  n => `UPDATE t SET v = coalesce(v, 0) + 0.5 WHERE id % 97 = ${n}`,
  n => `UPDATE t SET id = -id WHERE id = ${n} AND NOT EXISTS (SELECT FROM t WHERE id = -${n})`,
  n => `DELETE FROM t WHERE id % ${n === 0 ? 4 : 89} = ${n}`,
  n => `BEGIN; DELETE FROM t WHERE id < ${n}; ROLLBACK`,
  n => `INSERT INTO k VALUES (${n % 2}); DELETE FROM k WHERE ctid = '(0,${n})'`,
  n => `UPDATE p SET pad = 'x${n}' WHERE id % 101 = ${n}; DELETE FROM p WHERE id % 103 = ${n}`,
  n => `BEGIN; SAVEPOINT s; UPDATE t SET v = ${n} WHERE id = ${100 + n}; RELEASE s; COMMIT`,
]
const DDL = [
  n => `ALTER TABLE t ADD IF NOT EXISTS c int DEFAULT ${n}`,
  () => 'ALTER TABLE t DROP IF EXISTS c',
  () => 'ALTER TABLE t ALTER v TYPE numeric USING v * 2',
  () => 'TRUNCATE t',
  () => 'VACUUM t, k, p',
  () => 'VACUUM FREEZE t, p',
  n =>
    `CREATE TABLE IF NOT EXISTS t${n % 2} (id int PRIMARY KEY); INSERT INTO t${n % 2} VALUES (${n}) ON CONFLICT DO NOTHING`,
  n =>
    `DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L', enum_first(NULL::mood), 'm${n}' || txid_current()); END $$`,
]
const PARTITIONS = [
  ([name, from]) =>
    `DROP TABLE IF EXISTS ${name}; CREATE TABLE ${name} (LIKE p INCLUDING ALL); INSERT INTO ${name} SELECT generate_series(${from}, ${from + 500});
    ALTER TABLE p ATTACH PARTITION ${name} FOR VALUES FROM (${from}) TO (${from + 1000})`,
  ([name]) => `DROP TABLE IF EXISTS ${name}`,
  () => 'TRUNCATE p0; INSERT INTO p VALUES (5)',
].map(sqlOf => n => sqlOf(partOf(n)))
const change = fc
  .tuple(
    fc.oneof(
      { arbitrary: fc.constantFrom(...CHANGES), weight: 5 },
      fc.constantFrom(...DDL),
      fc.constantFrom(...PARTITIONS),
    ),
    fc.nat(12),
  )
  .map(([sqlOf, n]) => sqlOf(n))

/** What happens beside the changes. Those that go back in time are given what the last such event has saved. */
const EVENTS = {
  restart: () => [server.stop, server.start].forEach(action => action()),
  restore({ saved }) {
    saved.database?.()
    saved.database = saved.database ? undefined : server.snapshot()
  },
  backup({ saved, out }) {
    const [from, to] = saved.folder ? [saved.folder, join(out, 'public.t')] : [join(out, 'public.t'), tempFolder()]
    rmSync(to, { recursive: true })
    cpSync(from, to, { recursive: true })
    saved.folder = saved.folder ? undefined : to
  },
  async missingFile({ out }) {
    const [path] = (await replay(join(out, 'public.p'))).files.keys()
    rmSync(join(out, 'public.p', path), { force: true })
  },
  async overwrittenEntry({ out }) {
    const folder = join(out, 'public.t')
    if (Number.parseInt(logFiles(folder).at(-1)) > 0) await overwriteByOptimize(folder)
  },
  unreadableSlot: ({ query, name }) =>
    query(`ALTER DATABASE ${name} SET temp_file_limit = 0; ALTER DATABASE ${name} SET work_mem = '64kB'`),
  compact: ({ out, log }) =>
    compact(out, {}, log).catch(error => assert.match(error.message, /missing|damaged|another engine/i)),
}
const step = fc.record({
  changes: fc.array(change, { minLength: 1, maxLength: 4 }),
  killAt: fc.option(fc.nat(30), { freq: 2 }),
  event: fc.option(fc.constantFrom(...Object.keys(EVENTS)), { freq: 3 }),
})

/** Compares what deltalake reads of some mirrors with their tables. */
async function assertReadAlike(url, out, names) {
  const query = await connect(url)
  const paths = queryByDeltalake(names.map(name => ({ path: join(out, `public.${name}`) })))
  for (const [index, name] of names.entries()) {
    const rows = `SELECT id || ' ' || pad AS line FROM`
    assert.deepEqual(
      await column(`${rows} ${quote(paths[index])} ORDER BY id`),
      await query.column(`${rows} ${name} ORDER BY id`),
    )
  }
  await query.close()
}

const ALL_WAYS = { ...WAYS, ...MARKING_WAYS }

for (const [way, optionsOf] of waysOf(ALL_WAYS, 'by comparison', 'by a slot with deletion vectors')) {
  test(`${way}, a mirror equals its database after random changes, kills, restores and damage`, async () => {
    const property = fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: IS_LONG ? 10 : 5 }), async steps => {
      const { db, out, log, slot, deletionVectors, run: cycle } = await mirror(SETUP, optionsOf())
      const [saved, name] = [{}, new URL(db.url).pathname.slice(1)]
      const flags = [...(slot ? ['--slot', slot] : []), ...(deletionVectors ? ['--deletion-vectors'] : [])]
      const check = async () => {
        await cycle()
        const query = await connect(db.url)
        await query(`ALTER DATABASE ${name} RESET ALL`).finally(query.close)
        await proves(out, against(db))
        if (!needsDeltalake.skip) await assertReadAlike(db.url, out, ['t', 'p'])
      }
      await db.query.close()
      await cycle()
      for (const { changes, killAt, event } of steps) {
        const query = await connect(db.url)
        await EVENTS[event]?.({ saved, out, log, query, name })
        const writer = await connect(db.url)
        for (const statement of changes) await writer(statement)
        await Promise.all([query.close(), writer.close()])
        if (killAt === null) await check()
        else
          await run(['postgres', 'mirror', '--once', '-o', out, ...flags], {
            program,
            env: { ...db.env, KILL_AT: killAt },
          })
      }
      await check()
      if (slot) await cycle({ dropSlot: true })
    })
    await fc.assert(property, { ...cases(26 + Object.keys(ALL_WAYS).indexOf(way), 1, 6), endOnFailure: true })
  })
}

for (const deletionVectors of IS_LONG ? [false, true] : [true])
  test(`under pgbench and kills, ${deletionVectors ? 'with' : 'without'} deletion vectors, each version has its rows once`, async t => {
    const { db, out, slot, after, rows } = await mirror('', { slot: newSlot(), deletionVectors })
    execFileSync(postgresProgram('pgbench'), ['-iq', db.url], { stdio: 'ignore' })
    await after()
    const load = spawn(postgresProgram('pgbench'), ['-n', '-c2', '-R100', '-T600', db.url], { stdio: 'ignore' })
    t.after(() => load.kill())
    const random = seeded(seedOf(16))
    for (let kills = 0; kills < KILLS; kills++) {
      const running = start(
        ['postgres', 'mirror', '-o', out, '--slot', slot, '--interval', '100ms', '--http-port', '0'],
        db,
      )
      await running.logged(/Read \d/)
      await sleep(random() * 600)
      await running.stop('SIGKILL')
    }
    load.kill()
    await once(load, 'exit')
    await after('SELECT pg_sleep(0.2)')
    const { version } = await replay(join(out, 'public.pgbench_history'))
    for (let each = 0, before = 0; each <= version; each++) {
      const held = (await rows('pgbench_history', each)).map(({ aid, mtime }) => `${aid} ${mtime}`)
      assert.ok(new Set(held).size === held.length && held.length >= before)
      before = held.length
    }
    await t.test('deltalake reads the four tables as equal', needsDeltalake, async () => {
      const names = ['accounts', 'branches', 'tellers', 'history']
      const paths = queryByDeltalake(names.map(name => ({ path: join(out, `public.pgbench_${name}`) })))
      for (const [index, name] of names.entries()) {
        const total = `SELECT count(*) || ' ' || sum(${name === 'history' ? 'delta' : `${name[0]}balance`}::bigint * ${name === 'history' ? 'a' : name[0]}id) AS total`
        assert.deepEqual(await column(`${total} FROM ${quote(paths[index])}`), [
          (await db.query(`${total} FROM pgbench_${name}`))[0].total,
        ])
      }
    })
  })
