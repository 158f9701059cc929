import type { Span } from '../../../common/spans.js'
import type { Window } from '../../../sources/postgres/changes/window-queries.js'

/** A window, or the gap between two. */
export type Stretch = Span & { window?: Window }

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
