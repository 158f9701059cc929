// What a dataset does when later runs bring other columns, types and settings.
import assert from 'node:assert/strict'
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { exportEvents } from '../../dist/index.js'
import { fails, filesIn, memoryLogger, run, tempFile, tempFolder } from '../support/cli.js'
import { dataset } from '../support/events.js'
import { ENVELOPE, eventJson, HOUR, timeId } from '../support/flowcore.js'
import { contentsOf, footerOf, needsPyarrow, parquetFiles, plainly, pyarrow, typesOf } from '../support/read.js'
import { rebuild } from '../support/rebuild.js'

const NOON = Date.UTC(2025, 5, 1, 12)

const oneOff = async (lines, options) =>
  (await exportEvents(tempFile(lines), { outputDir: tempFolder(), ...options }, memoryLogger())).files[0].path

test('late columns are added to the earlier files, under the same names and in one pass', async () => {
  const { add, read, folder, outputDir } = dataset()
  await add({ a: 1 })
  const [first] = parquetFiles(folder)
  const { stderr } = await run([
    tempFile([eventJson('f/e', { a: 3, coupon: 'X', tags: [1], on: '2025-01-01' })]),
    '--resume',
    '-o',
    outputDir,
  ])
  assert.deepEqual(stderr.match(/Rewrote \d+ file/g), ['Rewrote 1 file'])
  assert.equal(parquetFiles(folder)[0], first)
  assert.deepEqual(await read('a::INT, coupon, tags, "on"'), [
    [1, null, null, null],
    [3, 'X', '[1]', '2025-01-01'],
  ])
})

test('pyarrow reads, joins and writes back the files of an evolved dataset', needsPyarrow, async () => {
  const { add, folder } = dataset({ payload: true })
  for (const payload of [
    { a: 1, s: 'x' },
    { a: 1.5, s: 'y' },
    { a: 2, s: 7, late: true },
  ])
    await add(payload)
  const tables = `[pq.read_table(file) for file in ds.dataset(path).files]`
  assert.deepEqual(
    pyarrow(
      folder,
      `[pq.read_table(path).drop(['_exact']).to_pydict(), importlib.import_module('pyarrow').concat_tables(${tables}).num_rows, pq.write_table(pq.read_table(path), path + '.copy')]`,
    ),
    [{ a: [1, 1.5, 2], s: ['x', 'y', '7'], late: [null, null, true] }, 3, null],
  )
})

test('--new-columns forward leaves earlier files alone until it is taken back', async () => {
  const { add, read, folder } = dataset()
  await add({ a: 1 }, { newColumns: 'forward' })
  const [before] = contentsOf(folder)
  const { outputs } = await add({ a: 2, b: 1 })
  assert.deepEqual(contentsOf(folder)[0], before)
  assert.match(outputs[0].query, /union_by_name/)
  await add([], { newColumns: 'all' })
  assert.deepEqual(await read('a::INT, b::INT'), [
    [1, null],
    [2, 1],
  ])
})

test('one odd value puts no quotes round text, and _exact tells what it was', async () => {
  const { add, read, payloads } = dataset()
  await add({ state: 'sent', code: 7 })
  await add({ state: 404, code: 'x' })
  assert.deepEqual(await read('state, code, _exact'), [
    ['404', 'x', '{"state":"404"}'],
    ['sent', '7', '{"code":"7"}'],
  ])
  assert.deepEqual(await payloads(), [
    { state: 'sent', code: 7 },
    { state: 404, code: 'x' },
  ])
})

test('an ordinary file has no _exact, since its footer tells the offset and the nulls', async () => {
  const rows = [
    { at: '2025-06-01T12:00:00+02:00', note: null, maybe: 1 },
    { at: '2025-06-02T12:00:00+02:00', note: 'x' },
  ]
  const path = await oneOff(rows)
  assert.deepEqual(Object.keys(await typesOf(path)), ['at', 'note', 'maybe'])
  assert.deepEqual(
    [footerOf(path).nullKeys, footerOf(path).columns[0].offset, await rebuild(path)],
    [['note'], 120, rows],
  )
})

