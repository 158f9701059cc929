// What a dataset remembers of its input files. A log is known by its content, since a rotation changes its name.
import { randomBytes } from 'node:crypto'

import type { Content } from './content.js'

const [LOG, PLACE] = ['log ', 'place ']

/** A point in a log before which each record has been taken, or each of a time range. */
export interface Progress extends Content {
  lines: number
  records: number
  /** Its start and its end, in Unix milliseconds. */
  range?: (number | null)[]
}

export interface Log {
  /** All that may have given rows. */
  content: Content
  marks: string
  /** At most one without a range, and one with. */
  taken: Progress[]
  /** Set if it may hold the records of other logs, since its file has changed. Equal records are then counted. */
  isCounted?: boolean
  /** Set once one of its records has been taken for a row that no log had brought. */
  hasClaimed?: boolean
}

/** What was last found at a path or URL. */
export interface Place {
  /** Tells whether the file has changed since. */
  stamp?: string
  log?: string
  /** How much of its log it has. */
  bytes?: number
  /** Set if that was less than had been read from another file. */
  isShorter?: boolean
  /** Set if it ended in the middle of a record, or had none and was no JSON. */
  waits?: boolean
  isPassedOver?: boolean
}

export const newLedgerId = (): string => randomBytes(4).toString('hex')

/** Its entries are stored by their keys. */
export class Ledger {
  readonly logs: Map<string, Log> = new Map()
  readonly places: Map<string, Place> = new Map()
  /** By key, the entries that have changed since all rows were last published, each with its earlier progress. */
  private readonly changed: Map<string, Progress[]> = new Map()

  /** Whether an earlier run has read any log. */
  readonly isStored: boolean

  constructor(
    readonly id: string,
    entries: Iterable<[string, unknown]> = [],
  ) {
    for (const [key, value] of entries)
      if (key.startsWith(LOG)) this.logs.set(key.slice(LOG.length), value as Log)
      else this.places.set(key.slice(PLACE.length), value as Place)
    this.isStored = this.logs.size > 0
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

  setPlace(place: string, found: Place | undefined): void {
    if (found) this.places.set(place, found)
    else this.places.delete(place)
    this.changed.set(PLACE + place, [])
  }

  /**
   * The entries to store before or with any rows, with null for those to remove. Unless every record that has been read
   * `isPublished` by then, they tell only which files may have given rows, so that a later run reads those again.
   */
  changes(isPublished: boolean): [string, unknown][] {
    const changes = [...this.changed].map(([key, taken]): [string, unknown] => {
      const log = key.startsWith(LOG) ? this.logs.get(key.slice(LOG.length)) : undefined
      if (log) return [key, isPublished ? log : { ...log, taken }]
      const place = this.places.get(key.slice(PLACE.length))
      return [key, !place ? null : isPublished ? place : { ...place, stamp: undefined }]
    })
    if (isPublished) this.changed.clear()
    return changes
  }
}
