import { randomUUID } from 'node:crypto'
import { types } from 'node:util'

import type { ByteSink } from '../../common/byte-sink.js'
import { EventError, messageOf, quoted, shortened } from '../../common/errors.js'
import { addPlainJson, isPlainNumber } from './plain-json.js'
import { Byte } from './scan/json-syntax.js'
import { MAX_LINE_BYTES } from './scan/line-parser.js'

/** Marks a number that `JSON.stringify` cannot write. It passes through as a string, whose quotes are then removed. */
const NUMBER_MARK = randomUUID()
const MARKED_NUMBER = new RegExp(`"${NUMBER_MARK}([-\\w]+)"`, 'g')
/** Whether the last call of `lossIn` met NaN, an infinity or -0. */
let hasSpecialNumber = false

/** A value that `JSON.stringify` drops or changes, and the keys that lead to it. */
interface Loss {
  what: string
  path: string[]
}

interface Convertible {
  toJSON?(key: string): unknown
}

const lost = (what: string): Loss => ({ what, path: [] })

/** Whether JSON keeps a value as it is. Most values are such, and testing them first saves a call of `lossIn`. */
const isScalar = (value: unknown): boolean =>
  typeof value === 'string' ||
  (typeof value === 'number' ? isPlainNumber(value) : typeof value === 'boolean' || value === null)

function under(key: string, loss: Loss): Loss {
  loss.path.unshift(key)
  return loss
}

function lossInArray(items: unknown[]): Loss | undefined {
  for (let index = 0; index < items.length; index++) {
    const item = items[index]
    if (isScalar(item)) continue
    const loss = item === undefined ? lost('undefined') : lossIn(item, index)
    if (loss) return under(String(index), loss)
  }
  return undefined
}

/** Finds a loss in an instance of a class. JSON writes a built-in object such as a Map as `{}`, without its content. */
function lossInInstance(value: object): Loss | undefined {
  if (types.isBoxedPrimitive(value)) return lossIn(value.valueOf(), '')
  if (value instanceof Error || types.isNativeError(value)) return lost('an Error')
  const tag = Object.prototype.toString.call(value).slice(8, -1)
  const keys = Object.keys(value)
  const isOpaque = tag !== 'Object' && keys.length === 0 && !types.isTypedArray(value)
  if (isOpaque || types.isMap(value) || types.isSet(value) || types.isRegExp(value))
    return lost(`${/^[AEIO]/.test(tag) ? 'an' : 'a'} ${tag}`)
  for (const key of keys) {
    const loss = lossIn((value as Record<string, unknown>)[key], key)
    if (loss) return under(key, loss)
  }
  return undefined
}

/**
 * Finds the first value that JSON would lose. Like `JSON.stringify`, it calls a value's `toJSON` once and walks the
 * result.
 */
function lossIn(value: unknown, key: string | number, isConverted: boolean = false): Loss | undefined {
  if (typeof value === 'number') return void (hasSpecialNumber ||= !isPlainNumber(value))
  if (typeof value === 'function' || typeof value === 'symbol') return lost(`a ${typeof value}`)
  if (typeof value !== 'object' || value === null) return undefined
  const { toJSON } = value as Convertible
  if (typeof toJSON === 'function' && !isConverted) {
    if (value instanceof Date) return Number.isNaN(value.getTime()) ? lost('an invalid Date') : undefined
    if (value instanceof Buffer) return undefined
    const converted = toJSON.call(value, String(key))
    // an invalid date of a date library gives null from `toJSON` and NaN from `valueOf`, as a Date does
    return converted === null && Number.isNaN(value.valueOf?.())
      ? lost('an invalid date')
      : lossIn(converted, key, true)
  }
  if (Array.isArray(value)) return lossInArray(value)
  if (value.constructor !== Object) return lossInInstance(value)
  for (const name in value) {
    const member = (value as Record<string, unknown>)[name]
    if (isScalar(member)) continue
    const loss = lossIn(member, name)
    // the result of a `toJSON` may be a copy that still has that method, which is no lost data
    if (loss && Object.hasOwn(value, name) && member !== toJSON) return under(name, loss)
  }
  return undefined
}

function refusal(event: unknown, { what, path }: Loss): EventError {
  const hasEnvelope = ['eventId', 'timeBucket', 'payload'].every(key => key in Object(event))
  const isInPayload = hasEnvelope && path[0] === 'payload' && path.length > 1
  const keys = isInPayload ? path.slice(1) : path
  const holder =
    keys.length === 0 ? 'The event' : `${hasEnvelope && !isInPayload ? 'Field' : 'Column'} ${quoted(keys[0])}`
  const place = keys.length > 1 ? ` at ${quoted(keys.join('.'))}` : ''
  return new EventError(
    `${holder} holds ${what}${place}, which JSON cannot keep. Pass a string, a number, an array, a plain object or null.`,
  )
}

/**
 * Writes a bigint with its digits, -0 with its sign, and NaN and the infinities as Python does. It is slow, so it runs only if one is
 * met.
 */
function stringifyNumbers(value: unknown): string {
  const marked = JSON.stringify(value, (_, member) => {
    const number: unknown = member instanceof Number ? member.valueOf() : member
    const isSpecial = typeof number === 'bigint' || (typeof number === 'number' && !isPlainNumber(number))
    return isSpecial ? NUMBER_MARK + (Object.is(number, -0) ? '-0' : number) : member
  })
  return marked.replace(MARKED_NUMBER, '$1')
}

function stringify(value: unknown): string | undefined {
  try {
    return JSON.stringify(value)
  } catch {
    return stringifyNumbers(value)
  }
}

function stringifyEvent(event: unknown): string {
  let line: string | undefined
  let loss: Loss | undefined
  try {
    line = stringify(event)
    hasSpecialNumber = false
    loss = lossIn(event, '')
    if (hasSpecialNumber) line = stringifyNumbers(event)
  } catch (error) {
    const reason = shortened(messageOf(error).replace(/\s+/g, ' '), 300)
    throw new EventError(`An event cannot be written as JSON (${reason}). Pass plain data.`)
  }
  if (line === undefined) throw new EventError(`An event cannot be ${typeof event}. Pass an object.`)
  if (loss) throw refusal(event, loss)
  return line
}

/** Appends an event if it is plain data, and says whether it did. */
function tryPlain(event: unknown, sink: ByteSink): boolean {
  try {
    return addPlainJson(sink, event)
  } catch {
    // a getter has thrown, and `stringifyEvent` will meet it too and explain the failure
    return false
  }
}

/**
 * Puts an event in an empty sink, as a line of JSON. A bigint keeps its digits, NaN stays NaN, and a value that JSON
 * would lose is an error.
 */
export function writeEvent(event: unknown, sink: ByteSink): void {
  if (!tryPlain(event, sink)) {
    sink.length = 0
    sink.text(stringifyEvent(event))
  }
  if (sink.length > MAX_LINE_BYTES) throw new EventError('An event is larger than the limit of 64 MiB. Split it.')
  sink.byte(Byte.newline)
}
