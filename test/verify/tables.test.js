import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { snapshotPostgres } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { BIN, MEASURED_NODE, memoryLogger, peakMb, run, tempFolder } from '../support/cli.js'
import { IS_LONG, runsOf, seedOf } from '../support/effort.js'
import { database } from '../support/postgres.js'
import { against, disproves, linesOf, proves, verified } from '../support/proof.js'
import { parquetFiles } from '../support/read.js'
import { HASH_ENV } from '../support/redaction.js'
import { postgresProgram } from '../support/servers.js'

Object.assign(process.env, HASH_ENV)

async function snapshot(db, options) {
  const outputDir = tempFolder()
  await snapshotPostgres({ db: { url: db.url }, outputDir, ...options }, memoryLogger())
  return outputDir
}

// a type, and two values that are as close as can be
const NEIGHBOURS = [
  ['bigint', '1234567890123456789', '1234567890123456788'],
  ['numeric', '1.5', '1.50001'],
  ['numeric(38,10)', '1234567890123456789012345678.0000000001', '1234567890123456789012345678.0000000002'],
  ['numeric(20,2)', '0', '-0.01'],
  ['numeric(38,0)', '1', '18446744073709551616'],
  ['uuid', '80000000-0000-0001-0000-000000000002', '80000000-0000-0002-0000-000000000001'],
  ['float8', '0', '-0'],
  ['real', '0.1', '0.10000001'],
  ['interval', '1 mon -3 days -00:00:00.000001', '1 mon -3 days -00:00:00.000002'],
  ['interval', '1 day', '24:00:00'],
  ['timestamptz', '2024-01-01 00:00:00.000001+00', '2024-01-01 00:00:00+00'],
  ['date', '0044-03-15 BC', '0044-03-15'],
  ['text', '', null],
  ['text', 'a', 'a '],
  ['bytea', '\\x00', '\\x0000'],
  ['int[]', '{}', '{NULL}'],
  ['text[]', '{"NULL"}', '{NULL}'],
  ['jsonb', '{"a": 7}', '{"a": "7"}'],
  ['boolean', 'f', null],
]

test('generated tables verify, and any one change is named by its key and column', async () => {
  const db = await database()
  const columns = fc.array(fc.constantFrom(...NEIGHBOURS), { minLength: 1, maxLength: 5 })
  const property = async (types, hasKey, row, pick) => {
    const at = pick % types.length
    await db.query(
      `DROP TABLE IF EXISTS t; CREATE TABLE t (id int ${hasKey ? 'PRIMARY KEY' : ''}, ${types.map(([type], index) => `c${index} ${type}`)})`,
    )
    await db.query(
      `INSERT INTO t SELECT n, ${types.map(([type], index) => `$${index + 1}::${type}`)} FROM generate_series(1, 3) n`,
      types.map(([, value]) => value),
    )
    const out = await snapshot(db)
    await proves(out, against(db))
    await db.query(`UPDATE t SET c${at} = $1 WHERE id = ${row}`, [types[at][2]])
    const [{ kind, row: name, column, source, output }, ...others] = (await disproves(out, against(db))).differences
    assert.deepEqual([kind, column, others], ['different', `c${at}`, []])
    assert.match(name, new RegExp(`^the row with id = ${row}`))
    assert.notEqual(source, output)
  }
  const examples = NEIGHBOURS.map(each => [[each], true, 2, 0])
  await fc.assert(fc.asyncProperty(columns, fc.boolean(), fc.integer({ min: 1, max: 3 }), fc.nat(), property), {
    seed: seedOf(14),
    numRuns: examples.length + runsOf(4, 60),
    examples,
  })
})

const ORDERS = `CREATE TABLE t (id int PRIMARY KEY, email text, created_at timestamptz);
  INSERT INTO t VALUES (1, 'a', '2024-06-01Z'), (2, 'b', '2024-12-31 23:59Z'), (3, 'c', '2025-01-01Z')`

test('an archive may hold rows that the source has lost, and a snapshot may not', async () => {
  const { db, out, cycle } = await archive(`${ORDERS}; CREATE TABLE other (n int)`)
  await cycle()
  const copy = await snapshot(db, { tables: ['t'] })
  await db.query('DELETE FROM t WHERE id = 1')
  assert.equal((await proves(out, against(db))).extra, 1)
  assert.deepEqual((await disproves(copy, against(db))).differences, [{ kind: 'extra', row: 'the row with id = 1' }])
  await db.query(`INSERT INTO t VALUES (4, 'd', now())`)
  assert.match((await verified(out, against(db))).verdict, /1 row missing.*all newer than the last export/)
  const { stdout, code } = await run(
    ['verify', out, '--source', 'postgres', '--table', 't', '-s', '2024-01-01', '-e', '2024-12-31'],
    db,
  )
  assert.deepEqual(
    [code, stdout.trimEnd().split('\n').at(-1)],
    [
      0,
      `Proved: the output has each of the source's 1 row (from 2024-01-01T00:00:00.000Z up to 2025-01-01T00:00:00.000Z, by "created_at"; of "t") once, with every value equal.`,
    ],
  )
  await db.query(`INSERT INTO t VALUES (5, 'e', '2024-01-01Z')`)
  assert.equal((await disproves(out, against(db))).areNewer, false)
})

