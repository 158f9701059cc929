// Copies fields from around the records into each of them.
import { ByteSink } from '../../../common/byte-sink.js'
import { quoted, UsageError } from '../../../common/errors.js'
import { readMembers } from '../members.js'
import { Byte, JsonSyntax, JsonSyntaxError } from '../scan/json-syntax.js'
import { EACH, parseRecordsPath, type RecordsPath } from './records-path.js'

/** A field of `--carry`, in one of the objects on the path to the records. */
export interface Carried {
  /** As the user wrote it. */
  text: string
  /** Its key in each record. */
  name: string
  /** How many steps of the path to the records lead to that object, and the keys from there. */
  step: number
  keys: string[]
}

/** A path that does not start as that of the records may start in any object on the way, unless it starts with a point. */
export function parseCarried(text: string, records: RecordsPath | undefined): Carried[] {
  if (!records) throw new UsageError('--carry copies a field from outside --records, so it needs that option.')
  const [, name, point, written] = /^(?:([^=]+)=)?(\.?)(.*)$/s.exec(text)!
  const path = parseRecordsPath(written, '--carry')
  const shared = path.findIndex((step, index) => step !== records[index])
  const keys = path.slice(shared)
  if (shared < 0 || shared === records.length || records[shared] === EACH || keys.includes(EACH))
    throw new UsageError(`--carry takes one field of an object on the way to the records, not ${quoted(text)}.`)
  const steps = shared > 0 || point ? [shared] : [...records.keys()]
  return steps.map(step => ({ text, name: name ?? keys.at(-1)!, step, keys: keys as string[] }))
}

/** Where the value of each key of an object lies. It is undefined for any other value, and for a malformed one. */
function spansOf(json: JsonSyntax, at: number): Map<string, [number, number]> | undefined {
  const spans = new Map<string, [number, number]>()
  try {
    readMembers(json, at, (keyStart, keyEnd, start) => {
      const [key, end] = [json.text(keyStart, keyEnd), json.value(start)]
      spans.set(key, [start, end])
      return end
    })
    return spans
  } catch (error) {
    if (error instanceof JsonSyntaxError) return undefined
    throw error
  }
}

/** The part of a value that a field's further keys lead to, if it has one. */
export function partOf(value: ByteSink, { keys }: Carried): Buffer | undefined {
  let span: [number, number] | undefined = [0, value.length]
  value.bytes[value.length] = Byte.newline
  for (const key of keys.slice(1)) span &&= spansOf(new JsonSyntax(value), span[0])?.get(key)
  return span && value.bytes.subarray(...span)
}

/** Adds fields to the records of a block from a position on. It returns what is wrong with a record that cannot take them. */
export function addFields(block: ByteSink, from: number, fields: Map<Carried, Buffer>): string | undefined {
  const records = new ByteSink()
  records.append(block.bytes.subarray(from, block.length))
  const json = new JsonSyntax(records)
  const members = Buffer.concat(
    [...fields].flatMap(([{ name }, value]) => [Buffer.from(`,${JSON.stringify(name)}:`), value]),
  )
  block.length = from
  for (let at = 0, end; at < records.length; at = end) {
    end = records.bytes[at] === Byte.newline ? at + 1 : records.bytes.indexOf(Byte.separator, at) + 1
    if (records.bytes[at] !== Byte.newline && records.bytes[at] !== Byte.openObject)
      return 'has a record that is no object, so it cannot take a field. Leave out --carry'
    const spans = end > at + 1 ? spansOf(json, at) : undefined
    const taken = [...fields.keys()].find(({ name }) => spans?.has(name))
    if (taken)
      return `has a record with ${quoted(taken.name)} already. Give --carry a whole path or another name, as in ${quoted(`outer_${taken.name}=${taken.text}`)}`
    // a malformed record is left to the scanner
    block.copyText(records, at, spans ? end - 2 : end)
    if (!spans) continue
    block.append(members.subarray(spans.size > 0 ? 0 : 1))
    block.copyText(records, end - 2, end)
  }
  return undefined
}
