// Snapshot, sync and mirror know a table by its identity in the database, so its rules and erasures follow it.
import assert from 'node:assert/strict'
import { cpSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, test } from 'node:test'

import { erase, mirrorPostgres, snapshotPostgres, syncPostgres } from '../../dist/index.js'
import { cleanEnv, memoryLogger, tempFolder } from '../support/cli.js'
import { closeConnections, database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'
import { HASH_ENV } from '../support/redaction.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)
afterEach(closeConnections)
const log = memoryLogger()

const USERS = `CREATE TABLE users (id int PRIMARY KEY, ssn text, created_at date DEFAULT '2025-06-01') PARTITION BY RANGE (id);
  CREATE TABLE users_1 PARTITION OF users FOR VALUES FROM (0) TO (10);
  INSERT INTO users VALUES (1, 'SSN-1'), (2, 'SSN-2')`

const JOBS = {
  snapshot: options => snapshotPostgres({ ...options, overwrite: true, prune: true }, log),
  sync: options => syncPostgres({ ...options, once: true }, log),
  mirror: options => mirrorPostgres({ ...options, once: true }, log),
}

const CHANGES = {
  'a renamed column': ['ALTER TABLE users RENAME ssn TO nin', 'users'],
  'a renamed table and column': ['ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME ssn TO nin', 'people'],
  'a detached partition': ['ALTER TABLE users DETACH PARTITION users_1', 'users_1'],
  'a renamed column of a detached partition': [
    'ALTER TABLE users DETACH PARTITION users_1; ALTER TABLE users_1 RENAME ssn TO nin',
    'users_1',
  ],
}

for (const [job, write] of Object.entries(JOBS)) {
  for (const [what, [change, name]] of Object.entries(CHANGES)) {
    test(`${job} keeps a hash and an erasure through ${what}`, async () => {
      const [db, outputDir] = [await database(USERS), tempFolder()]
      const options = { db: { url: db.url }, outputDir }
      await write({ ...options, hashColumns: ['users.ssn'] })
      await erase(outputDir, { where: 'id = 1' }, log)
      await db.query(`${change}; INSERT INTO ${name} VALUES (3, 'SSN-3')`)
      // the second run no longer has the change before its eyes
      await write(options)
      const { path } = (await write(options)).tables.find(({ table }) => table === `public.${name}`)
      const lines = await linesOf(outputDir)
      assert.deepEqual([...new Set(lines.map(line => JSON.parse(line).id))].sort(), [2, 3])
      assert.doesNotMatch(lines.join(), /SSN-/)
      assert.equal((await proves(path, { ...against(db), tables: [name] })).erased, 1)
      if (job === 'sync') assert.equal(lines.length, 2)
    })
  }
}

for (const [job, old] of [
  ['snapshot', 'public.users'],
  ['sync', 'table=users'],
  ['mirror', 'public.users'],
]) {
  test(`${job} stops while the table that holds an erasure is damaged, and finds it once its state is deleted`, async () => {
    const [db, outputDir] = [await database(USERS), tempFolder()]
    const write = tables => JOBS[job]({ db: { url: db.url }, outputDir, tables })
    await write()
    await erase(outputDir, { where: 'id = 1' }, log)
    await db.query('ALTER TABLE users DETACH PARTITION users_1; CREATE TABLE other AS TABLE users_1')
    await write(['users_1'])
    const state = join(outputDir, old, '_export')
    const records = readdirSync(state).map(name => join(state, name))
    for (const record of records) writeFileSync(record, '{}')
    await db.query(`UPDATE users_1 SET ssn = 'changed'`)
    // a new table might lack its rules
    for (const table of ['users_1', 'other']) await assert.rejects(write([table]), /state in .*users.* is damaged/)
    for (const record of records) rmSync(record)
    const [{ path }] = (await write(['users_1'])).tables
    assert.deepEqual(await linesOf(path, { columns: ['id', 'ssn'] }), ['{"id":2,"ssn":"changed"}'])
  })
}

const PEOPLE = `CREATE TABLE t (email text PRIMARY KEY, name text, created_at date DEFAULT '2025-06-01');
  INSERT INTO t VALUES ('a@example.com', 'A'), ('b@example.com', 'B')`

test('an erasure follows its column by number only in the same table', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const write = () => JOBS.snapshot({ db: { url: db.url }, outputDir })
  await write()
  await erase(outputDir, { where: `name = 'A'` }, log)
  await db.query('ALTER TABLE t RENAME email TO mail; ALTER TABLE t RENAME name TO email')
  assert.equal((await write()).rows, 1)
  await db.query('CREATE TABLE next AS SELECT 1 AS id, mail FROM t; DROP TABLE t; ALTER TABLE next RENAME TO t')
  await assert.rejects(write(), /without "email" they cannot be told from the others/)
  await db.query(`DELETE FROM t WHERE mail = 'a@example.com'`)
  assert.equal((await JOBS.snapshot({ db: { url: db.url }, outputDir: tempFolder() })).rows, 1)
})

