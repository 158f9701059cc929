// Two digests for each record: its identity, which tells an event from the others, and its content.
import type { Origin } from '../../sources/json/event-line.js'
import { Digester, type Lenience, MemberField } from './json.js'

const NAMES = [
  'eventId',
  'timeBucket',
  'flowType',
  'eventType',
  'payload',
  'validTime',
  'dataCoreId',
  'aggregator',
  'dataCore',
  'tenant',
] as const
const enum Name {
  eventId,
  timeBucket,
  flowType,
  eventType,
  payload,
  validTime,
  dataCoreId,
  aggregator,
  dataCore,
  tenant,
}
const KEYS = NAMES.map(name => {
  const digester = new Digester()
  digester.useText(JSON.stringify(name))
  digester.value(0)
  return { low: digester.low, high: digester.high }
})

/** The envelope field that a member's key names, if any. */
function nameOf(members: Int32Array, offset: number): Name | undefined {
  for (let name = 0; name < KEYS.length; name++)
    if (KEYS[name].low === members[offset] && KEYS[name].high === members[offset + MemberField.keyHigh]) return name
  return undefined
}

/** Which parts of a record an output has. */
export interface RecordDigestOptions extends Lenience {
  /**
   * `event` compares envelope and payload, `payload` only an event's payload, and `bare` a whole record, even an event.
   */
  content: 'event' | 'payload' | 'bare'
  /** Set if the ids were derived from the records, so that comparing them would add nothing. */
  ignoresIds?: boolean
}

/** A member of a record, with its digest. */
export interface ShownMember {
  key: string
  text: string
  digest: string
}

/** Reads records one at a time. */
export class RecordDigests {
  /** The halves of the identity's digest, and those of the content's. */
  readonly words: Int32Array = new Int32Array(4)
  isEvent: boolean = false
  private readonly digester: Digester
  /** Where each envelope field is in `Digester.members`, or -1. */
  private readonly offsets: Int32Array = new Int32Array(NAMES.length)
  private named: number = 0
  private bytes: Buffer = Buffer.alloc(0)
  private last: { low: number; high: number; origin?: Origin } = { low: 0, high: 0 }

  constructor(private readonly options: RecordDigestOptions) {
    this.digester = new Digester(options)
  }

  use(bytes: Buffer): void {
    this.digester.use((this.bytes = bytes))
  }

  /** Reads the record at a position, and returns its end. */
  read(at: number): number {
    const { digester, words, offsets, options } = this
    const end = digester.value(at, true)
    this.isEvent = options.content !== 'bare' && this.findNames()
    if (!this.isEvent && digester.repeatsPayloadKey) digester.value(at, false)
    words[0] = words[2] = digester.low
    words[1] = words[3] = digester.high
    if (!this.isEvent) return end
    const { members } = digester
    const payload = offsets[Name.payload]
    if (options.content === 'payload') {
      words[2] = members[payload + MemberField.low]
      words[3] = members[payload + MemberField.high]
    } else {
      this.sum(0, Name.dataCoreId, 2, this.named < digester.count)
    }
    if (!options.ignoresIds) this.sum(Name.eventId, Name.eventType, 0, false)
    else words.copyWithin(0, 2)
    return end
  }

  /** Whether the record has a value that no output has, since its key comes again. Deeper objects are stored as text. */
  get hasShadowedValue(): boolean {
    return this.digester.repeatsKey || this.digester.repeatsPayloadKey
  }

  get repeatsInnerKey(): boolean {
    return this.digester.repeatsInnerKey
  }

  get idStart(): number {
    return this.digester.members[this.offsets[Name.eventId] + MemberField.start]
  }

  get idEnd(): number {
    return this.digester.members[this.offsets[Name.eventId] + MemberField.end]
  }

  /** Where the event's `validTime` starts, if it has one. */
  get timeStart(): number | undefined {
    return this.offsets[Name.validTime] < 0
      ? undefined
      : this.digester.members[this.offsets[Name.validTime] + MemberField.start]
  }

