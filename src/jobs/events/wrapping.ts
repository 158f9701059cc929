import type { ByteSink } from '../../common/byte-sink.js'
import { UsageError } from '../../common/errors.js'
import { withSecret } from '../../schema/redactions.js'
import { RecordEvents } from '../../sources/json/record-events.js'
import { Redactor } from '../../sources/json/redactor.js'
import { LineError } from '../../sources/json/scan/line-parser.js'
import type { EventRun, EventSink } from './run.js'

/** Adds a block of records to one of events, and returns the number of lines. It fails with a `LineError`. */
export type Wrap = (records: ByteSink, events: ByteSink) => number

/** The step that gives records their envelopes, if the run names fields for that. */
export function wrappingFor(
  { settings: { split }, limits: { range }, spools }: EventRun,
  sink: EventSink,
): Wrap | undefined {
  const { fields, partitionBy, redactions } = sink.settings
  if (!fields) return undefined
  if (split && fields.type === undefined) throw new UsageError('--split needs a --type-field.')
  if ((range.isBounded || partitionBy) && fields.time === undefined)
    throw new UsageError('-s, -e and --partition-by need a --time-field.')
  const wrapper = new RecordEvents(fields, { range, ids: sink.isDataset, types: split })
  const plan = withSecret(redactions)
  const redactor = plan && new Redactor(plan)
  return (records, events) => {
    const { text, fault } = redactor?.redactLines(records, true) ?? { text: records }
    if (fault) throw new LineError(fault)
    for (const rule of redactor?.matched ?? []) spools.redacted.add(rule)
    return wrapper.wrap(text, events)
  }
}
