// How each kind of output loses rows, and keeps them from coming back.
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Runtime, Rows, StagedRows } from '../../run/runtime.js'
import { UNSEALED } from '../../parquet/seal.js'
import { identifier, readParquet } from '../../parquet/sql.js'
import { type Column, ROLE_NAMES } from '../../schema/column.js'
import { joinKey, STATE_FOLDER } from '../../store/store.js'
import { addErasure, identityHash } from '../../table/erasures.js'
import type { Table } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import { CAUSE } from '../events/dataset/dataset.js'
import { ERASED_EVENT } from '../events/dataset/erased.js'
import type { OpenDataset } from '../events/dataset/open.js'
import { idColumns } from '../events/dataset/stored-ids.js'
import { withIdsOf } from '../events/dataset/tidied.js'
import type { OneOffFooter } from '../events/one-off.js'
import { type OpenFile, openFiles, withCopies } from '../../table/files.js'
import type { Stored } from '../../stored/find.js'
import { type OpenStored, openToChange } from '../../stored/open.js'
import { erasedDigests } from '../../stored/digest/rows.js'
import { Hits, numbered, ROW } from './hits.js'

/** An output whose matching rows have been found. */
export interface Target {
  /** Its own rows, and its superseded ones if it has any. */
  hits: Hits[]
  erase(): Promise<StagedRows[]>
}

/** What a search needs besides the output. */
export interface Search {
  runtime: Runtime
  where: string
  onFile(file: OpenFile): void
}

const allColumns = (files: OpenFile[], schema: Column[] = []): Column[] => [
  ...new Map(
    [...new Set(files.map(({ columns }) => columns)), schema].flat().map(column => [column.name, column]),
  ).values(),
]

async function hitsIn(table: Table, schema: Column[] = table.schema): Promise<Hits> {
  const { intact, damaged } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  const files = await openFiles(table.runtime, intact, table)
  return Hits.open(table.runtime, files, allColumns(files, schema))
}

/** A file's rows without its hits. */
function remaining(hits: Hits, number: number, path: string, footer: OneOffFooter): Rows {
  const file = hits.files[number]
  const select = `SELECT * EXCLUDE (${ROW}) FROM ${numbered(path, file)} WHERE NOT ${hits.has(number)}`
  return { select, footer, mode: 'streaming', compression: file.compression }
}

/** Replaces each file that has hits, or removes it if it has nothing else. With `keepsOne` the table's last file stays. */
async function rewrite(transaction: Transaction, hits: Hits, keepsOne: boolean = false): Promise<StagedRows[]> {
  const staged = await mapSettled(await hits.byFile(), 2, async ({ number, file, count }) => {
    if (count === file.rows && !(keepsOne && transaction.paths().length === 1))
      return void transaction.remove(file.path)
    return withCopies(transaction.table.runtime, [file], true, ([path]) =>
      transaction.add(file.path, remaining(hits, number, path, file.footer!)),
    )
  })
  transaction.forgetHistory()
  return staged.filter(file => file !== undefined)
}

/** Gives each hit the hash of its event, where the files have no envelope, and takes their ids out of the state. */
async function eraseIds(transaction: Transaction, dataset: OpenDataset, hits: Hits): Promise<void> {
  const { table } = dataset
  const { engine, name } = hits
  for (const { number, file } of await hits.byFile()) {
    // the ids of a reordered file cannot be matched to its rows, so they stay in the state, where they stop a repeat too
    if (file.recorded!.isReordered) continue
    await withIdsOf(dataset, [file], select =>
      engine.run(`UPDATE ${name} SET hash = ${ERASED_EVENT} FROM (SELECT *, row_number() OVER () AS ${ROW} FROM (${select}))
        WHERE file = ${number} AND place = ${ROW}`),
    )
  }
  const isErased = `${ERASED_EVENT} IN (SELECT hash FROM ${name} WHERE hash IS NOT NULL)`
  const folder = joinKey(STATE_FOLDER, 'ids')
  await mapSettled(await table.runtime.store.list(table.keyOf(folder), 'shallow'), 2, ({ key }) =>
    table.runtime.withFiles([key], async paths => {
      const from = `FROM ${readParquet(paths)}`
      if (!(await engine.firstRow(['true'], `${from} WHERE ${isErased}`))[0]) return
      const path = joinKey(folder, posix.basename(key))
      transaction.remove(path)
      await transaction.addDocument(path, {
        select: `${from} WHERE NOT ${isErased}`,
        footer: { columns: [] },
        mode: 'streaming',
      })
    }),
  )
}

