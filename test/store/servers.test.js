// Each test gives the S3 server one documented behaviour of another service.
import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, test } from 'node:test'

import {
  DeleteObjectCommand,
  ListObjectVersionsCommand,
  PutBucketVersioningCommand,
  PutObjectLockConfigurationCommand,
} from '@aws-sdk/client-s3'

import { TempFolder } from '../../build/common/temp-folder.js'
import { exportEvents } from '../../dist/index.js'
import { adaptLogger } from '../../build/monitor/logger.js'
import { Lease } from '../../dist/store/lease.js'
import { openStore } from '../../build/store/open.js'
import { cleanEnv, fails, memoryLogger, ROOT, succeeds, tempFile, until } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'
import { closeConnections, database } from '../support/postgres.js'
import '../support/quick-lease.js'
import { plainly } from '../support/read.js'
import { refusal, standIn } from '../support/s3-stand-in.js'

Object.assign(process.env, cleanEnv())
afterEach(closeConnections)

const ORDERS = join(ROOT, 'examples/orders.jsonl')
const TABLE = `CREATE TABLE t AS SELECT 1 AS id, '2025-01-01Z'::timestamptz AS created_at`
const SNAPSHOT = ['postgres', 'snapshot', '--overwrite']
const SYNC = ['postgres', 'sync', '--once']
const log = adaptLogger(memoryLogger())
const temp = await TempFolder.create()
const events = () => tempFile([eventJson('f/e', { id: 1 })])
const regionOf = ({ headers }) => headers.authorization.split('/')[2]
const isConditional = ({ headers }) => 'if-none-match' in headers

async function storeOf(place, options = {}) {
  Object.assign(process.env, place.env)
  return (await openStore(place.url, options, temp, log)).store
}

/** Takes two snapshots and syncs twice, with a new row in between, and expects both rows in each output. */
async function exportsTwice(place, { env, flags = [] } = {}) {
  const db = await database(TABLE)
  for (const change of ['', `INSERT INTO t VALUES (2, '2025-01-02Z')`]) {
    await db.query(change)
    for (const command of [SNAPSHOT, SYNC])
      await succeeds([...command, '-o', place.url, ...flags], { env: { ...db.env, ...place.env, ...env } })
  }
  const folder = await place.local()
  for (const name of ['public.t', 'table=t']) assert.deepEqual(await plainly(join(folder, name), 'id'), [[1], [2]])
}

test("deletes work on a server that answers 404 for an absent key and cannot delete many at once, as Google's does", async () => {
  const stored = new Set()
  const place = await standIn(({ call, key, query }) => {
    if (query.has('delete')) return refusal(400, 'InvalidArgument')
    if (call === 'DeleteObject') return stored.delete(key) ? undefined : refusal(404, 'NoSuchKey')
    if (/^(Put|Copy|Complete)/.test(call)) stored.add(key)
  })
  await exportsTwice(place)
  const db = await database(
    `CREATE TABLE t AS SELECT n AS id, '2025-01-01Z'::timestamptz + n * interval '1 day' AS created_at FROM generate_series(1, 60) n`,
  )
  await succeeds([...SYNC, '-o', `${place.url}/many`], { env: { ...db.env, ...place.env } })
  assert.ok(place.requests.some(({ query }) => query.has('delete')))
})

test('a passing error for one key of a deletion, and a copy whose answer ends early, are tried again', async () => {
  const due = new Set(['delete', 'copy'])
  const place = await standIn(({ call, query, body }) => {
    if (call === 'CopyObject' && due.delete('copy')) return { status: 200, body: '<?xml version="1.0"?>\n   <' }
    if (!query.has('delete') || !due.delete('delete')) return undefined
    const [key] = /<Key>.*?<\/Key>/.exec(body)
    return { status: 200, body: `<DeleteResult><Error>${key}<Code>InternalError</Code></Error></DeleteResult>` }
  })
  const db = await database(
    `CREATE TABLE t AS SELECT n AS id, '2025-01-01Z'::timestamptz + n * interval '1 day' AS created_at FROM generate_series(1, 60) n`,
  )
  assert.equal((await succeeds([...SYNC, '-o', place.url], { env: { ...db.env, ...place.env } })).rows, 60)
  assert.equal(due.size, 0)
})

test('publishing can be repeated on a server that answers 400 to a copy of a missing object, as SeaweedFS does', async () => {
  const place = await standIn(async ({ call }, forward) => {
    const reply = await forward()
    return call === 'CopyObject' && reply.status === 404 ? refusal(400, 'InvalidArgument') : reply
  })
  Object.assign(process.env, place.env)
  const { store, root } = await openStore(place.url, {}, temp, log)
  const files = []
  for (let n = 0; n < 40; n++) files.push(await store.stage(`${root}/${n}`, { file: tempFile('x') }, `${root}/_export`))
  assert.deepEqual([await store.publish(files), await store.publish(files)], [[], []])
  assert.ok(place.requests.some(({ call }) => call === 'CopyObject'))
  assert.equal(await store.copy(`${root}/absent`, `${root}/other`), false)
})

