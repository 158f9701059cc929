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
  /** Where the record starts, and where its line ends. */
  start?: number
  end?: number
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
  /** The line ends passed so far, and the line of the present record. */
  lines: number = 0
  line: number = 0
  start: number = 0
  end: number = 0
  repeatedKeys: number = 0
  private position: number = 0
  /** Whether the whole text is UTF-8 and too short to hold a record past the limit. */
  private isPlain: boolean | undefined = undefined
  /** Where the record before ends, if it is an event. Otherwise 0. */
  private eventEnd: number = 0

  constructor(
    private readonly source: ByteSink,
    private readonly readsPayload: boolean,
  ) {
    this.json = new JsonSyntax(source)
    this.table = new StringTable(this.json, FIELD_NAMES)
  }

  /** Moves to the next record, and says whether there was one. After a `LineError` it goes on with the next line. */
  nextLine(): boolean {
    const { json, source } = this
    const { bytes } = json
    this.isPlain ??= source.length <= MAX_LINE_BYTES && isUtf8(source.contents())
    let at = this.position
    for (; at < source.length; at++) {
      const byte = bytes[at]
      if (byte === Byte.newline || (byte === Byte.return && bytes[at + 1] !== Byte.newline)) this.lines++
      // joined files can have a byte order mark on any line
      else if (byte === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf) at += 2
      else if (byte !== Byte.space && byte !== Byte.tab && byte !== Byte.return && byte !== Byte.separator) break
    }
    if ((this.position = at) >= source.length) return false
    this.line = this.lines + 1
    try {
      const end = json.space(this.record(at))
      // objects may follow each other on a line, as Firehose writes them
      const isJoined = bytes[end] === Byte.openObject && bytes[at] === Byte.openObject
      if (!isRecordEnd(bytes[end]) && !isJoined) throw new JsonSyntaxError(end)
      if (!this.isPlain && (this.end - at > MAX_LINE_BYTES || !isUtf8(bytes.subarray(at, end))))
        throw new JsonSyntaxError(end)
      this.position = end
      return true
    } catch (error) {
      throw error instanceof JsonSyntaxError ? this.fault(at, error.position) : error
    }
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

  private fault(start: number, position: number): LineError {
    const { bytes } = this.json
    let end = position
    while (!isRecordEnd(bytes[end])) end++
    this.position = end
    // the members that were read so far must not pass for those of an event
    this.top.row++
    return new LineError({ line: this.line, problem: problemOf(bytes, start, position, end), start, end })
  }
}

function isRecordEnd(byte: number): boolean {
  return byte === Byte.newline || byte === Byte.return || byte === Byte.separator
}

/** What is wrong with the record from `start` to `end`, whose reading stopped at a position. */
function problemOf(bytes: Buffer, start: number, position: number, end: number): string {
  if (end - start > MAX_LINE_BYTES) return 'has a record longer than the limit of 64 MiB. Split that record'
  const record = bytes.subarray(start, end)
  if (!isUtf8(record) || bytes[position] === 0)
    return 'is not UTF-8 text. Name its encoding with --encoding, such as windows-1252 or utf-16le'
  const found = quoted(bytes.toString('utf8', position, Math.min(position + 12, end)))
  const what = position === end ? 'it ends too early' : `it cannot go on with ${found}`
  const advice = 'Correct or remove it, or pass --rejects'
  if (bytes[end] !== Byte.separator)
    return `is not valid JSON: ${what}, at character ${bytes.toString('utf8', start, position).length + 1}. ${advice}`
  // such a record has been taken out of its document and its white space, so a count of characters would mislead
  const before = quoted(bytes.toString('utf8', Math.max(start, position - 30), position))
  return `starts a record that is not valid JSON: ${what} after ${before}. ${advice}`
}
