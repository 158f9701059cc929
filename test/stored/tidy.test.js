// compact and erase
import assert from 'node:assert/strict'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { compact, erase, ExportParquetService, snapshotPostgres } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import {
  fails,
  filesIn,
  memoryLogger,
  QUICK_LEASE,
  run,
  start,
  succeeds,
  tempFile,
  tempFolder,
  until,
} from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'
import { column, contentsOf, parquetFiles, plainly, quote, rowsOf } from '../support/read.js'
import { assertNoLeak } from '../support/redaction.js'

const JUNE = Date.UTC(2025, 5, 1)
const at = (hour, payload, envelope) => eventJson('f/e', payload, { at: JUNE + hour * HOUR, ...envelope })
const compacted = (path, options) => compact(path, options, memoryLogger())
const erased = (path, where, options) => erase(path, { where, ...options }, memoryLogger())
const loseState = folder =>
  filesIn(folder)
    .filter(name => /\d{12}\.json$/.test(name))
    .forEach(name => rmSync(join(folder, name)))

for (const payload of [false, true]) {
  test(`a dataset ${payload ? 'without' : 'with'} envelopes is compacted by partition, and goes on with nothing repeated`, async () => {
    const { addLines, folder } = dataset({ partitionBy: 'day', payload })
    const lines = [5, 30, 3, 28, 4, 50].map((hour, n) => at(hour, { hour, note: [null, 'x', undefined][n % 3] }))
    for (const run of [[0, 1], [2], [3, 4, 5]]) await addLines(run.map(n => lines[n]))
    const before = contentsOf(folder)
    assert.equal((await compacted(folder, { dryRun: true })).merged, 5)
    assert.deepEqual(contentsOf(folder), before)
    assert.equal((await compacted(folder)).merged, 5)
    const hours = await Promise.all(parquetFiles(folder).map(file => column(`SELECT hour::INT FROM ${quote(file)}`)))
    assert.deepEqual(hours, payload ? [[5, 3, 4], [30, 28], [50]] : [[3, 4, 5], [28, 30], [50]])
    assert.equal((await addLines([...lines, at(4, { hour: 4.5 })])).rows, 1)
    assert.equal((await compacted(folder)).merged, 2)
    loseState(folder)
    assert.equal((await addLines(lines)).rows, 0)
    assert.equal((await proves(folder, { source: tempFile(lines) })).rows, 7)
  })

  test(`events erased from a dataset ${payload ? 'without' : 'with'} envelopes never come back`, async () => {
    const { addLines, folder, read } = dataset({ partitionBy: 'day', payload, compression: 'none' })
    const lines = [
      at(1, { n: 1, who: 7 }),
      at(30, { n: 2, who: 'secret' }, { eventId: 'secret-id' }),
      at(2, { n: 3, who: 'secret' }),
      at(3, { n: 4 }),
    ]
    await addLines(lines.slice(0, 1))
    await addLines(lines)
    const [untouched] = contentsOf(folder)
    assert.deepEqual((await erased(folder, `who = 'secret'`, { dryRun: true })).rows, 2)
    assert.equal((await erased(folder, `who = 'secret'`)).changedFiles, 2)
    assert.deepEqual(contentsOf(folder)[0], untouched)
    assertNoLeak(folder)
    for (const step of [() => {}, () => compacted(folder), () => loseState(folder)]) {
      await step()
      assert.equal((await addLines(lines)).rows, 0)
      assert.equal((await proves(folder, { source: tempFile(lines) })).erased, 2)
    }
    assert.deepEqual((await read('n::INT')).flat(), [1, 4])
  })
}

test('compaction keeps to the threshold, and refuses a damaged file', async () => {
  const { addLines, folder } = dataset({ compression: 'none' })
  for (let n = 0; n < 6; n++) await addLines([at(n, { text: String(n).repeat(20_000) })])
  const [first] = parquetFiles(folder)
  const bytes = readFileSync(first)
  writeFileSync(first, bytes.with(100, bytes[100] ^ 1))
  await assert.rejects(compacted(folder), /is damaged: it fails its checksum/)
  writeFileSync(first, bytes)
  assert.deepEqual(
    (await compacted(folder, { fileSizeThreshold: '70KB' })).files.map(({ rows }) => rows),
    [3, 3],
  )
})

