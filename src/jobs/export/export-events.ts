import { UsageError } from '../../common/errors.js'
import { durationMs } from '../../common/units.js'
import { type BasicLogger, libraryLogger, type Logger } from '../../monitor/logger.js'
import { type MonitorOptions, withMonitor } from '../../monitor/monitor.js'
import { noProgress, type Progress, type ProgressView } from '../../monitor/progress.js'
import { parseStreamUrl, type StreamUrl } from '../../sources/flowcore/stream-url.js'
import { LineInput } from '../../sources/json/line-input.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import { type EventResult, namedFile, type WriteOptions, writeSettings } from './options.js'
import { EventRun } from './run.js'
import type { StreamOptions } from './stream/export-stream.js'

/** Everything the `export-parquet STREAM` command can be told. Each option is the flag of the same name. */
export interface EventOptions extends WriteOptions, StreamOptions, MonitorOptions {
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
  source: StreamUrl | LineInput
  range: TimeRange
  live: boolean
}

export async function planEvents(stream: string, options: EventOptions): Promise<EventPlan> {
  const source = /^(https?:\/\/|flowcore\.io\/)/i.test(stream) ? parseStreamUrl(stream) : await LineInput.open(stream)
  const range = await TimeRange.resolve(options.start, options.end)
  const live = !(source instanceof LineInput) && options.live !== false && range.endMs > Date.now()
  durationMs(options.lookback ?? 0, '--lookback')
  if (options.scan && !live && !options.resume && !options.partitionBy) {
    throw new UsageError('--scan reads the buckets of a dataset again, so it needs --live or --resume.')
  }
  return { source, range, live }
}

async function exportLines(
  input: LineInput,
  run: EventRun,
  toDataset: boolean,
  limits: { range: TimeRange; max: number },
  progress: Progress,
): Promise<EventResult> {
  const sink = toDataset
    ? await (await import('./dataset/dataset-sink.js')).DatasetSink.forLines(run, { label: input.label, isLive: false })
    : new FileSink(run)
  const feed = new LineFeed(run, sink, { label: input.label, ...limits })
  for await (const block of input.blocks(() => run.spools.scanner.newBlock(), run.output.signal)) {
    await feed.add(block)
    progress.update(feed.rows, input.share())
    if (feed.isFull) break
  }
  await feed.settle()
  progress.update(feed.rows, 1)
  return sink.finish()
}

export async function runEvents(
  { source, range, live }: EventPlan,
  options: EventOptions,
  log: Logger,
): Promise<EventResult> {
  const toDataset = Boolean(options.resume || options.partitionBy)
  const max = options.max || Infinity
  const named = live || toDataset ? options : { ...options, ...namedFile(options) }
  const settings = writeSettings(named, source instanceof LineInput ? undefined : Boolean(options.includeSensitiveData))
  // a live export must still be able to write once it has been told to stop
  const place = { ...named, signal: live ? undefined : options.signal }
  const run = await EventRun.open(place, settings, log, source instanceof LineInput ? source.textBytes : undefined)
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
    const result = await (source instanceof LineInput
      ? exportLines(source, run, toDataset, { range, max }, progress)
      : exportStream(source))
    run.warnOfUnusedTypes(result)
    return result
  } finally {
    progress.stop()
    await run.close()
  }
}

/** Exports a stream URL, a JSON Lines file or standard input (`-`), exactly as the command does. */
export async function exportEvents(stream: string, options: EventOptions, logger?: BasicLogger): Promise<EventResult> {
  return runEvents(await planEvents(stream, options), options, libraryLogger(logger))
}
