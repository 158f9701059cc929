import type { Table, TableView } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'

const PREFIX = 'bucket '

/** What a dataset knows of one event type's bucket. */
export interface BucketState {
  /** The time stamps of the rolls that hold its events. */
  rolls: number[]
  /** The digest of its ids when it was last read to the end, and when that read began. */
  digest?: string
  checkedMs?: number
  /** Set if that read was limited to a time range. */
  partial?: boolean
  /** When it last gave a new event, after the dataset's first catch-up. */
  changedMs?: number
}

/** The committed state of each bucket, by its origin key. */
export const bucketsOf = (table: TableView): Map<string, BucketState> => table.positions(PREFIX)

/**
 * The state of each bucket. Changes stay here until the roll that holds their events is committed,
 * since a bucket must never be recorded as read while some of its events are only spooled.
 */
export class Ledger {
  private readonly pending: Map<string, BucketState> = new Map()

  constructor(private readonly table: Table) {}

  get(key: string): BucketState | undefined {
    return this.pending.get(key) ?? this.table.position(PREFIX + key)
  }

  update(key: string, change: Partial<BucketState>): void {
    this.pending.set(key, { rolls: [], ...this.get(key), ...change })
  }

  addRoll(key: string, stampMs: number): void {
    this.update(key, { rolls: [...new Set([...(this.get(key)?.rolls ?? []), stampMs])] })
  }

  /** The time stamps of all rolls. */
  rolls(): Set<number> {
    const stamps = new Set<number>()
    for (const { rolls } of new Map([...bucketsOf(this.table), ...this.pending]).values())
      for (const stamp of rolls) stamps.add(stamp)
    return stamps
  }

  /** Takes over the changes of another, whose table has been opened again. Its rolls may have been merged meanwhile. */
  takeOver(other: Ledger): void {
    for (const [key, state] of other.pending) this.update(key, { ...state, rolls: this.get(key)?.rolls ?? [] })
  }

  /** Makes the changes part of a transaction. */
  release(transaction: Transaction): void {
    for (const [key, state] of this.pending) transaction.setPosition(PREFIX + key, state)
    this.pending.clear()
  }
}
