// --nested struct
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { BIN, MEASURED_NODE, peakMb, run } from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { column, needsPyarrow, pyarrow, quote, rowsOf, secondReader, typesOf } from '../support/read.js'

const STRUCT = { nested: 'struct' }
const deep = (levels, inner = '1') => `${'{"a":'.repeat(levels)}${inner}${'}'.repeat(levels)}`
const short = type => type.replaceAll('TIMESTAMP WITH TIME ZONE', 'TIMESTAMPTZ')

// the values as JSON, the type, and which of them need `_exact`
const CASES = [
  [['{"a":1,"b":"x"}', '{"b":"y","c":true}'], 'STRUCT(a BIGINT, b VARCHAR, c BOOLEAN)'],
  [['[1,2.5]', '[]', '[null]'], 'DOUBLE[]'],
  [['[]'], 'VARCHAR[]'],
  [['{}'], 'JSON'],
  [['[{"a":[[1]]},{"a":[]}]'], 'STRUCT(a BIGINT[][])[]'],
  [
    ['{"a":"2024-03-04","b":"2024-03-04T10:00:00+01:00","ts":1638422847,"d":"25.03.2024"}'],
    'STRUCT(a DATE, b TIMESTAMPTZ, ts TIMESTAMPTZ, d DATE)',
  ],
  [['{"a":18446744073709551615}'], 'STRUCT(a DECIMAL(38,0))'],
  [['{"a":0.1234567890123456789012}'], 'STRUCT(a JSON)'],
  [['{"a":{"b":1},"c":1}', '{"a":[1],"c":2}'], 'STRUCT(a JSON, c BIGINT)'],
  [['{"a":{"b":1}}', '{"a":"x"}', '{"a":"y"}'], 'STRUCT(a JSON)'],
  [['{"a":1}', '[1]'], 'JSON'],
  [['{"by":{"1001":1},"n":1}'], 'STRUCT("by" JSON, n BIGINT)'],
  [['{"0b9e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13":1}'], 'JSON'],
  [['{"user_1":1}', '{"user_2":1}'], 'JSON'],
  [['{"line1":"a"}', '{"line1":"a","line2":"b"}'], 'STRUCT(line1 VARCHAR, line2 VARCHAR)'],
  [[...'abcdefghijklmnop'].map(key => `{"${key}":1}`), 'JSON'],
  [['{"a":1,"A":2}'], 'JSON'],
  [['{"a":1,"a":2}'], 'JSON'],
  [['{"it\'s \\"a\\"":1,"\\u00e9":2}', '{"é":3}'], 'STRUCT("it\'s ""a""" BIGINT, "é" BIGINT)'],
  [[deep(14)], `${'STRUCT(a '.repeat(12)}JSON${')'.repeat(12)}`],
  [[`${'['.repeat(8)}"25.03.2024"${']'.repeat(8)}`], 'JSON'],
  [
    ['{"a":1.5,"b":"{\\"://0\\":null},}{","c":{}}', '{"b":"\\u0001"}', '{"c":{}}'],
    'STRUCT(a DOUBLE, b VARCHAR, c JSON)',
  ],
  [['{"a":null,"b":1}', '{"a":1,"b":1}'], 'STRUCT(a BIGINT, b BIGINT)'],
  [['{"a":null,"b":1}', '{"b":1}', '{"a":1,"b":1}'], 'STRUCT(a BIGINT, b BIGINT)', [0]],
  [['[{"a":"x"}]', '[{"a":"y"},{"a":7}]'], 'STRUCT(a VARCHAR)[]', [1]],
  [['["2024-03-04T10:00:00Z"]', '["2024-03-04T10:00:00+01:00"]'], 'TIMESTAMPTZ[]', [1]],
  [['{"a":0.5}', '{"a":0.10000000000000001}'], 'STRUCT(a DOUBLE)', [1]],
]

for (const [values, type, exact = []] of CASES) {
  test(`${values.slice(0, 3).join(' and ').slice(0, 100)} are ${type.slice(0, 60)}`, async () => {
    const { path } = await exported(
      values.map(value => `{"v":${value}}`),
      STRUCT,
    )
    const types = await typesOf(path)
    assert.equal(short(types.v), type)
    const entries = types._exact ? await column(`SELECT _exact ->> 'v' FROM ${quote(path)}`) : values.map(() => null)
    assert.deepEqual(
      entries,
      values.map((value, index) => (exact.includes(index) ? value : null)),
    )
    // the column becomes JSON, which must have each value as it came
    const { add, read } = dataset(STRUCT)
    await add(values.map((value, n) => `{"n":${n},"v":${value}}`))
    await add({ n: 99, v: 7 })
    const back = (await read('n, v')).slice(0, -1).map(([, json]) => JSON.parse(json))
    assert.deepEqual(
      back,
      values.map(value => JSON.parse(value)),
    )
  })
}

test('a number keeps its digits in a part that stays JSON', async () => {
  const { path } = await exported(['{"v":{"a":0.1234567890123456789012,"by":{"7":1e999}}}'], STRUCT)
  assert.deepEqual(await rowsOf(path), [{ v: { a: '0.1234567890123456789012', by: '{"7":1e999}' } }])
})

