// Where a table's rows lie. An address is a `ctid` as one number, and holds only within one snapshot.

/** No page has more rows. */
const SLOTS = 2048

export const addressAt = (page: number, slot: number): number => page * SLOTS + slot

export const ctidOf = (address: number): string => `(${Math.floor(address / SLOTS)},${address % SLOTS})`

export function addressOf(ctid: string): number {
  const comma = ctid.indexOf(',')
  return addressAt(Number(ctid.slice(1, comma)), Number(ctid.slice(comma + 1, -1)))
}

/** The condition that a row has one of some addresses. */
export function atAddresses(row: string, addresses: number[]): string {
  return `${row}.ctid = ANY ('{"${addresses.map(ctidOf).join('","')}"}'::tid[])`
}

/** A condition for the rows at some sorted addresses that may also take those in between, where that is quicker. */
export function aroundAddresses(row: string, addresses: number[], version: number): string {
  const [first, last] = [addresses[0], addresses.at(-1)!]
  // before version 14 a range would scan the whole table
  const isDense = version >= 140_000 && (last - first) / SLOTS <= addresses.length / 4
  return isDense ? `${row}.ctid BETWEEN '${ctidOf(first)}' AND '${ctidOf(last)}'` : atAddresses(row, addresses)
}

/** Addresses that wait to be taken. Those that follow each other share an entry. */
export class AddressQueue {
  size: number = 0
  /** Each is a first address and a length. */
  private runs: number[] = []
  private end: number = -1
  private startsAtEnd: boolean = false

  push(address: number): void {
    if (address === this.end) this.runs[this.runs.length - 1]++
    else this.runs.push(address * SLOTS + 1)
    this.end = address + 1
    this.size++
  }

  /** Must follow the last `push`. */
  sort(startsAtEnd: boolean): void {
    this.startsAtEnd = startsAtEnd
    this.runs.sort((a, b) => (startsAtEnd ? a - b : b - a))
  }

  /** Up to `count` of the next addresses, sorted. */
  take(count: number): number[] {
    const taken: number[] = []
    while (taken.length < count && this.runs.length > 0) {
      const run = this.runs.pop()!
      const [first, length] = [Math.floor(run / SLOTS), run % SLOTS]
      const own = Math.min(length, count - taken.length)
      for (let index = 0; index < own; index++)
        taken.push(this.startsAtEnd ? first + length - 1 - index : first + index)
      if (own < length) this.runs.push((this.startsAtEnd ? first : first + own) * SLOTS + length - own)
    }
    this.size -= taken.length
    return this.startsAtEnd ? taken.reverse() : taken
  }
}
