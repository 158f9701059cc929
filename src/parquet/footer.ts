import { ExportError, messageOf } from '../common/errors.js'
import type { Entry, Store } from '../store/store.js'

export const FOOTER_KEY = 'export-parquet'
const FORMAT = 2

/** What the product records in each file. The layers above add their own fields. */
export interface Footer {
  columns: { name: string; type: string }[]
}

/** What the end of a stored file says. */
export interface FileFacts {
  rows: number
  /** Undefined in another tool's file. */
  footer?: Footer & { format: number }
  /** Whether the Parquet schema marks any column as REQUIRED. */
  hasRequired: boolean
}

export function footerText(footer: Footer): string {
  return JSON.stringify({ ...footer, format: FORMAT })
}

export async function readFacts(store: Store, file: Entry): Promise<FileFacts> {
  const { parquetMetadataAsync } = await import('hyparquet/src/metadata.js')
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
  const footer = text ? (JSON.parse(text) as FileFacts['footer']) : undefined
  if (footer && footer.format > FORMAT)
    throw new ExportError(`${store.locate(file.key)} was written by a later release. Upgrade export-parquet.`)
  const hasRequired = metadata.schema.slice(1).some(element => element.repetition_type === 'REQUIRED')
  return { rows: Number(metadata.num_rows), footer, hasRequired }
}
