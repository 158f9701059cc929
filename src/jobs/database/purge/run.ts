// What the steps of one purge share: its session and plan, its pace, its counts, and how a deletion is recorded.
import { pause } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Progress } from '../../../monitor/progress.js'
import { definitionsOf, replicaLagMs } from '../../../sources/postgres/constraints.js'
import { pendingCommit, type Witness } from '../../../sources/postgres/commit-outcome.js'
import type { Session, TransactionOptions } from '../../../sources/postgres/session.js'
import type { Relation } from '../../../sources/postgres/tables.js'
import { recording } from '../../../stored/purges.js'
import type { Archive } from './archive.js'
import type { Copy } from './copies.js'
import type { PurgeSettings } from './options.js'
import type { Plan, Target } from './plan.js'

const LAG_CHECK_MS = 1000

/** Writes to an archive's log that the transaction deletes the rows of some copies. */
export type Recorder = (archive: Archive, copies: Iterable<Copy>, witness: Witness) => Promise<void>

export class PurgeRun {
  /** The tables that a key cascades to. */
  readonly cascaded: Target[]
  /** How many rows have gone from each table, and in all. */
  readonly deleted: Map<Target, number> = new Map()
  rows: number = 0
  /** The addresses that a dry run has counted as deleted, by table. Only foreign keys make it come across a row twice. */
  private readonly gone?: Map<number, Set<number>>
  private nextLagCheckMs: number = 0

  constructor(
    readonly session: Session,
    readonly settings: PurgeSettings,
    readonly plan: Plan,
    readonly log: Logger,
    private readonly progress: Progress | undefined,
    private readonly stop: AbortSignal | undefined,
  ) {
    const { targets, reach } = plan
    const keys = [...targets.values()].flatMap(({ links }) => links).filter(({ key }) => key.onDelete === 'CASCADE')
    const children = new Set(keys.flatMap(({ child }) => reach.hierarchy.family(child)))
    this.cascaded = [...targets.values()].filter(({ table }) => children.has(table))
    if (settings.isDry && [...targets.values()].some(({ links }) => links.length > 0)) this.gone = new Map()
  }

  get mustStop(): boolean {
    return Boolean(this.stop?.aborted) || Date.now() >= this.settings.startedMs + this.settings.maxDurationMs
  }

  /** Waits while a replica lags, and says whether to go on. */
  async mayGoOn(): Promise<boolean> {
    const { session, settings, log } = this
    if (settings.isDry || settings.maxLagMs === Infinity) return !this.mustStop
    for (let isFirst = true; !this.mustStop && Date.now() >= this.nextLagCheckMs; isFirst = false) {
      const lagMs = await session.lookUp(replicaLagMs)
      if (Number.isNaN(lagMs)) log.warn('The role cannot see whether replicas lag. Grant it pg_read_all_stats.')
      if (!(lagMs > settings.maxLagMs)) this.nextLagCheckMs = Number.isNaN(lagMs) ? Infinity : Date.now() + LAG_CHECK_MS
      else {
        if (isFirst) log.info(`Waiting for a replica that is ${Math.ceil(lagMs / 1000)} s behind.`)
        await this.pause(LAG_CHECK_MS)
      }
    }
    return !this.mustStop
  }

  async pause(ms: number): Promise<void> {
    await pause(ms, this.stop)
  }

  /** Runs a transaction that deletes rows. It must record them before it ends. */
  async recording(options: TransactionOptions, task: (record: Recorder) => Promise<void>): Promise<void> {
    const { session, plan } = this
    await recording(session, options, append =>
      task(async (archive, copies, witness) =>
        append(archive.log!, await pendingCommit(session, plan.reach.origin, witness), archive.copies.byPath(copies)),
      ),
    )
  }

  count(target: Target, rows: number): void {
    this.deleted.set(target, (this.deleted.get(target) ?? 0) + rows)
    this.progress?.update((this.rows += rows))
  }

  isGone(table: number, address: number): boolean {
    return this.gone?.get(table)?.has(address) ?? false
  }

  markDeleted({ oid }: Target, address: number): void {
    this.gone?.set(oid, (this.gone.get(oid) ?? new Set<number>()).add(address))
  }

  /** The first of some tables that is no longer as it was when the purge found it safe. Needs a transaction. */
  async alteredAmong(tables: Relation[]): Promise<Relation | undefined> {
    const now = await definitionsOf(
      this.session.leader,
      tables.map(({ oid }) => oid),
    )
    return tables.find(({ oid }) => now.get(oid) !== this.plan.reach.definitions.get(oid))
  }
}
