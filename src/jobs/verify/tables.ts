// Checks a snapshot or an archive, alone or against its table.
import { listed } from '../../common/errors.js'
import { END_MS, FIRST_MS } from '../../common/spans.js'
import { mapSettled } from '../../common/tasks.js'
import type { ProgressView } from '../../monitor/progress.js'
import type { Runtime } from '../../run/runtime.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { TimeAxis } from '../../sources/postgres/changes/axis.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { redactionsFor } from '../../sources/postgres/redactions.js'
import type { Session } from '../../sources/postgres/session.js'
import { chooseTimestamp } from '../../sources/postgres/time-column.js'
import { joinKey, parentOf } from '../../store/store.js'
import { readStored, type Stored } from '../../stored/find.js'
import { isErased, withErasures } from '../../table/erasures.js'
import { batchesOf, type OpenFile, openFiles, rowsOfFiles, withCopies } from '../../table/files.js'
import { liveColumns, timeColumns } from '../../table/identity.js'
import { isCopy } from '../../table/layouts.js'
import { readSiblings, relatedFolders, type Siblings } from '../../table/siblings.js'
import type { TableView } from '../../table/table.js'
import { Comparison, type RowMark, Side } from './comparison.js'
import { checkRecord, withSoundCopies } from './own-record.js'
import { addFindings, type Check, newCheck, type ShownRow } from './report.js'
import { ComparedColumn } from './row-values.js'
import { type LiveTable, overTable, RowQueries } from './table-rows.js'

export interface TableJob {
  runtime: Runtime
  range: TimeRange
  progress: ProgressView
  /** By the folder that they lie in, once they have been read. */
  siblings: Map<string, Siblings>
}

/** The table as a snapshot of the database sees it. */
export interface Opposite {
  session: Session
  table: TableInfo
}

/** The other tables of an output that have held rows of the same table of the database. */
async function relatedTo({ runtime, siblings }: TableJob, { folder, lineage }: TableView): Promise<Stored[]> {
  if (!lineage?.related.length) return []
  const root = parentOf(folder)
  const folders = async (): Promise<string[]> =>
    (await runtime.store.folders(root)).sort().map(name => joinKey(root, name))
  if (!siblings.has(root)) siblings.set(root, await readSiblings(runtime, await folders()))
  return mapSettled(relatedFolders(siblings.get(root)!, folder, lineage), 8, each => readStored(runtime, each))
}

class TableCheck {
  private readonly check: Check
  private readonly table: TableView
  private files: OpenFile[] = []
  private queries!: RowQueries
  private live?: LiveTable

  constructor(
    private readonly job: TableJob,
    private readonly stored: Stored,
    private readonly comparison: Comparison,
  ) {
    this.check = newCheck(stored.place, !isCopy(stored.kind))
    this.table = stored.table!
  }

  async run(opposite: Opposite | undefined): Promise<Check> {
    const { job, stored, check, comparison } = this
    const { runtime } = job
    this.files = await checkRecord(runtime, stored, job.range, check)
    this.plan(opposite)
    const { queries, live } = this
    const progress = job.progress(`Reading ${stored.place}`, 'row')
    const total = this.files.reduce((sum, { rows }) => sum + rows, 0) * (live ? 2 : 1)
    let rows = 0
    const onRows = (count: number): void => progress.update((rows += count), Math.min(rows / total, 0.99))
    try {
      for (const batch of batchesOf(this.files))
        await withSoundCopies(runtime, batch, check, async paths =>
          onRows(await comparison.add(queries.digests(this.cells(paths, batch), Side.output))),
        )
      check.rows = rows
      if (check.faults.length > 0) return check
      if (live) await this.readSource(live, onRows)
    } finally {
      progress.stop()
    }
    const hasKey = queries.identity.length > 0
    const findings = await comparison.compare({
      hasSource: Boolean(live),
      byContent: !hasKey,
      isUnique: hasKey,
      keepsRows: check.keepsRows,
    })
    await addFindings(check, findings, Boolean(live), (side, mark) => this.show(side, mark))
    return check
  }

  private cells(paths: string[], [{ columns }]: OpenFile[]): string {
    return this.queries.ofCells(rowsOfFiles(paths, columns, this.table.schema))
  }

