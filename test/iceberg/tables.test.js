// Iceberg tables in their own folders: field ids, partitions, deletes, upkeep, moves and other engines.
import assert from 'node:assert/strict'
import { cpSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { compact, erase, exportEvents, inspect, snapshotPostgres } from '../../dist/index.js'
import { adaptLogger } from '../../build/monitor/logger.js'
import { Runtime } from '../../build/run/runtime.js'
import { openTable } from '../../build/table/open.js'
import { Transaction } from '../../build/table/transaction.js'
import { archive } from '../support/archive.js'
import { filesIn, memoryLogger, tempFile, tempFolder } from '../support/cli.js'
import { dataset } from '../support/events.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import {
  commitInFolder,
  compactByEngine,
  entriesOf,
  fieldsOf,
  icebergRows,
  metadataIn,
  readAvro,
  rowsInFolder,
  snapshotOf,
  withSnapshot,
} from '../support/iceberg.js'
import { many, mirror, mirrored, WAYS, waysOf } from '../support/mirror.js'
import { against, disproves, linesOf, proves } from '../support/proof.js'
import { contentsOf, metadataOf, parquetFiles } from '../support/read.js'

const log = memoryLogger()
const format = 'iceberg'
const JUNE = Date.UTC(2025, 5, 1)
const idsIn = async folder => Object.fromEntries(fieldsOf(await metadataIn(folder)).map(({ name, id }) => [name, id]))
const valuesIn = async (folder, name) =>
  (await rowsInFolder(folder)).map(row => Number(row[name])).sort((a, b) => a - b)
const linesFor = (numbers, more) => numbers.map(n => eventJson('f/e', { n, ...more }, { at: JUNE + n * 12 * HOUR }))

test('a new column keeps the files, and a changed type gets a new id and new files, nested parts too', async () => {
  const { add, folder } = dataset({ format, nested: 'struct', retain: '0s' })
  await add({ n: 1, o: { a: 1, list: [1] } })
  const [first, files] = [await metadataIn(folder), contentsOf(folder)]
  await add({ n: 2, more: true })
  assert.deepEqual(contentsOf(folder).slice(0, 1), files)
  await add({ n: 2.5, o: { a: 2, b: 'x', list: [1.5] } })
  const [before, after] = [first, await metadataIn(folder)].map(metadata => {
    const [n, o] = ['n', 'o'].map(name => fieldsOf(metadata).find(field => field.name === name))
    return { n: n.id, o: o.id, ...Object.fromEntries(o.type.fields.map(({ name, id }) => [name, id])) }
  })
  assert.deepEqual([after.o, after.a], [before.o, before.a])
  for (const name of ['n', 'list', 'b']) assert.ok(after[name] > first['last-column-id'], name)
  assert.deepEqual(await valuesIn(folder, 'n'), [1, 2, 2.5])
  for (const path of parquetFiles(folder))
    assert.ok(
      metadataOf(path)
        .schema.slice(1)
        .every(each => each.field_id > 0 || each.repetition_type === 'REPEATED'),
    )
})

for (const job of ['archive', 'mirror', 'snapshot'])
  test(`in ${job}s a renamed column keeps its id, and the id of a dropped one is not used again`, async () => {
    const setup = `CREATE TABLE t (id int PRIMARY KEY, a text, b text, created_at date); INSERT INTO t VALUES (1, 'a', 'b', '2025-06-01')`
    const { db, out, after } = await (job === 'archive' ? archive : mirror)(setup, { format })
    const folder = join(out, job === 'archive' ? 'table=t' : 'public.t')
    const snapshot = change =>
      db
        .query(change)
        .then(() => snapshotPostgres({ db: { url: db.url }, outputDir: out, format, overwrite: true }, log))
    const run = job === 'snapshot' ? snapshot : after
    await run('')
    const before = await idsIn(folder)
    await run('ALTER TABLE t RENAME a TO c; ALTER TABLE t DROP b; ALTER TABLE t ADD b text; ALTER TABLE t ADD a text')
    const ids = await idsIn(folder)
    assert.deepEqual([ids.id, ids.c, ids.b_dropped], [before.id, before.a, job === 'archive' ? before.b : undefined])
    assert.ok(Math.min(ids.a, ids.b) > Math.max(...Object.values(before)))
    const [{ a, b, c }] = await rowsInFolder(folder)
    assert.deepEqual([a, b, c], [undefined, undefined, 'a'])
    await proves(out, against(db))
  })

