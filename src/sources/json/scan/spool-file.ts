// A spool file holds the pieces of one block. It gets a footer, and so becomes Parquet, only if DuckDB has to read it.
import { writeFileSync } from 'node:fs'

import { ByteSink } from '../../../common/byte-sink.js'
import { MAGIC } from '../../../parquet/page.js'
import { type Piece, writePiece } from '../../../parquet/piece.js'
import type { Values } from '../../../parquet/values.js'
import { type Amount, type ScanResult, type Segment, Spooled } from './task.js'

/** The pieces of a segment, by the name of their spooled column. */
export type PieceList = Record<string, Piece | undefined>

/** The row at which a segment starts. */
export interface Cut {
  row: number
  partition: string | undefined
}

const sink = new ByteSink()

/** Bounds are kept for the texts that a reader may filter by. */
const isOrdered = (name: string): boolean =>
  name.startsWith('string_') || name === Spooled.flowType || name === Spooled.eventType

export function writeSpoolFile(
  path: string,
  columns: Map<string, Values>,
  cuts: Cut[],
  rows: number,
): Pick<ScanResult, 'segments' | 'amounts'> {
  const amounts = new Map([...columns.keys()].map((name): [string, Amount] => [name, { values: 0, plainBytes: 0 }]))
  sink.length = 0
  sink.append(MAGIC)
  const segments = cuts.map(({ row: first, partition }, index): Segment => {
    const span = { first, end: cuts[index + 1]?.row ?? rows }
    const start = sink.length
    const list: PieceList = {}
    let plainBytes = 0
    for (const [name, values] of columns) {
      const piece = (list[name] = writePiece(sink, values, span, isOrdered(name)))
      if (!piece) continue
      const amount = amounts.get(name)!
      amount.values += piece.values
      amount.plainBytes += piece.plainBytes
      plainBytes += piece.plainBytes
    }
    const listAt = sink.length
    sink.text(JSON.stringify(list))
    return { rows: span.end - first, partition, start, listAt, end: sink.length, plainBytes }
  })
  writeFileSync(path, sink.contents())
  return { segments, amounts }
}
