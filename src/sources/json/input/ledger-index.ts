import { crc32 } from 'node:zlib'

import type { PackedMap } from './packed-map.js'

const HEADS = 1 << 20
const PAGE_LINKS = 1 << 14

/**
 * Finds the entries of a map by keys that follow from them. It is built once it is asked, and keeps only the keys that
 * have been found, since a map of a million short texts would take several hundred MB.
 */
export class LedgerIndex<T extends object> {
  /** A hash table with chains of links, which are numbered from 1. */
  private heads?: Int32Array
  /** Two numbers for each link: its entry's place in `names`, and the link before it. */
  private readonly pages: Int32Array[] = []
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
      this.heads = new Int32Array(HEADS)
      for (const name of this.entries.keys()) this.add(name)
    }
    const chain: string[] = []
    for (let link = this.heads[crc32(key) % HEADS]; link > 0;) {
      const [page, at] = this.placeOf(link)
      chain.push(this.names[page[at]])
      link = page[at + 1]
    }
    const names = [...new Set(chain.reverse())].filter(name => this.keysOf(this.entries.get(name)!, name).includes(key))
    if (names.length > 0) this.found.set(key, names)
    return names
  }

  /** Call it when an entry has been added or changed. */
  add(name: string): void {
    const { heads } = this
    if (!heads) return
    this.names.push(name)
    for (const key of this.keysOf(this.entries.get(name)!, name)) {
      const [names, head] = [this.found.get(key), crc32(key) % HEADS]
      if (!names) {
        const [page, at] = this.placeOf(++this.links)
        page[at] = this.names.length - 1
        page[at + 1] = heads[head]
        heads[head] = this.links
      } else if (names.at(-1) !== name) names.push(name)
    }
  }

  private placeOf(link: number): [page: Int32Array, at: number] {
    return [(this.pages[Math.floor(link / PAGE_LINKS)] ??= new Int32Array(2 * PAGE_LINKS)), 2 * (link % PAGE_LINKS)]
  }
}
