// Detects from the start of a text how its records are laid out.
import { ByteSink } from '../../../common/byte-sink.js'
import { readMembers } from '../members.js'
import { Byte, JsonSyntax, JsonSyntaxError } from '../scan/json-syntax.js'
import { MAX_LINE_BYTES } from '../scan/line-parser.js'
import type { Dialect } from './dialects.js'
import { HEAD_BYTES } from './file.js'
import { bufferOf, joined, readStart, type Text } from './text.js'

/** The member that has this share of an object's bytes is taken to hold its records. */
const MAIN_SHARE = 0.6
const DEEPEST_PATH = 8

function syntaxOf(text: Uint8Array): JsonSyntax {
  const sink = new ByteSink()
  sink.append(text)
  sink.byte(Byte.newline)
  return new JsonSyntax(sink)
}

/** Where a value ends, or undefined if it is broken or cut off. */
function endOf(json: JsonSyntax, at: number): number | undefined {
  try {
    return json.value(at)
  } catch (error) {
    if (error instanceof JsonSyntaxError) return undefined
    throw error
  }
}

/** Whether a text is a value, or the start of one. */
function startsValue(text: Uint8Array): boolean {
  try {
    return syntaxOf(text).value(0) > 0
  } catch (error) {
    if (error instanceof JsonSyntaxError) return error.position >= text.length
    throw error
  }
}

/** The position of the first byte that is neither white space nor part of a byte order mark. */
export function firstByteAt(text: Uint8Array, at: number = 0): number {
  if (text[at] === 0xef && text[at + 1] === 0xbb && text[at + 2] === 0xbf) at += 3
  while (
    text[at] === Byte.space ||
    text[at] === Byte.tab ||
    text[at] === Byte.newline ||
    text[at] === Byte.return ||
    text[at] === Byte.separator
  )
    at++
  return at
}

/** The line that starts at a position, if the text has its end. */
function lineAt(text: Buffer, at: number, isWhole: boolean): Buffer | undefined {
  const [newline, other] = [text.indexOf(Byte.newline, at), text.indexOf(Byte.return, at)]
  const end = newline < 0 || (other >= 0 && other < newline) ? other : newline
  return end >= 0 || isWhole ? text.subarray(at, end < 0 ? undefined : end) : undefined
}

/**
 * Whether a text is JSON Lines, and not one array, pretty-printed, or all on one long line. A text whose first line is
 * malformed can still be JSON Lines. With `unpacksArrays`, one that starts with an array is not, however many follow.
 */
function isLines(head: Buffer, isWhole: boolean, unpacksArrays: boolean): boolean {
  const start = firstByteAt(head)
  const first = lineAt(head, start, isWhole)
  if (!first || first.length > MAX_LINE_BYTES || (unpacksArrays && first[0] === Byte.openArray)) return false
  const next = firstByteAt(head, start + first.length)
  const end = endOf(syntaxOf(first), 0)
  // records that run together on a long line are streamed, since other such lines may pass the limit
  if (first.length > HEAD_BYTES && end !== undefined && firstByteAt(first, end) < first.length) return false
  // several arrays, each on a line, are several records
  if (first[0] === Byte.openArray) return next < head.length && end !== undefined && head[next] !== Byte.comma
  if (first[0] !== Byte.openObject || end !== undefined || next >= head.length) return true
  const second = lineAt(head, next, isWhole)
  if (second?.[0] !== Byte.openObject || endOf(syntaxOf(second), 0) === undefined) return false
  // the second line is a record, unless it can be a part of the first
  const third = firstByteAt(head, next + second.length)
  return !startsValue(Buffer.concat([first, second, head.subarray(third, third + 1)]))
}

