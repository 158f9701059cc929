// An export is killed while it publishes, and the server drops its open uploads before the next one starts.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, test } from 'node:test'

import { BIN, BRIEF_NODE, fails, filesIn, start, succeeds, tempFile } from '../support/cli.js'
import { IS_LONG } from '../support/effort.js'
import { eventJson } from '../support/flowcore.js'
import { closeConnections, database } from '../support/postgres.js'
import { plainly } from '../support/read.js'
import { refusal, standIn } from '../support/s3-stand-in.js'

afterEach(closeConnections)

/** The long tests kill the export after each file, and the others after every second one. */
const STRIDE = IS_LONG ? 1 : 2

/** Runs a command until it has published some files, kills it and expires the rest. Says whether there was a rest. */
async function interrupted(place, args, env, published) {
  const running = start(args, { env, program: [...BRIEF_NODE, BIN] })
  const passed = []
  const { answer } = place
  place.answer = async (request, forward) => {
    if (request.call !== 'CompleteMultipartUpload' || request.key.endsWith('.spare')) return answer(request, forward)
    if (passed.length < published) return passed[passed.push(forward()) - 1]
    await Promise.all(passed)
    await running.stop('SIGKILL')
    return refusal(500, 'InternalError')
  }
  const { code, stderr } = await running.ended
  assert.ok(code === null || code === 0, stderr)
  place.answer = answer
  await place.expire()
  return code === null
}

async function assertTidy(place) {
  assert.deepEqual([await place.staged(), (await place.files()).filter(name => name.endsWith('.spare'))], [[], []])
}

async function contents(place) {
  const folder = await place.local()
  return filesIn(folder).map(name => [name, readFileSync(join(folder, name))])
}

async function twoTables() {
  const [db, place] = [await database('CREATE TABLE a AS SELECT 1 id; CREATE TABLE b AS SELECT 1 id'), await standIn()]
  const [args, env] = [['postgres', 'snapshot', '-o', place.url], { ...db.env, ...place.env }]
  await succeeds(args, { env })
  await db.query('UPDATE a SET id = 2; UPDATE b SET id = 2')
  return { place, args, env, old: await contents(place) }
}

test('a snapshot of two tables goes back to the old export, and the next one leaves no orphan', async () => {
  const { place, args, env, old } = await twoTables()
  let published = 0
  for (; await interrupted(place, [...args, '--overwrite'], env, published); published += STRIDE) {
    const { stderr } = await fails([...args, '--table', 'b'], /already holds a finished export\. /, { env })
    assert.match(stderr, /expired.*taken back/)
    assert.deepEqual(await contents(place), old)
  }
  assert.equal(published, 4)
  const folder = await place.local()
  for (const table of ['a', 'b']) assert.deepEqual(await plainly(join(folder, `public.${table}`)), [[2]])
  await assertTidy(place)
})

test('a snapshot whose upload expires while it runs fails at once, and keeps the old export', async () => {
  const { place, args, env, old } = await twoTables()
  let completes = 0
  place.answer = async ({ call, key, query }) => {
    if (call === 'CompleteMultipartUpload' && key === 'out/public.b/_manifest.json' && completes++ === 0)
      await place.expire(query.get('uploadId'))
  }
  await fails([...args, '--overwrite'], /expired.*nothing has changed\. Run again/, { env })
  assert.deepEqual(await contents(place), old)
  await assertTidy(place)
})

test('a file that is too large for one copy request is put back too', async () => {
  const { place, args, env, old } = await twoTables()
  place.answer = ({ call }) => (call === 'CopyObject' ? refusal(400, 'InvalidRequest') : undefined)
  assert.ok(await interrupted(place, [...args, '--overwrite'], env, 3))
  await fails(args, /already holds a finished export\. /, { env })
  assert.deepEqual(await contents(place), old)
})

test('sync keeps each row once, with those that the table has deleted and the versions it has replaced', async () => {
  let published = 0
  for (; ; published += STRIDE) {
    const db = await database(`CREATE TABLE t (id int PRIMARY KEY, note text, updated_at timestamptz);
      INSERT INTO t SELECT i, 'old', '2025-01-01 12:00Z'::timestamptz + i % 2 * interval '1 day' FROM generate_series(1, 4) i`)
    const place = await standIn()
    const [args, env] = [['postgres', 'sync', '--once', '-o', place.url], { ...db.env, ...place.env }]
    await succeeds(args, { env })
    await db.query(`DELETE FROM t WHERE id = 4; UPDATE t SET note = 'new' WHERE id < 3;
      INSERT INTO t VALUES (5, 'new', '2025-01-06Z')`)
    if (!(await interrupted(place, args, env, published))) break
    await succeeds(args, { env })
    const folder = await place.local()
    const rows = async name => (await plainly(join(folder, name), `id || ' ' || note`)).flat()
    assert.deepEqual(await rows('table=t'), ['1 new', '2 new', '3 old', '4 old', '5 new'])
    assert.deepEqual(await rows('_superseded/table=t'), ['1 old', '2 old'])
    await assertTidy(place)
  }
  assert.ok(published >= 4)
})

test('a dataset that was gaining a column keeps each event once', async () => {
  const lines = [{ id: 1 }, { id: 2 }, { id: 3, late: 'x' }].map(payload => tempFile([eventJson('f/e', payload)]))
  let published = 0
  for (; ; published += STRIDE) {
    const place = await standIn()
    const adding = file => [file, '--resume', '--payload', '-o', place.url]
    for (const file of lines.slice(0, 2)) await succeeds(adding(file), place)
    if (!(await interrupted(place, adding(lines[2]), place.env, published))) break
    assert.equal((await succeeds(adding(lines[2]), place)).rows, 1)
    assert.deepEqual(await plainly(await place.local(), 'id::INTEGER, late'), [
      [1, null],
      [2, null],
      [3, 'x'],
    ])
    await assertTidy(place)
  }
  assert.equal(published, 4)
})
