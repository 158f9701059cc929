// What a dataset remembers of its input files. A log is known by its content, since a rotation changes its name.
import { randomBytes } from 'node:crypto'

import type { Prefix } from './content.js'

const [LOG, PLACE] = ['log ', 'place ']

/** A point in a log before which each record has been taken, or each of a time range. */
export interface Checkpoint extends Prefix {
  lines: number
  records: number
  /** Its start and its end, in Unix milliseconds. */
  range?: (number | null)[]
}

export interface Log {
  /** The text that has been read of it. Any record in there may have been published. */
  content: Prefix
  marks: string
  /** At most one without a range, and one with. */
  taken: Checkpoint[]
  /** Set if it may hold the records of other logs, since its file has changed. Equal records are then counted. */
  isCounted?: boolean
  /** Set if the last record that was counted was one that the dataset had. More such may follow, so it is counted again when it grows. */
  isRewriting?: boolean
  /** Only in an older ledger: set if some of its records have claimed rows, and it was not stored which. */
  hasClaimed?: boolean
}

/** What was last found at a path or URL. */
export interface FileState {
  /** Tells whether the file has changed since. */
  stamp?: string
  log?: string
  /** How much of its log it has. */
  bytes?: number
  /** Set if that was less than had been read from another file. */
  isShorter?: boolean
  /** Set if it ended in the middle of a record. */
  waits?: boolean
  /** Set if it was no JSON. */
  isPassedOver?: boolean
}

export const newLedgerId = (): string => randomBytes(4).toString('hex')

/** The logs by their ids, and the files by their paths. Each is one entry of a table's state. */
export class Ledger {
  readonly logs: Map<string, Log> = new Map()
  readonly places: Map<string, FileState> = new Map()
  /** By key, the entries that have changed since all rows were last published, each with its earlier progress. */
  private readonly changed: Map<string, Checkpoint[]> = new Map()

  constructor(
    readonly id: string,
    entries: Iterable<[string, unknown]> = [],
  ) {
    for (const [key, value] of entries)
      if (key.startsWith(LOG)) this.logs.set(key.slice(LOG.length), value as Log)
      else this.places.set(key.slice(PLACE.length), value as FileState)
  }

  get hasChanges(): boolean {
    return this.changed.size > 0
  }

  addLog(log: Log): string {
    const id = this.logs.size.toString(36)
    this.logs.set(id, log)
    this.changed.set(LOG + id, [])
    return id
  }

  updateLog(id: string, change: Partial<Log>): void {
    const log = this.logs.get(id)!
    if (!this.changed.has(LOG + id)) this.changed.set(LOG + id, log.taken)
    this.logs.set(id, { ...log, ...change })
  }

  setFile(place: string, found: FileState): void {
    this.places.set(place, found)
    this.changed.set(PLACE + place, [])
  }

  /**
   * The entries to store before or with any rows. Unless every record that has been read
   * `isPublished` by then, they tell only which files may have given rows, so that a later run reads those again.
   */
  changes(isPublished: boolean): [string, unknown][] {
    const changes = [...this.changed].map(([key, taken]): [string, unknown] => {
      const log = key.startsWith(LOG) ? this.logs.get(key.slice(LOG.length)) : undefined
      if (log) return [key, isPublished ? log : { ...log, taken }]
      const place = this.places.get(key.slice(PLACE.length))
      return [key, isPublished ? place : { ...place, stamp: undefined }]
    })
    if (isPublished) this.changed.clear()
    return changes
  }
}
