// What outputs of events record of their export.
import { posix } from 'node:path'

import type { PartitionUnit } from '../common/partitions.js'
import type { UnixTimestamps } from '../schema/infer.js'
import type { Redactions } from '../schema/redactions.js'
import type { ConflictRule } from '../schema/validate.js'
import type { Reading } from '../sources/json/input/reading.js'
import type { RecordFields } from '../sources/json/record-events.js'
import type { NestedForm } from '../spool/widen.js'
import type { OpenFile } from '../table/files.js'
import type { NewColumns, TableFooter, TableSettings } from '../table/state/entries.js'

/** The source of events that have no stream URL. */
export const LINES = 'lines'

/** What follows the name of a one-off export in the names of its files. */
export const ONE_OFF_ENDING = /(\.part-\d{5,})?\.parquet$/

/** The name of a dataset or a backfill without `--filename`. */
export const DEFAULT_TABLE_NAME = 'events'

export const REPEAT_RULES = ['fail', 'first', 'last'] as const
export type RepeatRule = (typeof REPEAT_RULES)[number]

/** What shapes the data. */
export interface EventSettings extends TableSettings {
  payloadOnly: boolean
  /** Null stands for `--partition-by none` in a run's options, and is never stored. */
  partitionBy?: PartitionUnit | null
  unixTimestamps: UnixTimestamps
  columnTypes: Record<string, string>
  onConflict: ConflictRule
  /** Set if an earlier run rescued what did not fit, so that such cells may be NULL. */
  hasRescued?: boolean
  onRepeat?: RepeatRule
  newColumns: NewColumns
  /** Whether masked fields have their real values. Only a stream URL has it. */
  sensitive?: boolean
  /** The `--exclude` of a stream. */
  excludedTypes?: string[]
  dateFormats?: Record<string, string>
  nested?: NestedForm
  fields?: RecordFields
  /** The rules after which a record's text gives its id, where those are not all rules. */
  idRedactions?: Redactions
  /** Tells the key under which such ids are made, if any. */
  idKey?: string
  reading?: Reading
  /** Set if the elements of each array in a file are records, so that a file keeps its meaning as it grows. */
  unpacksArrays?: boolean
  /** Set in each of the outputs of `--split`. */
  split?: boolean
  /** In a backfill, the id of the run that wrote it. */
  runId?: string
}

/** Whether records get their ids from their text. */
export const hasDigestIds = ({ fields }: Partial<EventSettings>): boolean =>
  fields !== undefined && fields.id === undefined

/** What a one-off file records of its export. */
export interface OneOffRecord {
  /** The stream URL, or `LINES`. */
  source: string
  settings: EventSettings
  /** The limits of `-s`, `-e` and `-m`. */
  startMs?: number
  endMs?: number
  max?: number
  /** Under `--split`, the event type that it holds. */
  type?: string
  /** If the export came in parts: which this is, from 1, and whether another follows. */
  part?: { number: number; isLast: boolean }
  /** The value that gave a column its type, by the column's name. */
  causes?: Record<string, string>
}

/** A one-off file has no state beside it, so its footer has all that is known of it. */
export interface OneOffFooter extends TableFooter {
  export?: OneOffRecord
  /** The digests of the rows that have been erased from it, in base 64. */
  erased?: string
}

export const oneOffFooter = ({ footer }: Pick<OpenFile, 'footer'>): Partial<OneOffFooter> => footer ?? {}

/** The settings that a file of events was written with. */
export const settingsOf = (file: Pick<OpenFile, 'footer'>): Partial<EventSettings> =>
  oneOffFooter(file).export?.settings ?? file.footer?.settings ?? {}

/** Names the first part that the files of a one-off export lack, if any. `path` is what the user named, which may be one part on its own. */
export function missingPart(files: OpenFile[], path: string): string | undefined {
  const parts = files.flatMap(file => oneOffFooter(file).export?.part ?? [])
  if (parts.length === 0 || (files.length === 1 && files[0].key === path)) return undefined
  const gap = parts.findIndex(({ number }, index) => number !== index + 1)
  if (gap < 0 && parts.at(-1)!.isLast) return undefined
  return `Part ${gap >= 0 ? gap + 1 : parts.length + 1} of ${posix.basename(files[0].key).replace(/\.part-.*/, '')}`
}
