// A spool file holds the pieces of one block. It gets a footer, and so becomes Parquet, only if DuckDB has to read it.
import { writeFileSync } from 'node:fs'

import { ByteSink } from '../../../common/byte-sink.js'
import { type Body, compressed, compressedElsewhere, MAGIC, writeDataPage } from '../../../parquet/page.js'
import { draftPiece, type Piece } from '../../../parquet/piece.js'
import { Texts, type Values } from '../../../parquet/values.js'
import { type ColumnSize, type ScanResult, type Segment, Spooled } from './task.js'

/** The pieces of a segment, each after the name of their spooled column. */
export type PieceList = [string, Piece][]

/** The row at which a segment starts. */
export interface Cut {
  row: number
  partition: string | undefined
}

const file = new ByteSink()

/** Whether a spooled text column gets a minimum and maximum. Only those that a reader may filter by do. */
const hasBounds = (name: string): boolean =>
  name.startsWith('string_') || name === Spooled.flowType || name === Spooled.eventType

/** A piece that no longer needs the heap. The body of a dictionary piece is not compressed. */
interface Encoded {
  name: string
  piece: Piece
  body: Body
}

/** A block before its pieces have their places in its file. `names` has the columns without a value too. */
export interface EncodedBlock {
  names: string[]
  segments: { rows: number; partition: string | undefined; pieces: Encoded[] }[]
}

/** It is done with the heap when it returns. With `hasNoWorkers` the compression then goes on, on the idle cores. */
export function encodeBlock(
  columns: Map<string, Values>,
  cuts: Cut[],
  rows: number,
  hasNoWorkers: boolean,
): Promise<EncodedBlock> {
  const compressing: Promise<unknown>[] = []
  // it is held, since nobody waits for the compression if the heap turns out too small
  let failure: unknown
  const segments = cuts.map(({ row: first, partition }, index) => {
    const end = cuts[index + 1]?.row ?? rows
    const pieces: Encoded[] = []
    for (const [name, values] of columns) {
      const draft = draftPiece(values, first, end, hasBounds(name))
      if (!draft) continue
      const { piece, bytes } = draft
      const areAlike = values instanceof Texts && values.areAlike
      const encoded = { name, piece } as Encoded
      if (piece.dictionary) encoded.body = { bytes: Buffer.from(bytes), plainBytes: bytes.length }
      else if (hasNoWorkers)
        compressing.push(
          compressedElsewhere(bytes, areAlike).then(
            body => void (encoded.body = body),
            error => (failure ??= error),
          ),
        )
      else encoded.body = compressed(bytes, areAlike)
      pieces.push(encoded)
    }
    return { rows: end - first, partition, pieces }
  })
  return Promise.all(compressing).then(() =>
    failure ? Promise.reject(failure) : { names: [...columns.keys()], segments },
  )
}

export function writeSpoolFile(path: string, encoded: EncodedBlock): Pick<ScanResult, 'segments' | 'sizes'> {
  const sizes = new Map(encoded.names.map((name): [string, ColumnSize] => [name, { values: 0, plainBytes: 0 }]))
  file.length = 0
  file.append(MAGIC)
  const segments = encoded.segments.map(({ rows, partition, pieces }): Segment => {
    const start = file.length
    let plainBytes = 0
    for (const { name, piece, body } of pieces) {
      const size = sizes.get(name)!
      piece.start = file.length
      if (piece.dictionary) file.append(body.bytes)
      else piece.plainBytes = writeDataPage(file, body, rows, piece.encoding)
      piece.end = file.length
      size.values += piece.values
      size.plainBytes += piece.plainBytes
      plainBytes += piece.plainBytes
    }
    const listAt = file.length
    file.text(JSON.stringify(pieces.map(({ name, piece }) => [name, piece]) satisfies PieceList))
    return { rows, partition, start, listAt, end: file.length, plainBytes }
  })
  writeFileSync(path, file.contents())
  return { segments, sizes }
}
