// What a proof of a backfill takes from the plan of its run: the range and, under `--shard`, one share.
import { ExportError, quoted, UsageError } from '../../common/errors.js'
import { parseShard } from '../../common/shard.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import type { EventSettings } from '../../stored/events.js'
import type { Stored } from '../../stored/find.js'
import { rangeOf, Runs } from '../../stored/runs.js'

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
}

/** Gives nothing unless the outputs are one committed backfill. */
export async function backfillScope(all: Stored[], shard: string | undefined): Promise<BackfillScope | undefined> {
  const stored = all.find(({ kind }) => kind === 'backfill')
  if (!stored || stored.unfinished) return undefined
  const [{ place, files }, table] = [stored, stored.table!]
  if (all.length > 1) throw new UsageError(`${place} is a backfill among other outputs. Verify them one at a time.`)
  const runs = new Runs(table.runtime.store, table.folder)
  const plan = await runs.find((table.settings as EventSettings).run!, await runs.last())
  if (shard === undefined) return { stored, range: plan && rangeOf(plan) }
  const [index, count] = parseShard(shard)
  const shardOf = ({ path }: { path: string }): number => Number(table.file(path)?.sourcePartition)
  if (!plan || files.some(file => Number.isNaN(shardOf(file))))
    throw new ExportError(`${place} no longer tells which rows each shard wrote. Leave out --shard.`)
  if (count !== plan.shares.length)
    throw new UsageError(`The run ${quoted(plan.id)} had ${plan.shares.length} shards. Give --shard that number as N.`)
  const [own, listed] = [plan.shares[index], plan.shares.flat()].map(items => new Set(items.map(({ name }) => name)))
  const ownFiles = files.filter(file => shardOf(file) === index)
  return { stored: { ...stored, files: ownFiles }, range: rangeOf(plan), share: { own, all: listed } }
}
