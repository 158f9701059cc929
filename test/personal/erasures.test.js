// What `erase` finds in the outputs of a database, and what keeps those rows out afterwards.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { fails, filesIn, run } from '../support/cli.js'
import { logFiles } from '../support/delta.js'
import { JOBS, output } from '../support/personal.js'
import { column, quote } from '../support/read.js'
import { HASH_ENV, hashed } from '../support/redaction.js'

const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text, name text);
  INSERT INTO users VALUES (1, 'secret@x', 'Secret'), (2, 'bob@x', 'Bob')`
const ALICE = `email = 'secret@x'`
const UPPER = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A1'

/** The columns before `who`, their values in the erased row and in another, and a change that alters their text. */
const RESPELLINGS = {
  stamped: [
    'at timestamp',
    `'2025-01-01 10:00'`,
    `'2025-01-02 10:00'`,
    "ALTER TABLE $ ALTER at TYPE timestamptz USING at AT TIME ZONE 'UTC'",
  ],
  timed: [
    'at timestamp PRIMARY KEY',
    `'2025-01-01 10:00'`,
    `'2025-01-02 10:00'`,
    "ALTER TABLE $ ALTER at TYPE timestamptz USING at AT TIME ZONE 'UTC'",
  ],
  uuids: ['id text PRIMARY KEY', `'${UPPER}1'`, `'${UPPER}2'`, 'ALTER TABLE $ ALTER id TYPE uuid USING id::uuid'],
  padded: ['id text PRIMARY KEY', `'007'`, `'008'`, 'ALTER TABLE $ ALTER id TYPE int USING id::int'],
  amounts: ['amount numeric', '10.50', '3', `INSERT INTO $ VALUES ('NaN', 'carol')`],
  numbers: ['id numeric PRIMARY KEY', '1.50', '3', `INSERT INTO $ VALUES (1e40, 'carol')`],
  wider: ['id int PRIMARY KEY', '1', '2', 'ALTER TABLE $ ALTER id TYPE bigint'],
  labels: ['state st', `'old'`, `'old'`, `ALTER TYPE st RENAME VALUE 'old' TO 'new'`],
}

for (const job of Object.keys(JOBS)) {
  test(`${job} keeps an erased row out when the text of its identity changes`, async () => {
    const tables = Object.entries(RESPELLINGS)
    const made = tables.map(
      ([name, [list, erased, other]]) =>
        `CREATE TABLE ${name} (${list}, who text); INSERT INTO ${name} VALUES (${erased}, 'secret'), (${other}, 'bob')`,
    )
    const t = await output(job, [`CREATE TYPE st AS ENUM ('old')`, ...made].join(';'))
    await t.run()
    assert.equal((await t.erase(`who = 'secret'`)).rows, tables.length)
    assert.equal(
      (await t.run(tables.map(([name, [, , , change]]) => change.replace('$', name)).join(';'))).keptOut,
      tables.length,
    )
    await t.run(tables.map(([name]) => `UPDATE ${name} SET who = who`).join(';'))
    for (const [name] of tables) assert.equal((await t.rows(name, 'who'))[0], 'bob')
    await t.isClean()
    assert.deepEqual((await t.verified()).omissions.find(({ kind }) => kind === 'erased').rows, tables.length)
    await t.proves()
  })

  test(`${job} stops a table whose erased row cannot be found after a change of type`, async () => {
    const t = await output(
      job,
      `CREATE TABLE hourly (at timestamp PRIMARY KEY, who text); INSERT INTO hourly VALUES ('2025-01-01 10:00', 'secret'), ('2025-01-01 11:00', 'bob');
      CREATE TABLE coded (id int PRIMARY KEY, who text); INSERT INTO coded VALUES (1, 'secret'), (2, 'bob'); CREATE TABLE zoo (id int)`,
    )
    await t.run()
    await t.erase(`who = 'secret'`)
    const change = `ALTER TABLE hourly ALTER at TYPE timestamptz USING at AT TIME ZONE 'Europe/Oslo';
      ALTER TABLE coded ALTER id TYPE text USING 'u' || id; INSERT INTO zoo VALUES (1)`
    await assert.rejects(t.run(change), /2 tables failed.*since the type of "(id|at)" has changed/)
    assert.deepEqual(await t.rows('zoo'), ['1'])
    await t.isClean()
  })

  test(`${job} gives a table that takes the name of another its rules and erasures, and counts what is kept out`, async () => {
    const t = await output(job, USERS)
    await t.run('', { hashColumns: ['users.email'] })
    await t.erase('id = 1')
    await t.run('ALTER TABLE users RENAME TO before')
    await t.db.query('CREATE TABLE users (LIKE before INCLUDING ALL); INSERT INTO users TABLE before')
    const { stdout } = await run(t.words, t)
    assert.match(stdout, /Kept out [12] erased rows?\./)
    await t.run('ALTER TABLE users RENAME id TO number; UPDATE users SET name = name')
    assert.deepEqual(await t.rows('users'), [`2 ${hashed('bob@x')} Bob`])
    await t.isClean()
  })

  test(`${job} keeps a detached partition's erasures when the folder of its parent is deleted`, async () => {
    const t = await output(
      job,
      `CREATE TABLE t (id int PRIMARY KEY, who text) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;
      INSERT INTO t VALUES (1, 'secret'), (2, 'bob')`,
    )
    await t.run()
    await t.erase('id = 1')
    await t.run('ALTER TABLE t DETACH PARTITION part; DROP TABLE t')
    rmSync(t.folderOf('t'), { recursive: true })
    await t.run('UPDATE part SET who = who')
    assert.deepEqual(await t.rows('part'), ['2 bob'])
  })

  test(`erase finds a row of ${job} by the plain value of a hashed column, and refuses any other use of that`, async () => {
    const t = await output(
      job,
      `${USERS}; ALTER TABLE users ADD code uuid, ADD profile jsonb;
      INSERT INTO users VALUES (3, 'c', 'Secret', '${UPPER}1', NULL), (4, 'd', 'Secret', NULL, '{"ssn": "secret4"}'), (5, 'e', 'Secret', NULL, NULL)`,
    )
    await t.run('', { hashColumns: ['email', 'code', 'profile.ssn'] })
    for (const where of [
      `lower(email) = 'a'`,
      `email LIKE 'a%'`,
      `email <> 'a'`,
      `profile LIKE '%secret4%'`,
      `columns(*) = 'a'`,
    ])
      await assert.rejects(t.erase(where), { exitCode: 2, message: /hashed/ })
    await fails(['erase', t.out, '--where', ALICE], /need a key/, { code: 2 })
    await fails(['erase', t.out, '--where', ALICE], /another key/, { env: { EXPORT_HASH_KEY: 'another' } })
    const where = `email IN ('secret@x', '${hashed('e')}') OR code = '${UPPER}1' OR profile ->> 'ssn' = 'secret4'`
    assert.equal((await t.erase(where)).rows, 4)
    await t.run('UPDATE users SET name = name')
    assert.deepEqual(await t.rows('users', 'name'), ['Bob'])
    await t.isClean()
  })

  test(`erase finds the rows of ${job} under every name that a column and its table have had`, async () => {
    for (const name of ['email', 'mail']) {
      const t = await output(job, USERS)
      await t.run()
      await t.run('ALTER TABLE users RENAME email TO mail; ALTER TABLE users RENAME TO people')
      await t.erase(`${name} = 'secret@x'`, name === 'mail' ? t.folderOf('people') : t.out)
      await t.run('UPDATE people SET name = name')
      assert.deepEqual(await t.rows('people', 'id'), ['2'])
      await t.isClean()
    }
  })
}

