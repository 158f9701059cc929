// Dates and times in other spellings than ISO 8601, and Unix times.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { fails, run, tempFile, tempFolder } from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { column, quote, secondReader, typesOf } from '../support/read.js'

const texts = (path, name = 'at') => column(`SELECT "${name}"::VARCHAR FROM ${quote(path)}`)
const records = values => values.map(at => ({ at }))
const MARCH = ['2024-03-04', '2024-03-25']
const TEN = ['2024-03-04 10:00:00', '2024-03-25 22:05:07']
const UTC = TEN.map(time => `${time}+00`)

const SPELLINGS = [
  [['2024/03/04', '2024/03/25'], 'DATE', MARCH],
  [['2024/3/4', '2024/3/25'], 'DATE', MARCH],
  [['2024-3-4', '2024-3-25'], 'DATE', MARCH],
  [['4 Mar 2024', '25 Mar 2024'], 'DATE', MARCH],
  [['25 Mar 2024', '4 Mar 2024'], 'DATE', MARCH.toReversed()],
  [['4 May 2024', '25 March 2024'], 'DATE', ['2024-05-04', '2024-03-25']],
  [['04-Mar-2024', '25-Mar-2024'], 'DATE', MARCH],
  [['Mar 4, 2024', 'Mar 25, 2024'], 'DATE', MARCH],
  [['Monday, March 4, 2024', 'Monday, March 25, 2024'], 'DATE', MARCH],
  [['04.03.2024', '25.03.2024'], 'DATE', MARCH],
  [['04/03/2024', '25/03/2024'], 'DATE', MARCH],
  [['03/04/2024', '03/25/2024'], 'DATE', MARCH],
  [['3/4/2024', '3/25/2024'], 'DATE', MARCH],
  [['03/03/2024'], 'DATE', ['2024-03-03']],
  [['3/4/2024 10:00:00 AM', '3/25/2024 10:05:07 PM'], 'TIMESTAMP', TEN],
  [['04.03.2024 10:00:00', '25.03.2024 22:05:07'], 'TIMESTAMP', TEN],
  [['Mar 4, 2024 at 12:00 AM', 'Mar 4, 2024 at 1:00 PM'], 'TIMESTAMP', ['2024-03-04 00:00:00', '2024-03-04 13:00:00']],
  [['Mon, 04 Mar 2024 10:00:00 GMT', 'Mon, 25 Mar 2024 22:05:07 GMT'], 'TIMESTAMPTZ', UTC],
  [['Mon, 4 Mar 2024 11:00:00 +0100', 'Mon, 25 Mar 2024 23:05:07 +0100'], 'TIMESTAMPTZ', UTC],
  [['4 Mar 2024 05:00:00 EST', '25 Mar 2024 17:05:07 EST'], 'TIMESTAMPTZ', UTC],
  [['04/Mar/2024:03:00:00 -0700', '25/Mar/2024:15:05:07 -0700'], 'TIMESTAMPTZ', UTC],
  [['Mon Mar 04 10:00:00 +0000 2024', 'Mon Mar 25 22:05:07 +0000 2024'], 'TIMESTAMPTZ', UTC],
  [['Mon Mar 04 2024 11:00:00 GMT+0100 (Central European Standard Time)'], 'TIMESTAMPTZ', [UTC[0]]],
  [['2024-03-04 10:00:00 UTC', '2024-03-25 22:05:07 UTC'], 'TIMESTAMPTZ', UTC],
  [['2024-03-04 10:00:00 UTC', '2024-03-04 10:00:00.12 UTC'], 'TIMESTAMPTZ', [UTC[0], '2024-03-04 10:00:00.12+00']],
  [['2024-03-04 10:00:00.120 UTC'], 'TIMESTAMPTZ', ['2024-03-04 10:00:00.12+00']],
  [['2024-03-04 11:00:00 +0100', '2024-03-25 23:05:07 +0100'], 'TIMESTAMPTZ', UTC],
  [['2024-03-04T11:00:00+0100', '2024-03-25T23:05:07+0100'], 'TIMESTAMPTZ', UTC],
  [['2024-03-04 11:00:00+01', '2024-03-25 23:05:07+01'], 'TIMESTAMPTZ', UTC],
]

