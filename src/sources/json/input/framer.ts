import { ByteSink } from '../../../common/byte-sink.js'
import { quoted } from '../../../common/errors.js'
import { Byte, firstMarked, JsonSyntax, JsonSyntaxError, specials } from '../scan/json-syntax.js'
import { LineError, LineParser, type LineProblem, MAX_LINE_BYTES } from '../scan/line-parser.js'
import { type Carried, Carrier } from './carry.js'
import { likelyRecords } from './layout.js'
import { EACH, type RecordsPath } from './records-path.js'

/** Special values of `step`: the path does not lead through this value, it is a record, or it has fields to carry. */
const OFF_PATH = -1
const RECORD = -2
const CARRIED = -3
/** A syntax error this close to the end of a chunk may only be a word or an escape that the next chunk completes. */
const LONGEST_WORD = 12
export const NOTED_KEYS = 1000

const enum Expect {
  value,
  valueOrEnd,
  key,
  keyOrEnd,
  colon,
  commaOrEnd,
}

/** An open array or object outside the records. `step` is how far along the path its elements or its keys are. */
interface Frame {
  closer: Byte
  step: number
}

const isSpace = (byte: number): boolean =>
  byte === Byte.space || byte === Byte.newline || byte === Byte.tab || byte === Byte.return
const isPunctuation = (byte: number): boolean =>
  byte === Byte.comma || byte === Byte.colon || (byte | 0x20) === Byte.openObject || (byte | 0x20) === Byte.closeObject

/**
 * Takes the records out of streamed JSON of any layout. Each is written without white space and followed by
 * `Byte.separator`. The line ends before it are kept, so that the scanner can name its line.
 */
export class Framer {
  /** How many documents had something at the path, and how many had not. */
  readonly documents = { matched: 0, unmatched: 0 }
  /** The first thousand keys beside the path, whose values are left out. */
  readonly otherKeys: Set<string> = new Set()
  readonly carrier: Carrier
  /** Where the records of the last whole document end in the output. It is negative if those have been taken away. */
  documentsEnd: number
  private key: string = ''
  private readonly input: ByteSink = new ByteSink()
  private json: JsonSyntax = new JsonSyntax(this.input)
  private readonly frames: Frame[] = []
  private expect: Expect = Expect.value
  /** How far along the path the next value is. */
  private step: number = 0
  private hasMatched: boolean = false
  /** Set within an outer array to whose elements the path applies. */
  private isListOfDocuments: boolean = false
  /** The line ends read so far, and those written. */
  private lines: number = 0
  private linesWritten: number = 0
  /**
   * An unfinished record is read again only once the input has this many bytes, so that a long one is read only a few
   * times.
   */
  private awaited: number = 0

  /** With `reject`, a malformed record goes there as it stands in the text. Otherwise it is left to the scanner. */
  constructor(
    private readonly path: RecordsPath,
    carry: Carried[],
    start: number,
    private readonly reject?: (record: Uint8Array) => void,
  ) {
    this.carrier = new Carrier(carry, key => this.noteOther(key))
    this.documentsEnd = start
  }

  /** Whether the text so far ends within a document. It fails if no further text could make that valid. */
  isCutOff(out: ByteSink): boolean {
    this.awaited = 0
    this.push(new Uint8Array(), out)
    // a line without its end may stop in half a word or character
    if (this.input.contents().at(-1) === Byte.newline && faultIn(this.pending())?.code === 'malformed')
      throw this.unfinished(true)
    return this.frames.length > 0 || this.input.length > 0
  }

  /** Notes that some bytes have been taken from the start of the output. */
  shift(bytes: number): void {
    this.documentsEnd -= bytes
    this.carrier.shift(bytes)
  }