for (const [job, options] of [['mirror'], ['snapshot', { format: 'delta' }]])
  test(`erase clears the history of a ${job} of a row that the source has deleted, which a backup does not bring back`, async () => {
    const t = await output(job, USERS, options)
    await t.run()
    await t.run('CREATE SCHEMA backup; CREATE TABLE backup.users AS TABLE users; DELETE FROM users WHERE id = 1', {
      schemas: ['public'],
    })
    const versions = logFiles(t.folderOf('users'))
    assert.deepEqual((await t.erase(`email = 'nobody'`)).outputs, [
      { path: t.folderOf('users'), rows: 0, oldVersions: 0, searched: true, purged: undefined },
    ])
    assert.deepEqual(logFiles(t.folderOf('users')), versions)
    const { stdout } = await run(['erase', t.out, '--where', ALICE])
    assert.match(
      stdout,
      /public.users: 0 rows and 1 old version; its history is gone\nErased 0 rows and 1 old version\./,
    )
    await t.isClean()
    await t.run('INSERT INTO users SELECT * FROM backup.users WHERE id = 1; DROP SCHEMA backup CASCADE')
    await t.isClean()
    await t.proves()
  })

test('erase clears the bounds of files that are gone, also of a column that is gone', async () => {
  const t = await output('mirror', USERS, { retain: 0 })
  await t.run()
  await t.run('DELETE FROM users WHERE id = 1; ALTER TABLE users DROP email')
  await assert.rejects(t.isClean(), /_delta_log/)
  assert.equal((await t.erase(ALICE)).outputs[0].purged, true)
  await t.isClean()
})

