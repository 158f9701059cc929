import { MIB } from '../../../common/units.js'
import { HEAVY_ROW_BYTES, SLOT_BYTES } from '../../../parquet/sizes.js'
import type { EngineMode } from '../../../run/files.js'
import { QUERIES_AT_ONCE } from '../../../run/runtime.js'
import type { Partitions } from '../../../spool/spool.js'
import type { SpooledRows } from '../../../spool/spooled-rows.js'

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

/** Groups small partitions, since a statement for each would take longer than its rows. */
export function planGroups(rowsByPartition: Map<string, number>, spooled: SpooledRows, columns: number): GroupPlan {
  const { spool } = spooled
  const rowBytes = Math.max(spool.rowBytes, SLOT_BYTES * columns)
  const mostPartitions = Math.min(GROUP_PARTITIONS, GROUP_COLUMNS / columns)
  const atScale = (scale: number): Group[] =>
    grouped(rowsByPartition, (scale * GROUP_BYTES) / rowBytes, scale * mostPartitions)
  const groups = atScale(1)
  const rowsRead = groups.flatMap(group => spooled.filesWith(group)).reduce((sum, { rows }) => sum + rows, 0)
  if (spool.inputBytes > GROUP_BYTES && rowsRead > SCATTERED_READS * spool.rows && rowBytes < HEAVY_ROW_BYTES)
    return { groups: atScale(SCATTERED_SCALE), atOnce: 1 }
  return {
    groups,
    atOnce: groups.every(({ rows }) => rows * spool.rowBytes <= GROUP_BYTES) ? QUERIES_AT_ONCE : 1,
    mode: 'single',
  }
}
