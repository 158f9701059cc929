// Pairs an output's columns with those of the table that is loaded.
import { ExportError, quoted } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import { type Column, sourceNameOf } from '../../../schema/column.js'
import type { SourceColumn, TableInfo } from '../../../sources/postgres/describe.js'
import type { NewColumn } from '../../../sources/postgres/restore.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { ComparedColumn } from '../../../stored/digest/row-values.js'
import { liveColumns } from '../../../table/identity.js'
import type { FilePart } from '../../../table/row-status.js'
import type { TableView } from '../../../table/table.js'
import type { Route } from './routes.js'

export interface Pair {
  stored: ComparedColumn
  target: SourceColumn
}

export interface ColumnMapping {
  /** The table's column for each stored one that it has. */
  targets: Map<Column, SourceColumn>
  loaded: Pair[]
  /** The stored columns that the table lacks. */
  lacking: Column[]
  /** What the output cannot give back, in words. */
  omissions: string[]
}

const isHashed = ({ settings }: TableView, column: Column): boolean =>
  (settings.redacted ?? []).some(({ action, name }) => action === 'hash' && name === sourceNameOf(column))

/** The columns of a table that is made for an output. One that the source has dropped has its name in the files. */
function ownColumns(table: TableView, files: FilePart[]): NewColumn[] {
  const live = liveColumns(table)
  const isFilled = (column: Column): boolean =>
    !isHashed(table, column) && !files.some(({ status: { purge } }) => purge && purge.since < (column.since ?? 0))
  const hasKey = table.schema.every(column => !column.key || isFilled(column))
  return table.schema.map(column => {
    if (!column.sourceType)
      throw new ExportError(
        `${table.locate()} does not record the type of ${quoted(column.name)}. Make the table yourself.`,
      )
    const name = live.includes(column) ? sourceNameOf(column) : column.name
    return { name, type: column.sourceType, isKey: hasKey && Boolean(column.key) }
  })
}

/** The same for all the outputs of a restore, each with its files. No key holds across several. */
export function newColumnsFor(routes: Route[], files: FilePart[][]): NewColumn[] {
  const all = routes.flatMap(({ stored }, index) => ownColumns(stored.table!, files[index]))
  return [...groupBy(all, ({ name }) => name).values()].map(([first]) => ({
    ...first,
    isKey: first.isKey && routes.length === 1,
  }))
}

/** `generated` has the names of the columns that the server fills. */
export function pairWith({ stored, relation, isSource }: Route, info: TableInfo, generated: string[]): ColumnMapping {
  const table = stored.table!
  const { schema, settings, lineage } = table
  const live = liveColumns(table)
  // a number follows a rename, and tells a column from a later one of its name
  const isByNumber = isSource && lineage!.oid === relation?.oid
  const targetOf = (column: Column): SourceColumn | undefined =>
    info.columns.find(({ name, number }) =>
      isByNumber && (column.number !== undefined || !live.includes(column))
        ? number === column.number
        : name === (live.includes(column) ? sourceNameOf(column) : column.name),
    )
  const targets = new Map(
    schema.flatMap(column => [targetOf(column) ?? []].flat().map(target => [column, target] as const)),
  )
  const label = (name: string): string => quoted(`${labelOf(info)}.${name}`)
  const [loaded, omissions] = [[] as Pair[], [] as string[]]
  for (const [column, target] of targets) {
    if (generated.includes(target.name)) continue
    const own = new ComparedColumn(column, target.base)
    if (isHashed(table, column)) omissions.push(`the hashed ${label(target.name)}`)
    else if (!own.isLoadable) omissions.push(`${label(target.name)}, which --column-type has made ${column.type}`)
    else {
      if (own.mayRound) omissions.push(`any rounding of ${label(target.name)} by --column-type`)
      loaded.push({ stored: own, target })
    }
  }
  const dropped = (settings.redacted ?? []).filter(({ action, number }) => action !== 'hash' && number !== 0)
  omissions.push(...dropped.map(({ name, path }) => `the dropped ${label([name, path].filter(Boolean).join('.'))}`))
  const paired = new Set(targets.values())
  for (const { name } of settings.hasChosenColumns ? info.columns.filter(each => !paired.has(each)) : [])
    if (!generated.includes(name)) omissions.push(`${label(name)}, outside --columns`)
  return { targets, loaded, lacking: schema.filter(column => !targets.has(column)), omissions }
}
