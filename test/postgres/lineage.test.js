// Snapshot, sync and mirror know a table by its identity in the database, so its rules and erasures follow it.
import assert from 'node:assert/strict'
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
