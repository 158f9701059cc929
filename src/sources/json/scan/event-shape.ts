// Most events differ from the one before only in their id, time and payload. So the text between those values is compared
// with that event's, which is far quicker than parsing it.
import { hasSameBytes } from '../../../common/hash.js'
import { heap } from '../../../parquet/heap.js'
import { Byte } from './json-syntax.js'
import { alwaysVaries, Field, type Member } from './line-members.js'
import type { LineParser } from './line-parser.js'

/** A field counts as varying once it has changed within this many lines of the last change. */
const STEADY_LINES = 32

/** The text before a value that varies, or after the last. */
interface Gap {
  start: number
  bytes: number
  /** The member whose value follows, and the gap after that. */
  member: Member | undefined
  next: Gap | undefined
}

const gapAt = (start: number): Gap => ({ start, bytes: 0, member: undefined, next: undefined })

export class EventShape {
  /** Set if other fields than the id, time and payload vary. */
  hasVaryingFields: boolean = false
  /** Where the payload starts that the last `read` has passed on, or -1. */
  payloadAt: number = -1
  private first: Gap = gapAt(0)
  private readonly varying: Set<Member> = new Set()
  private learntIn: number = -STEADY_LINES

  constructor(
    private readonly parser: LineParser,
    private readonly payloads: { readMembers(at: number): number },
  ) {}

  /** Takes the shape of the event that the parser has just read. */
  learn(): void {
    const { parser, varying } = this
    const { list, count, row } = parser.top
    const isUnsteady = parser.line - this.learntIn < STEADY_LINES
    this.learntIn = parser.line
    this.hasVaryingFields = false
    let gap = (this.first = gapAt(parser.start))
    for (let index = 0; index < count; index++) {
      const member = list[index]
      if (!alwaysVaries(member.key)) {
        if (isUnsteady && member.readIn === row) varying.add(member)
        if (!varying.has(member)) continue
        this.hasVaryingFields = true
      }
      gap.bytes = member.start - gap.start
      gap.member = member
      gap = gap.next = gapAt(member.end)
    }
    gap.bytes = parser.end - gap.start
  }

  /**
   * Reads an event of that shape and returns its end, or -1 for any other record. The parser's members then stand for
   * that event, though the steady ones still lie in the earlier line.
   */
  read(at: number): number {
    const { json } = this.parser
    const { bytes, view } = heap
    this.payloadAt = -1
    at |= 0
    for (let gap = this.first; hasSameBytes(view, gap.start, gap.bytes, at); gap = gap.next!) {
      const { member } = gap
      const start = (at + gap.bytes) | 0
      if (member === undefined) return start
      if (member.key === Field.payload) {
        if (bytes[start] !== Byte.openObject) break
        at = this.payloads.readMembers((this.payloadAt = start)) | 0
        continue
      }
      if (bytes[start] <= Byte.space) break
      at = (bytes[start] === Byte.quote ? json.plainString(start, view) : json.value(start)) | 0
      member.moveTo(start, at)
    }
    return -1
  }
}
