// Keeps a Delta table's log short, and deletes the files that have left it.
import { mapSettled } from '../../../common/tasks.js'
import { DAY_MS } from '../../../common/units.js'
import { joinKey, pathIn, type Store } from '../../../store/store.js'
import { parseStored } from './files.js'
import type { DeltaLog } from './log.js'

export const DEFAULT_RETAIN_MS = 7 * DAY_MS
export const CHECKPOINT_EVERY = 100
/** Some readers list the whole log, so it keeps no more than this many checkpoints with their entries. */
export const MOST_CHECKPOINTS = 100

/** What the state has of this. */
export interface Upkeep {
  retainMs: number
  /** The version and the time of each checkpoint. The log starts at the first, or earlier. */
  checkpoints: [version: number, ms: number][]
}

/** The checkpoints with one more, and without those that neither time travel nor the limit leaves a use for. */
export function withCheckpoint({ retainMs, checkpoints }: Upkeep, version: number): Upkeep {
  const all: Upkeep['checkpoints'] = [...checkpoints, [version, Date.now()]]
  const lastOld = all.findLastIndex(([, ms]) => ms < Date.now() - retainMs)
  return { retainMs, checkpoints: all.slice(Math.max(lastOld, all.length - MOST_CHECKPOINTS, 0)) }
}

/** A log may name files anywhere, and those elsewhere are not ours to delete. */
const isInside = (path: string): boolean =>
  !/^\/|:|(^|\/)(\.\.|_)/.test(path.replace(/[^/]*$/, '')) && path.endsWith('.parquet')

/**
 * Deletes the files that left the table before a time. With `listed`, the paths of all files in its folder, it also
 * deletes those that were written before then and never committed.
 */
export async function vacuum(store: Store, log: DeltaLog, beforeMs: number, listed?: string[]): Promise<void> {
  const expired = [...log.tombstones]
    .filter(([, { deletionTimestamp }]) => (deletionTimestamp ?? 0) <= beforeMs)
    .map(([path]) => path)
  const isOrphan = (path: string): boolean =>
    !log.files.has(path) && !log.tombstones.has(path) && (parseStored(path)?.writtenMs ?? Infinity) <= beforeMs
  const present = listed && new Set(listed)
  const due = [...expired.filter(path => present?.has(path) ?? true), ...(listed?.filter(isOrphan) ?? [])]
  await mapSettled(due.filter(isInside), 16, path => store.remove(joinKey(log.folder, path)))
  for (const path of expired) log.tombstones.delete(path)
}

export async function listPaths(store: Store, folder: string): Promise<string[]> {
  return (await store.list(folder, 'deep')).map(({ key }) => pathIn(folder, key))
}
