// What a Delta table's commits look like from outside: to a reader in the middle of one, and after a run with nothing new.
import assert from 'node:assert/strict'
import { readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout } from 'node:timers/promises'

import { compact, erase, exportEvents, inspect, snapshotPostgres, syncPostgres } from '../../dist/index.js'
import { LocalStore } from '../../dist/store/local.js'
import { S3Store } from '../../dist/store/s3.js'
import { succeeds, tempFile, tempFolder } from '../support/cli.js'
import { logFiles, needsDeltalake, readByDeltalake, replay, replayedRows } from '../support/delta.js'
import { IS_LONG } from '../support/effort.js'
import { dataset } from '../support/events.js'
import { eventJson, Flowcore } from '../support/flowcore.js'
import { mirror, mirrored, WAYS, waysOf } from '../support/mirror.js'
import { s3 } from '../support/places.js'
import { against, proves } from '../support/proof.js'
import { quote, secondReader, sql } from '../support/read.js'

const TABLE = `CREATE TABLE t (id int PRIMARY KEY, v int, created_at date); INSERT INTO t VALUES (1, 0, '2025-06-01')`

test('a reader on S3 takes the state for whole, at whichever of its requests a commit lands', async ({ mock }) => {
  const place = await s3()
  Object.assign(process.env, place.env)
  const { db, log, run } = await mirror(TABLE, { outputDir: place.url })
  await run()
  const { create } = S3Store.prototype
  let [onEntry, onRequest] = []
  mock.method(S3Store.prototype, 'create', async function (key, body) {
    if (key.includes('_delta_log')) await onEntry()
    return create.call(this, key, body)
  })
  for (const name of ['read', 'list']) {
    const method = S3Store.prototype[name]
    mock.method(S3Store.prototype, name, async function (...args) {
      // each round adds an entry to the log, so the reads of those do not count
      if (!/_delta_log.\d+/.test(args[0])) await onRequest?.()
      return method.apply(this, args)
    })
  }
  for (let request = 1, isReached = true; isReached; request += IS_LONG ? 1 : 3) {
    // the mirror waits between its record and its entry, until the reader has come to a request
    let release
    const waiting = new Promise(resolve => (onEntry = () => new Promise(go => resolve((release = go)))))
    await db.query('UPDATE t SET v = v + 1')
    const writing = run()
    await waiting
    let left = request
    onRequest = () => --left === 0 && (release(), writing)
    assert.equal((await inspect(place.url, {}, log)).outputs[0].rows, 1, `at request ${request}`)
    isReached = left <= 0
    assert.ok(isReached || request > 10)
    onRequest = undefined
    release()
    await writing
  }
  await proves(place.url, against(db))
})

test('a reader waits for the documents of a commit that is in the log', async ({ mock }) => {
  const { add, folder } = dataset({ format: 'delta', payload: true })
  const { put } = LocalStore.prototype
  let proof
  mock.method(LocalStore.prototype, 'put', async function (key, body) {
    if (key.endsWith('.ids')) await Promise.race([(proof = proves(folder)), setTimeout(500)])
    return put.call(this, key, body)
  })
  await add({ n: 1 })
  assert.equal((await proof).rows, 1)
})

test('no row comes twice if another engine compacts during the commit before a merge', async ({ mock }) => {
  const { addLines, folder } = dataset({ format: 'delta' })
  const lines = Array.from({ length: 16 }, (_, n) => eventJson('f/e', { n }))
  for (const line of lines.slice(0, -1)) await addLines([line])
  const { files, version } = await replay(folder)
  assert.equal(files.size, 15)
  const [paths, merged] = [[...files.keys()], join(folder, 'merged.parquet')]
  const { create } = LocalStore.prototype
  mock.method(LocalStore.prototype, 'create', async function (key, body) {
    if (key.endsWith(`0${version + 1}.json`) && key.includes('_delta_log')) {
      await sql(`COPY (FROM read_parquet([${paths.map(path => quote(join(folder, path)))}])) TO ${quote(merged)}`)
      const actions = [
        { commitInfo: { operation: 'OPTIMIZE' } },
        ...paths.map(path => ({ remove: { path, dataChange: false } })),
        { add: { path: 'merged.parquet', partitionValues: {}, size: statSync(merged).size, dataChange: false } },
      ]
      writeFileSync(key, actions.map(each => JSON.stringify(each)).join('\n'))
    }
    return create.call(this, key, body)
  })
  await addLines(lines)
  assert.deepEqual(
    (await replayedRows(folder)).map(({ n }) => Number(n)).sort((a, b) => a - b),
    [...lines.keys()],
  )
  await proves(folder, { source: tempFile(lines) })
})

