import { LeaseError, OutageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Lease, Writer } from '../store/lease.js'
import { type CommitRecord, Records } from './records.js'
import { joinKey, type Staged, STATE_FOLDER, type Store } from '../store/store.js'

const RECORDS_PER_CHECKPOINT = 50
const SMALL_STATE_ENTRIES = 64

/** Publishes and removes what a record names. Safe to repeat, and safe while the record's writer does the same. */
async function carryOut(store: Store, records: Records, record: CommitRecord): Promise<void> {
  for (const group of record.publish ?? []) {
    const [lost] = await store.publish(group)
    if (lost) throw records.damaged(`${store.locate(lost.key)} was committed but has disappeared`)
  }
  await mapSettled(record.remove ?? [], 16, key => store.remove(key))
}

/** Finishes a departed writer's last commit in its home folder, which may span other folders, and bars it from making more. */
async function fence(store: Store, departed: Writer): Promise<void> {
  const records = new Records(store, departed.home)
  for (;;) {
    const { last, records: history } = await records.load()
    const record = history.at(-1)
    if (record?.writer?.tag !== departed.tag) return
    await carryOut(store, records, record)
    if (await records.create(last + 1, {})) return
  }
}

/**
 * A folder's state and the only way to change it and its files together.
 *
 * Files are staged first. Creating the next numbered record is the commit, and only then are they published.
 * Whoever opens the folder next finishes the last record and discards all other staged files.
 * After a failed commit the journal must be opened again.
 */
export class Journal {
  /** Where staged files wait. */
  readonly stateFolder: string
  private readonly state: Map<string, unknown> = new Map()
  private readonly changes: Map<string, unknown> = new Map()
  private sinceCheckpoint: number

  private constructor(
    private readonly store: Store,
    readonly folder: string,
    private readonly writer: Writer,
    private readonly records: Records,
    private last: number,
    history: CommitRecord[],
  ) {
    this.stateFolder = joinKey(folder, STATE_FOLDER)
    this.sinceCheckpoint = history.length
    for (const record of history) for (const [key, value] of record.state ?? []) this.apply(key, value)
  }

  /** Takes over a folder. `owns` tells the keys that the product writes there. */
  static async open(store: Store, lease: Lease, folder: string, owns: (key: string) => boolean): Promise<Journal> {
    const records = new Records(store, folder)
    const writer = await lease.writer(folder)
    for (;;) {
      const { last, records: history } = await records.load()
      const record = history.at(-1)
      const other = record?.writer && !lease.isOwn(record.writer) ? record.writer : undefined
      if (other) await lease.oust(other, folder, () => fence(store, other))
      // fencing has added a record
      if (other?.home === folder && (await records.numbers()).at(-1) !== last) continue
      if (record) await carryOut(store, records, record)
      const journal = new Journal(store, folder, writer, records, last, history)
      if (!(await journal.append({}))) continue
      await store.discardLeftovers(journal.stateFolder, owns, true)
      return journal
    }
  }

  get<T>(key: string): T | undefined {
    return this.state.get(key) as T | undefined
  }

  /** The entries whose keys start with a prefix. */
  *entries<T>(prefix: string): Iterable<[string, T]> {
    for (const entry of this.state) if (entry[0].startsWith(prefix)) yield entry as [string, T]
  }

  /** Sets an entry, or removes it with null. The change is stored by the next commit. */
  set(key: string, value: unknown): void {
    this.apply(key, value)
    this.changes.set(key, value)
  }

  /** Stores the changes, publishes the groups of files in order and removes others: all of it or, after a crash, none. */
  async commit(publish: Staged[][] = [], remove: string[] = []): Promise<void> {
    const hasFiles = publish.some(group => group.length > 0) || remove.length > 0
    if (!hasFiles && this.changes.size === 0) return
    if (hasFiles) {
      if (!(await this.append({ publish, remove }))) throw await this.conflict()
      await carryOut(this.store, this.records, { publish, remove })
    }
    // a record that names no files tells the next writer that a file now missing was removed on purpose
    if (!(await this.append({}))) throw await this.conflict()
  }

  private apply(key: string, value: unknown): void {
    if (value === null) this.state.delete(key)
    else this.state.set(key, value)
  }

  private async append(files: CommitRecord): Promise<boolean> {
    const number = this.last + 1
    const due = this.sinceCheckpoint >= RECORDS_PER_CHECKPOINT || this.state.size <= SMALL_STATE_ENTRIES
    const whole = number === 1 || (due && !files.publish)
    const state = [...(whole ? this.state : this.changes)]
    this.changes.clear()
    if (!(await this.records.create(number, { writer: this.writer, whole, state, ...files }))) return false
    // a writer that slept through a takeover can find its number free again, once old records have been removed
    const numbers = await this.records.numbers()
    if (numbers.at(-1) !== number) return false
    this.last = number
    // if the earlier records have been removed meanwhile, the next one must stand alone
    this.sinceCheckpoint = whole ? 0 : numbers.includes(number - 1) ? this.sinceCheckpoint + 1 : Infinity
    if (whole) await this.records.remove(numbers.slice(0, -1))
    return true
  }

  private async conflict(): Promise<Error> {
    const place = this.store.locate(this.folder)
    const { records } = await this.records.load()
    if (records.at(-1)?.writer?.tag === this.writer.tag)
      return new OutageError(`A delayed request changed the state of ${place}. Run again.`)
    return new LeaseError(`Another export has taken over ${place}, so this one stops. Nothing is lost or repeated.`)
  }
}
