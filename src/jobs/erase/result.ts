import { ExportError } from '../../common/errors.js'
import type { WrittenFile } from '../../run/files.js'

/** What has been done in one output. It has no value of the condition or of a row. */
export interface Receipt {
  path: string
  /** The rows that were erased, and the earlier versions of rows: superseded ones, and those in retained files. */
  rows: number
  oldVersions: number
  /** Unset if it lacks the columns of the condition, or has a `problem`. */
  searched: boolean
  /** Set if a Delta or Iceberg table has lost its earlier versions or, in a dry run, would. */
  purged?: boolean
  /** Why it may still hold the rows. */
  problem?: string
}

export interface EraseResult {
  /** The rows that were erased, superseded versions apart, and the files that held any. */
  rows: number
  superseded: number
  changedFiles: number
  /** The files that were written again. One that held nothing else is removed. */
  files: WrittenFile[]
  outputs: Receipt[]
  /** The outputs that lack the columns of the condition. */
  skipped: string[]
}

/** Some output may still hold the rows. They have been erased from the others, as `result` tells. */
export class IncompleteErasure extends ExportError {
  constructor(
    message: string,
    readonly result: EraseResult,
  ) {
    super(message)
  }
}
