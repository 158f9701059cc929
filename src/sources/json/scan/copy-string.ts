import { sharedHeap } from '../../../parquet/heap.js'
import type { Texts } from '../../../parquet/values.js'
import { Byte, firstMarked, type JsonSyntax, specials } from './json-syntax.js'

const heap = sharedHeap
const [marksOf, firstOf] = [specials, firstMarked]

/**
 * Reads the string at `start` and returns its end. Its content goes to the page, from `pageEnd + 4` up to
 * `syntax.copyEnd`, ready for `addWritten`.
 */
export function copyString(syntax: JsonSyntax, start: number, page: Texts): number {
  const { view } = heap
  const limit = page.pageLimit - 8
  for (let at = (start + 1) | 0, to = (page.pageEnd + 4) | 0; to < limit;) {
    const word = view.getInt32(at, true)
    const marks = marksOf(word)
    view.setInt32(to, word, true)
    if (marks === 0) {
      at = (at + 4) | 0
      to = (to + 4) | 0
      continue
    }
    const plain = firstOf(marks)
    syntax.copyEnd = to + plain
    if (((word >> (plain << 3)) & 0xff) === Byte.quote) return at + plain + 1
    at = syntax.copyEscape(at + plain) | 0
    to = syntax.copyEnd | 0
  }
  // the page is full
  page.reserve(syntax.string(start) - start + 16)
  return copyString(syntax, start, page)
}
