// Deletes the rows of a table that its archive is proved to hold.
import { withGracePeriod } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import type { Progress } from '../../../monitor/progress.js'
import type { Runtime } from '../../../run/runtime.js'
import { Session } from '../../../sources/postgres/session.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { readRelated, type Stored, withStored } from '../../../stored/find.js'
import { OwnedArchives } from '../../../stored/purges.js'
import { withErasures } from '../../../table/erasures.js'
import { PurgeLog } from '../../../table/purge-log.js'
import { countsByTable } from '../table-counts.js'
import type { Archive } from './archive.js'
import { type PurgeOptions, type PurgeSettings, purgeSettings } from './options.js'
import { dropPartitions, findDroppable } from './partitions.js'
import { type Plan, planPurge, type Target } from './plan.js'
import { findReach } from './reach.js'
import { countOf, IncompletePurge, type PurgeResult } from './result.js'
import { listAsked, RowPurge } from './rows.js'
import { PurgeRun } from './run.js'

/** How long a purge may take after a signal to finish its batch and its record. */
const GRACE_MS = 20_000

/** Takes over the archives that the purge reaches, and plans it by what they hold then. */
async function prepare(runtime: Runtime, session: Session, settings: PurgeSettings, all: Stored[]): Promise<Plan> {
  const owned = new OwnedArchives(runtime, session, all)
  const reach = await owned.takeFor(
    outputs => session.lookUp(connection => findReach(connection, settings, outputs)),
    ({ tables }) => [...tables.values()].map(({ archive }) => archive),
  )
  const plan = await planPurge(runtime, session, settings, reach)
  for (const archive of settings.isDry ? [] : plan.archives) {
    const table = owned.tableOf(archive.stored)
    const since = Math.max(0, ...table.schema.map(column => column.since ?? 0))
    archive.log = new PurgeLog(table, settings.startedMs, { startedMs: settings.startedMs, since })
  }
  return plan
}

/** Runs a task while each archive has its erasures, and those of its related tables. */
async function withAllErasures<T>([archive, ...others]: Archive[], task: () => Promise<T>): Promise<T> {
  if (!archive) return task()
  const table = archive.stored.table!
  const related = await readRelated(table.runtime, table, new Map())
  return withErasures([table, ...related.map(each => each.table!)], erasures => {
    archive.erasures = erasures
    return withAllErasures(others, task)
  })
}

async function purge(run: PurgeRun): Promise<PurgeResult> {
  const { plan, settings } = run
  const droppable = await findDroppable(run)
  const named = [...plan.targets.values()].filter(({ isNamed }) => isNamed)
  // a time alone means the same rows after a partition has gone, so that partition need not be listed
  const early = settings.where === undefined ? undefined : await listAsked(run, named)
  // the server does not detach a partition whose rows are referred to, and only a DELETE follows the keys
  const unreferenced = droppable.filter(({ targets }) => targets.every(({ links }) => links.length === 0))
  const dropped = await dropPartitions(run, unreferenced, target => early?.byTarget.get(target)!.queue.size ?? Infinity)
  const gone = dropped.flatMap(({ targets }) => targets)
  for (const target of gone) early?.byTarget.delete(target)
  const listing =
    early ??
    (await listAsked(
      run,
      named.filter(target => !gone.includes(target)),
    ))
  const stayed = await new RowPurge(run, listing).purge()
  const others = droppable.filter(each => !dropped.includes(each))
  dropped.push(...(await dropPartitions(run, others, () => 0)))

  // restore finds the rows of an inheriting table under its own name
  const isOwn = ({ isNamed, table, archive }: Target): boolean =>
    isNamed && (table.isPartition || archive.info.oid !== table.oid)
  const counts = [...run.deleted].map(([target, rows]) => ({
    table: labelOf(isOwn(target) ? plan.named : target.archive.info),
    rows,
  }))
  const freed = new Set(dropped.flatMap(({ targets }) => targets))
  return {
    dryRun: settings.isDry,
    ...countsByTable(labelOf(plan.named), counts),
    before: plan.by && new Date(settings.beforeMs!).toISOString(),
    by: plan.by?.name,
    droppedPartitions: dropped.map(({ tree }) => labelOf(tree[0])),
    rowsInPlace: [...run.deleted].reduce((sum, [target, rows]) => sum + (freed.has(target) ? 0 : rows), 0),
    stayed,
    unusableFiles: plan.archives.flatMap(({ unusableFiles }) => unusableFiles),
    publications: plan.publications,
    omissions: plan.omissions,
  }
}

/** Rejects with an `IncompletePurge` if a row that was asked for is still there, unless it is a dry run. */
export async function runPurge(options: PurgeOptions, log: Logger): Promise<PurgeResult> {
  const settings = await purgeSettings(options)
  const { signal: stop } = options
  stop?.throwIfAborted()
  let graceMs = 0
  const purgeUntil = (signal: AbortSignal): Promise<PurgeResult> =>
    withStored(settings.from, { ...options, signal, writes: !settings.isDry }, log, async (all, runtime) => {
      const { access } = settings
      const sessionOptions = { ...access, inUtc: false, isAsPsql: true, log }
      const session = await Session.open(access.connection, sessionOptions, runtime.signal)
      let progress: Progress | undefined
      try {
        const plan = await prepare(runtime, session, settings, all)
        graceMs = settings.isDry ? 0 : GRACE_MS
        progress = options.progress?.(`${settings.isDry ? 'Proving' : 'Purging'} ${labelOf(plan.named)}`, 'row')
        const run = new PurgeRun(session, settings, plan, log, progress, stop)
        const fold = async (): Promise<void> => {
          for (const archive of plan.archives) await archive.log?.fold()
        }
        const done = await withAllErasures(plan.archives, () => purge(run)).catch(async error => {
          if (run.rows > 0 && !settings.isDry) log.warn(`It had purged ${formatCount(run.rows, 'row')} when it failed.`)
          // the next run does this otherwise
          await fold().catch(() => {})
          throw error
        })
        await fold()
        return done
      } finally {
        progress?.stop()
        session.close()
      }
    })
  const result = await withGracePeriod(stop, () => graceMs, purgeUntil)
  if (!result.dryRun && countOf(result.stayed) > 0) throw new IncompletePurge(result)
  return result
}
