import { quoted, UsageError } from '../../common/errors.js'
import { durationMs } from '../../common/units.js'
import { type BasicLogger, libraryLogger, type Logger } from '../../monitor/logger.js'
import { type MonitorOptions, withMonitor } from '../../monitor/monitor.js'
import { noProgress, type ProgressView } from '../../monitor/progress.js'
import { parseStreamUrl, type StreamUrl } from '../../sources/flowcore/stream-url.js'
import type { Inputs } from '../../sources/json/input/files.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { exportFiles, type InputOptions, readingOf, withInputs } from './export-files.js'
import { type EventResult, isDatasetAsked, LINES, namedFile, type WriteOptions, writeSettings } from './options.js'
import { EventRun } from './run.js'
import type { StreamOptions } from './stream/export-stream.js'

const FOR_FILES = ['records', 'dialect', 'encoding', 'rejects', 'timeField', 'idField', 'typeField'] as const

export const isStreamUrl = (word: string): boolean => /^(https?:\/\/|flowcore\.io\/)/i.test(word)

/** Everything the `export-parquet SOURCE` command can be told. Each option is the flag of the same name. */
export interface EventOptions extends WriteOptions, InputOptions, StreamOptions, MonitorOptions {
  start?: string
  end?: string
  /** Default: true for a URL. A live export ends, with success, when `signal` aborts. */
  live?: boolean
  /** 0 means no limit. */
  max?: number
  progress?: ProgressView
}

/** An export whose source and time range have been understood, before anything is read or written. */
export interface EventPlan {
  /** A stream, or the words that stand for files. */
  source: StreamUrl | string[]
  range: TimeRange
  live: boolean
  toDataset: boolean
}

export async function planEvents(words: string[], options: EventOptions): Promise<EventPlan> {
  const isUrl = isStreamUrl(words[0])
  if (words.length === 0) throw new UsageError('There is nothing to export. Give a stream URL, or files of JSON.')
  if (isUrl && words.length > 1)
    throw new UsageError(
      `Unexpected argument ${quoted(words[1])} after a stream URL. Put a URL that holds * or a space in quotes.`,
    )
  const forFiles = FOR_FILES.find(name => options[name] !== undefined)?.replace('Field', '-field')
  if (isUrl && forFiles) throw new UsageError(`--${forFiles} is for files of JSON. Leave it out for a stream URL.`)
  const source = isUrl ? parseStreamUrl(words[0]) : words
  const range = await TimeRange.resolve(options.start, options.end)
  const live = isUrl && options.live !== false && range.endMs > Date.now()
  durationMs(options.lookback ?? 0, '--lookback')
  if (options.scan && !live && !isDatasetAsked(options)) {
    throw new UsageError('--scan reads the buckets of a dataset again, so it needs --live or --resume.')
  }
  readingOf(options)
  // a dry run shows what a live export would publish once it had caught up
  return { source, range, live: live && !options.dryRun, toDataset: live || isDatasetAsked(options) }
}

export async function runEvents(plan: EventPlan, options: EventOptions, log: Logger): Promise<EventResult> {
  const { source } = plan
  return Array.isArray(source)
    ? withInputs(source, options.s3, log, inputs => runOn(inputs, plan, options, log))
    : runOn(source, plan, options, log)
}

async function runOn(
  source: StreamUrl | Inputs,
  { range, live, toDataset }: EventPlan,
  options: EventOptions,
  log: Logger,
): Promise<EventResult> {
  const max = options.max || Infinity
  const named = toDataset ? options : { ...options, ...namedFile(options) }
  const settings = writeSettings(named, 'files' in source ? undefined : Boolean(options.includeSensitiveData))
  settings.shape.reading = readingOf(options)
  // a live export must still be able to write once it has been told to stop
  const place = { ...named, signal: live ? undefined : options.signal }
  const run = await EventRun.open(place, settings, log, 'files' in source ? source.textBytes : NaN)
  const finite = (value: number): number | undefined => (Number.isFinite(value) ? value : undefined)
  run.origin = {
    source: 'files' in source ? LINES : source.canonical,
    startMs: finite(range.startMs),
    endMs: finite(range.endMs),
    max: finite(max),
  }
  if (range.isBounded) log.info(`Exporting ${range}.`)
  const progress = (options.progress ?? noProgress)('Exporting', 'event')
  const exportStream = async (stream: StreamUrl): Promise<EventResult> => {
    const { followStream, streamToDatasets, streamToFiles } = await import('./stream/export-stream.js')
    const job = { stream, run, options, range, max, progress }
    if (!live) return toDataset ? streamToDatasets(job) : streamToFiles(job)
    return withMonitor(options, log, status =>
      followStream(job, status, options.signal ?? new AbortController().signal),
    )
  }
  try {
    const result = await ('files' in source
      ? exportFiles(source, run, { toDataset, range, max, rejects: options.rejects }, progress)
      : exportStream(source))
    run.warnOfUnusedTypes(result)
    return result
  } finally {
    progress.stop()
    await run.close()
  }
}

/** Exports a stream URL, or files, folders, globs, `s3://` places and standard input (`-`), exactly as the command does. */
export async function exportEvents(
  source: string | string[],
  options: EventOptions,
  logger?: BasicLogger,
): Promise<EventResult> {
  return runEvents(await planEvents([source].flat(), options), options, libraryLogger(logger))
}
