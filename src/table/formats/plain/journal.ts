import { LeaseError, OutageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Lease, Writer } from '../../../store/lease.js'
import { joinKey, type Staged, STATE_FOLDER, type Store } from '../../../store/store.js'
import { Chain, type Changes } from '../../state/chain.js'
import { carryOut, finish, keepSpares } from '../../publishing.js'
import { type CommitRecord, type Loaded, Records, type StoredRecord } from '../../state/records.js'

/** What one commit does. */
export interface Commit {
  changes: Changes
  /** Groups of files to publish, one group after the other. */
  publish?: Staged[][]
  /** The keys among those files that may be taken already. */
  replaces?: string[]
  remove?: string[]
  /** Changes to the state of other folders. */
  others?: [Chain & { folder: string }, Changes][]
  /** Leaves one record, with nothing but the present state. */
  forgets?: boolean
}

export const takenOver = (place: string): LeaseError =>
  new LeaseError(`Another export has taken over ${place}, so this one stops. Nothing is lost or repeated.`)

/** Finishes a writer's last commit in a folder, and takes the next number so that it can make no more there. */
export async function fence(store: Store, folder: string, writer: Writer, log: Logger): Promise<void> {
  const records = new Records(store, folder)
  for (;;) {
    const { last, records: history } = await records.load()
    const record = history.at(-1)
    // a Delta table's writer is barred by whoever opens that table
    if (record?.writer?.tag !== writer.tag || record.isDelta) return
    if ((await finish(store, folder, record, log)) && (await records.create(last + 1, {}))) return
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
export class Journal extends Chain {
  /** Where staged files wait. */
  readonly stateFolder: string

  private constructor(
    private readonly store: Store,
    readonly folder: string,
    writer: Writer,
    private readonly log: Logger,
    records: Records,
    last: number,
    history: StoredRecord[],
  ) {
    super(history, records, writer, last)
    this.stateFolder = joinKey(folder, STATE_FOLDER)
  }

  /** Takes over a folder. `owns` tells the keys that the product writes there. `loaded` spares reading its records again. */
  static async open(
    store: Store,
    lease: Lease,
    folder: string,
    owns: (key: string) => boolean,
    loaded?: Loaded,
  ): Promise<Journal> {
    const records = new Records(store, folder)
    const writer = await lease.writer(folder)
    for (; ; loaded = undefined) {
      const { last, records: history, spares } = loaded ?? (await records.load())
      const record = history.at(-1)
      const other = record?.writer && !lease.isOwn(record.writer) ? record.writer : undefined
      if (other) await lease.takeOver(other, folder, () => fence(store, other.home, other, lease.log))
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
      if (this.links.length === 0 && !(await this.append(new Map()))) throw await this.conflict()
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
    if (forgets) this.links = []
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    if (!(await this.append(hasWork ? new Map() : changes))) throw await this.conflict()
  }

  private async append(changes: Changes, work?: CommitRecord): Promise<boolean> {
    const { number, record } = this.nextRecord(changes, !work)
    return (await this.records.create(number, { ...record, ...work })) && this.confirm()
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
    return takenOver(place)
  }
}
