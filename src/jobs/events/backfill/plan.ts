// Finds the run that a shard belongs to, or begins it.
import { randomBytes } from 'node:crypto'
import { posix } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

import { ExportError, quoted } from '../../../common/errors.js'
import { partitionKeysFor } from '../../../common/partitions.js'
import { formatCount } from '../../../common/units.js'
import { withRemembered } from '../../../schema/redactions.js'
import { ERASED_OTHERWISE, hasSameDigests } from '../../../stored/erased-records.js'
import type { EventSettings } from '../../../stored/events.js'
import {
  isCommitted,
  NEW_RUN_ADVICE,
  notAmong,
  rangeRead,
  runIdOf,
  type RunPlan,
  type Runs,
  type WorkItem,
} from '../../../stored/runs.js'
import { erasurePaths } from '../../../table/erasures.js'
import { checkErasuresPresent } from '../../../table/lost-erasures.js'
import { asJson, type Descriptor, withArticle } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import { withDefaults } from '../options.js'
import type { EventRun } from '../run.js'
import { checkStillExcluded } from '../still-excluded.js'
import { checkFields } from '../wrapping.js'
import type { BackfillSettings } from './options.js'
import { shareOut, type Work } from './work.js'

/** Every shard reads the list of work as one text. */
const MOST_ITEMS = 2_000_000

/** What a shard has before it knows its run. */
export interface ShardStart {
  run: EventRun
  options: BackfillSettings
  work: Work
  runs: Runs
  /** The table as it was when the shard started. */
  table: TableView<EventSettings>
}

/** A shard of a run that is still open. */
export interface Backfill extends ShardStart {
  plan: RunPlan
  shares: WorkItem[][]
}

export function descriptorOf({ table, plan }: Backfill): Descriptor {
  const partitions = partitionKeysFor(plan.settings.partitionBy)
  return { kind: 'backfill', time: [], partitions, prefix: posix.basename(table.folder) }
}

/** Fails if a table's folder has Parquet files that no run wrote, which a run must neither delete nor mix with its own. */
export async function checkOnlyOwnFiles(table: TableView): Promise<void> {
  const { intact, unknown } = await table.list()
  const [other] = [...intact.filter(({ path }) => table.file(path)!.foreign), ...unknown]
  if (other)
    throw new ExportError(
      `${table.runtime.store.locate(other.key)} lies in the table's folder, and no run of it wrote that. Move it away, or choose another --filename.`,
    )
}

/** The settings that are asked for, with the table's rules about personal data and those of an unfinished run. */
function settingsFor({ run, options, table }: ShardStart, before: RunPlan | undefined): EventSettings {
  const { asked } = run.settings
  const redactions = [asked, table.settings, before?.settings]
    .map(each => each?.redactions)
    .reduce((rules, more) => withRemembered(rules, more, table.locate()))
  const plainColumns = [...new Set([asked, table.settings].flatMap(each => each.plainColumns ?? []))]
  return { ...withDefaults({ ...asked, redactions, plainColumns }), runId: options.id }
}

/** Fails unless a new run may replace what the folder has. */
async function checkReplaceable({ run, options, table }: ShardStart, before: RunPlan | undefined): Promise<void> {
  const [place, kind, { format = table.format.name, catalog }] = [table.locate(), table.descriptor?.kind, run.settings]
  if (kind && kind !== 'backfill')
    throw new ExportError(`${place} holds ${withArticle(kind)}, which no run replaces. Choose another --filename.`)
  if ((kind || before) && !options.overwrites) {
    const isOpen = before && !isCommitted(table, before.id)
    const what = isOpen ? `unfinished run ${quoted(before.id)}` : `table of the run ${quoted(runIdOf(table)!)}`
    throw new ExportError(`${place} has the ${what}. Check --run-id, or pass --overwrite to replace that.`)
  }
  if (kind && (format !== table.format.name || (catalog && !table.catalog)))
    throw new ExportError(`${place} has another format or catalog. Leave those options out, or choose another output.`)
  await checkOnlyOwnFiles(table)
  await checkErasuresPresent(table)
}

async function newPlan(start: ShardStart, before: RunPlan | undefined): Promise<RunPlan> {
  const { run, options, table } = start
  await checkReplaceable(start, before)
  const [settings, erasures] = [settingsFor(start, before), await erasurePaths(table)]
  if (erasures.length > 0 && !hasSameDigests(settings, table.settings))
    throw new ExportError(
      `Rows have been erased from ${table.locate()}, and with other rules, fields or options for reading they would come back. Keep those as they were, or export to another output and erase there.`,
    )
  if (table.position(ERASED_OTHERWISE))
    throw new ExportError(
      `Rows have been erased from an earlier version of ${table.locate()} that had other options, so they would come back. Export to another output, and erase there.`,
    )
  const [earlier, now] = [before, options].map(each => (each?.asked['--exclude'] ?? []) as string[])
  if (!options.scans) checkStillExcluded(earlier, now, `The last run of ${table.locate()} left out`)
  checkFields(settings, false, run.limits.range)
  const [{ id, shards, asked }, { source, limits }] = [options, run]
  return {
    ...{ number: (before?.number ?? 0) + 1, token: randomBytes(8).toString('hex') },
    ...{ id, shards, source, asked, settings, erasures },
    tableFormat: run.settings.format ?? table.format.name,
    range: asJson([limits.range.startMs, limits.range.endMs]),
    startedMs: Date.now(),
  }
}

function checkAgreement({ run, options }: ShardStart, { id, source, asked }: RunPlan): void {
  const names = Object.keys({ ...asked, ...options.asked })
  const other =
    source === run.source ? names.find(name => !isDeepStrictEqual(asked[name], options.asked[name])) : 'source'
  if (other)
    throw new ExportError(
      `The run ${quoted(id)} was started with another ${other}. Give all its shards the same. Or: ${NEW_RUN_ADVICE}`,
    )
}

/** Fails if a finished run's id is used again for input that it has not read, which would otherwise pass for exported. */
export async function checkNothingNew({ run, work, runs }: ShardStart, plan: RunPlan): Promise<void> {
  const [other] = notAmong(await work.list(run), (await runs.sharesOf(plan)).flat())
  if (other)
    throw new ExportError(
      `The run ${quoted(plan.id)} has finished, and ${quoted(other.name)} is new or has changed since it began. ${NEW_RUN_ADVICE}`,
    )
}

/** Gives nothing for a run that is only remembered as finished. */
export async function joinRun(start: ShardStart): Promise<RunPlan | undefined> {
  const { run, options, work, runs, table } = start
  for (;;) {
    // in this order, so that a run which begins meanwhile takes the number and is not closed
    const [before, found] = [await runs.last(), await runs.last(options.id)]
    if (found) checkAgreement(start, found)
    if (found || isCommitted(table, options.id)) return found
    const plan = await newPlan(start, before)
    const items = await work.list(run.within({ range: rangeRead(plan) }))
    if (items.length > MOST_ITEMS)
      throw new ExportError(`A run takes at most ${formatCount(MOST_ITEMS, 'file')}. Make several tables of the input.`)
    await runs.begin(plan, shareOut(items, plan.shards))
    // whichever run has got that number, it has closed the earlier ones
    await runs.clear(plan.number - 1, Boolean(plan.settings.redactions))
  }
}
