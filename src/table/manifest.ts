// The file that tells a snapshot's readers what its folder holds. Its presence says that the export is complete.
import { writeFile } from 'node:fs/promises'

import { type FileSource, sumOfRows } from '../run/files.js'
import type { Column } from '../schema/column.js'
import { isPartName } from './names.js'
import type { Entries, TakenAt } from './state/entries.js'
import type { TableView } from './table.js'

export const MANIFEST = '_manifest.json'
const FORMAT = 1
const PRODUCER = 'export-parquet'

export interface Manifest extends TakenAt {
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
}

/** It is undefined if there is none, and `foreign` if it is damaged or not this release's. */
export async function readManifest(table: TableView): Promise<Manifest | 'foreign' | undefined> {
  const file = await table.runtime.store.read(table.keyOf(MANIFEST))
  if (!file) return undefined
  try {
    const manifest = JSON.parse(file.toString()) as Manifest & { producer: string; format: number }
    const files = manifest.files.filter(({ path }) => isPartName(path))
    return manifest.producer === PRODUCER && manifest.format <= FORMAT ? { ...manifest, files } : 'foreign'
  } catch {
    return 'foreign'
  }
}

/** The manifest for a table as a transaction leaves it, with the files at some paths. */
export function manifestFile({ format }: TableView, draft: Entries, paths: string[]): FileSource {
  const { schema, name, query, where } = draft.sourceTable!
  const files = paths.map(path => ({ path, rows: draft.file(path)!.rows, bytes: draft.file(path)!.bytes }))
  const manifest: Manifest = {
    schema: schema || undefined,
    table: name,
    query,
    where,
    hasChosenColumns: schema ? Boolean(draft.settings.hasChosenColumns) : undefined,
    rows: sumOfRows(files),
    // where readers follow a log, a list of files would only tempt them to pass it by
    files: format.hasLog ? [] : files,
    columns: draft.schema,
    ...draft.takenAt!,
  }
  const text = `${JSON.stringify({ producer: PRODUCER, format: FORMAT, ...manifest }, null, 2)}\n`
  return { write: path => writeFile(path, text).then(() => 0) }
}
