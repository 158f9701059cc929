import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'

import { BIN, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { IS_LONG } from '../support/effort.js'
import { exported } from '../support/events.js'
import { ENVELOPE, eventJson } from '../support/flowcore.js'
import { column, footerOf, quote, rowsOf, secondReader, sql, typesOf } from '../support/read.js'

const asText = (path, name) => column(`SELECT "${name}"::VARCHAR FROM ${quote(path)}`)

// key, values as JSON, type, and the values read back as text where they differ
const CASES = [
  ['flag', ['true', 'false'], 'BOOLEAN'],
  ['n', ['9007199254740993', '-9223372036854775808', '9223372036854775807'], 'BIGINT'],
  ['n', ['18446744073709551615', '1'], 'DECIMAL(38,0)'],
  ['n', ['9223372036854775808'], 'DECIMAL(38,0)'],
  ['n', ['-9223372036854775809', '9'.repeat(38)], 'DECIMAL(38,0)'],
  ['n', ['1'.repeat(39), '7'], 'VARCHAR'],
  [
    'n',
    ['1', '2.5', '1e3', '-0.0', '0.0', '5e-324', '0.10000000000000001'],
    'DOUBLE',
    ['1.0', '2.5', '1000.0', '-0.0', '0.0', '5e-324', '0.1'],
  ],
  ['n', ['9007199254740993', '0.5'], 'JSON'],
  ['n', ['99999999999999.99'], 'JSON'],
  ['n', ['1e999'], 'JSON'],
  ['n', ['1e-999'], 'JSON'],
  ['zip', ['"007"'], 'VARCHAR', ['007']],
  [
    't',
    [
      '"2025-06-01T12:00:00+02:00"',
      '"2025-06-01 12:00Z"',
      '"2025-06-01T12:00:00.123456000-0230"',
      '"2025-06-01T12:00:00\\u002B02"',
    ],
    'TIMESTAMPTZ',
    ['2025-06-01 10:00:00+00', '2025-06-01 12:00:00+00', '2025-06-01 14:30:00.123456+00', '2025-06-01 10:00:00+00'],
  ],
  [
    't',
    ['"0001-01-01T00:00:00Z"', '"9999-12-31T23:59:59.999999Z"'],
    'TIMESTAMPTZ',
    ['0001-01-01 00:00:00+00', '9999-12-31 23:59:59.999999+00'],
  ],
  ['t', ['"2025-06-01T12:00:00.5"', '"2024-02-29"'], 'TIMESTAMP', ['2025-06-01 12:00:00.5', '2024-02-29 00:00:00']],
  ['t', ['"2024-02-29"'], 'DATE', ['2024-02-29']],
  ...[
    '2025-02-29',
    '2025-06-01T24:00:00Z',
    '2025-06-01T12:00:00.123456789Z',
    '03/04/2024',
    '2025-06-01T12:00:60Z',
    '2025-06-01 ',
    'infinity',
  ].map(text => ['t', [`"${text}"`], 'VARCHAR', [text]]),
  [
    't',
    ['"2025-06-01T12:00:00Z"', '"2025-06-01T12:00:00"'],
    'VARCHAR',
    ['2025-06-01T12:00:00Z', '2025-06-01T12:00:00'],
  ],
  ['t', ['"2025-06-01T12:00:00Z"', '"2025-06-01"'], 'VARCHAR', ['2025-06-01T12:00:00Z', '2025-06-01']],
  ['createdAt', ['1735689600'], 'TIMESTAMPTZ', ['2025-01-01 00:00:00+00']],
  ['createdAtMs', ['1735689600123'], 'TIMESTAMPTZ', ['2025-01-01 00:00:00.123+00']],
  ['time_us', ['1735689600123456'], 'TIMESTAMPTZ', ['2025-01-01 00:00:00.123456+00']],
  ['createdAt', ['1735689600', '1735689600123'], 'BIGINT'],
  ...['phone', 'orderId', 'bytes', 'format', 'lat', 'ms'].map(key => [key, ['4155550123'], 'BIGINT']),
  ['v', ['7', '"7"', 'true', '{"a":[0.12345678901234567890123,18446744073709551616]}', '[]'], 'JSON'],
  ['v', ['"sent"', '404', 'true', '"7"', '[1]'], 'VARCHAR', ['sent', '404', 'true', '7', '[1]']],
  ['v', ['7', 'true'], 'JSON'],
  ['v', ['null'], 'VARCHAR', [null]],
  ['s', ['"x\\u0000y"', '""', '"\\ud83d\\ude00\\n\\"\\\\\\/\\u00e9\\u20ac"'], 'VARCHAR', ['x\0y', '', '😀\n"\\/é€']],
]

for (const [key, values, type, expected = values] of CASES) {
  test(`${key}: ${values} is ${type}`, async () => {
    const { path } = await exported(values.map(value => `{"${key}":${value}}`))
    assert.equal((await typesOf(path))[key], type)
    assert.deepEqual(await asText(path, key), expected)
  })
}

test('a fraction after 30,000 integers, and a key first seen in the last event', async () => {
  const input = tempFile([...Array(30_000).fill(eventJson('a/b', { n: 3 })), eventJson('a/b', { n: 4.5, late: true })])
  const {
    files: [{ path, rows }],
  } = await succeeds([input, '-o', tempFolder()])
  assert.equal(rows, 30_001)
  assert.deepEqual(await typesOf(path), { ...ENVELOPE, n: 'DOUBLE', late: 'BOOLEAN' })
  assert.deepEqual(
    (await secondReader(path)).slice(-2).map(({ n, late }) => [n, late]),
    [
      [3, null],
      [4.5, true],
    ],
  )
})

test('rows keep their order across blocks and threads', async () => {
  // with four cores, worker threads scan an input of over 24 MB
  const cores = tempFile(
    `require('node:os').availableParallelism = () => 4; process.once('worker', () => console.error('a worker'))`,
    'cores.cjs',
  )
  const input = tempFile(Array.from({ length: 80_000 }, (_, i) => `{"i":${i},"pad":"${'x'.repeat(i % 1200)}"}`))
  const { files, stderr } = await succeeds([input, '-o', tempFolder()], {
    program: [process.execPath, '-r', cores, BIN],
  })
  const [{ path }] = files
  assert.match(stderr, /a worker/)
  assert.deepEqual(
    await sql(
      `SELECT count(*) AS rows, bool_and(i = file_row_number AND length(pad) = i % 1200) AS ok FROM read_parquet(${quote(path)}, file_row_number = true)`,
    ),
    [{ rows: '80000', ok: true }],
  )
})

test('--unix-timestamps all and off', async () => {
  const line = [{ phone: 4155550123, createdAt: 1735689600, orderId: 1735689600 }]
  assert.deepEqual(Object.values(await typesOf((await exported(line, { unixTimestamps: 'all' })).path)), [
    'TIMESTAMPTZ',
    'TIMESTAMPTZ',
    'BIGINT',
  ])
  assert.deepEqual(Object.values(await typesOf((await exported(line, { unixTimestamps: 'off' })).path)), [
    'BIGINT',
    'BIGINT',
    'BIGINT',
  ])
})

test('names that clash take a suffix, which is reported and recorded', async () => {
  const { path, outputs } = await exported([
    { Tag: 1 },
    { tag: 2, Tag_2: 3 },
    { from: 1, 'a"b': 2, flowcore: 3, '': 4, "it's.x": 5, 'n\0l': 6, file_row_number: 7, envelope: 8 },
    '7',
    '{"__proto__":9}',
  ])
  const names = [
    'Tag',
    'tag_2',
    'Tag_2_2',
    'from',
    'a"b',
    'flowcore_2',
    '_empty',
    "it's.x",
    'n\uFFFDl',
    'file_row_number',
    'envelope',
    '_payload',
    '__proto__',
  ]
  assert.deepEqual(Object.keys(await typesOf(path)), names)
  const renamed = [
    ['tag_2', 'tag'],
    ['Tag_2_2', 'Tag_2'],
    ['flowcore_2', 'flowcore'],
    ['_empty', ''],
    ['n\uFFFDl', 'n\0l'],
  ]
  assert.deepEqual(
    footerOf(path)
      .columns.filter(each => 'source' in each)
      .map(({ name, source }) => [name, source]),
    renamed,
  )
  assert.deepEqual(
    outputs[0].columns.filter(({ key }) => key !== undefined).map(({ name, key }) => [name, key]),
    renamed,
  )
  assert.deepEqual(Object.values((await rowsOf(path))[2]).slice(3, 11), ['1', '2', '3', '4', '5', '6', '7', '8'])
})

test('the envelope keeps its fields and the keys that were null', async () => {
  const old =
    '{"payload":{"a":2},"aggregator":"f","dataCore":"d","timeBucket":"20250601120000","eventId" : "x","added":[1]}'
  const { path } = await exported([
    eventJson('f/e', { a: null, b: 1, c: null }, { eventId: 'id' }),
    eventJson('f/e', 'null'),
    old,
    { a: 3 },
  ])
  const rows = await secondReader(path)
  assert.deepEqual(rows[0].flowcore, {
    eventId: 'id',
    dataCoreId: 'core-1',
    flowType: 'f',
    eventType: 'e',
    timeBucket: '20250601120000',
    metadata: { producer: 'shop' },
    validTime: '2025-06-01T12:00:00.000Z',
    nullKeys: ['a', 'c'],
  })
  assert.deepEqual(await asText(path, '_payload'), [null, 'null', null, null])
  assert.deepEqual(rows[2].flowcore, {
    eventId: 'x',
    dataCoreId: 'd',
    flowType: 'f',
    timeBucket: '20250601120000',
    added: [1],
  })
  assert.equal(rows[3].flowcore, null)
})

test('half a surrogate pair becomes U+FFFD and is kept in _exact, and a repeated key keeps its last value', async () => {
  const { path, log } = await exported(['{"s":"cut \\ud83d","o":{"k":"\\ude00\\ud83d\\ude00"},"r":"x","r":1}'], {
    repeatsKeys: true,
  })
  assert.deepEqual(await secondReader(path), [
    {
      s: 'cut \uFFFD',
      o: { k: '\uFFFD😀' },
      r: 1n,
      _exact: { s: '"cut \\ud83d"', o: '{"k":"\\ude00\\ud83d\\ude00"}' },
    },
  ])
  assert.match(log, /1 key repeated/)
})

test('a new key on each event overflows into _extra', async () => {
  const length = IS_LONG ? 100_000 : 5000
  const { path } = await exported(Array.from({ length }, (_, i) => eventJson('a/b', { [`k${i}`]: i, k0: i })))
  assert.deepEqual(Object.keys(await typesOf(path)), [
    ...Object.keys(ENVELOPE),
    ...Array.from({ length: 1000 }, (_, i) => `k${i}`),
    '_extra',
  ])
  const [row] = await sql(
    `SELECT count(_extra) AS extras, bool_and(_extra::VARCHAR = '{"k' || k0 || '":' || k0 || '}') AS ok, sum(k999) AS last FROM ${quote(path)}`,
  )
  assert.deepEqual(row, { extras: String(length - 1000), ok: true, last: '999' })
})

test('nesting of any depth is kept', async () => {
  const deep = `${'['.repeat(30_000)}${']'.repeat(30_000)}`
  assert.deepEqual(await asText((await exported([`{"v":${deep}}`])).path, 'v'), [deep])
})

test('empty payloads and empty input still give a file', async () => {
  assert.equal((await rowsOf((await exported(['{}', '{}'])).path)).length, 2)
  const { path, log } = await exported([])
  assert.deepEqual(await rowsOf(path), [])
  assert.match(log, /no events/)
})

const CONVERTED = [
  ['VARCHAR', ['7', '"a"', '{"b":1}'], ['7', 'a', '{"b":1}']],
  ['JSON', ['7', '"7"'], ['7', '"7"']],
  ['int', ['"007"', '2.0', '1e3', '2500e-2', 'null'], ['7', '2', '1000', '25', null]],
  ['decimal(6, 2)', ['1.5', '"-0.250"', '0e-9'], ['1.50', '-0.25', '0.00']],
  ['DOUBLE', ['9007199254740993', '"1.5"'], ['9007199254740992.0', '1.5']],
  [
    'TIMESTAMP',
    ['"2025-06-01T12:00:00.123456789Z"', '1735689600'],
    ['2025-06-01 12:00:00.123456', '2025-01-01 00:00:00'],
  ],
  [
    'TIMESTAMPTZ',
    ['"2025-06-01T12:00:00+02:00"', '1735689600000'],
    ['2025-06-01 10:00:00+00', '2025-01-01 00:00:00+00'],
  ],
  ['DATE', ['"2025-06-01T00:00:00Z"'], ['2025-06-01']],
  ['UUID', ['"5b1e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13"'], ['5b1e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13']],
]

for (const [type, values, expected] of CONVERTED) {
  test(`--column-type ${type} converts ${values}`, async () => {
    assert.deepEqual(
      await asText(
        (
          await exported(
            values.map(value => `{"v":${value}}`),
            { columnTypes: { v: type } },
          )
        ).path,
        'v',
      ),
      expected,
    )
  })
}

const REFUSED = [
  ['BIGINT', '2.5'],
  ['BIGINT', '25e-1'],
  ['BIGINT', '"0x10"'],
  ['BIGINT', '"abc"'],
  ['BIGINT', '""'],
  ['INTEGER', '3000000000'],
  ['BIGINT', 'true'],
  ['DECIMAL(6,2)', '1.005'],
  ['DOUBLE', '1e999'],
  ['DOUBLE', '1e-999'],
  ['FLOAT', '0.123456789'],
  ['BOOLEAN', '2'],
  ['TIME', '"12:00:00+02"'],
  ['TIMESTAMP', '"2025-06-01T12:00:00+02:00"'],
  ['TIMESTAMP', '12'],
  ['TIMESTAMPTZ', '0.5'],
  ['DATE', '"2025-06-01T12:00:00"'],
  ['DATE', '"2025-02-30"'],
]

for (const [type, value] of REFUSED) {
  test(`--column-type ${type} refuses ${value}`, async () => {
    await assert.rejects(
      exported([`{"v":${value}}`], { columnTypes: { v: type } }),
      /^Error: Column "v" holds .* cannot keep\. Give another --column-type/,
    )
  })
}

test('--split gives each event type its own file and columns, inside the output folder', async () => {
  const out = tempFolder()
  const { files } = await succeeds([
    tempFile([eventJson('f/a', { n: 1 }), eventJson('../..', { n: 'x' }), eventJson('f/a', { n: 2 })]),
    '--split',
    '-o',
    out,
  ])
  assert.deepEqual(
    files.map(({ path, rows }) => [path, rows]),
    [
      [join(out, '%2E./%2E..parquet'), 1],
      [join(out, 'f/a.parquet'), 2],
    ],
  )
  assert.deepEqual(await typesOf(files[1].path), { ...ENVELOPE, n: 'BIGINT' })
})
