// Tells a mirror that lags behind a busy table from one that is wrong.
//
// Each round compares the whole table. A row stays open while it has differed in every round. It is closed once the mirror
// holds a version that the source has had since the first round, so no row passes for being new.
import { pause } from '../../common/tasks.js'
import type { Engine } from '../../parquet/engine.js'
import type { Runtime } from '../../run/runtime.js'
import { readStored, type Stored } from '../../stored/find.js'
import { Key } from '../../table/state/entries.js'
import { type Comparison, type Rules, versionOf } from './comparison.js'

const STORE_POLL_MS = 250
const SAMPLE_GAP_MS = 5
/** A row is wrong if the mirror has committed past this many rounds, and the source's has not changed meanwhile. */
const STILL_ROUNDS = 2

let serial = 0

/** What one round has compared. */
export interface Round {
  stored: Stored
  comparison: Comparison
  rules: Rules
  /** When the source's snapshot was taken, by the database's clock. */
  takenMs: number
  /** Digests can be compared between rounds only while this stays the same. */
  columns: string
}

/** The rows in which one mirror is behind. */
export class Lag {
  /** A table of DuckDB with the `id` of each open row, and each `version` that the source has had of it. */
  private readonly name: string = `open${++serial}`
  private rounds: Pick<Round, 'stored' | 'takenMs' | 'columns'>[] = []
  private engine?: Engine
  private polledMs: number = 0
  /** Set while open rows wait for another round. */
  isPending: boolean = false
  /** How many rows differed at first. */
  firstCount: number = 0
  /** Reads the source's present versions of the open rows, and passes on the query for their digests. */
  sample?: (take: (digests: string) => Promise<unknown>) => Promise<void>

  /** `recheck` runs another round. Unless `mayWait`, the next round is the last. */
  constructor(
    private readonly runtime: Runtime,
    private mayWait: boolean,
    private readonly recheck: (stored: Stored) => Promise<void>,
  ) {}

  get isInUse(): boolean {
    return this.rounds.length > 0
  }

  /** The query for the ids of the open rows. */
  get open(): string {
    return `SELECT id FROM ${this.name}`
  }

  /** Takes in a round that has found differences. Returns false, and does nothing, if no run is catching up. */
  async add({ comparison, rules, ...round }: Round): Promise<boolean> {
    const { name } = this
    const { table } = round.stored
    const { engine } = comparison
    if (this.rounds[0]?.columns !== round.columns) this.rounds = []
    if (!this.isInUse && !(this.mayWait && (await table!.hasLiveWriter()))) return false
    const isFirst = this.rounds.push(round) === 1
    this.engine = engine
    if (isFirst) await engine.run(`CREATE OR REPLACE TABLE ${name} (id BIGINT, version HUGEINT)`)
    await comparison.withDifferences(rules, isFirst ? undefined : this.open, differing =>
      engine.run(`CREATE OR REPLACE TABLE ${name} AS
        WITH still AS (FROM ${differing} now ANTI JOIN ${name} seen ON seen.id = now.id AND seen.version = now.output)
        SELECT id, source AS version FROM still UNION FROM ${name} SEMI JOIN still USING (id)`),
    )
    const [count, hasStill] = await engine.firstRow(
      ['count(*)', 'bool_or(versions = 1)'],
      `FROM (SELECT count(*) AS versions FROM ${name} GROUP BY id)`,
    )
    this.firstCount ||= Number(count)
    const passed = this.rounds.filter(({ takenMs }) => takenMs < (table!.get<number>(Key.changedMs) ?? 0)).length
    this.isPending = this.mayWait && count !== '0' && !(hasStill === 'true' && passed >= STILL_ROUNDS)
    return true
  }

  /** Samples the open rows, and runs another round once the mirror has committed, has stopped or has had its time. */
  async step(deadlineMs: number): Promise<void> {
    const { runtime, name, engine } = this
    await this.sample?.(digests =>
      engine!.run(`INSERT INTO ${name} SELECT id, ${versionOf('content')} FROM (${digests}) digests (side, id, content)
        WHERE id IN (${this.open}) EXCEPT FROM ${name}`),
    )
    if (Date.now() - this.polledMs < STORE_POLL_MS) return
    this.polledMs = Date.now()
    const { table } = this.rounds.at(-1)!.stored
    this.mayWait = Date.now() < deadlineMs && (await table!.hasLiveWriter())
    if (this.mayWait && (await table!.isCurrent())) return
    const stored = await readStored(runtime, table!.folder)
    if (this.mayWait && stored.table!.version === table!.version) return
    this.isPending = false
    this.sample = undefined
    await this.recheck(stored)
  }
}

/** Runs further rounds for some mirrors, until none has open rows or the time is up. */
export async function awaitMirrors(lags: Lag[], waitMs: number, { log, signal }: Runtime): Promise<void> {
  const deadlineMs = Date.now() + waitMs
  if (lags.some(({ isPending }) => isPending)) log.info('Some rows differ. Waiting for the running mirror to catch up.')
  for (let pending; (pending = lags.filter(({ isPending }) => isPending)).length > 0;) {
    for (const lag of pending) await lag.step(deadlineMs)
    await pause(pending.some(({ sample }) => sample) ? SAMPLE_GAP_MS : STORE_POLL_MS, signal)
    signal.throwIfAborted()
  }
}
