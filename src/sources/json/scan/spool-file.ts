import { closeSync, openSync, writeFileSync } from 'node:fs'

import type { ColumnChunk, SchemaElement } from 'hyparquet'
import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { writeMetadata } from 'hyparquet-writer/src/metadata.js'

import { ByteSink } from '../../../common/byte-sink.js'
import { bitLevels, Encoding, MAGIC, startDataPage, writeDictionaryPage } from '../../../parquet/page.js'
import { spooledType } from './task.js'

const SMALL_COLUMN_BYTES = 1 << 16
const TWO_32 = 2 ** 32
const INDEX_BYTES = 4
const PARQUET_TYPES: Record<ReturnType<typeof spooledType>, Pick<SchemaElement, 'type' | 'converted_type'>> = {
  BIGINT: { type: 'INT64' },
  VARCHAR: { type: 'BYTE_ARRAY', converted_type: 'UTF8' },
  JSON: { type: 'BYTE_ARRAY', converted_type: 'JSON' },
}

/** A column that is laid out as a Parquet page while it is filled. All its values are added in one of the three ways. */
export class SpoolColumn {
  readonly values: ByteSink = new ByteSink()
  present: Uint8Array = new Uint8Array(64)
  /** The index of each distinct name, if the values are names. */
  readonly names: Map<string, number> = new Map()
  private opened: number = 0
  private lastName: string = ''
  private lastIndex: number = -1

  /** Starts a row's text, whose bytes the caller then appends to `values`, and returns where they start. */
  open(row: number): number {
    this.mark(row, 4)
    return (this.opened = this.values.length += 4)
  }

  close(): void {
    this.values.view.setInt32(this.opened - 4, this.values.length - this.opened, true)
  }

  addText(row: number, source: ByteSink, start: number, end: number): void {
    this.open(row)
    this.values.copyText(source, start, end)
    this.close()
  }

  addInteger(row: number, value: number): void {
    const { values } = this
    this.mark(row, 8)
    const high = Math.floor(value * (1 / TWO_32))
    values.view.setUint32(values.length, value - high * TWO_32, true)
    values.view.setInt32(values.length + 4, high, true)
    values.length += 8
  }

  /** Adds a text that many rows share. It is stored once, and DuckDB too then handles it once. */
  addName(row: number, name: string): void {
    const { values, names } = this
    if (name !== this.lastName || this.lastIndex < 0) {
      if (!names.has(name)) names.set(name, names.size)
      this.lastName = name
      this.lastIndex = names.get(name)!
    }
    this.mark(row, INDEX_BYTES)
    values.view.setInt32(values.length, this.lastIndex, true)
    values.length += INDEX_BYTES
  }

  /** The text of the row that was added last, not copied, or undefined if this column has none for it. */
  textOf(lastRow: number): Buffer | undefined {
    const isPresent = this.present[lastRow >> 3] & (1 << (lastRow & 7))
    return isPresent ? this.values.bytes.subarray(this.opened, this.values.length) : undefined
  }

  /** Replaces the text that was added last. */
  replaceText(text: string): void {
    this.values.length = this.opened
    this.values.text(text)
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
    this.names.clear()
    this.lastIndex = -1
  }

  private mark(row: number, bytes: number): void {
    if (row >> 3 >= this.present.length) this.cover(row * 2)
    this.present[row >> 3] |= 1 << (row & 7)
    this.values.reserve(bytes)
  }
}

/** Writes a column's dictionary page, and returns what its data page has before the indexes. */
function startNames(writer: ByteWriter, { names, values }: SpoolColumn): Uint8Array {
  const dictionary = new ByteWriter()
  for (const name of names.keys()) {
    dictionary.appendUint32(Buffer.byteLength(name))
    dictionary.appendBytes(Buffer.from(name))
  }
  writeDictionaryPage(writer, names.size, dictionary.getBytes())
  // the indexes form one bit-packed run, which holds whole groups of eight
  const groups = Math.ceil(values.length / INDEX_BYTES / 8)
  values.append(new Uint8Array(groups * 8 * INDEX_BYTES - values.length))
  const head = new ByteWriter(8)
  head.appendUint8(INDEX_BYTES * 8)
  head.appendVarInt(groups * 2 + 1)
  return head.getBytes()
}

function writeChunk(file: number, writer: ByteWriter, name: string, column: SpoolColumn, rows: number): ColumnChunk {
  const start = writer.offset
  const head = column.names.size > 0 ? startNames(writer, column) : undefined
  const dataStart = writer.offset
  const values = column.values.contents()
  column.cover(rows)
  startDataPage(
    writer,
    { rows, valueBytes: values.length + (head?.length ?? 0), encoding: head ? Encoding.dictionary : Encoding.plain },
    [bitLevels(column.present.subarray(0, (rows + 7) >> 3))],
  )
  if (head) writer.appendBytes(head)
  if (values.length < SMALL_COLUMN_BYTES) {
    writer.appendBytes(values)
  } else {
    writeFileSync(file, writer.getBytes())
    writeFileSync(file, values)
    writer.index = 0
    writer.offset += values.length
  }
  const size = BigInt(writer.offset - start)
  return {
    file_offset: 0n,
    meta_data: {
      type: PARQUET_TYPES[spooledType(name)].type!,
      encodings: [head ? 'RLE_DICTIONARY' : 'PLAIN'],
      path_in_schema: [name],
      codec: 'UNCOMPRESSED',
      num_values: BigInt(rows),
      total_uncompressed_size: size,
      total_compressed_size: size,
      data_page_offset: BigInt(dataStart),
      dictionary_page_offset: head && BigInt(start),
    },
  }
}

/**
 * Writes columns as an uncompressed Parquet file and returns its size.
 * Of all ways into DuckDB this is the fastest that it reads both in parallel and in order.
 */
export function writeSpoolFile(path: string, columns: Map<string, SpoolColumn>, rows: number): number {
  const file = openSync(path, 'w')
  try {
    const writer = new ByteWriter(SMALL_COLUMN_BYTES)
    writer.appendUint32(MAGIC)
    const chunks = [...columns].map(([name, column]) => writeChunk(file, writer, name, column, rows))
    const leaves = [...columns.keys()].map((name): SchemaElement => ({
      name,
      ...PARQUET_TYPES[spooledType(name)],
      repetition_type: 'OPTIONAL',
    }))
    writeMetadata(writer, {
      version: 1,
      schema: [{ name: 'spool', num_children: leaves.length }, ...leaves],
      num_rows: BigInt(rows),
      row_groups: [{ columns: chunks, total_byte_size: BigInt(writer.offset), num_rows: BigInt(rows) }],
      metadata_length: 0,
    })
    writer.appendUint32(MAGIC)
    writeFileSync(file, writer.getBytes())
    return writer.offset
  } finally {
    closeSync(file)
  }
}

/** The columns of this thread's last block. Their buffers have grown to the right size, so the next block takes them. */
let spare: Map<string, SpoolColumn> = new Map()

/** The columns of one block's spool file. */
export class SpoolColumns {
  readonly all: Map<string, SpoolColumn> = new Map()

  add(name: string): SpoolColumn {
    const column = spare.get(name) ?? new SpoolColumn()
    column.clear()
    this.all.set(name, column)
    return column
  }

  /** Lets the next block use the buffers. */
  release(): void {
    spare = this.all
  }
}
