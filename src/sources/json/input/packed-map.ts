/** How the usual value of some type becomes one text. `pack` gives any other value back as it is. */
export interface Packing<T> {
  pack(value: T): string | T
  unpack(text: string): T
}

/** A map that keeps its values packed, since a text takes far less memory than objects and is quicker to load. */
export class PackedMap<T extends object> {
  readonly packed: Map<string, string | T> = new Map()

  constructor(private readonly packing: Packing<T>) {}

  get size(): number {
    return this.packed.size
  }

  keys(): Iterable<string> {
    return this.packed.keys()
  }

  has(key: string): boolean {
    return this.packed.has(key)
  }

  get(key: string): T | undefined {
    const value = this.packed.get(key)
    return typeof value === 'string' ? this.packing.unpack(value) : value
  }

  set(key: string, value: T): void {
    this.packed.set(key, this.packing.pack(value))
  }
}
