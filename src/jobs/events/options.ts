import { statSync } from 'node:fs'

import { checkChoice } from '../../common/choices.js'
import { quoted, UsageError } from '../../common/errors.js'
import { PARTITION_CHOICES, type PartitionChoice } from '../../common/partitions.js'
import { shardFilter } from '../../common/shard.js'
import { durationMs, sizeBytes } from '../../common/units.js'
import type { WrittenFile } from '../../run/files.js'
import type { RuntimeOptions } from '../../run/runtime.js'
import { chosenTypes } from '../../schema/chosen-types.js'
import { fromDayjsFormat, timeFormOf } from '../../schema/date-format.js'
import { UNIX_TIMESTAMPS, type UnixTimestamps } from '../../schema/infer.js'
import { askedRedactions, type RedactionOptions, type Treatment } from '../../schema/redactions.js'
import { CONFLICT_RULES, type ConflictRule } from '../../schema/validate.js'
import type { InputReport } from '../../sources/json/input/report.js'
import type { ColumnReport } from '../../spool/columns.js'
import { NESTED_FORMS, type NestedForm } from '../../spool/widen.js'
import { type EventSettings, REPEAT_RULES, type RepeatRule } from '../../stored/events.js'
import { type FormatOptions, type FormatSettings, formatSettings, needsTable } from '../../table/formats/options.js'
import { NEW_COLUMNS, type NewColumns } from '../../table/state/entries.js'

const TYPES_OF_FORMS = { date: 'DATE', local: 'TIMESTAMP', zoned: 'TIMESTAMPTZ' }

/** How events are written, whatever their source. Each option is the flag of the same name. */
export interface WriteOptions extends RuntimeOptions, FormatOptions, RedactionOptions {
  filename?: string
  /** Types by column name, such as `{ zip: 'VARCHAR' }`. */
  columnTypes?: Record<string, string>
  /** Formats in dayjs's tokens by column name, such as `{ born: 'DD/MM/YYYY' }`. */
  dateFormats?: Record<string, string>
  nested?: NestedForm
  /** Paths to the fields that stand in for an envelope, such as `meta.sentAt`. */
  timeField?: string
  idField?: string
  typeField?: string
  unixTimestamps?: UnixTimestamps
  onConflict?: ConflictRule
  onRepeat?: RepeatRule
  newColumns?: NewColumns
  /** Leaves out the `flowcore` column and those made from it. */
  payload?: boolean
  split?: boolean
  shard?: string
  partitionBy?: PartitionChoice
  resume?: boolean
  /** Replaces a one-off export of the same name, or the table of an earlier `runId`. */
  overwrite?: boolean
  /** Merges the small files of a dataset's quiet partitions. */
  compact?: boolean
  /** A duration such as `5min`, or milliseconds. */
  rollInterval?: string | number
  /** A size such as `128MB`, or bytes. */
  fileSizeThreshold?: string | number
}

/** The columns of one file or dataset. */
export interface OutputReport {
  path: string
  columns: ColumnReport[]
  /** For a dataset or a file in parts, the DuckDB query that reads all of it. */
  query?: string
  /** If new rows had keys past the limit on columns: how many rows, and the JSON column that holds those keys. */
  overflow?: { column: string; rows: number }
}

/** A published column of a dataset that has got another type. */
export interface TypeChange {
  path: string
  column: string
  from: string
  to: string
  /** The first that did not fit, as a message names it. */
  record?: string
}

/** What a shard of `--run-id` has done. */
export interface ShardReport {
  id: string
  shard: number
  shards: number
  /** The table. */
  path: string
  /** It has `staged` its share and left the commit to others, has `committed` the table, or has found the run `finished`. */
  state: 'staged' | 'committed' | 'finished'
  stagedRows?: number
  /** The shards that have not recorded their work. */
  missing: number[]
}

export interface EventResult {
  rows: number
  /** The lines that were skipped because they repeat an earlier line's event. */
  repeats: number
  /** The versions of events that `onRepeat` has not chosen. */
  otherVersions: number
  retyped: TypeChange[]
  /** The values that are in `_exact` because their column's type cannot keep them. */
  rescued: number
  /** How many times a published file was written again, to give it the dataset's present columns. */
  rewritten: number
  /** For files of JSON, what reading them found besides the records. */
  input?: InputReport
  /** In an output with rules: what was done with the values at some paths. All others are plain. */
  redacted?: { path: string; treatment: Treatment }[]
  /** The events that were left out since they have been erased. */
  keptOut: number
  files: WrittenFile[]
  outputs: OutputReport[]
  run?: ShardReport
}

export const emptyResult = (): EventResult => ({
  rows: 0,
  repeats: 0,
  otherVersions: 0,
  retyped: [],
  rescued: 0,
  rewritten: 0,
  keptOut: 0,
  files: [],
  outputs: [],
})

/** The options, checked. */
export interface WriteSettings extends FormatSettings {
  /** The file name without `.parquet`, if one was given. */
  name?: string
  split: boolean
  shard?: string
  inShard(typeLabel: string): boolean
  rollMs: number
  compacts: boolean
  overwrites: boolean
  rewritesHistory: boolean
  fileBytes?: number
  /** What shapes the data, as far as it was asked for. A dataset remembers the rest. */
  asked: Partial<EventSettings>
}

export const isDatasetAsked = (options: WriteOptions): boolean =>
  Boolean(options.resume || options.partitionBy || needsTable(options))

