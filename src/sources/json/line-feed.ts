import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError, quoted } from '../../common/errors.js'
import { bucketStartMs, type EventLine, EventLines, type Origin, typeLabel } from './event-line.js'
import { FileSink } from '../../jobs/export/file-sink.js'
import type { Budget, EventRun, EventSink } from '../../jobs/export/run.js'
import { Byte } from './scan/json-syntax.js'
import { Field, LineError, LineParser } from './scan/line-parser.js'
import type { TimeRange } from './time-range.js'

const ONE_PER_LINE = `Write one JSON value on each line, as jq -c '.[]' does for an array and jq -c . for pretty-printed objects.`

export interface FeedOptions {
  /** What to call the input in a message. */
  label: string
  range: TimeRange
  max: number
  /** Whether the input could be one JSON document by mistake. Default: true. */
  mayBeDocument?: boolean
}

/** Passes blocks of JSON Lines to a sink. It reads their envelopes first only when an option depends on them. */
export class LineFeed {
  private taken: number = 0
  private readonly budget: Budget
  private lines: number = 0
  private records: number = 0
  private startsWithArray?: boolean
  /** The flags that need an envelope, if any are in use. */
  private readonly needsEnvelope?: string
  private readonly direct?: FileSink

  constructor(
    private readonly run: EventRun,
    private readonly sink: EventSink,
    private readonly options: FeedOptions,
  ) {
    this.budget = { left: options.max }
    if (!(sink instanceof FileSink)) this.needsEnvelope = 'a dataset (--resume, --partition-by)'
    else if (run.settings.split) this.needsEnvelope = '--split'
    else if (options.range.isBounded) this.needsEnvelope = 'a time range (-s, -e)'
    else if (options.max === Infinity) this.direct = sink
  }

  get rows(): number {
    return this.direct?.scannedRows ?? this.taken
  }

  get isFull(): boolean {
    return this.budget.left <= 0
  }

  /** Takes over a block of whole lines. */
  async add(block: ByteSink): Promise<void> {
    this.startsWithArray ??=
      this.options.mayBeDocument !== false &&
      block.contents().find(byte => byte > Byte.space && byte < 0x80) === Byte.openArray
    await this.explained(async () => {
      if (this.direct) return this.direct.addBlock(block)
      this.taken += await this.sink.add(this.options.range.filter(this.parse(block)), this.budget)
      this.run.scanner.recycle(block.bytes.buffer as ArrayBuffer)
    })
  }

  /** Fails on a fault in any block taken so far. */
  async settle(): Promise<void> {
    await this.explained(async () => this.direct?.settle())
    if (this.startsWithArray && (this.direct?.scannedRows ?? this.records) === 1 && !this.isFull) {
      throw new ExportError(`${this.options.label} is one JSON array, not JSON Lines. ${ONE_PER_LINE}`)
    }
  }

  private parse(block: ByteSink): EventLine[] {
    const parser = new LineParser(block, false)
    const lines = new EventLines(parser, this.options.range.isBounded || !(this.sink instanceof FileSink))
    const wanted = new Map<Origin, boolean>()
    const events: EventLine[] = []
    const limit = this.needsEnvelope ? Infinity : this.budget.left
    try {
      parser.checkText()
      while (events.length < limit && parser.nextLine()) {
        const event = lines.current()
        if (!this.needsEnvelope || this.admit(parser, event, wanted)) events.push(event)
        this.records++
      }
    } catch (error) {
      if (!(error instanceof LineError)) throw error
      const { line, problem, opensDocument } = error.fault
      throw new LineError({ line: this.lines + line, problem, opensDocument: opensDocument && this.records === 0 })
    }
    this.lines += parser.lines
    return events
  }

  /** Checks that an event has the envelope that the options need, and says whether it belongs to this shard. */
  private admit(parser: LineParser, { origin, start, source }: EventLine, wanted: Map<Origin, boolean>): boolean {
    const refuse = (problem: string): LineError =>
      new LineError({
        line: parser.lines,
        problem: `${problem}, which ${this.needsEnvelope} needs. Give whole events, or leave that option out`,
        opensDocument: source.bytes[start] === Byte.openArray,
      })
    if (!origin) throw refuse('is a bare payload without an envelope (eventId, timeBucket and payload)')
    if (source.bytes[parser.top.get(Field.eventId)!.start] !== Byte.quote) throw refuse('has no string as its eventId')
    let isWanted = wanted.get(origin)
    if (isWanted === undefined) {
      const { split, inShard } = this.run.settings
      const { start: bucket, escaped } = parser.top.get(Field.timeBucket)!
      if (Number.isNaN(bucketStartMs(origin.bucket)) || source.bytes[bucket] !== Byte.quote || escaped) {
        throw refuse(
          `has the timeBucket ${quoted(origin.bucket.slice(0, 40))} instead of a string like "20250601120000"`,
        )
      }
      if (split && !(origin.flowType && origin.eventType)) throw refuse('has no flowType and eventType')
      wanted.set(origin, (isWanted = inShard(typeLabel(origin))))
    }
    return isWanted
  }

  private async explained(step: () => Promise<void>): Promise<void> {
    await step().catch(error => {
      if (!(error instanceof LineError)) throw error
      const { line, problem, opensDocument } = error.fault
      const { label } = this.options
      if (!opensDocument) throw new ExportError(`Line ${line} of ${label} ${problem}.`)
      throw new ExportError(
        `Line ${line} of ${label} ${problem.split('. ')[0]}. The input looks like one JSON array or pretty-printed JSON. ${ONE_PER_LINE}`,
      )
    })
  }
}
