import { closeSync, openSync, writeFileSync } from 'node:fs'

import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import { ByteSink } from '../common/byte-sink.js'
import { MIB } from '../common/units.js'
import { type Footer, footerPairs } from './footer.js'
import { type Appender, MAGIC } from './page.js'
import { CHUNK, DETAILS, ELEMENT, FILE, GROUP, readInto, type SchemaTree, type Struct } from './thrift.js'

/** Writes smaller than this are buffered. */
const GATHERED_BYTES = 64 * 1024

/** Runs a task on an open file. */
export function withFile<T>(path: string, flags: 'r' | 'r+' | 'w' | 'a', task: (file: number) => T): T {
  const file = openSync(path, flags)
  try {
    return task(file)
  } finally {
    closeSync(file)
  }
}

/** Lays out a Parquet file from column chunks that are encoded already. */
export class FileWriter {
  private readonly gathered: ByteSink = new ByteSink()
  private readonly groups: Struct[] = []
  private rows: bigint = 0n

  /** `to` is an open file, or takes the bytes. To append to a file that already has content, pass its size as `offset`. */
  constructor(
    private readonly to: number | Appender,
    public offset: number = 0,
  ) {
    if (offset === 0) this.append(MAGIC)
  }

  append(bytes: Uint8Array): void {
    const { to } = this
    this.offset += bytes.length
    if (typeof to !== 'number') return to.append(bytes)
    if (this.gathered.length + bytes.length > GATHERED_BYTES) this.flush()
    if (bytes.length > GATHERED_BYTES) writeFileSync(to, bytes)
    else this.gathered.append(bytes)
  }

  /** Copies a column chunk from another file, and returns its metadata with the offsets that it has in this one. */
  copy(input: number, { [CHUNK.details]: old }: Struct, path: Uint8Array[]): Struct {
    const from: bigint = old[DETAILS.dictionaryStart] || old[DETAILS.dataStart]
    const shift = BigInt(this.offset) - from
    const details = { ...old, [DETAILS.path]: path, [DETAILS.dataStart]: old[DETAILS.dataStart] + shift }
    if (old[DETAILS.dictionaryStart]) details[DETAILS.dictionaryStart] += shift
    for (let at = Number(from), end = at + Number(old[DETAILS.bytes]); at < end; at += MIB)
      this.append(readInto(Buffer.allocUnsafe(Math.min(MIB, end - at)), input, at))
    return details
  }

  /** Ends a row group, given the metadata of its chunks. */
  endGroup(chunks: Struct[], rows: bigint): void {
    const total = (field: `field_${number}`): bigint => chunks.reduce((sum, chunk) => sum + chunk[field], 0n)
    this.rows += rows
    this.groups.push({
      [GROUP.chunks]: chunks.map(details => ({ [CHUNK.start]: 0n, [CHUNK.details]: details })),
      [GROUP.plainBytes]: total(DETAILS.plainBytes),
      [GROUP.rows]: rows,
      [GROUP.start]: chunks[0][DETAILS.dictionaryStart] || chunks[0][DETAILS.dataStart],
      [GROUP.bytes]: total(DETAILS.bytes),
    })
  }

  /**
   * Writes the footer. `own` goes into its key-value metadata, and `writer` is its `created_by`.
   */
  finish(columns: SchemaTree[], own?: Footer, writer: Uint8Array | string = 'export-parquet version 2'): void {
    const root = { [ELEMENT.repetition]: 0, [ELEMENT.name]: 'duckdb_schema', [ELEMENT.children]: columns.length }
    const footer = new ByteWriter(1 << 13)
    serializeTCompactProtocol(footer, {
      [FILE.version]: 1,
      [FILE.schema]: [root, ...columns.flatMap(({ elements }) => elements)],
      [FILE.rows]: this.rows,
      [FILE.groups]: this.groups,
      [FILE.pairs]: own && footerPairs(own).map(([key, value]) => ({ field_1: key, field_2: Buffer.from(value) })),
      [FILE.writer]: writer,
      // every column is ordered as its type defines
      [FILE.orders]: columns.flatMap(({ leaves }) => leaves.map(() => ({ field_1: {} }))),
    })
    footer.appendUint32(footer.offset)
    this.append(footer.getBytes())
    this.append(MAGIC)
    this.flush()
  }

  private flush(): void {
    if (typeof this.to === 'number') writeFileSync(this.to, this.gathered.contents())
    this.gathered.length = 0
  }
}
