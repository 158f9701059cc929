// How large a mirror's files are.
import { MIB } from '../../../common/units.js'
import type { Transaction } from '../../../table/transaction.js'

const [LEAST_BYTES, MOST_BYTES] = [MIB, 16 * MIB]
const FILES = 40

/** Without deletion vectors one changed row has its whole file written again, so a file is a small part of the table. */
export function fileBytesOf({ table, settings }: Transaction, addedBytes: number = 0): number {
  if (settings.deletionVectors) return MOST_BYTES
  // a power of two, so that footers stay equal and a merge can match them
  return Math.min(Math.max(2 ** Math.floor(Math.log2((table.liveBytes + addedBytes) / FILES)), LEAST_BYTES), MOST_BYTES)
}