  /** Pairs the output's columns with the table's, and chooses those that identify and date a row. */
  private plan(opposite: Opposite | undefined): void {
    const { job, stored, check, table } = this
    const { kind } = stored
    const present = opposite ? liveColumns(table) : table.schema
    const sources = opposite && this.sourceColumns(opposite.table)
    const sourceOf = (column: Column): SourceColumn | undefined =>
      sources?.find(({ name }) => name === sourceNameOf(column))
    const columns = present.filter(column => !sources || sourceOf(column))
    const gone = present.filter(column => !columns.includes(column)).map(({ name }) => name)
    const lacking =
      sources?.filter(source => !columns.some(column => sourceOf(column) === source)).map(({ name }) => name) ?? []
    if (gone.length > 0)
      (check.keepsRows ? check.notes : check.faults).push(`The source has no column ${listed(gone)}.`)
    if (lacking.length > 0) {
      const isChosen = table.settings.hasChosenColumns
      if (isChosen) check.unexported = lacking
      if (isChosen) check.notes.push(`${listed(lacking)} were not exported, and are not compared.`)
      else check.faults.push(`The output has no column ${listed(lacking)}. Export again.`)
    }
    const timeNames =
      isCopy(kind) && sources
        ? [chooseTimestamp({ ...opposite.table, columns: sources }, undefined, undefined)?.name]
        : timeColumns(table).map(sourceNameOf)
    const times = timeNames.flatMap(name => columns.findLast(column => sourceNameOf(column) === name) ?? [])
    if (job.range.isBounded && times.length === 0)
      check.notes.push('It has no time column, so all its rows were checked.')
    const isWholeKey = opposite?.table.columns.every(
      ({ name, inPrimaryKey }) => !inPrimaryKey || columns.some(column => sourceNameOf(column) === name),
    )
    const isKey = (column: Column): boolean | undefined =>
      kind === 'archive' && opposite ? isWholeKey && sourceOf(column)!.inPrimaryKey : column.key
    const key = kind === 'superseded' ? [] : columns.filter(isKey)
    const identity = key.length > 0 && kind === 'archive' ? [...new Set([...key, ...times.slice(0, 1)])] : key
    const compared = columns.map(
      column => new ComparedColumn(column, /^int\d$/.test(sourceOf(column)?.base.name ?? '')),
    )
    this.queries = new RowQueries(compared, identity, times, job.range)
    if (!opposite) return
    const [time, fallback] = times.map(sourceOf)
    const span = { start: Math.max(job.range.startMs, FIRST_MS), end: Math.min(job.range.endMs, END_MS) }
    // the rows are narrowed again once they are here, so this only spares reading the others
    const within =
      job.range.isBounded && time && kind === 'archive'
        ? new TimeAxis(time, fallback, 'none', 0).within([span])
        : undefined
    this.live = {
      ...opposite,
      columns: columns.map(column => sourceOf(column)!),
      where: table.sourceTable?.where ?? within,
    }
  }

  /** The table's columns as they were to be exported. */
  private sourceColumns(source: TableInfo): SourceColumn[] {
    const { settings, lineage } = this.table
    const applied = { redacted: settings.redacted, isSameTable: lineage?.oid === source.oid }
    return redactionsFor(settings.redactions, source, [applied]).columns
  }

  /** Digests the table and the archives that hold some of its rows. */
  private async readSource(live: LiveTable, onRows: (rows: number) => void): Promise<void> {
    const { job, comparison, queries, table } = this
    const { runtime } = job
    const related = await relatedTo(job, table)
    // only archives leave rows where they are, and then do not write them again
    for (const other of this.stored.kind === 'archive' ? related : []) {
      for (const batch of batchesOf(await openFiles(runtime, other.files, other.table)))
        await withCopies(runtime, batch, true, paths =>
          comparison.add(queries.digests(this.cells(paths, batch), Side.elsewhere)),
        )
    }
    return withErasures([table, ...related.map(other => other.table!)], async erasures => {
      const erased = isErased(
        erasures,
        queries.compared.map(({ column }) => column),
        queries.valueOf,
      )
      const side =
        erasures.length > 0 ? `CASE WHEN ${erased} THEN ${Side.erasedSource} ELSE ${Side.source} END` : Side.source
      await overTable(comparison.engine, live, queries, rows => comparison.add(queries.digests(rows, side)), onRows)
    })
  }

  private async show(side: 'source' | 'output', mark: RowMark): Promise<ShownRow> {
    const { job, queries, live, comparison } = this
    const { engine } = comparison
    if (side === 'source') return (await overTable(engine, live!, queries, rows => queries.find(engine, rows, mark)))!
    for (const batch of batchesOf(this.files)) {
      const found = await withCopies(job.runtime, batch, false, paths =>
        queries.find(engine, this.cells(paths, batch), mark),
      )
      if (found) return found
    }
    return { name: 'one that has been replaced since', hasId: true, values: [] }
  }
}

export async function checkTable(job: TableJob, stored: Stored, opposite?: Opposite): Promise<Check> {
  const comparison = await Comparison.open(await job.runtime.engine('grouping'))
  return new TableCheck(job, stored, comparison).run(opposite).finally(() => comparison.close())
}
