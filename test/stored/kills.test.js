// compact and erase, killed at their writes one after the other.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { describe, test } from 'node:test'

import { compact, erase, exportEvents, syncPostgres } from '../../dist/index.js'
import { cleanEnv, KILLABLE as program, memoryLogger, run, tempFile, tempFolder } from '../support/cli.js'
import { replayedRows } from '../support/delta.js'
import { IS_LONG, KILLS } from '../support/effort.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { PLACES } from '../support/places.js'
import { database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'

const log = memoryLogger()

/** Each writes rows with the ids 0 to 3 in several files, and returns how to run again on a copy and what to verify against. */
const WRITERS = {
  async dataset(folder, format) {
    const lines = [0, 1, 2, 3].map(id => eventJson('f/e', { id }, { at: Date.UTC(2025, 5, 1) + id * HOUR }))
    const again = (outputDir, some = lines) =>
      exportEvents(tempFile(some), { outputDir, resume: true, payload: true, format }, log)
    for (const some of [lines.slice(0, 2), lines]) await again(folder, some)
    return { again, source: { source: tempFile(lines) } }
  },
  async archive(folder, format) {
    const db = await database('CREATE TABLE t (id int PRIMARY KEY, v int, created_at date)')
    const again = outputDir => syncPostgres({ db: { url: db.url }, outputDir, once: true, format }, log)
    for (const change of [
      // a Delta archive merges the files of a day that is over by itself
      'INSERT INTO t VALUES (0, 0, current_date), (1, 0, current_date)',
      `UPDATE t SET v = 1; INSERT INTO t SELECT id + 2, v, created_at FROM t`,
    ])
      await db.query(change).then(() => again(folder))
    await db.query.close()
    return { again, source: against(db) }
  },
}
const JOBS = {
  compact: { flags: [], finish: path => compact(path, {}, log), ids: [0, 1, 2, 3] },
  erase: { flags: ['--where', 'id % 2 = 1'], finish: path => erase(path, { where: 'id % 2 = 1' }, log), ids: [0, 2] },
}
const CASES = ['parquet', 'delta'].flatMap(format => Object.entries(JOBS).map(job => [format, job]))
/** Every pair of a place, a kind, a format and a job is in one of these. The long tests take all combinations. */
const USUAL = [
  's3 dataset parquet compact',
  's3 archive delta erase',
  'disk dataset delta erase',
  'disk archive parquet erase',
  'disk archive delta compact',
]

for (const [name, newPlace] of Object.entries(PLACES)) {
  describe(`on ${name}`, { concurrency: 2 }, () => {
    for (const [kind, write] of Object.entries(WRITERS)) {
      for (const [format, [job, { flags, finish, ids }]] of CASES) {
        if (!IS_LONG && !USUAL.includes(`${name} ${kind} ${format} ${job}`)) continue
        test(`${job} of a ${format} ${kind} leaves each row once`, async () => {
          const place = await newPlace()
          Object.assign(process.env, cleanEnv(), place.env)
          const held = async path => (await linesOf(path)).map(line => JSON.parse(line).id).sort()
          const original = tempFolder()
          const { again, source } = await write(original, format)
          for (let step = 1, code = null; code === null; step += Math.ceil(24 / KILLS)) {
            const path = `${place.url}/${step}`
            await place.copyIn(original, step.toString())
            ;({ code } = await run([job, path, ...flags], { program, env: { ...place.env, KILL_AT: step } }))
            assert.ok(code === null ? step < 100 : code === 0 && step > 5, `exit ${code} at step ${step}`)
            assert.equal((await again(path)).rows, 0)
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

for (const [name, newPlace] of Object.entries(PLACES)) {
  test(`a Delta export to ${name} that is killed at any write shows the old rows or the new`, async () => {
    const place = await newPlace()
    Object.assign(process.env, cleanEnv(), place.env)
    const lines = [1, 2.5].map(n => eventJson('f/e', { n }))
    for (let step = 0, code = null; code === null; step += Math.ceil(16 / KILLS)) {
      const [outputDir, source] = [`${place.url}/${step}`, tempFile(lines)]
      const again = input => exportEvents(input, { outputDir, format: 'delta', retain: '0s' }, log)
      const held = async () =>
        (await replayedRows(join(await place.local(`out/${step}/`), name === 'disk' ? `${step}` : '', 'events')))
          .map(({ n }) => n)
          .sort()
      await again(tempFile(lines.slice(0, 1)))
      ;({ code } = await run([source, '-o', outputDir, '--resume'], { program, env: { ...place.env, KILL_AT: step } }))
      assert.ok(['1', '1,2.5'].includes(String(await held())))
      await again(source)
      assert.deepEqual(await held(), [1, 2.5])
      assert.equal((await place.files()).filter(file => file.startsWith(`${step}/events/events_`)).length, 2)
      await proves(outputDir, { source })
    }
    assert.deepEqual(await place.staged(), [])
  })
}

test('a commit of many small files to S3 that is killed at any call leaves each row once, and nothing hidden', async () => {
  const place = await PLACES.s3()
  Object.assign(process.env, cleanEnv(), place.env)
  const source = tempFile(Array.from({ length: 60 }, (_, n) => eventJson('f/e', { n }, { at: n * HOUR })))
  for (let call = 5, code = null; code === null; call += Math.ceil(120 / KILLS)) {
    const outputDir = `${place.url}/${call}`
    const env = { ...place.env, KILL_AT_CALL: call }
    ;({ code } = await run([source, '-o', outputDir, '--partition-by', 'hour'], { program, env }))
    assert.ok(code === null ? call < 300 : code === 0 && call > 80, `exit ${code} at call ${call}`)
    await exportEvents(source, { outputDir, partitionBy: 'hour' }, log)
    await proves(outputDir, { source })
  }
  assert.deepEqual([await place.staged(), (await place.files()).filter(name => name.endsWith('.tmp'))], [[], []])
})
