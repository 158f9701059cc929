// The COPY statement by which DuckDB writes a Parquet file.
import { MIB } from '../common/units.js'
import { type Footer, footerPairs } from '../parquet/footer.js'
import { ROW_GROUP_BYTES, ROW_GROUP_ROWS, ROW_GROUP_SLOT_BYTES, SLOT_BYTES, ZSTD_LEVEL } from '../parquet/sizes.js'
import { identifier, literal } from '../parquet/sql.js'
import { tableFormatType } from '../parquet/types.js'
import { type Compression, COMPRESSIONS, type Rows } from './files.js'

const CODECS: Record<Compression, string> = {
  zstd: `zstd, COMPRESSION_LEVEL ${ZSTD_LEVEL}`,
  snappy: 'snappy',
  gzip: 'gzip',
  none: 'uncompressed',
}

/** The compression that a codec of Parquet stands for, if it is one of ours. */
export const compressionOf = (codec: string = ''): Compression | undefined =>
  COMPRESSIONS.find(name => CODECS[name].startsWith(codec.toLowerCase() || '?'))

/** About how many columns of values a file has, counting each field of a struct. */
export const leavesOf = ({ columns }: Footer): number =>
  columns.reduce((sum, { type }) => sum + type.split(', ').length, 0)

/** `isOrdered` says whether the engine keeps the order of rows. `extra` has further options. */
export function copySql(
  rows: Rows & { compression: Compression },
  isOrdered: boolean,
  path: string,
  extra: string,
): string {
  const { select, footer, rowBytes = 1, groupBytes = ROW_GROUP_BYTES, count = Infinity } = rows
  const slotBytes = SLOT_BYTES * leavesOf(footer)
  const groupRows = rows.isOneGroup
    ? count + 1
    : Math.ceil(Math.min(ROW_GROUP_BYTES / rowBytes, ROW_GROUP_SLOT_BYTES / slotBytes, ROW_GROUP_ROWS))
  const options = [
    'FORMAT parquet',
    `COMPRESSION ${CODECS[rows.compression]}`,
    isOrdered ? `ROW_GROUP_SIZE ${groupRows}` : `ROW_GROUP_SIZE_BYTES ${groupBytes}`,
    // larger dictionaries and bloom filters cost much time and save little space
    `DICTIONARY_SIZE_LIMIT ${Math.ceil(Math.min(Math.max(Math.min(groupRows, count) / 8, 64), 4096))}`,
    `STRING_DICTIONARY_PAGE_SIZE_LIMIT ${Math.min(Math.ceil(ROW_GROUP_BYTES / leavesOf(footer)), MIB)}`,
    'WRITE_BLOOM_FILTER false',
    `KV_METADATA {${footerPairs(footer).map(([key, value]) => `${literal(key)}: encode(${literal(value)})`)}}`,
    extra,
  ]
  const casts = footer.columns
    .filter(({ type }) => footer.isPortable && tableFormatType(type) !== type)
    .map(({ name, type }) => `${identifier(name)}::${tableFormatType(type)} AS ${identifier(name)}`)
  const query = casts.length > 0 ? `SELECT * REPLACE (${casts.join(', ')}) FROM (${select})` : select
  return `COPY (${query}) TO ${literal(path)} (${options.join(', ')})`
}
