import { DAY_MS } from '../../../common/units.js'

/** The times that have a folder of their own. The others, and NULL, are undated. */
export const FIRST_MS = -210_866_803_200_000
export const END_MS = 8_640_000_000_000_000

/** From `start` up to but not including `end` on a table's axis: Unix milliseconds, or cells of its keys' hashes. */
export interface Span {
  start: number
  end: number
}

/** Where the undated rows are, just past the end of time. */
export const UNDATED: Span = { start: END_MS, end: END_MS + 1 }

/** What the database has for a set of rows. Each sum is of a hash of every row, modulo 2^64. */
export interface Fingerprint {
  count: number
  /** Over the rows' identities. */
  sum: string
  /** Over what changes when a row is written. Format 1 has none. */
  stamp?: string
}

/** The fingerprint of a window when it was last checked. */
export interface Checked extends Fingerprint {
  /** Names the columns that make up an identity. */
  identity: string
  /** Rows written by this transaction or a later one may have come since. */
  xid: number
  /** Those of them that had committed, where an older transaction was still open. */
  seen?: number[]
}

/** A span whose rows are checked together. Its files are those that overlap it. */
export interface Window extends Span {
  /** Absent for files taken in without state. */
  checked?: Checked
  /** Set if another tool wrote its file. */
  foreign?: boolean
}

/** A window, or the gap between two. */
export type Stretch = Span & { window?: Window }

export const dayOf = (ms: number): number => ms - (((ms % DAY_MS) + DAY_MS) % DAY_MS)
export const overlap = (a: Span, b: Span): boolean => a.start < b.end && b.start < a.end
export const contains = (outer: Span, inner: Span): boolean => outer.start <= inner.start && inner.end <= outer.end

/** The index of the last of some sorted spans that starts at or before a position, or 0. */
export function indexAt(spans: Span[], position: number): number {
  let low = 0
  for (let high = spans.length - 1; low < high;) {
    const middle = (low + high + 1) >> 1
    if (spans[middle].start <= position) low = middle
    else high = middle - 1
  }
  return low
}

/** Those of some sorted and separate spans that overlap another. */
export function overlapping<T extends Span>(spans: T[], other: Span): T[] {
  return spans
    .slice(indexAt(spans, other.start), indexAt(spans, other.end - 1) + 1)
    .filter(span => overlap(span, other))
}

/** Covers a range with sorted windows and the gaps between them. It starts earlier if a window does. */
export function timeline(windows: Window[], range: Span): Stretch[] {
  const stretches: Stretch[] = []
  let at = range.start
  for (const window of windows.filter(({ end }) => end > at).sort((a, b) => a.start - b.start || b.end - a.end)) {
    if (window.start > at) stretches.push({ start: at, end: window.start })
    // another tool's files may overlap
    const start = stretches.length === 0 ? window.start : Math.max(window.start, at)
    if (window.end > start) stretches.push({ start, end: window.end, window })
    at = Math.max(at, window.end)
  }
  return at < range.end ? [...stretches, { start: at, end: range.end }] : stretches
}