test('offsets, half surrogate pairs and null against absent come back', async () => {
  const rows = [
    { at: '2025-06-01T12:00:00+02:00', a: null, 'k\ud800': '\udc00' },
    { at: '2025-06-01T12:00:00-03:30', a: 1 },
    {},
  ]
  assert.deepEqual(await rebuild(await oneOff(rows)), rows)
  const torn = await oneOff([eventJson('f/e', { n: 1 }).replace('shop', '\\ud83d')])
  assert.match((await plainly(join(torn, '..'), `_exact ->> 'flowcore'`))[0][0], /"producer":"\\ud83d"/)
})

test('a refused --column-type changes no file, and the next run is fine', async () => {
  const { addLines, add, read, folder, outputDir } = dataset({ partitionBy: 'hour' })
  await addLines(
    Array.from({ length: 40 }, (_, hour) =>
      eventJson('f/e', { n: hour === 30 ? 1.5 : 1, m: 1 }, { at: NOON + hour * HOUR }),
    ),
  )
  const before = contentsOf(folder)
  const args = (payload, type) => [
    tempFile([eventJson('f/e', payload)]),
    '--resume',
    '-o',
    outputDir,
    '--column-type',
    type,
  ]
  await fails(args({ n: 1 }, 'n=BIGINT'), /Column "n" holds "1.5" in the event "[\da-f-]{36}" of .*hour=18/)
  await fails(args({ m: 0.5 }, 'm=INTEGER'), /Column "m" holds "0.5" in the event "[\da-f-]{36}"/)
  assert.deepEqual([contentsOf(folder), filesIn(folder).filter(name => name.endsWith('.tmp'))], [before, []])
  await add([], { columnTypes: { n: 'DOUBLE' } })
  assert.deepEqual(contentsOf(folder), before)
  await add({ n: 2, m: 0.5 })
  assert.deepEqual(await read('sum(n), sum(m)'), [[42.5, 40.5]])
})

test('an error about a value in a file names its line', async () => {
  const input = tempFile([...Array(300_000).fill('{"n":1,"pad":"0123456789"}'), '', '{"n":"x"}'])
  await fails([input, '-o', tempFolder(), '--column-type', 'n=BIGINT'], /holds "x" in line 300002 of ".*input.jsonl"/)
})

test('--on-conflict rescue keeps published and chosen types, and fail refuses', async () => {
  const { add, read, payloads, outputDir } = dataset()
  const first = { n: 1, day: '2025-06-01', chosen: 1 }
  const odd = { n: 'x', day: 7, chosen: 1.5 }
  await add(first, { columnTypes: { chosen: 'INTEGER' } })
  await assert.rejects(
    add({ n: 2.5 }, { onConflict: 'fail' }),
    /Column "n" holds "2.5" in the event ".*BIGINT cannot keep/,
  )
  const { stdout } = await run([
    tempFile([eventJson('f/e', odd), eventJson('f/e', { n: 2 })]),
    '--resume',
    '-o',
    outputDir,
    '--on-conflict',
    'rescue',
  ])
  assert.match(stdout, /Rescued 3 values/)
  assert.equal((await add({ n: 0.5 })).rescued, 1)
  assert.deepEqual(
    await read('typeof(min(n)), typeof(min(day)), typeof(min(chosen)), sum(n)::INT, count(day)::INT, sum(chosen)::INT'),
    [['BIGINT', 'DATE', 'INTEGER', 3, 1, 1]],
  )
  assert.deepEqual(await payloads(), [first, odd, { n: 2 }, { n: 0.5 }])
})

