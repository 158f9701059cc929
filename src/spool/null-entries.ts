// Makes the pages of an `_exact` column whose entries are all nulls, which spares DuckDB a pass over every column.
import { ByteSink } from '../common/byte-sink.js'
import type { ColumnSlice } from '../parquet/chunk.js'
import { placeText, withHeap } from '../parquet/heap.js'
import { bitsOfLevels, writeDataPage } from '../parquet/page.js'
import { draftPiece } from '../parquet/piece.js'
import { Texts } from '../parquet/values.js'
import { Byte } from '../sources/json/scan/json-syntax.js'

/** A column's name, and its `raw` part. That has one text, so it is a dictionary piece, whose levels are not compressed. */
type Nulls = [name: string, raw: ColumnSlice]

/** For each row with a null, the object that `exactOf` gives in SQL. */
function objectsOf(all: Nulls[], rows: number): Texts {
  const entries = all.map(([name]) => placeText(`${JSON.stringify(name)}:"null"`))
  const bits = all.map(([, { piece, bytes }]) =>
    bitsOfLevels(bytes.subarray(piece!.dictionary!.levelsAt, piece!.dictionary!.indexesAt), rows),
  )
  const objects = new Texts()
  const columns = new Int32Array(all.length)
  for (let first = 0; first < rows; first += 8) {
    // few columns have a null among eight rows
    let count = 0
    for (let column = 0; column < bits.length; column++) if (bits[column][first >> 3] !== 0) columns[count++] = column
    for (let row = first; row < first + 8 && row < rows; row++) {
      let isOpen = false
      for (let index = 0; index < count; index++) {
        if (!(bits[columns[index]][first >> 3] & (1 << (row - first)))) continue
        if (!isOpen) objects.open()
        objects.appendByte(isOpen ? Byte.comma : Byte.openObject)
        objects.append(entries[columns[index]][0], entries[columns[index]][1])
        isOpen = true
      }
      if (!isOpen) continue
      objects.appendByte(Byte.closeObject)
      objects.close(row)
    }
  }
  return objects
}

/** The `_exact` column of some rows, from the nulls of the other columns. */
export function exactSlice(columns: Nulls[], rows: number): ColumnSlice {
  const [body, page] = [new ByteSink(), new ByteSink()]
  const withNulls = columns.filter(([, { piece }]) => piece)
  const piece = withHeap(() => {
    body.length = 0
    return draftPiece(body, objectsOf(withNulls, rows), { first: 0, end: rows }, false)
  })
  if (!piece || piece.dictionary) return { rows, piece, bytes: body.contents() }
  piece.plainBytes = writeDataPage(page, body.contents(), rows, piece.encoding)
  return { rows, piece, bytes: page.contents() }
}
