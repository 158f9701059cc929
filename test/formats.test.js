// test/formats has what each format wrote. A sample is never written again.
import assert from 'node:assert/strict'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { TempFolder } from '../dist/common/temp-folder.js'
import { openStore } from '../dist/store/open.js'
import { cleanEnv, fails, filesIn, ROOT, succeeds, tempFile, tempFolder } from './support/cli.js'
import { replayedRows } from './support/delta.js'
import { eventJson } from './support/flowcore.js'
import { disk, PLACES } from './support/places.js'
import { database } from './support/postgres.js'
import { against, disproves, proves } from './support/proof.js'
import { contentsOf, parquetFiles, plainly, typesOf } from './support/read.js'
import { CHANGES, FIRST_EVENTS, FRACTION, LATE_COLUMN, ODD_TYPES, sampleEvent, TABLE } from './support/samples.js'

const ORDERS = `CREATE TABLE orders (id int PRIMARY KEY, total numeric, created_at timestamptz);
  INSERT INTO orders VALUES (1, 2.5, '2025-06-01 12:00Z'), (2, 3, NULL)`

/** A place that holds a copy of some samples. */
async function stored(path, open = disk) {
  const [place, samples] = [await open(), join(ROOT, 'test/formats', path)]
  Object.assign(process.env, cleanEnv(), place.env)
  const { store, root } = await openStore(place.url, {}, await TempFolder.create())
  for (const name of filesIn(samples)) await store.put(`${root}/${name}`, readFileSync(join(samples, name)))
  store.close()
  return place
}

/** Runs a command that must take the state in without rebuilding it, and returns its new rows. */
async function goOn(place, args, db) {
  const { rows, stderr } = await succeeds([...args, '-o', place.url], { env: { ...place.env, ...db?.env } })
  assert.doesNotMatch(stderr, /rebuilt/)
  return rows
}

const resume = (name, events) => [tempFile(events), '--resume', '-f', name]
const read = async (place, folder, list) =>
  (await plainly(join(await place.local(), folder), list)).map(row => row.join(' '))
const SYNC = ['postgres', 'sync', '--once']

for (const [name, open] of Object.entries(PLACES)) {
  test(`a dataset of format 1 on ${name} is continued and widened, and keeps its columns`, async () => {
    const place = await stored('1', open)
    const lines =
      readFileSync(join(ROOT, 'examples/orders.jsonl')) + eventJson('order.0/order.paid.0', { orderId: 0.5 })
    assert.deepEqual([await goOn(place, resume('events', lines)), await goOn(place, resume('events', lines))], [1, 0])
    assert.equal((await read(place, 'events', 'orderId')).join(), '0.5,1001,1001,1002,1002,1003,1003,1003,1004')
    assert.ok(!('_event_time' in (await typesOf(parquetFiles(join(await place.local(), 'events'))[0]))))
  })

  test(`a dataset of format 1 on ${name} keeps its settings, and its events without a type name`, async () => {
    const place = await stored('1/more', open)
    const events = [...FIRST_EVENTS, ...ODD_TYPES, sampleEvent(6, { n: 6, at: 1_735_689_601 })]
    assert.equal(await goOn(place, resume('payloads', events)), 1)
    assert.deepEqual(await read(place, 'payloads', 'n, "at", v'), [
      '1 1735689600 "text"',
      '2 1735689600 "text"',
      '3 1735689600 3',
      '4  ',
      '5  ',
      '6 1735689601 ',
    ])
  })

  test(`a sync archive and a snapshot of format 1 on ${name} are continued and replaced`, async () => {
    const [place, db] = [await stored('1', open), await database(`${ORDERS}, (3, 0.00001, '2025-06-01 13:00Z')`)]
    assert.equal(await goOn(place, SYNC, db), 1)
    await goOn(place, ['postgres', 'snapshot', '--overwrite'], db)
    for (const folder of ['table=orders', 'public.orders'])
      assert.deepEqual(await read(place, folder, 'id, total::DOUBLE'), ['1 2.5', '2 3', '3 0.00001'])
  })
}

for (const [name, events, added, list, expected] of [
  ['publishing', LATE_COLUMN, 0, 'n, late', ['1 ', '2 ', '3 ', '4 true', '5 true', '6 true']],
  ['widening', FRACTION, 1, 'n', ['1', '2', '3', '4.5']],
  ['refused', FRACTION, 0, 'n', ['1', '2', '3', '4.5']],
]) {
  test(`a dataset that format 1 left half way (${name}) is finished and brought level`, async () => {
    const place = await stored('1/more')
    assert.equal(await goOn(place, resume(name, [...FIRST_EVENTS, ...events])), added)
    assert.deepEqual(await read(place, name, list), expected)
  })
}