async function inDataset(dataset: OpenDataset, { where, onFile }: Search): Promise<Target> {
  const { table, shape } = dataset
  const hits = await hitsIn(table)
  const hash = `(SELECT ${ERASED_EVENT} FROM (SELECT ${idColumns(identifier(ROLE_NAMES.envelope))}))`
  await hits.add(where, shape.payloadOnly ? {} : { hash }, onFile)
  const erase = async (transaction: Transaction): Promise<StagedRows[]> => {
    if (shape.payloadOnly) await eraseIds(transaction, dataset, hits)
    await addErasure(transaction, `SELECT DISTINCT hash FROM ${hits.name} WHERE hash IS NOT NULL`, [])
    for (const name of table.positions(CAUSE).keys()) transaction.setPosition(CAUSE + name, null)
    return rewrite(transaction, hits)
  }
  return { hits: [hits], erase: () => Transaction.run(table, erase) }
}

/**
 * A row whose latest version matches goes with all its versions, and is kept from coming back. An earlier version that
 * matches goes alone, since the source no longer has it.
 */
async function inRows(
  { table, archive, timeOf, changed }: OpenStored,
  { where, onFile }: Search,
  isSource: boolean,
): Promise<Target> {
  const { schema } = table
  const key = schema.filter(column => column.key)
  const identity = key.length > 0 ? key : schema.filter(({ number }) => !archive || number !== undefined)
  const facts = { hash: identityHash(identity), time: timeOf(schema) }
  const superseded = (await archive?.hasSuperseded()) ? await archive!.superseded() : undefined
  const hits = [await hitsIn(table), ...(superseded ? [await hitsIn(superseded, schema)] : [])]
  const [own] = hits
  await own.add(where, facts, onFile)
  await hits[1]?.add(where, facts)
  let gone = `SELECT DISTINCT hash FROM ${own.name}`
  if (archive && key.length > 0 && (await own.byFile()).length > 0) {
    const versions = await hitsIn(table)
    await versions.add(`${facts.hash} IN (${gone})`, facts)
    // an undated version comes before any with a time
    await own.engine.run(`CREATE TABLE ${own.name}_gone AS SELECT hash FROM ${own.name} GROUP BY hash
      HAVING max(time) IS NOT DISTINCT FROM (SELECT max(time) FROM ${versions.name} each WHERE each.hash = ${own.name}.hash)`)
    gone = `FROM ${own.name}_gone`
    await own.engine.run(`INSERT INTO ${own.name} FROM ${versions.name} WHERE hash IN (${gone})`)
    await hits[1]?.add(`${facts.hash} IN (${gone})`, facts)
  }
  const erase = (): Promise<StagedRows[]> => {
    const transactions = [table, ...(superseded ? [superseded] : [])].map(each => new Transaction(each))
    return Transaction.runAll(transactions, async () => {
      const [hasAny] = isSource ? await own.engine.firstRow(['true'], `FROM (${gone})`) : []
      if (hasAny) await addErasure(transactions[0], gone, identity)
      const staged = await mapSettled(hits.entries(), 1, ([index, each]) =>
        rewrite(transactions[index], each, Boolean(changed)),
      )
      await changed?.(transactions[0])
      return staged.flat()
    })
  }
  return { hits, erase }
}

/** A file that belongs to no table is never added to, so its footer needs only tell `verify` which rows it lost. */
async function inFiles({ files: listed }: Stored, { runtime, where, onFile }: Search): Promise<Target> {
  const files = await openFiles(runtime, listed)
  const hits = await Hits.open(runtime, files, allColumns(files))
  await hits.add(where, {}, onFile)
  const erase = async (): Promise<StagedRows[]> =>
    mapSettled(await hits.byFile(), 1, ({ number, file }) =>
      withCopies(runtime, [file], true, async ([path]) => {
        const [places] = await hits.engine.columns(`SELECT place - 1 FROM ${hits.name} WHERE file = ${number}`, 0)
        const { export: origin, ...rest } = file.footer!
        const erased = await erasedDigests(runtime, file, path, new Set(places.map(Number)))
        const footer = { ...rest, export: origin && { ...origin, causes: undefined }, erased, crc32: UNSEALED }
        return runtime.stage(file.key, remaining(hits, number, path, footer), posix.dirname(file.key), {
          holdBytes: Infinity,
        })
      }).then(async staged => {
        if ((await runtime.store.publish([staged])).length > 0)
          throw new ExportError(`${runtime.store.locate(file.key)} was removed while it was written. Run again.`)
        return staged
      }),
    )
  return { hits: [hits], erase }
}

/** Opens an output for writing, and finds the rows that meet a condition. */
export async function targetIn(stored: Stored, search: Search): Promise<Target> {
  if (!stored.table) return inFiles(stored, search)
  const opened = await openToChange(search.runtime, stored)
  return opened.dataset ? inDataset(opened.dataset, search) : inRows(opened, search, stored.kind !== 'superseded')
}
