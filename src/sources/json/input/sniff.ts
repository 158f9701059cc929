// Tells whether a file in a folder has records, where its name does not say so.
import { Byte } from '../scan/json-syntax.js'
import { firstByteAt } from './layout.js'
import { bufferOf, type Text } from './text.js'

/** Such a file may well show a record as an example, or start with a bracket. */
const DOCUMENT_NAME = /(^|\/)(readme|licen[cs]e)(\.(txt|rst))?$|\.(md|ini|toml|cfg)$/i
/** The start of an object at the start of a line. A log that was cut while it was written has zero bytes before that. */
const RECORD_START = /(^|[\n\r\0])[ \t]*\[?\{\s*"[^"\n\0]{0,200}"\s*:/
const OVERLAP = 512

/** `reopen` gives the text once more, if its head does not tell. */
export async function hasRecords(
  place: string,
  { head, isWhole }: Text,
  reopen: () => Promise<Text>,
): Promise<boolean> {
  const first = head[firstByteAt(head)]
  if (first === Byte.openObject) return true
  if (DOCUMENT_NAME.test(place)) return false
  if (first === Byte.openArray) return true
  let before = ''
  for await (const chunk of isWhole ? [head] : (await reopen()).chunks) {
    const text = before + bufferOf(chunk).toString('latin1')
    if (RECORD_START.test(text)) return true
    before = `-${text.slice(-OVERLAP)}`
  }
  return false
}
