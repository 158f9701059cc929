// compact and erase, killed at their writes one after the other.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { compact, erase, exportEvents, syncPostgres } from '../../dist/index.js'
import { BIN, cleanEnv, memoryLogger, ROOT, run, tempFile } from '../support/cli.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { PLACES } from '../support/places.js'
import { database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'

const KILLS = Number(process.env.KILLS ?? 8)
const program = [process.execPath, '--import', join(ROOT, 'test/support/kill-at.js'), BIN]
const log = memoryLogger()

/** Each writes rows with the ids 0 to 3 in several files, and returns how to run again and what to verify against. */
const WRITERS = {
  async dataset(outputDir, format) {
    const lines = [0, 1, 2, 3].map(id => eventJson('f/e', { id }, { at: Date.UTC(2025, 5, 1) + id * HOUR }))
    const again = (some = lines) =>
      exportEvents(tempFile(some), { outputDir, resume: true, payload: true, format }, log)
    for (const some of [lines.slice(0, 2), lines]) await again(some)
    return { again, source: { source: tempFile(lines) } }
  },
  async archive(outputDir, format) {
    const db = await database('CREATE TABLE t (id int PRIMARY KEY, v int, created_at date)')
    const again = () => syncPostgres({ db: { url: db.url }, outputDir, once: true, format }, log)
    for (const change of [
      `INSERT INTO t VALUES (0, 0, '2025-06-01'), (1, 0, '2025-06-01')`,
      `UPDATE t SET v = 1; INSERT INTO t SELECT id + 2, v, created_at FROM t`,
    ])
      await db.query(change).then(again)
    await db.query.close()
    return { again, source: against(db) }
  },
}
const JOBS = {
  compact: { flags: [], finish: path => compact(path, {}, log), ids: [0, 1, 2, 3] },
  erase: { flags: ['--where', 'id % 2 = 1'], finish: path => erase(path, { where: 'id % 2 = 1' }, log), ids: [0, 2] },
}

for (const [name, newPlace] of Object.entries(PLACES)) {
  describe(`on ${name}`, { concurrency: 2 }, () => {
    for (const [kind, write] of Object.entries(WRITERS)) {
      for (const [job, { flags, finish, ids }] of Object.entries(JOBS)) {
        test(`${job} of ${kind === 'archive' ? 'an' : 'a'} ${kind} leaves each row once`, async () => {
          const place = await newPlace()
          Object.assign(process.env, cleanEnv(), place.env)
          const held = async path => (await linesOf(path)).map(line => JSON.parse(line).id).sort()
          for (let step = 1, code = null; code === null; step += Math.ceil(24 / KILLS)) {
            const path = `${place.url}/${step}`
            const { again, source } = await write(path)
            ;({ code } = await run([job, path, ...flags], { program, env: { ...place.env, KILL_AT: step } }))
            assert.ok(code === null ? step < 100 : code === 0 && step > 5)
            assert.equal((await again()).rows, 0)
            assert.ok([String(ids), '0,1,2,3'].includes(String(await held(path))))
            await finish(path)
            assert.deepEqual(await held(path), ids)
            await proves(path, source)
          }
          assert.deepEqual(await place.staged(), [])
        })
      }
    }
  })
}
