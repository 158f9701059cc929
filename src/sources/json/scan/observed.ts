import { Kind } from '../../../schema/kinds.js'
import { MOST_SPELLINGS } from '../../../schema/date-format.js'
import { found, Found } from './classify.js'
import { stringKind } from './iso-time.js'
import { isoSpellingOf, spelledTime } from './spelled-time.js'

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
  mended: number
  /** The offset from UTC of the first zoned time, in minutes, and whether any other differs. */
  offset: number | undefined
  hasOtherOffsets: boolean
  /**
   * The formats of its times, in order of first appearance. For ISO 8601, only the first time of each kind adds one.
   */
  spellings: Set<string> | undefined
  /**
   * Under `--nested struct`: how many objects it had, their fields, and its arrays' elements. `isOpaque` drops the last
   * two.
   */
  objects: number
  fields: Map<string, Observed> | undefined
  element: Observed | undefined
  isOpaque: boolean
  /** In a column, the start of each value that brought a new kind, in order. */
  examples: { kind: number; text: string }[]
}

export function nothingObserved(): Observed {
  return {
    kinds: 0,
    values: 0,
    strings: 0,
    nested: 0,
    nulls: 0,
    mended: 0,
    offset: undefined,
    hasOtherOffsets: false,
    spellings: undefined,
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

function addSpelling(seen: Observed, spelling: string): boolean {
  const spellings = (seen.spellings ??= new Set())
  if (spellings.size < MOST_SPELLINGS) spellings.add(spelling)
  return spellings.has(spelling)
}

/** Adds to `total` what was observed after it. */
export function addObserved(total: Observed, later: Observed): void {
  total.examples.push(...later.examples.filter(({ kind }) => kind & ~total.kinds))
  total.kinds |= later.kinds
  for (const count of ['values', 'strings', 'nested', 'nulls', 'mended', 'objects'] as const)
    total[count] += later[count]
  total.offset ??= later.offset
  total.hasOtherOffsets ||= later.hasOtherOffsets || total.offset !== (later.offset ?? total.offset)
  for (const spelling of later.spellings ?? []) if (!addSpelling(total, spelling)) total.kinds |= Kind.oddTime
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
export function observeString(seen: Observed, bytes: Buffer, start: number, end: number, isThorough: boolean): number {
  seen.strings++
  const kind = stringKind(bytes, start, end)
  if (kind & Kind.times) {
    if (kind === Kind.zoned) addOffset(seen, found[Found.offset] | 0)
    if (!(seen.kinds & kind)) addSpelling(seen, isoSpellingOf(bytes, start, end, kind))
    return kind
  }
  const time = seen.kinds & Kind.text && !isThorough ? undefined : spelledTime(bytes, start, end)
  if (!time) return kind
  if (time.offset !== undefined) addOffset(seen, time.offset)
  return time.spelling === undefined || addSpelling(seen, time.spelling) ? time.kind : Kind.oddTime
}
