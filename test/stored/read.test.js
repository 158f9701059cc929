// cat and inspect
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { test } from 'node:test'

import { inspect } from '../../dist/index.js'
import { BIN, fails, ROOT, run, succeeds, tempFolder } from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { s3 } from '../support/places.js'
import { database } from '../support/postgres.js'
import { linesOf } from '../support/proof.js'
import { column, quote, sql } from '../support/read.js'

const onDay = (day, payload) => eventJson('f/e', payload, { at: Date.UTC(2025, 5, day) + HOUR })

test('cat gives events as they came in', async () => {
  const payloads = [
    '{"Id":12345678901234567890123,"id":null,"at":"2025-06-01T12:00:00+02:00","v":"x"}',
    '{"v":7,"only":null}',
    '[1]',
  ]
  const lines = payloads.map(payload => onDay(1, payload))
  const { addLines, outputDir } = dataset()
  await addLines(lines)
  const back = await linesOf(outputDir)
  assert.deepEqual(
    back.map(line => line.slice(line.indexOf('"payload":') + 10, -1)),
    payloads,
  )
  assert.deepEqual(
    back.map(line => JSON.parse(line)),
    lines.map(line => JSON.parse(line.replace('"tenant":"acme",', ''))),
  )
})

test('cat takes --where, --columns and -m, also on folders and on files that lack a column', async () => {
  const { addLines, outputDir } = dataset({ partitionBy: 'day', newColumns: 'forward' })
  await addLines([1, 2].map(n => onDay(n, { n })))
  await addLines([3, 4].map(n => onDay(n, { n, late: true })))
  const output = async (...flags) => (await run(['cat', outputDir, ...flags])).stdout
  assert.equal(
    await output('--columns', 'n,late', '--where', 'late IS NULL OR day = 4 -- why not'),
    '{"n":1}\n{"n":2}\n{"n":4,"late":true}\n',
  )
  assert.equal(await output('--columns', 'n', '-m', 3, '--json'), '{"n":1}\n{"n":2}\n{"n":3}\n{"rows":3}\n')
  await fails(['cat', outputDir, '--columns', 'm'], /no column "m"/, { code: 2 })
  await fails(['cat', outputDir, '--where', 'm = 1'], /--where is not a condition.*"m" not found/, { code: 2 })
  await fails(['cat', join(outputDir, 'nothing')], /no Parquet file at/)
})

test('cat reads the file of another tool in order, and ends quietly into head', async () => {
  const path = join(tempFolder(), 'other.parquet')
  await sql(`COPY (SELECT n AS file_row_number, MAP {'k': n} AS m, '' AS e FROM range(600000) t(n)) TO ${quote(path)}`)
  const lines = await linesOf(path)
  assert.deepEqual([lines.length, lines[599_999]], [600_000, '{"file_row_number":599999,"m":{"k":599999},"e":""}'])
  const { code, stdout, stderr } = await run([], {
    program: ['bash', '-o', 'pipefail', '-c', '"$0" "$1" cat "$2" | head -1', process.execPath, BIN, path],
  })
  assert.deepEqual([code, stdout, stderr], [0, `${lines[0]}\n`, ''])
  assert.equal((await inspect(path)).outputs[0].columns[1].type, 'MAP(VARCHAR, BIGINT)')
})

test('inspect tells rows, times, nulls, the value that widened a column, and when to compact', async () => {
  const { addLines, outputDir, folder } = dataset()
  for (let n = 1; n <= 12; n++) await addLines([onDay(n, { n: n === 7 ? 'seven' : n, rare: n > 9 ? true : null })])
  const { stdout } = await run(['inspect', outputDir])
  assert.match(
    stdout,
    new RegExp(
      `^${folder}: a dataset from JSON files or the library\n12 rows in 12 files, .* median .*\n_event_time from 2025-06-01T01:00:00.000Z to 2025-06-12T01`,
    ),
  )
  assert.match(
    stdout,
    / n +VARCHAR +0% +\d+ B +a mix of numbers and strings, because of "seven"\n +rare +BOOLEAN +75% /,
  )
  assert.match(stdout, /Compaction would pay.*about 1 file/)
  const { path } = await exported(['{"n":0.5}', '{"n":99999999999999.99}'])
  assert.deepEqual(
    (await inspect(path)).outputs[0].columns.map(({ type, cause }) => [type, cause]),
    [['JSON', '99999999999999.99']],
  )
})

