import { Kind } from '../../../schema/kinds.js'
import { MOST_FORMATS } from '../../../schema/date-format.js'
import { found, Found } from './classify.js'
import { stringKind } from './iso-time.js'
import { isoFormatOf, nonIsoTime } from './non-iso-time.js'

/** An object with more keys than this is taken to have data as its keys. */
export const MOST_FIELDS = 200

/** What has been seen in one column or nested field. */
export interface Observed {
  kinds: number
  /** How many values it has had, and how many of those were strings, and objects or arrays. */
  values: number
  strings: number
  nested: number
  nulls: number
  /** How many values were sanitized. */
  sanitized: number
  /** The offset from UTC of the first zoned time, in minutes, and whether any other differs. */
  offset: number | undefined
  hasOtherOffsets: boolean
  /**
   * The formats of its times, in order of first appearance. For ISO 8601, only the first time of each kind adds one.
   */
  formats: Set<string> | undefined
  /**
   * Under `--nested struct`: how many objects it had, their fields, and its arrays' elements. `isOpaque` drops the last
   * two.
   */
  objects: number
  fields: Map<string, Observed> | undefined
  element: Observed | undefined
  isOpaque: boolean
  /** In a column, the start of each value that brought a new kind, in order. */
  examples: { kind: number; text: string; row: number }[]
}

export function nothingObserved(): Observed {
  return {
    kinds: 0,
    values: 0,
    strings: 0,
    nested: 0,
    nulls: 0,
    sanitized: 0,
    offset: undefined,
    hasOtherOffsets: false,
    formats: undefined,
    objects: 0,
    fields: undefined,
    element: undefined,
    isOpaque: false,
    examples: [],
  }
}

/** Stops observing what is inside a column's objects and arrays, which then stay JSON. */
export function makeOpaque(seen: Observed): void {
  seen.isOpaque = true
  seen.fields = seen.element = undefined
}

function addFormat(seen: Observed, format: string): boolean {
  const formats = (seen.formats ??= new Set())
  if (formats.size < MOST_FORMATS) formats.add(format)
  return formats.has(format)
}

/** Adds to `total` what was observed after it. */
export function addObserved(total: Observed, later: Observed): void {
  total.examples.push(...later.examples.filter(({ kind }) => kind & ~total.kinds))
  total.kinds |= later.kinds
  for (const count of ['values', 'strings', 'nested', 'nulls', 'sanitized', 'objects'] as const)
    total[count] += later[count]
  total.offset ??= later.offset
  total.hasOtherOffsets ||= later.hasOtherOffsets || total.offset !== (later.offset ?? total.offset)
  for (const format of later.formats ?? []) if (!addFormat(total, format)) total.kinds |= Kind.invalidTime
  if (total.isOpaque || later.isOpaque) return makeOpaque(total)
  if (later.element) addObserved((total.element ??= nothingObserved()), later.element)
  for (const [key, field] of later.fields ?? []) {
    const fields = (total.fields ??= new Map())
    addObserved(fields.get(key) ?? fields.set(key, nothingObserved()).get(key)!, field)
    if (fields.size > MOST_FIELDS) return makeOpaque(total)
  }
}

function addOffset(seen: Observed, offset: number): void {
  if (offset !== (seen.offset ??= offset)) seen.hasOtherOffsets = true
}

/**
 * Observes a string's content and returns its kind. Once a column has had plain text, other formats than ISO 8601
 * cannot change its type, so they are not tried unless `parsesAllTimes` is set.
 */
export function observeString(
  seen: Observed,
  bytes: Buffer,
  start: number,
  end: number,
  parsesAllTimes: boolean,
): number {
  seen.strings++
  const kind = stringKind(bytes, start, end)
  if (kind & Kind.times) {
    if (kind === Kind.zoned) addOffset(seen, found[Found.offset] | 0)
    if (!(seen.kinds & kind)) addFormat(seen, isoFormatOf(bytes, start, end, kind))
    return kind
  }
  const time = seen.kinds & Kind.text && !parsesAllTimes ? undefined : nonIsoTime(bytes, start, end)
  if (!time) return kind
  if (time.offset !== undefined) addOffset(seen, time.offset)
  return time.format === undefined || addFormat(seen, time.format) ? time.kind : Kind.invalidTime
}
