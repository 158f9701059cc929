// What all commands have in common: their help, their spellings and their advice on a mistake.
import assert from 'node:assert/strict'
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { COMMANDS } from '../dist/commands/index.js'
import { fails, filesIn, ROOT, run, start, succeeds, tempFile, tempFolder } from './support/cli.js'
import { Flowcore } from './support/flowcore.js'
import { database } from './support/postgres.js'
import { linesOf } from './support/proof.js'

const ORDERS = join(ROOT, 'examples/orders.jsonl')
const TABLE = `CREATE TABLE t (id int PRIMARY KEY, hour int, at timestamptz);
  INSERT INTO t VALUES (1, 7, '2025-06-01 10:10Z'), (2, 8, '2025-06-01 11:20Z')`
const wordsOf = id => id.split(':').slice(1)
const foldersIn = out => [
  ...new Set(filesIn(out).flatMap(name => (name.endsWith('.parquet') ? name.replace(/\/[^/]+$/, '') : []))),
]

test('-h fits one screen for every command, and is what no words give', async () => {
  for (const [id, { usualFlags }] of Object.entries(COMMANDS)) {
    const { code, stdout } = await start([...wordsOf(id), '-h']).ended
    const rows = stdout.split('\n').reduce((sum, line) => sum + Math.max(Math.ceil(line.length / 80), 1), -1)
    assert.ok(code === 0 && rows <= 45, `${id} takes ${rows} rows`)
    for (const name of usualFlags) assert.match(stdout, new RegExp(`--${name} `))
  }
  await fails(['postgres', 'snapshot', '-h', 'db1'], /--db-host/, { code: 2, fresh: true })
  const { stdout } = await start([]).ended
  for (const id of Object.keys(COMMANDS)) assert.ok(stdout.includes(wordsOf(id).join(' ')), id)
})

test(`every command takes -j and kebab case, and no help speaks of another's job`, () => {
  for (const [id, { flags, summary, description }] of Object.entries(COMMANDS)) {
    assert.equal(flags.json.char, 'j', id)
    assert.doesNotMatch(Object.keys(flags).join(), /[A-Z]/)
    const help = [summary, description, ...Object.values(flags).map(flag => flag.summary)].join()
    if (id.includes('postgres')) assert.doesNotMatch(help, /\bevent|one-off|dataset/i, id)
  }
  assert.doesNotMatch(
    Object.values(COMMANDS['export-parquet'].flags)
      .map(flag => flag.summary)
      .join(),
    /PostgreSQL|snappy/,
  )
})

test('a flag in camel case still works, also in a config file', async () => {
  const flowcore = await Flowcore.start()
  flowcore.add('f/e', { n: 1 })
  const config = join(tempFolder(), 'config.yaml')
  writeFileSync(config, 'pageSize: 0')
  const words = [flowcore.url(), '--no-live', '-o', tempFolder()]
  for (const flag of ['--pageSize', '--page-size'])
    assert.equal((await succeeds([...words, flag, 7], flowcore)).rows, 1)
  await fails([...words, '--config', config], /page-size.*greater than or equal to 1/, { ...flowcore, code: 2 })
})

test('a near miss gets the right command', async () => {
  for (const [line, meant] of Object.entries({
    'verfy out --source x': 'verify',
    'sync --once --table t': 'postgres sync',
    mirror: 'postgres mirror',
    'pg snapshot': 'postgres snapshot',
    'postgres snapsot': 'postgres snapshot',
    'postgres verify': 'verify',
  }))
    await fails(line.split(' '), new RegExp(`Did you mean "export-parquet ${meant}"\\?`), { code: 2, fresh: true })
  const cwd = tempFolder()
  writeFileSync(join(cwd, 'mirror'), '{"n":1}\n')
  assert.equal((await start(['mirror'], { cwd }).ended).code, 0)
})

test('a one-off export beside a dataset of its name asks for --resume, which then works', async () => {
  for (const flags of [[], ['-f', 'orders'], ['--split']]) {
    const words = [ORDERS, '-o', tempFolder(), ...flags]
    await succeeds([...words, '--once'])
    const before = filesIn(words[2])
    await fails(words, /is a dataset. Did you mean --resume/, { code: 2 })
    assert.deepEqual(filesIn(words[2]), before)
    assert.equal((await succeeds([...words, '--resume'])).rows, 0)
  }
})

test('--overwrite is for a one-off file too, and never for a dataset', async () => {
  const words = [ORDERS, '-o', tempFolder(), '-f', 'orders', '--overwrite']
  for (const name of ['broken', '.#lock']) symlinkSync('nowhere', join(words[2], name))
  assert.equal((await succeeds(words)).rows, 8)
  await fails([...words, '--once'], /may be the only copy/, { code: 2 })
})

