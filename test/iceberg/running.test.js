// Iceberg tables under the jobs that run for long or delete, beside kills and other writers.
import assert from 'node:assert/strict'
import { appendFileSync } from 'node:fs'
import { test } from 'node:test'

import { GetObjectCommand, ListObjectVersionsCommand, PutBucketVersioningCommand } from '@aws-sdk/client-s3'

import { erase, exportEvents } from '../../dist/index.js'
import { Catalog } from '../support/catalog.js'
import {
  memoryLogger,
  QUICK_LEASE,
  seeded,
  sleep,
  start,
  succeeds,
  tempFile,
  tempFolder,
  until,
} from '../support/cli.js'
import { KILLS, seedOf } from '../support/effort.js'
import { eventJson } from '../support/flowcore.js'
import { compactByEngine } from '../support/iceberg.js'
import { LAKES } from '../support/lakes.js'
import { many, mirror, newSlot, server } from '../support/mirror.js'
import { s3 } from '../support/places.js'
import { database } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'
import { PARTITIONED, purgeable } from '../support/purge.js'

const log = memoryLogger()

for (const format of ['iceberg', 'iceberg in a catalog'])
  test(`as ${format}, a busy mirror that is killed shows each row once at all times`, async () => {
    const [lake, slot, random] = [await LAKES[format](), newSlot(), seeded(seedOf(29))]
    const { db, out, after, run } = await mirror(many(5000), { slot, ...lake.options })
    await after()
    const rows = () => lake.rows(`${out}/public.t`, 't')
    for (let kills = 0; kills < Math.ceil(KILLS / 2); kills++) {
      const running = start(
        ['postgres', 'mirror', '-o', out, '--slot', slot, '--interval', '20ms', '--http-port', '0'],
        db,
      )
      let isBusy = true
      const changing = (async () => {
        for (let n = 0; isBusy; n++)
          await db.query(`UPDATE t SET n = n + 1 WHERE id % 997 = ${n % 997}`).then(() => sleep(20))
      })()
      await running.logged(/Read [1-9]/).finally(() => sleep(random() * 300).then(() => running.stop('SIGKILL')))
      isBusy = false
      await changing
      const ids = (await rows()).map(({ id }) => id)
      assert.deepEqual([ids.length, new Set(ids).size], [5000, 5000])
    }
    await after()
    const [{ sum }] = await db.query('SELECT sum(n) FROM t')
    assert.equal(
      (await rows()).reduce((total, { n }) => total + n, 0),
      Number(sum),
    )
    await run({ dropSlot: true })
  })

test('a live export goes on beside the compaction of another engine and an erasure', async t => {
  const [lake, out, source] = [(await Catalog.start()).at(), tempFolder(), tempFile('')]
  const running = start([source, '--live', '-o', out, '--roll-interval', '100ms', ...lake.flags], {
    program: QUICK_LEASE,
  })
  t.after(() => running.stop('SIGKILL'))
  const held = async () => String((await lake.rows('events')).map(({ n }) => n).sort())
  const add = async (n, expected) => {
    appendFileSync(source, `${eventJson('f/e', { n })}\n`)
    await until(
      async () => (await held()) === expected || assert.equal(running.code, undefined, running.stderr),
      expected,
    )
  }
  await add(1, '1')
  await add(2, '1,2')
  await lake.commit('events', compactByEngine())
  await add(3, '1,2,3')
  await succeeds(['erase', out, '--where', 'n = 2'], { program: QUICK_LEASE })
  await add(4, '1,3,4')
  assert.equal((await running.stop()).code, 0)
  await proves(out, { source })
})

test('shards that run at once share out the tables of two schemas, and one namespace', async () => {
  const lake = (await Catalog.start()).at()
  const names = ['a', 'b', 'c', 'd', 'crm.e', 'crm.f']
  const tables = names.map((name, n) => `CREATE TABLE ${name} AS SELECT ${n} AS n`)
  const [db, out] = [await database(`CREATE SCHEMA crm; ${tables.join('; ')}`), tempFolder()]
  const args = ['postgres', 'snapshot', '-o', out, '--schema', 'public', '--schema', 'crm', ...lake.flags]
  const shards = await Promise.all(['0/2', '1/2'].map(shard => succeeds([...args, '--shard', shard], db)))
  assert.ok(shards.every(({ rows }) => rows > 0))
  for (const [n, name] of names.entries()) assert.deepEqual(await lake.rows(name.replace('.', '_')), [{ n }])
  await proves(out, against(db))
})

test('shards that run at once share out the types of events', async () => {
  const [lake, out, types] = [(await Catalog.start()).at(), tempFolder(), ['a', 'b', 'c', 'd', 'e']]
  const source = tempFile(types.map(type => eventJson(`f/${type}`, { type })))
  const args = [source, '-o', out, '--split', ...lake.flags]
  const shards = await Promise.all(['0/2', '1/2'].map(shard => succeeds([...args, '--shard', shard])))
  assert.deepEqual([shards.every(({ rows }) => rows > 0), shards[0].rows + shards[1].rows], [true, types.length])
  for (const type of types)
    assert.deepEqual(
      (await lake.rows(`f_${type}`)).map(row => row.type),
      [type],
    )
  await proves(out, { source })
})

test('erase deletes the old versions in the bucket that a catalog has chosen', async () => {
  const { client, bucket: Bucket, url, env } = await s3()
  await client.send(new PutBucketVersioningCommand({ Bucket, VersioningConfiguration: { Status: 'Enabled' } }))
  Object.assign(process.env, env)
  const [lake, outputDir] = [(await Catalog.start({ warehouse: url })).at(), tempFolder()]
  const source = tempFile(['ann-secret', 'bob'].map(who => eventJson('f/e', { who })))
  await exportEvents(source, { outputDir, compression: 'none', ...lake.options }, log)
  await erase(outputDir, { where: `who = 'ann-secret'` }, log)
  const { Versions } = await client.send(new ListObjectVersionsCommand({ Bucket }))
  assert.ok(Versions.every(({ IsLatest }) => IsLatest))
  for (const { Key } of Versions) {
    const { Body } = await client.send(new GetObjectCommand({ Bucket, Key }))
    assert.doesNotMatch(await Body.transformToString('latin1'), /ann-secret/, Key)
  }
  assert.equal((await lake.rows('events')).length, 1)
})

test('a partitioned table is purged into a catalog, and restored from it', async () => {
  const lake = (await Catalog.start()).at()
  const own = await purgeable(PARTITIONED, lake.options, server.url)
  const before = await own.dump()
  await own.purge()
  assert.deepEqual([(await own.dump()).length < before.length, (await lake.rows('t')).length], [true, before.length])
  await own.proved()
  await own.restore()
  assert.deepEqual(await own.dump(), before)
})
