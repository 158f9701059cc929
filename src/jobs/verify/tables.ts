// Checks a snapshot, an archive or a mirror, alone or against its table.
import { ALL_TIME, type Span } from '../../common/spans.js'
import { formatCount } from '../../common/units.js'
import type { ProgressView } from '../../monitor/progress.js'
import { sumOfRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import { mayHideRows } from '../../sources/postgres/probes.js'
import { labelOf } from '../../sources/postgres/tables.js'
import { Comparison, type RowMark, type Rules, Side, type ShownRow } from '../../stored/digest/comparison.js'
import { overTable, type Rows } from '../../stored/digest/table-rows.js'
import { readRelated, type Stored } from '../../stored/find.js'
import { isErased, withErasures } from '../../table/erasures.js'
import { batchesOf, type OpenFile, openFiles, rowsOfFiles, withCopies } from '../../table/files.js'
import { isPurged } from '../../table/names.js'
import { readPurgeLog, withStatuses } from '../../table/purge-log.js'
import { isCopy } from '../../table/state/entries.js'
import { relatedColumns, type Siblings } from '../../table/siblings.js'
import type { TableView } from '../../table/table.js'
import type { Lag } from './catch-up.js'
import { besideWriters, checkRecord, withSoundCopies } from './own-record.js'
import { addFindings, type Check, newCheck } from './report.js'
import type { Scope } from './scope.js'
import { type SourceTableSide, planAlone, planComparison, type TablePlan } from './table-plan.js'

/** Each of DuckDB's threads keeps some vectors for each column, so a wider table is compared on one. */
const PARALLEL_COLUMNS = 500
/** Those vectors take about this share of the memory that a write asks for. */
const SHARE_OF_A_WRITE = 1 / 120

export interface TableJob {
  runtime: Runtime
  scope: Scope
  progress: ProgressView
  /** By the folder that they lie in, once they have been read. */
  siblings: Map<string, Siblings>
}

class TableCheck {
  private readonly check: Check
  private readonly table: TableView
  private readonly plan: TablePlan
  private files: OpenFile[] = []

  constructor(
    private readonly job: TableJob,
    private readonly stored: Stored,
    private readonly comparison: Comparison,
    private readonly sourceSide?: SourceTableSide,
  ) {
    const check = (this.check = newCheck(stored.place, !isCopy(stored.kind)))
    if (stored.kind === 'mirror') check.isMirror = true
    this.table = stored.table!
    this.plan = sourceSide ? planComparison(stored, sourceSide, job.scope, check) : planAlone(stored, job.scope, check)
  }

  async run(lag?: Lag): Promise<Check> {
    const { check, comparison, sourceSide, plan } = this
    if (check.faults.length === 0) await this.readBoth()
    if (check.faults.length > 0) return check
    const hasKey = plan.queries.identity.length > 0
    const rules: Rules = {
      hasSource: Boolean(sourceSide),
      byContent: !hasKey,
      isUnique: hasKey,
      keepsRows: check.keepsRows || plan.isPartial,
    }
    let findings = await comparison.compare(rules)
    if (sourceSide && lag) {
      findings = await lag.without(findings, {
        stored: this.stored,
        comparison,
        rules,
        plan,
        takenMs: sourceSide.session.mark.takenMs,
      })
      check.rechecked = lag.firstCount
      if (lag.isPending) return check
    }
    if (plan.isPartial) findings = { ...findings, extra: 0, first: { ...findings.first, extra: undefined } }
    await addFindings(check, findings, Boolean(sourceSide), (side, mark) => this.show(side, mark))
    return check
  }

  private async readBoth(): Promise<void> {
    const { job, stored, check, comparison, sourceSide, plan } = this
    const { runtime } = job
    const progress = job.progress(`Reading ${stored.place}`, 'row')
    const total = [...this.table.files()].reduce((sum, [, { rows }]) => sum + rows, 0) * (sourceSide ? 2 : 1)
    let rows = 0
    const onRows = (count: number): void => progress.update((rows += count), Math.min(rows / total, 0.99))
    try {
      if (sourceSide) await this.readSource(sourceSide, onRows)
      const files = await checkRecord(runtime, stored, job.scope.range, check, await this.spanToRead())
      const parts = withStatuses(this.table, files, sourceSide?.purgeLog ?? (await readPurgeLog(this.table)))
      // a purged row answers for no row of the source, and a later row may have its key
      const purged = parts.filter(({ status }) => status.purge)
      this.files = parts.filter(({ status }) => !status.purge)
      for (const batch of batchesOf(purged)) await withSoundCopies(runtime, stored, batch, check, async () => {})
      if (purged.length > 0) check.notes.push(`It also holds ${formatCount(sumOfRows(purged), 'purged row')}.`)
      for (const batch of batchesOf(this.files))
        await withSoundCopies(runtime, stored, batch, check, async paths => {
          const count = await comparison.add(plan.queries.digests(this.cells(paths, batch), Side.output))
          check.rows += count
          onRows(count)
        })
    } finally {
      progress.stop()
    }
  }

  /** An archive's files go by one time. The rows that are asked for may lie outside the range by that one. */
  private async spanToRead(): Promise<Span> {
    const { scope } = this.job
    const asked = scope.range.span
    if (!this.sourceSide || !scope.selectsRows) return asked
    const found = await this.comparison.sourceSpan()
    if (!scope.range.isBounded) return found ?? ALL_TIME
    return found ? { start: Math.min(asked.start, found.start), end: Math.max(asked.end, found.end) } : asked
  }

  private cells(paths: string[], [{ columns }]: OpenFile[]): Rows {
    return this.plan.queries.ofCells(rowsOfFiles(paths, columns, this.table.schema))
  }

  /** Digests the table and the archives that hold some of its rows. */
  private async readSource({ session, parts }: SourceTableSide, onRows: (rows: number) => void): Promise<void> {
    const { job, comparison, table, check } = this
    const { queries, sources } = this.plan
    const { runtime } = job
    for (const part of parts)
      if (await mayHideRows(session, part)) check.omissions.push({ kind: 'hidden', names: [labelOf(part)] })
    const [related, columns] = [
      await readRelated(runtime, table, job.siblings),
      queries.compared.map(({ column }) => column),
    ]
    // only archives leave rows where they are, and then do not write them again
    for (const other of this.stored.kind === 'archive' ? related : []) {
      const theirs = relatedColumns(other.table!, columns)
      for (const batch of batchesOf(
        await openFiles(
          runtime,
          other.files.filter(file => !isPurged(file)),
          other.table,
        ),
      ))
        await withCopies(runtime, batch, true, paths => {
          const rows = queries.ofCells(rowsOfFiles(paths, batch[0].columns, other.table!.schema), theirs)
          return comparison.add(queries.digests(rows, Side.elsewhere))
        })
    }
    await withErasures([table, ...related.map(other => other.table!)], async erasures => {
      const erased = isErased(erasures, columns, queries.valueOf)
      const side =
        erasures.length > 0 ? `CASE WHEN ${erased} THEN ${Side.erasedSource} ELSE ${Side.source} END` : Side.source
      for (const live of sources)
        await overTable(comparison.engine, live, queries, rows => comparison.add(queries.digests(rows, side)), onRows)
    })
  }

  private async show(side: 'source' | 'output', mark: RowMark): Promise<ShownRow> {
    const { engine } = this.comparison
    const { queries, sources } = this.plan
    for (const live of side === 'source' ? sources : []) {
      const found = await overTable(engine, live, queries, rows => queries.find(engine, rows, mark))
      if (found) return found
    }
    for (const batch of side === 'output' ? batchesOf(this.files) : []) {
      const found = await withCopies(this.job.runtime, batch, false, paths =>
        queries.find(engine, this.cells(paths, batch), mark),
      )
      if (found) return found
    }
    return { name: 'one that has been replaced since', hasId: true, values: [] }
  }
}

export async function checkTable(
  job: TableJob,
  stored: Stored,
  sourceSide?: SourceTableSide,
  lag?: Lag,
): Promise<Check> {
  const { length } = stored.table!.schema
  const engine = await job.runtime.engine(length > PARALLEL_COLUMNS ? 'streaming' : 'grouping')
  const comparison = await Comparison.open(engine)
  try {
    const check = new TableCheck(job, stored, comparison, sourceSide)
    return await engine.withMemory(length * SHARE_OF_A_WRITE, 0, () => check.run(lag))
  } finally {
    await comparison.close()
  }
}

/** Checks an output against its own record alone. */
export async function checkIntact(job: TableJob, stored: Stored): Promise<Check> {
  return besideWriters(
    job.runtime,
    [stored],
    ([now]) => checkTable(job, now),
    ({ equal }) => !equal,
  )
}