  /** The event's type and bucket. Events that follow each other mostly share the object. */
  origin(): Origin {
    const { offsets, digester, last } = this
    let low = 0
    let high = 0
    for (let name = Name.timeBucket; name <= Name.eventType; name++) {
      low = (Math.imul(low, 31) + (offsets[name] < 0 ? 0 : digester.members[offsets[name] + MemberField.low])) | 0
      high = (Math.imul(high, 31) + (offsets[name] < 0 ? 0 : digester.members[offsets[name] + MemberField.high])) | 0
    }
    if (last.origin && last.low === low && last.high === high) return last.origin
    const [bucket, flowType, eventType] = [Name.timeBucket, Name.flowType, Name.eventType].map(name => {
      const text = offsets[name] < 0 ? '' : this.textAt(offsets[name])
      return text.startsWith('"') ? (JSON.parse(text) as string).toWellFormed() : ''
    })
    return (this.last = { low, high, origin: { bucket, flowType, eventType } }).origin
  }

  /** The values of a record by key: those of its payload and, if they count, of its envelope. */
  show(text: string): { id?: string; members: ShownMember[] } {
    const { offsets, options } = this
    const within = (json: string, prefix: string = ''): ShownMember[] => {
      this.use(this.digester.useText(json))
      this.digester.value(0)
      if (json.startsWith('{'))
        return Array.from({ length: this.digester.count }, (_, index) => this.shown(index * MemberField.size, prefix))
      return [{ key: '_payload', text: json, digest: `${this.digester.low} ${this.digester.high}` }]
    }
    const all = within(text, 'flowcore.')
    this.read(0)
    if (!this.isEvent) return { members: within(text) }
    const id = this.textAt(offsets[Name.eventId])
    const envelope = all.flatMap((member, index) => {
      const name = offsets.indexOf(index * MemberField.size)
      const isLeftOut = name === Name.payload || name > Name.dataCoreId || (name === Name.eventId && options.ignoresIds)
      return options.content === 'event' && !isLeftOut
        ? [name < 0 ? member : { ...member, key: `flowcore.${NAMES[name]}` }]
        : []
    })
    return {
      id: options.ignoresIds ? undefined : id,
      members: [...within(this.textAt(offsets[Name.payload])), ...envelope],
    }
  }

  private shown(offset: number, prefix: string): ShownMember {
    const { members } = this.digester
    const key = this.bytes
      .toString('utf8', members[offset + MemberField.keyStart], members[offset + MemberField.start])
      .replace(/\s*:\s*$/, '')
    return {
      key: prefix + JSON.parse(key),
      text: this.textAt(offset),
      digest: `${members[offset + MemberField.low]} ${members[offset + MemberField.high]}`,
    }
  }

  private textAt(offset: number): string {
    const { members } = this.digester
    return this.bytes.toString('utf8', members[offset + MemberField.start], members[offset + MemberField.end])
  }

  /** Finds the members of an envelope, also under their older names, and says whether the record is an event. */
  private findNames(): boolean {
    const { offsets } = this
    const { members, count } = this.digester
    offsets.fill(-1)
    this.named = 0
    for (let offset = 0; offset < count * MemberField.size; offset += MemberField.size) {
      const name = nameOf(members, offset)
      if (name === undefined) continue
      offsets[name] = offset
      this.named++
    }
    if (offsets[Name.flowType] < 0) offsets[Name.flowType] = offsets[Name.aggregator]
    if (offsets[Name.dataCoreId] < 0) offsets[Name.dataCoreId] = offsets[Name.dataCore]
    return offsets[Name.eventId] >= 0 && offsets[Name.timeBucket] >= 0 && offsets[Name.payload] >= 0
  }

  /**
   * Sums the digests of the envelope fields `from` to `to` into `words` at `place`. `withOthers` adds the unknown
   * members.
   */
  private sum(from: Name, to: Name, place: number, withOthers: boolean): void {
    const { digester, offsets } = this
    const { members, count } = digester
    let low = 0
    let high = 0
    for (let name = this.options.ignoresIds ? from + 1 : from; name <= to; name++) {
      if (offsets[name] < 0) continue
      digester.member(
        KEYS[name].low,
        KEYS[name].high,
        members[offsets[name] + MemberField.low],
        members[offsets[name] + MemberField.high],
      )
      low = (low + digester.low) | 0
      high = (high + digester.high) | 0
    }
    for (let offset = 0; withOthers && offset < count * MemberField.size; offset += MemberField.size) {
      if (nameOf(members, offset) !== undefined) continue
      digester.member(
        members[offset],
        members[offset + MemberField.keyHigh],
        members[offset + MemberField.low],
        members[offset + MemberField.high],
      )
      low = (low + digester.low) | 0
      high = (high + digester.high) | 0
    }
    this.words[place] = low
    this.words[place + 1] = high
  }
}