test('each spelling has its type, and comes back as spelled when the column becomes text', async () => {
  const names = SPELLINGS.map((_, index) => `at${index}`)
  const rowOf = (n, valueOf) => ({
    n,
    ...Object.fromEntries(SPELLINGS.map(([values], index) => [names[index], valueOf(values)])),
  })
  const rows = [0, 1].map(n => rowOf(n, values => values[n]))
  const { path } = await exported(rows)
  const { add, read } = dataset()
  await add(rows)
  await add(rowOf(2, () => 'never'))
  const [types, spelled] = [await typesOf(path), await read(`n, ${names}`)]
  for (const [index, [values, type, typed]] of SPELLINGS.entries()) {
    assert.deepEqual(
      [types[names[index]], await texts(path, names[index]), spelled.map(row => row[index + 1])],
      [type, [typed[0], typed[1] ?? null], [values[0], values[1] ?? null, 'never']],
    )
  }
})

test('a mix of spellings and offsets is typed, and each comes back', async () => {
  const groups = [
    ['2024-03-04', '4 Mar 2024', '25/03/2024', '04/03/2024', '04-MAR-2024'],
    ['3/25/2024 1:00 pm', '2024-03-04T10:00:00', '2024/03/04'],
  ]
  const { add, read, types } = dataset()
  await add(groups[0].map((at, n) => ({ n, at, zoned: `Mon, 4 Mar 2024 1${n}:00:00 +0${n}00` })))
  assert.deepEqual(await read('DISTINCT zoned::VARCHAR'), [[UTC[0]]])
  assert.equal((await types()).at, 'DATE')
  await add({ n: 5, at: '25 Mar 2024 10:00' })
  assert.equal((await types()).at, 'TIMESTAMP')
  await add(groups[1].map((at, n) => ({ n: n + 6, at })))
  assert.deepEqual(
    (await read('n, "at"')).map(([, at]) => at),
    [...groups[0], '25 Mar 2024 10:00', ...groups[1]],
  )
})

const TEXTS = [
  ['20240304'],
  ['1.2.3', '10.15.7'],
  ['2024.03.04'],
  ['1.20.2024'],
  ['555-123-2024'],
  ['+45 12 03 2024'],
  ['31/04/2024'],
  ['Tue, 4 Mar 2024 10:00:00 GMT'],
  ['2024-03-04 10:00:00 CST'],
  ['25/03/2024', '03/25/2024'],
  ['03/04/2024'],
  ['25/03/24'],
]

for (const values of TEXTS) {
  test(`${values.join(' and ')} stays text`, async () => {
    const { path } = await exported(records(values))
    assert.deepEqual(await secondReader(path, { utf8: true }), records(values))
  })
}

test('a version that looks like a date stays text', async () => {
  assert.deepEqual(await typesOf((await exported([{ appVersion: '13.1.2020' }])).path), { appVersion: 'VARCHAR' })
})

test('dates that can be read in two ways get a message, and --date-format settles them', async () => {
  const [input, out] = [tempFile([{ born: '03/04/2024', short: '3/4/24 1:05 PM' }]), tempFolder()]
  const { stdout } = await run([input, '-o', out, '-f', 'a'])
  assert.match(stdout, /"born", "short" can be read in more than one way.*--date-format "born=DD\/MM\/YYYY"/)
  const formats = ['--date-format', 'born=DD/MM/YYYY', '--date-format', 'short=M/D/YY h:mm A']
  await run([input, '-o', out, '-f', 'a', '--overwrite', ...formats])
  assert.deepEqual(await typesOf(`${out}/a.parquet`), { born: 'DATE', short: 'TIMESTAMP' })
  assert.deepEqual(await texts(`${out}/a.parquet`, 'born'), ['2024-04-03'])
  assert.deepEqual(await texts(`${out}/a.parquet`, 'short'), ['2024-03-04 13:05:00'])
  await fails([input, '-o', out, '--date-format', 'born=MM/YYYY'], /needs a year, a month and a day/, { code: 2 })
  await fails(
    [input, '-o', out, '--date-format', 'short=DD/MM/YYYY h:mm A'],
    /"short" holds "3\/4\/24 1:05 PM" in line 1/,
  )
  await fails([input, '-o', out, '--column-type', 'born=DATE'], /"born" holds "03\/04\/2024" in line 1/)
})

