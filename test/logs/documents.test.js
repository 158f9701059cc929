// --carry, the manifests of a DynamoDB export, and nested columns that keep their type
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import { exportEvents } from '../../dist/index.js'
import { BIN, MEASURED_NODE, peakMb, run, tempFile, tempFolder } from '../support/cli.js'
import { exported } from '../support/events.js'
import { logs, upTo } from '../support/logs.js'
import { linesOf, proves } from '../support/proof.js'
import { parquetFiles, rowsOf } from '../support/read.js'

const records = 'resourceLogs[].scopeLogs[].logRecords'
const TELEMETRY = {
  resourceLogs: [
    { resource: { service: 'a' }, scopeLogs: [{ logRecords: [{ n: 1 }, {}], scope: { name: 's' } }] },
    { scopeLogs: [{ logRecords: [{ n: 2 }] }], resource: { service: 'b' } },
  ],
  sender: 'x',
}

test('fields before and after the records are copied into each', async () => {
  const carry = ['resource', 'scope=resourceLogs[].scopeLogs[].scope.name']
  const { path, input } = await exported(JSON.stringify(TELEMETRY, null, 1), { records, carry })
  assert.deepEqual(await rowsOf(path), [
    { n: '1', scope: 's', resource: '{"service":"a"}' },
    { n: null, scope: 's', resource: '{"service":"a"}' },
    { n: '2', scope: null, resource: '{"service":"b"}' },
  ])
  assert.deepEqual(input.otherKeys, ['scope', 'sender'])
})

test('they reach the records of a document that fills several blocks', async () => {
  const pages = upTo(5).map(page => ({ items: upTo(100).map(n => ({ n, pad: 'x'.repeat(12_000) })), page }))
  const { path } = await exported(JSON.stringify({ pages }), { records: 'pages[].items', carry: ['page'] })
  assert.equal((await rowsOf(path)).filter(({ page }, index) => Number(page) === Math.floor(index / 100)).length, 500)
})

test('a field that cannot be carried is an error, and the summary names those left behind', async () => {
  const source = tempFile('{"id":7,"items":[{"id":1}]}')
  for (const [options, pattern] of [
    [{ carry: ['id'] }, /needs that option/],
    [{ records: 'items', carry: ['id'] }, /has a record with "id" already.*"outer_id=id"/],
    [{ records: 'items', carry: ['absent'] }, /No document has anything at --carry "absent"/],
    [{ records: 'items', carry: ['who=id'], dropColumns: ['id'] }, /would export a ruled field as "who"/],
    [{ records: 'items', carry: ['items'] }, /takes one field/],
  ])
    await assert.rejects(exportEvents(source, { outputDir: tempFolder(), ...options }), pattern)
  const { stdout } = await run([source, '-o', tempFolder(), '--records', 'items', '--dialect', 'mongo'])
  assert.match(stdout, /--dialect mongo has unwrapped nothing[^]*Left behind "id"/)
})

test("a DynamoDB export's manifests find its data and check its count", async t => {
  const { write, remove, at, outputDir } = logs()
  const items = count =>
    gzipSync(
      upTo(count)
        .map(n => `{"Item":{"n":{"N":"${n}"}}}\n`)
        .join(''),
    )
  const exporting = (place = 'AWSDynamoDB/01') =>
    exportEvents(at(place), { outputDir, filename: 'd', dialect: 'dynamodb', overwrite: true })
  write('AWSDynamoDB/01/manifest-summary.json', '{"itemCount":3}')
  write('AWSDynamoDB/01/manifest-summary.md5', 'abc')
  write('AWSDynamoDB/01/_started', '')
  write(
    'AWSDynamoDB/01/manifest-files.json',
    '{"itemCount":2,"dataFileS3Key":"p/data/a.json.gz"}\n{"itemCount":1,"dataFileS3Key":"p/data/b.json.gz"}\n',
  )
  write('AWSDynamoDB/01/data/a.json.gz', items(2))
  write('AWSDynamoDB/data/b.json.gz', items(1))
  for (const place of ['AWSDynamoDB', 'AWSDynamoDB/01', 'AWSDynamoDB/01/manifest-summary.json']) {
    assert.equal((await exporting(place)).rows, 3)
    await proves(outputDir, { source: at(place) })
  }
  const options = { outputDir: tempFolder(), dialect: 'dynamodb', typeField: 'n', resume: true }
  const feed = async more => (await exportEvents(at('AWSDynamoDB/01'), { ...options, ...more })).rows
  assert.deepEqual([await feed({ max: 1 }), await feed()], [1, 2])
  const { mock } = t.mock.method(fs, 'openSync')
  syncBuiltinESMExports()
  assert.equal(await feed(), 0)
  assert.doesNotMatch(mock.calls.map(call => call.arguments[0]).join(), /AWSDynamoDB/)
  write('AWSDynamoDB/01/data/a.json.gz', items(1))
  await assert.rejects(feed(), /a.json.gz" has 1 item, and its manifest says 2/)
  await assert.rejects(exporting(), /a.json.gz" has 1 item, and its manifest says 2/)
  remove('AWSDynamoDB/01/data/a.json.gz')
  await assert.rejects(exporting(), /lacks its file "a.json.gz"/)
  write('AWSDynamoDB/01/data/a.json.gz', items(2))
  assert.deepEqual([(await exporting()).rows, await feed()], [3, 0])
})

test('values that do not fit a deep or a broad nested column are rescued in little memory', async () => {
  const { write, run: feed, source, outputDir } = logs({ idField: 'id', nested: 'struct', onConflict: 'rescue' })
  const deep = (inner, levels = 10) => (levels ? [deep(inner, levels - 1)] : inner)
  const broad = leaf =>
    Object.fromEntries(upTo(20).map(a => [`a${a}`, Object.fromEntries(upTo(20).map(b => [`b${b}`, leaf]))]))
  const fitting = { n: 1, on: '2024-03-04', s: 'a"{', any: {} }
  const records = [
    { deep: deep(fitting), broad: broad(1) },
    { deep: deep({ ...fitting, n: 1.5, s: 7, any: [1] }), broad: broad('x') },
    { deep: deep([fitting]), broad: { ...broad(2), a0: 3 } },
    { deep: deep({ ...fitting, n: 2 }), broad: broad(2) },
  ].map((record, id) => JSON.stringify({ id, ...record }))
  write('1.log', records[0])
  await feed()
  write('2.log', records.slice(1).join('\n'))
  const { stdout, stderr } = await run([source, '-o', outputDir, '--resume', '--json'], {
    program: [...MEASURED_NODE, BIN],
  })
  assert.ok(peakMb(stderr) < 512, stderr)
  assert.equal(JSON.parse(stdout).rescued, 4)
  const rows = (await Promise.all(parquetFiles(outputDir).map(rowsOf))).flat()
  assert.deepEqual(
    rows.map(row => [row.deep?.flat(10)[0]?.n ?? null, row.broad?.a1.b1 ?? null]),
    [
      ['1', '1'],
      [null, null],
      [null, null],
      ['2', '2'],
    ],
  )
  for (const [index, line] of (await linesOf(outputDir)).entries()) assert.ok(line.includes(records[index]), line)
  await proves(outputDir, { source })
})
