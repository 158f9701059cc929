// The versions of a dataset's events that `--on-repeat` has not chosen. Only digests are kept, for `verify` to know them by.
import { randomUUID } from 'node:crypto'

import { IdSet } from '../common/id-set.js'
import { readParquet } from '../parquet/sql.js'
import { joinKey, STATE_FOLDER } from '../store/store.js'
import { IDS_ENDING } from '../table/event-ids.js'
import type { TableView } from '../table/table.js'
import type { Transaction } from '../table/transaction.js'
import type { EventSettings } from './events.js'

const FOLDER = joinKey(STATE_FOLDER, 'repeats')

/** What tells two versions of an event apart, given the words of `RecordDigests`. It is never 0. */
export const checksumIn = (words: Int32Array): number => words[2] || 1

/** Names the version with a checksum of the event that some words are of. */
export const versionOf = (words: Int32Array, checksum: number): string => `${words[0]} ${words[1]} ${checksum}`

const packed = (words: Int32Array): Int32Array => Int32Array.of(words[0], words[1], checksumIn(words), 0)

export async function addOtherVersions(transaction: Transaction, versions: Iterable<string>): Promise<void> {
  await transaction.table.runtime.withLines(versions, select =>
    transaction.addDocument(joinKey(FOLDER, randomUUID() + IDS_ENDING), { select, footer: { columns: [] } }),
  )
}

/** For a new rule: they are of the events before it, and could confirm a guess at a value that it removes. */
export function removeOtherVersions(transaction: Transaction): void {
  for (const [path] of transaction.table.documents()) if (path.startsWith(FOLDER)) transaction.removeDocument(path)
}

/** The versions that some datasets have recorded. All methods take the words of `RecordDigests`. */
export class OtherVersions {
  /** Set if the next run could take one of them, should that have come again. */
  mayReturn: boolean = false
  private readonly recorded: IdSet = new IdSet()
  private readonly held: IdSet = new IdSet()

  static async of(tables: TableView[]): Promise<OtherVersions> {
    const found = new OtherVersions()
    for (const table of tables.filter(({ settings }) => 'onRepeat' in settings)) {
      const { runtime } = table
      for (const { key } of await runtime.store.list(table.keyOf(FOLDER), 'shallow')) {
        found.mayReturn ||= (table.settings as Partial<EventSettings>).onRepeat !== 'first'
        const engine = await runtime.engine('single')
        const [versions] = await runtime.withFiles([key], paths => engine.columns(`FROM ${readParquet(paths)}`, 0))
        for (const version of versions) found.recorded.add(Int32Array.from(`${version} 0`.split(' '), Number))
      }
    }
    return found
  }

  /** Notes a row of the dataset. A version that was once replaced may have come again. */
  hold(words: Int32Array): void {
    if (this.has(words)) this.held.add(packed(words))
  }

  has(words: Int32Array): boolean {
    return this.recorded.size > 0 && this.recorded.has(packed(words)) && !this.held.has(packed(words))
  }
}
