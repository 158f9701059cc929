// How each kind of table names its files.
import { posix } from 'node:path'

import { ANY_PARTITION_KEY, partitionOf, partitionSpan } from '../common/partitions.js'
import { ALL_TIME, type Span, UNDATED } from '../common/spans.js'
import { joinKey } from '../store/store.js'
import { freePath, isPartName, partName, prefixOf, spanOf, spanStem, stampedName, stampOf, statusOf } from './names.js'
import type { Entries, TableKind } from './state/entries.js'
import type { TableView } from './table.js'

export interface Layout {
  /** Whether a path is one that such a table gives its files. A dataset's may have any prefix, unless one is given. */
  matches(path: string, prefix?: string): boolean
  /** Sorts the files of a partition from old to new, as far as their names tell. */
  rank(path: string): number
  /** The time that a path allows its rows. */
  timeSpan(path: string): Span
  /** A free path for a file that replaces some sorted ones of one partition. `draft` has the paths that are taken. */
  mergedPath(table: TableView, draft: Entries, paths: string[]): string
}

/** Where the versions of rows lie that an archive has replaced. */
export const supersededFolderOf = (archive: string): string =>
  posix.join(posix.dirname(archive), '_superseded', posix.basename(archive))

const lastStamps = new WeakMap<TableView, number>()

/** The stamp for a dataset's next files: the present time, or a later one where that is needed to follow all others. */
export function nextStamp(table: TableView): number {
  let lastMs = lastStamps.get(table) ?? 0
  if (lastMs === 0) for (const [path] of table.files()) lastMs = Math.max(lastMs, stampOf(path) || 0)
  lastStamps.set(table, Math.max(Date.now(), lastMs + 1))
  return lastStamps.get(table)!
}

let parts = 0

/** A part's name that a table does not have, and that no other task of this process is given. */
export function nextPart(draft: Entries): string {
  const path = partName(Date.now(), parts++ % 100_000)
  return draft.file(path) ? nextPart(draft) : path
}

const PARTS: Layout = {
  matches: isPartName,
  rank: () => 0,
  timeSpan: () => ALL_TIME,
  mergedPath: (_, draft) => nextPart(draft),
}

const IN_PARTITION = new RegExp(String.raw`^(${ANY_PARTITION_KEY}=\d+/)*[^/]+$`)

const STAMPED: Layout = {
  matches: (path, prefix = prefixOf(path)) =>
    IN_PARTITION.test(path) && !Number.isNaN(stampOf(path)) && prefixOf(path) === prefix,
  rank: stampOf,
  timeSpan: partitionSpan,
  mergedPath: (table, _, [first]) =>
    joinKey(partitionOf(first), stampedName(table.descriptor!.prefix!, nextStamp(table))),
}

export const LAYOUTS: Record<TableKind, Layout> = {
  dataset: STAMPED,
  backfill: STAMPED,
  archive: {
    matches: path => Boolean(spanOf(path)),
    rank: path => spanOf(path)!.start,
    timeSpan(path) {
      const span = path.startsWith('keys_') ? undefined : spanOf(path)
      return span && span !== UNDATED ? span : partitionSpan(path)
    },
    mergedPath(table, draft, paths) {
      const spans = paths.map(path => spanOf(path)!)
      const span = { start: spans[0].start, end: spans.reduce((end, each) => Math.max(end, each.end), -Infinity) }
      const stem = spanStem(span, table.descriptor!.time.length === 0, Date.now())
      return freePath(joinKey(partitionOf(paths[0]), stem), path => Boolean(draft.file(path)), statusOf(paths[0]))
    },
  },
  superseded: {
    matches: path => /^\d+(_\d+)?\.parquet$/.test(path),
    rank: path => Number.parseInt(path, 10),
    timeSpan: () => ALL_TIME,
    mergedPath: (_, draft, paths) =>
      freePath(String(Number.parseInt(paths.at(-1)!, 10)), path => Boolean(draft.file(path))),
  },
  snapshot: PARTS,
  mirror: PARTS,
}
