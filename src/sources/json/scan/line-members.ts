// The members of a record and of its payload, as they are kept from one line to the next.
import { mixed, hasSameBytes } from '../../../common/hash.js'
import { Byte } from './json-syntax.js'

/** The keys of an event's envelope, numbered as `Field`. Older hosts say `dataCore` and `aggregator`. */
export const FIELD_NAMES = [
  'eventId',
  'dataCoreId',
  'flowType',
  'eventType',
  'timeBucket',
  'metadata',
  'validTime',
  'payload',
  'tenant',
  'dataCore',
  'aggregator',
] as const
export const enum Field {
  eventId,
  dataCoreId,
  flowType,
  eventType,
  timeBucket,
  metadata,
  validTime,
  payload,
  tenant,
  dataCore,
  aggregator,
}

/** Whether a field differs from one event to the next. The others seldom do. */
export const alwaysVaries = (key: number): boolean =>
  key === Field.eventId || key === Field.validTime || key === Field.payload

const SLOT_BITS = 11
const HASHED_BYTES = 64

/** A slot in `Members.recent`, by a hash of the text from a position to the next colon or line end. */
export function slotOfKey(view: DataView, at: number): number {
  let hash = 0
  for (const end = (at + HASHED_BYTES) | 0; at < end; at = (at + 4) | 0) {
    const word = view.getInt32(at, true)
    // the top bit of the first such byte is set
    const marks = (((word ^ 0x3a3a3a3a) - 0x01010101) | (word - 0x20202020)) & ~word & 0x80808080
    hash = mixed(hash, word & (marks ^ (marks - 1)))
    if (marks !== 0) break
  }
  return hash >>> (32 - SLOT_BITS)
}

/** Where a key and its value lie in the line that last held the key. */
export class Member {
  row: number = -1
  start: number = 0
  end: number = 0
  /** Set unless its value is known to have no escape and no NaN, and so to mean just what its bytes say. */
  escaped: boolean = false
  /** The last row in which its value was parsed, and not just found to equal the one before. */
  readIn: number = -1
  /** The member that followed it last time, which is nearly always the one that follows now. */
  next: Member | undefined = undefined
  /**
   * The prefix is the text from the comma to the value, with the key in it. These are its last position and its length.
   */
  prefix: number = 0
  prefixBytes: number = 0
  /** How far before the value the key starts and ends. */
  keyFrom: number = 0
  keyTo: number = 0
  /** For the scan, which keeps the key's column here. */
  column: unknown = undefined

  /** `isStable` says that its value is likely to be the same in the next line. */
  constructor(
    readonly key: number,
    readonly isStable: boolean = false,
  ) {}

  get keyStart(): number {
    return this.start - this.keyFrom
  }

  /** Whether its prefix stands at a position, with a value after it. */
  isAt(at: number, view: DataView): boolean {
    const { prefixBytes } = this
    return hasSameBytes(view, this.prefix, prefixBytes, at) && view.getUint8((at + prefixBytes) | 0) > Byte.space
  }

  /** Gives it a value that was read without the parser, so that nobody takes that for the value which they know. */
  moveTo(start: number, end: number): void {
    this.start = start
    this.end = end
    this.escaped = true
    this.readIn = -start - 1
  }
}

/** The members of one object. Of a repeated key the last value counts, as in every JSON reader. */
export class Members {
  readonly list: Member[] = []
  count: number = 0
  /** How many of the object's keys were repeats. */
  repeats: number = 0
  row: number = 0
  /** The last row that differed from the one before in more than the values of an event's id, time and payload. */
  changedIn: number = 0
  readonly byKey: (Member | undefined)[] = []
  /** The members by the spelling that their key last had, which spares parsing it. */
  readonly recent: (Member | undefined)[] = new Array(1 << SLOT_BITS).fill(undefined)
  readonly opening: Member = new Member(-1)

  get(key: number): Member | undefined {
    const member = key < this.byKey.length ? this.byKey[key] : undefined
    return member !== undefined && member.row === this.row ? member : undefined
  }

  /** Whether the object has the fields that make a record an event. */
  isEnvelope(): boolean {
    return (
      this.get(Field.payload) !== undefined &&
      this.get(Field.eventId) !== undefined &&
      this.get(Field.timeBucket) !== undefined
    )
  }
}
