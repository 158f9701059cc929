// A bucket with versioning keeps what has been replaced, so erasing and later rules delete those versions too.
import assert from 'node:assert/strict'
import { afterEach, test } from 'node:test'

import {
  GetObjectCommand,
  ListObjectVersionsCommand,
  PutBucketVersioningCommand,
  PutObjectCommand,
} from '@aws-sdk/client-s3'

import { fails, run, succeeds, tempFile } from '../support/cli.js'
import { closeConnections, database } from '../support/postgres.js'
import { HASH_ENV } from '../support/redaction.js'
import { refusal, standIn } from '../support/s3-stand-in.js'

afterEach(closeConnections)
const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'secret@x'), (2, 'bob@x')`
const DENIED = refusal(403, 'AccessDenied')

async function bucket(isVersioned = true) {
  const [place, db] = [await standIn(), await database(USERS)]
  const { client, bucket: Bucket } = place
  if (isVersioned)
    await client.send(new PutBucketVersioningCommand({ Bucket, VersioningConfiguration: { Status: 'Enabled' } }))
  const options = { env: { ...place.env, ...db.env, ...HASH_ENV } }
  return Object.assign(place, {
    db,
    options,
    writing: (...words) => [...words, '-o', place.url, '--single-writer', '--compression', 'none'],
    erasing: ['erase', place.url, '--single-writer', '--where', `email = 'secret@x'`],
    /** The keys of which any version has the word "secret". */
    async holding() {
      const { Versions } = await client.send(new ListObjectVersionsCommand({ Bucket }))
      const keys = []
      for (const { Key, VersionId } of Versions) {
        const { Body } = await client.send(new GetObjectCommand({ Bucket, Key, VersionId }))
        if ((await Body.transformToString('latin1')).includes('secret')) keys.push(Key)
      }
      return keys
    },
  })
}

test('erase deletes the old versions of a table, also where only those have the row, and those of no other file', async () => {
  const place = await bucket()
  const { client, bucket: Bucket, options, db } = place
  for (const Body of ['secret', 'other'])
    await client.send(new PutObjectCommand({ Bucket, Key: 'out/public.users/notes.txt', Body }))
  await succeeds(place.writing('postgres', 'snapshot'), options)
  await succeeds(place.writing('postgres', 'sync', '--once', '--all-tables'), options)
  await succeeds(place.writing(tempFile([{ email: 'secret@x' }, { email: 'b' }]), '-f', 'once'), options)
  await db.query('DELETE FROM users WHERE id = 1; ALTER TABLE users RENAME TO people')
  await succeeds(place.writing('postgres', 'sync', '--once', '--all-tables'), options)
  await succeeds(place.writing('postgres', 'snapshot', '--overwrite', '--prune'), options)
  await succeeds(place.erasing, options)
  assert.deepEqual(await place.holding(), ['out/public.users/notes.txt'])
})

test('erase fails while it may not delete or list old versions, unless the bucket has none', async () => {
  const isListing = ({ query }) => query.has('versions')
  const [place, plain] = [await bucket(), await bucket(false)]
  for (const each of [place, plain]) await succeeds(each.writing('postgres', 'mirror', '--once'), each.options)
  place.answer = plain.answer = request => (isListing(request) ? DENIED : undefined)
  await succeeds(plain.erasing, plain.options)
  await fails(
    place.erasing,
    /may still hold the values, and cannot be listed\. Allow s3:ListBucketVersions/,
    place.options,
  )
  place.answer = ({ body }) => (body.includes('<VersionId>') ? DENIED : undefined)
  const { code, stdout } = await run(place.erasing, place.options)
  assert.equal(code, 1)
  assert.match(stdout, /may still hold the rows\. S3 did not delete \d+ old versions .* of "s3:/)
  place.answer = () => {}
  await succeeds(place.erasing, place.options)
  assert.deepEqual(await place.holding(), [])
})

test('a later rule deletes the old versions too, and each run fails until it has', async () => {
  const place = await bucket()
  const mirror = place.writing('postgres', 'mirror', '--once')
  await succeeds(mirror, place.options)
  place.answer = ({ body }) => (/<Key>[^<]*part-/.test(body) && body.includes('<VersionId>') ? DENIED : undefined)
  for (const flags of [['--hash-column', 'email'], []])
    await fails([...mirror, ...flags], /S3 did not delete/, place.options)
  place.answer = () => {}
  await succeeds(mirror, place.options)
  assert.deepEqual(await place.holding(), [])
})

test('the old versions in the folders that a table has left go with a later rule, and with an erasure from its new one', async () => {
  const [sync, snapshot] = [
    ['postgres', 'sync', '--once', '--all-tables'],
    ['postgres', 'snapshot', '--overwrite', '--prune'],
  ]
  for (const [job, isErased] of [[sync], [snapshot], [sync, true]]) {
    const place = await bucket()
    const { options, db } = place
    await succeeds(place.writing(...job), options)
    await db.query('ALTER TABLE users RENAME TO people')
    await succeeds(place.writing(...job), options)
    const erasing = place.erasing.with(1, `${place.url}/table=people`)
    await succeeds(isErased ? erasing : place.writing(...job, '--hash-column', 'email'), options)
    assert.deepEqual(await place.holding(), [])
  }
})
