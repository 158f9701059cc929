// Checks what a table's log says of a file against the file's rows, since readers skip files by it.
import { quoted } from '../../common/errors.js'
import { partitionValuesIn } from '../../common/partitions.js'
import type { Engine } from '../../parquet/engine.js'
import { identifier, literal, readParquet } from '../../parquet/sql.js'
import { isNumber } from '../../schema/join.js'
import { type OpenFile, storedRowsOf } from '../../table/files.js'
import type { FileStatistics } from '../../table/formats/format.js'

/** The SQL for whether an aggregate over a column lies beyond a bound. */
function isBeyond(
  aggregate: 'min' | 'max',
  { name, type }: OpenFile['columns'][0],
  bound: unknown,
  isOwn: boolean,
): string {
  // logs hold numbers as doubles
  const compared = isNumber(type) ? 'DOUBLE' : /^(DATE|TIMESTAMP|BOOLEAN)/.test(type) ? type : 'VARCHAR'
  const value = `${identifier(name)}::${compared}`
  const limit = `TRY_CAST(${literal(String(bound))} AS ${compared})`
  // other engines cut the microseconds off
  const slack = aggregate === 'max' && !isOwn && type.startsWith('TIMESTAMP') ? ' + INTERVAL 999 MICROSECOND' : ''
  const filter = compared === 'DOUBLE' ? ` FILTER (NOT isnan(${value}))` : ''
  return `${aggregate}(${value})${filter} ${aggregate === 'min' ? '<' : '>'} ${limit}${slack} OR ${limit} IS NULL`
}

/** What is wrong in a file's statistics, if anything. `path` is its local copy. */
export async function wrongStatistic(
  engine: Engine,
  file: OpenFile,
  path: string,
  { rows, min, max, bounded, nulls, partition }: FileStatistics,
): Promise<string | undefined> {
  if (rows !== undefined && rows !== storedRowsOf(file)) return 'number of rows'
  const [misplaced] =
    partitionValuesIn(file.path).find(([key, value]) => partition && Number(partition.get(key) ?? NaN) !== value) ?? []
  if (misplaced) return `partition ${quoted(misplaced)}`
  const unbounded = file.rows > 0 ? bounded.find(name => !min.has(name) || !max.has(name)) : undefined
  if (unbounded) return `or absent bound of ${quoted(unbounded)}`
  const tests = file.columns.flatMap(column => {
    const { name } = column
    // the statistics of a nested column are objects
    const test = (values: Map<string, unknown>, what: string, sql: (value: unknown) => string): [string, string][] =>
      typeof (values.get(name) ?? {}) === 'object' ? [] : [[`${what} of ${quoted(name)}`, sql(values.get(name))]]
    return [
      ...test(min, 'least value', bound => isBeyond('min', column, bound, Boolean(file.recorded))),
      ...test(max, 'greatest value', bound => isBeyond('max', column, bound, Boolean(file.recorded))),
      ...test(
        nulls,
        'number of nulls',
        count => `(count(*) - count(${identifier(name)}))::VARCHAR <> ${literal(String(count))}`,
      ),
    ]
  })
  if (tests.length === 0) return undefined
  const found = await engine.firstRow(
    tests.map(([, sql]) => sql),
    `FROM ${readParquet([path])}`,
  )
  return tests[found.indexOf('true')]?.[0]
}
