// --carry, and the manifests of a DynamoDB export
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import { exportEvents } from '../../dist/index.js'
import { run, tempFile, tempFolder } from '../support/cli.js'
import { exported } from '../support/events.js'
import { logs, upTo } from '../support/logs.js'
import { proves } from '../support/proof.js'
import { rowsOf } from '../support/read.js'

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
  const pages = upTo(5).map(page => ({ items: upTo(20_000).map(n => ({ n, pad: 'x'.repeat(60) })), page }))
  const { path } = await exported(JSON.stringify({ pages }), { records: 'pages[].items', carry: ['page'] })
  assert.equal(
    (await rowsOf(path)).filter(({ page }, index) => Number(page) === Math.floor(index / 20_000)).length,
    1e5,
  )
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

test("a DynamoDB export's manifests find its data and check its count", async () => {
  const { write, remove, at, outputDir } = logs()
  const items = count =>
    gzipSync(
      upTo(count)
        .map(n => `{"Item":{"n":{"N":"${n}"}}}\n`)
        .join(''),
    )
  const exporting = (place = 'AWSDynamoDB/01') =>
    exportEvents(at(place), { outputDir, filename: 'd', dialect: 'dynamodb' })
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
  write('AWSDynamoDB/01/data/a.json.gz', items(1))
  await assert.rejects(exporting(), /a.json.gz" has 1 item, and its manifest says 2/)
  remove('AWSDynamoDB/01/data/a.json.gz')
  await assert.rejects(exporting(), /lacks its file "a.json.gz"/)
})
