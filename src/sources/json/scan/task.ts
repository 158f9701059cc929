import type { UnixTimestamps } from '../../../schema/infer.js'
import type { RedactionFindings } from '../redaction-report.js'
import type { RedactionPlan } from '../redactor.js'
import type { LineFault } from './line-parser.js'
import type { Observed } from './observed.js'

export const MAX_KEY_COLUMNS = 1000

/** A column's id in the spool: a dot and its payload key, or the role of a column that stands for no single key. */
export type ColumnId = `.${string}` | 'payload' | 'extra' | 'envelope'

/** A column's final type is not known during the scan, so it is spooled as several parts. These are their types. */
export const PARTS = {
  /**
   * The content of strings, and the JSON text of other values. Both leave out what can be printed from a typed part.
   */
  string: 'VARCHAR',
  json: 'VARCHAR',
  /** The typed parts. A block has one only if all the column's values in it have that type. */
  boolean: 'BOOLEAN',
  integer: 'BIGINT',
  double: 'DOUBLE',
  date: 'DATE',
  local: 'TIMESTAMP',
  zoned: 'TIMESTAMPTZ',
  seconds: 'TIMESTAMPTZ',
  milliseconds: 'TIMESTAMPTZ',
  microseconds: 'TIMESTAMPTZ',
  /** The length of a time's text, with which that text can be printed from the typed part. */
  width: 'BIGINT',
  /** The JSON text of a null, or the original of a value that had to be sanitized. */
  raw: 'VARCHAR',
  kind: 'BIGINT',
} as const
export type Part = keyof typeof PARTS

/** The spooled columns that describe a whole row. */
export const enum Spooled {
  partition = 'partition',
  /** A row's line in its block and, after a space, its event id. */
  place = 'place',
  eventTime = 'eventTime',
  flowType = 'flowType',
  eventType = 'eventType',
}

export function spooledName(id: ColumnId, part: Part): string {
  // the id is written in hex, since DuckDB's names ignore case and JSON keys do not
  return `${part}_${Buffer.from(id, 'utf16le').toString('hex')}`
}

export const SPOOLED_ENVELOPE = spooledName('envelope', 'json')

export function spooledType(name: string): string {
  // the envelope has been checked, and a cast to JSON would check it again
  if (name === SPOOLED_ENVELOPE) return 'JSON'
  if (name === Spooled.eventTime) return 'TIMESTAMPTZ'
  return name.includes('_') ? PARTS[name.split('_')[0] as Part] : 'VARCHAR'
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
  /** Spools each row's line and id, for the message about a value that does not fit. */
  withPlaces: boolean
  /** How many digits of the time bucket name a row's partition. */
  partitionDigits?: number
  /** Observes the fields of objects and the elements of arrays too. */
  observesNested?: boolean
  /** Takes each event's time from its `validTime`, where `RecordEvents` has put it. */
  hasRecordTimes?: boolean
  unixTimestamps: UnixTimestamps
  redactions?: RedactionPlan
}

/** Whole lines of an open file, which the thread that scans them reads by itself. */
export interface FileRange {
  descriptor: number
  start: number
  length: number
}

/** One block of whole lines to classify and spool. */
export interface ScanTask extends SpoolOptions {
  /** Only a buffer can have `redactions`. */
  text: ArrayBufferLike | FileRange
  length: number
  path: string
  /** The keys that already have a column. */
  known: ColumnId[]
  /** Whether to start a new segment where the partition changes. */
  cuts: boolean
  /** Set while the other cores are idle, and so can compress. */
  hasNoWorkers?: boolean
}

/**
 * Consecutive rows of a block in its spool file: a piece for each column, and from `listAt` a JSON list of the pieces.
 */
export interface Segment {
  rows: number
  /** Empty in a table that has no partitions, and undefined if the rows belong to several. */
  partition: string | undefined
  start: number
  listAt: number
  end: number
  /** The size of its pieces before compression. */
  plainBytes: number
}

/** How much a spooled column holds. */
export interface ColumnSize {
  values: number
  plainBytes: number
}

export interface ScanResult {
  rows: number
  lines: number
  events: number
  segments: Segment[]
  /** By the name of a spooled column. */
  sizes: Map<string, ColumnSize>
  /** In order of first appearance. */
  observed: Map<ColumnId, Observed>
  /** The partitions that the rows belong to, sorted. */
  partitions: string[]
  repeatedKeys: number
  redacted?: RedactionFindings
  fault?: LineFault
}
