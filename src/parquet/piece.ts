// A piece is the encoded values of one column for some consecutive rows. Most pieces are finished Parquet pages, which
// are copied into a file as they are.
import { ByteSink, bytesOf } from '../common/byte-sink.js'
import { appendNumbers, numberBounds } from './encode-numbers.js'
import { appendTexts, dictionaryOf, textBounds } from './encode-texts.js'
import { heap } from './heap.js'
import { appendLevels, Encoding } from './page.js'
import { HEADROOM, Numbers, Span, type Texts, type Values } from './values.js'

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

/** A piece before its compression. Its bytes last until the next is drafted. */
export interface Draft {
  piece: Piece
  bytes: Buffer
}

const sink = new ByteSink()

/** The levels in `sink`, followed by texts. Those that start a page are not copied, since that has room before it. */
function levelsWith(texts: Texts, spans: Int32Array): Buffer {
  const { pageStart, isPlainEncoded } = texts
  if (!isPlainEncoded || spans[Span.start] - 4 !== pageStart || sink.length > HEADROOM) {
    appendTexts(sink, spans, isPlainEncoded)
    return sink.contents()
  }
  heap.bytes.set(sink.contents(), pageStart - sink.length)
  return heap.bytes.subarray(pageStart - sink.length, spans.at(-1))
}

/**
 * Encodes the rows from `first` up to `end`, unless all are NULL. For a page it gives only the body. `withBounds` asks for
 * the minimum and maximum of texts too.
 */
export function draftPiece(all: Values, first: number, end: number, withBounds: boolean): Draft | undefined {
  const from = indexOf(all, first)
  const to = indexOf(all, end)
  if (from === to) return undefined
  const spans = all.spans.subarray(from * Span.size, to * Span.size)
  const piece: Piece = {
    encoding: Encoding.plain,
    start: 0,
    end: 0,
    values: to - from,
    plainBytes: 0,
    bounds: undefined,
    dictionary: undefined,
  }
  sink.length = 0
  if (all instanceof Numbers) {
    const values = all.values.subarray(from, to)
    const [min, max] = (piece.bounds = numberBounds(values))
    appendLevels(sink, spans, first, end - first)
    piece.encoding = appendNumbers(sink, all.type, values, max - min)
    return { piece, bytes: sink.contents() }
  }
  const found = all.skipsDictionary ? undefined : dictionaryOf(spans)
  piece.bounds = withBounds ? textBounds(found?.entries ?? spans) : undefined
  if (found) appendTexts(sink, found.entries, false)
  const levelsAt = sink.length
  appendLevels(sink, spans, first, end - first)
  if (!found) return { piece, bytes: levelsWith(all, spans) }
  const entries = found.entries.length / Span.size
  const width = indexBytes(entries)
  piece.encoding = Encoding.dictionary
  piece.dictionary = { entries, levelsAt, indexesAt: sink.length }
  piece.plainBytes = Math.ceil((levelsAt / entries) * piece.values)
  if (width > 0) sink.append(width > 1 ? bytesOf(found.indexes) : new Uint8Array(found.indexes))
  return { piece, bytes: sink.contents() }
}
