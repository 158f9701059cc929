// Loads stored rows back into their table, in one transaction.
import { codeOf, ExportError, messageOf } from '../../../common/errors.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Runtime } from '../../../run/runtime.js'
import { accessOf } from '../../../sources/postgres/options.js'
import { lockDefinitions } from '../../../sources/postgres/constraints.js'
import { copyRowsIn, createTable, insertTogether } from '../../../sources/postgres/restore.js'
import { type PendingCommit, pendingCommit } from '../../../sources/postgres/commit-outcome.js'
import { Session } from '../../../sources/postgres/session.js'
import { type Hierarchy, labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { type Stored, withStored } from '../../../stored/find.js'
import { OwnedArchives, recording, settledLog } from '../../../stored/purges.js'
import { openFiles } from '../../../table/files.js'
import { isPurged } from '../../../table/names.js'
import { PurgeLog, withStatuses } from '../../../table/purge-log.js'
import type { FilePart } from '../../../table/row-status.js'
import { countsByTable } from '../table-counts.js'
import { chooseWithChildren } from './cascade.js'
import { newColumnsFor } from './columns.js'
import type { Load } from './load.js'
import { checkOptions, type RestoreOptions, type RestoreResult } from './options.js'
import { findRoutes, holds, refusal, type Route, type Routes } from './routes.js'
import { TableRestore } from './table.js'

/** What to do about a COPY that the server has refused, by the code of its error. */
const ADVICE: Record<string, string | undefined> = {
  '23502': 'Give that column a default, or load a new table with --into.',
  '23503': 'Restore the rows that these refer to first.',
  '23505': 'Leave those rows out with --where, or load a new table with --into.',
}

/** Whether a restore changes which rows of its output count as purged. */
const isRecorded = ({ stored, isSource }: Route): boolean => isSource && stored.kind === 'archive'

/** The table of a route. A child that inherits from it counts as part of it only if the output has its rows. */
function targetOf(hierarchy: Hierarchy, { relation, stored, isSource }: Route): SourceTable {
  const members = isSource ? stored.table!.lineage!.members : []
  const apart = relation!.kind === 'p' || relation!.hypertable ? [] : hierarchy.family(relation!).slice(1)
  return { ...relation!, excluded: apart.map(({ oid }) => oid).filter(oid => !members.includes(oid)) }
}

/** The loads that can go one by one, parents first, and the rest, which wait for each other. */
function inOrder({ hierarchy, keys }: Routes, tables: TableRestore[]): [Load[], Load[]] {
  const routes = new Map(
    tables.flatMap(({ route, loads }) => loads.filter(({ rows }) => rows > 0).map(load => [load, route] as const)),
  )
  const refers = (child: Load, parent: Load): boolean =>
    child !== parent &&
    keys.some(
      key => holds(hierarchy, routes.get(child)!, key.child) && holds(hierarchy, routes.get(parent)!, key.parent),
    )
  const [ordered, rest] = [[] as Load[], [...routes.keys()]]
  for (let next; (next = rest.findIndex(load => !rest.some(other => refers(load, other)))) >= 0;)
    ordered.push(...rest.splice(next, 1))
  return [ordered, rest]
}

class Restore {
  private readonly omissions: string[] = []

  constructor(
    private readonly runtime: Runtime,
    private readonly session: Session,
    private readonly options: RestoreOptions,
    private readonly routes: Routes,
  ) {}

  /** `logs` has one for each route that is recorded. */
  async run(logs: Map<Route, PurgeLog<PendingCommit>>): Promise<RestoreResult> {
    const { session, options, routes } = this
    const { dryRun = false } = options
    const [named] = routes.all
    const files: FilePart[][] = []
    for (const route of routes.all) files.push(await this.filesOf(route))
    const first = lockDefinitions(
      routes.all.flatMap(({ relation }) => relation ?? []),
      !dryRun,
    )
    return recording(session, { writes: true, first }, async append => {
      const tables = await this.plan(files)
      let otherRows = 0
      for (const table of tables) if (table.route.isRequested) otherRows += await table.countOthers(options.where)
      const createdPartitions = []
      for (const table of tables) createdPartitions.push(...(await table.createPartitions()))
      if (!dryRun) await this.load(tables)
      for (const table of dryRun ? [] : tables) {
        const [witness, log] = [await table.prove(), logs.get(table.route)]
        await table.moveSequences()
        if (witness && log)
          await append(log, await pendingCommit(session, routes.origin, witness), await table.purgedRows())
      }
      // even a dry run makes the table for --into
      if (dryRun) await session.query('ROLLBACK')
      const counts = tables.map(({ route, rows }) => ({ table: labelOf(route.into), rows }))
      return {
        dryRun,
        ...countsByTable(labelOf(named.into), counts),
        createdTable: !named.relation,
        skipped: tables.flatMap(({ loads }) => loads).reduce((sum, { skipped }) => sum + skipped, 0),
        otherRows,
        createdPartitions,
        omissions: [...this.omissions, ...tables.flatMap(({ omissions }) => omissions)],
      }
    })
  }

  /** The files of an output, each with the status of its rows. */
  private async filesOf({ stored, into }: Route): Promise<FilePart[]> {
    const { table, kind, files, missing } = stored
    const { allRows, allowOmissions } = this.options
    if (table!.externalChange) throw refusal(into, table!.externalChangeMessage!)
    const lost = missing.filter(path => allRows || kind !== 'archive' || isPurged({ path }))
    if (lost.length > 0 && !allowOmissions)
      throw refusal(
        into,
        `${table!.locate(lost[0])} is missing. Put it back, or pass --allow-omissions to load the rest.`,
      )
    this.omissions.push(...lost.map(path => `the missing file ${table!.locate(path)}`))
    return withStatuses(table!, await openFiles(this.runtime, files, table), await settledLog(table!, this.session))
  }

  private async plan(files: FilePart[][]): Promise<TableRestore[]> {
    const { session, options, routes } = this
    const [{ relation, into }] = routes.all
    const engine = await this.runtime.engine('grouping')
    const made = relation
      ? undefined
      : {
          ...into,
          oid: await createTable(session, into, newColumnsFor(routes.all, files)),
          kind: 'r',
          granted: true,
          excluded: [],
        }
    const tables: TableRestore[] = []
    for (const [index, route] of routes.all.entries())
      tables.push(
        await TableRestore.open(
          engine,
          session,
          route,
          made ?? targetOf(routes.hierarchy, route),
          files[index],
          options,
        ),
      )
    const choices = options.cascade ? await chooseWithChildren(engine, routes, tables, options.where) : []
    for (const [index, table] of tables.entries()) await table.plan(choices[index] ?? { where: options.where })
    return tables
  }

  private async load(tables: TableRestore[]): Promise<void> {
    const { session, routes } = this
    const total = tables.reduce((sum, { rows }) => sum + rows, 0)
    const progress = this.options.progress?.(`Restoring ${labelOf(routes.all[0].into)}`, 'row')
    let sent = 0
    const onRows = (rows: number): void => progress?.update((sent += rows), Math.min(sent / total, 0.99))
    const [ordered, rest] = inOrder(routes, tables)
    try {
      for (const load of ordered) await copyRowsIn(session, load.insert(onRows))
      await insertTogether(
        session,
        rest.map(load => load.insert(onRows)),
      )
      await session.query('SET CONSTRAINTS ALL IMMEDIATE')
    } catch (error) {
      const code = codeOf(error) ?? ''
      if (!/^2[23]/.test(code)) throw error
      throw new ExportError(
        `Nothing was restored. ${messageOf(error)} ${ADVICE[code] ?? 'Load a new table with --into.'}`,
      )
    } finally {
      progress?.stop()
    }
  }
}

async function restore(
  runtime: Runtime,
  session: Session,
  options: RestoreOptions,
  all: Stored[],
): Promise<RestoreResult> {
  const owned = new OwnedArchives(runtime, session, all)
  const routes = await owned.takeFor(
    outputs => session.lookUp(connection => findRoutes(connection, options, outputs)),
    found => found.all.filter(isRecorded).map(({ stored }) => stored),
  )
  const recorded = options.dryRun ? [] : routes.all.filter(isRecorded)
  const logs = new Map(
    recorded.map(route => [route, new PurgeLog<PendingCommit>(owned.tableOf(route.stored), Date.now())]),
  )
  const result = await new Restore(runtime, session, options, routes).run(logs)
  for (const log of logs.values()) await log.fold()
  return result
}

export async function runRestore(options: RestoreOptions, log: Logger): Promise<RestoreResult> {
  checkOptions(options)
  const access = accessOf({ ...options, allowRowSecurity: false })
  return withStored(options.from, { ...options, writes: !options.dryRun }, log, async (all, runtime) => {
    const session = await Session.open(access.connection, { ...access, inUtc: false, log }, runtime.signal)
    return restore(runtime, session, options, all).finally(() => session.close())
  })
}
