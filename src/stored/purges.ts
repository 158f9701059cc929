// Keeps an archive's record of purged rows in step with the database's commits.
import type { Bitmap } from '../common/bitmap.js'
import { LeaseError, OutageError } from '../common/errors.js'
import { pause } from '../common/tasks.js'
import type { Runtime } from '../run/runtime.js'
import { hasCommitted, isBehind, type PendingCommit } from '../sources/postgres/commit-outcome.js'
import { attachAgain, loadDetached } from '../sources/postgres/purge/partitions.js'
import type { Session, TransactionOptions } from '../sources/postgres/session.js'
import { statusOf } from '../table/names.js'
import { openTable } from '../table/open.js'
import { foldPurgeLog, LAST_PURGE, type LogEntry, type PurgeLog, readPurgeLog } from '../table/purge-log.js'
import type { Table, TableView } from '../table/table.js'
import { readStored, type Stored } from './find.js'

const ASKS = 40

/** An archive's purge log with nothing in doubt. The session must be outside a transaction. */
export async function settledLog(table: TableView, session: Session): Promise<LogEntry[]> {
  const entries = await readPurgeLog<PendingCommit>(table)
  for (const entry of entries)
    for (let asks = 0; entry.isCommitted === undefined; asks++) {
      if (asks === ASKS)
        throw new OutageError(
          `Transaction ${entry.commit.xid} of a purge or restore of ${table.locate()} has not ended on this server. Run again when it has.`,
        )
      if (asks > 0) await pause(Math.min(session.options.timeoutMs / ASKS, asks * 50), table.runtime.signal)
      entry.isCommitted = await session.lookUp(connection =>
        hasCommitted(connection, session.serverStart, entry.commit),
      )
    }
  return entries
}

/** Leaves an archive with the final status of each row in the name of its file. */
export async function settlePurges(table: Table, session: Session): Promise<void> {
  if ([...table.files()].some(([path]) => statusOf(path).unsettledMs))
    await foldPurgeLog(table, await settledLog(table, session))
}

/** Fails on a standby that still shows purged rows, since they would pass for new ones. Needs a transaction. */
export async function checkPurgesReplayed(table: TableView, session: Session): Promise<void> {
  const last = table.position<PendingCommit>(LAST_PURGE)
  if (last && last.origin === table.lineage?.origin && (await isBehind(session, last)))
    throw new OutageError(
      `This standby has not yet replayed the last purge of ${table.locate()}. Run again when it has.`,
    )
}

/** Writes to a log which rows the transaction under way deletes or restores, by the paths of their files. */
type Append = (log: PurgeLog<PendingCommit>, commit: PendingCommit, rows: Map<string, Bitmap>) => Promise<void>

/** Runs a transaction that appends to some logs. If its COMMIT fails they stay in doubt, for the next run to settle. */
export async function recording<T>(
  session: Session,
  options: TransactionOptions,
  task: (append: Append) => Promise<T>,
): Promise<T> {
  const logs: PurgeLog<PendingCommit>[] = []
  const append: Append = async (log, commit, rows) => {
    if (rows.size === 0) return
    logs.push(log)
    await log.append(commit, rows)
  }
  let isCommitting = false
  try {
    const result = await session.transaction(options, () => task(append).then(done => ((isCommitting = true), done)))
    for (const log of logs) await log.settle(true)
    return result
  } catch (error) {
    // a run that has taken the archive over may have read the entry, and needs it to settle those rows
    for (const log of isCommitting || error instanceof LeaseError ? [] : logs) await log.settle(false)
    throw error
  }
}

/** The outputs at a PATH, of which a purge or restore takes over the archives that it needs. A dry run takes none. */
export class OwnedArchives {
  private readonly tables: Map<string, Table> = new Map()

  constructor(
    private readonly runtime: Runtime,
    private readonly session: Session,
    private all: Stored[],
  ) {}

  tableOf({ table }: Stored): Table {
    return this.tables.get(table!.folder)!
  }

  /** Takes over the archives that a search needs. That may change them and their tables, so it then searches again. */
  async takeFor<Found>(search: (all: Stored[]) => Promise<Found>, needs: (found: Found) => Stored[]): Promise<Found> {
    for (;;) {
      const found = await search(this.all)
      if (!(await this.take(needs(found)))) return found
    }
  }

  /** Also finishes what a stopped run has left in them and in their tables. Says whether any was new. */
  private async take(archives: Stored[]): Promise<boolean> {
    const { runtime, session, tables } = this
    const folders = new Set(archives.map(({ table }) => table!.folder))
    const due = runtime.isDry ? [] : [...folders].filter(folder => !tables.has(folder)).sort()
    for (const folder of due) {
      const table = await openTable(runtime, folder, { kind: 'archive' })
      tables.set(folder, table)
      await foldPurgeLog(table, await settledLog(table, session))
      const { members = [], former = [] } = table.lineage ?? {}
      for (const partition of await session.lookUp(loadDetached))
        if ([...members, ...former].includes(partition.parent.oid)) await attachAgain(session, partition)
      const stored = await readStored(runtime, folder)
      this.all = this.all.map(each => (each.table?.folder === folder ? stored : each))
    }
    return due.length > 0
  }
}
