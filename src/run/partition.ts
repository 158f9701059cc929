import { readdirSync, rmSync } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'

import { checkRowCount, explain } from '../common/errors.js'
import { removePath } from '../common/temp-folder.js'
import { splice } from '../parquet/splice.js'
import { helperName, readParquet } from '../parquet/sql.js'
import { type LocalFile, type Rows, sumOfRows } from './files.js'
import type { Runtime } from './runtime.js'

const SMALL_FILE_ROWS = 2048
const PARTITION = helperName('partition')
const POSITION = helperName('position')

/** The rows of many files. Each query's select list must end with what `partitionColumns` gives. */
export interface PartitionedRows extends Omit<Rows, 'select'> {
  /** Whether the rows come with their positions. */
  ordered: boolean
  /** Passes the rows to `copy`, as one query or several. DuckDB sorts each by partition, and cannot spill large rows. */
  queries(copy: (select: string) => Promise<void>): Promise<void>
  /** The rows of a partition, asked once all are written. DuckDB would take longer to report them than to write a small file. */
  countOf(partition: string): number
}

/** The columns that send a row to its file, by digits, and, given its position among all rows, keep it in order there. */
export function partitionColumns(partition: string, position?: string): string[] {
  return [`${partition} AS ${PARTITION}`, ...(position ? [`${position} AS ${POSITION}`] : [])]
}

/** Makes one file of the pieces of a partition. It has several if it spans queries, or if DuckDB closed its file early. */
async function whole(runtime: Runtime, rows: PartitionedRows, pieces: string[]): Promise<string> {
  const [first] = pieces
  const file = `${first}.whole`
  if (pieces.length > 1) {
    const from = `FROM ${readParquet(pieces)}`
    const select = rows.ordered ? `SELECT * EXCLUDE (${POSITION}) ${from} ORDER BY ${POSITION}` : from
    await runtime.copy({ ...rows, select, mode: 'streaming' }, file)
    return file
  }
  if (!rows.ordered) return first
  // DuckDB sorts a partition only by a column that it also writes, so the positions are cut out afterwards
  try {
    const columns = rows.footer.columns.map(({ name }) => ({ name, from: name }))
    splice(first, file, columns, rows.footer)
  } catch (error) {
    throw explain(error, 'Cannot write in the temporary folder')
  }
  rmSync(first)
  return file
}

/** Writes one temporary file for each partition, and runs a task on them while they exist. */
export async function withPartitions<T>(
  runtime: Runtime,
  rows: PartitionedRows,
  task: (files: Map<string, LocalFile>) => Promise<T>,
): Promise<T> {
  const folder = runtime.temp.path()
  try {
    const order = rows.ordered ? `, ORDER_BY (${POSITION})` : ''
    const engine = await runtime.engine(rows.mode)
    const pieces = new Map<string, string[]>()
    let queries = 0
    let written = 0
    await mkdir(folder)
    await rows.queries(async select => {
      const into = join(folder, String(queries++))
      const sql = runtime.copySql(
        { count: SMALL_FILE_ROWS, ...rows, select },
        into,
        `PARTITION_BY (${PARTITION})${order}`,
      )
      const count = await engine.withMemory(rows.footer.columns.length / 8, rows.rowBytes ?? 0, () => engine.run(sql))
      written += count
      for (const name of count > 0 ? readdirSync(into) : []) {
        const partition = name.slice(`${PARTITION}=`.length)
        const own = readdirSync(join(into, name)).map(file => join(into, name, file))
        pieces.set(partition, [...(pieces.get(partition) ?? []), ...own])
      }
    })
    const files = new Map<string, LocalFile>()
    for (const [partition, own] of pieces)
      files.set(partition, { file: await whole(runtime, rows, own), rows: rows.countOf(partition) })
    checkRowCount(sumOfRows([...files.values()]), written)
    return await task(files)
  } finally {
    await removePath(folder)
  }
}
