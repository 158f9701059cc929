import type { ByteSink } from '../../../common/byte-sink.js'

/** A constant enum compiles to plain numbers, which the hot loops read faster than imported constants. */
export const enum Byte {
  tab = 0x09,
  newline = 0x0a,
  return = 0x0d,
  /** ASCII's record separator. `Framer` ends each record with it, since a line end would change the line numbers. */
  separator = 0x1e,
  space = 0x20,
  quote = 0x22,
  plus = 0x2b,
  comma = 0x2c,
  minus = 0x2d,
  point = 0x2e,
  zero = 0x30,
  nine = 0x39,
  colon = 0x3a,
  I = 0x49,
  N = 0x4e,
  T = 0x54,
  Z = 0x5a,
  openArray = 0x5b,
  backslash = 0x5c,
  closeArray = 0x5d,
  e = 0x65,
  n = 0x6e,
  u = 0x75,
  openObject = 0x7b,
  closeObject = 0x7d,
}

const TRUE = 0x65757274
const FALS = 0x736c6166
const NULL = 0x6c6c756e

const ESCAPES = new Uint8Array(256)
for (const pair of ['""', '\\\\', '//', 'b\b', 'f\f', 'n\n', 'r\r', 't\t'])
  ESCAPES[pair.charCodeAt(0)] = pair.charCodeAt(1)
/** The value of two hex digits, by their bytes as one word. */
const HEX_PAIRS = new Int16Array(1 << 16).fill(-1)
const HEX_DIGITS = [...'0123456789abcdefABCDEF']
for (const high of HEX_DIGITS)
  for (const low of HEX_DIGITS)
    HEX_PAIRS[high.charCodeAt(0) | (low.charCodeAt(0) << 8)] = Number.parseInt(high + low, 16)

export class JsonSyntaxError extends Error {
  constructor(readonly position: number) {
    super('invalid JSON')
  }
}

export function isDigit(byte: number): boolean {
  return byte >= Byte.zero && byte <= Byte.nine
}

export function isRecordEnd(byte: number): boolean {
  return byte === Byte.newline || byte === Byte.return || byte === Byte.separator
}

/** Marks the first quote, backslash or control character among four bytes, by the top bit of that byte. */
export const specials = (word: number): number =>
  (((word ^ 0x02020202) - 0x21212121) | ((word ^ 0x5c5c5c5c) - 0x01010101)) & ~word & 0x80808080

export const firstMarked = (marks: number): number => (31 - Math.clz32(marks & ((0 - marks) | 0))) >> 3

/** Where the next quote, backslash or control character stands. */
const nextSpecial = (view: DataView, at: number): number => {
  let marks
  while ((marks = specials(view.getInt32(at, true))) === 0) at = (at + 4) | 0
  return (at + firstMarked(marks)) | 0
}

/** The value of four hex digits, or a negative number if they are not hex. */
export const hexValue = (view: DataView, at: number): number => {
  const word = view.getInt32(at | 0, true)
  return (HEX_PAIRS[word & 0xffff] << 8) | HEX_PAIRS[word >>> 16]
}

/** The second half of a surrogate pair, if `first` starts one and an escape at the position ends it. Otherwise -1. */
function lowHalf({ bytes, view }: JsonSyntax, first: number, at: number): number {
  const code = first < 0xdc00 && bytes[at] === Byte.backslash && bytes[at + 1] === Byte.u ? hexValue(view, at + 2) : -1
  return code >> 10 === 0x37 ? code : -1
}

/** Makes checked JSON standard: half a surrogate pair becomes U+FFFD, and NaN and the infinities become null. */
export function sanitized(json: string): string {
  let isInString = false
  return json.replace(
    /\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)|\\.|(")|(NaN|-?Infinity)/g,
    (all, half, quote, number) => {
      if (quote) isInString = !isInString
      return half ? '\\ufffd' : number && !isInString ? 'null' : all
    },
  )
}

