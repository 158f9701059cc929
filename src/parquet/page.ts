// A page is a header and a compressed body. The body of a data page has the levels that mark NULLs, and then the values.
import { Encoder } from '@toondepauw/node-zstd'
import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import type { ByteSink } from '../common/byte-sink.js'
import { ZSTD_LEVEL } from './sizes.js'

/** Numbers from the Parquet format. */
export const enum Encoding {
  plain = 0,
  runLength = 3,
  delta = 5,
  dictionary = 8,
}
const enum PageType {
  data = 0,
  dictionary = 2,
}

/** What starts and ends a file. */
export const MAGIC = Buffer.from('PAR1')

const zstd = new Encoder(ZSTD_LEVEL)
const header = new ByteWriter(64)

/** Takes bytes that are valid only during the call. */
export interface Appender {
  append(bytes: Uint8Array): void
}

function writePage(to: Appender, type: PageType, body: Buffer, packed: Buffer, details: object): number {
  header.offset = header.index = 0
  serializeTCompactProtocol(header, { field_1: type, field_2: body.length, field_3: packed.length, ...details })
  to.append(header.getBytes())
  to.append(packed)
  return header.offset + body.length
}

/** Writes a data page, and returns its size before compression. */
export function writeDataPage(
  to: Appender,
  body: Buffer,
  rows: number,
  encoding: Encoding,
  packed: Buffer = zstd.encodeSync(body),
): number {
  const details = { field_1: rows, field_2: encoding, field_3: Encoding.runLength, field_4: Encoding.runLength }
  return writePage(to, PageType.data, body, packed, { field_5: details })
}

/** The same for the page that holds a chunk's dictionary. */
export function writeDictionaryPage(to: Appender, body: Buffer, entries: number): number {
  const details = { field_1: entries, field_2: Encoding.plain }
  return writePage(to, PageType.dictionary, body, zstd.encodeSync(body), { field_7: details })
}

export function appendVarint(body: ByteSink, value: number): void {
  for (; value > 0x7f; value >>>= 7) body.byte(value | 0x80)
  body.byte(value)
}

/** Appends the levels of some rows, given those of them that have a value. Rows are numbered from `first`. */
export function appendLevels(body: ByteSink, present: Int32Array, first: number, rows: number): void {
  const size = (rows + 7) >> 3
  body.reserve(size + 16)
  const start = (body.length += 4)
  if (present.length === 0 || present.length === rows) {
    appendVarint(body, rows * 2)
    body.byte(Math.min(present.length, 1))
  } else {
    appendVarint(body, size * 2 + 1)
    const { bytes, length: at } = body
    bytes.fill(0, at, (body.length += size))
    for (let index = 0; index < present.length; index++) {
      const row = present[index] - first
      bytes[at + (row >> 3)] |= 1 << (row & 7)
    }
  }
  body.view.setInt32(start - 4, body.length - start, true)
}
