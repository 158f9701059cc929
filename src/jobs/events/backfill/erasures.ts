// Tells which records of a later run have been erased from the table that it replaces.
import { ByteSink } from '../../../common/byte-sink.js'
import { ExportError } from '../../../common/errors.js'
import { withSecret } from '../../../schema/redactions.js'
import type { EventLine } from '../../../sources/json/event-line.js'
import { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { ErasedRecords } from '../../../stored/erased-records.js'
import { NEW_RUN_ADVICE, rangeOf, rangeRead, runIdOf, type RunPlan, type WorkItem } from '../../../stored/runs.js'
import type { Backfill } from './plan.js'
import { notAmong } from './work.js'

/** Where a record comes from: a file, or else an event of a stream. */
export type RecordPlace = { label: string } & ({ file: string } | { event: EventLine })

/** The run that wrote the table, with the names of the files that it read and that have not changed since. */
interface EarlierRun {
  plan: RunPlan
  unchanged: Set<string>
}

async function earlierRunOf({ runs, table, plan: own }: Backfill, share: WorkItem[]): Promise<EarlierRun | undefined> {
  const id = runIdOf(table)
  const plan = id === undefined ? undefined : await runs.last(id)
  if (plan?.source !== own.source) return undefined
  const [before, now] = [rangeOf(plan), rangeOf(own)]
  const coversRange = before.startMs <= now.startMs && before.endMs >= now.endMs
  const isNew = new Set(coversRange ? notAmong(share, (await runs.sharesOf(plan)).flat()) : share)
  return { plan, unchanged: new Set(share.flatMap(item => (isNew.has(item) ? [] : item.name))) }
}

export class ShareErasures {
  private readonly redactor?: Redactor
  private readonly dropsValues: boolean

  private constructor(
    private readonly erased: ErasedRecords,
    { settings: { redactions, fields } }: RunPlan,
    private readonly earlier: EarlierRun | undefined,
  ) {
    this.dropsValues = Boolean(redactions?.drop.length)
    // records with fields have been redacted already
    if (redactions && !fields) this.redactor = new Redactor(withSecret(redactions)!)
  }

  /** Undefined if nothing has been erased. */
  static async of(backfill: Backfill, share: WorkItem[]): Promise<ShareErasures | undefined> {
    const erased = await ErasedRecords.of(backfill.table, backfill.plan.settings)
    return erased && new ShareErasures(erased, backfill.plan, await earlierRunOf(backfill, share))
  }

  /**
   * The table never had a dropped value, so an erasure cannot tell its record from one that differs only there. Such a record
   * has been erased for sure if the table's run has read it. For any other this fails.
   */
  has(source: ByteSink, start: number, end: number, placeOf: () => RecordPlace): boolean {
    const record = new ByteSink()
    record.copyText(source, start, end)
    record.byte(Byte.newline)
    const { text, fault } = this.redactor?.redactLines(record) ?? { text: record }
    const match = fault ? undefined : this.erased.match(text.bytes, 0)
    if (match === 'content' && this.dropsValues && !this.wasRead(placeOf()))
      throw new ExportError(
        `Apart from dropped values, ${placeOf().label} equals an erased record, and that input is new or has changed. If it is that record, remove it from the source. If not, export it to another output. Then: ${NEW_RUN_ADVICE}`,
      )
    return match !== undefined
  }

  private wasRead(place: RecordPlace): boolean {
    const { earlier } = this
    if (!earlier) return false
    return 'file' in place
      ? earlier.unchanged.has(place.file)
      : rangeRead(earlier.plan).filter([place.event]).length > 0
  }
}
