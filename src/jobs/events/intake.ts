// How the service hands single events to a sink.
import { ByteSink, SLACK } from '../../common/byte-sink.js'
import { EventError, quoted } from '../../common/errors.js'
import { MIB } from '../../common/units.js'
import { type EventLine, EventLines, type Origin, typeLabel } from '../../sources/json/event-line.js'
import { envelopeProblem } from '../../sources/json/line-events.js'
import { Field, FIELD_NAMES } from '../../sources/json/scan/line-members.js'
import { LineError, LineParser } from '../../sources/json/scan/line-parser.js'
import { BLOCK_BYTES } from '../../sources/json/scan/scanner.js'
import { safeName } from '../../store/store.js'
import { LineFeed } from './line-feed.js'
import type { EventRun, EventSink } from './run.js'
import { CHECK_SHARE } from './sizes.js'
import { type Wrap, wrappingFor } from './wrapping.js'

const REQUIRED_FIELDS = [Field.eventId, Field.timeBucket, Field.payload]
/** A file system takes 255 bytes in a name, and a dataset's files add a time stamp to that of the event type. */
const NAME_BYTES = 222

/** Takes events as lines of JSON, each with its line end. Calls must not overlap, and an `EventError` leaves all as it was. */
export interface Intake {
  /** Takes a line if that needs no waiting, and says whether it could. */
  addAtOnce(line: ByteSink): boolean
  add(line: ByteSink): Promise<void>
  /** Waits until the sink has every line. */
  settle(): Promise<void>
}

/** Gathers lines into blocks, for one file, which takes any JSON value. */
class BlockIntake implements Intake {
  private readonly feed: LineFeed
  private block: ByteSink

  constructor(
    private readonly run: EventRun,
    sink: EventSink,
  ) {
    this.block = run.spools.scanner.newBlock()
    this.feed = new LineFeed(
      run,
      sink,
      { placeOf: line => `line ${line} of the events`, readAt: () => undefined },
      { left: Infinity },
    )
  }

  addAtOnce(line: ByteSink): boolean {
    if (this.block.length >= BLOCK_BYTES) return false
    this.block.copyText(line, 0, line.length)
    return true
  }

  async add(line: ByteSink): Promise<void> {
    while (!this.addAtOnce(line)) await this.flush()
  }

  async settle(): Promise<void> {
    if (this.block.length > 0) await this.flush()
    await this.feed.settle()
  }

  private async flush(): Promise<void> {
    const { block } = this
    this.block = this.run.spools.scanner.newBlock()
    await this.feed.add(block)
  }
}

/** Checks each envelope and id as it comes, so that a bad event is refused before it joins the others. */
class EnvelopeIntake implements Intake {
  private readonly text: ByteSink = new ByteSink(new ArrayBuffer(MIB))
  private parser: LineParser = new LineParser(this.text, false)
  private lines: EventLines = new EventLines(this.parser)
  private readonly inShard: WeakMap<Origin, boolean> = new WeakMap()
  /** The sink gets a turn for its slow work after this many bytes. */
  private readonly stretchBytes: number
  private readonly wrap?: Wrap
  private takenBytes: number = 0

  constructor(
    private readonly run: EventRun,
    private readonly sink: EventSink,
  ) {
    this.wrap = wrappingFor(run, sink)
    this.stretchBytes = Math.min(MIB, (run.settings.fileBytes ?? Infinity) * CHECK_SHARE)
  }

  addAtOnce(line: ByteSink): boolean {
    if (this.takenBytes >= this.stretchBytes) return false
    const event = this.read(line)
    return !this.isWanted(event.origin) || this.pass(event)
  }

  async add(line: ByteSink): Promise<void> {
    const event = this.read(line)
    if (!this.isWanted(event.origin)) return
    while (this.takenBytes >= this.stretchBytes || !this.pass(event)) {
      await this.sink.makeRoom(event.origin)
      this.takenBytes = 0
    }
  }

  async settle(): Promise<void> {}

  private pass(event: EventLine): boolean {
    if (!this.sink.addAtOnce(event)) return false
    this.takenBytes += event.end - event.start
    return true
  }

  private isWanted(origin: Origin): boolean {
    const { split, inShard } = this.run.settings
    if (!split) return true
    if (!this.inShard.has(origin)) {
      const long = [origin.flowType, origin.eventType].find(name => Buffer.byteLength(safeName(name)) > NAME_BYTES)
      if (long)
        throw new EventError(`The type ${quoted(long)} is too long to name a file. Shorten it, or leave out split.`)
      this.inShard.set(origin, inShard(typeLabel(origin)))
    }
    return this.inShard.get(origin)!
  }

  private withEnvelope(line: ByteSink, wrap: Wrap): ByteSink {
    const event = new ByteSink()
    try {
      wrap(line, event)
    } catch (error) {
      throw error instanceof LineError ? new EventError(`The event ${error.fault.problem}.`) : error
    }
    return event
  }

  private read(given: ByteSink): EventLine {
    const { text, wrap } = this
    const line = wrap ? this.withEnvelope(given, wrap) : given
    // a parser refers to earlier lines of its buffer, so it cannot outlast them
    if (text.length + line.length + SLACK > text.bytes.length) {
      text.length = 0
      text.reserve(line.length)
      this.parser = new LineParser(text, false)
      this.lines = new EventLines(this.parser)
    }
    const { parser } = this
    text.copyText(line, 0, line.length)
    parser.nextLine()
    const event = this.lines.current()
    const problem = wrap ? undefined : envelopeProblem(parser, event, this.run.settings.split)
    if (!event || problem) throw this.refusal(event ? problem! : `has no ${this.missingFields().join(', ')}`)
    // any line number marks an id as seen in this run
    event.line = 1
    return event
  }

  private missingFields(): string[] {
    return REQUIRED_FIELDS.filter(field => !this.parser.top.get(field)).map(field => FIELD_NAMES[field])
  }

  private refusal(problem: string): EventError {
    return new EventError(
      `The event ${problem}, which ${this.sink.isDataset ? 'a dataset' : 'split'} needs. Correct it and pass it again.`,
    )
  }
}

export function intakeFor(run: EventRun, sink: EventSink): Intake {
  return sink.spoolForLines && !run.settings.split && !sink.settings.fields
    ? new BlockIntake(run, sink)
    : new EnvelopeIntake(run, sink)
}
