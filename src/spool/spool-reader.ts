import { statSync } from 'node:fs'

import { chunkInPlace, type ColumnSlice, treeOf, writeChunk } from '../parquet/chunk.js'
import { FileWriter, withFile } from '../parquet/file-writer.js'
import { readInto } from '../parquet/thrift.js'
import type { PieceList } from '../sources/json/scan/spool-file.js'
import { type Segment, spooledType } from '../sources/json/scan/task.js'
import type { SpoolFile } from './spool.js'

/** Reads a segment into `bytes`, and returns a function that gives its slice of any spooled column. */
export function readSegment(path: string, segment: Segment, bytes: Buffer): (name: string | undefined) => ColumnSlice {
  const { rows, start, listAt } = segment
  withFile(path, 'r', file => readInto(bytes, file, start))
  const pieces = new Map(JSON.parse(bytes.toString('utf8', listAt - start)) as PieceList)
  return name => {
    const piece = name ? pieces.get(name) : undefined
    return { rows, piece, bytes: piece ? bytes.subarray(piece.start - start, piece.end - start) : bytes }
  }
}

/**
 * Turns a spool file into Parquet in place, so that DuckDB can read it. It gets one row group with the named columns.
 */
export function makeParquet(spooled: SpoolFile, names: string[]): void {
  const { path, rows, segments, columns } = spooled
  // a spool only ever gains columns
  if (columns === names.length) return
  const trees = names.map(name => treeOf(name, spooledType(name)))
  const readers = segments.map(segment => readSegment(path, segment, Buffer.allocUnsafe(segment.end - segment.start)))
  withFile(path, 'a', file => {
    const writer = new FileWriter(file, statSync(path).size)
    const chunks = trees.map(({ leaves: [leaf] }, index) => {
      const slices = readers.map(sliceOf => sliceOf(names[index]))
      const [{ piece }] = slices
      const isInPlace = slices.length === 1 && piece && !piece.dictionary
      return isInPlace ? chunkInPlace(leaf, rows, piece) : writeChunk(writer, leaf, slices)
    })
    writer.endGroup(chunks, BigInt(rows))
    writer.finish(trees)
  })
  spooled.columns = names.length
}
