// Snapshot, sync and mirror know a table by its identity in the database, so its rules and erasures follow it.
import assert from 'node:assert/strict'
import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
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
      assert.equal((await proves(path, against(db))).erased, 1)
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
})

test('a rule that comes too late for a renamed table is not remembered by the others', async () => {
  const [db, outputDir] = [await database(`${PEOPLE}; ${USERS}`), tempFolder()]
  const options = { db: { url: db.url }, outputDir }
  await JOBS.sync(options)
  await db.query('ALTER TABLE t RENAME TO people')
  await assert.rejects(JOBS.sync({ ...options, hashColumns: ['name'] }), /name/)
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

test('sync does not carry deleted rows over from a file that fails its checksum', async () => {
  const [db, outputDir] = [await database(PEOPLE), tempFolder()]
  const write = () => JOBS.sync({ db: { url: db.url }, outputDir, compression: 'none' })
  const [{ path }] = (await write()).files
  writeFileSync(path, readFileSync(path, 'latin1').replaceAll('a@example', 'x@example'), 'latin1')
  await db.query(`DELETE FROM t WHERE name = 'A'; UPDATE t SET name = 'C'`)
  await assert.rejects(write(), /fails its checksum/)
})
