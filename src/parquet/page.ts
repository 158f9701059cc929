// Writes Parquet pages. A page is a header and a compressed body. A data page's body has the definition levels, which
// mark the NULLs, and then the values.
import { createRequire } from 'node:module'

import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import type { ByteSink } from '../common/byte-sink.js'
import { ZSTD_LEVEL } from './sizes.js'
import type { Struct } from './thrift.js'
import { Span } from './values.js'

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

// `import` would make each thread parse this package's long loader for its exports, which takes longer than a small export
const { Encoder } = createRequire(import.meta.url)('@toondepauw/node-zstd') as typeof import('@toondepauw/node-zstd')
const zstd = new Encoder(ZSTD_LEVEL)
/**
 * Values that are each like the last compress quicker and better with a small match table. zstd sizes that table by the
 * dictionary, but ignores the content of one under eight bytes. So one byte gives a small table and ordinary frames.
 */
const zstdForAlike = new Encoder(ZSTD_LEVEL, Buffer.alloc(1))
/** Compressing a smaller body here takes less time than handing it to another thread. */
const ASYNC_FROM_BYTES = 16 * 1024
const header = new ByteWriter(64)

/** A destination for bytes. It must copy them, since the caller reuses the memory. */
export interface Appender {
  append(bytes: Uint8Array): void
}

/** The body of a page after compression, and its size before. */
export interface Body {
  bytes: Buffer
  plainBytes: number
}

export function compressed(plain: Buffer, areAlike: boolean = false): Body {
  return { bytes: (areAlike ? zstdForAlike : zstd).encodeSync(plain), plainBytes: plain.length }
}

/** The same on another thread, if it is large enough to pay for a copy. The caller may reuse the memory at once. */
export async function compressedElsewhere(plain: Buffer, areAlike: boolean): Promise<Body> {
  if (plain.length < ASYNC_FROM_BYTES) return compressed(plain, areAlike)
  return { bytes: await (areAlike ? zstdForAlike : zstd).encode(Buffer.from(plain)), plainBytes: plain.length }
}

function writePage(to: Appender, fields: Struct, { bytes, plainBytes }: Body): number {
  header.offset = header.index = 0
  serializeTCompactProtocol(header, fields)
  to.append(header.getBytes())
  to.append(bytes)
  return header.offset + plainBytes
}

/** Writes a data page, and returns its size before compression. */
export function writeDataPage(to: Appender, body: Body, rows: number, encoding: Encoding): number {
  const details = { field_1: rows, field_2: encoding, field_3: Encoding.runLength, field_4: Encoding.runLength }
  const fields = { field_1: PageType.data, field_2: body.plainBytes, field_3: body.bytes.length, field_5: details }
  return writePage(to, fields, body)
}

/** Writes a dictionary page, and returns its size before compression. */
export function writeDictionaryPage(to: Appender, body: Body, entries: number): number {
  const details = { field_1: entries, field_2: Encoding.plain }
  const fields = {
    field_1: PageType.dictionary,
    field_2: body.plainBytes,
    field_3: body.bytes.length,
    field_7: details,
  }
  return writePage(to, fields, body)
}

export function appendVarint(body: ByteSink, value: number): void {
  for (; value > 0x7f; value >>>= 7) body.byte(value | 0x80)
  body.byte(value)
}

function markRows(bitmap: Uint8Array, spans: Int32Array, first: number): void {
  for (let at = 0; at < spans.length; at += Span.size)
    bitmap[(spans[at] - first) >> 3] |= 1 << ((spans[at] - first) & 7)
}

/** Appends the definition levels of `rows` rows from row `first` on. The rows named in `spans` have a value. */
export function appendLevels(body: ByteSink, spans: Int32Array, first: number, rows: number): void {
  const size = (rows + 7) >> 3
  body.reserve(size + 16)
  const start = (body.length += 4)
  if (spans.length === 0 || spans.length === rows * Span.size) {
    appendVarint(body, rows * 2)
    body.byte(Math.min(spans.length, 1))
  } else {
    appendVarint(body, size * 2 + 1)
    body.bytes.fill(0, body.length, body.length + size)
    markRows(body.bytes.subarray(body.length, (body.length += size)), spans, first)
  }
  body.view.setInt32(start - 4, body.length - start, true)
}

/** A bit for each row that has a value, by the levels that `appendLevels` has written for at least one. */
export function bitsOfLevels(levels: Buffer, rows: number): Uint8Array {
  const [size, isBitPacked] = [(rows + 7) >> 3, levels[4] & 1]
  return isBitPacked ? levels.subarray(-size) : Buffer.alloc(size, 0xff)
}
