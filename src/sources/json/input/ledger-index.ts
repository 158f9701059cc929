import { crc32 } from 'node:zlib'

import type { PackedMap } from './packed-map.js'

const HEADS = 1 << 20
const PAGE_SIZE = 256

/** An array of integers that takes memory only where it has been written, and is never copied. */
class SparseArray {
  private readonly pages: Int32Array[] = []

  get(index: number): number {
    return this.pages[Math.floor(index / PAGE_SIZE)]?.[index % PAGE_SIZE] ?? 0
  }

  set(index: number, value: number): void {
    const page = (this.pages[Math.floor(index / PAGE_SIZE)] ??= new Int32Array(PAGE_SIZE))
    page[index % PAGE_SIZE] = value
  }
}

/**
 * Finds the entries of a map by keys that follow from them. It is built once it is asked, and keeps only the keys that
 * have been found, since a map of a million short texts would take several hundred MB.
 */
export class LedgerIndex<T extends object> {
  /** A hash table with chains of links, which are numbered from 1. Each has a place in `names`, and an earlier link. */
  private heads?: SparseArray
  private readonly places: SparseArray = new SparseArray()
  private readonly earlier: SparseArray = new SparseArray()
  private links: number = 0
  private readonly names: string[] = []
  private readonly found: Map<string, string[]> = new Map()

  constructor(
    private readonly entries: PackedMap<T>,
    private readonly keysOf: (entry: T, name: string) => string[],
  ) {}

  /** Whether a key has had an entry. */
  has(key: string): boolean {
    return this.get(key).length > 0 || this.found.has(key)
  }

  /** The names of the entries with a key, from the oldest. What the caller takes out of that list stays out. */
  get(key: string): string[] {
    if (this.found.has(key)) return this.found.get(key)!
    if (!this.heads) {
      this.heads = new SparseArray()
      for (const name of this.entries.keys()) this.add(name)
    }
    const chain: string[] = []
    for (let link = this.heads.get(crc32(key) % HEADS); link > 0; link = this.earlier.get(link))
      chain.push(this.names[this.places.get(link)])
    const names = [...new Set(chain.reverse())].filter(name => this.keysOf(this.entries.get(name)!, name).includes(key))
    if (names.length > 0) this.found.set(key, names)
    return names
  }

  /** Call it when an entry has been added or changed. */
  add(name: string): void {
    const { heads } = this
    if (!heads) return
    const place = this.names.push(name) - 1
    for (const key of this.keysOf(this.entries.get(name)!, name)) {
      const [names, head] = [this.found.get(key), crc32(key) % HEADS]
      if (!names) {
        this.places.set(++this.links, place)
        this.earlier.set(this.links, heads.get(head))
        heads.set(head, this.links)
      } else if (names.at(-1) !== name) names.push(name)
    }
  }
}
