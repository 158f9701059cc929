import { quoted, UsageError } from '../../common/errors.js'
import { shardFilter } from '../../common/shard.js'
import { DEFAULT_FILE_BYTES, durationMs, sizeBytes } from '../../common/units.js'
import { askedTypes } from '../../schema/chosen-types.js'
import type { OutputOptions, WrittenFile } from '../../parquet/output.js'
import type { ColumnReport, TypeRules } from './columns.js'
import { UNIX_TIMESTAMPS, type UnixTimestamps } from './forms.js'

export const PARTITION_UNITS = ['month', 'day', 'hour'] as const
export type PartitionUnit = (typeof PARTITION_UNITS)[number]

/** How events are written, whatever their source. Each option is the flag of the same name. */
export interface WriteOptions extends OutputOptions {
  filename?: string
  /** Types by column name, such as `{ zip: 'VARCHAR' }`. */
  columnTypes?: Record<string, string>
  unixTimestamps?: UnixTimestamps
  /** Leaves out the `flowcore` column. */
  payload?: boolean
  split?: boolean
  shard?: string
  partitionBy?: PartitionUnit
  resume?: boolean
  /** A duration such as `5m`, or milliseconds. */
  rollInterval?: string | number
  /** A size such as `128MB`, or bytes. */
  fileSizeThreshold?: string | number
}

/** The columns of one file or dataset. */
export interface OutputReport {
  path: string
  columns: ColumnReport[]
  /** For a dataset, the DuckDB query that reads all of it. */
  query?: string
}

export interface EventResult {
  rows: number
  files: WrittenFile[]
  outputs: OutputReport[]
}

/** The options, checked and with their defaults. */
export interface WriteSettings {
  /** The file name without `.parquet`, if one was given. */
  name?: string
  rules: TypeRules
  payloadOnly: boolean
  split: boolean
  inShard(typeLabel: string): boolean
  partitionBy?: PartitionUnit
  rollMs: number
  fileBytes: number
}

function checkChoice(value: string | undefined, choices: readonly string[], flag: string): void {
  if (value !== undefined && !choices.includes(value))
    throw new UsageError(`${flag} is one of ${choices.join(', ')}, not ${quoted(value)}.`)
}

export function writeSettings(options: WriteOptions): WriteSettings {
  const { filename, split = false, shard, partitionBy, unixTimestamps = 'named' } = options
  const name = filename?.replace(/\.parquet$/i, '')
  checkChoice(unixTimestamps, UNIX_TIMESTAMPS, '--unix-timestamps')
  checkChoice(partitionBy, PARTITION_UNITS, '--partition-by')
  if (name !== undefined && /^\.{0,2}$|[/\\\0]/.test(name)) {
    throw new UsageError(`--filename takes a plain name, not ${quoted(filename!)}. Give the folder with -o.`)
  }
  if (split && name)
    throw new UsageError(
      '--split names each file after its event type. Leave out --filename, and give a folder with -o.',
    )
  if (shard !== undefined && !split) throw new UsageError('--shard shares out event types, so it needs --split.')
  return {
    name,
    rules: { asked: askedTypes(options.columnTypes), unixTimestamps },
    payloadOnly: options.payload ?? false,
    split,
    inShard: shardFilter(shard),
    partitionBy,
    rollMs: durationMs(options.rollInterval ?? '5m', '--roll-interval', 1),
    fileBytes: sizeBytes(options.fileSizeThreshold ?? DEFAULT_FILE_BYTES, '--file-size-threshold'),
  }
}
