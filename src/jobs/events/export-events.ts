import { quoted, UsageError } from '../../common/errors.js'
import { durationMs } from '../../common/units.js'
import { type BasicLogger, libraryLogger, type Logger } from '../../monitor/logger.js'
import { type MonitorOptions, withMonitor } from '../../monitor/monitor.js'
import { noProgress, type Progress, type ProgressView } from '../../monitor/progress.js'
import type { RuntimeOptions } from '../../run/runtime.js'
import type { SourceOptions } from '../../sources/flowcore/source.js'
import { isStreamUrl, parseStreamUrl } from '../../sources/flowcore/stream-url.js'
import { type Reading, readingOf, withInputs } from '../../sources/json/input/reading.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { LINES } from '../../stored/events.js'
import { type BackfillOptions, type BackfillSettings, backfillSettings } from './backfill/options.js'
import { exportFiles, type FileInput, followFiles } from './export-files.js'
import {
  type EventResult,
  isDatasetAsked,
  namedFile,
  runtimeOptions,
  type WriteOptions,
  type WriteSettings,
  writeSettings,
} from './options.js'
import { EventRun, type Limits } from './run.js'
import type { StreamInput } from './stream/export-stream.js'

const FOR_FILES = ['records', 'carry', 'dialect', 'encoding', 'rejects', 'timeField', 'idField', 'typeField'] as const

/** Everything the `export-parquet SOURCE` command can be told. Each option is the flag of the same name. */
export interface EventOptions extends WriteOptions, Reading, SourceOptions, MonitorOptions, BackfillOptions {
  start?: string
  end?: string
  /** Default: true for a URL, and false for files. A live export ends, with success, when `signal` aborts. */
  live?: boolean
  /** Stands for `resume` without `live`. */
  once?: boolean
  /** 0 means no limit. */
  max?: number
  /** The file that takes malformed records. */
  rejects?: string
  /** Patterns for the files, or the event types of a stream, to leave out. */
  exclude?: string[]
  lookback?: string | number
  scan?: boolean
  progress?: ProgressView
}

/** The options of an export, checked and resolved before anything is read or written. Each part gets its own share. */
export interface EventPlan {
  input: StreamInput | FileInput
  limits: Limits
  place: RuntimeOptions
  settings: WriteSettings
  toDataset: boolean
  backfill?: BackfillSettings
  /** Set for a live export: what ends it, and where it reports. */
  live?: { stop: AbortSignal; monitor: MonitorOptions }
}

function inputOf(words: string[], options: EventOptions): StreamInput | FileInput {
  if (words.length === 0) throw new UsageError('There is nothing to export. Give a stream URL, or files of JSON.')
  const lookbackMs = durationMs(options.lookback ?? '3h', '--lookback')
  if (!isStreamUrl(words[0]))
    return { words, exclude: options.exclude, rejects: options.rejects, scan: options.scan ?? false }
  if (words.length > 1)
    throw new UsageError(
      `Unexpected argument ${quoted(words[1])} after a stream URL. Put a URL that holds * or a space in quotes.`,
    )
  const forFiles = FOR_FILES.find(name => options[name] !== undefined)?.replace('Field', '-field')
  if (forFiles) throw new UsageError(`--${forFiles} is for files of JSON. Leave it out for a stream URL.`)
  const { includeSensitiveData, pageSize, concurrency, bufferSize, retries, requestTimeout, login } = options
  const reading = { includeSensitiveData, pageSize, concurrency, bufferSize, retries, requestTimeout, login }
  return {
    stream: parseStreamUrl(words[0]),
    reading,
    lookbackMs,
    scan: options.scan ?? false,
    exclude: options.exclude,
  }
}

