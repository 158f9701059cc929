// Files that are put together from the scanner's pages: values typed in one block and not in another, dictionaries, bounds.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import fc from 'fast-check'

import { ByteSink } from '../../build/common/byte-sink.js'
import { addPlainJson } from '../../build/sources/json/plain-json.js'
import { seeded } from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import {
  column,
  metadataOf,
  needsPyarrow,
  parquetFiles,
  pyarrow,
  quote,
  rowsOf,
  secondReader,
  sql,
  typesOf,
} from '../support/read.js'

/** A blank line so long that the next record starts a new block. */
const NEXT_BLOCK = ' '.repeat(5 << 20)
const inBlocks = blocks => blocks.flatMap(lines => [...lines, NEXT_BLOCK])
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))

const SPELLINGS = {
  booleans: ['true', 'false'],
  integers: ['0', '-1', '1234567890', '999999999999999', '-9007199254740991'],
  zeros: ['-0', '0'],
  longs: ['9007199254740993', '-9223372036854775808'],
  doubles: [
    '0.1',
    '-2.5',
    '1.50',
    '5.0',
    '-0.0',
    '7',
    '100',
    '0.0001',
    '0.00001',
    '1e3',
    '2.5E-7',
    '0.30000000000000004',
  ],
  seconds: ['1700000000', '9999999999'],
  dates: ['"2024-02-29"', '"0001-01-01"', '"9999-12-31"', '"1969-12-31"'],
  local: ['"2024-02-29T23:59"', '"1900-03-01T00:00:01"', '"2024-01-01T00:00:00.1"', '"1969-12-31T23:59:59.999999"'],
  spaced: ['"2024-02-29 23:59:59"', '"2024-01-01T00:00:00.123456000"'],
  zoned: ['"2024-02-29T23:59Z"', '"2000-01-01T00:00:00.000Z"', '"1950-06-01T12:00:00.12345Z"'],
  offsets: ['"2024-01-01T00:30:00+02:00"', '"2024-01-01T00:30:00.5-0330"', '"2024-01-01T00:30+01"'],
  distant: ['"9999-12-31T23:59:59.999999Z"', '"0001-01-01T00:00:00.000001Z"'],
  texts: ['""', '"a"', '"a\\nb"', '"\\ud83d"', '"ø🐟"'],
  nested: ['{"a":[1, NaN]}', '[]'],
}

test('each pair of spellings gives the same file in two blocks as in one, in either order', async () => {
  const groups = Object.values(SPELLINGS)
  const pairs = groups.flatMap(first => groups.map(second => [first, second]))
  const [one, two] = [0, 1].map(side =>
    times(12, row => `{${pairs.map((pair, key) => `"k${key}_at":${pair[side][row % pair[side].length]}`)}}`),
  )
  const [together, apart] = [await exported([...one, ...two]), await exported(inBlocks([one, two]))]
  assert.deepEqual(await typesOf(apart.path), await typesOf(together.path))
  assert.deepEqual(await rowsOf(apart.path), await rowsOf(together.path))
})

test('a column that turns out to be text has each value as it was written', async () => {
  const groups = Object.values(SPELLINGS).slice(0, -2)
  const line = value => `{${groups.map((group, key) => `"k${key}":${value(group)}`)}}`
  const { path } = await exported(
    inBlocks([times(12, row => line(group => group[row % group.length])), [line(() => '"x"')]]),
  )
  const rows = await rowsOf(path)
  for (const [key, group] of groups.entries())
    assert.deepEqual(
      rows.slice(0, group.length).map(row => row[`k${key}`]),
      group.map(text => text.replaceAll('"', '')),
    )
})

