// Finds the run that a shard belongs to, or begins it.
import { posix } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

import { ExportError, quoted } from '../../../common/errors.js'
import { partitionKeysFor } from '../../../common/partitions.js'
import { withRemembered } from '../../../schema/redactions.js'
import { TimeRange } from '../../../sources/json/time-range.js'
import { type EventSettings, LINES } from '../../../stored/events.js'
import { isCommitted, type Run, type RunPlan, type Runs } from '../../../stored/runs.js'
import { checkErasuresPresent, erasurePaths } from '../../../table/erasures.js'
import { asJson, type Descriptor, withArticle } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import { withDefaults } from '../options.js'
import type { EventRun } from '../run.js'
import type { BackfillSettings } from './options.js'
import { shareOut, type Work } from './work.js'

/** What one shard works with. */
export interface Backfill {
  run: EventRun
  own: BackfillSettings
  work: Work
  runs: Runs
  /** The table as it was when the shard started. */
  table: TableView<EventSettings>
}

export function descriptorOf({ folder }: TableView, { settings }: RunPlan): Descriptor {
  return {
    kind: 'backfill',
    time: [],
    partitions: partitionKeysFor(settings.partitionBy),
    prefix: posix.basename(folder),
  }
}

/** The settings on which the digest of a record depends. */
const digestBasis = ({ payloadOnly, fields, reading, redactions }: Partial<EventSettings>): unknown =>
  asJson({ payloadOnly, fields, reading, redactions })

/** The settings that are asked for, with the rules about personal data of the table and of the run before. */
function settingsFor({ run, own, table }: Backfill, before: RunPlan | undefined): EventSettings {
  const all = [run.settings.asked, table.settings, before?.settings ?? {}]
  const redactions = all
    .map(each => each.redactions)
    .reduce((rules, more) => withRemembered(rules, more, table.locate()))
  const plainColumns = [...new Set(all.flatMap(each => each.plainColumns ?? []))]
  return { ...withDefaults({ ...run.settings.asked, redactions, plainColumns }), run: own.id }
}

async function newPlan(backfill: Backfill, before: Run | undefined): Promise<RunPlan> {
  const { run, own, work, table } = backfill
  const [place, kind, { format = table.format.name, catalog }] = [table.locate(), table.descriptor?.kind, run.settings]
  if (kind && kind !== 'backfill')
    throw new ExportError(`${place} holds ${withArticle(kind)}, which no run replaces. Choose another --filename.`)
  if ((kind || before) && !own.overwrites) {
    const isOpen = before && !isCommitted(table, before.id)
    throw new ExportError(
      `${place} has the ${isOpen ? 'unfinished' : 'table of the'} run ${quoted(isOpen ? before.id : table.settings.run!)}. Check --run-id, or pass --overwrite to replace that.`,
    )
  }
  if (kind && (format !== table.format.name || (catalog && !table.catalog)))
    throw new ExportError(`${place} has another format or catalog. Leave those options out, or choose another output.`)
  const settings = settingsFor(backfill, before)
  await checkErasuresPresent(table)
  const erasures = await erasurePaths(table)
  if (erasures.length > 0 && !isDeepStrictEqual(digestBasis(settings), digestBasis(table.settings)))
    throw new ExportError(
      `Rows have been erased from ${place}, and with other rules, fields or options for reading they would come back. Keep those as they were, or export to another output and erase there.`,
    )
  const { startMs, endMs } = run.limits.range
  // a stream goes on, and all shards must take it up to the same moment
  const range = new TimeRange(startMs, run.source === LINES ? endMs : Math.min(endMs, Date.now()))
  return {
    ...{ id: own.id, source: run.source, asked: own.asked, settings, tableFormat: format, erasures },
    range: asJson([range.startMs, range.endMs]),
    shares: shareOut(await work.list(run.within(range)), own.shards),
  }
}

function checkAgreement({ run, own }: Backfill, { id, source, asked }: RunPlan): void {
  const names = Object.keys({ ...asked, ...own.asked })
  const other = source === run.source ? names.find(name => !isDeepStrictEqual(asked[name], own.asked[name])) : 'source'
  if (other)
    throw new ExportError(
      `The run ${quoted(id)} was started with another ${other}. Give all its shards the same, or start a run with another --run-id and --overwrite.`,
    )
}

/** Gives nothing for a run that is only remembered as finished. */
export async function joinRun(backfill: Backfill): Promise<Run | undefined> {
  const { own, runs, table } = backfill
  for (;;) {
    const last = await runs.last()
    const found = await runs.find(own.id, last)
    if (found) checkAgreement(backfill, found)
    if (found || isCommitted(table, own.id)) return found
    await runs.begin({ ...(await newPlan(backfill, await runs.at(last))), number: last + 1 })
    // whichever run has got that number, it has closed the earlier ones
    await runs.clear(last)
  }
}
