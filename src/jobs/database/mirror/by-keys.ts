// Replaces the rows that have some keys by those that the table has now.
import { mapSettled } from '../../../common/tasks.js'
import { removePath } from '../../../common/temp-folder.js'
import type { Batch } from '../../../parquet/feed.js'
import { identifier, literal, readParquet } from '../../../parquet/sql.js'
import { tableFormatType } from '../../../parquet/types.js'
import type { LocalFile, StagedRows } from '../../../run/files.js'
import type { Column } from '../../../schema/column.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { readTable, type TableRead } from '../../../sources/postgres/read.js'
import type { ColumnPlan } from '../../../sources/postgres/types.js'
import type { Erasure } from '../../../table/erasures.js'
import { openFiles } from '../../../table/files.js'
import { nextPart } from '../../../table/layouts.js'
import type { TableView } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
import { groupBytesFor, selectOf } from '../copy.js'
import type { Updated } from '../cycle.js'
import type { TableUpdate } from '../table-update.js'

export interface ChangedRows {
  plans: ColumnPlan[]
  /** The conditions for the rows that may be there. */
  chunks: string[]
  /** Has the keys that may have lost their rows. */
  gone?: TableInfo
  erasures: Erasure[]
}

/** The files whose bounds allow them one of some keys. */
async function candidates(table: TableView, { name, type }: Column, keys: string): Promise<string[]> {
  const paths = [...table.files()].map(([path]) => path)
  const bounds = paths.flatMap((path, index) => {
    const { min, max } = table.statisticsOf(path)!
    const pair = [min, max].map(each => `${literal(String(each.get(name)))}::${tableFormatType(type)}`)
    return min.has(name) ? `(${index}, ${pair})` : []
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
  const engine = await table.runtime.engine()
  const listed = (await candidates(table, key[0], keys)).map(path => table.listed(path))
  const using = `${keys} USING (${key.map(({ name }) => identifier(name))})`
  const staged = await mapSettled(await openFiles(table.runtime, listed, table), 2, file =>
    transaction.rewrite([file], async paths => {
      const [matches] = await engine.firstRow(['count(*)'], `FROM ${readParquet(paths)} SEMI JOIN ${using}`)
      return matches === '0' ? undefined : { select: `FROM ${readParquet(paths)} ANTI JOIN ${using}`, count: file.rows }
    }),
  )
  return staged.filter(file => file !== undefined)
}

export async function replaceRows(
  update: TableUpdate,
  transaction: Transaction,
  { plans, chunks, gone, erasures }: ChangedRows,
): Promise<Updated> {
  const { session, settings, source, table } = update
  const { runtime, schema } = table
  const groupBytes = groupBytesFor(settings.fileBytes)
  const fetchTo = async (
    file: string,
    read: Pick<TableRead, 'table' | 'chunks'> & { columns: ColumnPlan[] },
    columns: Column[],
    erased: Erasure[],
  ): Promise<LocalFile> => {
    const [select, footer] = [selectOf(read.columns, columns, erased), transaction.footer({ columns })]
    const onBatch = ({ rows }: Batch): void => void (update.keptOut += rows)
    const { feed, done } = readTable(session, {
      ...read,
      fetchSize: settings.fetchSize,
      batchBytes: groupBytes,
      onBatch,
    })
    await feed.hasRows()
    const rows = await feed.read(await runtime.engine(), from =>
      runtime.copy({ select: select(from), footer, groupBytes, count: feed.remainingRows }, file),
    )
    await done
    update.keptOut -= rows
    return { file, rows }
  }
  const key = schema.filter(column => column.key)
  const [rowsFile, goneFile] = [runtime.temp.path(), runtime.temp.path()]
  try {
    const fetched = await fetchTo(rowsFile, { table: source, columns: plans, chunks }, schema, erasures)
    // the keys go through the server, so that they are converted and hashed just as their rows were
    const keyPlans = plans.filter((_, index) => schema[index].key)
    if (gone) await fetchTo(goneFile, { table: gone, columns: keyPlans, chunks: [undefined] }, key, [])
    const selects = [rowsFile, ...(gone ? [goneFile] : [])].map(
      file => `SELECT ${key.map(({ name }) => identifier(name))} FROM ${readParquet([file])}`,
    )
    const files = await removeRows(transaction, key, `(${selects.join(' UNION ALL ')})`)
    if (fetched.rows > 0) files.push(await transaction.add(nextPart(transaction), fetched))
    return { files, rows: fetched.rows }
  } finally {
    await Promise.all([rowsFile, goneFile].map(removePath))
  }
}