  /** Adds the records that a chunk completes. Without a chunk, the text has ended. Fails with a `LineError`. */
  push(chunk: Uint8Array | undefined, out: ByteSink): void {
    const { input } = this
    if (chunk) input.append(chunk)
    if (chunk && input.length < this.awaited) return
    // a sentinel past the end of the text, at which every loop of `JsonSyntax` stops
    input.bytes[input.length] = Byte.newline
    this.json = new JsonSyntax(input)
    const at = this.run(out, !chunk)
    input.bytes.copyWithin(0, at, input.length)
    input.length -= at
    this.awaited = Math.min(input.length * 2, MAX_LINE_BYTES + 1)
    if (input.length > MAX_LINE_BYTES || (!chunk && input.length > 0)) throw this.unfinished(!chunk)
    if (out.length - (this.carrier.heldFrom ?? Infinity) > MAX_LINE_BYTES)
      throw this.fault(
        'is in an object with over 64 MiB of records, which is the limit for --carry. Split that document',
      )
    if (chunk) return
    if (this.frames.length > 0)
      throw this.fault('ends in the middle of a document, so the file is cut off. Copy it again')
    this.lines++
    this.writeLineEnds(out)
  }

  /** Reads as far as it can, and returns that position. */
  private run(out: ByteSink, isLast: boolean): number {
    const { bytes, length } = this.input
    for (let at = 0; ;) {
      for (; at < length && isSpace(bytes[at]); at++) if (bytes[at] === Byte.newline) this.lines++
      if (at >= length || (bytes[at] === 0xef && at + 3 > length)) return at
      // concatenated files can have a byte order mark before any document
      const isMark = this.frames.length === 0 && bytes[at] === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf
      const end = isMark ? at + 3 : this.token(at, out, isLast)
      if (end < 0) return at
      at = end
    }
  }

  /** Reads what stands at a position, and returns its end, or -1 if it is not whole yet. */
  private token(at: number, out: ByteSink, isLast: boolean): number {
    const { expect, frames, path } = this
    const byte = this.input.bytes[at]
    const frame = frames.at(-1)
    if (
      byte === frame?.closer &&
      (expect === Expect.valueOrEnd || expect === Expect.keyOrEnd || expect === Expect.commaOrEnd)
    ) {
      const problem = frames.pop()!.closer === Byte.closeObject && this.carrier.close(frame.step, out)
      if (problem) throw this.fault(problem)
      return this.ended(at + 1, out)
    }
    if (expect === Expect.value || expect === Expect.valueOrEnd) return this.value(at, out, isLast)
    if (expect === Expect.colon || expect === Expect.commaOrEnd) {
      if (byte !== (expect === Expect.colon ? Byte.colon : Byte.comma)) throw this.unexpected(at)
      this.expect = expect === Expect.commaOrEnd && frame!.closer === Byte.closeObject ? Expect.key : Expect.value
      if (frame!.closer === Byte.closeArray) this.step = frame!.step
      return at + 1
    }
    if (byte !== Byte.quote) throw this.unexpected(at)
    const end = this.scalar(at, isLast)
    if (end < 0) return end
    const { step } = frame!
    const key = step >= 0 ? this.json.text(at, end) : undefined
    this.step = key !== undefined && path[step] === key ? step + 1 : OFF_PATH
    if (key !== undefined && this.step === OFF_PATH) {
      const fields = this.carrier.fieldsAt(step, (this.key = key))
      if (fields.length > 0) this.step = CARRIED
      if (!fields.some(({ keys }) => keys.length === 1)) this.noteOther(key)
    }
    this.expect = Expect.colon
    return end
  }

