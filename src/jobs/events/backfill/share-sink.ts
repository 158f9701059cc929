import type { ByteSink } from '../../../common/byte-sink.js'
import type { EventLine } from '../../../sources/json/event-line.js'
import type { LineMap } from '../../../sources/json/input/line-map.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { LineError, LineParser } from '../../../sources/json/scan/line-parser.js'
import type { Spool, Spools } from '../../../spool/spool.js'
import type { EventSettings } from '../../../stored/events.js'
import type { Budget, EventTaker } from '../run.js'
import type { ShareErasures } from './erasures.js'

/** Spools the records of a share, but for those that have been erased. */
export class ShareSink implements EventTaker {
  readonly isDataset: boolean = false
  keptOut: number = 0
  /** The lines of the input, if that is files. */
  lines?: LineMap
  /** How many of those the earlier blocks had. */
  private linesBefore: number = 0

  constructor(
    private readonly spools: Spools,
    private readonly spool: Spool,
    readonly settings: EventSettings,
    private readonly erasures?: ShareErasures,
  ) {}

  spoolForLines(placeOf: PlaceOf): Spool {
    this.spool.placeOf = placeOf
    return this.spool
  }

  /** Erased records become spaces, so the others keep their lines. */
  keepOut(block: ByteSink): void {
    if (!this.erasures) return
    const [parser, spans] = [new LineParser(block, false), [] as [number, number][]]
    try {
      while (parser.nextLine())
        if (this.erasures.has(block, parser, this.linesBefore + parser.line, this.lines))
          spans.push([parser.start, parser.end])
    } catch (error) {
      // the scan of the block reports the fault
      if (!(error instanceof LineError)) throw error
    }
    for (const [start, end] of spans) block.bytes.fill(Byte.space, start, end)
    this.keptOut += spans.length
    this.linesBefore += parser.lines
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    budget.left -= events.length
    for (const event of events)
      if (this.erasures?.has(event.source, event, event.line, this.lines)) this.keptOut++
      else this.spool.add(event)
    await this.spools.flushFull()
    return events.length
  }
}
