import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import { ownTag } from '../../build/common/process-id.js'
import { TempFolder } from '../../build/common/temp-folder.js'
import { openStore } from '../../build/store/open.js'
import { cleanEnv, fails, ROOT, start, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { relay, s3 } from '../support/places.js'
import { database } from '../support/postgres.js'
import { column, quote } from '../support/read.js'

test('a run clears the access probe of an ended process, and spares that of a living one', async () => {
  const [db, out] = [await database('CREATE TABLE t AS SELECT now() AS at'), tempFolder()]
  const printTag = `import('./build/common/process-id.js').then(({ ownTag }) => process.stdout.write(ownTag()))`
  const ended = execFileSync(process.execPath, ['-e', printTag], { cwd: ROOT })
  const probes = [ended, ownTag()].map(tag => join(out, `.export-parquet-${tag}.tmp`))
  for (const probe of probes) writeFileSync(probe, 'access check')
  await succeeds(['postgres', 'sync', '--once', '-o', out], db)
  assert.deepEqual(probes.map(existsSync), [false, true])
})

test('a run clears the access probe that a killed one left on S3', async () => {
  const place = await s3()
  const link = await relay(place.origin)
  const args = [join(ROOT, 'examples/orders.jsonl'), '-f', 'orders', '-o', place.url]
  const running = start(args, { env: { ...place.env, AWS_ENDPOINT_URL_S3: link.url } })
  link.onData = chunk => {
    if (!chunk.includes('DELETE ')) return
    link.stop()
    running.stop('SIGKILL')
  }
  await running.ended
  assert.equal((await place.files()).length, 1)
  await succeeds(args, place)
  assert.deepEqual(await place.files(), ['orders.parquet'])
})

test('S3 keys come from a profile, or from a web identity as in Kubernetes', async () => {
  const {
    url,
    env: { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret, ...env },
  } = await s3()
  const sts = createServer((_, response) =>
    response.end(`<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
      <AccessKeyId>${id}</AccessKeyId><SecretAccessKey>${secret}</SecretAccessKey>
      </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`),
  )
    .listen(0, '127.0.0.1')
    .unref()
  await once(sts, 'listening')
  const ways = [
    {
      AWS_PROFILE: 'lake',
      AWS_SHARED_CREDENTIALS_FILE: tempFile(`[lake]\naws_access_key_id = ${id}\naws_secret_access_key = ${secret}\n`),
    },
    {
      AWS_ROLE_ARN: 'arn:aws:iam::000000000000:role/lake',
      AWS_WEB_IDENTITY_TOKEN_FILE: tempFile('token'),
      AWS_ENDPOINT_URL: `http://127.0.0.1:${sts.address().port}`,
    },
  ]
  for (const way of ways)
    assert.equal(
      (await succeeds([join(ROOT, 'examples/orders.jsonl'), '-o', url], { env: { ...env, ...way } })).rows,
      8,
    )
})

test('objects, prefixes and globs on S3 are inputs', async () => {
  const place = await s3()
  Object.assign(process.env, cleanEnv(), place.env)
  const { store, root } = await openStore(place.url, {}, await TempFolder.create())
  const large = Array.from({ length: 6000 }, () => `{"n":1,"pad":"${'x'.repeat(1000)}"}\n`).join('')
  const objects = {
    'logs/a.json.gz': gzipSync('[{"n":10000}]'),
    'logs/day/b': large,
    'logs/_SUCCESS': '',
    'logs2/c.json': '{"n":100000}',
  }
  for (const [name, body] of Object.entries(objects)) await store.put(`${root}/${name}`, Buffer.from(body))
  store.close()
  for (const [word, sum] of [
    ['logs', 16_000],
    ['logs/a.json.gz', 10_000],
    ['logs*/*.json*', 110_000],
  ]) {
    const { files } = await succeeds([`${place.url}/${word}`, '-o', tempFolder()], place)
    assert.deepEqual(await column(`SELECT sum(n)::INTEGER FROM ${quote(files[0].path)}`), [sum])
  }
  await fails([`${place.url}/nothing`, '-o', tempFolder()], /There is no file/, place)
})
