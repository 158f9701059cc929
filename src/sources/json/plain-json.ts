// Writes plain data as JSON, straight into bytes. That takes half the time of `JSON.stringify` and the encoding of its result.
import type { ByteSink } from '../../common/byte-sink.js'
import { Byte } from './scan/json-syntax.js'

/** Deeper data is left to `JSON.stringify`, which detects cycles. */
const DEEPEST = 32
/** `JSON.stringify` is quicker for a longer string. */
const SHORT_LENGTH = 256

/** Whether a value is a number that `JSON.stringify` writes as it is. */
export const isPlainNumber = (value: unknown): boolean => Number.isFinite(value) && !Object.is(value, -0)

function addWord(sink: ByteSink, word: string): void {
  sink.reserve(word.length)
  const { bytes } = sink
  for (let index = 0; index < word.length; index++) bytes[sink.length++] = word.charCodeAt(index)
}

function addString(sink: ByteSink, text: string): void {
  const { length } = text
  if (length > SHORT_LENGTH) return sink.text(JSON.stringify(text))
  sink.reserve(length + 2)
  const { bytes } = sink
  let at = sink.length
  bytes[at++] = Byte.quote
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index)
    if (code < Byte.space || code > 0x7e || code === Byte.quote || code === Byte.backslash)
      return sink.text(JSON.stringify(text))
    bytes[at++] = code
  }
  bytes[at++] = Byte.quote
  sink.length = at
}

function addArray(sink: ByteSink, items: unknown[], depth: number): boolean {
  sink.byte(Byte.openArray)
  for (let index = 0; index < items.length; index++) {
    if (index > 0) sink.byte(Byte.comma)
    if (!addPlainJson(sink, items[index], depth)) return false
  }
  sink.byte(Byte.closeArray)
  return true
}

function addObject(sink: ByteSink, object: Record<string, unknown>, depth: number): boolean {
  let before = Byte.openObject
  for (const key in object) {
    const value = object[key]
    if (value === undefined || !Object.prototype.hasOwnProperty.call(object, key)) continue
    sink.byte(before)
    addString(sink, key)
    sink.byte(Byte.colon)
    if (!addPlainJson(sink, value, depth)) return false
    before = Byte.comma
  }
  if (before === Byte.openObject) sink.byte(before)
  sink.byte(Byte.closeObject)
  return true
}

/** Appends what `JSON.stringify` would give. It stops, and returns false, at anything but JSON's own values and a valid Date. */
export function addPlainJson(sink: ByteSink, value: unknown, depth: number = 0): boolean {
  if (typeof value === 'string') addString(sink, value)
  else if (typeof value === 'boolean' || value === null || isPlainNumber(value)) addWord(sink, String(value))
  else if (typeof value !== 'object' || depth === DEEPEST) return false
  else if (!('toJSON' in value)) {
    if (Array.isArray(value)) return addArray(sink, value, depth + 1)
    return value.constructor === Object && addObject(sink, value as Record<string, unknown>, depth + 1)
  } else if (value.toJSON === Date.prototype.toJSON && value instanceof Date && !Number.isNaN(value.getTime()))
    addString(sink, value.toISOString())
  else return false
  return true
}