test('an archive that format 1 left in a commit is put right by its first check', async () => {
  const [place, db] = [await stored('1/more/archive'), await database(`${TABLE}; ${CHANGES}`)]
  assert.equal(await goOn(place, SYNC, db), 0)
  assert.deepEqual(await read(place, 'table=t', 'id, v, tier'), [
    '1 a free',
    '2 z free',
    '3 c free',
    '4 gone ',
    '5 e free',
    '6 f free',
  ])
  assert.deepEqual(await read(place, 'table=keyless', 'id, tier'), ['1 free', '2 free', '3 free', '4 free'])
  assert.deepEqual(await read(place, '_superseded', 'id, v'), ['2 b'])
  assert.deepEqual(
    parquetFiles(join(place.url, 'table=t')).map(path =>
      /year=(\w+)\/month=\w+\/day=(\w+)/.exec(path).slice(1).join('-'),
    ),
    ['0000-00', '2025-01', '2025-02', '2025-03', '2025-05', '2025-06'],
  )
  const before = contentsOf(place.url)
  await goOn(place, SYNC, db)
  assert.deepEqual(contentsOf(place.url), before)
})

test('a snapshot that format 1 left in a commit is finished by the next run', async () => {
  const [place, db] = [await stored('1/more/snapshot'), await database(TABLE)]
  await fails(['postgres', 'snapshot', '--table', 't', '-o', place.url], /already holds a finished export\./, db)
  assert.deepEqual(
    [await read(place, 'public.t', 'id'), await read(place, 'public.keyless', 'count(tier)')],
    [['1', '2', '3', '5', '6'], ['4']],
  )
})

test('what format 1 wrote verifies, and can be compacted and erased', async () => {
  const [place, more, db] = [await stored('1'), await stored('1/more'), await database(ORDERS)]
  const [events, source] = [join(place.url, 'events'), join(ROOT, 'examples/orders.jsonl')]
  const payloads = [join(more.url, 'payloads'), { source: tempFile([...FIRST_EVENTS, ...ODD_TYPES]) }]
  const tables = ['table=orders', 'public.orders'].map(name => [join(place.url, name), against(db)])
  for (const [[path, options], where] of [
    [[events, { source }], 'orderId = 1004'],
    [payloads, 'n = 2'],
    ...tables.map(each => [each, 'id = 1']),
  ]) {
    assert.ok((await proves(path, options)).unsummed > 0)
    await succeeds(['compact', path])
    await succeeds(['erase', path, '--where', where])
    assert.equal((await proves(path, options)).erased, 1)
  }
  assert.equal(
    (await disproves(events, { source: tempFile(readFileSync(source, 'utf8').replace('2.5', '2.6')) })).different,
    1,
  )
})

test('what format 2 wrote is continued', async () => {
  const [place, db] = [await stored('2'), await database(`${TABLE}; ${CHANGES}`)]
  assert.equal(await goOn(place, resume('events', [...FIRST_EVENTS, ...LATE_COLUMN, sampleEvent(7, { n: 7.5 })])), 1)
  assert.deepEqual(await read(place, 'events', 'n, v, late, _exact'), [
    '1 text  ',
    '2 text  ',
    '3 3  {"v":"3"}',
    '4  true ',
    '5  true ',
    '6  true ',
    '7.5   ',
  ])
  const at = folder => ({ ...place, url: join(place.url, folder) })
  assert.equal(await goOn(at('archive'), [...SYNC, '--accept-new-source'], db), 0)
  assert.deepEqual(await read(place, 'archive/table=t', 'id, v'), ['1 a', '2 z', '3 c', '4 gone', '5 e', '6 f'])
  assert.deepEqual(await read(place, 'archive/_superseded', 'id, v'), ['2 b'])
  await goOn(at('snapshot'), ['postgres', 'snapshot', '--overwrite'], db)
  assert.deepEqual(await read(place, 'snapshot/public.t', 'count(*)'), ['5'])
})

test('state of a later format is refused', async () => {
  const out = tempFolder()
  cpSync(join(ROOT, 'test/formats/2'), out, { recursive: true })
  const record = join(
    out,
    filesIn(out).findLast(name => /^events\/_export\/\d+/.test(name)),
  )
  writeFileSync(record, readFileSync(record, 'utf8').replace('"format":2', '"format":3'))
  await fails([...resume('events', FIRST_EVENTS), '-o', out], /later release.*Upgrade/)
})

test('the Delta tables of format 2 are continued, and what was erased stays out', async () => {
  const [place, db] = [await stored('2/delta'), await database(`${TABLE}; ${CHANGES}`)]
  const values = async (folder, name) =>
    (await replayedRows(join(place.url, folder))).map(row => Number(row[name])).sort()
  await proves(place.url)
  assert.equal(await goOn(place, resume('events', [...FIRST_EVENTS, ...LATE_COLUMN, sampleEvent(7, { n: 7.5 })])), 1)
  assert.deepEqual(await values('events', 'n'), [1, 3, 4, 5, 6, 7.5])
  const at = folder => ({ ...place, url: join(place.url, folder) })
  assert.equal(await goOn(at('archive'), [...SYNC, '--table', 't', '--accept-new-source'], db), 2)
  await goOn(at('mirror'), ['postgres', 'mirror', '--once', '--table', 't', '--accept-new-source'], db)
  assert.deepEqual(await values('archive/table=t', 'id'), [1, 2, 3, 4, 5, 6])
  assert.deepEqual(await values('mirror/public.t', 'id'), [2, 3, 5, 6])
})