test("typed values are those of DuckDB's casts, and have the schema that DuckDB writes", async () => {
  const instant = fc.date({ min: new Date('1700-01-01'), max: new Date('2250-01-01'), noInvalidDate: true })
  const iso = fc
    .tuple(instant, fc.stringMatching(/^\d{0,3}$/))
    .map(([date, more]) => date.toISOString().slice(0, -1) + more)
  const record = fc.record({
    BIGINT: fc.maxSafeInteger().map(String),
    DOUBLE: fc.oneof(
      fc.stringMatching(/^-?[1-9]\d{0,6}\.\d{1,8}$/),
      fc.double({ noNaN: true, min: -1e9, max: 1e9 }).map(String),
    ),
    DATE: instant.map(date => `"${date.toISOString().slice(0, 10)}"`),
    TIMESTAMP: iso.map(text => `"${text}"`),
    TIMESTAMPTZ: fc.tuple(iso, fc.constantFrom('Z', '+14:00', '-0930', '+03')).map(parts => `"${parts.join('')}"`),
    BOOLEAN: fc.boolean().map(String),
  })
  const lines = fc.sample(record, { numRuns: 5000, seed: 1 }).map(values => {
    const members = Object.entries(values).map(
      ([type, text]) => `"${type}":${text},"${type} text":"=${text.replaceAll('"', '')}"`,
    )
    return `{${members},"JSON":[]}`
  })
  const { path } = await exported(lines, { unixTimestamps: 'off' })
  const types = await typesOf(path)
  for (const type of Object.keys(types).filter(name => /^(?!JSON)[A-Z]+$/.test(name))) {
    assert.equal(types[type], type)
    assert.deepEqual(await sql(`FROM ${quote(path)} WHERE "${type}" IS DISTINCT FROM "${type} text"[2:]::${type}`), [])
  }
  const byDuckdb = await exported(lines, { unixTimestamps: 'off', compression: 'gzip' })
  assert.deepEqual(metadataOf(path).schema, metadataOf(byDuckdb.path).schema)
  assert.deepEqual(await secondReader(path), await secondReader(byDuckdb.path))
})

/** Blocks whose columns have few, some or many different values, and gaps. */
function varied() {
  const random = seeded(7)
  const below = limit => Math.floor(random() * limit)
  return [20_000, 3, 15_000, 1, 2049].map((rows, block) =>
    times(rows, row => ({
      one: 'same',
      byBlock: `block ${block}`,
      few: random() < 0.3 ? undefined : ['', 'a', 'ab', 'abc', 'abcd', 'é', '🐟'][below(7)],
      several: `v${below(block * 90 + 100)}`,
      laterUnique: block < 2 ? 'early' : `u${block} ${row}`,
      long: row === 5 ? 'z'.repeat(300) : 'm',
      rare: block === 2 && row % 1000 === 7 ? row : undefined,
      wide: below(2) ? below(2 ** (block * 12 + 3)) : -below(100),
      falling: 1e6 - row * 3,
      half: below(1000) / 8 + 0.5,
    })),
  )
}

test('dictionaries, gaps and differences read back in every reader, and bounds are exact', async () => {
  const blocks = varied()
  const { path } = await exported(inBlocks(blocks.map(rows => rows.map(row => JSON.stringify(row)))))
  const expected = blocks
    .flat()
    .map(row => Object.values(row).map(value => (value === undefined ? null : String(value))))
  const names = Object.keys(blocks[0][0])
  const texts = rows =>
    rows.map(row => names.map(name => (row[name] === null || row[name] === undefined ? null : String(row[name]))))
  assert.deepEqual(texts(await rowsOf(path)), expected)
  assert.deepEqual(texts(await secondReader(path, { utf8: true })), expected)
  if (!needsPyarrow.skip) assert.deepEqual(texts(pyarrow(path, 'pq.read_table(path).to_pylist()')), expected)
  const chunks = await sql(`FROM parquet_metadata(${quote(path)})`)
  assert.equal(chunks.length, names.length)
  for (const { path_in_schema: name, encodings, ...chunk } of chunks) {
    const [actual] = await sql(
      `SELECT min(${name})::VARCHAR AS min, max(${name})::VARCHAR AS max, count(*) - count(${name}) AS nulls FROM (FROM ${quote(path)} OFFSET 0)`,
    )
    const stated = { min: chunk.stats_min_value, max: chunk.stats_max_value, nulls: chunk.stats_null_count }
    assert.deepEqual(stated, name === 'long' ? { ...actual, min: null, max: null } : actual, name)
    assert.equal(encodings.includes('DICTIONARY'), ['one', 'byBlock', 'few', 'several'].includes(name), name)
  }
})

