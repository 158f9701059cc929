// Hashing and dropping through the migrations of a database, for snapshot, sync and mirror alike.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { test } from 'node:test'

import { endpointsOf, run, start, until } from '../support/cli.js'
import { JOBS, output } from '../support/personal.js'
import { linesOf } from '../support/proof.js'
import { contentsOf } from '../support/read.js'
import { hashed } from '../support/redaction.js'

const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'secret1'), (2, 'secret2')`
const HASHED = [`1 ${hashed('secret1')}`, `2 ${hashed('secret2')}`]

for (const job of Object.keys(JOBS)) {
  test(`${job} applies a parent's rule to its inheritance children, also to one that comes after a rename`, async () => {
    const t = await output(
      job,
      `CREATE TABLE users (id int, ssn text); CREATE TABLE users_2024 () INHERITS (users); INSERT INTO users_2024 VALUES (1, 'secret1')`,
    )
    await t.run('', { hashColumns: ['users.ssn'] })
    await t.run('ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME ssn TO nin')
    await t.run(`CREATE TABLE late (note text) INHERITS (people); INSERT INTO late VALUES (2, 'secret2', 'hello')`)
    assert.deepEqual(await t.rows('users_2024'), [`1 ${hashed('secret1')}`])
    assert.deepEqual(await t.rows('late'), [`2 ${hashed('secret2')} hello`])
    await t.isClean()
  })

  test(`${job} takes a rule along when its table is attached to a parent`, async () => {
    const t = await output(
      job,
      `${USERS}; CREATE TABLE everyone (id int PRIMARY KEY, email text) PARTITION BY RANGE (id);
      CREATE TABLE others PARTITION OF everyone DEFAULT`,
    )
    await t.run('', { hashColumns: ['users.email'] })
    await t.run(
      `ALTER TABLE everyone ATTACH PARTITION users FOR VALUES FROM (0) TO (10); INSERT INTO users VALUES (3, 'secret3')`,
    )
    assert.equal((await t.rows('everyone')).at(-1), `3 ${hashed('secret3')}`)
    await t.isClean()
  })

  test(`${job} holds a look-alike back through the usual migration, until it is decided`, async () => {
    const t = await output(job, USERS)
    await t.run('', { hashColumns: ['email'] })
    const { tables } = await t.run(
      `ALTER TABLE users ADD email_new text, ADD email_count int, ADD emailed text; UPDATE users SET email_new = email`,
    )
    assert.deepEqual(
      tables[0].columns.map(({ name }) => name),
      ['id', 'email', 'email_count', 'emailed'],
    )
    assert.match(t.log.lines.join(), /"public.users.email_new" looks like "email", so it is held back/)
    await t.run(
      `ALTER TABLE users RENAME email_new TO contact; CREATE TABLE copy AS SELECT id, email AS "contactEmail", email AS "Email" FROM users`,
    )
    const { equal, checks } = await t.verified()
    assert.equal(equal, false)
    assert.match(
      checks.flatMap(({ faults }) => faults).join(),
      /"public.copy.Email" looks.*"public.users.contact" looks/,
    )
    await t.run('ALTER TABLE users DROP email; ALTER TABLE users RENAME contact TO email; DROP TABLE copy')
    assert.deepEqual(await t.rows('users', 'id', 'email'), HASHED)
    await t.run(`ALTER TABLE users ADD email_kind text DEFAULT 'work'`)
    await t.run('', { keepColumns: ['users.email_kind'] })
    await t.run('ALTER TABLE users RENAME email_kind TO email_sort')
    assert.deepEqual(await t.rows('users', 'email_sort'), ['work', 'work'])
    await t.proves()
    await t.isClean()
  })

  test(`${job} stops a table that has been made anew without its ruled column, and exports the others`, async () => {
    const t = await output(job, `${USERS}; CREATE TABLE zoo (id int PRIMARY KEY)`)
    await t.run('', { hashColumns: ['users.email'] })
    await assert.rejects(
      t.run(`CREATE TABLE next AS SELECT id, email AS address FROM users; DROP TABLE users; ALTER TABLE next RENAME TO users;
        INSERT INTO zoo VALUES (7)`),
      /1 table failed.*may now be one of "address"/,
    )
    assert.deepEqual([await t.rows('users'), await t.rows('zoo')], [HASHED, ['7']])
    await t.run('', { hashColumns: ['address'] })
    await t.isClean()
  })

  test(`${job} takes names with *, in any case and inside JSON, and lists the look-alikes of a first run`, async () => {
    const t = await output(
      job,
      `CREATE TABLE t (id int PRIMARY KEY, "contactEmail" text, phone text, phone_kind text, data json, other json);
      INSERT INTO t VALUES (1, 'secret1', 'secret2', 'home', '{"a": [{"EMAIL": "secret3"}]}', E'[1,\\n2]')`,
    )
    await assert.rejects(t.run('', { hashColumns: ['*mial*'] }), /Nothing matches "\*mial\*"/)
    await t.run('', { hashColumns: ['*email*'], dropColumns: ['phone'] })
    assert.match(t.log.lines.join(), /No rule covers "public.t.phone_kind",/)
    await t.run(`ALTER TABLE t ADD "Email2" text DEFAULT 'secret4'`)
    assert.deepEqual(await t.rows('t'), [
      `1 ${hashed('secret1')} home {"a": [{"EMAIL": "${hashed('secret3')}"}]} [1,\n2] ${hashed('secret4')}`,
    ])
    await t.proves()
    await t.isClean()
  })

  test(`a dry run of ${job} shows what becomes of each column`, async () => {
    const t = await output(job, 'CREATE TABLE t (id int PRIMARY KEY, email text, phone text)')
    const { stdout } = await run([...t.words, '--dry-run', '--hash-column', 'email', '--drop-column', 'phone'], t)
    assert.match(stdout, /id +INTEGER +plain\n +email +VARCHAR +hashed\n +phone +dropped\n/)
  })

  for (const format of job === 'mirror' ? [undefined] : ['parquet', 'delta'])
    test(`${job} applies a later rule to all that it has stored${format ? `, as ${format}` : ''}`, async () => {
      const t = await output(
        job,
        `CREATE TABLE users (id int PRIMARY KEY, email text, born date, phone text, profile jsonb);
        INSERT INTO users SELECT n, 'secret' || n, '1980-01-02', 'secret', '{"ssn": "secret", "a": 1}' FROM generate_series(1, 3) n;
        CREATE TABLE gone AS SELECT id, email FROM users`,
        { format, timestampColumns: [] },
      )
      await t.db.query('ALTER TABLE users ADD created_at date DEFAULT current_date')
      await t.run()
      await t.run(`DROP TABLE gone; UPDATE users SET phone = 'secret9' WHERE id = 1; DELETE FROM users WHERE id = 3`)
      const rules = { hashColumns: ['email', 'born'], dropColumns: ['phone', 'profile.ssn'] }
      if (job === 'sync') {
        const before = contentsOf(t.out)
        await assert.rejects(t.run('', rules), /values of "email".* the only copy of 3 rows\. Pass --rewrite-history/)
        assert.deepEqual(contentsOf(t.out), before)
      }
      await t.run('', { ...rules, rewriteHistory: job === 'sync' })
      const ids = job === 'sync' ? [1, 2, 3] : [1, 2]
      assert.deepEqual(
        await t.rows('users', 'id', 'email', 'born', 'profile'),
        ids.map(id => `${id} ${hashed(`secret${id}`)} ${hashed('1980-01-02')} {"a": 1}`),
      )
      assert.equal((await t.rows('gone'))[0], HASHED[0])
      await t.isClean(/secret|1980-01/)
      await t.run(`UPDATE users SET email = 'secret5' WHERE id = 2`)
      await t.proves()
    })
}

