// The view of each key's latest version in an archive. It has the order of stored/latest.ts, and takes a row's status from
// the name of its file.
import { identifier } from '../../parquet/sql.js'
import { type DdlDialect, type DdlTable, keySql, readable, ticked } from './ddl.js'

interface Syntax {
  quote(name: string): string
  /** The path of a row's file, and the function that gives what the first group of a pattern matches. */
  file: string
  extract(text: string, pattern: string): string
}

const extract = (text: string, pattern: string): string => `regexp_extract(${text}, '${pattern}', 1)`

const SYNTAX: Record<DdlDialect, Syntax> = {
  duckdb: { quote: identifier, file: '_file', extract },
  athena: { quote: identifier, file: '"$path"', extract },
  spark: { quote: ticked, file: '_metadata.file_name', extract },
  bigquery: { quote: ticked, file: '_FILE_NAME', extract: (text, pattern) => `REGEXP_EXTRACT(${text}, '${pattern}')` },
  snowflake: {
    quote: identifier,
    file: 'METADATA$FILENAME',
    extract: (text, pattern) => `REGEXP_SUBSTR(${text}, '${pattern}', 1, 1, 'e')`,
  },
}

/**
 * The statement that follows the table's own, if a key may have several versions. `scan` gives DuckDB's scan of the files
 * with a further option, since a view passes on no file's name.
 */
export function latestView(dialect: DdlDialect, table: DdlTable, scan: (option: string) => string): string {
  const { name, versioning, columns } = table
  if (!versioning) return ''
  const { quote, ...syntax } = SYNTAX[dialect]
  const known =
    dialect === 'duckdb' || dialect === 'bigquery'
      ? columns.map(each => each.name)
      : readable(dialect, table).known.map(([own]) => own)
  const [key, times] = [versioning.key.map(each => keySql(each, quote)), versioning.times.map(quote)]
  const named = (own: string): string => quote(dialect === 'bigquery' ? `my_dataset.${own}` : own)
  const from = dialect === 'duckdb' ? scan(`filename = '${syntax.file}'`) : named(name)
  const status = (pattern: string): string => `coalesce(${syntax.extract(syntax.file, `${pattern}[^/]*$`)}, '')`
  const order = [
    status('(_outdated)'),
    ...(times.length > 1 ? [`coalesce(${times.join(', ')})`, times[0]] : times).map(time => `${time} DESC NULLS LAST`),
    `nullif(${status('_purged-([0-9]+)')}, '') DESC NULLS FIRST`,
  ]
  return `
CREATE VIEW ${named(`${name}_latest`)} AS SELECT ${known.map(quote).join(', ')} FROM (
  SELECT *, row_number() OVER (PARTITION BY ${key.join(', ')} ORDER BY
    ${order.join(',\n    ')}) AS _version
  FROM ${from})
WHERE _version = 1 OR ${key.map(column => `${column} IS NULL`).join(' OR ')};`
}
