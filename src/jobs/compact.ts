import { DEFAULT_FILE_BYTES, sizeBytes } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import { sumOfRows, type WrittenFile } from '../run/files.js'
import { type PathOptions, type Stored, withStored } from '../stored/find.js'
import { mergeGroups, rewriteMarked } from '../table/compaction.js'
import { groupsToMerge } from '../table/merge-plan.js'
import { openTable } from '../table/open.js'

/** Everything `compact` can be told. Each option is the flag of the same name. */
export interface CompactOptions extends PathOptions {
  fileSizeThreshold?: string | number
  dryRun?: boolean
}

export interface CompactResult {
  /** How many files were merged, and their size. */
  merged: number
  mergedBytes: number
  /** The files that took their place, and the rows in those. */
  files: WrittenFile[]
  rows: number
  /** The files that belong to no table, and so were left alone. */
  passedOver: number
}

/** Whether opening a table can lead to anything. One that cannot need not wait for its writer. */
function hasWork({ table, strays }: Stored, fileBytes: number): boolean {
  const isSettled = !table!.isUnfinished && strays.length === 0 && !table!.retainsOldFiles
  return !isSettled || groupsToMerge(table!, fileBytes).length > 0
}

/** Merges the small files of each partition of the tables at a PATH. */
export async function runCompact(path: string, options: CompactOptions, log: Logger): Promise<CompactResult> {
  const fileBytes = sizeBytes(options.fileSizeThreshold ?? DEFAULT_FILE_BYTES, '--file-size-threshold')
  return withStored(path, { ...options, writes: !options.dryRun }, log, async (all, runtime) => {
    const result: CompactResult = { merged: 0, mergedBytes: 0, files: [], rows: 0, passedOver: 0 }
    for (const stored of all) {
      const { kind, place } = stored
      if (kind === 'file') result.passedOver += stored.files.length
      if (kind === 'file' || !stored.table!.descriptor || !hasWork(stored, fileBytes)) continue
      const table = await openTable(runtime, stored.table!.folder, { kind })
      const groups = groupsToMerge(table, fileBytes)
      const total = sumOfRows(groups.flat().map(each => table.file(each)!))
      const progress = options.progress?.(place, 'row')
      let rows = 0
      const done = await mergeGroups(table, groups, count => progress?.update((rows += count), rows / total)).finally(
        () => progress?.stop(),
      )
      await rewriteMarked(table, done)
      result.merged += done.files
      result.mergedBytes += done.bytes
      result.rows += rows
      result.files.push(...done.written.map(file => runtime.describe(file)))
    }
    return result
  })
}
