// What `--columns` and `--column-type` ask of each table.
import { ExportError, listed, quoted, quotedForShell, UsageError } from '../../common/errors.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { columnNamed, type Mapping } from '../../sources/postgres/columns.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { labelOf, namesOf } from '../../sources/postgres/tables.js'
import type { TableView } from '../../table/table.js'
import type { FoundTable } from './discover.js'

/** After a table's name, this stands for all its columns. */
const ALL_COLUMNS = '*'

function nameFor(entry: string, table: FoundTable): string | undefined {
  if (!entry.includes('.') || table.columns.some(({ name }) => name === entry)) return entry
  const prefix = namesOf(table).find(name => entry.startsWith(`${name}.`))
  return prefix && entry.slice(prefix.length + 1)
}

/** The names of the columns that some entries of `--columns` ask of a table, or undefined if they ask for none. */
export function askedColumns(entries: string[], table: FoundTable): string[] | undefined {
  const names = new Set(entries.flatMap(entry => nameFor(entry, table) ?? []))
  return names.size > 0 ? [...names] : undefined
}

/** The error for entries that fit none of the tables, if there are any. A mistyped table would be exported whole. */
export function unusedColumnsError(entries: string[], tables: FoundTable[]): UsageError | undefined {
  const unused = entries.filter(
    entry => entry.includes('.') && tables.every(each => nameFor(entry, each) === undefined),
  )
  return unused.length > 0
    ? new UsageError(`--columns names ${listed(unused)}, which fits no chosen table. Write table.column.`)
    : undefined
}

/** Just the columns that are asked for, in that order, or undefined if they are not limited. */
export function exactColumns(asked: string[] | undefined, table: FoundTable): SourceColumn[] | undefined {
  return !asked || asked.includes(ALL_COLUMNS) ? undefined : asked.map(name => columnNamed(table, name))
}

/** The same for a snapshot. It fails if none are asked for, though they were for `limited`, an earlier export of the table. */
export function replacingColumns(
  asked: string[] | undefined,
  table: FoundTable,
  limited: TableView | undefined,
): SourceColumn[] | undefined {
  if (asked || !limited) return exactColumns(asked, table)
  const words = (names: string[]): string => quotedForShell(names.map(name => `${table.name}.${name}`).join())
  throw new UsageError(
    `${limited.locate()} has only some of its columns. Pass --columns ${words(limited.schema.map(sourceNameOf))} again, or --columns ${words([ALL_COLUMNS])} for all.`,
  )
}

/** A name that a column has had in the source, and the one that it had at the last commit, unless it was dropped by then. */
export type Naming = [name: string, last: string | null]

/** How the columns of a table were chosen before. */
export interface EarlierChoice {
  hasChosenColumns?: boolean
  mapping: Mapping
  names: Naming[]
  /** Whether a column is needed to tell rows apart, though it is not of the primary key. */
  isNeeded(column: SourceColumn): boolean
}

/**
 * The same for an output that is kept up to date. If its columns were chosen it needs no list of them: they are those of
 * its schema, which follows renames.
 */
export function keptColumns(
  asked: string[] | undefined,
  table: FoundTable,
  { hasChosenColumns, mapping, names, isNeeded }: EarlierChoice,
  warn: (message: string) => void,
): SourceColumn[] | undefined {
  const { columns } = table
  if (asked ? asked.includes(ALL_COLUMNS) : !hasChosenColumns) return undefined
  const unknown = asked?.filter(name => !columns.some(column => column.name === name)) ?? []
  // a name that the table no longer has may be that of a column which has been renamed or dropped
  const former = hasChosenColumns ? names.filter(([name]) => unknown.includes(name)) : []
  for (const name of unknown) if (!former.some(([each]) => each === name)) columnNamed(table, name)
  if (unknown.length > 0) warn(`${quoted(labelOf(table))} no longer has a column ${listed(unknown)}. Update --columns.`)
  const isKept = (own: Column | undefined): boolean =>
    own !== undefined && (!asked || former.some(([, last]) => last === sourceNameOf(own)))
  const chosen = columns.filter(column => asked?.includes(column.name) || isKept(mapping.get(column)))
  const missing = columns.filter(column => !chosen.includes(column) && (column.inPrimaryKey || isNeeded(column)))
  if (missing.length === 0 && chosen.length > 0) return chosen
  const needed = [...chosen, ...missing].map(({ name }) => `${table.name}.${name}`).join() || `${table.name}.*`
  throw new ExportError(
    `Its rows are told apart by their primary key and timestamp, but the chosen columns lack ${missing.length > 0 ? listed(missing.map(({ name }) => name)) : 'all of its own'}. Pass --columns ${quotedForShell(needed)}.`,
  )
}

/** The entries of `--column-type` that may stand for a column, the most exact first. */
const entriesFor = (table: FoundTable, column: string): string[] => [
  ...namesOf(table).map(name => `${name}.${column}`),
  column,
]

/** The types that are asked for a table's columns, by their names. */
export function askedTypes(types: Map<string, string>, table: FoundTable): Map<string, string> {
  return new Map(
    table.columns.flatMap(({ name }) => {
      const entry = entriesFor(table, name).find(each => types.has(each))
      return entry === undefined ? [] : [[name, types.get(entry)!]]
    }),
  )
}

export function unusedTypes(types: Map<string, string>, tables: FoundTable[]): string[] {
  return [...types.keys()].filter(
    entry => !tables.some(table => table.columns.some(({ name }) => entriesFor(table, name).includes(entry))),
  )
}