  private value(at: number, out: ByteSink, isLast: boolean): number {
    const { step, path, frames } = this
    const byte = this.input.bytes[at]
    if (step === CARRIED) return this.keep(at, out, isLast)
    const isTarget = step === path.length
    if (isTarget && (byte !== Byte.n || path.length === 0)) this.hasMatched = true
    if (step === RECORD || (isTarget && byte !== Byte.openArray && (byte !== Byte.n || path.length === 0))) {
      const end = this.record(at, out, isLast)
      return end < 0 ? end : this.ended(end, out)
    }
    if (byte === Byte.openObject) {
      this.carrier.open(step, out)
      frames.push({ closer: Byte.closeObject, step })
      this.expect = Expect.keyOrEnd
    } else if (byte === Byte.openArray) {
      // a path may end at the elements of an array, and one that starts with a key applies to each element of an outer array
      const next =
        path[step] === EACH ? (step + 1 === path.length ? RECORD : step + 1) : frames.length === 0 ? step : OFF_PATH
      if (step >= 0 && !isTarget && next === OFF_PATH) this.noteOther()
      this.step = isTarget ? RECORD : step < 0 ? OFF_PATH : next
      this.hasMatched ||= this.step === RECORD
      if (frames.length === 0) this.isListOfDocuments = this.step === 0 && path.length > 0
      frames.push({ closer: Byte.closeArray, step: this.step })
      this.expect = Expect.valueOrEnd
    } else {
      if (step >= 0 && byte !== Byte.n) this.noteOther()
      const end = this.scalar(at, isLast)
      return end < 0 ? end : this.ended(end, out)
    }
    return at + 1
  }

  /** Reads a value that has fields to carry. */
  private keep(at: number, out: ByteSink, isLast: boolean): number {
    const value = new ByteSink()
    const end = this.copy(at, value, isLast)
    if (end === at) throw this.unexpected(at)
    if (end < 0) return end
    this.carrier.keep(this.frames.at(-1)!.step, this.key, value)
    return this.ended(end, out)
  }

  /** Notes a key beside the path or, by default, the key of a value that the path cannot enter. */
  private noteOther(key: string = this.path.slice(0, this.step).findLast(step => step !== EACH) ?? '[]'): void {
    if (this.otherKeys.size < NOTED_KEYS) this.otherKeys.add(key)
  }

  /** Updates the state after a whole value, and returns `end`. */
  private ended(end: number, out: ByteSink): number {
    this.expect = this.frames.length > 0 ? Expect.commaOrEnd : Expect.value
    if (this.frames.length === Number(this.isListOfDocuments)) {
      this.documents[this.hasMatched ? 'matched' : 'unmatched']++
      this.hasMatched = false
    }
    if (this.frames.length > 0) return end
    this.isListOfDocuments = false
    this.documentsEnd = out.length
    this.step = 0
    return end
  }

  /** Checks a scalar outside the records. Returns its end, or -1 if it may not be whole yet. */
  private scalar(at: number, isLast: boolean): number {
    const { length } = this.input
    try {
      const end = this.json.value(at)
      return end < length || isLast ? end : -1
    } catch (error) {
      if (!(error instanceof JsonSyntaxError)) throw error
      if (error.position + LONGEST_WORD > length && !isLast) return -1
      throw this.unexpected(error.position)
    }
  }

  private record(start: number, out: ByteSink, isLast: boolean): number {
    this.writeLineEnds(out)
    const from = out.length
    const end = this.copy(start, out, isLast)
    if (end === start) throw this.unexpected(start)
    if (end >= 0) out.byte(Byte.separator)
    if (end < 0) out.length = from
    else if (this.reject && faultIn(out.bytes.subarray(from, out.length))) {
      this.reject(this.input.bytes.subarray(start, end))
      out.length = from
    }
    return end
  }

