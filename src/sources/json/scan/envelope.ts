import { placeText, sharedHeap } from '../../../parquet/heap.js'
import { copyInHeap, Integers, Span, Texts, type Values } from '../../../parquet/values.js'
import { NameReader } from '../event-line.js'
import { bucketStartMs, eventMicros, recordMicros } from '../event-time.js'
import { Byte } from './json-syntax.js'
import { Field, FIELD_NAMES, type Member } from './line-members.js'
import type { LineParser } from './line-parser.js'
import type { Cut } from './spool-file.js'
import { Spooled, type SpoolOptions } from './task.js'

const heap = sharedHeap

/**
 * A block is cut into a segment for each run of a partition only if its rows go back to an earlier partition at most
 * once in this many rows.
 */
export const ROWS_PER_REVISIT = 256

/** A column of names, which seldom change from one row to the next. */
class NameColumn {
  readonly texts: Texts = new Texts()
  private readonly spans: Map<string, [number, number]> = new Map()
  private start: number = 0
  private end: number = -1

  /** Sets the name of the rows to come. */
  set(name: string | undefined): void {
    if (name !== undefined && !this.spans.has(name)) this.spans.set(name, placeText(name))
    const [start, end] = name === undefined ? [0, -1] : this.spans.get(name)!
    this.start = start
    this.end = end
  }

  add(row: number): void {
    if (this.end >= 0) this.texts.add(row, this.start, this.end)
  }
}

/** The keys of a payload that are null. `spans` has where each starts and ends. */
export interface NullKeys {
  spans: number[]
  count: number
}

/** Spools what a block's records have besides their payloads. */
export class EnvelopeScanner {
  readonly json: Texts = new Texts(true)
  private readonly nullKeysOpening: [number, number] = placeText(',"nullKeys":[')
  private readonly readers: NameReader[]
  private readonly time: Integers = new Integers()
  private readonly partition: NameColumn = new NameColumn()
  private readonly flowType: NameColumn = new NameColumn()
  private readonly eventType: NameColumn = new NameColumn()
  /** Where the partition changes. */
  private readonly runs: Cut[] = []
  private bucketMs: number = NaN
  /** The parser's rows for which the names were last read, and the envelope was last built. */
  private namedIn: number = -1
  private builtIn: number = -1
  private idBytes: number = 0
  private timeBytes: number = 0

  constructor(
    private readonly parser: LineParser,
    private readonly options: SpoolOptions,
  ) {
    this.readers = [Field.timeBucket, Field.flowType, Field.eventType].map(field => new NameReader(parser, field))
  }

  /** Says that the present event may differ from the last in more than its id, time and payload. */
  forgetLast(): void {
    this.namedIn = this.builtIn = -1
  }

  /** Spools the partition, the time and the types of the present event. */
  addColumns(row: number): void {
    const { top } = this.parser
    if (top.changedIn > this.namedIn) this.readNames(row)
    if (this.options.partitionDigits) this.partition.add(row)
    if (!this.options.withEventColumns) return
    if (!Number.isNaN(this.bucketMs)) this.addTime(row)
    this.flowType.add(row)
    this.eventType.add(row)
  }

  /** Spools the `flowcore` value: the usual fields in a fixed order, any unknown ones, then the keys that were null. */
  addJson(row: number, isEvent: boolean, nulls: NullKeys): void {
    const { top } = this.parser
    const { json } = this
    const id = top.get(Field.eventId)
    const time = top.get(Field.validTime)
    const idBytes = id ? id.end - id.start : 0
    const timeBytes = time ? time.end - time.start : 0
    const isAlike = top.changedIn <= this.builtIn && idBytes === this.idBytes && timeBytes === this.timeBytes
    if (isAlike && nulls.count === 0) return this.repeatLast(row, id!, time)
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
    this.builtIn = listsNulls || hasUnknown ? -1 : top.row
    this.idBytes = idBytes
    this.timeBytes = timeBytes
  }

  spooled(): [string, Values][] {
    const { partitionDigits, withEventColumns } = this.options
    const all: [string, Values][] = partitionDigits ? [[Spooled.partition, this.partition.texts]] : []
    if (!withEventColumns) return all
    return [
      ...all,
      [Spooled.eventTime, this.time.all],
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

  private readNames(row: number): void {
    const { readers, runs } = this
    const bucket = readers[0].read() ?? ''
    this.namedIn = this.parser.top.row
    this.bucketMs = bucketStartMs(bucket)
    this.flowType.set(readers[1].read())
    this.eventType.set(readers[2].read())
    if (!this.options.partitionDigits) return
    const partition = bucket.slice(0, this.options.partitionDigits)
    if (partition === runs.at(-1)?.partition) return
    runs.push({ row, partition })
    this.partition.set(partition)
  }

  private addTime(row: number): void {
    const { bytes } = heap
    const { top } = this.parser
    if (!this.options.hasRecordTimes)
      return this.time.add(row, eventMicros(bytes, top.get(Field.eventId)!.start, this.bucketMs))
    const own = top.get(Field.validTime)
    if (own) this.time.add(row, recordMicros(bytes, own.start, this.bucketMs))
  }

  /** Copies the previous envelope, with this event's id, which is the first value, and its time, which is the last. */
  private repeatLast(row: number, id: Member, time: Member | undefined): void {
    const { json } = this
    const from = json.last(Span.start)
    const end = json.last(Span.end)
    json.reserve(end - from + 4)
    const to = json.pageEnd + 4
    const idAt = 1 + id.keyFrom
    const afterId = idAt + this.idBytes
    const timeAt = end - from - 1 - this.timeBytes
    copyInHeap(from, from + idAt, to)
    copyInHeap(id.start, id.end, to + idAt)
    copyInHeap(from + afterId, from + timeAt, to + afterId)
    if (time) copyInHeap(time.start, time.end, to + timeAt)
    heap.bytes[to + end - from - 1] = Byte.closeObject
    json.addWritten(row, to + end - from)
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
