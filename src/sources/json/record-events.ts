// Turns plain JSON records into events, with envelopes made from the fields that the user has named.
import { hash } from 'node:crypto'

import type { ByteSink } from '../../common/byte-sink.js'
import { quoted } from '../../common/errors.js'
import { HOUR_MS } from '../../common/units.js'
import { asUuid } from '../../common/uuid.js'
import { Kind } from '../../schema/kinds.js'
import { hashOf } from '../../schema/redactions.js'
import { bucketAt } from './event-time.js'
import { readMembers } from './members.js'
import { PathTree } from './paths.js'
import { kindOfText } from './scan/iso-time.js'
import { Byte, type JsonSyntax } from './scan/json-syntax.js'
import { LineError, LineParser } from './scan/line-parser.js'
import { nonIsoTime } from './scan/non-iso-time.js'
import type { TimeRange } from './time-range.js'

/** The paths to a record's time, id and type. */
export interface RecordFields {
  time?: string
  id?: string
  type?: string
}

export interface RecordNeeds {
  range: TimeRange
  /** Whether each record must have a type, and whether one without an id field needs an id made from its text. */
  types: boolean
  ids: boolean
  /** The key under which such ids are made, if any. */
  idSecret?: string
  /** What follows the digest in such an id. It is asked for each record in turn, by its line among all blocks. */
  suffixAt?(line: number): string
}

/** Records without a time share one bucket. */
const NO_BUCKET = bucketAt(0)
const UNIX_TIME = /^(\d{10})(\d{3}|\d{6}|\d{9})?(?:\.(\d+))?$/
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:[.,](\d+))?(Z|[+-]\d\d(?::?\d\d)?)?)?$/
/** Past this year a double does not hold every microsecond. */
const LAST_MS = Date.UTC(2255, 0)

/** Where the value at the end of a path starts, or -1. */
function find(json: JsonSyntax, at: number, path: PathTree<true>): number {
  if (json.bytes[at] !== Byte.openObject) return -1
  let found = -1
  readMembers(json, at, (keyStart, keyEnd, start) => {
    const step = path.below(json, keyStart, keyEnd)
    if (step?.ends.length) found = start
    else if (step && found < 0) found = find(json, start, step)
    return json.value(start)
  })
  return found
}

/** Like `find`, for the parser's present record. It uses the top-level members that the parser has already found. */
function findInRecord({ json, table, top }: LineParser, { children }: PathTree<true>): number {
  for (let index = children.length - 1; index >= 0; index--) {
    const { key, tree } = children[index]
    const id = table.idOf(key)
    const start = id === undefined ? undefined : top.get(id)?.start
    const found = start === undefined ? -1 : tree.ends.length > 0 ? start : find(json, start, tree)
    if (found >= 0) return found
  }
  return -1
}

/** The Unix microseconds of a time, rounded down, or NaN. One without a zone counts as UTC. */
function microsOf(text: string): number {
  const fraction = (digits: string): number => Number(digits.slice(0, 6).padEnd(6, '0'))
  const unix = UNIX_TIME.exec(text)
  if (unix) return Number(unix[1]) * 1e6 + fraction((unix[2] ?? '') + (unix[3] ?? ''))
  const [, day, clock = '00:00', decimals = '', zone = 'Z'] = ISO_TIME.exec(text) ?? []
  const whole = day && `${day}T${clock}${zone.length === 3 ? `${zone}:00` : zone}`
  if (day) return kindOfText(whole) === Kind.zoned ? Date.parse(whole) * 1000 + fraction(decimals) : NaN
  const bytes = Buffer.from(text)
  const time = nonIsoTime(bytes, 0, bytes.length)
  return time && !(time.kind & Kind.eitherFirst) ? time.micros! : NaN
}

/** Wraps records in envelopes, each on the line that it had. It leaves out those outside the time range. */
export class RecordEvents {
  private readonly paths: Record<keyof RecordFields, PathTree<true>> = {
    time: new PathTree(),
    id: new PathTree(),
    type: new PathTree(),
  }
  private lines: number = 0
  private hour: { startMs: number; bucket: string; prefix: string } = { startMs: NaN, bucket: '', prefix: '' }

