// Which of a table's files are worth merging.
import { partitionOf } from '../common/partitions.js'
import { groupBy } from '../common/tasks.js'
import { LAYOUTS } from './layouts.js'
import { statusOf, statusSuffix } from './names.js'
import type { TableView } from './table.js'

/** While a partition still gains files, this many of one tier are merged. So a row is written again only a few times. */
const TIER_FILES = 16
/** Bounds the files that one query reads. */
const MOST_FILES = 10_000
/** What a file takes besides its rows, for each column. A merged file has that only once. */
const FOOTER_BYTES = 200

/** The paths of the files that may be merged, by partition and from old to new. */
function partitionsOf(table: TableView): string[][] {
  if (!table.descriptor) return []
  const { rank } = LAYOUTS[table.descriptor.kind]
  const sorted = [...table.files()]
    .flatMap(([path, { foreign, removed, idStamps }]) =>
      foreign || removed || idStamps ? [] : { path, rank: rank(path) },
    )
    .sort((a, b) => a.rank - b.rank || (a.path < b.path ? -1 : 1))
  return [
    ...groupBy(
      sorted.map(({ path }) => path),
      path => `${partitionOf(path)} ${table.file(path)!.sourcePartition} ${statusSuffix(statusOf(path))}`,
    ).values(),
  ]
}

const limitOf = (table: TableView, fileBytes: number): number =>
  Math.min(fileBytes, table.descriptor!.maxFileBytes ?? Infinity)

/** A file of half the limit or more stays as it is. */
const smallAmong = (table: TableView, paths: string[], fileBytes: number): string[] =>
  paths.filter(path => table.file(path)!.bytes < limitOf(table, fileBytes) / 2)

/** Runs of a partition's small files that fit in one. */
function groupsOf(table: TableView, paths: string[], fileBytes: number): string[][] {
  const groups: string[][] = [[]]
  let total = 0
  for (const path of smallAmong(table, paths, fileBytes)) {
    const { bytes } = table.file(path)!
    const share = Math.max(bytes - table.schema.length * FOOTER_BYTES, bytes / 4)
    if (total + share > limitOf(table, fileBytes) || groups.at(-1)!.length === MOST_FILES) {
      groups.push([])
      total = 0
    }
    groups.at(-1)!.push(path)
    total += share
  }
  return groups.filter(group => group.length > 1)
}

/** The groups that leave a table with the fewest files of up to some size. */
export function groupsToMerge(table: TableView, fileBytes: number): string[][] {
  return partitionsOf(table).flatMap(paths => groupsOf(table, paths, fileBytes))
}

/** The groups for a table that is still being written: whole partitions once they are quiet, and otherwise full tiers. */
export function quietGroups(table: TableView, fileBytes: number, isQuiet: (path: string) => boolean): string[][] {
  return partitionsOf(table).flatMap(paths => {
    const isPartition = partitionOf(paths[0]) !== ''
    if (isPartition && paths.every(isQuiet)) return groupsOf(table, paths, fileBytes)
    // a loader that takes each new file of a plain folder would load the merged rows again and again
    if (isPartition && !table.format.hasLog) return []
    const tiers = groupBy(
      smallAmong(table, paths, fileBytes).filter(path => !table.file(path)!.isSized),
      path => table.file(path)!.tier,
    )
    return [...tiers.values()].flatMap(tier => (tier.length >= TIER_FILES ? groupsOf(table, tier, fileBytes) : []))
  })
}
