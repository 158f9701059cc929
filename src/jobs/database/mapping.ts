// Which stored column stands for which column of the database, in an archive and a mirror alike.
import { type Column, sourceNameOf } from '../../schema/column.js'
import { depthOf } from '../../schema/join.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import type { TypeOptions } from '../../sources/postgres/types.js'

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

/** The options for planning the columns, with what the stored ones remember. */
export function withRemembered({ chosen, portable }: TypeOptions, mapping: Mapping): TypeOptions {
  const pairs = [...mapping]
  const unchanged = pairs.filter(([{ declared }, { sourceType = declared }]) => sourceType === declared)
  return {
    portable,
    chosen: new Map([
      ...pairs.filter(([, old]) => old.chosen).map(([{ name }, { type }]) => [name, type] as const),
      ...chosen,
    ]),
    earlier: new Map(
      unchanged.map(([{ name }, { digits, readAs, type }]) => [
        name,
        { digits, depth: depthOf(readAs ?? type), isText: (readAs ?? type).startsWith('VARCHAR') },
      ]),
    ),
  }
}
