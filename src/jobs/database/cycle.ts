// One pass over a database's tables, as a job sees it.
import {
  codeOf,
  explain,
  ExportError,
  LeaseError,
  listed,
  OutageError,
  quoted,
  TableError,
} from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import type { Status } from '../../monitor/status.js'
import type { StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import { treatmentsOf } from '../../schema/redactions.js'
import type { TableInfo } from '../../sources/postgres/describe.js'
import { Session } from '../../sources/postgres/session.js'
import type { ConnectionSettings } from '../../sources/postgres/settings.js'
import { labelOf, type SourceTable, type TableName } from '../../sources/postgres/tables.js'
import { WaitError } from '../../sources/postgres/waits.js'
import type { OpenOptions } from '../../table/open.js'
import { unusedColumnsError, unusedTypes } from './chosen-columns.js'
import type { Discovery, FoundTable } from './discover.js'
import type { Folders } from './folders.js'
import { COUNTS, type CycleResult, noResult, type SyncResult } from './result.js'
import { type JobTraits, prepareUpdate, type TableUpdate, type UpdateContext } from './table-update.js'

const OUT_OF_LOCKS = '53200'

/** What a job has done to one table. `files` are the new ones. */
export type Updated = { rows: number; files: StagedRows[] } & Partial<Pick<SyncResult, (typeof COUNTS)[number]>>

/** What snapshot, sync and mirror each add to the runner. */
export interface DatabaseJob
  extends JobTraits, Readonly<Pick<OpenOptions, 'replacesAll' | 'mendsItself' | 'defaultRetainMs' | 'defaultFormat'>> {
  readonly folders: Folders
  /** A table's name in logs and metrics. Default: its label. */
  nameOf?(table: TableName): string
  /** The tables that the options may name though the database no longer has them. */
  mayBeGone?(runtime: Runtime): Promise<TableName[]>
  /** Checks the options against what was found, and gives the tables to export, of all shards. */
  choose(cycle: Cycle): Promise<FoundTable[]>
  /** Brings some tables up to date, whose outputs are open. */
  run(cycle: Cycle, tables: FoundTable[]): Promise<void>
  /** What a cycle has done, in words for its line in the log. */
  outcome?(result: SyncResult, status: Status): string
  /** Forgets what it holds of the output, since another run may have changed that. */
  forget?(): void
}

/** What outlasts a cycle. */
export interface RunContext extends UpdateContext {
  readonly runtime: Runtime
  readonly job: DatabaseJob
  readonly status: Status
  /** Says to start no further table. */
  readonly stop: AbortSignal
}

/** Names the table in an error about it. */
export function aboutTable(table: TableName, cause: unknown): ExportError {
  const error = explain(cause)
  const isGeneral = error instanceof OutageError || error instanceof LeaseError || error.exitCode !== 1
  if (isGeneral || error instanceof TableError) return error
  return new TableError(`Cannot export ${quoted(labelOf(table))}. ${error.message}`, { cause: error.cause })
}

export async function connect(
  { runtime, settings, job }: RunContext,
  to: ConnectionSettings,
  log: Logger,
  poolSize?: number,
): Promise<Session> {
  // a snapshot's conditions and queries see the role's own time zone
  const options = { ...settings, poolSize: poolSize ?? settings.poolSize, inUtc: job.isIncremental, log }
  return Session.open(to, options, runtime.signal)
}

export class Cycle {
  readonly result: CycleResult = { ...noResult(), failures: [] }
  /** How many tables it has not come to, since it was told to stop. */
  left: number = 0
  /** Of several hosts, a cycle keeps to the one whose catalog it has read. */
  private readonly server: ConnectionSettings
  private idle?: Session

  /** `session` is the one that has found the tables. */
  constructor(
    readonly run: RunContext,
    readonly found: Discovery,
    readonly isFirst: boolean,
    session: Session,
    readonly log: Logger,
  ) {
    this.server = session.leader.settings
    this.idle = session
  }

  /** A session for work that keeps to one at a time. The cycle closes it. */
  async session(): Promise<Session> {
    return (this.idle ??= await this.connect())
  }

  /** A further session, which the caller must close. */
  async connect(poolSize?: number): Promise<Session> {
    return connect(this.run, this.server, this.log, poolSize)
  }

  close(): void {
    this.idle = void this.idle?.close()
  }

  logFor(table: TableName): Logger {
    return this.run.job.isIncremental ? this.log.child({ table: this.nameOf(table) }) : this.log
  }

  warn(message: string): void {
    this.run.sayOnce(this.log, 'warn', message)
  }

  /** Reports a table of this shard that is not exported. */
  skip(table: TableName, reason: string, level: 'info' | 'warn' = 'warn'): void {
    if (!this.run.settings.inShard(table)) return
    this.result.skipped.push({ table: labelOf(table), reason })
    // a snapshot's summary has them
    if (this.run.job.isIncremental || level === 'warn')
      this.run.sayOnce(this.logFor(table), level, `Skipping ${quoted(labelOf(table))}: ${reason}.`)
  }

  /** Warns of the names in some `flags` that fit no table. One in `--columns` is an error if the check `isStrict`. */
  warnOfUnused(flags: string, more: string[], isStrict: boolean): void {
    const { found, run } = this
    const all = [...found.tables, ...found.leftOut]
    const error = unusedColumnsError(run.settings.columns, all)
    if (error && isStrict) throw error
    if (error) this.warn(error.message)
    const unused = [...found.unused, ...more, ...unusedTypes(run.settings.columnTypes, all)]
    if (unused.length > 0) this.warn(`No table matches ${listed(unused)} in ${flags}.`)
  }

  /** Takes a snapshot, or joins one, and describes some tables and queries as it sees them. */
  async begin(session: Session, sources: SourceTable[], snapshotId?: string): Promise<TableInfo[]> {
    const queries = this.run.settings.queries.filter(query =>
      sources.some(each => !each.schema && each.name === query.name),
    )
    return session.begin(
      sources.filter(({ schema }) => schema),
      snapshotId,
      queries,
    )
  }

  async prepare(session: Session, source: TableInfo): Promise<TableUpdate> {
    session.setSubject(source)
    return prepareUpdate(this.run, this.found, session, source, this.logFor(source))
  }

  /**
   * Brings tables up to date one by one, over some connections side by side. The tables of a group share a snapshot,
   * which `onSnapshot` is told of. A table that fails is reported, and the rest of its group take a new snapshot.
   * `step` may end the snapshot itself, before it commits.
   */
  async update(
    groups: SourceTable[][],
    step: (update: TableUpdate, endSnapshot: () => Promise<void>) => Promise<Updated>,
    {
      atOnce = 1,
      onSnapshot,
    }: { atOnce?: number; onSnapshot?(session: Session, sources: TableInfo[]): Promise<void> } = {},
  ): Promise<void> {
    const queue = groups.filter(group => group.length > 0)
    const sessions: (Session | undefined)[] = Array.from({ length: Math.min(atOnce, queue.length) })
    if (sessions.length > 1) this.close()
    const work = async (index: number): Promise<void> => {
      for (let group; !this.run.stop.aborted && (group = queue.shift());) {
        let current = group.length > 1 ? undefined : group[0]
        let hasBegun = false
        try {
          const session = (sessions[index] ??= await (sessions.length > 1
            ? this.connect(Math.floor(this.run.settings.poolSize / sessions.length))
            : this.session()))
          const sources = await this.begin(session, group)
          ;[hasBegun, current] = [true, undefined]
          await onSnapshot?.(session, sources)
          let ending: Promise<void> | undefined
          for (const source of sources) {
            current = group[sources.indexOf(source)]
            const endSnapshot = async (): Promise<void> =>
              source === sources.at(-1) ? (ending ??= session.commit()) : undefined
            const update = await this.prepare(session, source)
            this.report(update, await step(update, endSnapshot))
            await endSnapshot()
          }
        } catch (error) {
          sessions[index] = void sessions[index]?.close()
          this.idle = undefined
          const regrouped = !current && !hasBegun ? await this.regroup(group, error) : undefined
          if (regrouped) {
            queue.unshift(...regrouped.filter(each => each.length > 0))
            continue
          }
          if (!current || error instanceof LeaseError) {
            queue.length = 0
            throw error
          }
          this.fail(current, error)
          const rest = group.slice(group.indexOf(current) + 1)
          if (rest.length > 0) queue.unshift(rest)
        }
      }
    }
    await mapSettled(sessions.keys(), atOnce, work).finally(() => {
      for (const session of sessions) if (session !== this.idle) session?.close()
    })
    this.left += queue.flat().length
  }

  /**
   * The groups to try in place of one whose snapshot could not be taken, unless that is of no use. Tables that fail
   * on their own too are reported, and left out.
   */
  private async regroup(group: SourceTable[], error: unknown): Promise<SourceTable[][] | undefined> {
    if (codeOf(error) === OUT_OF_LOCKS) {
      this.warn(
        'The server cannot lock all tables at once, so they show different moments. Raise its max_locks_per_transaction.',
      )
      return [group.slice(0, group.length >> 1), group.slice(group.length >> 1)]
    }
    if (this.run.stop.aborted || (error instanceof OutageError && !(error instanceof WaitError))) return undefined
    const others = await mapSettled(group, 1, async table => {
      const session = await this.session()
      try {
        await this.begin(session, [table])
        await session.commit()
        return [table]
      } catch (own) {
        this.close()
        this.fail(table, own)
        return []
      }
    })
    return others.flat().length < group.length ? [others.flat()] : undefined
  }

  /** Adds what has been committed to a table to the result and the metrics. */
  report({ table, whole: source, recorded, keptOut }: TableUpdate, done: Updated): void {
    const { result, run } = this
    const updated = { ...done, keptOut }
    const redacted = recorded.redactions && treatmentsOf(recorded.redacted ?? [])
    for (const count of COUNTS) result[count] += updated[count] ?? 0
    for (const file of updated.files.toSorted((a, b) => (a.key < b.key ? -1 : 1)))
      result.files.push(run.runtime.describe(file))
    result.tables.push({
      table: labelOf(source),
      path: table.locate(),
      format: table.format.name,
      query: table.needsOwnReader ? table.query : undefined,
      rows: updated.rows,
      writtenBytes: done.writtenBytes,
      columns: table.schema.map(({ name, type }) => ({ name, type })),
      redacted,
    })
    const held = redacted?.filter(({ treatment }) => treatment === 'held back').map(({ path }) => path) ?? []
    run.status.heldColumns.set(this.nameOf(source), held)
    run.status.keptOut += keptOut
    if (done.writtenBytes !== undefined) run.status.stored(this.nameOf(source), done.writtenBytes, table)
    run.status.published([[this.nameOf(source), updated.rows]], updated.files.length)
  }

  /** Logs and counts a table's failure, so that the others can go on. */
  fail(source: TableName, cause: unknown): void {
    const { runtime, tables, status } = this.run
    const [error, log] = [aboutTable(source, cause), this.logFor(source)]
    tables.forget(source)
    this.result.failures.push(error)
    if (runtime.signal.aborted) return log.warn('Abandoned at shutdown. The next run exports these rows.')
    log.error(error.message)
    status.failed(error.message)
  }

  private nameOf(table: TableName): string {
    return this.run.job.nameOf?.(table) ?? labelOf(table)
  }
}
