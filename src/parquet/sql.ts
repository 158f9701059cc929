/** A name in SQL, for DuckDB and PostgreSQL alike. */
export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`
}

/** A string in DuckDB's SQL. */
export function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`
}

/** A DuckDB expression that fails the query with a message about a value. */
export function failure(before: string, valueSql: string, after: string): string {
  return `error(${literal(before)} || to_json(left(${valueSql}, 80))::VARCHAR || ${literal(after)})`
}

/** The option that makes `readParquet` see just these columns, as text, with NULL where a file lacks one. */
export function textSchema(names: string[]): string {
  const columns = names.map(name => `${literal(name)}: {name: ${literal(name)}, type: 'VARCHAR', default_value: NULL}`)
  return `schema = MAP {${columns}}`
}

/** Reads local Parquet files, taking nothing from the names of their folders. */
export function readParquet(paths: string[], ...options: string[]): string {
  return `read_parquet([${paths.map(literal).join(', ')}], ${['hive_partitioning = false', ...options].join(', ')})`
}
