import { heap } from '../../../parquet/heap.js'
import type { Texts } from '../../../parquet/values.js'
import { Found, found } from './classify.js'
import { Byte, firstMarked, type JsonSyntax, specials } from './json-syntax.js'

/**
 * Reads the string at `start` and returns its end. Its content goes to the page, from `pageEnd + 4` up to `Found.end`, ready
 * for `addWritten`.
 */
export function copyString(syntax: JsonSyntax, start: number, page: Texts): number {
  const { view } = heap
  const limit = (page.pageLimit - 8) | 0
  for (let at = (start + 1) | 0, to = (page.pageEnd + 4) | 0; ;) {
    let word = 0
    let marks = 0
    for (; to < limit; at = (at + 4) | 0, to = (to + 4) | 0) {
      view.setInt32(to, (word = view.getInt32(at, true)), true)
      if ((marks = specials(word)) !== 0) break
    }
    if (marks === 0) return copyToLargerPage(syntax, start, page)
    const plain = firstMarked(marks)
    to = (to + plain) | 0
    if (((word >> (plain << 3)) & 0xff) === Byte.quote) {
      found[Found.end] = to
      return (at + plain + 1) | 0
    }
    at = syntax.copyEscape(at + plain, to) | 0
    to = syntax.copyEnd | 0
  }
}

function copyToLargerPage(syntax: JsonSyntax, start: number, page: Texts): number {
  page.reserve(syntax.string(start) - start + 16)
  return copyString(syntax, start, page)
}
