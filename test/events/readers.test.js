// Values that a plain reader, or a source's own notation, makes easy to get wrong.
import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { succeeds, tempFile, tempFolder } from '../support/cli.js'
import { dataset } from '../support/events.js'
import { linesOf } from '../support/proof.js'
import { column, needsPyarrow, pyarrow, quote, rowsOf, typesOf } from '../support/read.js'

async function proved(lines, ...flags) {
  const folder = tempFolder()
  const [input, path] = [join(folder, 'in.jsonl'), join(folder, 'a.parquet')]
  writeFileSync(input, lines)
  await succeeds([input, '-o', folder, '-f', 'a', ...flags])
  await succeeds(['verify', path, '--source', input])
  return path
}

for (const compression of ['zstd', 'gzip'])
  test(`pandas keeps a large integer beside a null, with ${compression}`, needsPyarrow, async () => {
    const path = await proved('{"id":9007199254740993}\n{"id":null}\n', '--compression', compression)
    assert.equal(pyarrow(path, 'str(__import__("pandas").read_parquet(path).id[0])'), '9007199254740993')
  })

test('an ISO date under a name that ends in version stays text', async () => {
  assert.deepEqual(await typesOf(await proved('{"api_version":"2020-08-27"}')), { api_version: 'VARCHAR' })
})

test('the images of an incremental DynamoDB export are unwrapped', async () => {
  const path = await proved('{"Keys":{"k":{"S":"a"}},"NewImage":{"n":{"N":"1"}}}', '--dialect', 'dynamodb')
  assert.deepEqual(await rowsOf(path), [{ Keys: '{"k":"a"}', NewImage: '{"n":1}' }])
})

test("log4j's comma before the fraction makes a time, also for --time-field", async () => {
  const path = await proved('{"t":"2024-03-04 10:00:00,123"}\n{"t":"2024-03-04 10:00:01,000"}', '--time-field', 't')
  const [row] = await rowsOf(path)
  assert.deepEqual([row.t, row._event_time.slice(11, 23)], ['2024-03-04 10:00:00.123', '10:00:00.123'])
  assert.match((await linesOf(path)).join(), /10:00:00,123.*10:00:01,000/)
})

test("MongoDB's decimals are DECIMAL, which widens as more come", async () => {
  const decimal = text => `{"$numberDecimal":"${text}"}`
  const path = await proved(
    `{"d":${decimal('0.10')},"x":${decimal('NaN')}}\n{"d":0.20,"x":${decimal(1)}}`,
    '--dialect',
    'mongo',
  )
  assert.deepEqual(await typesOf(path), { d: 'DECIMAL(38,2)', x: 'DOUBLE' })
  assert.deepEqual(await column(`SELECT sum(d)::VARCHAR FROM ${quote(path)}`), ['0.30'])
  const { addLines, types } = dataset({ idField: 'id', dialect: 'mongo' })
  const steps = [
    [decimal('0.10'), 'DECIMAL(38,2)'],
    ['null', 'DECIMAL(38,2)'],
    [decimal('1.5E-3'), 'DECIMAL(38,4)'],
    [7, 'DECIMAL(38,4)'],
    ['"free"', 'VARCHAR'],
  ]
  for (const [id, [value, type]] of steps.entries()) {
    await addLines([`{"id":${id},"d":${value}}`])
    assert.equal((await types()).d, type)
  }
})

test('the query of a summary is right under a folder that looks like a partition', async () => {
  const flags = ['-o', join(tempFolder(), 'env=prod'), '--time-field', 't', '--partition-by', 'day']
  const { outputs } = await succeeds([tempFile([{ t: '2025-01-01', env: 'dev' }]), ...flags])
  assert.deepEqual(await column(`SELECT env FROM (${outputs[0].query})`), ['dev'])
})

test('pandas keeps one in the folder of a dataset that has gained a column too', needsPyarrow, async () => {
  const { addLines, folder } = dataset({ timeField: 't', partitionBy: 'day' })
  await addLines(['{"t":"2025-01-01","n":null}'])
  await addLines(['{"t":"2025-01-02","n":9007199254740993,"id":9007199254740993}'])
  assert.equal(
    pyarrow(folder, 'str(__import__("pandas").read_parquet(path)[["n", "id"]].max().tolist())'),
    '[9007199254740993, 9007199254740993]',
  )
})
