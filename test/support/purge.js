import assert from 'node:assert/strict'
import { mock } from 'node:test'

import { IncompletePurge, inspect, purgePostgres, restorePostgres } from '../../dist/index.js'
import { LocalStore } from '../../dist/store/local.js'
import { archive } from './archive.js'
import { memoryLogger } from './cli.js'
import { against, proves } from './proof.js'

process.env.EXPORT_HASH_KEY = 'a key that is long enough for the tests'

/** Six rows, one on each of the first days of 2024. */
export const DAYS = `SELECT i, '2024-01-01Z'::timestamptz + (i - 1) * interval '24 hours', 'v' || i FROM generate_series(1, 6) i`
export const KEYED = `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz, v text); INSERT INTO t ${DAYS};`
export const KEYLESS = KEYED.replace(' PRIMARY KEY', '')
/** `p1` has the rows 1 and 2, `p2` the rows 3 and 4, and `p3` the rest. */
export const PARTITIONED = `CREATE TABLE t (id int, created_at timestamptz, v text, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
  CREATE TABLE p1 PARTITION OF t FOR VALUES FROM ('2024-01-01Z') TO ('2024-01-03Z');
  CREATE TABLE p2 PARTITION OF t FOR VALUES FROM ('2024-01-03Z') TO ('2024-01-05Z');
  CREATE TABLE p3 PARTITION OF t FOR VALUES FROM ('2024-01-05Z') TO ('2040-01-01Z'); INSERT INTO t ${DAYS};`

/** An archive after its first cycle, with ways to purge and restore its table `t`. A purge takes the first three days. */
export async function purgeable(setup, syncOptions, serverUrl) {
  const own = await archive(setup, { allTables: true, ...syncOptions }, serverUrl)
  const { db, out } = own
  await own.cycle()
  const logger = memoryLogger()
  const common = { from: out, table: 't', db: { url: db.url } }
  const purge = options => purgePostgres({ ...common, before: '2024-01-04', yes: true, ...options }, logger)
  const dump = (table = 't') => db.query.column(`SELECT whole::text FROM ${table} whole ORDER BY 1`)
  return {
    ...own,
    logger,
    purge,
    dump,
    restore: options => restorePostgres({ ...common, ...options }, logger),
    /** Expects a purge to leave some rows, and gives their counts by reason. */
    async stays(options) {
      const error = await purge(options).catch(thrown => thrown)
      assert.ok(error instanceof IncompletePurge, error.stack ?? JSON.stringify(error))
      return error.result.stayed
    },
    /** Expects a purge to fail with the table as it was. */
    async refuses(pattern, options) {
      const before = await dump()
      await assert.rejects(purge(options), pattern)
      assert.deepEqual(await dump(), before)
    },
    ids: async (table = 't') => (await db.query.column(`SELECT id FROM ${table} ORDER BY 1`)).map(Number),
    partitions: () => db.query.column(`SELECT relid::text FROM pg_partition_tree('t') WHERE level > 0 ORDER BY 1`),
    purgedRows: async (table = 't') => (await inspect(`${out}/table=${table}`, {}, logger)).outputs[0].purgedRows ?? 0,
    proved: () => proves(out, { ...against(db), tables: syncOptions?.tables }),
  }
}

/** Runs a task once, as soon as a file whose path matches has been put on disk. */
export function afterPut(pattern, task) {
  const { put } = LocalStore.prototype
  const hook = mock.method(LocalStore.prototype, 'put', async function (key, ...rest) {
    const result = await put.call(this, key, ...rest)
    if (pattern.test(key)) {
      hook.mock.restore()
      await task()
    }
    return result
  })
}

/** The file that a purge writes between a batch's DELETE and its COMMIT. */
export const LOG_ENTRY = /_purged\/\d+-\d+\.json$/
/** The one that it writes between a partition's proof and its DETACH. */
export const PARTITION_RECORD = /_purged\/partition-/
