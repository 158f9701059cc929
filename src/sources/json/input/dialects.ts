// The exports of some databases wrap each value in an object that names its type. This takes those wrappers off.
import type { ByteSink } from '../../../common/byte-sink.js'
import { type DeclaredDigits, noteDigits } from '../../../schema/decimals.js'
import { Byte, JsonSyntax, JsonSyntaxError } from '../scan/json-syntax.js'

export const DIALECTS = ['mongo', 'dynamodb'] as const
export type Dialect = (typeof DIALECTS)[number]

/** Neither database allows deeper nesting, so anything deeper is copied unchanged. */
const DEEPEST = 200
const NUMBER = /^(?:\+|(-))?0*(\d*)(?:\.(\d*))?([eE][+-]?\d+)?$/

/** The number in a string as valid JSON with the same digits, or undefined if the string is no number. */
function numberIn(text: string): string | undefined {
  if (/^(NaN|-?Infinity)$/.test(text)) return text
  const [, sign = '', whole, fraction, exponent = ''] = (/^[+-]?\.?\d/.test(text) && NUMBER.exec(text)) || []
  return whole === undefined ? undefined : `${sign}${whole || '0'}${fraction ? `.${fraction}` : ''}${exponent}`
}

/** Copies one value and returns its end. */
type Copy = (at: number, depth: number, key?: string) => number

/** Copies the records of a block. A wrapper is replaced only if nothing of it is lost that way. */
class Unwrapper {
  /** How many wrappers of values it has taken off. */
  count: number = 0
  private readonly json: JsonSyntax

  constructor(
    private readonly source: ByteSink,
    private readonly out: ByteSink,
    private readonly digits?: Map<string, DeclaredDigits>,
  ) {
    this.json = new JsonSyntax(source)
  }

  readonly mongo: Copy = (at, depth, key) => {
    const wrapper = this.wrapperAt(at, name => name.startsWith('$'))
    const text = wrapper && this.mongoValue(wrapper.key, wrapper.start, wrapper.valueEnd)
    if (key !== undefined && this.digits) {
      const number =
        text ?? (this.json.bytes[at] < Byte.colon ? this.json.bytes.toString('latin1', at, this.json.value(at)) : '')
      if (/^[-\d]/.test(number)) noteDigits(this.digits, key, number, wrapper?.key === '$numberDecimal')
    }
    if (!text) return this.children(at, depth, this.mongo)
    this.count++
    this.out.text(text)
    return wrapper.end
  }

  /** Copies a DynamoDB item. DynamoDB's export to S3 wraps each one in `{"Item": ...}`, which is taken off too. */
  readonly dynamodb: Copy = at => {
    const item = this.wrapperAt(at, key => key === 'Item')
    const isItem = item && this.json.bytes[item.start] === Byte.openObject && !this.attributeAt(item.start)
    const end = isItem ? this.children(item.start, 0, this.attribute) : this.children(at, 0, this.member)
    return isItem ? item.end : end
  }

  /** Copies a member of a record. In an incremental export, some members are items themselves. */
  private readonly member: Copy = (at, depth, key) =>
    /^(Metadata|Keys|NewImage|OldImage)$/.test(key ?? '') && !this.attributeAt(at)
      ? this.children(at, depth, this.attribute)
      : this.attribute(at, depth)

  private readonly attribute: Copy = (at, depth) => {
    const wrapper = this.attributeAt(at)
    if (!wrapper) return this.plain(at)
    this.count++
    const { key, start, end } = wrapper
    if (key === 'NULL') this.out.text('null')
    else if (key === 'N') this.number(start)
    else
      this.children(start, depth, key === 'M' || key === 'L' ? this.attribute : key === 'NS' ? this.number : this.plain)
    return end
  }

  readonly plain = (at: number): number => {
    const end = this.json.value(at)
    this.out.copyText(this.source, at, end)
    return end
  }

  private readonly number = (at: number): number => {
    const end = this.json.value(at)
    const text = numberIn(this.json.text(at, end))
    if (text === undefined) return this.plain(at)
    this.out.text(text)
    return end
  }

