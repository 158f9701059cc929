// Checks a snapshot or an archive, alone or against its table.
import { posix } from 'node:path'

import { listed } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { ProgressView } from '../../monitor/progress.js'
import type { Runtime } from '../../run/runtime.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { joinSchemas } from '../../schema/join.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import type { Session } from '../../sources/postgres/session.js'
import { joinKey } from '../../store/store.js'
import { isErased, withErasures } from '../../table/erasures.js'
import { TableView } from '../../table/table.js'
import { mirroredOf } from '../database/mirror/state.js'
import { redactColumns, redactedIn } from '../database/redactions.js'
import { batchesOf, type OpenFile, openFiles, rowsOfFiles, withCopies } from '../../table/files.js'
import { readTable, type Stored } from '../../stored/find.js'
import type { ArchiveSettings, Relation } from '../database/archive/archive.js'
import { TimeAxis } from '../database/archive/axis.js'
import { redactionsFor } from '../database/run-redactions.js'
import { chooseTimestamp } from '../database/timestamp-column.js'
import { END_MS, FIRST_MS } from '../database/archive/windows.js'
import { Comparison, type RowMark, Side } from './comparison.js'
import { checkRecord, withSoundCopies } from './own-record.js'
import { addFindings, type Check, newCheck, type ShownRow } from './report.js'
import { ComparedColumn } from './row-values.js'
import { type LiveTable, overTable, RowShape } from './table-rows.js'

export interface TableJob {
  runtime: Runtime
  range: TimeRange
  progress: ProgressView
}

/** The table as a snapshot of the database sees it. */
export interface Opposite {
  session: Session
  table: TableInfo
}

/** The other archives that hold rows of an archive's table. */
async function kinOf(runtime: Runtime, table: TableView): Promise<Stored[]> {
  const kin = table.position<Relation>('relation')?.kin ?? []
  const root = posix.dirname(table.folder).replace(/^\.$/, '')
  const names = kin.length > 0 ? (await runtime.store.folders(root)).filter(name => name.startsWith('table=')) : []
  const found = await mapSettled(names, 8, async name => {
    const { id = '' } = (await TableView.read(runtime, joinKey(root, name))).position<Relation>('relation') ?? {}
    return kin.includes(id) ? [await readTable(runtime, joinKey(root, name))] : []
  })
  return found.flat()
}

class TableCheck {
  private readonly check: Check
  private readonly table: TableView<ArchiveSettings>
  private files: OpenFile[] = []
  private schema: Column[] = []
  private shape!: RowShape
  private live?: LiveTable

  constructor(
    private readonly job: TableJob,
    private readonly stored: Stored,
    private readonly comparison: Comparison,
  ) {
    this.check = newCheck(stored.place, stored.kind !== 'snapshot')
    this.table = stored.table as TableView<ArchiveSettings>
  }

  async run(opposite: Opposite | undefined): Promise<Check> {
    const { job, stored, check, comparison, table } = this
    const { runtime } = job
    this.files = await checkRecord(runtime, stored, job.range, check)
    const inFiles = [...new Set(this.files.map(({ columns }) => columns))].reduce(joinSchemas, [])
    this.schema =
      table.mark.listsFiles && table.schema.length > 0 ? table.schema : (stored.manifest?.columns ?? inFiles)
    this.plan(opposite)
    const { shape, live } = this
    const progress = job.progress(`Reading ${stored.place}`, 'row')
    const total = this.files.reduce((sum, { rows }) => sum + rows, 0) * (live ? 2 : 1)
    let rows = 0
    const onRows = (count: number): void => progress.update((rows += count), Math.min(rows / total, 0.99))
    try {
      for (const batch of batchesOf(this.files))
        await withSoundCopies(runtime, batch, check, async paths =>
          onRows(await comparison.add(shape.digests(this.cells(paths, batch), Side.output))),
        )
      check.rows = rows
      if (check.faults.length > 0) return check
      if (live) await this.readSource(live, onRows)
    } finally {
      progress.stop()
    }
    const hasKey = shape.identity.length > 0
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
    return this.shape.ofCells(rowsOfFiles(paths, columns, this.schema))
  }

  /** Pairs the output's columns with the table's, and chooses those that identify and date a row. */
  private plan(opposite: Opposite | undefined): void {
    const { job, stored, check, table } = this
    const { manifest, kind } = stored
    const { settings } = table
    const present =
      kind === 'archive' && opposite ? this.schema.filter(({ number }) => number !== undefined) : this.schema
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
      const isChosen = kind === 'snapshot' ? (manifest?.hasChosenColumns ?? true) : settings.hasChosenColumns
      if (isChosen) check.notes.push(`${listed(lacking)} were not exported, and are not compared.`)
      else check.faults.push(`The output has no column ${listed(lacking)}. Export again.`)
    }
    const timeNames =
      kind === 'snapshot' && sources
        ? [chooseTimestamp(opposite.table, sources, undefined, undefined)?.name]
        : [settings.timestamp, settings.fallback]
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
    this.shape = new RowShape(compared, identity, times, job.range)
    if (!opposite) return
    const [time, fallback] = times.map(sourceOf)
    const span = { start: Math.max(job.range.startMs, FIRST_MS), end: Math.min(job.range.endMs, END_MS) }
    // the rows are narrowed again once they are here, so this only spares reading the others
    const within =
      job.range.isBounded && time && kind === 'archive'
        ? new TimeAxis(time, fallback, 'none', 0).within([span])
        : undefined
    this.live = { ...opposite, columns: columns.map(column => sourceOf(column)!), where: manifest?.where ?? within }
  }

  /** The table's columns as they were to be exported. */
  private sourceColumns(source: TableInfo): SourceColumn[] {
    const { table, stored } = this
    const { redactions } = table.settings
    const mirrored = mirroredOf(table)
    if (stored.kind === 'snapshot' && !mirrored)
      return redactColumns(source.columns, redactedIn(redactions, source, source.columns))
    return redactionsFor(
      redactions,
      source,
      table,
      (mirrored ?? table.position<Relation>('relation'))?.oid === source.oid,
    ).columns
  }

  /** Digests the table and the archives that hold some of its rows. */
  private async readSource(live: LiveTable, onRows: (rows: number) => void): Promise<void> {
    const { job, comparison, shape, table } = this
    const { runtime } = job
    const kin = await kinOf(runtime, table)
    for (const other of kin) {
      for (const batch of batchesOf(await openFiles(runtime, other.files, other.table)))
        await withCopies(runtime, batch, true, paths =>
          comparison.add(shape.digests(this.cells(paths, batch), Side.elsewhere)),
        )
    }
    return withErasures([table, ...kin.map(other => other.table!)], async erasures => {
      const erased = isErased(
        erasures,
        shape.compared.map(({ column }) => column),
        shape.valueOf,
      )
      const side =
        erasures.length > 0 ? `CASE WHEN ${erased} THEN ${Side.erasedSource} ELSE ${Side.source} END` : Side.source
      await overTable(comparison.engine, live, shape, rows => comparison.add(shape.digests(rows, side)), onRows)
    })
  }

  private async show(side: 'source' | 'output', mark: RowMark): Promise<ShownRow> {
    const { job, shape, live, comparison } = this
    const { engine } = comparison
    if (side === 'source') return (await overTable(engine, live!, shape, rows => shape.find(engine, rows, mark)))!
    for (const batch of batchesOf(this.files)) {
      const found = await withCopies(job.runtime, batch, false, paths =>
        shape.find(engine, this.cells(paths, batch), mark),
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
