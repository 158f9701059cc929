import type { Origin } from '../../../sources/json/event-line.js'

const WORDS = 3

/** Names an event type's bucket. */
export function originKey({ flowType, eventType, bucket }: Origin): string {
  return JSON.stringify([flowType, eventType, bucket])
}

/** Stirs text into four words of state, with ChaCha's quarter round for every two characters. */
function absorb(from: Int32Array, text: string, into: Int32Array): void {
  let a = from[0]
  let b = from[1] ^ text.length
  let c = from[2]
  let d = from[3]
  // four further rounds spread the last characters over the whole state
  for (let index = 0; index < text.length + 8; index += 2) {
    if (index < text.length)
      a ^= text.charCodeAt(index) | (index + 1 < text.length ? text.charCodeAt(index + 1) << 16 : 0)
    a = (a + b) | 0
    d ^= a
    d = (d << 16) | (d >>> 16)
    c = (c + d) | 0
    b ^= c
    b = (b << 12) | (b >>> 20)
    a = (a + b) | 0
    d ^= a
    d = (d << 8) | (d >>> 24)
    c = (c + d) | 0
    b ^= c
    b = (b << 7) | (b >>> 25)
    c = Math.imul(c, 0x9e3779b1)
  }
  into[0] = a
  into[1] = b
  into[2] = c
  into[3] = d
}

const INITIAL = Int32Array.of(0x61707865, 0x3320646e, 0x79622d32, 0x6b206574)

/** Makes the 95-bit fingerprints of the ids in one bucket. */
export class IdHasher {
  private readonly base: Int32Array = new Int32Array(4)
  private readonly words: Int32Array = new Int32Array(4)

  constructor(key: string) {
    absorb(INITIAL, key, this.base)
  }

  /** The result is overwritten by the next call. Its first word is never zero. */
  hash(id: string): Int32Array {
    absorb(this.base, id, this.words)
    this.words[0] |= 1
    return this.words
  }
}

/** A set of id fingerprints, at a quarter of the memory that strings in a `Set` would take. */
export class IdSet {
  size: number = 0
  private slots: Int32Array = new Int32Array(16 * WORDS)

  has(id: Int32Array): boolean {
    return this.slots[this.find(id[0], id[1], id[2])] !== 0
  }

  /** Adds a fingerprint and says whether it was new. */
  add(id: Int32Array): boolean {
    if (!this.put(id[0], id[1], id[2])) return false
    if (++this.size * WORDS > this.slots.length * 0.75) {
      const old = this.slots
      this.slots = new Int32Array(old.length * 2)
      for (let at = 0; at < old.length; at += WORDS) if (old[at] !== 0) this.put(old[at], old[at + 1], old[at + 2])
    }
    return true
  }

  private put(a: number, b: number, c: number): boolean {
    const at = this.find(a, b, c)
    const { slots } = this
    if (slots[at] !== 0) return false
    slots[at] = a
    slots[at + 1] = b
    slots[at + 2] = c
    return true
  }

  /** The slot that holds a fingerprint, or the empty one where it belongs. */
  private find(a: number, b: number, c: number): number {
    const { slots } = this
    let at = (b & (slots.length / WORDS - 1)) * WORDS
    while (slots[at] !== 0 && (slots[at] !== a || slots[at + 1] !== b || slots[at + 2] !== c)) {
      at += WORDS
      if (at === slots.length) at = 0
    }
    return at
  }
}

/** A summary of a bucket's ids that does not depend on their order. Equal digests mean that nothing has been added. */
export class Digest {
  private count: number = 0
  private low: number = 0
  private high: number = 0
  private readonly hasher: IdHasher = new IdHasher('')

  add(id: string): void {
    const words = this.hasher.hash(id)
    this.count++
    this.low = (this.low + words[1]) | 0
    this.high = (this.high + words[2]) | 0
  }

  toString(): string {
    return [this.count, this.low >>> 0, this.high >>> 0].map(part => part.toString(36)).join('.')
  }
}