test('a time that decides the folders is the partition, also after its type has changed', async () => {
  const { db, out, after } = await archive(
    `CREATE TABLE t (id int PRIMARY KEY, created_at date); INSERT INTO t VALUES (1, '1969-12-31'), (2, '2025-06-01'), (3, NULL)`,
    { format },
  )
  const partitions = async () =>
    (await entriesOf(await metadataIn(join(out, 'table=t'))))
      .map(({ partition }) => String(Object.values(partition)[0]))
      .sort()
  for (const change of ['', 'ALTER TABLE t ALTER created_at TYPE timestamp']) {
    await after(change)
    assert.deepEqual(await partitions(), ['-1', '20240', 'null'])
    assert.deepEqual(await valuesIn(join(out, 'table=t'), 'id'), [1, 2, 3])
    assert.equal((await metadataIn(join(out, 'table=t')))['partition-specs'].length, 2)
    await proves(out, against(db))
  }
  for (const [options, values] of [
    [{ partitionBy: 'month' }, [665]],
    [{ partitionBy: 'hour' }, [485_772, 485_784]],
    [{ partitionBy: 'day', payload: true }, []],
  ]) {
    const { addLines, folder } = dataset({ format, ...options })
    await addLines(linesFor([1, 2]))
    assert.deepEqual(
      (await entriesOf(await metadataIn(folder))).flatMap(({ partition }) => Object.values(partition)).sort(),
      values,
    )
    assert.deepEqual(await valuesIn(folder, 'n'), [1, 2])
  }
})

for (const [way, options] of waysOf(WAYS, 'by a slot'))
  test(`a mirror ${way} marks changed rows with position deletes, and an idle one commits nothing`, async () => {
    const { out, after, run } = await mirrored(many(20_000), { format, ...options() })
    const folder = join(out, 'public.t')
    const [[first]] = contentsOf(folder)
    for (const id of [5, 7])
      assert.equal(
        await after(`UPDATE t SET n = 0 WHERE id = ${id}; DELETE FROM t WHERE id = ${id + 1}`, { format: undefined }),
        1,
      )
    const entries = await entriesOf(await metadataIn(folder))
    assert.deepEqual(
      entries.filter(({ content }) => content === 1).map(file => [file.referenced_data_file, file.record_count]),
      [[first, 4n]],
    )
    const rows = await rowsInFolder(folder)
    assert.deepEqual([rows.length, rows.filter(({ n }) => n === 0).length], [19_998, 2])
    const files = filesIn(join(folder, 'metadata'))
    await run()
    assert.deepEqual(filesIn(join(folder, 'metadata')), files)

    const [deletes] = entries.filter(({ content }) => content === 1).map(file => file.file_path)
    writeFileSync(deletes, readFileSync(deletes).fill(1, 30, 31))
    await assert.rejects(linesOf(out), /position deletes .* damaged/)
    rmSync(deletes)
    assert.equal(await after(), 19_998)
  })

