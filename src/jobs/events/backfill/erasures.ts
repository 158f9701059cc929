// Tells which records of a later run have been erased from the table that it replaces.
import { ByteSink } from '../../../common/byte-sink.js'
import { ExportError } from '../../../common/errors.js'
import { withSecret } from '../../../schema/redactions.js'
import type { LineMap } from '../../../sources/json/input/line-map.js'
import { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { ErasedRecords } from '../../../stored/erased-records.js'
import { rangeOf, runIdOf, type RunPlan, type WorkItem } from '../../../stored/runs.js'
import type { Backfill } from './plan.js'
import { notAmong } from './work.js'

/** A record may have been erased, or may be new. No retry can tell, so the run fails for good. */
export class DoubtfulRecord extends ExportError {}

/** The names of those files of a share that the table's run has read, as they are now and over all of the present range. */
async function readBefore({ runs, table, plan: own }: Backfill, share: WorkItem[]): Promise<Set<string>> {
  const id = runIdOf(table)
  const plan = id === undefined ? undefined : await runs.last(id)
  if (!plan || rangeOf(plan).startMs > rangeOf(own).startMs || rangeOf(plan).endMs < rangeOf(own).endMs)
    return new Set()
  const others = new Set(notAmong(share, (await runs.sharesOf(plan)).flat()))
  return new Set(share.flatMap(item => (others.has(item) ? [] : item.name)))
}

export class ShareErasures {
  private readonly redactor?: Redactor
  /** Whether two records may differ and still give the same row. */
  private readonly omitsValues: boolean

  private constructor(
    private readonly erased: ErasedRecords,
    { settings: { redactions, fields, payloadOnly } }: RunPlan,
    private readonly readBefore: Set<string>,
  ) {
    this.omitsValues = Boolean(payloadOnly || redactions?.drop.length)
    // records with fields have been redacted already
    if (redactions && !fields) this.redactor = new Redactor(withSecret(redactions)!)
  }

  /** Undefined if nothing has been erased. */
  static async of(backfill: Backfill, share: WorkItem[]): Promise<ShareErasures | undefined> {
    const erased = await ErasedRecords.of(backfill.table, backfill.plan.settings)
    return erased && new ShareErasures(erased, backfill.plan, await readBefore(backfill, share))
  }

  /**
   * An erasure cannot tell its record from one that differs only in values which the table never had. Such a record has been
   * erased for sure if the table's run has read it, and any other is a `DoubtfulRecord`. A stream has no `lines`.
   */
  has(source: ByteSink, { start, end }: { start: number; end: number }, line: number, lines?: LineMap): boolean {
    const record = new ByteSink()
    record.copyText(source, start, end)
    record.byte(Byte.newline)
    const { text, fault } = this.redactor?.redactLines(record) ?? { text: record }
    const match = fault ? undefined : this.erased.match(text.bytes, 0)
    if (match !== 'content' || !this.omitsValues) return match !== undefined
    if (lines && this.readBefore.has(lines.partAt(line).file.place!)) return true
    const doubt = 'would give the same row as an erased record, and may be that one or another.'
    throw new DoubtfulRecord(
      lines
        ? `The record on ${lines.placeOf(line)} ${doubt} Remove it from the input or, if it is another, export it to another output.`
        : `An event ${doubt} Export to another output, and erase there.`,
    )
  }
}
