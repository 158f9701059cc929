// Makes the pages of an `_exact` column whose entries are all nulls, which spares DuckDB a pass over every column.
import { ByteSink } from '../common/byte-sink.js'
import type { ColumnSlice } from '../parquet/chunk.js'
import { placeText, withHeap } from '../parquet/heap.js'
import { markedRows, writeDataPage } from '../parquet/page.js'
import { draftPiece } from '../parquet/piece.js'
import { newIntegers, Texts } from '../parquet/values.js'
import { Byte } from '../sources/json/scan/json-syntax.js'

/** A column's name, and its `raw` part. That has one text, so it is a dictionary piece, whose levels are not compressed. */
type Nulls = [name: string, raw: ColumnSlice]

/** For each row with a null, the object that `exactOf` gives in SQL. */
function objectsOf(all: Nulls[], rows: number): Texts {
  const entries = all.map(([name]) => placeText(`${JSON.stringify(name)}:"null"`))
  // each row's nulls form a list, which is built from its end
  const heads = newIntegers(rows).fill(-1)
  const total = all.reduce((sum, [, { piece }]) => sum + piece!.values, 0)
  const [columns, nexts] = [newIntegers(total), newIntegers(total)]
  for (let column = all.length - 1, count = 0; column >= 0; column--) {
    const { piece, bytes } = all[column][1]
    for (const row of markedRows(bytes.subarray(piece!.dictionary!.levelsAt, piece!.dictionary!.indexesAt), rows)) {
      columns[count] = column
      nexts[count] = heads[row]
      heads[row] = count++
    }
  }
  const objects = new Texts()
  for (let row = 0; row < rows; row++) {
    if (heads[row] < 0) continue
    objects.open()
    for (let at = heads[row]; at >= 0; at = nexts[at]) {
      objects.appendByte(at === heads[row] ? Byte.openObject : Byte.comma)
      objects.append(entries[columns[at]][0], entries[columns[at]][1])
    }
    objects.appendByte(Byte.closeObject)
    objects.close(row)
  }
  return objects
}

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
