// The statements that make plain Parquet files a table in another engine.
import { identifier, shownScan } from '../../../parquet/sql.js'
import {
  bigquery,
  type DdlDialect,
  type DdlTable,
  inLines,
  readable,
  slashed,
  snowflake,
  sparkPath,
  ticked,
  uploadNote,
} from '../ddl.js'
import { latestView } from '../latest-view.js'

const globOf = ({ file, folder }: DdlTable): string => file ?? `${folder}/**/*.parquet`

function hive(dialect: 'athena' | 'spark', table: DdlTable): string {
  const { folder, file, partitions } = table
  const { known, comment } = readable(dialect, table)
  const [name, keys] = [ticked(table.name), partitions.map(key => `${ticked(key)} int`)]
  const columns = known.map(([column, type]) => `${ticked(column)} ${type}`)
  const repair = keys.length > 0 ? `\n-- again whenever there are new folders\nMSCK REPAIR TABLE ${name};` : ''
  const partitionedBy = (list: string[]): string => (list.length > 0 ? `\nPARTITIONED BY (${list.join(', ')})` : '')
  if (dialect === 'spark')
    return `${comment}CREATE TABLE ${name} ${inLines([...columns, ...keys])}\nUSING parquet${partitionedBy(partitions.map(ticked))}\nOPTIONS (path ${sparkPath(file ?? folder)});${repair}`
  const alone = file ? '-- Athena reads every file in the folder, so keep no other there.\n' : ''
  return `${comment}${alone}CREATE EXTERNAL TABLE ${name} ${inLines(columns)}${partitionedBy(keys)}\nSTORED AS PARQUET\nLOCATION ${slashed(`${folder}/`)};${repair}`
}

const STATEMENTS: Record<DdlDialect, (table: DdlTable) => string> = {
  duckdb: table =>
    `CREATE VIEW ${identifier(table.name)} AS SELECT * FROM ${shownScan(table.folder, globOf(table), table.mayLackColumns)};`,
  spark: table => hive('spark', table),
  athena: table => hive('athena', table),
  snowflake(table) {
    const glob = globOf(table).slice(table.folder.length + 1)
    const pattern = glob.replace('**/', '').replaceAll('.', '[.]').replaceAll('*', '.*')
    return snowflake(table, [`PATTERN = ${slashed(`.*${pattern}`)}`])
  },
  bigquery(table) {
    const isPartitioned = table.partitions.length > 0
    const options = [
      `format = 'PARQUET'`,
      `uris = [${slashed(globOf(table).replace('**/', ''))}]`,
      ...(isPartitioned ? [`hive_partition_uri_prefix = ${slashed(table.folder)}`] : []),
      'enable_list_inference = true',
    ]
    return bigquery(table.name, options, isPartitioned)
  },
}

export function plainDdl(dialect: DdlDialect, table: DdlTable): string {
  const scan = (option: string): string => shownScan(table.folder, globOf(table), table.mayLackColumns, option)
  return uploadNote(dialect, table) + STATEMENTS[dialect](table) + latestView(dialect, table, scan)
}