  private attributeAt(at: number): ReturnType<Unwrapper['wrapperAt']> {
    const wrapper = this.wrapperAt(at, key => /^(S|N|B|BOOL|NULL|M|L|SS|NS|BS)$/.test(key))
    // Only an M wrapper holds an object. So {"S": {...}} is not a wrapper, but an item with one attribute named S.
    return wrapper && (this.json.bytes[wrapper.start] === Byte.openObject) === (wrapper.key === 'M')
      ? wrapper
      : undefined
  }

  private mongoValue(key: string, start: number, end: number): string | undefined {
    const { json } = this
    const isString = json.bytes[start] === Byte.quote
    if (isString && /^\$(oid|uuid|date|symbol)$/.test(key)) return json.bytes.toString('utf8', start, end)
    if (isString && /^\$number(Int|Long|Double|Decimal)$/.test(key)) return numberIn(json.text(start, end))
    if (key !== '$date') return undefined
    const long = this.wrapperAt(start, name => name === '$numberLong')
    const digits = long ? json.text(long.start, long.valueEnd) : json.text(start, end)
    const date = new Date(/^-?\d+$/.test(digits) ? Number(digits) : NaN)
    return Number.isNaN(date.getTime()) ? undefined : JSON.stringify(date)
  }

  /** The only member of the object at a position, if it has exactly one and `isWanted` accepts its key. */
  private wrapperAt(
    at: number,
    isWanted: (key: string) => boolean,
  ): { key: string; start: number; valueEnd: number; end: number } | undefined {
    const { json } = this
    const keyStart = json.bytes[at] === Byte.openObject ? json.space(at + 1) : at
    if (keyStart === at || json.bytes[keyStart] !== Byte.quote) return undefined
    const keyEnd = json.string(keyStart)
    const key = json.text(keyStart, keyEnd)
    if (!isWanted(key)) return undefined
    const start = json.expect(keyEnd, Byte.colon)
    const valueEnd = json.value(start)
    const last = json.space(valueEnd)
    return json.bytes[last] === Byte.closeObject ? { key, start, valueEnd, end: last + 1 } : undefined
  }

  /** Copies a value, with `copy` for each of its elements or members' values. */
  private children(at: number, depth: number, copy: Copy): number {
    const { json, out, source } = this
    const opener = json.bytes[at]
    if ((opener | 0x20) !== Byte.openObject || depth > DEEPEST) return this.plain(at)
    const closer = opener + 2
    out.byte(opener)
    at = json.space(at + 1)
    for (let isFirst = true; json.bytes[at] !== closer; isFirst = false) {
      if (!isFirst) {
        at = json.expect(at, Byte.comma)
        out.byte(Byte.comma)
      }
      let key: string | undefined
      if (opener === Byte.openObject) {
        if (json.bytes[at] !== Byte.quote) throw new JsonSyntaxError(at)
        const keyEnd = json.string(at)
        if (depth === 0) key = json.text(at, keyEnd)
        out.copyText(source, at, keyEnd)
        out.byte(Byte.colon)
        at = json.expect(keyEnd, Byte.colon)
      }
      at = json.space(copy(at, depth + 1, key))
    }
    out.byte(closer)
    return at + 1
  }
}

/**
 * Copies a block of records without their wrappers, and returns how many those were. From a malformed record on, the rest
 * is left as it is for the scanner to report. `digits` is told of the numbers that MongoDB has under each top-level key.
 */
export function unwrap(block: ByteSink, dialect: Dialect, out: ByteSink, digits?: Map<string, DeclaredDigits>): number {
  const unwrapper = new Unwrapper(block, out, digits)
  const { bytes, length } = block
  for (let at = 0; at < length;) {
    const [from, count] = [out.length, unwrapper.count]
    try {
      if (bytes[at] === Byte.openObject) at = unwrapper[dialect](at, 0)
      else if (bytes[at] === Byte.quote || bytes[at] === Byte.openArray) at = unwrapper.plain(at)
      else out.byte(bytes[at++])
    } catch (error) {
      if (!(error instanceof JsonSyntaxError)) throw error
      out.length = from
      out.append(bytes.subarray(at, length))
      return count
    }
  }
  return unwrapper.count
}
