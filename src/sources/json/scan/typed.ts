// If a column's values in a block all have one type, they are spooled as the numbers that Parquet stores. A later block
// may still make the column text, so the texts that SQL could not print back from those numbers are spooled too.
import { heap } from '../../../parquet/heap.js'
import { newDoubles, Numbers, Span, type Texts, type Values } from '../../../parquet/values.js'
import type { TimeForm, UnixUnit } from '../../../schema/column.js'
import { takesUnixTimes, type UnixTimestamps, unixUnitOf } from '../../../schema/infer.js'
import { Kind } from '../../../schema/kinds.js'
import type { Part } from './task.js'

const TIME_FORMS = new Map<number, TimeForm>([
  [Kind.date, 'date'],
  [Kind.local, 'local'],
  [Kind.zoned, 'zoned'],
])
const MICROS: Partial<Record<UnixUnit, number>> = { seconds: 1e6, milliseconds: 1000, microseconds: 1 }

export type SpooledParts = Partial<Record<Part, Values>>

/** A column's values in a block. */
export interface Cells {
  /** Each with its number. */
  texts: Texts
  /** The numbers that SQL cannot print back from their values, and whether there is such a time. */
  unprintable: Texts
  hasUnprintableTime: boolean
}

/** Parses the numbers that `numberKind` left as NaN, because it could not compute them exactly. */
function completeDoubles(spans: Int32Array, values: Float64Array): void {
  for (let index = 0, at = 0; index < values.length; index++, at += Span.size)
    if (Number.isNaN(values[index]))
      values[index] = Number(heap.bytes.toString('latin1', spans[at + Span.start], spans[at + Span.end]))
}

/** The length of each time without its `Z`. */
function widthsOf(spans: Int32Array, form: TimeForm): Float64Array {
  const [widths, zoneBytes] = [newDoubles(spans.length / Span.size), form === 'zoned' ? 1 : 0]
  for (let index = 0, at = 0; index < widths.length; index++, at += Span.size)
    widths[index] = spans[at + Span.end] - spans[at + Span.start] - zoneBytes
  return widths
}

function scaled(integers: Float64Array, factor: number): Float64Array {
  const values = newDoubles(integers.length)
  for (let index = 0; index < values.length; index++) values[index] = integers[index] * factor
  return values
}

/** The typed parts for all values of a key, if those have one type. */
export function typedParts(
  key: string,
  kinds: number,
  { texts, unprintable, hasUnprintableTime }: Cells,
  unixTimestamps: UnixTimestamps,
): SpooledParts | undefined {
  const { spans, numbers: values } = texts
  const form = TIME_FORMS.get(kinds)
  if (kinds === Kind.boolean) return { boolean: new Numbers('BOOLEAN', spans, values) }
  if (form === 'date') return { date: new Numbers('INT32', spans, values) }
  if (form) {
    if (values.includes(NaN)) return undefined
    const rest = hasUnprintableTime ? { string: texts } : { width: new Numbers('INT64', spans, widthsOf(spans, form)) }
    return { [form]: new Numbers('INT64', spans, values), ...rest }
  }
  if (kinds & (~Kind.numbers | Kind.nonFinite | Kind.inexact)) return undefined
  if (kinds & Kind.fraction) {
    completeDoubles(spans, values)
    return { double: new Numbers('DOUBLE', spans, values), json: unprintable }
  }
  if (values.includes(NaN)) return undefined
  const unit = unixUnitOf(kinds)
  const factor = unit && takesUnixTimes(key, unixTimestamps) && MICROS[unit]
  return {
    integer: new Numbers('INT64', spans, values),
    json: unprintable,
    ...(factor && { [unit]: new Numbers('INT64', spans, scaled(values, factor)) }),
  }
}

/**
 * The SQL that prints the typed parts as the texts that the `string` and `json` parts leave out. `nameOf` gives a
 * part's spooled column, if it has one.
 */
export function typedText(nameOf: (part: Part) => string | undefined): Record<'string' | 'json', string[]> {
  const from = (part: Part, text: (name: string) => string): string[] => (nameOf(part) ? [text(nameOf(part)!)] : [])
  const printed = (name: string): string => `${name}::VARCHAR`
  const clock = (name: string): string =>
    `left(strftime(make_timestamp(epoch_us(${name})), '%Y-%m-%dT%H:%M:%S.%f'), ${nameOf('width')})`
  const times = nameOf('width') ? [...from('local', clock), ...from('zoned', name => `${clock(name)} || 'Z'`)] : []
  return {
    string: [...from('date', printed), ...times],
    json: [
      ...from('boolean', printed),
      ...from('integer', printed),
      ...from('double', name => String.raw`regexp_replace(${printed(name)}, '\.0$', '')`),
    ],
  }
}
