import { isUtf8 } from 'node:buffer'

import type { ByteSink } from '../../../common/byte-sink.js'
import { quoted } from '../../../common/errors.js'
import { hasSameBytes } from '../../../common/hash.js'
import { MIB } from '../../../common/units.js'
import { Byte, isRecordEnd, JsonSyntax, JsonSyntaxError } from './json-syntax.js'
import { alwaysVaries, Field, FIELD_NAMES, Member, Members, slotOfKey } from './line-members.js'
import { StringTable } from './string-table.js'

export const MAX_LINE_BYTES = 64 * MIB

/** A line that cannot be read. */
export interface LineFault {
  /** Counted from 1 in the parser's text. */
  line: number
  problem: string
  /** Set if the record is not valid JSON, in which case `problem` may quote it. A `truncated` one only lacks its end. */
  code?: 'malformed' | 'truncated'
  /** Where the record starts, and where its line ends. */
  start?: number
  end?: number
}

export type LineProblem = Pick<LineFault, 'problem' | 'code'>

export const TOO_LONG: LineProblem = { problem: 'has a record longer than the limit of 64 MiB. Split that record' }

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
  /** How far the text has been read. */
  position: number = 0

  /** `isValidText` says whether the whole text is UTF-8, if the caller knows. */
  constructor(
    private readonly source: ByteSink,
    private readonly readsPayload: boolean,
    private isValidText?: boolean,
  ) {
    this.json = new JsonSyntax(source)
    this.table = new StringTable(this.json, FIELD_NAMES)
  }

  /** Reads the next record, and says whether there was one. After a `LineError` it goes on with the next line. */
  nextLine(): boolean {
    const at = this.seek()
    if (at >= 0) this.readLine(at)
    return at >= 0
  }

  /** Whether the whole text is UTF-8 and within the size limit of a record, so that no record needs those checks. */
  get needsNoChecks(): boolean {
    return this.source.length <= MAX_LINE_BYTES && (this.isValidText ??= isUtf8(this.source.contents()))
  }

  /** Where the next record starts, or -1. */
  seek(): number {
    const { source } = this
    const { bytes } = this.json
    for (let at = this.position; at < source.length; at++) {
      const byte = bytes[at]
      if (byte === Byte.newline || (byte === Byte.return && bytes[at + 1] !== Byte.newline)) this.lines++
      // concatenated files can have a byte order mark on any line
      else if (byte === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf) at += 2
      else if (byte !== Byte.space && byte !== Byte.tab && byte !== Byte.return && byte !== Byte.separator) {
        this.line = this.lines + 1
        return (this.position = at)
      }
    }
    this.position = source.length
    return -1
  }

  /** Reads the record that `seek` has found. */
  readLine(at: number): void {
    try {
      const end = this.record(at)
      this.movePast(at, end)
      if (!this.needsNoChecks && (end - at > MAX_LINE_BYTES || !isUtf8(this.json.bytes.subarray(at, end))))
        throw new JsonSyntaxError(this.position)
    } catch (error) {
      throw error instanceof JsonSyntaxError ? this.fault(at, error.position) : error
    }
  }

  /** Moves past a record that has been read from `start` to `end`. */
  movePast(start: number, end: number): void {
    const { bytes } = this.json
    if (bytes[end] !== Byte.newline) {
      end = this.json.space(end)
      // objects may follow each other on a line, as Firehose writes them
      const isJoined = bytes[end] === Byte.openObject && bytes[start] === Byte.openObject
      if (!isRecordEnd(bytes[end]) && !isJoined) throw new JsonSyntaxError(end)
    }
    this.position = end
  }

  /** Reads one event or bare payload at a position. */
  record(at: number): number {
    const { top, payload } = this
    const { count } = top
    this.start = at
    top.row++
    top.count = top.repeats = payload.repeats = 0
    this.end = this.json.bytes[at] === Byte.openObject ? this.members(at, top) : this.json.value(at)
    if (top.count !== count) top.changedIn = top.row
    // a repeated key breaks the chain of `next`, so the following row counts as changed too
    if (top.repeats > 0) top.changedIn = top.row + 1
    this.repeatedKeys += top.repeats + (payload.repeats > 0 && this.isEvent() ? payload.repeats : 0)
    return this.end
  }

  /** Whether the record has an envelope. */
  isEvent(): boolean {
    return this.top.isEnvelope()
  }

  /** A field of the envelope, under its present name or its older one. */
  field(field: Field): Member | undefined {
    const { top } = this
    if (field === Field.flowType) return top.get(field) ?? top.get(Field.aggregator)
    return field === Field.dataCoreId ? (top.get(field) ?? top.get(Field.dataCore)) : top.get(field)
  }

  private members(at: number, members: Members): number {
    const { json } = this
    const { bytes } = json
    const { list, row } = members
    const isTop = members === this.top
    if (bytes[++at] !== Byte.quote && bytes[json.space(at)] === Byte.closeObject) return json.space(at) + 1
    for (let previous = members.opening; ; at++) {
      // Most lines have the same keys as the line before, and much of the same envelope. So the bytes are first
      // compared with that line's, which is far quicker than parsing them.
      let member = previous.next
      if (
        member !== undefined &&
        member.isStable &&
        !member.escaped &&
        hasSameBytes(
          json.view,
          member.start - member.prefixBytes,
          member.end + 1 - member.start + member.prefixBytes,
          at,
        )
      ) {
        const shift = at + member.prefixBytes - member.start
        member.start += shift
        at = member.end += shift
      } else {
        if (member === undefined || !member.isAt(at, json.view)) member = this.memberAt(at, members, previous)
        const { key } = member
        const start = at + member.prefixBytes
        if (key >= FIELD_NAMES.length || member.isStable) members.changedIn = row
        // if parsing throws, this flag stays set and keeps later lines from being compared with the broken value
        member.escaped = true
        json.escaped = false
        if (bytes[start] === Byte.quote) {
          at = json.string(start)
        } else if (key === Field.payload && isTop && this.readsPayload && bytes[start] === Byte.openObject) {
          this.payload.row++
          this.payload.count = 0
          at = this.members(start, this.payload)
        } else {
          at = json.value(start)
        }
        member.start = start
        member.end = at
        member.escaped = json.escaped
        member.readIn = row
      }
      if (member.row !== row) list[members.count++] = member
      else members.repeats++
      member.row = row
      previous = member
      if (bytes[at] === Byte.comma || bytes[(at = json.space(at))] === Byte.comma) continue
      if (bytes[at] === Byte.closeObject) return at + 1
      throw new JsonSyntaxError(at)
    }
  }

  /** The member whose key follows a brace or a comma, where that is not the one that last followed `previous`. */
  memberAt(at: number, members: Members, previous: Member): Member {
    const { view } = this.json
    const slot = slotOfKey(view, at)
    const member = members.recent[slot]
    members.changedIn = members.row
    return member !== undefined && member.isAt(at, view)
      ? (previous.next = member)
      : this.parseKey(at, members, previous, slot)
  }

  private parseKey(at: number, members: Members, previous: Member, slot: number): Member {
    const { json } = this
    const { nonStandardCount } = json
    const { byKey } = members
    const keyStart = json.space(at)
    if (json.bytes[keyStart] !== Byte.quote) throw new JsonSyntaxError(keyStart)
    const keyEnd = json.string(keyStart)
    const start = json.expect(keyEnd, Byte.colon)
    const { id } = this.table.find(keyStart, keyEnd)
    while (byKey.length <= id) byKey.push(undefined)
    const member = (byKey[id] ??= new Member(id, members === this.top && id < FIELD_NAMES.length && !alwaysVaries(id)))
    member.prefix = at
    member.prefixBytes = start - at
    member.keyFrom = start - keyStart
    member.keyTo = start - keyEnd
    // a key with half a surrogate pair is parsed each time, so that each of its rows is sanitized
    previous.next = members.recent[slot] = json.nonStandardCount === nonStandardCount ? member : undefined
    return member
  }

  private fault(start: number, position: number): LineError {
    const { bytes } = this.json
    let end = position
    while (!isRecordEnd(bytes[end])) end++
    this.position = end
    // forget the members read so far, or the malformed line could pass for an event
    this.top.row++
    this.top.count = 0
    return new LineError({ line: this.line, ...problemOf(bytes, start, position, end), start, end })
  }
}

