// A link from one spelling to the other does what the disks of macOS and Windows do with every name.
import assert from 'node:assert/strict'
import { readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { fails, filesIn, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'
import { database } from '../support/postgres.js'
import { column } from '../support/read.js'

const REFUSAL = /This disk takes ".*user.*" for ".*User.*", which exists/
const valuesIn = (out, pattern) => column(`SELECT n FROM '${out}/${pattern}'`)

for (const [flags, name, pattern] of [
  [[], 'User.parquet', 'f/User.parquet'],
  [['--resume'], 'User', 'f/User/*.parquet'],
]) {
  test(`an event type does not take the place of one in another case: --split ${flags}`, async () => {
    const out = tempFolder()
    const args = (type, n) => [tempFile([eventJson(`f/${type}`, { n })]), '--split', ...flags, '-o', out]
    await succeeds(args('User', 'first'))
    symlinkSync(name, join(out, 'f', name.toLowerCase()))
    await fails(args('user', 'second'), REFUSAL)
    assert.deepEqual(await valuesIn(out, pattern), ['first'])
  })
}

for (const flags of [
  ['snapshot', '--overwrite'],
  ['sync', '--once'],
]) {
  test(`a table does not share the folder of one in another case: ${flags[0]}`, async () => {
    const [db, out] = [await database(`CREATE TABLE "User" AS SELECT 'first' AS n, now() AS at`), tempFolder()]
    const args = ['postgres', ...flags, '-o', out]
    await succeeds(args, db)
    const before = filesIn(out).filter(name => name.endsWith('.parquet'))
    const folder = readdirSync(out).find(name => name.includes('User'))
    symlinkSync(folder, join(out, folder.toLowerCase()))
    await db.query(`DROP TABLE "User"; CREATE TABLE "user" AS SELECT 'second' AS n, now() AS at`)
    await fails(args, REFUSAL, db)
    assert.deepEqual(await valuesIn(out, `${folder}/**/*.parquet`), ['first'])
    assert.deepEqual(await valuesIn(out, before[0]), ['first'])
  })
}

test('the output folder itself may be given in any case', async () => {
  const parent = tempFolder()
  const args = folder => [tempFile([{ n: folder }]), '-f', 'x', '--overwrite', '-o', join(parent, folder)]
  await succeeds(args('Exports'))
  symlinkSync('Exports', join(parent, 'exports'))
  await succeeds(args('exports'))
  assert.deepEqual(await valuesIn(parent, 'Exports/x.parquet'), ['exports'])
})