/**
 * Checks JSON as bytes, without building values. Each method takes a position and returns the one after what it read.
 * A line end is never white space here, and the text must end with one or with a separator, which stops every loop.
 * Some methods take `view` as an argument, since V8 compiles them better where the caller passes a constant.
 */
export class JsonSyntax {
  readonly bytes: Buffer
  readonly view: DataView
  /** Set when a string holds an escape, or a number is not finite. The caller clears it. */
  escaped: boolean = false
  /** How many things it has read that other readers of JSON refuse: half surrogate pairs, NaN and the infinities. */
  nonStandardCount: number = 0
  /** Where the bytes end that `copyEscape` has written. */
  copyEnd: number = 0
  private closers: Uint8Array = new Uint8Array(64)

  constructor(readonly source: ByteSink) {
    this.bytes = source.bytes
    this.view = source.view
  }

  space(at: number): number {
    const { bytes } = this
    while (bytes[at] === Byte.space || bytes[at] === Byte.tab) at++
    return at
  }

  /** Reads one given byte and the white space round it. */
  expect(at: number, byte: number): number {
    const { bytes } = this
    if (bytes[at] !== byte && bytes[(at = this.space(at))] !== byte) throw new JsonSyntaxError(at)
    return bytes[++at] > Byte.space ? at : this.space(at)
  }

  /** Reads a string, from its opening quote. */
  string(at: number): number {
    const { view } = this
    for (at++; view.getUint8((at = nextSpecial(view, at))) !== Byte.quote;) at = this.escape(at)
    return at + 1
  }

  /** The same, and quicker for a string without escapes. */
  plainString(at: number, view: DataView): number {
    const end = nextSpecial(view, (at + 1) | 0)
    return (view.getUint8(end) === Byte.quote ? end + 1 : this.string(at)) | 0
  }

  /** Reads any value. */
  value(at: number): number {
    const byte = this.bytes[at]
    if (byte === Byte.quote) return this.string(at)
    return byte === Byte.openObject || byte === Byte.openArray ? this.container(at, this.view) : this.word(at)
  }

  /** Reads `true` or `false`. It does not branch on which, since that cannot be predicted. */
  boolean(at: number, view: DataView): number {
    const isTrue = Number(view.getInt32(at, true) === TRUE)
    const isFalse = Number(view.getInt32(at, true) === FALS) & Number(view.getUint8((at + 4) | 0) === Byte.e)
    if ((isTrue | isFalse) === 0) throw new JsonSyntaxError(at)
    return (at + 4 + isFalse) | 0
  }

  /** The text of a checked value: a string's content, or the JSON of anything else. */
  text(start: number, end: number): string {
    if (this.bytes[start] !== Byte.quote) return this.bytes.toString('utf8', start, end)
    const content = this.bytes.toString('utf8', start + 1, end - 1)
    return content.includes('\\') ? (JSON.parse(`"${content}"`) as string) : content
  }

  /** Reads an escape, and writes what it stands for to the same memory, from `to` up to `copyEnd`. Half a surrogate pair becomes U+FFFD. */
  copyEscape(at: number, to: number): number {
    const { bytes } = this
    this.copyEnd = to
    if (bytes[at] !== Byte.backslash) throw new JsonSyntaxError(at)
    if (ESCAPES[bytes[at + 1]] !== 0) {
      bytes[this.copyEnd++] = ESCAPES[bytes[at + 1]]
      return at + 2
    }
    const end = this.unicodeEscape(at)
    let code = hexValue(this.view, at + 2)
    if (end - at > 6) code = 0x10000 + (((code & 0x3ff) << 10) | (hexValue(this.view, at + 8) & 0x3ff))
    else if (code >> 11 === 0x1b) code = 0xfffd
    const tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3
    bytes[this.copyEnd++] = tail === 0 ? code : (0xff80 >> tail) | (code >> (6 * tail))
    for (let shift = 6 * tail - 6; shift >= 0; shift -= 6) bytes[this.copyEnd++] = 0x80 | ((code >> shift) & 0x3f)
    return end
  }

