// A dataset's column may widen to text later, and its values must then read as they came. So the column records its
// usual spelling, and `_exact` takes the values that are spelled otherwise.
import { type Column, UNTYPED } from '../schema/column.js'
import { ISO_CLOCK, isoFormat } from '../schema/date-format.js'
import { Kind } from '../schema/kinds.js'
import type { Observed } from '../sources/json/scan/observed.js'

/** The most zeros that a column adds to its doubles. */
const MOST_DECIMALS = 20

/** The format that prints the most of some ISO 8601 times. `usual` has the separator and the zone of the first. */
function commonIsoFormat(usual: string, formats: string[]): string {
  const clocks = new Set(formats.flatMap(format => /%H:%M(?::%S%(?:=|\d+))?/.exec(format) ?? []))
  if (clocks.size === 1) return usual.replace(ISO_CLOCK, [...clocks][0])
  return [...clocks].some(clock => /%[1245]/.test(clock)) ? usual.replace('%=', '%~') : usual
}

/** Gives `next`, which is `column` widened for what was seen, its spelling. A published column keeps its own. */
export function withSpelling(next: Column, column: Column, seen: Observed): Column {
  const { type, form, kinds = 0 } = next
  const isNew = column.type === UNTYPED
  const spelled: Column = { ...next, decimals: type === 'DOUBLE' ? column.decimals : undefined }
  let differs: boolean
  if (next.chosen) return { ...spelled, decimals: undefined, hasOtherSpellings: undefined }
  if (type === 'DOUBLE') {
    const fewest = seen.kinds & Kind.integers ? 0 : seen.fewestDecimals
    if (isNew && seen.paddedDecimals > 0 && fewest <= MOST_DECIMALS) spelled.decimals = fewest || undefined
    const { decimals = 0 } = spelled
    differs = fewest < decimals || seen.paddedDecimals > decimals || Boolean(seen.kinds & Kind.notShortest)
  } else if (form === 'local' || form === 'zoned') {
    const formats = [...(seen.isoFormats?.values() ?? [])]
    const standard = isoFormat(next)
    const usual = next.spelling ?? standard
    const format = column.form === form ? usual : commonIsoFormat(usual, formats)
    spelled.spelling = format === standard ? undefined : format
    differs = formats.some(each => each !== format)
  } else if (form === 'seconds' && kinds & Kind.fraction) {
    differs = seen.paddedDecimals > 0
  } else return { ...spelled, hasOtherSpellings: undefined }
  const isConverted = !isNew && column.type !== type
  return { ...spelled, hasOtherSpellings: column.hasOtherSpellings || differs || isConverted || undefined }
}