test('conditions, chosen columns, queries and redactions are remembered, and a new column is a difference', async () => {
  const db = await database(ORDERS)
  const narrowed = [
    { where: 'id < 3' },
    { hashColumns: ['email'], dropColumns: ['created_at'] },
    { queries: { q: 'SELECT count(*) FROM t' } },
    { columns: ['id'] },
  ]
  const outs = []
  for (const options of narrowed) outs.push(await snapshot(db, options))
  const ends = await Promise.all(
    outs.map(async (out, index) => {
      const { verdict } = await verified(out, { ...against(db), tables: [narrowed[index].queries ? 'q' : 't'] })
      return /^Proved: .* once, (.*)/.exec(verdict)[1]
    }),
  )
  assert.deepEqual(ends, [
    'apart from the rows outside --where "id < 3".',
    'apart from the dropped "public.t.created_at"; the hashed "public.t.email".',
    'with every value equal.',
    'apart from "public.t.email", "public.t.created_at", outside --columns.',
  ])
  assert.equal((await disproves(outs[0], { ...against(db), where: 'id > 1' })).missing, 1)
  await db.query('ALTER TABLE t ADD note text')
  assert.deepEqual((await disproves(outs[0], against(db))).faults, ['The output has no column "note". Export again.'])
  await snapshot(db, { ...narrowed[0], outputDir: outs[0], overwrite: true })
  await proves(outs[0], against(db))
  assert.deepEqual((await verified(outs[3], against(db))).omissions[0].names.at(-1), 'public.t.note')
})

test('rows of a detached partition count where they were archived', async () => {
  const { db, out, cycle } =
    await archive(`CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz) PARTITION BY RANGE (id);
    CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, '2024-01-01Z')`)
  await cycle()
  await cycle(`ALTER TABLE t DETACH PARTITION p; INSERT INTO p VALUES (2, '2024-01-01Z')`)
  assert.equal((await proves(join(out, 'table=p'), { ...against(db), tables: ['p'] })).sourceRows, 2)
})

