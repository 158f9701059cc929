// --time-field, --id-field and --type-field
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'

import { EventError, ExportParquetService } from '../../dist/index.js'
import { fails, filesIn, memoryLogger, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { oneIn } from '../support/effort.js'
import { dataset, exported } from '../support/events.js'
import { column, plainly, quote } from '../support/read.js'

const TRAIL = [
  { eventID: 'a', eventName: 'Put', eventTime: '2025-06-01T23:59:59Z' },
  { eventID: 'b', eventName: 'Get', eventTime: '2025-06-02T01:30:00+02:00' },
  { eventID: 'c', eventName: 'Put', eventTime: '2025-06-02T00:00:00.123456789Z' },
]
const FIELDS = ['--time-field', 'eventTime', '--id-field', 'eventID', '--type-field', 'eventName']
const data = folder =>
  filesIn(folder)
    .filter(name => name.endsWith('.parquet'))
    .map(name => name.replace(/_\d{4}.*/, ''))

test('a document of records is split, partitioned and resumed, and later runs need no fields', async () => {
  const out = tempFolder()
  const run = (records, ...flags) =>
    succeeds([tempFile(JSON.stringify({ Records: records }, null, 1)), '-o', out, '--split', '--resume', ...flags])
  assert.equal((await run(TRAIL, '--records', 'Records', '--partition-by', 'day', ...FIELDS)).rows, 3)
  assert.deepEqual(data(out), [
    'Get/year=2025/month=06/day=01/Get',
    'Put/year=2025/month=06/day=01/Put',
    'Put/year=2025/month=06/day=02/Put',
  ])
  assert.equal((await run(TRAIL)).rows, 0)
  assert.equal((await run([...TRAIL, { ...TRAIL[0], eventID: 'd' }])).rows, 1)
  assert.deepEqual(await plainly(join(out, 'Put'), `flowcore ->> 'eventId', _event_time::VARCHAR, _event_type`), [
    ['a', '2025-06-01 23:59:59+00', 'Put'],
    ['c', '2025-06-02 00:00:00.123456+00', 'Put'],
    ['d', '2025-06-01 23:59:59+00', 'Put'],
  ])
})

test('-s, -e and -m go by the time field, to the millisecond', async () => {
  const ids = async options =>
    column(`SELECT eventID FROM ${quote((await exported(TRAIL, { timeField: 'eventTime', ...options })).path)}`)
  assert.deepEqual(await ids({ start: '2025-06-01T23:45Z' }), ['a', 'c'])
  assert.deepEqual(await ids({ end: '2025-06-01' }), ['a', 'b'])
  assert.deepEqual(await ids({ start: '2025-06-01T23:45Z', max: 1 }), ['a'])
})

test('a time may be nested, a Unix time, a string of digits or another spelling', async () => {
  const times = [
    1748822399,
    1748822399000,
    '1748822399000000999',
    '1748822399.0000004',
    'Sun, 01 Jun 2025 23:59:59 GMT',
    '2025-06-01 23:59:59',
  ]
  const lines = [...times.map(at => ({ meta: { at } })), { 'meta.at': times[0] }]
  const { path } = await exported(lines, { timeField: 'meta.at' })
  assert.deepEqual(
    await column(`SELECT _event_time::VARCHAR FROM ${quote(path)}`),
    lines.map(() => '2025-06-01 23:59:59+00'),
  )
})

for (const fields of oneIn(2, [{ typeField: 'kind' }, { timeField: 'at' }, { timeField: 'at', payload: true }])) {
  test(`with ${Object.keys(fields)} and no id, equal records of standard input are counted`, async () => {
    const { outputDir, read } = dataset()
    const flags = Object.entries(fields).map(([key, value]) =>
      value === true ? `--${key}` : `--${key.replace('F', '-f')}=${value}`,
    )
    const addLines = lines =>
      succeeds(['-', '-o', outputDir, '--resume', ...flags], {
        input: lines.map(line => JSON.stringify(line)).join('\n'),
      })
    const [a, b] = ['a', 'b'].map(kind => ({ at: '2025-06-01T12:00:00Z', kind }))
    const added = []
    for (const lines of [[a, a, b], [a, a, b], [b, a, a, a, b], [a]]) added.push((await addLines(lines)).rows)
    assert.deepEqual(added, [3, 0, 2, 0])
    assert.deepEqual((await read('kind')).flat(), [...'aaabb'])
  })
}

test('a record that looks like an event is a payload too', async () => {
  const { path } = await exported([{ eventId: 1, timeBucket: 2, payload: 3 }], { idField: 'eventId' })
  assert.deepEqual(await column(`SELECT concat(payload, flowcore ->> 'eventId', _event_time) FROM ${quote(path)}`), [
    '31',
  ])
})

test('a missing field, an unclear time and a changed field are refused', async () => {
  const out = tempFolder()
  const file = (...more) => tempFile([TRAIL[0], '', ...more])
  await fails([file({ eventID: 'x' }), '-o', out, ...FIELDS], /Line 3 of .* has nothing at --time-field "eventTime"/)
  await fails([file({ eventTime: '03/04/2024' }), '-o', out, ...FIELDS], /Line 3 .* "03\/04\/2024" at --time-field/)
  await fails(
    [file({ ...TRAIL[0], more: 1 }), '-o', out, '--resume', ...FIELDS],
    /line 1 .* line 3 .* same eventId, "a"/,
  )
  await fails([file(), '-o', out, '--split', '--id-field', 'eventID'], /--split needs a --type-field/, { code: 2 })
  await fails([file(), '-o', out, '-s', '1d', '--id-field', 'eventID'], /need a --time-field/, { code: 2 })
  await fails([file(), '-o', out, '--resume'], /bare payload.*--time-field/)
  await succeeds([file(), '-o', out, '--resume', ...FIELDS])
  await fails([file(), '-o', out, '--resume', '--time-field', 'eventTime'], /started with --id-field "eventID"/)
})

test('the service takes fields, and refuses a record without one alone', async () => {
  const out = tempFolder()
  for (const expected of [3, 0]) {
    const service = new ExportParquetService(memoryLogger(), 'trail', out, { timeField: 'eventTime', resume: true })
    await assert.rejects(service.process({ eventID: 'x' }), EventError)
    for (const record of [TRAIL[0], TRAIL[0], TRAIL[1]]) await service.process(record)
    await service.done()
    assert.equal(service.result.rows, expected)
  }
})
