// A purge or restore is killed before each of its steps, and another job comes next.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { compact } from '../../dist/index.js'
import { KILLABLE, start } from '../support/cli.js'
import { IS_LONG, seedOf } from '../support/effort.js'
import { closeConnections } from '../support/postgres.js'
import { PARTITIONED, purgeable } from '../support/purge.js'

const KEYLESS = PARTITIONED.replace(', PRIMARY KEY (id, created_at)', '')
const STRIDE = IS_LONG ? 1 : 17
const COMMANDS = { purge: ['--before', '2024-01-04', '--yes'], restore: [] }

for (const [command, flags] of Object.entries(COMMANDS))
  test(`a ${command} that is killed at any step loses no row, and repeats none`, async () => {
    let kills = 0
    for (let step = seedOf(11) % STRIDE; ; step += STRIDE, kills++) {
      const own = await purgeable(KEYLESS, { partitionBy: 'month' })
      const { db, out, dump, logger } = own
      const before = await dump()
      if (command === 'restore') await own.purge()
      const env = { ...db.env, KILL_AT_STEP: step }
      const args = ['postgres', command, '--from', out, '--table', 't', ...flags]
      const { code, stderr } = await start(args, { env, program: KILLABLE }).ended
      if (code !== null) return assert.ok(code === 0 && kills > 2, stderr)
      const next = [() => own.cycle(), () => own.purge(), () => compact(out, {}, logger), () => own.restore()]
      await next[kills % next.length]()
      assert.equal(await own.after(), 0, `step ${step}`)
      assert.equal((await dump()).length + (await own.purgedRows()), 6, `step ${step}`)
      await own.proved()
      await own.restore()
      assert.deepEqual([await dump(), await own.partitions()], [before, ['p1', 'p2', 'p3']], `step ${step}`)
      assert.deepEqual([await own.rows('id'), await own.purgedRows()], [[...'123456'], 0], `step ${step}`)
      await closeConnections()
    }
  })
