// Goes over a database's tables for snapshot, sync and mirror alike.
import { randomBytes } from 'node:crypto'

import { ExportError, LeaseError, messageOf, quoted } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import type { Status } from '../../monitor/status.js'
import type { Runtime } from '../../run/runtime.js'
import { type DatabaseId, databaseIn, isSameDatabase, originOf } from '../../sources/postgres/database-id.js'
import { attachAgain } from '../../sources/postgres/purge/partitions.js'
import { isExcluded, labelOf } from '../../sources/postgres/tables.js'
import { settlePurges } from '../../stored/purges.js'
import { recordWithoutTable } from '../../table/exclusions.js'
import { type Excluded, withArticle } from '../../table/state/entries.js'
import type { TableView } from '../../table/table.js'
import { connect, Cycle, type DatabaseJob, type RunContext } from './cycle.js'
import { discover, type FoundTable } from './discover.js'
import { checkNoneReturns, followExclusions, recordedIn, withoutPatternTables } from './exclusions.js'
import { applyToLeftovers } from './leftover-rules.js'
import { OldFiles } from './leftovers.js'
import type { DatabaseSettings } from './options.js'
import { followRenames } from './renames.js'
import type { CycleResult } from './result.js'
import { Rules } from './rules.js'
import { OutputTables } from './tables.js'

function checkSource(table: TableView, database: DatabaseId): void {
  if (table.source === undefined || isSameDatabase(table.source, database)) return
  throw new ExportError(
    `${table.locate()} is ${withArticle(table.descriptor!.kind)} of another database, named ${quoted(databaseIn(table.source)!.name)}. Choose another output or, if this database takes that one's place, pass --accept-new-source.`,
  )
}

export class Runner implements RunContext {
  readonly tables: OutputTables
  rules?: Rules
  exported: Set<string> = new Set()
  /** What `--exclude` stands for: in full for the `first` table, and in `short` for the others. */
  private excluded: { all: Excluded[]; short: Excluded[]; first?: number } = { all: [], short: [] }
  private readonly said: Set<string> = new Set()
  private readonly oldFiles: OldFiles = new OldFiles()
  private hasChosen: boolean = false
  private hasRuledLeftovers: boolean = false

  constructor(
    readonly runtime: Runtime,
    readonly settings: DatabaseSettings,
    readonly job: DatabaseJob,
    readonly status: Status,
    readonly stop: AbortSignal,
  ) {
    const { kind, folders, replacesAll, mendsItself, defaultRetainMs, defaultFormat } = job
    const { format, retainMs, catalog, newColumns } = settings
    this.tables = new OutputTables(runtime, folders, {
      kind,
      replacesAll,
      mendsItself,
      defaultRetainMs,
      defaultFormat,
      format,
      retainMs,
      catalog,
      newColumns,
    })
  }

  /** Runs one cycle. A table's failure is logged and counted while the others go on, unless the job fails as a whole. */
  async runCycle(): Promise<CycleResult> {
    const { runtime, settings, job, status } = this
    const startedMs = Date.now()
    const log = job.isIncremental ? runtime.log.child({ cycle: randomBytes(4).toString('hex') }) : runtime.log
    const session = await connect(this, settings.connection, log)
    let cycle: Cycle | undefined
    let sources: FoundTable[]
    try {
      const mayBeGone = await job.mayBeGone?.(runtime)
      let found = await discover(session, settings, mayBeGone)
      const abandoned = found.detached.filter(({ isAbandoned }) => isAbandoned && !runtime.isDry)
      for (const partition of abandoned)
        await attachAgain(session, partition).catch(error => this.sayOnce(log, 'warn', messageOf(error)))
      if (abandoned.length > 0) found = await discover(session, settings, mayBeGone)
      cycle = new Cycle(this, found, !this.hasChosen, session, log)
      sources = await this.export(cycle)
    } catch (error) {
      this.forget()
      throw error
    } finally {
      if (cycle) cycle.close()
      else session.close()
    }
    const { result, left } = cycle
    if (left > 0)
      result.failures.push(new ExportError(`Stopped before ${formatCount(left, 'table')} had been checked.`))
    status.exported(startedMs)
    if (result.failures.length === 0) status.completeUntilMs = startedMs
    const failed = result.failures.length > 0 ? `, ${result.failures.length} failed` : ''
    if (job.outcome)
      log.info(
        `Checked ${formatCount(sources.length - left, 'table')}${failed}: ${job.outcome(result, status)} in ${Date.now() - startedMs} ms.`,
      )
    return result
  }

  /** Forgets the open tables, since another run may have changed them. */
  forget(): void {
    this.tables.forget()
    this.job.forget?.()
  }

  exclusionsFor({ oid }: FoundTable): Excluded[] {
    return oid === this.excluded.first ? this.excluded.all : this.excluded.short
  }

