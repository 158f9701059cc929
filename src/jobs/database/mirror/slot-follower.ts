// Tells a cycle which rows have changed, for the tables that a slot has followed without a gap.
import { quoted } from '../../../common/errors.js'
import type { Logger } from '../../../monitor/logger.js'
import { horizonOf } from '../../../sources/postgres/changes/ranges.js'
import { primaryKey, type TableInfo } from '../../../sources/postgres/describe.js'
import type { Session } from '../../../sources/postgres/session.js'
import { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { KeyReader, type TableChanges } from '../../../sources/postgres/slot/pgoutput.js'
import { isFollowable, publishedTables } from '../../../sources/postgres/slot/publication.js'
import { type Slot, UndecodableError } from '../../../sources/postgres/slot/slot.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { Key } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { FoundTable } from '../discover.js'

const [POSITION, FOLLOWED] = ['slot', 'table/']

/** The mirrors have every change that committed before `lsn`. */
interface Position {
  history: string
  lsn: string
}

interface Followed {
  /** How the table is published. */
  entry: string
  /** The slot may lack the changes of transactions before this one, so the table is compared until all those have ended. */
  awaits?: string
  /** When the mirror's rows had last changed. One with an earlier time has been put back from a backup. */
  changedMs?: number
}

/** One cycle's use of a slot. Its state is a table without rows beside the mirrors. */
export class SlotFollower {
  /** The keys that have changed, by the oids of the tables for which all are known. */
  private keys: Map<number, ChangedKeys | undefined> = new Map()
  private readonly followed: Map<string, Followed> = new Map()
  /** By label, each with the time at which its mirror's rows last changed. */
  private readonly done: Map<string, number | undefined> = new Map()
  /** The first transaction of which the slot is sure to have all changes. */
  private firstWhole: bigint = 0n
  /** The position in the server's log up to which every snapshot of this cycle has seen all changes. */
  private reached?: bigint
  private hasFailed: boolean = false

  /** `history` names the database and its timeline. */
  constructor(
    private readonly slot: Slot,
    private readonly state: Table,
    private readonly history: string,
    private readonly log: Logger,
  ) {}

  /** Creates what the slot lacks, and returns the tables that its publication has. */
  async prepare(session: Session, sources: FoundTable[]): Promise<SourceTable[]> {
    const { slot } = this
    const wanted = sources.filter(table => isFollowable(table, table.columns))
    this.firstWhole = await slot.prepare(wanted, this.state.position(POSITION) !== undefined)
    const entries = await session.lookUp(connection => publishedTables(connection, wanted, slot.publication))
    return wanted.filter(({ oid }) => entries.has(oid))
  }

  /** Reads the keys that have changed up to a session's snapshot. */
  async read(session: Session, tables: TableInfo[]): Promise<void> {
    const { slot, state } = this
    const { transactions } = session.mark
    const entries = await publishedTables(session.leader, tables, slot.publication)
    const byMember = new Map<number, TableChanges>()
    for (const table of tables.filter(each => entries.has(each.oid) && isFollowable(each, each.columns))) {
      const [entry, before] = [entries.get(table.oid)!, state.position<Followed>(FOLLOWED + labelOf(table))]
      const awaits = before?.entry === entry ? before.awaits : String(this.firstWhole)
      const isJoined = awaits === undefined || BigInt(horizonOf(session)) >= BigInt(awaits)
      this.followed.set(labelOf(table), { entry, awaits: isJoined ? undefined : awaits })
      const changes = { keys: awaits === undefined ? new ChangedKeys(primaryKey(table.columns)) : undefined }
      for (const oid of table.members) byMember.set(oid, changes)
    }
    const [end, reader] = [await slot.end(), new KeyReader(byMember, transactions)]
    if (!this.hasFailed)
      await slot.read(end, reader).catch(error => {
        if (!(error instanceof UndecodableError)) throw error
        this.log.warn(`${error.message} Its tables are put right by comparison, and it is moved on.`)
        this.hasFailed = true
      })
    if (this.hasFailed) return this.skipLog(end)
    this.reached ??= reader.firstUnseen ?? end
    const [before, now] = [state.position<Position>(POSITION), await slot.state()]
    const isInPlace =
      before?.history === this.history && now && now.confirmed <= BigInt(before.lsn) && BigInt(before.lsn) <= end
    if (before && !isInPlace)
      this.log.warn(`The slot ${quoted(slot.name)} has lost its place, so its tables are put right by comparison.`)
    this.keys = new Map(isInPlace ? tables.map(({ oid }) => [oid, byMember.get(oid)?.keys]) : [])
  }

  /** The keys of all rows of a table that have changed since its mirror was last written, if the slot knows them. */
  keysOf(source: SourceTable, mirror: TableView): ChangedKeys | undefined {
    const { changedMs = 0 } = this.state.position<Followed>(FOLLOWED + labelOf(source)) ?? {}
    const own = mirror.get<number>(Key.changedMs)
    if ((own ?? 0) >= changedMs) return this.keys.get(source.oid)
    if (own !== undefined)
      this.log.warn(`${mirror.locate()} is older than the slot's position, so it is put right by comparison.`)
    return undefined
  }

  /** Records that a table has been brought up to a snapshot. */
  finished(source: SourceTable, mirror: TableView): void {
    this.done.set(labelOf(source), mirror.get(Key.changedMs))
  }

  /** Stores the position and then gives it to the server. A table that has not `finished` is compared next time. */
  async confirm(): Promise<void> {
    const { slot, state, history } = this
    const reached = this.reached ?? (await slot.end())
    await Transaction.run(state, async transaction => {
      transaction.setPosition(POSITION, { history, lsn: String(reached) } satisfies Position)
      for (const label of state.positions(FOLLOWED).keys()) transaction.setPosition(FOLLOWED + label, null)
      for (const [label, changedMs] of this.hasFailed ? [] : this.done)
        if (this.followed.has(label))
          transaction.setPosition(FOLLOWED + label, { ...this.followed.get(label), changedMs })
    })
    await slot.advance(reached)
  }

  /**
   * Gives up the log that cannot be read, so that the server need not keep it. That may hold commits which this snapshot
   * does not see yet, so the tables count as not followed, and are compared until all those have ended.
   */
  private skipLog(end: bigint): void {
    this.reached = end
    this.keys = new Map()
  }
}