test('over 330 commits it keeps at most 100 snapshots, few manifests, and just the files that those need', async () => {
  const runtime = await Runtime.open(
    { outputDir: tempFolder() },
    { ordered: false, threads: 1, compression: 'none' },
    adaptLogger(log),
  )
  const { root: folder } = runtime
  const open = retainMs => openTable(runtime, folder, { format, retainMs })
  const table = await open()
  for (let n = 0; n < 330; n++)
    await Transaction.run(table, async transaction => {
      await transaction.evolve([{ name: 'n', type: 'INTEGER' }])
      await transaction.add(`${n}.parquet`, { select: `SELECT ${n} AS n`, footer: transaction.footer() })
      if (n % 3 === 2) transaction.remove(`${n - 1 - (n % 2)}.parquet`)
    })
  const assertJustNeeded = async metadata => {
    const needed = new Set()
    for (const { 'manifest-list': list } of metadata.snapshots)
      for (const { manifest_path: path } of needed.add(list) && (await readAvro(list)))
        for (const { status, data_file: file } of needed.has(path) ? [] : needed.add(path) && (await readAvro(path)))
          if (status !== 2) needed.add(file.file_path)
    const stored = filesIn(folder).filter(name => /\.(avro|parquet)$/.test(name))
    assert.deepEqual(
      stored.map(name => join(folder, name)),
      [...needed].sort(),
    )
  }
  const metadata = await metadataIn(folder)
  assert.ok(metadata.snapshots.length > 80 && metadata.snapshots.length <= 100)
  assert.ok((await readAvro(snapshotOf(metadata)['manifest-list'])).length <= 6)
  assert.equal(readdirSync(join(folder, 'metadata')).filter(name => name.endsWith('.json')).length, 11)
  assert.equal((await icebergRows(metadata)).length, 220)
  await assertJustNeeded(metadata)

  await table.stage('orphan.parquet', { select: 'SELECT 1 AS n', footer: { columns: table.schema } })
  await open(0).finally(() => runtime.close())
  assert.equal((await metadataIn(folder)).snapshots.length, 1)
  await assertJustNeeded(await metadataIn(folder))
})

test('a copied or moved table gets new metadata before any change, and leaves the original alone', async () => {
  const { db, out, after, run } = await mirrored(many(20_000), { format, retain: '0s' })
  await after('DELETE FROM t WHERE id = 1')
  const [copy, moved] = [tempFolder(), tempFolder()]
  cpSync(out, copy, { recursive: true })
  const original = filesIn(out)
  assert.match(JSON.stringify(await disproves(copy)), /moved or copied.*Run compact/)
  assert.equal((await linesOf(copy)).length, 19_999)
  await erase(copy, { where: 'id = 2' }, log)
  assert.deepEqual(filesIn(out), original)
  assert.equal((await rowsInFolder(join(copy, 'public.t'))).length, 19_998)
  assert.notEqual(
    ...(await Promise.all([out, copy].map(async each => (await metadataIn(join(each, 'public.t')))['table-uuid']))),
  )

  renameSync(join(out, 'public.t'), join(moved, 'public.t'))
  assert.equal((await run({ outputDir: moved })).rows, 0)
  assert.equal((await rowsInFolder(join(moved, 'public.t'))).length, 19_999)
  await proves(moved, against(db))
})

test('a moved mirror that lacks a file of deletes is not read, and its next cycle mends it', async () => {
  const { db, out, after, run } = await mirrored(many(20_000), { format })
  await after('DELETE FROM t WHERE id = 1')
  const moved = join(tempFolder(), 'moved')
  renameSync(out, moved)
  rmSync(
    join(
      moved,
      filesIn(moved).find(name => name.includes('deletes-')),
    ),
  )
  await assert.rejects(compact(moved, {}, log), /missing.* run the mirror/)
  await assert.rejects(linesOf(moved), /marks its deleted rows, is missing.* run the mirror/)
  await disproves(moved, against(db))
  await run({ outputDir: moved })
  assert.equal((await rowsInFolder(join(moved, 'public.t'))).length, 19_999)
  await proves(moved, against(db))
})

