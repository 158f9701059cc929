import { isUtf8 } from 'node:buffer'

import type { ByteSink } from '../../../common/byte-sink.js'
import { quoted } from '../../../common/errors.js'
import { MIB } from '../../../common/units.js'
import { Byte, JsonSyntax, JsonSyntaxError } from './json-syntax.js'
import { Spelling, StringTable } from './string-table.js'

export const MAX_LINE_BYTES = 64 * MIB

/** The keys of an event's envelope, numbered as `Field`. Older hosts say `dataCore` and `aggregator`. */
export const FIELD_NAMES = [
  'eventId',
  'dataCoreId',
  'flowType',
  'eventType',
  'timeBucket',
  'metadata',
  'validTime',
  'payload',
  'tenant',
  'dataCore',
  'aggregator',
] as const
export const enum Field {
  eventId,
  dataCoreId,
  flowType,
  eventType,
  timeBucket,
  metadata,
  validTime,
  payload,
  tenant,
  dataCore,
  aggregator,
}

/** Where a key and its value lie in the line that last held the key. */
export class Member {
  row: number = -1
  keyStart: number = 0
  keyEnd: number = 0
  start: number = 0
  end: number = 0
  escaped: boolean = false
  /** The last row in which it was read anew, and not just found to be as in the row before. */
  readIn: number = -1

  constructor(readonly key: number) {}
}

/** The members of one object. Of a repeated key the last value counts, as in every JSON reader. */
export class Members {
  readonly list: Member[] = []
  count: number = 0
  row: number = 0
  readonly byKey: (Member | undefined)[] = []
  readonly opening: Spelling = new Spelling(-1, 0, 0)

  get(key: number): Member | undefined {
    const member = key < this.byKey.length ? this.byKey[key] : undefined
    return member !== undefined && member.row === this.row ? member : undefined
  }
}

/** A line that cannot be read. */
export interface LineFault {
  /** Counted from 1 in the parser's text. */
  line: number
  problem: string
  /** Whether the line could be the start of one JSON document spread over many. */
  opensDocument: boolean
}

export class LineError extends Error {
  constructor(readonly fault: LineFault) {
    super(fault.problem)
  }
}

/** Walks through JSON Lines, finding the members of each line and, if asked, those of its payload. */
export class LineParser {
  readonly json: JsonSyntax
  readonly table: StringTable
  readonly top: Members = new Members()
  readonly payload: Members = new Members()
  /** The lines passed so far, blank ones included. */
  lines: number = 0
  start: number = 0
  end: number = 0
  repeatedKeys: number = 0
  private position: number = 0
  /** Where the record before ends, if it is an event. Otherwise 0. */
  private eventEnd: number = 0

  constructor(
    private readonly source: ByteSink,
    private readonly readsPayload: boolean,
  ) {
    this.json = new JsonSyntax(source)
    this.table = new StringTable(this.json, FIELD_NAMES)
  }

  /** Fails on text that is not UTF-8 or has a line past the limit. */
  checkText(): void {
    const text = this.source.contents()
    if (text.length <= MAX_LINE_BYTES && isUtf8(text)) return
    const separator =
      text.subarray(0, -1).includes(Byte.newline) || !text.includes(Byte.return) ? Byte.newline : Byte.return
    for (let start = 0, end = 0, line = 1; start < text.length; start = end + 1, line++) {
      end = text.indexOf(separator, start)
      if (end < 0) end = text.length
      if (end - start - Number(text[end - 1] === Byte.return) > MAX_LINE_BYTES) {
        throw new LineError({
          line,
          problem: 'is longer than the limit of 64 MiB. Split that record',
          opensDocument: text[start] === Byte.openArray,
        })
      }
      if (!isUtf8(text.subarray(start, end))) {
        throw new LineError({
          line,
          problem: 'is not UTF-8 text. Save the file as UTF-8 JSON Lines; a gzip file must be named .gz',
          opensDocument: false,
        })
      }
    }
  }

  /** Moves to the next line that is not blank, and says whether there was one. */
  nextLine(): boolean {
    const { json } = this
    const { bytes } = json
    while (this.position < this.source.length) {
      const lineStart = this.position
      // joined files can have a byte order mark on any line
      const marked = bytes[lineStart] === 0xef && bytes[lineStart + 1] === 0xbb && bytes[lineStart + 2] === 0xbf
      let at = json.space(marked ? lineStart + 3 : lineStart)
      const blank = bytes[at] === Byte.newline || bytes[at] === Byte.return
      this.lines++
      try {
        if (!blank) at = json.space(this.record(at))
        if (bytes[at] !== Byte.newline && bytes[at] !== Byte.return) throw new JsonSyntaxError(at)
      } catch (error) {
        throw error instanceof JsonSyntaxError ? this.fault(lineStart, error.position) : error
      }
      this.position = bytes[at] === Byte.return && bytes[at + 1] === Byte.newline ? at + 2 : at + 1
      if (!blank) return true
    }
    return false
  }

