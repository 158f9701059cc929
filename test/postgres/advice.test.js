// Each test meets an error, does what it advises, and expects the export to work.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Session } from '../../build/sources/postgres/session.js'
import { connectionSettings } from '../../build/sources/postgres/settings.js'
import { archive } from '../support/archive.js'
import { fails, memoryLogger, sleep, succeeds, tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { plainly } from '../support/read.js'

const ROW = 'SELECT 1 AS id, now() AS created_at'
const COMMANDS = [['snapshot'], ['sync', '--once']]
const command = (words, ...flags) => ['postgres', ...words, '-o', tempFolder(), ...flags]

for (const words of COMMANDS) {
  const rows = async (options, ...flags) => (await succeeds(command(words, ...flags), options)).rows

  test(`${words[0]}: missing grants`, async () => {
    const db = await database(`CREATE SCHEMA auth; CREATE TABLE auth.users AS ${ROW}; CREATE TABLE t AS ${ROW};
      CREATE TABLE people AS ${ROW}, 'x' AS pin; CREATE TABLE guarded AS ${ROW}; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY`)
    const env = await db.role(
      'GRANT SELECT ON t, auth.users, guarded TO $role; GRANT SELECT (id, created_at) ON people TO $role',
    )
    const role = new URL(env.DATABASE_URL).username
    const both = name => ['--table', 't', '--table', name]
    await fails(command(words, ...both('people')), /Grant SELECT on it.*--exclude.*--columns/, { env })
    assert.equal(await rows({ env }, ...both('people'), '--exclude', 'people'), 1)
    assert.equal(await rows({ env }, ...both('people'), '--columns', 'people.id,people.created_at'), 2)

    await fails(command(words, ...both('guarded')), /--allow-row-security/, { env })
    assert.equal(await rows({ env }, ...both('guarded'), '--allow-row-security'), 1)

    await fails(command(words, ...both('auth.users')), /Grant USAGE on the schema.*--exclude "auth\.\*"/, { env })
    assert.equal(await rows({ env }, ...both('auth.users'), '--exclude', 'auth.*'), 1)
    await db.query(`GRANT USAGE ON SCHEMA auth TO ${role}; REVOKE CONNECT ON DATABASE ${db.name} FROM PUBLIC`)
    await fails(command(words), /Grant CONNECT/, { env })
    await db.query(`GRANT CONNECT ON DATABASE ${db.name} TO ${role}`)
    assert.equal(await rows({ env }, ...both('auth.users')), 2)
  })

  test(`${words[0]}: a timestamp past the end of Parquet`, async () => {
    const db = await database(`CREATE TABLE t AS SELECT timestamp '294276-01-01' AS created_at`)
    await fails(command(words), /--column-type "public\.t\.created_at=VARCHAR"/, db)
    const args = command(words, '--column-type', 'public.t.created_at=VARCHAR')
    await succeeds(args, db)
    assert.deepEqual(await plainly(args[args.indexOf('-o') + 1]), [['294276-01-01 00:00:00']])
  })

  test(`${words[0]}: a materialized view without rows`, async () => {
    const db = await database(`CREATE MATERIALIZED VIEW m AS ${ROW} WITH NO DATA`)
    await fails(command(words, '--table', 'm'), /REFRESH MATERIALIZED VIEW/, db)
    await db.query('REFRESH MATERIALIZED VIEW m')
    assert.equal(await rows(db, '--table', 'm'), 1)
  })

  for (const encoding of ['SQL_ASCII', 'WIN1252']) {
    test(`${words[0]}: a byte in a ${encoding} database that is no character`, async () => {
      const db = await database(`CREATE TABLE t AS ${ROW}, 'fine' AS a, E'caf\\x81' AS b`, undefined, encoding)
      await fails(command(words), /"public.t"\. Column "b" holds text that.*0x81.*--column-type "public.t.b=BLOB"/, db)
      const args = command(words, '--column-type', 'public.t.b=BLOB')
      await succeeds(args, db)
      assert.deepEqual(await plainly(args[args.indexOf('-o') + 1], 'a, hex(b)'), [['fine', '63616681']])
    })
  }
}

test('an archive whose text column becomes bytes keeps those of its deleted rows', async () => {
  const db = await database(
    `CREATE TABLE t AS ${ROW}, E'\\xc3\\xa9\\\\x41' AS b; ALTER TABLE t ADD PRIMARY KEY (id)`,
    undefined,
    'SQL_ASCII',
  )
  const args = command(['sync', '--once'])
  await succeeds(args, db)
  await db.query(`DELETE FROM t; INSERT INTO t VALUES (2, now(), E'\\xe9')`)
  await fails(args, /b=BLOB/, db)
  await succeeds([...args, '--column-type', 'b=BLOB'], db)
  assert.equal((await succeeds(args, db)).rows, 0)
  assert.deepEqual(await plainly(args.at(-1), 'id, hex(b)'), [
    [1, 'C3A95C783431'],
    [2, 'E9'],
  ])
})

test('a leading connection that is ended before its helpers join is reported as lost', async t => {
  const db = await database()
  const options = { poolSize: 2, allowRowSecurity: false, timeoutMs: 60_000, log: memoryLogger() }
  const session = await Session.open(connectionSettings({ url: db.url }), options, new AbortController().signal)
  t.after(() => session.close())
  await session.begin([])
  await db.query(`SELECT pg_terminate_backend(${session.leader.backend})`)
  await sleep(300)
  const read = async (_, connection) => {
    await sleep(1000)
    await connection.query('SELECT')
  }
  await assert.rejects(session.each([1, 2], read), /connection to PostgreSQL was lost/)
})

test('an archive whose times come to hold 24:00:00 turns them to text for good', async () => {
  const { cycle, rows, writesNothing } = await archive(
    `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz DEFAULT now(), closes time)`,
  )
  await cycle(`INSERT INTO t (id, closes) VALUES (1, '17:30:00.5'), (2, '18:00')`)
  await cycle(`DELETE FROM t WHERE id = 1; INSERT INTO t (id, closes) VALUES (3, '24:00')`)
  await writesNothing()
  await cycle(`DELETE FROM t WHERE id = 3; INSERT INTO t (id, closes) VALUES (4, '09:00')`)
  assert.deepEqual(
    await rows('typeof(closes), closes'),
    ['09:00:00', '17:30:00.5', '18:00:00', '24:00:00'].map(text => `VARCHAR ${text}`),
  )
})
