import { ByteSink } from '../../../common/byte-sink.js'
import { NameReader } from '../event-line.js'
import { bucketStartMs, eventMicros, recordMicros } from '../event-time.js'
import { Byte } from './json-syntax.js'
import { Field, FIELD_NAMES, type LineParser, type Member, type Members } from './line-parser.js'
import type { SpoolColumn, SpoolColumns } from './spool-file.js'
import { Spooled, SPOOLED_ENVELOPE, type SpoolOptions } from './task.js'

const NULL_KEYS = new ByteSink()
NULL_KEYS.text(',"nullKeys":')

/** Spools what a block's records have besides their payloads. */
export class EnvelopeScanner {
  readonly json: SpoolColumn
  readonly partitions: Set<string> = new Set()
  private readonly source: ByteSink
  private readonly buckets: NameReader
  private readonly partition: SpoolColumn | undefined
  private readonly time: SpoolColumn | undefined
  private readonly types: [NameReader, SpoolColumn][] = []
  private bucket: string = ''
  private bucketMs: number = NaN
  private partitionName: string = ''

  constructor(
    private readonly parser: LineParser,
    spool: SpoolColumns,
    private readonly options: SpoolOptions,
  ) {
    this.source = parser.json.source
    this.json = spool.add(SPOOLED_ENVELOPE)
    this.buckets = new NameReader(parser, Field.timeBucket)
    this.partition = options.partitionDigits ? spool.add(Spooled.partition) : undefined
    this.time = options.withEventColumns ? spool.add(Spooled.eventTime) : undefined
    if (!options.withEventColumns) return
    this.types.push(
      [new NameReader(parser, Field.flowType), spool.add(Spooled.flowType)],
      [new NameReader(parser, Field.eventType), spool.add(Spooled.eventType)],
    )
  }

  /** Spools the partition, the time and the types of the present event. */
  addColumns(row: number): void {
    const { partition, time, types } = this
    const bucket = this.buckets.read() ?? ''
    if (bucket !== this.bucket) {
      this.bucket = bucket
      this.bucketMs = bucketStartMs(bucket)
      if (partition) this.partitions.add((this.partitionName = bucket.slice(0, this.options.partitionDigits)))
    }
    partition?.addName(row, this.partitionName)
    if (time && !Number.isNaN(this.bucketMs)) this.addTime(time, row)
    for (let index = 0; index < types.length; index++) {
      const name = types[index][0].read()
      if (name !== undefined) types[index][1].addName(row, name)
    }
  }

  /** Spools the `flowcore` value: the usual fields in a fixed order, any unknown ones, then the keys that were null. */
  addJson(row: number, isEvent: boolean, withNulls: Members | undefined): void {
    const { json } = this
    const opening = json.open(row)
    if (isEvent) this.copyFields()
    if (withNulls) this.copyNullKeys(withNulls)
    // every member was written after a comma, and the first comma becomes the brace
    json.values.bytes[opening] = Byte.openObject
    json.values.byte(Byte.closeObject)
    json.close()
  }

  private addTime(time: SpoolColumn, row: number): void {
    const { bytes } = this.source
    const { top } = this.parser
    if (!this.options.hasRecordTimes)
      return time.addInteger(row, eventMicros(bytes, top.get(Field.eventId)!.start, this.bucketMs))
    const own = top.get(Field.validTime)
    if (own) time.addInteger(row, recordMicros(bytes, own.start, this.bucketMs))
  }

  private copyFields(): void {
    const { top } = this.parser
    const { byKey, row } = top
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
    if (byKey.length <= FIELD_NAMES.length) return
    for (let index = 0; index < top.count; index++)
      if (top.list[index].key >= FIELD_NAMES.length) this.copy(top.list[index].keyStart, top.list[index].end)
  }

  private copyNullKeys({ list, count }: Members): void {
    const { source } = this
    const { values } = this.json
    let separator = Byte.openArray
    values.copyText(NULL_KEYS, 0, NULL_KEYS.length)
    for (let index = 0; index < count; index++) {
      const member = list[index]
      if (source.bytes[member.start] !== Byte.n) continue
      values.byte(separator)
      values.copyText(source, member.keyStart, member.keyEnd)
      separator = Byte.comma
    }
    values.byte(Byte.closeArray)
  }

  /** Copies members, with a comma in place of the byte before them. */
  private copy(start: number, end: number): void {
    const { values } = this.json
    const at = values.length
    values.copyText(this.source, start - 1, end)
    values.bytes[at] = Byte.comma
  }

  private copyRenamed(field: Field, member: Member | undefined): void {
    if (!member) return
    this.json.values.text(`,"${FIELD_NAMES[field]}":`)
    this.json.values.copyText(this.source, member.start, member.end)
  }
}