test('differences of more than three bytes, which fastparquet misreads, are never stored', async () => {
  const rows = times(5000, n => ({
    fits: n === 4000 ? 2 ** 23 - 1 : 0,
    wider: n === 4000 ? 2 ** 23 : 0,
    signs: (n % 2 ? -1 : 1) * (2 ** 40 + n),
    ...(n === 9 && { alone: -5 }),
  }))
  const { path } = await exported(rows.map(row => JSON.stringify(row)))
  assert.deepEqual(
    await column(`SELECT path_in_schema FROM parquet_metadata(${quote(path)}) WHERE encodings LIKE '%DELTA%'`),
    ['fits'],
  )
  for (const name of Object.keys(rows[9]))
    assert.deepEqual(
      await column(`SELECT ${name}::DOUBLE FROM ${quote(path)}`),
      rows.map(row => row[name] ?? null),
    )
})

test('a large file has several row groups, in order, also where DuckDB converts a column', async () => {
  const lines = times(300_000, n => `{"n":${n},"late":${n < 299_999 ? n : '"text"'},"parts":{"n":${n}}}`.padEnd(80))
  const { path } = await exported(lines, { nested: 'struct' })
  assert.ok(metadataOf(path).row_groups.length > 2)
  assert.deepEqual(
    await column(`SELECT late FROM read_parquet(${quote(path)}, file_row_number = true)
      WHERE n <> file_row_number OR late <> n::VARCHAR OR parts.n <> n`),
    ['text'],
  )
})

for (const [order, hourOf] of Object.entries({
  rising: n => Math.floor(n / 6000),
  'rising twice': n => Math.floor(n / 3000) % 4,
  scattered: n => n % 4,
}))
  for (const odd of [undefined, 'text'])
    test(`events in ${order} order of time keep their order in a partition${odd ? ', with a converted column' : ''}`, async () => {
      const events = dataset({ partitionBy: 'hour' })
      const lineOf = n =>
        eventJson('f/e', { n, mixed: n === 100 ? odd : n }, { at: Date.UTC(2024, 0, 1) + hourOf(n) * HOUR })
      await events.addLines(times(24_000, lineOf))
      const files = parquetFiles(events.folder)
      assert.equal(files.length, 4)
      for (const [hour, file] of files.entries())
        assert.deepEqual(
          await column(`SELECT n::INTEGER FROM ${quote(file)}`),
          times(24_000, n => n).filter(n => hourOf(n) === hour),
        )
    })

test('an envelope is its own, whatever the one before was like', async () => {
  const head = (n, id = `id-${n}`) => `"eventId":"${id}","timeBucket":"20240101000000"`
  const lines = [
    n => `{${head(n)},"metadata":{"a":1},"payload":{"n":1},"validTime":"t${n}"}`,
    n => `{${head(n)},"metadata":{"a":2},"payload":{"n":1},"validTime":"t${n}"}`,
    n => `{${head(n, `longer-${n}`)},"metadata":{"a":1},"payload":{"n":1},"validTime":"later ${n}"}`,
    n => `{${head(n)},"metadata":{"a":1},"payload":{"n":null},"validTime":"t${n}"}`,
    n => `{${head(n)},"metadata":{"a":1},"payload":{"n":1}}`,
    n => `{${head(n)},"metadata":1,"metadata":12,"payload":{"n":1},"other":${n}}`,
    n => `{ ${head(n)}, "metadata" : 1 , "payload": { "n" : 1 } , "flowType":"f${n % 2}" }`,
    n => `{${head(n)},"metadata":"\\ud83d","payload":{"n":1},"validTime":"t${n}"}`,
  ]
  const random = seeded(3)
  let shape = 0
  const { rows } = await exported(
    times(5000, n => lines[random() < 0.6 ? shape : (shape = Math.floor(random() * 8))](n + 1000)),
    { repeatsKeys: true },
  )
  assert.equal(rows, 5000)
})

test('plain data is written as JSON.stringify writes it', () => {
  const values = fc.anything({
    stringUnit: 'binary',
    withDate: true,
    withMap: true,
    withBigInt: true,
    withSparseArray: true,
  })
  let written = 0
  fc.assert(
    fc.property(fc.oneof(values, fc.jsonValue({ stringUnit: 'binary' })), value => {
      const sink = new ByteSink()
      if (!addPlainJson(sink, value)) return
      assert.equal(sink.contents().toString(), JSON.stringify(value))
      written++
    }),
    { seed: 1, numRuns: 2000 },
  )
  assert.ok(written > 1000)
})
