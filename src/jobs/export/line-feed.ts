import type { ByteSink } from '../../common/byte-sink.js'
import { typeLabel, type Origin } from '../../sources/json/event-line.js'
import { explainLine, keepRecords, LineEvents, type PlaceOf } from '../../sources/json/line-events.js'
import type { Spool } from '../../sources/json/spool.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { FileSink } from './file-sink.js'
import type { Budget, EventRun, EventSink } from './run.js'

export interface FeedOptions {
  placeOf: PlaceOf
  range: TimeRange
  max: number
}

/** Passes blocks of JSON Lines to a sink. It reads their envelopes first only when an option depends on them. */
export class LineFeed {
  private taken: number = 0
  private readonly budget: Budget
  /** Reads the envelopes or, where none are needed, takes the blocks as they are. */
  private readonly next: LineEvents | Spool

  constructor(
    private readonly run: EventRun,
    private readonly sink: EventSink,
    private readonly options: FeedOptions,
  ) {
    const { split: types } = run.settings
    this.budget = { left: options.max }
    if (!(sink instanceof FileSink))
      this.next = new LineEvents({ option: 'a dataset (--resume, --partition-by)', types, checksums: true })
    else if (types || options.range.isBounded)
      this.next = new LineEvents({ option: types ? '--split' : 'a time range (-s, -e)', types, checksums: false })
    else this.next = sink.spoolForLines(options.placeOf)
  }

  get rows(): number {
    return this.next instanceof LineEvents ? this.taken : this.next.rows
  }

  get isFull(): boolean {
    return this.budget.left <= 0
  }

  /** Takes over a block of whole lines. */
  async add(block: ByteSink): Promise<void> {
    const { next, budget, options } = this
    try {
      if (next instanceof LineEvents) return await this.addEvents(next, block)
      if (budget.left < Infinity) budget.left -= keepRecords(block, budget.left)
      await next.addBlock(block)
    } catch (error) {
      throw explainLine(error, options.placeOf)
    }
  }

  /** Fails on a fault in any block taken so far. */
  async settle(): Promise<void> {
    const { next, options } = this
    if (next instanceof LineEvents) return
    await next.settle().catch(error => Promise.reject(explainLine(error, options.placeOf)))
  }

  private async addEvents(lines: LineEvents, block: ByteSink): Promise<void> {
    const { settings, spools } = this.run
    let events = this.options.range.filter(lines.read(block))
    if (settings.split) {
      const origins = new Set<Origin>(events.map(({ origin }) => origin))
      const wanted = new Set([...origins].filter(origin => settings.inShard(typeLabel(origin))))
      if (wanted.size < origins.size) events = events.filter(({ origin }) => wanted.has(origin))
    }
    this.taken += await this.sink.add(events, this.budget)
    spools.scanner.recycle(block.bytes.buffer as ArrayBuffer)
  }
}
