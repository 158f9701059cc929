// Reads JSON into 64-bit digests that are equal if the values are. It shares no code with the scanner, so that a fault
// there cannot hide itself. The order of keys, escapes, and the notation of a number or an ISO time do not count.

const enum Code {
  quote = 34,
  plus = 43,
  comma = 44,
  minus = 45,
  point = 46,
  zero = 48,
  colon = 58,
  openArray = 91,
  backslash = 92,
  closeArray = 93,
  openObject = 123,
  closeObject = 125,
}
const enum Seed {
  string = 1,
  number,
  word,
  time,
  array,
  object,
  member,
  deep,
}
/** Deeper values are compared as they are written. */
const DEEPEST = 500
const KEY_BUCKETS = 4096
/** An object with more members than this gets an index of its keys, in place of a search. */
const MANY_MEMBERS = 2048
/** A power of ten below this fits in one word together with a sign. */
const WORD_POWER = 2 ** 30
const WORDS = /^(true|false|null|NaN|-?Infinity)/

export class MalformedError extends Error {}

const rotated = (word: number, bits: number): number => (word << bits) | (word >>> (32 - bits))
const stirLow = (sum: number, word: number): number =>
  Math.imul(rotated((sum + Math.imul(word, 0x85ebca77)) | 0, 13), 0x9e3779b1)
const stirHigh = (sum: number, word: number): number =>
  Math.imul(rotated((sum + Math.imul(word, 0xc2b2ae3d)) | 0, 17), 0x27d4eb2f)
const isDigit = (byte: number): boolean => (byte - Code.zero) >>> 0 < 10

function spread(word: number): number {
  word = Math.imul(word ^ (word >>> 15), 0x85ebca77)
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae3d)
  return word ^ (word >>> 16)
}

/** What a digest ignores. */
export interface Lenience {
  /** Files of format 1 recorded neither the offsets of times nor which keys were null. */
  offsets?: boolean
  nulls?: boolean
  /** The earlier values of a key that a nested object has twice. The digests that format 2 kept of erased rows lack those. */
  innerRepeats?: boolean
}

/** Each method reads a value at a position, leaves its digest in `low` and `high`, and returns where it ends. */
export class Digester {
  low: number = 0
  high: number = 0
  /** After `value` has read an object: its members, laid out as `MemberField` says, and their number. */
  members: Int32Array = new Int32Array(1024)
  count: number = 0
  /** After `value`: whether a key has come again with another value: in the record, in its member `payload`, or deeper. */
  repeatsKey: boolean = false
  repeatsPayloadKey: boolean = false
  repeatsInnerKey: boolean = false
  private bytes: Buffer = Buffer.alloc(0)
  private view: DataView = new DataView(this.bytes.buffer)
  private isEvent: boolean = false
  private top: number = 0
  private objects: number = 0
  /** Where the key of the outermost object's present member starts. */
  private outerKey: number = 0
  private readonly keySeen: Int32Array = new Int32Array(KEY_BUCKETS)

  constructor(private readonly lenience: Lenience = {}) {}

  /** Sets the text to read. It must end in a control character, with eight more bytes to spare. */
  use(bytes: Buffer): void {
    this.bytes = bytes
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  }

  /** Like `use`, for a string. Returns its bytes with the padding. */
  useText(text: string): Buffer {
    this.use(Buffer.from(`${text}${'\n'.repeat(16)}`))
    return this.bytes
  }

  /** With `isEvent`, the keys of its member `payload` become columns, as those of the outermost object do. */
  value(at: number, isEvent: boolean = false): number {
    this.isEvent = isEvent
    this.top = this.count = 0
    this.repeatsKey = this.repeatsPayloadKey = this.repeatsInnerKey = false
    return this.any(at, 0)
  }

  /** The digest of a member, from those of its key and value. */
  member(keyLow: number, keyHigh: number, low: number, high: number): void {
    this.finish(stirLow(stirLow(Seed.member, keyLow), low), stirHigh(stirHigh(Seed.member, keyHigh), high))
  }

  finish(low: number, high: number): void {
    this.low = spread(low ^ rotated(high, 16))
    this.high = spread((high + this.low) | 0)
  }

  private get isInPayload(): boolean {
    return this.isEvent && this.bytes.toString('latin1', this.outerKey, this.outerKey + 9) === '"payload"'
  }

  private space(at: number): number {
    while (this.bytes[at] === 32 || this.bytes[at] === 9) at++
    return at
  }

