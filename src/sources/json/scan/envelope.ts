import { placeText, heap } from '../../../parquet/heap.js'
import { copyInHeap, Integers, Span, Texts, type Values } from '../../../parquet/values.js'
import { NameReader } from '../event-line.js'
import { bucketStartMs, eventMicros, recordMicros } from '../event-time.js'
import { Byte } from './json-syntax.js'
import { Field, FIELD_NAMES, type Member } from './line-members.js'
import type { LineParser } from './line-parser.js'
import type { Cut } from './spool-file.js'
import { Spooled, type SpoolOptions } from './task.js'

/**
 * A block is cut into a segment for each run of a partition only if its rows go back to an earlier partition at most
 * once in this many rows.
 */
export const ROWS_PER_REVISIT = 256

/** The most envelopes that are copied in one call, which is far quicker than one by one. */
const COPIES_AHEAD = 64

/** A column of names, which seldom change from one row to the next. */
class NameColumn {
  readonly texts: Texts = new Texts()
  /** The name for the next run of rows. */
  name: string | undefined = undefined
  private readonly spans: Map<string, [number, number]> = new Map()

  /** Gives the name to the rows from `first` up to `end`. */
  addRun(first: number, end: number): void {
    const { name, spans } = this
    if (name === undefined) return
    const span = spans.get(name) ?? spans.set(name, placeText(name)).get(name)!
    this.texts.addRun(first, end, span[0], span[1])
  }
}

/** The keys of a payload that are null. `spans` has where each starts and ends. */
export interface NullKeys {
  spans: number[]
  count: number
}

/** Spools what a block's records have besides their payloads. */
export class EnvelopeScanner {
  readonly json: Texts = new Texts({ skipsDictionary: true })
  /** The options that each row needs. They are copied, since V8 gives most tasks a shape of their own. */
  readonly isKept: boolean
  private readonly isSpooled: boolean
  private readonly withEventColumns: boolean
  private readonly hasRecordTimes: boolean
  private readonly partitionDigits: number
  private readonly nullKeysOpening: [number, number] = placeText(',"nullKeys":[')
  private readonly readers: NameReader[]
  private readonly times: Integers = new Integers()
  private readonly partition: NameColumn = new NameColumn()
  private readonly flowType: NameColumn = new NameColumn()
  private readonly eventType: NameColumn = new NameColumn()
  /** The consecutive events that have yet to get the present names. */
  private unnamedFrom: number = 0
  private unnamedEnd: number = 0
  /** Where the partition changes. */
  private readonly runs: Cut[] = []
  private bucketMs: number = NaN
  /** The parser's row for which the steady fields were last read, and the two members that vary. */
  private readIn: number = -1
  private id!: Member
  private time: Member | undefined = undefined
  /** How many of the last envelopes differ only in their id and time, and the lengths of that id and time. */
  private alike: number = 0
  private idBytes: number = 0
  private timeBytes: number = 0
  /** How many copies of the last envelope already stand past the end of its page. */
  private spareCopies: number = 0

  constructor(
    private readonly parser: LineParser,
    options: SpoolOptions,
  ) {
    this.isKept = options.keepsEnvelope
    this.isSpooled = options.keepsEnvelope || Boolean(options.withIds)
    this.withEventColumns = options.withEventColumns
    this.hasRecordTimes = Boolean(options.hasRecordTimes)
    this.partitionDigits = options.partitionDigits ?? 0
    this.readers = [Field.timeBucket, Field.flowType, Field.eventType].map(field => new NameReader(parser, field))
  }

  /** Says that the present event may differ from the last in more than its id, time and payload. */
  forgetLast(): void {
    this.readIn = -1
  }

  /** Spools the envelope of the present event, and its partition, time and types. */
  addEvent(row: number, nulls: NullKeys): void {
    if (this.parser.top.changedIn > this.readIn || row !== this.unnamedEnd) this.readSteadyFields(row)
    this.unnamedEnd = (row + 1) | 0
    const { id, time } = this
    if (this.withEventColumns && !Number.isNaN(this.bucketMs)) this.addTime(row)
    if (!this.isSpooled) return
    const idBytes = (id.end - id.start) | 0
    const timeBytes = time === undefined ? 0 : (time.end - time.start) | 0
    if (this.alike > 0 && nulls.count === 0 && idBytes === this.idBytes && timeBytes === this.timeBytes)
      return this.repeatLast(row)
    this.idBytes = idBytes
    this.timeBytes = timeBytes
    this.addJson(row, true, nulls)
  }

  /** Spools the keys that were null in a record without an envelope. */
  addNullKeys(row: number, nulls: NullKeys): void {
    if (this.isSpooled) this.addJson(row, false, nulls)
  }

  spooled(): [string, Values][] {
    const { partitionDigits, withEventColumns } = this
    this.addNames()
    const all: [string, Values][] = partitionDigits ? [[Spooled.partition, this.partition.texts]] : []
    if (!withEventColumns) return all
    return [
      ...all,
      [Spooled.eventTime, this.times.all],
      [Spooled.flowType, this.flowType.texts],
      [Spooled.eventType, this.eventType.texts],
    ]
  }

  /** The partitions that the rows belong to, sorted. */
  partitions(): string[] {
    return [...new Set(this.runs.map(({ partition }) => partition!))].sort()
  }

