// Which windows a cycle has to fetch.
import { overlapping, type Span } from '../../../common/spans.js'
import {
  type Fingerprint,
  NO_ROWS,
  type Window,
  type WindowQueries,
} from '../../../sources/postgres/changes/window-queries.js'
import type { Table } from '../../../table/table.js'
import { type ArchiveFile, filesOf, filesWithin, type Health, healthOf, unpurged, windowsOf } from './archive.js'
import { type Stretch, timeline } from './timeline.js'

export interface Due {
  /** What to fetch, sorted. */
  stretches: Stretch[]
  /** The windows whose fingerprint has changed, and that need not be fetched for it. */
  unfetched: [Window, Fingerprint][]
  /** The windows with a file that the user has removed. The rows that were only in that file are not written again. */
  withRemovedFile: Set<Window>
  /** The files that are gone and whose rows are to be written again. */
  refilled: ArchiveFile[]
  health: Health
  /** About how many of the fetched rows are new, as a share of those checked. */
  newShare: number
}

export interface Scope {
  range: Span
  isFull: boolean
  /** Fetches every row, whatever the fingerprints say. */
  isWhole: boolean
  /** Whether the table has no time column. A file of such a table that the user removes is always written again. */
  isByKeys: boolean
}

/** A file that the user has removed is not written again, unless its window has gained rows. */
async function handleRemovedFiles(
  queries: WindowQueries,
  due: Due,
  files: ArchiveFile[],
  isWhole: boolean,
): Promise<void> {
  const { missing } = due.health
  const touched = new Set(missing.flatMap(file => overlapping(due.stretches, file)).filter(({ window }) => window))
  const lacking = due.stretches.filter(stretch => touched.has(stretch))
  const gone = new Set(missing.map(({ path }) => path))
  const withFiles = new Set(files.filter(({ path }) => !gone.has(path)).flatMap(file => overlapping(lacking, file)))
  const gained: Stretch[] = []
  const skipped = new Set<Stretch>()
  for (const [index, now] of (await queries.fingerprints(lacking, true)).entries()) {
    const stretch = lacking[index]
    if (await queries.hasGained(stretch, stretch.window!.checked, now)) gained.push(stretch)
    else if (isWhole || withFiles.has(stretch)) due.withRemovedFile.add(stretch.window!)
    else {
      skipped.add(stretch)
      due.unfetched.push([stretch.window!, now])
    }
  }
  due.stretches = due.stretches.filter(stretch => !skipped.has(stretch))
  due.refilled = filesWithin(missing, gained)
}

/** Compares the fingerprints of the windows in a range with the table's, and looks at the files of those that differ. */
export async function findDue(
  archive: Table,
  queries: WindowQueries,
  { range, isFull, isWhole, isByKeys }: Scope,
): Promise<Due> {
  const windows = windowsOf(archive)
  const all = timeline(windows, range).filter(({ window }) => !window?.foreign)
  const due: Due = {
    stretches: all,
    unfetched: [],
    withRemovedFile: new Set(),
    refilled: [],
    health: { missing: [], damaged: [] },
    newShare: 1,
  }
  if (windows.length > 0 && !isWhole) {
    const found = await queries.fingerprints(all, false)
    let [rows, gains] = [0, 0]
    due.stretches = all.filter(({ window }, index) => {
      const { count, stamp } = found[index]
      const before = window?.checked
      rows += count
      gains += Math.max(count - (before?.count ?? 0), 0)
      if (before?.count === count && before.stamp === stamp) return false
      if (window && count === 0) due.unfetched.push([window, NO_ROWS])
      return count > 0
    })
    due.newShare = gains / Math.max(rows, 1)
  }
  if (!isFull && !isWhole && due.stretches.length === 0) return due
  const files = unpurged(filesOf(archive, true))
  const health = await healthOf(archive, isFull || isWhole ? undefined : filesWithin(files, due.stretches))
  due.health = { ...health, missing: unpurged(health.missing) }
  if (!isByKeys) return handleRemovedFiles(queries, due, files, isWhole).then(() => due)
  due.refilled = due.health.missing
  const wanted = new Set([...due.stretches, ...due.refilled.flatMap(file => overlapping(all, file))])
  due.stretches = all.filter(stretch => wanted.has(stretch))
  return due
}
