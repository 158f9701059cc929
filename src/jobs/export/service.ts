import pLimit, { type LimitFunction } from 'p-limit'

import { ByteSink } from '../../common/byte-sink.js'
import { explain, ExportError, messageOf } from '../../common/errors.js'
import { pause } from '../../common/tasks.js'
import { formatBytes, formatCount } from '../../common/units.js'
import { adaptLogger, type BasicLogger, type Logger } from '../../monitor/logger.js'
import { Byte } from '../../sources/json/scan/json-syntax.js'
import { BLOCK_BYTES } from '../../sources/json/scan/scanner.js'
import { stringifyEvent } from '../../sources/json/stringify.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { DatasetSink } from './dataset/dataset-sink.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import { type EventResult, type WriteOptions, writeSettings } from './options.js'
import { EventRun, type EventSink } from './run.js'

const LABEL = 'the events'
const SIGNALS = ['SIGINT', 'SIGTERM'] as const

/** An event as the Flowcore CLI passes it. */
export interface SourceEvent {
  eventId: string
  timeBucket: string
  payload: unknown
  dataCoreId?: string
  flowType?: string
  eventType?: string
  metadata?: unknown
  validTime?: string
}

/** The host's parsed flags. Those of the first event count. */
export interface StreamFlags {
  live?: boolean
  payload?: boolean
}

export interface ServiceOptions extends Omit<WriteOptions, 'filename' | 'outputDir'> {
  /** Writes a dataset and rolls its files. Default: the `live` of the flags passed to `process`. */
  live?: boolean
}

/** The live services of this process. The host never tells them that it ends, so they watch for that themselves. */
const following = new Set<ExportParquetService>()

function finishFollowing(signal?: unknown): void {
  const isLast = typeof signal === 'string' && process.listenerCount(signal) === 1
  void Promise.allSettled([...following].map(service => service.done())).then(results => {
    if (results.some(({ status }) => status === 'rejected')) process.exitCode = 1
    // listening has replaced the signal's usual effect
    if (isLast) process.exit()
  })
}

function watchForEnd(service: ExportParquetService, watching: boolean): void {
  if (watching) following.add(service)
  else following.delete(service)
  for (const event of [...SIGNALS, 'beforeExit']) {
    process.off(event, finishFollowing)
    if (following.size > 0) process.on(event, finishFollowing)
  }
}

/** Writes the events it is handed to Parquet, through the same path as the command. It fits the Flowcore CLI's `OutputService`. */
export class ExportParquetService {
  /** What was written, once `done` has resolved. */
  result?: EventResult
  private readonly log: Logger
  private readonly turn: LimitFunction = pLimit(1)
  private readonly ended: AbortController = new AbortController()
  private block: ByteSink = new ByteSink()
  private opening?: Promise<EventRun>
  private writer?: { sink: EventSink; feed: LineFeed }
  private flags?: StreamFlags
  private finishing?: Promise<void>
  private failure?: ExportError

  constructor(
    logger: BasicLogger,
    private readonly filename?: string,
    private readonly outputDir?: string,
    private readonly options: ServiceOptions = {},
  ) {
    this.log = adaptLogger(logger)
  }

  getName(): string {
    return 'export-parquet'
  }

  getDescription(): string {
    return 'Export data as parquet files using DuckDB'
  }

  /** Checks the options and that the output can be written. */
  async start(): Promise<void> {
    await this.inTurn(async () => {})
  }

  /** Takes one event, or a bare payload. Wait for it before passing the next, so that memory stays bounded. */
  async process(event: SourceEvent | unknown, flags: StreamFlags = {}, _complete?: () => unknown): Promise<void> {
    if (this.failure) throw this.failure
    if (this.finishing)
      throw new ExportError('This export has finished. Make a new ExportParquetService for more events.')
    this.block.text(stringifyEvent(event))
    this.block.byte(Byte.newline)
    const isFirst = !this.flags
    this.flags ??= flags
    if (isFirst || this.block.length >= BLOCK_BYTES) await this.inTurn(run => this.flush(run))
  }

  /** Logs a failure of the stream. */
  async error(error: unknown): Promise<void> {
    this.log.error(`The stream reported an error: ${messageOf(error)}`)
  }

  /** Publishes what has been processed, and frees everything. */
  async done(): Promise<void> {
    this.finishing ??= this.inTurn(async run => {
      await this.flush(run)
      await this.writer!.feed.settle()
      this.result = await this.writer!.sink.finish()
      run.warnOfUnusedTypes(this.result)
      for (const { path, rows, bytes } of this.result.files)
        this.log.info(`Wrote ${path}: ${formatCount(rows, 'row')}, ${formatBytes(bytes)}.`)
      await this.close()
    })
    await this.finishing
  }

  private async flush(run: EventRun): Promise<void> {
    const { feed } = (this.writer ??= await this.openWriter(run))
    const { block } = this
    if (block.length === 0) return
    this.block = run.spools.scanner.newBlock()
    await feed.add(block)
  }

  private async openWriter(run: EventRun): Promise<{ sink: EventSink; feed: LineFeed }> {
    const { live = this.flags?.live, payload = this.flags?.payload, resume, partitionBy } = this.options
    run.settings.shape.payloadOnly = payload || undefined
    const sink =
      live || resume || partitionBy ? await DatasetSink.forLines(run, LABEL, Boolean(live)) : new FileSink(run)
    if (live) {
      watchForEnd(this, true)
      // a failure is logged, and rejects the next call
      this.keepRolling(sink as DatasetSink, run.settings.rollMs).catch(() => {})
    }
    return {
      sink,
      feed: new LineFeed(run, sink, {
        label: LABEL,
        range: new TimeRange(-Infinity, Infinity),
        max: Infinity,
        mayBeDocument: false,
      }),
    }
  }

  private async keepRolling(sink: DatasetSink, rollMs: number): Promise<void> {
    const { signal } = this.ended
    for (await pause(rollMs, signal, false); !signal.aborted; await pause(rollMs, signal, false)) {
      await this.inTurn(async run => {
        if (signal.aborted) return
        await this.flush(run)
        await sink.roll()
      })
    }
  }

  /** Runs one step at a time. The first failure frees everything and fails all later calls. */
  private async inTurn(step: (run: EventRun) => Promise<void>): Promise<void> {
    await this.turn(async () => {
      if (this.failure) throw this.failure
      try {
        const options = { ...this.options, filename: this.filename, outputDir: this.outputDir }
        await step(await (this.opening ??= EventRun.open(options, writeSettings(options), this.log)))
      } catch (error) {
        this.failure = explain(error)
        this.log.error(this.failure.message)
        await this.close()
        throw this.failure
      }
    })
  }

  private async close(): Promise<void> {
    this.ended.abort()
    watchForEnd(this, false)
    await this.opening?.then(
      run => run.close(),
      () => {},
    )
  }
}
