// After a change of type, rows that the database still has take its values. Only the others are converted.
import { ExportError, quoted } from '../../../common/errors.js'
import type { Engine } from '../../../parquet/engine.js'
import type { Cell } from '../../../schema/cell.js'
import { type Column, storesAlike } from '../../../schema/column.js'
import { convert } from '../../../schema/convert.js'
import { join } from '../../../schema/join.js'
import { type RowsToCast, validateCasts } from '../../../schema/validate.js'
import type { Evolved } from './columns.js'
import { tryCast } from './rows.js'

/** A column of the archive after this cycle, with the SQL that makes it from an archived row and from a fetched one. */
export interface Settled {
  column: Column
  fromArchived: string
  fromFetched: string
}

/**
 * Gives each retyped column the database's type if that keeps the values of the rows that are gone, and otherwise the
 * narrowest that keeps both. `gone` has those rows, if the archive has any files. A chosen type must keep them.
 */
export async function settleTypes(
  engine: Engine,
  evolved: Evolved[],
  gone: RowsToCast | undefined,
): Promise<Settled[]> {
  const converted = [...evolved.entries()].filter(([, { old, column }]) => gone && old && !storesAlike(old, column))
  const joinedType = ({ old, column }: Evolved): string => join({ type: old!.type }, { type: column.type }).type
  const open = converted.filter(([, each]) => !each.column.chosen && joinedType(each) !== each.column.type)
  const changedCounts = open.map(
    ([index, { column }]) =>
      `count(*) FILTER (${tryCast(`c${index}`, column.type)}::VARCHAR IS DISTINCT FROM c${index}::VARCHAR)`,
  )
  const counts = open.length > 0 ? await engine.firstRow(changedCounts, `FROM ${gone!.from}`) : []
  const isKept = new Map(open.map(([index], place) => [index, counts[place] === '0']))
  const checks: Cell[] = []
  const settled = evolved.map((each, index): Settled => {
    const { old, column: read } = each
    const value = `c${index}`
    const column = isKept.get(index) === false ? { ...read, type: joinedType(each), readAs: read.type } : read
    const cell = old && !isKept.get(index) ? convert(old, column, value) : undefined
    if (cell?.castFailure) checks.push(cell)
    const fromArchived = cell?.value ?? (old ? tryCast(value, column.type) : `NULL::${column.type}`)
    return { column, fromArchived, fromFetched: convert(read, column, value).value }
  })
  if (gone) await validateCasts(engine, gone, checks, 'fail')
  return settled
}

/** Fails if a chosen type would round or respell a value of some purged rows, which a restore must give back as it was. */
export async function checkPurgedValues(
  engine: Engine,
  evolved: Evolved[],
  settled: Settled[],
  from: string,
): Promise<void> {
  for (const [index, { old }] of evolved.entries()) {
    const { column, fromArchived } = settled[index]
    if (!old || !column.chosen || storesAlike(old, column)) continue
    const [isChanged] = await engine.firstRow(
      ['true'],
      `FROM ${from} WHERE ${tryCast(fromArchived, old.type)} IS DISTINCT FROM c${index}`,
    )
    if (isChanged)
      throw new ExportError(
        `--column-type would change values of ${quoted(column.name)} in rows that were purged. Leave it out, or restore those first.`,
      )
  }
}
