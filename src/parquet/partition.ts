import { rmSync } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'

import type { DuckDBMapValue } from '@duckdb/node-api'

import { explain } from '../common/errors.js'
import { groupBy } from '../common/tasks.js'
import { removePath } from '../common/temp-folder.js'
import type { LocalFile, Output, Rows } from './output.js'
import { splice } from './splice.js'
import { helperName, readParquet } from './sql.js'

const SMALL_FILE_ROWS = 2048
const PARTITION = helperName('partition')
const POSITION = helperName('position')

/** Columns of what `RETURN_STATS` gives. */
const enum Stats {
  file = 0,
  rows = 1,
  partition = 5,
}

/** The rows of many files. Each query's select list must end with what `partitionColumns` gives. */
export interface PartitionedRows extends Omit<Rows, 'select'> {
  /** Whether the rows come with their positions. */
  ordered: boolean
  /** Passes the rows to `copy`, as one query or several. DuckDB sorts each by partition, and cannot spill large rows. */
  queries(copy: (select: string) => Promise<void>): Promise<void>
}

/** The columns that send a row to its file and, given its position among all rows, keep it in order there. */
export function partitionColumns(partition: string, position?: string): string[] {
  return [`${partition} AS ${PARTITION}`, ...(position ? [`${position} AS ${POSITION}`] : [])]
}

/** Makes one file of the pieces of a partition. It has several if it spans queries, or if DuckDB closed its file early. */
async function whole(output: Output, rows: PartitionedRows, pieces: LocalFile[]): Promise<LocalFile> {
  const [first] = pieces
  const file = `${first.file}.whole`
  if (pieces.length > 1) {
    const from = `FROM ${readParquet(pieces.map(piece => piece.file))}`
    const select = rows.ordered ? `SELECT * EXCLUDE (${POSITION}) ${from} ORDER BY ${POSITION}` : from
    return { file, rows: await output.copy({ ...rows, select, lane: 'streaming' }, file) }
  }
  if (!rows.ordered) return first
  // DuckDB sorts a partition only by a column that it also writes, so the positions are cut out afterwards
  try {
    const columns = rows.footer.columns.map(({ name }) => ({ name, from: name }))
    splice(first.file, file, columns, rows.footer)
  } catch (error) {
    throw explain(error, 'Cannot write in the temporary folder')
  }
  rmSync(first.file)
  return { file, rows: first.rows }
}

/** Writes one temporary file for each partition, and runs a task on them while they exist. */
export async function withPartitions<T>(
  output: Output,
  rows: PartitionedRows,
  task: (files: Map<string, LocalFile>) => Promise<T>,
): Promise<T> {
  const folder = output.temp.path()
  try {
    const order = rows.ordered ? `, ORDER_BY (${POSITION})` : ''
    const options = `PARTITION_BY (${PARTITION})${order}, HIVE_FILE_PATTERN false, RETURN_STATS`
    const engine = await output.engine(rows.lane)
    const pieces: (LocalFile & { partition: string })[] = []
    await mkdir(folder)
    await rows.queries(async select => {
      const into = join(folder, String(pieces.length))
      const sql = output.copySql({ count: SMALL_FILE_ROWS, ...rows, select }, into, options)
      const [names, counts, keys] = await engine.withRoom(rows.footer.columns.length / 8, rows.rowBytes ?? 0, () =>
        engine.columns(sql, Stats.file, Stats.rows, Stats.partition),
      )
      for (const [index, file] of names.entries()) {
        const [{ value }] = (keys[index] as DuckDBMapValue).entries
        pieces.push({ file: String(file), rows: Number(counts[index]), partition: String(value) })
      }
    })
    const files = new Map<string, LocalFile>()
    for (const [partition, parts] of groupBy(pieces, piece => piece.partition))
      files.set(partition, await whole(output, rows, parts))
    return await task(files)
  } finally {
    await removePath(folder)
  }
}
