import { hashOf } from '../../../common/hash.js'
import type { JsonSyntax } from './json-syntax.js'

/**
 * A string as it is written in the text. With escapes, several tokens can have the same content and so the same `id`.
 */
export class StringToken {
  /** The next token with the same hash. */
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
  private readonly tokens: Map<number, StringToken> = new Map()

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
    return this.json.repeats(start, start + length, at)
  }

  /** The token for the checked value from `start` to `end`. */
  find(start: number, end: number): StringToken {
    const hash = hashOf(this.json.view, start, end) >> 2
    const head = this.tokens.get(hash)
    for (let known = head; known; known = known.collision) {
      if (known.length === end - start && this.matches(known, start)) return known
    }
    const text = this.json.text(start, end)
    if (!this.ids.has(text)) this.ids.set(text, this.strings.push(text) - 1)
    const token = new StringToken(this.ids.get(text)!, start, end - start)
    token.collision = head
    this.tokens.set(hash, token)
    return token
  }
}