test('erase leaves no trace in files, manifests or metadata, and fails while a tag keeps one', async () => {
  const { add, folder, outputDir } = dataset({ format })
  await add({ who: 'ann-secret', 'ann@example.com': 1 })
  await add({ who: 'bob' })
  const tagged = tags => metadata => ({ ...metadata, refs: { main: metadata.refs.main, ...tags } })
  await commitInFolder(
    folder,
    tagged({ audit: { 'snapshot-id': (await metadataIn(folder))['current-snapshot-id'], type: 'tag' } }),
  )
  for (let runs = 0; runs < 2; runs++)
    await assert.rejects(erase(outputDir, { where: `who = 'ann-secret'` }, log), /Drop the tags and branches "audit"/)
  await commitInFolder(folder, tagged())
  await erase(outputDir, { where: `who = 'ann-secret'` }, log)
  assert.deepEqual(
    (await rowsInFolder(folder)).map(({ who }) => who),
    ['bob'],
  )
  for (const name of filesIn(folder)) {
    const path = join(folder, name)
    const records = name.endsWith('.avro') ? await readAvro(path) : []
    const bounds = records.flatMap(({ data_file: file }) => file?.lower_bounds ?? []).map(({ value }) => value)
    assert.ok(!Buffer.concat([readFileSync(path), ...bounds]).includes('ann-secret'), name)
  }
  await proves(outputDir)
})

test('erase takes a key that is personal data out of the earlier schemas too', async () => {
  const { add, folder, outputDir } = dataset({ format })
  await add([{ n: 1, 'ann@example.com': 1 }, { n: 2 }])
  await erase(outputDir, { where: 'n = 1' }, log)
  for (const name of filesIn(folder)) assert.ok(!readFileSync(join(folder, name)).includes('ann@'), name)
  assert.deepEqual(await valuesIn(folder, 'n'), [2])
})

for (const options of [{}, { partitionBy: 'day' }, { partitionBy: 'day', payload: true }])
  test(`a dataset with ${JSON.stringify(options)} goes on after another engine has compacted, under its own names for columns`, async () => {
    const { addLines, folder, outputDir } = dataset({ format, ...options })
    const lines = linesFor([0, 1, 2, 3, 4], { 'a b': 'kept' })
    for (const line of lines.slice(0, 4)) await addLines([line])
    await commitInFolder(folder, compactByEngine())
    assert.ok((await linesOf(outputDir)).every(line => line.includes('"a b":"kept"')))
    assert.equal((await addLines(lines)).rows, 1)
    assert.deepEqual(
      (await rowsInFolder(folder)).map(row => `${row.n} ${row['a b']}`).sort(),
      [0, 1, 2, 3, 4].map(n => `${n} kept`),
    )
  })

test('a mirror goes on after another engine has applied its deletes and expired all else', async () => {
  const { db, out, after } = await mirrored(many(20_000), { format })
  const folder = join(out, 'public.t')
  await after('UPDATE t SET n = 0 WHERE id < 4')
  await commitInFolder(folder, compactByEngine())
  await commitInFolder(folder, metadata => ({ ...metadata, snapshots: [snapshotOf(metadata)] }))
  await proves(out, against(db))
  await after('DELETE FROM t WHERE id = 2')
  assert.equal((await rowsInFolder(folder)).length, 19_999)
})

const CHANGES = {
  'changed the rows \\(overwrite': compactByEngine({ operation: 'overwrite' }),
  'added or removed rows': compactByEngine({ where: 'n > 1' }),
  'rolled back': metadata => withSnapshot(metadata, metadata.snapshots[0]),
  'changed the columns': metadata => ({
    ...metadata,
    schemas: metadata.schemas.map(schema => ({
      ...schema,
      fields: schema.fields.map(field => ({ ...field, id: field.id + 50 })),
    })),
  }),
  'changed the format version': metadata => ({ ...metadata, 'format-version': 3 }),
}

