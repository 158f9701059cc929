import { MIB } from '../../common/units.js'
import { HEAVY_ROW_BYTES, SLOT_BYTES } from '../../parquet/sizes.js'
import { type EngineMode, sumOfRows } from '../../run/files.js'
import { QUERIES_AT_ONCE } from '../../run/runtime.js'
import type { Partitions, SpoolFile } from '../../spool/spool.js'
import { filesWith } from '../../spool/spooled-rows.js'

/** Partitions are written together, which means sorting them, only as far as that fits in memory. */
const GROUP_BYTES = 16 * MIB
/** DuckDB holds memory for each column of each partition of a statement, and searches the partitions for each file. */
const GROUP_PARTITIONS = 100
const GROUP_COLUMNS = 20_000
/** Events in no order of time make each group read all that is spooled, so they get fewer and larger groups. */
const SCATTERED_READS = 4
const SCATTERED_SCALE = 6

interface Group extends Partitions {
  partitions: number
  rows: number
}

/** The statements that write a roll, how many may run at once, and whether each keeps to one thread. */
export interface GroupPlan {
  groups: Group[]
  atOnce: number
  mode?: EngineMode
}

function grouped(rowsByPartition: Map<string, number>, mostRows: number, mostPartitions: number): Group[] {
  const groups: Group[] = []
  for (const partition of [...rowsByPartition.keys()].sort()) {
    const [group, rows] = [groups.at(-1), rowsByPartition.get(partition)!]
    if (group && group.rows + rows <= mostRows && group.partitions < mostPartitions) {
      group.last = partition
      group.partitions++
      group.rows += rows
    } else groups.push({ first: partition, last: partition, partitions: 1, rows })
  }
  return groups
}

/** Groups small partitions, since a statement for each would take longer than its rows. `ownBytes` is a spooled row's size. */
export function planGroups(
  rowsByPartition: Map<string, number>,
  files: SpoolFile[],
  ownBytes: number,
  columns: number,
): GroupPlan {
  const count = sumOfRows(files)
  const rowBytes = Math.max(ownBytes, SLOT_BYTES * columns)
  const mostPartitions = Math.min(GROUP_PARTITIONS, GROUP_COLUMNS / columns)
  const atScale = (scale: number): Group[] =>
    grouped(rowsByPartition, (scale * GROUP_BYTES) / rowBytes, scale * mostPartitions)
  const groups = atScale(1)
  const rowsRead = sumOfRows(groups.flatMap(group => filesWith(files, group)))
  if (count * ownBytes > GROUP_BYTES && rowsRead > SCATTERED_READS * count && rowBytes < HEAVY_ROW_BYTES)
    return { groups: atScale(SCATTERED_SCALE), atOnce: 1 }
  return {
    groups,
    atOnce: groups.every(({ rows }) => rows * ownBytes <= GROUP_BYTES) ? QUERIES_AT_ONCE : 1,
    mode: 'single',
  }
}