  private any(at: number, depth: number): number {
    const byte = this.bytes[at]
    if (byte === Code.quote) return this.string(at, true)
    if (byte === Code.openObject || byte === Code.openArray) {
      if (depth > DEEPEST) return this.deep(at)
      return byte === Code.openObject ? this.object(at, depth) : this.array(at, depth)
    }
    return isDigit(this.bytes[byte === Code.minus ? at + 1 : at]) ? this.number(at) : this.word(at)
  }

  private word(at: number): number {
    const first = this.view.getInt32(at, true)
    const isShort = first === 0x65757274 || first === 0x6c6c756e
    const isFalse = first === 0x736c6166 && this.bytes[at + 4] === 101
    const length = isShort ? 4 : isFalse ? 5 : WORDS.exec(this.bytes.toString('latin1', at, at + 9))?.[0].length
    if (!length) throw new MalformedError()
    // NaN has three letters, and is digested as if a comma followed
    const word = length < 4 ? (first & 0xffffff) | (Code.comma << 24) : first
    this.finish(stirLow(Seed.word, word), stirHigh(Seed.word, word))
    return at + length
  }

  /**
   * Digests a number by its sign, its significant digits and the power of ten of the last, so that 1.50 equals 15e-1.
   */
  private number(at: number): number {
    const { bytes } = this
    const isNegative = bytes[at] === Code.minus
    let low: number = Seed.number
    let high: number = Seed.number
    let zeros = 0
    let power = 0
    let isZero = true
    let isFraction = false
    for (let byte; isDigit((byte = bytes[isNegative ? at + 1 : at])) || (byte === Code.point && !isFraction); at++) {
      if (byte === Code.point) {
        isFraction = true
        continue
      }
      if (isFraction) power--
      if (byte === Code.zero) {
        zeros++
        continue
      }
      const word = (isZero ? 0 : zeros << 8) | byte
      low = stirLow(low, word)
      high = stirHigh(high, word)
      zeros = 0
      isZero = false
    }
    if (isNegative) at++
    if ((bytes[at] | 32) === 101) {
      const start = at + 1
      for (at += isDigit(bytes[start]) ? 1 : 2; isDigit(bytes[at]);) at++
      const exponent = bytes.toString('latin1', start, at)
      if (Math.abs(Number(exponent)) < WORD_POWER) power += Number(exponent)
      else
        for (const byte of isZero ? [] : Buffer.from(exponent)) [low, high] = [stirLow(low, byte), stirHigh(high, byte)]
    }
    const last = ((isZero ? 0 : power + zeros) * 2 + Number(isNegative)) | 0
    this.finish(stirLow(low, last), stirHigh(high, last))
    return at
  }

  private string(start: number, mayBeTime: boolean): number {
    const { bytes, view } = this
    const isDated = mayBeTime && bytes[start + 5] === Code.minus && bytes[start + 8] === Code.minus
    const timeEnd = isDated ? this.time(start + 1) : -1
    if (timeEnd > 0) return timeEnd
    let low: number = Seed.string
    let high: number = Seed.string
    let at = start + 1
    for (; ; at = (at + 4) | 0) {
      const word = view.getInt32(at, true)
      // the top bit of the first byte that is a quote, a backslash or a control character
      const marks =
        (((word ^ 0x22222222) - 0x01010101) | ((word ^ 0x5c5c5c5c) - 0x01010101) | (word - 0x20202020)) &
        ~word &
        0x80808080
      if (marks !== 0) {
        const bits = 24 - Math.clz32(marks & ((0 - marks) | 0))
        at += bits >> 3
        if (bytes[at] !== Code.quote) return this.escaped(start, mayBeTime)
        const rest = word & ((1 << bits) - 1)
        this.finish(stirLow(low, rest) ^ (at - start), stirHigh(high, rest))
        return at + 1
      }
      low = stirLow(low, word)
      high = stirHigh(high, word)
    }
  }