for (const [words, change] of Object.entries(CHANGES))
  test(`the export and the proof stop once another engine has ${words}`, async () => {
    const { add, folder, outputDir } = dataset({ format })
    for (const n of [1, 2]) await add({ n })
    await commitInFolder(folder, change)
    const files = filesIn(join(folder, 'metadata'))
    await assert.rejects(add({ n: 3 }), new RegExp(`Another engine has ${words}`))
    await assert.rejects(compact(outputDir, {}, log), /Another engine/)
    await disproves(outputDir)
    assert.deepEqual(filesIn(join(folder, 'metadata')), files)
  })

test('verify fails on what would mislead a reader: a stale hint or a wrong total', async () => {
  const { add, folder, outputDir } = dataset({ format })
  for (const n of [1, 2]) await add({ n })
  const hint = join(folder, 'metadata/version-hint.text')
  writeFileSync(hint, '1')
  await disproves(outputDir)
  await compact(outputDir, {}, log)
  await proves(outputDir)
  await commitInFolder(folder, metadata => {
    const snapshot = snapshotOf(metadata)
    return withSnapshot(metadata, { ...snapshot, summary: { ...snapshot.summary, 'total-records': '3' } })
  })
  assert.match(JSON.stringify(await disproves(outputDir)), /counts 3 rows/)
})

