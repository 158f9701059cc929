import { writeFile } from 'node:fs/promises'

import { explain, ExportError } from '../../../common/errors.js'
import type { Column } from '../../../schema/column.js'
import { joinKey, type Store } from '../../../store/store.js'
import type { TableLayout } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'

export const MANIFEST = '_manifest.json'
const FORMAT = 1
const PRODUCER = 'export-parquet'
const PART = /^part-\d{8}T\d{9}Z-\d{5,}\.parquet$/

export const SNAPSHOT_PATHS: TableLayout = { isData: path => PART.test(path), isDocument: path => path === MANIFEST }

/** What a table's folder holds, for readers. Its presence says that the export is complete. */
export interface Manifest {
  /** A query has its name as `table`, its text as `query`, and no schema. */
  schema?: string
  table: string
  query?: string
  where?: string
  /** Whether `--columns` chose its columns. Release 1.1.0 did not record that. */
  hasChosenColumns?: boolean
  rows: number
  files: { path: string; rows: number; bytes: number }[]
  columns: Column[]
  snapshot: { id: string; transactions: string; takenAt: string }
  walPosition: string | null
}

export function partName(startedMs: number, index: number): string {
  return `part-${new Date(startedMs).toISOString().replace(/[-:.]/g, '')}-${String(index).padStart(5, '0')}.parquet`
}

/** The manifest in a folder. It is undefined if there is none, and `foreign` if it is damaged or not this release's. */
export async function readManifest(store: Store, folder: string): Promise<Manifest | 'foreign' | undefined> {
  const file = await store.read(joinKey(folder, MANIFEST))
  if (!file) return undefined
  try {
    const manifest = JSON.parse(file.toString()) as Manifest & { producer: string; format: number }
    const files = manifest.files.filter(({ path }) => PART.test(path))
    return manifest.producer === PRODUCER && manifest.format <= FORMAT ? { ...manifest, files } : 'foreign'
  } catch {
    return 'foreign'
  }
}

export function foreignManifest(place: string): ExportError {
  return new ExportError(
    `${place} is damaged, or is not one that this release wrote. Move that folder away, or choose another output.`,
  )
}

export async function addManifest(transaction: Transaction, manifest: Manifest): Promise<void> {
  const file = transaction.table.runtime.temp.path()
  // the log has a Delta table's files
  const files = transaction.table.format === 'delta' ? [] : manifest.files
  await writeFile(
    file,
    `${JSON.stringify({ producer: PRODUCER, format: FORMAT, ...manifest, files }, null, 2)}\n`,
  ).catch(error => {
    throw explain(error, 'Cannot write in the temporary folder')
  })
  await transaction.addDocument(MANIFEST, { file, rows: 0 })
}
