// Ranges on a table's axis, which is time or the hash of a key.

/** From `start` up to but not including `end`: Unix milliseconds, or cells of the hashes of keys. */
export interface Span {
  start: number
  end: number
}

/** The times that have a folder of their own. The others, and NULL, are undated. */
export const FIRST_MS = -210_866_803_200_000
export const END_MS = 8_640_000_000_000_000

/** Where the undated rows are, just past the end of time. */
export const UNDATED: Span = { start: END_MS, end: END_MS + 1 }
export const ALL_TIME: Span = { start: -Infinity, end: Infinity }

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
