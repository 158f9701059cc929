import { createSecretKey, type KeyObject } from 'node:crypto'

import { ByteSink } from '../../common/byte-sink.js'
import { hashOf, type Redactions } from '../../schema/redactions.js'
import { PathTree } from './paths.js'
import { Byte, JsonSyntax } from './scan/json-syntax.js'
import { Field, LineError, type LineFault, LineParser } from './scan/line-parser.js'

/** The redaction rules and the key for hashing, as plain data that can be sent to a worker. */
export interface RedactionPlan extends Pick<Redactions, 'drop' | 'hash'> {
  secret?: string
}

type Step = PathTree<{ rule: string; drops: boolean }>

/** A path to the metadata of an event starts with the name of the column that holds it. */
const METADATA = /^flowcore\.(?=metadata(\.|$))/

/** Copies JSON without the values that are dropped, and with hashes in place of those that are hashed. */
export class Redactor {
  /** The rules that have met a key. */
  readonly matched: Set<string> = new Set()
  private readonly payload: Step = new PathTree()
  private readonly event: Step = new PathTree()
  private readonly noted: Set<Step> = new Set()
  private readonly key?: KeyObject
  private json!: JsonSyntax
  private out!: ByteSink
  /** How far the text has been copied. */
  private copied: number = 0

  constructor({ drop, hash, secret }: RedactionPlan) {
    this.key = secret === undefined ? undefined : createSecretKey(Buffer.from(secret))
    for (const rule of [...drop, ...hash]) {
      const value = { rule, drops: drop.includes(rule) }
      this.payload.add(rule, value)
      if (METADATA.test(rule)) this.event.add(rule.replace(METADATA, ''), value)
    }
    const { children } = this.event
    if (children.length > 0) children.push({ key: 'payload', bytes: Buffer.from('payload'), tree: this.payload })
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
      while (parser.nextLine()) {
        if (areBare || !parser.isEvent()) this.value(this.payload, parser.start)
        else if (this.event.children.length > 0) this.value(this.event, parser.start)
        else this.value(this.payload, parser.top.get(Field.payload)!.start)
      }
    } catch (error) {
      if (!(error instanceof LineError)) throw error
      text.length = 0
      return { text, fault: error.fault }
    }
    this.copyTo(block.length)
    return { text }
  }

  /** Redacts one value, which may span lines, into a sink. */
  redactValue(value: Uint8Array, out: ByteSink): void {
    const text = new ByteSink(new ArrayBuffer(value.length + 32))
    text.append(value.map(byte => (byte === Byte.newline || byte === Byte.return ? Byte.space : byte)))
    text.byte(Byte.newline)
    this.begin(new JsonSyntax(text), out)
    this.value(this.payload, this.json.space(0))
    this.copyTo(value.length)
  }

  private begin(json: JsonSyntax, out: ByteSink): void {
    this.json = json
    this.out = out
    this.copied = 0
  }

  private copyTo(end: number): void {
    this.out.copyText(this.json.source, this.copied, end)
    this.copied = end
  }

  /** Redacts inside a value that some paths lead into, and returns its end. With `isHashed`, it hashes each element. */
  private value(step: Step, at: number, isHashed: boolean = false): number {
    const { json } = this
    // nested arrays are tracked by a counter and not by recursion, so that no depth overflows the stack
    for (let depth = 0; ;) {
      const byte = json.bytes[at]
      if (byte === Byte.openArray) depth++
      else if (byte === Byte.closeArray) depth--
      if (byte === Byte.openArray || byte === Byte.closeArray || byte === Byte.comma) at++
      else at = isHashed ? this.hash(at) : byte === Byte.openObject ? this.object(step, at) : json.value(at)
      if (depth === 0) return at
      at = json.space(at)
    }
  }

  private object(parent: Step, at: number): number {
    const { json } = this
    // where the last member that stays ends
    let keptEnd = -1
    for (at = json.space(at + 1); json.bytes[at] !== Byte.closeObject;) {
      const keyStart = at
      const step = parent.step(json, at)
      at = json.expect(parent.keyEnd, Byte.colon)
      const action = step && this.actionAt(step)
      let end
      if (!step || action === 'drop') end = json.value(at)
      else end = action === 'hash' ? this.hash(at) : this.value(step, at, action === 'hash each')
      at = json.space(end)
      if (json.bytes[at] === Byte.comma) at = json.space(at + 1)
      if (action !== 'drop') keptEnd = end
      else if (keptEnd < 0) this.skip(keyStart, at)
      else this.skip(keptEnd, (keptEnd = end))
    }
    return at + 1
  }

  private actionAt(step: Step): 'drop' | 'hash' | 'hash each' | undefined {
    const { ends } = step
    if (ends.length === 0) return undefined
    if (!this.noted.has(step)) this.noteMatches(step)
    return ends.some(({ value }) => value.drops) ? 'drop' : ends.every(({ isEach }) => isEach) ? 'hash each' : 'hash'
  }

  /** Records the rules of a step as matched, and those below it: dropping or hashing a whole value covers them too. */
  private noteMatches(step: Step): void {
    this.noted.add(step)
    for (const { value } of step.ends) this.matched.add(value.rule)
    for (const { tree } of step.children) this.noteMatches(tree)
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