  /**
   * Where the block's segments start. Rows that are not in order of time stay in one segment, since each run would be
   * tiny.
   */
  cuts(isWanted: boolean, rows: number): Cut[] {
    const { runs } = this
    if (runs.length <= 1) return [{ row: 0, partition: runs[0]?.partition ?? '' }]
    const revisits = runs.length - this.partitions().length
    return isWanted && revisits <= rows / ROWS_PER_REVISIT + 2 ? runs : [{ row: 0, partition: undefined }]
  }

  private readSteadyFields(row: number): void {
    const { readers, runs, partitionDigits } = this
    const { top } = this.parser
    const bucket = readers[0].read() ?? ''
    this.addNames()
    this.unnamedFrom = row
    this.readIn = top.row
    this.id = top.get(Field.eventId)!
    this.time = top.get(Field.validTime)
    this.alike = 0
    this.bucketMs = bucketStartMs(bucket)
    this.flowType.name = readers[1].read()
    this.eventType.name = readers[2].read()
    if (partitionDigits === 0) return
    const partition = (this.partition.name = bucket.slice(0, partitionDigits))
    if (partition !== runs.at(-1)?.partition) runs.push({ row, partition })
  }

  private addNames(): void {
    const { unnamedFrom, unnamedEnd } = this
    this.partition.addRun(unnamedFrom, unnamedEnd)
    if (!this.withEventColumns) return
    this.flowType.addRun(unnamedFrom, unnamedEnd)
    this.eventType.addRun(unnamedFrom, unnamedEnd)
  }

  private addTime(row: number): void {
    const { times, time, bucketMs } = this
    if (!this.hasRecordTimes) times.addInteger(row, eventMicros(heap.view, this.id.start, bucketMs))
    else if (time !== undefined) times.addInteger(row, recordMicros(heap.view, time.start, bucketMs))
  }

  /** Spools the `flowcore` value: the usual fields in a fixed order, any unknown ones, then the keys that were null. */
  private addJson(row: number, isEvent: boolean, nulls: NullKeys): void {
    const { json } = this
    json.open()
    if (isEvent) this.copyUsualFields()
    const hasUnknown = isEvent && this.copyUnknownFields()
    // readers take the last `nullKeys` for ours, so one must follow an envelope's own
    const listsNulls = (hasUnknown && this.hasOwnNullKeys()) || nulls.count > 0
    if (listsNulls) this.copyNullKeys(nulls)
    json.appendByte(Byte.closeObject)
    json.close(row)
    // every member was written after a comma, and the first comma becomes the brace
    heap.bytes[json.last(Span.start)] = Byte.openObject
    // `repeatLast` needs an envelope that ends with the time
    this.alike = listsNulls || hasUnknown ? 0 : 1
    this.spareCopies = 0
  }

  /** Takes a copy of the last envelope, and puts in this event's id, which is the first value, and its time, which is the last. */
  private repeatLast(row: number): void {
    const { json, id, time } = this
    const size = (json.pageEnd - json.last(Span.start) + 4) | 0
    if (this.spareCopies === 0) json.copyAhead((this.spareCopies = Math.min(this.alike, COPIES_AHEAD)) * size)
    this.spareCopies--
    this.alike++
    json.copies++
    const { pageEnd } = json
    const end = (pageEnd + size) | 0
    copyInHeap(id.start, id.end, (pageEnd + 5 + id.keyFrom) | 0)
    if (time !== undefined) copyInHeap(time.start, time.end, (end - 1 - this.timeBytes) | 0)
    json.addWritten(row, end)
  }

  private copyUsualFields(): void {
    const { byKey, row } = this.parser.top
    // fields that already follow each other go in one copy
    let start = 0
    let end = -1
    for (let field = Field.eventId; field <= Field.validTime; field++) {
      const member = field < byKey.length ? byKey[field] : undefined
      const isPresent = member !== undefined && member.row === row
      if (!isPresent || member.keyStart !== end + 1 || start === 0) {
        if (start > 0) this.copy(start, end)
        start = isPresent ? member.keyStart : 0
      }
      if (isPresent) end = member.end
      else this.copyRenamed(field, this.parser.field(field))
    }
    if (start > 0) this.copy(start, end)
  }

  /** Says whether there were any. */
  private copyUnknownFields(): boolean {
    const { list, count, byKey } = this.parser.top
    let hasAny = false
    for (let index = 0; index < count && byKey.length > FIELD_NAMES.length; index++) {
      if (list[index].key < FIELD_NAMES.length) continue
      this.copy(list[index].keyStart, list[index].end)
      hasAny = true
    }
    return hasAny
  }

  private hasOwnNullKeys(): boolean {
    const key = this.parser.table.idOf('nullKeys')
    return key !== undefined && this.parser.top.get(key) !== undefined
  }

  private copyNullKeys({ spans, count }: NullKeys): void {
    const { json, nullKeysOpening } = this
    json.append(nullKeysOpening[0], nullKeysOpening[1])
    for (let index = 0; index < count; index++) {
      if (index > 0) json.appendByte(Byte.comma)
      json.append(spans[2 * index], spans[2 * index + 1])
    }
    json.appendByte(Byte.closeArray)
  }

  /** Copies members, after a comma. */
  private copy(start: number, end: number): void {
    this.json.appendByte(Byte.comma)
    this.json.append(start, end)
  }

  private copyRenamed(field: Field, member: Member | undefined): void {
    if (!member) return
    this.json.appendText(`,"${FIELD_NAMES[field]}":`)
    this.json.append(member.start, member.end)
  }
}
