// Which columns JSON records get, from what has been seen in them and what has been published before.
import { type Column, ROLE_NAMES, type Role, sourceNameOf, UNTYPED, withRole, written } from '../../schema/column.js'
import {
  formOfChosen,
  inferType,
  keptKinds,
  reasonFor,
  takesUnixTimes,
  type UnixTimestamps,
} from '../../schema/infer.js'
import { join } from '../../schema/join.js'
import { ColumnNames } from '../../schema/names.js'
import type { ConflictRule } from '../../schema/survey.js'
import { type ColumnId, MAX_KEY_COLUMNS, nothingObserved, type Observed } from './scan/task.js'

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

/** What decides the types. */
export interface TypeRules {
  /** By column name. */
  columnTypes: Record<string, string>
  unixTimestamps: UnixTimestamps
  onConflict: ConflictRule
}

/** A column as the result of an export reports it. */
export interface ColumnReport {
  name: string
  type: string
  /** The payload key, where the name differs from it. */
  key?: string
  reason?: string
}

export function reportOf(column: Column): ColumnReport {
  const { name, type, source, role, chosen } = column
  return {
    name,
    type,
    key: source,
    reason: chosen ? 'from --column-type' : role ? ROLE_REASONS[role] : reasonFor(column),
  }
}

/** Where the keys without a column of their own went, if some rows had any. */
export function overflowOf(columns: Column[], rows: number = 0): { column: string; rows: number } | undefined {
  return rows > 0 ? { column: withRole(columns, 'extra')!.name, rows } : undefined
}

/** What a column is spooled as, or undefined for one that is made in another way. */
export function idOf(column: Column): ColumnId | undefined {
  const { role } = column
  if (!role) return `.${sourceNameOf(column)}`
  return role === 'payload' || role === 'extra' || role === 'envelope' ? role : undefined
}

/** The column once it also holds the values that have been seen. */
function widen(column: Column, seen: Observed, { columnTypes, unixTimestamps, onConflict }: TypeRules): Column {
  const kinds = (column.kinds ?? 0) | seen.kinds
  if (column.type === UNTYPED && kinds === 0) return column
  const chosen = Object.hasOwn(columnTypes, column.name) ? columnTypes[column.name] : undefined
  let next: Column
  if (chosen) {
    const form = chosen === column.type ? column.form : formOfChosen(chosen, kinds)
    next = { ...column, type: chosen, form, kinds, chosen: true }
  } else if (column.type === 'VARCHAR' || column.type === 'JSON') {
    next = { ...column, kinds }
  } else if (column.type !== UNTYPED && onConflict !== 'widen') {
    next = { ...column, kinds: column.kinds! | (seen.kinds & keptKinds(column)) }
  } else {
    // a column from format 1 has no count, and is taken to have held many
    const strings = seen.strings + (column.strings ?? (/^(date|local|zoned)$/.test(column.form ?? '') ? Infinity : 0))
    const unixTimes = takesUnixTimes(sourceNameOf(column), unixTimestamps)
    next = { ...column, ...join(column, inferType(kinds, unixTimes, seen.nested >= strings)) }
    next.strings = /^(date|local|zoned)$/.test(next.form!) && strings < Infinity ? strings : undefined
  }
  // published cells keep the offset that they were written with
  const offset = column.form === 'zoned' ? column.offset : seen.offset
  return { ...next, offset: (next.form === 'zoned' && offset) || undefined }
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

/** Gives the columns that have had only nulls a type, for a file that no later one has to agree with. */
export function typeUntyped(columns: Column[], { columnTypes }: TypeRules): Column[] {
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
