// What an archive does when rows, columns and types change under it.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { archive } from '../support/archive.js'
import { BIN, MEASURED_NODE, peakMb, succeeds } from '../support/cli.js'
import { IS_LONG, onlyLong } from '../support/effort.js'
import { contentsOf, parquetFiles, typesOf } from '../support/read.js'

const KEYED = `CREATE TABLE t (id int PRIMARY KEY, v text, created_at timestamptz);
  INSERT INTO t VALUES (1, 'a', '2024-01-01Z'), (2, 'b', '2024-01-01Z'), (3, 'c', '2024-01-02Z'), (4, 'd', now())`
const typeOf = async ({ out }, name) => (await typesOf(parquetFiles(`${out}/table=t`)[0]))[name]

test('an update that leaves the timestamp alone arrives, and the old version is superseded', async () => {
  const { cycle, rows, superseded, out } = await archive(KEYED, { fullCheck: '1d' })
  await cycle()
  const before = contentsOf(`${out}/table=t`)
  const { rows: added, updated, rewritten } = await cycle(`UPDATE t SET v = 'z' WHERE id IN (2, 4)`)
  assert.deepEqual([added, updated, rewritten, await rows('id, v')], [0, 1, 1, ['1 a', '2 b', '3 c', '4 z']])
  await cycle('', { fullCheck: undefined })
  assert.deepEqual(
    [await rows('id, v'), await superseded('id, v')],
    [
      ['1 a', '2 z', '3 c', '4 z'],
      ['2 b', '4 d'],
    ],
  )
  assert.deepEqual(contentsOf(`${out}/table=t`)[1], before[1])
})

for (const key of ['PRIMARY KEY', '']) {
  test(`writing the same values again writes no file, ${key ? 'with' : 'without'} a key`, async () => {
    const { cycle, writesNothing } = await archive(KEYED.replace('PRIMARY KEY', key))
    await cycle()
    await writesNothing('UPDATE t SET id = id')
    await writesNothing('VACUUM FULL t')
    await writesNothing(
      'CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO copy TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t',
    )
    await writesNothing('ALTER TABLE t ALTER v TYPE varchar(9)')
  })
}

test('a view has no xmin, and its changes still arrive', async () => {
  const { cycle, rows, writesNothing } = await archive(`${KEYED}; CREATE VIEW w AS TABLE t`, { tables: ['w'] })
  await cycle()
  await writesNothing('UPDATE t SET id = id')
  await cycle(`UPDATE t SET v = 'z' WHERE id = 2`)
  assert.deepEqual(await rows('id, v', 'w'), ['1 a', '2 b', '2 z', '3 c', '4 d'])
})

test('an added column gets its default, and a dropped one keeps its values through updates', async () => {
  const { cycle, rows, superseded } = await archive(KEYED, { fullCheck: '1d' })
  await cycle()
  await cycle(`DELETE FROM t WHERE id = 1; ALTER TABLE t ADD tier text DEFAULT 'free'`)
  assert.deepEqual([await rows('id, tier'), await superseded()], [['1 -', '2 free', '3 free', '4 free'], []])
  await cycle('ALTER TABLE t DROP v')
  await cycle(`UPDATE t SET tier = 'paid' WHERE id > 2`, { fullCheck: undefined })
  assert.deepEqual(await rows('id, v, tier'), ['1 a -', '2 b free', '3 c paid', '4 d paid'])
})

test('a column that is added and filled in later repeats no row without a key', async () => {
  const { cycle, rows } = await archive(KEYED.replace('PRIMARY KEY', ''))
  await cycle()
  await cycle('ALTER TABLE t ADD n int')
  await cycle('UPDATE t SET n = id * 2')
  await cycle('ALTER TABLE t ADD serial serial PRIMARY KEY')
  assert.deepEqual(await rows('id, n, serial IS NULL'), ['1 2 false', '2 4 false', '3 6 false', '4 8 false'])
})

// the old type, two values, the new type with how to get there, and the type in the files if no row is gone
const MIGRATIONS = [
  ['json', [`{"b": 1,  "a": 2}`, '[1]'], 'jsonb', 'VARCHAR'],
  ['char(5)', ['ab', 'c'], 'text', 'VARCHAR'],
  ['text', ['5B1E7A52-0C3D-4F6E-9A21-7D8C4E0B6F13', '5b1e7a520c3d4f6e9a217d8c4e0b6f14'], 'uuid USING c::uuid', 'UUID'],
  ['text', ['007', '8'], 'integer USING c::int', 'INTEGER'],
  ['text', ['2024-01-01 10:00+02', 'Jan 5 2024'], 'timestamptz USING c::timestamptz', 'TIMESTAMPTZ'],
  ['boolean', ['t', 'f'], 'integer USING c::int', 'INTEGER'],
  ['timestamptz', ['2024-01-01 10:00:00.6Z', '2024-01-01 23:59:59.9Z'], 'timestamptz(0)', 'TIMESTAMPTZ'],
  [
    'timestamp',
    ['2024-01-01 10:00', '2024-01-01 20:00'],
    `timestamptz USING c AT TIME ZONE 'America/Denver'`,
    'TIMESTAMPTZ',
  ],
  ['date', ['2024-01-01', '2024-01-02'], 'timestamp', 'TIMESTAMP'],
  ['integer', ['1', '2'], 'bigint', 'BIGINT'],
  ['integer', ['1', '2'], 'text', 'VARCHAR'],
  ['bigint', ['1', '2'], 'smallint', 'SMALLINT'],
  ['numeric(6,2)', ['1.25', '2.5'], 'numeric(6,0)', 'DECIMAL(6,0)'],
  ['real', ['0.1', '1e10'], 'float8', 'DOUBLE'],
  ['integer', ['1', '2'], 'int[] USING ARRAY[c]', 'INTEGER[]'],
  ['text', ['a', 'b'], 'bytea USING c::bytea', 'BLOB'],
  ['interval', ['1 day', '2 mons'], 'text', 'VARCHAR'],
]

