// Erasures through changes of a table's key, its rules and its name.
import assert from 'node:assert/strict'
import { cpSync } from 'node:fs'
import { test } from 'node:test'

import { JOBS, output } from '../support/personal.js'
import { hashed } from '../support/redaction.js'

const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'secret'), (2, 'bob')`
const BY_TENANT = 'ALTER TABLE users ADD tenant int DEFAULT 1, DROP CONSTRAINT users_pkey, ADD PRIMARY KEY (tenant, id)'

const CITEXT = 'CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE DOMAIN address AS ext.citext'
const keyedBy = type =>
  `${CITEXT}; CREATE TABLE users (email ${type} PRIMARY KEY, n int); INSERT INTO users VALUES ('Secret@x', 1), ('Bob@x', 2)`

for (const job of Object.keys(JOBS)) {
  test(`${job} keeps out an erased citext key in any case, from any schema and behind a domain`, async () => {
    for (const type of ['ext.citext', 'address']) {
      const t = await output(job, keyedBy(type))
      await t.run()
      assert.equal((await t.erase(`email = 'secret@x'`)).rows, 1)
      for (const spelling of ['upper', 'lower'])
        assert.equal((await t.run(`UPDATE users SET email = ${spelling}(email::text) WHERE n = 1`)).keptOut, 1)
      assert.deepEqual(await t.rows('users'), ['Bob@x 2'])
      await t.isClean()
      await t.proves()
    }
  })

  test(`${job} ignores the case of an erased key once that has become citext`, async () => {
    for (const before of ['', 'DELETE FROM users WHERE n = 1']) {
      const t = await output(job, keyedBy('text'))
      await t.run()
      await t.erase('n = 1')
      await t.run(`${before}; ALTER TABLE users ALTER email TYPE ext.citext`)
      const { keptOut } = await t.run(`DELETE FROM users WHERE n = 1; INSERT INTO users VALUES ('SECRET@X', 3)`)
      assert.deepEqual([keptOut, await t.rows('users')], [1, ['Bob@x 2']])
      await t.isClean()
    }
  })

  test(`${job} keeps out an erased row that the source gets back after a later rule on its key`, async () => {
    const t = await output(
      job,
      `CREATE TABLE users (email text PRIMARY KEY, name text); INSERT INTO users VALUES ('secret1', 'Secret'), ('secret2', 'Bob')`,
    )
    await t.run()
    await t.erase(`name = 'Secret'`)
    await t.run(`DELETE FROM users WHERE name = 'Secret'`, { hashColumns: ['email'] })
    await t.run('ALTER TABLE users RENAME TO people')
    assert.equal((await t.run(`INSERT INTO people VALUES ('secret1', 'Secret')`)).keptOut, 1)
    await t.run(`UPDATE people SET name = name`)
    assert.deepEqual(await t.rows('people'), [`${hashed('secret2')} Bob`])
    await t.isClean()
    await t.verified()
  })

  test(`${job} follows an erased row to a wider key, and stops for another row with its old one`, async () => {
    for (const before of ['', 'DELETE FROM users WHERE id = 1']) {
      const t = await output(job, USERS)
      await t.run()
      await t.erase('id = 1')
      await t.run(`${before}; ${BY_TENANT}`)
      await t.run(`UPDATE users SET email = email; INSERT INTO users VALUES (2, 'carol', 2)`)
      assert.deepEqual(await t.rows('users', 'email'), ['bob', 'carol'])
      await assert.rejects(t.run(`INSERT INTO users VALUES (1, 'dave', 2)`), /"id" is no longer the primary key/)
      await t.isClean()
    }
  })

  test(`${job} stops where the key of a child's erased row recurs in its parent`, async () => {
    const t = await output(
      job,
      `${USERS}; CREATE TABLE base (LIKE users INCLUDING ALL); INSERT INTO base VALUES (1, 'carol')`,
    )
    await t.run()
    await t.erase(`email = 'secret'`)
    await assert.rejects(t.run('ALTER TABLE users INHERIT base', { tables: ['base'] }), /does not tell them from/)
    assert.deepEqual(await t.rows('base'), ['1 carol'])
  })
}

test('an archive that takes the name of another stops while it has rows that were erased there', async () => {
  const t = await output('sync', USERS)
  await t.run()
  await t.erase('id = 1')
  await t.run('CREATE TABLE copy (LIKE users INCLUDING ALL); INSERT INTO copy TABLE users')
  for (const change of ['ALTER TABLE users RENAME TO before; ALTER TABLE copy RENAME TO users', ''])
    await assert.rejects(t.run(change), /table=users has 1 row of those that were erased from the earlier table/)
  await t.erase('id = 1')
  await t.run('UPDATE users SET email = email')
  await t.isClean()
  await t.proves()
})

test('a stored erasure whose hash is of a citext key as it was spelled holds for every spelling', async () => {
  for (const first of [`('Secret@x', 1)`, `('SECRET@X', 1)`, `('carol@x', 1)`]) {
    const t = await output('snapshot', keyedBy('ext.citext'))
    cpSync(new URL('cased-erasure', import.meta.url), t.out, { recursive: true })
    for (const row of [first, `('secret@X', 1)`]) {
      const { keptOut } = await t.run(`DELETE FROM users WHERE n = 1; INSERT INTO users VALUES ${row}`)
      assert.equal(keptOut, Number(/secret/i.test(row)))
      await t.proves()
    }
    assert.deepEqual(await t.rows('users'), ['Bob@x 2'])
  }
})
