import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'

import { groupBy } from '../common/tasks.js'
import { removePath } from '../common/temp-folder.js'
import type { LocalFile, Output, Rows } from './output.js'
import { readParquet } from './sql.js'

const SMALL_FILE_ROWS = 2048

/** The rows of many files. Each query's select list must end with what `partitionColumns` gives. */
export interface PartitionedRows extends Omit<Rows, 'select'> {
  ordered: boolean
  /** Passes the rows to `copy`, as one query or several. Each is sorted by partition, and large rows cannot spill. */
  queries(copy: (select: string) => Promise<void>): Promise<void>
}

/**
 * The columns that send a row to its file and, given its position among all rows (under 70 million), keep it in order.
 * They are named `year` and `month`, which no column of a partitioned output can be.
 *
 * DuckDB can sort a partition only by a column, and leaves only partition columns out of the files. So the position
 * travels as n months less 30n days: an interval that equals zero for every row, and still tells n.
 */
export function partitionColumns(partition: string, position?: string): string[] {
  return [
    `${partition} AS year`,
    ...(position ? [`to_months((${position})::INTEGER) - to_days(30 * (${position})::INTEGER) AS month`] : []),
  ]
}

/** Writes one temporary file for each partition, and runs a task on them while they exist. */
export async function withPartitions<T>(
  output: Output,
  rows: PartitionedRows,
  task: (files: Map<string, LocalFile>) => Promise<T>,
): Promise<T> {
  const folder = output.temp.path()
  try {
    const options = rows.ordered ? 'PARTITION_BY (year, month), ORDER_BY (day(month) DESC)' : 'PARTITION_BY (year)'
    const engine = await output.engine()
    const pieces: LocalFile[] = []
    await mkdir(folder)
    await rows.queries(async select => {
      const into = join(folder, String(pieces.length))
      const sql = output.copySql({ count: SMALL_FILE_ROWS, ...rows, select }, into, `${options}, RETURN_STATS`)
      const [names, counts] = await engine.withRoom(rows.footer.columns.length / 8, rows.rowBytes ?? 0, () =>
        engine.columns(sql, 2),
      )
      for (const [index, file] of names.entries()) pieces.push({ file: String(file), rows: Number(counts[index]) })
    })
    const part = (file: string, pattern: RegExp): string | undefined => pattern.exec(file.slice(folder.length))?.[1]
    const position = ({ file }: LocalFile): number => Number(part(file, /-(\d+)%20days/) ?? 0)
    const files = new Map<string, LocalFile>()
    for (const [partition, parts] of groupBy(pieces, ({ file }) => part(file, /year=(\d+)/)!)) {
      // a partition has several files if it spans queries, or came back after DuckDB had closed its file
      const paths = parts
        .sort((a, b) => position(a) - position(b) || a.file.localeCompare(b.file, 'en', { numeric: true }))
        .map(({ file }) => file)
      const file = `${paths[0]}.whole`
      files.set(
        partition,
        parts.length === 1
          ? parts[0]
          : { file, rows: await output.copy({ ...rows, select: `FROM ${readParquet(paths)}` }, file) },
      )
    }
    return await task(files)
  } finally {
    await removePath(folder)
  }
}
