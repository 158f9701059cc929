import { MIB } from '../common/units.js'

/** DuckDB holds a row group in memory while it writes it. */
export const ROW_GROUP_BYTES = 12 * MIB
export const ROW_GROUP_ROWS = 122_880
/** The most bytes of slots in a row group. This keeps row groups short when there are many sparse columns. */
export const ROW_GROUP_SLOT_BYTES = 32 * MIB
/** The size of the slot that each value has in DuckDB's memory, even a NULL. */
export const SLOT_BYTES = 16
/** DuckDB cannot spill rows larger than this to disk while it sorts them into partitions. */
export const HEAVY_ROW_BYTES = 8192
/** Higher levels take much longer, and make the text of events no smaller. */
export const ZSTD_LEVEL = 1
