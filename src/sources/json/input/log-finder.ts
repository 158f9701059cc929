// Tells which log a file holds. Two files hold the same if one's text is the start of the other's.
import { groupBy } from '../../../common/tasks.js'
import { type Prefix, lastMark, lateMarks, type Mark, splitMarks, MIN_SHARED_BYTES } from './content.js'
import type { InputFile } from './file.js'
import { type FileState, type Ledger, type Log, parseStamp } from './ledger.js'
import { LedgerIndex } from './ledger-index.js'
import { presentOf } from './order.js'
import type { Prober } from './prober.js'

/** A known log with, if the file has only its start, the size of that. Without `log` it is a new one. */
export interface Found {
  log?: string
  shorterBytes?: number
  isCounted?: boolean
}

/** The places whose names this one's extends, as `app.log.1.gz` does `app.log` and `app.log.1`. */
function stemsOf(place: string): string[] {
  const start = place.lastIndexOf('/') + 2
  return [...place.slice(start).matchAll(/[^\p{L}\d]|(?<!\d)\d/gu)].map(({ index }) => place.slice(0, start + index))
}

/** It serves one pass over the inputs. */
export class LogFinder {
  private readonly byLastMark: LedgerIndex<Log>
  private readonly byLateMark: LedgerIndex<Log>
  private readonly byAnyMark: LedgerIndex<Log>
  private readonly placesByLog: LedgerIndex<FileState>
  private readonly placesByStem: LedgerIndex<FileState>
  private readonly placesByVersion: LedgerIndex<FileState>
  /** By place, the logs that files had before this pass came to them. */
  private readonly formerLogs: Map<string, string> = new Map()
  private dueByMark?: Map<string, { file: InputFile }[]>

  constructor(
    private readonly ledger: Ledger,
    private readonly prober: Prober,
  ) {
    const { logs, places } = ledger
    this.byLastMark = new LedgerIndex(logs, ({ marks }) => [lastMark(marks)])
    this.byLateMark = new LedgerIndex(logs, ({ marks }) => lateMarks(marks))
    this.byAnyMark = new LedgerIndex(logs, ({ marks }) => splitMarks(marks))
    this.placesByLog = new LedgerIndex(places, ({ log }) => (log ? [log] : []))
    this.placesByStem = new LedgerIndex(places, (_, place) => stemsOf(place))
    this.placesByVersion = new LedgerIndex(places, ({ stamp }) => [parseStamp(stamp).version])
  }

  /** Call it once the ledger has a log at a place, and whenever that log's marks have changed. */
  note(place: string, log: string): void {
    for (const index of [this.byLastMark, this.byLateMark, this.byAnyMark]) index.add(log)
    for (const index of [this.placesByLog, this.placesByStem]) index.add(place)
  }

  /** What the ledger has for a file's earlier name, if it has only been renamed. */
  renamedFrom(file: InputFile, marks: Mark[]): FileState | undefined {
    const { logs, places } = this.ledger
    const last = marks.at(-1)?.digest
    if (file.entry!.inode === undefined || !last || !this.byLastMark.has(last)) return undefined
    const { version } = parseStamp(this.prober.stampOf(file))
    const found = this.placesByVersion
      .get(version)
      .flatMap(place => (place === file.place ? [] : (places.get(place) ?? [])))
    // an inode may have been used again
    return found.find(
      ({ stamp, log, waits }) =>
        parseStamp(stamp).version === version && log && !waits && lastMark(logs.get(log)!.marks) === last,
    )
  }

  async identify(file: InputFile, marks: Mark[]): Promise<Found> {
    const { log: own, isShorter } = this.ledger.places.get(file.place!) ?? {}
    if (own) this.formerLogs.set(file.place!, own)
    const grown = await this.grownLog(file, marks, own)
    if (grown) return { log: grown }
    const earlier = isShorter ? undefined : own
    // unless its earlier text has moved to another file, this one may still have parts of that
    if (earlier && !(await this.hasLeft(earlier, file.place!, file, marks))) return { isCounted: true }
    const found = await this.longerLog(file, marks)
    return found.log === undefined && (await this.isEdited(file, marks, earlier)) ? { isCounted: true } : found
  }

  /** Whether a file without a known log may be a changed form of its `earlier` one, or of one that it was rotated from. */
  private async isEdited(file: InputFile, marks: Mark[], earlier: string | undefined): Promise<boolean> {
    for (const stem of stemsOf(file.place!)) {
      const former = this.formerLogs.get(stem) ?? this.ledger.places.get(stem)?.log
      if (former && !(await this.hasLeft(former, stem, file, marks))) return true
    }
    // it has kept its first KB, though a backup has its earlier text
    const [firstLate] = earlier ? lateMarks(this.ledger.logs.get(earlier)!.marks) : []
    return marks.some(({ digest }) => digest === firstLate)
  }