test('the commands read S3', async () => {
  const [place, source] = [await s3(), join(ROOT, 'examples/orders.jsonl')]
  for (const flags of [
    ['-f', 'once'],
    ['--partition-by', 'hour'],
  ])
    await succeeds([source, '-o', place.url, ...flags], place)
  const before = await place.files()
  assert.deepEqual(
    (await succeeds(['inspect', place.url], place)).outputs.map(({ kind, rows }) => [kind, rows]),
    [
      ['dataset', 8],
      ['file', 8],
    ],
  )
  for (const name of ['events', 'once.parquet']) {
    assert.ok((await succeeds(['verify', `${place.url}/${name}`, '--source', source], place)).equal)
    assert.equal((await run(['cat', `${place.url}/${name}`], place)).stdout.split('\n').length, 9)
  }
  assert.deepEqual(await place.files(), before)
})

/** A dataset, an archive and a one-off file, each with the ids 1 and 2. */
async function outputs() {
  const { addLines, folder } = dataset({ partitionBy: 'day', nested: 'struct' })
  const lines = [1, 2].map(id => onDay(id, { id, "it's": [{ at: '2025-06-01T12:00:00', tags: ['a'] }] }))
  await addLines(lines)
  const [db, out] = [
    await database(
      `CREATE TABLE t AS SELECT id, 1.5::numeric(5,2) AS total, now() AS created_at, interval '1 day' AS wait, gen_random_uuid() AS ref FROM generate_series(1, 2) id`,
    ),
    tempFolder(),
  ]
  await succeeds(['postgres', 'sync', '--once', '-o', out], db)
  return [
    [folder, 'events'],
    [join(out, 'table=t'), 't'],
    [(await exported(lines, { filename: 'my file' })).path, 'my_file'],
  ]
}
const ddlOf = async (path, ddl) => (await inspect(path, { ddl })).outputs[0].ddl

test('the statement for DuckDB runs, and the others name each column or folder', async () => {
  const all = await outputs()
  for (const [path, name] of all) {
    await sql(await ddlOf(path, 'duckdb'))
    assert.deepEqual(await column(`SELECT id::INT FROM ${name} ORDER BY 1`), [1, 2])
  }
  const [[events]] = all
  assert.match(
    await ddlOf(events, 'athena'),
    /`it's` ARRAY<STRUCT<`at`:timestamp, `tags`:ARRAY<string>>>\n\)\nPARTITIONED BY \(`year` int, `month` int, `day` int\)/,
  )
  assert.match(
    await ddlOf(events, 'snowflake'),
    /"id" BIGINT AS \(value:"id"::BIGINT\)[^]*PARTITION BY \("year", "month", "day"\)[^]*ALTER EXTERNAL TABLE .* REFRESH;$/,
  )
  assert.match(await ddlOf(events, 'bigquery'), /WITH PARTITION COLUMNS[^]*hive_partition_uri_prefix/)
})

test('the statement for Spark runs', { skip: !process.env.SPARK_PYTHON && 'SPARK_PYTHON is not set' }, async () => {
  const statements = []
  for (const [path, name] of await outputs())
    statements.push(...(await ddlOf(path, 'spark')).split(/;\n?/).filter(Boolean), `SELECT * FROM ${name}`)
  const script = `import sys, json, pyspark.sql as s
spark = s.SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false').config('spark.driver.bindAddress', '127.0.0.1').config('spark.driver.host', '127.0.0.1').getOrCreate()
print(json.dumps([ids for ids in [sorted(row.id for row in spark.sql(each).collect()) for each in json.loads(sys.argv[1])] if ids]))`
  const printed = execFileSync(process.env.SPARK_PYTHON, ['-c', script, JSON.stringify(statements)], {
    cwd: tempFolder(),
    stdio: 'pipe',
  })
  assert.deepEqual(JSON.parse(printed), Array(3).fill([1, 2]))
})
