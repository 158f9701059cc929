// Where a table's rows lie. An address is a `ctid` as one number, and holds only within one snapshot.
import { Bitmap } from '../../../common/bitmap.js'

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

/** Rows that lie close together, and which a range of addresses therefore finds more quickly than a list. */
export class AddressRange {
  private readonly first: number
  private readonly last: number
  private readonly members: Bitmap

  private constructor(sorted: number[]) {
    this.first = sorted[0]
    this.last = sorted.at(-1)!
    this.members = new Bitmap(this.last - this.first + 1)
    for (const address of sorted) this.members.add(address - this.first)
  }

  /** There is none before version 14, where a range would scan the whole table. */
  static of(sorted: number[], version: number): AddressRange | undefined {
    const isDense = (sorted.at(-1)! - sorted[0]) / SLOTS <= sorted.length / 4
    return isDense && version >= 140_000 ? new AddressRange(sorted) : undefined
  }

  /** It holds for the rows in between too. */
  conditionOn(row: string): string {
    return `${row}.ctid BETWEEN '${ctidOf(this.first)}' AND '${ctidOf(this.last)}'`
  }

  has(address: number): boolean {
    return this.members.has(address - this.first)
  }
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
