// `verify` beside a mirror whose database is being written.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { seeded, sleep, start } from '../support/cli.js'
import { IS_LONG, runsOf } from '../support/effort.js'
import { mirror, WAYS } from '../support/mirror.js'
import { plantedBuild } from '../support/planted.js'
import { connect } from '../support/postgres.js'
import { against, verified } from '../support/proof.js'

const ROWS = 500
const TABLES = `CREATE TABLE t (id serial PRIMARY KEY, n int, note text); INSERT INTO t (n) SELECT generate_series(1, ${ROWS});
  CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0); CREATE TABLE log (n int)`

/** Makes 50 changes a second, each of which also counts up one row. It never touches the row with id 1. */
async function load(t, db) {
  const [query, random] = [await connect(db.url), seeded(7)]
  const id = () => 2 + Math.floor(random() * ROWS)
  const changes = [
    () => `UPDATE t SET n = n + 1 WHERE id = ${id()}`,
    () => `DELETE FROM t WHERE id = ${id()}`,
    () => 'INSERT INTO t (n) VALUES (0)',
    () => `INSERT INTO log VALUES (${id() % 5}); DELETE FROM log WHERE n = ${id() % 50}`,
  ]
  let isOn = true
  const running = (async () => {
    for (let step = 0; isOn; step++)
      await Promise.all([query(`${changes[step % 4]()}; UPDATE counter SET n = n + 1`), sleep(20)])
  })()
  const stop = () => ((isOn = false), running)
  t.after(stop)
  return stop
}

async function runningMirror(t, { db, out, slot }, program) {
  const flags = ['--interval', '500ms', '--http-port', 0, ...(slot ? ['--slot', slot] : [])]
  const running = start(['postgres', 'mirror', '-o', out, ...flags], { env: db.env, program })
  t.after(() => running.stop())
  await running.logged(/Checked[^]*Checked/)
  return running
}

for (const [way, options] of Object.entries(WAYS).slice(0, IS_LONG ? 2 : 1)) {
  test(`a mirror ${way} is proved while it catches up, and is not once it has stopped`, async t => {
    const made = await mirror(TABLES, options())
    const { db, out } = made
    const [stopLoad, running] = [await load(t, db), await runningMirror(t, made)]
    for (let round = 0; round < runsOf(1, 20); round++) {
      const { equal, verdict, checks } = await verified(out, against(db))
      assert.ok(equal, JSON.stringify(checks))
      assert.match(verdict, /The source is still being written/)
    }
    await running.stop()
    await db.query('UPDATE counter SET n = n + 1')
    assert.match((await verified(out, against(db))).verdict, /^Not proved/)
    await stopLoad()
  })

  test(`one wrong row of a mirror ${way} is found among those that lag`, async t => {
    const made = await mirror(`${TABLES}; UPDATE t SET note = 'planted' WHERE id = 1`, options())
    const build = plantedBuild(
      'sources/postgres/decoder.js',
      'addBytes(source, at, length, false)',
      'addBytes(source, at, length - 1, false)',
    )
    const [stopLoad, running] = [await load(t, made.db), await runningMirror(t, made, build.command)]
    for (let round = 0; round < runsOf(1, 20); round++) {
      const { checks } = await verified(made.out, { ...against(made.db), tables: ['t'] })
      const found = checks[0].differences.filter(({ column }) => column === 'note')
      assert.deepEqual(
        [checks[0].equal, found.map(({ row }) => row)],
        [false, ['the row with id = 1']],
        JSON.stringify(checks),
      )
    }
    await Promise.all([stopLoad(), running.stop()])
  })
}

test('the wait for a mirror that commits nothing is bounded', async t => {
  const made = await mirror(TABLES)
  const running = await runningMirror(t, made)
  running.child.kill('SIGSTOP')
  await made.db.query('UPDATE counter SET n = 1')
  const { verdict } = await verified(made.out, { ...against(made.db), wait: '500ms' }).finally(() =>
    running.stop('SIGKILL'),
  )
  assert.match(verdict, /^Not proved: 1 row different/)
})
