// An output says what it is, so it works under any name and in any place.
import assert from 'node:assert/strict'
import { cpSync, renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, test } from 'node:test'

import {
  compact,
  erase,
  exportEvents,
  inspect,
  mirrorPostgres,
  snapshotPostgres,
  syncPostgres,
} from '../../dist/index.js'
import { cleanEnv, memoryLogger, ROOT, tempFile, tempFolder } from '../support/cli.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { PLACES } from '../support/places.js'
import { closeConnections, database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'
import { parquetFiles } from '../support/read.js'

const log = memoryLogger()
afterEach(closeConnections)

/** Copies a local folder into a new place under a name, and gives that place and the copy's path. */
async function copied(folder, open, name) {
  const place = await open()
  Object.assign(process.env, cleanEnv(), place.env)
  await place.copyIn(folder, name)
  return { outputDir: place.url, path: `${place.url}/${name}` }
}

const idsIn = async path => (await linesOf(path, { columns: ['id'] })).map(line => JSON.parse(line).id).sort()
const kindOf = async path => (await inspect(path, {}, log)).outputs[0].kind
const EVENTS = [1, 2, 3, 4, 5].map(id => eventJson('f/e', { id }, { at: Date.UTC(2025, 5, 1) + id * HOUR }))
const TABLE = `CREATE TABLE t (id int PRIMARY KEY, created_at date); INSERT INTO t VALUES (1, '2025-06-01'), (2, '2025-06-02')`

for (const [where, open] of Object.entries(PLACES)) {
  for (const options of [{}, { payload: true, partitionBy: 'day' }, { format: 'delta' }]) {
    test(`a dataset with ${JSON.stringify(options)} that is copied to ${where} under another name goes on`, async () => {
      const original = tempFolder()
      for (const count of [2, 4])
        await exportEvents(tempFile(EVENTS.slice(0, count)), { outputDir: original, resume: true, ...options }, log)
      const { outputDir, path } = await copied(join(original, 'events'), open, 'backup')
      const source = tempFile(EVENTS)
      const resume = async () => (await exportEvents(source, { outputDir, filename: 'backup', resume: true }, log)).rows
      assert.equal((await erase(path, { where: 'id = 2' }, log)).rows, 1)
      assert.equal(await resume(), 1)
      assert.equal((await compact(path, {}, log)).merged, 3)
      assert.equal(await resume(), 0)
      assert.deepEqual(await idsIn(path), [1, 3, 4, 5])
      assert.equal((await proves(path, { source })).erased, 1)
      assert.deepEqual(await idsIn(join(original, 'events')), [1, 2, 3, 4])
    })
  }

  for (const [kind, write, folder, options] of [
    ['archive', syncPostgres, 'table=t', {}],
    ['archive', syncPostgres, 'table=t', { format: 'delta' }],
    ['snapshot', snapshotPostgres, 'public.t', {}],
    ['mirror', mirrorPostgres, 'public.t', {}],
  ]) {
    test(`the ${kind} with ${JSON.stringify(options)} is still one in a folder of another name on ${where}`, async () => {
      const [db, outputDir] = [await database(TABLE), tempFolder()]
      await write({ db: { url: db.url }, outputDir, once: true, ...options }, log)
      const { path } = await copied(join(outputDir, folder), open, 'copy')
      assert.equal(await kindOf(path), kind)
      assert.equal((await proves(path, against(db))).rows, 2)
      await erase(path, { where: 'id = 1' }, log)
      assert.deepEqual(await idsIn(path), [2])
      assert.equal((await proves(path, against(db))).erased, 1)
    })
  }
}

test('a renamed dataset that has lost its state is rebuilt from its files', async () => {
  const outputDir = tempFolder()
  await exportEvents(tempFile(EVENTS.slice(0, 4)), { outputDir, resume: true }, log)
  renameSync(join(outputDir, 'events'), join(outputDir, 'orders'))
  rmSync(join(outputDir, 'orders/_export'), { recursive: true })
  assert.equal((await exportEvents(tempFile(EVENTS), { outputDir, filename: 'orders', resume: true }, log)).rows, 1)
  assert.deepEqual(await idsIn(join(outputDir, 'orders')), [1, 2, 3, 4, 5])
})

for (const [sample, kind] of [
  ['1/events', 'dataset'],
  ['1/table=orders', 'archive'],
  ['1/public.orders', 'snapshot'],
  ['2/events', 'dataset'],
  ['2/archive/table=t', 'archive'],
  ['2/archive/_superseded/table=t', 'superseded'],
  ['2/snapshot/public.t', 'snapshot'],
  ['2/delta/mirror/public.t', 'mirror'],
  ['3/events', 'dataset'],
  ['3/archive/table=t', 'archive'],
]) {
  test(`the sample ${sample} is known for what it is under another name`, async () => {
    const original = join(ROOT, 'test/formats', sample)
    const { path } = await copied(original, PLACES.disk, 'copy')
    assert.equal(await kindOf(path), kind)
    assert.equal((await proves(path)).rows, (await linesOf(original)).length)
  })
}

test('a job refuses a table of another kind, also with --overwrite', async () => {
  const [db, outputDir] = [await database(TABLE), tempFolder()]
  await syncPostgres({ db: { url: db.url }, outputDir, once: true }, log)
  const flat = { db: { url: db.url }, outputDir: join(outputDir, 'table=t'), flat: true, overwrite: true }
  await assert.rejects(snapshotPostgres(flat, log), /holds an archive, and not a snapshot/)
  const resumed = exportEvents(tempFile(EVENTS), { outputDir, filename: 'table=t', resume: true }, log)
  await assert.rejects(resumed, /holds an archive, and not a dataset/)
  assert.deepEqual(await idsIn(outputDir), [1, 2])
  await mirrorPostgres({ db: { url: db.url }, outputDir, once: true }, log)
  await assert.rejects(snapshotPostgres({ db: { url: db.url }, outputDir, overwrite: true }, log), /holds a mirror/)
})

test('erase refuses a match in a file that the table does not record', async () => {
  const outputDir = tempFolder()
  await exportEvents(tempFile(EVENTS), { outputDir, resume: true }, log)
  cpSync(parquetFiles(outputDir)[0], join(outputDir, 'events/copy.parquet'))
  await assert.rejects(erase(outputDir, { where: 'id = 1' }, log), /Rows match in .*copy\.parquet.*nothing was erased/)
})
