import { crc32 } from 'node:zlib'

const HEADS = 1 << 20

/**
 * Finds the entries of a map by keys that follow from them. It is built once it is asked, and keeps only the keys that
 * have been found, since a map of a million short texts would take several hundred MB.
 */
export class LedgerIndex<T> {
  /** A hash table with chains. A link is a place in `names` and `earlier`, and 0 is none. */
  private heads?: Int32Array
  private readonly names: string[] = ['']
  private readonly earlier: number[] = [0]
  private readonly found: Map<string, string[]> = new Map()

  constructor(
    private readonly entries: { keys(): Iterable<string>; get(name: string): T | undefined },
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
    for (let link = this.heads[crc32(key) % HEADS]; link > 0; link = this.earlier[link]) chain.push(this.names[link])
    const names = [...new Set(chain.reverse())].filter(name => this.keysOf(this.entries.get(name)!, name).includes(key))
    if (names.length > 0) this.found.set(key, names)
    return names
  }

  /** Call it when an entry has been added or changed. */
  add(name: string): void {
    const { heads } = this
    for (const key of heads ? this.keysOf(this.entries.get(name)!, name) : []) {
      const [names, head] = [this.found.get(key), crc32(key) % HEADS]
      if (!names) {
        this.earlier.push(heads![head])
        heads![head] = this.names.push(name) - 1
      } else if (names.at(-1) !== name) names.push(name)
    }
  }
}
