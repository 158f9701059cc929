// The source's side of a comparison of events: it digests the records that the outputs must have, and counts the others.
import { setImmediate } from 'node:timers/promises'

import type { ByteSink } from '../../common/byte-sink.js'
import { MIB } from '../../common/units.js'
import { WORKERS, Workers } from '../../common/workers.js'
import { eventIdOf, type EventLine, typeLabel } from '../../sources/json/event-line.js'
import { bucketStartMs, eventMicros, recordMicros } from '../../sources/json/event-time.js'
import { Byte } from '../../sources/json/scan/json-syntax.js'
import { LineError, type LineProblem, MAX_LINE_BYTES, TOO_LONG } from '../../sources/json/scan/line-parser.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { type Comparison, DigestWriter, Side } from '../../stored/digest/comparison.js'
import type { RecordDigestOptions } from '../../stored/digest/records.js'
import type { ErasedRecords } from '../../stored/erased-records.js'
import type { EventSettings } from '../../stored/events.js'
import type { OtherVersions } from '../../stored/other-versions.js'
import type { ErasedEvents } from '../../table/erasures.js'
import { DIGEST_WORDS, type DigestedLines, digestLines, type LinesTask, RecordField } from './digest-lines.js'
import type { ErasedDigests } from './erased-digests.js'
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
  erasedDigests: ErasedDigests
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

type SourceEvent = Pick<EventLine, 'source' | 'origin' | 'idStart' | 'idEnd'>

/** The size of a source from which workers pay. */
const WORKERS_FROM_BYTES = 8 * MIB
/** This thread's part of a block against a worker's. It also reads the source and takes the digests. */
const OWN_SHARE = 0.6

/** Where to cut a block of whole lines into a part for this thread and one for each worker. */
function cutsOf(text: Buffer, workers: number): number[] {
  const cutAfter = (parts: number): number =>
    text.indexOf(Byte.newline, Math.floor((text.length * parts) / (workers + OWN_SHARE))) + 1 || text.length
  return [0, ...Array.from({ length: workers }, (_, index) => cutAfter(index + OWN_SHARE)), text.length]
}

/** Why the record at a position cannot be read. One past the limit has been cut off there. */
function problemAt(text: Buffer, start: number): LineProblem {
  const end = text.indexOf(Byte.newline, start)
  return (end < 0 ? text.length : end) - start > MAX_LINE_BYTES ? TOO_LONG : { code: 'malformed', problem: MALFORMED }
}

export class SourceSide {
  rows: number = 0
  private readonly found: SourceFindings = { erased: 0, otherVersions: 0, excused: 0, doubtful: 0, hasEnvelopes: false }
  private readonly workers: Workers<LinesTask, DigestedLines> = new Workers(
    new URL('digest-worker.js', import.meta.url),
  )
  private readonly words: Int32Array = new Int32Array(DIGEST_WORDS)
  private readonly writer: DigestWriter
  /** Takes the records that the outputs may lack, since they have been erased. */
  private readonly excused: DigestWriter
  /** By id, a version that was once replaced, and is the last in the files that may not have been read. */
  private readonly returned: Map<string, Parameters<DigestWriter['add']>> = new Map()

  constructor(
    comparison: Comparison,
    private readonly text: SourceText,
    private readonly options: RecordDigestOptions,
    private readonly expected: Expected,
  ) {
    this.writer = new DigestWriter(comparison, Side.source)
    this.excused = new DigestWriter(comparison, Side.erased)
  }

