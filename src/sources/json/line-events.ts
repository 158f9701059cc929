import { crc32 } from 'node:zlib'

import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError, quoted } from '../../common/errors.js'
import { type EventLine, EventLines, hasStringId, type Origin } from './event-line.js'
import { bucketStartMs } from './event-time.js'
import { Byte } from './scan/json-syntax.js'
import { Field, LineError, LineParser } from './scan/line-parser.js'

const ONE_PER_LINE = `Write one JSON value on each line, as jq -c '.[]' does for an array and jq -c . for pretty-printed objects.`

/** The origins that have been checked. Each belongs to one parser, so the answer holds for all its events. */
const usable = new WeakSet<Origin>()

/** The error for an input, named by its label, that is one JSON array on one line. */
export function notLines(label: string): ExportError {
  return new ExportError(`${label} is one JSON array, not JSON Lines. ${ONE_PER_LINE}`)
}

export function startsWithArray(block: ByteSink): boolean {
  return block.contents().find(byte => byte > Byte.space && byte < 0x80) === Byte.openArray
}

/** Names the input in an error about one of its lines. Other errors pass. */
export function explainLine(error: unknown, label: string): unknown {
  if (!(error instanceof LineError)) return error
  const { line, problem, opensDocument } = error.fault
  if (!opensDocument) return new ExportError(`Line ${line} of ${label} ${problem}.`)
  return new ExportError(
    `Line ${line} of ${label} ${problem.split('. ')[0]}. The input looks like one JSON array or pretty-printed JSON. ${ONE_PER_LINE}`,
  )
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
  /** Whether to give each event its line and checksum. */
  checksums: boolean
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
  private hasRead: boolean = false

  constructor(private readonly needs: EnvelopeNeeds) {}

  /** The events of the input's next block. A line that is no usable event fails with a `LineError`. */
  read(block: ByteSink): EventLine[] {
    const parser = new LineParser(block, false)
    const lines = new EventLines(parser)
    const events: EventLine[] = []
    try {
      parser.checkText()
      while (parser.nextLine()) {
        const event = lines.current()
        const problem = envelopeProblem(parser, event, this.needs.types)
        if (!event || problem) throw this.refusal(parser, problem!)
        if (this.needs.checksums) {
          event.line = this.lines + parser.lines
          event.checksum = checksumOf(parser)
        }
        events.push(event)
        this.hasRead = true
      }
    } catch (error) {
      if (!(error instanceof LineError)) throw error
      const { line, problem, opensDocument } = error.fault
      throw new LineError({ line: this.lines + line, problem, opensDocument: opensDocument && !this.hasRead })
    }
    this.lines += parser.lines
    return events
  }

  private refusal(parser: LineParser, problem: string): LineError {
    return new LineError({
      line: parser.lines,
      problem: `${problem}, which ${this.needs.option} needs. Give whole events, or leave that option out`,
      opensDocument: parser.json.bytes[parser.start] === Byte.openArray,
    })
  }
}

/** The CRC-32 of the present event's metadata and payload, as they are written. */
export function checksumOf({ top, json: { bytes } }: LineParser): number {
  const metadata = top.get(Field.metadata)
  const payload = top.get(Field.payload)!
  const hasMetadata = metadata !== undefined && metadata.end - metadata.start > 2
  const sum = hasMetadata ? crc32(new Uint8Array(bytes.buffer, metadata.start, metadata.end - metadata.start)) : 0
  return crc32(new Uint8Array(bytes.buffer, payload.start, payload.end - payload.start), sum) | 0
}
