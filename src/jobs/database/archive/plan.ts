// What a cycle has to do for a table before it looks at any row: which columns, which axis, and how much to check.
import { ExportError } from '../../../common/errors.js'
import { type PartitionChoice, partitionKeysFor } from '../../../common/partitions.js'
import { MIB } from '../../../common/units.js'
import { sourceNameOf } from '../../../schema/column.js'
import { type Timing, WindowQueries } from '../../../sources/postgres/changes/window-queries.js'
import { type Mapping, withEarlierValues } from '../../../sources/postgres/columns.js'
import { primaryKey, type SourceColumn, type TableInfo } from '../../../sources/postgres/describe.js'
import { hasValue } from '../../../sources/postgres/probes.js'
import { chooseFallback, chooseTimestamp, isTime } from '../../../sources/postgres/time-column.js'
import { NO_ROW, planColumns } from '../../../sources/postgres/types.js'
import type { Descriptor } from '../../../table/state/entries.js'
import { SERVER_START, type TableUpdate } from '../table-update.js'
import { type ArchiveSettings, filesOf, filesWithGoneRows, HAS_STATUSES, windowsOf } from './archive.js'
import { evolveColumns, type Evolved } from './columns.js'

/** A changed row rewrites its file, so a table without a time has about this much of its pages in each. */
export const KEYED_FILE_BYTES = 32 * MIB

/** How a run asks for a table's rows to be divided. An archive remembers what is left out. */
export interface AskedTiming {
  timestamp?: string
  partitionBy?: PartitionChoice
}

/** Chooses the time columns. Those that the archive uses are followed through renames. */
function chooseTiming(
  table: TableInfo,
  mapping: Mapping,
  kept: ArchiveSettings,
  asked: AskedTiming,
): Timing & { hasChanged: boolean } {
  const { columns } = table
  const followed = (name: string | null | undefined): SourceColumn | undefined =>
    columns.find(column => isTime(column) && mapping.has(column) && sourceNameOf(mapping.get(column)!) === name)
  const partitionBy = kept.partitionBy ?? (kept.timestamp === undefined ? asked.partitionBy : undefined) ?? 'day'
  if (kept.timestamp === null) {
    if (asked.timestamp === undefined) return { partitionBy, hasChanged: false }
    throw new ExportError('Its files are by its keys. To go by --timestamp-column, export the table to another output.')
  }
  if (kept.timestamp !== undefined && (asked.partitionBy ?? partitionBy) !== partitionBy)
    throw new ExportError(
      `Its files were written with --partition-by ${partitionBy}. Leave that option out, or choose another output.`,
    )
  const successor = columns.find(column => isTime(column) && column.name === kept.timestamp)?.name
  const timestamp = chooseTimestamp(
    table,
    asked.timestamp ?? (followed(kept.timestamp) ? undefined : successor),
    followed(kept.timestamp),
  )
  if (!timestamp && kept.timestamp !== undefined)
    throw new ExportError(
      'Its files are by time, and it has no time column any more. Export it to another output with --all-tables.',
    )
  const keptFallback = followed(kept.fallback)
  const fallback =
    timestamp && (keptFallback && keptFallback !== timestamp ? keptFallback : chooseFallback(columns, timestamp))
  const hasChanged =
    timestamp !== followed(kept.timestamp) || fallback !== keptFallback || Boolean(kept.fallback) !== Boolean(fallback)
  return { timestamp, fallback, partitionBy, hasChanged }
}

/** Names the columns whose text decides a row's cell. */
function keysOf({ columns }: TableInfo): string {
  const key = primaryKey(columns)
  return (key.length > 0 ? key : columns)
    .map(({ number, declared, base }) => [number, declared, base.labels].join(' '))
    .join()
}

/** One table in one snapshot, as it compares with its archive. */
export class ArchivePlan {
  readonly timing: Timing
  readonly queries: WindowQueries
  readonly descriptor: Descriptor
  readonly settings: ArchiveSettings
  /** Whether rows may now belong in other windows than those that hold them. */
  readonly hasNewAxis: boolean
  /** Whether the archive has never been compared with its table, as when it was rebuilt from its files. */
  readonly isUnchecked: boolean
  /** A server that is restored from a disk snapshot hands out the same transaction ids again. That takes a restart. */
  readonly hasRestarted: boolean

  constructor(
    private readonly update: TableUpdate,
    asked: AskedTiming,
  ) {
    const { session, source, origin, mapping, table } = update
    const kept: ArchiveSettings = table.settings
    const { hasChanged, ...timing } = chooseTiming(source, mapping, kept, asked)
    const { timestamp, fallback, partitionBy } = timing
    this.timing = timing
    this.queries = new WindowQueries(session, source, timing, origin)
    this.descriptor = {
      kind: 'archive',
      time: [timestamp, fallback].flatMap(column => column?.name ?? []),
      partitions: timestamp ? partitionKeysFor(partitionBy) : [],
      maxFileBytes: timestamp ? undefined : KEYED_FILE_BYTES,
    }
    this.settings = {
      timestamp: timestamp?.name ?? null,
      fallback: fallback?.name,
      keys: timestamp ? undefined : keysOf(source),
      partitionBy,
      newColumns: update.settings.newColumns ?? kept.newColumns,
    }
    this.hasNewAxis = hasChanged || this.settings.keys !== kept.keys
    this.isUnchecked = !table.lineage
    this.hasRestarted = (table.position(SERVER_START) ?? session.serverStart) !== session.serverStart
  }

  /** The archive's columns once they hold the rows that meet a condition. */
  async columnsFor(where: string | undefined): Promise<Evolved[]> {
    const { session, source, table, types, mapping } = this.update
    const plans = await planColumns(session, source, source.columns, where, withEarlierValues(types, mapping))
    return evolveColumns(table.schema, mapping, source, plans, this.descriptor.partitions)
  }

  /** Whether any archived row may differ from the table's though no row has been written, so that all must be compared. */
  async needsWhole(): Promise<boolean> {
    const { session, source, table } = this.update
    if (windowsOf(table).length === 0 && filesOf(table).length === 0) return false
    const evolved = await this.columnsFor(NO_ROW)
    if (this.isUnchecked || this.hasNewAxis || evolved.some(({ retyped }) => retyped)) return true
    const hasVersions = this.timing.timestamp && source.columns.some(({ inPrimaryKey }) => inPrimaryKey)
    if (hasVersions && !table.position(HAS_STATUSES) && filesWithGoneRows(table, filesOf(table)).length > 0) return true
    // a column with a default gives every row a value, and writes none of them
    return hasValue(
      session,
      source,
      evolved.flatMap(({ old, plan }) => (old ? [] : plan!.source)),
    )
  }
}
