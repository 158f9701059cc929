// Names and writes a Delta table's files.
import { randomBytes } from 'node:crypto'
import { statSync } from 'node:fs'
import { posix } from 'node:path'

import { checksumOf } from '../../../common/checksum.js'
import { OutageError } from '../../../common/errors.js'
import { readMetadata } from '../../../parquet/footer.js'
import type { FileSource, StagedRows } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import { LocalStore } from '../../../store/local.js'
import type { Content, Entry, Store } from '../../../store/store.js'
import { statisticsOf } from './statistics.js'

/** A stored name has a mark before its extension: the time of writing in base 36, and eight random hex digits. */
const MARK = /\.([\da-z]{9})[\da-f]{8}(?=\.parquet$)/
const disk = new LocalStore('/')

export const storedPath = (path: string): string =>
  path.replace(/(?=\.parquet$)/, `.${Date.now().toString(36).padStart(9, '0')}${randomBytes(4).toString('hex')}`)

/** The path that a stored file has in its table, and when it was written. Another engine's file has neither. */
export function parseStored(stored: string): { path: string; writtenMs: number } | undefined {
  const [, time] = MARK.exec(stored) ?? []
  return time ? { path: stored.replace(MARK, ''), writtenMs: Number.parseInt(time, 36) } : undefined
}

async function statsOf(store: Pick<Store, 'read' | 'locate'>, file: Entry): Promise<string> {
  const { metadata, facts } = await readMetadata(store, file)
  return statisticsOf(metadata, facts.footer?.columns ?? [])
}

/** Writes a file under its key, which takes one request for a small one. `folder` is where it lies on a disk until it is whole. */
export async function upload(
  runtime: Runtime,
  key: string,
  source: FileSource,
  folder: string,
  hasRows: boolean,
): Promise<StagedRows & { statistics?: string }> {
  const { store } = runtime
  const facts: { rows: number; crc32?: number; statistics?: string } = { rows: 'file' in source ? source.rows : 0 }
  const measure = async (path: string): Promise<void> => {
    facts.crc32 = checksumOf(path)
    if (hasRows) facts.statistics = await statsOf(disk, { key: path, bytes: statSync(path).size })
  }
  const streamed = 'write' in source && source.stream === 'long'
  let content: Content
  if ('file' in source) {
    await measure(source.file)
    content = { file: source.file, holdBytes: Infinity }
  } else {
    const write = async (path: string, written: () => number): Promise<void> => {
      facts.rows = await ('write' in source ? source.write(path, written) : runtime.copy(source, path))
      if (!streamed) await measure(path)
    }
    content = streamed ? { write, streamed } : { write, holdBytes: Infinity }
  }
  const staged = await store.stage(key, content, folder)
  if ((await store.publish([staged])).length > 0)
    throw new OutageError(`${store.locate(posix.dirname(key))} lost an upload before it was complete. Run again.`)
  if (streamed && hasRows && !runtime.isDry) facts.statistics = await statsOf(store, staged)
  return { ...staged, ...facts }
}