  /** Returns the block's number of lines, or NaN if no more records are wanted. */
  async add(block: ByteSink, { lines: before, placeOf, isRead }: Parameters<TakeBlock>[1]): Promise<number> {
    const [{ workers, text, options }, { max }, { buffer }] = [this, this.expected, block.bytes]
    const cuts = cutsOf(block.contents(), workers.areReady && buffer instanceof SharedArrayBuffer ? WORKERS : 0)
    const [own, ...others] = cuts.slice(1).map((end, index) => ({ buffer, start: cuts[index], end, options }))
    const digesting = Promise.all(others.map(task => workers.run(task)))
    // a failure is thrown where they are awaited
    digesting.catch(() => {})
    const offset = text.add(block.contents(), before)
    if (offset >= WORKERS_FROM_BYTES && buffer instanceof SharedArrayBuffer) workers.start()
    text.placeOf = placeOf
    let lines = 0
    const takePart = (part: DigestedLines): void => {
      const { records } = part
      for (let at = 0; at < records.length && this.rows < max; at += RecordField.size) {
        const [line, { rows }] = [before + lines + records[at + RecordField.line], this]
        this.take(block, part, at, offset, () => Boolean(isRead?.(line)))
        if (this.rows > rows && records[at + RecordField.hasShadowedValue])
          this.found.repeatedKeyAt ??= placeOf?.(line) ?? 'an event'
      }
      lines += part.lines
      if (part.malformedAt !== undefined && this.rows < max)
        throw new LineError({ line: lines + 1, ...problemAt(block.contents(), part.malformedAt) })
    }
    takePart(digestLines(own))
    for (const part of await digesting) takePart(part)
    // workers can start only if the event loop gets a turn
    await Promise.all([this.writer.flush(false), setImmediate()])
    return this.rows < max ? lines : NaN
  }

  close(): Promise<void> {
    return this.workers.close()
  }

  async end(): Promise<SourceFindings> {
    const { writer, excused, returned, found } = this
    for (const row of returned.values()) writer.add(...row)
    await writer.flush(true)
    for (const words of this.expected.erasedDigests) excused.add(words, 0, NaN)
    await excused.flush(true)
    return { ...found, otherVersions: found.otherVersions - returned.size }
  }

  /** Takes the record at an index of `records`. `offset` is the position of its block in the whole text. */
  private take(
    source: ByteSink,
    { records, origins }: DigestedLines,
    at: number,
    offset: number,
    isRead: () => boolean,
  ): void {
    const { words, found, returned, expected } = this
    const start = records[at + RecordField.start]
    const place = offset + start
    let micros = NaN
    if (records[at + RecordField.origin] >= 0) {
      const event = {
        source,
        origin: origins[records[at + RecordField.origin]],
        idStart: records[at + RecordField.idStart],
        idEnd: records[at + RecordField.idEnd],
      }
      micros = this.microsOf(event, records[at + RecordField.timeStart])
      if (!this.isExpected(event, micros)) return
      found.hasEnvelopes = true
    }
    for (let word = 0; word < words.length; word++) words[word] = records[at + word]
    const isOther = expected.otherVersions.has(words)
    if (expected.knowsWhatWasRead && (isOther || returned.size > 0) && !isRead()) {
      const id = `${words[0]} ${words[1]}`
      if (isOther) returned.set(id, [words.slice(), place, micros])
      else returned.delete(id)
    }
    if (isOther) return void found.otherVersions++
    if (records[at + RecordField.repeatsInnerKey]) expected.erasedDigests.upgrade(source.bytes, start, words)
    const match = expected.erasedRecords?.match(source.bytes, start)
    if (match === 'content' && expected.doubtsUnread && !isRead()) found.doubtful++
    if (match) {
      this.excused.add(words, 0, NaN)
      found.excused++
    }
    this.writer.add(words, place, micros)
    this.rows++
  }

  private microsOf({ source: { view }, origin, idStart }: SourceEvent, timeStart: number): number {
    const bucketMs = bucketStartMs(origin.bucket)
    if (!this.expected.settings.fields) return eventMicros(view, idStart, bucketMs)
    return timeStart < 0 ? NaN : recordMicros(view, timeStart, bucketMs)
  }

  /** Whether the event is in the range, has a wanted type, and has not been erased. It counts those that have been. */
  private isExpected(event: SourceEvent, micros: number): boolean {
    const { range, hasType, erasedEvents } = this.expected
    if (micros / 1000 < range.startMs || micros / 1000 >= range.endMs) return false
    if (hasType && !hasType(typeLabel(event.origin))) return false
    if (erasedEvents.isEmpty || event.source.bytes[event.idStart] !== Byte.quote) return true
    const isErased = erasedEvents.has(event.origin, eventIdOf(event))
    this.found.erased += Number(isErased)
    return !isErased
  }
}
