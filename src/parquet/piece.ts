// A piece is the encoded values of one column for some consecutive rows. Most pieces are finished Parquet pages, which
// are copied into a file as they are.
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
  /** The least and the greatest value. A text is given as Latin-1, so that it compares by its bytes. */
  bounds?: [number, number] | [string, string]
  /**
   * Set if the piece is dictionary-encoded. It is then not a page yet, since the pages of a chunk must share one
   * dictionary. It holds its entries, its definition levels and an index for each value. The offsets count from
   * `start`.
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
 * Encodes the rows from `first` up to `end`, unless all are NULL. For a page it appends only the body, which the caller
 * compresses. `withBounds` asks for the minimum and maximum of texts too.
 */
export function draftPiece(
  sink: ByteSink,
  all: Values,
  { first, end }: { first: number; end: number },
  withBounds: boolean,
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
    const found = all.skipsDictionary ? undefined : dictionaryOf(spans)
    piece.bounds = withBounds ? textBounds(found?.entries ?? spans) : undefined
    if (found) appendTexts(sink, found.entries, false)
    const levelsAt = sink.length - start
    appendLevels(sink, spans, first, end - first)
    if (found) {
      const [entries, { indexes }] = [found.entries.length / Span.size, found]
      const width = indexBytes(entries)
      piece.encoding = Encoding.dictionary
      piece.dictionary = { entries, levelsAt, indexesAt: sink.length - start }
      piece.plainBytes = Math.ceil((levelsAt / entries) * piece.values)
      if (width > 0) sink.append(width > 1 ? bytesOf(indexes) : new Uint8Array(indexes))
    } else appendTexts(sink, spans, all.isPlainEncoded)
  }
  piece.end = sink.length
  return piece
}
