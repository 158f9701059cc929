// Purges the listed rows in batches, and tries those again that other rows or sessions have kept.
import { codeOf } from '../../../common/errors.js'
import { ALL_TIME } from '../../../common/spans.js'
import { LOCK_NOT_AVAILABLE } from '../../../sources/postgres/advice.js'
import { AddressQueue } from '../../../sources/postgres/purge/addresses.js'
import { countRows, type ListedRows, listRows, oldestTransaction } from '../../../sources/postgres/purge/rows.js'
import { Batch, type Row } from './batch.js'
import type { Target } from './plan.js'
import { countOf, type Reason, type Stayed } from './result.js'
import type { PurgeRun } from './run.js'

/** A lock that was not granted, a row that another session has changed, a deadlock, and a row that one has referred to. */
const CONFLICTS = [LOCK_NOT_AVAILABLE, '40001', '40P01', '23503']
const FIRST_BATCH_ROWS = 500
/** A batch holds its locks for about this long. */
const BATCH_MS = 250
const TABLE_LOCK_PAUSE_MS = 200
/** A batch is halved after each conflict. This many in a row end its tries for a round. */
const MOST_CONFLICTS = 40
const MOST_IDLE_ROUNDS = 3
const ROUND_PAUSE_MS = 300

const RETRIED: Reason[] = ['locked', 'referenced', 'children']

/** The rows that are asked for, as of one moment. No others go, since a condition may mean others once some have gone. */
export interface Listing {
  byTarget: Map<Target, ListedRows>
  /** Any row that the moment did not have is from this transaction or a later one. */
  sinceXid: string
}

export async function listAsked({ session, plan }: PurgeRun, targets: Target[]): Promise<Listing> {
  return session.transaction({ writes: false }, async () => {
    const byTarget = new Map<Target, ListedRows>()
    for (const target of targets)
      byTarget.set(target, await listRows(session, target, plan.where, target.archive.times))
    return { byTarget, sinceXid: await oldestTransaction(session) }
  })
}

export class RowPurge {
  private readonly stayed: Stayed = {}
  /** The rows for the next round of the table at hand. */
  private retries: AddressQueue = new AddressQueue()
  private batchRows: number

  constructor(
    private readonly run: PurgeRun,
    private readonly listing: Listing,
  ) {
    this.batchRows = Math.min(FIRST_BATCH_ROWS, run.settings.batchSize)
  }

  /** Returns the counts of the rows that stay. */
  async purge(): Promise<Stayed> {
    const { run, stayed } = this
    for (let idleRounds = 0; ;) {
      const before = run.rows
      for (const [target, listed] of this.listing.byTarget) await this.purgeTable(target, listed)
      const hasDeleted = run.rows > before
      // a row that referred to one of this round may have gone later in it
      const mayTakeMore = stayed.locked ?? (hasDeleted && (stayed.referenced ?? stayed.children))
      if (!mayTakeMore || run.mustStop || (!hasDeleted && ++idleRounds === MOST_IDLE_ROUNDS)) break
      if (!hasDeleted) await run.pause(ROUND_PAUSE_MS * idleRounds)
      for (const reason of RETRIED) delete stayed[reason]
    }
    return run.settings.isDry ? stayed : this.withChanged()
  }

  /** Also counts the rows that meet the condition and were written after the listing. */
  private async withChanged(): Promise<Stayed> {
    const { session, plan } = this.run
    const { rows, recent } = await session.transaction({ writes: false }, () =>
      countRows(session, { ...plan.named, filters: [] }, plan.where, this.listing.sinceXid),
    )
    this.add('changed', Math.min(rows - countOf(this.stayed), recent))
    return rows === 0 ? {} : this.stayed
  }

  private add(reason: Reason, rows: number): void {
    if (rows > 0) this.stayed[reason] = (this.stayed[reason] ?? 0) + rows
  }

  private keep(reason: Reason, addresses: number[]): void {
    this.add(reason, addresses.length)
    if (RETRIED.includes(reason)) for (const address of addresses) this.retries.push(address)
  }

  private async purgeTable(target: Target, listed: ListedRows): Promise<void> {
    const { run } = this
    const { queue, span } = listed
    listed.queue = this.retries = new AddressQueue()
    if (queue.size > 0 && !run.mustStop) {
      await target.archive.copies.load(span)
      for (const { archive } of target.links.length > 0 ? run.cascaded : []) await archive.copies.load(ALL_TIME)
    }
    // where a table refers to itself, later rows mostly refer to earlier ones
    queue.sort(target.links.some(({ alwaysBlocks, key }) => !alwaysBlocks && key.onDelete !== 'CASCADE'))
    while (queue.size > 0 && (await run.mayGoOn())) {
      const startedMs = Date.now()
      await this.purgeRows(target, queue.take(this.batchRows))
      const speedUp = Math.min(BATCH_MS / (Date.now() - startedMs), 2)
      this.batchRows = Math.min(Math.ceil(this.batchRows * speedUp), run.settings.batchSize)
    }
    this.add('stopped', queue.size)
  }

  /** A batch that meets other sessions is tried without the rows that they have locked, and then in halves. */
  private async purgeRows(target: Target, all: number[]): Promise<void> {
    const { run } = this
    const waiting = [{ addresses: all, skipsLocked: false }]
    const deadlineMs = Date.now() + run.settings.access.timeoutMs
    for (let conflicts = 0; waiting.length > 0 && conflicts < MOST_CONFLICTS && !run.mustStop;) {
      const { addresses, skipsLocked } = waiting.pop()!
      const batch = new Batch(run, target, addresses, skipsLocked)
      try {
        const rows = await batch.commit()
        this.count(rows)
        if (skipsLocked) {
          const seen = new Set(rows.flatMap(({ address, isAsked }) => (isAsked ? address : [])))
          this.keep(
            'locked',
            addresses.filter(address => !seen.has(address)),
          )
        }
        conflicts = 0
      } catch (error) {
        if (!CONFLICTS.includes(codeOf(error) ?? '') || (!batch.hasStarted && Date.now() > deadlineMs)) throw error
        const half = addresses.length >> 1
        if (!batch.hasStarted) await run.pause(TABLE_LOCK_PAUSE_MS)
        else conflicts++
        if (!batch.hasStarted || !skipsLocked) waiting.push({ addresses, skipsLocked: skipsLocked || batch.hasStarted })
        else if (half === 0) this.keep('locked', addresses)
        else
          for (const part of [addresses.slice(half), addresses.slice(0, half)])
            waiting.push({ addresses: part, skipsLocked })
      }
    }
    for (const { addresses } of waiting) this.keep(run.mustStop ? 'stopped' : 'locked', addresses)
  }

  private count(rows: Row[]): void {
    const { run } = this
    const deleted = new Map<Target, number>()
    for (const { target, address, isAsked, reason } of rows) {
      if (reason && isAsked) this.keep(reason, [address])
      if (reason) continue
      deleted.set(target, (deleted.get(target) ?? 0) + 1)
      run.markDeleted(target, address)
    }
    for (const [target, count] of deleted) run.count(target, count)
  }
}
