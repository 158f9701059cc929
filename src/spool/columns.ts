// Which columns JSON records get, from what has been seen in them and what has been published before.
import {
  type Column,
  childrenOf,
  ROLE_NAMES,
  type Role,
  sourceNameOf,
  UNTYPED,
  withRole,
  written,
} from '../schema/column.js'
import { formOfChosen, reasonFor } from '../schema/infer.js'
import { hasAmbiguousOrder, Kind } from '../schema/kinds.js'
import { ColumnNames } from '../schema/names.js'
import { nothingObserved, type Observed } from '../sources/json/scan/observed.js'
import { type ColumnId, MAX_KEY_COLUMNS } from '../sources/json/scan/task.js'
import { type TypeRules, widen } from './widen.js'

const roleColumn = (role: Role, type: string): Column => ({ name: ROLE_NAMES[role], type, role })

/** The first columns of a new output with an envelope. */
export const ENVELOPE_COLUMNS: Column[] = [
  roleColumn('envelope', 'JSON'),
  roleColumn('eventTime', 'TIMESTAMPTZ'),
  roleColumn('flowType', 'VARCHAR'),
  roleColumn('eventType', 'VARCHAR'),
]

const ROLE_REASONS: Record<Role, string> = {
  envelope: 'the envelope',
  eventTime: 'from the envelope',
  flowType: 'from the envelope',
  eventType: 'from the envelope',
  payload: 'payloads that are not objects',
  extra: `keys past the first ${MAX_KEY_COLUMNS}`,
  exact: 'what the other columns cannot tell',
}

/** A column as the result of an export reports it. */
export interface ColumnReport {
  name: string
  type: string
  /** The payload key, where the name differs from it. */
  key?: string
  reason?: string
  /** The paths of the column or of its nested fields whose dates are ambiguous, and need a `--date-format`. */
  unsettled?: string[]
}

/** A column and each of its nested fields, by path. */
function pathsIn(column: Column, path: string = column.name): [string, Column][] {
  const children = childrenOf(column).flatMap(child =>
    pathsIn(child, column.element ? `${path}[]` : `${path}.${child.name}`),
  )
  return [[path, column], ...children]
}

const needsFormat = ({ type, kinds = 0, chosen }: Column): boolean =>
  type === 'VARCHAR' && !chosen && hasAmbiguousOrder(kinds) && !(kinds & Kind.text)

export function reportOf(column: Column): ColumnReport {
  const { name, type, source, role, chosen } = column
  const unsettled = pathsIn(column).flatMap(([path, child]) => (needsFormat(child) ? path : []))
  return {
    name,
    type,
    key: source,
    reason: chosen
      ? `from ${column.isDeclared ? 'declared decimals' : column.spellings ? '--date-format' : '--column-type'}`
      : role
        ? ROLE_REASONS[role]
        : reasonFor(column),
    ...(unsettled.length > 0 && { unsettled }),
  }
}

/** The name of the `_extra` column and how many rows used it, if any did. */
export function overflowOf(columns: Column[], rows: number = 0): { column: string; rows: number } | undefined {
  return rows > 0 ? { column: withRole(columns, 'extra')!.name, rows } : undefined
}

/** A column's id in the spool. It is undefined for `_exact` and for the columns made from the envelope. */
export function idOf(column: Column): ColumnId | undefined {
  const { role } = column
  if (!role) return `.${sourceNameOf(column)}`
  return role === 'payload' || role === 'extra' || role === 'envelope' ? role : undefined
}

/** The columns that hold the published rows and the observed ones. `reserved` names are given to no key. */
export function planColumns(
  published: Column[],
  observed: Map<ColumnId, Observed>,
  rules: TypeRules,
  reserved: string[] = [],
): Column[] {
  const names = new ColumnNames([
    ROLE_NAMES.envelope,
    ROLE_NAMES.exact,
    ...reserved,
    ...published.map(({ name }) => name),
  ])
  const known = new Set(published.map(idOf)).add('envelope')
  const added = [...observed.keys()]
    .filter(id => !known.has(id))
    .map((id): Column => {
      if (id.startsWith('.')) return { ...names.column(id.slice(1)), type: UNTYPED, kinds: 0 }
      return { name: names.claim(ROLE_NAMES[id as Role]), type: UNTYPED, role: id as Role }
    })
  return [...published, ...added].map(column => {
    const id = idOf(column)
    return !id || id === 'envelope' ? column : widen(column, observed.get(id) ?? nothingObserved(), rules)
  })
}

/**
 * Gives a type to the columns that have had only nulls. This is for a one-off file, which no later file has to agree
 * with.
 */
function typeUntyped(columns: Column[], { columnTypes }: TypeRules): Column[] {
  return columns.map((column): Column => {
    if (column.type !== UNTYPED) return column
    const chosen = Object.hasOwn(columnTypes, column.name) || undefined
    const type = chosen ? columnTypes[column.name] : 'VARCHAR'
    return { ...column, type, form: formOfChosen(type, 0), chosen }
  })
}

/** Parquet has no file without a column, so one with nothing else gets an empty `_payload`. */
export function withPlaceholder(columns: Column[]): Column[] {
  if (written(columns).length > 0) return columns
  const name = new ColumnNames(columns.map(column => column.name)).claim(ROLE_NAMES.payload)
  return [...columns, { name, type: 'JSON', form: 'json', kinds: 0, role: 'payload' }]
}

/** Whether all of some records that are objects have a key, so that a NULL in its column stands for null. */
export function isNeverAbsentIn(
  { rows, observed }: { rows: number; observed: Map<ColumnId, Observed> },
  id: ColumnId,
): boolean {
  const { nulls, values } = observed.get(id) ?? nothingObserved()
  return nulls + values === rows - (observed.get('payload')?.values ?? 0)
}

/** The columns of an output that is written once. `reserved` is as for `planColumns`. */
export function finalColumns(
  observed: Map<ColumnId, Observed>,
  hasEnvelope: boolean,
  rules: TypeRules,
  reserved?: string[],
): Column[] {
  const planned = planColumns(hasEnvelope ? ENVELOPE_COLUMNS : [], observed, { ...rules, isFinal: true }, reserved)
  return withPlaceholder(typeUntyped(planned, rules))
}
