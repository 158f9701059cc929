// Random changes, kills and restarts.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { KILLABLE as program, run, seeded, sleep, start } from '../support/cli.js'
import { needsDeltalake, readByDeltalake, replay } from '../support/delta.js'
import { cases, KILLS, seedOf } from '../support/effort.js'
import { mirror, newSlot, server, WAYS } from '../support/mirror.js'
import { connect } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'
import { column, quote } from '../support/read.js'
import { postgresProgram } from '../support/servers.js'

const CHANGES = [
  n =>
    `INSERT INTO t (id, v) SELECT g, ${n} FROM generate_series(${n}, ${n} + 5) g ON CONFLICT (id) DO UPDATE SET v = t.v + 1`,
  n => `UPDATE t SET v = v + 0.5 WHERE id % 3 = ${n % 3}`,
  n => `UPDATE t SET id = -id WHERE id = ${n} AND NOT EXISTS (SELECT FROM t WHERE id = -${n})`,
  n => `DELETE FROM t WHERE id % 4 = ${n % 4}`,
  n => `BEGIN; DELETE FROM t WHERE id < ${n}; ROLLBACK`,
  n => `INSERT INTO k VALUES (${n % 2}); DELETE FROM k WHERE ctid = '(0,${n})'`,
]
const DDL = [
  n => `ALTER TABLE t ADD IF NOT EXISTS c int DEFAULT ${n}`,
  () => 'ALTER TABLE t DROP IF EXISTS c',
  () => 'ALTER TABLE t ALTER v TYPE numeric USING v * 2',
  () => 'TRUNCATE t',
  () => 'VACUUM t, k',
  n =>
    `CREATE TABLE IF NOT EXISTS t${n % 2} (id int PRIMARY KEY); INSERT INTO t${n % 2} VALUES (${n}) ON CONFLICT DO NOTHING`,
]
const change = fc
  .tuple(fc.oneof({ arbitrary: fc.constantFrom(...CHANGES), weight: 5 }, fc.constantFrom(...DDL)), fc.nat(12))
  .map(([sqlOf, n]) => sqlOf(n))
const step = fc.record({
  changes: fc.array(change, { minLength: 1, maxLength: 4 }),
  killAt: fc.option(fc.nat(24), { freq: 2 }),
  restarts: fc.nat(6).map(n => n === 3),
})

for (const [way, optionsOf] of Object.entries(WAYS)) {
  test(`${way}, a mirror equals its database after random changes, kills and restarts`, async () => {
    const property = fc.asyncProperty(fc.array(step, { minLength: 6, maxLength: 8 }), async steps => {
      const {
        db,
        out,
        slot,
        run: cycle,
      } = await mirror('CREATE TABLE t (id int PRIMARY KEY, v numeric); CREATE TABLE k (n int)', optionsOf())
      for (const { changes, killAt, restarts } of steps) {
        const query = await connect(db.url)
        for (const statement of changes) await query(statement)
        await Promise.all([query.close(), db.query.close()])
        if (killAt !== null)
          await run(['postgres', 'mirror', '--once', '-o', out, ...(slot ? ['--slot', slot] : [])], {
            program,
            env: { ...db.env, KILL_AT: killAt },
          })
        if (restarts) for (const action of [server.stop, server.start]) action()
        if (killAt === null) await cycle().then(() => proves(out, against(db)))
      }
      await cycle().then(() => proves(out, against(db)))
    })
    // the first case of this seed has kills, restarts and changes of columns
    await fc.assert(property, { ...cases(26, 1, 6), endOnFailure: true })
  })
}

test('under pgbench and kills, each version has its rows once', async t => {
  const { db, out, slot, after, rows } = await mirror('', { slot: newSlot() })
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
    const paths = readByDeltalake(names.map(name => ({ path: join(out, `public.pgbench_${name}`) })))
    for (const [index, name] of names.entries()) {
      const total = `SELECT count(*) || ' ' || sum(${name === 'history' ? 'delta' : `${name[0]}balance`}::bigint * ${name === 'history' ? 'a' : name[0]}id) AS total`
      assert.deepEqual(await column(`${total} FROM ${quote(paths[index])}`), [
        (await db.query(`${total} FROM pgbench_${name}`))[0].total,
      ])
    }
  })
})