test('erase refuses a wrong condition, and one that matches every row', async () => {
  const source = [at(1, { n: 1 }), at(2, { n: 2 })]
  const { path } = await exported(source)
  await fails(['erase', path, '--where', 'n > 0'], /matches all 2 rows.*--all/, { code: 2 })
  await fails(['erase', path, '--where', 'm = 1'], /--where is not a condition/, { code: 2 })
  await fails(['erase', path, '--where', 'n ='], /--where is not a condition/, { code: 2 })
  assert.equal(
    (await run(['erase', path, '--where', 'n = 1'])).stdout,
    `Erased 1 row from 1 file.\nCheck it with: export-parquet verify ${path}\n`,
  )
  assert.equal((await proves(path, { source: tempFile(source) })).erased, 1)
  await succeeds(['erase', path, '--where', 'true', '--all'])
  assert.deepEqual([await rowsOf(path), (await proves(path, { source: tempFile(source) })).erased], [[], 2])
})

const PEOPLE = `CREATE TABLE t (id int PRIMARY KEY, email text, updated_at timestamptz);
  INSERT INTO t VALUES (1, 'secret0', '2024-01-01Z'), (2, 'b', '2024-01-01Z'), (3, 'old', '2024-01-02Z');
  CREATE TABLE keyless AS TABLE t; CREATE TABLE timeless AS SELECT id, email FROM t; CREATE TABLE other AS SELECT now() AS at`

test('rows erased from archives go with all their versions, and never come back', async () => {
  const { db, out, cycle, rows, superseded, writesNothing } = await archive(PEOPLE, {
    allTables: true,
    compression: 'none',
  })
  await cycle()
  await cycle(`UPDATE t SET email = 'secret1' WHERE id = 1`)
  await cycle(
    `UPDATE t SET email = 'secret2', updated_at = '2024-02-01Z' WHERE id = 1; UPDATE t SET email = 'new', updated_at = '2024-02-01Z' WHERE id = 3`,
  )
  assert.deepEqual(
    await erased(join(out, 'table=t'), `email = 'secret2'`).then(result => [result.rows, result.superseded]),
    [2, 1],
  )
  const { rows: count, skipped } = await erased(out, `email IN ('secret0', 'old')`)
  assert.deepEqual([count, skipped], [5, [join(out, 'table=other')]])
  assertNoLeak(out)
  const expected = ['2 b', '3 new']
  await writesNothing('VACUUM FULL')
  for (const step of [
    `UPDATE t SET updated_at = now() WHERE id = 1`,
    'ALTER TABLE t ALTER id TYPE numeric',
    'ALTER TABLE t RENAME id TO number; ALTER TABLE keyless ADD n int DEFAULT 1',
  ])
    await cycle(step)
  loseState(out)
  await cycle()
  await cycle('ALTER TABLE t RENAME TO people')
  await cycle('UPDATE people SET email = email')
  assert.deepEqual([await rows('number::INT, email', 'people'), await superseded('email', 'people')], [expected, []])
  assert.deepEqual([await rows('id', 'keyless'), await rows('id', 'timeless')], [['2'], ['2']])
  assert.equal((await proves(out, { ...against(db), tables: ['people'] })).erased, 1)
  assertNoLeak(out)
  await assert.rejects(
    cycle('ALTER TABLE keyless DROP email; UPDATE keyless SET n = 2'),
    /Rows were erased from this output, and without "email"/,
  )
})

