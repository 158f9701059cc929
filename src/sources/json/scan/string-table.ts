import { hashOf, hasSameBytes } from '../../../common/hash.js'
import type { JsonSyntax } from './json-syntax.js'

const FIRST_SLOTS = 256

const newSlots = (count: number): undefined[] => new Array(count).fill(undefined)

/**
 * A string as it is written in the text. With escapes, several tokens can have the same content and so the same `id`.
 */
export class StringToken {
  /** The next token in the same slot. */
  collision: StringToken | undefined = undefined

  constructor(
    readonly id: number,
    readonly start: number,
    readonly length: number,
  ) {}
}

/** Numbers the distinct strings of one text, decoding each only once. */
export class StringTable {
  readonly strings: string[]
  private readonly ids: Map<string, number>
  /** The first token of each slot. There are at least as many slots as tokens. */
  private slots: (StringToken | undefined)[] = newSlots(FIRST_SLOTS)
  private tokens: number = 0

  /** The strings in `first` get the first numbers. */
  constructor(
    private readonly json: JsonSyntax,
    first: readonly string[],
  ) {
    this.strings = [...first]
    this.ids = new Map(first.map((text, id) => [text, id]))
  }

  /** The number of a string, if it has been met. */
  idOf(text: string): number | undefined {
    return this.ids.get(text)
  }

  /** Whether the text at a position is this token, quotes included. */
  matches({ start, length }: StringToken, at: number): boolean {
    return hasSameBytes(this.json.view, start, length, at)
  }

  /** The token for the checked value from `start` to `end`. */
  find(start: number, end: number): StringToken {
    for (let known = this.slots[this.slotOf(start, end)]; known !== undefined; known = known.collision)
      if (known.length === end - start && this.matches(known, start)) return known
    return this.add(start, end)
  }

  private slotOf(start: number, end: number): number {
    return hashOf(this.json.view, start, end) >>> (Math.clz32(this.slots.length) + 1)
  }

  private add(start: number, end: number): StringToken {
    const text = this.json.text(start, end)
    if (!this.ids.has(text)) this.ids.set(text, this.strings.push(text) - 1)
    if (++this.tokens > this.slots.length) this.grow()
    return this.insert(new StringToken(this.ids.get(text)!, start, end - start))
  }

  private insert(token: StringToken): StringToken {
    const slot = this.slotOf(token.start, token.start + token.length)
    token.collision = this.slots[slot]
    return (this.slots[slot] = token)
  }

  private grow(): void {
    const all = []
    for (let token of this.slots) for (; token !== undefined; token = token.collision) all.push(token)
    this.slots = newSlots(this.slots.length * 4)
    for (const token of all) this.insert(token)
  }
}
