// Which stored column stands for which column of the database.
import { listed, quoted, TableError } from '../../common/errors.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { depthOf } from '../../schema/join.js'
import { ColumnNames } from '../../schema/names.js'
import type { SourceColumn, TableInfo } from './describe.js'
import { labelOf, type TableName } from './tables.js'
import type { ColumnPlan, TypeOptions } from './types.js'

export type TableColumns = TableName & { columns: SourceColumn[] }

/** The stored column for each of the table's that it has. */
export type Mapping = Map<SourceColumn, Column>

/**
 * Pairs the table's columns with the stored ones. In the same table a column keeps its number through a rename. In one
 * that was made anew or restored only names tell. If it is not known which it is, names come first.
 */
export function mapColumns(known: Column[], columns: SourceColumn[], isSameTable: boolean | undefined): Mapping {
  const left = new Set(known.filter(({ number }) => number !== undefined))
  const mapping: Mapping = new Map()
  const pairBy = <K>(ofKnown: (column: Column) => K, ofSource: (column: SourceColumn) => K): void => {
    const byKey = new Map([...left].map(column => [ofKnown(column), column]))
    for (const source of columns) {
      const column = byKey.get(ofSource(source))
      if (column && !mapping.has(source) && left.delete(column)) mapping.set(source, column)
    }
  }
  if (isSameTable !== true) pairBy(sourceNameOf, ({ name }) => name)
  if (isSameTable !== false)
    pairBy(
      ({ number }) => number,
      ({ number }) => number,
    )
  return mapping
}

/** The options with the types that were chosen for the stored columns, unless they choose others. */
export function withChosenTypes(types: TypeOptions, mapping: Mapping): TypeOptions {
  const earlier = [...mapping].flatMap(([{ name }, { chosen, type }]) => (chosen ? [[name, type] as const] : []))
  return { ...types, chosen: new Map([...earlier, ...types.chosen]) }
}

/** The options with what the stored values have needed, so that the types for further rows keep those too. */
export function withEarlierValues(types: TypeOptions, mapping: Mapping): TypeOptions {
  const unchanged = [...mapping].filter(([{ declared }, { sourceType = declared }]) => sourceType === declared)
  const earlier = unchanged.map(([{ name }, { digits, readAs, type }]) => {
    const read = readAs ?? type
    return [name, { digits, depth: depthOf(read), isText: read.startsWith('VARCHAR') }] as const
  })
  return { ...types, earlier: new Map(earlier) }
}

/** Whether a primary key holds for all of a table's rows. Those of inheritance children need not keep to it. */
export const hasUniqueKey = ({ kind, members }: TableInfo): boolean => kind === 'p' || members.length === 1

/** What a stored column records of the plan that it is read by. */
export function columnFacts(table: TableInfo, { source, digits, chosen }: ColumnPlan): Partial<Column> {
  const key = (source.inPrimaryKey && hasUniqueKey(table)) || undefined
  const { declared: sourceType, number, base } = source
  return {
    sourceType,
    baseType: base.declared,
    number,
    key,
    labels: base.labels,
    digits,
    chosen,
    needsRehash: undefined,
  }
}

/** The stored columns for some plans. */
export function columnsOf(table: TableInfo, plans: ColumnPlan[]): Column[] {
  const names = new ColumnNames([])
  return plans.map(plan => ({ ...names.column(plan.source.name), type: plan.type, ...columnFacts(table, plan) }))
}

export function columnNamed(table: TableColumns, name: string): SourceColumn {
  const column = table.columns.find(each => each.name === name)
  if (column) return column
  throw new TableError(
    `${quoted(labelOf(table))} has no column ${quoted(name)}. Its columns are: ${listed(table.columns.map(each => each.name))}.`,
  )
}