  /** Digests a string with escapes in its `JSON.stringify` form, so that the choice of escapes does not count. */
  private escaped(start: number, mayBeTime: boolean): number {
    const { bytes } = this
    let end = start + 1
    for (; bytes[end] !== Code.quote; end += bytes[end] === Code.backslash ? 2 : 1)
      if (!(bytes[end] >= 32)) throw new MalformedError()
    let text: string
    try {
      text = JSON.stringify(JSON.parse(bytes.toString('utf8', start, ++end)))
    } catch {
      throw new MalformedError()
    }
    const { view } = this
    const plain = this.useText(text)
    // `string` stops at backslashes and quotes, so they are replaced by two bytes that UTF-8 never has
    for (let at = 1, last = plain.length - 17; at < last; at++) {
      if (plain[at] === Code.backslash) plain[at] = 0xff
      else if (plain[at] === Code.quote) plain[at] = 0xfe
    }
    this.string(0, mayBeTime)
    this.bytes = bytes
    this.view = view
    return end
  }

  private digits(at: number, count: number): number {
    let value = 0
    for (const end = at + count; at < end; at++)
      value = isDigit(this.bytes[at]) ? value * 10 + this.bytes[at] - Code.zero : NaN
    return value
  }

  /** Digests an ISO time by its clock and its offset. Returns -1 if the string is anything else. */
  private time(start: number): number {
    const { bytes } = this
    const year = this.digits(start, 4)
    const month = this.digits(start + 5, 2)
    const day = this.digits(start + 8, 2)
    let at = start + 10
    let seconds = 0
    let nanos = 0
    let offset = 9999
    if ((bytes[at] === 84 || bytes[at] === 32) && bytes[at + 3] === Code.colon) {
      const hasSeconds = bytes[at + 6] === Code.colon
      seconds = this.digits(at + 1, 2) * 1e4 + this.digits(at + 4, 2) * 100 + (hasSeconds ? this.digits(at + 7, 2) : 0)
      at += hasSeconds ? 9 : 6
      if (hasSeconds && bytes[at] === Code.point && isDigit(bytes[at + 1]))
        for (let unit = 1e8; isDigit(bytes[++at]); unit /= 10)
          nanos += unit >= 1 || bytes[at] === Code.zero ? (bytes[at] - Code.zero) * unit : NaN
      if (bytes[at] === 90) {
        offset = 0
        at++
      } else if (bytes[at] === Code.plus || bytes[at] === Code.minus) {
        const minutesAt = bytes[at + 3] === Code.colon ? at + 4 : isDigit(bytes[at + 3]) ? at + 3 : 0
        offset = (this.digits(at + 1, 2) * 100 + (minutesAt && this.digits(minutesAt, 2))) * (Code.comma - bytes[at])
        at = minutesAt ? minutesAt + 2 : at + 3
      }
    } else if (!this.lenience.offsets) return -1
    let date = year * 1e4 + month * 100 + day
    if (bytes[at] !== Code.quote || Number.isNaN(date + seconds + nanos + offset)) return -1
    if (this.lenience.offsets && offset !== 9999) {
      const minutes =
        Math.floor(seconds / 1e4) * 60 +
        (Math.floor(seconds / 100) % 100) -
        Math.trunc(offset / 100) * 60 -
        (offset % 100)
      date = Math.floor(new Date(0).setUTCFullYear(year, month - 1, day) / 6e4 + minutes) | 0
      ;[seconds, offset] = [seconds % 100, 0]
    }
    this.finish(
      stirLow(stirLow(stirLow(stirLow(Seed.time, date), seconds), nanos), offset),
      stirHigh(stirHigh(stirHigh(stirHigh(Seed.time, date), seconds), nanos), offset),
    )
    return at + 1
  }

  private array(at: number, depth: number): number {
    const { bytes } = this
    let low: number = Seed.array
    let high: number = Seed.array
    for (at = this.space(at + 1); bytes[at] !== Code.closeArray;) {
      at = this.next(this.any(at, depth + 1), Code.closeArray)
      low = stirLow(low, this.low)
      high = stirHigh(high, this.high)
    }
    this.finish(low, high)
    return at + 1
  }

