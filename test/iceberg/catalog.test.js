// Tables in a REST catalog, against the stand-in: names, races, lost answers, logins and keys.
import assert from 'node:assert/strict'
import { createHash, createHmac } from 'node:crypto'
import { cpSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase, exportEvents, inspect, snapshotPostgres } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { Catalog, refusal } from '../support/catalog.js'
import { fails, filesIn, memoryLogger, run, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { dataset } from '../support/events.js'
import { eventJson } from '../support/flowcore.js'
import { compactByEngine, fieldsOf } from '../support/iceberg.js'
import { many, mirror, mirrored } from '../support/mirror.js'
import { relay, s3 } from '../support/places.js'
import { against, linesOf, proves } from '../support/proof.js'

const log = memoryLogger()
const isCommit = ({ method, path }) => method === 'POST' && /\/tables\/./.test(path)
const numbersIn = async lake => (await lake.rows('events')).map(({ n }) => Number(n)).sort((a, b) => a - b)

/** A dataset in a catalog of its own. */
async function inCatalog(options) {
  const catalog = await Catalog.start(options)
  const lake = catalog.at('shop')
  return { catalog, lake, ...dataset(lake.options) }
}

/** Makes a catalog treat the next request of a kind in another way. */
function interceptOnce(catalog, isWanted, treat) {
  const { intercept } = catalog
  catalog.intercept = (request, handle) => {
    if (!isWanted(request)) return handle()
    catalog.intercept = intercept
    return treat(handle)
  }
}

test('a mirror creates its namespace and tables, and the output remembers the catalog, for new tables too', async () => {
  const catalog = await Catalog.start()
  const lake = catalog.at('lake.shop')
  const {
    db,
    out,
    run: cycle,
    after,
  } = await mirror(`${many(20_000)}; CREATE SCHEMA crm; CREATE TABLE crm."Users" AS SELECT 1 AS id`)
  await cycle(lake.options)
  await after('UPDATE t SET n = 0 WHERE id = 1; CREATE TABLE later AS SELECT 2 AS id')
  assert.deepEqual([...catalog.tables.keys()].sort(), ['lake.shop.crm_Users', 'lake.shop.later', 'lake.shop.t'])
  assert.deepEqual([await lake.rows('later'), (await lake.rows('t')).length], [[{ id: 2 }], 20_000])
  assert.ok(filesIn(out).every(name => /\/_(export|catalog)\//.test(name)))

  const moved = join(tempFolder(), 'moved')
  renameSync(out, moved)
  await erase(moved, { where: 'id = 1', tables: ['t'] }, log)
  await compact(moved, {}, log)
  assert.equal((await lake.rows('t')).length, 19_999)
  assert.match(
    (await inspect(moved, { ddl: 'duckdb' }, log)).outputs[0].ddl,
    /ATTACH 'lake' AS lake .*\n.* FROM lake."lake.shop"."crm_Users"/,
  )
  await proves(moved, against(db))
})

test('an archive follows a renamed table, and event types get a table each', async () => {
  const catalog = await Catalog.start()
  const [lake, events] = [catalog.at('shop'), catalog.at('events')]
  const { db, out, after } = await archive(
    `CREATE TABLE t (id int PRIMARY KEY, created_at date); INSERT INTO t VALUES (1, '2025-06-01')`,
  )
  await after('', lake.options)
  await after(`ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (2, '2025-06-02')`)
  assert.deepEqual([(await lake.rows('t')).length, (await lake.rows('u')).length], [0, 2])
  await proves(out, against(db))

  const outputDir = tempFolder()
  await exportEvents(tempFile([eventJson('f/a', { n: 1 })]), { outputDir, split: true, ...events.options }, log)
  await exportEvents(tempFile([eventJson('f/b', { n: 2 })]), { outputDir, split: true, resume: true }, log)
  assert.deepEqual([(await events.rows('f_a')).length, (await events.rows('f_b')).length], [1, 1])
})

test('a table that the output did not create is an error, and so is a clash of names', async () => {
  const { catalog, lake, add, folder } = await inCatalog()
  await add({ n: 1 })
  await assert.rejects(
    dataset(lake.options).add({ n: 2 }),
    new RegExp(`"shop.events" .* was not created by .*, but by ${folder}`),
  )
  await lake.commit('events', metadata => ({ ...metadata, 'table-uuid': 'another' }))
  await assert.rejects(add({ n: 2 }), /was not created by/)
  catalog.tables.clear()
  await assert.rejects(add({ n: 2 }), /no longer has the table "shop.events"/)

  const { db, out } = await mirror(
    'CREATE SCHEMA a; CREATE TABLE a.b AS SELECT 1 AS id; CREATE TABLE a_b AS SELECT 2 AS id',
  )
  const { code, stderr } = await run(['postgres', 'mirror', '--once', '-o', out, ...lake.flags], db)
  assert.deepEqual([code, (await lake.rows('a_b')).length], [1, 1])
  assert.match(stderr, /two tables would share that name/)
})

test('files that the catalog has put below the output count once, and are no output of their own', async () => {
  const outputDir = tempFolder()
  const lake = (await Catalog.start({ warehouse: outputDir })).at()
  const source = tempFile([eventJson('f/e', { n: 1 })])
  await exportEvents(source, { outputDir, ...lake.options }, log)
  assert.equal((await proves(outputDir, { source })).rows, 1)
  await assert.rejects(compact((await lake.metadata('events')).location, {}, log), /Give the path of its output/)
})

const LOSSES = {
  'the connection drops': handle => handle().then(() => undefined),
  'a gateway answers 502': handle => handle().then(() => Promise.reject(refusal(502, 'unknown'))),
  'the request never arrives': () => undefined,
}

for (const [loss, treat] of Object.entries(LOSSES))
  test(`a table is created once and a commit lands once when ${loss}`, async () => {
    const { catalog, lake, add } = await inCatalog()
    interceptOnce(catalog, ({ path }) => path.endsWith('/tables'), treat)
    await add({ n: 1 })
    interceptOnce(catalog, isCommit, treat)
    await add({ n: 2.5 })
    assert.deepEqual([await numbersIn(lake), (await lake.metadata('events')).snapshots.length], [[1, 2.5], 2])
  })

test('a commit whose answer is lost is found again behind the compaction of another engine', async () => {
  const { catalog, lake, add } = await inCatalog()
  await add({ n: 1 })
  interceptOnce(catalog, isCommit, handle => handle().then(() => lake.commit('events', compactByEngine())))
  for (const n of [2, 3]) await add({ n })
  assert.deepEqual(await numbersIn(lake), [1, 2, 3])
})

for (const landsFirst of [true, false])
  test(`the commit of a run that was stopped counts once if it lands ${landsFirst ? 'before' : 'after'} the next run`, async () => {
    const { catalog, lake, addLines, outputDir } = await inCatalog()
    const lines = [1, 2].map(n => eventJson('f/e', { n }))
    await addLines(lines.slice(0, 1))
    const stop = new AbortController()
    let late
    interceptOnce(catalog, isCommit, handle => new Promise(() => stop.abort((late = handle) && new Error('stopped'))))
    await assert.rejects(exportEvents(tempFile(lines), { outputDir, resume: true, signal: stop.signal }, log))
    if (landsFirst) await late()
    assert.equal((await addLines(lines, { retain: '0s' })).rows, landsFirst ? 0 : 1)
    if (!landsFirst) await assert.rejects(late(), /assert-ref-snapshot-id failed/)
    assert.deepEqual(await numbersIn(lake), [1, 2])
  })

test('after a conflict a commit is tried again on the new parent, unless its files are gone or the rows have changed', async () => {
  const { catalog, lake, add } = await inCatalog()
  const race = (name, change) => interceptOnce(catalog, isCommit, handle => lake.commit(name, change).then(handle))
  await add({ n: 1 })
  race('events', compactByEngine())
  await add({ n: 2 })
  assert.deepEqual(
    (await lake.metadata('events')).snapshots.map(({ summary }) => summary.operation),
    ['append', 'replace', 'append'],
  )
  await add({ n: 3 })
  race('events', compactByEngine({ operation: 'delete', where: 'n > 1' }))
  await assert.rejects(add({ n: 4 }), /changed the rows \(delete/)
  assert.deepEqual(await numbersIn(lake), [2, 3])

  const { db, after } = await mirrored(many(20_000), lake.options)
  await db.query('DELETE FROM t WHERE id = 1')
  race('t', compactByEngine())
  await assert.rejects(after(), /has compacted .* meanwhile/)
  await after()
  assert.equal((await lake.rows('t')).length, 19_999)
})

test('a dataset stops if the catalog has lost a commit, and goes on by the advice', async () => {
  const { catalog, lake, addLines, folder } = await inCatalog()
  const lines = [1, 2].map(n => eventJson('f/e', { n }))
  await addLines(lines.slice(0, 1))
  const before = catalog.tables.get('shop.events')
  await addLines(lines)
  catalog.tables.set('shop.events', before)
  await assert.rejects(addLines(lines), /has lost commits.*delete the numbered .json files/)
  await assert.rejects(proves(folder), /has lost commits/)
  rmSync(join(folder, '_export'), { recursive: true })
  assert.equal((await addLines(lines)).rows, 1)
  assert.deepEqual(await numbersIn(lake), [1, 2])
})

test('a mirror that no longer knows its catalog stops every job, and goes on by the advice', async () => {
  const catalog = await Catalog.start()
  const lake = catalog.at('shop')
  const { db, out, run: cycle } = await mirror(`${many(10)}; CREATE TABLE u AS TABLE t`)
  await cycle(lake.options)
  rmSync(join(out, 'public.t/_catalog'), { recursive: true })
  for (const job of [cycle, () => cycle(lake.options), () => erase(out, { where: 'id = 2' }, log), () => linesOf(out)])
    await assert.rejects(job(), /table.json is missing.* move .*public.t away/)
  rmSync(new URL(catalog.tables.get('shop.t').metadata.location), { recursive: true })
  catalog.tables.delete('shop.t')
  renameSync(join(out, 'public.t'), join(tempFolder(), 'away'))
  await cycle()
  assert.equal((await lake.rows('t')).length, 10)
  await proves(out, against(db))
})

test('erase fails while the catalog keeps a snapshot, or a schema with a key that is personal data', async () => {
  const { catalog, lake, add, outputDir } = await inCatalog()
  await add([{ n: 1, 'ann@example.com': 1 }, { n: 2 }, { n: 3 }])
  catalog.unknown = ['remove-schemas']
  await assert.rejects(erase(outputDir, { where: 'n = 1' }, log), /keeps earlier schemas/)
  catalog.unknown = []
  await erase(outputDir, { where: 'n = 1' }, log)
  const location = (await lake.metadata('events')).location.replace('file://', '')
  for (const name of filesIn(location)) assert.ok(!readFileSync(join(location, name)).includes('ann@'), name)

  catalog.intercept = (request, handle) =>
    handle(Object.assign(request, { body: request.body.replace(/"snapshot-ids":\[.*?]/g, '"snapshot-ids":[]') }))
  await assert.rejects(erase(outputDir, { where: 'n = 2' }, log), /keeps earlier versions.*Expire the snapshots/)
  await lake.commit('events', metadata => ({
    ...metadata,
    snapshots: metadata.snapshots.filter(
      each => String(each['snapshot-id']) === String(metadata['current-snapshot-id']),
    ),
  }))
  await erase(outputDir, { where: 'n = 2' }, log)
  assert.deepEqual([await numbersIn(lake), filesIn(join(location, 'data')).length], [[3], 1])
})

test('a dry run and a run with nothing new send the catalog no change', async () => {
  const { catalog, lake, addLines, outputDir } = await inCatalog()
  const lines = [1, 2].map(n => eventJson('f/e', { n }))
  const dry = () => exportEvents(tempFile(lines), { outputDir, ...lake.options, dryRun: true }, log)
  const changes = () => catalog.requests.filter(({ method }) => method !== 'GET').length
  assert.deepEqual([(await dry()).rows, changes(), filesIn(outputDir)], [2, 0, []])
  await addLines(lines.slice(0, 1))
  const before = changes()
  await addLines(lines.slice(0, 1))
  await erase(outputDir, { where: 'n = 1', dryRun: true }, log)
  assert.deepEqual([(await dry()).rows, changes(), await numbersIn(lake)], [1, before, [1]])
})

/** Exports an event with the command, and gives all that it has printed or stored. */
async function exportWith(catalog, env, ...flags) {
  const [out, source] = [tempFolder(), tempFile([eventJson('f/e', { n: 1 })])]
  const ended = await run([source, '-o', out, ...catalog.at().flags, '--log-level', 'debug', ...flags], { env })
  const stored = filesIn(out).map(name => readFileSync(join(out, name), 'latin1'))
  return { ...ended, out, source, traces: [ended.stdout, ended.stderr, ...stored].join('\n') }
}

test('a bearer token is sent and never shown, and a missing or wrong one is named', async () => {
  const catalog = await Catalog.start()
  catalog.intercept = ({ headers: { authorization } }, handle) =>
    authorization === 'Bearer right-secret' ? handle() : Promise.reject(refusal(401, `not ${authorization}`))
  for (const [token, code, message] of [
    ['right-secret', 0, /Wrote/],
    ['wrong-secret', 1, /refused EXPORT_CATALOG_TOKEN/],
    ['', 1, /wants a login/],
  ]) {
    const ended = await exportWith(catalog, { EXPORT_CATALOG_TOKEN: token })
    assert.equal(ended.code, code)
    assert.match(ended.traces, message)
    assert.doesNotMatch(ended.traces, /-secret/)
  }
  await fails(
    ['x.jsonl', '--catalog', 'http://user:pass-secret@127.0.0.1:9', '--namespace', 'n'],
    /no user, password or query/,
    { code: 2 },
  )
})

test('a client gets a token with its scope, and a new one when that has expired', async () => {
  const catalog = await Catalog.start()
  const uses = []
  catalog.intercept = ({ url, headers, body }, handle) => {
    const isClient = body === 'grant_type=client_credentials&client_id=id&client_secret=a-secret&scope=all-apis'
    if (url === '/token')
      return isClient ? { access_token: `token-secret-${uses.push(0)}` } : Promise.reject(refusal(401, 'no'))
    const isValid = headers.authorization === `Bearer token-secret-${uses.length}` && uses[uses.length - 1]++ < 2
    return isValid ? handle() : Promise.reject(refusal(419, 'expired'))
  }
  const flags = ['--catalog-token-url', new URL('/token', catalog.url).href, '--catalog-scope', 'all-apis']
  const env = { EXPORT_CATALOG_CLIENT_ID: 'id', EXPORT_CATALOG_CLIENT_SECRET: 'a-secret' }
  const { code, traces, out, source } = await exportWith(catalog, env, ...flags)
  assert.deepEqual([code, uses.length > 2, /-secret/.test(traces)], [0, true, false])
  await succeeds(['verify', out, '--source', source], { env })
  assert.match(
    (await exportWith(catalog, { ...env, EXPORT_CATALOG_CLIENT_SECRET: 'no' }, ...flags)).stderr,
    /token service refused EXPORT_CATALOG_CLIENT_ID/,
  )
})

/** Signature Version 4, as AWS describes it. */
function signatureOf({ method, url, headers, body }, secret) {
  const [, scope, names] = /Credential=[^/]+\/([^,]+), SignedHeaders=([^,]+)/.exec(headers.authorization)
  const [sha256, hmac] = [
    text => createHash('sha256').update(text).digest('hex'),
    (key, text) => createHmac('sha256', key).update(text).digest(),
  ]
  const [path, query = ''] = url.split('?')
  const lines = names.split(';').map(name => `${name}:${headers[name]}\n`)
  const canonical = [method, path.replaceAll('%', '%25'), query, lines.join(''), names, sha256(body)].join('\n')
  const key = scope.split('/').reduce(hmac, `AWS4${secret}`)
  return hmac(key, ['AWS4-HMAC-SHA256', headers['x-amz-date'], scope, sha256(canonical)].join('\n')).toString('hex')
}

test('Glue gets signed calls, a location and names in lower case, and the values keep their own names', async () => {
  const [catalog, place] = [await Catalog.start({ isGlue: true }), await s3()]
  Object.assign(process.env, place.env)
  catalog.intercept = (request, handle) =>
    request.headers.authorization.endsWith(signatureOf(request, place.env.AWS_SECRET_ACCESS_KEY)) &&
    request.headers.authorization.includes('/glue/')
      ? handle()
      : Promise.reject(refusal(403, 'wrong signature'))
  const lines = [eventJson('f/e', { orderId: 1 }), eventJson('f/e', { orderId: 2, shipTo: { zipCode: 'x' } })]
  const options = { ...catalog.at('Shop').options, catalogType: 'glue', filename: 'My Orders', nested: 'struct' }
  for (const count of [1, 2])
    await exportEvents(tempFile(lines.slice(0, count)), { ...options, outputDir: place.url }, log)
  const lake = catalog.at('shop')
  const metadata = await lake.metadata('my orders')
  assert.deepEqual(
    [metadata.location, fieldsOf(metadata).some(({ name }) => name === 'shipto')],
    [`${place.url}/My Orders`, true],
  )
  assert.deepEqual((await lake.rows('my orders')).map(({ orderid }) => Number(orderid)).sort(), [1, 2])
  assert.match((await linesOf(place.url))[1], /"orderId":2,"shipTo":{"zipCode"/)
  await proves(place.url, { source: tempFile(lines) })
  await assert.rejects(
    exportEvents(tempFile(lines), { ...options, filename: 'other', outputDir: tempFolder() }, log),
    /must be an s3:/,
  )
  const s3Tables = { ...options, warehouse: 'arn:aws:s3tables:eu-west-1:1:bucket/b' }
  await assert.rejects(exportEvents(tempFile(lines), s3Tables, log), /S3 Tables lets nobody list or delete/)
})

test('the keys that a catalog hands out reach its bucket, are renewed, and are never shown', async () => {
  const place = await s3()
  const [catalog, server] = [await Catalog.start({ warehouse: place.url }), await relay(place.origin)]
  const { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret } = place.env
  catalog.storeAnswer = ({ location }) => ({
    config: { 's3.endpoint': server.url, 's3.access-key-id': 'unfit', 's3.secret-access-key': 'unfit' },
    'storage-credentials': [
      { prefix: 's3://elsewhere', config: { 's3.access-key-id': 'other' } },
      {
        prefix: location,
        config: {
          's3.access-key-id': id,
          's3.secret-access-key': secret,
          's3.session-token-expires-at-ms': String(Date.now() + 2),
        },
      },
    ],
  })
  const { code, traces, out, source } = await exportWith(catalog, {})
  assert.deepEqual([code, traces.includes(secret)], [0, false])
  const loads = catalog.requests.filter(({ method, path }) => method === 'GET' && path.endsWith('/events'))
  assert.ok(
    loads.length > 3 && loads.every(({ headers }) => headers['x-iceberg-access-delegation'] === 'vended-credentials'),
  )
  await succeeds(['verify', out, '--source', source])

  catalog.requests.length = 0
  server.stop()
  assert.equal((await exportWith(catalog, place.env, '--catalog-own-keys')).code, 0)
  assert.ok(catalog.requests.every(({ headers }) => !headers['x-iceberg-access-delegation']))
})

test('a snapshot in a catalog is replaced in one commit, and lost state is rebuilt', async () => {
  const lake = (await Catalog.start()).at()
  const { db, out } = await mirror('CREATE TABLE t AS SELECT 1 AS id')
  const snapshot = options =>
    snapshotPostgres({ db: { url: db.url }, outputDir: out, overwrite: true, ...options }, log)
  await snapshot(lake.options)
  await db.query('ALTER TABLE t ALTER id TYPE text')
  for (const name of filesIn(out).filter(each => /\d\.json$/.test(each))) rmSync(join(out, name))
  await snapshot()
  assert.deepEqual(
    [await lake.rows('t'), (await lake.metadata('t')).snapshots.at(-1).summary.operation],
    [[{ id: '1' }], 'overwrite'],
  )
  await proves(out, against(db))
})

test('a new table joins the catalog, though its first run could not log in', async () => {
  const catalog = await Catalog.start()
  const lake = catalog.at()
  const { db, run: cycle, after } = await mirror('CREATE TABLE t AS SELECT 1 AS id')
  await cycle(lake.options)
  await db.query('CREATE TABLE u AS SELECT 2 AS id')
  const { intercept } = catalog
  catalog.intercept = () => Promise.reject(refusal(401, 'expired'))
  await assert.rejects(cycle(), /wants a login/)
  catalog.intercept = intercept
  await after()
  assert.deepEqual(await lake.rows('u'), [{ id: 2 }])
})

test('a new table is refused at a location that has the files of another', async () => {
  const { catalog, lake, add } = await inCatalog()
  await add({ n: 1 })
  const { location } = await lake.metadata('events')
  const other = catalog.at()
  const misplace = () =>
    interceptOnce(
      catalog,
      ({ path }) => path.endsWith('/tables'),
      handle => handle().then(answer => (Object.assign(answer.metadata, { location }), answer)),
    )
  misplace()
  const { add: addToOther } = dataset(other.options)
  for (let runs = 0; runs < 2; runs++) await assert.rejects(addToOther({ n: 2 }), /has the files of an earlier table/)
  assert.deepEqual(await numbersIn(lake), [1])
  const third = catalog.at()
  await addToOther({ n: 2 }, third.options)
  assert.deepEqual(await numbersIn(third), [2])

  misplace()
  const { add: addToLast } = dataset(catalog.at().options)
  await assert.rejects(addToLast({ n: 3 }), /remove those if no table needs them/)
  rmSync(new URL(location), { recursive: true })
  assert.equal((await addToLast({ n: 3 })).rows, 1)
})

test('an output from a backup stops, and one without its state still finds its table', async () => {
  const lake = (await Catalog.start()).at()
  const { out, run: cycle } = await mirror(`CREATE TABLE t AS SELECT 1 AS id, 'ann' AS name UNION SELECT 2, 'bob'`)
  await cycle(lake.options)
  const backup = tempFolder()
  cpSync(out, backup, { recursive: true })
  await cycle({ dropColumns: ['name'] })
  await assert.rejects(cycle({ outputDir: backup }), /is older than the log/)
  rmSync(join(out, 'public.t/_export'), { recursive: true })
  await erase(out, { where: 'id = 1' }, log)
  await cycle()
  assert.deepEqual(await lake.rows('t'), [{ id: 2 }])
})

test('a location that cannot be listed or reached is refused before any file is written', async () => {
  for (const [warehouse, message] of [
    [`file://${tempFolder()}/a\x1Fb`, /has a control character/],
    ['gs://bucket', /neither on S3 nor on this disk/],
  ]) {
    const { catalog, add, outputDir } = await inCatalog({ warehouse: tempFolder() })
    interceptOnce(
      catalog,
      ({ path }) => path.endsWith('/tables'),
      handle => handle().then(answer => (Object.assign(answer.metadata, { location: `${warehouse}/t` }), answer)),
    )
    await assert.rejects(add({ n: 1 }), message)
    assert.deepEqual(
      filesIn(outputDir).filter(name => name.endsWith('.parquet')),
      [],
    )
  }
})