for (const [number, [from, [one, two], to, type]] of MIGRATIONS.entries()) {
  test(`${from} to ${to} repeats no row and loses none, wherever the column is`, async () => {
    const shapes = { keyless: '', other: ', PRIMARY KEY (id)', ...(from !== 'json' && { keyed: ', PRIMARY KEY (c)' }) }
    const isTime = /^(time|date)/.test(from)
    const tables = Object.entries(shapes).flatMap(([name, key], index) => {
      const both = [
        [name, key, ', created_at timestamptz DEFAULT now()'],
        [`${name}_${isTime ? 'by_it' : 'timeless'}`, key, ''],
      ]
      // outside the long tests, each kind of key is tried with a column of times and without one in turn
      return IS_LONG ? both : [both[(number + index) % 2]]
    })
    const each = statement => tables.map(([name, key, time]) => statement(name, key, time)).join('; ')
    const setUp = each(
      (name, key, time) =>
        `CREATE TABLE ${name} (id int, c ${from}${time}${key}); INSERT INTO ${name} VALUES (1, '${one}'), (2, '${two}')`,
    )
    const fresh = await archive(
      `CREATE TABLE t (id int, c ${from}); INSERT INTO t VALUES (1, '${one}'), (2, '${two}'); ALTER TABLE t ALTER c TYPE ${to}`,
      { allTables: true },
    )
    await fresh.cycle()
    const expected = await fresh.rows('id, c::VARCHAR')
    for (const isDeleted of [false, true]) {
      const { out, cycle, rows, superseded, writesNothing } = await archive(setUp, { allTables: true })
      await cycle()
      await cycle(
        each(name => `DELETE FROM ${name} WHERE id = 2 AND ${isDeleted}; ALTER TABLE ${name} ALTER c TYPE ${to}`),
      )
      await writesNothing(each(name => `UPDATE ${name} SET id = id`))
      for (const [name] of tables) {
        const ids = await rows('id', name)
        if (isDeleted)
          assert.deepEqual(
            [ids.filter(id => id === '1'), [...ids, ...(await superseded('id', name))].filter(id => id === '2')],
            [['1'], ['2']],
            name,
          )
        else
          assert.deepEqual(
            [await rows('id, c::VARCHAR', name), (await typesOf(parquetFiles(`${out}/table=${name}`)[0])).c],
            [expected, type],
            name,
          )
      }
    }
  })
}

test('after a change of zone, rows take the instants of the database, and no zone is guessed for those that are gone', async () => {
  const table = await archive(`CREATE TABLE t (id int PRIMARY KEY, created_at timestamp, paid timestamp);
    INSERT INTO t VALUES (1, '2024-01-01 20:00', '2024-01-01 10:00'), (2, '2024-01-01 21:00', NULL)`)
  const { cycle, rows, files, superseded } = table
  await cycle()
  const zoned = name => `ALTER ${name} TYPE timestamptz USING ${name} AT TIME ZONE 'America/Denver'`
  await cycle(`DELETE FROM t WHERE id = 2; ALTER TABLE t ${zoned('created_at')}, ${zoned('paid')}`)
  assert.deepEqual(await rows('id, created_at, paid'), [
    '1 2024-01-02 03:00:00+00 2024-01-01 17:00:00+00',
    '2 2024-01-01 21:00:00 -',
  ])
  assert.deepEqual(
    [await typeOf(table, 'paid'), await superseded('id, paid')],
    ['TIMESTAMPTZ', ['1 2024-01-01 10:00:00']],
  )
  assert.deepEqual(
    files().map(name => /day=\d+/.exec(name)?.[0]),
    [undefined, 'day=01', 'day=02'],
  )
  await table.writesNothing('UPDATE t SET id = id')
})

