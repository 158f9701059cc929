import assert from 'node:assert/strict'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase, exportEvents, inspect, snapshotPostgres } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { fails, filesIn, memoryLogger, run, start, succeeds, tempFile, tempFolder, until } from '../support/cli.js'
import { entry, logFiles, replay, replayedRows } from '../support/delta.js'
import { IS_LONG } from '../support/effort.js'
import { dataset } from '../support/events.js'
import { eventJson, Flowcore } from '../support/flowcore.js'
import { s3 } from '../support/places.js'
import { database } from '../support/postgres.js'
import { against, disproves, linesOf, proves } from '../support/proof.js'
import { parquetFiles } from '../support/read.js'

const log = memoryLogger()
const delta = options => dataset({ format: 'delta', payload: true, ...options })
const valuesIn = async (folder, name, version) => (await replayedRows(folder, version)).map(row => row[name]).sort()
const lastEntry = async folder => entry(folder, (await replay(folder)).version)
const dataFiles = folder => parquetFiles(folder).filter(path => !path.includes('_delta_log'))

test('a new column changes only the log, and a wider type rewrites its files in one commit', async () => {
  const { add, folder } = delta()
  await add({ n: 1 })
  const first = await replay(folder)
  assert.deepEqual(first.protocol, { minReaderVersion: 1, minWriterVersion: 2 })
  await add({ n: 2, late: 'x' })
  assert.ok((await replay(folder)).files.has([...first.files.keys()][0]))
  await add({ n: 2.5, at: '2025-01-01T10:00:00' })
  const actions = await lastEntry(folder)
  const count = kind => actions.filter(action => action[kind]).length
  assert.deepEqual(['remove', 'add', 'metaData', 'txn'].map(count), [2, 3, 1, 1])
  assert.deepEqual((await replay(folder)).protocol.readerFeatures, ['timestampNtz'])
  assert.deepEqual(await valuesIn(folder, 'n'), [1, 2, 2.5])
  assert.deepEqual(await valuesIn(folder, 'n', first.version), [1n])
  assert.equal((await linesOf(folder)).length, 3)
})

test('a table remembers its format, and refuses the other', async () => {
  const [lake, plain] = [tempFolder(), tempFolder()]
  const input = () => tempFile([eventJson('f/e', { n: 1 })])
  const { stdout } = await run([input(), '-o', lake, '--format', 'delta'])
  assert.match(stdout, /delta_scan/)
  await succeeds([input(), '-o', lake, '--resume'])
  assert.equal((await replayedRows(join(lake, 'events'))).length, 2)
  await fails([input(), '-o', lake, '--resume', '--format', 'parquet'], /was started with --format delta/)
  await succeeds([input(), '-o', plain, '--resume'])
  await fails([input(), '-o', plain, '--format', 'delta'], /was started with --format parquet/)
  assert.match(JSON.stringify(await inspect(lake, {}, log)), /"format":"delta"/)
})

test('statistics are right or absent', async () => {
  const db = await database(`CREATE TABLE t AS SELECT * FROM (VALUES
    (1, 9007199254740993, 'NaN'::float8, 1.25::numeric(5,2), 1::numeric(30,2), repeat('z', 99), 'é', timestamptz '2024-01-01 00:00:00.000001Z', date 'infinity'),
    (2, 0, 1, (-3)::numeric(5,2), 2, 'a', U&'\\+01F600', '1969-12-31 23:59:59.999999Z', NULL)) v (id, big, f, d, wide, long, s, at, day)`)
  const outputDir = tempFolder()
  await snapshotPostgres({ db: { url: db.url }, outputDir, format: 'delta' }, log)
  const [{ stats }] = (await replay(join(outputDir, 'public.t'))).files.values()
  const { minValues, maxValues, nullCount } = JSON.parse(stats)
  assert.deepEqual(minValues, { id: 1, d: -3, s: 'é', at: '1969-12-31T23:59:59.999Z' })
  assert.deepEqual(maxValues, { id: 2, d: 1.25, s: '😀', at: '2024-01-01T00:00:00.001Z' })
  assert.deepEqual([nullCount.id, nullCount.day], [0, 1])
  await proves(outputDir, against(db))
})

test('an overwritten snapshot is one commit, and its old files go after --retain', async () => {
  const [db, outputDir] = [await database('CREATE TABLE t AS SELECT 1 AS id, gen_random_uuid() AS u'), tempFolder()]
  const folder = join(outputDir, 'public.t')
  const again = more => snapshotPostgres({ db: { url: db.url }, outputDir, overwrite: true, ...more }, log)
  await again({ format: 'delta' })
  await db.query(`ALTER TABLE t ALTER id TYPE text; UPDATE t SET id = 'b'`)
  await again()
  const { version } = await replay(folder)
  const seen = await Promise.all(Array.from({ length: version + 1 }, (_, each) => valuesIn(folder, 'id', each)))
  assert.deepEqual([...new Set(seen.map(String))], ['1', 'b'])
  assert.equal(dataFiles(folder).length, 2)
  await again({ retain: '0s' })
  assert.equal(dataFiles(folder).length, 1)
  await proves(outputDir, against(db))
  rmSync(dataFiles(folder)[0])
  await disproves(outputDir)
})

