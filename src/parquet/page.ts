import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

/** Numbers from the Parquet format. */
export const enum Encoding {
  plain = 0,
  runLength = 3,
  dictionary = 8,
}
const enum PageType {
  data = 0,
  dictionary = 2,
}

/** "PAR1", which starts and ends a file. */
export const MAGIC = 0x31524150

function writeHeader(writer: ByteWriter, type: PageType, bytes: number, details: object): void {
  serializeTCompactProtocol(writer, { field_1: type, field_2: bytes, field_3: bytes, ...details })
}

/** Writes an uncompressed data page up to its values, which the caller appends. `levels` are encoded already. */
export function startDataPage(
  writer: ByteWriter,
  { rows, valueBytes, encoding }: { rows: number; valueBytes: number; encoding: Encoding },
  levels: Uint8Array[],
): void {
  const bytes = levels.reduce((sum, { length }) => sum + 4 + length, valueBytes)
  const details = { field_1: rows, field_2: encoding, field_3: Encoding.runLength, field_4: Encoding.runLength }
  writeHeader(writer, PageType.data, bytes, { field_5: details })
  for (const each of levels) {
    writer.appendUint32(each.length)
    writer.appendBytes(each)
  }
}

export function writeDictionaryPage(writer: ByteWriter, count: number, values: Uint8Array): void {
  writeHeader(writer, PageType.dictionary, values.length, { field_7: { field_1: count, field_2: Encoding.plain } })
  writer.appendBytes(values)
}

/** Levels that are all zero, as one run. */
export function zeroLevels(rows: number): Uint8Array {
  const run = new ByteWriter(8)
  run.appendVarInt(rows * 2)
  run.appendUint8(0)
  return run.getBytes()
}

/** Levels of one bit for each row, from a bitmap. */
export function bitLevels(bitmap: Uint8Array): Uint8Array {
  const run = new ByteWriter(bitmap.length + 8)
  run.appendVarInt(bitmap.length * 2 + 1)
  run.appendBytes(bitmap)
  return run.getBytes()
}
