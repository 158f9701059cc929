import type { LineFault } from './line-parser.js'

export const MAX_KEY_COLUMNS = 1000

/** A payload key after a dot, or a column that stands for no single key. */
export type ColumnId = `.${string}` | 'payload' | 'extra' | 'envelope'

/**
 * The parts that a column is spooled in. `string` has the content of its strings and `json` the text of its other values.
 * `raw` has the JSON text of what those two cannot hold: a null, or a value that had to be mended. `kind` has the
 * kind of each value.
 */
export type Part = 'string' | 'json' | 'raw' | 'kind'

/** The spool's columns that hold no part of a column. */
export const enum Spooled {
  partition = 'partition',
  /** A row's line in its block and, after a space, its event id. */
  place = 'place',
  eventTime = 'eventTime',
  flowType = 'flowType',
  eventType = 'eventType',
}

export function spooledName(id: ColumnId, part: Part): string {
  // DuckDB's names ignore case, and keys do not
  return `${part[0]}${Buffer.from(id, 'utf16le').toString('hex')}`
}

export const SPOOLED_ENVELOPE = spooledName('envelope', 'json')

/** The type that DuckDB reads a spooled column as. The envelope has been checked, and a cast to JSON would check it again. */
export function spooledType(name: string): 'BIGINT' | 'VARCHAR' | 'JSON' {
  if (name === SPOOLED_ENVELOPE) return 'JSON'
  return name === Spooled.eventTime || name.startsWith('k') ? 'BIGINT' : 'VARCHAR'
}

/** What to spool besides the payload's values. */
export interface SpoolOptions {
  /** Whether the output may have the envelope, which also lists the keys that were null. */
  keepsEnvelope: boolean
  /** Spools the envelope even if the output leaves it out. */
  withIds?: boolean
  /** Spools the time and the types of each event. */
  withEventColumns: boolean
  /** Spools each value's kind, which tells whether it fits a published column. */
  withKinds?: boolean
  /** Spools each row's place, which names a value that does not fit. */
  withPlaces: boolean
  /** How many digits of the time bucket name a row's partition. */
  partitionDigits?: number
}

/** One block of whole lines to classify and spool. */
export interface ScanTask extends SpoolOptions {
  buffer: ArrayBuffer
  length: number
  path: string
  /** The keys that already have a column. */
  known: ColumnId[]
}

/** What has been seen in one column. */
export interface Observed {
  kinds: number
  /** How many values it has had, and how many of those were strings, and objects or arrays. */
  values: number
  strings: number
  nested: number
  nulls: number
  /** How many values were mended. */
  mended: number
  /** The offset from UTC of the first zoned time, in minutes, and whether any other differs. */
  offset: number | undefined
  hasOtherOffsets: boolean
}

export function nothingObserved(): Observed {
  return { kinds: 0, values: 0, strings: 0, nested: 0, nulls: 0, mended: 0, offset: undefined, hasOtherOffsets: false }
}

/** Adds to `total` what was observed after it. */
export function addObserved(total: Observed, later: Observed): void {
  total.kinds |= later.kinds
  for (const count of ['values', 'strings', 'nested', 'nulls', 'mended'] as const) total[count] += later[count]
  total.offset ??= later.offset
  total.hasOtherOffsets ||= later.hasOtherOffsets || total.offset !== (later.offset ?? total.offset)
}

export interface ScanResult {
  /** The task's buffer, handed back. */
  buffer: ArrayBuffer
  rows: number
  lines: number
  events: number
  /** The size of the spool file, and the names of its columns. */
  bytes: number
  names: string[]
  /** In order of first appearance. */
  observed: Map<ColumnId, Observed>
  /** The partitions that the rows belong to, sorted. */
  partitions: string[]
  repeatedKeys: number
  fault?: LineFault
}