test('--date-format converts the text that a dataset holds, and is remembered', async () => {
  const { add, read } = dataset()
  await add({ at: '03/04/2024' })
  await add({ at: '05/04/2024' }, { dateFormats: { at: 'DD/MM/YYYY' } })
  await add({ at: '06/04/2024' })
  await assert.rejects(add({ at: '04/25/2024' }), /holds "04\/25\/2024"/)
  assert.deepEqual((await read('"at"')).flat(), ['2024-04-03', '2024-04-05', '2024-04-06'])
})

test('a later date keeps the order of a dataset, and one that contradicts it is a conflict', async () => {
  const started = async () => {
    const data = dataset()
    await data.add({ n: 1, at: '03/25/2024' })
    await data.add({ n: 2, at: '03/04/2024' })
    return data
  }
  const late = [
    { n: 3, at: '25/03/2024' },
    { n: 4, at: '05/03/2024' },
  ]
  const values = async ({ read }) => (await read('n, "at"')).map(([, at]) => at)
  const [widened, rescued] = [await started(), await started()]
  await assert.rejects(widened.add(late, { onConflict: 'fail' }), /holds "25\/03\/2024"/)
  await widened.add(late, { onConflict: 'widen' })
  assert.deepEqual(await values(widened), ['03/25/2024', '03/04/2024', '25/03/2024', '05/03/2024'])
  assert.equal((await rescued.add(late, { onConflict: 'rescue' })).rescued, 2)
  assert.deepEqual(await values(rescued), ['2024-03-25', '2024-03-04', null, null])
})

const UNIX = [
  [['1638422847.28721', '1638422847'], 'TIMESTAMPTZ', ['2021-12-02 05:27:27.28721+00', '2021-12-02 05:27:27+00']],
  [['1638422847.2872150'], 'TIMESTAMPTZ', ['2021-12-02 05:27:27.287215+00']],
  [['1638422847287215000'], 'TIMESTAMPTZ', ['2021-12-02 05:27:27.287215+00']],
  [['1638422847.2872155'], 'DOUBLE'],
  [['1638422847.5', '0.5'], 'DOUBLE'],
  [['1638422847287215000', '1638422847287215001'], 'BIGINT'],
]

for (const [values, type, read = values] of UNIX) {
  test(`the Unix times ${values.join(' and ')} are ${type}`, async () => {
    const { path } = await exported(values.map(value => `{"ts":${value},"size":${value}}`))
    const { ts, size } = await typesOf(path)
    assert.deepEqual([ts, size === 'TIMESTAMPTZ'], [type, false])
    assert.deepEqual(await texts(path, 'ts'), read)
  })
}

test('Unix times that meet other numbers are their numbers again', async () => {
  const { add, read } = dataset()
  await add('{"a_at":1638422847.28721,"b_at":1638422847287215000,"c_at":1638422847}')
  await add('{"a_at":7,"b_at":7,"c_at":1638422847.5}')
  assert.deepEqual(await read('a_at, b_at, c_at::VARCHAR'), [
    [7, '7', '2021-12-02 05:27:27.5+00'],
    [1638422847.28721, '1638422847287215000', '2021-12-02 05:27:27+00'],
  ])
})

test('--column-type TIMESTAMPTZ takes every Unix time, and keeps what it rounds', async () => {
  const values = ['1638422847.2872155', '0', '1638422847', '1638422847287215499', '1638422847287.5']
  const { path } = await exported(
    values.map(value => `{"at":${value}}`),
    { columnTypes: { at: 'TIMESTAMPTZ' } },
  )
  const clock = fraction => `2021-12-02 05:27:27${fraction}+00`
  assert.deepEqual(await texts(path), [
    clock('.287216'),
    '1970-01-01 00:00:00+00',
    clock(''),
    clock('.287215'),
    clock('.2875'),
  ])
  assert.deepEqual(await column(`SELECT _exact ->> 'at' FROM ${quote(path)}`), [
    values[0],
    null,
    null,
    values[3],
    values[4],
  ])
})
