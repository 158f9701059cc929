// What a dataset remembers of its input files. A log is known by its content, since a rotation changes its name.
import { randomBytes } from 'node:crypto'

import type { TimeRange } from '../time-range.js'
import type { Prefix } from './content.js'
import type { InputFile } from './file.js'
import { PackedMap, type Packing } from './packed-map.js'

const [LOG, PLACE] = ['log ', 'place ']

/** A point in a log before which each record has been taken, or each of a time range. */
export interface Checkpoint extends Prefix {
  lines: number
  records: number
  /** Its start and its end, in Unix milliseconds. */
  range?: (number | null)[]
}

/** One text that only grows, whatever files have held it: app.log, its rotated copy and that one's .gz are one log. */
export interface Log {
  /** The text that has been read of it. Any record in there may have been published. */
  content: Prefix
  /** Digests of its first documents, by which a renamed or copied file is recognised. */
  marks: string
  /** At most one without a range, and one with. */
  taken: Checkpoint[]
  /** Set if its file was edited and not just added to. A record is then new only if the file has it more often than the dataset. */
  isCounted?: boolean
  /** Set if the last record that was counted was one that the dataset had. More such may follow, so it is counted again when it grows. */
  isRewriting?: boolean
  /** The last place that it has come to from another, by a rename or a copy. */
  movedTo?: string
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
  /** What it says, if it is a manifest. */
  manifest?: unknown
}

const isEmpty = (rest: object): boolean => Object.values(rest).every(value => value === undefined)

/** The usual log has been taken to its end. */
const LOGS: Packing<Log> = {
  pack(log) {
    const { content, marks, taken, movedTo, ...rest } = log
    if (taken.length !== 1 || taken[0].range || taken[0].digest !== content.digest || !isEmpty(rest)) return log
    return [content.bytes, content.digest, content.chain, taken[0].lines, taken[0].records, marks, movedTo].join()
  },
  unpack(text) {
    const [size, digest, joined, lines, records, marks, ...place] = text.split(',')
    const [bytes, chain] = [Number(size), joined || undefined]
    const taken = [{ bytes, digest, chain, lines: Number(lines), records: Number(records) }]
    return { content: { bytes, digest, chain }, marks, taken, movedTo: place.join() || undefined }
  },
}

/** The usual file has all of its log. */
const PLACES: Packing<FileState> = {
  pack(state) {
    const { log, bytes, stamp, ...rest } = state
    return log && bytes && stamp && isEmpty(rest) ? [log, bytes, stamp].join() : state
  },
  unpack(text) {
    const [log, bytes] = text.split(',', 2)
    return { log, bytes: Number(bytes), stamp: text.slice(log.length + bytes.length + 2) }
  },
}

/** `basis` is one word that tells how the file is read. */
export function stampOf({ entry }: InputFile, basis: string): string {
  const { inode = '', bytes, modifiedMs = '', revision = '' } = entry!
  return `${basis} ${inode} ${bytes} ${modifiedMs} ${revision}`
}

/** `version` is all of it but the revision, which a rename changes too. */
export function parseStamp(stamp: string = ''): { basis: string; inode: string; bytes: number; version: string } {
  const words = stamp.split(' ')
  return { basis: words[0], inode: words[1], bytes: Number(words[2]), version: words.slice(0, -1).join(' ') }
}

export const newLedgerId = (): string => randomBytes(4).toString('hex')

/**
 * The logs by their ids, and the files by their paths. Each is one entry of a table's state. None is ever forgotten,
 * since a file that is gone may come back from a backup, or with the next run's arguments.
 */
export class Ledger {
  readonly logs: PackedMap<Log> = new PackedMap(LOGS)
  readonly places: PackedMap<FileState> = new PackedMap(PLACES)
  /** By key, the entries that have changed since all rows were last published, each with its earlier progress. */
  private readonly changed: Map<string, Checkpoint[]> = new Map()

  constructor(
    readonly id: string,
    entries: Iterable<[string, unknown]> = [],
  ) {
    for (const [key, value] of entries)
      if (key.startsWith(LOG)) this.logs.packed.set(key.slice(LOG.length), value as string | Log)
      else this.places.packed.set(key.slice(PLACE.length), value as string | FileState)
  }

  get hasChanges(): boolean {
    return this.changed.size > 0
  }

  /** Whether any file has given a log when it was read in some way. */
  hasRead(basis: string): boolean {
    for (const place of this.places.keys()) {
      const { log, stamp } = this.places.get(place)!
      if (log && stamp && parseStamp(stamp).basis === basis) return true
    }
    return false
  }

  /** The furthest point in a log before which every record of a range has been taken. */
  checkpointOf(log: string, { startMs, endMs }: TimeRange): Checkpoint | undefined {
    const covers = ({ range: [start, end] = [] }: Checkpoint): boolean =>
      (start ?? -Infinity) <= startMs && endMs <= (end ?? Infinity)
    const taken = this.logs.get(log)!.taken.filter(covers)
    return taken.find(({ bytes }) => taken.every(other => other.bytes <= bytes))
  }

  isTaken({ log, bytes = 0 }: FileState, range: TimeRange): boolean {
    return log === undefined || bytes <= (this.checkpointOf(log, range)?.bytes ?? 0)
  }

  /** What it has for a file that has not changed since its records of a range were taken. */
  unchanged(file: InputFile, basis: string, range: TimeRange): FileState | undefined {
    const found = file.place === undefined ? undefined : this.places.get(file.place)
    return found && found.stamp === stampOf(file, basis) && this.isTaken(found, range) ? found : undefined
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
      const [map, name, unpublished] = key.startsWith(LOG)
        ? [this.logs, key.slice(LOG.length), { taken }]
        : [this.places, key.slice(PLACE.length), { stamp: undefined }]
      return [key, isPublished ? map.packed.get(name) : { ...map.get(name), ...unpublished }]
    })
    if (isPublished) this.changed.clear()
    return changes
  }
}
