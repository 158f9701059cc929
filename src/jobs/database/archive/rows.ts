// SQL over the rows of local files, for comparing an archive with its table.
import { fixedSchema, readParquet } from '../../../parquet/sql.js'
import type { Column } from '../../../schema/column.js'

/** A row's id has the number of its file above this many bits, and its place in the file below. */
export const ROW_BITS = 32

/** Local files with one schema. Its columns are `c0`, `c1` and so on, by their place in the archive's. */
export interface Side {
  paths: string[]
  /** Undefined where the files lack a column. */
  columns: (Column | undefined)[]
}

/** The query for the rows of a side's files, or of those with some numbers, each with its `id`. */
export function sideRows({ paths, columns }: Side, numbers: number[] = [...paths.keys()]): string {
  const schema = fixedSchema(columns.flatMap((column, index) => (column ? [{ ...column, as: `c${index}` }] : [])))
  const isAll = numbers.every((number, index) => number === index)
  const file = isAll ? 'file_index::BIGINT' : `[${numbers}][file_index::BIGINT + 1]::BIGINT`
  return `(SELECT *, (${file} << ${ROW_BITS}) + file_row_number AS id FROM ${readParquet(
    numbers.map(number => paths[number]),
    schema,
  )})`
}

/** The condition that an id is of a row in one file. */
export function isInFile(id: string, number: number): string {
  return `${id} BETWEEN ${BigInt(number) << BigInt(ROW_BITS)} AND ${(BigInt(number + 1) << BigInt(ROW_BITS)) - 1n}`
}

/** A value in another type, or NULL. The cast may round or guess, so its result is only good for comparing. */
export function tryCast(value: string, to: string): string {
  return `TRY_CAST(${value} AS ${to})`
}

/** The SQL for an archived value and a fetched one as texts. They are equal if replacing the first by the second loses nothing. */
export function comparable(value: string, archived: string, fetched: string, isRetyped: boolean): [string, string] {
  const text = `${value}::VARCHAR`
  // char(n) loses its padding when it becomes text
  if (archived === fetched)
    return isRetyped && archived === 'VARCHAR' ? [`rtrim(${value})`, `rtrim(${value})`] : [text, text]
  const orOwn = (cast: string): string => `coalesce(${cast}::VARCHAR, '?' || ${text})`
  if (/^(VARCHAR|JSON)/.test(fetched)) return [text, orOwn(tryCast(value, archived))]
  const cast = tryCast(value, fetched)
  const isKept = `${tryCast(cast, archived)}::VARCHAR = ${text}`
  return [orOwn(archived === 'VARCHAR' ? cast : `(CASE WHEN ${isKept} THEN ${cast} END)`), text]
}

/** A hash of some texts, long enough to stand for them. */
export function md5Sql(texts: string[]): string {
  return `md5_number(json_array(${texts.join(', ')})::VARCHAR)`
}