const inIreland = answer => standIn(request => (regionOf(request) === 'eu-west-1' ? undefined : answer))
const REDIRECT = refusal(301, 'PermanentRedirect', { headers: { 'x-amz-bucket-region': 'eu-west-1' } })

test("a bucket's region is learnt once in each run", async () => {
  const place = await inIreland(REDIRECT)
  await exportsTwice(place)
  assert.equal(place.requests.filter(request => regionOf(request) !== 'eu-west-1').length, 4)
  const named = await inIreland(refusal(400, 'AuthorizationHeaderMalformed', { more: '<Region>eu-west-1</Region>' }))
  assert.equal((await succeeds([ORDERS, '-o', named.url], named)).rows, 8)
})

test('the region comes from the profile, and empty variables count as unset', async () => {
  const place = await inIreland(refusal(403, 'AccessDenied'))
  const empty = `AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE AWS_ENDPOINT_URL_S3 AWS_DEFAULTS_MODE AWS_SESSION_TOKEN
    PG2P_S3_ACCESS_KEY PG2P_S3_SECRET_ACCESS_KEY HTTP_PROXY LOG_LEVEL HTTP_PORT HTTP_HOST DATA_PATH EXPORT_S3_REGION
    EXPORT_S3_SECURE EXPORT_SINGLE_WRITER EXPORT_TABLE EXPORT_FETCH_SIZE`.split(/\s+/)
  const env = {
    ...Object.fromEntries(empty.map(name => [name, ''])),
    AWS_ENDPOINT_URL: place.env.AWS_ENDPOINT_URL_S3,
    AWS_CONFIG_FILE: tempFile('[default]\nregion = eu-west-1\n'),
  }
  await exportsTwice(place, { env })
})

test('listings may come in any order', async () => {
  const place = await standIn(async ({ call }, forward) => {
    if (!call.startsWith('List')) return undefined
    const reply = await forward()
    const entry = /<(Contents|CommonPrefixes|Upload)>.*?<\/\1>/g
    const entries = String(reply.body).match(entry)
    return { ...reply, body: String(reply.body).replace(entry, () => entries.pop()) }
  })
  await exportsTwice(place)
})

test('a bucket of S3 Express gets no MD5, and only folders as prefixes', async () => {
  const listing = ['b', 'a'].map(name => `<Contents><Key>out/${name}</Key><Size>1</Size></Contents>`).join('')
  const place = await standIn(({ call, query, headers }) => {
    if (headers['content-md5']) return refusal(501, 'NotImplemented')
    if (call === 'PutObject') return { status: 200, headers: {}, body: '' }
    if (!query.get('prefix').endsWith('/')) return refusal(400, 'InvalidRequest')
    return { status: 200, headers: {}, body: `<ListBucketResult>${listing}</ListBucketResult>` }
  })
  const env = { ...place.env, AWS_S3_DISABLE_EXPRESS_SESSION_AUTH: 'true' }
  const store = await storeOf({ url: 's3://lake--use1-az4--x-s3/out', env })
  await store.put('out/a', Buffer.from('a'))
  assert.deepEqual(
    (await store.list('out', 'shallow', 'a')).map(({ key }) => key),
    ['out/a'],
  )
})

const UNGUARDED = {
  ignores: (place, { key }) =>
    place.client.send(new DeleteObjectCommand({ Bucket: place.bucket, Key: key })).then(() => {}),
  'does not implement': () => refusal(501, 'NotImplemented'),
}
for (const [verb, answer] of Object.entries(UNGUARDED)) {
  test(`a server that ${verb} If-None-Match gets a table only with --single-writer`, async () => {
    const place = await standIn(request => (isConditional(request) ? answer(place, request) : undefined))
    const env = { ...(await database(TABLE)).env, ...place.env }
    for (const command of [SNAPSHOT, SYNC, [events(), '--resume']])
      await fails([...command, '-o', place.url], /does not honour If-None-Match.*--single-writer/, { env })
    assert.deepEqual(await place.files(), [])
    assert.equal((await succeeds([ORDERS, '-o', place.url], place)).rows, 8)
    await exportsTwice(place, { flags: ['--single-writer'] })
    const input = events()
    assert.equal((await succeeds([input, '--resume', '--single-writer', '-o', place.url], place)).rows, 1)
    Object.assign(process.env, place.env)
    const options = { outputDir: place.url, resume: true, singleWriter: true }
    assert.equal((await exportEvents(input, options, memoryLogger())).rows, 0)
  })
}

