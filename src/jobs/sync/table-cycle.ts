import { ExportError, quoted } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { HOUR_MS, MIB } from '../../common/units.js'
import type { LocalFile, Output, StagedRows } from '../../parquet/output.js'
import { partitionColumns, withPartitions } from '../../parquet/partition.js'
import { identifier } from '../../parquet/sql.js'
import { planChunks } from '../../sources/postgres/chunks.js'
import { Wire } from '../../sources/postgres/decoder.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import type { PostgresSettings } from '../postgres-options.js'
import { readTable } from '../../sources/postgres/read.js'
import type { Session } from '../../sources/postgres/session.js'
import { decoderFor, planColumns } from '../../sources/postgres/types.js'
import type { Archive, Undated } from './archive.js'
import { sourceNameOf, widened } from './evolve.js'
import { Merger } from './merge.js'
import { type Slot, Slots } from './slots.js'
import { SourceRows } from './source-rows.js'
import {
  type Checked,
  type Fingerprint,
  FIRST_MS,
  type Span,
  timeline,
  UNDATED_FOLDER,
  type Window,
} from './windows.js'

/** A column without a zone holds local time, which can be this far behind UTC. */
const LARGEST_ZONE_LAG_MS = 12 * HOUR_MS

/** How much of large rows one query may have to sort. */
const HEAVY_BYTES = 32 * MIB
/** DuckDB keeps a query's small partitions to its end, and past this it would spill them to disk. */
const CLUSTERED_BYTES = 64 * MIB

type Stretch = Span & { window?: Window }

export interface CycleContext {
  output: Output
  session: Session
  archive: Archive
  settings: PostgresSettings
  table: TableInfo
  timestamp: SourceColumn
}

/** What a cycle has added to a table's archive. */
export interface Added {
  rows: number
  files: StagedRows[]
}

/**
 * One cycle for one table, in one snapshot. It compares each window's fingerprint with the source's,
 * fetches the windows that differ and the gaps that have rows, and adds what the files lack.
 */
export class TableCycle {
  private readonly source: SourceRows
  private readonly merger: Merger
  private readonly added: Added = { rows: 0, files: [] }

  constructor(private readonly context: CycleContext) {
    const { output, session, archive, table, timestamp } = context
    this.source = new SourceRows(session, table, timestamp)
    this.merger = new Merger(
      output,
      archive,
      table.columns.filter(({ inPrimaryKey }) => inPrimaryKey).map(({ name }) => name),
    )
  }

  /** Checks the rows dated from `fromMs` on, and the undated ones. The caller commits the files and the state. */
  async run(fromMs: number): Promise<Added> {
    const { archive, timestamp } = this.context
    const { windows, undated } = archive
    if (windows.length === 0 && !undated) {
      await this.fetch(timeline([], FIRST_MS), undefined)
      return this.added
    }
    const stretches = await this.changedStretches(
      timeline(windows, fromMs - (timestamp.base.name === 'timestamp' ? LARGEST_ZONE_LAG_MS : 0)),
    )
    const conditions = [
      ...(stretches.length > 0 ? [this.source.within(stretches)] : []),
      ...((await this.undatedChanged(undated)) ? [this.source.undated] : []),
    ]
    if (conditions.length > 0) await this.fetch(stretches, conditions.map(condition => `(${condition})`).join(' OR '))
    return this.added
  }

  private async changedStretches(all: Stretch[]): Promise<Stretch[]> {
    const { archive } = this.context
    const stretches = all.filter(({ window }) => !window?.foreign)
    const fingerprints = await this.source.fingerprints(stretches)
    const changed = await mapSettled(stretches.keys(), 1, async index => {
      const { window } = stretches[index]
      const now = fingerprints[index]
      if (!window) return now.count > 0
      return this.mayLackRows(
        window.checked,
        now,
        [archive.keyOf(window)],
        () => this.source.within([window]),
        checked => archive.setWindow({ ...window, checked }),
      )
    })
    return stretches.filter((_, index) => changed[index])
  }

  private async undatedChanged(undated: Undated | undefined): Promise<boolean> {
    const { archive } = this.context
    const now = await this.source.undatedFingerprint()
    if (!undated) return now.count > 0
    const keys = undated.paths.map(path => archive.keyOf(path))
    return this.mayLackRows(
      undated.checked,
      now,
      keys,
      () => this.source.undated,
      checked => archive.journal.set('undated', { ...undated, checked }),
    )
  }

  /** Whether files may lack some of the source's rows. Where the source has changed and they cannot, that is recorded. */
  private async mayLackRows(
    before: Checked | undefined,
    now: Fingerprint,
    keys: string[],
    condition: () => string,
    record: (checked: Checked) => void,
  ): Promise<boolean> {
    const {
      source,
      context: {
        output: { store },
      },
    } = this
    if (before?.identity === source.identity && before.count === now.count && before.sum === now.sum) return false
    if (now.count > 0) {
      const isRemoved = (await mapSettled(keys, 16, key => store.size(key))).includes(undefined)
      if (!isRemoved || (await source.hasGained(condition(), before, now))) return true
    }
    record(source.checked(now))
    return false
  }

