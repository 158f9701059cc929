// What a cycle has to do for a table before it looks at any row: which columns, which axis, and how much to check.
import { randomUUID } from 'node:crypto'

import { ExportError } from '../../../common/errors.js'
import { identifier } from '../../../parquet/sql.js'
import { sourceNameOf } from '../../../schema/column.js'
import { rowsOf, type SourceColumn, type TableInfo } from '../../../sources/postgres/describe.js'
import type { Session } from '../../../sources/postgres/session.js'
import { NO_ROW, planColumns, type TypeOptions } from '../../../sources/postgres/types.js'
import type { NewColumns } from '../../../table/state/entries.js'
import { type Archive, type ArchiveSettings, filesOf, type Relation } from './archive.js'
import { mapColumns, type Mapping, withRemembered } from '../mapping.js'
import { type Evolved, evolveColumns } from './columns.js'
import type { SyncPartition } from './layout.js'
import { SourceRows, type Timing } from './source-rows.js'
import { chooseFallback, chooseTimestamp, isTime } from '../timestamp-column.js'

/** What a run asks for that shapes a table's archive. An archive remembers what is left out. */
export interface AskedShape extends Pick<ArchiveSettings, 'redactions' | 'redacted'> {
  timestamp?: string
  partitionBy?: SyncPartition
  newColumns?: NewColumns
  types: TypeOptions
  hasChosenColumns: boolean
}

/** Chooses the time columns. Those that the archive uses are followed through renames. */
function chooseTiming(
  table: TableInfo,
  mapping: Mapping,
  kept: ArchiveSettings,
  asked: AskedShape,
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
    columns,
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
  const key = columns.filter(({ inPrimaryKey }) => inPrimaryKey)
  return (key.length > 0 ? key : columns)
    .map(({ number, declared, base }) => [number, declared, base.labels].join(' '))
    .join()
}

/** One table in one snapshot, as it compares with its archive. */
export class TablePlan {
  readonly timing: Timing
  readonly source: SourceRows
  readonly settings: ArchiveSettings
  /** Whether rows may now belong in other windows than those that hold them. */
  readonly hasNewAxis: boolean
  /** Whether the archive has seen this very table, with these partitions, before. */
  readonly isKnown: boolean
  private readonly isSameTable: boolean | undefined
  private readonly mapping: Mapping
  private readonly types: TypeOptions

  constructor(
    private readonly session: Session,
    private readonly archive: Archive,
    readonly table: TableInfo,
    private readonly origin: string,
    asked: AskedShape,
  ) {
    const { relation } = archive
    const kept = archive.table.settings
    this.isSameTable = relation && relation.origin === origin && relation.oid === table.oid
    const members = new Set(relation?.members)
    this.isKnown = Boolean(this.isSameTable) && table.members.every(oid => members.has(oid))
    this.mapping = mapColumns(archive.table.schema, table.columns, this.isSameTable)
    const { hasChanged, ...timing } = chooseTiming(table, this.mapping, kept, asked)
    const portable = asked.types.portable || kept.portable
    this.timing = timing
    this.source = new SourceRows(session, table, timing, origin)
    this.types = withRemembered({ ...asked.types, portable: portable ?? false }, this.mapping)
    this.settings = {
      timestamp: timing.timestamp?.name ?? null,
      fallback: timing.fallback?.name,
      keys: timing.timestamp ? undefined : keysOf(table),
      partitionBy: timing.partitionBy,
      portable,
      hasChosenColumns: asked.hasChosenColumns || undefined,
      newColumns: asked.newColumns ?? kept.newColumns,
      redactions: asked.redactions,
      redacted: asked.redacted,
    }
    this.hasNewAxis = hasChanged || this.settings.keys !== kept.keys
  }

  /** The relation to record, given the ids of further archives that hold some of its rows. */
  relation(kin: string[]): Relation {
    const { origin, table } = this
    const { relation: old } = this.archive
    const members = new Set(table.members)
    const former = old?.origin === origin ? [...old.former, ...old.members].filter(oid => !members.has(oid)) : []
    return {
      id: old?.id ?? randomUUID(),
      origin,
      oid: table.oid,
      members: table.members.toSorted((a, b) => a - b),
      former: [...new Set(former)],
      kin: [...new Set([...(old?.kin ?? []), ...kin])],
    }
  }

  /** The archive's columns once they hold the rows that meet a condition. */
  async columnsFor(where: string | undefined): Promise<Evolved[]> {
    const { session, table } = this
    const plans = await planColumns(session, table, table.columns, where, this.types)
    return evolveColumns(this.archive.table.schema, this.mapping, plans)
  }

  /** Whether any archived row may differ from the table's though no row has been written, so that all must be compared. */
  async needsWhole(): Promise<boolean> {
    const { archive, session, table } = this
    if (archive.windows.length === 0 && filesOf(archive.table).length === 0) return false
    const evolved = await this.columnsFor(NO_ROW)
    if (!archive.relation || this.hasNewAxis || evolved.some(({ retyped }) => retyped)) return true
    // a column with a default gives every row a value, and writes none of them
    const added = evolved.filter(({ old }) => !old).map(({ plan }) => `num_nulls(${identifier(plan!.source.name)}) = 0`)
    return added.length > 0 && (await session.query(`SELECT ${rowsOf(table, added.join(' OR '))} LIMIT 1`)).length > 0
  }
}
