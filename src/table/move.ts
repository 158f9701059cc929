// The two halves of moving a table to another folder.
import { createReadStream, createWriteStream } from 'node:fs'
import { pipeline } from 'node:stream/promises'

import { checksumOf } from '../common/checksum.js'
import { mapSettled } from '../common/tasks.js'
import { droppedPartitionPaths } from './dropped-partitions.js'
import { erasurePaths } from './erasures.js'
import { Key } from './state/entries.js'
import type { Table } from './table.js'
import type { Transaction } from './transaction.js'

/** Makes a transaction's table a copy of another, with its state, files, erasures and dropped partitions. */
export async function copyInto(transaction: Transaction, other: Table): Promise<void> {
  transaction.clear()
  for (const [key, value] of other.entries(''))
    if (key !== Key.retention && !key.startsWith(Key.file) && !key.startsWith(Key.document)) transaction.set(key, value)
  const { store } = other.runtime
  for (const path of await droppedPartitionPaths(other))
    await store.put(transaction.table.keyOf(path), (await store.read(other.keyOf(path)))!)
  const documents = (await erasurePaths(other)).map(path => [path, undefined] as const)
  const own = new Set(await erasurePaths(transaction.table))
  for (const [path] of documents) if (own.has(path)) transaction.removeDocument(path)
  await mapSettled([...other.files(), ...documents], 8, ([path, file]) =>
    other.runtime.withFiles([other.keyOf(path)], async ([local]) => {
      const write = (to: string): Promise<number> =>
        pipeline(createReadStream(local), createWriteStream(to)).then(() => file?.rows ?? 0)
      const source = { write, stream: 'long' } as const
      if (!file) return local && transaction.addDocument(path, source)
      if (!local && !other.allowsRemovedFiles) throw other.damage({ path, bytes: 0 })
      const staged = local ? await transaction.add(path, source) : undefined
      // a damaged or missing file keeps its size and checksum, and so is still known as such
      const isIntact = staged && file.crc32 === checksumOf(local)
      transaction.set(Key.file + path, {
        ...file,
        ...(isIntact && { bytes: staged.bytes, crc32: staged.crc32 }),
        stored: staged?.stored,
      })
    }),
  )
}

/** Removes what `copyInto` has copied. Its rules and erasures stay, for a table that takes its name. */
export function empty(transaction: Transaction): void {
  const { redactions, redacted } = transaction.settings
  transaction.clear()
  if (redactions) transaction.setSettings({ redactions, redacted: redacted?.map(each => ({ ...each, number: 0 })) })
}
