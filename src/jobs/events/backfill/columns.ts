// Gives a backfill the columns that one run over all its records would have, from what each shard has seen.
import { partitionKeysFor } from '../../../common/partitions.js'
import { type Column, sourceNameOf, storesAlike, withRole } from '../../../schema/column.js'
import { addDigits, type DeclaredDigits } from '../../../schema/decimals.js'
import { addObserved, nothingObserved, type Observed } from '../../../sources/json/scan/observed.js'
import { type ColumnId, MAX_KEY_COLUMNS } from '../../../sources/json/scan/task.js'
import { finalColumns, idOf, isNeverAbsentIn } from '../../../spool/columns.js'
import { LINES } from '../../../stored/events.js'
import type { RunPlan } from '../../../stored/runs.js'

/** All that decides the types of some records. */
export interface Findings {
  rows: number
  /** How many of them have an envelope. */
  events: number
  observed: Map<ColumnId, Observed>
  digits: Map<string, DeclaredDigits>
}

/** The findings of some shares, in the order of the input, as one. */
export function joinFindings(all: Findings[]): Findings {
  const whole: Findings = { rows: 0, events: 0, observed: new Map(), digits: new Map() }
  for (const { rows, events, observed, digits } of all) {
    whole.rows += rows
    whole.events += events
    for (const [id, seen] of observed)
      addObserved(whole.observed.get(id) ?? whole.observed.set(id, nothingObserved()).get(id)!, seen)
    for (const [key, own] of digits) addDigits(whole.digits, key, own)
  }
  return whole
}

/** The keys that get a column. They are the first that the input has, up to the limit. */
export const keysOf = ({ observed }: Findings): ColumnId[] =>
  [...observed.keys()].filter(id => id.startsWith('.')).slice(0, MAX_KEY_COLUMNS)

/** Whether a share may have put other keys in `_extra` than a table with some keys does. */
export function hasOtherKeys({ observed }: Findings, keys: Set<ColumnId>): boolean {
  const own = [...observed.keys()].filter(id => id.startsWith('.'))
  return own.some(id => !keys.has(id)) || (observed.has('extra') && own.length < keys.size)
}

/** The columns for some records, as a one-off export chooses them. `_exact` is not among them. */
export function columnsFor({ events, observed, digits }: Findings, { settings, source }: RunPlan): Column[] {
  const hasEnvelope = !settings.payloadOnly && (events > 0 || source !== LINES)
  return finalColumns(observed, hasEnvelope, { ...settings, digits }, partitionKeysFor(settings.partitionBy))
}

/** A share's files, by what their footers say. */
type Written = Findings & { columns: Column[]; nullKeys?: string[] }

const counterpart = (column: Column, planned: Column[]): Column | undefined =>
  planned.find(each => each.role === column.role && (each.role ?? sourceNameOf(each) === sourceNameOf(column)))

/** The columns of a share's files that are all NULL, and not as the table has them. Those are spliced out. */
export function unfitBlanks({ columns, observed }: Written, planned: Column[]): Column[] {
  return columns.filter(column => {
    const [id, own] = [idOf(column), counterpart(column, planned)]
    return id && id !== 'envelope' && !observed.get(id)?.values && !(own && storesAlike(column, own))
  })
}

/** Whether a share's records would have other cells, or other entries in `_exact`, in a table with some columns. */
export function needsRewrite(share: Written, planned: Column[], whole: Findings): boolean {
  const { rows, columns, nullKeys = [] } = share
  if (rows === 0) return false
  if (!withRole(columns, 'envelope') !== !withRole(planned, 'envelope')) return true
  if (nullKeys.some(key => !isNeverAbsentIn(whole, `.${key}`))) return true
  const blanks = new Set(unfitBlanks(share, planned))
  return columns.some(column => {
    const own = counterpart(column, planned)
    // `_exact` and the placeholder are in no plan
    if (!own) return column.role !== 'exact' && !(column.role && blanks.has(column))
    return own.name !== column.name || !(blanks.has(column) || storesAlike(column, own))
  })
}
