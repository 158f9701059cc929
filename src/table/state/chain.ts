// A table's state, and the few records that add up to it.
import type { Writer } from '../../store/lease.js'
import { upgradeState } from '../migration.js'
import { type CommitRecord, FORMAT, type Records, type StoredRecord } from './records.js'

/** A record with no more entries than this is always folded into the next. */
const SMALL_RECORD_ENTRIES = 64

/** Entries of a folder's state to set. Null removes one. */
export type Changes = Map<string, unknown>

/** A record that the state still depends on, with the keys that it sets. */
interface Link {
  number: number
  keys: Set<string>
}

function apply(state: Map<string, unknown>, changes: Iterable<[string, unknown]>): void {
  for (const [key, value] of changes) {
    if (value === null) state.delete(key)
    else state.set(key, value)
  }
}

/** Keys and values, as some records leave them. */
export class State {
  /** The number of the last record as it was read, whether its files may not all have been published, and whether its format lists files. */
  readonly mark: { number: number; isUnfinished: boolean; listsFiles: boolean }
  protected readonly state: Map<string, unknown>

  constructor(history: StoredRecord[]) {
    const { number = 0, format, publish = [], remove = [] } = history.at(-1) ?? {}
    this.mark = { number, isUnfinished: publish.flat().length + remove.length > 0, listsFiles: format === FORMAT }
    const state = new Map<string, unknown>()
    for (const record of history) apply(state, record.state ?? [])
    this.state = history[0]?.format < FORMAT ? upgradeState(state) : state
  }

  get<T>(key: string): T | undefined {
    return this.state.get(key) as T | undefined
  }

  /** The entries whose keys start with a prefix, without it. */
  *entries<T>(prefix: string): Iterable<[string, T]> {
    for (const [key, value] of this.state) if (key.startsWith(prefix)) yield [key.slice(prefix.length), value as T]
  }
}

/** The state as its writer holds it. */
export class Chain extends State {
  /** Oldest first. The first is whole. Empty when the next record must be whole. */
  protected links: Link[] = []

  constructor(
    history: StoredRecord[],
    protected readonly records: Records,
    protected readonly writer: Writer,
    protected last: number,
  ) {
    super(history)
    if (history[0]?.format === FORMAT && !history.some(({ forgets }) => forgets))
      this.links = history.map(({ number, state = [] }) => ({ number, keys: new Set(state.map(([key]) => key)) }))
  }

  /**
   * Applies changes and returns the record for them. It also repeats the latest records, for as long as those are not
   * much larger than it. So the chain stays as short as the logarithm of the state's size, and an entry is written
   * again only that many times.
   */
  nextRecord(changes: Changes, folds: boolean = true): { number: number; record: CommitRecord } {
    const { links, state, writer } = this
    const keys = new Set(changes.keys())
    apply(state, changes)
    while (folds && links.length > 0 && links.at(-1)!.keys.size <= Math.max(2 * keys.size, SMALL_RECORD_ENTRIES))
      for (const key of links.pop()!.keys) keys.add(key)
    const after = links.at(-1)?.number
    const link = { number: ++this.last, keys: after ? keys : new Set(state.keys()) }
    links.push(link)
    const entries = [...link.keys].map((key): [string, unknown] => [key, state.get(key) ?? null])
    return { number: link.number, record: { writer, whole: !after, after, state: entries } }
  }

  /** Says whether the record just created is the last, and removes those that it has made unnecessary. */
  async confirm(known?: number[]): Promise<boolean> {
    const numbers = known ?? (await this.records.numbers())
    // a writer that slept through a takeover can find its number free again, once old records have been removed
    if (numbers.at(-1) !== this.last) return false
    const needed = this.links.map(({ number }) => number)
    await this.records.remove(numbers.filter(number => !needed.includes(number)))
    // someone has deleted records, so the next one must stand alone
    if (needed.some(number => !numbers.includes(number))) this.links = []
    return true
  }
}