test('a table refuses another format or a catalog, and a folder with the table of another tool is refused', async () => {
  const { add, folder, outputDir } = dataset({ format })
  await add({ n: 1 })
  assert.equal((await inspect(outputDir, {}, log)).outputs[0].format, 'iceberg')
  await assert.rejects(add({ n: 2 }, { format: 'delta' }), /was started with --format iceberg/)
  await assert.rejects(
    add({ n: 2 }, { catalog: 'http://127.0.0.1:9', namespace: 'n' }),
    /was started without --catalog/,
  )
  await commitInFolder(folder, metadata => ({ ...metadata, properties: {} }))
  rmSync(join(folder, '_export'), { recursive: true })
  await assert.rejects(exportEvents(tempFile([{ n: 2 }]), { outputDir, format }, log), /another tool's Iceberg table/)
})

test('lost state is rebuilt, and a dry run changes nothing', async () => {
  const { addLines, folder, outputDir } = dataset({ format })
  const lines = linesFor([1, 2, 3])
  await addLines(lines.slice(0, 1))
  const files = filesIn(outputDir)
  assert.equal((await exportEvents(tempFile(lines), { outputDir, resume: true, dryRun: true }, log)).rows, 2)
  assert.deepEqual(filesIn(outputDir), files)
  rmSync(join(folder, '_export'), { recursive: true })
  assert.equal((await addLines(lines, { format: undefined })).rows, 2)
  assert.deepEqual(await valuesIn(folder, 'n'), [1, 2, 3])
})

test('a link to a table is no move', async () => {
  const { add, outputDir, folder } = dataset({ format })
  await add({ n: 1 })
  const link = join(tempFolder(), 'link')
  symlinkSync(outputDir, link)
  await proves(link)
  await add({ n: 2 }, { outputDir: link })
  assert.deepEqual([(await metadataIn(folder)).snapshots.length, await valuesIn(folder, 'n')], [2, [1, 2]])
})

test('a key with a dot that spells a part of a struct is refused, with advice that works', async () => {
  const { add, folder } = dataset({ format, nested: 'struct' })
  const payload = { 'log.level': 'x', log: { level: 'y' } }
  await assert.rejects(add(payload), /both would be "log.level". Pass --column-type "log=JSON"/)
  await add(payload, { columnTypes: { log: 'JSON' } })
  assert.equal((await rowsInFolder(folder))[0]['log.level'], 'x')
})

test('a mirror that is started without deletion vectors writes its files again', async () => {
  const { out, after } = await mirrored(many(20_000), { format, deletionVectors: false })
  await after('DELETE FROM t WHERE id = 1', { deletionVectors: undefined })
  assert.ok((await entriesOf(await metadataIn(join(out, 'public.t')))).every(({ content }) => content === 0))
})

test('a snapshot that replaces all rows also takes out the files that another engine has put elsewhere', async () => {
  const { db, out } = await mirror('CREATE TABLE t AS SELECT generate_series(1, 3) AS id')
  const snapshot = () => snapshotPostgres({ db: { url: db.url }, outputDir: out, format, overwrite: true }, log)
  await snapshot()
  const elsewhere = tempFolder()
  await commitInFolder(join(out, 'public.t'), compactByEngine({ dataFolder: elsewhere }))
  await disproves(out)
  await snapshot()
  assert.deepEqual([await valuesIn(join(out, 'public.t'), 'id'), filesIn(elsewhere).length], [[1, 2, 3], 1])
})

/** Each format with the folder of its log, and the file of its second commit. */
const LOGS = [
  [format, 'metadata', 'v2.metadata.json'],
  ['delta', '_delta_log', `${'1'.padStart(20, '0')}.json`],
]

for (const [own, logFolder, last] of LOGS)
  test(`as ${own}, a dataset whose log has lost a commit or is gone stops, and cat fails on a missing file`, async () => {
    const { add, folder, outputDir } = dataset({ format: own })
    for (const n of [1, 2]) await add({ n })
    const files = contentsOf(folder)
    renameSync(files[0][0], `${files[0][0]}.away`)
    await assert.rejects(linesOf(outputDir), /is missing/)
    renameSync(`${files[0][0]}.away`, files[0][0])
    for (const lost of [join(logFolder, last), logFolder, '_export']) {
      rmSync(join(folder, lost), { recursive: true })
      await assert.rejects(add({ n: 3 }, { retain: '0s' }), /has lost commits/, lost)
      if (lost !== '_export') await assert.rejects(proves(outputDir), /has lost commits/)
      assert.deepEqual(contentsOf(folder), files)
    }
  })

for (const [own, logFolder, last] of LOGS) {
  test(`as ${own}, an event that only a lost commit has stays out once it is erased`, async () => {
    const { addLines, folder, outputDir } = dataset({ format: own })
    const lines = [1, 2, 3].map(n => eventJson('f/e', { n }))
    for (const some of [lines.slice(0, 1), lines]) await addLines(some)
    for (const lost of [join(logFolder, last), '_export']) rmSync(join(folder, lost), { recursive: true })
    await erase(outputDir, { where: 'n = 2' }, log)
    const { rows, keptOut } = await addLines(lines)
    assert.deepEqual([rows, keptOut], [1, 1])
  })

  test(`as ${own}, no job passes over a mirror whose log is gone`, async () => {
    const { db, out, run } = await mirrored(`${many(10)}; CREATE TABLE u AS TABLE t`, { format: own })
    rmSync(join(out, 'public.t', logFolder), { recursive: true })
    await assert.rejects(erase(out, { where: 'id = 2' }, log), /public.t has files of rows and no log/)
    await assert.rejects(linesOf(out), /no log/)
    await run()
    assert.equal((await erase(out, { where: 'id = 2' }, log)).rows, 2)
    await proves(out, against(db))
  })

  test(`as ${own}, a new event type takes the format of the others`, async () => {
    const { addLines, outputDir } = dataset({ split: true })
    await addLines([eventJson('f/a', {})], { format: own })
    await addLines([eventJson('f/b', {})])
    await assert.rejects(addLines([eventJson('f/c:d', {})]), new RegExp(`Pass --format ${own}`))
    await addLines([eventJson('f/c:d', {})], { format: own })
    assert.deepEqual(
      (await inspect(outputDir, {}, log)).outputs.map(each => each.format),
      [own, own, own],
    )
  })
}

test('a mirror that has position deletes refuses to do without them', async () => {
  const { run } = await mirrored(many(10), { format })
  await assert.rejects(run({ deletionVectors: false }), /cannot be taken back/)
})
