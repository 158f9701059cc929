import type { RedactionPlan } from '../redactor.js'
import type { LineFault } from './line-parser.js'
import type { Observed } from './observed.js'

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
  /** Observes the parts of objects and arrays too. */
  withParts?: boolean
  /** Takes each event's time from its `validTime`, where `RecordEvents` has put it. */
  hasRecordTimes?: boolean
  redactions?: RedactionPlan
}

/** One block of whole lines to classify and spool. */
export interface ScanTask extends SpoolOptions {
  buffer: ArrayBuffer
  length: number
  path: string
  /** The keys that already have a column. */
  known: ColumnId[]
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
  /** The redactions that met a value. */
  redacted: string[]
  fault?: LineFault
}
