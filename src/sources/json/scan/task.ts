import type { LineFault } from './line-parser.js'

export const MAX_KEY_COLUMNS = 1000

/** A payload key after a dot, or one of the two columns that stand for no single key. */
export type ColumnId = `.${string}` | 'payload' | 'extra'

export const STAGED_ENVELOPE = 'envelope'
export const STAGED_PARTITION = 'partition'

/** A column is staged in two parts: the content of its strings, and the JSON of its other values. */
export function stagedName(id: ColumnId, part: 'string' | 'json'): string {
  // DuckDB's names ignore case, and keys do not
  return `${part[0]}${Buffer.from(id).toString('hex')}`
}

/** One block of whole lines to classify and stage. */
export interface ScanTask {
  buffer: ArrayBuffer
  length: number
  path: string
  /** The keys that already have a column. */
  known: ColumnId[]
  envelope: boolean
  /** How many digits of the time bucket name a row's partition. */
  partitionDigits: number
}

export interface ScanResult {
  /** The task's buffer, handed back. */
  buffer: ArrayBuffer
  rows: number
  lines: number
  events: number
  /** The size of the staged file. */
  bytes: number
  /** The number of payload columns in it. */
  parts: number
  /** The kinds seen in each column, in order of first appearance. */
  kinds: Map<ColumnId, number>
  /** The partitions that the rows belong to, sorted. */
  partitions: string[]
  loneSurrogates: number
  repeatedKeys: number
  fault?: LineFault
}
