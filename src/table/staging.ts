// How a transaction's files wait for its commit.
import type { FileSource, Runtime, StagedRows } from '../run/runtime.js'
import { joinKey, type Staged } from '../store/store.js'
import type { DeltaCommit } from './formats/delta/journal.js'

export interface Staging {
  /** What the commit has to record besides the changes to the state. */
  readonly notes: Partial<DeltaCommit>
  file(path: string, source: FileSource): Promise<StagedRows>
  /** The same for a file that holds none of the table's rows. */
  document(path: string, source: FileSource): Promise<Staged>
  discard(file: Staged): Promise<void>
  /** Where a file lies in the table's folder, if that is not its path. */
  storedPath(key: string): string | undefined
}

/** A plain table's files are staged in the store, which hides them until they are published. */
export function plainStaging(runtime: Runtime, folder: string, stateFolder: string): Staging {
  const file = (path: string, source: FileSource): Promise<StagedRows> =>
    runtime.stage(joinKey(folder, path), source, stateFolder)
  return {
    notes: {},
    file,
    document: file,
    discard: staged => runtime.store.discard(staged),
    storedPath: () => undefined,
  }
}

/**
 * The groups in which files are published. DuckDB reads a glob with the columns and types of its first file, and fails
 * on a file that lacks one of them. So the first file is the last to gain a column, and otherwise the first to widen.
 * New files, whose values may need the wider type, come after both.
 */
export function publishingOrder(replaced: Staged[], firstGoesLast: boolean, later: Staged[][]): Staged[][] {
  const [first, ...rest] = replaced.toSorted((a, b) => (a.key < b.key ? -1 : 1))
  const groups = [first ? [first] : [], rest]
  return [...(firstGoesLast ? groups.reverse() : groups), ...later]
}