for (const payload of [undefined, true]) {
  test(`an envelope field that is null, absent or of another kind repeats no event${payload ? ' with -p' : ''}`, async () => {
    const { addLines } = dataset({ payload })
    const lines = ['dataCoreId', 'flowType', 'eventType', 'metadata', 'validTime'].flatMap(field =>
      [null, undefined, 5, 1.5e300, true, { a: [1] }, '', '\ud800'].map(value => ({
        ...JSON.parse(eventJson('f/e', { n: 1 })),
        [field]: value,
      })),
    )
    const ids = ['plain', timeId(NOON).toUpperCase(), 'é'.repeat(36)].map(eventId => eventJson('f/e', {}, { eventId }))
    const all = [
      ...lines,
      ...ids,
      eventJson('f/e', {}).replace(
        /"eventId":"(.)/,
        (_, digit) => `"eventId":"\\u00${digit.charCodeAt(0).toString(16)}`,
      ),
    ]
    assert.deepEqual([(await addLines(all)).rows, (await addLines(all)).rows], [44, 0])
    for (const [field, problem] of [
      ['eventId', /Line 1 .* no string as its eventId/],
      ['timeBucket', /Line 1 .* has the timeBucket/],
    ])
      for (const value of [null, 20_250_601_120_000])
        await assert.rejects(addLines([{ ...lines[0], [field]: value }]), problem)
  })
}

test('two lines with one id are an error that names both, and exact repeats are counted', async () => {
  const { addLines, read, outputDir } = dataset()
  const [one, other] = [1, 2].map(n => eventJson('f/e', { n }, { eventId: '' }))
  await assert.rejects(addLines([one, '', other]), /on line 1 of .* and line 3 of .* have the same eventId, ""/)
  assert.match((await run([tempFile([one, one, one]), '--resume', '-o', outputDir])).stdout, /Skipped 2 exact repeats/)
  await assert.rejects(addLines([one, other]), /line 1 of .* and line 2 of/)
  assert.deepEqual(await read('n::INT'), [[1]])
})

test('two lines with one id are found with more events between them than memory holds', async () => {
  const line = (n, eventId, hour) =>
    `{"eventId":"${eventId}","timeBucket":"202506${10 + (hour >> 4)}0${hour % 8}0000","payload":{"n":${n}}}`
  const filler = Array.from({ length: 700_000 }, (_, n) =>
    line(n, `00000000-0000-0000-0000-${String(n).padStart(12, '0')}`, n >> 12),
  )
  const { addLines } = dataset({ fileSizeThreshold: '100KB' })
  await assert.rejects(addLines([line(1, 'x', 0), ...filler, line(2, 'x', 0)]), /line 1 of .* and line 700002 of/)
})

test('a dataset remembers its settings, and refuses a run that contradicts one', async () => {
  const { add, read, types, folder } = dataset()
  await add({ at: 1_735_689_600 }, { unixTimestamps: 'off', payload: true, partitionBy: 'month' })
  await add({ at: 1_735_689_601, created: 1_735_689_602 })
  await assert.rejects(add({}, { unixTimestamps: 'named' }), /started with --unix-timestamps off/)
  await assert.rejects(add({}, { partitionBy: 'day' }), /started with --partition-by month/)
  assert.deepEqual([await types(), await read('count(*)::INT')], [{ at: 'BIGINT', created: 'BIGINT' }, [[2]]])
  assert.ok(parquetFiles(folder).every(path => path.includes('/year=2025/month=06/events_')))
})

test('a file that has been cut stops the dataset, and is named', async () => {
  const { add, folder } = dataset()
  await add({ n: 1 })
  truncateSync(parquetFiles(folder)[0], 100)
  await assert.rejects(add({ n: 2 }), /events_.*\.parquet is damaged: it has 100 bytes/)
})