/** What is wrong with the record from `start` to `end`, whose reading stopped at a position. */
function problemOf(bytes: Buffer, start: number, position: number, end: number): LineProblem {
  if (end - start > MAX_LINE_BYTES) return TOO_LONG
  if (!isUtf8(bytes.subarray(start, end)) || bytes[position] === 0)
    return { problem: 'is not UTF-8 text. Name its encoding with --encoding, such as windows-1252 or utf-16le' }
  const code = position === end ? 'truncated' : 'malformed'
  const isOpener =
    code === 'truncated' &&
    bytes[end] !== Byte.separator &&
    /^[[{]\s*$/.test(bytes.toString('latin1', start, Math.min(end, start + 80)))
  if (isOpener)
    return {
      code,
      problem:
        'is not valid JSON Lines: it ends too early, or starts a pretty-printed record. For such records pass --records . or, to leave them out, --rejects',
    }
  const found = quoted(bytes.toString('utf8', position, Math.min(position + 12, end)))
  const what = code === 'truncated' ? 'it ends too early' : `it cannot go on with ${found}`
  const advice = `Correct or remove it, or ${code === 'truncated' ? 'pass --rejects unless it ends its file' : 'pass --rejects'}`
  if (bytes[end] !== Byte.separator) {
    const character = bytes.toString('utf8', start, position).length + 1
    return { code, problem: `is not valid JSON: ${what}, at character ${character}. ${advice}` }
  }
  // `Framer` has removed this record's white space, so a count of characters would mislead
  const before = quoted(bytes.toString('utf8', Math.max(start, position - 30), position))
  return { code, problem: `starts a record that is not valid JSON: ${what} after ${before}. ${advice}` }
}
