import { MIB } from '../common/units.js'

/** DuckDB holds a row group in memory while it writes it. */
export const ROW_GROUP_BYTES = 12 * MIB
export const ROW_GROUP_ROWS = 122_880
/** Many sparse columns need short row groups too. */
export const ROW_GROUP_SLOT_BYTES = 32 * MIB
/** In DuckDB's memory each value has a slot, also a null. */
export const SLOT_BYTES = 16
/** DuckDB cannot spill larger rows while it sorts them into partitions. */
export const HEAVY_ROW_BYTES = 8192
/** Higher levels take much longer, and make the text of events no smaller. */
export const ZSTD_LEVEL = 1
