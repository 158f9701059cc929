import { ExportError, quoted } from '../common/errors.js'
import type { Engine } from '../parquet/engine.js'
import type { Cell } from './cell.js'
import { castAdvice } from './chosen-types.js'

/** What happens to a value that a column's published or chosen type cannot keep. */
export const CONFLICT_RULES = ['widen', 'rescue', 'fail'] as const
export type ConflictRule = (typeof CONFLICT_RULES)[number]

/** Rows that are about to be converted. */
export interface RowsToCast {
  /** What follows FROM. */
  from: string
  /** SQL expressions that identify a row. `describe` turns their values into words for a message. */
  place: string[]
  describe(values: (string | undefined)[]): string
}

export interface Validated {
  /** The cells, with `exact` left only where some row needs it. */
  cells: Cell[]
  /** How many values go to `_exact` in place of their column. */
  rescued: number
}

async function castError(engine: Engine, rows: RowsToCast, { column, text, castFailure }: Cell): Promise<ExportError> {
  const list = [`left(${text}, 80)`, ...rows.place]
  const [value, ...place] = await engine.firstRow(list, `FROM ${rows.from} WHERE ${castFailure}`)
  const remedy = column.chosen ? castAdvice(column.type) : 'Pass --on-conflict widen to change the type.'
  const rescue = column.form ? ' Or pass --on-conflict rescue, which keeps such values in _exact.' : ''
  return new ExportError(
    `Column ${quoted(column.name)} holds ${quoted(value!)} in ${rows.describe(place)}, which ${column.type} cannot keep. ${remedy}${rescue}`,
  )
}

/** Tries conversions on all rows before any is written. Fails on a value that does not fit, unless the rule is to rescue it. */
export async function validateCasts(
  engine: Engine,
  rows: RowsToCast,
  cells: Cell[],
  rule: ConflictRule,
): Promise<Validated> {
  const counts = cells.flatMap(({ castFailure, exact }) => [
    ...(castFailure ? [`count(*) FILTER (${castFailure})`] : []),
    ...(exact ? [`count(${exact})`] : []),
  ])
  if (counts.length === 0) return { cells, rescued: 0 }
  const found = (await engine.firstRow(counts, `FROM ${rows.from}`)).map(Number)
  const validated: Validated = { cells: [], rescued: 0 }
  for (const cell of cells) {
    const failures = cell.castFailure ? found.shift()! : 0
    const isExact = Boolean(cell.exact && found.shift())
    if (failures > 0 && (rule !== 'rescue' || !isExact)) throw await castError(engine, rows, cell)
    validated.rescued += failures
    validated.cells.push(isExact ? cell : { ...cell, exact: undefined })
  }
  return validated
}
