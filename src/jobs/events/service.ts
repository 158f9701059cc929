import pLimit, { type LimitFunction } from 'p-limit'

import { ByteSink } from '../../common/byte-sink.js'
import { EventError, explain, ExportError, messageOf, shortened } from '../../common/errors.js'
import { pause } from '../../common/tasks.js'
import { formatBytes, formatCount } from '../../common/units.js'
import { type BasicLogger, libraryLogger, type Logger } from '../../monitor/logger.js'
import { writeEvent } from '../../sources/json/stringify.js'
import { DatasetSink } from './dataset/dataset-sink.js'
import { FileSink } from './file-sink.js'
import { type Intake, intakeFor } from './intake.js'
import { noticesOf } from './notices.js'
import { type EventResult, isDatasetAsked, runtimeOptions, type WriteOptions, writeSettings } from './options.js'
import { type Unfinished, watchForEnd } from './program-end.js'
import { EventRun, type EventSink } from './run.js'

const REASON_LENGTH = 1000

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

interface OpenSink {
  sink: EventSink
  intake: Intake
  watch: Unfinished
}

/** Writes the events it is handed to Parquet, through the same path as the command. It fits the Flowcore CLI's `OutputService`. */
export class ExportParquetService {
  /** What was written, once `done` has published. */
  result?: EventResult
  private readonly log: Logger
  private readonly turn: LimitFunction = pLimit(1)
  private readonly ended: AbortController = new AbortController()
  private readonly stopping: AbortController = new AbortController()
  /** Takes the next event's JSON. */
  private line: ByteSink = new ByteSink()
  private opening?: Promise<EventRun>
  private writer?: OpenSink
  private flags?: StreamFlags
  private finishing?: Promise<void>
  private closing?: Promise<void>
  private failure?: ExportError
  /** The steps that run or wait for their turn. */
  private steps: number = 0
  /** Whether it has taken events since it last published everything. */
  private holdsEvents: boolean = false
  /** The first error that the stream reported. */
  private streamError?: string
  /** The first value that a dataset's column refused. */
  private castFailure?: ExportError