test('--once and --exclude work for a stream, and a later scan takes the types that were left out', async () => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (const type of ['a/kept', 'a/noise', 'b/other']) flowcore.add(type, { type }, Date.UTC(2025, 5))
  const [words, excluded] = [
    [flowcore.url(), '-o', out, '--once'],
    ['--exclude', 'noi*', '--exclude', 'b'],
  ]
  const proof = async flags => (await run(['verify', out, ...flags, '--source', flowcore.url()], flowcore)).code
  await fails([...words, '--exclude', 'nose'], /"nose", which is not among the event types/, { ...flowcore, code: 2 })
  assert.equal((await succeeds([...words, ...excluded], flowcore)).rows, 1)
  assert.deepEqual([await proof(excluded), await proof([])], [0, 1])
  assert.equal((await succeeds([...words, '--scan'], flowcore)).rows, 2)
  assert.equal(await proof([]), 0)
})

test('--partition-by has the same units for events and archives', async () => {
  for (const format of ['parquet', 'iceberg']) {
    const out = tempFolder()
    await succeeds([ORDERS, '-o', out, '--partition-by', 'year', '--format', format])
    assert.match(foldersIn(out).join(), /^events\/(data\/)?year=2025$/)
    await succeeds(['verify', out, '--source', ORDERS])
    await fails([ORDERS, '-o', out, '--partition-by', 'none'], /was started with --partition-by year/)
    const [db, archive] = [await database(TABLE), tempFolder()]
    await succeeds(['postgres', 'sync', '--once', '-o', archive, '--partition-by', 'hour', '--format', format], db)
    await db.query(`UPDATE t SET hour = 9 WHERE id = 2; INSERT INTO t VALUES (3, 0, '2025-06-01 10:59Z')`)
    await succeeds(['postgres', 'sync', '--once', '-o', archive], db)
    assert.deepEqual(
      foldersIn(join(archive, 'table=t')).map(name => name.slice(-14)),
      ['day=01/hour=10', 'day=01/hour=11'],
    )
    await succeeds(['verify', archive, '--source', 'postgres'], db)
    assert.equal((await linesOf(join(archive, 'table=t'), { where: 'hour = 10' })).length, 2)
  }
  const [dates, lake] = [await database(`CREATE TABLE t AS SELECT date '2025-06-01' AS on_day`), tempFolder()]
  await succeeds(['postgres', 'sync', '--once', '-o', lake, '--partition-by', 'hour', '--format', 'iceberg'], dates)
  await succeeds(['verify', lake, '--source', 'postgres'], dates)
  const metadata = filesIn(lake).findLast(name => name.endsWith('.metadata.json'))
  assert.match(readFileSync(join(lake, metadata), 'utf8'), /"transform":"day"/)
  const out = tempFolder()
  for (const rows of [8, 0]) assert.equal((await succeeds([ORDERS, '-o', out, '--partition-by', 'none'])).rows, rows)
  assert.deepEqual(foldersIn(out), ['events'])
})

test('ages and durations take min and mo, and the summary says what m was taken for', async () => {
  const source = tempFile(
    [10, 100, 100_000].map(minutes => ({ at: new Date(Date.now() - minutes * 60_000).toISOString() })),
  )
  const words = (...more) => [source, '-o', tempFolder(), '--time-field', 'at', ...more]
  assert.equal((await succeeds(words('-s', '30min'))).rows, 1)
  assert.equal((await succeeds(words('-s', '1mo', '--format', 'delta', '--retain', '2mo'))).rows, 2)
  assert.match(
    (await run(words('-s', '30m', '--format', 'delta', '--retain', '5m'))).stdout,
    /^The m in --retain 5m was taken for minutes. Months are mo.\nThe m in --start 30m was taken for months. Minutes are min.\n.*3 rows/,
  )
  assert.doesNotMatch((await run(words('-s', '30min'))).stdout, /was taken for/)
})

test('a run with --once logs plain lines, and the proof calls a mirror a mirror', async () => {
  const [db, out] = [await database(TABLE), tempFolder()]
  const { stderr } = await start(['postgres', 'mirror', '--once', '-o', out], db).ended
  assert.match(stderr, /^Checked 1 table/m)
  assert.doesNotMatch(stderr, /^{/m)
  await db.query('DELETE FROM t WHERE id = 1')
  assert.match((await run(['verify', out, '--source', 'postgres'], db)).stdout, /Not proved: 1 row extra. The mirror/)
})
