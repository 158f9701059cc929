import { OutageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Lease, Writer } from '../../../store/lease.js'
import { joinKey, type Staged, STATE_FOLDER, type Store } from '../../../store/store.js'
import { Chain } from '../../state/chain.js'
import type { Changes } from '../../state/entries.js'
import { carryOut, fence, finishRecord, makeBackups, takenOver, takeOver } from '../../state/publishing.js'
import { type CommitRecord, type Loaded, Records } from '../../state/records.js'
import type { JoinedCommit } from '../format.js'
import { confirmJoined, joinedWork } from '../joined.js'

/**
 * The log of a plain table: its state as keys and values, changed together with its files.
 *
 * Files are staged first. Creating the next numbered record is the commit, and only then are they published.
 * Whoever opens the folder next finishes the last record and discards all other staged files.
 * If a staged file has been lost by then, as when a server lets uploads expire, the whole commit is taken back.
 * After a failed commit the journal must be opened again.
 */
export class Journal extends Chain {
  private constructor(
    private readonly store: Store,
    private readonly log: Logger,
    records: Records,
    writer: Writer,
    loaded: Loaded,
  ) {
    super(loaded.records, records, writer, loaded.last)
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
      loaded ??= await records.load()
      const record = loaded.records.at(-1)
      // fencing may have added a record here
      if ((await takeOver(store, lease, folder, record)) && (await records.numbers()).at(-1) !== loaded.last) continue
      if (record && !(await finishRecord(store, folder, record, lease.log))) continue
      const journal = new Journal(store, lease.log, records, writer, loaded)
      if (!(await journal.append(new Map()))) continue
      await mapSettled(loaded.backups, 16, key => store.remove(key))
      await store.discardLeftovers(joinKey(folder, STATE_FOLDER), owns, true)
      return journal
    }
  }

  /** Does all of a commit or, after a crash, none of it. With `forgets` it leaves one record, of the present state. */
  async commit(
    { changes, publish = [], replaces = [], remove = [] }: Partial<JoinedCommit> & { changes: Changes },
    joined: JoinedCommit[] = [],
    forgets: boolean = false,
  ): Promise<void> {
    const { store } = this
    const hasWork = publish.flat().length + remove.length + joined.length > 0
    if (!hasWork && changes.size === 0) return
    if (hasWork) {
      // undoing the commit goes back to the record before, so there must be one
      if (this.startsAnew && !(await this.append(new Map()))) throw await this.conflict()
      const work: CommitRecord = { ...joinedWork({ publish, remove }, joined), forgets: forgets || undefined }
      const replaced = [...replaces, ...joined.flatMap(each => each.replaces)]
      work.spares = await makeBackups(store, this.records.folder, work, replaced)
      if (!(await this.append(changes, work))) throw await this.conflict()
      const lost = await carryOut(store, work)
      if (lost) throw await this.takeBack(lost)
      await confirmJoined(joined)
    }
    if (forgets) this.startAnew()
    // This record names no files, so the next writer knows that they were published and that a missing one was removed.
    if (!(await this.append(hasWork ? new Map() : changes))) throw await this.conflict()
  }

  private async append(changes: Changes, work?: CommitRecord): Promise<boolean> {
    const { number, record } = this.nextRecord(changes, !work)
    return (await this.records.create(number, { ...record, ...work })) && this.confirm()
  }

  private async takeBack(lost: Staged): Promise<Error> {
    if ((await this.records.numbers()).at(-1) !== this.version) return this.conflict()
    await fence(this.store, this.records.folder, this.writer, this.log)
    return new OutageError(
      `${this.store.locate(lost.key)} expired or was removed before it could be published, so nothing has changed. Run again. If the export takes longer than the server keeps unfinished uploads, raise that limit.`,
    )
  }

  private async conflict(): Promise<Error> {
    const place = this.store.locate(this.records.folder)
    const { records } = await this.records.load()
    if (records.at(-1)?.writer?.tag === this.writer.tag)
      return new OutageError(`A delayed request changed the state of ${place}. Run again.`)
    return takenOver(place)
  }
}