  /** The longest log that a file has all of. */
  private async grownLog(file: InputFile, marks: Mark[], own: string | undefined): Promise<string | undefined> {
    const contentOf = (log: string): Prefix => this.ledger.logs.get(log)!.content
    const digests = new Set(marks.map(({ digest }) => digest))
    const known = marks.filter(({ digest }) => this.byLastMark.has(digest))
    const related = known.length > 0 ? this.relatedLogs(file) : []
    const logs = related.filter(log => digests.has(lastMark(this.ledger.logs.get(log)!.marks)))
    for (const mark of known) logs.push(...(await this.unrelatedLogs(this.byLastMark, mark)))
    const all = [...new Set([own ?? [], logs].flat())].sort((a, b) => contentOf(b).bytes - contentOf(a).bytes)
    for (const log of all) if (await this.prober.startsWith(file, contentOf(log))) return log
    return undefined
  }

  /** A log whose start is all that a file has. */
  private async longerLog(file: InputFile, marks: Mark[]): Promise<Found> {
    const { ledger, prober } = this
    const last = marks.at(-1)
    if (!last) return {}
    const index = last.end > MIN_SHARED_BYTES ? this.byLateMark : this.byAnyMark
    if (!index.has(last.digest)) return {}
    const related = this.relatedLogs(file).filter(log => splitMarks(ledger.logs.get(log)!.marks).includes(last.digest))
    const logs = [...new Set([...related, ...(await this.unrelatedLogs(index, last))])]
    if (logs.length === 0) return {}
    const content = await prober.contentOf(file)
    const isMarkedWhole = last.end <= MIN_SHARED_BYTES && content.bytes <= last.end + '\r\n'.length
    let isCounted = false
    for (const log of logs.filter(each => ledger.logs.get(each)!.content.bytes > content.bytes)) {
      const holder = !isMarkedWhole && (await this.holderOf(log))
      if (isMarkedWhole || (holder && (await prober.startsWith(holder, content))))
        return { log, shorterBytes: content.bytes }
      // with the log's file gone it cannot be told
      isCounted ||= !holder
    }
    return { isCounted }
  }

  /** The logs at the places whose names extend a file's, or the other way round. */
  private relatedLogs({ place }: InputFile): string[] {
    return [...stemsOf(place!), ...this.placesByStem.get(place!)].flatMap(
      each => this.ledger.places.get(each)?.log ?? [],
    )
  }

  /**
   * The logs that share a mark with a file, whatever its name. A mark in the first KB counts only for a log whose own
   * file is gone, so the others are taken out of the index.
   */
  private async unrelatedLogs(index: LedgerIndex<Log>, { end, digest }: Mark): Promise<string[]> {
    const logs = index.get(digest)
    if (end > MIN_SHARED_BYTES) return logs
    // without that, many equal files would take quadratic time
    while (logs.length > 0 && (await this.holderOf(logs.at(-1)!))) logs.pop()
    return logs.slice(-1)
  }

  /** A file that has had all of a log, and still has. */
  private async holderOf(log: string): Promise<InputFile | undefined> {
    const { ledger, prober } = this
    const { content } = ledger.logs.get(log)!
    for (const place of this.placesByLog.get(log)) {
      const found = ledger.places.get(place)
      const file = found?.log === log && !found.isShorter ? await prober.find(place) : undefined
      if (
        file &&
        (prober.stampOf(file) === found!.stamp
          ? found!.bytes === content.bytes
          : await prober.startsWith(file, content))
      )
        return file
    }
    return undefined
  }

  /** Whether a log has left a place whole, so that a file with some `marks` is no changed form of it. It may be deleted by now. */
  private async hasLeft(log: string, place: string, file: InputFile, marks: Mark[]): Promise<boolean> {
    const { ledger, prober } = this
    const [{ marks: own, movedTo = place }, present] = [ledger.logs.get(log)!, presentOf(place)]
    if (splitMarks(own)[0] !== marks[0]?.digest) {
      if (movedTo !== place) return true
      // a rotation gives the name of a deleted generation to the next
      if (present && (ledger.places.has(present) || (await prober.find(present)))) return true
    }
    return this.hasMoved(log, file, marks)
  }

  /**
   * Whether another file has a log now, perhaps one that this pass has not come to. A copy that lacks the log's end
   * counts too, if the log's own file has started anew with some `marks`.
   */
  private async hasMoved(log: string, from: InputFile, marks: Mark[]): Promise<boolean> {
    const { ledger, prober } = this
    if (await this.holderOf(log)) return true
    const { marks: own, content } = ledger.logs.get(log)!
    const [first] = splitMarks(own)
    const hasStartedAnew = first !== marks[0]?.digest
    const isCopy = (place: string): boolean =>
      place !== from.place && ledger.places.get(place)?.log === log && Boolean(ledger.places.get(place)!.bytes)
    for (const place of hasStartedAnew ? this.placesByLog.get(log).filter(isCopy) : [])
      if (await prober.find(place)) return true
    if (!this.dueByMark) {
      const all: { file: InputFile; digest: string }[] = []
      for (const file of prober.changedFiles) all.push(...(await prober.marksOf(file)).map(mark => ({ ...mark, file })))
      this.dueByMark = groupBy(all, ({ digest }) => digest)
    }
    for (const { file } of this.dueByMark.get(hasStartedAnew ? first : lastMark(own)) ?? [])
      if (file !== from && (hasStartedAnew || (await prober.startsWith(file, content)))) return true
    return false
  }
}
