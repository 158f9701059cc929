// A folder of logs that feeds a dataset.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import { PutObjectCommand } from '@aws-sdk/client-s3'

import { erase, exportEvents } from '../../dist/index.js'
import { endpointsOf, filesIn, start, succeeds, tempFolder, until } from '../support/cli.js'
import { lines, logs, TIME, upTo } from '../support/logs.js'
import { s3 } from '../support/places.js'
import { disproves, proves } from '../support/proof.js'
import { parquetFiles } from '../support/read.js'
import { assertNowhere } from '../support/redaction.js'

/** Few lines that fill many bytes. */
const wide = count => lines(upTo(count)).replaceAll('}', `,"pad":"${'x'.repeat(20_000)}"}`)

test('a run reads only new files and new ends, and with nothing new neither input nor Parquet', async () => {
  const { write, append, adds, run, outputDir } = logs()
  assert.equal((await run()).rows, 0)
  write('a.log', wide(250))
  write('b.log', lines(1, 1))
  assert.equal((await adds(252)).input.files, 2)
  const [file] = parquetFiles(outputDir)
  const bytes = readFileSync(file)
  writeFileSync(file, Buffer.alloc(bytes.length))
  assert.equal((await run()).input.files, 0)
  append('a.log', lines(1))
  write('c.log', lines(1, 1))
  const { rows, input } = await run()
  assert.deepEqual([rows, input.files], [3, 2])
  writeFileSync(file, bytes)
  await adds(0)
  append('a.log', '{"n":,}\n')
  await assert.rejects(run(), /Line 252 of ".*a.log" is not valid JSON/)
})

for (const [size, first] of [
  ['small', [1, 2]],
  ['large', upTo(100)],
])
  test(`no rotation of a ${size} log repeats or loses a record`, async () => {
    const { write, append, rename, remove, pack, at, adds, values, source, outputDir, log } = logs()
    write('app.log', lines(first))
    await adds(first.length)
    append('app.log', lines(7))
    rename('app.log', 'app.log.1')
    write('app.log', lines(7, 7))
    await adds(3)
    rename('app.log.1', 'app.log.2')
    pack('app.log.2')
    cpSync(at('app.log'), at('app.log.1'))
    append('app.log', lines(8))
    await adds(1)
    remove('app.log.2')
    write('app.log', lines(9, 7))
    await adds(2)
    assert.deepEqual(
      (await values()).map(Number),
      [...first, 7, 7, 7, 7, 8, 9].sort((a, b) => a - b),
    )
    renameSync(source, `${source}-moved`)
    assert.equal((await exportEvents(`${source}-moved`, { outputDir, resume: true }, log)).rows, 0)
  })

test('a log keeps its equal records when its last generation has been read and deleted', async () => {
  const { write, rename, remove, adds } = logs()
  let first = 10
  const next = () => write('app.log', lines(first++, 1))
  const rotate = name => (rename('app.log', name), write('app.log', ''))
  for (const name of ['old/app-2025.log', 'app.log.1']) {
    next()
    await adds(2)
    write(name, '')
    rotate(name)
    await adds(0)
    remove(name)
  }
  while (first < 14) {
    next()
    rotate('app.log.1')
    await adds(2)
  }
  next()
  await adds(2)
})

test('within one run a copy is one with its log, and other files with equal records are not', async () => {
  const { write, pack, adds } = logs()
  write('a.log', lines(1, 2))
  write('a.log.1', lines(1))
  pack('a.log')
  write('b.log', lines(1, 2))
  write('c.log', lines(upTo(100)))
  write('copy-of-c', lines(upTo(70)))
  write('d.log', lines(upTo(120)))
  write('e.log', lines(upTo(60), 5))
  await adds(2 + 2 + 120 + 61)
})

test('an older copy of a log that is gone adds nothing, and a new log that starts alike is its own', async () => {
  const { write, append, remove, adds } = logs()
  write('monday.log', lines(1, 2, 3))
  await adds(3)
  remove('monday.log')
  write('tuesday.log', lines(1))
  await adds(0)
  append('tuesday.log', lines(4))
  await adds(2)
})

