// Paths into documents, as `--records` and `--carry` take them.
import { quoted, UsageError } from '../../../common/errors.js'

/** In a path, the step into each element of an array. */
export const EACH = null

export type RecordsPath = (string | typeof EACH)[]

export function parseRecordsPath(text: string, flag: string = '--records'): RecordsPath {
  if (text === '.' && flag === '--records') return []
  if (!/^(?!\.)((^|\.)[^.[\]]+|\[])+$/.test(text))
    throw new UsageError(`${flag} takes a path such as Records, data.items or batches[].rows, not ${quoted(text)}.`)
  return text.match(/\[]|[^.[\]]+/g)!.map(step => (step === '[]' ? EACH : step))
}