/** The settings with the defaults for what neither this run nor an earlier one has asked for. */
export function withDefaults(asked: Partial<EventSettings>, earlier: Partial<EventSettings> = {}): EventSettings {
  return {
    payloadOnly: asked.payloadOnly ?? earlier.payloadOnly ?? false,
    partitionBy: asked.partitionBy ?? earlier.partitionBy,
    unixTimestamps: asked.unixTimestamps ?? earlier.unixTimestamps ?? 'named',
    columnTypes: { ...earlier.columnTypes, ...asked.columnTypes },
    onConflict: asked.onConflict ?? earlier.onConflict ?? 'widen',
    hasRescued:
      earlier.hasRescued ||
      (earlier.onConflict === 'rescue' && (asked.onConflict ?? 'rescue') !== 'rescue') ||
      undefined,
    onRepeat: asked.onRepeat ?? earlier.onRepeat,
    newColumns: asked.newColumns ?? earlier.newColumns ?? 'all',
    sensitive: asked.sensitive,
    excludedTypes: asked.excludedTypes,
    dateFormats: (asked.dateFormats ?? earlier.dateFormats) && { ...earlier.dateFormats, ...asked.dateFormats },
    nested: asked.nested ?? earlier.nested,
    redactions: asked.redactions,
    plainColumns: asked.redactions && asked.plainColumns,
    idRedactions: asked.idRedactions,
    idKey: asked.idKey,
    fields: asked.fields ?? earlier.fields,
    reading: asked.reading ?? earlier.reading,
    unpacksArrays: asked.unpacksArrays,
    split: asked.split ?? earlier.split,
  }
}

/** Reads `-o out.parquet` as a folder and a file name, unless it is a folder already or other options name the files. */
export function namedFile({
  outputDir = '',
  filename,
  split,
}: WriteOptions): Pick<WriteOptions, 'outputDir' | 'filename'> {
  const [, folder, name] = /^(s3:\/\/.+\/|(?!s3:\/\/)(?:.*[/\\])?)([^/\\]+\.parquet)$/s.exec(outputDir) ?? []
  const isFile =
    name && filename === undefined && !split && !statSync(outputDir, { throwIfNoEntry: false })?.isDirectory()
  return isFile ? { outputDir: folder || '.', filename: name } : {}
}

export function runtimeOptions({
  outputDir,
  compression,
  dryRun,
  s3,
  singleWriter,
  signal,
}: WriteOptions): RuntimeOptions {
  return { outputDir, compression, dryRun, s3, singleWriter, signal }
}

/** `ofSource` has the settings that only some sources have. */
export function writeSettings(
  options: WriteOptions,
  ofSource: Pick<EventSettings, 'sensitive' | 'excludedTypes' | 'reading'> = {},
): WriteSettings {
  const {
    filename,
    split = false,
    shard,
    partitionBy,
    unixTimestamps,
    onConflict,
    onRepeat,
    newColumns,
    fileSizeThreshold,
  } = options
  const name = filename?.replace(/\.parquet$/i, '')
  checkChoice(unixTimestamps, UNIX_TIMESTAMPS, '--unix-timestamps')
  checkChoice(partitionBy, PARTITION_CHOICES, '--partition-by')
  checkChoice(onConflict, CONFLICT_RULES, '--on-conflict')
  checkChoice(onRepeat, REPEAT_RULES, '--on-repeat')
  checkChoice(newColumns, NEW_COLUMNS, '--new-columns')
  if (name !== undefined && /^\.{0,2}$|[/\\\0]/.test(name)) {
    throw new UsageError(`--filename takes a plain name, not ${quoted(filename!)}. Give the folder with -o.`)
  }
  if (split && name)
    throw new UsageError(
      '--split names each file after its event type. Leave out --filename, and give a folder with -o.',
    )
  if (shard !== undefined && !split)
    throw new UsageError(
      '--shard needs --run-id to share out the input of one table, or --split to share out event types.',
    )
  checkChoice(options.nested, NESTED_FORMS, '--nested')
  const formats = Object.entries(options.dateFormats ?? {})
  const columnTypes = Object.fromEntries([
    ...formats.map(([column, format]) => [column, TYPES_OF_FORMS[timeFormOf(fromDayjsFormat(column, format))]]),
    ...chosenTypes(options.columnTypes),
  ])
  const fields = { time: options.timeField, id: options.idField, type: options.typeField }
  return {
    name,
    split,
    shard,
    inShard: shardFilter(shard),
    rollMs: durationMs(options.rollInterval ?? '5min', '--roll-interval', 1),
    compacts: options.compact ?? false,
    overwrites: options.overwrite ?? false,
    rewritesHistory: options.rewriteHistory ?? false,
    fileBytes: fileSizeThreshold === undefined ? undefined : sizeBytes(fileSizeThreshold, '--file-size-threshold'),
    ...formatSettings(options),
    asked: {
      payloadOnly: options.payload || undefined,
      partitionBy: partitionBy === 'none' ? null : partitionBy,
      unixTimestamps,
      columnTypes,
      onConflict,
      onRepeat,
      newColumns,
      ...ofSource,
      dateFormats: formats.length > 0 ? options.dateFormats : undefined,
      nested: options.nested,
      split: split || undefined,
      redactions: askedRedactions(options),
      plainColumns: options.keepColumns?.map(name => name.replaceAll('[]', '')),
      fields: Object.values(fields).some(path => path !== undefined) ? fields : undefined,
    },
  }
}
