// Tells a cycle which rows have changed, for the tables that a slot has followed without a gap.
import { quoted } from '../../../common/errors.js'
import type { Logger } from '../../../monitor/logger.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import type { Session } from '../../../sources/postgres/session.js'
import { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { KeyReader, type TableChanges } from '../../../sources/postgres/slot/pgoutput.js'
import { isFollowable, publishedTables } from '../../../sources/postgres/slot/publication.js'
import type { Slot } from '../../../sources/postgres/slot/slot.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { Discovery } from '../discover.js'

const [POSITION, FOLLOWED] = ['slot', 'table/']

/** The mirrors have every change that committed before `lsn`. */
interface Position {
  history: string
  lsn: string
}

interface Followed {
  /** How the table is published. */
  entry: string
  /** Set until a comparison has seen all transactions before this one, whose changes the slot may lack. */
  awaits?: string
}

/** One cycle's use of a slot. Its state is a table without rows beside the mirrors. */
export class Follower {
  /** The tables that the publication has. */
  tables: SourceTable[] = []
  private readonly followed: Map<string, Followed> = new Map()
  private readonly done: Set<string> = new Set()
  private firstWhole: bigint = 0n
  /** The least that all snapshots of this cycle have reached. */
  private reached?: bigint

  /** `history` names the database and its timeline. */
  constructor(
    private readonly slot: Slot,
    private readonly state: Table,
    private readonly history: string,
    private readonly log: Logger,
  ) {}

  async prepare(session: Session, own: Discovery['described']): Promise<void> {
    const { slot } = this
    const wanted = own.flatMap(({ table, columns }) => (isFollowable(table, columns) ? [table] : []))
    this.firstWhole = await slot.prepare(wanted)
    const entries = await session.lookUp(connection => publishedTables(connection, wanted, slot.publication))
    this.tables = wanted.filter(({ oid }) => entries.has(oid))
  }

  /** The keys that have changed up to a session's snapshot, by the oids of the tables for which all are known. */
  async changes(session: Session, tables: TableInfo[]): Promise<Map<number, ChangedKeys | undefined>> {
    const { slot, state } = this
    const { transactions } = session.mark
    const entries = await publishedTables(session.leader, tables, slot.publication)
    const byMember = new Map<number, TableChanges>()
    for (const table of tables.filter(each => entries.has(each.oid) && isFollowable(each, each.columns))) {
      const [entry, before] = [entries.get(table.oid)!, state.position<Followed>(FOLLOWED + labelOf(table))]
      const awaits = before?.entry === entry ? before.awaits : String(this.firstWhole)
      const isJoined = awaits === undefined || BigInt(transactions.split(':')[0]) >= BigInt(awaits)
      this.followed.set(labelOf(table), { entry, awaits: isJoined ? undefined : awaits })
      const changes = {
        keys:
          awaits === undefined ? new ChangedKeys(table.columns.filter(({ inPrimaryKey }) => inPrimaryKey)) : undefined,
      }
      for (const oid of table.members) byMember.set(oid, changes)
    }
    const [end, reader] = [await slot.end(), new KeyReader(byMember, transactions)]
    await slot.read(end, reader)
    const reached = reader.firstUnseen ?? end
    this.reached ??= reached
    const [before, now] = [state.position<Position>(POSITION), await slot.state()]
    if (before?.history === this.history && now && now.confirmed <= BigInt(before.lsn) && BigInt(before.lsn) <= end)
      return new Map(tables.map(({ oid }) => [oid, byMember.get(oid)?.keys]))
    if (before)
      this.log.warn(`The slot ${quoted(slot.name)} has lost its place, so its tables are put right by comparison.`)
    return new Map()
  }

  /** Records that a table has been brought up to a snapshot. */
  finished(table: SourceTable): void {
    this.done.add(labelOf(table))
  }

  /** Stores the position and then gives it to the server. A table that has not `finished` is compared next time. */
  async confirm(): Promise<void> {
    const { slot, state, history } = this
    const reached = this.reached ?? (await slot.end())
    await Transaction.run(state, async transaction => {
      transaction.setPosition(POSITION, { history, lsn: String(reached) } satisfies Position)
      for (const label of state.positions(FOLLOWED).keys()) transaction.setPosition(FOLLOWED + label, null)
      for (const label of this.done) transaction.setPosition(FOLLOWED + label, this.followed.get(label))
    })
    await slot.advance(reached)
  }
}
