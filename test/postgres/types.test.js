import assert from 'node:assert/strict'
import { test } from 'node:test'

import fc from 'fast-check'

import { fails, succeeds, tempFolder } from '../support/cli.js'
import { onlyLong } from '../support/effort.js'
import { database, serverVersion } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'
import { column, needsPyarrow, pyarrow, quote, secondReader, typesOf } from '../support/read.js'
import { DECIMALS, element, INTERVAL, OWN_TYPES, TYPES } from '../support/types.js'

const version = await serverVersion()
const db = await database(OWN_TYPES)
await db.query(
  `ALTER DATABASE ${db.name} SET DateStyle = 'SQL, DMY'; ALTER DATABASE ${db.name} SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE ${db.name} SET extra_float_digits = -5`,
)
const env = { ...db.env, TZ: 'Europe/Rome' }
let tables = 0

/** Makes a table with a column for each list of values, and returns the words that export it. */
async function tableOf(columns) {
  const name = `t${tables++}`
  await db.query(`CREATE TABLE ${name} (${columns.map(([type], index) => `c${index} ${type}`)})`)
  for (let row = 0; row < Math.max(...columns.map(([, values]) => values.length)); row++) {
    await db.query(
      `INSERT INTO ${name} VALUES (${columns.map((_, index) => `$${index + 1}`)})`,
      columns.map(([, values]) => values[row] ?? null),
    )
  }
  return { name, args: ['postgres', 'snapshot', '--table', name, '-o', tempFolder()] }
}

async function exported({ args }, ...flags) {
  const { files } = await succeeds([...args, '--overwrite', ...flags], { env })
  // one query gives other values each time
  if (!args.includes('--query'))
    await proves(args.at(-1), { ...against(db), tables: [args[args.indexOf('--table') + 1]] })
  return files[0].path
}
const textsOf = (path, index) => column(`SELECT c${index}::VARCHAR FROM ${quote(path)}`)

test('every type reads back, alone and in arrays', async () => {
  const arrayOf = (type, cases) => [
    `{${[...cases.map(([text]) => element(text)), 'NULL'].join(type === 'box' ? ';' : ',')}}`,
    '{}',
    null,
  ]
  const table = await tableOf(
    TYPES.flatMap(([type, , cases]) => [
      [type, [...cases.map(([text]) => text), null]],
      [`${type}[]`, arrayOf(type, cases)],
    ]),
  )
  const path = await exported(table)
  const [rows, types, printed] = [
    await secondReader(path),
    await typesOf(path),
    await db.query(`SELECT * FROM ${table.name}`),
  ]
  const plain = value => (value instanceof Uint8Array ? new Uint8Array(value) : (value ?? null))
  for (const [index, [type, parquetType, cases]] of TYPES.entries()) {
    const [name, list] = [`c${index * 2}`, `c${index * 2 + 1}`]
    const expected = [...cases.map(([, stored], row) => stored ?? printed[row][name]), null]
    assert.deepEqual([types[name], types[list]], [parquetType, `${parquetType}[]`], type)
    assert.deepEqual(
      rows.slice(0, expected.length).map(row => plain(row[name])),
      expected,
      type,
    )
    assert.deepEqual(
      rows.slice(0, 3).map(row => row[list]?.map(plain) ?? null),
      [expected, [], null],
      `${type}[]`,
    )
    if (['VARCHAR', 'UUID', 'BIGINT', 'TIME'].includes(parquetType))
      assert.deepEqual(
        await textsOf(path, index * 2),
        printed.map(row => row[name]),
        type,
      )
  }
})

