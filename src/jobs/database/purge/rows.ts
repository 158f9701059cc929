// Purges rows in batches, and goes over the table again while that can take more.
import { codeOf } from '../../../common/errors.js'
import { ALL_TIME } from '../../../common/spans.js'
import { LOCK_NOT_AVAILABLE } from '../../../sources/postgres/advice.js'
import { countRows, listRows } from '../../../sources/postgres/purge/rows.js'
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

export class RowPurge {
  private stayed: Stayed = {}
  private batchRows: number
  private hasDeletedInRound: boolean = false

  constructor(
    private readonly run: PurgeRun,
    private readonly targets: Target[],
  ) {
    this.batchRows = Math.min(FIRST_BATCH_ROWS, run.settings.batchSize)
  }

  /** Returns the counts of the rows that stay. */
  async purge(): Promise<Stayed> {
    const { run } = this
    const { session, plan, settings } = run
    for (let idleRounds = 0; ;) {
      this.stayed = {}
      this.hasDeletedInRound = false
      for (const target of this.targets) await this.purgeTable(target)
      const { stayed, hasDeletedInRound: hasDeleted } = this
      if (!hasDeleted) idleRounds++
      // a row that referred to one of this round may have gone later in it
      const mayTakeMore = Boolean(stayed.locked ?? (hasDeleted && (stayed.referenced ?? stayed.children)))
      if (settings.isDry && (!mayTakeMore || run.mustStop)) return stayed
      if (settings.isDry) continue
      const all = { ...plan.named, filters: [] }
      const left = await session.transaction({ writes: false }, () => countRows(session, all, plan.where))
      if (left === 0) return {}
      const unseen = left - countOf(stayed)
      if (run.mustStop || idleRounds === MOST_IDLE_ROUNDS || (unseen <= 0 && !mayTakeMore)) {
        this.add('changed', unseen)
        return stayed
      }
      if (!hasDeleted) await run.pause(ROUND_PAUSE_MS * idleRounds)
    }
  }

  private add(reason: Reason, rows: number): void {
    if (rows > 0) this.stayed[reason] = (this.stayed[reason] ?? 0) + rows
  }

  private async purgeTable(target: Target): Promise<void> {
    const { run } = this
    const { session, plan } = run
    const { queue, span } = await session.transaction({ writes: false }, () =>
      listRows(session, target, plan.where, target.archive.times),
    )
    if (queue.size > 0 && !run.mustStop) {
      await target.archive.copies.load(span)
      for (const { archive } of target.links.length > 0 ? run.cascaded : []) await archive.copies.load(ALL_TIME)
    }
    // where a table refers to itself, later rows mostly refer to earlier ones
    queue.sort(target.links.some(({ isOneEnough, key }) => !isOneEnough && key.onDelete !== 'CASCADE'))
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
        const asked = this.count(await batch.commit())
        if (skipsLocked) this.add('locked', addresses.length - asked)
        conflicts = 0
      } catch (error) {
        if (!CONFLICTS.includes(codeOf(error) ?? '') || (!batch.hasStarted && Date.now() > deadlineMs)) throw error
        const half = addresses.length >> 1
        if (!batch.hasStarted) await run.pause(TABLE_LOCK_PAUSE_MS)
        else conflicts++
        if (!batch.hasStarted || !skipsLocked) waiting.push({ addresses, skipsLocked: skipsLocked || batch.hasStarted })
        else if (half === 0) this.add('locked', 1)
        else
          waiting.push(
            { addresses: addresses.slice(half), skipsLocked },
            { addresses: addresses.slice(0, half), skipsLocked },
          )
      }
    }
    for (const { addresses } of waiting) this.add(run.mustStop ? 'stopped' : 'locked', addresses.length)
  }

  /** Returns how many of a batch's rows were asked for. */
  private count(rows: Row[]): number {
    const { run } = this
    const remembers = run.settings.isDry && this.targets.some(({ links }) => links.length > 0)
    const deleted = new Map<Target, number>()
    let asked = 0
    for (const { target, address, isAsked, reason } of rows) {
      asked += Number(isAsked)
      if (reason && isAsked) this.add(reason, 1)
      if (reason) continue
      deleted.set(target, (deleted.get(target) ?? 0) + 1)
      if (remembers) run.passOffAsGone(target, address)
    }
    for (const [target, count] of deleted) run.count(target, count)
    this.hasDeletedInRound ||= deleted.size > 0
    return asked
  }
}
