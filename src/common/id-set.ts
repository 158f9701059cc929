import { mixed } from './hash.js'

/** A slot has the four words of an id, and the checksum and line of the event that this run has seen under it. */
const enum Word {
  checksum = 4,
  line = 5,
  count = 6,
}
/** In place of a line: the slot is free, or its id has not been on a line of this run's input. */
const FREE = 0
export const NO_LINE = -1
const MOST_LOAD = 0.8

/** A set of 128-bit ids, in a fraction of the memory that strings in a `Map` would take. */
export class IdSet {
  constructor(
    public slots: Int32Array = new Int32Array(4 * Word.count),
    public size: number = 0,
  ) {}

  /**
   * Adds an id, and returns undefined if it is new. Otherwise it returns the line of the event that came under it
   * first, and `NO_LINE` if this is that event.
   */
  add(id: Int32Array, line: number = NO_LINE, checksum: number = 0): number | undefined {
    const { slots } = this
    const at = this.find(id, 0)
    const first = slots[at + Word.line]
    if (first !== FREE && first !== NO_LINE) return first >>> 0
    slots[at + Word.checksum] = checksum
    slots[at + Word.line] = line | 0 || NO_LINE
    if (first === NO_LINE) return NO_LINE
    for (let index = 0; index < 4; index++) slots[at + index] = id[index]
    if (++this.size * Word.count > slots.length * MOST_LOAD) this.grow()
    return undefined
  }

  has(id: Int32Array): boolean {
    return this.slots[this.find(id, 0) + Word.line] !== FREE
  }

  checksumOf(id: Int32Array): number {
    return this.slots[this.find(id, 0) + Word.checksum]
  }

  /** For an id that was added with the checksum 0: how many times it has come again, this time included. */
  countRepeat(id: Int32Array): number {
    return ++this.slots[this.find(id, 0) + Word.checksum]
  }

  private grow(): void {
    const old = this.slots
    const slots = (this.slots = new Int32Array(old.length * 2))
    for (let from = 0; from < old.length; from += Word.count) {
      if (old[from + Word.line] === FREE) continue
      const to = this.find(old, from)
      for (let index = 0; index < Word.count; index++) slots[to + index] = old[from + index]
    }
  }

  /** The slot that holds the id at a position of some words, or the free one where it belongs. */
  private find(id: Int32Array, from: number): number {
    const { slots } = this
    let hash = 0
    for (let index = 0; index < 4; index++) hash = mixed(hash, id[from + index])
    let at = (hash >>> (Math.clz32(slots.length / Word.count) + 1)) * Word.count
    while (
      slots[at + Word.line] !== FREE &&
      (slots[at] !== id[from] ||
        slots[at + 1] !== id[from + 1] ||
        slots[at + 2] !== id[from + 2] ||
        slots[at + 3] !== id[from + 3])
    ) {
      at += Word.count
      if (at === slots.length) at = 0
    }
    return at
  }
}
