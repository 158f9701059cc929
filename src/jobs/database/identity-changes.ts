// What has changed about the columns that an erasure was made of.
import { DoubtError, listed } from '../../common/errors.js'
import { parseDecimalType } from '../../parquet/types.js'
import { type Column, ignoresCase, keyColumns, sourceNameOf } from '../../schema/column.js'
import type { Redacted } from '../../schema/redactions.js'
import { hasUniqueKey } from '../../sources/postgres/columns.js'
import { primaryKey, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { counterparts, type Erasure } from '../../table/erasures.js'
import { erasedColumn } from '../../table/identity.js'
import type { TableView } from '../../table/table.js'
import type { TableUpdate } from './table-update.js'

const TEXT = /^(text|(.*\.)?citext|character varying(\(\d+\))?)$/

export interface IdentityChanges {
  /** The erasure's columns and their rules as they were. What format 2 did not record is taken from its table's state. */
  oldColumns: Column[]
  oldRules: Redacted[]
  /** The names of those that the source no longer has. */
  lost: string[]
  /** Those whose values a change of type may have altered. */
  retyped: Column[]
  /** Set if a time has gained or lost its zone, which may give one row the time that another had. */
  isShifted: boolean
  hasNewRules: boolean
  /** Set if they were the primary key, and may now recur. */
  hasLostKey: boolean
  /** Set if the hashes do not fit the rows as they are exported now. */
  needsRehash: boolean
  /** The exported columns that are to stand for the rows from now on. */
  identity: Column[]
}

/** The decimals that a type of PostgreSQL keeps, if it is one of exact numbers. */
function scaleOf(declared: string): number | undefined {
  if (/^(smallint|integer|bigint)$/.test(declared)) return 0
  return declared === 'numeric' ? Infinity : parseDecimalType(declared.replace('numeric', 'DECIMAL'))?.scale
}

/** Whether each value of a column gives the hash that it gave before. */
function keepsValues({ sourceType: before, type }: Column, now: Column): boolean {
  // a domain may have been recorded under its own name
  const after = before === now.sourceType ? before! : erasedColumn(now).sourceType!
  if (before === undefined) return type === now.type
  if (scaleOf(after)! >= scaleOf(before)!) return !now.chosen || type === now.type
  return type === now.type && (before === after || (TEXT.test(before) && TEXT.test(after)))
}

const hasZone = ({ type }: Column): boolean => type.startsWith('TIMESTAMPTZ')

/** The rules for one column, in a form that can be compared. */
function rulesFor(redacted: Redacted[], column: Column): string {
  const own = redacted.filter(({ name, action }) => name === sourceNameOf(column) && action !== 'hold')
  return String(own.map(({ action, path }) => `${action} ${path}`).sort())
}

/** Whether no two rows of a table can agree in all the columns that pass a test. */
function isUniqueBy(source: TableInfo, isAmong: (column: SourceColumn) => boolean): boolean {
  const key = primaryKey(source.columns)
  return hasUniqueKey(source) && key.length > 0 && key.every(isAmong)
}

/** A key that told the rows of one partition or child apart may recur in the others, whose rows were never erased. */
export function checkKeyHolds(other: TableView, source: TableInfo): void {
  const { members = [source.oid], former = [] } = other.lineage ?? {}
  const theirs = keyColumns(other.schema).map(sourceNameOf)
  if (theirs.length === 0 || isUniqueBy(source, ({ name }) => theirs.includes(name))) return
  if ([...members, ...former].includes(source.oid)) return
  throw new DoubtError(
    `Rows were erased from ${other.locate()} by ${listed(theirs)}, which does not tell them from the rows of the other partitions. Erase them in the source too, and export to another output.`,
  )
}

/** `columns` are those that the table's rows are to have. */
export function identityChanges(
  erasure: Erasure,
  { whole, recorded }: TableUpdate,
  columns: Column[],
): IdentityChanges {
  const [{ table }] = erasure.files
  const stored = counterparts(erasure, erasure.columns, table.schema)
  const oldColumns = erasure.columns.map((column, index) => {
    const own = stored[index]
    if (erasure.redacted || own?.type !== column.type) return column
    // the hashes of format 2 ignored no case
    return { ...erasedColumn(own), ...(ignoresCase(own) && { sourceType: 'text' }), ...column }
  })
  const oldRules = erasure.redacted ?? table.settings.redacted?.filter(({ isLate }) => !isLate) ?? []
  const sources = counterparts(erasure, erasure.columns, whole.columns)
  const pairs = oldColumns.map((old, index) => {
    const now = columns.find(({ number }) => number === sources[index]?.number)
    return { old, now, hasNewRules: !now || rulesFor(oldRules, old) !== rulesFor(recorded.redacted ?? [], now) }
  })
  const retyped = pairs.filter(({ old, now, hasNewRules }) => !hasNewRules && !keepsValues(old, now!))
  const hasNewRules = pairs.some(pair => pair.hasNewRules)
  const isRelabelled = pairs.some(({ old, now }) => old.labels !== now?.labels)
  const hasCaseSensitiveHashes = pairs.some(
    ({ old, now }) => now?.key && ignoresCase(now) && old.sourceType !== 'citext',
  )
  const hasLostKey =
    !erasure.isOfOldVersions && oldColumns.every(({ key }) => key) && !isUniqueBy(whole, each => sources.includes(each))
  const key = keyColumns(columns)
  return {
    ...{ oldColumns, oldRules, hasNewRules, hasLostKey },
    lost: oldColumns.filter((_, index) => !sources[index]).map(sourceNameOf),
    retyped: retyped.map(({ old }) => old),
    isShifted: retyped.some(({ old, now }) => hasZone(old) !== hasZone(now!)),
    needsRehash: hasNewRules || retyped.length > 0 || isRelabelled || hasCaseSensitiveHashes || hasLostKey,
    identity: !hasLostKey ? pairs.flatMap(({ now }) => now ?? []) : key.length > 0 ? key : columns,
  }
}
