// The source's side of a comparison of events: it digests the records that the outputs must have, and counts the others.
import type { ByteSink } from '../../common/byte-sink.js'
import { eventIdOf, typeLabel } from '../../sources/json/event-line.js'
import { bucketStartMs, eventMicros, recordMicros } from '../../sources/json/event-time.js'
import { Byte } from '../../sources/json/scan/json-syntax.js'
import { LineError } from '../../sources/json/scan/line-parser.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { type Comparison, DigestWriter, Side } from '../../stored/digest/comparison.js'
import { MalformedError } from '../../stored/digest/json.js'
import { type RecordDigestOptions, RecordDigests } from '../../stored/digest/records.js'
import type { ErasedRecords } from '../../stored/erased-records.js'
import type { EventSettings } from '../../stored/events.js'
import type { OtherVersions } from '../../stored/other-versions.js'
import type { ErasedEvents } from '../../table/erasures.js'
import { MALFORMED, type TakeBlock } from './event-source.js'
import type { SourceText } from './source-text.js'

/** Which of the source's records the outputs must have. */
export interface Expected {
  settings: Partial<EventSettings>
  range: TimeRange
  max: number
  /** Absent if all event types count. */
  hasType?(label: string): boolean
  erasedEvents: ErasedEvents
  erasedRecords?: ErasedRecords
  otherVersions: OtherVersions
  /** Set if a block tells which of its lines a dataset has read. */
  knowsWhatWasRead: boolean
  /** Set if a record that a backfill's run has not read may give the same row as an erased one, and be another. */
  doubtsUnread: boolean
}

export interface SourceFindings {
  /** The events that have been erased from datasets, and those of which the dataset has chosen another version. */
  erased: number
  otherVersions: number
  /** The records that look like those erased from a backfill. */
  excused: number
  /** Those among them that may be others. */
  doubtful: number
  hasEnvelopes: boolean
  /** The place of the first record that has a key twice with different values. */
  repeatedKeyAt?: string
}

const BYTE_ORDER_MARK = { first: 0xef, length: 3 }

function readRecord(digests: RecordDigests, at: number, line: number): number {
  try {
    return digests.read(at)
  } catch (error) {
    if (!(error instanceof MalformedError || error instanceof RangeError)) throw error
    throw new LineError({ line, code: 'malformed', problem: MALFORMED })
  }
}

export class SourceSide {
  rows: number = 0
  private readonly found: SourceFindings = { erased: 0, otherVersions: 0, excused: 0, doubtful: 0, hasEnvelopes: false }
  private readonly digests: RecordDigests
  private readonly writer: DigestWriter
  /** Takes the records that the outputs may lack, since they have been erased. */
  private readonly excused: DigestWriter
  /** By id, a version that was once replaced, and is the last in the files that may not have been read. */
  private readonly returned: Map<string, Parameters<DigestWriter['add']>> = new Map()

  constructor(
    comparison: Comparison,
    private readonly text: SourceText,
    options: RecordDigestOptions,
    private readonly expected: Expected,
  ) {
    this.digests = new RecordDigests(options)
    this.writer = new DigestWriter(comparison, Side.source)
    this.excused = new DigestWriter(comparison, Side.erased)
  }

  /** Returns the block's number of lines, or NaN if no more records are wanted. */
  async add(block: ByteSink, { lines: before, placeOf, isRead }: Parameters<TakeBlock>[1]): Promise<number> {
    const [{ digests, text }, { max }, { bytes, length }] = [this, this.expected, block]
    const offset = text.add(block.contents(), before)
    let lines = 0
    const isLineRead = (): boolean => Boolean(isRead?.(before + lines + 1))
    text.placeOf = placeOf
    digests.use(bytes)
    for (let at = 0; at < length && this.rows < max;) {
      const [byte, start] = [bytes[at], at]
      if (byte <= Byte.space || byte === BYTE_ORDER_MARK.first) {
        if (byte === Byte.newline || (byte === Byte.return && bytes[at + 1] !== Byte.newline)) lines++
        at += byte === BYTE_ORDER_MARK.first ? BYTE_ORDER_MARK.length : 1
        continue
      }
      at = readRecord(digests, start, lines + 1)
      const { rows } = this
      this.take(block, start, offset + start, isLineRead)
      if (this.rows > rows && digests.hasShadowedValue)
        this.found.repeatedKeyAt ??= placeOf?.(before + lines + 1) ?? 'an event'
    }
    await this.writer.flush(false)
    return this.rows < max ? lines : NaN
  }

  /** `erased` has the digests that one-off files record of their erased rows, in base64. */
  async end(erased: string[]): Promise<SourceFindings> {
    const { writer, excused, returned, found } = this
    for (const row of returned.values()) writer.add(...row)
    await writer.flush(true)
    for (const text of erased) {
      const words = new Int32Array(new Uint8Array(Buffer.from(text, 'base64')).buffer)
      for (let at = 0; at < words.length; at += 4) excused.add(words.subarray(at, at + 4), 0, NaN)
    }
    await excused.flush(true)
    return { ...found, otherVersions: found.otherVersions - returned.size }
  }

  /** Takes the record that has just been digested. `place` is its position in the whole text. */
  private take(source: ByteSink, start: number, place: number, isRead: () => boolean): void {
    const { digests, found, returned, expected } = this
    const { words, isEvent } = digests
    const micros = isEvent ? this.microsOfEvent(source) : NaN
    if (isEvent && !this.isExpected(source, micros)) return
    found.hasEnvelopes ||= isEvent
    const isOther = expected.otherVersions.has(words)
    if (expected.knowsWhatWasRead && (isOther || returned.size > 0) && !isRead()) {
      const id = `${words[0]} ${words[1]}`
      if (isOther) returned.set(id, [words.slice(), place, micros])
      else returned.delete(id)
    }
    if (isOther) return void found.otherVersions++
    const match = expected.erasedRecords?.match(source.bytes, start)
    if (match === 'content' && expected.doubtsUnread && !isRead()) found.doubtful++
    if (match) {
      this.excused.add(words, 0, NaN)
      found.excused++
    }
    this.writer.add(words, place, micros)
    this.rows++
  }

  private microsOfEvent({ view }: ByteSink): number {
    const { digests } = this
    const bucketMs = bucketStartMs(digests.origin().bucket)
    if (!this.expected.settings.fields) return eventMicros(view, digests.idStart, bucketMs)
    return digests.timeStart === undefined ? NaN : recordMicros(view, digests.timeStart, bucketMs)
  }

  /** Whether the event is in the range, has a wanted type, and has not been erased. It counts those that have been. */
  private isExpected(source: ByteSink, micros: number): boolean {
    const { digests } = this
    const { range, hasType, erasedEvents } = this.expected
    const { idStart, idEnd } = digests
    if (micros / 1000 < range.startMs || micros / 1000 >= range.endMs) return false
    if (hasType && !hasType(typeLabel(digests.origin()))) return false
    if (erasedEvents.isEmpty || source.bytes[idStart] !== Byte.quote) return true
    const isErased = erasedEvents.has(digests.origin(), eventIdOf({ source, idStart, idEnd }))
    this.found.erased += Number(isErased)
    return !isErased
  }
}
