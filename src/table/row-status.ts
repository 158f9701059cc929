// Gives some of an archive's rows another status, by moving them to files whose names say so.
import { mapSettled } from '../common/tasks.js'
import { copyOf } from '../run/files.js'
import { type OpenFile, withCopies } from './files.js'
import { freePath, type RowStatus, statusOf, statusSuffix, stemOf } from './names.js'
import type { Transaction } from './transaction.js'

/** Some rows of a file, by their sorted positions, and the status that they are to have. */
export interface StatusChange {
  positions: Uint32Array
  status: RowStatus
}

/** Those rows of a file that have one status. `withCopies` gives a file of just those. */
export type FilePart = OpenFile & { status: RowStatus }

/** The parts that a file has after some changes, none of which is of the same row as another. */
export function partsOf(file: OpenFile, changes: StatusChange[] = []): FilePart[] {
  const withRows = (positions: Uint32Array, onlyDeleted: boolean): OpenFile => {
    const rows = onlyDeleted ? positions.length : file.rows - positions.length
    if (rows === file.rows) return file
    const deleted = { count: file.rows - rows, positions: async () => positions }
    return { ...file, rows, deleted, onlyDeleted, groupStarts: [0] }
  }
  const changed = new Uint32Array(changes.reduce((sum, { positions }) => sum + positions.length, 0))
  changes.reduce((at, { positions }) => (changed.set(positions, at), at + positions.length), 0)
  return [
    { ...withRows(changed, false), status: statusOf(file.path) },
    ...changes.map(({ positions, status }) => ({ ...withRows(positions, true), status })),
  ].filter(({ rows }) => rows > 0)
}

/** Replaces files by their parts. A part with the status of its file keeps the file's name. */
export async function writeParts(transaction: Transaction, parts: FilePart[]): Promise<void> {
  const { table } = transaction
  const taken = new Set<string>()
  const isTaken = (path: string): boolean => taken.has(path) || table.file(path) !== undefined
  const paths = parts.map(({ path, status }) => {
    const isSame = statusSuffix(status) === statusSuffix(statusOf(path))
    const own = isSame && !taken.has(path) ? path : freePath(stemOf(path), isTaken, status)
    taken.add(own)
    return own
  })
  await mapSettled(parts.entries(), 16, async ([index, part]) => {
    if (paths[index] === part.path && !part.deleted) return
    await withCopies(table.runtime, [part], true, ([local]) =>
      transaction.add(paths[index], copyOf(local, part.rows), part.recorded),
    )
  })
  for (const { path } of parts) if (!taken.has(path)) transaction.remove(path)
  transaction.changesRows = false
}
