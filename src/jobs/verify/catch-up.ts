// Tells a mirror that lags behind a busy table from one that is wrong.
//
// Each round compares the whole table. A row is pending while it has differed in every round. It passes once the mirror
// holds a version that the source has had since the first round, so no row passes for being new.
import { pause } from '../../common/tasks.js'
import type { Runtime } from '../../run/runtime.js'
import { allOf } from '../../sources/postgres/describe.js'
import { keyAmong } from '../../sources/postgres/probes.js'
import { type Comparison, type Findings, type Rules, Side, versionOf } from '../../stored/digest/comparison.js'
import { overTable } from '../../stored/digest/table-rows.js'
import { readStored, type Stored } from '../../stored/find.js'
import { Key } from '../../table/state/entries.js'
import type { TablePlan } from './table-plan.js'

const STORE_POLL_MS = 250
/** The most rows that are read again and again by their keys, and the shortest pause between two such samples. */
const SAMPLED_ROWS = 1000
const SAMPLE_GAP_MS = 5
/** A row is wrong if the mirror has committed past this many rounds, and the source's has not changed meanwhile. */
const UNCHANGED_ROUNDS = 2
/** Without a key no row is sampled between rounds, and the count of some equal rows often changes and changes back. */
const UNCHANGED_ROUNDS_BY_CONTENT = 10

let serial = 0

/** What one round has compared. */
interface Round {
  stored: Stored
  comparison: Comparison
  rules: Rules
  plan: TablePlan
  /** When the source's snapshot was taken, by the database's clock. */
  takenMs: number
}

/** The digests of two rounds can be compared only if this is the same. */
const columnsOf = ({ plan }: Round): string =>
  plan.queries.compared.map(({ column, conversion }) => `${column.name} ${conversion}`).join()

/** The rows in which one mirror is behind. */
export class Lag {
  /** Set while some rows wait for another round. */
  isPending: boolean = false
  /** How many rows differed at first. */
  firstCount: number = 0
  /** A table of DuckDB with the `id` of each pending row, and each `version` that the source has had of it. */
  private readonly name: string = `pending${++serial}`
  private rounds: Round[] = []
  /** Adds the source's present versions of the pending rows, and returns how many are new. */
  private sample?: () => Promise<number>
  private sampleGapMs: number = SAMPLE_GAP_MS
  private sampledMs: number = 0
  private polledMs: number = 0

  /** Unless `mayWait`, the next round is the last. */
  constructor(
    private readonly runtime: Runtime,
    private mayWait: boolean,
  ) {}

  get hasRounds(): boolean {
    return this.rounds.length > 0
  }

  /** A round's findings without the rows that have passed. They mean nothing while `isPending` is set. */
  async without(findings: Findings, round: Round): Promise<Findings> {
    const { missing, extra, repeated, different, sourceRows, erased } = findings
    const { stored, comparison, rules } = round
    // no delay explains a key that is there twice
    if (missing + different + repeated + (rules.keepsRows ? 0 : extra) === 0 || (rules.isUnique && repeated > 0))
      return findings
    if (this.hasRounds && columnsOf(this.rounds[0]) !== columnsOf(round)) this.rounds = []
    if (!this.hasRounds && !(this.mayWait && (await stored.table!.hasLiveWriter()))) return findings
    await this.add(round)
    if (!this.isPending) return { ...(await comparison.compare(rules, this.ids)), sourceRows, erased }
    this.sample = await this.sampler(round)
    return findings
  }

  /** Returns the mirror as it is now once another round is due: it has committed, has stopped, or has had its time. */
  async poll(deadlineMs: number): Promise<Stored | undefined> {
    if (this.sample && Date.now() - this.sampledMs >= this.sampleGapMs) {
      // samples only help rows to pass, and the next round meets whatever has made one fail
      const added = await this.sample().catch(() => (this.sample = undefined))
      this.sampleGapMs = added ? SAMPLE_GAP_MS : Math.min(this.sampleGapMs * 1.1, STORE_POLL_MS)
      this.sampledMs = Date.now()
    }
    if (Date.now() - this.polledMs < STORE_POLL_MS) return undefined
    this.polledMs = Date.now()
    const table = this.rounds.at(-1)!.stored.table!
    this.mayWait = Date.now() < deadlineMs && (await table.hasLiveWriter())
    if (this.mayWait && (await table.isCurrent())) return undefined
    const stored = await readStored(this.runtime, table.folder)
    if (this.mayWait && stored.table!.version === table.version) return undefined
    this.isPending = false
    return stored
  }