test('a snapshot is compacted and erased with its manifest, and the next leaves the row out too', async () => {
  const db = await database(
    'CREATE TABLE t AS SELECT n AS id, md5(n::text) AS text FROM generate_series(1, 30000) n; ALTER TABLE t ADD PRIMARY KEY (id)',
  )
  const outputDir = tempFolder()
  const snapshot = () =>
    snapshotPostgres({ db: { url: db.url }, outputDir, overwrite: true, fileSizeThreshold: '200KB' }, memoryLogger())
  assert.ok((await snapshot()).files.length > 1)
  await compacted(outputDir)
  await erased(outputDir, 'id = 7')
  const { rows, files } = JSON.parse(readFileSync(join(outputDir, 'public.t/_manifest.json')))
  assert.deepEqual(
    [rows, files.map(({ path }) => join(outputDir, 'public.t', path))],
    [29_999, parquetFiles(outputDir)],
  )
  assert.equal((await snapshot()).rows, 29_999)
  assert.equal((await proves(outputDir, against(db))).erased, 1)
})

test('sync --compact merges the partitions before the lookback', async () => {
  const { db, out, cycle, files } = await archive(
    'CREATE TABLE t (id serial PRIMARY KEY, v int, created_at timestamptz)',
    { compact: true },
  )
  for (let n = 0; n < 3; n++) await cycle(`INSERT INTO t (created_at) VALUES ('2024-01-01Z'), (now())`)
  assert.deepEqual([files().filter(name => name.includes('year=2024')).length, files().length], [1, 4])
  await compacted(out)
  assert.equal((await cycle('UPDATE t SET v = 1 WHERE id < 3')).updated, 2)
  assert.equal((await proves(out, against(db))).rows, 6)
})

describe('beside a running writer', () => {
  const program = QUICK_LEASE

  test('a live export pauses for compact and erase, and --compact merges by itself', async () => {
    const [flowcore, out] = [await Flowcore.start(), tempFolder()]
    const writer = start(
      [flowcore.url(), '-o', out, '--roll-interval', '200ms', '--partition-by', 'day', '--compact'],
      { env: flowcore.env, program },
    )
    let count = 0
    const arriving = setInterval(() => flowcore.add('f/e', { n: count++ }), 50)
    flowcore.add('f/e', { n: -1 })
    try {
      await writer.logged(/Published[^]*Published[^]*Published/)
      assert.ok((await succeeds(['compact', out], { program })).merged >= 3)
      assert.equal((await succeeds(['erase', out, '--where', 'n = -1'], { program })).rows, 1)
    } finally {
      clearInterval(arriving)
    }
    await until(
      async () =>
        parquetFiles(out).length === 1 &&
        /Merged/.test(writer.stderr) &&
        (await linesOf(out).catch(() => [])).length === count,
      'one file',
    )
    assert.equal((await writer.stop()).code, 0, writer.stderr)
    await succeeds([flowcore.url(), '-o', out, '--no-live', '--resume', '--scan'], flowcore)
    assert.deepEqual((await plainly(out, 'n::INT')).flat(), [...Array(count).keys()])
  })

  test('sync pauses for erase', async () => {
    const [db, out] = [await database(PEOPLE), tempFolder()]
    const writer = start(
      ['postgres', 'sync', '-o', out, '--table', 't', '--interval', '300ms', '--lookback', '9y', '--http-port', 0],
      { env: db.env, program },
    )
    await writer.logged(/Checked/)
    assert.equal((await succeeds(['erase', out, '--where', 'id = 1'], { program })).rows, 1)
    await db.query(`INSERT INTO t VALUES (4, 'd', '2024-01-01Z')`)
    await writer.logged(/Pausing[^]*1 new row/)
    assert.equal((await writer.stop()).code, 0, writer.stderr)
    assert.deepEqual((await plainly(out, 'id')).flat(), [2, 3, 4])
  })

  test('a live service publishes what it holds before erase looks', async () => {
    const { addLines, outputDir: out } = dataset()
    const service = new ExportParquetService(memoryLogger(), 'events', out, { live: true, rollInterval: '1h' })
    await addLines([at(0, { n: 0 })])
    for (const n of [1, 2]) await service.process(JSON.parse(at(n, { n })))
    assert.equal((await succeeds(['erase', out, '--where', 'n = 1'])).rows, 1)
    await service.process(JSON.parse(at(3, { n: 3 })))
    await service.done()
    assert.deepEqual((await plainly(out, 'n::INT')).flat(), [0, 2, 3])
  })
})
