// What a table stores: the entries of its state, and the footer from which those can be rebuilt.
import type { Footer } from '../../parquet/footer.js'
import type { Column } from '../../schema/column.js'
import type { Redactions } from '../../schema/redactions.js'
import type { ConflictRule } from '../../schema/validate.js'

/** The keys of the state. The last three are prefixes. */
export const enum Key {
  schema = 'schema',
  source = 'source',
  settings = 'settings',
  /** Of a Delta table: how long it keeps old files, and its checkpoints. */
  upkeep = 'upkeep',
  file = 'file ',
  /** The checksum of a file that holds no rows, such as a manifest. */
  document = 'document ',
  position = 'position ',
}

/** Whether a new column is added to the earlier files too, or goes only into later ones. */
export const NEW_COLUMNS = ['all', 'forward'] as const
export type NewColumns = (typeof NEW_COLUMNS)[number]

/** What shapes the data of any table. Each job adds its own. */
export interface TableSettings {
  newColumns?: NewColumns
  onConflict?: ConflictRule
  /** The chosen types, by column. */
  columnTypes?: Record<string, string>
  redactions?: Redactions
}

/** A file of a table. Its key in the state holds its path below the table's folder. */
export interface TableFile {
  rows: number
  bytes: number
  /** Absent for a file that was taken in and not written here. */
  crc32?: number
  /** Set if another tool wrote it. It is never changed. */
  foreign?: boolean
  /** Set once the file has been found missing. If it comes back, it is taken in anew. */
  removed?: boolean
  /** How many times its rows have been merged into a larger file. */
  tier?: number
  /** In a Delta table, its path on the store. A file is never replaced there, so each version has a name of its own. */
  stored?: string
  /** Set if another engine has merged its rows, which may have changed their order. */
  isReordered?: boolean
}

export interface TableFooter<Settings = TableSettings> extends Footer {
  columns: Column[]
  source?: string
  settings?: Settings
  /** The columns in which NULL stands for an explicit null, in this file. In all others it stands for an absent key. */
  nullKeys?: string[]
  /** Set if it has rows from format 1, which kept no offsets of times, and no nulls without an envelope. */
  hasOldRows?: boolean
}
