import { heap } from '../../../parquet/heap.js'
import { Kind } from '../../../schema/kinds.js'
import { ISO_CLOCK, isoClock, MOST_FORMATS } from '../../../schema/date-format.js'
import { Found, found, numberKind } from './classify.js'
import { stringKind } from './iso-time.js'
import { Byte } from './json-syntax.js'
import { isoFormatOf, type NonIsoTime, nonIsoTime } from './non-iso-time.js'

/** An object with more keys than this is taken to have data as its keys. */
export const MOST_FIELDS = 200
/** DuckDB prints a double with more digits before the point, or more zeros after it, with an exponent. */
const PLAIN_DIGITS = 16
const PLAIN_ZEROS = 3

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
  /** The formats that print its ISO 8601 times to the letter, by `Found.shape`. */
  isoFormats: Map<number, string> | undefined
  /** The shape of the last ISO 8601 time, which spares a lookup. */
  lastShape: number
  /**
   * The fewest decimals of any fraction, and the most of one that ends in a zero. The latter is infinite if a double
   * may print some number in another notation.
   */
  fewestDecimals: number
  paddedDecimals: number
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
    isoFormats: undefined,
    lastShape: -1,
    fewestDecimals: Infinity,
    paddedDecimals: 0,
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
  for (const [shape, format] of later.isoFormats ?? []) (total.isoFormats ??= new Map()).set(shape, format)
  total.fewestDecimals = Math.min(total.fewestDecimals, later.fewestDecimals)
  total.paddedDecimals = Math.max(total.paddedDecimals, later.paddedDecimals)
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

/** Reads a number as `numberKind` does, and observes how it is spelled. */
export function observeNumber(seen: Observed, start: number, known: number): number {
  const kind = numberKind(heap.bytes, start, known)
  if (kind === 0 || (!(kind & Kind.fraction) && found[Found.end] - start <= PLAIN_DIGITS)) return kind
  if (found[Found.isPrintable] === 0) observeSpelling(seen, start, found[Found.end])
  else if (found[Found.decimals] < seen.fewestDecimals) seen.fewestDecimals = found[Found.decimals]
  return kind
}

function observeSpelling(seen: Observed, start: number, end: number): void {
  const { bytes } = heap
  let at = end - 1
  while (at >= start && bytes[at] >= Byte.zero && bytes[at] <= Byte.nine) at--
  const decimals = at >= start && bytes[at] === Byte.point ? end - at - 1 : 0
  let first = bytes[start] === Byte.minus ? start + 1 : start
  while (first < end && bytes[first] <= Byte.zero) first++
  const isTiny = first < end && first - at > PLAIN_ZEROS + 1
  if (decimals === 0 || at - start > PLAIN_DIGITS || isTiny) seen.paddedDecimals = Infinity
  else if (bytes[end - 1] === Byte.zero && decimals > seen.paddedDecimals) seen.paddedDecimals = decimals
  if (decimals < seen.fewestDecimals) seen.fewestDecimals = decimals
}

/** Returns the kind of a string's content by ISO 8601 alone, and observes it if that is a time. */
export function observeTime(seen: Observed, start: number, end: number): number {
  const kind = stringKind(start, end)
  if (!(kind & Kind.times)) return kind
  const shape = kind === Kind.date ? -1 : found[Found.shape]
  if (kind === Kind.zoned) addOffset(seen, found[Found.offset])
  if (!(seen.kinds & kind) || (shape !== seen.lastShape && shape >= 0 && !seen.isoFormats?.has(shape)))
    addIsoFormat(seen, isoFormatOf(heap.bytes, start, end, kind), kind, shape)
  seen.lastShape = shape
  return kind
}

/**
 * Observes a string's content and returns its kind. Once a column has had plain text, other formats than ISO 8601
 * cannot change its type, so they are not tried unless `parsesAllTimes` is set.
 */
export function observeString(seen: Observed, start: number, end: number, parsesAllTimes: boolean): number {
  const kind = observeTime(seen, start, end)
  if (kind & Kind.times || (seen.kinds & Kind.text && !parsesAllTimes)) return kind
  return observeOtherTime(seen, nonIsoTime(heap.bytes, start, end), kind)
}

function addIsoFormat(seen: Observed, format: string, kind: number, shape: number): void {
  if (!(seen.kinds & kind)) addFormat(seen, format)
  if (kind !== Kind.date) (seen.isoFormats ??= new Map()).set(shape, format.replace(ISO_CLOCK, isoClock(shape & 255)))
}

function observeOtherTime(seen: Observed, time: NonIsoTime | undefined, kind: number): number {
  if (!time) return kind
  if (time.offset !== undefined) addOffset(seen, time.offset)
  return time.format === undefined || addFormat(seen, time.format) ? time.kind : Kind.invalidTime
}
