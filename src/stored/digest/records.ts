// Two digests for each record: its identity, which tells an event from the others, and its content.
import type { Origin } from '../../sources/json/event-line.js'
import { Digester, type Lenience, Member } from './json.js'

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
function nameOf(members: Int32Array, slot: number): Name | undefined {
  for (let name = 0; name < KEYS.length; name++)
    if (KEYS[name].low === members[slot] && KEYS[name].high === members[slot + Member.keyHigh]) return name
  return undefined
}

/** Which parts of a record an output has. */
export interface RecordShape extends Lenience {
  /**
   * `event` compares envelope and payload, `payload` only an event's payload, and `bare` a whole record, even an event.
   */
  content: 'event' | 'payload' | 'bare'
  /** Set if the ids were derived from the records, so that comparing them would add nothing. */
  ignoresIds?: boolean
}

/** A member of a record, with its digest. */
export interface Shown {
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
  private readonly slots: Int32Array = new Int32Array(NAMES.length)
  private named: number = 0
  private bytes: Buffer = Buffer.alloc(0)
  private last: { low: number; high: number; origin?: Origin } = { low: 0, high: 0 }

  constructor(private readonly shape: RecordShape) {
    this.digester = new Digester(shape)
  }

  use(bytes: Buffer): void {
    this.digester.use((this.bytes = bytes))
  }

  /** Reads the record at a position, and returns its end. */
  read(at: number): number {
    const { digester, words, slots, shape } = this
    const end = digester.value(at)
    words[0] = words[2] = digester.low
    words[1] = words[3] = digester.high
    this.isEvent = shape.content !== 'bare' && this.findNames()
    if (!this.isEvent) return end
    const { members } = digester
    const payload = slots[Name.payload]
    if (shape.content === 'payload') {
      words[2] = members[payload + Member.low]
      words[3] = members[payload + Member.high]
    } else {
      this.sum(0, Name.dataCoreId, 2, this.named < digester.count)
    }
    if (!shape.ignoresIds) this.sum(Name.eventId, Name.eventType, 0, false)
    else words.copyWithin(0, 2)
    return end
  }

  get idStart(): number {
    return this.digester.members[this.slots[Name.eventId] + Member.start]
  }

  get idEnd(): number {
    return this.digester.members[this.slots[Name.eventId] + Member.end]
  }

  /** Where the event's `validTime` starts, if it has one. */
  get timeStart(): number | undefined {
    return this.slots[Name.validTime] < 0 ? undefined : this.digester.members[this.slots[Name.validTime] + Member.start]
  }

  /** The event's type and bucket. Events that follow each other mostly share the object. */
  origin(): Origin {
    const { slots, digester, last } = this
    let [low, high] = [0, 0]
    for (let name = Name.timeBucket; name <= Name.eventType; name++) {
      low = (Math.imul(low, 31) + (slots[name] < 0 ? 0 : digester.members[slots[name] + Member.low])) | 0
      high = (Math.imul(high, 31) + (slots[name] < 0 ? 0 : digester.members[slots[name] + Member.high])) | 0
    }
    if (last.origin && last.low === low && last.high === high) return last.origin
    const [bucket, flowType, eventType] = [Name.timeBucket, Name.flowType, Name.eventType].map(name => {
      const text = slots[name] < 0 ? '' : this.textAt(slots[name])
      return text.startsWith('"') ? (JSON.parse(text) as string).toWellFormed() : ''
    })
    return (this.last = { low, high, origin: { bucket, flowType, eventType } }).origin
  }

  /** The values of a record by key: those of its payload and, if they count, of its envelope. */
  show(text: string): { id?: string; members: Shown[] } {
    const { slots, shape } = this
    const within = (json: string, prefix: string = ''): Shown[] => {
      this.use(this.digester.useText(json))
      this.digester.value(0)
      if (json.startsWith('{'))
        return Array.from({ length: this.digester.count }, (_, index) => this.shown(index * Member.size, prefix))
      return [{ key: '_payload', text: json, digest: `${this.digester.low} ${this.digester.high}` }]
    }
    const all = within(text, 'flowcore.')
    this.read(0)
    if (!this.isEvent) return { members: within(text) }
    const id = this.textAt(slots[Name.eventId])
    const envelope = all.flatMap((member, index) => {
      const name = slots.indexOf(index * Member.size)
      const isLeftOut = name === Name.payload || name > Name.dataCoreId || (name === Name.eventId && shape.ignoresIds)
      return shape.content === 'event' && !isLeftOut
        ? [name < 0 ? member : { ...member, key: `flowcore.${NAMES[name]}` }]
        : []
    })
    return {
      id: shape.ignoresIds ? undefined : id,
      members: [...within(this.textAt(slots[Name.payload])), ...envelope],
    }
  }

  private shown(slot: number, prefix: string): Shown {
    const { members } = this.digester
    const key = this.bytes
      .toString('utf8', members[slot + Member.keyStart], members[slot + Member.start])
      .replace(/\s*:\s*$/, '')
    return {
      key: prefix + JSON.parse(key),
      text: this.textAt(slot),
      digest: `${members[slot + Member.low]} ${members[slot + Member.high]}`,
    }
  }

  private textAt(slot: number): string {
    const { members } = this.digester
    return this.bytes.toString('utf8', members[slot + Member.start], members[slot + Member.end])
  }

  /** Finds the members of an envelope, also under their older names, and says whether the record is an event. */
  private findNames(): boolean {
    const { slots } = this
    const { members, count } = this.digester
    slots.fill(-1)
    this.named = 0
    for (let slot = 0; slot < count * Member.size; slot += Member.size) {
      const name = nameOf(members, slot)
      if (name === undefined) continue
      slots[name] = slot
      this.named++
    }
    if (slots[Name.flowType] < 0) slots[Name.flowType] = slots[Name.aggregator]
    if (slots[Name.dataCoreId] < 0) slots[Name.dataCoreId] = slots[Name.dataCore]
    return slots[Name.eventId] >= 0 && slots[Name.timeBucket] >= 0 && slots[Name.payload] >= 0
  }

  /**
   * Sums the digests of the envelope fields `from` to `to` into `words` at `place`. `withOthers` adds the unknown
   * members.
   */
  private sum(from: Name, to: Name, place: number, withOthers: boolean): void {
    const { digester, slots } = this
    const { members, count } = digester
    let [low, high] = [0, 0]
    for (let name = this.shape.ignoresIds ? from + 1 : from; name <= to; name++) {
      if (slots[name] < 0) continue
      digester.member(
        KEYS[name].low,
        KEYS[name].high,
        members[slots[name] + Member.low],
        members[slots[name] + Member.high],
      )
      low = (low + digester.low) | 0
      high = (high + digester.high) | 0
    }
    for (let slot = 0; withOthers && slot < count * Member.size; slot += Member.size) {
      if (nameOf(members, slot) !== undefined) continue
      digester.member(
        members[slot],
        members[slot + Member.keyHigh],
        members[slot + Member.low],
        members[slot + Member.high],
      )
      low = (low + digester.low) | 0
      high = (high + digester.high) | 0
    }
    this.words[place] = low
    this.words[place + 1] = high
  }
}
