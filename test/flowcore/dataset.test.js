import assert from 'node:assert/strict'
import { cpSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { exportEvents } from '../../dist/index.js'
import { fails, filesIn, loseState, memoryLogger, seeded, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { ENVELOPE, eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { PLACES, s3 } from '../support/places.js'
import { column, needsPyarrow, pyarrow, quote, sql, typesOf } from '../support/read.js'

const YEAR = 365 * 24 * HOUR
const glob = folder => quote(`${folder}/**/*.parquet`)
const numbers = folder => column(`SELECT n::INTEGER FROM ${glob(folder)} ORDER BY n`)
const dataFiles = folder => filesIn(folder).filter(name => name.endsWith('.parquet'))
const resume = (flowcore, place, ...flags) =>
  succeeds([flowcore.url(), '--no-live', '--resume', '-o', place.url ?? place, ...flags], {
    env: { ...flowcore.env, ...place.env },
  })

/** Adds each JSON value of a key to a new dataset in a run of its own. */
async function oneByOne(key, values, options) {
  const outputDir = tempFolder()
  for (const value of values)
    await exportEvents(
      tempFile([eventJson('f/e', `{"${key}":${value}}`)]),
      { outputDir, resume: true, ...options },
      memoryLogger(),
    )
  return outputDir
}

for (const [name, open] of Object.entries(PLACES)) {
  for (const flags of [[], ['-p'], ['--partition-by', 'hour'], ['--split']]) {
    test(`back-dated events arrive once on ${name} ${flags.join(' ')}`, async () => {
      const [flowcore, place, now] = [await Flowcore.start(), await open(), Date.now()]
      const rows = async (...more) => (await resume(flowcore, place, ...flags, ...more)).rows
      flowcore.add('f/a', { n: 0 }, now - YEAR)
      flowcore.add('f/a', { n: 1 }, now - 2 * HOUR)
      flowcore.add('f/b', { n: 2 }, now)
      assert.deepEqual([await rows(), await rows()], [3, 0])
      flowcore.add('f/a', { n: 3 }, now - 2 * HOUR)
      // new for this event type only
      flowcore.add('f/b', { n: 4 }, now - YEAR)
      assert.equal(await rows(), 2)
      flowcore.add('f/a', { n: 5 }, now - YEAR, now - 2 * YEAR)
      assert.deepEqual([await rows('--scan'), await rows('--scan')], [1, 0])
      assert.deepEqual(await numbers(await place.local()), [0, 1, 2, 3, 4, 5])
      assert.deepEqual(await place.staged(), [])
    })
  }
}

test('a resumed run reads only the buckets within the lookback, and those once after it', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (const hours of [1000, 100, 2]) flowcore.add('f/a', { n: hours }, Date.now() - hours * HOUR)
  const reads = async (...flags) => {
    flowcore.requests = []
    await resume(flowcore, out, ...flags)
    return flowcore.eventRequests().length
  }
  assert.deepEqual(
    [await reads(), await reads(), await reads('--lookback', '0'), await reads('--lookback', '200h')],
    [3, 1, 0, 2],
  )
})

for (const flags of [[], ['--split']])
  test(`an event type that --exclude has left out comes in only with --scan ${flags}`, async () => {
    const [flowcore, out] = [await Flowcore.start(), tempFolder()]
    for (const type of ['f/a', 'f/secret']) flowcore.add(type, { n: 1 }, Date.UTC(2025, 0, 1))
    assert.equal((await resume(flowcore, out, ...flags, '--exclude', 'secret')).rows, 1)
    await fails([flowcore.url(), '--once', '-o', out, ...flags], /leaves out "secret"/, { ...flowcore, code: 2 })
    assert.equal((await resume(flowcore, out, ...flags, '--scan')).rows, 1)
    assert.equal((await resume(flowcore, out, ...flags)).rows, 0)
    assert.equal((await resume(flowcore, out, ...flags, '--exclude', 'later*')).rows, 0)
    flowcore.add('f/a', { n: 2 }, Date.UTC(2025, 0, 2))
    assert.equal((await resume(flowcore, out, ...flags, '--exclude', 'later*')).rows, 1)
    loseState(out)
    await fails([flowcore.url(), '--once', '-o', out, ...flags], /leaves out "later\*"/, { ...flowcore, code: 2 })
  })

test('another time range or --max continues a dataset, and another stream or layout is refused', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (let n = 0; n < 9; n++) flowcore.add('f/a', { n }, Date.UTC(2025, 0, 1) + n * 20 * 60_000)
  assert.equal((await resume(flowcore, out, '-s', '2025-01-01T01:10', '-e', '2025-01-01T02:10')).rows, 3)
  assert.equal((await resume(flowcore, out, '-m', 2)).rows, 2)
  assert.equal((await resume(flowcore, out)).rows, 4)
  assert.deepEqual(await numbers(out), [0, 1, 2, 3, 4, 5, 6, 7, 8])
  const common = ['--no-live', '--resume', '-o', out]
  await fails([flowcore.url('f/*'), ...common], /holds events from another stream/, flowcore)
  await fails([flowcore.url(), ...common, '-i'], /started without -i/, flowcore)
  await fails([flowcore.url(), ...common, '-p'], /started without -p/, flowcore)
  await fails([flowcore.url(), ...common, '--partition-by', 'day'], /started without --partition-by/, flowcore)
})

const WIDENINGS = [
  ['n', ['1', '1.5'], 'DOUBLE', ['1.0', '1.5']],
  [
    'n',
    ['1', '18446744073709551615', '1'.repeat(40), '"x"'],
    'VARCHAR',
    ['1', '18446744073709551615', '1'.repeat(40), 'x'],
  ],
  ['n', ['9007199254740993', '0.5'], 'JSON'],
  ['n', ['2', '0.1', '1e300', 'true'], 'JSON', ['2', '0.1', '1e300', 'true']],
  ['at', ['1735689600', '1735689600123'], 'BIGINT'],
  ['at', ['-1735689600123', '{}'], 'JSON'],
  [
    't',
    ['"2025-06-01"', '"2025-06-01T12:00:00.5"', '"soon"'],
    'VARCHAR',
    ['2025-06-01', '2025-06-01T12:00:00.5', 'soon'],
  ],
  [
    't',
    ['"0099-06-01T12:00:00.000001+02:00"', '"2025-06-01T10:00:00Z"', '7'],
    'VARCHAR',
    ['0099-06-01T12:00:00.000001+02:00', '2025-06-01T10:00:00Z', '7'],
  ],
  ['v', ['"7"', '7', '{}', '[]'], 'VARCHAR', ['7', '7', '{}', '[]']],
  ['v', ['true', '"true"'], 'VARCHAR', ['true', 'true']],
  ['v', ['{}', '"a"', '"b"'], 'JSON'],
  ['n', ['9223372036854775808', '1.5', 'true'], 'JSON'],
]

for (const [key, values, type, expected = values] of WIDENINGS) {
  test(`${values} in successive files widen to ${type}`, async () => {
    const out = await oneByOne(key, values)
    for (const file of dataFiles(out)) assert.equal((await typesOf(join(out, file)))[key], type)
    assert.deepEqual(await column(`SELECT "${key}"::VARCHAR FROM ${glob(out)}`), expected)
  })
}

test('pyarrow reads a widened, partitioned dataset', needsPyarrow, async () => {
  const out = await oneByOne('day', ['1', '1.5'], { partitionBy: 'day' })
  assert.deepEqual(
    pyarrow(join(out, 'events'), `ds.dataset(path, partitioning='hive').to_table(['day_2', 'day']).to_pydict()`),
    { day_2: [1, 1.5], day: [1, 1] },
  )
})

test('a column of nulls waits for its type, and alternating shapes share files', async () => {
  const out = await oneByOne('v', ['null', '5'])
  assert.deepEqual(await Promise.all(dataFiles(out).map(file => typesOf(join(out, file)))), [
    { ...ENVELOPE, v: 'BIGINT' },
    { ...ENVELOPE, v: 'BIGINT' },
  ])
  const { files, outputs } = await succeeds([
    tempFile([0, 1, 2, 3].map(n => eventJson('f/e', n % 2 ? { a: n } : { b: 'x' }))),
    '--resume',
    '-o',
    out,
  ])
  assert.deepEqual(await Promise.all(files.map(({ path }) => typesOf(path))), [
    { ...ENVELOPE, v: 'BIGINT', b: 'VARCHAR', a: 'BIGINT' },
  ])
  assert.equal((await sql(outputs[0].query)).length, 6)
})

test('--column-type rewrites earlier files and stays in force', async () => {
  const out = await oneByOne('v', ['"7"', '8'])
  const add = (value, ...flags) => [tempFile([eventJson('f/e', { v: value })]), '--resume', '-o', out, ...flags]
  await succeeds(add(9, '--column-type', 'v=INTEGER'))
  await fails(add(9.5), /Column "v" holds "9.5"/)
  assert.deepEqual(await column(`SELECT v FROM ${glob(out)}`), [7, 8, 9])
})

for (const [size, month] of [
  ['small', 'x'],
  ['large', 'x'.repeat(300)],
]) {
  test(`partitions hold their buckets in order and once, whatever the order of a ${size} input`, async () => {
    const [out, random] = [tempFolder(), seeded(3)]
    const lines = Array.from({ length: 60_000 }, (_, n) =>
      eventJson('f/e', { n, month }, { at: Date.UTC(2024, 11, 31) + Math.floor(random() * 450) * HOUR }),
    )
    const args = [tempFile(lines), '--partition-by', 'hour', '-o', out, '-f', 'shop']
    const { files } = await succeeds(args)
    assert.equal((await succeeds(args)).rows, 0)
    assert.equal(files.length, 450)
    assert.match(dataFiles(out)[0], /^shop\/year=2024\/month=12\/day=31\/hour=00\/shop_.*Z\.parquet$/)
    assert.deepEqual(Object.keys(await typesOf(files[0].path)), [...Object.keys(ENVELOPE), 'n', 'month_2'])
    assert.deepEqual(
      await sql(`
    SELECT count(*) AS rows, bool_and(n > before) AS ordered, bool_and((flowcore ->> 'timeBucket') = concat(year, month, day, hour, '0000')) AS placed
    FROM (SELECT *, lag(n) OVER (PARTITION BY filename ORDER BY file_row_number) AS before
      FROM read_parquet(${glob(out)}, filename = true, file_row_number = true, hive_types_autocast = false))`),
      [{ rows: '60000', ordered: true, placed: true }],
    )
    rmSync(files[40].path)
    assert.equal((await succeeds(args)).rows, 0)
    assert.equal((await succeeds([...args, '--scan'])).rows, files[40].rows)
  })
}

test('keys named like the columns that DuckDB adds to a file repeat no event', async () => {
  const out = tempFolder()
  const lines = [0, 1, 2, 3].map(n =>
    eventJson('f/e', { n, file_index: 0, file_row_number: -n, filename: 'x' }, { at: Date.UTC(2024, 0, 1 + (n >> 1)) }),
  )
  const args = [tempFile(lines), '--partition-by', 'day', '-o', out]
  assert.deepEqual([(await succeeds(args)).rows, (await succeeds(args)).rows], [4, 0])
  assert.deepEqual(await column(`SELECT n::INTEGER FROM ${glob(out)}`), [0, 1, 2, 3])
})

test('files roll near the size threshold', async () => {
  const input = tempFile(Array.from({ length: 40_000 }, (_, n) => eventJson('f/e', { n })))
  const { files, rows } = await succeeds([input, '--resume', '--file-size-threshold', '100KB', '-o', tempFolder()])
  assert.equal(rows, 40_000)
  for (const { bytes } of files.slice(1, -1)) assert.ok(bytes > 70_000 && bytes < 140_000, `${bytes} bytes`)
  assert.ok(files.length > 4)
})

test('shards share out the event types', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (let n = 0; n < 12; n++) flowcore.add(`f/type${n}`, { n })
  const results = await Promise.all(['0/2', '1/2'].map(shard => resume(flowcore, out, '--split', '--shard', shard)))
  assert.ok(results.every(({ rows }) => rows > 0 && rows < 12))
  assert.deepEqual(
    await numbers(out),
    Array.from({ length: 12 }, (_, n) => n),
  )
})