  /** The query for the ids of the pending rows. */
  private get ids(): string {
    return `SELECT id FROM ${this.name}`
  }

  private async add(round: Round): Promise<void> {
    const { name } = this
    const { stored, comparison, rules } = round
    const { engine } = comparison
    const isFirst = this.rounds.push(round) === 1
    if (isFirst) await engine.run(`CREATE OR REPLACE TABLE ${name} (id BIGINT, version HUGEINT)`)
    const differences = await comparison.differences(rules, isFirst ? undefined : this.ids)
    await engine.run(`CREATE OR REPLACE TABLE ${name} AS
      WITH unmatched AS (FROM ${differences} now ANTI JOIN ${name} seen ON seen.id = now.id AND seen.version = now.output)
      SELECT id, source AS version FROM unmatched UNION FROM ${name} SEMI JOIN unmatched USING (id)`)
    const [count, hasUnchanged] = await engine.firstRow(
      ['count(*)', 'bool_or(versions = 1)'],
      `FROM (SELECT count(*) AS versions FROM ${name} GROUP BY id)`,
    )
    this.firstCount ||= Number(count)
    const changedMs = stored.table!.get<number>(Key.changedMs) ?? 0
    const passed = this.rounds.filter(({ takenMs }) => takenMs < changedMs).length
    const isWrong =
      hasUnchanged === 'true' && passed >= (rules.byContent ? UNCHANGED_ROUNDS_BY_CONTENT : UNCHANGED_ROUNDS)
    this.isPending = this.mayWait && count !== '0' && !isWrong
  }

  /**
   * A row that changes faster than the mirror's cycles never has the same version in a round and in the mirror. Reading
   * it by its key between the rounds catches the version that the mirror takes.
   */
  private async sampler({ comparison: { engine }, plan: { queries, sources } }: Round): Promise<Lag['sample']> {
    const [live] = sources
    const key = live.columns.filter((_, index) => queries.identity.includes(queries.compared[index].column))
    if (sources.length > 1 || key.length === 0 || key.some(each => !each || each.redaction || each.base.isArray))
      return undefined
    const keys = await overTable(engine, live, queries, rows => queries.keysOf(engine, rows, this.ids, SAMPLED_ROWS))
    if (!keys?.length) return undefined
    const few = {
      ...live,
      where: allOf(
        live.where,
        keyAmong(
          key.map(each => each!.name),
          keys,
        ),
      ),
      inOneQuery: true,
    }
    const add = (digests: string): Promise<number> =>
      engine.run(`INSERT INTO ${this.name} SELECT id, ${versionOf('content')} FROM (${digests}) digests (side, id, content)
        WHERE id IN (${this.ids}) EXCEPT FROM ${this.name}`)
    return () =>
      live.session.lookUp(() => overTable(engine, few, queries, rows => add(queries.digests(rows, Side.source))))
  }
}

type RunRound = (stored: Stored, lag?: Lag) => Promise<void>

/** Checks outputs in turn, and then waits for all the mirrors among them at once. */
export class Mirrors {
  private readonly lags: Map<Lag, RunRound> = new Map()

  constructor(
    private readonly runtime: Runtime,
    private readonly waitMs: number,
  ) {}

  /** Runs the first round for an output, which is the only one unless it is a mirror that lags. */
  async check(stored: Stored, run: RunRound): Promise<void> {
    const lag = stored.kind === 'mirror' ? new Lag(this.runtime, this.waitMs > 0) : undefined
    await run(stored, lag)
    if (lag?.isPending) this.lags.set(lag, run)
  }

  /** Runs further rounds, until no row is pending or the time is up. */
  async awaitAll(): Promise<void> {
    const { lags } = this
    const { log, signal } = this.runtime
    const deadlineMs = Date.now() + this.waitMs
    if (lags.size > 0) log.info('Some rows differ. Waiting for the running mirror to catch up.')
    while (lags.size > 0) {
      for (const [lag, run] of lags) {
        const stored = await lag.poll(deadlineMs)
        if (stored) await run(stored, lag)
        if (!lag.isPending) lags.delete(lag)
      }
      await pause(SAMPLE_GAP_MS, signal)
      signal.throwIfAborted()
    }
  }
}
