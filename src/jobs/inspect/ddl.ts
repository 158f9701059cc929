// The statement that makes an output a table in another engine.
import { identifier, literal } from '../../parquet/sql.js'
import { decimalShape, type TypeTree, typeTree } from '../../parquet/types.js'

export const DIALECTS_OF_DDL = ['duckdb', 'athena', 'bigquery', 'snowflake', 'spark'] as const
export type DdlDialect = (typeof DIALECTS_OF_DDL)[number]

/** What a statement needs to know of an output. */
export interface Described {
  name: string
  /** Its folder, and the glob for its files. */
  folder: string
  glob: string
  isTable: boolean
  isDelta: boolean
  columns: { name: string; type: string }[]
  /** The keys of its folders, such as `year`. */
  partitionKeys: string[]
  /** Whether some files lack columns. */
  isUneven: boolean
}

/** Each type's name in Athena, Snowflake and Spark. A dash marks one that the engine cannot read. */
const NAMES = new Map(
  `BOOLEAN boolean BOOLEAN BOOLEAN,TINYINT tinyint TINYINT TINYINT,SMALLINT smallint SMALLINT SMALLINT,INTEGER int INTEGER INT,
  BIGINT bigint BIGINT BIGINT,UTINYINT smallint SMALLINT SMALLINT,USMALLINT int INTEGER INT,UINTEGER bigint BIGINT BIGINT,
  UBIGINT - NUMBER(20) DECIMAL(20),FLOAT float FLOAT FLOAT,DOUBLE double DOUBLE DOUBLE,VARCHAR string VARCHAR STRING,
  JSON string VARCHAR STRING,BLOB binary BINARY BINARY,UUID binary VARCHAR -,DATE date DATE DATE,TIME - TIME -,
  TIMESTAMP timestamp TIMESTAMP_NTZ TIMESTAMP_NTZ,TIMESTAMPTZ timestamp TIMESTAMP_LTZ TIMESTAMP`
    .split(/,\s*/)
    .map(row => row.split(' '))
    .map(([type, athena, snowflake, spark]) => [type, { athena, snowflake, spark }]),
)

const ticked = (name: string): string => `\`${name.replaceAll('`', '``')}\``
const slashed = (text: string): string => `'${text.replace(/[\\']/g, '\\$&')}'`
const inLines = (list: string[]): string => `(\n  ${list.join(',\n  ')}\n)`

function typeIn(dialect: 'athena' | 'snowflake' | 'spark', { type, element, fields }: TypeTree): string | undefined {
  if (decimalShape(type)) return type
  if (!element && !fields) return NAMES.get(type)?.[dialect].replace(/^-$/, '') || undefined
  if (dialect === 'snowflake') return element ? 'ARRAY' : 'OBJECT'
  const parts = (fields ?? [element!]).map(part => typeIn(dialect, part))
  if (parts.includes(undefined)) return undefined
  return element
    ? `ARRAY<${parts[0]}>`
    : `STRUCT<${fields!.map(({ name }, index) => `${ticked(name)}:${parts[index]}`).join(', ')}>`
}

/** The columns that an engine can read, and a comment on the others. */
function readable(
  dialect: Parameters<typeof typeIn>[0],
  { columns }: Described,
): { known: [string, string][]; comment: string } {
  const typed = columns.map(({ name, type }) => [name, typeIn(dialect, typeTree(type))] as [string, string | undefined])
  const others = typed.flatMap(([name, type]) => (type ? [] : JSON.stringify(name)))
  const comment =
    others.length > 0 ? `-- It cannot read the types of ${others.join(', ')}. Export those as VARCHAR.\n` : ''
  return { known: typed.filter((pair): pair is [string, string] => pair[1] !== undefined), comment }
}

