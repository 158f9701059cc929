// What the files of a run are made from.
import { copyFile } from 'node:fs/promises'

import type { Footer } from '../parquet/footer.js'
import type { Staged } from '../store/store.js'

export const COMPRESSIONS = ['zstd', 'snappy', 'gzip', 'none'] as const
export type Compression = (typeof COMPRESSIONS)[number]

/** A result lists no more files than this, so that a run of months keeps its size. */
export const LISTED_FILES = 100_000

/**
 * Which DuckDB runs a statement. `single` keeps it on one thread, which suits many small ones side by side. `streaming`
 * does too, and ends each row group by its bytes, so that rows of any width pass through in order and in bounded memory.
 * `grouping` has all threads and keeps no order.
 */
export type EngineMode = 'parallel' | 'single' | 'streaming' | 'grouping'

export interface WrittenFile {
  path: string
  rows: number
  bytes: number
}

/** The rows of a file to write. */
export interface Rows {
  select: string
  footer: Footer
  /** The memory that a row takes, at most, on average over a stretch of rows. It sizes the row groups of an ordered file. */
  rowBytes?: number
  /** Sizes the row groups of an unordered file. */
  groupBytes?: number
  /** The likely number of rows in a file, if it may be small. */
  count?: number
  mode?: EngineMode
  /** Puts all `count` rows of an ordered file in one row group. */
  isOneGroup?: boolean
  /** In place of the run's. */
  compression?: Compression
}

/** A finished file in the temporary folder. */
export interface LocalFile {
  file: string
  rows: number
}

/** A function that writes a file and returns its number of rows. What it writes as a `stream` may go straight to a bucket. */
export interface FileMaker {
  write(path: string, written: () => number): Promise<number>
  /** `short` is for one that is known to end soon. */
  stream?: 'long' | 'short'
}

/** Makes a file by copying a local one, which stays. */
export const copyOf = (from: string, rows: number): FileMaker => ({ write: to => copyFile(from, to).then(() => rows) })

/** A file at another key of the store, as it was written. */
export interface StoredCopy {
  from: string
  rows: number
  bytes: number
  crc32: number
  /** In a bucket, its ETag when it was written. */
  revision?: string
}

/** What a file is made from: a query, a finished file, a function, or a stored file. */
export type FileSource = Rows | LocalFile | FileMaker | StoredCopy

export type StagedRows = Staged & { rows: number }

export const sumOfRows = (files: { rows: number }[]): number => files.reduce((sum, { rows }) => sum + rows, 0)
