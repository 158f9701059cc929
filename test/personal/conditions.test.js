// What the condition of `erase` means in the output of a database.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { erase } from '../../dist/index.js'
import { run } from '../support/cli.js'
import { output } from '../support/personal.js'

const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'secret'), (2, 'bob')`

test('a value matches as it does in PostgreSQL, whether its column is hashed or not', async () => {
  for (const hashColumns of [[], ['code', 'mail', 'n', 'f']]) {
    const t = await output(
      'snapshot',
      `CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, code char(8), mail citext, n int, f float8);
      INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, NULL), (4, NULL), (5, NULL), (6, 'b');
      UPDATE t SET mail = 'b@x' WHERE id = 2; UPDATE t SET n = 39 + id WHERE id IN (3, 4, 6); UPDATE t SET f = 1e15 WHERE id = 5`,
    )
    await t.run('', { hashColumns })
    const where = `code = 'a' OR mail = 'B@X' OR n IN (42.0, 44.5) OR n = '043' OR f = 1000000000000000`
    await erase(t.out, { where, exactCase: true }, t.log)
    assert.deepEqual(await t.rows('t', 'id'), ['6'])
  }
})

test('an erasure by a hashed citext fails, since a row may spell the value in another case', async () => {
  const t = await output(
    'snapshot',
    `CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, mail citext); INSERT INTO t VALUES (1, 'Ann@x'), (2, '42'), (3, 'b')`,
  )
  await t.run('', { hashColumns: ['mail'] })
  await assert.rejects(t.erase(`mail = 'ann@x'`), { exitCode: 1, message: /hashes in "mail" tell upper.*--exact-case/ })
  assert.equal((await t.erase(`mail = '42'`)).rows, 1)
  assert.equal((await run(['erase', t.out, '--where', `mail = 'Ann@x'`, '--exact-case'], { env: t.env })).code, 0)
  assert.deepEqual(await t.rows('t', 'id'), ['3'])
})

test('a name that no output has, a value of the wrong type and a hashed column in a subquery erase nothing', async () => {
  const t = await output('snapshot', USERS)
  await t.run('', { hashColumns: ['email'] })
  for (const [where, message] of [
    [`id = 1 OR emial = 'a'`, /no output has the column "emial"/],
    [`id IN ('1', 'two')`, /compares "id" with a value that is not of its type/],
    [`id IN (SELECT 1 WHERE email = 'secret')`, /outside any subquery/],
  ])
    await assert.rejects(t.erase(where), { exitCode: 2, message })
  assert.equal((await t.erase('id IN (SELECT 1)')).rows, 1)
})

test('a former namesake of a column takes no row that the user may not mean', async () => {
  const t = await output('sync', `${USERS}; ALTER TABLE users ADD seen date DEFAULT '2001-01-01'`)
  await t.run()
  await t.run(
    `ALTER TABLE users DROP seen; ALTER TABLE users RENAME email TO old_email;
    ALTER TABLE users ADD seen date DEFAULT '2025-01-01', ADD email text DEFAULT 'new'`,
  )
  assert.equal((await t.erase(`seen < '2020-01-01' AND email = 'new'`)).rows, 0)
  await assert.rejects(t.erase(`email = 'secret'`), {
    exitCode: 1,
    message: /1 further row would match by "old_email"/,
  })
  assert.equal((await t.erase(`email = 'secret' OR old_email = 'secret'`)).rows, 1)
  await t.isClean()
})

test('a dry run says that a table would lose its history', async () => {
  const t = await output('mirror', USERS)
  await t.run()
  const { stdout } = await run(['erase', t.out, '--where', 'id = 1', '--dry-run'])
  assert.match(stdout, /public.users: 1 row; its history would go\n/)
})