test('an archive whose rows the source still has takes a later rule by itself, also for its key or without one', async () => {
  const t = await output(
    'sync',
    `CREATE TABLE keyed (email text PRIMARY KEY, n int); INSERT INTO keyed SELECT 'secret' || n, n FROM generate_series(1, 50) n;
    CREATE TABLE bare (amount numeric, codes int[]); INSERT INTO bare VALUES (1.50, '{1,2}'), (1.50, '{1,2}'), (2, NULL)`,
  )
  await t.run()
  await t.erase('n = 7', t.folderOf('keyed'))
  assert.equal((await t.run('', { hashColumns: ['email', 'amount', 'codes'] })).keptOut, 1)
  assert.equal((await t.rows('keyed')).length, 49)
  const twin = `${hashed('1.50')} ${hashed('{1,2}')}`
  assert.deepEqual(await t.rows('bare'), [twin, twin, `${hashed('2')} `].sort())
  await t.proves()
  await t.isClean()
})

test('a column that is renamed to a ruled name is rewritten, or stops the archive that is its only copy', async () => {
  const t = await output(
    'sync',
    `${USERS}; CREATE TABLE notes (id int PRIMARY KEY, memo text); INSERT INTO notes VALUES (1, 'secret')`,
  )
  await t.run('', { hashColumns: ['email'] })
  const change = `DELETE FROM notes; ALTER TABLE notes RENAME memo TO email; INSERT INTO users VALUES (3, NULL)`
  await assert.rejects(t.run(change), /1 table failed.*values of "memo"/)
  assert.equal((await t.rows('users')).length, 3)
  await t.run('', { rewriteHistory: true })
  await t.isClean()
})

