// A piece is what one column has in a stretch of rows. Most are finished pages, which a file takes as they are.
import { ByteSink } from '../common/byte-sink.js'
import { appendNumbers, numberBounds } from './encode-numbers.js'
import { appendTexts, dictionaryOf, textBounds } from './encode-texts.js'
import { appendLevels, Encoding, writeDataPage } from './page.js'
import { Numbers, type Texts, type Values } from './values.js'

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
   * levels, then an index for each value.
   */
  dictionary?: { entries: number; levelsAt: number; indexesAt: number }
}

/** The bytes of an index into a dictionary with so many entries. */
export const indexBytes = (entries: number): number => (entries > 256 ? 2 : Number(entries > 1))

const body = new ByteSink()

/** The index of the first value in or after a row. */
function indexOf({ rows, count }: Values, row: number): number {
  let [low, high] = [0, count]
  while (low < high) {
    const middle = (low + high) >> 1
    if (rows[middle] < row) low = middle + 1
    else high = middle
  }
  return low
}

function appendIndexes(sink: ByteSink, indexes: Int32Array, width: number): void {
  if (width > 0) sink.append(new Uint8Array(new (width > 1 ? Uint16Array : Uint8Array)(indexes).buffer))
}

/** Appends the piece for the rows from `first` to before `end`, if any has a value. `isOrdered` asks for the bounds of texts. */
export function writePiece(
  sink: ByteSink,
  all: Values,
  { first, end }: { first: number; end: number },
  isOrdered: boolean,
): Piece | undefined {
  const [from, to] = [indexOf(all, first), indexOf(all, end)]
  if (from === to) return undefined
  const piece: Piece = { encoding: Encoding.plain, start: sink.length, end: 0, values: to - from, plainBytes: 0 }
  const present = all.rows.subarray(from, to)
  const found = all instanceof Numbers || all.isLaidOut ? undefined : dictionaryOf(all, from, to)
  if (found) {
    const { entries, indexes } = found
    appendTexts(sink, entries, 0, entries.count)
    const levelsAt = sink.length
    appendLevels(sink, present, first, end - first)
    piece.encoding = Encoding.dictionary
    piece.dictionary = { entries: entries.count, levelsAt, indexesAt: sink.length }
    piece.bounds = isOrdered ? textBounds(entries, 0, entries.count) : undefined
    piece.plainBytes = Math.ceil(((levelsAt - piece.start) / entries.count) * piece.values)
    appendIndexes(sink, indexes, indexBytes(entries.count))
  } else {
    body.length = 0
    appendLevels(body, present, first, end - first)
    if (all instanceof Numbers) {
      const values = all.values.subarray(from, to)
      const [min, max] = (piece.bounds = numberBounds(values))
      piece.encoding = appendNumbers(body, all.type, values, max - min)
    } else {
      appendTexts(body, all satisfies Texts, from, to)
      piece.bounds = isOrdered ? textBounds(all, from, to) : undefined
    }
    piece.plainBytes = writeDataPage(sink, body.contents(), end - first, piece.encoding)
  }
  piece.end = sink.length
  return piece
}