  constructor(
    private readonly fields: RecordFields,
    private readonly needs: RecordNeeds,
  ) {
    for (const field of ['time', 'id', 'type'] as const) this.paths[field].add(fields[field] ?? '', true)
  }

  /**
   * Wraps a block's records, and returns its number of lines. A `LineError` counts its line from the start of the
   * block. `forIds` has the same records in the form that their ids are made from, if that is another.
   */
  wrap(block: ByteSink, out: ByteSink, forIds?: ByteSink): number {
    const parser = new LineParser(block, false)
    const idParser = forIds && new LineParser(forIds, false)
    let lines = 0
    const writeLineEnds = (): void => {
      for (; lines < parser.lines; lines++) out.byte(Byte.newline)
    }
    while (parser.nextLine()) {
      idParser?.nextLine()
      const head = this.envelopeOf(parser, idParser ?? parser)
      if (!head) continue
      writeLineEnds()
      out.text(head)
      out.copyText(block, parser.start, parser.end)
      out.byte(Byte.closeObject)
      out.byte(Byte.separator)
    }
    writeLineEnds()
    this.lines += lines
    return lines
  }

  private envelopeOf(parser: LineParser, { json, start, end }: LineParser): string | undefined {
    const { fields, needs } = this
    const suffix = (fields.id === undefined && needs.suffixAt?.(this.lines + parser.line)) || ''
    const time = fields.time === undefined ? `"timeBucket":"${NO_BUCKET}"` : this.timeOf(parser, fields.time)
    if (!time) return undefined
    const id = fields.id === undefined ? undefined : this.textAt(parser, 'id', needs.ids)
    const digest = fields.id === undefined && needs.ids ? this.digestOf(json.bytes.subarray(start, end)) : undefined
    const eventId = digest ? `"${asUuid(digest)}${suffix}"` : JSON.stringify(id ?? null)
    const type = fields.type === undefined ? undefined : this.textAt(parser, 'type', needs.types)
    const eventType = type === undefined ? '' : `"eventType":${JSON.stringify(type)},`
    return `{"eventId":${eventId},${eventType}${time},"payload":`
  }

  private digestOf(text: Uint8Array): string {
    const { idSecret } = this.needs
    return idSecret === undefined ? hash('sha256', text) : hashOf(text, idSecret)
  }

  private timeOf(parser: LineParser, path: string): string | undefined {
    const text = this.textAt(parser, 'time', true)!
    const micros = microsOf(text)
    const ms = Math.floor(micros / 1000)
    if (!(Math.abs(ms) < LAST_MS)) {
      const problem = `has ${quoted(text.slice(0, 40))} at --time-field ${quoted(path)}, which is no time that can be read in only one way. Correct it, or name another field`
      throw new LineError({ line: parser.line, problem })
    }
    const { startMs, endMs } = this.needs.range
    if (ms < startMs || ms >= endMs) return undefined
    const hourMs = Math.floor(ms / HOUR_MS) * HOUR_MS
    if (hourMs !== this.hour.startMs)
      this.hour = { startMs: hourMs, bucket: bucketAt(hourMs), prefix: new Date(hourMs).toISOString().slice(0, 14) }
    const past = micros - hourMs * 1000
    const digits = (value: number, count: number): string => String(Math.floor(value)).padStart(count, '0')
    const clock = `${digits(past / 6e7, 2)}:${digits((past / 1e6) % 60, 2)}.${digits(past % 1e6, 6)}`
    return `"timeBucket":"${this.hour.bucket}","validTime":"${this.hour.prefix}${clock}Z"`
  }

  /** A field's string content, or the JSON text of another value. */
  private textAt(parser: LineParser, field: keyof RecordFields, isNeeded: boolean): string | undefined {
    const { json } = parser
    const at = findInRecord(parser, this.paths[field])
    const text = at < 0 || json.bytes[at] === Byte.n ? undefined : json.text(at, json.value(at))
    if (text || !isNeeded) return text
    const problem = `has nothing at --${field}-field ${quoted(this.fields[field]!)}. Check the path, or correct that record`
    throw new LineError({ line: parser.line, problem })
  }
}
