// Pairs an output's columns with those of its table, and chooses the rows to compare.
import { listed } from '../../common/errors.js'
import { type Column, keyColumns, sourceNameOf } from '../../schema/column.js'
import { keyOf } from '../../schema/redactions.js'
import { hasUniqueKey } from '../../sources/postgres/columns.js'
import { allOf, primaryKey, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { hasColumnLike } from '../../sources/postgres/inventory.js'
import type { Session } from '../../sources/postgres/session.js'
import { chooseTimestamp } from '../../sources/postgres/time-column.js'
import { pairColumns } from '../../stored/digest/paired-columns.js'
import { ComparedColumn } from '../../stored/digest/row-values.js'
import { type LiveTable, RowQueries } from '../../stored/digest/table-rows.js'
import type { Stored } from '../../stored/find.js'
import { timeColumns } from '../../table/identity.js'
import type { LogEntry } from '../../table/purge-log.js'
import type { Pairing } from './inventory.js'
import type { Check } from './report.js'
import type { Scope } from './scope.js'
import { selectionOf } from './selection.js'

/** A pairing as a snapshot of the database sees it. */
export interface SourceTableSide extends Pick<Pairing, 'isPartial' | 'detached' | 'partitionKeys'> {
  session: Session
  table: TableInfo
  parts: TableInfo[]
  /** What the output's purge log had just before that snapshot. */
  purgeLog: LogEntry[]
}

export interface TablePlan {
  queries: RowQueries
  sources: LiveTable[]
  /** Set if only some of the output's rows are asked for and it is not known which. Then no row counts as extra. */
  isPartial: boolean
}

/** The plan for an output alone. */
export function planAlone({ kind, table }: Stored, { range }: Scope, check: Check): TablePlan {
  const [columns, times] = [table!.schema, timeColumns(table!)]
  const key = kind === 'superseded' ? [] : keyColumns(columns)
  const within = { range, columns: range.isBounded ? times : [] }
  check.rangeColumns = within.columns.map(sourceNameOf)
  const compared = columns.map(column => new ComparedColumn(column))
  return {
    queries: new RowQueries(compared, identityIn(kind, key, times), times, within),
    sources: [],
    isPartial: false,
  }
}

/** An archive keeps a version of a row for each time that it has had. */
const identityIn = (kind: Stored['kind'], key: Column[], times: Column[]): Column[] =>
  key.length > 0 && kind === 'archive' ? [...new Set([...key, ...times.slice(0, 1)])] : key

/** The plan for an output and its table. It notes in the check which columns cannot be compared, and why. */
export function planComparison(stored: Stored, sourceSide: SourceTableSide, scope: Scope, check: Check): TablePlan {
  const { kind } = stored
  const { sourceTable, settings } = stored.table!
  if (settings.redactions?.key) keyOf(settings.redactions.key, stored.place)
  const { session, table: whole, parts, partitionKeys, detached } = sourceSide
  const { compared, sources, omissions, faults, gone } = pairColumns(stored.table!, whole)
  const columns = compared.map(({ column }) => column)
  const sourceOf = (column: Column): SourceColumn => sources[columns.indexOf(column)]
  const bySource = new Map(columns.map(column => [sourceNameOf(column), column]))
  if (gone.length > 0) (check.keepsRows ? check.notes : check.faults).push(`The source has no column ${listed(gone)}.`)
  check.faults.push(...faults)
  // a condition of the proof stands for a DELETE, which takes the rows that the export has left out too
  const exported = scope.where === undefined ? sourceTable?.where : undefined
  if (exported !== undefined) omissions.push({ kind: 'where', names: [exported] })
  check.omissions.push(...omissions)
  if (detached.length > 0) check.notes.push(`It answers for ${listed(detached)} too, whose rows it has taken before.`)

  const timeNames = timeColumns(stored.table!).map(sourceNameOf)
  const times = timeNames.flatMap(name => bySource.get(name) ?? [])
  const isWholeKey = hasUniqueKey(whole) && primaryKey(whole.columns).every(({ name }) => bySource.has(name))
  const key = columns.filter(column => (kind === 'archive' ? isWholeKey && sourceOf(column).inPrimaryKey : column.key))
  // a snapshot or mirror has no time column of its own, and takes the one that an archive would
  const own = times.length > 0 ? timeNames : [chooseTimestamp(whole, undefined, undefined)?.name]
  const named = [...own, ...partitionKeys]
  const rangeColumns = selectionOf(scope, whole, named).columns.map(({ name }) => name)
  const isTime = (name: string): boolean =>
    /^(DATE|TIMESTAMP)/.test(compared.find(({ column }) => column === bySource.get(name))?.type ?? '')
  const isNarrowed = rangeColumns.every(isTime)
  check.rangeColumns = rangeColumns
  if (scope.range.isBounded && rangeColumns.length === 0)
    check.notes.push('It has no time column, so all its rows were checked.')

  const within = { range: scope.range, columns: isNarrowed ? rangeColumns.map(name => bySource.get(name)!) : [] }
  return {
    queries: new RowQueries(compared, identityIn(kind, key, times), times, within),
    sources: parts.map(table => {
      const isShared = hasColumnLike(table.columns)
      return {
        ...{ session, table },
        columns: sources.map(source => (isShared(source) ? source : undefined)),
        where: allOf(exported, selectionOf(scope, table, [...named, ...rangeColumns]).where),
      }
    }),
    isPartial: sourceSide.isPartial || scope.where !== undefined || !isNarrowed,
  }
}
