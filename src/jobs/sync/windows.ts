import { DAY_MS } from '../../common/units.js'
import { safeName } from '../../store/store.js'
import type { Table } from '../../sources/postgres/tables.js'

/** The times that have a folder. NULL, the infinities and what lies past the end of JavaScript's calendar are undated. */
export const FIRST_MS = -210_866_803_200_000
export const END_MS = 8_640_000_000_000_000
export const UNDATED_FOLDER = ['year', 'month', 'day'].map(key => `${key}=__HIVE_DEFAULT_PARTITION__`).join('/')
export const PARTITION_KEYS = ['table', 'year', 'month', 'day']

/** From `start` up to but not including `end`, in Unix milliseconds. */
export interface Span {
  start: number
  end: number
}

/** The number of rows and the sum of their identities' hashes, modulo 2^64. */
export interface Fingerprint {
  count: number
  sum: string
}

/** What the source held for a set of rows when it was last checked. Absent for files taken over without state. */
export interface Checked extends Fingerprint {
  /** Names the columns that the hashes were taken over. */
  identity: string
  /** Rows written by this transaction or a later one may have come since. */
  xid: number
}

/** A span whose rows are in one file. */
export interface Window extends Span {
  checked?: Checked
  /** The version of the table's columns when the file was first written. */
  version: number
  /** Set if another tool wrote the file. */
  foreign?: boolean
}

export const dayOf = (ms: number): number => ms - (((ms % DAY_MS) + DAY_MS) % DAY_MS)

const padded = (value: number, width: number): string =>
  (value < 0 ? '-' : '') + String(Math.abs(value)).padStart(width, '0')

/** The name of a table in its folder and in the metrics. */
export function archiveName({ schema, name }: Table): string {
  return schema === 'public' ? name : `${schema}.${name}`
}

export function tableFolder({ schema, name }: Table): string {
  // the dot that follows a schema must be the only one, or two tables could share a folder
  const encode = (text: string): string => safeName(`x${text}`).slice(1).replaceAll('.', '%2E')
  return `table=${schema === 'public' ? '' : `${encode(schema)}.`}${encode(name)}`
}

/** The path of a window's file below the table's folder. */
export function windowPath({ start, end }: Span): string {
  const date = new Date(start)
  return `year=${padded(date.getUTCFullYear(), 4)}/month=${padded(date.getUTCMonth() + 1, 2)}/day=${padded(date.getUTCDate(), 2)}/${start}_${end}.parquet`
}

/** The span in a path of the layout, or undefined if the path is of another kind. */
export function spanOf(path: string): Span | undefined {
  const [, start, end] = /^year=[^/]+\/month=[^/]+\/day=[^/]+\/(-?\d+)_(-?\d+)\.parquet$/.exec(path) ?? []
  return start ? { start: Number(start), end: Number(end) } : undefined
}

/** A time as PostgreSQL reads it. For a column without a zone the offset is ignored, which makes that count as UTC. */
export function timeText(ms: number): string {
  const date = new Date(ms)
  const year = date.getUTCFullYear()
  return `${padded(year > 0 ? year : 1 - year, 4)}${date.toISOString().slice(-20, -1)}+00${year > 0 ? '' : ' BC'}`
}

/** Covers all time from `fromMs` on with sorted windows and the gaps between them. It starts earlier if a window does. */
export function timeline(windows: Window[], fromMs: number): (Span & { window?: Window })[] {
  const spans: (Span & { window?: Window })[] = []
  let at = Math.max(fromMs, FIRST_MS)
  for (const window of windows.filter(({ end }) => end > at).sort((a, b) => a.start - b.start)) {
    if (window.start > at) spans.push({ start: at, end: window.start })
    // another tool's files may overlap
    const start = spans.length === 0 ? window.start : Math.max(window.start, at)
    if (window.end > start) spans.push({ start, end: window.end, window })
    at = Math.max(at, window.end)
  }
  return at < END_MS ? [...spans, { start: at, end: END_MS }] : spans
}
