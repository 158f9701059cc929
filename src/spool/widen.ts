// Widens the type of a column or nested field, so that it also holds the values that have been observed since.
import { childrenOf, type Column, isNested, isTimeForm, sourceNameOf, UNTYPED } from '../schema/column.js'
import { fromJson } from '../schema/convert.js'
import { commonFormat, formatsToParse, fromDayjsFormat, isoFormat, timeFormOf } from '../schema/date-format.js'
import { declaredType, type DeclaredDigits } from '../schema/decimals.js'
import { formOfChosen, inferType, keptKinds, takesUnixTimes, type UnixTimestamps } from '../schema/infer.js'
import { join } from '../schema/join.js'
import { Kind } from '../schema/kinds.js'
import { conversionCost, listType, structType } from '../schema/nested.js'
import type { ConflictRule } from '../schema/validate.js'
import { MOST_DESCENDANTS } from '../sources/json/scan/nested-scanner.js'
import { MOST_FIELDS, nothingObserved, type Observed } from '../sources/json/scan/observed.js'
import { withSpelling } from './spellings.js'

export const NESTED_FORMS = ['json', 'struct'] as const
export type NestedForm = (typeof NESTED_FORMS)[number]

/** What decides the types. */
export interface TypeRules {
  /** By the name of a column, or the path to a nested field. */
  columnTypes: Record<string, string>
  dateFormats?: Record<string, string>
  unixTimestamps: UnixTimestamps
  onConflict: ConflictRule
  nested?: NestedForm
  /** By key, if a dialect can declare decimals. */
  digits?: Map<string, DeclaredDigits>
  /** Set for a one-off export, whose types never widen later. */
  isFinal?: boolean
}

/** A column or nested field: its whole path, and the JSON key that its values are under. */
interface FieldPath {
  path: string
  key: string
}

/** A key that is data and not a field name: a number, a hash or UUID, a date, an email address or a URL. */
const DATA_KEY = /^-?\d+$|^(?=.*\d)[\da-f-]{16,}$|^\d{4}-\d\d|.@.+\.|:\/\//is
/** Objects are sparse if each has less than this share of all their keys. */
const SPARSE_SHARE = 0.1

const own = (record: Record<string, string> | undefined, name: string): string | undefined =>
  record && Object.hasOwn(record, name) ? record[name] : undefined
const flag = (value: unknown): true | undefined => (value ? true : undefined)
const countDescendants = (column: Column): number =>
  childrenOf(column).reduce((sum, child) => sum + 1 + countDescendants(child), 0)

/**
 * Whether objects are maps, whose keys are data, or have keys that cannot name a STRUCT's fields. How often each key
 * occurs counts only for a new column, so that a published STRUCT does not flip.
 */
function areMapKeys(keys: string[], { fields, objects }: Observed, isNew: boolean): boolean {
  const isUnusable = (key: string): boolean => DATA_KEY.test(key) || /^$|\0/.test(key) || !key.isWellFormed()
  if (keys.length > MOST_FIELDS || keys.some(isUnusable)) return true
  if (new Set(keys.map(key => key.toLowerCase())).size < keys.length) return true
  if (!isNew || keys.length < 2) return false
  const counts = [...fields!.values()].map(({ values, nulls }) => values + nulls)
  const filled = counts.reduce((sum, count) => sum + count, 0)
  const areNumbered = new Set(keys.map(key => key.replace(/\d+/g, '0'))).size === 1
  // empty objects say nothing about the keys
  return (
    (areNumbered && Math.max(...counts) < objects) || filled < Math.min(objects, filled) * keys.length * SPARSE_SHARE
  )
}

/**
 * Marks a column and all its fields as guarded. It is for values whose fields were not observed, and so may hold
 * anything.
 */
function guardedThroughout(column: Column): Column {
  const { fields, element } = column
  return {
    ...column,
    guarded: true,
    fields: fields?.map(field => ({ ...guardedThroughout(field), nulls: true, absent: true })),
    element: element && guardedThroughout(element),
  }
}

function widenChild(child: Column, seen: Observed, rules: TypeRules, place: FieldPath): Column {
  const next = widen(child, seen, rules, place)
  const isRefused = !next.chosen && !isNested(next) && seen.kinds & ~keptKinds(next, seen.kinds)
  const hasOtherOffsets = seen.hasOtherOffsets || (seen.offset ?? next.offset ?? 0) !== (next.offset ?? 0)
  return {
    ...next,
    guarded: flag(next.guarded || (isRefused && rules.onConflict !== 'widen')),
    hasOtherOffsets: flag(child.hasOtherOffsets || hasOtherOffsets),
  }
}

function widenFields(column: Column, seen: Observed, rules: TypeRules, { path }: FieldPath): Column[] {
  const known = new Map(column.fields?.map(field => [field.name, field]))
  return [...new Set([...known.keys(), ...(seen.fields?.keys() ?? [])])].map(name => {
    const field = known.get(name) ?? { name, type: UNTYPED, absent: flag(column.fields) }
    const found = seen.fields?.get(name) ?? nothingObserved()
    return {
      ...widenChild(field, found, rules, { path: `${path}.${name}`, key: name }),
      nulls: flag(field.nulls || found.nulls),
      absent: flag(field.absent || found.values + found.nulls < seen.objects),
    }
  })
}