  private object(at: number, depth: number): number {
    const { bytes, keySeen } = this
    const first = this.top
    const number = ++this.objects | 0
    let index: Map<string, number> | undefined
    for (at = this.space(at + 1); bytes[at] !== Code.closeObject;) {
      if (bytes[at] !== Code.quote) throw new MalformedError()
      const keyStart = at
      at = this.string(at, false)
      const { low: keyLow, high: keyHigh } = this
      if (bytes[at] !== Code.colon && bytes[(at = this.space(at))] !== Code.colon) throw new MalformedError()
      const start = bytes[at + 1] > 32 ? at + 1 : this.space(at + 1)
      if (depth === 0) this.outerKey = keyStart
      const end = bytes[start] === Code.quote ? this.string(start, true) : this.any(start, depth + 1)
      // `keySeen` has, by hash, the last object that had such a key. If that is this object or one inside it, the key
      // may be a repeat, and this object's members are searched for it. Otherwise it is new.
      let entry = ((keySeen[keyLow & (KEY_BUCKETS - 1)] - number) | 0) >= 0 ? first : this.top
      keySeen[keyLow & (KEY_BUCKETS - 1)] = number
      if (this.top - first >= MANY_MEMBERS * MemberField.size) {
        const key = `${keyLow} ${keyHigh}`
        index ??= this.indexOf(first)
        index.set(key, (entry = index.get(key) ?? this.top))
      }
      while (
        entry < this.top &&
        (this.members[entry] !== keyLow || this.members[entry + MemberField.keyHigh] !== keyHigh)
      )
        entry += MemberField.size
      if (entry < this.top) this.repeat(entry, depth)
      else if ((this.top += MemberField.size) > this.members.length) this.grow()
      const { members } = this
      members[entry] = keyLow
      members[entry + MemberField.keyHigh] = keyHigh
      members[entry + MemberField.low] = this.low
      members[entry + MemberField.high] = this.high
      members[entry + MemberField.keyStart] = keyStart
      members[entry + MemberField.start] = start
      members[entry + MemberField.end] = end
      at = bytes[end] === Code.comma && bytes[end + 1] === Code.quote ? end + 1 : this.next(end, Code.closeObject)
    }
    let low: number = Seed.object
    let high: number = Seed.object
    for (let entry = first, { members } = this; entry < this.top; entry += MemberField.size) {
      if (this.lenience.nulls && bytes[members[entry + MemberField.start]] === 110) continue
      this.member(
        members[entry],
        members[entry + MemberField.keyHigh],
        members[entry + MemberField.low],
        members[entry + MemberField.high],
      )
      low = (low + this.low) | 0
      high = (high + this.high) | 0
    }
    this.finish(low, high)
    if (depth === 0) this.count = this.top / MemberField.size
    this.top = first
    return at + 1
  }

  /**
   * Notes that a member's key has come again. Where keys become columns only the last value is stored. Deeper objects are
   * stored as text, so there the earlier value counts too.
   */
  private repeat(entry: number, depth: number): void {
    const [low, high] = [this.members[entry + MemberField.low], this.members[entry + MemberField.high]]
    if (low === this.low && high === this.high) return
    if (depth === 0) this.repeatsKey = true
    else if (depth === 1 && this.isInPayload) this.repeatsPayloadKey = true
    else if (!this.lenience.innerRepeats) {
      this.repeatsInnerKey = true
      this.member(low, high, this.low, this.high)
    }
  }

  /** Where each member from `first` on lies, by the digest of its key. */
  private indexOf(first: number): Map<string, number> {
    const index = new Map<string, number>()
    for (let entry = first; entry < this.top; entry += MemberField.size)
      index.set(`${this.members[entry]} ${this.members[entry + MemberField.keyHigh]}`, entry)
    return index
  }

  /** Skips the white space and the comma after a value in an array or object. */
  private next(at: number, closer: number): number {
    const { bytes } = this
    if (bytes[(at = this.space(at))] === closer) return at
    if (bytes[at] !== Code.comma || bytes[(at = this.space(at + 1))] === closer) throw new MalformedError()
    return at
  }

  private deep(at: number): number {
    const { bytes } = this
    let low: number = Seed.deep
    let high: number = Seed.deep
    for (let depth = 0, start = at; depth > 0 || at === start;) {
      const byte = bytes[at]
      if (!(byte >= 9) || byte === 10) throw new MalformedError()
      if ((byte | 32) === Code.openObject) depth++
      else if ((byte | 32) === Code.closeObject) depth--
      at = this.space(byte === Code.quote ? this.string(at, false) : at + 1)
      low = stirLow(low, byte === Code.quote ? this.low : byte)
      high = stirHigh(high, byte === Code.quote ? this.high : byte)
    }
    this.finish(low, high)
    return at
  }

  private grow(): void {
    const larger = new Int32Array(this.members.length * 2)
    larger.set(this.members)
    this.members = larger
  }
}

/**
 * The layout of one member in `Digester.members`: the digests of its key and its value, and where those lie in the
 * text.
 */
export const enum MemberField {
  keyLow,
  keyHigh,
  low,
  high,
  keyStart,
  start,
  end,
  size,
}