  /** Reads one event or bare payload at a position. */
  record(at: number): number {
    this.eventEnd = this.isEvent() ? this.end : 0
    this.start = at
    this.top.row++
    this.top.count = 0
    this.end = this.json.bytes[at] === Byte.openObject ? this.members(at, this.top) : this.json.value(at)
    return this.end
  }

  /** Whether the record has an envelope. */
  isEvent(): boolean {
    const { top } = this
    return (
      top.get(Field.payload) !== undefined &&
      top.get(Field.eventId) !== undefined &&
      top.get(Field.timeBucket) !== undefined
    )
  }

  /** A field of the envelope, under its present name or its older one. */
  field(field: Field): Member | undefined {
    const { top } = this
    if (field === Field.flowType) return top.get(field) ?? top.get(Field.aggregator)
    return field === Field.dataCoreId ? (top.get(field) ?? top.get(Field.dataCore)) : top.get(field)
  }

  private members(at: number, members: Members): number {
    const { json, table } = this
    const { bytes } = json
    const { byKey, row } = members
    at = json.space(at + 1)
    if (bytes[at] === Byte.closeObject) return at + 1
    const eventEnd = members === this.top ? this.eventEnd : 0
    for (let previous = members.opening; ;) {
      // Most fields of an envelope are as in the event before. Comparing them is much quicker than reading them.
      for (let shift = 0, sameUntil = 0; eventEnd > 0 && previous.next !== undefined;) {
        const member = byKey[previous.next.id]
        if (member?.row !== row - 1 || member.escaped || member.key === Field.payload) break
        if (sameUntil === 0) sameUntil = json.sameUntil(member.keyStart, eventEnd, (shift = at - member.keyStart))
        if (member.keyStart + shift !== at || member.end >= sameUntil || bytes[member.end] !== Byte.comma) break
        members.list[members.count++] = member
        member.row = row
        member.keyStart = at
        member.keyEnd += shift
        member.start += shift
        at = json.space((member.end += shift) + 1)
        previous = previous.next
      }
      let spelling = previous.next
      if (spelling === undefined || !table.matches(spelling, at)) {
        if (bytes[at] !== Byte.quote) throw new JsonSyntaxError(at)
        previous.next = spelling = table.find(at, json.string(at))
        while (byKey.length <= spelling.id) byKey.push(undefined)
      }
      previous = spelling
      const member = (byKey[spelling.id] ??= new Member(spelling.id))
      if (member.row === row) this.repeatedKeys++
      else members.list[members.count++] = member
      member.row = member.readIn = row
      member.keyStart = at
      member.keyEnd = at + spelling.length
      member.start = at = json.expect(at + spelling.length, Byte.colon)
      json.escaped = false
      if (spelling.id === Field.payload && members === this.top && this.readsPayload && bytes[at] === Byte.openObject) {
        this.payload.row++
        this.payload.count = 0
        at = this.members(at, this.payload)
      } else {
        at = json.value(at)
      }
      member.end = at
      member.escaped = json.escaped
      if (bytes[at] <= Byte.space) at = json.space(at)
      if (bytes[at] === Byte.closeObject) return at + 1
      at = json.expect(at, Byte.comma)
    }
  }

  private fault(lineStart: number, position: number): LineError {
    const { bytes } = this.json
    const before = bytes.toString('utf8', lineStart, position)
    const cutShort = bytes[position] === Byte.newline || bytes[position] === Byte.return
    const found = quoted(
      bytes.toString('utf8', position, Math.min(position + 12, this.source.length)).split(/[\r\n]/)[0],
    )
    const place = `${cutShort ? 'it ends too early' : `it cannot go on with ${found}`}, at character ${before.length + 1}`
    const problem = `is not valid JSON: ${place}. Correct or remove it`
    return new LineError({
      line: this.lines,
      problem,
      opensDocument:
        cutShort && /^\s*\[|[[{,]\s*$/.test(before.length > 200 ? before.slice(0, 100) + before.slice(-100) : before),
    })
  }
}