  constructor(
    logger?: BasicLogger | null,
    private readonly filename?: string,
    private readonly outputDir?: string,
    private readonly options: ServiceOptions = {},
  ) {
    this.log = libraryLogger(logger)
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

  /**
   * Takes one event, or a bare payload. Wait for it before passing the next, so that memory stays bounded.
   * An `EventError` concerns only this event.
   */
  async process(event: SourceEvent | unknown, flags: StreamFlags = {}, _complete?: () => unknown): Promise<void> {
    if (this.failure) throw this.failure
    if (this.finishing)
      throw new ExportError('This export has finished. Make a new ExportParquetService for more events.')
    this.flags ??= flags
    const { line } = this
    line.length = 0
    writeEvent(event, line)
    try {
      if (this.steps === 0 && this.writer?.intake.addAtOnce(line)) {
        this.holdsEvents = true
        return
      }
    } catch (error) {
      throw await this.failed(error)
    }
    this.line = new ByteSink()
    await this.inTurn(async run => {
      await (this.writer ??= await this.openWriter(run)).intake.add(line)
      this.holdsEvents = true
    })
  }

  /** Records a failure of the stream. Unless the service is live, `done` then rejects, and only a dataset is published. */
  async error(error: unknown): Promise<void> {
    const reason = shortened(messageOf(error), REASON_LENGTH)
    this.streamError ??= reason.replace(/\.$/, '')
    this.log.error(`The stream reported an error: ${reason}`)
    if (this.finishing && !this.isDataset) this.stopping.abort(this.cutShort())
  }

  /** Publishes what has been processed, and frees everything. */
  async done(): Promise<void> {
    await (this.finishing ??= this.inTurn(run => this.finish(run)))
  }

  /** Drops what has not been published, and frees everything. Later calls reject. After `done` it does nothing. */
  async abort(): Promise<void> {
    if (this.result) return this.closing
    this.failure ??= new ExportError('This export was aborted. Make a new ExportParquetService for more events.')
    this.holdsEvents = false
    this.stopping.abort(this.failure)
    await this.turn(() => this.close())
  }

  private get isLive(): boolean {
    return Boolean(this.options.live ?? this.flags?.live)
  }

  private get isDataset(): boolean {
    return this.isLive || isDatasetAsked(this.options)
  }

  private cutShort(): ExportError {
    const outcome = this.isDataset ? 'The events that came were published' : 'Nothing was published'
    return new ExportError(
      `The stream reported an error (${this.streamError}), so events may be missing. ${outcome}. Run the export again.`,
    )
  }

  private async finish(run: EventRun): Promise<void> {
    if (this.streamError !== undefined && !this.isDataset) throw this.cutShort()
    const { sink, intake } = (this.writer ??= await this.openWriter(run))
    await intake.settle()
    const result = (this.result = await sink.finish())
    await this.close()
    run.warnOfUnusedTypes(result)
    for (const notice of noticesOf(result, run.runtime.isDry)) this.log.warn(notice)
    for (const { path, rows, bytes } of result.files)
      this.log.info(
        `${run.runtime.isDry ? 'Would write' : 'Wrote'} ${path}: ${formatCount(rows, 'row')}, ${formatBytes(bytes)}.`,
      )
    if (this.castFailure) throw this.castFailure
    if (this.streamError !== undefined && this.isDataset && !this.isLive) throw this.cutShort()
  }

  private async openWriter(run: EventRun): Promise<OpenSink> {
    const { isLive } = this
    // the host gives its flags only with the first event
    const asked = { ...run.settings.asked, payloadOnly: (this.options.payload ?? this.flags?.payload) || undefined }
    const onCastFailure = ({ message }: ExportError): void => {
      const castFailure = new ExportError(
        `${message} The dataset keeps the event, with that value in _exact and its cell NULL.`,
      )
      this.castFailure ??= castFailure
      // otherwise `done` logs it
      if (!this.finishing) this.log.error(castFailure.message)
    }
    const sink = this.isDataset
      ? await DatasetSink.open(run, asked, { isLive, onCastFailure })
      : new FileSink(run, asked)
    if (sink instanceof FileSink) await sink.checkNames()
    const watch = { isLive, done: () => this.done(), reportLoss: () => this.reportLoss() }
    watchForEnd(watch, true)
    // a failure is logged, and rejects the next call
    if (isLive) this.keepRolling(sink as DatasetSink, run.settings.rollMs).catch(() => {})
    return { sink, intake: intakeFor(run, sink), watch }
  }

  private reportLoss(): boolean {
    if (!this.holdsEvents || this.options.signal?.aborted) return false
    this.log.error(
      'The program ended with events that were not published. Await done() of the ExportParquetService to publish them, or abort() to drop them.',
    )
    return true
  }

  private async keepRolling(sink: DatasetSink, rollMs: number): Promise<void> {
    const { signal } = this.ended
    for (await pause(rollMs, signal, false); !signal.aborted; await pause(rollMs, signal, false)) {
      await this.inTurn(async () => {
        if (signal.aborted) return
        await sink.roll()
        this.holdsEvents = false
      })
    }
  }

  /** Runs one step at a time. */
  private async inTurn(step: (run: EventRun) => Promise<void>): Promise<void> {
    this.steps++
    await this.turn(async () => {
      try {
        if (this.failure) throw this.failure
        await step(await (this.opening ??= this.open()))
      } catch (error) {
        throw await this.failed(error)
      } finally {
        this.steps--
      }
    })
  }

  private async open(): Promise<EventRun> {
    const { filename, outputDir, options, stopping } = this
    const signal = options.signal ? AbortSignal.any([options.signal, stopping.signal]) : stopping.signal
    const all = { ...options, filename, outputDir, signal }
    return EventRun.open(runtimeOptions(all), writeSettings(all), this.log)
  }

  /** The error to reject with. Any but that of a single event frees everything and fails all later calls. */
  private async failed(error: unknown): Promise<ExportError> {
    if (error instanceof EventError) return error
    if (!this.failure) this.log.error((this.failure = explain(error)).message)
    await this.close()
    return this.failure
  }

  private async close(): Promise<void> {
    this.ended.abort()
    if (this.writer) watchForEnd(this.writer.watch, false)
    await (this.closing ??= this.opening?.then(
      run => run.close(),
      () => {},
    ))
  }
}
