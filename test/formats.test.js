// test/formats has what each format wrote. A sample is never written again.
import assert from 'node:assert/strict'
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { CreateBucketCommand, PutObjectCommand } from '@aws-sdk/client-s3'

import { TempFolder } from '../build/common/temp-folder.js'
import { openStore } from '../build/store/open.js'
import { Catalog } from './support/catalog.js'
import {
  cleanEnv,
  fails,
  filesIn,
  loseState,
  QUICK_LEASE,
  ROOT,
  run,
  succeeds,
  tempFile,
  tempFolder,
} from './support/cli.js'
import { replay, replayedRows } from './support/delta.js'
import { eventJson } from './support/flowcore.js'
import { Flowcore } from './support/flowcore.js'
import { parseExactly, putFile, rowsInFolder } from './support/iceberg.js'
import { lines, logs } from './support/logs.js'
import { disk, PLACES, s3 } from './support/places.js'
import { database } from './support/postgres.js'
import { against, disproves, linesOf, proves, verified } from './support/proof.js'
import { contentsOf, metadataOf, parquetFiles, plainly, secondReader, typesOf } from './support/read.js'
import { assertNowhere, HASH_ENV, hashed } from './support/redaction.js'
import {
  ACCOUNT_CHANGES,
  ACCOUNT_RENAMING,
  ACCOUNTS,
  backfillSample,
  CHANGES,
  DOCUMENT,
  FIRST_EVENTS,
  FRACTION,
  LATE_COLUMN,
  login,
  MANY_DAYS,
  ODD_TYPES,
  PEOPLE,
  PURGED,
  record,
  RENAMING,
  sampleEvent,
  MARKED,
  SPARSE,
  SPELLED,
  steps,
  TABLE,
  USERS,
  WITH_SECRETS,
} from './support/samples.js'
import { startPostgres } from './support/servers.js'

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
async function goOn(place, args, { env, program } = {}) {
  const { rows, stderr } = await succeeds([...args, '-o', place.url], { env: { ...place.env, ...env }, program })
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
    await succeeds(['erase', path, '--where', where, '--allow-unknown-key'])
    assert.equal((await proves(path, options)).erased, 1)
  }
  assert.equal(
    (await disproves(events, { source: tempFile(readFileSync(source, 'utf8').replace('2.5', '2.6')) })).different,
    1,
  )
})

for (const [folder, words] of [
  ['table=orders', SYNC],
  ['public.orders', ['postgres', 'snapshot', '--overwrite']],
]) {
  test(`erase waits until ${folder} of format 1 knows its key, and then keeps a changed row out`, async () => {
    const [place, db] = [await stored('1'), await database(ORDERS)]
    const erasing = id => ['erase', join(place.url, folder), '--where', `id = ${id}`]
    await succeeds(['compact', join(place.url, folder)])
    assert.equal((await succeeds(erasing(7))).rows, 0)
    const { code, stderr } = await run(erasing(1))
    assert.equal(code, 1)
    assert.match(stderr, /did not record its primary key.* Run its export once and erase again/)
    assert.deepEqual(await read(place, folder, 'id'), ['1', '2'])

    await goOn(place, words, db)
    assert.equal((await succeeds(erasing(1))).rows, 1)
    await db.query(`UPDATE orders SET total = 9, created_at = '2025-07-01Z' WHERE id = 1`)
    await goOn(place, words, db)
    assert.deepEqual(await read(place, folder, 'id'), ['2'])
  })
}

