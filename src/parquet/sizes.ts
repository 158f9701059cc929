/** In DuckDB's memory each value has a slot, also a null. */
export const SLOT_BYTES = 16
/** DuckDB cannot spill larger rows while it sorts them into partitions. */
export const HEAVY_ROW_BYTES = 8192
