// Replaces the rows that have some keys by those that the table has now.
import { mapSettled } from '../../../common/tasks.js'
import { removePath } from '../../../common/temp-folder.js'
import type { LocalFile, StagedRows } from '../../../run/runtime.js'
import { identifier, literal, readParquet } from '../../../parquet/sql.js'
import { tableFormatType } from '../../../parquet/types.js'
import type { Column } from '../../../schema/column.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { readTable, type TableRead } from '../../../sources/postgres/read.js'
import type { ColumnPlan } from '../../../sources/postgres/types.js'
import type { Erasure } from '../../../table/erasures.js'
import type { Transaction } from '../../../table/transaction.js'
import { selectOf } from '../snapshot/copy-table.js'
import { groupBytesFor } from '../parts.js'
import { openFiles, withCopies } from '../../../table/files.js'
import { newPart } from './tidied.js'
import type { Update, Updated } from './update.js'

type Bounds = Record<'minValues' | 'maxValues', Record<string, unknown>>

/** Reads some rows into a file of the temporary folder. */
async function fetchTo(
  file: string,
  { session, settings, transaction }: Update,
  read: Pick<TableRead, 'table' | 'chunks'> & { columns: ColumnPlan[] },
  columns: Column[],
  erasures: Erasure[],
): Promise<LocalFile> {
  const { runtime } = transaction.table
  const [select, groupBytes] = [selectOf(read.columns, columns, erasures), groupBytesFor(settings.fileBytes)]
  const { feed, done } = readTable(session, { ...read, fetchSize: settings.fetchSize, batchBytes: groupBytes })
  const footer = { ...transaction.footer(), columns }
  await feed.hasRows()
  const rows = await feed.read(await runtime.engine(), from =>
    runtime.copy({ select: select(from), footer, groupBytes, count: feed.remainingRows }, file),
  )
  await done
  return { file, rows }
}

/** The files whose bounds allow them one of some keys. */
async function candidates({ table }: Transaction, { name, type }: Column, keys: string): Promise<string[]> {
  const paths = [...table.files()].map(([path]) => path)
  const bounds = paths.flatMap((path, index) => {
    const { minValues, maxValues } = JSON.parse(table.statistics(path)!) as Bounds
    const pair = Object.hasOwn(minValues, name) ? [minValues[name], maxValues[name]] : []
    return pair.length > 0
      ? [`(${index}, ${pair.map(bound => `${literal(String(bound))}::${tableFormatType(type)}`)})`]
      : []
  })
  if (bounds.length === 0) return paths
  const engine = await table.runtime.engine()
  const [clear = []] = await engine.columns(
    `SELECT file FROM (VALUES ${bounds}) bounds (file, low, high)
    WHERE NOT EXISTS (FROM (SELECT ${identifier(name)} AS own FROM ${keys}) WHERE own BETWEEN low AND high)`,
    0,
  )
  const without = new Set(clear)
  return paths.filter((_, index) => !without.has(index))
}

/** Writes each file that has one of some keys again without those rows. */
async function removeRows(transaction: Transaction, key: Column[], keys: string): Promise<StagedRows[]> {
  const { table } = transaction
  const { runtime } = table
  const listed = (await candidates(transaction, key[0], keys)).map(path => ({
    path,
    key: table.keyOf(path),
    bytes: table.file(path)!.bytes,
  }))
  const using = `${keys} USING (${key.map(({ name }) => identifier(name))})`
  const staged = await mapSettled(await openFiles(runtime, listed, table), 2, file =>
    withCopies(runtime, [file], true, async paths => {
      const [hits] = await (
        await runtime.engine()
      ).firstRow(['count(*)'], `FROM ${readParquet(paths)} SEMI JOIN ${using}`)
      if (hits === '0') return []
      if (Number(hits) === file.rows && transaction.paths().length > 1) return void transaction.remove(file.path)
      const select = `FROM ${readParquet(paths)} ANTI JOIN ${using}`
      return transaction.add(file.path, { select, footer: transaction.footer(), count: file.rows })
    }),
  )
  return staged.flatMap(each => each ?? [])
}

/** `chunks` are the conditions for the rows that may be there, and `gone` has the keys that may have lost theirs. */
export async function replaceRows(
  update: Update,
  plans: ColumnPlan[],
  { chunks, gone }: { chunks: string[]; gone?: TableInfo },
  erasures: Erasure[],
): Promise<Updated> {
  const { transaction, table } = update
  const { schema } = transaction
  const { temp } = transaction.table.runtime
  const key = schema.filter(column => column.key)
  const [rowsFile, goneFile] = [temp.path(), temp.path()]
  try {
    const fetched = await fetchTo(rowsFile, update, { table, columns: plans, chunks }, schema, erasures)
    // the keys go through the server, so that they are converted and hashed just as their rows were
    const keyPlans = plans.filter((_, index) => schema[index].key)
    if (gone) await fetchTo(goneFile, update, { table: gone, columns: keyPlans, chunks: [undefined] }, key, [])
    const selects = [rowsFile, ...(gone ? [goneFile] : [])].map(
      file => `SELECT ${key.map(({ name }) => identifier(name))} FROM ${readParquet([file])}`,
    )
    const files = await removeRows(transaction, key, `(${selects.join(' UNION ALL ')})`)
    if (fetched.rows > 0) files.push(await transaction.add(newPart(transaction), fetched))
    return { files, rows: fetched.rows }
  } finally {
    await Promise.all([rowsFile, goneFile].map(removePath))
  }
}