export async function planEvents(words: string[], given: EventOptions): Promise<EventPlan> {
  if (given.once && given.live) throw new UsageError('--once ends, and --live goes on. Leave out one of them.')
  const options = given.once ? { ...given, resume: true, live: false } : given
  const { signal, httpPort, httpHost } = options
  const input = inputOf(words, options)
  const range = await TimeRange.resolve(options.start, options.end)
  const sensitive = 'stream' in input ? Boolean(options.includeSensitiveData) : undefined
  const [ofSource, limits] = [
    { sensitive, excludedTypes: 'stream' in input ? input.exclude : undefined, reading: await readingOf(options) },
    { range, max: options.max || Infinity },
  ]
  if (options.runId !== undefined) {
    const settings = writeSettings({ ...options, shard: undefined }, ofSource)
    const backfill = backfillSettings(options.runId, options, settings)
    return { input, limits, place: runtimeOptions(options), settings, toDataset: false, backfill }
  }
  // standard input is read to its end
  const followsFiles = 'words' in input && options.live === true && !words.includes('-')
  const follows = ('stream' in input ? options.live !== false : followsFiles) && range.endMs > Date.now()
  const toDataset = follows || followsFiles || isDatasetAsked(options)
  if (options.overwrite && toDataset)
    throw new UsageError(
      'A dataset may be the only copy of its rows, so --overwrite replaces none. Leave that out, or write a whole new table with --run-id.',
    )
  if (options.onRepeat && !toDataset)
    throw new UsageError('--on-repeat chooses among the events of a dataset, so it needs --resume.')
  if (options.scan && !toDataset)
    throw new UsageError('--scan reads the source of a dataset again, so it needs --resume.')
  // a dry run shows what a live export would publish once it had caught up
  const isLive = follows && !options.dryRun
  const named = toDataset ? options : { ...options, ...namedFile(options) }
  return {
    input,
    limits,
    // a live export must still be able to write once it has been told to stop
    place: runtimeOptions({ ...named, signal: isLive ? undefined : signal }),
    settings: writeSettings(named, ofSource),
    toDataset,
    live: isLive ? { stop: signal ?? new AbortController().signal, monitor: { httpPort, httpHost } } : undefined,
  }
}

export async function runEvents(plan: EventPlan, log: Logger, view: ProgressView = noProgress): Promise<EventResult> {
  const { input, limits, place, settings, toDataset, backfill, live } = plan
  const withRun = async (
    source: string,
    inputBytes: number,
    task: (run: EventRun, progress: Progress) => Promise<EventResult>,
  ): Promise<EventResult> => {
    const run = await EventRun.open(place, settings, log, { source, limits, inputBytes })
    if (limits.range.isBounded) log.info(`Exporting ${limits.range}.`)
    const progress = view('Exporting', 'event')
    try {
      const result = await task(run, progress)
      // a shard that has not committed knows only some of the columns
      if ((result.run?.state ?? 'committed') === 'committed') run.warnOfUnusedTypes(result)
      return result
    } finally {
      progress.stop()
      await run.close()
    }
  }
  if (backfill) {
    const { runShard } = await import('./backfill/shard.js')
    const [source, own] = 'words' in input ? [LINES, { ...input, s3: place.s3 }] : [input.stream.canonical, input]
    return withRun(source, NaN, (run, progress) => runShard(run, backfill, own, progress))
  }
  if ('words' in input) {
    const choice = { ...input, s3: place.s3, mayBeEmpty: toDataset }
    // it is not known how much of its files a dataset has read already
    if (!live)
      return withInputs(choice, log, inputs =>
        withRun(LINES, toDataset ? NaN : inputs.textBytes, (run, progress) =>
          exportFiles(run, inputs, choice, toDataset, progress),
        ),
      )
    return withRun(LINES, NaN, (run, progress) =>
      withMonitor(live.monitor, log, status => followFiles(run, choice, progress, status, live.stop)),
    )
  }
  return withRun(input.stream.canonical, NaN, async (run, progress) => {
    const { followStream, streamToDatasets, streamToFiles } = await import('./stream/export-stream.js')
    const job = { ...input, run, progress }
    if (live) return withMonitor(live.monitor, log, status => followStream(job, status, live.stop))
    return toDataset ? streamToDatasets(job) : streamToFiles(job)
  })
}

/** Exports a stream URL, or files, folders, globs, `s3://` places and standard input (`-`), exactly as the command does. */
export async function exportEvents(
  source: string | string[],
  options: EventOptions,
  logger?: BasicLogger,
): Promise<EventResult> {
  return runEvents(await planEvents([source].flat(), options), libraryLogger(logger), options.progress)
}