for (const flags of [[], ['-p']]) {
  test(`damaged state is refused, and then rebuilt from the files of a moved dataset ${flags}`, async () => {
    const [flowcore, first, out] = [await Flowcore.start(), tempFolder(), join(tempFolder(), 'moved [1]*')]
    flowcore.add('f/a', { n: 1 })
    await resume(flowcore, first, ...flags)
    cpSync(first, out, { recursive: true })
    const state = join(out, 'events/_export')
    const records = () =>
      readdirSync(state)
        .filter(name => name.endsWith('.json'))
        .map(name => join(state, name))
    flowcore.add('f/a', { n: 2.25 })
    for (const content of ['{"format":1,', '{}']) {
      writeFileSync(records().at(-1), content)
      await fails(
        [flowcore.url(), '--no-live', '--resume', '-o', out, ...flags],
        /state in .* is damaged.*Delete the numbered/,
        flowcore,
      )
    }
    records().forEach(path => rmSync(path))
    assert.equal((await resume(flowcore, out, ...flags)).rows, 1)
    cpSync(out, `${first}/back`, { recursive: true })
    assert.deepEqual(await column(`SELECT n FROM ${glob(`${first}/back`)}`), [1, 2.25])
  })
}

test('a file that the user removed is not written again', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  flowcore.add('f/a', { n: 1 })
  rmSync((await resume(flowcore, out)).files[0].path)
  assert.equal((await resume(flowcore, out, '--scan')).rows, 0)
})

test('a full disk, wrong keys and a missing bucket lose nothing, and are found before the source is read', async () => {
  const [flowcore, place, out, random] = [await Flowcore.start(), await s3(), tempFolder(), seeded(1)]
  const to = url => [flowcore.url(), '--no-live', '--resume', '-o', url]
  for (let n = 0; n < 2000; n++) flowcore.add('f/a', { n, noise: random() })
  const env = { ...flowcore.env, ...place.env }
  await fails(to(place.url), /no valid keys.*AWS_ACCESS_KEY_ID/, { env: { ...env, AWS_SECRET_ACCESS_KEY: 'wrong' } })
  await fails(to('s3://no-such-bucket/x'), /bucket .* does not exist/, { env })
  await fails([...to(place.url), '--s3-endpoint', '127.0.0.1:9'], /Cannot reach S3/, { env })
  assert.deepEqual(flowcore.requests, [])
  await fails(to(out), /Free some space/, { env, maxFileKb: 20 })
  assert.equal((await resume(flowcore, out)).rows, 2000)
})
