// Makes the pages of an `_exact` column whose entries are all nulls, which spares DuckDB a pass over every column.
import { ByteSink } from '../common/byte-sink.js'
import type { ColumnSlice } from '../parquet/chunk.js'
import { allocate, heap, placeText, withHeap } from '../parquet/heap.js'
import { bitsOfLevels, compressed, writeDataPage } from '../parquet/page.js'
import { draftPiece } from '../parquet/piece.js'
import { copyInHeap, Texts } from '../parquet/values.js'
import { Byte } from '../sources/json/scan/json-syntax.js'

/** A column's name, and its `raw` part. That has one text, so it is a dictionary piece, whose levels are not compressed. */
type Nulls = [name: string, raw: ColumnSlice]

/**
 * The sets of columns that are null in some row, as a tree. Set 0 is empty, and each other is its parent with one more
 * column, which comes after those of the parent.
 */
interface NullSets {
  parents: number[]
  columns: number[]
  ofRow: Int32Array
}

function nullSetsOf(all: Nulls[], rows: number): NullSets {
  const [parents, columns, ofRow] = [[0], [-1], new Int32Array(rows)]
  /** The last child of each set. */
  const children = [0]
  for (let column = 0; column < all.length; column++) {
    const { piece, bytes } = all[column][1]
    const bits = bitsOfLevels(bytes.subarray(piece!.dictionary!.levelsAt, piece!.dictionary!.indexesAt), rows)
    for (let at = 0; at < bits.length; at++)
      for (let rest = bits[at]; rest !== 0; rest &= rest - 1) {
        const row = at * 8 + 31 - Math.clz32(rest & -rest)
        if (row >= rows) break
        const set = ofRow[row]
        if (columns[children[set]] !== column) {
          children[set] = parents.push(set) - 1
          columns.push(column)
          children.push(0)
        }
        ofRow[row] = children[set]
      }
  }
  return { parents, columns, ofRow }
}

/** For each row with a null, the object that `exactOf` gives in SQL. Each distinct one is written once. */
function objectsOf(all: Nulls[], rows: number): Texts {
  const entries = all.map(([name]) => placeText(`,${JSON.stringify(name)}:"null"`))
  const { parents, columns, ofRow } = nullSetsOf(all, rows)
  const [starts, ends] = [new Int32Array(parents.length), new Int32Array(parents.length)]
  const objects = new Texts()
  for (let row = 0; row < rows; row++) {
    const set = ofRow[row]
    if (set === 0) continue
    if (ends[set] === 0) {
      let bytes = 0
      for (let each = set; each > 0; each = parents[each])
        bytes += entries[columns[each]][1] - entries[columns[each]][0]
      let at = (starts[set] = allocate(bytes + 1)) + bytes
      heap.bytes[at] = Byte.closeObject
      ends[set] = at + 1
      for (let each = set; each > 0; each = parents[each]) {
        const entry = entries[columns[each]]
        copyInHeap(entry[0], entry[1], (at -= entry[1] - entry[0]))
      }
      heap.bytes[at] = Byte.openObject
    }
    objects.addInPlace(row, starts[set], ends[set])
  }
  return objects
}

/** The `_exact` column of some rows, from the nulls of the other columns. */
export function exactSlice(columns: Nulls[], rows: number): ColumnSlice {
  const withNulls = columns.filter(([, { piece }]) => piece)
  const draft = withHeap(() => draftPiece(objectsOf(withNulls, rows), 0, rows, false))
  if (!draft) return { rows, bytes: Buffer.of() }
  const { piece, bytes } = draft
  if (piece.dictionary) return { rows, piece, bytes: Buffer.from(bytes) }
  const page = new ByteSink()
  piece.plainBytes = writeDataPage(page, compressed(bytes), rows, piece.encoding)
  return { rows, piece, bytes: page.contents() }
}
