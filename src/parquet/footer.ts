import type { FileMetaData } from 'hyparquet'

import { DamageError, ExportError, messageOf, shortened } from '../common/errors.js'
import { DAY_MS, MIB } from '../common/units.js'
import type { Entry, Store } from '../store/store.js'
import { UNSEALED } from './seal.js'
import { tableFormatType } from './types.js'

const FOOTER_KEY = 'export-parquet'
const FORMAT = 3
const USUAL_FOOTER_BYTES = 1 << 16

/** What the product records in each file. The layers above add their own fields. */
export interface Footer {
  columns: { name: string; type: string }[]
  /** Set in a file that is sealed with its own checksum. */
  crc32?: string
  /** Set if the file holds the types that table formats lack in the form that `tableFormatType` gives. */
  isPortable?: boolean
}

/** What the end of a stored file says. */
export interface FileFacts {
  rows: number
  /** Undefined in another tool's file. */
  footer?: Footer & { format: number }
  footerText?: string
  /** Whether the Parquet schema marks any column as REQUIRED. */
  hasRequired: boolean
  /** The size of its data before compression. */
  plainBytes: number
  /** The number of each row group's first row. */
  groupStarts: number[]
  /** The codec of its first column. */
  codec?: string
  /** The name and the field id of each column, and of each part of a nested one. */
  fields: { name: string; id?: number; isColumn: boolean }[]
}

/** The integers that a double cannot hold, with their nullable types in pandas. It reads them as doubles unless told. */
const PANDAS_TYPES: Record<string, string | undefined> = { BIGINT: 'Int64', UBIGINT: 'UInt64' }

/** A file's key-value metadata. Our own key is the last, where `seal` looks for it. */
export function footerPairs(footer: Footer): [key: string, value: string][] {
  const columns = footer.columns.flatMap(({ name, type }) => {
    const dtype = PANDAS_TYPES[footer.isPortable ? tableFormatType(type) : type]
    return dtype ? { name, pandas_type: dtype.toLowerCase(), numpy_type: dtype } : []
  })
  const own: [string, string] = [FOOTER_KEY, footerText(footer)]
  return columns.length > 0 ? [['pandas', JSON.stringify({ index_columns: [], columns })], own] : [own]
}

function footerText({ crc32, ...footer }: Footer): string {
  return JSON.stringify({ ...footer, format: FORMAT, crc32: crc32 && UNSEALED })
}

/** The end of a file, from its footer on. */
async function readEnd(store: Pick<Store, 'read'>, { key, bytes }: Entry): Promise<Buffer> {
  const last = async (count: number): Promise<Buffer> =>
    (await store.read(key, { start: Math.max(bytes - count, 0), end: bytes })) ?? Buffer.alloc(0)
  const end = await last(USUAL_FOOTER_BYTES)
  const length = end.length < 8 ? Infinity : end.readUInt32LE(end.length - 8) + 8
  if (length > bytes || end.toString('latin1', end.length - 4) !== 'PAR1')
    throw new Error('it does not end in a footer')
  return length > end.length ? last(length) : end.subarray(-length)
}

/** Parquet's own footer of a stored file, and what it says. With `isBrief`, its row groups may lack all columns but one. */
export async function readMetadata(
  store: Pick<Store, 'read' | 'locate'>,
  file: Entry,
  isBrief: boolean = false,
): Promise<{ facts: FileFacts; metadata: FileMetaData }> {
  const { parquetMetadata, parquetSchema } = await import('hyparquet/src/metadata.js')
  let metadata, footer, text
  try {
    const parsers = {
      timestampFromMicroseconds: BigInt,
      dateFromDays: (days: number) => BigInt(days) * BigInt(DAY_MS * 1000),
      stringFromBytes: (bytes: Uint8Array) => Buffer.from(bytes).toString(),
    }
    const end = await readEnd(store, file)
    const needed = isBrief && end.length > MIB ? (await import('./thrift.js')).withFirstChunks(end) : end
    metadata = parquetMetadata(new Uint8Array(needed).buffer, { parsers } as never)
    text = metadata.key_value_metadata?.find(({ key }) => key === FOOTER_KEY)?.value
    footer = text ? (JSON.parse(text) as FileFacts['footer']) : undefined
  } catch (error) {
    if (error instanceof ExportError) throw error
    throw new DamageError(
      `${store.locate(file.key)} is not a whole Parquet file (${shortened(messageOf(error))}). Restore it or, in a plain folder, move it away.`,
    )
  }
  if (footer && footer.format > FORMAT)
    throw new ExportError(`${store.locate(file.key)} was written by a later release. Upgrade export-parquet.`)
  const { schema, row_groups: groups } = metadata
  const columns = new Set(parquetSchema(metadata).children.map(({ element }) => element))
  let rows = 0
  const facts: FileFacts = {
    footer,
    footerText: text,
    rows: Number(metadata.num_rows),
    hasRequired: schema.slice(1).some(element => element.repetition_type === 'REQUIRED'),
    plainBytes: groups.reduce((sum, group) => sum + Number(group.total_byte_size), 0),
    groupStarts: groups.map(({ num_rows: count }) => (rows += Number(count)) - Number(count)),
    codec: groups[0]?.columns[0]?.meta_data?.codec,
    fields: schema
      .slice(1)
      .filter(element => element.repetition_type !== 'REPEATED')
      .map(element => ({ name: element.name, id: element.field_id, isColumn: columns.has(element) })),
  }
  return { facts, metadata }
}

export async function readFacts(store: Store, file: Entry): Promise<FileFacts> {
  return (await readMetadata(store, file, true)).facts
}