test('a rule that a renamed table refuses is not remembered by the others', async () => {
  const [db, outputDir] = [await database(`${PEOPLE}; ${USERS}`), tempFolder()]
  const options = { db: { url: db.url }, outputDir }
  await JOBS.sync(options)
  await db.query('ALTER TABLE t RENAME TO people; DELETE FROM people')
  await assert.rejects(JOBS.sync({ ...options, hashColumns: ['name'] }), /values of "name"/)
  assert.equal((await JOBS.sync(options)).tables.length, 2)
})

test('erase does not leave the superseded rows of a renamed archive behind, or of one that has lost their state', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  for (const change of ['SELECT', `UPDATE t SET name = 'C'`])
    await db.query(change).then(() => JOBS.sync({ db: { url: db.url }, outputDir }))
  const rename = folder => renameSync(join(outputDir, folder, 'table=t'), join(outputDir, folder, 'old'))
  const eraseOne = () => erase(join(outputDir, 'old'), { where: `email = 'a@example.com'` }, log)
  rename('')
  await assert.rejects(eraseOne(), /_superseded.table=t may hold old versions.*nothing was erased/)
  rename('_superseded')
  rmSync(join(outputDir, '_superseded/old/_export'), { recursive: true })
  const { rows, superseded } = await eraseOne()
  assert.deepEqual([rows, superseded], [1, 1])
})

test('an archive that has lost its state is still compared with its table', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  await JOBS.sync({ db: { url: db.url }, outputDir, format: 'delta' })
  rmSync(join(outputDir, 'table=t/_export'), { recursive: true })
  assert.equal((await proves(outputDir, against(db))).sourceRows, 2)
})

test('an archive that has lost its state still follows a renamed column', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const write = () => JOBS.sync({ db: { url: db.url }, outputDir })
  await write()
  rmSync(join(outputDir, 'table=t/_export'), { recursive: true })
  await db.query('ALTER TABLE t RENAME name TO title')
  const { columns } = (await write()).tables[0]
  assert.deepEqual(
    columns.flatMap(({ name }) => (/name|title/.test(name) ? name : [])),
    ['title'],
  )
})

test('sync does not carry deleted rows over from a file that fails its checksum', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const write = () => JOBS.sync({ db: { url: db.url }, outputDir, compression: 'none' })
  const [{ path }] = (await write()).files
  writeFileSync(path, readFileSync(path, 'latin1').replaceAll('a@example', 'x@example'), 'latin1')
  await db.query(`DELETE FROM t WHERE name = 'A'; UPDATE t SET name = 'C'`)
  await assert.rejects(write(), /fails its checksum/)
})

test('a dry run of sync goes through a rename, and a real one moves the archive and not a copy of it', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const options = { db: { url: db.url }, outputDir }
  await JOBS.sync(options)
  cpSync(join(outputDir, 'table=t'), join(outputDir, 'table=copy'), { recursive: true })
  await erase(join(outputDir, 'table=t'), { where: `name = 'A'` }, log)
  await db.query(`ALTER TABLE t RENAME TO w; INSERT INTO w VALUES ('c@example.com', 'C')`)
  assert.deepEqual([(await JOBS.sync({ ...options, dryRun: true })).rows, (await JOBS.sync(options)).rows], [1, 1])
  const names = async folder => (await linesOf(join(outputDir, folder))).map(line => JSON.parse(line).name).sort()
  assert.deepEqual(
    [await names('table=w'), await names('table=copy')],
    [
      ['B', 'C'],
      ['A', 'B'],
    ],
  )
})

