import { ExportError, messageOf } from '../common/errors.js'
import type { Entry, Store } from '../store/store.js'

export const FOOTER_KEY = 'export-parquet'
export const FOOTER_FORMAT = 1

/** A column as a file's footer records it. */
export interface FooterColumn {
  name: string
  /** The DuckDB type. */
  type: string
  /** The name in the source, where that differs. */
  source?: string
}

/** What the product records in each file. With it, a folder's state can be rebuilt from the files alone. */
export interface Footer<Column extends FooterColumn = FooterColumn> {
  columns: Column[]
}

/** The product's footer in a stored file, with the file's size in rows. Undefined for another tool's file. */
export async function readFooter<F extends Footer>(
  store: Store,
  file: Entry,
): Promise<{ footer: F; rowBytes: number } | undefined> {
  const { parquetMetadataAsync } = await import('hyparquet')
  const slice = async (start: number, end: number = file.bytes): Promise<ArrayBuffer> =>
    new Uint8Array((await store.read(file.key, { start, end })) ?? []).buffer
  const metadata = await parquetMetadataAsync({ byteLength: file.bytes, slice }, { initialFetchSize: 1 << 16 }).catch(
    error => {
      if (error instanceof ExportError) throw error
      throw new ExportError(
        `${store.locate(file.key)} is not a whole Parquet file (${messageOf(error)}). Restore it or move it away.`,
      )
    },
  )
  const text = metadata.key_value_metadata?.find(({ key }) => key === FOOTER_KEY)?.value
  if (!text) return undefined
  const { format, ...footer } = JSON.parse(text) as F & { format: number }
  if (format > FOOTER_FORMAT)
    throw new ExportError(`${store.locate(file.key)} was written by a later release. Upgrade export-parquet.`)
  const rowBytes = metadata.row_groups.reduce(
    (most, group) => Math.max(most, Number(group.total_byte_size) / Number(group.num_rows)),
    1,
  )
  return { footer: footer as unknown as F, rowBytes }
}
