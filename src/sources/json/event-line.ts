import type { ByteSink } from '../../common/byte-sink.js'
import { HOUR_MS } from '../../common/units.js'
import { Field, type LineParser, type Member } from './scan/line-parser.js'
import type { Spelling } from './scan/string-table.js'

/** An event type's name within a data core. */
export interface TypeName {
  flowType: string
  eventType: string
}

/** The event type and bucket that an event came from. Events of one page or block share the object. */
export interface Origin extends TypeName {
  bucket: string
}

/** One event as bytes, with the parts of its envelope that decide where it goes. A bare payload has no origin. */
export interface EventLine {
  source: ByteSink
  start: number
  end: number
  id: string
  origin: Origin | undefined
}

export function typeLabel({ flowType, eventType }: TypeName): string {
  return `${flowType}/${eventType}`
}

/** Events come bucket by bucket, so the last answer is nearly always the next. */
const lastBucket = { text: '', ms: NaN }

/** The start of a bucket's hour, or NaN if it is not written `yyyyMMddHH0000`. */
export function bucketStartMs(bucket: string): number {
  if (bucket !== lastBucket.text) {
    lastBucket.text = bucket
    lastBucket.ms = /^\d{14}$/.test(bucket)
      ? Date.parse(bucket.replace(/(....)(..)(..)(..).*/, '$1-$2-$3T$4:00:00Z'))
      : NaN
  }
  return lastBucket.ms
}

export function bucketAt(ms: number): string {
  return `${new Date(ms).toISOString().replace(/\D/g, '').slice(0, 10)}0000`
}

/** Version 1 UUIDs count 100 ns ticks from 1582. */
const UUID_EPOCH_MS = 12_219_292_800_000n

/** The time in an event's id or, where that lies outside its bucket, the start of the bucket. */
export function eventTimeMs(id: string, bucketMs: number): number {
  const [, low, middle, high] = /^([\da-f]{8})-([\da-f]{4})-1([\da-f]{3})-/i.exec(id) ?? []
  const ms = low ? Number(BigInt(`0x${high}${middle}${low}`) / 10_000n - UUID_EPOCH_MS) : bucketMs
  return ms >= bucketMs && ms < bucketMs + HOUR_MS ? ms : bucketMs
}

/** The id that sorts before every event of a millisecond. */
export function lowestIdAt(ms: number): string {
  const ticks = ((BigInt(ms) + UUID_EPOCH_MS) * 10_000n).toString(16).padStart(15, '0')
  return `${ticks.slice(7)}-${ticks.slice(3, 7)}-1${ticks.slice(0, 3)}-8080-808080808080`
}

/** Makes an `EventLine` of each record that a parser reads. */
export class EventLines {
  private readonly origins: Map<number, Origin[]> = new Map()
  private readonly lastSpellings: (Spelling | undefined)[] = [undefined, undefined, undefined]
  private last?: Origin

  /** Reading ids takes time, so it is done only `withIds`. */
  constructor(
    private readonly parser: LineParser,
    private readonly withIds: boolean,
  ) {}

  current(): EventLine {
    const { top, json, start, end } = this.parser
    if (!this.parser.isEvent()) return { source: json.source, start, end, id: '', origin: undefined }
    const flowType = this.name(0, top.get(Field.flowType) ?? top.get(Field.aggregator))
    const eventType = this.name(1, top.get(Field.eventType))
    const bucket = this.name(2, top.get(Field.timeBucket))
    let origin = this.last
    if (origin?.eventType !== eventType || origin.bucket !== bucket || origin.flowType !== flowType) {
      const key = (this.lastSpellings[1]?.id ?? 0) * 4099 + (this.lastSpellings[2]?.id ?? 0)
      const alike = this.origins.get(key) ?? this.origins.set(key, []).get(key)!
      origin = alike.find(each => each.eventType === eventType && each.bucket === bucket && each.flowType === flowType)
      if (!origin) alike.push((origin = { flowType, eventType, bucket }))
      this.last = origin
    }
    const id = top.get(Field.eventId)!
    return { source: json.source, start, end, id: this.withIds ? json.text(id.start, id.end) : '', origin }
  }

  private name(slot: number, member: Member | undefined): string {
    const { table } = this.parser
    const last = this.lastSpellings[slot]
    const same = member && last && last.length === member.end - member.start && table.matches(last, member.start)
    const spelling = (this.lastSpellings[slot] = same ? last : member && table.find(member.start, member.end))
    return spelling ? table.strings[spelling.id] : ''
  }
}