test('--column-type converts an archive, is remembered, and changes nothing if a row that is gone refuses it', async () => {
  const table = await archive(`CREATE TABLE t (id int PRIMARY KEY, fee numeric(6,2), created_at date);
    INSERT INTO t VALUES (1, 1.5, '2024-01-01'), (2, 2, '2024-01-02')`)
  const { cycle, rows, out } = table
  await cycle()
  const before = contentsOf(out)
  await assert.rejects(
    cycle('DELETE FROM t WHERE id = 1', { columnTypes: { fee: 'INTEGER' } }),
    /"fee" holds "1.50" in row 1 of .*day=01/,
  )
  assert.deepEqual(contentsOf(out), before)
  await cycle('', { columnTypes: { fee: 'DOUBLE' } })
  await cycle(`INSERT INTO t VALUES (3, 0.25, '2024-01-03')`)
  assert.deepEqual(
    [await typeOf(table, 'fee'), await rows('id, fee'), await table.superseded()],
    ['DOUBLE', ['1 1.5', '2 2', '3 0.25'], []],
  )
})

test('renamed columns are followed, the timestamp too', async () => {
  const { cycle, rows, superseded, writesNothing } = await archive(
    `CREATE TABLE t (id int PRIMARY KEY, a text, b int, created_at date);
    INSERT INTO t VALUES (1, 'gone', 1, '2024-01-01'), (2, 'x', 2, '2024-01-02')`,
    { timestampColumns: ['t=created_at'] },
  )
  await cycle()
  await cycle(`DELETE FROM t WHERE id = 1; UPDATE t SET a = 'y'`)
  await cycle(
    `ALTER TABLE t RENAME a TO a_old; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME created_at TO born; INSERT INTO t VALUES (3, 'z', 3, '2024-01-03')`,
  )
  assert.deepEqual(await rows('id, a_old, a, born'), ['1 gone 1 2024-01-01', '2 y 2 2024-01-02', '3 z 3 2024-01-03'])
  assert.deepEqual(await superseded('id, a_old, a'), ['2 x 2'])
  await cycle('ALTER TABLE t DROP a; ALTER TABLE t RENAME a_old TO a')
  assert.deepEqual([await rows('a, a_dropped'), await superseded('a, a_dropped')], [['gone 1', 'y 2', 'z 3'], ['x 2']])
  await writesNothing('UPDATE t SET id = id')
})

test('a reload with the same keys and timestamps brings its values', async () => {
  const { cycle, rows } = await archive(KEYED.replace('now()', `'2024-01-03Z'`))
  await cycle()
  await cycle(`TRUNCATE t; INSERT INTO t VALUES (1, 'again', '2024-01-01Z')`)
  await cycle(
    `DROP TABLE t; CREATE TABLE t (created_at timestamptz, id int PRIMARY KEY, v text); INSERT INTO t VALUES ('2024-01-02Z', 3, 'anew')`,
  )
  assert.deepEqual(await rows('id, v'), ['1 again', '2 b', '3 anew', '4 d'])
})

test("a role's settings change no text, in an archive or a snapshot, and a renamed label is followed", async () => {
  const { db, cycle, rows, writesNothing, out } =
    await archive(`CREATE SCHEMA other; CREATE TABLE other.x (); CREATE TYPE mood AS ENUM ('sad');
    CREATE TABLE t (r regclass, during tstzrange, m mood, created_at date); INSERT INTO t VALUES ('other.x', '[2024-01-01Z,)', 'sad', '2024-01-01')`)
  await cycle()
  await db.query(
    ['search_path = other', `TimeZone = 'Asia/Tokyo'`, 'quote_all_identifiers = on']
      .map(each => `ALTER DATABASE ${db.name} SET ${each}`)
      .join('; '),
  )
  await writesNothing('UPDATE t SET r = r')
  const { files } = await succeeds(
    [
      'postgres',
      'snapshot',
      '--table',
      't',
      '--where',
      `lower(during)::text LIKE '%09:00%'`,
      '-o',
      `${out}/table=copy`,
    ],
    db,
  )
  assert.deepEqual([files[0].rows, await rows('*', 'copy')], [1, await rows('*')])
  await cycle(`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`)
  assert.deepEqual(await rows('r, during, m'), ['other.x ["2024-01-01 00:00:00+00",) blue'])
})

const LARGE_ROWS = 2000

test(`a day of ${LARGE_ROWS} rows of 1 MB is changed in under 512 MB`, onlyLong, async () => {
  const { db, out, values } = await archive(`CREATE TABLE t (id int PRIMARY KEY, n int, body text, created_at date);
    INSERT INTO t SELECT i, 0, repeat(md5(i::text), 32768), '2024-01-01' FROM generate_series(1, ${LARGE_ROWS}) i`)
  for (const change of [
    '',
    `UPDATE t SET n = 1 WHERE id = 7; DELETE FROM t WHERE id <= ${LARGE_ROWS / 2} AND id <> 7; ALTER TABLE t ALTER n TYPE bigint`,
  ]) {
    await db.query(change)
    const { stderr } = await succeeds(['postgres', 'sync', '--once', '-o', out], {
      ...db,
      program: [...MEASURED_NODE, BIN],
    })
    assert.ok(peakMb(stderr) < 512, stderr)
  }
  assert.deepEqual(await values(`concat_ws(' ', count(DISTINCT id), count(*), sum(n), typeof(min(n)))`), [
    `${LARGE_ROWS} ${LARGE_ROWS} 1 BIGINT`,
  ])
})
