// Digests some lines of a source. Any thread may do that, so only plain data passes in and out.
import type { Origin } from '../../sources/json/event-line.js'
import { Byte, isRecordEnd } from '../../sources/json/scan/json-syntax.js'
import { MalformedError } from '../../stored/digest/json.js'
import { type RecordDigestOptions, RecordDigests } from '../../stored/digest/records.js'

/** Whole lines from `start` to `end` of a buffer. */
export interface LinesTask {
  buffer: ArrayBufferLike
  start: number
  end: number
  options: RecordDigestOptions
}

export const DIGEST_WORDS = 4

/** The layout of a record in `DigestedLines.records`. It starts with `RecordDigests.words`. */
export const enum RecordField {
  start = DIGEST_WORDS,
  /** It counts from 1, within the task. */
  line,
  hasShadowedValue,
  repeatsInnerKey,
  /** An index into `origins`, or -1 if it is no event. Only an event has the fields that follow. */
  origin,
  idStart,
  idEnd,
  /** -1 if it has no `validTime`. */
  timeStart,
  size,
}

export interface DigestedLines {
  records: Int32Array
  origins: Origin[]
  /** The whole lines that have been read. */
  lines: number
  /** Where the record starts at which the reading has stopped, if any. It is on the next line. */
  malformedAt?: number
}

/** The length of the white space, separator or byte order mark at a position, or 0. */
function blankBytes(bytes: Buffer, at: number): number {
  const byte = bytes[at]
  if (byte === 0xef) return bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf ? 3 : 0
  return Number(byte === Byte.space || byte === Byte.tab || isRecordEnd(byte))
}

/** Numbers the distinct origins. */
class Origins {
  readonly all: Origin[] = []
  private readonly indexes: Map<string, number> = new Map()
  private last?: Origin
  private lastIndex: number = 0

  indexOf(origin: Origin): number {
    if (origin === this.last) return this.lastIndex
    const key = JSON.stringify((this.last = origin))
    if (!this.indexes.has(key)) this.indexes.set(key, this.all.push(origin) - 1)
    return (this.lastIndex = this.indexes.get(key)!)
  }
}

/** It is kept between tasks, and grows as they need. */
let table = new Int32Array(1024 * RecordField.size)

function addRecord(at: number, digests: RecordDigests, start: number, line: number, origins: Origins): void {
  if (at === table.length) {
    const larger = new Int32Array(at * 2)
    larger.set(table)
    table = larger
  }
  for (let word = 0; word < DIGEST_WORDS; word++) table[at + word] = digests.words[word]
  table[at + RecordField.start] = start
  table[at + RecordField.line] = line
  table[at + RecordField.hasShadowedValue] = Number(digests.hasShadowedValue)
  table[at + RecordField.repeatsInnerKey] = Number(digests.repeatsInnerKey)
  table[at + RecordField.origin] = digests.isEvent ? origins.indexOf(digests.origin()) : -1
  if (!digests.isEvent) return
  table[at + RecordField.idStart] = digests.idStart
  table[at + RecordField.idEnd] = digests.idEnd
  table[at + RecordField.timeStart] = digests.timeStart ?? -1
}

export function digestLines({ buffer, start, end, options }: LinesTask): DigestedLines {
  const [bytes, digests, origins] = [Buffer.from(buffer), new RecordDigests(options), new Origins()]
  let [used, lines, at] = [0, 0, start]
  digests.use(bytes)
  try {
    while (at < end) {
      const byte = bytes[at]
      const blank = blankBytes(bytes, at)
      if (blank > 0) {
        if (byte === Byte.newline || (byte === Byte.return && bytes[at + 1] !== Byte.newline)) lines++
        at += blank
        continue
      }
      const next = digests.read(at)
      addRecord(used, digests, at, lines + 1, origins)
      used += RecordField.size
      at = next
    }
  } catch (error) {
    if (!(error instanceof MalformedError || error instanceof RangeError)) throw error
  }
  return { records: table.slice(0, used), origins: origins.all, lines, malformedAt: at < end ? at : undefined }
}
