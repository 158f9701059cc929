// Writes Parquet pages. A page is a header and a compressed body. A data page's body has the definition levels, which
// mark the NULLs, and then the values.
import { Encoder } from '@toondepauw/node-zstd'
import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import type { ByteSink } from '../common/byte-sink.js'
import { ZSTD_LEVEL } from './sizes.js'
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

const zstd = new Encoder(ZSTD_LEVEL)
/** Compressing a smaller body here takes less time than handing it to another thread. */
const ASYNC_FROM_BYTES = 16 * 1024
const header = new ByteWriter(64)

/** A destination for bytes. It must copy them, since the caller reuses the memory. */
export interface Appender {
  append(bytes: Uint8Array): void
}

/** Compresses the large ones of some bodies on other threads, which costs a copy of each. */
export async function compressLarge(bodies: Buffer[]): Promise<(Buffer | undefined)[]> {
  return Promise.all(bodies.map(async body => (body.length < ASYNC_FROM_BYTES ? undefined : zstd.encode(body))))
}

function writePage(to: Appender, type: PageType, body: Buffer, bytes: Buffer, details: object): number {
  header.offset = header.index = 0
  serializeTCompactProtocol(header, { field_1: type, field_2: body.length, field_3: bytes.length, ...details })
  to.append(header.getBytes())
  to.append(bytes)
  return header.offset + body.length
}

/** Writes a data page, and returns its size before compression. `bytes` is the compressed body. */
export function writeDataPage(
  to: Appender,
  body: Buffer,
  rows: number,
  encoding: Encoding,
  bytes: Buffer = zstd.encodeSync(body),
): number {
  const details = { field_1: rows, field_2: encoding, field_3: Encoding.runLength, field_4: Encoding.runLength }
  return writePage(to, PageType.data, body, bytes, { field_5: details })
}

/** Writes a dictionary page, and returns its size before compression. */
export function writeDictionaryPage(to: Appender, body: Buffer, entries: number): number {
  const details = { field_1: entries, field_2: Encoding.plain }
  return writePage(to, PageType.dictionary, body, zstd.encodeSync(body), { field_7: details })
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
