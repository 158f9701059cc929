// One reading of a log, from where the last one has ended.
import { LOG_SUFFIX } from '../../../schema/event-columns.js'
import type { TimeRange } from '../time-range.js'
import { type Hasher, joinMarks, type Mark } from './content.js'
import type { Ledger, Checkpoint } from './ledger.js'

/** What a file ends in the middle of, if anything. */
export type Cut = 'line' | 'document' | undefined

export interface LogStart {
  /** A new log gets its id with its first bytes. */
  log?: string
  isCounted?: boolean
  from?: Checkpoint
  /** Set if an earlier run has left the log at `from`, in this same file. */
  hasGrown: boolean
  /** It has been fed the text before `from`. */
  hasher: Hasher
  range: TimeRange
  /** `endsWhole` is unset for a text that ends within a document. */
  marks(endsWhole: boolean): Mark[]
  /** Told whenever more of the log has been read. */
  onRead(log: string | undefined, end?: { cut: Cut }): void
}

export class LogRead {
  /** Whether an earlier run has read some of the same records, and may have taken any of them. */
  readonly mayBeHeld: boolean
  /**
   * The rows that its records may be the same as: those of `all` logs, or those that have come in `another` way, such
   * as on standard input. What has been appended to a known file is new.
   */
  readonly equals: 'all' | 'another' | 'none'
  /** The file's lines before this reading. */
  readonly linesBefore: number
  log?: string
  private records: number
  private lastCounted = { line: 0, isHeld: false }
  /** It holds the file's text, so it goes once the reading has finished. */
  private start?: LogStart

  constructor(
    private readonly ledger: Ledger,
    start: LogStart,
  ) {
    this.start = start
    const { log, from, hasher } = start
    const known = log === undefined ? undefined : ledger.logs.get(log)
    this.log = log
    this.mayBeHeld = hasher.bytes < (known?.content.bytes ?? 0)
    if (from) this.equals = start.hasGrown && !this.mayBeHeld ? 'none' : 'another'
    else this.equals = (known ?? start).isCounted ? 'all' : 'another'
    this.linesBefore = from?.lines ?? 0
    this.records = from?.records ?? 0
  }

  get hasClaimed(): boolean {
    return Boolean(this.ledger.logs.get(this.log!)!.hasClaimed)
  }

  /** Notes whether a record that has been counted is one that the dataset has. */
  counted(line: number, isHeld: boolean): void {
    if (line >= this.lastCounted.line) this.lastCounted = { line, isHeld }
  }

  /** What the next record's id gets, to tell it from equal records. */
  nextSuffix(): string {
    return `${LOG_SUFFIX}${this.ledger.id}.${this.log}.${(this.records++).toString(36)}`
  }

  add(text: Uint8Array): void {
    this.start!.hasher.add(text)
  }

  /** Puts what has been added in the ledger, before its records are passed on. `end` is given once the file has ended. */
  record(end?: { cut: Cut }): void {
    const [{ ledger }, start] = [this, this.start!]
    const { content } = start.hasher
    const known = this.log === undefined ? undefined : ledger.logs.get(this.log)
    if (content.bytes > (known?.content.bytes ?? 0)) {
      const marks = joinMarks(
        start.marks(end !== undefined && end.cut !== 'document').filter(mark => mark.end <= content.bytes),
      )
      if (known) ledger.updateLog(this.log!, { content, marks })
      else this.log = ledger.addLog({ content, marks, taken: [], isCounted: start.isCounted || undefined })
    }
    start.onRead(this.log, end)
  }

  /** Notes that all its records have been passed on. They took some further `lines`. */
  finish(lines: number): void {
    const { ledger, log, records } = this
    const { hasher, range } = this.start!
    this.start = undefined
    if (log === undefined) return
    const progress: Checkpoint = { ...hasher.content, lines: this.linesBefore + lines, records }
    if (range.isBounded) progress.range = [range.startMs, range.endMs].map(ms => (Number.isFinite(ms) ? ms : null))
    const kept = range.isBounded ? ledger.logs.get(log)!.taken.filter(each => !each.range) : []
    ledger.updateLog(log, { taken: [...kept, progress], isRewriting: this.lastCounted.isHeld || undefined })
  }
}