  /** Copies a value without its white space. It checks only where the value ends, and returns that or -1. */
  private copy(at: number, out: ByteSink, isLast: boolean): number {
    const { input } = this
    const { bytes, view, length } = input
    let from = at
    let depth = 0
    let lines = 0
    if (bytes[at] !== Byte.quote && (bytes[at] | 0x20) !== Byte.openObject) {
      while (at < length && !isSpace(bytes[at]) && !isPunctuation(bytes[at]) && bytes[at] !== Byte.quote) at++
      if (at === length && !isLast) return -1
    } else {
      do {
        const byte = bytes[at]
        if (byte === Byte.quote) {
          for (at++; ; at += bytes[at] === Byte.backslash ? 2 : 1) {
            if (at >= length) return this.cutOff(from, out)
            let marks = specials(view.getInt32(at, true))
            while (marks === 0) marks = specials(view.getInt32((at += 4), true))
            at += firstMarked(marks)
            if (bytes[at] === Byte.quote) break
          }
          at++
        } else if (byte > Byte.space || !isSpace(byte)) {
          if ((byte | 0x20) === Byte.openObject) depth++
          else if ((byte | 0x20) === Byte.closeObject) depth--
          at++
        } else {
          if (at >= length) return this.cutOff(from, out)
          out.copyText(input, from, at)
          const before = bytes[at - 1]
          for (let next = byte; at < length && (next === Byte.space || isSpace(next)); next = bytes[++at])
            if (next === Byte.newline) lines++
          // keep one space between two bare words, or the invalid `1 2` would become `12`
          if (!isPunctuation(before) && !isPunctuation(bytes[at]) && at < length) out.byte(Byte.space)
          from = at
        }
      } while (depth > 0)
    }
    out.copyText(input, from, at)
    this.lines += lines
    return at
  }

  private cutOff(from: number, out: ByteSink): number {
    out.copyText(this.input, from, this.input.length)
    return -1
  }

  private writeLineEnds(out: ByteSink): void {
    const count = this.lines - this.linesWritten
    out.reserve(count)
    for (const end = out.length + count; out.length < end;) out.bytes[out.length++] = Byte.newline
    this.linesWritten = this.lines
  }

  /** The record that the input has the start of. */
  private pending(): Uint8Array {
    const record = new ByteSink()
    this.input.bytes[this.input.length] = Byte.newline
    this.copy(0, record, true)
    record.byte(Byte.separator)
    return record.contents()
  }

  /** The error for a record that is still unfinished at the end of the text, or at the size limit. */
  private unfinished(hasEnded: boolean): LineError {
    const record = this.pending()
    const fault = hasEnded && faultIn(record)
    if (fault && fault.code === 'malformed')
      return this.fault(
        'starts a record that is not valid JSON and never ends, so the later ones cannot be told apart. Correct or remove it',
        fault.code,
      )
    if (fault && fault.code !== 'truncated') return this.fault(fault.problem, fault.code)
    if (hasEnded) return this.fault('starts a record that never ends, so the file is cut off. Copy it again')
    const path = this.path.length === 0 ? likelyRecords(record.subarray(0, 1 << 20), true) : undefined
    const advice = path ? `Take the records from inside it with --records ${quoted(path)}` : 'Split that record'
    return this.fault(`has a record longer than the limit of 64 MiB. ${advice}`)
  }

  private unexpected(at: number): LineError {
    const { bytes, length } = this.input
    if (at >= length) return this.fault('ends in the middle of a document, so the file is cut off. Copy it again')
    const found = quoted(bytes.toString('utf8', at, Math.min(at + 12, length)).split(/[\r\n]/)[0])
    return this.fault(`is not valid JSON: it cannot go on with ${found}. Correct it`, 'malformed')
  }

  private fault(problem: string, code?: LineProblem['code']): LineError {
    return new LineError({ line: this.lines + 1, problem, code })
  }
}

/** What is wrong with a record that ends in a separator, if anything. */
function faultIn(record: Uint8Array): LineProblem | undefined {
  const sink = new ByteSink(new ArrayBuffer(record.length + 32))
  sink.append(record)
  sink.byte(Byte.separator)
  const parser = new LineParser(sink, false)
  try {
    parser.nextLine()
    if (parser.end === record.length - 1) return undefined
    return { code: 'malformed', problem: 'starts a record that is not valid JSON. Correct or remove it' }
  } catch (error) {
    if (error instanceof LineError) return error.fault
    throw error
  }
}
