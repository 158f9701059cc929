import { randomUUID } from 'node:crypto'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, afterEach } from 'node:test'

import { mirrorPostgres } from '../../dist/index.js'
import { cleanEnv, memoryLogger, tempFolder } from './cli.js'
import { replayedRows } from './delta.js'
import { IS_LONG } from './effort.js'
import { closeConnections, database } from './postgres.js'
import { against, proves } from './proof.js'
import { HASH_ENV } from './redaction.js'
import { startPostgres } from './servers.js'

afterEach(closeConnections)

/** A server of the test file's own, which allows slots. */
export const server = await startPostgres({
  settings: ['wal_level = logical', 'max_replication_slots = 100', 'autovacuum = off'],
  hasCheapLogin: true,
})
after(() => server.close())
Object.assign(process.env, cleanEnv(), { TMPDIR: tmpdir() }, HASH_ENV)

export const newSlot = () => `s${randomUUID().slice(0, 8)}`
export const WAYS = { 'by comparison': () => ({}), 'by a slot': () => ({ slot: newSlot() }) }
export const MARKING_WAYS = {
  'by comparison with deletion vectors': () => ({ deletionVectors: true }),
  'by a slot with deletion vectors': () => ({ slot: newSlot(), deletionVectors: true }),
}

/** The ways for a test that takes much the same steps in each: those that are named or, in `test:long`, all. */
export const waysOf = (ways, ...names) => Object.entries(ways).filter(([name]) => IS_LONG || names.includes(name))

/** A table whose files are large enough for marks to be cheaper than writing them again. */
export const many = (rows, key = 'int', value = 'n') =>
  `CREATE TABLE t (id ${key} PRIMARY KEY, n int, v text); INSERT INTO t SELECT ${value}, n, md5(n::text) FROM generate_series(1, ${rows}) n`

/** A database and an output folder, with a way to run one cycle. */
export async function mirror(setup, options, serverUrl = server.url) {
  const [db, out, log] = [await database(setup, serverUrl), tempFolder(), memoryLogger()]
  const run = more => mirrorPostgres({ db: { url: db.url }, outputDir: out, once: true, ...options, ...more }, log)
  return {
    ...options,
    db,
    out,
    log,
    run,
    /** Runs some SQL and then a cycle, proves the mirror equal, and gives the number of rows that were read. */
    async after(change = '', more) {
      await db.query(change)
      const { rows } = await run(more)
      await proves(out, against(db))
      return rows
    },
    rows: (table = 't', version) => replayedRows(join(out, `public.${table}`), version),
  }
}

/** The same after its first cycle. */
export async function mirrored(...args) {
  const made = await mirror(...args)
  await made.run()
  return made
}