test('a changed file is read again, and adds only what the dataset lacks', async () => {
  const { write, adds, values } = logs()
  for (const [numbers, rows] of [
    [[1, 2, 2], 3],
    [[1, 3, 2, 2], 1],
    [[1, 4, 2, 2], 1],
    [[1], 0],
    [[1, 2, 2, 2], 1],
  ]) {
    write('dump.json', lines(numbers))
    await adds(rows)
  }
  assert.deepEqual(await values(), ['1', '2', '2', '2', '3', '4'])
})

test('what a range, a limit or a shard has left out is taken later, once', async () => {
  const { write, run, adds, values, outputDir } = logs({ timeField: 't', typeField: 'k', split: true })
  const text = upTo(12).map(n => `{"t":"2025-06-0${1 + (n % 3)}","k":"${'abcd'[n % 4]}","n":${n % 6}}\n`)
  for (const name of ['x.log', 'y.log']) write(name, text.join(''))
  assert.equal((await run({ start: '2025-06-03' })).rows, 8)
  assert.equal((await run({ start: '2025-06-03' })).input.files, 0)
  let rows = 8
  for (const options of [{ max: 5 }, { shard: '1/2', end: '2025-06-01' }, { max: 3 }]) rows += (await run(options)).rows
  await adds(24 - rows)
  await adds(0, { shard: '1/2' })
  await adds(0)
  rmSync(join(outputDir, 'a'), { recursive: true })
  await adds(6)
  assert.equal((await values()).length, 24)
})

test('records of standard input and of a lost state are not added again, and later equal ones are', async () => {
  const { write, adds, outputDir } = logs()
  await succeeds(['-', '-o', outputDir, '--resume', '--time-field', 't'], { input: lines(1, 1) })
  write('a.log', lines(1, 1, 1))
  await adds(1)
  write('b.log', lines(1, 2))
  await adds(2)
  for (const name of filesIn(outputDir).filter(each => each.endsWith('.json'))) rmSync(join(outputDir, name))
  await adds(0)
  write('c.log', lines(2, 1))
  await adds(2)
  await adds(0, { scan: true })
})

test('a row from standard input stands for one record of a log, in whichever runs the equal ones come', async () => {
  const { write, run, adds, values, outputDir, log } = logs()
  const pipe = numbers => succeeds(['-', '-o', outputDir, '--resume', '--time-field', 't'], { input: lines(numbers) })
  const takes = async (name, numbers, rows, options) => {
    write(name, lines(numbers))
    assert.equal((await run(options)).rows, rows, name)
  }
  await pipe([1, 2, 3, 4, 5, 6])
  await takes('a.log', [1], 0)
  await takes('b.log', [1], 1)
  // a log that is read again keeps its own claims, and gets no other's
  await takes('c.log', [2, 7, 1], 1, { max: 1 })
  await adds(1)
  // a file that has changed claims a row too
  await takes('a.log', [3, 1], 0)
  await takes('d.log', [3], 1)
  await erase(outputDir, { where: 'n = 2' }, log)
  await takes('e.log', [4, 5], 0)
  await takes('f.log', [6], 0)
  await pipe([8])
  await takes('g.log', [6, 8], 1)
  assert.equal((await values()).join(''), '11133456678')
  await adds(0, { scan: true })
  assert.equal(filesIn(outputDir).filter(name => name.includes('claims/')).length, 1)
})

test('an erased record stays out whichever file brings it, and a removed file is not written again', async () => {
  const { write, adds, run, values, outputDir, log } = logs({ timeField: 't', partitionBy: 'day' })
  write('a.log', `${lines(1, 2, 2)}{"t":"2025-01-01","n":3}\n`)
  await adds(4)
  await erase(outputDir, { where: 'n = 2' }, log)
  write('b.log', lines(2, 4))
  assert.equal((await adds(1)).keptOut, 1)
  rmSync(join(outputDir, 'events/year=2025/month=01'), { recursive: true })
  assert.equal((await run()).rows, 0)
  assert.deepEqual(await values(), ['1', '4'])
})

