import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { appendFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import {
  assertFailed,
  BIN,
  fails,
  filesIn,
  MEASURED_NODE,
  peakMb,
  ROOT,
  run,
  start,
  succeeds,
  tempFile,
  tempFolder,
  until,
} from '../support/cli.js'
import { onlyLong } from '../support/effort.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { column, metadataOf, quote, rowsOf, secondReader } from '../support/read.js'

const EXAMPLE = join(ROOT, 'examples/orders.jsonl')
const clean = readFileSync(EXAMPLE, 'utf8')
const noise = count => Array.from({ length: count }, () => `{"r":"${randomBytes(300).toString('base64')}"}\n`).join('')

test('other scripts survive, also gzipped, in a path with a quote', async () => {
  const out = join(tempFolder(), "it's [1]")
  const { files } = await succeeds([tempFile(gzipSync(clean), 'a.jsonl.gz'), '--outputDir', out, '-f', "o'rders"])
  assert.equal(files[0].path, join(out, "o'rders.parquet"))
  assert.deepEqual((await secondReader(files[0].path)).map(({ city }) => city).filter(Boolean), [
    'Tromsø',
    'Tórshavn',
    '東京',
    'Αθήνα',
  ])
})

const big = Array(20_000).fill(eventJson('a/b', { n: 1 }))
const BAD = {
  'a malformed line': [
    ['{"a":1}', '', '{"a":}'],
    /Line 3 of .* is not valid JSON: it cannot go on with "}", at character 6/,
  ],
  'a malformed line far in': [[...big, '{"a":1} x', ...big], /Line 20001 of /],
  'a cut last line': [`${big[0]}\n{"a":[1,`, /Line 2 of .* ends too early, at character 9\. Correct/],
  'Latin-1': [Buffer.from('{"a":1}\n{"a":"æ"}\n', 'latin1'), /Line 2 of .* is not UTF-8/],
  'a line past 64 MiB': [
    ['{"a":1}', `{"a":"${'x'.repeat(65 << 20)}"}`],
    /Line 2 of .* longer than the limit of 64 MiB/,
  ],
}

for (const [name, [content, message]] of Object.entries(BAD)) {
  test(`${name} is an error, and gives no file`, async () => {
    const out = tempFolder()
    await fails([tempFile(content), '-o', out], message)
    await fails([tempFile(content), '-o', out, '-m', 1e6], message)
    assert.deepEqual(filesIn(out), [])
  })
}

test('a line just under the limit is exported', async () => {
  const {
    files: [{ path }],
  } = await succeeds([tempFile(['{"a":"y"}', ...Array(3).fill(`{"a":"${'x'.repeat(63 << 20)}"}`)]), '-o', tempFolder()])
  assert.deepEqual(await column(`SELECT strlen(a)::INTEGER FROM ${quote(path)}`), [1, 63 << 20, 63 << 20, 63 << 20])
})

test('a cut gzip file is an error', () =>
  fails([tempFile(gzipSync(clean).subarray(0, 300), 'a.gz'), '-o', tempFolder()], /not a whole gzip file/))

test('flags that need the envelope refuse bare payloads', async () => {
  for (const flags of [['-s', '1y'], ['-e', 'now'], ['--split'], ['--resume'], ['--partition-by', 'day']]) {
    await fails([tempFile([big[0], '{"a":1}']), '-o', tempFolder(), ...flags], /Line 2 of .* bare payload/)
  }
})

test('-s, -e, -m and -p apply to a file', async () => {
  const noon = Date.UTC(2025, 5, 1, 12)
  const input = tempFile([0, 0.5, 1, 12, 36].map(hours => eventJson('a/b', { hours }, { at: noon + hours * HOUR })))
  const rows = async (...flags) => rowsOf((await succeeds([input, '-p', '-o', tempFolder(), ...flags])).files[0].path)
  assert.deepEqual(await rows('-s', '2025-06-01T14:30+02', '-e', '2025-06-02'), [
    { hours: 0.5 },
    { hours: 1 },
    { hours: 12 },
  ])
  assert.deepEqual(await rows('-e', '2025-06-01T13:00', '-m', 5), [{ hours: 0 }, { hours: 0.5 }])
  assert.deepEqual(await rows('-m', 1), [{ hours: '0' }])
})

test('--compression picks the codec, and zstd is the default', async () => {
  for (const [flags, codec] of [
    [[], 'ZSTD'],
    ...['snappy', 'gzip'].map(name => [['--compression', name], name.toUpperCase()]),
    [['--compression', 'none'], 'UNCOMPRESSED'],
  ]) {
    const {
      files: [{ path }],
    } = await succeeds([EXAMPLE, '-o', tempFolder(), ...flags])
    assert.equal(metadataOf(path).row_groups[0].columns[0].meta_data.codec, codec)
  }
})

test('the summary gives the file, and each type with its reason', async () => {
  const { stdout } = await run([tempFile([{ a: 1, 'b\n': 'x' }, { a: 'x' }]), '-o', tempFolder()])
  assert.match(stdout, /^Wrote .*events_\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{3}Z\.parquet: 2 rows, .*B\n/)
  assert.match(stdout, /a +VARCHAR +a mix of numbers and strings\n +b\\u000a +VARCHAR +strings/)
})

test('a full disk and SIGINT leave an earlier file intact and nothing else', async () => {
  const [out, TMPDIR] = [tempFolder(), tempFolder()]
  const args = ['-', '-o', out, '-f', 'kept', '--overwrite']
  writeFileSync(join(out, 'kept.parquet'), 'earlier')
  await fails(args, /Cannot hold events.*Free some space/, { input: noise(30_000), maxFileKb: 1000, env: { TMPDIR } })
  await fails(args, /Cannot write.*Free some space/, { input: noise(60_000), maxFileKb: 8000, env: { TMPDIR } })

  const running = start(args, { input: null, env: { TMPDIR } })
  running.child.stdin.write(noise(20_000))
  await until(() => filesIn(TMPDIR).length > 0, 'spooled events')
  assertFailed(await running.stop('SIGINT'), /Interrupted/, 130)
  assert.deepEqual([filesIn(out), readdirSync(TMPDIR)], [['kept.parquet'], []])
  assert.equal(readFileSync(join(out, 'kept.parquet'), 'utf8'), 'earlier')
})

test('the next run clears the temporary folder of a killed one', async () => {
  const env = { TMPDIR: tempFolder() }
  const running = start(['-', '-o', tempFolder()], { input: null, env })
  await until(() => readdirSync(env.TMPDIR).length > 0, 'a temporary folder')
  await running.stop('SIGKILL')
  await succeeds([EXAMPLE, '-o', tempFolder()], { env })
  assert.deepEqual(readdirSync(env.TMPDIR), [])
})

test('sparse columns take memory by the row group, not by the input', async () => {
  const input = tempFile(Array.from({ length: 1_500_000 }, (_, n) => `{"k${n % 80}":"v${n % 1000}"}`))
  const { files, stderr } = await succeeds([input, '-o', tempFolder()], { program: [...MEASURED_NODE, BIN] })
  assert.deepEqual(await column(`SELECT count(k79)::INTEGER FROM ${quote(files[0].path)}`), [18_750])
  assert.ok(peakMb(stderr) < 500, stderr)
})

test('a dataset of very wide rows is widened in under 512 MB', onlyLong, async () => {
  const out = tempFolder()
  const add = lines => succeeds([tempFile(lines), '--resume', '-o', out], { program: [...MEASURED_NODE, BIN] })
  await add(Array.from({ length: 400 }, (_, n) => eventJson('a/b', { n, body: `${n} `.repeat(300_000) })))
  const { stderr } = await add([eventJson('a/b', { n: 'x', late: 1 })])
  assert.ok(peakMb(stderr) < 512, stderr)
  assert.deepEqual(await column(`SELECT count(_exact)::INTEGER FROM ${quote(`${out}/events/*.parquet`)}`), [400])
})

test('600 MB of events that do not compress take under 384 MB', onlyLong, async () => {
  const [input, part] = [tempFile(''), noise(20_000)]
  for (let bytes = 0; bytes < 6e8; bytes += part.length) appendFileSync(input, part)
  const { stderr } = await succeeds([input, '-o', tempFolder()], { program: [...MEASURED_NODE, BIN] })
  assert.ok(peakMb(stderr) < 384, stderr)
})
