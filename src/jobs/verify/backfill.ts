// What a proof of a backfill takes from the plan of its run: the range and, under `--shard`, one share.
import { ExportError, quoted, UsageError } from '../../common/errors.js'
import { parseShard } from '../../common/shard.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { omitsValues } from '../../stored/erased-records.js'
import { LINES } from '../../stored/events.js'
import type { Stored } from '../../stored/find.js'
import { erasedCountOf, rangeOf, runIdOf, Runs, type WorkItem } from '../../stored/runs.js'
import { erasurePaths } from '../../table/erasures.js'

/** The names of the files or buckets of one shard, and those of all. */
export interface Share {
  own: Set<string>
  all: Set<string>
}

export interface BackfillScope {
  range?: TimeRange
  share?: Share
  /** The output with the files that are to be read. */
  stored: Stored
  /** How many of the records that the run has read are no rows, since they have been erased. */
  erased?: number
  /** The files that the run has read, if records have been erased and are known by what the table had of them. */
  readFiles?: WorkItem[]
}

/** Gives nothing unless the outputs are one committed backfill. */
export async function backfillScope(all: Stored[], shard: string | undefined): Promise<BackfillScope | undefined> {
  const stored = all.find(({ kind }) => kind === 'backfill')
  if (!stored || stored.unfinished) return undefined
  const [{ place, files }, table] = [stored, stored.table!]
  if (all.length > 1) throw new UsageError(`${place} is a backfill among other outputs. Verify them one at a time.`)
  const runs = new Runs(table.runtime.store, table.folder)
  const plan = await runs.last(runIdOf(table))
  const isByContent = plan?.source === LINES && omitsValues(plan.settings) && (await erasurePaths(table)).length > 0
  const readFiles = isByContent ? (await runs.sharesOf(plan)).flat() : undefined
  if (shard === undefined) return { stored, range: plan && rangeOf(plan), erased: erasedCountOf(table), readFiles }
  const [index, count] = parseShard(shard)
  const shardOf = ({ path }: { path: string }): number | undefined => table.file(path)?.shard
  if (!plan || files.some(file => shardOf(file) === undefined))
    throw new ExportError(`${place} no longer tells which rows each shard wrote, as after compact. Leave out --shard.`)
  if (count !== plan.shards)
    throw new UsageError(`The run ${quoted(plan.id)} had ${plan.shards} shards. Give --shard that number as N.`)
  const shares = await runs.sharesOf(plan)
  const [own, listed] = [shares[index], shares.flat()].map(items => new Set(items.map(({ name }) => name)))
  const ownFiles = files.filter(file => shardOf(file) === index)
  const erased = erasedCountOf(table, index)
  return {
    stored: { ...stored, files: ownFiles },
    range: rangeOf(plan),
    share: { own, all: listed },
    erased,
    readFiles,
  }
}
