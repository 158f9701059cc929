// The members of a record and of its payload, as they are kept from one line to the next.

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

/** The fields that make a record an event, as bits. */
export const EVENT_FIELDS = (1 << Field.eventId) | (1 << Field.timeBucket) | (1 << Field.payload)

/** Whether a field differs from one event to the next. The others seldom do. */
export const alwaysVaries = (key: number): boolean =>
  key === Field.eventId || key === Field.validTime || key === Field.payload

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

  /** `isStable` says that its value is likely to be the same in the next line. */
  constructor(
    readonly key: number,
    readonly isStable: boolean = false,
  ) {}

  get keyStart(): number {
    return this.start - this.keyFrom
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
  readonly opening: Member = new Member(-1)

  get(key: number): Member | undefined {
    const member = key < this.byKey.length ? this.byKey[key] : undefined
    return member !== undefined && member.row === this.row ? member : undefined
  }
}
