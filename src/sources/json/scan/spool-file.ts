import { closeSync, openSync, writeFileSync } from 'node:fs'

import type { ColumnChunk, FileMetaData, SchemaElement } from 'hyparquet'
import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { writeMetadata } from 'hyparquet-writer/src/metadata.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import { ByteSink } from '../../../common/byte-sink.js'

const MAGIC = 0x31524150
const SMALL_COLUMN_BYTES = 1 << 16

/** A text column, laid out as a plain Parquet page while it is filled. */
export class StagedColumn {
  readonly values: ByteSink = new ByteSink()
  present: Uint8Array = new Uint8Array(64)
  private opened: number = 0

  /** Starts a row's value, whose bytes the caller then appends to `values`, and returns where they start. */
  open(row: number): number {
    if (row >> 3 >= this.present.length) this.cover(row * 2)
    this.present[row >> 3] |= 1 << (row & 7)
    this.values.reserve(4)
    return (this.opened = this.values.length += 4)
  }

  close(): void {
    this.values.view.setInt32(this.opened - 4, this.values.length - this.opened, true)
  }

  add(row: number, source: ByteSink, start: number, end: number): void {
    this.open(row)
    this.values.copyText(source, start, end)
    this.close()
  }

  /** Makes `present` long enough for a number of rows. */
  cover(rows: number): void {
    if (rows >> 3 < this.present.length) return
    const larger = new Uint8Array((rows >> 3) + 1)
    larger.set(this.present)
    this.present = larger
  }

  clear(): void {
    this.values.length = 0
    this.present.fill(0)
  }
}

function writePageHead(writer: ByteWriter, column: StagedColumn, rows: number): void {
  const groups = (rows + 7) >> 3
  const run = new ByteWriter(8)
  run.appendVarInt((groups << 1) | 1)
  const size = 4 + run.offset + groups + column.values.length
  // a version 1 data page: plain values after bit-packed definition levels
  serializeTCompactProtocol(writer, {
    field_1: 0,
    field_2: size,
    field_3: size,
    field_5: { field_1: rows, field_2: 0, field_3: 3, field_4: 3 },
  })
  writer.appendUint32(run.offset + groups)
  writer.appendBytes(run.getBytes())
  column.cover(rows)
  writer.appendBytes(column.present.subarray(0, groups))
}

/**
 * Writes text columns as an uncompressed Parquet file and returns its size.
 * Of all ways into DuckDB this is the fastest that it reads both in parallel and in order.
 */
export function writeStagedFile(path: string, columns: Map<string, StagedColumn>, rows: number): number {
  const file = openSync(path, 'w')
  try {
    const writer = new ByteWriter(SMALL_COLUMN_BYTES)
    writer.appendUint32(MAGIC)
    const chunks: ColumnChunk[] = []
    for (const [name, column] of columns) {
      const start = writer.offset
      writePageHead(writer, column, rows)
      if (column.values.length < SMALL_COLUMN_BYTES) {
        writer.appendBytes(column.values.contents())
      } else {
        writeFileSync(file, writer.getBytes())
        writeFileSync(file, column.values.contents())
        writer.index = 0
        writer.offset += column.values.length
      }
      const size = BigInt(writer.offset - start)
      chunks.push({
        file_offset: 0n,
        meta_data: {
          type: 'BYTE_ARRAY',
          encodings: ['PLAIN'],
          path_in_schema: [name],
          codec: 'UNCOMPRESSED',
          num_values: BigInt(rows),
          total_uncompressed_size: size,
          total_compressed_size: size,
          data_page_offset: BigInt(start),
        },
      })
    }
    const leaves = [...columns.keys()].map((name): SchemaElement => ({
      name,
      type: 'BYTE_ARRAY',
      converted_type: 'UTF8',
      repetition_type: 'OPTIONAL',
    }))
    const metadata: FileMetaData = {
      version: 1,
      schema: [{ name: 'staged', num_children: leaves.length }, ...leaves],
      num_rows: BigInt(rows),
      row_groups: [{ columns: chunks, total_byte_size: BigInt(writer.offset), num_rows: BigInt(rows) }],
      metadata_length: 0,
    }
    writeMetadata(writer, metadata)
    writer.appendUint32(MAGIC)
    writeFileSync(file, writer.getBytes())
    return writer.offset
  } finally {
    closeSync(file)
  }
}