  private escape(at: number): number {
    const { bytes } = this
    if (bytes[at] !== Byte.backslash) throw new JsonSyntaxError(at)
    this.escaped = true
    return ESCAPES[bytes[at + 1]] === 0 ? this.unicodeEscape(at) : at + 2
  }

  private unicodeEscape(at: number): number {
    const { bytes } = this
    const code = bytes[at + 1] === Byte.u ? hexValue(this.view, at + 2) : -1
    if (code < 0) throw new JsonSyntaxError(at + 1)
    if (code >> 11 !== 0x1b) return at + 6
    if (lowHalf(this, code, at + 6) >= 0) return at + 12
    this.nonStandardCount++
    return at + 6
  }

  /** Reads a number, `true`, `false` or `null`. */
  private word(at: number): number {
    const { bytes, view } = this
    if (bytes[at] > Byte.nine) {
      if (view.getInt32(at, true) === NULL) return at + 4
      if (bytes[at] > Byte.N) return this.boolean(at, view)
      return this.nonFinite(at, bytes[at] === Byte.N ? 'NaN' : 'Infinity')
    }
    if (bytes[at] === Byte.minus && bytes[++at] === Byte.I) return this.nonFinite(at, 'Infinity')
    at = bytes[at] === Byte.zero ? at + 1 : this.digits(at)
    if (bytes[at] === Byte.point) at = this.digits(at + 1)
    if ((bytes[at] | 0x20) === Byte.e)
      at = this.digits(bytes[at + 1] === Byte.plus || bytes[at + 1] === Byte.minus ? at + 2 : at + 1)
    return at
  }

  /** Reads NaN or Infinity. JSON has neither, but Python writes them. */
  private nonFinite(at: number, word: string): number {
    if (this.bytes.toString('latin1', at, at + word.length) !== word) throw new JsonSyntaxError(at)
    this.escaped = true
    this.nonStandardCount++
    return at + word.length
  }

  private digits(at: number): number {
    const { bytes } = this
    if (!isDigit(bytes[at])) throw new JsonSyntaxError(at)
    do at++
    while (isDigit(bytes[at]))
    return at
  }

  /** Reads an object or array of any depth, so without recursion. */
  container(at: number, view: DataView): number {
    let depth = 0
    let closer = 0
    let isKey = 0
    for (;;) {
      let byte = view.getUint8(at)
      if (byte === Byte.quote) {
        at = this.plainString(at, view)
        if (isKey-- > 0) {
          at = (view.getUint8(at) === Byte.colon ? at + 1 : this.expect(at, Byte.colon)) | 0
          continue
        }
      } else if (byte === Byte.space || byte === Byte.tab) {
        at = (at + 1) | 0
        continue
      } else if (isKey > 0) {
        throw new JsonSyntaxError(at)
      } else if ((byte | 0x20) !== Byte.openObject) {
        at = this.word(at) | 0
      } else {
        if (depth++ > 0) this.push(depth, closer)
        closer = byte + 2
        isKey = byte & 0x20 && 1
        if (view.getUint8((at = (at + 1) | 0)) <= Byte.space) at = this.space(at) | 0
        if (view.getUint8(at) !== closer) continue
      }
      while ((byte = view.getUint8(((at = (at + 1) | 0) - 1) | 0)) !== Byte.comma) {
        if (byte === closer) {
          if (--depth === 0) return at
          closer = this.closers[depth + 1]
        } else if (byte !== Byte.space && byte !== Byte.tab) {
          throw new JsonSyntaxError(at - 1)
        }
      }
      isKey = closer & 0x20 && 1
    }
  }

  private push(depth: number, closer: number): void {
    if (depth === this.closers.length) this.closers = Buffer.concat([this.closers, this.closers])
    this.closers[depth] = closer
  }
}
