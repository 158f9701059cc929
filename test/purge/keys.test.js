// Foreign keys in a purge and in a restore.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { connect } from '../support/postgres.js'
import { afterPut, KEYED, LOG_ENTRY, purgeable } from '../support/purge.js'

const table = (name, parent, action, rows) =>
  `CREATE TABLE ${name} (id int PRIMARY KEY, parent int REFERENCES ${parent} ${action}); INSERT INTO ${name} VALUES ${rows};`
const FAMILY = `${KEYED} ${table('c', 't', 'ON DELETE CASCADE', '(10, 1), (11, 1), (20, 2), (50, 5)')}
  ${table('g', 'c', 'ON DELETE CASCADE', '(100, 10), (200, 20), (500, 50)')}`

for (const action of ['', 'ON DELETE RESTRICT', 'DEFERRABLE INITIALLY DEFERRED'])
  test(`a row that a key refers to stays (${action || 'NO ACTION'})`, async () => {
    const { stays, purge, ids } = await purgeable(KEYED + table('c', 't', action, '(1, 2)'))
    assert.deepEqual((await purge({ yes: false })).stayed, { referenced: 1 })
    assert.deepEqual([await stays(), await ids()], [{ referenced: 1 }, [2, 4, 5, 6]])
  })

test('--cascade proves and deletes children and grandchildren, and brings them back', async () => {
  const { purge, restore, ids, purgedRows, after, proved } = await purgeable(FAMILY)
  const cascaded = [
    { table: 'public.c', rows: 3 },
    { table: 'public.g', rows: 2 },
  ]
  assert.deepEqual((await purge({ cascade: true, yes: false })).cascaded, cascaded)
  assert.deepEqual((await purge({ cascade: true })).cascaded, cascaded)
  assert.deepEqual([await ids('c'), await ids('g'), await purgedRows('c'), await purgedRows('g')], [[50], [500], 3, 2])
  await assert.rejects(restore({ table: 'c' }), /Restore the rows that these refer to first/)
  await restore({ cascade: true, where: 'id = 1' })
  assert.deepEqual(
    [await ids(), await ids('c'), await ids('g')],
    [
      [1, 4, 5, 6],
      [10, 11, 50],
      [100, 500],
    ],
  )
  await restore({ cascade: true })
  assert.deepEqual([await ids('g'), await purgedRows('g'), await after()], [[100, 200, 500], 0, 0])
  await proved()
})

test('a grandchild that the archive lacks keeps its whole family', async () => {
  const { db, stays, ids } = await purgeable(FAMILY)
  await db.query('INSERT INTO g VALUES (101, 10)')
  assert.deepEqual(await stays({ cascade: true }), { children: 1 })
  assert.deepEqual(
    [await ids(), await ids('c'), await ids('g')],
    [
      [1, 4, 5, 6],
      [10, 11, 50],
      [100, 101, 500],
    ],
  )
})

test('a child that another key refers to keeps its parent', async () => {
  const { stays, ids } = await purgeable(FAMILY + table('other', 'c', '', '(1, 20)'))
  assert.deepEqual([await stays({ cascade: true }), await ids('g')], [{ children: 1 }, [200, 500]])
})

test('a child that commits during the purge is not cascaded away', async () => {
  const { db, stays, ids } = await purgeable(FAMILY)
  const other = await connect(db.url)
  await other('BEGIN; INSERT INTO c VALUES (30, 3)')
  afterPut(LOG_ENTRY, () => other('COMMIT'))
  assert.deepEqual([await stays({ cascade: true }), await ids('c')], [{ children: 1 }, [30, 50]])
})

test('a cascade needs an archive of each table, and rights on it', async () => {
  const { db, refuses, cycle } = await purgeable(FAMILY, { tables: ['t', 'c'] })
  await refuses(/"public\.g".*has no archive/, { cascade: true })
  await cycle('', { tables: ['t', 'c', 'g'] })
  const role = await db.role('GRANT SELECT, DELETE ON t, c TO $role')
  await refuses(/"public\.g".*Grant the role/, { cascade: true, db: { url: role.DATABASE_URL } })
})

const selfKey = action => `${KEYED} ALTER TABLE t ADD parent int REFERENCES t ${action};
  UPDATE t SET parent = CASE id WHEN 1 THEN 2 WHEN 2 THEN 1 WHEN 6 THEN 3 END`

test('rows that refer to each other go and come back together', async () => {
  const { stays, restore, ids, dump } = await purgeable(selfKey(''))
  const before = await dump()
  assert.deepEqual([await stays(), await ids()], [{ referenced: 1 }, [3, 4, 5, 6]])
  await restore()
  assert.deepEqual(await dump(), before)
})

test('a cascade within one table proves the later row that it takes', async () => {
  const { db, stays, purge, cycle, restore, ids } = await purgeable(selfKey('ON DELETE CASCADE'))
  await db.query(`UPDATE t SET v = 'new' WHERE id = 6`)
  assert.deepEqual([await stays({ cascade: true }), await ids()], [{ children: 1 }, [3, 4, 5, 6]])
  await cycle()
  assert.deepEqual([(await purge({ cascade: true })).rows, await ids()], [2, [4, 5]])
  await restore({ cascade: true, where: 'id = 3' })
  assert.deepEqual(await ids(), [3, 4, 5, 6])
})

test('two tables that refer to each other come back in one statement', async () => {
  const { purge, restore, dump } = await purgeable(`${KEYED} ${table('c', 't', 'ON DELETE CASCADE', '(10, 1)')}
    ALTER TABLE t ADD favourite int REFERENCES c; UPDATE t SET favourite = 10 WHERE id = 1`)
  const before = [await dump(), await dump('c')]
  await purge({ cascade: true })
  await restore({ cascade: true })
  assert.deepEqual([await dump(), await dump('c')], before)
})

test('--cascade brings the children of a parent that is back already', async () => {
  const { purge, restore, ids } = await purgeable(FAMILY)
  await purge({ cascade: true })
  await restore()
  await restore({ cascade: true, where: 'id = 1' })
  assert.deepEqual(
    [await ids('c'), await ids('g')],
    [
      [10, 11, 50],
      [100, 500],
    ],
  )
})
