// What `--run-id` can be combined with, and what its shards must agree on.
import { UsageError } from '../../../common/errors.js'
import { parseShard } from '../../../common/shard.js'
import { asJson } from '../../../table/state/entries.js'
import { namedFile, type WriteOptions, type WriteSettings } from '../options.js'

export interface BackfillOptions {
  /** Ties together the shards that write one table. */
  runId?: string
}

/** One shard's part in a run. */
export interface BackfillSettings {
  id: string
  shard: number
  shards: number
  overwrites: boolean
  /** Set if it may take in what the run before has left out with `--exclude`. */
  scans: boolean
  /** By the name of its flag, each option that shapes the table. */
  asked: Record<string, unknown>
}

type Options = BackfillOptions &
  WriteOptions & {
    start?: string
    end?: string
    max?: number
    live?: boolean
    once?: boolean
    scan?: boolean
    rejects?: string
    exclude?: string[]
  }

const MOST_SHARDS = 10_000
/** A bucket copies at most 5 GB in one request. */
const LARGEST_FILE_BYTES = 2 ** 31

export function backfillSettings(id: string, options: Options, settings: WriteSettings): BackfillSettings {
  const { shard: text = '0/1' } = options
  if (id.trim() === '')
    throw new UsageError('--run-id is empty. Give all shards of a run one name, such as backfill-1.')
  if (options.idField !== undefined)
    throw new UsageError(`Shards cannot see each other's ids, so --run-id keeps every record. Leave out --id-field.`)
  const { split, once, resume, live, max, onRepeat, newColumns, compact, dryRun } = options
  const others = { split, once, resume, live, max, compact, 'on-repeat': onRepeat, 'dry-run': dryRun }
  const [unfit] = Object.entries({ ...others, 'new-columns': newColumns === 'forward' }).find(([, each]) => each) ?? []
  if (unfit) throw new UsageError(`--run-id writes one whole table, once. Leave out --${unfit}.`)
  if (namedFile(options).filename)
    throw new UsageError('--run-id writes a folder of files. Give the folder above it with -o, and its name with -f.')
  const [shard, shards] = parseShard(text)
  if (shards > MOST_SHARDS) throw new UsageError(`A run has at most ${MOST_SHARDS} shards. Give --shard a smaller N.`)
  const { asked: own, format, catalog, retainMs, fileBytes } = settings
  if (fileBytes! > LARGEST_FILE_BYTES) throw new UsageError('With --run-id, --file-size-threshold is at most 2GB.')
  const sorted = (record: object = {}): unknown => Object.entries(record).sort()
  const asked = {
    'shard count': shards,
    '--start': options.start,
    '--end': options.end,
    '--exclude': options.exclude?.toSorted(),
    '--format': format,
    '--retain': retainMs,
    // a catalog's other options may have to be corrected for the commit, which is the first to reach it
    '--namespace': catalog?.namespace,
    '--compression': options.compression,
    '--file-size-threshold': fileBytes,
    '--rejects': options.rejects !== undefined,
    '--payload': own.payloadOnly,
    '--partition-by': own.partitionBy,
    '--unix-timestamps': own.unixTimestamps,
    '--column-type': sorted(own.columnTypes),
    '--date-format': sorted(own.dateFormats),
    '--on-conflict': own.onConflict,
    '--nested': own.nested,
    '--time-field or --type-field': own.fields,
    '--records, --carry, --dialect or --encoding': own.reading,
    '--include-sensitive-data': own.sensitive,
    '--drop-column, --hash-column or key': own.redactions,
    '--keep-column': own.plainColumns?.toSorted(),
  }
  return { id, shard, shards, overwrites: settings.overwrites, scans: options.scan ?? false, asked: asJson(asked) }
}