function hive(dialect: 'athena' | 'spark', described: Described): string {
  const { name, folder, glob, isTable, partitionKeys } = described
  const { known, comment } = readable(dialect, described)
  const [table, keys] = [ticked(name), partitionKeys.map(key => `${ticked(key)} int`)]
  const columns = known.map(([column, type]) => `${ticked(column)} ${type}`)
  const repair = keys.length > 0 ? `\n-- again whenever there are new folders\nMSCK REPAIR TABLE ${table};` : ''
  if (dialect === 'spark') {
    const partitions = keys.length > 0 ? `\nPARTITIONED BY (${partitionKeys.map(ticked).join(', ')})` : ''
    const place = slashed((isTable ? folder : glob).replace(/^s3:/, 's3a:'))
    return `${comment}CREATE TABLE ${table} ${inLines([...columns, ...keys])}\nUSING parquet${partitions}\nOPTIONS (path ${place});${repair}`
  }
  const alone = isTable ? '' : '-- Athena reads every file in the folder, so keep no other there.\n'
  const partitions = keys.length > 0 ? `\nPARTITIONED BY (${keys.join(', ')})` : ''
  return `${comment}${alone}CREATE EXTERNAL TABLE ${table} ${inLines(columns)}${partitions}\nSTORED AS PARQUET\nLOCATION ${slashed(`${folder}/`)};${repair}`
}

function snowflake(described: Described): string {
  const { name, folder, glob } = described
  const { known, comment } = readable('snowflake', described)
  const stage = identifier(`${name}_stage`)
  const columns = known.map(
    ([column, type]) => `${identifier(column)} ${type} AS (value:${identifier(column)}::${type})`,
  )
  const pattern = glob
    .slice(folder.length + 1)
    .replace('**/', '')
    .replaceAll('.', '[.]')
    .replaceAll('*', '.*')
  return `${comment}-- Add the STORAGE_INTEGRATION that may read the bucket.
CREATE STAGE ${stage} URL = ${slashed(`${folder}/`)};
CREATE EXTERNAL TABLE ${identifier(name)} ${inLines(columns)}
LOCATION = @${stage}\nPATTERN = ${slashed(`.*${pattern}`)}\nFILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)\nAUTO_REFRESH = FALSE;`
}

function bigquery({ name, folder, glob, partitionKeys }: Described): string {
  const isPartitioned = partitionKeys.length > 0
  const options = [
    `format = 'PARQUET'`,
    `uris = [${slashed(glob.replace('**/', ''))}]`,
    ...(isPartitioned ? [`hive_partition_uri_prefix = ${slashed(folder)}`] : []),
    'enable_list_inference = true',
  ]
  return `-- Name your own dataset, and the connection that may read the bucket.
CREATE EXTERNAL TABLE ${ticked(`my_dataset.${name}`)}${isPartitioned ? '\nWITH PARTITION COLUMNS' : ''}
WITH CONNECTION ${ticked('my_connection')}\nOPTIONS ${inLines(options)};`
}

/** A Delta table's log has its columns and partitions. */
function delta(dialect: DdlDialect, described: Described): string {
  const { name, folder } = described
  const statements: Record<DdlDialect, () => string> = {
    duckdb: () => `CREATE VIEW ${identifier(name)} AS SELECT * FROM delta_scan(${literal(folder)});`,
    spark: () => `CREATE TABLE ${ticked(name)} USING delta LOCATION ${slashed(folder.replace(/^s3:/, 's3a:'))};`,
    athena: () =>
      `CREATE EXTERNAL TABLE ${ticked(name)} LOCATION ${slashed(`${folder}/`)} TBLPROPERTIES ('table_type' = 'DELTA');`,
    bigquery: () =>
      bigquery({ ...described, glob: folder, partitionKeys: [] })
        .replace(`'PARQUET'`, `'DELTA_LAKE'`)
        .replace(/,\s+enable_list.*/, ''),
    snowflake: () => snowflake(described).replace(/PATTERN = .*/, 'TABLE_FORMAT = DELTA\nREFRESH_ON_CREATE = FALSE'),
  }
  return statements[dialect]()
}

export function ddlFor(dialect: DdlDialect, described: Described): string {
  const { name, glob, isUneven } = described
  if (described.isDelta) return delta(dialect, described)
  if (dialect === 'duckdb')
    return `CREATE VIEW ${identifier(name)} AS SELECT * FROM read_parquet(${literal(glob)}${isUneven ? ', union_by_name = true' : ''});`
  const upload =
    dialect !== 'spark' && !glob.startsWith('s3://')
      ? '-- Copy the files to a bucket first, and put its URL in place of the path.\n'
      : ''
  return (
    upload +
    (dialect === 'snowflake'
      ? snowflake(described)
      : dialect === 'bigquery'
        ? bigquery(described)
        : hive(dialect, described))
  )
}
