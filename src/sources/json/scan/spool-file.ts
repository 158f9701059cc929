// A spool file holds the pieces of one block. It gets a footer, and so becomes Parquet, only if DuckDB has to read it.
import { writeFileSync } from 'node:fs'

import { ByteSink } from '../../../common/byte-sink.js'
import { MAGIC, compressLarge, writeDataPage } from '../../../parquet/page.js'
import { draftPiece, type Piece } from '../../../parquet/piece.js'
import type { Values } from '../../../parquet/values.js'
import { type ColumnSize, type ScanResult, type ScanTask, type Segment, Spooled } from './task.js'

/** The pieces of a segment, by the name of their spooled column. */
export type PieceList = Record<string, Piece | undefined>

/** The row at which a segment starts. */
export interface Cut {
  row: number
  partition: string | undefined
}

const SPARE_SINKS = 4

/** Buffers from earlier blocks, which have already grown to the size needed. */
const spareSinks: ByteSink[] = []
const file = new ByteSink()

/** Whether a spooled text column gets a minimum and maximum. Only those that a reader may filter by do. */
const hasBounds = (name: string): boolean =>
  name.startsWith('string_') || name === Spooled.flowType || name === Spooled.eventType

/** The pieces of a block before their compression. They lie in `sink`, and no longer need the heap. */
export interface Drafts {
  sink: ByteSink
  names: string[]
  lists: { rows: number; partition: string | undefined; pieces: [string, Piece][] }[]
}

export function draftSegments(columns: Map<string, Values>, cuts: Cut[], rows: number): Drafts {
  const sink = spareSinks.pop() ?? new ByteSink()
  sink.length = 0
  const lists = cuts.map(({ row: first, partition }, index) => {
    const span = { first, end: cuts[index + 1]?.row ?? rows }
    const pieces: [string, Piece][] = []
    for (const [name, values] of columns) {
      const piece = draftPiece(sink, values, span, hasBounds(name))
      if (piece) pieces.push([name, piece])
    }
    return { rows: span.end - first, partition, pieces }
  })
  return { sink, names: [...columns.keys()], lists }
}

export async function writeSpoolFile(
  { path, hasNoWorkers }: ScanTask,
  { sink: drafts, names, lists }: Drafts,
): Promise<Pick<ScanResult, 'segments' | 'sizes'>> {
  const draftOf = ({ start, end }: Piece): Buffer => drafts.bytes.subarray(start, end)
  const pages = lists.flatMap(({ pieces }) => pieces.flatMap(([, piece]) => (piece.dictionary ? [] : draftOf(piece))))
  const compressed = hasNoWorkers ? await compressLarge(pages) : []
  const sizes = new Map(names.map((name): [string, ColumnSize] => [name, { values: 0, plainBytes: 0 }]))
  let next = 0
  file.length = 0
  file.append(MAGIC)
  const segments = lists.map(({ rows: count, partition, pieces }): Segment => {
    const start = file.length
    let plainBytes = 0
    for (const [name, piece] of pieces) {
      const [draft, size] = [draftOf(piece), sizes.get(name)!]
      piece.start = file.length
      if (piece.dictionary) file.append(draft)
      else piece.plainBytes = writeDataPage(file, draft, count, piece.encoding, compressed[next++])
      piece.end = file.length
      size.values += piece.values
      size.plainBytes += piece.plainBytes
      plainBytes += piece.plainBytes
    }
    const listAt = file.length
    file.text(JSON.stringify(Object.fromEntries(pieces) satisfies PieceList))
    return { rows: count, partition, start, listAt, end: file.length, plainBytes }
  })
  if (spareSinks.length < SPARE_SINKS) spareSinks.push(drafts)
  writeFileSync(path, file.contents())
  return { segments, sizes }
}
