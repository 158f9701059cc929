import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { snapshotPostgres } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { fails, memoryLogger, ROOT, run, succeeds, tempFolder } from '../support/cli.js'
import { runsOf, seedOf } from '../support/effort.js'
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
      `Proved: the output has each of the source's 1 row (from 2024-01-01T00:00:00.000Z up to 2025-01-01T00:00:00.000Z; of "t") once, with every value equal.`,
    ],
  )
  await db.query(`INSERT INTO t VALUES (5, 'e', '2024-01-01Z')`)
  assert.equal((await disproves(out, against(db))).areNewer, false)
  assert.deepEqual((await verified(out, against(db))).notes, ['There is no export of "public.other" here.'])
  await fails(['verify', out, '--source', 'postgres', '--table', 'other'], /no export of "other"/, db)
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
  for (const options of narrowed) await proves(outs[outs.push(await snapshot(db, options)) - 1], against(db))
  await db.query('ALTER TABLE t ADD note text')
  assert.deepEqual((await disproves(outs[0], against(db))).faults, ['The output has no column "note". Export again.'])
  assert.match((await verified(outs[3], against(db))).verdict, /^Proved.*in the exported columns/)
  await db.query('DROP TABLE t; CREATE TABLE u ()')
  await assert.rejects(verified(outs[0], against(db)), /has none of the tables "public.t"/)
})

test('rows of a detached partition count where they were archived', async () => {
  const { db, out, cycle } =
    await archive(`CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz) PARTITION BY RANGE (id);
    CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, '2024-01-01Z')`)
  await cycle()
  await cycle(`ALTER TABLE t DETACH PARTITION p; INSERT INTO p VALUES (2, '2024-01-01Z')`)
  assert.equal((await proves(join(out, 'table=p'), against(db))).sourceRows, 2)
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

for (const [right, wrong, column] of [
  ['EPOCH_DAYS = 10_957', 'EPOCH_DAYS = 10_958', 'day'],
  ['value = -value', 'value = +value', 'total'],
]) {
  test(`a fault planted in the decoder for ${column} is found by the same build`, async () => {
    const [home, db] = [
      tempFolder(),
      await database(`CREATE TABLE t AS SELECT 1 AS id, 2 AS n, date '2024-01-01' AS day, -1.5::numeric(5,2) AS total`),
    ]
    for (const name of ['dist', 'bin', 'package.json']) cpSync(join(ROOT, name), join(home, name), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'))
    const file = join(home, 'dist/sources/postgres/decoder.js')
    writeFileSync(file, readFileSync(file, 'utf8').replace(right, wrong))
    const [options, out] = [{ env: db.env, program: [process.execPath, join(home, 'bin/run.js')] }, tempFolder()]
    await succeeds(['postgres', 'snapshot', '-o', out], options)
    const { stdout } = await run(['verify', out, '--source', 'postgres', '--json'], options)
    assert.equal(JSON.parse(stdout).checks[0].differences[0].column, column)
  })
}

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
