// Joins the pieces of one column (see piece.ts) into a Parquet column chunk.
import { ByteSink } from '../common/byte-sink.js'
import { appendPlain } from './encode-numbers.js'
import type { FileWriter } from './file-writer.js'
import { appendLevels, appendVarint, compressed, Encoding, writeDataPage, writeDictionaryPage } from './page.js'
import { indexBytes, type Piece } from './piece.js'
import { DETAILS, ELEMENT, type SchemaTree, STATISTICS, type Struct } from './thrift.js'
import type { NumberType } from './values.js'

/** Numbers from the Parquet format. */
const PHYSICAL = ['BOOLEAN', 'INT32', 'INT64', 'INT96', 'FLOAT', 'DOUBLE', 'BYTE_ARRAY']
const OPTIONAL = 1
const UNCOMPRESSED = 0
const ZSTD = 6
const MOST_ENTRIES = 1 << 16
const NO_ROWS = new Int32Array(0)

const timestamp = (isUtc: boolean): Struct => ({ field_8: { field_1: isUtc, field_2: { field_2: {} } } })

/**
 * The DuckDB types that we encode ourselves, each with the physical, converted and logical type that DuckDB writes for
 * it.
 */
const TYPES: Record<string, [NumberType | 'BYTE_ARRAY', number?, Struct?] | undefined> = {
  BOOLEAN: ['BOOLEAN'],
  BIGINT: ['INT64', 18],
  DOUBLE: ['DOUBLE'],
  VARCHAR: ['BYTE_ARRAY', 0],
  JSON: ['BYTE_ARRAY', 19, { field_12: {} }],
  DATE: ['INT32', 6],
  TIMESTAMP: ['INT64', 10, timestamp(false)],
  TIMESTAMPTZ: ['INT64', 10, timestamp(true)],
}

export const isEncodable = (type: string): boolean => type in TYPES

/** The Parquet schema of a column whose type `isEncodable`. */
export function treeOf(text: string, duckdbType: string): SchemaTree {
  const [physical, converted, logical] = TYPES[duckdbType]!
  const [name, type] = [Buffer.from(text), PHYSICAL.indexOf(physical)]
  const element = {
    [ELEMENT.type]: type,
    [ELEMENT.repetition]: OPTIONAL,
    [ELEMENT.name]: name,
    [ELEMENT.converted]: converted,
    [ELEMENT.logical]: logical,
  }
  return { elements: [element], leaves: [{ index: 0, type, path: [name], isRepeated: false }] }
}

type Leaf = SchemaTree['leaves'][number]

/** Consecutive rows of one column. Without a piece they are all NULL. */
export interface ColumnSlice {
  rows: number
  piece?: Piece
  /** The encoded piece. */
  bytes: Buffer
}

const body = new ByteSink()

function statisticsOf(leaf: Leaf, pieces: Piece[], rows: number): Struct {
  const statistics = { [STATISTICS.nulls]: BigInt(pieces.reduce((nulls, { values }) => nulls - values, rows)) }
  if (pieces.length === 0 || pieces.some(({ bounds }) => !bounds)) return statistics
  const type = PHYSICAL[leaf.type] as NumberType
  const bytesOf = (bound: number | string, zero: number): Buffer => {
    if (typeof bound === 'string') return Buffer.from(bound, 'latin1')
    body.length = 0
    appendPlain(body, type, Float64Array.of(bound || zero))
    return Buffer.from(body.contents())
  }
  return {
    ...statistics,
    // 0 and -0 compare as equal, so a zero is written as +0 in the maximum and as -0 in the minimum
    [STATISTICS.max]: bytesOf(
      pieces.map(({ bounds }) => bounds![1]).reduce((a, b) => (a > b ? a : b)),
      0,
    ),
    [STATISTICS.min]: bytesOf(
      pieces.map(({ bounds }) => bounds![0]).reduce((a, b) => (a < b ? a : b)),
      -0,
    ),
    [STATISTICS.isMaxExact]: true,
    [STATISTICS.isMinExact]: true,
    [STATISTICS.nans]: type === 'DOUBLE' ? 0n : undefined,
  }
}

/** What a footer needs to know of the pages of a chunk. */
interface Pages {
  start: number
  end: number
  dataStart?: number
  plainBytes: number
  encodings: Encoding[]
}

function detailsOf(leaf: Leaf, rows: number, pieces: Piece[], pages: Pages): Struct {
  return {
    [DETAILS.type]: leaf.type,
    [DETAILS.encodings]: [...new Set([Encoding.runLength, ...pages.encodings])],
    [DETAILS.path]: leaf.path,
    [DETAILS.codec]: ZSTD,
    [DETAILS.values]: BigInt(rows),
    [DETAILS.plainBytes]: BigInt(pages.plainBytes),
    [DETAILS.bytes]: BigInt(pages.end - pages.start),
    [DETAILS.dataStart]: BigInt(pages.dataStart ?? pages.start),
    [DETAILS.dictionaryStart]: pages.dataStart && BigInt(pages.start),
    [DETAILS.statistics]: statisticsOf(leaf, pieces, rows),
  }
}

/** The metadata of a chunk whose only page is a piece that is already in the file. */
export function chunkInPlace(leaf: Leaf, rows: number, piece: Piece): Struct {
  return detailsOf(leaf, rows, [piece], { ...piece, encodings: [piece.encoding] })
}

