import { isUtf8 } from 'node:buffer'

import type { ByteSink } from '../../common/byte-sink.js'
import { ExportError } from '../../common/errors.js'
import {
  bucketStartMs,
  Byte,
  type EventLine,
  EventLines,
  hasStringId,
  JsonSyntaxError,
  LineParser,
  type Origin,
  readMembers,
} from '../json/index.js'

/** One reply of the events call. Its events stay bytes, so no number is rounded on the way. */
export interface Page {
  body: ByteSink
  events: EventLine[]
  nextCursor?: string
}

function readEvents(parser: LineParser, at: number, events: EventLine[]): number {
  const { json } = parser
  const lines = new EventLines(parser)
  let checked: Origin | undefined
  for (at = json.expect(at, Byte.openArray); json.bytes[at] !== Byte.closeArray;) {
    at = json.space(parser.record(events.length > 0 ? json.expect(at, Byte.comma) : at))
    const event = lines.current()
    if (
      !event ||
      !hasStringId(event) ||
      (event.origin !== checked && Number.isNaN(bucketStartMs(event.origin.bucket)))
    ) {
      const id = event
        ? ` (${json.bytes.toString('utf8', event.idStart, Math.min(event.idEnd, event.idStart + 100))})`
        : ''
      throw new ExportError(
        `Flowcore sent an event without an eventId, a payload or a valid timeBucket${id}. Report it to Flowcore.`,
      )
    }
    checked = event.origin
    events.push(event)
  }
  return at + 1
}

/** Finds the events and the cursor in a reply. Throws a plain error if the reply is not whole. */
export function parsePage(body: ByteSink): Page {
  const text = body.contents()
  if (!isUtf8(text)) throw new Error('the reply is not whole UTF-8')
  // the parser takes a line end for the end of a record, so each becomes a space
  for (const lineEnd of [Byte.newline, Byte.return]) {
    for (let at = text.indexOf(lineEnd); at >= 0; at = text.indexOf(lineEnd, at)) text[at] = Byte.space
  }
  body.byte(Byte.newline)
  const parser = new LineParser(body, false)
  const { json } = parser
  let events: EventLine[] | undefined
  let nextCursor: string | undefined
  try {
    const end = readMembers(json, 0, (keyStart, keyEnd, start) => {
      const key = json.text(keyStart, keyEnd)
      if (key === 'events') return readEvents(parser, start, (events = []))
      const valueEnd = json.value(start)
      if (key === 'nextCursor' && json.bytes[start] !== Byte.n) {
        if (json.bytes[start] !== Byte.quote) throw new JsonSyntaxError(start)
        nextCursor = json.text(start, valueEnd) || undefined
      }
      return valueEnd
    })
    if (!events || json.space(end) !== text.length) throw new JsonSyntaxError(end)
  } catch (error) {
    throw error instanceof JsonSyntaxError ? new Error('the reply is cut short or is not a page of events') : error
  }
  return { body, events, nextCursor }
}