test('the envelope has typed columns, which -p leaves out', async () => {
  const lines = [
    eventJson('f/e', { _event_time: 1 }, { at: NOON + 61_234 }),
    eventJson('f/other', {}, { eventId: timeId(NOON - HOUR) }),
    { eventId: 7, timeBucket: 'soon', flowType: 5, payload: {} },
    { bare: true },
  ]
  const path = await oneOff(lines)
  assert.deepEqual(await typesOf(path), { ...ENVELOPE, _event_time_2: 'BIGINT', bare: 'BOOLEAN' })
  assert.deepEqual(await plainly(join(path, '..'), '_event_time::VARCHAR, _flow_type, _event_type'), [
    ['2025-06-01 12:00:00+00', 'f', 'other'],
    ['2025-06-01 12:01:01.234+00', 'f', 'e'],
    [null, null, null],
    [null, null, null],
  ])
  assert.deepEqual(Object.keys(await typesOf(await oneOff(lines, { payload: true }))), ['_event_time', 'bare'])
})

test('a one-off export comes in numbered parts of the given size, which replace those of an earlier one', async () => {
  const outputDir = tempFolder()
  const input = tempFile(Array.from({ length: 20_000 }, (_, n) => eventJson('f/e', { n })))
  const write = async fileSizeThreshold => {
    await exportEvents(input, { outputDir, filename: 'shop', fileSizeThreshold, overwrite: true }, memoryLogger())
    assert.deepEqual(await plainly(outputDir, 'count(*)::INT, count(DISTINCT n)::INT'), [[20_000, 20_000]])
    return filesIn(outputDir)
  }
  assert.deepEqual(await write(), ['shop.parquet'])
  const parts = await write('60KB')
  assert.deepEqual([parts[0], parts.length > 4], ['shop.part-00001.parquet', true])
  for (const name of parts.slice(0, -1))
    assert.ok(Math.abs(statSync(join(outputDir, name)).size / 61_440 - 1) < 0.31, name)
  assert.deepEqual(
    (await Promise.all(parquetFiles(outputDir).map(rebuild))).flat(),
    Array.from({ length: 20_000 }, (_, n) => ({ n })),
  )
  assert.ok((await write('200KB')).length < parts.length)
  assert.deepEqual(await write('1GB'), ['shop.parquet'])
})

test('-o with a name that ends in .parquet writes that file', async () => {
  const cwd = tempFolder()
  writeFileSync(join(cwd, 'out.parquet'), 'earlier')
  for (const out of ['out.parquet', 'deep/er/out.parquet'])
    assert.equal((await run([tempFile([{ a: 1 }]), '-o', out, '--overwrite'], { cwd })).code, 0)
  assert.deepEqual(filesIn(cwd), ['deep/er/out.parquet', 'out.parquet'])
  assert.equal(readFileSync(join(cwd, 'out.parquet'), 'latin1').slice(0, 4), 'PAR1')
})

for (const options of [{}, { format: 'delta' }])
  test(`a column that widens to text gives each earlier value as it came, with ${JSON.stringify(options)}`, async () => {
    const { add, folder, outputDir } = dataset({ nested: 'struct', ...options })
    const at = '2024-03-04T10:00:00'
    const usual = [
      [`${at}.000Z`, '1.10'],
      [`${at}.120Z`, '2.00'],
      [`${at}.123Z`, '0.125'],
    ]
    const others = [
      ['2024-03-04 10:00Z', '1e3'],
      [`${at}-00:00`, '7'],
      [`${at}Z`, '0.00001'],
      [`${at}.000000000Z`, '1.500'],
    ]
    const last = [['', '"x"']]
    const payloads = rows => rows.map(([time, p]) => `{"t":"${time}","p":${p},"o":[{"t":"${time}","p":${p}}]}`)
    await add(payloads(usual))
    assert.ok(footerOf(parquetFiles(folder)[0]).columns.every(({ name }) => name !== '_exact'))
    await add(payloads(others))
    await run(['compact', outputDir])
    await add(payloads(last))
    const cells = await run(['cat', folder])
    for (const payload of payloads([...usual, ...others])) assert.ok(cells.stdout.includes(payload), payload)
    if (options.format) return
    assert.deepEqual(
      (await plainly(folder, 't, p, o[1].t, o[1].p')).sort(),
      [...usual, ...others, ['', 'x']].map(row => [...row, ...row]).sort(),
    )
  })
