// Names and writes the files of a table whose readers follow a log.
import { randomBytes } from 'node:crypto'
import { statSync } from 'node:fs'
import { posix } from 'node:path'

import type { FileMetaData } from 'hyparquet'

import { checksumOf } from '../../common/checksum.js'
import { DamageError, OutageError } from '../../common/errors.js'
import { sizeSoFar } from '../../common/temp-folder.js'
import { type Footer, readMetadata } from '../../parquet/footer.js'
import { copyOf, type FileSource, type StagedRows, type StoredCopy } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import { LocalStore } from '../../store/local.js'
import type { Entry, Staged, Store } from '../../store/store.js'

/** A stored name has a mark before its extension: the time of writing in base 36, and eight random hex digits. */
const MARK = /\.([\da-z]{9})[\da-f]{8}(?=\.parquet$)/
const disk = new LocalStore('/')

/** Readers take a table's path for a URL, in which % and # have a meaning. `safeName` encodes every =, so no two names meet. */
export const withoutEscapes = (path: string): string => path.replaceAll('%', '=').replaceAll('#', '=23')

export const storedPath = (path: string): string =>
  path.replace(/(?=\.parquet$)/, `.${Date.now().toString(36).padStart(9, '0')}${randomBytes(4).toString('hex')}`)

/** The path that a stored file has in its table, and when it was written. Another engine's file has neither. */
export function parseStored(stored: string): { path: string; writtenMs: number } | undefined {
  const [, time] = MARK.exec(stored) ?? []
  return time ? { path: stored.replace(MARK, ''), writtenMs: Number.parseInt(time, 36) } : undefined
}

/** What a format does with a file before its log can name that. */
export interface FileSteps {
  /** Changes the finished file on the local disk, so it cannot be streamed. */
  edit?(path: string): void
  statisticsOf?(metadata: FileMetaData, columns: Footer['columns']): string
}

/** Runs a task on a source that takes a stored file through this machine. */
async function withCheckedCopy<T>(
  runtime: Runtime,
  stored: StoredCopy,
  task: (source: FileSource) => Promise<T>,
): Promise<T> {
  return runtime.withFiles([stored.from], async ([local]) => {
    if (local && checksumOf(local) === stored.crc32) return task(copyOf(local, stored.rows))
    throw new DamageError(`${runtime.store.locate(stored.from)} is missing, or has changed since it was written.`)
  })
}

/** Writes a file under its key, which takes one request for a small one. `folder` is where it lies on a disk until it is whole. */
export async function upload(
  runtime: Runtime,
  key: string,
  source: FileSource,
  folder: string,
  { edit, statisticsOf }: FileSteps = {},
): Promise<StagedRows & { statistics?: string }> {
  const { store, isDry } = runtime
  if ('from' in source && edit)
    return withCheckedCopy(runtime, source, own => upload(runtime, key, own, folder, { edit, statisticsOf }))
  const facts: { rows: number; crc32?: number; statistics?: string } = { rows: 'rows' in source ? source.rows : 0 }
  const describe = async (from: Pick<Store, 'read' | 'locate'>, file: Entry): Promise<void> => {
    if (!statisticsOf) return
    const read = await readMetadata(from, file)
    facts.statistics = statisticsOf(read.metadata, read.facts.footer?.columns ?? [])
  }
  const finish = async (path: string): Promise<void> => {
    edit?.(path)
    facts.crc32 = checksumOf(path)
    await describe(disk, { key: path, bytes: statSync(path).size })
  }
  // a dry run keeps nothing of a stream, so it has nothing to edit
  const streamed = 'write' in source && source.stream === 'long' && (!edit || isDry)
  let staged: Staged
  if ('from' in source) {
    staged = await runtime.stage(key, source, folder)
  } else if ('file' in source) {
    await finish(source.file)
    staged = await store.stage(key, { file: source.file, holdBytes: Infinity }, folder)
  } else {
    const write = async (path: string, sent: () => number): Promise<void> => {
      const written = streamed ? sent : () => sizeSoFar(path)
      facts.rows = await ('write' in source ? source.write(path, written) : runtime.copy(source, path))
      if (!streamed) await finish(path)
    }
    staged = await store.stage(key, streamed ? { write, streamed } : { write, holdBytes: Infinity }, folder)
  }
  if ((await store.publish([staged])).length > 0)
    throw new OutageError(`${store.locate(posix.dirname(key))} lost an upload before it was complete. Run again.`)
  if ((streamed && !isDry) || 'from' in source) await describe(store, staged)
  return { ...staged, ...facts }
}
