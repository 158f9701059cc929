// Random transactions against a table and against a model of it, with the writer stopped at any step.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'
import { crc32 } from 'node:zlib'

import fc from 'fast-check'

import { adaptLogger } from '../../build/monitor/logger.js'
import { Runtime } from '../../build/run/runtime.js'
import { joinSchemas } from '../../build/schema/join.js'
import { formatSettings } from '../../build/table/formats/options.js'
import { openTable, readTable } from '../../build/table/open.js'
import { Transaction } from '../../build/table/transaction.js'
import { memoryLogger, sleep, tempFolder } from '../support/cli.js'
import { cases, IS_LONG } from '../support/effort.js'
import { LAKES } from '../support/lakes.js'
import { parquetFiles, plainly, quote, sql } from '../support/read.js'

/** Each type holds those before it, and its value needs it. */
const TYPES = [
  ['SMALLINT', 7],
  ['BIGINT', 3_000_000_000],
  ['DECIMAL(21,2)', 1.25],
]

const step = fc.record({
  cells: fc.dictionary(fc.constantFrom('a', 'b', 'c'), fc.nat(TYPES.length - 1)),
  action: fc.constantFrom('append', 'append', 'append', 'remove', 'narrow'),
  stopAfter: fc.option(fc.nat(12), { freq: 2 }),
})

/** A model is its rows by file name, and its position. */
function applied({ files, position }, { cells, action }, id) {
  const next = new Map(files)
  if (action === 'remove') next.delete([...files.keys()][0])
  if (action === 'append')
    next.set(`${id}.parquet`, {
      id,
      ...Object.fromEntries(Object.entries(cells).map(([name, type]) => [name, TYPES[type][1]])),
    })
  const isRefused = action === 'narrow' && [...files.values()].some(({ a = 7 }) => a !== 7)
  return isRefused ? { files, position, isRefused } : { files: next, position: id }
}

async function change(transaction, { cells, action }, id) {
  const [oldest] = [...transaction.table.files()].map(([path]) => path).sort()
  transaction.setPosition('at', id)
  transaction.setSettings({})
  if (action === 'remove') return oldest && transaction.remove(oldest)
  if (action === 'narrow')
    return transaction.evolve(
      transaction.schema.map(column => (column.name === 'a' ? { ...column, type: 'SMALLINT', chosen: true } : column)),
    )
  const own = Object.entries(cells).map(([name, type]) => ({ name, type: TYPES[type][0] }))
  await transaction.evolve(joinSchemas(transaction.schema, [{ name: 'id', type: 'INTEGER' }, ...own]))
  const list = transaction.schema.map(
    ({ name, type }) => `${name === 'id' ? id : (TYPES[cells[name]]?.[1] ?? 'NULL')}::${type} AS ${name}`,
  )
  await transaction.add(`${id}.parquet`, { select: `SELECT ${list}`, footer: transaction.footer() })
}

const valuesOf = row =>
  Object.fromEntries(Object.entries(row).flatMap(([name, value]) => (value === null ? [] : [[name, Number(value)]])))

/** Fails every write after some, and publishes files one at a time. */
function stopAfter(store, count) {
  const { create, put, publish, remove } = Object.getPrototypeOf(store)
  const guarded =
    method =>
    (...args) =>
      count-- <= 0 ? Promise.reject(new Error('stopped')) : method.apply(store, args)
  Object.assign(store, {
    create: guarded(create),
    put: guarded(put),
    remove: guarded(remove),
    async publish(files) {
      for (const file of files) await guarded(publish)([file])
      return []
    },
  })
}

