// Symbolic links in an output must not hide values from a rule or an erasure.
import assert from 'node:assert/strict'
import { renameSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase, exportEvents, verify } from '../../dist/index.js'
import { cleanEnv, fails, memoryLogger, tempFolder } from '../support/cli.js'
import { dataset } from '../support/events.js'
import { mirrored } from '../support/mirror.js'
import { JOBS, output } from '../support/personal.js'
import { contentsOf, parquetFiles } from '../support/read.js'
import { assertNowhere, HASH_ENV } from '../support/redaction.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)
const log = memoryLogger()
const TABLES = `CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'secret'), (2, 'secret too');
  CREATE TABLE other (LIKE t)`

/** Moves a file or folder away, leaves a link to it, and gives its new path. */
function linked(path) {
  const elsewhere = join(tempFolder(), 'moved')
  renameSync(path, elsewhere)
  symlinkSync(elsewhere, path)
  return elsewhere
}

for (const format of ['parquet', 'delta', 'iceberg'])
  test(`as ${format}, an erasure and a later rule stop at a link, whose file would keep the value`, async () => {
    const { add, folder } = dataset({ format, compression: 'none' })
    await add([
      { n: 1, email: 'secret' },
      { n: 2, email: 'bob' },
    ])
    const [[file]] = contentsOf(folder)
    const elsewhere = linked(file)
    await assert.rejects(erase(folder, { where: 'n = 1' }, log), /is a link to .*moved/)
    await assert.rejects(add({ n: 3, email: 'cyd' }, { dropColumns: ['email'], rewriteHistory: true }), /is a link to/)
    renameSync(elsewhere, file)
    assert.equal((await erase(folder, { where: 'n = 1' }, log)).rows, 1)
    await assertNowhere(/secret/, folder)
  })

test('a later rule stops at a link among the files of earlier versions', async () => {
  const { out, after, run } = await mirrored(TABLES)
  const [[file]] = contentsOf(join(out, 'public.t'))
  await after('DELETE FROM t WHERE id = 2')
  linked(file)
  await assert.rejects(run({ hashColumns: ['email'] }), /is a link to/)
})

test('a later rule reaches a linked table that is not chosen, and a broken link fails every command', async () => {
  const { out, run } = await mirrored(TABLES, { compression: 'none' })
  const elsewhere = linked(join(out, 'public.t'))
  renameSync(elsewhere, `${elsewhere}.away`)
  const ruled = () => run({ tables: ['other'], hashColumns: ['email'] })
  for (const job of [ruled, () => erase(out, { where: 'id = 1' }, log), () => verify(out, {}, log)])
    await assert.rejects(job(), /public\.t is a link to .*, which is missing/)
  renameSync(`${elsewhere}.away`, elsewhere)
  await ruled()
  await assertNowhere(/secret/, elsewhere)
})

for (const format of ['parquet', 'delta', 'iceberg'])
  test(`as ${format}, a merge and a change of columns leave a link in place, so an erasure still finds it`, async () => {
    const { add, folder } = dataset({ format, compression: 'none' })
    await add({ n: 1, email: 'secret' })
    await add({ n: 2, email: 'bob' })
    const [file] = parquetFiles(folder)
    const elsewhere = linked(file)
    await fails(['compact', folder], /is a link to .*moved/)
    await assert.rejects(add({ n: 2.5 }), /is a link to .*moved/)
    if (format === 'parquet') await assert.rejects(add({ n: 3, city: 'Oslo' }), /is a link to .*moved/)
    await assert.rejects(erase(folder, { where: 'n = 1' }, log), /is a link to .*moved/)
    renameSync(elsewhere, file)
    assert.equal((await compact(folder, {}, log)).merged, 2)
  })

for (const job of Object.keys(JOBS))
  test(`${job} does not replace a link when its rows change`, async () => {
    const t = await output(job, TABLES)
    await t.run()
    const [file] = parquetFiles(t.folderOf('t'))
    const elsewhere = linked(file)
    await assert.rejects(t.run(`UPDATE t SET email = 'new'`), /is a link to .*moved/)
    renameSync(elsewhere, file)
    await t.run()
    assert.deepEqual(await t.rows('t'), ['1 new', '2 new'])
  })

for (const format of ['delta', 'iceberg'])
  test(`as ${format}, a link among the files of earlier versions does not expire`, async () => {
    const t = await output('mirror', TABLES, { format, deletionVectors: false })
    await t.run()
    const [file] = parquetFiles(t.folderOf('t'))
    await t.run('DELETE FROM t WHERE id = 2')
    linked(file)
    const expiring = () => t.run(`UPDATE t SET email = 'new'`, { retain: '1ms' })
    await assert.rejects(expiring().then(expiring), /is a link to .*moved/)
    await assert.rejects(t.erase('id = 2'), /is a link to .*moved/)
  })

test('a one-off export replaces no link', async () => {
  const [source, outputDir] = [join(tempFolder(), 'in.jsonl'), tempFolder()]
  const exporting = () => exportEvents(source, { outputDir, filename: 'people', overwrite: true }, log)
  writeFileSync(source, '{"email":"secret"}')
  linked((await exporting()).files[0].path)
  writeFileSync(source, '{"email":"bob"}')
  await assert.rejects(exporting(), /people\.parquet is a link to .*moved/)
})
