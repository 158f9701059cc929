// One shard of a backfill: it writes its share and, if it is the last to finish, commits the table.
import { randomUUID } from 'node:crypto'
import { renameSync, rmSync } from 'node:fs'

import { ExportError, joinFirst, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { Progress } from '../../../monitor/progress.js'
import { LISTED_FILES, type StagedRows, sumOfRows } from '../../../run/files.js'
import { withInputs } from '../../../sources/json/input/reading.js'
import type { InputReport } from '../../../sources/json/input/report.js'
import { overflowOf, reportOf } from '../../../spool/columns.js'
import { joinKey } from '../../../store/store.js'
import { DEFAULT_TABLE_NAME, type EventSettings } from '../../../stored/events.js'
import {
  isCommitted,
  notAmong,
  rangeRead,
  runIdOf,
  type RunPlan,
  Runs,
  unfinishedMessage,
} from '../../../stored/runs.js'
import { openTable, readTable } from '../../../table/open.js'
import { Key } from '../../../table/state/entries.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { LookAlikeError, LookAlikes } from '../look-alikes.js'
import type { FileInput } from '../export-files.js'
import { emptyResult, type EventResult, type ShardReport } from '../options.js'
import type { EventRun } from '../run.js'
import type { StreamInput } from '../stream/export-stream.js'
import { columnsFor, joinFindings } from './columns.js'
import { commitRun, DamagedShare } from './commit.js'
import { DoubtfulRecord } from './erasures.js'
import { type Joined, joinResults } from './join.js'
import type { BackfillSettings } from './options.js'
import { type Backfill, checkNothingNew, joinRun, type ShardStart } from './plan.js'
import { readResult, type ShareResult } from './result.js'
import { sampleOf, stageShare, withShare } from './share.js'
import { checkUnchanged, fileWork, streamWork, type Work } from './work.js'

function resultOf(
  { options, table }: ShardStart,
  report: Pick<ShardReport, 'state'> & Partial<ShardReport>,
): EventResult {
  const { id, shard, shards } = options
  return { ...emptyResult(), run: { id, shard, shards, path: table.locate(), missing: [], ...report } }
}

class Shard {
  private input?: InputReport

  constructor(
    private readonly start: ShardStart,
    private readonly plan: RunPlan,
    private readonly rejects: string | undefined,
  ) {}

  /** Whatever goes wrong may come from another shard's commit, or from a later run, which both clear the run's folder. */
  async run(): Promise<EventResult> {
    const { start, plan } = this
    if (await this.isFinished()) return this.finished()
    try {
      await this.checkOpen()
      return await this.writeAndCommit({ ...start, plan, shares: await start.runs.sharesOf(plan) })
    } catch (error) {
      start.run.runtime.signal.throwIfAborted()
      if (await this.isFinished().catch(() => false)) return this.finished()
      // a retry would meet the same record, so the run is marked as failed for all shards
      if (error instanceof DoubtfulRecord || error instanceof LookAlikeError) await start.runs.fail(plan, error.message)
      await this.checkOpen()
      throw error
    }
  }

  private async writeAndCommit(backfill: Backfill): Promise<EventResult> {
    const { run, runs, work, options, plan, shares } = backfill
    const [listed, present] = [shares.flat(), await work.list(run)]
    checkUnchanged(listed, present)
    const arrived = notAmong(present, listed).map(({ name }) => name)
    if (arrived.length > 0)
      run.runtime.log.warn(
        `The run's list of work lacks ${formatCount(arrived.length, 'later input')}, so verify will fail: ${joinFirst(arrived.map(quoted))}.`,
      )
    const { rows } = (await readResult(runs, runs.resultKey(plan, options.shard))) ?? (await this.write(backfill))
    // of two shards that finish at once, at least one sees both results
    const missing = await runs.missingShards(plan)
    if (missing.length === 0) return this.commit(backfill)
    if (await this.isFinished()) return this.finished()
    await this.checkOpen()
    return { ...resultOf(backfill, { state: 'staged', stagedRows: rows, missing }), input: this.input }
  }

  private async write(backfill: Backfill): Promise<ShareResult> {
    const { run, runs, plan, table } = backfill
    const { shard } = backfill.options
    // another attempt at this shard may be writing its rejects at the same time
    const rejects = this.rejects && `${this.rejects}.${shard}.${randomUUID()}`
    try {
      return await withShare(backfill, { shard, rejects }, async scanned => {
        const { found, input } = scanned
        this.input = input
        if (rejects && input) renameSync(rejects, `${this.rejects}.${shard}`)
        run.warnOfPlain(new LookAlikes([table], plan.settings.plainColumns).admit(found.redacted.lookAlikes))
        const key = runs.resultKey(plan, shard)
        const whole = joinFindings([...(plan.shards > 1 && found.rows > 0 ? [await sampleOf(backfill)] : []), found])
        return stageShare(backfill, scanned, { key, planned: columnsFor(whole, plan), whole })
      })
    } finally {
      if (rejects) rmSync(rejects, { force: true })
    }
  }

  private async commit(backfill: Backfill): Promise<EventResult> {
    const { run, work, plan, shares } = backfill
    const damaged = new Set<number>()
    for (let table: Table<EventSettings> | undefined; ;) {
      const joined = await joinResults(backfill, damaged)
      const [present] = await Promise.all([work.list(run, true), run.spools.scanner.close()])
      checkUnchanged(shares.flat(), present)
      table ??= await this.open()
      if (isCommitted(table, plan.id)) return this.finished()
      await this.checkOpen()
      try {
        return await this.committed(table, joined, await commitRun(backfill, table, joined, () => this.checkOpen()))
      } catch (error) {
        if (!(error instanceof DamagedShare) || damaged.has(error.shard)) throw error
        damaged.add(error.shard)
      }
    }
  }

  private async committed(
    table: Table,
    { results, whole, columns }: Joined,
    files: StagedRows[],
  ): Promise<EventResult> {
    const [{ run }, { redactions }] = [this.start, this.plan.settings]
    await this.clear()
    if (whole.rows === 0) run.runtime.log.warn('There were no events to export, so the table has no rows.')
    const total = (count: 'rescued' | 'keptOut'): number => results.reduce((sum, result) => sum + result[count], 0)
    const overflow = overflowOf(columns, whole.observed.get('extra')?.values)
    return {
      ...resultOf(this.start, { state: 'committed' }),
      ...{ rows: sumOfRows(files), rescued: total('rescued'), keptOut: total('keptOut'), input: this.input },
      redacted: run.treatments(redactions),
      files: files.slice(0, LISTED_FILES).map(file => run.runtime.describe(file)),
      outputs: [{ path: table.locate(), columns: columns.map(reportOf), query: table.query, overflow }],
    }
  }

  /** It waits for a shard that is committing, since exit 0 must not depend on another process staying alive. */
  private async open(): Promise<Table<EventSettings>> {
    const { run, table } = this.start
    const { retainMs, catalog } = run.settings
    run.runtime.lease.enterMaintenance()
    return openTable(run.runtime, table.folder, { kind: 'backfill', format: this.plan.tableFormat, retainMs, catalog })
  }

  /** Whether readers have had the run's table. It finishes a commit that was cut short, or takes that back. */
  private async isFinished(): Promise<boolean> {
    const [{ run, table }, { id }] = [this.start, this.plan]
    const now = await readTable(run.runtime, table.folder)
    if (runIdOf(now) !== id || !(now.isUnfinished || now.get(Key.owesVersionRemoval))) return isCommitted(now, id)
    const opened = await this.open()
    await Transaction.run(opened, async () => {})
    return isCommitted(opened, id)
  }

  private async finished(): Promise<EventResult> {
    await this.clear()
    return resultOf(this.start, { state: 'finished' })
  }

  /** Fails, and leaves none of the run's rows, if the run can never be committed. */
  private async checkOpen(): Promise<void> {
    const [{ runs, table }, { plan }] = [this.start, this]
    const [last, failure] = await Promise.all([runs.last(), runs.failureOf(plan)])
    if (last?.token === plan.token && !failure) return
    // a plan that has been deleted may have left its number to a run that is open
    if (last?.token === plan.token || last?.number !== plan.number) await this.clear()
    throw new ExportError(
      failure
        ? unfinishedMessage({ ...plan, missing: [], failure })
        : `The run ${quoted(plan.id)} of ${table.locate()} has been closed, as by a later one. Its rows will not be committed.`,
    )
  }

  private async clear(): Promise<void> {
    await this.start.runs.clear(this.plan.number, Boolean(this.plan.settings.redactions))
  }
}

export async function runShard(
  run: EventRun,
  options: BackfillSettings,
  input: StreamInput | FileInput,
  progress: Progress,
): Promise<EventResult> {
  const { runtime, settings } = run
  const table = await readTable<EventSettings>(runtime, joinKey(runtime.root, settings.name ?? DEFAULT_TABLE_NAME))
  const runWith = async (work: Work, rejects?: string): Promise<EventResult> => {
    const start = { run, options, work, table, runs: new Runs(runtime.store, table.folder) }
    const plan = await joinRun(start)
    if (!plan) return resultOf(start, { state: 'finished' })
    if (isCommitted(table, plan.id)) await checkNothingNew(start, plan)
    return new Shard({ ...start, run: run.within({ range: rangeRead(plan) }) }, plan, rejects).run()
  }
  if ('stream' in input) return runWith(await streamWork(input, progress))
  const own = { ...input, hasShards: true }
  // the source of a finished run may have been deleted
  const isFinished = isCommitted(table, options.id)
  return withInputs(isFinished ? { ...own, mayBeEmpty: true, mayBeGone: true } : own, runtime.log, inputs => {
    if (!isFinished) inputs.exclusions.check()
    return runWith(fileWork(own, inputs, progress), input.rejects)
  })
}