test('numerics keep every digit', async () => {
  const path = await exported(
    await tableOf(
      DECIMALS.flatMap(([type, , values]) => [
        [type, values],
        [`${type}[]`, [`{${values},NULL}`]],
      ]),
    ),
  )
  const types = await typesOf(path)
  const whole = text => text?.replace(/(?<=^|[[ -])\./g, '0.')
  for (const [index, [, type, values]] of DECIMALS.entries()) {
    assert.deepEqual([types[`c${index * 2}`], types[`c${index * 2 + 1}`]], [type, `${type}[]`])
    assert.deepEqual((await textsOf(path, index * 2)).slice(0, values.length).map(whole), values)
    assert.equal(whole((await textsOf(path, index * 2 + 1))[0]), `[${values.join(', ')}, NULL]`)
  }
})

test('pyarrow agrees on decimals, times, intervals and lists', needsPyarrow, async () => {
  const path = await exported(
    await tableOf([
      ['numeric', ['-123456789012345678901234.000042']],
      ['timestamptz', ['2024-06-01 20:00:00.000007+02']],
      ['interval', ['-1 mon 1 microsecond']],
      ['int[]', ['{{1,NULL},{3,4}}']],
    ]),
  )
  assert.deepEqual(pyarrow(path, 'ds.dataset(path).to_table().to_pylist()'), [
    {
      c0: '-123456789012345678901234.000042',
      c1: '2024-06-01 18:00:00.000007+00:00',
      c2: { months: -1, days: 0, micros: 1 },
      c3: [
        [1, null],
        [3, 4],
      ],
    },
  ])
})

test('random numerics, times and arrays read back as PostgreSQL prints them', async () => {
  const sample = arbitrary => fc.sample(fc.option(arbitrary), { seed: 5, numRuns: 300 })
  const decimal = (precision, scale) =>
    fc.bigInt(1n - 10n ** BigInt(precision), 10n ** BigInt(precision) - 1n).map(digits => `${digits}e-${scale}`)
  const time = fc
    .tuple(fc.date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true }), fc.nat(999))
    .map(([date, extra]) => date.toISOString().replace('Z', `${String(extra).padStart(3, '0')}Z`))
  const grid = fc
    .tuple(fc.integer({ min: 1, max: 3 }), fc.array(fc.option(fc.integer()), { minLength: 1, maxLength: 200 }))
    .map(([rows, row]) => Array(rows).fill(row))
  const shapes = [
    [3, 1],
    [9, 4],
    [15, 3],
    [18, 7],
    [19, 0],
    [30, 29],
    [38, 5],
  ]
  const table = await tableOf([
    ...shapes.map(([precision, scale]) => [`numeric(${precision},${scale})`, sample(decimal(precision, scale))]),
    ['timestamp', sample(time)],
    ['time', sample(time.map(iso => iso.slice(11, -1)))],
    ['date', sample(time)],
    ['int[]', sample(grid)],
    ['text[]', sample(fc.array(fc.option(fc.string({ unit: 'grapheme', maxLength: 30 }))))],
  ])
  const path = await exported(table)
  const printed = await db.query(`SELECT *, to_json(c10) AS grid, to_json(c11) AS texts FROM ${table.name}`)
  for (let index = 0; index < 10; index++)
    assert.deepEqual(
      await textsOf(path, index),
      printed.map(row => row[`c${index}`]),
    )
  assert.deepEqual(
    await column(`SELECT c10 FROM ${quote(path)}`),
    printed.map(row => JSON.parse(row.grid)),
  )
  assert.deepEqual(
    await column(`SELECT c11 FROM ${quote(path)}`),
    printed.map(row => JSON.parse(row.texts)),
  )
})

const UNFIT = [
  ['numeric(8,2)', ['1.50', 'NaN'], /NaN/],
  ['int[]', ['{1}', '{{1,2},{3,4}}'], /both 1 and 2 dimensions/],
  ['int[]', ['[0:1]={1,2}'], /lower bound/],
  ['timestamp', ['294276-01-01 00:00:00'], /past the year/],
]

for (const [type, values, message] of UNFIT) {
  test(`${type} holding ${values} is an error whose fix works`, async () => {
    const table = await tableOf([[type, values]])
    const { stderr } = await fails(
      table.args,
      /"public\.t\d+"\. Column "c0" holds .*--column-type "public\.t\d+\.c0=VARCHAR"/,
      { env },
    )
    assert.match(stderr, message)
    assert.deepEqual(await textsOf(await exported(table, '--column-type', 'c0=VARCHAR'), 0), values)
  })
}

