// Mirrors that mark rows as deleted.
import assert from 'node:assert/strict'
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase, inspect } from '../../dist/index.js'
import { needsDeltalake, queryByDeltalake, replay } from '../support/delta.js'
import { many, MARKING_WAYS, mirror, mirrored, newSlot, waysOf } from '../support/mirror.js'
import { against, disproves, linesOf, proves } from '../support/proof.js'
import { column, quote } from '../support/read.js'
import { assertNowhere } from '../support/redaction.js'

const ROWS = 5000
const marksIn = async folder =>
  [...(await replay(folder)).files.values()].reduce((sum, add) => sum + Number(add.deletionVector?.cardinality ?? 0), 0)

for (const [way, optionsOf] of waysOf(MARKING_WAYS, 'by comparison with deletion vectors'))
  test(`${way}, changed rows are marked and appended, and every command and reader honours the marks`, async t => {
    const { db, out, log, after, rows, run } = await mirrored(many(ROWS), optionsOf())
    const folder = join(out, 'public.t')
    await db.query(`UPDATE t SET v = 'new' WHERE id % 500 = 0; DELETE FROM t WHERE id = 1`)
    const { rows: read, writtenBytes } = await run()
    assert.ok(read === 10 && writtenBytes < 10_000, `${read} rows, ${writtenBytes} bytes`)
    assert.equal(await after(`UPDATE t SET v = 'newer' WHERE id IN (7, 500)`, { deletionVectors: undefined }), 2)
    assert.equal(await marksIn(folder), 12)
    assert.deepEqual([(await rows()).length, (await linesOf(folder)).length], [ROWS - 1, ROWS - 1])
    assert.deepEqual(await linesOf(folder, { where: 'id = 500' }), ['{"id":500,"n":500,"v":"newer"}'])
    const [{ rows: counted, deletedRows }] = (await inspect(folder, {}, log)).outputs
    assert.deepEqual([counted, deletedRows], [ROWS - 1, 12])
    const { version } = await replay(folder)
    await compact(out, {}, log)
    assert.equal(await marksIn(folder), 0)
    await after('DELETE FROM t WHERE id = 2')
    await t.test('so does deltalake', needsDeltalake, async () => {
      const [all, some] = queryByDeltalake([
        { path: folder, version },
        { path: folder, version, where: 'id IN (1, 2, 500)' },
      ])
      assert.deepEqual(await column(`SELECT count(*)::INT FROM ${quote(all)}`), [ROWS - 1])
      assert.deepEqual(await column(`SELECT id || left(v, 5) FROM ${quote(some)} ORDER BY id`), ['2c81e7', '500newer'])
    })
  })

for (const [way, optionsOf] of waysOf(MARKING_WAYS, 'by a slot with deletion vectors'))
  test(`${way}, a file is written again once a fifth of it is deleted`, async () => {
    const { out, after } = await mirrored(many(ROWS), optionsOf())
    await after('DELETE FROM t WHERE id % 10 = 0')
    assert.equal(await marksIn(join(out, 'public.t')), 500)
    await after('DELETE FROM t WHERE id % 10 IN (1, 2)')
    assert.equal(await marksIn(join(out, 'public.t')), 0)
  })

for (const [way, optionsOf] of waysOf(MARKING_WAYS, 'by a slot with deletion vectors'))
  test(`${way}, erase and a later rule remove the bytes of marked rows`, async () => {
    const { out, log, after, rows } = await mirrored(
      `${many(ROWS)}; ALTER TABLE t ADD note text; UPDATE t SET v = 'secret' || id, note = 'private' WHERE id IN (10, 20, 30)`,
      optionsOf(),
    )
    await after(`DELETE FROM t WHERE id IN (10, 11)`)
    assert.deepEqual((await erase(out, { where: `v = 'secret10'` }, log)).outputs[0].oldVersions, 1)
    await assertNowhere(/secret10/, out)
    await after(`UPDATE t SET n = 0 WHERE id IN (20, 21)`)
    await erase(out, { where: `v = 'secret20'` }, log)
    await assertNowhere(/secret20/, out)
    await after('DELETE FROM t WHERE id = 30')
    await after('', { dropColumns: ['note'] })
    await assertNowhere(/private/, out)
    assert.equal((await rows()).length, ROWS - 4)
  })

test('a missing deletion vector fails verify, and the next cycle mends it', async () => {
  const { db, out, after } = await mirrored(many(ROWS), { deletionVectors: true })
  const folder = join(out, 'public.t')
  await after('DELETE FROM t WHERE id = 1')
  rmSync(
    join(
      folder,
      readdirSync(folder).find(name => name.endsWith('.bin')),
    ),
  )
  await disproves(out)
  assert.equal(await after(), ROWS - 1)
  await proves(out, against(db))
})

test('old deletion vectors go with the old files, and the marks outlast a checkpoint and the loss of the state', async () => {
  const { db, out, after, run } = await mirrored(many(ROWS), { deletionVectors: true, retain: 0 })
  const folder = join(out, 'public.t')
  for (const id of [1, 2, 3]) await db.query(`DELETE FROM t WHERE id = ${id}`).then(() => run())
  assert.equal(readdirSync(folder).filter(name => name.endsWith('.bin')).length, 1)
  for (let version = 4; version < 100; version++)
    writeFileSync(join(folder, '_delta_log', `${String(version).padStart(20, '0')}.json`), '{"commitInfo":{}}\n')
  await after('DELETE FROM t WHERE id = 4')
  assert.ok(readdirSync(join(folder, '_delta_log')).some(name => name.includes('100.checkpoint')))
  assert.equal(await marksIn(folder), 4)
  rmSync(join(folder, '_export'), { recursive: true })
  assert.equal((await linesOf(folder)).length, ROWS - 4)
  await after('DELETE FROM t WHERE id = 5')
})

test('what a marked row had goes with an erasure of its later version, and with a later rule for a dropped table', async () => {
  const { db, out, log, after, run } = await mirrored(
    `${many(ROWS)}; ALTER TABLE t ADD j jsonb; UPDATE t SET v = 'old@secret' WHERE id = 10;
    UPDATE t SET j = '{"ssn":"private"}' WHERE id = 20; CREATE TABLE u AS SELECT '{"ssn":"x"}'::jsonb AS j`,
    { deletionVectors: true },
  )
  await after(`UPDATE t SET v = 'new@secret' WHERE id = 10`)
  await erase(out, { where: `v = 'new@secret'` }, log)
  await assertNowhere(/secret/, out)
  await after('DELETE FROM t WHERE id = 20')
  await db.query('DROP TABLE t')
  await run({ dropColumns: ['j.ssn'] })
  await assertNowhere(/private/, out)
})

test('rows that a policy shows later arrive, though they were written long before', async () => {
  const role = newSlot()
  const { db, run, rows } = await mirror(
    `${many(ROWS)}; CREATE TABLE shown AS SELECT 4000 AS most; CREATE ROLE ${role} LOGIN PASSWORD 'p'; GRANT SELECT ON t, shown TO ${role};
    ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id <= (SELECT most FROM shown))`,
    { deletionVectors: true, allowRowSecurity: true, tables: ['t'] },
  )
  for (const [change, count] of [
    ['', 4000],
    ['UPDATE shown SET most = 4500', 4500],
    ['ALTER TABLE t DISABLE ROW LEVEL SECURITY', ROWS],
  ]) {
    await db.query(change)
    await run({ db: { url: db.url.replace(/\/\/.*@/, `//${role}:p@`) } })
    assert.equal((await rows()).length, count)
  }
})
