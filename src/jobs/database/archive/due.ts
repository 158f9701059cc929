// Which windows a cycle has to fetch.
import { type Archive, type ArchiveFile, filesOf, filesWithin, type Health } from './archive.js'
import { NO_ROWS, type SourceRows } from './source-rows.js'
import { type Fingerprint, overlapping, type Span, type Stretch, timeline, type Window } from './windows.js'

export interface Due {
  /** What to fetch, sorted. */
  stretches: Stretch[]
  /** The windows whose fingerprint has changed, and that need not be fetched for it. */
  settled: [Window, Fingerprint][]
  /** The windows with a file that the user has removed. The rows that were only in that file are not written again. */
  thinned: Set<Window>
  /** The files that are gone and whose rows are to be written again. */
  refilled: ArchiveFile[]
  health: Health
  /** About how many of the fetched rows are new, as a share of those checked. */
  newShare: number
}

export interface Check {
  range: Span
  isFull: boolean
  /** Fetches every row, whatever the fingerprints say. */
  isWhole: boolean
  /** Whether the table has no time column. A file of such a table that the user removes is always written again. */
  isByKeys: boolean
}

/** A file that the user has removed is not written again, unless its window has gained rows. */
async function sortOutRemoved(source: SourceRows, due: Due, files: ArchiveFile[], isWhole: boolean): Promise<void> {
  const { missing } = due.health
  const touched = new Set(missing.flatMap(file => overlapping(due.stretches, file)).filter(({ window }) => window))
  const lacking = due.stretches.filter(stretch => touched.has(stretch))
  const gone = new Set(missing.map(({ path }) => path))
  const withFiles = new Set(files.filter(({ path }) => !gone.has(path)).flatMap(file => overlapping(lacking, file)))
  const gained: Stretch[] = []
  const skipped = new Set<Stretch>()
  for (const [index, now] of (await source.fingerprints(lacking, true)).entries()) {
    const stretch = lacking[index]
    if (await source.hasGained(stretch, stretch.window!.checked, now)) gained.push(stretch)
    else if (isWhole || withFiles.has(stretch)) due.thinned.add(stretch.window!)
    else {
      skipped.add(stretch)
      due.settled.push([stretch.window!, now])
    }
  }
  due.stretches = due.stretches.filter(stretch => !skipped.has(stretch))
  due.refilled = filesWithin(missing, gained)
}

/** Compares the fingerprints of the windows in a range with the table's, and looks at the files of those that differ. */
export async function findDue(
  archive: Archive,
  source: SourceRows,
  { range, isFull, isWhole, isByKeys }: Check,
): Promise<Due> {
  const { windows } = archive
  const all = timeline(windows, range).filter(({ window }) => !window?.foreign)
  const due: Due = {
    stretches: all,
    settled: [],
    thinned: new Set(),
    refilled: [],
    health: { missing: [], damaged: [] },
    newShare: 1,
  }
  if (windows.length > 0 && !isWhole) {
    const found = await source.fingerprints(all, false)
    let [rows, gains] = [0, 0]
    due.stretches = all.filter(({ window }, index) => {
      const { count, stamp } = found[index]
      const before = window?.checked
      rows += count
      gains += Math.max(count - (before?.count ?? 0), 0)
      if (before?.count === count && before.stamp === stamp) return false
      if (window && count === 0) due.settled.push([window, NO_ROWS])
      return count > 0
    })
    due.newShare = gains / Math.max(rows, 1)
  }
  if (!isFull && !isWhole && due.stretches.length === 0) return due
  const files = filesOf(archive.table, true)
  due.health = await archive.health(isFull || isWhole ? undefined : filesWithin(files, due.stretches))
  if (!isByKeys) return sortOutRemoved(source, due, files, isWhole).then(() => due)
  due.refilled = due.health.missing
  const wanted = new Set([...due.stretches, ...due.refilled.flatMap(file => overlapping(all, file))])
  due.stretches = all.filter(stretch => wanted.has(stretch))
  return due
}
