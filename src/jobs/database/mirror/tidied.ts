// Opens a mirror's table, with what compacting and erasing need to know of it.
import { ExportError } from '../../../common/errors.js'
import { MIB } from '../../../common/units.js'
import type { Runtime } from '../../../run/runtime.js'
import { Table } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
import { takeInRewrites } from '../../compact/rewrites.js'
import type { Tidied } from '../../compact/tidied.js'
import { partName, SNAPSHOT_PATHS } from '../snapshot/manifest.js'
import type { ArchiveSettings } from '../archive/archive.js'
import { mirroredOf, RANGES } from './state.js'

/** One changed row has its whole file written again. */
const MOST_MERGED_BYTES = 16 * MIB

export type Mirror = Tidied & { table: Table<ArchiveSettings> }

let parts = 0

/** A path that no file of the table has, and that no other task of this process is given. */
export function newPart(transaction: Transaction): string {
  const path = partName(Date.now(), parts++ % 100_000)
  return transaction.file(path) ? newPart(transaction) : path
}

export async function openMirror(runtime: Runtime, folder: string): Promise<Mirror> {
  const table = await Table.open<ArchiveSettings>(runtime, folder, { ...SNAPSHOT_PATHS, format: 'delta' })
  if (table.schema.length > 0 && !mirroredOf(table))
    throw new ExportError(`${table.locate()} holds a snapshot, and not a mirror. Choose another output.`)
  const mirror: Mirror = {
    table,
    rank: () => 0,
    timeOf: () => undefined,
    // a file for each range is as few as there can be
    get mostBytes() {
      return table.position(RANGES) ? 0 : MOST_MERGED_BYTES
    },
    async merged(transaction) {
      transaction.setPosition(RANGES, null)
      return newPart(transaction)
    },
  }
  await takeInRewrites(mirror)
  return mirror
}