test('erase searches the dropped columns of an archive, but takes no number there for the present one', async () => {
  const t = await output(
    'sync',
    `${USERS}; ALTER TABLE users ADD code int; UPDATE users SET code = id; INSERT INTO users VALUES (3)`,
  )
  await t.run()
  await t.run(
    `ALTER TABLE users DROP email, DROP code; ALTER TABLE users ADD email text DEFAULT 'new', ADD code int DEFAULT 9`,
  )
  assert.equal((await t.erase('code = 2')).rows, 0)
  assert.equal((await t.erase(ALICE)).rows, 1)
  await t.isClean()
})

test('a row of an archive stays out when its time has moved back, and an anonymised one is still exported', async () => {
  const t = await output(
    'sync',
    `CREATE TABLE u (id int PRIMARY KEY, email text, updated_at date); INSERT INTO u VALUES (1, 'old', '2030-01-01'), (2, 'secret2', '2025-01-01')`,
  )
  await t.run()
  await t.run(`UPDATE u SET updated_at = '2025-02-01', email = CASE id WHEN 1 THEN 'secret1' ELSE 'nobody' END`)
  assert.equal((await t.erase(`email LIKE 'secret%'`)).rows, 2)
  await t.proves()
  await t.run(`UPDATE u SET updated_at = '2025-03-01'`)
  assert.deepEqual(await t.rows('u', 'id', 'email'), ['1 old', '2 nobody', '2 nobody'])
  await t.isClean()
})

test('an erasure is made under the key of an output that has one', async () => {
  const guess = createHash('md5').update('["secret@x"]').digest('hex')
  for (const hashColumns of [[], ['name']]) {
    const t = await output(
      'mirror',
      `CREATE TABLE users (email text PRIMARY KEY, name text); INSERT INTO users VALUES ('secret@x', 'a'), ('b', 'b')`,
    )
    await t.run('', { hashColumns })
    await t.erase(ALICE)
    const file = join(
      t.out,
      filesIn(t.out).find(name => name.endsWith('.hashes')),
    )
    const [stored] = await column(`SELECT replace(hash::VARCHAR, '-', '') FROM read_parquet(${quote(file)})`)
    assert.equal(stored === guess, hashColumns.length === 0)
    await t.isClean(new RegExp(`secret|${HASH_ENV.EXPORT_HASH_KEY}`))
  }
})

