import { writeFile } from 'node:fs/promises'

import { explain, ExportError } from '../../common/errors.js'
import type { FooterColumn } from '../../parquet/footer.js'
import type { Output } from '../../parquet/output.js'
import type { Journal } from '../../table/journal.js'
import { joinKey, type Staged, type Store } from '../../store/store.js'

const NAME = '_manifest.json'
const FORMAT = 1
const PRODUCER = 'export-parquet'
const PART = /^part-\d{8}T\d{9}Z-\d{5,}\.parquet$/

/** What a table's folder holds. Its presence says that the export is complete. */
export interface Manifest {
  schema: string
  table: string
  where?: string
  rows: number
  files: { path: string; rows: number; bytes: number }[]
  columns: (FooterColumn & { sourceType: string })[]
  snapshot: { id: string; transactions: string; takenAt: string }
  walPosition: string | null
}

export function partName(startedMs: number, index: number): string {
  return `part-${new Date(startedMs).toISOString().replace(/[-:.]/g, '')}-${String(index).padStart(5, '0')}.parquet`
}

/** Whether a key is one that a snapshot writes in a folder. */
export function isSnapshotKey(folder: string, key: string): boolean {
  const name = key.slice(key.lastIndexOf('/') + 1)
  return key === joinKey(folder, name) && (name === NAME || PART.test(name))
}

/** The keys of the finished export in a folder, or undefined if there is none. */
export async function finishedParts(store: Store, folder: string): Promise<string[] | undefined> {
  const key = joinKey(folder, NAME)
  const file = await store.read(key)
  if (!file) return undefined
  try {
    const { producer, format, files } = JSON.parse(file.toString()) as Manifest & { producer: string; format: number }
    if (producer === PRODUCER && format <= FORMAT)
      return files.filter(({ path }) => PART.test(path)).map(({ path }) => joinKey(folder, path))
  } catch {
    // refused below
  }
  throw new ExportError(
    `${store.locate(key)} is damaged, or is not one that this release wrote. Move that folder away, or choose another output.`,
  )
}

export async function stageManifest(output: Output, journal: Journal, manifest: Manifest): Promise<Staged> {
  const file = output.temp.path()
  await writeFile(file, `${JSON.stringify({ producer: PRODUCER, format: FORMAT, ...manifest }, null, 2)}\n`).catch(
    error => {
      throw explain(error, 'Cannot write in the temporary folder')
    },
  )
  return output.stageLocal(joinKey(journal.folder, NAME), { file, rows: 0 }, journal.stateFolder)
}
