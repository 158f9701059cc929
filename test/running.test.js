// --dry-run and --config
import assert from 'node:assert/strict'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { fails, filesIn, ROOT, run, start, succeeds, tempFile, tempFolder } from './support/cli.js'
import { eventJson, Flowcore } from './support/flowcore.js'
import { PLACES } from './support/places.js'
import { database } from './support/postgres.js'
import { plainly, typesOf } from './support/read.js'

const EXAMPLE = join(ROOT, 'examples/orders.jsonl')
const TABLES = `CREATE TABLE t (id int PRIMARY KEY, note text, total numeric(5,2), placed date, created_at timestamptz);
  INSERT INTO t SELECT n, 'x', n, '2024-01-01', '2025-06-01Z' FROM generate_series(1, 3) n; CREATE TABLE u AS TABLE t`
const everything = folder => filesIn(folder).map(name => [name, readFileSync(join(folder, name), 'latin1')])
const counts = ({ rows, files, rewritten, updated }) => ({
  rows,
  files: files.map(file => file.rows),
  rewritten,
  updated,
})

test('a dry run shows columns, rows and files, and makes not even a folder', async () => {
  const out = join(tempFolder(), 'new')
  const { stdout } = await run([EXAMPLE, '-o', out, '-f', 'a', '--dry-run', '--rejects', join(out, 'bad')])
  assert.match(
    stdout,
    /^Would write .*a\.parquet: 8 rows, [\d.]+ KB\n[^]* total +DOUBLE[^]*Leave out --dry-run to do it\.\n$/,
  )
  const { env } = await database(TABLES)
  for (const command of ['snapshot', 'sync'])
    assert.match(
      (await run(['postgres', command, '-o', out, '--dry-run'], { env })).stdout,
      /In all 6 rows in 2 files[^]*total +DECIMAL\(5,2\)/,
    )
  assert.ok(!existsSync(out))
})

for (const [name, newPlace] of Object.entries(PLACES)) {
  test(`a dry run on ${name} foretells the next run of a dataset, an archive and a snapshot`, async () => {
    const [place, db] = [await newPlace(), await database(TABLES)]
    const options = { env: { ...place.env, ...db.env } }
    const lines = [{ n: 1 }, { n: 1.5, late: true }].map(payload => eventJson('f/e', payload))
    const commands = count => [
      [tempFile(lines.slice(0, count)), '--resume'],
      ['postgres', 'sync', '--once'],
      ['postgres', 'snapshot', '--overwrite'],
    ]
    for (const args of commands(1)) await succeeds([...args, '-o', place.url], options)
    await db.query(`UPDATE t SET note = 'y' WHERE id = 1; INSERT INTO t (id) VALUES (4); ALTER TABLE u ADD more int`)
    for (const args of commands(2)) {
      const state = async () => [await place.files(), await place.staged(), everything(await place.local())]
      const before = await state()
      const foretold = await succeeds([...args, '-o', place.url, '--dry-run'], options)
      assert.deepEqual(await state(), before)
      assert.deepEqual(counts(foretold), counts(await succeeds([...args, '-o', place.url], options)))
    }
  })
}

test('a dry run of a live export ends by itself, also beside the writer', async () => {
  const [out, flowcore] = [tempFolder(), await Flowcore.start()]
  flowcore.add('f/e', { n: 1 })
  const args = [flowcore.url(), '-o', out]
  const writer = start([...args, '--roll-interval', '1h'], { env: flowcore.env })
  await writer.logged(/Caught up/)
  const { files } = await succeeds([...args, '--dry-run'], { env: flowcore.env })
  assert.match(files[0].path, /events\/events_/)
  assert.equal((await writer.stop()).code, 0)
  assert.deepEqual(await plainly(out, 'n::INT'), [[1]])
})

test('a config file gives any flag and the source, and a flag wins', async () => {
  const out = tempFolder()
  const yaml = `source: ${EXAMPLE}\r\noutput-dir: ${out}\r\nfilename: 007\r\noverwrite: true\r\npayload: true\r\nmax: 2\r\ncolumn-type:\r\n  total: DECIMAL(10,2)\r\ndrop-column: [orderId]\r\n`
  for (const content of [`\uFEFF${yaml}`, Buffer.from(`\uFEFF${yaml}`, 'utf16le')]) {
    const { files } = await succeeds(['--config', tempFile(content, 'export.yaml'), '-m', 8, '--drop-column', 'paidAt'])
    assert.deepEqual(
      files.map(({ path, rows }) => [path, rows]),
      [[join(out, '007.parquet'), 8]],
    )
    const { total, orderId, paidAt, flowcore } = await typesOf(files[0].path)
    assert.deepEqual([total, orderId, paidAt, flowcore], ['DECIMAL(10,2)', undefined, undefined, undefined])
  }
  const json = tempFile(JSON.stringify({ 'output-dir': out, max: 1, json: true }), 'export.json')
  assert.equal(JSON.parse((await run([EXAMPLE, `--config=${json}`])).stdout).rows, 1)
})

test('a config file has settings by table, and the environment wins over it', async () => {
  const [db, out, other] = [await database(TABLES), tempFolder(), tempFolder()]
  const file = text => ['--config', tempFile(`output-dir: ${out}\n${text}`, 'export.yaml')]
  const snapshot = file(
    `url: ${db.url}\nwhere: id < 3\ntables:\n  t:\n    where: id = 1\n    columns: id, total\n    column-type: { total: VARCHAR }`,
  )
  await succeeds(['postgres', 'snapshot', ...snapshot])
  assert.deepEqual(await plainly(`${out}/public.t`), [[1, '1.00']])
  assert.deepEqual(await plainly(`${out}/public.u`, 'id'), [[1], [2]])
  const sync = file(
    `once: true\ndb-name: absent\ntables:\n  public.u: { timestamp-column: placed, partition-by: year, drop-column: note }`,
  )
  const { files } = await succeeds(['postgres', 'sync'], {
    env: { ...db.env, DATA_PATH: other, EXPORT_CONFIG: sync[1] },
  })
  assert.deepEqual(files.map(({ path }) => path.slice(other.length).replace(/\d+_.*/, '')).sort(), [
    '/table=t/year=2025/month=06/day=01/',
    '/table=u/year=2024/',
  ])
  await fails(['postgres', 'snapshot', ...file('tables:\n  v:\n    where: id = 1')], /settings for "v"/, {
    env: db.env,
    code: 2,
  })
})

const MISTAKES = [
  ['compresion: zstd', /no setting "compresion"\. Did you mean "compression"\?/],
  ['tables:\n  t:\n    colums: id', /no setting "colums" for a table\. Did you mean "columns"\?/],
  ['compression: lz4', /zstd, snappy/],
  ['overwrite: maybe', /"overwrite" takes true or false/],
  ['where: [a, b]', /"where" takes one value/],
  ['- a', /must hold names/],
  ['url: "postgres://u:hunter2@h', /^(?!.*hunter2).*at line 1/],
]

for (const [text, message] of MISTAKES)
  test(`the config mistake ${message} gets one line`, () =>
    fails(['postgres', 'snapshot', '--config', tempFile(text, 'export.yaml')], message, { code: 2 }))