  /** Reads the rows that meet a condition in one pass, and stages a file for each slot that they fall into. */
  private async fetch(stretches: Stretch[], where: string | undefined): Promise<void> {
    const { output, session, archive, settings, table, timestamp } = this.context
    const typeOptions = settings.typeOptions(table)
    if (typeOptions.asked.has(timestamp.name)) {
      throw new ExportError(
        `Its files are by ${quoted(timestamp.name)}, which must stay a timestamp. Leave that --column-type out.`,
      )
    }
    const plans = await planColumns(session, table, table.columns, where, typeOptions)
    await archive.evolve(plans)
    const indexes = new Map(plans.map((plan, index) => [plan.source.name, index]))
    const list = archive.columns.map(column => {
      const index = indexes.get(sourceNameOf(column)) ?? -1
      const value =
        index < 0
          ? `NULL::${column.type}`
          : widened(`(${plans[index].convert(`c${index}`)})`, plans[index].type, column.type, sourceNameOf(column))
      return `${value} AS ${identifier(column.name)}`
    })

    const slots = new Slots(stretches, session.mark.takenMs)
    const { feed, done } = readTable(session, {
      table,
      where,
      fetchSize: settings.fetchSize,
      columns: [...plans, { select: this.source.hash, decoder: decoderFor('', Wire.long), fedType: 'BIGINT' }],
      addedTypes: ['INTEGER'],
      // a condition picks few rows, and an index finds them quicker than page ranges would
      chunks: where === undefined ? await planChunks(session, table, undefined, settings.parallelism) : [undefined],
      onBatch: batch => slots.assign(batch, indexes.get(timestamp.name)!),
    })
    const select = `SELECT ${[...list, ...partitionColumns(`c${plans.length + 1}`)].join(', ')}`
    if (!(await feed.hasRows())) return done
    const engine = await output.engine()
    const queries = async (copy: (select: string) => Promise<void>): Promise<void> => {
      while (await feed.hasRows())
        await feed.read(
          engine,
          from => copy(`${select} ${from}`),
          ({ bytes, heavyBytes }) => heavyBytes >= HEAVY_BYTES || (bytes >= CLUSTERED_BYTES && slots.areClustered),
        )
      await done
    }
    await withPartitions(output, { queries, footer: archive.footer(archive.version), ordered: false }, files =>
      this.stageSlots(slots, files),
    )
  }

  private async stageSlots(slots: Slots, files: Map<string, LocalFile>): Promise<void> {
    const { archive } = this.context
    const fileOf = ({ id, count }: Slot): LocalFile => {
      const file = files.get(String(id))
      if (file?.rows !== count)
        throw new ExportError(`${count} rows were read but ${file?.rows ?? 0} written. Report this as a bug.`)
      return file
    }
    const { dated, undated } = slots
    const pieces = await mapSettled(
      dated.filter(({ window }) => !window),
      16,
      slot => this.stageNew(slot, fileOf(slot)),
    )
    await mapSettled(
      dated.filter(({ window }) => window),
      2,
      slot => this.stageWindow(slot.window!, slot, fileOf(slot)),
    )
    if (undated.count > 0) await this.stageUndated(undated, fileOf(undated))
    // the sums taken while reading do not divide, so the pieces of a split window are asked for
    const split = pieces.flat()
    const fingerprints = await this.source.fingerprints(split)
    split.forEach((span, index) =>
      archive.setWindow({ ...span, version: archive.version, checked: this.source.checked(fingerprints[index]) }),
    )
  }

  /** Stages a new window and records it. If it had to be split, returns the pieces instead. */
  private async stageNew(slot: Slot, fetched: LocalFile): Promise<Span[]> {
    const { archive, session, settings } = this.context
    const pieces = await this.merger.stageNew(slot.span(session.mark.takenMs), fetched, settings.fileBytes)
    for (const { file } of pieces) this.keep(file, file.rows)
    if (pieces.length > 1) return pieces.map(({ span }) => span)
    archive.setWindow({ ...pieces[0].span, version: archive.version, checked: this.source.checked(slot.fingerprint) })
    return []
  }

  private async stageWindow(window: Window, slot: Slot, fetched: LocalFile): Promise<void> {
    const { archive } = this.context
    const merged = await this.merger.stageMerged(archive.keyOf(window), window.version, fetched)
    if (merged) this.keep(merged.file, merged.added)
    archive.setWindow({ ...window, checked: this.source.checked(slot.fingerprint) })
  }

  private async stageUndated(slot: Slot, fetched: LocalFile): Promise<void> {
    const {
      output,
      archive,
      session: { mark },
    } = this.context
    const { version, paths: known } = archive.undated ?? { version: archive.version, paths: [] }
    const sizes = await mapSettled(known, 16, path => output.store.size(archive.keyOf(path)))
    const paths = known.filter((_, index) => sizes[index] !== undefined)
    const missing = await output.withFiles(
      paths.map(path => archive.keyOf(path)),
      held => this.merger.missingRows(held, version, fetched),
    )
    let ms = mark.takenMs
    while (known.includes(`${UNDATED_FOLDER}/${ms}_${ms}.parquet`)) ms++
    if (missing.rows > 0) {
      paths.push(`${UNDATED_FOLDER}/${ms}_${ms}.parquet`)
      this.keep(
        await output.stageLocal(archive.keyOf(paths.at(-1)!), missing, archive.journal.stateFolder),
        missing.rows,
      )
    }
    archive.journal.set('undated', { version, paths, checked: this.source.checked(slot.fingerprint) })
  }

  private keep(file: StagedRows, rows: number): void {
    this.added.files.push(file)
    this.added.rows += rows
  }
}
