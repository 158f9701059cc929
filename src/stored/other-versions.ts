// The versions of a dataset's events that `--on-repeat` has not chosen. Only digests are kept, for `verify` to know them by.
import { randomUUID } from 'node:crypto'

import { IdSet } from '../common/id-set.js'
import { readParquet } from '../parquet/sql.js'
import { joinKey, STATE_FOLDER } from '../store/store.js'
import { IDS_ENDING } from '../table/event-ids.js'
import type { TableView } from '../table/table.js'
import type { Transaction } from '../table/transaction.js'

const FOLDER = joinKey(STATE_FOLDER, 'repeats')

/** What tells two versions of an event apart, given the words of `RecordDigests`. It is never 0. */
export const checksumIn = (words: Int32Array): number => words[2] || 1

/** Names the version with a checksum of the event that some words are of. */
export const versionOf = (words: Int32Array, checksum: number): string => `${words[0]} ${words[1]} ${checksum}`

export async function addOtherVersions(transaction: Transaction, versions: Iterable<string>): Promise<void> {
  await transaction.table.runtime.withLines(versions, select =>
    transaction.addDocument(joinKey(FOLDER, randomUUID() + IDS_ENDING), { select, footer: { columns: [] } }),
  )
}

/** A test for the words of `RecordDigests`, if any of some datasets has such versions. */
export async function otherVersionsIn(tables: TableView[]): Promise<((words: Int32Array) => boolean) | undefined> {
  const all = new IdSet()
  for (const table of tables.filter(({ settings }) => 'onRepeat' in settings)) {
    const { runtime } = table
    for (const { key } of await runtime.store.list(table.keyOf(FOLDER), 'shallow')) {
      const engine = await runtime.engine('single')
      const [versions] = await runtime.withFiles([key], paths => engine.columns(`FROM ${readParquet(paths)}`, 0))
      for (const version of versions) all.add(Int32Array.from(`${version} 0`.split(' '), Number))
    }
  }
  return all.size > 0 ? words => all.has(Int32Array.of(words[0], words[1], checksumIn(words), 0)) : undefined
}
