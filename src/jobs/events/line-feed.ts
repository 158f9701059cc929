import type { ByteSink } from '../../common/byte-sink.js'
import { type Origin, typeLabel } from '../../sources/json/event-line.js'
import type { LineMap } from '../../sources/json/input/line-map.js'
import { explainLine, keepRecords, LineEvents } from '../../sources/json/line-events.js'
import { LineError } from '../../sources/json/scan/line-parser.js'
import type { FileRange } from '../../sources/json/scan/task.js'
import type { Spool } from '../../spool/spool.js'
import type { Budget, EventRun, EventTaker } from './run.js'
import { type Wrap, wrappingFor } from './wrapping.js'

/** Passes blocks of JSON Lines to a sink. It reads their envelopes first only when an option depends on them. */
export class LineFeed {
  private taken: number = 0
  /** Reads the envelopes or, where none are needed, takes the blocks as they are. */
  private readonly next: LineEvents | Spool
  private readonly wrap?: Wrap
  private wrappedLines: number = 0

  constructor(
    private readonly run: EventRun,
    private readonly sink: EventTaker,
    private readonly input: Pick<LineMap, 'placeOf' | 'readAt'>,
    private readonly budget: Budget,
  ) {
    const { split: types } = run.settings
    const { isDataset } = sink
    const { range } = run.limits
    this.wrap = wrappingFor(run, sink, line => input.readAt(line)?.nextSuffix() ?? '')
    const needs = { types, areWhole: Boolean(this.wrap) }
    if (isDataset)
      this.next = new LineEvents({ ...needs, option: 'a dataset (--resume, --live, --partition-by, --format)' })
    else if (types || (range.isBounded && !this.wrap))
      this.next = new LineEvents({ ...needs, option: types ? '--split' : 'a time range (-s, -e)' })
    else if (sink.settings.partitionBy && !this.wrap) this.next = new LineEvents({ ...needs, option: '--partition-by' })
    else this.next = sink.spoolForLines!(input.placeOf)
  }

  get rows(): number {
    return this.next instanceof LineEvents ? this.taken : this.next.rows
  }

  /** The size of the input's blocks. It is unset, for the smaller default, where events are copied out of them. */
  get blockBytes(): number | undefined {
    return this.next instanceof LineEvents || this.wrap ? undefined : this.run.spools.scanner.blockBytes
  }

  get isFull(): boolean {
    return this.budget.left <= 0
  }

  /** Takes over a block of whole lines. */
  async add(lines: ByteSink): Promise<void> {
    const { next, budget } = this
    try {
      const block = this.wrapped(lines)
      if (next instanceof LineEvents) return await this.addEvents(next, block)
      if (budget.left < Infinity) budget.left -= keepRecords(block, budget.left)
      this.sink.keepOut?.(block)
      await next.addBlock(block)
    } catch (error) {
      throw this.explained(error)
    }
  }

  /** Whether the lines can be scanned as they lie in their file. */
  get takesRanges(): boolean {
    const { sink, budget } = this
    return this.blockBytes !== undefined && budget.left === Infinity && !sink.keepOut && !sink.settings.redactions
  }

  async addRange(range: FileRange): Promise<void> {
    await (this.next as Spool).addBlock(range).catch(error => Promise.reject(this.explained(error)))
  }

  /** Fails on a fault in any block taken so far. */
  async settle(): Promise<void> {
    const { next } = this
    if (next instanceof LineEvents) return
    await next.settle().catch(error => Promise.reject(this.explained(error)))
  }

  private explained(error: unknown): unknown {
    return explainLine(error, this.input.placeOf, Boolean(this.sink.settings.redactions))
  }

  private wrapped(records: ByteSink): ByteSink {
    if (!this.wrap) return records
    const { scanner } = this.run.spools
    const events = scanner.newBlock()
    try {
      this.wrappedLines += this.wrap(records, events)
    } catch (error) {
      if (!(error instanceof LineError)) throw error
      throw new LineError({ ...error.fault, line: this.wrappedLines + error.fault.line })
    }
    scanner.recycle(records)
    return events
  }

  private async addEvents(lines: LineEvents, block: ByteSink): Promise<void> {
    const { settings, spools } = this.run
    let events = lines.read(block)
    if (!this.wrap) events = this.run.limits.range.filter(events)
    if (settings.split) {
      const origins = new Set<Origin>(events.map(({ origin }) => origin))
      const wanted = new Set([...origins].filter(origin => settings.inShard(typeLabel(origin))))
      if (wanted.size < origins.size) events = events.filter(({ origin }) => wanted.has(origin))
    }
    this.taken += await this.sink.add(events, this.budget)
    spools.scanner.recycle(block)
  }
}