/** The column as a STRUCT or LIST, or undefined if its shape varies. Objects without a key are JSON until one comes. */
function widenNested(column: Column, seen: Observed, rules: TypeRules, place: FieldPath): Column | undefined {
  const isList = column.type === UNTYPED ? seen.objects === 0 : column.form === 'list'
  const keys = [...new Set([...(column.fields ?? []).map(({ name }) => name), ...(seen.fields?.keys() ?? [])])]
  const hasOthers = seen.values > (isList ? seen.nested - seen.objects : seen.objects)
  const isOpaque = seen.isOpaque || (!isList && areMapKeys(keys, seen, !isNested(column) && Boolean(seen.fields)))
  const isFixed = isNested(column) && rules.onConflict !== 'widen'
  if (isOpaque) return isFixed ? guardedThroughout(column) : undefined
  if (hasOthers && !isFixed) return undefined
  const base = { ...column, kinds: Kind.nested, guarded: flag(column.guarded || hasOthers) }
  let next: Column
  if (isList) {
    const inner = { ...place, path: `${place.path}[]` }
    const element = widenChild(
      column.element ?? { name: '', type: UNTYPED },
      seen.element ?? nothingObserved(),
      rules,
      inner,
    )
    next = { ...base, type: listType(element), form: 'list', element }
  } else {
    const fields = widenFields(column, seen, rules, place)
    next =
      fields.length > 0
        ? { ...base, type: structType(fields), form: 'struct', fields }
        : { ...base, type: 'JSON', form: 'json', fields }
  }
  // a fixed column cannot become JSON, and guarding it would only add to its cost
  const size = isFixed || place.path !== column.name ? countDescendants(next) : conversionCost(next, fromJson)
  return size <= MOST_DESCENDANTS ? next : isFixed ? guardedThroughout(column) : undefined
}

/**
 * Sets the offset and format of a time column. A published column keeps its own, since its cells are printed with them.
 */
function withTimeFormat(next: Column, column: Column, seen: Observed, format: string | undefined): Column {
  const { form, kinds = 0 } = next
  if (!isTimeForm(form)) return { ...next, offset: undefined, spelling: undefined, spellings: undefined }
  const isSameForm = column.form === form
  const offset = (form === 'zoned' && (isSameForm ? column.offset : seen.offset)) || undefined
  const found = [...(seen.formats ?? [])]
  const usual = format ?? (isSameForm ? column.spelling : commonFormat(found, form, kinds))
  const formats = formatsToParse(format ? [format] : [...(column.spellings ?? []), ...found])
  return {
    ...next,
    offset,
    spelling: usual === isoFormat({ form, offset }) ? undefined : usual,
    spellings: formats.length > 0 ? formats : undefined,
  }
}

/** The column once it also holds the values that have been seen. */
export function widen(
  column: Column,
  seen: Observed,
  rules: TypeRules,
  place: FieldPath = { path: column.name, key: sourceNameOf(column) },
): Column {
  const { unixTimestamps, onConflict } = rules
  const before = column.kinds ?? 0
  let kinds = before | seen.kinds
  if (column.type === UNTYPED && kinds === 0) return column
  const digits = place.path === column.name ? rules.digits?.get(place.key) : undefined
  const declared = column.isDeclared && onConflict !== 'widen' ? column.type : declaredType(column, kinds, digits)
  const chosen = own(rules.columnTypes, place.path) ?? declared
  const tokens = own(rules.dateFormats, place.path)
  const format = tokens === undefined ? undefined : fromDayjsFormat(place.path, tokens)
  const hasChildren =
    column.type === UNTYPED ? seen.nested > 0 && !column.role : Boolean(column.fields ?? column.element)
  const sanitized = flag(column.mended || (hasChildren && rules.nested === 'struct' && seen.sanitized))
  const nested = rules.nested === 'struct' && hasChildren && !chosen && widenNested(column, seen, rules, place)
  if (nested) return { ...nested, mended: sanitized }
  let next: Column = { ...column, kinds, mended: sanitized, fields: undefined, element: undefined }
  if (chosen) {
    // the published order of day and month stays, so a date that contradicts it fails its cast
    if (isTimeForm(column.form) && before & Kind.orders) kinds = (kinds & ~Kind.orders) | (before & Kind.orders)
    const asked = format && /^(DATE|TIMESTAMP)/.test(chosen) ? timeFormOf(format) : formOfChosen(chosen, kinds)
    next = { ...next, type: chosen, form: chosen === column.type && !format ? column.form : asked, kinds, chosen: true }
    next.isDeclared = flag(own(rules.columnTypes, place.path) === undefined)
  } else if (isNested(column)) {
    next = { ...next, type: 'JSON', form: 'json' }
  } else if (column.type === 'VARCHAR' || column.type === 'JSON') {
    return next
  } else if (column.type !== UNTYPED && onConflict !== 'widen') {
    next.kinds = before | (seen.kinds & keptKinds(column, seen.kinds))
  } else {
    // a column that was rebuilt from footers has no count of strings, and is taken to have held many
    const strings = seen.strings + (column.strings ?? (isTimeForm(column.form) ? Infinity : 0))
    // a nested field becomes JSON as soon as it has one object or array among other values
    const mostlyNested = seen.nested >= (place.path === column.name ? strings : 1)
    // a published column of ISO dates keeps its type
    if (kinds & (Kind.nonIso | (column.type === UNTYPED ? Kind.date : 0)) && /version$/i.test(place.key))
      kinds |= Kind.text
    Object.assign(next, join(column, inferType(kinds, takesUnixTimes(place.key, unixTimestamps), mostlyNested)))
    next.strings = isTimeForm(next.form) && strings < Infinity ? strings : undefined
  }
  next = withTimeFormat(next, column, seen, format)
  return rules.isFinal ? next : withSpelling(next, column, seen)
}