async function followsModel(format) {
  // a catalog may set the keys to its store
  await LAKES[format]?.()
  const runtime = await Runtime.open(
    { outputDir: tempFolder() },
    { ordered: false, threads: 1, compression: 'snappy' },
    adaptLogger(memoryLogger()),
  )
  const { store } = runtime
  await runtime.lease.writer(runtime.root)
  const property = fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 10 }), async steps => {
    const [folder, lake] = [tempFolder(), await LAKES[format]?.()]
    const open = () => openTable(runtime, folder, { ...formatSettings(lake?.options ?? { format }), name: 't' })
    let table = await open()
    let model = { files: new Map() }
    for (const [index, each] of steps.entries()) {
      const id = 10 + index
      const next = applied(model, each, id)
      stopAfter(store, each.stopAfter ?? Infinity)
      const error = await Transaction.run(table, transaction => change(transaction, each, id)).then(
        () => undefined,
        failure => failure,
      )
      stopAfter(store, Infinity)
      // a table with a log stores the files that it can convert before it meets one that it cannot
      if (next.isRefused && !(lake && error.message === 'stopped'))
        assert.match(error.message, /Column "a" holds .* SMALLINT cannot keep/)
      else if (error) assert.equal(error.message, 'stopped')

      if (lake) {
        const read = async () => (await lake.rows(folder, 't')).map(valuesOf).sort((a, b) => a.id - b.id)
        const [seen, before] = [await read(), [...model.files.values()]]
        if (error) table = await open()
        assert.ok(error || table.position('at') === id)
        if (table.position('at') === id) model = next
        // an Iceberg table in a folder shows a commit only once its hint names that
        assert.deepEqual(
          seen,
          format === 'iceberg' && error && isDeepStrictEqual(seen, before) ? before : [...model.files.values()],
        )
        assert.deepEqual([table.position('at'), await read()], [model.position, [...model.files.values()]])
        continue
      }

      // a reader in between may miss a new column, but sees no wrong value
      const known = new Map([...model.files, ...next.files])
      for (const row of parquetFiles(folder).length > 0 ? await sql(`FROM ${quote(`${folder}/*.parquet`)}`) : []) {
        const expected = known.get(`${row.id}.parquet`)
        for (const [name, value] of Object.entries(row))
          assert.equal(value === null ? undefined : Number(value), expected[name])
      }

      if (error) table = await open()
      assert.ok(error || table.position('at') === id)
      if (table.position('at') === id) model = next
      assert.equal(table.position('at'), model.position)
      const rows = await plainly(folder, 'to_json(struct_pack(*COLUMNS(*)))')
      assert.deepEqual(
        rows.map(([text]) => valuesOf(JSON.parse(text))),
        [...model.files.values()],
      )
      const stored = parquetFiles(folder)
        .map(path => readFileSync(path))
        .map(bytes => ({ rows: 1, bytes: bytes.length, crc32: crc32(bytes) }))
      assert.deepEqual(
        [...table.files()].sort().map(([, file]) => file),
        stored,
      )
    }
  })
  await fc
    .assert(property, cases(20_250_601, format.includes('iceberg') ? 8 : 15, format.endsWith('SeaweedFS') ? 15 : 200))
    .finally(() => runtime.close())
}

for (const format of ['parquet', ...Object.keys(LAKES).filter(name => IS_LONG || !name.endsWith('SeaweedFS'))])
  test(`as ${format}, a table holds what its model does, after appends, new columns, widenings, refusals and crashes`, () =>
    followsModel(format))

test('of tables that are opened at once, the first is the home of the lease, however slow its store', async () => {
  const runtime = await Runtime.open(
    { outputDir: tempFolder() },
    { threads: 1, compression: 'none' },
    adaptLogger(memoryLogger()),
  )
  const { store } = runtime
  const [list, folders] = [store.list.bind(store), [tempFolder(), tempFolder()]]
  store.list = (folder, ...rest) => sleep(folder.startsWith(folders[0]) ? 50 : 0).then(() => list(folder, ...rest))
  await Promise.all(folders.map(folder => openTable(runtime, folder, {})))
  const { home } = await runtime.lease.writer(folders[1]).finally(() => runtime.close())
  assert.equal(home, folders[0])
})

for (const format of ['parquet', 'delta', 'iceberg']) {
  test(`as ${format}, a table commits a file that was staged without owning it, from a description in JSON`, async () => {
    const open = () =>
      Runtime.open(
        { outputDir: folder },
        { ordered: false, threads: 1, compression: 'none' },
        adaptLogger(memoryLogger()),
      )
    const folder = tempFolder()
    const [owner, worker] = [await open(), await open()]
    const columns = [{ name: 'id', type: 'INTEGER' }]
    const table = await openTable(owner, folder, { format })
    await Transaction.run(table, transaction => transaction.evolve(columns))
    const staged = await (
      await readTable(worker, folder)
    ).stage('1.parquet', { select: 'SELECT 7 AS id', footer: { columns } })
    await worker.close()
    await Transaction.run(table, transaction => transaction.addStaged(JSON.parse(JSON.stringify(staged))))
    await owner.close()
    assert.deepEqual(
      LAKES[format] ? await (await LAKES[format]()).rows(folder) : await sql(`FROM ${quote(`${folder}/*.parquet`)}`),
      [{ id: 7 }],
    )
  })
}
