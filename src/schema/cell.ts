import type { Column } from './column.js'

/** How values get into one column, as SQL. */
export interface Cell {
  column: Column
  value: string
  /** The value as text, for messages. */
  text: string
  /** True where the column's type cannot keep the value. `value` is NULL there. */
  castFailure?: string
  /**
   * The entry for `_exact`: the original's JSON text if it cannot be printed back from the cell, and otherwise NULL.
   */
  exact?: string
}

/** What is known of the values to convert. */
export interface ValueFacts {
  kinds: number
  /** The offset of all zoned times, in minutes, or NaN if they have several. */
  offset?: number
  /** Whether an object or array may hold NaN or an infinity. */
  sanitized?: boolean
}
