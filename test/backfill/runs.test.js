// How the shards of a run are tied together, and what the other jobs make of their table.
import assert from 'node:assert/strict'
import { appendFileSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import {
  GetObjectCommand,
  ListObjectVersionsCommand,
  PutBucketVersioningCommand,
  PutObjectCommand,
} from '@aws-sdk/client-s3'

import { compact, erase, exportEvents, inspect } from '../../dist/index.js'
import { backfill, cellsOf, inputFolder, oneOffCells } from '../support/backfill.js'
import { fails, filesIn, memoryLogger, run, succeeds, tempFolder } from '../support/cli.js'
import { eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { LAKES } from '../support/lakes.js'
import { s3 } from '../support/places.js'
import { disproves, linesOf, printedStep, proves, verified } from '../support/proof.js'
import { needsPyarrow, parquetFiles, pyarrow } from '../support/read.js'

const log = memoryLogger()
const PEOPLE = [[{ n: 1, who: 'ann-secret' }], [{ n: 2, who: 'bob-secret' }], [{ n: 3, who: 'cyd-secret' }]]
const numbersIn = async folder => (await linesOf(folder)).map(line => Number(/"n":(\d+)/.exec(line)[1]))
const holds = (folder, text) => filesIn(folder).some(name => readFileSync(join(folder, name)).includes(text))
const stagedIn = folder => filesIn(folder).filter(name => name.endsWith('.part'))
process.env.EXPORT_HASH_KEY = 'a-long-random-key-for-tests'

test('the last shard commits, and until then inspect names the missing ones and verify fails', async () => {
  const [source, out] = [inputFolder(PEOPLE), tempFolder()]
  const shard = index => run([source, '-f', 'logs', '-o', out, '--shard', `${index}/3`, '--run-id', 'one'])
  assert.match((await shard(1)).stdout, /Staged 1 row .*\n.*lacks shards 0, 2 of 3/)
  assert.match((await run(['inspect', out])).stdout, /no rows yet\nThe run "one" lacks shards 0, 2 of 3/)
  assert.match((await disproves(out, { source, shard: '1/3' })).faults.join(), /lacks shards 0, 2/)
  await assert.rejects(linesOf(out), /no rows yet/)
  await compact(out, {}, log)
  await shard(2)
  await succeeds(printedStep((await shard(0)).stdout))
  assert.deepEqual(await numbersIn(out), [1, 2, 3])
  assert.deepEqual(await shard(2).then(({ code, stdout }) => [code, /"one" has finished/.test(stdout)]), [0, true])
  assert.equal((await inspect(out, {}, log)).outputs[0].kind, 'backfill')
})

test('only the files whose types differ are written again, and pyarrow reads the table', needsPyarrow, async () => {
  // the first 16 files are the sample that all shards start from
  const first = Array.from({ length: 16 }, () => [{ a: 1, b: 'x', c: null }])
  const many = record => Array(16).fill(record)
  const { folder, shard } = backfill([...first, many({ b: 'y', a: 2.5, c: null }), many({ a: 3, b: 'z', c: null })], 3)
  for (const index of [0, 1]) await shard(index)
  const inodes = stagedIn(folder).map(name => statSync(join(folder, name)).ino)
  await shard(2)
  assert.deepEqual(
    parquetFiles(folder).map(path => inodes.includes(statSync(path).ino)),
    [false, true, false],
  )
  assert.deepEqual(await pyarrow(folder, `ds.dataset(path).to_table().column('a').unique().to_pylist()`), [1, 2.5, 3])
})

test('a record that only an earlier run has stays out once it is erased', async () => {
  const { source, outputDir, folder, all } = backfill(PEOPLE, 1, { format: 'delta' })
  await all()
  await backfill(PEOPLE.slice(1), 1, { outputDir, runId: 'two', overwrite: true }).all()
  await erase(folder, { where: 'n = 1' }, log)
  await all({ runId: 'three', overwrite: true })
  assert.deepEqual(await numbersIn(folder), [2, 3])
  await proves(folder, { source })
})

test('a bucket with versioning keeps no value of a run whose rule was misspelt', async () => {
  const { client, bucket: Bucket, url, env } = await s3()
  await client.send(new PutBucketVersioningCommand({ Bucket, VersioningConfiguration: { Status: 'Enabled' } }))
  Object.assign(process.env, env)
  const { all } = backfill(PEOPLE, 2, { outputDir: url, compression: 'none', singleWriter: true })
  await assert.rejects(all({ hashColumns: ['woh'] }), /Nothing matches/)
  await all({ runId: 'two', overwrite: true, hashColumns: ['who'] })
  for (const { Key, VersionId } of (await client.send(new ListObjectVersionsCommand({ Bucket }))).Versions) {
    const { Body } = await client.send(new GetObjectCommand({ Bucket, Key, VersionId }))
    assert.doesNotMatch(await Body.transformToString('latin1'), /-secret/, Key)
  }
})

test('files are shared out by their sizes, and a share is cut into files of the threshold', async () => {
  const many = count => Array.from({ length: count }, (_, n) => ({ n, text: `${Math.sin(n)}`.repeat(12) }))
  const { source, folder, shard } = backfill([many(40_000), many(15_000), many(15_000), many(10_000)], 2, {
    fileSizeThreshold: '100KB',
  })
  assert.equal((await shard(0)).run.stagedRows, 40_000)
  assert.ok((await shard(1)).files.length > 2)
  assert.deepEqual(await cellsOf(folder), await oneOffCells(source))
})

test('a later file shifts no share and fails verify, and a listed file that changes is an error', async () => {
  const { source, folder, shard } = backfill(PEOPLE, 3)
  await shard(0)
  writeFileSync(join(source, '0.jsonl'), '{"n":0}\n'.repeat(50))
  for (const index of [1, 2]) await shard(index)
  assert.deepEqual(await numbersIn(folder), [1, 2, 3])
  await disproves(folder, { source })
  assert.match((await disproves(folder, { source, shard: '2/3' })).faults.join(), /list of work lacks .*0.jsonl/)

  const second = backfill(PEOPLE, 3)
  await second.shard(0)
  appendFileSync(join(second.source, '000.jsonl'), '{"n":0}\n')
  await assert.rejects(second.shard(1), /000.jsonl" is in the run's list of work, and has changed/)
  await second.all({ runId: 'two', overwrite: true })
  await proves(second.folder, { source: second.source })
})

test('verify of a shard compares its own files only, and takes the count of the run', async () => {
  const { source, folder, all } = backfill(PEOPLE, 3)
  await all()
  writeFileSync(join(source, '001.jsonl'), '{"n":2,"who":"other"}\n')
  const outcomes = await Promise.all([0, 1, 2].map(index => verified(folder, { source, shard: `${index}/3` })))
  assert.deepEqual(
    outcomes.map(({ equal }) => equal),
    [true, false, true],
  )
  await assert.rejects(verified(folder, { source, shard: '0/2' }), /had 3 shards/)
})

test('shards that differ are refused, and so are the options that a run cannot follow', async () => {
  const { source, outputDir, shard } = backfill(PEOPLE, 3)
  await shard(0)
  await assert.rejects(shard(1, { shard: '1/4' }), /another shard count/)
  await assert.rejects(shard(1, { dropColumns: ['who'] }), /another --drop-column/)
  await assert.rejects(shard(1, { format: 'delta' }), /another --format/)
  await assert.rejects(shard(1, { runId: 'typo' }), /has the unfinished run "one".*--overwrite/)
  for (const flags of [['--id-field', 'n'], ['--resume'], ['--split'], ['--dry-run'], ['--max', '1']])
    await fails([source, '-o', outputDir, '--run-id', 'one', ...flags], new RegExp(`Leave out ${flags[0]}`), {
      code: 2,
    })
  await fails(['-', '--run-id', 'one', '-o', tempFolder()], /cannot share standard input/, { code: 2 })
  await fails([source, '--shard', '0/2'], /needs --run-id/, { code: 2 })
})

test('a new run closes an unfinished one, and a late retry never replaces a newer table', async () => {
  const first = backfill(PEOPLE, 2)
  const { outputDir, folder } = first
  await first.all()
  const [closed, last] = [
    [[{ n: 4 }], [{ n: 5 }]],
    [[{ n: 6 }], [{ n: 'seven' }]],
  ].map((lists, index) => backfill(lists, 2, { outputDir, runId: `later-${index}`, overwrite: true }))
  await assert.rejects(closed.shard(0, { overwrite: false }), /has the table of the run "one"/)
  await closed.shard(0)
  assert.deepEqual(await numbersIn(folder), [1, 2, 3])
  await disproves(folder, { source: first.source })
  await last.shard(1)
  await assert.rejects(closed.shard(1), /"later-0" .* has been closed/)
  await last.shard(0)
  await assert.rejects(closed.all(), /has been closed/)
  for (const lost of ['nothing', '_runs']) {
    rmSync(join(folder, lost), { recursive: true, force: true })
    assert.equal((await first.all({ overwrite: true })).run.state, 'finished')
    await proves(folder, { source: last.source })
  }
})

test("a dataset and a backfill do not take each other's folder", async () => {
  const { source, outputDir, all } = backfill([[eventJson('f/e', { n: 1 })]], 1)
  await exportEvents(source, { outputDir, resume: true }, log)
  await assert.rejects(all({ overwrite: true }), /holds a dataset, which no run replaces/)
  await all({ filename: 'other' })
  await assert.rejects(exportEvents(source, { outputDir, filename: 'other', resume: true }, log), /holds a backfill/)
})

const SHAPES = {
  records: [record => record, {}],
  events: [record => eventJson('f/e', record), {}],
  payloads: [record => eventJson('f/e', record), { payload: true }],
  'dated records with a rule': [
    record => ({ ...record, at: `2025-06-0${record.n}T00:00:00Z`, card: 'card-secret' }),
    { timeField: 'at', partitionBy: 'day', hashColumns: ['card'], format: 'delta' },
  ],
  'records with a rule': [record => ({ ...record, card: 'card-secret' }), { dropColumns: ['card'], format: 'iceberg' }],
}
for (const [shape, [lineOf, options]] of Object.entries(SHAPES))
  test(`erased ${shape} stay out of a later run, which keeps the rules`, async () => {
    const lists = PEOPLE.map(list => list.map(lineOf))
    const { source, folder, shard, all } = backfill(lists, 2, { ...options, compression: 'none' })
    await shard(0)
    await assert.rejects(erase(folder, { where: 'n = 1' }, log), /staged files cannot be erased from/)
    await shard(1)
    assert.equal((await erase(folder, { where: `who = 'ann-secret'` }, log)).rows, 1)
    await proves(folder, { source })
    const later = { runId: 'two', overwrite: true, hashColumns: undefined, dropColumns: undefined, format: undefined }
    await assert.rejects(all({ ...later, dropColumns: ['n'] }), /they would come back/)
    assert.equal((await all(later)).keptOut, 1)
    assert.deepEqual(
      [await numbersIn(folder), holds(folder, 'ann-secret'), holds(folder, 'card-secret')],
      [[2, 3], false, false],
    )
    for (const each of [undefined, '0/2', '1/2']) await proves(folder, { source, shard: each })
  })

test('a rule must meet a value in some shard, and a new one leaves nothing in earlier versions', async () => {
  const { folder, all } = backfill([[{ n: 1 }], [{ n: 2, who: 'bob-secret' }]], 2, {
    format: 'delta',
    compression: 'none',
  })
  await all()
  await assert.rejects(all({ runId: 'typo', overwrite: true, dropColumns: ['woh'] }), /Nothing matches "woh"/)
  assert.deepEqual([stagedIn(folder), holds(join(folder, '_runs'), 'bob-secret')], [[], false])
  await assert.rejects(all({ runId: 'typo', dropColumns: ['woh'] }), /"typo" has failed/)
  await all({ runId: 'two', overwrite: true, dropColumns: ['who'] })
  assert.deepEqual([await numbersIn(folder), holds(folder, 'bob-secret')], [[1, 2], false])
})

test('the shard that commits writes a damaged or missing file of another again', async () => {
  const { source, folder, shard } = backfill(PEOPLE, 3)
  for (const index of [0, 1]) await shard(index)
  const [damaged, missing] = stagedIn(folder).map(name => join(folder, name))
  writeFileSync(damaged, readFileSync(damaged).fill(0, 10, 20))
  rmSync(missing)
  await shard(2)
  await proves(folder, { source })
})

test('on S3 it does so too for a file that has changed and kept its size', async () => {
  const place = await s3()
  Object.assign(process.env, place.env)
  const { source, folder, shard } = backfill(PEOPLE, 2, { outputDir: place.url })
  await shard(0)
  const local = await place.local()
  const [name] = stagedIn(local)
  const Body = readFileSync(join(local, name)).fill(0, 10, 20)
  await place.client.send(new PutObjectCommand({ Bucket: place.bucket, Key: `out/${name}`, Body }))
  await shard(1)
  await proves(folder, { source })
})

test('an erased record stays out of a later run that spells its time in another zone', async () => {
  const recordsAt = at => [[{ n: 1, at }], [{ n: 2, at }]]
  const { outputDir, folder, all } = backfill(recordsAt('2025-06-01T12:00:00+02:00'), 2)
  await all()
  await erase(folder, { where: 'n = 1' }, log)
  const later = backfill(recordsAt('2025-06-01T10:00:00Z'), 2, { outputDir, runId: 'two', overwrite: true })
  await later.all()
  assert.deepEqual(await numbersIn(folder), [2])
  await proves(folder, { source: later.source })
})

test('a run neither deletes nor joins the Parquet files that its folder has', async () => {
  const { source, folder, shard } = backfill(PEOPLE, 2)
  const oneOff = async () => (await exportEvents(source, { outputDir: folder }, log)).files[0].path
  for (const index of [0, 1]) {
    const path = await oneOff()
    await assert.rejects(shard(index, { overwrite: true }), /no run of it wrote that/)
    rmSync(path)
    await shard(index)
  }
  await proves(folder, { source })
})

test('an option must find something in the whole input, and need not in each share', async () => {
  const options = { records: 'rows', carry: ['page'] }
  const { source, outputDir, folder, all } = backfill(
    [[{ rows: [{ n: 1 }] }], [{ page: 2, rows: [{ n: 2 }] }]],
    2,
    options,
  )
  await all()
  assert.deepEqual(await cellsOf(folder), await oneOffCells(source, options))
  await proves(folder, { source, shard: '0/2' })
  await assert.rejects(all({ runId: 'typo', overwrite: true, carry: ['pgae'] }), /nything at --carry "pgae"/)
  const others = tempFolder()
  writeFileSync(join(others, 'a.csv'), 'a,b\n1,2\n')
  await assert.rejects(
    exportEvents(others, { outputDir, runId: 'csv', overwrite: true }, log),
    /None of the 1 files is JSON/,
  )
  assert.deepEqual(await numbersIn(folder), [1, 2])
})

test('the work of a plan that has been deleted does not count for the next, and erase clears it', async () => {
  const { source, folder, shard, all } = backfill(PEOPLE, 2, { compression: 'none' })
  await shard(0)
  rmSync(join(folder, '_runs/000001.json'))
  writeFileSync(join(source, '0.jsonl'), '{"n":0}\n'.repeat(50))
  await all()
  await proves(folder, { source })
  await shard(0, { runId: 'two', overwrite: true, shard: '1/2' })
  rmSync(join(folder, '_runs/000002.json'))
  await erase(folder, { where: 'n = 3' }, log)
  assert.equal(holds(folder, 'cyd-secret'), false)
})

test('compact merges the files of several shards, and a finished shard needs no source', async () => {
  const { source, folder, shard, all } = backfill(PEOPLE, 3)
  await all()
  assert.equal((await compact(folder, {}, log)).merged, 3)
  await proves(folder, { source })
  await assert.rejects(verified(folder, { source, shard: '0/3' }), /Leave out --shard/)
  rmSync(source, { recursive: true })
  assert.equal((await shard(1)).run.state, 'finished')
})

test('each shard keeps its own rejects, and a table that has lost its state is still replaced whole', async () => {
  const rejects = join(tempFolder(), 'bad')
  const { folder, all } = backfill(
    [
      [{ n: 1 }, '{"n":'],
      [{ n: 2.5 }, '{"m":'],
    ],
    2,
    { rejects },
  )
  await all()
  assert.deepEqual(
    [0, 1].map(index => readFileSync(`${rejects}.${index}`, 'utf8')),
    ['{"n":\n', '{"m":\n'],
  )
  rmSync(join(folder, '_export'), { recursive: true })
  assert.deepEqual([(await all()).run.state, await numbersIn(folder)], ['finished', [1, 2]])
  await all({ runId: 'two', overwrite: true })
  assert.deepEqual(await linesOf(folder), ['{"n":1}', '{"n":2.5}'])
})

for (const format of ['delta', 'iceberg', 'iceberg in a catalog'])
  test(`as ${format}, unordered events are partitioned, and a later run may have other types and partitions`, async () => {
    const lake = await LAKES[format]()
    const events = (from, payloadOf) =>
      Array.from({ length: 60 }, (_, n) => eventJson('f/e', payloadOf(from + n), { at: 1.75e12 + (n % 3) * 24 * HOUR }))
    const lists = [events(0, n => ({ n, late: null })), events(60, n => ({ n, late: true, more: 1 }))]
    const { source, outputDir, folder, all } = backfill(lists, 2, { ...lake.options, partitionBy: 'day' })
    assert.equal((await all()).files.length, 6)
    assert.equal((await lake.rows(folder)).filter(({ late }) => late).length, 60)
    await proves(folder, { source })
    const later = backfill([[{ n: 'a' }], [{ n: 'b' }]], 2, { outputDir, runId: 'two', overwrite: true })
    await later.all()
    assert.deepEqual((await lake.rows(folder)).map(({ n }) => n).sort(), ['a', 'b'])
    await proves(folder, { source: later.source })
  })

test('a range of a stream is shared out by bucket', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  const hour = n => Date.UTC(2025, 5, 1, n)
  for (let n = 0; n < 8; n++) flowcore.add(`f/e${n % 2}`, { n, value: n < 4 ? n : 'text' }, hour(n))
  const options = { env: flowcore.env }
  const shard = index =>
    succeeds(
      [
        flowcore.url(),
        '-s',
        '2025-06-01T01:00Z',
        '-e',
        '2025-06-01T07:00Z',
        '-o',
        out,
        '--run-id',
        'r',
        '--shard',
        `${index}/2`,
      ],
      options,
    )
  assert.equal((await shard(1)).run.stagedRows, 3)
  await shard(0)
  assert.deepEqual(await numbersIn(out), [1, 2, 3, 4, 5, 6])
  for (const flags of [[], ['--shard', '0/2'], ['--shard', '1/2']])
    await succeeds(['verify', out, '--source', flowcore.url(), ...flags], options)
})

test('verify fails on the events that a stream has got since its run began', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  flowcore.add('f/e', { n: 1 }, Date.now() - 1000)
  await succeeds([flowcore.url(), '-o', out, '--run-id', 'r'], flowcore)
  flowcore.add('f/e', { n: 2 })
  for (const flags of [[], ['--shard', '0/1']])
    assert.equal((await run(['verify', out, '--source', flowcore.url(), ...flags], flowcore)).code, 1)
})

test('the id of a finished run is refused for input that the run has not read', async () => {
  const { source, outputDir, folder, all, shard } = backfill(PEOPLE, 2)
  await all()
  const elsewhere = exportEvents(inputFolder([[{ n: 4 }]]), { outputDir, runId: 'one', shard: '0/2' }, log)
  await assert.rejects(elsewhere, /"one" has finished, and .*000\.jsonl" is new or has changed.*--overwrite/)
  writeFileSync(join(source, 'later.jsonl'), '{"n":4}\n')
  await assert.rejects(shard(1), /later\.jsonl" is new or has changed/)
  rmSync(join(source, 'later.jsonl'))
  rmSync(join(source, '000.jsonl'))
  assert.equal((await shard(1)).run.state, 'finished')
  appendFileSync(join(source, '001.jsonl'), '{"n":4}\n')
  await assert.rejects(shard(0), /001\.jsonl" is new or has changed/)
  assert.deepEqual(await numbersIn(folder), [1, 2, 3])
})

for (const format of ['parquet', 'delta'])
  test(`an erased event stays out by its id, unless a row that stays has that too (${format})`, async () => {
    const event = (eventId, n) => eventJson('f/e', { n }, { eventId })
    const lists = [
      [event('shared', 1), event('own', 2)],
      [event('shared', 3), { n: 4 }, { n: 5 }],
    ]
    const { source, folder, all } = backfill(lists, 2, { format })
    await all()
    assert.equal((await erase(folder, { where: 'n IN (2, 3, 4)' }, log)).rows, 3)
    writeFileSync(join(source, 'changed.jsonl'), event('own', 6))
    assert.equal((await all({ runId: 'two', overwrite: true })).keptOut, 4)
    assert.deepEqual(await numbersIn(folder), [1, 5])
    await proves(folder, { source })
  })

const CARDS = PEOPLE.map(list => list.map(record => ({ ...record, at: '2025-06-01T00:00:00Z', card: 'one' })))
for (const [shape, lineOf, options] of [
  ['records', JSON.stringify, { dropColumns: ['card'] }],
  ['dated records', JSON.stringify, { dropColumns: ['card'], timeField: 'at', partitionBy: 'day' }],
  ['payloads', record => eventJson('f/e', { ...record, card: 0 }), { payload: true }],
])
  test(`a run stops at new ${shape} that differ from an erased one only in what is left out`, async () => {
    const lists = CARDS.map(list => list.map(record => lineOf(record)))
    const { source, folder, all } = backfill(lists, 2, { ...options, overwrite: true })
    await all()
    await erase(folder, { where: 'n = 1' }, log)
    const later = (...records) =>
      writeFileSync(join(source, '000a.jsonl'), records.map(record => `${lineOf(record)}\n`).join(''))
    const other = { ...CARDS[0][0], n: 4 }
    const twin = { ...CARDS[0][0], card: 'another' }
    later(twin)
    for (const exclude of [[], ['000.jsonl']])
      assert.match((await disproves(folder, { source, exclude })).faults.join(), /1 record that the run has not read/)
    await proves(folder, { source, exclude: ['000a.jsonl'] })
    later(other, twin)
    await assert.rejects(all({ runId: 'two' }), /line 2 of .*000a\.jsonl" would give the same row.*--overwrite/)
    assert.deepEqual([stagedIn(folder), (await erase(folder, { where: 'n = 9' }, log)).rows], [[], 0])
    later(other)
    for (const runId of ['three', 'four']) assert.equal((await all({ runId })).keptOut, 1)
    assert.deepEqual(await numbersIn(folder), [4, 2, 3])
    await proves(folder, { source })
  })

test('a stream whose ids the table lacks is neither proved nor run again once an erased payload comes a second time', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (const n of [1, 2]) flowcore.add('f/e', { n }, Date.now() - 1000)
  const flags = [flowcore.url(), '-o', out, '--payload', '--overwrite', '--run-id']
  const proof = async () => (await run(['verify', out, '--source', flowcore.url()], flowcore)).code
  await succeeds([...flags, 'one'], flowcore)
  await erase(out, { where: 'n = 1' }, log)
  assert.equal((await succeeds([...flags, 'again'], flowcore)).keptOut, 1)
  assert.equal(await proof(), 0)
  flowcore.add('f/e', { n: 1 }, Date.now() - HOUR)
  assert.equal(await proof(), 1)
  await fails([...flags, 'two'], /An event has the payload of an erased one.*another output/, flowcore)
  const other = tempFolder()
  await succeeds([...flags.with(2, other), 'two'], flowcore)
  assert.equal((await erase(other, { where: 'n = 1' }, log)).rows, 2)
})

test('a file is not taken for the rejects of a shard where there are no shards', async () => {
  const source = tempFolder()
  writeFileSync(join(source, '2025.01'), '{"n":1}\n')
  assert.equal((await exportEvents(source, { outputDir: tempFolder(), rejects: join(source, '2025') }, log)).rows, 1)
})

test('a later run takes a file that the last one has left out only with --scan', async () => {
  const { folder, all } = backfill(PEOPLE, 2, { overwrite: true })
  await all({ exclude: ['000.jsonl'] })
  await assert.rejects(all({ runId: 'two' }), { exitCode: 2, message: /left out "000.jsonl".*pass --scan/ })
  await all({ runId: 'two', exclude: ['000.jsonl'] })
  assert.deepEqual(await numbersIn(folder), [2, 3])
  await all({ runId: 'three', scan: true })
  await all({ runId: 'four' })
  assert.deepEqual(await numbersIn(folder), [1, 2, 3])
})

test('a run without records leaves the rows of the table', async () => {
  const { outputDir, folder, all } = backfill(PEOPLE, 2)
  await all()
  const empty = backfill([[]], 1, { outputDir, runId: 'two', overwrite: true })
  await assert.rejects(empty.all(), /The input has no records, so .* keeps its rows/)
  assert.equal((await erase(folder, { where: 'n = 1' }, log)).rows, 1)
  assert.deepEqual(await numbersIn(folder), [2, 3])
  const first = await run([empty.source, '-o', tempFolder(), '--run-id', 'one'])
  assert.match(first.stdout, /Committed .* without rows/)
})

test('no run follows an erasure from an earlier version with other options', async () => {
  const lists = PEOPLE.map(list => list.map(record => ({ ...record, at: '2025-06-01T00:00:00Z' })))
  const { folder, all } = backfill(lists, 1, { format: 'delta', overwrite: true })
  await all()
  await all({ runId: 'two', timeField: 'at', exclude: ['000.jsonl'] })
  assert.equal((await erase(folder, { where: 'n = 1' }, log)).outputs[0].oldVersions, 1)
  await assert.rejects(all({ runId: 'three', timeField: 'at' }), /had other options, so they would come back/)
})

test('a mistake in the fields begins no run, and a key that looks like a ruled one ends its run', async () => {
  const { source, folder, all } = backfill(PEOPLE, 2, { hashColumns: ['who'], overwrite: true })
  await assert.rejects(all({ timeField: 'who' }), /cannot be hashed/)
  await all()
  writeFileSync(join(source, 'later.jsonl'), '{"n":4,"who_new":"dan-secret"}\n')
  await assert.rejects(all({ runId: 'two' }), /has failed.*--hash-column "who_new".*another --run-id/)
  await all({ runId: 'three', hashColumns: ['who_new'] })
  assert.deepEqual([await numbersIn(folder), holds(folder, 'secret')], [[1, 2, 3, 4], false])
})