for (const format of [2, 3]) {
  test(`what format ${format} wrote is continued`, async () => {
    const [place, db] = [await stored(`${format}`), await database(`${TABLE}; ${CHANGES}`)]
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

  test(`the tables without a key of format ${format} are erased from at once`, async () => {
    const { url } = await stored(`${format}`)
    for (const folder of ['archive/table=keyless', 'snapshot/public.keyless'])
      assert.equal((await succeeds(['erase', join(url, folder), '--where', 'id = 1'])).rows, 1)
  })

  test(`the Delta tables of format ${format} are continued, and what was erased stays out`, async () => {
    const [place, db] = [await stored(`${format}/delta`), await database(`${TABLE}; ${CHANGES}`)]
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
}

test('an erasure of format 3 under a key holds, also once its columns have other types', async () => {
  const [place, db] = [await stored('3/erased'), await database(SPELLED)]
  const retyping =
    'ALTER TABLE t ALTER id TYPE uuid USING id::uuid, ALTER at TYPE timestamptz USING at::timestamptz, ALTER code TYPE int USING code::int'
  for (const change of ['', retyping]) {
    await db.query(change)
    const words = ['postgres', 'mirror', '--once', '--accept-new-source', '-o', place.url]
    assert.equal((await succeeds(words, { env: { ...db.env, ...HASH_ENV } })).keptOut, 1)
    assert.deepEqual(
      (await replayedRows(join(place.url, 'public.t'))).map(({ who }) => who),
      ['b'],
    )
  }
})

test('an erasure of format 2 holds once its key has another type', async () => {
  const [place, db] = [await stored('2/delta/mirror'), await database(`${TABLE}; ALTER TABLE t ALTER id TYPE text`)]
  assert.equal(
    (await succeeds(['postgres', 'mirror', '--once', '--table', 't', '--accept-new-source', '-o', place.url], db))
      .keptOut,
    1,
  )
})

test('state of a later format is refused', async () => {
  const out = tempFolder()
  cpSync(join(ROOT, 'test/formats/2/events'), join(out, 'events'), { recursive: true })
  const last = join(
    out,
    filesIn(out).findLast(name => /^events\/_export\/\d+/.test(name)),
  )
  writeFileSync(last, readFileSync(last, 'utf8').replace('"format":2', '"format":4'))
  await fails([...resume('events', FIRST_EVENTS), '-o', out], /later release.*Upgrade/)
})

const numbersIn = rows => rows.map(({ n }) => Number(n)).sort((a, b) => a - b)
const range = (from, to) => Array.from({ length: to - from + 1 }, (_, index) => from + index)
/** The rows of a plain table, as the second reader has them. */
const rowsIn = async folder => (await Promise.all(parquetFiles(folder).map(path => secondReader(path)))).flat()

test('a dataset of format 2 with delta-encoded pages is continued, widened and compacted', async () => {
  const place = await stored('2/more')
  const folder = join(place.url, 'steps')
  for (const path of parquetFiles(folder)) {
    const chunks = metadataOf(path).row_groups[0].columns.map(chunk => chunk.meta_data)
    for (const name of ['n', 'falling', 'gaps'])
      assert.ok(chunks.find(chunk => chunk.path_in_schema[0] === name).encodings.includes('DELTA_BINARY_PACKED'), name)
  }
  const lines = steps(1, 320)
  const assertEqual = async () => {
    const pick = ({ n, falling, gaps, late }) => [Number(n), Number(falling), gaps ? Number(gaps) : null, late ?? null]
    assert.deepEqual(
      (await rowsIn(folder)).map(pick).sort(([a], [b]) => a - b),
      lines.map(line => pick(JSON.parse(line).payload)),
    )
    assert.deepEqual(await read(place, 'steps', 'count(*)'), [String(lines.length)])
    await proves(folder, { source: tempFile(lines) })
  }
  for (const more of [{}, { late: true }, { gaps: 0.5 }]) {
    lines.push(...steps(lines.length + 1, 5, more))
    assert.equal(await goOn(place, resume('steps', lines)), 5)
    await assertEqual()
  }
  await succeeds(['compact', folder])
  assert.equal(parquetFiles(folder).length, 1)
  await assertEqual()
})

test('a mirror of format 3 with deletion vectors is read and continued', async () => {
  const [place, db] = [await stored('3/marked'), await database(MARKED.join(';'))]
  await proves(place.url, { source: db.url, acceptNewSource: true })
  for (const change of ['', 'DELETE FROM t WHERE id = 3']) {
    await db.query(change)
    await succeeds(['postgres', 'mirror', '--once', '--accept-new-source', '-o', place.url], db)
  }
  const { files } = await replay(join(place.url, 'public.t'))
  assert.deepEqual(
    [...files.values()].map(({ deletionVector }) => deletionVector.cardinality),
    [1],
  )
  await proves(place.url, { source: db.url })
})

test('a dataset of payloads that format 2 compacted and erased from keeps each event once, and the erased one out', async () => {
  const place = await stored('2/more')
  const [folder, lines] = [join(place.url, 'tidied'), [...PEOPLE.flat(), sampleEvent(7, { n: 7, name: 'person 7' })]]
  assert.equal((await proves(folder, { source: tempFile(PEOPLE.flat()) })).erased, 1)
  assert.equal(await goOn(place, resume('tidied', lines)), 1)
  assert.deepEqual(numbersIn(await rowsIn(folder)), [1, 3, 4, 5, 6, 7])
  await succeeds(['compact', folder])
  await succeeds(['erase', folder, '--where', 'n = 5'])
  assert.equal(await goOn(place, resume('tidied', lines)), 0)
  assert.deepEqual(numbersIn(await rowsIn(folder)), [1, 3, 4, 6, 7])
  assert.equal((await proves(folder, { source: tempFile(lines) })).erased, 2)
})

test('a split Delta dataset of format 2 whose folder has a percent escape is continued in that folder', async () => {
  const place = await stored('2/more/split')
  const source = tempFile([login(1), login(2), sampleEvent(3, { n: 3 }), login(4)])
  assert.equal(await goOn(place, [source, '--resume', '--split']), 1)
  assert.deepEqual(readdirSync(join(place.url, 'f')).sort(), ['e', 'user%3Alogin'])
  assert.deepEqual(numbersIn(await replayedRows(join(place.url, 'f/user%3Alogin'))), [1, 2, 4])
  assert.deepEqual(numbersIn(await replayedRows(join(place.url, 'f/e'))), [3])
  await proves(place.url, { source })
})

test('a mirror by a slot of format 2 is continued, and a renamed table keeps its hashes and erasures', async t => {
  const server = await startPostgres({ settings: ['wal_level = logical'] })
  t.after(server.close)
  const [place, db] = [await stored('2/more/slot'), await database(`${USERS}; ${RENAMING}`, server.url)]
  const cycle = (...more) =>
    succeeds(['postgres', 'mirror', '--once', '--slot', 'lake', '-o', place.url, ...more], {
      env: { ...db.env, ...HASH_ENV },
    })
  const assertPeople = async values =>
    assert.deepEqual(
      (await replayedRows(join(place.url, 'public.people'))).sort((a, b) => a.id - b.id),
      Object.entries(values).map(([id, v]) => ({ id: Number(id), email: hashed(`secret${id}@example.com`), v })),
    )
  await proves(place.url)
  await assertPeople({ 1: 'v', 3: 'w', 4: 'x' })
  // the stored position is of another server, and only a run that has read it can say so
  const { stderr } = await cycle('--accept-new-source')
  assert.match(stderr, /has lost its place/)
  assert.doesNotMatch(stderr, /rebuilt/)
  await assertPeople({ 1: 'v', 3: 'w', 4: 'v' })
  await db.query(`UPDATE people SET v = 'y' WHERE id < 3`)
  assert.doesNotMatch((await cycle()).stderr, /has lost its place/)
  await assertPeople({ 1: 'y', 3: 'w', 4: 'v' })
  assert.deepEqual(await replayedRows(join(place.url, 'public.keyless')), [{ n: 1 }])
})

/** A bucket with the objects that a killed run left. Its open uploads are gone, as if they had expired. */
async function interrupted(name) {
  const [place, samples] = [await s3(), join(ROOT, 'test/formats/2/more')]
  const metadata = JSON.parse(readFileSync(join(samples, 's3-metadata.json')))
  for (const key of filesIn(join(samples, 's3')).filter(each => each.startsWith(`${name}/`))) {
    const object = { Key: `out/${key}`, Body: readFileSync(join(samples, 's3', key)), Metadata: metadata[key] }
    await place.client.send(new PutObjectCommand({ Bucket: place.bucket, ...object }))
  }
  return place
}

describe('a commit that format 2 left half way on S3', { concurrency: true }, () => {
  /** Continues the dataset, expects so many new rows and nothing left over, and gives a copy of its folder. */
  async function continued(place, name, events, added) {
    const args = resume(name, [...FIRST_EVENTS, ...events])
    assert.deepEqual([await goOn(place, args, { program: QUICK_LEASE }), await goOn(place, args)], [added, 0])
    const leftovers = (await place.files()).filter(key => /\.(tmp|spare)$|\/writer-/.test(key))
    assert.deepEqual([leftovers, await place.staged()], [[], []])
    Object.assign(process.env, cleanEnv(), place.env)
    await proves(`${place.url}/${name}`, { source: args[0] })
    return join(await place.local(), name)
  }

  test('is taken back if its uploads have expired', async () => {
    const folder = await continued(await interrupted('expired'), 'expired', FRACTION, 1)
    assert.deepEqual((await plainly(folder, 'n')).flat(), [1, 2, 3, 4.5])
  })

  for (const [what, lostDay, added] of [
    ['is finished if only hidden objects wait', undefined, 0],
    ['is taken back if hidden objects wait and an upload has expired', 'day=10', MANY_DAYS.length],
  ]) {
    test(what, async () => {
      const place = await interrupted('hidden')
      if (lostDay) await place.remove((await place.files()).find(key => key.includes(lostDay)))
      const folder = await continued(place, 'hidden', MANY_DAYS, added)
      assert.deepEqual(numbersIn(await rowsIn(folder)), range(1, 36))
      assert.deepEqual(await plainly(folder, 'count(late)::INTEGER'), [[33]])
    })
  }

  test('is taken back if it had not reached the Delta log', async () => {
    const folder = await continued(await interrupted('delta'), 'delta', FRACTION, 1)
    assert.deepEqual(numbersIn(await replayedRows(folder)), [1, 2, 3, 4.5])
  })
})

for (const format of [2, 3])
  test(`a dataset that format ${format} fed from a log goes on, with nothing repeated or lost`, async () => {
    const [place, { write, append, source }] = [await stored(`${format}/logs`), logs()]
    const feed = () => goOn(place, [source, '--resume'])
    write('a.log', lines(1, 1, 2, 2))
    write('b.log', lines(3, 1))
    assert.equal(await feed(), 3)
    append('a.log', lines(1))
    write('c.log', lines(2))
    assert.equal(await feed(), 2)
    assert.equal((await proves(join(place.url, 'events'), { source })).rows, 8)
  })

test('the versions that format 3 has not chosen are still known', async () => {
  const { omissions } = await proves(join((await stored('3/logs')).url, 'versions'), {
    source: tempFile(['open', 'paid'].map(v => ({ id: 1, v }))),
  })
  assert.deepEqual(omissions, [{ kind: 'otherVersions', rows: 1 }])
})

for (const [sample, left] of [
  ['3/purged', 6],
  ['3/more/postgres/unsettled', 5],
])
  test(`the purged rows of ${sample} come back with their partition, also one whose purge was in doubt`, async () => {
    const [place, db] = [await stored(sample), await database(`${PURGED}; DELETE FROM t WHERE id > ${left}`)]
    assert.equal(await goOn(place, ['postgres', 'sync', '--once', '--accept-new-source'], db), 0)
    const { rows, createdPartitions } = await succeeds(['postgres', 'restore', '--from', place.url, '--table', 't'], db)
    assert.deepEqual([rows, createdPartitions], [4, ['public.p1']])
    assert.equal((await proves(place.url, against(db))).sourceRows, left)
  })

test('an Iceberg mirror of format 3 with position deletes is read and continued', async () => {
  const [place, db] = [await stored('3/iceberg/mirror'), await database(MARKED.join(';'))]
  assert.equal((await linesOf(place.url)).length, 99)
  for (const change of ['', 'DELETE FROM t WHERE id = 3']) {
    await db.query(change)
    await succeeds(['postgres', 'mirror', '--once', '--accept-new-source', '-o', place.url], db)
  }
  assert.equal((await rowsInFolder(join(place.url, 'public.t'))).length, 98)
  await proves(place.url, against(db))
})

test('a dataset of format 3 in a catalog is continued, after the catalog has moved', async () => {
  const [place, bucket, catalog] = [await stored('3/iceberg/output'), await s3(), await Catalog.start()]
  Object.assign(process.env, bucket.env)
  // the sample's manifests name this bucket
  await bucket.client.send(new CreateBucketCommand({ Bucket: 'sample-warehouse' }))
  const warehouse = join(ROOT, 'test/formats/3/iceberg/warehouse')
  for (const name of filesIn(warehouse))
    await putFile(`s3://sample-warehouse/${name}`, readFileSync(join(warehouse, name)))
  const file = filesIn(warehouse).findLast(name => name.endsWith('.metadata.json'))
  const metadata = parseExactly(readFileSync(join(warehouse, file), 'utf8'))
  catalog.namespaces.add('shop')
  catalog.tables.set('shop.events', { metadata, file: `s3://sample-warehouse/${file}`, version: 1 })
  const lake = catalog.at('shop')
  await succeeds([tempFile([eventJson('f/e', { n: 2.5 })]), '-o', place.url, ...lake.flags], bucket)
  assert.deepEqual((await lake.rows('events')).map(({ n }) => n).sort(), [1, 2.5])
  await proves(place.url)
})

test('a backfill of format 3 is read, and its unfinished run is committed without the erased record', async () => {
  const [{ url }, shard] = [await stored('3/backfill'), backfillSample(await Flowcore.start())]
  const lines = [0, 1, 2].map(n => `{"n":${n}}`)
  assert.deepEqual(await linesOf(url), lines)
  assert.equal((await shard(url, 'one', 0)).run.state, 'finished')
  const { rows, keptOut } = await shard(url, 'two', 1)
  assert.deepEqual([rows, keptOut, await linesOf(url)], [3, 1, lines])
  await proves(url)
})

const records = (...numbers) => tempFile(numbers.map(record))
/** A copy of one of the further samples of format 3, with the key of its hashes. */
async function further(name) {
  const place = await stored(`3/more/${name}`)
  Object.assign(process.env, HASH_ENV)
  return { ...place, env: HASH_ENV }
}

for (const [what, name, earlier, added, flags = []] of [
  ['merged files, rules, spellings and a rescued value', 'merged', range(1, 4).map(record), [record(5)]],
  ['a file that another engine has merged', 'optimized', range(1, 3).map(record), [record(4)]],
  ['a ledger of its own and a claim', 'split', range(1, 2).map(record), [3, 1].map(record), ['--split']],
  ['ways of reading', 'documents', [DOCUMENT], [DOCUMENT.replace('1', '2')]],
])
  test(`a dataset of format 3 with ${what} is continued and proved`, async () => {
    const place = await further(`json/${name}`)
    assert.equal(await goOn(place, [tempFile(added), '--resume', ...flags]), added.length)
    await proves(place.url, { source: tempFile([...earlier, ...added]) })
  })

test('a dataset of format 3 that has caught up with a stream is continued', async () => {
  const [place, flowcore] = [await further('json/stream'), await Flowcore.start()]
  backfillSample(flowcore)
  flowcore.add('f/e', { n: 4 }, Date.UTC(2025, 5, 2))
  assert.equal(await goOn(place, [flowcore.url(), '--once'], flowcore), 1)
  assert.deepEqual(numbersIn(await rowsIn(place.url)), range(0, 4))
})

test('the parts of a one-off export of format 3 are proved without the erased record', async () => {
  const { rows, erased } = await proves((await further('json/one-off')).url, { source: records(1, 2, 3) })
  assert.deepEqual([rows, erased], [2, 1])
})

test('a file that has missed an erasure of format 3 is not taken back', async () => {
  const place = await further('json/away')
  assert.equal(await goOn(place, [records(2, 3, 4), '--resume']), 1)
  cpSync(join(ROOT, 'test/formats/3/more/json/returning'), join(place.url, 'events'), { recursive: true })
  await fails([records(5), '--resume', '-o', place.url], /was away while rows were erased/)
  await fails(['cat', place.url], /was away while rows were erased/)
})

test('a backfill of format 3 knows how many records each shard has read', async () => {
  const [{ url }, flowcore] = [await further('json/counted'), await Flowcore.start()]
  backfillSample(flowcore)
  const proof = ['verify', url, '--source', flowcore.url()]
  assert.equal((await succeeds(proof, flowcore)).checks[0].erased, 1)
  // only that count tells this record from the erased one
  flowcore.add('f/e', { n: 3 }, Date.UTC(2025, 5, 1, 3))
  const { code, stdout } = await run(proof, flowcore)
  assert.match(`${code} ${stdout}`, /^1 .*1 record that the run has not read/s)
})

test('format 3 remembers an erasure under other options, and that a table is in a catalog', async () => {
  const [options, unlisted] = [await further('json/options'), await further('json/unlisted')]
  const again = ['--run-id', 'three', '--shard', '0/1', '--overwrite', '--time-field', 't']
  await fails([records(1, 2), '-o', options.url, ...again], /earlier version .* had other options/)
  await fails(
    [records(2), '--resume', '-o', unlisted.url],
    /table\.json is missing, which names the table in its catalog/,
  )
})

test('a row that format 2 has erased is accounted for, though a nested key came twice in it', async () => {
  const { url } = await stored('2/more/twice')
  assert.equal((await proves(url, { source: tempFile(SPARSE) })).erased, 1)
  assert.equal((await disproves(url, { source: tempFile([SPARSE[0], ...SPARSE]) })).missing, 1)
})

test('bare records of format 3 keep their nulls', async () => {
  for (const name of ['sparse', 'bare']) await proves((await further(`json/${name}`)).url, { source: tempFile(SPARSE) })
  assert.deepEqual(await linesOf((await further('json/untyped')).url), ['{"n":1,"none":null}'])
})

test('a dataset of format 3 is continued whose adopted files have not been indexed', async () => {
  const place = await further('json/adopted')
  await succeeds([...resume('events', [...FRACTION, sampleEvent(9, { n: 9 })]), '-o', place.url])
  const numbers = numbersIn(await rowsIn(place.url))
  assert.deepEqual([numbers.filter(n => n === 4.5).length, numbers.at(-1)], [1, 9])
})

test('datasets of format 3 remember --exclude', async () => {
  const [place, flowcore] = [await further('json/excluding'), await Flowcore.start()]
  const isRefused = async where => {
    for (const [name, source] of Object.entries({ files: records(1), stream: flowcore.url() }))
      await fails([source, '--once', '-f', `${name}-${where}`, '-o', place.url], /leaves out "sec/, {
        ...flowcore,
        code: 2,
      })
  }
  flowcore.add('f/a', { n: 1 })
  for (const where of ['in-state', 'beside-state']) await isRefused(where)
  loseState(place.url)
  await isRefused('beside-state')
})

test('an archive of format 3 remembers --exclude, an erased version, and that it has had an erasure', async () => {
  const [place, db] = [await further('postgres/excluding'), await database(WITH_SECRETS)]
  const words = [...SYNC, '--accept-new-source', '-o', place.url]
  await fails(words, /left out "public.secrets"/, { ...db, code: 2 })
  await succeeds([...words, '--exclude', 'sec*'], db)
  assert.doesNotMatch(String(await linesOf(place.url)), /"v":"b"/)
  rmSync(join(place.url, 'table=t'), { recursive: true })
  await fails([...words, '--exclude', 'sec*'], /would come back/, db)
})

test('a snapshot of format 3 is proved by its query, condition and columns', async () => {
  const [place, db] = [await further('postgres/snapshot'), await database(ACCOUNTS)]
  const { equal, checks } = await verified(place.url, { ...against(db), acceptNewSource: true })
  assert.deepEqual([equal, checks.map(({ rows }) => rows)], [true, [2, 4]])
})

test('a mirror by a slot of format 3 is continued, and its renamed column stays hashed', async t => {
  const server = await startPostgres({ settings: ['wal_level = logical'] })
  t.after(server.close)
  const [place, db] = [await further('postgres/slot'), await database(`${ACCOUNTS}; ${ACCOUNT_CHANGES}`, server.url)]
  const words = ['postgres', 'mirror', '--once', '--slot', 'lake', '--accept-new-source', '-o', place.url]
  assert.match((await succeeds(words, { env: { ...db.env, ...HASH_ENV } })).stderr, /has lost its place/)
  assert.equal((await proves(place.url, against(db))).rows, 3)
  await assertNowhere(/secret/, place.url)
})

describe('an archive of format 3 keeps its rule and its versions', { concurrency: true }, () => {
  for (const [what, name, ids, table = 'a'] of [
    ['when it has moved', 'archive', [1, 3, 4], 'b'],
    ['when its move was killed', 'moving', [1, 3, 4], 'b'],
    ['when its rule was killed', 'ruling', [1, 2, 3, 4]],
    ['when an erasure was killed', 'erasing', [1, 3, 4]],
    ['when that erasure had expired, and taking it back was killed', 'undoing', [1, 2, 3, 4]],
  ])
    test(what, async () => {
      const db = await database(`${ACCOUNTS}; ${ACCOUNT_CHANGES}; ${table === 'b' ? ACCOUNT_RENAMING : ''}`)
      const place = await further(`postgres/${name}`)
      assert.equal(await goOn(place, [...SYNC, '--accept-new-source'], { ...db, program: QUICK_LEASE }), 0)
      const latest = await linesOf(join(place.url, `table=${table}`), { latest: true })
      assert.deepEqual(latest.map(line => JSON.parse(line).id).sort(), ids)
      await assertNowhere(/secret|\.(tmp|spare)/, place.url)
    })
})
