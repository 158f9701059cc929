// Takes rows out of a table's files by their positions: by marking them as deleted, or by writing the file again.
import type { StagedFile } from './formats/format.js'
import type { OpenFile } from './files.js'
import { BYTES_PER_MARK, type Transaction } from './transaction.js'

/** Readers spend time on deleted rows too, so a file is written again once this share of it is deleted. */
const MOST_DELETED_SHARE = 0.2
/** About what a log takes to say that a file has other marks. */
const BYTES_PER_VECTOR = 1500

/** A file's positions that are deleted already, with some more. They are sorted. */
export async function withDeleted(file: OpenFile, more: ArrayLike<number>): Promise<Uint32Array> {
  const old = (await file.deleted?.positions()) ?? []
  const all = new Uint32Array(old.length + more.length)
  all.set(old)
  all.set(more, old.length)
  return all.sort().filter((position, index) => position !== all[index - 1])
}

/** Writes a file again without the rows at some positions, or without those that are marked. */
export async function rewriteWithout(
  transaction: Transaction,
  file: OpenFile,
  positions?: Uint32Array,
): Promise<StagedFile | undefined> {
  const count = positions?.length ?? file.deleted!.count
  const rows = file.rows + (file.deleted?.count ?? 0) - count
  const deleted = positions ? { count, positions: async () => positions } : file.deleted
  return transaction.rewrite([{ ...file, rows, deleted }], async ([path]) => ({ file: path, rows }))
}

/**
 * Leaves a file with the rows that are not at `positions`, which include those that are deleted already. Each commit
 * writes all of a file's marks again, so the file itself is written again once they have cost as much as that would.
 */
export async function deleteRows(
  transaction: Transaction,
  file: OpenFile,
  positions: Uint32Array,
): Promise<StagedFile | undefined> {
  const stored = file.rows + (file.deleted?.count ?? 0)
  const spentBytes = (file.recorded!.marks?.spentBytes ?? 0) + positions.length * BYTES_PER_MARK + BYTES_PER_VECTOR
  if (
    !transaction.settings.deletionVectors ||
    spentBytes > file.bytes ||
    positions.length > stored * MOST_DELETED_SHARE
  )
    return rewriteWithout(transaction, file, positions)
  transaction.markDeleted(file.path, positions, spentBytes)
  return undefined
}