test('what is still being written waits, fails verify, and is malformed after an hour', async () => {
  const { write, append, age, run, adds, source, outputDir } = logs()
  const packed = gzipSync(wide(20))
  const pretty = JSON.stringify(
    [
      { t: TIME, n: 5 },
      { t: TIME, n: 6 },
    ],
    null,
    1,
  )
  write('a.log', lines(1) + lines(2).slice(0, 9))
  write('b.gz', packed.subarray(0, -100))
  write('c.json', pretty.slice(0, -9))
  write('d.log', lines(3).trim())
  const { rows, input } = await run()
  assert.deepEqual([rows, input.waitingFiles.length], [2, 3])
  assert.match((await disproves(outputDir, { source })).faults.join(), /a\.log.* is not whole/)
  append('a.log', lines(2).slice(9))
  append('b.gz', packed.subarray(-100))
  append('c.json', pretty.slice(-9))
  append('d.log', `\n${lines(4)}`)
  await adds(24)
  append('a.log', '{"t":')
  await run()
  age('a.log')
  await assert.rejects(run(), /Line 3 of ".*a.log"/)
  await assert.rejects(exportEvents(source, { outputDir: tempFolder() }), /Line 3 of ".*a.log"/)
})

test('--rejects adds to its file, has each reject once, and may lie among the logs', async () => {
  const { write, append, age, run, at } = logs()
  const rejects = at('bad.jsonl')
  write('a.log', `starting\n${lines(1)}`)
  await run({ rejects, max: 1 })
  append('a.log', `${lines(2)}{"cut`)
  await run({ rejects })
  age('a.log')
  write('b.log', lines(3))
  assert.equal((await run({ rejects })).rows, 1)
  assert.equal((await run({ rejects, scan: true })).rows, 0)
  assert.equal(readFileSync(rejects, 'utf8'), 'starting\n{"cut\n')
})

test('a file of array lines keeps its meaning as it grows', async () => {
  const { write, append, adds, values } = logs({ typeField: 'k' })
  write('a.json', '[{"n":1},{"n":2}]\n')
  await adds(2)
  append('a.json', '[{"n":3}]\n')
  await adds(1)
  assert.deepEqual(await values(), ['1', '2', '3'])
})

test('a file that has records is read or refused, and the others are named', async () => {
  const { write, remove, run } = logs()
  for (const [name, text, pattern] of [
    ['banner.log', `starting\n${lines(1)}`, /Line 1 of ".*banner.log".*--rejects/],
    ['late.log', `${'noise\n'.repeat(60_000)}${lines(1)}`, /Line 1 of ".*late.log"/],
    ['cut.log', `\0\0\0${lines(1)}`, /Line 1 of ".*cut.log"/],
    [
      'old.jsonl.xz',
      Buffer.from('fd377a585a0000', 'hex'),
      /old.jsonl.xz" is compressed with xz.*Unpack it, or pass --exclude/,
    ],
  ]) {
    write(name, text)
    await assert.rejects(run(), pattern)
    remove(name)
  }
  write('license-events.log', lines(1))
  write('README.md', `An example:\n${lines(2)}`)
  write('table.csv', 'a,b\n')
  for (const rows of [1, 0]) {
    const result = await run()
    assert.deepEqual([result.rows, result.input.passedOverFiles.length], [rows, 2])
  }
})

test('a prefix on S3 is fed in the same way', async () => {
  const { client, bucket, env } = await s3()
  const put = (Key, Body) => client.send(new PutObjectCommand({ Bucket: bucket, Key: `logs/${Key}`, Body }))
  const args = [`s3://${bucket}/logs/`, '-o', `s3://${bucket}/out`, '--resume', '--time-field', 't']
  const counts = () => succeeds(args, { env }).then(({ rows, input }) => [rows, input.files])
  assert.deepEqual(await counts(), [0, 0])
  await put('a.log', lines(1, 2))
  assert.deepEqual(await counts(), [2, 1])
  assert.deepEqual(await counts(), [0, 0])
  await Promise.all([put('a.log', lines(1, 2, 2)), put('b.log', lines(1))])
  assert.deepEqual(await counts(), [2, 2])
  await succeeds(['verify', `s3://${bucket}/out`, '--source', args[0]], { env })
})

