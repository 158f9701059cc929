// --drop-column and --hash-column for PostgreSQL.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { archive } from '../support/archive.js'
import { fails, succeeds, tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { contentsOf, parquetFiles, plainly } from '../support/read.js'
import { assertNoLeak, HASH_ENV, hashed } from '../support/redaction.js'

Object.assign(process.env, HASH_ENV)
const TABLES = `CREATE TABLE t (id int PRIMARY KEY, email text, phone text, profile json, created_at timestamptz DEFAULT '2025-06-01Z');
  INSERT INTO t VALUES (1, 'secret@a.no', 'secret1', '{"ssn": "secret2",\n "nul": "\\u0000", "kids": [{"name": "secret3"}]}'), (2, NULL, NULL, NULL);
  CREATE TABLE u AS SELECT email, 42 AS code, created_at FROM t WHERE id = 1`
const RULES = {
  hashColumns: ['email', 'public.u.code', 't.profile.kids[].name'],
  dropColumns: ['t.phone', 'profile.ssn'],
}
const FLAGS = [
  ...RULES.hashColumns.flatMap(name => ['--hash-column', name]),
  ...RULES.dropColumns.flatMap(name => ['--drop-column', name]),
]
const PROFILE = `{"nul": "\\u0000", "kids": [{"name": "${hashed('secret3')}"}]}`

test('a snapshot drops and hashes columns and paths, and the next keeps the rules', async () => {
  const [db, out] = [await database(TABLES), tempFolder()]
  const options = { env: { ...db.env, ...HASH_ENV } }
  const args = ['postgres', 'snapshot', '-o', out, '--compression', 'none', '--overwrite']
  for (const typo of ['t.mail', 'profile.sn', 'phone.x', 'v.email'])
    await fails([...args, ...FLAGS, '--drop-column', typo], /Nothing matches/, { ...options, code: 2 })
  assert.deepEqual(parquetFiles(out), [])
  for (const flags of [FLAGS, ['--schema', 'public', '--query', 'q=SELECT email FROM u']]) {
    const { stderr } = await succeeds([...args, ...flags], options)
    assert.deepEqual(await plainly(`${out}/public.t`, '* EXCLUDE (created_at)'), [
      [1, hashed('secret@a.no'), PROFILE],
      [2, null, null],
    ])
    assert.deepEqual(await plainly(`${out}/public.u`, 'email, code'), [[hashed('secret@a.no'), hashed('42')]])
    assertNoLeak(out, stderr)
  }
  await fails(args, /hashed with another key/, { env: { ...db.env, EXPORT_HASH_KEY: 'another' } })
})

test('an archive keeps its rules through updates, renames and new tables', async () => {
  const { cycle, rows, superseded, out, writesNothing } = await archive(TABLES, { compression: 'none' })
  await assert.rejects(cycle('', { dropColumns: ['profile.sn'] }), /Nothing matches "profile.sn"/)
  await cycle('', RULES)
  await writesNothing(`UPDATE t SET phone = 'secret4'`)
  await cycle(`UPDATE t SET email = 'secret@b.no' WHERE id = 1`)
  assert.deepEqual(await superseded('email'), [hashed('secret@a.no')])
  await cycle(
    'ALTER TABLE t RENAME email TO mail; ALTER TABLE t RENAME phone TO mobile; ALTER TABLE t RENAME TO people',
  )
  await cycle(
    `INSERT INTO people VALUES (3, 'secret@c.no', 'secret5', '{"ssn": "secret6"}'); ALTER TABLE people ADD phone text DEFAULT 'secret7';
    CREATE TABLE v AS SELECT 'secret8' AS email, now() AS created_at`,
  )
  await cycle('', RULES)
  assert.deepEqual(await rows('* EXCLUDE (created_at)', 'people'), [
    `1 ${hashed('secret@b.no')} ${PROFILE}`,
    '2 - -',
    `3 ${hashed('secret@c.no')} {}`,
  ])
  assert.deepEqual(await rows('email', 'v'), [hashed('secret8')])
  assertNoLeak(out)
})

test('a key or a time can be hashed, and a key cannot be dropped', async () => {
  const { cycle, rows, out } = await archive(
    `CREATE TABLE t (email text PRIMARY KEY, n int, born date); INSERT INTO t VALUES ('secret1', 1, '1980-01-02')`,
    { compression: 'none' },
  )
  await assert.rejects(cycle('', { outputDir: tempFolder(), dropColumns: ['email'] }), /"email" cannot be dropped/)
  await cycle('', { hashColumns: ['email', 'born'] })
  assert.equal((await cycle('UPDATE t SET n = 2')).updated, 1)
  assert.deepEqual(await rows(), [`${hashed('secret1')} 2 ${hashed('1980-01-02')}`])
  assert.doesNotMatch(parquetFiles(out).join(), /1980/)
  assertNoLeak(out)
})

test('a rule for values that only an archive has is refused, and is not remembered', async () => {
  const { cycle, out, after } = await archive(TABLES)
  await cycle()
  const before = contentsOf(out)
  await assert.rejects(
    cycle('INSERT INTO u (code) VALUES (1); DELETE FROM t WHERE id = 1', { dropColumns: ['phone'] }),
    /already holds values of "phone", and may be the only copy of 1 row\./,
  )
  assert.deepEqual(contentsOf(out), before)
  assert.equal(await after(), 1)
})