// a type and a value as they were exported, and as they are afterwards
const LOSSY = [
  ['date', '2025-01-01', 'timestamp', '2025-01-01 13:14:15'],
  ['int', '7', 'text', '007'],
  ['int', '0', 'float8', '-0'],
  ['int', '1', 'numeric', '1.4'],
  ['real', '0.1', 'float8', '0.100000001'],
  ['float8', '9007199254740992', 'bigint', '9007199254740993'],
  ['boolean', 't', 'text', 'yes'],
  ['timestamp', '2025-01-01', 'timestamptz', '2025-01-01Z'],
  ['interval', '1 day', 'text', 'about 1 day'],
  ['uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'text', 'A0EEBC999C0B4EF8BB6D6BB9BD380A11'],
  ['int[]', '{1}', 'text', '["1"]'],
  ['int[]', '{1,2}', 'int[]', '[0:1]={1,2}'],
  ['int[]', '{NULL}', 'int[]', '{{1,2}}'],
  ['text[]', '{"[\\"a\\"]"}', 'text[]', '{{a}}'],
  ['numeric[]', '{NULL,1}', 'numeric[]', '{NaN,1}'],
  ['int[]', '{NULL}', 'bigint[]', '{9000000000}'],
]
const WIDER = [
  ['int', '7', 'bigint', '7'],
  ['numeric(5,2)', '1.5', 'numeric', '1.500'],
  ['varchar(5)', 'a', 'text', 'a'],
  ['float8', '5', 'bigint', '5'],
  ['int[]', '{1,NULL}', 'bigint[]', '{1,NULL}'],
]

test('a value that only a lossy cast makes equal differs, and one in a wider type does not', async () => {
  const all = [...LOSSY, ...WIDER]
  const db = await database()
  const fill = async at => {
    for (const [index, each] of all.entries()) {
      await db.query(`DROP TABLE IF EXISTS t${index}; CREATE TABLE t${index} (id int PRIMARY KEY, v ${each[at]})`)
      await db.query(`INSERT INTO t${index} VALUES (1, $1)`, [each[at + 1]])
    }
  }
  await fill(0)
  const out = await snapshot(db)
  await fill(2)
  const { checks } = await verified(out, against(db))
  const differing = all.filter((_, index) => checks.find(({ path }) => path.endsWith(`.t${index}`)).different === 1)
  assert.deepEqual(differing, LOSSY)
})

test('a chosen type passes with its rounding named, and a value that it would refuse differs', async () => {
  const db = await database(`CREATE TABLE t (id int PRIMARY KEY, n numeric, code text, day text, at bigint);
    INSERT INTO t VALUES (1, 0.12345678901234567891, '007', '2025-01-01T00:00Z', 1638422847287)`)
  const columnTypes = { id: 'BIGINT', n: 'DOUBLE', code: 'INTEGER', day: 'DATE', at: 'TIMESTAMPTZ' }
  const out = await snapshot(db, { columnTypes })
  const { equal, omissions } = await verified(out, against(db))
  assert.deepEqual([equal, omissions[0].names], [true, ['n', 'code', 'day', 'at'].map(name => `public.t.${name}`)])
  for (const [column, value] of [
    ['code', '7.2'],
    ['day', '2025-01-01 13:14'],
  ]) {
    await db.query(`UPDATE t SET code = '7', day = '2025-01-01'; UPDATE t SET ${column} = '${value}'`)
    assert.equal((await disproves(out, against(db))).differences[0].column, column)
  }
})

test('a table of 1,600 columns verifies in under 512 MB, and a change in it is named', async () => {
  const types = ['int DEFAULT 1', `text DEFAULT 'a'`, 'numeric DEFAULT 1.5', `date DEFAULT '2025-01-01'`]
  const columns = Array.from({ length: 1599 }, (_, n) => `c${n} ${types[n % 4]}`)
  const db = await database(
    `CREATE TABLE t (id int PRIMARY KEY, ${columns}); INSERT INTO t SELECT generate_series(1, ${IS_LONG ? 10_000 : 2500})`,
  )
  const args = ['verify', await snapshot(db), '--source', 'postgres']
  const { code, stderr } = await run(args, { env: db.env, program: [...MEASURED_NODE, BIN] })
  assert.ok(code === 0 && peakMb(stderr) < 512, stderr)
  await db.query('UPDATE t SET c1598 = 2.5 WHERE id = 7')
  const { stdout } = await run(args, { env: db.env })
  assert.match(
    stdout,
    /^ {2}1 row different.* id = 7: "c1598" is 2.5000 in the source and 1.5000 in the output.\nNot proved: 1 row different\./m,
  )
})

test('a changed manifest, a missing part and a flipped bit fail without a source', async () => {
  const out = await snapshot(await database(ORDERS))
  const [[part], manifest] = [parquetFiles(out), join(out, 'public.t/_manifest.json')]
  for (const [file, change] of [
    [manifest, text => text.replace('"rows": 3', '"rows": 2')],
    [part, text => text.replace('PAR1', 'PAR0')],
  ]) {
    const before = readFileSync(file, 'latin1')
    writeFileSync(file, change(before), 'latin1')
    assert.match((await disproves(out)).faults[0], new RegExp(`${file}.* fails its checksum`))
    writeFileSync(file, before, 'latin1')
  }
  await proves(out)
  rmSync(part)
  assert.deepEqual((await disproves(out)).faults, [`${part} is missing.`])
})

test('cat gives rows as objects, with every digit', async () => {
  const db =
    await database(String.raw`CREATE TABLE t AS SELECT 9007199254740993 AS n, 1.10::numeric(38,20) AS d, 'NaN'::float8 AS f, 0.1::real AS r,
    timestamptz '2024-01-01 10:00:00.5+01' AS at, '\x00ff'::bytea AS b, interval '1 day' AS i, ARRAY[[1, NULL]] AS a, E'"\n' AS s, NULL::int AS none`)
  assert.deepEqual(await linesOf(await snapshot(db)), [
    String.raw`{"n":9007199254740993,"d":1.10000000000000000000,"f":NaN,"r":0.1,"at":"2024-01-01T09:00:00.5Z","b":"\\x00ff","i":{"months":0,"days":1,"micros":0},"a":[[1,null]],"s":"\"\n","none":null}`,
  ])
})

test(
  'Pagila verifies as a snapshot and as an archive',
  { skip: !process.env.PAGILA && 'PAGILA is not set' },
  async () => {
    const { db, out, cycle } = await archive('', { allTables: true })
    for (const file of ['pagila-schema.sql', 'pagila-data.sql'])
      execFileSync(postgresProgram('psql'), ['-q', '-f', join(process.env.PAGILA, file), db.url], { stdio: 'ignore' })
    await cycle()
    for (const path of [out, await snapshot(db)])
      assert.match((await verified(path, against(db))).verdict, /^Proved.* [\d,]{6} rows once/)
  },
)