const TEXT_ONLY = [
  ['time', '09:30:00.5', ['24:00:00'], 12],
  ['interval', '1 day', ['infinity', '-infinity'], 17],
]

for (const [type, usual, odd, since] of TEXT_ONLY) {
  const options = { skip: version < since && `it needs PostgreSQL ${since}` }
  test(`${type} holding ${odd} is text, and other columns of that type are not`, options, async () => {
    for (const value of odd) {
      const table = await tableOf([
        [type, [usual, value]],
        [`${type}[]`, [`{"${usual}",${value},NULL}`]],
        [type, [usual]],
      ])
      const path = await exported(table)
      const [types, rows] = [await typesOf(path), await secondReader(path)]
      assert.deepEqual([types.c0, types.c1, types.c2], ['VARCHAR', 'VARCHAR[]', type === 'time' ? 'TIME' : INTERVAL])
      assert.deepEqual([rows[0].c0, rows[1].c0, rows[0].c1.slice(0, 2)], [usual, value, [usual, value]])
    }
  })

  test(`${type} that becomes ${odd[0]} after its column was sized is an error`, options, async () => {
    // only the COPY sees the odd value
    const query = `q=SELECT (CASE WHEN current_query() LIKE 'COPY%' THEN '${odd[0]}' ELSE '${usual}' END)::${type} AS c0`
    const args = ['postgres', 'snapshot', '--query', query, '-o', tempFolder()]
    await fails(args, /Column "c0" holds (24:00|an infinite).*--column-type "q\.c0=VARCHAR"/, { env })
    assert.deepEqual(await textsOf(await exported({ args }, '--column-type', 'q.c0=VARCHAR'), 0), [odd[0]])
  })
}

test('24:00:00 is text with --portable, and is refused as a chosen TIME', async () => {
  const table = await tableOf([['time', ['24:00:00']]])
  assert.deepEqual(await secondReader(await exported(table, '--portable')), [{ c0: '24:00:00' }])
  await fails([...table.args, '--overwrite', '--column-type', 'c0=TIME'], /"24:00:00", which TIME cannot keep/, { env })
})

test('--portable and --column-type change types without changing values', async () => {
  const id = '5b1e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13'
  const table = await tableOf([
    ['uuid', [id]],
    ['time[]', ['{12:00:00.5}']],
    ['numeric', ['2.50']],
    ['jsonb', ['{"a": 1}']],
    ['timestamptz', ['2024-01-01 12:00+00']],
  ])
  const path = await exported(
    table,
    '--portable',
    '--column-type',
    `${table.name}.c2=DOUBLE`,
    '--column-type',
    'c3=JSON',
  )
  assert.deepEqual(Object.values(await typesOf(path)), ['VARCHAR', 'VARCHAR[]', 'DOUBLE', 'JSON', 'TIMESTAMPTZ'])
  assert.deepEqual(Object.values((await secondReader(path))[0]).slice(0, 4), [id, ['12:00:00.5'], 2.5, { a: 1 }])
  const refused = (type, message, code) =>
    fails([...table.args, '--overwrite', '--column-type', type], message, { env, code })
  await refused('c2=INTEGER', /Column "c2" holds "2.50"/)
  await refused('c4=DATE', /Column "c4" holds "2024-01-01 12:00:00\+00"/)
  await refused('c9=INTEGER', /names "c9", which no chosen table has/, 2)
})

test('a value larger than the usual memory limit allows is exported by both commands', onlyLong, async () => {
  await db.query(`CREATE TABLE huge AS SELECT now() AS created_at, repeat('0123456789', 18000000) AS body`)
  for (const words of [['snapshot'], ['sync', '--once']]) {
    const { files } = await succeeds(['postgres', ...words, '--table', 'huge', '-o', tempFolder()], { env })
    assert.deepEqual(await column(`SELECT strlen(body)::INTEGER FROM ${quote(files[0].path)}`), [180_000_000])
  }
})
