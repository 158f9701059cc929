import { LeaseError, OutageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Logger } from '../monitor/logger.js'
import type { Lease, Writer } from '../store/lease.js'
import { joinKey, type Staged, STATE_FOLDER, type Store } from '../store/store.js'
import { upgradeState } from './migration.js'
import { carryOut, finish, keepSpares } from './publishing.js'
import { type CommitRecord, FORMAT, Records, type StoredRecord } from './records.js'

/** A record with no more entries than this is always folded into the next. */
const SMALL_RECORD_ENTRIES = 64

/** Entries of a folder's state to set. Null removes one. */
export type Changes = Map<string, unknown>

/** What one commit does. */
export interface Commit {
  changes: Changes
  /** Groups of files to publish, one group after the other. */
  publish?: Staged[][]
  /** The keys among those files that may be taken already. */
  replaces?: string[]
  remove?: string[]
  /** Changes to the state of other folders. */
  others?: [Journal, Changes][]
  /** Leaves one record, with nothing but the present state. */
  forgets?: boolean
}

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

/** Finishes a writer's last commit in a folder, and takes the next number so that it can make no more there. */
async function fence(store: Store, folder: string, writer: Writer, log: Logger): Promise<void> {
  const records = new Records(store, folder)
  for (;;) {
    const { last, records: history } = await records.load()
    const record = history.at(-1)
    if (record?.writer?.tag !== writer.tag) return
    if ((await finish(store, folder, record, log)) && (await records.create(last + 1, {}))) return
  }
}

/** Keys and values, as some records leave them. */
export class State {
  protected readonly state: Map<string, unknown>
  /** The number of the last record as it was read, whether its files may not all have been published, and whether its format lists files. */
  readonly mark: { number: number; isUnfinished: boolean; listsFiles: boolean }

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

/**
 * The log of a plain table: its state as keys and values, changed together with its files.
 *
 * Files are staged first. Creating the next numbered record is the commit, and only then are they published.
 * Whoever opens the folder next finishes the last record and discards all other staged files.
 * If a staged file has been lost by then, as when a server lets uploads expire, the whole commit is taken back.
 * After a failed commit the journal must be opened again.
 */
export class Journal extends State {
  /** Where staged files wait. */
  readonly stateFolder: string
  /** Oldest first. The first is whole. Empty when the next record must be whole. */
  private chain: Link[] = []

  private constructor(
    private readonly store: Store,
    readonly folder: string,
    private readonly writer: Writer,
    private readonly log: Logger,
    private readonly records: Records,
    private last: number,
    history: StoredRecord[],
  ) {
    super(history)
    this.stateFolder = joinKey(folder, STATE_FOLDER)
    if (history[0]?.format === FORMAT && !history.some(({ forgets }) => forgets))
      this.chain = history.map(({ number, state = [] }) => ({ number, keys: new Set(state.map(([key]) => key)) }))
  }

  /** Takes over a folder. `owns` tells the keys that the product writes there. */
  static async open(store: Store, lease: Lease, folder: string, owns: (key: string) => boolean): Promise<Journal> {
    const records = new Records(store, folder)
    const writer = await lease.writer(folder)
    for (;;) {
      const { last, records: history, spares } = await records.load()
      const record = history.at(-1)
      const other = record?.writer && !lease.isOwn(record.writer) ? record.writer : undefined
      if (other) await lease.oust(other, folder, () => fence(store, other.home, other, lease.log))
      // fencing may have added a record here
      if (other && (await records.numbers()).at(-1) !== last) continue
      if (record && !(await finish(store, folder, record, lease.log))) continue
      const journal = new Journal(store, folder, writer, lease.log, records, last, history)
      if (!(await journal.append(new Map()))) continue
      await mapSettled(spares, 16, key => store.remove(key))
      await store.discardLeftovers(journal.stateFolder, owns, true)
      return journal
    }
  }

  /** Does all of a commit or, after a crash, none of it. */
  async commit({ changes, publish = [], replaces = [], remove = [], others = [], forgets }: Commit): Promise<void> {
    const hasWork = publish.some(group => group.length > 0) || remove.length > 0 || others.length > 0
    if (!hasWork && changes.size === 0) return
    if (hasWork) {
      // undoing the commit goes back to the record before, so there must be one
      if (this.chain.length === 0 && !(await this.append(new Map()))) throw await this.conflict()
      const next = others.map(([journal, own]) => ({ folder: journal.folder, ...journal.nextRecord(own) }))
      const work: CommitRecord = {
        publish,
        remove,
        forgets: forgets || undefined,
        others: next.length > 0 ? next : undefined,
      }
      work.spares = await keepSpares(this.store, this.folder, work, replaces)
      if (!(await this.append(changes, work))) throw await this.conflict()
      const lost = await carryOut(this.store, work)
      if (lost) throw await this.takeBack(lost)
      await mapSettled(others, 16, ([journal]) => journal.confirm())
    }
    if (forgets) this.chain = []
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    if (!(await this.append(hasWork ? new Map() : changes))) throw await this.conflict()
  }

  /**
   * Applies changes and returns the record for them. It also repeats the latest records, for as long as those are not
   * much larger than it. So the chain stays as short as the logarithm of the state's size, and an entry is written
   * again only that many times.
   */
  private nextRecord(changes: Changes, folds: boolean = true): { number: number; record: CommitRecord } {
    const { chain, state, writer } = this
    const keys = new Set(changes.keys())
    apply(state, changes)
    while (folds && chain.length > 0 && chain.at(-1)!.keys.size <= Math.max(2 * keys.size, SMALL_RECORD_ENTRIES))
      for (const key of chain.pop()!.keys) keys.add(key)
    const after = chain.at(-1)?.number
    const link = { number: ++this.last, keys: after ? keys : new Set(state.keys()) }
    chain.push(link)
    const entries = [...link.keys].map((key): [string, unknown] => [key, state.get(key) ?? null])
    return { number: link.number, record: { writer, whole: !after, after, state: entries } }
  }

  private async append(changes: Changes, work?: CommitRecord): Promise<boolean> {
    const { number, record } = this.nextRecord(changes, !work)
    return (await this.records.create(number, { ...record, ...work })) && this.confirm()
  }

  /** Says whether the record just created is the last, and removes those that it has made unnecessary. */
  private async confirm(): Promise<boolean> {
    const numbers = await this.records.numbers()
    // a writer that slept through a takeover can find its number free again, once old records have been removed
    if (numbers.at(-1) !== this.last) return false
    const needed = this.chain.map(({ number }) => number)
    await this.records.remove(numbers.filter(number => !needed.includes(number)))
    // someone has deleted records, so the next one must stand alone
    if (needed.some(number => !numbers.includes(number))) this.chain = []
    return true
  }

  private async takeBack(lost: Staged): Promise<Error> {
    if ((await this.records.numbers()).at(-1) !== this.last) return this.conflict()
    await fence(this.store, this.folder, this.writer, this.log)
    return new OutageError(
      `${this.store.locate(lost.key)} expired or was removed before it could be published, so nothing has changed. Run again. If the export takes longer than the server keeps unfinished uploads, raise that limit.`,
    )
  }

  private async conflict(): Promise<Error> {
    const place = this.store.locate(this.folder)
    const { records } = await this.records.load()
    if (records.at(-1)?.writer?.tag === this.writer.tag)
      return new OutageError(`A delayed request changed the state of ${place}. Run again.`)
    return new LeaseError(`Another export has taken over ${place}, so this one stops. Nothing is lost or repeated.`)
  }
}
