import { ByteSink } from '../../../common/byte-sink.js'
import { withSecret } from '../../../schema/redactions.js'
import type { EventLine } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { LineError, LineParser } from '../../../sources/json/scan/line-parser.js'
import type { Spool, Spools } from '../../../spool/spool.js'
import type { ErasedRecords } from '../../../stored/erased-records.js'
import type { EventSettings } from '../../../stored/events.js'
import type { Budget, EventTaker } from '../run.js'

/** Spools the records of a share, but for those that have been erased. */
export class ShareSink implements EventTaker {
  readonly isDataset: boolean = false
  keptOut: number = 0
  private readonly redactor?: Redactor

  constructor(
    private readonly spools: Spools,
    private readonly spool: Spool,
    readonly settings: EventSettings,
    private readonly erased?: ErasedRecords,
  ) {
    // records with fields have been redacted already
    if (erased && settings.redactions && !settings.fields)
      this.redactor = new Redactor(withSecret(settings.redactions)!)
  }

  spoolForLines(placeOf: PlaceOf): Spool {
    this.spool.placeOf = placeOf
    return this.spool
  }

  /** Erased records become spaces, so the others keep their lines. */
  keepOut(block: ByteSink): void {
    if (!this.erased) return
    const [parser, spans] = [new LineParser(block, false), [] as [number, number][]]
    try {
      while (parser.nextLine())
        if (this.isErased(block, parser.start, parser.end)) spans.push([parser.start, parser.end])
    } catch (error) {
      // the scan of the block reports the fault
      if (!(error instanceof LineError)) throw error
    }
    for (const [start, end] of spans) block.bytes.fill(Byte.space, start, end)
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    budget.left -= events.length
    for (const event of events) if (!this.isErased(event.source, event.start, event.end)) this.spool.add(event)
    await this.spools.flushFull()
    return events.length
  }

  private isErased(source: ByteSink, start: number, end: number): boolean {
    const { erased, redactor } = this
    if (!erased) return false
    const record = new ByteSink()
    record.copyText(source, start, end)
    record.byte(Byte.newline)
    const { text, fault } = redactor?.redactLines(record) ?? { text: record }
    const isErased = !fault && erased.has(text.bytes, 0)
    this.keptOut += Number(isErased)
    return isErased
  }
}
