import { randomUUID } from 'node:crypto'

import type { Span } from '../common/spans.js'

const UNIQUE = randomUUID().slice(0, 13).replace('-', '')

/** A name for a temporary column in a query. It needs no quotes, and cannot clash with a column from a source. */
export function helperName(purpose: string): string {
  return `${purpose}_${UNIQUE}`
}

/** A name in SQL, for DuckDB and PostgreSQL alike. */
export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`
}

/** A string in DuckDB's SQL, whose parser would take a NUL for the end of the query. */
export function literal(text: string): string {
  const quoted = `'${text.replaceAll("'", "''")}'`
  return text.includes('\0') ? `(${quoted.replaceAll('\0', `' || chr(0) || '`)})` : quoted
}

/** The condition that a value lies in a span that has at least one end. `bound` gives the SQL for an end. */
export function withinSpan(value: string, { start, end }: Span, bound: (at: number) => string): string {
  const test = (operator: string, at: number): string[] =>
    Number.isFinite(at) ? [`${value} ${operator} ${bound(at)}`] : []
  return [...test('>=', start), ...test('<', end)].join(' AND ')
}

/** Starts each message that `failure` raises, so that the engine can tell it from DuckDB's own. */
export const FAILURE_MARK = `[${UNIQUE}]`

/** A DuckDB expression that fails the query with a message about a value. */
export function failure(before: string, valueSql: string, after: string): string {
  return `error(${literal(FAILURE_MARK + before)} || to_json(left(${valueSql}, 80))::VARCHAR || ${literal(after)})`
}

/** The option that makes `readParquet` see just these columns, with NULL where a file lacks one. Text is the default type. */
export function fixedSchema(wanted: { name: string; type?: string; as?: string }[]): string {
  const columns = wanted.map(
    ({ name, type = 'VARCHAR', as = name }) =>
      `${literal(name)}: {name: ${literal(as)}, type: ${literal(type)}, default_value: NULL}`,
  )
  return `schema = MAP {${columns}}`
}

/** Reads local Parquet files, taking nothing from the names of their folders. */
export function readParquet(paths: string[], ...options: string[]): string {
  return `read_parquet([${paths.map(literal).join(', ')}], ${['hive_partitioning = false', ...options].join(', ')})`
}

/** An expression that uses a value several times, and works it out once. */
export function letIn(value: string, name: string, body: string): string {
  return `list_transform([${value}], lambda ${name}: ${body})[1]`
}

/**
 * What follows FROM in a query that is shown to users. DuckDB takes a folder such as `env=prod` for a column, which would
 * replace the rows' own. So there it is told not to, unless that folder is an archive's own `table=`.
 */
export function shownScan(folder: string, glob: string, mayLackColumns: boolean = false, ...more: string[]): string {
  const options = [
    ...more,
    ...(folder.replace(/\/table=[^/]*$/, '').includes('=') ? ['hive_partitioning = false'] : []),
    ...(mayLackColumns ? ['union_by_name = true'] : []),
  ]
  return options.length > 0 ? `read_parquet(${[literal(glob), ...options].join(', ')})` : literal(glob)
}

/** The JSON pointer to a key of an object, as a string of SQL. */
export const pointerTo = (name: string): string => literal(`/${name.replaceAll('~', '~0').replaceAll('/', '~1')}`)
