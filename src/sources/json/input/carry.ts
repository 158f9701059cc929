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
function partOf(value: ByteSink, { keys }: Carried): Buffer | undefined {
  let span: [number, number] | undefined = [0, value.length]
  value.bytes[value.length] = Byte.newline
  for (const key of keys.slice(1)) span &&= spansOf(new JsonSyntax(value), span[0])?.get(key)
  return span && value.bytes.subarray(...span)
}

/** Adds fields to the records of a block from a position on. It returns what is wrong with a record that cannot take them. */
function addFields(block: ByteSink, from: number, fields: Map<Carried, Buffer>): string | undefined {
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
    const taken = [...fields.keys()].find(
      ({ name }, index, all) => spans && (spans.has(name) || all.findIndex(each => each.name === name) < index),
    )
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

/** Keeps the fields of each object on the way to the records until it ends, since they may come after its records. */
export class Carrier {
  /** The fields that have been found, as the user wrote them. */
  readonly found: Set<string> = new Set()
  /** The open objects by their step, from the outermost: where their records start in the output, and their fields so far. */
  private readonly objects: Map<number, { from: number; fields: Map<Carried, Buffer> }> = new Map()

  /** `onLeft` is told the key of a field that no record has got. */
  constructor(
    private readonly carry: Carried[],
    private readonly onLeft: (key: string) => void,
  ) {}

  /** Where the records start in the output that may still get fields, if there are such. */
  get heldFrom(): number | undefined {
    return [...this.objects.values()][0]?.from
  }

  fieldsAt(step: number, key: string): Carried[] {
    return this.carry.filter(field => field.step === step && field.keys[0] === key)
  }

  open(step: number, out: ByteSink): void {
    if (this.carry.some(field => field.step === step)) this.objects.set(step, { from: out.length, fields: new Map() })
  }

  keep(step: number, key: string, value: ByteSink): void {
    for (const field of this.fieldsAt(step, key)) {
      const part = partOf(value, field)
      if (!part) continue
      this.objects.get(step)!.fields.set(field, part)
      this.found.add(field.text)
    }
  }

  /** Adds an object's fields to its records. It returns what is wrong with one that cannot take them. */
  close(step: number, out: ByteSink): string | undefined {
    const { from = 0, fields } = this.objects.get(step) ?? {}
    this.objects.delete(step)
    if (!fields?.size) return undefined
    if (!out.bytes.subarray(from, out.length).includes(Byte.separator))
      for (const { keys } of fields.keys()) this.onLeft(keys[0])
    return addFields(out, from, fields)
  }

  /** Notes that some bytes have been taken from the start of the output. */
  shift(bytes: number): void {
    for (const object of this.objects.values()) object.from -= bytes
  }
}
