// Pairs an output's columns with those of its table, and chooses the rows to compare.
import { listed } from '../../common/errors.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { heldMessage } from '../../schema/redactions.js'
import { hasUniqueKey } from '../../sources/postgres/columns.js'
import { allOf, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { hasColumnLike } from '../../sources/postgres/inventory.js'
import { redactionsFor } from '../../sources/postgres/redactions.js'
import type { Session } from '../../sources/postgres/session.js'
import { labelOf } from '../../sources/postgres/tables.js'
import { chooseTimestamp } from '../../sources/postgres/time-column.js'
import type { Stored } from '../../stored/find.js'
import { liveColumns, timeColumns } from '../../table/identity.js'
import type { Pairing } from './inventory.js'
import type { Omission } from './omissions.js'
import type { Check } from './report.js'
import { ComparedColumn } from './row-values.js'
import type { Scope } from './scope.js'
import { selectionOf } from './selection.js'
import { type LiveTable, RowQueries } from './table-rows.js'

/** A pairing as a snapshot of the database sees it. */
export interface SourceSide extends Pick<Pairing, 'isPartial' | 'detached' | 'partitionKeys'> {
  session: Session
  table: TableInfo
  parts: TableInfo[]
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
  const key = kind === 'superseded' ? [] : columns.filter(column => column.key)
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

/** The table's columns as they were to be exported, and what the redactions leave out. */
function redact(
  { table }: Stored,
  source: TableInfo,
  check: Check,
): { columns: SourceColumn[]; omissions: Omission[] } {
  const { settings, lineage } = table!
  const applied = { redacted: settings.redacted, isSameTable: lineage?.oid === source.oid }
  const { columns, redacted = [] } = redactionsFor(settings.redactions, source, [applied])
  for (const { action, name, rule } of redacted)
    if (action === 'hold') check.faults.push(heldMessage(`${labelOf(source)}.${name}`, rule))
  const omissions = redacted
    .filter(({ number, action }) => number !== 0 && action !== 'hold')
    .map(({ action, name, path }): Omission => ({
      kind: action === 'drop' ? 'dropped' : 'hashed',
      names: [[labelOf(source), name, path].filter(Boolean).join('.')],
    }))
  return { columns, omissions }
}

/** The plan for an output and its table. It notes in the check which columns cannot be compared, and why. */
export function planComparison(stored: Stored, sourceSide: SourceSide, scope: Scope, check: Check): TablePlan {
  const { kind } = stored
  const { settings, sourceTable } = stored.table!
  const { session, table: whole, parts, partitionKeys, detached } = sourceSide
  const { columns: sources, omissions } = redact(stored, whole, check)
  const byName = new Map(sources.map(source => [source.name, source]))
  const sourceOf = (column: Column): SourceColumn => byName.get(sourceNameOf(column))!
  const present = liveColumns(stored.table!)
  const columns = present.filter(sourceOf)
  const bySource = new Map(columns.map(column => [sourceNameOf(column), column]))
  const compared = columns.map(column => new ComparedColumn(column, sourceOf(column).base))

  const gone = present.filter(column => !sourceOf(column)).map(({ name }) => name)
  const lacking = sources.map(({ name }) => name).filter(name => !bySource.has(name))
  const omit = (kind: Omission['kind'], names: string[]): void => {
    if (names.length > 0) omissions.push({ kind, names: names.map(name => `${labelOf(whole)}.${name}`) })
  }
  if (gone.length > 0) (check.keepsRows ? check.notes : check.faults).push(`The source has no column ${listed(gone)}.`)
  if (settings.hasChosenColumns) omit('columns', lacking)
  else if (lacking.length > 0) check.faults.push(`The output has no column ${listed(lacking)}. Export again.`)
  omit(
    'rounded',
    compared.flatMap(({ mayRound, column }) => (mayRound ? sourceNameOf(column) : [])),
  )
  // a condition of the proof stands for a DELETE, which takes the rows that the export has left out too
  const exported = scope.where === undefined ? sourceTable?.where : undefined
  if (exported !== undefined) omissions.push({ kind: 'where', names: [exported] })
  check.omissions.push(...omissions)
  if (detached.length > 0) check.notes.push(`It answers for ${listed(detached)} too, whose rows it has taken before.`)

  const timeNames = timeColumns(stored.table!).map(sourceNameOf)
  const times = timeNames.flatMap(name => bySource.get(name) ?? [])
  const isWholeKey =
    hasUniqueKey(whole) && whole.columns.every(({ name, inPrimaryKey }) => !inPrimaryKey || bySource.has(name))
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
        columns: columns.map(sourceOf).map(source => (isShared(source) ? source : undefined)),
        where: allOf(exported, selectionOf(scope, table, [...named, ...rangeColumns]).where),
      }
    }),
    isPartial: sourceSide.isPartial || scope.where !== undefined || !isNarrowed,
  }
}
