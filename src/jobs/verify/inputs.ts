// Accounts for what a source of events has besides the values that are compared.
import { joinFirst, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { InputReport } from '../../sources/json/input/report.js'
import type { Reading } from '../../sources/json/input/reading.js'
import type { RecordDigestOptions } from '../../stored/digest/records.js'
import type { EventSettings } from '../../stored/events.js'
import { addFault } from './own-record.js'
import type { Check } from './report.js'

/** Notes what the export's settings have left out of the records, given what those had. */
export function accountForEvents(
  check: Check,
  { redactions, fields, payloadOnly }: Partial<EventSettings>,
  { content, offsets }: RecordDigestOptions,
  { hasEnvelopes }: { hasEnvelopes: boolean },
): void {
  const { omissions } = check
  if (redactions?.drop.length) omissions.push({ kind: 'dropped', names: redactions.drop })
  if (redactions?.hash.length) omissions.push({ kind: 'hashed', names: redactions.hash })
  if (offsets) omissions.push({ kind: 'oldFormat' })
  // the envelopes that fields give are made from the records
  if (!hasEnvelopes || content !== 'bare' || fields) return
  if (payloadOnly === false) addFault(check, 'The source has events, and the output has no envelopes. Export again.')
  else omissions.push({ kind: 'envelopes' })
}

/** Notes what input files had besides their records. The files at or below `outputs` are no inputs. */
export function accountForInputs(
  check: Check,
  input: InputReport,
  reading: Reading | undefined,
  outputs: string[],
): void {
  const { otherKeys, passedOverFiles, waitingFiles, unmatched, unmatchedFiles } = input
  if (otherKeys.length > 0) check.omissions.push({ kind: 'records', names: otherKeys })
  if (reading?.dialect) check.omissions.push({ kind: 'dialect', names: [reading.dialect] })
  const isOutput = (place: string): boolean =>
    outputs.some(each => place === each || (each.endsWith('/') && place.startsWith(each)))
  const passedOver = passedOverFiles.filter(place => !isOutput(place))
  if (passedOver.length < passedOverFiles.length)
    addFault(
      check,
      'It lies in a folder of the source, and would be deleted with that. Move it, or name the input files.',
    )
  if (passedOver.length > 0)
    addFault(
      check,
      `The export passes over ${joinFirst(passedOver.map(quoted))}. Name each such file as an input, or pass --exclude.`,
    )
  if (waitingFiles.length > 0)
    addFault(check, `The end of ${joinFirst(waitingFiles)} is not whole, so no output has it. Export again once it is.`)
  if (unmatched > 0)
    addFault(
      check,
      `There is nothing at --records in ${formatCount(unmatched, 'document')} of ${joinFirst(unmatchedFiles)}, so no output has those. Correct them, or pass --exclude for their files.`,
    )
}
