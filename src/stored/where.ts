// A user's condition on stored rows.
import { UsageError } from '../common/errors.js'
import { ANY_PARTITION_KEY, partitionValuesIn } from '../common/partitions.js'
import { SqlError } from '../parquet/engine.js'
import { identifier } from '../parquet/sql.js'
import type { Column } from '../schema/column.js'
import { batchesOf, type OpenFile } from '../table/files.js'

/** What follows FROM for the rows that meet a condition. It may also name what the folders of their file's path say, unless a column has that name. */
export function matching(from: string, where: string, path: string, columns: Column[]): string {
  const names = new Set(columns.map(({ name }) => name.toLowerCase()))
  const added = partitionValuesIn(path).flatMap(([key, value]) =>
    names.has(key) ? [] : `, (${value})::BIGINT AS ${identifier(key)}`,
  )
  // it may end in a comment
  return `(FROM (SELECT *${added.join('')} FROM ${from}) WHERE (${where}\n))`
}

/** Some files in runs that `matching` can read at once. What folders say differs from file to file. */
export function batchesFor<T extends OpenFile>(files: T[], where: string | undefined): T[][] {
  return new RegExp(ANY_PARTITION_KEY, 'i').test(where ?? '') ? files.map(file => [file]) : batchesOf(files)
}

export const lacksColumn = (error: unknown): boolean => error instanceof SqlError && error.code === 'unknown-column'

export function explainCondition(error: unknown): unknown {
  if (!(error instanceof SqlError)) return error
  return new UsageError(
    `--where is not a condition on these rows (${error.message.replace(/[.!]$/, '')}). Write it in DuckDB's SQL, with text in single quotes.`,
  )
}
