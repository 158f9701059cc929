// One shard of a backfill: it stages its share and, if it is the last to finish, commits the table.
import { ExportError, joinFirst, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { Progress } from '../../../monitor/progress.js'
import { LISTED_FILES, sumOfRows } from '../../../run/files.js'
import type { InputReport } from '../../../sources/json/input/report.js'
import { overflowOf, reportOf } from '../../../spool/columns.js'
import { joinKey } from '../../../store/store.js'
import type { EventSettings } from '../../../stored/events.js'
import { isCommitted, rangeOf, type Run, Runs } from '../../../stored/runs.js'
import { openTable, readTable } from '../../../table/open.js'
import { Key } from '../../../table/state/entries.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { LookAlikes } from '../dataset/look-alikes.js'
import type { FileInput } from '../export-files.js'
import type { EventResult, RunReport } from '../options.js'
import type { EventRun } from '../run.js'
import type { StreamInput } from '../stream/export-stream.js'
import { columnsFor } from './columns.js'
import { commitRun, joinResults } from './commit.js'
import type { BackfillSettings } from './options.js'
import { type Backfill, joinRun } from './plan.js'
import { type ShareResult, stageShare, withShare } from './share.js'
import { checkUnchanged, fileWork, streamWork } from './work.js'

const NOTHING: EventResult = {
  ...{ rows: 0, repeats: 0, otherVersions: 0, rescued: 0, rewritten: 0, keptOut: 0 },
  ...{ retyped: [], files: [], outputs: [] },
}

function reportFor({ own: { id, shard, shards }, table }: Backfill, state: RunReport['state']): RunReport {
  return { id, shard, shards, path: table.locate(), state, missing: [] }
}

class Shard {
  private input?: InputReport

  constructor(
    private readonly backfill: Backfill,
    private readonly plan: Run,
    private readonly rejects: string | undefined,
  ) {}

  /** Whatever goes wrong may come from another shard's commit, or from a later run, which both clear the run's folder. */
  async run(): Promise<EventResult> {
    if (await this.isFinished()) return this.finished()
    try {
      await this.checkOpen()
      return await this.stageAndCommit()
    } catch (error) {
      this.backfill.run.runtime.signal.throwIfAborted()
      if (await this.isFinished().catch(() => false)) return this.finished()
      await this.checkOpen()
      throw error
    }
  }

  private async stageAndCommit(): Promise<EventResult> {
    const { backfill, plan } = this
    const { run, runs, own } = backfill
    const arrived = await this.checkSource()
    if (arrived.length > 0)
      run.runtime.log.warn(
        `The run's list of work lacks ${formatCount(arrived.length, 'later input')}, so verify will fail: ${joinFirst(arrived.map(quoted))}.`,
      )
    const { rows } = (await runs.read<ShareResult>(runs.resultKey(plan, own.shard))) ?? (await this.stage())
    // of two shards that finish at once, at least one sees both results
    const missing = await runs.missingShards(plan)
    if (missing.length === 0) return this.commit()
    if (await this.isFinished()) return this.finished()
    await this.checkOpen()
    return { ...NOTHING, input: this.input, run: { ...reportFor(backfill, 'staged'), stagedRows: rows, missing } }
  }

  private async stage(): Promise<ShareResult> {
    const { backfill, plan, rejects } = this
    const { run, runs, own, table } = backfill
    const { shard } = own
    return withShare(backfill, plan, { shard, rejects: rejects && `${rejects}.${shard}` }, async scanned => {
      const { found, input } = scanned
      this.input = input
      await this.checkSource()
      run.warnOfPlain(new LookAlikes([table], plan.settings.plainColumns).admit(found.redacted.lookAlikes))
      const key = runs.resultKey(plan, shard)
      return stageShare(backfill, plan, scanned, { key, planned: columnsFor(found, plan), whole: found })
    })
  }

  private async commit(): Promise<EventResult> {
    const { backfill, plan } = this
    const { run } = backfill
    const joined = await joinResults(backfill, plan)
    await Promise.all([this.checkSource(), run.spools.scanner.close()])
    const table = await this.open()
    if (isCommitted(table, plan.id)) return this.finished()
    await this.checkOpen()
    const staged = await commitRun(backfill, plan, table, joined, () => this.checkOpen())
    await backfill.runs.clear(plan.number)
    const { results, whole, columns } = joined
    const total = (count: 'rescued' | 'keptOut'): number => results.reduce((sum, result) => sum + result[count], 0)
    const overflow = overflowOf(columns, whole.observed.get('extra')?.values)
    return {
      ...{ ...NOTHING, rows: sumOfRows(staged), rescued: total('rescued'), keptOut: total('keptOut') },
      input: this.input,
      redacted: run.treatments(plan.settings.redactions),
      files: staged.slice(0, LISTED_FILES).map(file => run.runtime.describe(file)),
      outputs: [{ path: table.locate(), columns: columns.map(reportOf), query: table.query, overflow }],
      run: reportFor(backfill, 'committed'),
    }
  }

  /** It waits for a shard that is committing, since exit 0 must not depend on another process staying alive. */
  private async open(): Promise<Table<EventSettings>> {
    const { run, table } = this.backfill
    const { retainMs, catalog } = run.settings
    run.runtime.lease.enterMaintenance()
    return openTable(run.runtime, table.folder, { kind: 'backfill', format: this.plan.tableFormat, retainMs, catalog })
  }

  /** Whether readers have had the run's table. It finishes a commit that was cut short, or takes that back. */
  private async isFinished(): Promise<boolean> {
    const [{ run, table }, { id }] = [this.backfill, this.plan]
    const now = await readTable<EventSettings>(run.runtime, table.folder)
    if (now.settings.run !== id || !(now.isUnfinished || now.get(Key.owesPurge))) return isCommitted(now, id)
    const opened = await this.open()
    await Transaction.run(opened, async () => {})
    return isCommitted(opened, id)
  }

  private async finished(): Promise<EventResult> {
    await this.backfill.runs.clear(this.plan.number)
    return { ...NOTHING, run: reportFor(this.backfill, 'finished') }
  }

  private async checkOpen(): Promise<void> {
    const [{ runs, table }, { id, number }] = [this.backfill, this.plan]
    if ((await runs.last()) === number) return
    await runs.clear(number)
    throw new ExportError(
      `A later run of ${table.locate()} has closed ${quoted(id)}, whose rows will not be committed.`,
    )
  }

  private async checkSource(): Promise<string[]> {
    return checkUnchanged(this.plan, await this.backfill.work.list(this.backfill.run))
  }
}

export async function runShard(
  run: EventRun,
  own: BackfillSettings,
  input: StreamInput | FileInput,
  progress: Progress,
): Promise<EventResult> {
  const { runtime, settings } = run
  const table = await readTable<EventSettings>(runtime, joinKey(runtime.root, settings.name ?? 'events'))
  const work = 'words' in input ? fileWork(input, progress) : await streamWork(input, progress)
  const backfill = { run, own, work, table, runs: new Runs(runtime.store, table.folder) }
  const plan = await joinRun(backfill)
  if (!plan) return { ...NOTHING, run: reportFor(backfill, 'finished') }
  const rejects = 'words' in input ? input.rejects : undefined
  return new Shard({ ...backfill, run: run.within(rangeOf(plan)) }, plan, rejects).run()
}