test('a conflict is retried, and a call that is not implemented is named', async () => {
  let count = 0
  const place = await standIn(request =>
    isConditional(request) && count++ % 2 === 0 ? refusal(409, 'ConditionalRequestConflict') : undefined,
  )
  assert.equal((await succeeds([events(), '--resume', '-o', place.url], place)).rows, 1)
  place.answer = ({ call }) => (call === 'CreateMultipartUpload' ? refusal(501, 'NotImplemented') : undefined)
  await fails([events(), '--resume', '-o', place.url], /does not implement CreateMultipartUpload/, place)
})

test('a bucket with Object Lock gets a checksum with every body', async () => {
  const answer = ({ call, headers, body }) =>
    ['PutObject', 'UploadPart'].includes(call) &&
    headers['content-md5'] !== createHash('md5').update(body).digest('base64')
      ? refusal(400, 'InvalidRequest')
      : undefined
  const place = await standIn(answer, { ObjectLockEnabledForBucket: true })
  const lock = { ObjectLockEnabled: 'Enabled', Rule: { DefaultRetention: { Mode: 'GOVERNANCE', Days: 1 } } }
  await place.client.send(
    new PutObjectLockConfigurationCommand({ Bucket: place.bucket, ObjectLockConfiguration: lock }),
  )
  // some releases of Ceph ignore If-None-Match in a versioned bucket
  await exportsTwice(place, { flags: ['--single-writer'] })
  assert.equal((await succeeds([ORDERS, '-o', place.url], place)).rows, 8)
})

test('a download that is cut in its body is made again', async () => {
  let count = 0
  const place = await standIn(async ({ call }, forward) =>
    call === 'GetObject' && count++ % 3 < 2 ? { ...(await forward()), cutAt: 1000 } : undefined,
  )
  const [store, bytes, path] = [await storeOf(place), randomBytes(100_000), temp.path()]
  await store.put('out/a', bytes)
  assert.ok((await store.read('out/a')).equals(bytes))
  assert.ok((await store.fetch('out/a', path)) && readFileSync(path).equals(bytes))
  assert.equal(count, 6)
})

test('an export goes on where it may not list uploads, and says so once', async () => {
  const place = await standIn(({ call }) =>
    call === 'ListMultipartUploads' ? refusal(403, 'AccessDenied') : undefined,
  )
  const env = { ...(await database(`${TABLE}; CREATE TABLE u AS TABLE t`)).env, ...place.env }
  for (const command of [[ORDERS], SNAPSHOT]) {
    const { rows, stderr } = await succeeds([...command, '-o', place.url], { env })
    assert.ok(rows > 0)
    assert.equal(stderr.match(/denied ListMultipartUploads.*s3:ListBucketMultipartUploads/g).length, 1)
  }
})

test("a denial names the call and an action of the manual's policy", async () => {
  const [, policy] = /```json\n([^]*?)```/.exec(readFileSync(join(ROOT, 'docs/reference/s3.md'), 'utf8'))
  const allowed = JSON.parse(policy).Statement.flatMap(({ Action }) => Action)
  const place = await standIn()
  const env = { ...(await database(TABLE)).env, ...place.env }
  const args = [...SNAPSHOT, '-o', place.url]
  await succeeds(args, { env })
  for (const denied of ['PutObject', 'DeleteObject', 'ListObjectsV2', 'GetObject', 'UploadPart', 'CopyObject']) {
    place.answer = ({ call }) => (call === denied ? refusal(403, 'AccessDenied') : undefined)
    const { stderr } = await fails(args, new RegExp(`S3 denied ${denied} for s3://`), { env })
    for (const action of stderr.match(/s3:\w+/g)) assert.ok(allowed.includes(action), action)
  }
})

test('a writer leaves no new versions while idle or checked for health, and still keeps a second one out', async () => {
  const place = await standIn()
  const Bucket = place.bucket
  await place.client.send(new PutBucketVersioningCommand({ Bucket, VersioningConfiguration: { Status: 'Enabled' } }))
  const versions = async () => (await place.client.send(new ListObjectVersionsCommand({ Bucket }))).Versions.length
  const store = await storeOf(place, { singleWriter: true })
  const lease = new Lease(store, log)
  await store.probe('out')
  const writer = await lease.writer('out')
  const [before, seen] = [await versions(), place.requests.length]
  await until(() => place.requests.length >= seen + 2, 'two heartbeats')
  await store.probe('out')
  assert.equal(await versions(), before)
  await assert.rejects(new Lease(store, log).takeOver(writer, 'out', assert.fail), /Another export/)
  await lease.release()
})

test('a small one-off export takes eight requests', async () => {
  const place = await standIn()
  await succeeds([ORDERS, '-o', place.url], place)
  assert.equal(place.requests.length, 8)
})
