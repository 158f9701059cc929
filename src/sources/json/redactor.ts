import { createSecretKey, type KeyObject } from 'node:crypto'

import { ByteSink } from '../../common/byte-sink.js'
import { ExportError } from '../../common/errors.js'
import { isPattern } from '../../schema/name-patterns.js'
import { hashOf } from '../../schema/redactions.js'
import { RedactionReport } from './redaction-report.js'
import { RuleNode, type Rules } from './rule-tree.js'
import { Byte, JsonSyntax } from './scan/json-syntax.js'
import { Field } from './scan/line-members.js'
import { LineError, type LineFault, LineParser } from './scan/line-parser.js'

/** The redaction rules and the key for hashing, as plain data that can be sent to a worker. */
export interface RedactionPlan extends Rules {
  secret?: string
}

/** Objects are read by recursion, which must end before the stack does. */
const MOST_LEVELS = 1000
const TOO_DEEP = `has objects over ${MOST_LEVELS} levels deep, where a rule with * cannot be applied. Name the keys in full`

class TooDeep extends ExportError {
  constructor() {
    super(`A value ${TOO_DEEP}.`)
  }
}

/** Copies JSON without the values that are dropped, and with hashes in place of those that are hashed. */
export class Redactor {
  readonly report: RedactionReport = new RedactionReport()
  readonly payload: RuleNode
  private readonly event: RuleNode
  private readonly nearEvent: RuleNode
  private readonly key?: KeyObject
  private readonly hasOnlyPatterns: boolean
  private json!: JsonSyntax
  private out!: ByteSink
  /** How far the text has been copied. */
  private copied: number = 0
  private level: number = 0

  constructor(plan: RedactionPlan) {
    const { drop, hash, secret } = plan
    this.key = secret === undefined ? undefined : createSecretKey(Buffer.from(secret))
    this.hasOnlyPatterns = [...drop, ...hash].every(isPattern)
    this.payload = RuleNode.root(plan)
    this.event = this.payload.envelope()
    this.nearEvent = this.payload.nearEnvelope()
  }

  /**
   * Redacts a block of records, each staying on its line. A malformed record gives a fault and no text. With `areBare`,
   * the paths apply to whole records, even to those that look like events.
   */
  redactLines(block: ByteSink, areBare: boolean = false): { text: ByteSink; fault?: LineFault } {
    const parser = new LineParser(block, false)
    const text = new ByteSink(Buffer.allocUnsafeSlow(block.length * 2 + 64).buffer)
    this.begin(parser.json, text)
    try {
      while (parser.nextLine()) this.value(areBare ? this.payload : this.rootOf(parser), parser.start)
    } catch (error) {
      text.length = 0
      if (error instanceof LineError) return { text, fault: error.fault }
      if (!(error instanceof TooDeep)) throw error
      return { text, fault: { line: parser.line, problem: TOO_DEEP } }
    }
    this.copyTo(block.length)
    return { text }
  }

  /** Redacts one value, which may span lines, into a sink. */
  redactValue(value: Uint8Array, out: ByteSink, node: RuleNode = this.payload): void {
    const text = new ByteSink(new ArrayBuffer(value.length + 32))
    text.append(value.map(byte => (byte === Byte.newline || byte === Byte.return ? Byte.space : byte)))
    text.byte(Byte.newline)
    this.begin(new JsonSyntax(text), out)
    this.member(node, this.json.space(0))
    // a pattern covers every column of JSON, and most of those have nothing to redact
    if (this.copied === 0 && this.hasOnlyPatterns) out.append(value)
    else this.copyTo(value.length)
  }

  /** The same for a text. `node` is that of a payload's key, or `envelope`. */
  redactText(text: string, node: RuleNode | 'envelope' = this.payload): string {
    const out = new ByteSink()
    this.redactValue(Buffer.from(text), out, node === 'envelope' ? this.event : node)
    return Buffer.from(out.contents()).toString()
  }

  private rootOf(parser: LineParser): RuleNode {
    const { top } = parser
    if (parser.isEvent()) return this.event
    const isNear = top.get(Field.payload) && (top.get(Field.eventId) ?? top.get(Field.timeBucket))
    return isNear ? this.nearEvent : this.payload
  }

  private begin(json: JsonSyntax, out: ByteSink): void {
    this.json = json
    this.out = out
    this.copied = this.level = 0
  }

  private copyTo(end: number): void {
    this.out.copyText(this.json.source, this.copied, end)
    this.copied = end
  }

  /** Redacts inside a value that some paths lead into, and returns its end. With `isHashed`, it hashes each element. */
  private value(node: RuleNode, at: number, isHashed: boolean = false): number {
    const { json } = this
    // nested arrays are tracked by a counter and not by recursion, so that no depth overflows the stack
    for (let depth = 0; ;) {
      const byte = json.bytes[at]
      if (byte === Byte.openArray) depth++
      else if (byte === Byte.closeArray) depth--
      if (byte === Byte.openArray || byte === Byte.closeArray || byte === Byte.comma) at++
      else at = isHashed ? this.hash(at) : byte === Byte.openObject ? this.object(node, at) : json.value(at)
      if (depth === 0) return at
      at = json.space(at)
    }
  }

  private object(parent: RuleNode, at: number): number {
    const { json } = this
    if (this.level === MOST_LEVELS && parent.remaining.length > 0) throw new TooDeep()
    if (this.level === MOST_LEVELS) return json.value(at)
    this.level++
    // where the last member that stays ends
    let keptEnd = -1
    for (at = json.space(at + 1); json.bytes[at] !== Byte.closeObject;) {
      const keyStart = at
      const keyEnd = json.string(at)
      const node = parent.below(json, keyStart, keyEnd)
      const end = this.member(node, json.expect(keyEnd, Byte.colon))
      at = json.space(end)
      if (json.bytes[at] === Byte.comma) at = json.space(at + 1)
      if (node.action !== 'drop') keptEnd = end
      else if (keptEnd < 0) this.skip(keyStart, at)
      else this.skip(keptEnd, (keptEnd = end))
    }
    this.level--
    return at + 1
  }

  /** Redacts the value at a node, and returns its end. The caller leaves out one that is dropped. */
  private member(node: RuleNode, at: number): number {
    const { json } = this
    const { action } = node
    const byte = json.bytes[at]
    const isContainer = (byte | 0x20) === Byte.openObject
    if (action || (node.isLookAlike && (isContainer || byte === Byte.quote))) this.report.note(node)
    if (action === 'hash') return this.hash(at)
    if (action === 'hash each') return this.value(node, at, true)
    return !action && isContainer && node.mattersInside ? this.value(node, at) : json.value(at)
  }

  private skip(start: number, end: number): void {
    this.copyTo(start)
    this.copied = end
  }

  /** A string is hashed by its content and anything else by its JSON text, so that 42 and "42" agree. Null stays. */
  private hash(at: number): number {
    const { json } = this
    const end = json.value(at)
    if (json.bytes[at] === Byte.n) return end
    this.skip(at, end)
    const text = json.text(at, end)
    const isContainer = (json.bytes[at] | 0x20) === Byte.openObject
    const compact = isContainer ? text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g, '$1') : text
    this.out.text(`"${hashOf(compact, this.key!)}"`)
    return end
  }
}