test('sync archives the values of a column that a partition gains once it is detached', async () => {
  const [db, outputDir] = [await database(`${USERS}; INSERT INTO users VALUES (3)`), tempFolder()]
  const options = { db: { url: db.url }, outputDir }
  await JOBS.sync(options)
  await db.query(
    `ALTER TABLE users DETACH PARTITION users_1; ALTER TABLE users_1 ADD note text; UPDATE users_1 SET note = 'x' WHERE id = 2`,
  )
  assert.deepEqual([(await JOBS.sync(options)).rows, (await JOBS.sync(options)).rows], [1, 0])
  await proves(outputDir, against(db))
})

test('a dry run of sync ends beside two moved copies of an archive without files', async () => {
  const [db, outputDir] = [await database('CREATE TABLE t (id int PRIMARY KEY, created_at date)'), tempFolder()]
  const options = { db: { url: db.url }, outputDir }
  await JOBS.sync(options)
  cpSync(join(outputDir, 'table=t'), join(outputDir, 'table=a'), { recursive: true })
  renameSync(join(outputDir, 'table=t'), join(outputDir, 'table=b'))
  await db.query(`INSERT INTO t VALUES (1, '2025-06-01')`)
  assert.equal((await JOBS.sync({ ...options, dryRun: true })).rows, 1)
})

for (const [job, write] of Object.entries(JOBS)) {
  test(`${job} stops where an erased key of an attached table recurs in other partitions`, async () => {
    const db = await database(`CREATE TABLE eu (id int PRIMARY KEY, region text, created_at date DEFAULT '2025-06-01');
      CREATE TABLE us (LIKE eu INCLUDING ALL); INSERT INTO eu VALUES (1, 'eu'), (2, 'eu'); INSERT INTO us VALUES (1, 'us')`)
    const options = { db: { url: db.url }, outputDir: tempFolder() }
    await write(options)
    await erase(options.outputDir, { where: `id = 1 AND region = 'eu'` }, log)
    await db.query(`CREATE TABLE p (LIKE eu) PARTITION BY LIST (region);
      ALTER TABLE p ATTACH PARTITION eu FOR VALUES IN ('eu'); ALTER TABLE p ATTACH PARTITION us FOR VALUES IN ('us')`)
    await assert.rejects(write(options), /does not tell them from the rows of the other partitions/)
    assert.equal((await linesOf(options.outputDir)).length, 2)
  })
}

test('a detached partition stops if its hashed column may be one of several, until flags name those', async () => {
  const [db, outputDir] = [await database(USERS), tempFolder()]
  const write = (hashColumns, keepColumns) => JOBS.mirror({ db: { url: db.url }, outputDir, hashColumns, keepColumns })
  await write(['users.ssn'])
  await db.query(
    'ALTER TABLE users DETACH PARTITION users_1; ALTER TABLE users_1 RENAME ssn TO nin; ALTER TABLE users_1 ADD note text',
  )
  await assert.rejects(write(), /may now be one of "nin", "note"/)
  assert.equal((await write(['nin'], ['note'])).rows, 2)
  assert.doesNotMatch((await linesOf(outputDir)).join(), /SSN-/)
})

test('a snapshot keeps its rules when it is pruned after a rename, and when it loses its state', async () => {
  const [db, outputDir] = [await database(`${USERS}; ${PEOPLE}`), tempFolder()]
  const write = options => JOBS.snapshot({ db: { url: db.url }, outputDir, ...options })
  const assertHashed = async () => {
    assert.equal((await write()).rows, 4)
    assert.doesNotMatch((await linesOf(outputDir)).join(), /SSN-/)
  }
  await write({ hashColumns: ['users.ssn'] })
  await db.query('ALTER TABLE users RENAME TO people')
  assert.equal((await write({ tables: ['t'] })).leftovers.length, 1)
  await assertHashed()
  for (const name of readdirSync(outputDir)) rmSync(join(outputDir, name, '_export'), { recursive: true })
  await assertHashed()
})

test('a mirror whose folder has been moved aside starts anew without the erased rows', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const write = () => JOBS.mirror({ db: { url: db.url }, outputDir })
  await write()
  await erase(outputDir, { where: `name = 'A'` }, log)
  renameSync(join(outputDir, 'public.t'), join(outputDir, 'public.aside'))
  assert.equal((await linesOf((await write()).tables[0].path)).length, 1)
})
