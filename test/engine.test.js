// Runs of one process take turns with the same DuckDB, and must find nothing of each other there.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { test } from 'node:test'

import pLimit from 'p-limit'

import { TempFolder } from '../build/common/temp-folder.js'
import { Engine } from '../build/parquet/engine.js'
import { tempFolder } from './support/cli.js'

process.env.TMPDIR = tempFolder()

const open = async profile =>
  Engine.open(await TempFolder.create(), { ordered: true, threads: 1, megabytes: 100, ...profile }, pLimit(1))
const settingsOf = engine =>
  engine.firstRow(
    ['threads', 'preserve_insertion_order', 'memory_limit', 'temp_directory'].map(name => `current_setting('${name}')`),
    '',
  )

test('the next run gets the database without its tables, with its own settings, and to itself', async () => {
  const first = await open()
  await first.run('CREATE TABLE secrets AS SELECT 1')
  const before = await settingsOf(first)
  await first.close()
  const second = await open({ ordered: false, threads: 2, megabytes: 200 })
  assert.equal(second.database, first.database)
  await first.close()
  await assert.rejects(first.run('SELECT 1'), /has ended/)
  await assert.rejects(second.run('FROM secrets'), /does not exist/)
  const after = await settingsOf(second)
  assert.deepEqual(after.slice(0, 3), ['2', 'false', '190.7 MiB'])
  assert.notEqual(after[3], before[3])
  assert.notEqual((await open()).database, second.database)
})

test('a database that has a function of its run, or has spilled to disk, is closed', async () => {
  const defining = await open()
  await defining.define((_, text) => text)
  await defining.close()
  const spilling = await open({ megabytes: 10 })
  assert.notEqual(spilling.database, defining.database)
  await spilling.run('CREATE TABLE large AS SELECT hash(range) FROM range(2000000)')
  const folder = (await settingsOf(spilling))[3]
  assert.ok(existsSync(folder))
  await spilling.close()
  assert.ok(!existsSync(folder))
  assert.notEqual((await open()).database, spilling.database)
})
