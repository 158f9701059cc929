// Tells which records without an id field a dataset holds already. Their ids are digests of their text.
import type { IdSet } from '../../../common/id-set.js'
import { LOG_SUFFIX } from '../../../schema/event-columns.js'
import { eventIdOf, type EventLine } from '../../../sources/json/event-line.js'
import type { LogRead } from '../../../sources/json/input/log-read.js'
import type { Buckets } from './buckets.js'
import { packDigestOf, packId, UUID_LENGTH } from './ids.js'

/** Equal records share the first three words of their ids. Their counts are kept under those, with one of these as the fourth. */
const enum Count {
  all,
  /** The rows that have not come from a log of the ledger, and that no record of one has been taken for in this run. */
  unclaimed,
}
const ALL_UNCLAIMED = Int32Array.of(0, 0, 0, -1)

const counted = (digest: Int32Array, count: Count): Int32Array => ((digest[3] = count), digest)

/** Adds a stored row to a bucket's set. `ledger` is the id of the one that this run reads logs with, if any. */
export function addStoredRow(ids: IdSet, id: string, ledger: string | undefined): void {
  const digest = packId(id.slice(0, UUID_LENGTH))
  ids.countHeld(counted(digest, Count.all), 1)
  if (ledger === undefined) return
  if (id.startsWith(`${LOG_SUFFIX}${ledger}.`, UUID_LENGTH)) return void ids.add(packId(id))
  ids.countHeld(counted(digest, Count.unclaimed), 1)
  ids.countHeld(ALL_UNCLAIMED, 1)
}

export class EqualRecords {
  constructor(
    private readonly buckets: Buckets,
    private readonly ledger: string | undefined,
    private readonly readAt: (line: number) => LogRead | undefined,
  ) {}

  /** Most records of a log are known to be new without a look at the rows. */
  needsIds({ line }: EventLine, key: string): boolean {
    const read = this.readAt(line)
    return !read || read.mayBeHeld || read.equals === 'all' || (read.equals === 'another' && !this.isFromLogs(key))
  }

  isNew(event: EventLine, key: string, ids: IdSet | undefined): boolean {
    const read = this.readAt(event.line)
    if (!read) {
      const isNew = this.isPastCount(event, ids!, true)
      if (isNew && this.buckets.get(key)?.ledger) this.buckets.update(key, { ledger: undefined })
      return isNew
    }
    if (!this.buckets.get(key)) this.buckets.update(key, { ledger: this.ledger })
    if (read.equals === 'all') {
      const isNew = this.isPastCount(event, ids!, false)
      read.counted(event.line, !isNew)
      return isNew
    }
    if (read.mayBeHeld && ids!.has(packId(eventIdOf(event)))) return false
    const mayClaim = read.equals === 'another' && (!this.isFromLogs(key) || (read.mayBeHeld && read.hasClaimed))
    return !(mayClaim && this.claim(event, key, ids!, read))
  }

  private isFromLogs(key: string): boolean {
    const state = this.buckets.get(key)
    return !state || state.ledger === this.ledger
  }

  /** Whether this run has had a record more often than the dataset. With `numbers` its id then gets that count added. */
  private isPastCount(event: EventLine, ids: IdSet, numbers: boolean): boolean {
    const digest = packDigestOf(event)
    const last = digest[3]
    const before = ids.countSeen(counted(digest, Count.all))
    if (before < ids.countHeld(digest, 0)) return false
    if (numbers && before > 0)
      event.source.bytes.write(((last + before) >>> 0).toString(16).padStart(8, '0'), event.idEnd - 9, 'latin1')
    return true
  }

  /** Takes a record for an equal row that has come in another way, if there is one left. */
  private claim(event: EventLine, key: string, ids: IdSet, read: LogRead): boolean {
    const digest = counted(packDigestOf(event), Count.unclaimed)
    if (ids.checksumOf(digest) === 0) return false
    ids.countHeld(digest, -1)
    read.claim()
    if (ids.countHeld(ALL_UNCLAIMED, -1) === 1) this.buckets.update(key, { ledger: this.ledger })
    return true
  }
}