test('an archive follows updates and new columns, with its partitions in the log', async () => {
  const { db, out, cycle, superseded } =
    await archive(`CREATE TABLE t (id int PRIMARY KEY, v int, u uuid DEFAULT gen_random_uuid(), at time DEFAULT '10:00:00.5', created_at date);
    INSERT INTO t (id, v, created_at) VALUES (1, 0, '2025-06-01'), (2, 0, '2025-07-02'), (3, 0, NULL)`)
  await cycle('', { format: 'delta' })
  await cycle('UPDATE t SET v = 5 WHERE id = 2; ALTER TABLE t ADD late int DEFAULT 3, ALTER id TYPE bigint')
  assert.equal((await cycle()).rewritten, 0)
  const folder = join(out, 'table=t')
  assert.deepEqual(await valuesIn(folder, 'v'), [0, 0, 5])
  assert.deepEqual(await superseded('id, v'), ['2 0'])
  assert.ok([...(await replay(folder)).files.values()].some(({ partitionValues }) => partitionValues.month === '7'))
  await proves(out, against(db))
  await cycle('ALTER TABLE t RENAME TO r')
  assert.deepEqual(await valuesIn(join(out, 'table=r'), 'v'), [0, 0, 5])
  await proves(out, against(db))
})

test('many small commits are merged without a change of data, and the log is checkpointed and trimmed', async () => {
  const outputDir = tempFolder()
  const folder = join(outputDir, 'events')
  const lines = Array.from({ length: IS_LONG ? 100 : 19 }, (_, n) => eventJson('f/e', { n }))
  for (const line of lines) {
    // another engine's entries bring the checkpoint nearer
    if (line === lines.at(-2))
      for (let version = (await replay(folder)).version + 1; version < 100; version++)
        writeFileSync(join(folder, '_delta_log', `${String(version).padStart(20, '0')}.json`), '{"commitInfo":{}}\n')
    await exportEvents(tempFile([line]), { outputDir, format: 'delta', retain: '0s' }, log)
  }
  const { files } = await replay(folder)
  assert.ok(files.size < lines.length / 4)
  assert.equal(dataFiles(folder).length, files.size)
  assert.match(logFiles(folder)[0], /100\.checkpoint/)
  assert.equal((await exportEvents(tempFile(lines), { outputDir, resume: true }, log)).rows, 0)
  await compact(outputDir, {}, log)
  assert.deepEqual(
    [...new Set((await lastEntry(folder)).flatMap(({ add, remove }) => (add ?? remove)?.dataChange ?? []))],
    [false],
  )
  assert.equal(new Set(await valuesIn(folder, 'n')).size, lines.length)
  await proves(outputDir, { source: tempFile(lines) })
})

test('erase leaves the value in no file and in no statistics', async () => {
  const { addLines, outputDir, folder } = delta({ compression: 'none' })
  const lines = ['zz-secret', 'bob', 'eve'].map(name => eventJson('f/e', { name }))
  await addLines(lines.slice(0, 2))
  await addLines(lines)
  await compact(outputDir, {}, log)
  await erase(outputDir, { where: `name LIKE 'zz%'` }, log)
  for (const name of filesIn(outputDir)) assert.ok(!readFileSync(join(outputDir, name)).includes('zz-secret'), name)
  assert.equal(dataFiles(folder).filter(path => !path.includes('/_')).length, 1)
  assert.equal((await addLines(lines)).rows, 0)
  assert.deepEqual(await valuesIn(folder, 'name'), ['bob', 'eve'])
})

test("another engine's change of rows or features stops the export", async () => {
  const features = { minReaderVersion: 3, minWriterVersion: 7, readerFeatures: ['columnMapping'], writerFeatures: [] }
  for (const [action, pattern] of [
    [path => ({ remove: { path, dataChange: true } }), /changed the rows \(DELETE, in version 1\)/],
    [() => ({ protocol: features }), /turned on the feature columnMapping/],
  ]) {
    const { add, folder } = delta()
    await add({ n: 1 })
    const actions = [{ commitInfo: { operation: 'DELETE' } }, action([...(await replay(folder)).files.keys()][0])]
    writeFileSync(
      join(folder, '_delta_log/00000000000000000001.json'),
      actions.map(each => JSON.stringify(each)).join('\n'),
    )
    await assert.rejects(add({ n: 2 }), pattern)
  }
})

test('a reader that polls through widening, compaction and kills sees each row once', async () => {
  const outputDir = tempFolder()
  const folder = join(outputDir, 'events')
  const flowcore = await Flowcore.start()
  const args = [flowcore.url(), '-o', outputDir, '--payload', '--format', 'delta']
  let [sent, seen] = [0, 0]
  for (const end of [6, 13, 20]) {
    const running = start([...args, '--roll-interval', '20ms'], flowcore)
    await until(async () => {
      for (; sent <= seen + 1; sent++)
        flowcore.add('f/e', { id: sent, v: sent < 5 ? sent : sent < 12 ? sent + 0.5 : 'text' })
      const ids = (await replayedRows(folder)).map(({ id }) => Number(id)).sort((a, b) => a - b)
      assert.deepEqual(ids, [...ids.keys()])
      assert.ok(ids.length >= seen)
      return (seen = ids.length) >= end
    }, 'the rows')
    await running.stop('SIGKILL')
    if (end === 13) await succeeds(['compact', outputDir])
  }
  await succeeds([...args, '--no-live'], flowcore)
  await succeeds(['verify', outputDir, '--source', flowcore.url()], flowcore)
})

test('a table on S3 goes on, and nothing stays staged', async () => {
  const place = await s3()
  const lines = [1, 2.5].map(n => eventJson('f/e', { n }))
  for (const some of [lines.slice(0, 1), lines])
    await succeeds([tempFile(some), '-o', place.url, '--format', 'delta'], place)
  assert.deepEqual(await valuesIn(join(await place.local(), 'events'), 'n'), [1, 2.5])
  await succeeds(['verify', place.url, '--source', tempFile(lines)], place)
  assert.deepEqual(await place.staged(), [])
})
