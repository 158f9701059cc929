import type { UnixTimestamps } from '../../../schema/infer.js'
import type { RedactionPlan } from '../redactor.js'
import type { LineFault } from './line-parser.js'
import type { Observed } from './observed.js'

export const MAX_KEY_COLUMNS = 1000

/** A payload key after a dot, or a column that stands for no single key. */
export type ColumnId = `.${string}` | 'payload' | 'extra' | 'envelope'

/** The parts that a column is spooled in, and their types. */
export const PARTS = {
  /** The content of strings, and the JSON text of other values. Both leave out what a typed part gives back. */
  string: 'VARCHAR',
  json: 'VARCHAR',
  /** A block has a typed part if all its values have that type. */
  boolean: 'BOOLEAN',
  integer: 'BIGINT',
  double: 'DOUBLE',
  date: 'DATE',
  local: 'TIMESTAMP',
  zoned: 'TIMESTAMPTZ',
  seconds: 'TIMESTAMPTZ',
  milliseconds: 'TIMESTAMPTZ',
  microseconds: 'TIMESTAMPTZ',
  /** The length of a time whose text is left out. */
  width: 'BIGINT',
  /** The JSON text of a null, or of a value that had to be mended. */
  raw: 'VARCHAR',
  kind: 'BIGINT',
} as const
export type Part = keyof typeof PARTS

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
  /** Spools each row's place, which names a value that does not fit. */
  withPlaces: boolean
  /** How many digits of the time bucket name a row's partition. */
  partitionDigits?: number
  /** Observes the parts of objects and arrays too. */
  withParts?: boolean
  /** Takes each event's time from its `validTime`, where `RecordEvents` has put it. */
  hasRecordTimes?: boolean
  unixTimestamps: UnixTimestamps
  redactions?: RedactionPlan
}

/** One block of whole lines to classify and spool. */
export interface ScanTask extends SpoolOptions {
  buffer: ArrayBufferLike
  length: number
  path: string
  /** The keys that already have a column. */
  known: ColumnId[]
  /** Whether to start a new segment where the partition changes. */
  cuts: boolean
}

/** Some rows of a block, as they lie in its spool file: their pieces, and then a list of those. */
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
export interface Amount {
  values: number
  plainBytes: number
}

export interface ScanResult {
  rows: number
  lines: number
  events: number
  segments: Segment[]
  /** By the name of a spooled column. */
  amounts: Map<string, Amount>
  /** In order of first appearance. */
  observed: Map<ColumnId, Observed>
  /** The partitions that the rows belong to, sorted. */
  partitions: string[]
  repeatedKeys: number
  /** The redactions that met a value. */
  redacted: string[]
  fault?: LineFault
}