test('erase gives a receipt for each output, and fails if one may hold rows that it cannot find', async () => {
  const t = await output(
    'snapshot',
    `${USERS}; CREATE TABLE calls (phone text); INSERT INTO calls VALUES ('secret1'), ('2'); CREATE TABLE zoo (n int);
    CREATE TABLE orders (id int, email text); INSERT INTO orders VALUES (7, 'secret@x')`,
  )
  await t.run('', { dropColumns: ['orders.email'] })
  const { code, stdout, stderr } = await run(['erase', t.out, '--where', `${ALICE} OR phone = 'secret1'`, '--json'])
  assert.equal(code, 1)
  assert.match(stderr, /public.orders may still hold the rows\. Its rules leave out "email"/)
  assert.deepEqual(
    JSON.parse(stdout).outputs.map(({ path, rows, searched, problem }) => [
      path.split('.').at(-1),
      rows,
      searched,
      Boolean(problem),
    ]),
    [
      ['calls', 1, true, false],
      ['orders', 0, false, true],
      ['users', 1, true, false],
      ['zoo', 0, false, false],
    ],
  )
  await t.isClean()
  assert.doesNotMatch(stdout + stderr, /secret/)
  await assert.rejects(
    t.erase(`id = 7 AND name = 'Carol'`),
    /public.orders may still hold the rows\. It lacks "name", and has 1 row/,
  )
  await assert.rejects(t.erase('nmae = 1'), { exitCode: 2, message: /no output has the column "nmae"/ })
})

test('erase changes no parent of the partition that it was given, and fails if that has its rows', async () => {
  const t = await output(
    'sync',
    `CREATE TABLE t (id int PRIMARY KEY, who text) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT;
    INSERT INTO t VALUES (1, 'secret'), (2, 'bob')`,
  )
  await t.run()
  await t.run('ALTER TABLE t DETACH PARTITION part; ALTER TABLE part RENAME who TO whom')
  await assert.rejects(t.erase('id = 1', t.folderOf('part')), /Erase from the folder that holds both/)
  await assert.rejects(t.erase(`whom = 'secret'`), /may have "whom" as "who"/)
  assert.equal((await t.erase(`whom = 'secret' OR who = 'secret'`)).rows, 1)
  await t.run('UPDATE part SET whom = whom')
  await t.isClean()
})

for (const job of Object.keys(JOBS))
  test(`${job} keeps out an erased row that moves to another partition, and no other row`, async () => {
    const made = (
      name,
      rows,
    ) => `CREATE TABLE ${name} (id int, zone int, who text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
      CREATE TABLE ${name}1 PARTITION OF ${name} FOR VALUES IN (1); CREATE TABLE ${name}2 PARTITION OF ${name} DEFAULT;
      INSERT INTO ${name} VALUES (1, 1, 'secret'), ${rows};`
    const t = await output(
      job,
      made('moved', `(2, 1, 'bob')`) + made('shared', `(1, 2, 'bob')`) + made('grown', `(2, 1, 'bob')`),
    )
    await t.run()
    await t.erase(`who = 'secret'`)
    await t.run(`UPDATE moved SET zone = 2, who = who || '!'; DELETE FROM shared WHERE zone = 1; UPDATE shared SET who = 'eve';
      DELETE FROM grown WHERE id = 1; INSERT INTO grown VALUES (1, 2, 'ann'), (2, 2, 'joe')`)
    await t.run(`UPDATE moved SET zone = 3 WHERE id = 1; DELETE FROM grown WHERE id = 2; UPDATE grown SET who = 'amy'`)
    for (const [name, row] of Object.entries({ moved: '2 2 bob!', shared: '1 2 eve', grown: '1 2 amy' }))
      assert.ok((await t.rows(name, 'id', 'zone', 'who')).includes(row), name)
    await t.isClean()
    await t.proves()
  })