test('two more readers get the values', needsPyarrow, async () => {
  const records = [{ v: { a: 1, items: [{ sku: 'x', price: 2.5 }] } }, { v: { a: 2, items: [] } }]
  const { path } = await exported(records, STRUCT)
  assert.deepEqual(pyarrow(path, 'pq.read_table(path).to_pylist()'), records)
  assert.deepEqual(
    (await secondReader(path, { utf8: true })).map(({ v }) => v.items),
    [records[0].v.items, []],
  )
})

test('NaN is a DOUBLE in a struct, and null in a part that stays JSON', async () => {
  const { path } = await exported(['{"v":{"a":NaN,"b":[-Infinity,"NaN",{}]}}', '{"v":{"a":1,"b":2}}'], STRUCT)
  const [{ v, _exact }] = await rowsOf(path)
  assert.deepEqual(v, { a: 'NaN', b: '[null,"NaN",{}]' })
  assert.equal(JSON.parse(_exact).v, '{"a":NaN,"b":[-Infinity,"NaN",{}]}')
})

test('a dataset adds and widens nested fields in every file, and remembers the setting', async () => {
  const { add, read, types } = dataset()
  await add({ n: 1, v: { a: 1, tags: [], meta: {}, note: null } }, STRUCT)
  await add({ n: 2, v: { a: 1.5, tags: [7], meta: { k: true }, note: 'x', at: '2024-03-04' } })
  assert.equal((await types()).v, 'STRUCT(a DOUBLE, tags BIGINT[], meta STRUCT(k BOOLEAN), note VARCHAR, "at" DATE)')
  assert.equal((await add({ n: 3, v: { a: 2, tags: [], meta: {}, note: null } })).rewritten, 0)
  await add({ n: 4, v: { a: 3 } })
  await assert.rejects(add({ n: 5 }, { nested: 'json' }), /started with --nested struct/)
  await add({ n: 6, v: 'text' })
  assert.deepEqual(
    (await read('n, v')).map(([, json]) => JSON.parse(json)),
    [
      { a: 1, tags: [], meta: {}, note: null },
      { a: 1.5, tags: [7], meta: { k: true }, note: 'x', at: '2024-03-04' },
      { a: 2, tags: [], meta: {}, note: null },
      { a: 3 },
      'text',
    ],
  )
})

test('--on-conflict holds for nested fields, and a new field is no conflict', async () => {
  const { add, read } = dataset({ ...STRUCT, payload: true })
  await add({ n: 1, v: { a: 1, list: [{ b: true }] } })
  const odd = [{ a: 1.5 }, { a: '7' }, { list: [{ b: 1 }] }, { list: 'x' }, [1], { 1001: 1 }]
  for (const v of odd) await assert.rejects(add({ v }, { onConflict: 'fail' }), /Column "v" holds .* cannot keep/)
  await add({ n: 2, v: { a: 2, c: 'new' } }, { onConflict: 'fail' })
  assert.equal(
    (await add([...odd.map(v => ({ n: 3, v })), { n: 3, v: { a: 3 } }], { onConflict: 'rescue' })).rescued,
    6,
  )
  await add({ n: 4, v: { d: 1 } })
  assert.deepEqual(await read('n::INT, v.a::INT, _exact IS NULL'), [
    [1, 1, true],
    [2, 2, true],
    [3, 3, true],
    ...odd.map(() => [3, null, false]),
    [4, null, true],
  ])
})

test('--date-format and --column-type take the path to a part', async () => {
  const lines = [{ v: [{ due: '03/04/2024', price: 2.5 }] }]
  assert.deepEqual((await exported(lines, STRUCT)).outputs[0].columns[0].unsettled, ['v[].due'])
  const chosen = { dateFormats: { 'v[].due': 'DD/MM/YYYY' }, columnTypes: { 'v[].price': 'DECIMAL(5,2)' } }
  const { path, log } = await exported(lines, { ...STRUCT, ...chosen })
  assert.deepEqual(await rowsOf(path), [{ v: [{ due: '2024-04-03', price: '2.50' }] }])
  assert.equal(log, '')
})

test('twelve levels of lists, and a broad tree, are widened and read back in little memory', async () => {
  const tree = (levels, leaf) =>
    levels ? [Object.fromEntries([...'abcd'].map(key => [key, tree(levels - 1, leaf)]))] : leaf
  const lists = (levels, leaf) => (levels ? [lists(levels - 1, leaf)] : leaf)
  const { add, types, folder } = dataset(STRUCT)
  const records = [1.5, 'x'].map(leaf => ({
    lists: lists(12, leaf),
    sparse: lists(10, [{ a: 0.5, b: '2024-03-04' }, { a: 2 }]),
    tree: tree(4, '2024-03-04T10:00:00Z'),
  }))
  for (const record of records) await add(record)
  assert.match(JSON.stringify(await types()), /VARCHAR(\[]){12}.*DATE\)(\[]){11}.*TIME ZONE/)
  const { stdout, stderr } = await run(['cat', folder], { program: [...MEASURED_NODE, BIN] })
  for (const record of records) assert.ok(stdout.includes(JSON.stringify(record)))
  assert.ok(peakMb(stderr) < 512, stderr)
})
