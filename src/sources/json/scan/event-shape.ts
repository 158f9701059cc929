// Most events differ from the one before only in their id, time and payload. So the text between those values is compared
// with that event's, which is far quicker than parsing it.
import { sharedHeap } from '../../../parquet/heap.js'
import { Byte } from './json-syntax.js'
import { alwaysVaries, Field, type Member } from './line-members.js'
import type { LineParser } from './line-parser.js'

const heap = sharedHeap

/** A field counts as varying once it has changed within this many lines of the last change. */
const STEADY_LINES = 32

export class EventShape {
  /** Set if other fields than the id, time and payload vary. */
  hasVaryingFields: boolean = false
  /** Where the payload starts that the last `read` has passed on, or -1. */
  payloadAt: number = -1
  /** The members whose values vary, and where the texts before, between and after them start and end. */
  private readonly slots: Member[] = []
  private readonly gaps: number[] = []
  private readonly varying: Set<Member> = new Set()
  private learntIn: number = -Infinity

  constructor(
    private readonly parser: LineParser,
    private readonly payloads: { readMembers(at: number): number },
  ) {}

  /** Takes the shape of the event that the parser has just read. */
  learn(): void {
    const { parser, slots, gaps, varying } = this
    const { list, count, row } = parser.top
    const isUnsteady = parser.line - this.learntIn < STEADY_LINES
    this.learntIn = parser.line
    this.hasVaryingFields = false
    slots.length = gaps.length = 0
    gaps.push(parser.start)
    for (let index = 0; index < count; index++) {
      const member = list[index]
      if (!alwaysVaries(member.key)) {
        if (isUnsteady && member.readIn === row) varying.add(member)
        if (!varying.has(member)) continue
        this.hasVaryingFields = true
      }
      slots.push(member)
      gaps.push(member.start, member.end)
    }
    gaps.push(parser.end)
  }

  /**
   * Reads an event of that shape and returns its end, or -1 for any other record. The parser's members then stand for
   * that event, though the steady ones still lie in the earlier line.
   */
  read(at: number): number {
    const { slots, gaps } = this
    const { json } = this.parser
    const { bytes, view } = heap
    this.payloadAt = -1
    for (let index = 0; json.repeats(gaps[2 * index], gaps[2 * index + 1], at, view); index++) {
      const start = at + gaps[2 * index + 1] - gaps[2 * index]
      if (index === slots.length) return start
      const member = slots[index]
      if (member.key === Field.payload) {
        if (bytes[start] !== Byte.openObject) break
        at = this.payloads.readMembers((this.payloadAt = start))
        continue
      }
      if (bytes[start] <= Byte.space) break
      at = bytes[start] === Byte.quote ? json.string(start, view) : json.value(start)
      member.moveTo(start, at)
    }
    return -1
  }
}
