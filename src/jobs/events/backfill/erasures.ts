// Tells which records of a later run have been erased from the table that it replaces.
import { ByteSink } from '../../../common/byte-sink.js'
import { ExportError } from '../../../common/errors.js'
import { contains } from '../../../common/spans.js'
import type { LineMap } from '../../../sources/json/input/line-map.js'
import type { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { ErasedRecords, omitsValues } from '../../../stored/erased-records.js'
import { LINES } from '../../../stored/events.js'
import { erasedCountOf, notAmong, rangeOf, runIdOf, type RunPlan, type WorkItem } from '../../../stored/runs.js'
import { redactorForEvents } from '../wrapping.js'
import type { Backfill } from './plan.js'

/** A record may have been erased, or may be new. No retry can tell, so the run fails for good. */
export class DoubtfulRecord extends ExportError {}

/** The plan of the run that wrote the table. */
async function planBefore({ runs, table }: Backfill): Promise<RunPlan | undefined> {
  const id = runIdOf(table)
  return id === undefined ? undefined : runs.last(id)
}

/** The names of those files of a share that the table's run has read, as they are now and over all of the present range. */
async function readBefore(backfill: Backfill, share: WorkItem[]): Promise<Set<string>> {
  const plan = await planBefore(backfill)
  if (!plan || !contains(rangeOf(plan).span, rangeOf(backfill.plan).span)) return new Set()
  const others = new Set(notAmong(share, (await backfill.runs.sharesOf(plan)).flat()))
  return new Set(share.flatMap(item => (others.has(item) ? [] : item.name)))
}

/**
 * A table without ids knows an erased event by its payload. A stream only grows, so a run that reads all that the table's run did
 * meets each erased event again. It fails if it has kept out more than that, since some are then other events.
 */
export async function checkKeptOut(backfill: Backfill, keptOut: number): Promise<void> {
  const { table, plan } = backfill
  if (keptOut === 0 || plan.source === LINES || !plan.settings.payloadOnly) return
  const before = await planBefore(backfill)
  const readsAll = before?.source === plan.source && contains(rangeOf(plan).span, rangeOf(before).span)
  // each erasure has at least one record
  if (!readsAll || keptOut > (erasedCountOf(table) ?? plan.erasures.length))
    throw new DoubtfulRecord(
      'An event has the payload of an erased one, and may be another. Export to another output, and erase there.',
    )
}

export class ShareErasures {
  private readonly redactor?: Redactor
  private readonly omitsValues: boolean

  private constructor(
    private readonly erased: ErasedRecords,
    { settings }: RunPlan,
    private readonly readBefore: Set<string>,
  ) {
    this.omitsValues = omitsValues(settings)
    this.redactor = redactorForEvents(settings)
  }

  /** Undefined if nothing has been erased. */
  static async of(backfill: Backfill, share: WorkItem[]): Promise<ShareErasures | undefined> {
    const erased = await ErasedRecords.of(backfill.table, backfill.plan.settings)
    return erased && new ShareErasures(erased, backfill.plan, await readBefore(backfill, share))
  }

  /**
   * An erasure cannot tell its record from one that differs only in values which the table never had. Such a record has been
   * erased for sure if the table's run has read it, and any other is a `DoubtfulRecord`. A stream has no `lines`, and `checkKeptOut`
   * decides on its events.
   */
  has(source: ByteSink, { start, end }: { start: number; end: number }, line: number, lines?: LineMap): boolean {
    const record = new ByteSink()
    record.copyText(source, start, end)
    record.byte(Byte.newline)
    const { text, fault } = this.redactor?.redactLines(record) ?? { text: record }
    const match = fault ? undefined : this.erased.match(text.bytes, 0)
    if (match !== 'content' || !this.omitsValues || !lines) return match !== undefined
    if (this.readBefore.has(lines.partAt(line).file.place!)) return true
    throw new DoubtfulRecord(
      `The record on ${lines.placeOf(line)} would give the same row as an erased record, and may be that one or another. Remove it from the input or, if it is another, export it to another output.`,
    )
  }
}
