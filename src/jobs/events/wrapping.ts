import type { ByteSink } from '../../common/byte-sink.js'
import { quoted, UsageError } from '../../common/errors.js'
import { keyOf, withSecret } from '../../schema/redactions.js'
import { RecordEvents } from '../../sources/json/record-events.js'
import { Redactor } from '../../sources/json/redactor.js'
import { RuleNode } from '../../sources/json/rule-tree.js'
import { LineError } from '../../sources/json/scan/line-parser.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import type { EventSettings } from '../../stored/events.js'
import type { EventRun, EventTaker } from './run.js'

/** Adds a block of records to one of events, and returns the number of lines. It fails with a `LineError`. */
export type Wrap = (records: ByteSink, events: ByteSink) => number

/** Fails if the fields lack one that the options need, or name one that a rule changes. */
export function checkFields(
  { fields, partitionBy, redactions }: Partial<EventSettings>,
  split: boolean,
  range: TimeRange,
): void {
  if (!fields) return
  if (split && fields.type === undefined) throw new UsageError('--split needs a --type-field.')
  if ((range.isBounded || partitionBy) && fields.time === undefined)
    throw new UsageError('-s, -e and --partition-by need a --time-field.')
  const rules = redactions && RuleNode.root(redactions)
  for (const [field, path] of Object.entries(fields) as [string, string | undefined][]) {
    const action = path === undefined ? undefined : rules?.actionAt(path)
    if (action === 'drop' || (action && field === 'time'))
      throw new UsageError(`--${field}-field ${quoted(path!)} cannot be ${action === 'drop' ? 'dropped' : 'hashed'}.`)
  }
}

/** The step that gives records their envelopes, if the run names fields for that. */
export function wrappingFor(
  { settings: { split }, limits: { range }, spools }: EventRun,
  sink: EventTaker,
  suffixAt?: (line: number) => string,
): Wrap | undefined {
  const { fields, redactions, idRedactions, idKey, plainColumns = [] } = sink.settings
  if (!fields) return undefined
  checkFields(sink.settings, split, range)
  const idSecret = idKey && keyOf(idKey, 'The dataset')
  const wrapper = new RecordEvents(fields, { range, ids: sink.isDataset, idSecret, types: split, suffixAt })
  const [redactor, forIds] = [withSecret(redactions, plainColumns), withSecret(idRedactions)].map(
    plan => plan && new Redactor(plan),
  )
  return (records, events) => {
    const { text, fault } = redactor?.redactLines(records, true) ?? { text: records }
    if (fault) throw new LineError(fault)
    if (redactor) spools.redacted.add(redactor.report)
    redactor?.report.lookAlikes.clear()
    return wrapper.wrap(text, events, forIds?.redactLines(records, true).text)
  }
}

/** What applies the rules to events, unless they have got their envelopes here and so have been redacted already. */
export function redactorForEvents({ redactions, fields }: Partial<EventSettings>): Redactor | undefined {
  return redactions && !fields ? new Redactor(withSecret(redactions)!) : undefined
}
