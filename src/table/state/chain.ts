// A table's state, and the few records that add up to it.
import type { Writer } from '../../store/lease.js'
import { asJson, type Changes } from './entries.js'
import { upgradeState } from './format-1.js'
import { type CommitRecord, FORMAT, type Records, type StoredRecord } from './records.js'

/** A record with no more entries than this is always folded into the next. */
const SMALL_RECORD_ENTRIES = 64

/** A record that the state still depends on, with the keys that it sets. */
interface Link {
  number: number
  keys: Set<string>
}

/** Keys and values, as some records leave them. */
export class State {
  /** The number of the last record. */
  version: number
  /** Whether the last record that was read names files which may not all have been published or removed. */
  readonly isUnfinished: boolean
  /** Who wrote that record. */
  readonly lastWriter?: Writer
  protected readonly values: Map<string, unknown> = new Map()

  /** `backups` are those that the folder still has. */
  constructor(history: StoredRecord[], backups: string[] = []) {
    const { number = 0, publish = [], remove = [], spares = [], writer } = history.at(-1) ?? {}
    this.lastWriter = writer
    this.version = number
    this.isUnfinished = publish.flat().length + remove.length > 0 || spares.some(({ key }) => backups.includes(key))
    for (const record of history) this.apply(record.state ?? [])
    if (history[0]?.format === 1) this.values = upgradeState(this.values)
  }

  get<T>(key: string): T | undefined {
    return this.values.get(key) as T | undefined
  }

  /** The entries whose keys start with a prefix, without it. */
  *entries<T>(prefix: string): Iterable<[string, T]> {
    for (const [key, value] of this.values) if (key.startsWith(prefix)) yield [key.slice(prefix.length), value as T]
  }

  /** Changes entries in memory only. */
  apply(changes: Iterable<[string, unknown]>): void {
    for (const [key, value] of changes) {
      if (value === null) this.values.delete(key)
      else this.values.set(key, value)
    }
  }
}

/** The state as its writer holds it. */
export class Chain extends State {
  /** Oldest first. The first is whole. Empty when the next record must be whole. */
  private links: Link[] = []

  /** `last` is the highest number in use, which may be that of a record that was never committed. */
  constructor(
    history: StoredRecord[],
    readonly records: Records,
    readonly writer: Writer,
    last: number,
  ) {
    super(history)
    this.version = last
    if (history[0]?.format === FORMAT && !history.some(({ forgets }) => forgets))
      this.links = history.map(({ number, state = [] }) => ({ number, keys: new Set(state.map(([key]) => key)) }))
  }

  /** Whether the next record will hold the whole state. */
  get startsAnew(): boolean {
    return this.links.length === 0
  }

  /** Makes the next record hold the whole state, so that all earlier ones are removed. */
  startAnew(): void {
    this.links = []
  }

  /** Applies changes now, and leaves it to the next record to store them. */
  includeInNext(changes: Changes): void {
    this.apply(asJson([...changes]))
    if (changes.size > 0) this.startAnew()
  }

  /**
   * Applies changes and returns the record for them. It also repeats the latest records, for as long as those are not
   * much larger than it. So the chain stays as short as the logarithm of the state's size, and an entry is written
   * again only that many times.
   */
  nextRecord(changes: Changes, folds: boolean = true): { number: number; record: CommitRecord } {
    const { links, values, writer } = this
    const keys = new Set(changes.keys())
    this.apply(changes)
    while (folds && links.length > 0 && links.at(-1)!.keys.size <= Math.max(2 * keys.size, SMALL_RECORD_ENTRIES))
      for (const key of links.pop()!.keys) keys.add(key)
    const after = links.at(-1)?.number
    const link = { number: ++this.version, keys: after ? keys : new Set(values.keys()) }
    links.push(link)
    const entries = [...link.keys].map((key): [string, unknown] => [key, values.get(key) ?? null])
    return { number: link.number, record: { writer, whole: !after, after, state: entries } }
  }

  /** Says whether the record just created is the last, and removes those that it has made unnecessary. */
  async confirm(known?: number[]): Promise<boolean> {
    const numbers = known ?? (await this.records.numbers())
    // a writer that slept through a takeover can find its number free again, once old records have been removed
    if (numbers.at(-1) !== this.version) return false
    const needed = this.links.map(({ number }) => number)
    await this.records.remove(numbers.filter(number => !needed.includes(number)))
    // someone has deleted records, so the next one must stand alone
    if (needed.some(number => !numbers.includes(number))) this.startAnew()
    return true
  }
}