/** A text, and whether it is JSON Lines. The first line can be as long as any record, so this may read ahead. */
export async function detectLines(text: Text, unpacksArrays: boolean): Promise<Text & { isLines: boolean }> {
  const { head, isWhole } = text
  if (isWhole || unpacksArrays) return { ...text, isLines: isLines(head, isWhole, unpacksArrays) }
  const ahead: Uint8Array[] = []
  let [bytes, hasLineEnd, hasSecondLine] = [0, false, false]
  const take = (chunk: Uint8Array): boolean => {
    let at = ahead.push(chunk) === 1 ? firstByteAt(chunk) : 0
    const line = hasLineEnd ? undefined : lineAt(bufferOf(chunk), at, false)
    if (line) [hasLineEnd, at] = [true, at + line.length]
    hasSecondLine = hasLineEnd && firstByteAt(chunk, at) < chunk.length
    return hasSecondLine || (bytes += chunk.length) > MAX_LINE_BYTES + head.length
  }
  const { chunks } = await readStart(text.chunks, take, () => ahead)
  return { ...text, chunks, isLines: hasSecondLine && isLines(joined(ahead), false, false) }
}

/** Whether a text is blank, or has only whole records and ends with a bracket, so that no more can belong to its last. */
export function isComplete(text: Uint8Array): boolean {
  const json = syntaxOf(text)
  for (let at: number | undefined = firstByteAt(text); at < text.length; at = firstByteAt(text, at)) {
    at = endOf(json, at)
    if (at === undefined || (text[at - 1] | 0x20) !== Byte.closeObject) return false
  }
  return true
}

/** The members of an object with their sizes. The last may be cut off. */
function membersOf(json: JsonSyntax, at: number): { key: string; start: number; bytes: number }[] {
  const members: ReturnType<typeof membersOf> = []
  try {
    readMembers(json, at, (keyStart, keyEnd, start) => {
      const end = endOf(json, start) ?? json.source.length - 1
      members.push({ key: json.text(keyStart, keyEnd), start, bytes: end - start })
      return end
    })
  } catch (error) {
    if (!(error instanceof JsonSyntaxError)) throw error
  }
  return members
}

/** The path to the objects that make up most of the object at a position. */
function mainPath(json: JsonSyntax, at: number, depth: number): string | undefined {
  const members = depth < DEEPEST_PATH ? membersOf(json, at) : []
  const source = members.find(({ key, start }) => key === '_source' && json.bytes[start] === Byte.openObject)
  if (source) return source.key
  const total = members.reduce((sum, { key, bytes }) => sum + key.length + bytes, 0)
  const main = members.find(({ key, bytes }) => bytes > total * MAIN_SHARE && !/[.[\]]/.test(key))
  if (!main) return undefined
  const element = json.space(main.start + 1)
  const isList = json.bytes[main.start] === Byte.openArray && json.bytes[element] === Byte.openObject
  // a list's objects are the records, unless each is little more than a wrapper
  const isWrapper =
    !isList || membersOf(json, element).length <= 3 || membersOf(json, element).some(({ key }) => key === '_source')
  const inner = isWrapper ? mainPath(json, isList ? element : main.start, depth + 1) : undefined
  return inner ? `${main.key}${isList ? '[]' : ''}.${inner}` : isList ? main.key : undefined
}

/** The likely value for `--records`, given the start of a record on one line. `isAlone` says that its file has no other. */
export function likelyRecords(record: Uint8Array, isAlone: boolean): string | undefined {
  const json = syntaxOf(record)
  const keys = membersOf(json, 0).map(({ key }) => key)
  const isDocument = keys.length === 1 || keys.includes('_source') || (isAlone && !keys.includes('eventId'))
  return isDocument ? mainPath(json, 0, 0) : undefined
}

export function likelyDialect(sample: string): Dialect | undefined {
  if (/\{\s*"\$(oid|date|number(Long|Int|Double|Decimal))"\s*:/.test(sample)) return 'mongo'
  return /:\s*\{\s*"[SN]"\s*:\s*"(\\.|[^"\\])*"\s*}/.test(sample) ? 'dynamodb' : undefined
}
