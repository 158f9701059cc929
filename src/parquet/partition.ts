import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'

import type { DuckDBMapValue } from '@duckdb/node-api'

import { groupBy } from '../common/tasks.js'
import { removePath } from '../common/temp-folder.js'
import type { LocalFile, Output, Rows } from './output.js'
import { readParquet } from './sql.js'

const SMALL_FILE_ROWS = 2048

/** Columns of what `RETURN_STATS` gives. */
const enum Stats {
  file = 0,
  rows = 1,
  partition = 5,
}

type Piece = LocalFile & { partition: string; position: number }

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
    const engine = await output.engine(rows.threads)
    const pieces: Piece[] = []
    await mkdir(folder)
    await rows.queries(async select => {
      const into = join(folder, String(pieces.length))
      const sql = output.copySql(
        { count: SMALL_FILE_ROWS, ...rows, select },
        into,
        `${options}, HIVE_FILE_PATTERN false, RETURN_STATS`,
      )
      const [names, counts, keys] = await engine.withRoom(rows.footer.columns.length / 8, rows.rowBytes ?? 0, () =>
        engine.columns(sql, Stats.file, Stats.rows, Stats.partition),
      )
      for (const [index, file] of names.entries()) {
        const [partition, month = ''] = (keys[index] as DuckDBMapValue).entries.map(({ value }) => String(value))
        pieces.push({
          file: String(file),
          rows: Number(counts[index]),
          partition,
          position: Number(/-(\d+) days/.exec(month)?.[1] ?? 0),
        })
      }
    })
    const files = new Map<string, LocalFile>()
    for (const [partition, parts] of groupBy(pieces, piece => piece.partition)) {
      // a partition has several files if it spans queries, or came back after DuckDB had closed its file
      const paths = parts
        .sort((a, b) => a.position - b.position || a.file.localeCompare(b.file, 'en', { numeric: true }))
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
