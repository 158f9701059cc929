import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError, quoted } from '../../common/errors.js'
import { type EventLine, EventLines, hasStringId, type Origin } from './event-line.js'
import { bucketStartMs } from './event-time.js'
import { Byte } from './scan/json-syntax.js'
import { Field } from './scan/line-members.js'
import { LineError, LineParser } from './scan/line-parser.js'

/** The origins that `envelopeProblem` has accepted. Events share their origin object, so each is checked only once. */
const usable = new WeakSet<Origin>()

/** Says where in an input a line is, such as `line 3 of "orders.jsonl"`. */
export type PlaceOf = (line: number) => string

/**
 * Turns a `LineError` into a message that names its place, and returns any other error as it is. With `hidesText` the
 * message quotes nothing of a malformed record, which could not be redacted.
 */
export function explainLine(error: unknown, placeOf: PlaceOf, hidesText: boolean): unknown {
  if (!(error instanceof LineError)) return error
  const { line, problem, code } = error.fault
  const shown = hidesText && code ? 'is not valid JSON. Correct or remove it' : problem
  return new ExportError(`${placeOf(line).replace(/^l/, 'L')} ${shown}.`)
}

/** Cuts a block off after a number of records, and returns how many it then has. */
export function keepRecords(block: ByteSink, most: number): number {
  const parser = new LineParser(block, false)
  let count = 0
  try {
    while (count < most && parser.nextLine()) count++
  } catch (error) {
    // the scan of the block reports the fault, with its line
    if (error instanceof LineError) return count
    throw error
  }
  if (count < most) return count
  block.length = parser.end
  block.byte(Byte.newline)
  return count
}

export interface EnvelopeNeeds {
  /** The option that needs the envelope, for a message. */
  option: string
  /** Whether each event must name its flow type and event type. */
  types: boolean
  /** Set if `RecordEvents` made the envelopes, so that they need no check. */
  areWhole: boolean
}

/** Why the parser's present record is no whole event, if it is not. `needsTypes` asks for a flow type and an event type. */
export function envelopeProblem(
  parser: LineParser,
  event: EventLine | undefined,
  needsTypes: boolean,
): string | undefined {
  if (!event) return 'is a bare payload without an envelope (eventId, timeBucket and payload)'
  if (!hasStringId(event)) return 'has no string as its eventId'
  const { origin } = event
  if (usable.has(origin)) return undefined
  if (Number.isNaN(bucketStartMs(origin.bucket))) {
    const { start, end } = parser.top.get(Field.timeBucket)!
    return `has the timeBucket ${quoted(parser.json.text(start, end).slice(0, 40))} instead of a string like "20250601120000"`
  }
  if (needsTypes && !(origin.flowType && origin.eventType)) return 'has no flowType and eventType'
  usable.add(origin)
  return undefined
}

/** Reads the envelopes of an input's lines, for the options that depend on them. */
export class LineEvents {
  private lines: number = 0

  constructor(private readonly needs: EnvelopeNeeds) {}

  /** The events of the input's next block. A line that is no usable event fails with a `LineError`. */
  read(block: ByteSink): EventLine[] {
    const parser = new LineParser(block, false)
    const lines = new EventLines(parser)
    const events: EventLine[] = []
    try {
      while (parser.nextLine()) {
        const event = lines.current()
        const problem = this.needs.areWhole ? undefined : envelopeProblem(parser, event, this.needs.types)
        if (!event || problem) throw this.refusal(parser, problem!)
        event.line = this.lines + parser.line
        events.push(event)
      }
    } catch (error) {
      if (!(error instanceof LineError)) throw error
      throw new LineError({ ...error.fault, line: this.lines + error.fault.line })
    }
    this.lines += parser.lines
    return events
  }

  private refusal(parser: LineParser, problem: string): LineError {
    return new LineError({
      line: parser.line,
      problem: `${problem}, which ${this.needs.option} needs. Give whole events, name fields with --time-field, --id-field and --type-field, or leave that option out`,
    })
  }
}