/** The entries of a piece's dictionary as Latin-1 strings, each still preceded by its four bytes of length. */
function entriesOf({ piece, bytes }: ColumnSlice): string[] {
  if (!piece) return []
  const all = bytes.toString('latin1', 0, piece.dictionary!.levelsAt)
  const entries = []
  for (let at = 0; at < all.length;) entries.push(all.slice(at, (at += 4 + bytes.readInt32LE(at))))
  return entries
}

/**
 * Merges the dictionaries of all slices, if the values repeat enough. `places` maps each slice's indexes to the merged
 * ones.
 */
function sharedDictionary(slices: ColumnSlice[]): { entries: string[]; places: number[][] } | undefined {
  if (slices.some(({ piece }) => piece && !piece.dictionary)) return undefined
  const shared = new Map<string, number>()
  const places = slices.map(slice =>
    entriesOf(slice).map(entry => shared.get(entry) ?? shared.set(entry, shared.size).size - 1),
  )
  const values = slices.reduce((sum, { piece }) => sum + (piece?.values ?? 0), 0)
  const isWorthIt = shared.size > 0 && shared.size <= Math.min(values / 4, MOST_ENTRIES)
  return isWorthIt ? { entries: [...shared.keys()], places } : undefined
}

const indexAt = (indexes: Buffer, width: number, at: number): number =>
  width === 1 ? indexes[at] : width === 0 ? 0 : indexes[2 * at] | (indexes[2 * at + 1] << 8)

/** Appends a piece's indexes, translated to those of the shared dictionary. */
function appendIndexes({ piece, bytes }: ColumnSlice, places: number[], entries: number): void {
  const width = indexBytes(entries) || 1
  body.byte(width * 8)
  if (!piece) return
  const { values, dictionary } = piece
  const own = indexBytes(dictionary!.entries)
  const indexes = bytes.subarray(dictionary!.indexesAt)
  // a piece with one entry is a single RLE run, and any other is a bit-packed run, padded to groups of eight
  const count = own === 0 ? 1 : (values + 7) & ~7
  appendVarint(body, own === 0 ? values * 2 : count / 4 + 1)
  body.reserve(count * width)
  const { view, length: start } = body
  body.bytes.fill(0, start, (body.length += count * width))
  for (let at = 0, end = Math.min(count, values); at < end; at++)
    view.setUint16(start + at * width, places[indexAt(indexes, own, at)], true)
}

/** Appends the texts that a piece's indexes stand for. */
function appendEntries(slice: ColumnSlice): void {
  const { values, dictionary } = slice.piece!
  const [entries, indexes] = [entriesOf(slice), slice.bytes.subarray(dictionary!.indexesAt)]
  let texts = ''
  for (let at = 0; at < values; at++) texts += entries[indexAt(indexes, indexBytes(entries.length), at)]
  body.append(Buffer.from(texts, 'latin1'))
}

/** Writes a column's slices as one chunk, and returns its metadata. */
export function writeChunk(writer: FileWriter, leaf: Leaf, slices: ColumnSlice[]): Struct {
  const pages: Pages = { start: writer.offset, end: 0, plainBytes: 0, encodings: [] }
  const shared = sharedDictionary(slices)
  const encoding = shared ? Encoding.dictionary : Encoding.plain
  if (shared) {
    const { entries } = shared
    pages.plainBytes += writeDictionaryPage(writer, compressed(Buffer.from(entries.join(''), 'latin1')), entries.length)
    pages.encodings.push(Encoding.plain)
    pages.dataStart = writer.offset
  }
  for (const [index, slice] of slices.entries()) {
    const { rows, piece, bytes } = slice
    if (piece && !piece.dictionary) {
      writer.append(bytes)
      pages.plainBytes += piece.plainBytes
      pages.encodings.push(piece.encoding)
      continue
    }
    body.length = 0
    if (piece) body.append(bytes.subarray(piece.dictionary!.levelsAt, piece.dictionary!.indexesAt))
    else appendLevels(body, NO_ROWS, 0, rows)
    if (shared) appendIndexes(slice, shared.places[index], shared.entries.length)
    else if (piece) appendEntries(slice)
    pages.plainBytes += writeDataPage(writer, compressed(body.contents()), rows, encoding)
    pages.encodings.push(encoding)
  }
  pages.end = writer.offset
  const rows = slices.reduce((sum, slice) => sum + slice.rows, 0)
  return detailsOf(
    leaf,
    rows,
    slices.flatMap(({ piece }) => piece ?? []),
    pages,
  )
}

/** Writes a chunk that is all NULL, and returns its metadata. It is not compressed, so it suits a file of any codec. */
export function blankChunk(writer: FileWriter, leaf: Leaf, rows: number): Struct {
  const start = writer.offset
  body.length = 0
  for (let levels = leaf.isRepeated ? 2 : 1; levels > 0; levels--) appendLevels(body, NO_ROWS, 0, rows)
  const plainBytes = writeDataPage(writer, { bytes: body.contents(), plainBytes: body.length }, rows, Encoding.plain)
  const pages = { start, end: writer.offset, plainBytes, encodings: [Encoding.plain] }
  return { ...detailsOf(leaf, rows, [], pages), [DETAILS.codec]: UNCOMPRESSED }
}