test('a later rule clears the history of a column that the source has dropped, and is refused for the time of an archive', async () => {
  const t = await output('mirror', USERS)
  await t.run()
  await t.run('ALTER TABLE users DROP email')
  await t.run('', { dropColumns: ['email'] })
  await t.isClean()
  const archive = await output('sync', 'CREATE TABLE t AS SELECT now() AS created_at, 1 AS n')
  await archive.run()
  await assert.rejects(
    archive.run('', { hashColumns: ['created_at'], rewriteHistory: true }),
    /tells its rows apart by "created_at"/,
  )
})

test('a snapshot in the output itself passes its rules on to the folders of a later one', async () => {
  const t = await output('snapshot', USERS)
  await t.run('', { flat: true, hashColumns: ['email'] })
  await t.run('CREATE TABLE more (id int)', { flat: true })
  assert.ok(existsSync(t.folderOf('users')))
  await t.isClean()
})

test('a running mirror shows the columns that it holds back in its metrics', async () => {
  const t = await output('mirror', USERS)
  const running = start(
    ['postgres', 'mirror', '-o', t.out, '--hash-column', 'email', '--interval', '200ms', '--http-port', 0],
    t,
  )
  const call = await endpointsOf(running)
  await running.logged(/Checked 1 table/)
  await t.db.query('ALTER TABLE users ADD email_new text')
  await until(async () => (await call('/metrics')).json.held_columns['public.users']?.[0] === 'email_new', 'the metric')
  assert.match((await call('/metrics', { accept: 'text/plain' })).text, /held_columns\{name="public.users"} 1/)
  await running.stop()
})

test('a look-alike of the name that a ruled column has just been given is held back', async () => {
  for (const rule of ['email', '*mail']) {
    const t = await output('mirror', USERS)
    await t.run('', { hashColumns: [rule] })
    await t.run(`ALTER TABLE users RENAME email TO contact; ALTER TABLE users ADD contact_new text DEFAULT 'secret'`)
    assert.deepEqual(await t.rows('users'), HASHED)
  }
})

test('a table that was made anew stops until each column that may be the ruled one is named', async () => {
  const t = await output('mirror', USERS)
  await t.run('', { hashColumns: ['email'] })
  await t.db.query(`DROP TABLE users; CREATE TABLE users AS SELECT 1 AS id, 'secret1' AS address, 'secret2' AS phone`)
  await assert.rejects(t.run('', { hashColumns: ['phone'] }), /may now be one of "address"\./)
  await t.run('', { hashColumns: ['phone', 'address'] })
  await t.isClean()
})

test('a later rule hashes no hash in an archive again', async () => {
  const t = await output('sync', `CREATE TABLE t AS SELECT '{"ssn": "secret1", "ssn2": "secret2"}'::jsonb AS profile`)
  await t.run('', { hashColumns: ['profile.ssn'] })
  await t.run(`UPDATE t SET profile = '{"ssn": null}'`, { hashColumns: ['*ssn*'], rewriteHistory: true })
  assert.match((await linesOf(t.folderOf('t'))).join(), new RegExp(`${hashed('secret1')}.*${hashed('secret2')}`))
})

test('a later rule clears the history of a column that --columns has left out since', async () => {
  const t = await output('snapshot', USERS, { format: 'delta' })
  await t.run()
  await t.run('', { columns: ['id'] })
  await t.run('', { columns: ['id'], hashColumns: ['email'] })
  await t.isClean()
})

test('an error of the server about a row does not quote its value', async () => {
  const t = await output('snapshot', USERS, { hashColumns: ['email'] })
  await assert.rejects(t.run('', { where: 'email::int > 1' }), /invalid input syntax for type integer: "\.\.\."/)
  await assert.rejects(t.run('', { where: `id > 'one'` }), /"one"/)
})