test('--live follows a folder, and warns of a column that changes its type', async t => {
  const { write, append, rename, source, outputDir, values } = logs()
  const running = start([
    source,
    '-o',
    outputDir,
    '--live',
    '--time-field',
    't',
    '--roll-interval',
    '50ms',
    '--http-port',
    0,
  ])
  t.after(() => running.stop())
  const get = await endpointsOf(running)
  const published = count => until(async () => (await get('/metrics')).json.files_created >= count, `${count} files`)
  await running.logged(/Caught up/)
  write('app.log', lines(1))
  await published(1)
  append('app.log', lines(1))
  await published(2)
  rename('app.log', 'app.log.1')
  write('app.log', lines(2, 2.5))
  await running.logged(/The column .*n.* has changed from BIGINT to DOUBLE, first for line 2 of .*app.log/)
  assert.equal((await get('/metrics')).json.columns_retyped, 1)
  assert.equal((await running.stop()).code, 0)
  assert.deepEqual(await values(), [1, 1, 2, 2.5])
  await proves(outputDir, { source })
})

test('the rest of a log whose shorter copy is read first is counted against earlier rows too', async () => {
  const { write, adds } = logs()
  write('dump-1.jsonl', lines(upTo(40)))
  write('dump-2.jsonl', lines(upTo(50)))
  await adds(50)
  await adds(0, { scan: true })
})

test('a log is known again after a line that is no JSON, and after an edit that has left a backup', async () => {
  const { write, append, rename, remove, run, adds, at } = logs()
  write('app.log', lines(1, 2))
  await adds(2)
  append('app.log', `panic\n${lines(3)}`)
  rename('app.log', 'app.log.1')
  assert.equal((await run({ rejects: at('.bad') })).rows, 1)
  write('big.log', lines(upTo(100, 10)))
  await run()
  rename('big.log', 'big.log.bak')
  write('big.log', lines(upTo(99, 10), 7))
  assert.equal((await run()).rows, 1)
  for (const name of ['app.log.1', '.bad', 'big.log.bak']) remove(name)
  await adds(0)
})

test('documents that a copy and an unfinished log share come once, and the options for them are remembered', async () => {
  const { write, append, run, adds } = logs({ timeField: 't', records: 'R' })
  const documents = (...numbers) => numbers.map(n => `{"R":[${lines(n).trim()}],"host":"a"}\n`).join('')
  write('app.log', `${documents(1, 2, 3)}{"R":[`)
  write('app.log.1', documents(1, 2))
  assert.equal((await run({ carry: ['host'] })).rows, 3)
  append('app.log', `${lines(4).trim()}]}`)
  await adds(1)
  await assert.rejects(run({ carry: ['name=host'] }), /was started with --carry "host"/)
  write('other.log', '{"status":"idle"}')
  assert.equal((await run()).input.unmatched, 1)
})

test('a document that grows and is rotated, a link and a later copy of a short log repeat nothing', async () => {
  const { write, append, rename, adds, at } = logs()
  const array = count => `[${lines(upTo(count)).trim().replaceAll('\n', ',')}]`
  write('a.json', array(50))
  write('b.log', lines(100))
  symlinkSync('b.log', at('current.log'))
  await adds(51)
  write('a.json', array(51))
  rename('a.json', 'a.json.1')
  append('b.log', lines(upTo(60, 200)))
  cpSync(at('b.log'), at('b-2025.log'))
  await adds(61)
})

for (const options of [{}, { split: true }])
  test(`with ${JSON.stringify(options)}, a rule that a run on an empty folder was given holds for the first rows`, async () => {
    const { write, run, outputDir } = logs({ idField: 'id', typeField: 'k', ...options })
    await run({ dropColumns: ['email'] })
    write('a.log', '{"id":1,"k":"a","email":"secret"}')
    assert.equal((await run()).rows, 1)
    await assertNowhere(/secret/, outputDir)
  })

test('a dump that runs see empty and half written while it is made again adds only its new records', async () => {
  const { write, append, adds } = logs()
  write('dump.jsonl', lines(1, 2, 3, 4))
  await adds(4)
  write('dump.jsonl', '')
  await adds(0)
  for (const [numbers, rows] of [
    [[5, 1], 1],
    [[2, 3], 0],
    [[4, 6], 1],
    [[1], 1],
  ]) {
    append('dump.jsonl', lines(numbers))
    await adds(rows)
  }
})
