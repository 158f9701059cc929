import assert from 'node:assert/strict'
import { test } from 'node:test'

import { archive } from '../support/archive.js'
import { succeeds } from '../support/cli.js'
import { parquetFiles, typesOf } from '../support/read.js'

const COLUMNS = `id int PRIMARY KEY, created_at timestamptz DEFAULT now(), name text DEFAULT 'Ann', pin text DEFAULT 'secret'`
const columns = ['t.id', 't.created_at', 'public.t.name']

/** Each different list of columns among a table's files. */
async function columnsIn(out, table = 't') {
  const lists = await Promise.all(parquetFiles(`${out}/table=${table}`).map(typesOf))
  return [...new Set(lists.map(types => Object.keys(types).join(' ')))]
}

test('an archive keeps to its chosen columns without the flag, through renames', async () => {
  const { db, out, cycle, after, rows } = await archive(`CREATE TABLE t (${COLUMNS}); CREATE TABLE other (${COLUMNS})`)
  await succeeds(['postgres', 'sync', '--once', '-o', out], { env: { ...db.env, EXPORT_COLUMNS: columns.join() } })
  assert.equal(await after('INSERT INTO t VALUES (1); INSERT INTO other VALUES (1)'), 2)
  assert.deepEqual(
    [await columnsIn(out), await columnsIn(out, 'other')],
    [['id created_at name'], ['id created_at name pin']],
  )

  await cycle(
    `ALTER TABLE t RENAME name TO label; ALTER TABLE t ADD token text DEFAULT 'secret'; INSERT INTO t VALUES (2)`,
    { columns },
  )
  await cycle('ALTER TABLE t RENAME pin TO name; ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3)')
  assert.deepEqual(await columnsIn(out, 'u'), ['id created_at label'])
  assert.deepEqual(await rows('id, label', 'u'), ['1 Ann', '2 Ann', '3 Ann'])

  await cycle('', { columns: ['u.*'] })
  await cycle('INSERT INTO u VALUES (4)')
  assert.deepEqual(await rows('id, token', 'u'), ['1 secret', '2 secret', '3 secret', '4 secret'])
})

test('a column that is left out later is in no new row', async () => {
  const { cycle, rows } = await archive(`CREATE TABLE t (${COLUMNS})`)
  await cycle('INSERT INTO t VALUES (1)')
  await cycle('INSERT INTO t VALUES (2)', { columns })
  await cycle('INSERT INTO t VALUES (3)')
  assert.deepEqual(await rows('id, pin'), ['1 secret', '2 -', '3 -'])
})

test('a detached partition keeps to the columns of its parent', async () => {
  const { out, cycle } = await archive(
    `CREATE TABLE t (${COLUMNS}) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT`,
  )
  await cycle('INSERT INTO t VALUES (1)', { columns })
  await cycle('ALTER TABLE t DETACH PARTITION part; INSERT INTO part VALUES (2)', { columns })
  assert.deepEqual(await columnsIn(out, 'part'), ['id created_at name'])
})

test('a mistyped name, or a list without the key or the timestamp, exports nothing', async () => {
  const { cycle, after, files } = await archive(`CREATE TABLE t (${COLUMNS}); INSERT INTO t VALUES (1)`)
  await assert.rejects(cycle('', { columns: ['T.id'] }), /"T.id", which fits no chosen table/)
  await assert.rejects(cycle('', { columns: ['t.id', 't.nme'] }), /no column "nme"/)
  await assert.rejects(cycle('', { columns: ['t.created_at'] }), /lack "id"\. Pass --columns t.created_at,t.id/)
  assert.deepEqual(files(), [])
  assert.equal(await after('', { columns: ['t.created_at', 't.id'] }), 1)
  await assert.rejects(cycle('', { columns: ['t.id'] }), /lack "created_at"/)
})

test('a later list with a mistyped name is refused, and one with a renamed or dropped column keeps no others', async () => {
  const { cycle, rows } = await archive(`CREATE TABLE t (${COLUMNS}, note text); INSERT INTO t VALUES (1)`)
  await cycle('', { columns: [...columns, 't.pin', 't.note'] })
  await assert.rejects(cycle('INSERT INTO t VALUES (2)', { columns: ['t.id', 't.created_at', 't.nme'] }), /"nme"/)
  for (const change of ['ALTER TABLE t RENAME name TO label; ALTER TABLE t DROP note', 'INSERT INTO t VALUES (3)'])
    await cycle(change, { columns: [...columns, 't.note'] })
  assert.deepEqual(await rows('id, label, pin'), ['1 Ann secret', '2 Ann -', '3 Ann -'])
})
