import { existsSync } from 'node:fs'

import { Args, type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import {
  adapted,
  commonFlags,
  commonOptions,
  DURATION,
  httpFlags,
  MANY,
  newColumnsFlag,
  pairsOf,
  TIME,
} from '../cli/flags.js'
import { eventLines, eventStep } from '../cli/summary.js'
import { PARTITION_CHOICES } from '../common/partitions.js'
import type { EventOptions } from '../jobs/events/export-events.js'
import type { EventResult } from '../jobs/events/options.js'
import { UNIX_TIMESTAMPS } from '../schema/infer.js'
import { CONFLICT_RULES } from '../schema/validate.js'
import { DIALECTS } from '../sources/json/input/dialects.js'
import { NESTED_FORMS } from '../spool/widen.js'
import { REPEAT_RULES } from '../stored/events.js'

const READING = { helpGroup: 'FLOWCORE' }
const FILES = { helpGroup: 'FILES' }
const DATASET = { helpGroup: 'DATASET' }

export default class ExportParquet extends BaseCommand {
  static override summary: string = 'Export Flowcore events or JSON to Parquet.'
  static override description: string = `Each top-level payload key becomes a column, typed from all its values. A URL is followed live unless --no-live is given.

Credentials come from FLOWCORE_API_KEY (with FLOWCORE_API_KEY_ID for a two-part key), FLOWCORE_TOKEN, FLOWCORE_CLIENT_ID with FLOWCORE_CLIENT_SECRET, or the Flowcore CLI's login.`

  static override usualFlags: string[] = ['output-dir', 'filename', 'start', 'once', 'format', 'partition-by']
  static override examples: Command.Example[] = [
    {
      description: 'Last year, to one file',
      command: '<%= config.bin %> <%= command.id %> "https://flowcore.io/acme/My Shop/*" -s 1y --no-live',
    },
    {
      description: 'Live, to daily folders on S3',
      command:
        '<%= config.bin %> <%= command.id %> "https://flowcore.io/acme/My Shop/*" --partition-by day -o s3://lake/shop',
    },
    {
      description: 'A JSON Lines file',
      command: '<%= config.bin %> <%= command.id %> examples/orders.jsonl -f orders',
    },
  ]

  static override strict: boolean = false
  static override args = {
    source: Args.string({
      required: true,
      ignoreStdin: true,
      description:
        'A stream URL in quotes. Or JSON: files, folders, globs, s3:// objects and prefixes, or - for standard input',
    }),
  }

  static override flags = {
    ...commonFlags,
    ...httpFlags,
    'output-dir': adapted(commonFlags['output-dir'], {
      summary: 'A folder or s3://bucket/prefix. For a one-off export, also a name ending in .parquet.',
    }),
    compression: adapted(commonFlags.compression, { summary: 'Default: zstd.' }),
    'file-size-threshold': adapted(commonFlags['file-size-threshold'], {
      summary: 'Start a new file at about this size. Default: 128MB, but one file for a one-off export.',
    }),
    shard: adapted(commonFlags.shard, {
      summary: 'Export share I (from 0) of N of the event types of --split, or of the input of --run-id.',
    }),
    start: Flags.string({
      ...TIME,
      char: 's',
      summary: 'Start at a date, a time, or an age such as 30min, 1d or 6mo. Default: the first event.',
    }),
    end: Flags.string({ ...TIME, char: 'e', summary: 'Stop before this time. A bare date includes that day.' }),
    live: Flags.boolean({
      char: 'l',
      allowNo: true,
      summary: 'Keep following a URL or files, into a dataset. Default: on for a URL.',
    }),
    once: Flags.boolean({ summary: 'Bring a dataset up to date, and exit. It is --resume with --no-live.' }),
    filename: Flags.string({
      char: 'f',
      helpValue: '<name>',
      summary: 'The name of the file or dataset. Default: events_<time>.parquet, or events.',
    }),
    max: Flags.integer({ char: 'm', min: 0, summary: 'Stop after this many events.' }),
    payload: Flags.boolean({ char: 'p', summary: 'Leave out the flowcore column and the three made from it.' }),
    split: Flags.boolean({ summary: 'Write one file or dataset for each event type.' }),
    'run-id': Flags.string({
      helpValue: '<name>',
      summary: 'With --shard, write one table from many machines. Give all shards the same name.',
    }),
    overwrite: Flags.boolean({
      summary: 'Replace a one-off export of the same name, or the table of an earlier --run-id.',
    }),
    'unix-timestamps': Flags.option({
      options: UNIX_TIMESTAMPS,
      summary: 'Which numbers of 10, 13, 16 or 19 digits become timestamps. Default: named.',
    })(),
    'date-format': Flags.string({
      ...MANY,
      helpValue: 'NAME=FORMAT',
      summary: 'Read a column as dates or times in this format, such as born=DD/MM/YYYY.',
    }),
    nested: Flags.option({
      options: NESTED_FORMS,
      summary: 'Write objects and arrays as JSON, or as STRUCT and LIST. Default: json.',
    })(),
    'on-conflict': Flags.option({
      options: CONFLICT_RULES,
      summary: 'What to do with a value that a published or chosen type cannot keep. Default: widen.',
    })(),
    'on-repeat': Flags.option({
      ...DATASET,
      options: REPEAT_RULES,
      summary: 'What to do with a known id that comes with other content. Default: fail.',
    })(),
    'new-columns': adapted(newColumnsFlag, DATASET),
    records: Flags.string({
      ...FILES,
      helpValue: '<path>',
      summary: 'Take the records from inside each document, such as Records or data.items.',
    }),
    carry: Flags.string({
      ...FILES,
      ...MANY,
      helpValue: '<path>',
      summary: 'Copy this field from outside --records into each row, such as resource.',
    }),
    dialect: Flags.option({
      ...FILES,
      options: DIALECTS,
      summary: `Unwrap the typed values of a database's export.`,
    })(),
    encoding: Flags.string({ ...FILES, summary: 'The encoding of text without a byte order mark. Default: utf-8.' }),
    exclude: Flags.string({
      ...MANY,
      helpValue: '<pattern>',
      summary: 'Leave out these input files or folders, such as "*.md", or these event types of a stream.',
    }),
    rejects: Flags.string({
      ...FILES,
      helpValue: '<file>',
      summary: 'Write malformed records to this file, and go on.',
    }),
    'time-field': Flags.string({
      ...FILES,
      helpValue: '<path>',
      summary: `The field with each record's time, for -s, -e and --partition-by.`,
    }),
    'id-field': Flags.string({
      ...FILES,
      helpValue: '<path>',
      summary: `The field with each record's id. Dumps that overlap need it.`,
    }),
    'type-field': Flags.string({
      ...FILES,
      helpValue: '<path>',
      summary: `The field with each record's type, for --split.`,
    }),
    'include-sensitive-data': Flags.boolean({
      ...READING,
      aliases: ['includeSensitiveData'],
      char: 'i',
      summary: 'Ask for the real values of masked fields.',
    }),
    'page-size': Flags.integer({
      ...READING,
      aliases: ['pageSize'],
      char: 'z',
      min: 1,
      default: 1000,
      summary: 'Events for each request.',
    }),
    concurrency: Flags.integer({
      ...READING,
      char: 'x',
      min: 1,
      max: 256,
      default: 16,
      summary: 'Requests in flight.',
    }),
    'buffer-size': Flags.integer({
      ...READING,
      aliases: ['bufferSize'],
      char: 'b',
      min: 1,
      summary: 'Events held in memory ahead of the writer. Default: 16 MB of them.',
    }),
    retries: Flags.integer({
      ...READING,
      min: 0,
      default: 8,
      summary: 'Retries of a failing request. A live export never gives up.',
    }),
    'request-timeout': Flags.string({
      ...READING,
      ...DURATION,
      default: '30s',
      summary: 'A slower request is tried again with half the page size.',
    }),
    profile: Flags.string({ ...READING, summary: 'The Flowcore CLI profile whose login to use.' }),
    resume: Flags.boolean({ ...DATASET, summary: 'Write a dataset, and continue where its files end.' }),
    'partition-by': Flags.option({
      ...DATASET,
      options: PARTITION_CHOICES,
      summary: 'Write a dataset in Hive folders.',
    })(),
    compact: Flags.boolean({ ...DATASET, summary: 'Merge the small files of partitions that have gone quiet.' }),
    'roll-interval': Flags.string({
      ...DATASET,
      ...DURATION,
      default: '5min',
      summary: 'How often a live export publishes a file.',
    }),
    lookback: Flags.string({
      ...DATASET,
      ...DURATION,
      default: '3h',
      summary: 'How long a bucket is read again for back-dated events.',
    }),
    scan: Flags.boolean({
      ...DATASET,
      char: 'c',
      summary: 'Read every older bucket, or every file, again at the start.',
    }),
  }

  protected override async init(): Promise<void> {
    // the flags of another command would fail before anything is said about its name
    if (/^[a-z]+$/i.test(this.argv[0] ?? '') && !existsSync(this.argv[0]))
      (await import('../cli/near-miss.js')).checkNoNearMiss(this.config.bin, this.argv)
    await super.init()
  }

  async run(): Promise<EventResult> {
    const { argv, flags: parsed } = await this.parse(ExportParquet)
    const flags = this.withLists(parsed)
    const { planEvents, runEvents } = await import('../jobs/events/export-events.js')
    const options: EventOptions = {
      ...flags,
      ...commonOptions(flags),
      unixTimestamps: flags['unix-timestamps'],
      dateFormats: pairsOf(flags['date-format'], '--date-format takes NAME=FORMAT', 'born=DD/MM/YYYY'),
      includeSensitiveData: flags['include-sensitive-data'],
      pageSize: flags['page-size'],
      bufferSize: flags['buffer-size'],
      runId: flags['run-id'],
      timeField: flags['time-field'],
      idField: flags['id-field'],
      typeField: flags['type-field'],
      onConflict: flags['on-conflict'],
      onRepeat: flags['on-repeat'],
      newColumns: flags['new-columns'],
      requestTimeout: flags['request-timeout'],
      partitionBy: flags['partition-by'],
      rollInterval: flags['roll-interval'],
      httpPort: flags['http-port'],
      httpHost: flags['http-host'],
      login: await this.hostLogin(flags.profile),
      signal: this.signal,
    }
    const plan = await planEvents(argv as string[], options)
    const progress = await this.startReporting(flags['log-level'], Boolean(plan.live))
    const result = await runEvents(plan, this.logger, progress)
    const isDry = flags['dry-run']
    this.summarize(eventLines(result, isDry), isDry ? 'dry' : eventStep(result, argv as string[], flags))
    return result
  }
}
