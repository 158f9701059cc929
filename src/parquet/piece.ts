// A piece is what one column has in a stretch of rows. Most are finished pages, which a file takes as they are.
import { type ByteSink, bytesOf } from '../common/byte-sink.js'
import { appendNumbers, numberBounds } from './encode-numbers.js'
import { appendTexts, dictionaryOf, textBounds } from './encode-texts.js'
import { appendLevels, Encoding } from './page.js'
import { Numbers, Span, type Values } from './values.js'

/** Where a piece lies, and what it holds. */
export interface Piece {
  encoding: Encoding
  start: number
  end: number
  /** How many of its rows are not NULL. */
  values: number
  /** Its size before compression. */
  plainBytes: number
  /** The least and the greatest value. A text has a character for each byte. */
  bounds?: [number, number] | [string, string]
  /**
   * The pages of a chunk share one dictionary, so a piece with a dictionary is no page yet. It has its entries, then its
   * levels, then an index for each value. Their places are counted from its start.
   */
  dictionary?: { entries: number; levelsAt: number; indexesAt: number }
}

/** The bytes of an index into a dictionary with so many entries. */
export const indexBytes = (entries: number): number => (entries > 256 ? 2 : Number(entries > 1))

/** The index of the first value in or after a row. */
function indexOf({ spans, count }: Values, row: number): number {
  let low = 0
  for (let high = count; low < high;) {
    const middle = (low + high) >> 1
    if (spans[middle * Span.size] < row) low = middle + 1
    else high = middle
  }
  return low
}

/**
 * Appends the piece for the rows from `first` to before `end`, if any has a value. In place of a finished page it appends
 * the page's body, for the caller to compress. `isOrdered` asks for the bounds of texts.
 */
export function draftPiece(
  sink: ByteSink,
  all: Values,
  { first, end }: { first: number; end: number },
  isOrdered: boolean,
): Piece | undefined {
  const from = indexOf(all, first)
  const to = indexOf(all, end)
  if (from === to) return undefined
  const start = sink.length
  const piece: Piece = { encoding: Encoding.plain, start, end: 0, values: to - from, plainBytes: 0 }
  const spans = all.spans.subarray(from * Span.size, to * Span.size)
  if (all instanceof Numbers) {
    const values = all.values.subarray(from, to)
    const [min, max] = (piece.bounds = numberBounds(values))
    appendLevels(sink, spans, first, end - first)
    piece.encoding = appendNumbers(sink, all.type, values, max - min)
  } else {
    const texts = { source: all.source, spans, isLaidOut: all.isLaidOut }
    const found = all.isLaidOut ? undefined : dictionaryOf(texts)
    piece.bounds = isOrdered ? textBounds(found?.entries ?? texts) : undefined
    if (found) appendTexts(sink, found.entries)
    const levelsAt = sink.length - start
    appendLevels(sink, spans, first, end - first)
    if (found) {
      const { entries, indexes } = found
      const width = indexBytes(entries.count)
      piece.encoding = Encoding.dictionary
      piece.dictionary = { entries: entries.count, levelsAt, indexesAt: sink.length - start }
      piece.plainBytes = Math.ceil((levelsAt / entries.count) * piece.values)
      if (width > 0) sink.append(width > 1 ? bytesOf(indexes) : new Uint8Array(indexes))
    } else appendTexts(sink, texts)
  }
  piece.end = sink.length
  return piece
}