for (const [way, options] of waysOf(WAYS, 'by a slot')) {
  test(`an idle mirror ${way} adds no version, and nor do compact and erase with nothing to do`, async () => {
    const { out, log, after, run } = await mirrored(TABLE, options())
    const folder = join(out, 'public.t')
    await after('UPDATE t SET v = 1')
    await compact(out, {}, log)
    const before = logFiles(folder)
    for (let runs = 0; runs < 3; runs++) assert.equal((await run()).rows, 0)
    await compact(out, {}, log)
    await erase(out, { where: 'id = 9' }, log)
    assert.deepEqual(logFiles(folder), before)
    assert.ok(readdirSync(join(folder, '_export')).length <= 2)
    assert.equal(await after('UPDATE t SET v = 2'), 1)
    assert.equal(logFiles(folder).length, before.length + 1)
  })
}

test('an idle sync and an idle dataset add no version, and still record how far they have looked', async () => {
  const { db, out, log } = await mirror(TABLE)
  const flowcore = await Flowcore.start()
  flowcore.add('f/e', { n: 1 })
  const source = tempFile([eventJson('f/e', { n: 1 })])
  for (let runs = 0; runs < (IS_LONG ? 3 : 2); runs++) {
    await syncPostgres({ db: { url: db.url }, outputDir: out, once: true, format: 'delta' }, log)
    await exportEvents(source, { outputDir: out, filename: 'lines', format: 'delta' }, log)
    await succeeds([flowcore.url(), '-o', out, '-f', 'stream', '--format', 'delta', '--no-live'], flowcore)
  }
  for (const name of ['table=t', 'lines', 'stream']) {
    assert.equal(logFiles(join(out, name)).length, 1, name)
    assert.equal((await replayedRows(join(out, name))).length, 1)
  }
  log.lines.length = 0
  await db.query(`INSERT INTO t VALUES (2, 0, '2025-06-02')`)
  const paced = await syncPostgres({ db: { url: db.url }, outputDir: out, once: true, fullCheck: '1d' }, log)
  assert.equal(paced.rows, 0, 'the last full check is on record')
})

const ODD_TABLES = `CREATE SCHEMA "a.b"; CREATE SCHEMA a;
  CREATE TABLE "a.b".c AS SELECT 1 AS id, date '2025-06-01' AS created_at;
  CREATE TABLE a."b.c" AS SELECT 2 AS id, date '2025-06-01' AS created_at;
  CREATE TABLE "rate%" AS SELECT 3 AS id, date '2025-06-01' AS created_at;
  CREATE TABLE "rate=25" AS SELECT 4 AS id, date '2025-06-01' AS created_at;
  CREATE TABLE "no#" AS SELECT 5 AS id, date '2025-06-01' AS created_at`

/** Writes Delta tables whose names need escapes, and gives each one's path with the id of its row. */
async function oddTables() {
  const { db, out, log, run } = await mirror(ODD_TABLES)
  const options = () => ({ db: { url: db.url }, outputDir: tempFolder(), format: 'delta' })
  const [archive, snapshot, events] = [options(), options(), tempFolder()]
  const ids = { '"a.b".c': 1, 'a."b.c"': 2, 'public.rate%': 3, 'public.rate=25': 4, 'public.no#': 5 }
  const results = [
    await run(),
    await syncPostgres({ ...archive, once: true }, log),
    await snapshotPostgres(snapshot, log),
  ]
  for (const path of [out, archive.outputDir]) await proves(path, against(db))
  // a later run finds them, though it is not told their format
  assert.equal((await syncPostgres({ ...archive, format: undefined, once: true }, log)).rows, 0)
  const source = tempFile([{ id: 6, type: 'user:login' }])
  const split = { outputDir: events, split: true, typeField: 'type' }
  const { outputs } = await exportEvents(source, { ...split, format: 'delta' }, log)
  assert.equal((await exportEvents(source, { ...split, resume: true }, log)).rows, 0)
  return [...results.flatMap(({ tables }) => tables.map(({ table, path }) => [path, ids[table]])), [outputs[0].path, 6]]
}

test('tables with odd names each get a folder of their own, with no escape that a URL would undo', async t => {
  const tables = await oddTables()
  assert.equal(new Set(tables.map(([path]) => path)).size, 14)
  for (const [path, id] of tables) {
    assert.doesNotMatch(path, /[%#]/)
    assert.deepEqual(
      (await replayedRows(path)).map(row => Number(row.id)),
      [id],
    )
  }
  await t.test('and deltalake opens them', needsDeltalake, async () => {
    const files = readByDeltalake(tables.map(([path]) => ({ path })))
    const read = await Promise.all(files.map(async file => Number((await secondReader(file))[0].id)))
    assert.deepEqual(
      read,
      tables.map(([, id]) => id),
    )
  })
})
