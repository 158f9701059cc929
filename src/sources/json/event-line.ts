import type { ByteSink } from '../../common/byte-sink.js'
import { Byte } from './scan/json-syntax.js'
import { Field, type Member } from './scan/line-members.js'
import type { LineParser } from './scan/line-parser.js'
import type { StringToken } from './scan/string-table.js'

/** An event type's name within a data core. */
export interface TypeName {
  flowType: string
  eventType: string
}

/** The event type and time bucket that an event belongs to. A field that is not a string is empty here. */
export interface Origin extends TypeName {
  bucket: string
}

/** One event as bytes, with the parts of its envelope that decide where it goes. */
export interface EventLine {
  source: ByteSink
  start: number
  end: number
  /** Where its id lies, as a JSON string. */
  idStart: number
  idEnd: number
  /** Events of one page or block with equal values share this object, so it can be compared by identity. */
  origin: Origin
  /** For an event from JSON Lines, its line. Otherwise 0. */
  line: number
}

export function typeLabel({ flowType, eventType }: TypeName): string {
  return `${flowType}/${eventType}`
}

export function eventIdOf({ source, idStart, idEnd }: Pick<EventLine, 'source' | 'idStart' | 'idEnd'>): string {
  return (JSON.parse(source.bytes.toString('utf8', idStart, idEnd)) as string).toWellFormed()
}

/** Reads the strings under one key of the envelope, which seldom differ from one record to the next. */
export class NameReader {
  /** The token of the last string read. */
  token: StringToken | undefined = undefined
  private name: string = ''
  private member: Member | undefined = undefined
  private readIn: number = -1

  constructor(
    private readonly parser: LineParser,
    private readonly field: Field,
  ) {}

  /** The string in the present record, or undefined if the value is absent or of another kind. */
  read(): string | undefined {
    const member = this.parser.field(this.field)
    if (member !== undefined && member === this.member && member.readIn === this.readIn) return this.name
    const { table, json } = this.parser
    if (member === undefined || json.bytes[member.start] !== Byte.quote) return undefined
    this.member = member
    this.readIn = member.readIn
    if (this.token === undefined || !table.matches(this.token, member.start)) {
      this.token = table.find(member.start, member.end)
      this.name = table.strings[this.token.id].toWellFormed()
    }
    return this.name
  }
}

/** Makes an `EventLine` of each event that a parser reads. */
export class EventLines {
  private readonly origins: Map<number, Origin[]> = new Map()
  private readonly flowTypes: NameReader
  private readonly eventTypes: NameReader
  private readonly buckets: NameReader
  private last?: Origin

  constructor(private readonly parser: LineParser) {
    this.flowTypes = new NameReader(parser, Field.flowType)
    this.eventTypes = new NameReader(parser, Field.eventType)
    this.buckets = new NameReader(parser, Field.timeBucket)
  }

  /** The present record, or undefined if it is a bare payload. */
  current(): EventLine | undefined {
    const { top, json, start, end } = this.parser
    if (!this.parser.isEvent()) return undefined
    const flowType = this.flowTypes.read() ?? ''
    const eventType = this.eventTypes.read() ?? ''
    const bucket = this.buckets.read() ?? ''
    let origin = this.last
    if (origin?.eventType !== eventType || origin.bucket !== bucket || origin.flowType !== flowType) {
      const key = (this.eventTypes.token?.id ?? 0) * 4099 + (this.buckets.token?.id ?? 0)
      const alike = this.origins.get(key) ?? this.origins.set(key, []).get(key)!
      origin = alike.find(each => each.eventType === eventType && each.bucket === bucket && each.flowType === flowType)
      if (!origin) alike.push((origin = { flowType, eventType, bucket }))
      this.last = origin
    }
    const id = top.get(Field.eventId)!
    return { source: json.source, start, end, idStart: id.start, idEnd: id.end, origin, line: 0 }
  }
}

export const hasStringId = ({ source, idStart }: EventLine): boolean => source.bytes[idStart] === Byte.quote
