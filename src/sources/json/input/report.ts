// What reading finds besides the records.
import type { Dialect } from './dialects.js'

export interface InputReport {
  /** How many files have been read, in whole or in part. */
  files: number
  /** How many files in folders were skipped because they are not JSON. */
  passedOver: number
  /** The places of those that are not empty. */
  passedOverFiles: string[]
  /** The files that end in the middle of a record and may still be written, as messages name them. */
  waitingFiles: string[]
  rejected: number
  /** How many documents have nothing at `--records`. */
  unmatched: number
  /** The files that hold those, as messages name them. */
  unmatchedFiles: string[]
  /** The first thousand keys that lie beside the path of `--records`. */
  otherKeys: string[]
  /** The `--dialect` that has found no value to unwrap in the records. */
  unusedDialect?: Dialect
  /** Options that the first record seems to call for. */
  suggested: { records?: string; dialect?: Dialect }
}

export const emptyReport = (): InputReport => ({
  ...{ files: 0, passedOver: 0, rejected: 0, unmatched: 0 },
  ...{ passedOverFiles: [], waitingFiles: [], unmatchedFiles: [], otherKeys: [], suggested: {} },
})