  sayOnce(log: Logger, level: 'info' | 'warn', message: string): void {
    if (!this.said.has(message)) log[level](message)
    this.said.add(message)
  }

  /** Returns the tables of this shard. */
  private async export(cycle: Cycle): Promise<FoundTable[]> {
    const { settings, tables, job } = this
    const { found, result } = cycle
    const { database, unreadable, missed } = found
    tables.expire()
    for (const { table, reason } of unreadable) cycle.skip(table, reason)
    for (const { table, reason } of missed) cycle.skip(table, reason, 'info')
    const chosen = await job.choose(cycle)
    this.hasChosen = true
    const own = chosen.filter(settings.inShard)
    await tables.locate(cycle.found.tables)
    const recorded = cycle.isFirst ? await recordedIn(cycle) : this.excluded.all
    const excluded = await followExclusions(cycle, this.excluded.all, recorded)
    await checkNoneReturns(cycle, own, recorded)
    this.excluded = { all: excluded, short: withoutPatternTables(excluded), first: own[0]?.oid }
    if (own.length === 0 && cycle.isFirst) await recordWithoutTable(this.runtime, this.excluded.short)
    const rules = this.rules ?? (await Rules.gather(cycle, own))
    const open = await this.settle(
      cycle,
      await this.open(
        cycle,
        own.filter(source => this.isWhole(cycle, source)),
      ),
    )
    if (job.isIncremental && !settings.acceptNewSource) for (const each of open) checkSource(tables.of(each)!, database)
    // shards move nothing, since another shard may own the new folder
    if (job.keepsRows && !settings.isSharded)
      await followRenames(tables, originOf(database), open, async table => settlePurges(table, await cycle.session()))
    rules.followNames(cycle, open)
    if (rules.redactions && !this.hasRuledLeftovers) await applyToLeftovers(cycle, rules.redactions, open)
    this.hasRuledLeftovers ||= result.failures.length === 0
    this.rules = rules
    await job.run(cycle, open)
    await this.oldFiles.expire(cycle)
    this.skipDetached(cycle, open)
    this.exported = new Set(open.flatMap(each => tables.of(each)?.folder ?? []))
    return own
  }

  /** Reports the tables that have left one of `sources`, and that no export follows now. */
  private skipDetached(cycle: Cycle, sources: FoundTable[]): void {
    const { hierarchy, database, tables, leftOut } = cycle.found
    const chosen = new Set([...tables, ...leftOut].map(({ oid }) => oid))
    for (const source of sources) {
      const { origin, former = [] } = this.tables.of(source)?.lineage ?? {}
      for (const table of origin === originOf(database) ? former.flatMap(oid => hierarchy.byOid.get(oid) ?? []) : []) {
        const isChosen = hierarchy.withAncestors(table).some(({ oid }) => chosen.has(oid))
        if (!isChosen && !isExcluded(table, this.settings.choice?.exclude))
          cycle.skip(
            table,
            `it was detached from ${quoted(labelOf(source))}; name it with --table in a further run`,
            'info',
          )
      }
    }
  }

  /** Fails a table that lacks a partition for a purge's sake, unless a later cycle will see what has become of that. */
  private isWhole(cycle: Cycle, source: FoundTable): boolean {
    const { detached, hierarchy } = cycle.found
    const members = detached.length > 0 && hierarchy.byOid.has(source.oid) ? hierarchy.membersOf(source) : []
    const lacking = detached.find(
      ({ parent, isAbandoned }) =>
        (isAbandoned || !this.job.isIncremental) && members.some(({ oid }) => oid === parent.oid),
    )
    if (lacking)
      cycle.fail(
        source,
        new ExportError(
          `A purge has detached its partition ${quoted(labelOf(lacking))}. Let that end, or run it again.`,
        ),
      )
    return !lacking
  }

  /** Returns the tables whose outputs have no purge in doubt any more. */
  private async settle(cycle: Cycle, sources: FoundTable[]): Promise<FoundTable[]> {
    const settled = await mapSettled(sources, 1, async source =>
      settlePurges(this.tables.of(source)!, await cycle.session()).then(
        () => [source],
        error => (error instanceof LeaseError ? Promise.reject(error) : (cycle.fail(source, error), [])),
      ),
    )
    return settled.flat()
  }

  /** Returns the tables whose outputs can be opened. */
  private async open(cycle: Cycle, sources: FoundTable[]): Promise<FoundTable[]> {
    const { tables, job } = this
    const opened = await mapSettled(sources, 16, source =>
      tables.open(tables.folderOf(source)).then(
        () => [source],
        error => {
          if (error instanceof LeaseError || !job.isIncremental) throw error
          cycle.fail(source, error)
          return []
        },
      ),
    )
    return opened.flat()
  }
}
