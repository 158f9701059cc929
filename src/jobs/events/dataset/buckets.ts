import { filesWithStamp, idKeysOf, idsPath } from '../../../table/event-ids.js'
import { stampOf } from '../../../table/names.js'
import type { Table } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
import { partitionOfBucket } from '../layout.js'

const PREFIX = 'bucket '

/** What a dataset knows of one event type's bucket. */
export interface BucketState {
  /** The stamps of the files that its events were written to. Those may have been merged since. */
  rolls: number[]
  /** The digest of its ids when it was last read to the end, and when that read began. */
  digest?: string
  checkedMs?: number
  /** Set if that read was limited to a time range. */
  partial?: boolean
  /** When it last gave a new event, after the dataset's first catch-up. */
  changedMs?: number
  /** The id of a ledger, if each of its rows is known to be a record of one of that ledger's logs. */
  ledger?: string
  /** The paths of the files that list the records of logs which its other rows have been taken for. */
  claims?: string[]
}

/**
 * The state of each bucket, by its origin key. Changes stay here until the roll that holds their events is committed,
 * since a bucket must never be recorded as read while some of its events are only spooled.
 */
export class Buckets {
  private readonly pending: Map<string, BucketState> = new Map()

  constructor(private readonly table: Table) {}

  get(key: string): BucketState | undefined {
    return this.pending.get(key) ?? this.table.position(PREFIX + key)
  }

  update(key: string, change: Partial<BucketState>): void {
    this.pending.set(key, { rolls: [], ...this.get(key), ...change })
  }

  /** The stamps of files that have been merged give way to that of the merged file, which keeps the list short. */
  addRoll(key: string, stampMs: number): void {
    const earlier = this.filesOf(key).flatMap(({ stamp, paths }) => (paths.length > 0 ? paths.map(stampOf) : stamp))
    this.update(key, { rolls: [...new Set([...earlier, stampMs])] })
  }

  /** The stamps of all committed rolls. */
  rolls(): Set<number> {
    return new Set([...this.table.positions<BucketState>(PREFIX).values()].flatMap(({ rolls }) => rolls))
  }

  /** The keys of the files that have a bucket's ids. A file of ids outlasts the rows that the user has removed. */
  idKeys(key: string): string[] {
    const { table } = this
    return this.filesOf(key).flatMap(({ stamp, paths }) =>
      paths.length === 0 && table.descriptor!.hasIdFiles
        ? table.keyOf(idsPath(stamp))
        : paths.flatMap(path => idKeysOf(table, path)),
    )
  }

  /** The paths of the files that have a bucket's rows. */
  paths(key: string): string[] {
    return this.filesOf(key).flatMap(({ paths }) => paths)
  }

  /** Makes the changes part of a transaction. */
  release(transaction: Transaction): void {
    for (const [key, state] of this.pending) transaction.setPosition(PREFIX + key, state)
    this.pending.clear()
  }

  private filesOf(key: string): { stamp: number; paths: string[] }[] {
    const { table } = this
    const rolls = this.get(key)?.rolls ?? []
    if (rolls.length === 0) return []
    const partition = partitionOfBucket(table.descriptor!, (JSON.parse(key) as string[])[2])
    return rolls.map(stamp => ({ stamp, paths: filesWithStamp(table, partition, stamp) }))
  }
}
