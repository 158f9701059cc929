import { DEFAULT_FILE_BYTES, sizeBytes } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import type { WrittenFile } from '../../run/runtime.js'
import { type PathOptions, type Stored, withStored } from '../../stored/find.js'
import { openToChange } from '../../stored/open.js'
import { groupsOf, mergeAll, partitionsOf } from './merge.js'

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
function hasWork({ files, table, strays }: Stored, fileBytes: number): boolean {
  const entries = files.map(({ path, bytes }): [string, { rows: number; bytes: number }] => [path, { rows: 0, bytes }])
  // opening a Delta table also deletes the files whose time is up
  const isSettled = !table!.mark.isUnfinished && strays.length === 0 && table!.format !== 'delta'
  return (
    !isSettled ||
    partitionsOf(entries, { rank: () => 0 }).some(own => groupsOf(own, fileBytes, table!.schema.length).length > 0)
  )
}

/** Merges the small files of each partition of the tables at a PATH. */
export async function runCompact(path: string, options: CompactOptions, log: Logger): Promise<CompactResult> {
  const fileBytes = sizeBytes(options.fileSizeThreshold ?? DEFAULT_FILE_BYTES, '--file-size-threshold')
  return withStored(path, { ...options, writes: !options.dryRun }, log, async (all, runtime) => {
    const passedOver = all.reduce((sum, { table, files }) => sum + (table ? 0 : files.length), 0)
    const result: CompactResult = { merged: 0, mergedBytes: 0, files: [], rows: 0, passedOver }
    for (const stored of all.filter(each => each.table && hasWork(each, fileBytes))) {
      const tidied = await openToChange(runtime, stored)
      const { table, mostBytes = Infinity } = tidied
      const groups = partitionsOf(table.files(), tidied).flatMap(files =>
        groupsOf(files, Math.min(fileBytes, mostBytes), table.schema.length),
      )
      const total = groups.flat().reduce((sum, [, file]) => sum + file.rows, 0)
      const progress = options.progress?.(stored.place, 'row')
      let rows = 0
      const done = await mergeAll(tidied, groups, count => progress?.update((rows += count), rows / total)).finally(
        () => progress?.stop(),
      )
      result.merged += done.files
      result.mergedBytes += done.bytes
      result.rows += rows
      result.files.push(...done.written.map(file => runtime.describe(file)))
    }
    return result
  })
}
