// Tells which records without an id field a dataset holds already. Their ids are digests of their text.
import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import type { IdSet } from '../../../common/id-set.js'
import { LOG_SUFFIX } from '../../../schema/event-columns.js'
import { eventIdOf, type EventLine } from '../../../sources/json/event-line.js'
import type { LogRead } from '../../../sources/json/input/log-read.js'
import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import { IDS_ENDING, type IdTaker } from '../../../table/event-ids.js'
import type { Transaction } from '../../../table/transaction.js'
import type { Buckets } from './buckets.js'
import { packDigestOf, packId, UUID_LENGTH } from './ids.js'

/**
 * A file's record may equal a row that came another way, such as on standard input. The record is then skipped, and its id is
 * stored as a claim, so that one row excuses only one record.
 */
const CLAIMS = joinKey(STATE_FOLDER, 'claims')
const PENDING_CLAIMS = 200_000

/** Equal records share the first three words of their ids. Their counts are kept under those, with one of these as the fourth. */
const enum Count {
  all,
  /** The rows that have not come from a log of the ledger, and that no record has claimed. */
  unclaimed,
}
const ALL_UNCLAIMED = Int32Array.of(0, 0, 0, -1)

const counted = (digest: Int32Array, count: Count): Int32Array => ((digest[3] = count), digest)

/** Changes how many rows with a digest are unclaimed, and returns how many the bucket has then. */
function countUnclaimed(ids: IdSet, digest: Int32Array, more: number): number {
  const before = ids.countHeld(counted(digest, Count.unclaimed), more)
  // a claim outlasts a row that has been erased or removed
  const change = Math.max(before + more, 0) - Math.max(before, 0)
  return ids.countHeld(ALL_UNCLAIMED, change) + change
}

/** What adds the rows or claims of a file to a bucket's set. `ledger` is the id of the one that this run reads logs with, if any. */
export function countingTaker(ids: IdSet, key: string, ledger: string | undefined): IdTaker {
  const isClaim = posix.dirname(key).endsWith(CLAIMS)
  return id => {
    const digest = packId(id.slice(0, UUID_LENGTH))
    if (!isClaim) ids.countHeld(counted(digest, Count.all), 1)
    if (ledger === undefined) return
    const isOfLog = id.startsWith(`${LOG_SUFFIX}${ledger}.`, UUID_LENGTH)
    if (isClaim || !isOfLog) countUnclaimed(ids, digest, isClaim ? -1 : 1)
    if (isOfLog) ids.add(packId(id))
  }
}

const claimsOf = (ledger: string | undefined): string => `${CLAIMS}/${ledger}-`

/** Removes the claims of all ledgers, or of all but one. */
export function removeClaims(transaction: Transaction, except?: string): void {
  for (const [path] of transaction.table.documents())
    if (path.startsWith(CLAIMS) && !path.startsWith(claimsOf(except))) transaction.removeDocument(path)
}

export class EqualRecords {
  /** Those since the last commit, each after its bucket's key. */
  private readonly claims: [key: string, id: string][] = []

  constructor(
    private readonly buckets: Buckets,
    private readonly ledger: string | undefined,
    private readonly readAt: (line: number) => LogRead | undefined,
  ) {}

  get holdsMuch(): boolean {
    return this.claims.length >= PENDING_CLAIMS
  }

  /** The paths of the files with a bucket's claims. */
  claimPaths(key: string): string[] {
    return this.buckets.get(key)?.claims?.filter(path => path.startsWith(claimsOf(this.ledger))) ?? []
  }

  /** Stores the claims. Call it before the buckets are released. */
  async addTo(transaction: Transaction): Promise<void> {
    if (this.ledger !== undefined) removeClaims(transaction, this.ledger)
    const [claims, path] = [this.claims.splice(0), claimsOf(this.ledger) + randomUUID() + IDS_ENDING]
    if (claims.length === 0) return
    const lines = claims.map(([key, id]) => `${Buffer.from(key).toString('hex')} ${id}`)
    await transaction.table.runtime.withLines(lines, from => {
      const select = `SELECT decode(unhex(split_part(line, ' ', 1))) AS origin, split_part(line, ' ', 2) AS id FROM (${from})`
      return transaction.addDocument(path, { select, footer: { columns: [] } })
    })
    for (const key of new Set(claims.map(([each]) => each)))
      this.buckets.update(key, { claims: [...this.claimPaths(key), path] })
  }

  /** Most records of a log are known to be new without a look at the rows. */
  needsIds({ line }: EventLine, key: string): boolean {
    const read = this.readAt(line)
    return !read || read.mayBeHeld || read.equals === 'all' || (read.equals === 'another' && !this.isFromLogs(key))
  }

  isNew(event: EventLine, key: string, ids: IdSet | undefined): boolean {
    const read = this.readAt(event.line)
    if (!read) return this.isPastCount(event, key, ids!)
    if (!this.buckets.get(key)) this.buckets.update(key, { ledger: this.ledger })
    if (read.equals === 'all') {
      const isHeld = this.isHeldAsOften(event, key, ids!)
      read.counted(event.line, isHeld)
      return !isHeld
    }
    if (read.mayBeHeld && ids!.has(packId(eventIdOf(event)))) return false
    const mayClaim = read.equals === 'another' && (!this.isFromLogs(key) || (read.mayBeHeld && read.hasClaimed))
    return !(mayClaim && this.claim(event, key, ids!))
  }

  private isFromLogs(key: string): boolean {
    const state = this.buckets.get(key)
    return !state || state.ledger === this.ledger
  }

  /** For a record of no log: whether this run has had it more often than the dataset. Its id then gets that count added. */
  private isPastCount(event: EventLine, key: string, ids: IdSet): boolean {
    const digest = packDigestOf(event)
    const last = digest[3]
    const before = ids.countSeen(counted(digest, Count.all))
    if (before < ids.checksumOf(digest)) return false
    if (before > 0)
      event.source.bytes.write(((last + before) >>> 0).toString(16).padStart(8, '0'), event.idEnd - 9, 'latin1')
    if (this.buckets.get(key)?.ledger) this.buckets.update(key, { ledger: undefined })
    return true
  }

  /** For a record of a file that has changed: whether the dataset has it as often. The rows of logs count first. */
  private isHeldAsOften(event: EventLine, key: string, ids: IdSet): boolean {
    const digest = counted(packDigestOf(event), Count.all)
    const left = ids.checksumOf(digest) - ids.countSeen(digest)
    if (left > 0 && left <= ids.checksumOf(counted(digest, Count.unclaimed))) this.claim(event, key, ids)
    return left > 0
  }

  /** Takes a record for an equal row that has come in another way, if there is one left. */
  private claim(event: EventLine, key: string, ids: IdSet): boolean {
    const digest = counted(packDigestOf(event), Count.unclaimed)
    if (ids.checksumOf(digest) <= 0) return false
    if (countUnclaimed(ids, digest, -1) === 0) this.buckets.update(key, { ledger: this.ledger })
    this.claims.push([key, eventIdOf(event)])
    ids.add(packId(eventIdOf(event)))
    return true
  }
}
