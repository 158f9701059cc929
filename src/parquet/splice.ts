// Changes which columns a file has by copying their compressed bytes, so that no value is decoded.
// The footer is handled as raw Thrift, since a typed reader would round the statistics of decimals.
import { closeSync, fstatSync, openSync, readSync, writeFileSync } from 'node:fs'

import { deserializeTCompactProtocol } from 'hyparquet/src/thrift.js'
import { ByteWriter } from 'hyparquet-writer/src/bytewriter.js'
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js'

import { MIB } from '../common/units.js'
import { type Footer, FOOTER_KEY, footerText } from './footer.js'
import { Encoding, MAGIC, startDataPage, zeroLevels } from './page.js'

const COPY_BYTES = MIB
const REPEATED = 2

/** The fields used here, by their numbers in parquet.thrift. */
const FILE = { schema: 'field_2', groups: 'field_4', pairs: 'field_5', orders: 'field_7' } as const
const ELEMENT = { type: 'field_1', repetition: 'field_3', name: 'field_4', children: 'field_5' } as const
const GROUP = { chunks: 'field_1', plainBytes: 'field_2', rows: 'field_3', start: 'field_5', bytes: 'field_6' } as const
const CHUNK = { start: 'field_2', details: 'field_3' } as const
const DETAILS = {
  type: 'field_1',
  encodings: 'field_2',
  path: 'field_3',
  codec: 'field_4',
  values: 'field_5',
  plainBytes: 'field_6',
  bytes: 'field_7',
  dataStart: 'field_9',
  dictionaryStart: 'field_11',
  statistics: 'field_12',
} as const

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- raw Thrift has no static shape
type Struct = Record<`field_${number}`, any>

/** A top-level column: its part of the Parquet schema, and the nested columns that hold its data. */
export interface SchemaTree {
  elements: Struct[]
  leaves: { index: number; type: number; path: Uint8Array[]; isRepeated: boolean }[]
}

/** A column of the new file: the one named `from` in the old file or, with `blank`, one that is all NULL. */
export type SplicedColumn = { name: string; from: string } | { name: string; blank: SchemaTree }

function readAt(file: number, start: number, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length)
  if (readSync(file, bytes, 0, length, start) < length) throw new Error('a Parquet file ends too early')
  return bytes
}

function readMetadata(file: number): Struct {
  const end = fstatSync(file).size - 8
  const length = readAt(file, end, 4).readUInt32LE()
  const { buffer, byteOffset } = readAt(file, end - length, length)
  return deserializeTCompactProtocol({ view: new DataView(buffer, byteOffset, length), offset: 0 })
}

function treesOf(schema: Struct[]): Map<string, SchemaTree> {
  const trees = new Map<string, SchemaTree>()
  let next = 1
  let leaves = 0
  const walk = (tree: SchemaTree, above: Uint8Array[], inList: boolean): void => {
    const element = schema[next++]
    const path = [...above, element[ELEMENT.name]]
    const isRepeated = inList || element[ELEMENT.repetition] === REPEATED
    tree.elements.push(element)
    if (!element[ELEMENT.children]) tree.leaves.push({ index: leaves++, type: element[ELEMENT.type], path, isRepeated })
    for (let child = 0; child < element[ELEMENT.children]; child++) walk(tree, path, isRepeated)
  }
  while (next < schema.length) {
    const tree: SchemaTree = { elements: [], leaves: [] }
    trees.set(Buffer.from(schema[next][ELEMENT.name]).toString(), tree)
    walk(tree, [], false)
  }
  return trees
}

/** The columns of a local file, by name. */
export function readSchema(path: string): Map<string, SchemaTree> {
  const file = openSync(path, 'r')
  try {
    return treesOf(readMetadata(file)[FILE.schema])
  } finally {
    closeSync(file)
  }
}

/** Writes the new file's chunks, and gives each one's entry for the footer. */
class ChunkWriter {
  readonly writer: ByteWriter = new ByteWriter(1 << 14)

  constructor(
    private readonly input: number,
    private readonly output: number,
  ) {
    this.writer.appendUint32(MAGIC)
  }

  copy({ [CHUNK.details]: old }: Struct, path: Uint8Array[]): Struct {
    const from: bigint = old[DETAILS.dictionaryStart] || old[DETAILS.dataStart]
    const shift = BigInt(this.writer.offset) - from
    const details = { ...old, [DETAILS.path]: path, [DETAILS.dataStart]: old[DETAILS.dataStart] + shift }
    if (old[DETAILS.dictionaryStart]) details[DETAILS.dictionaryStart] += shift
    for (let at = Number(from), end = at + Number(old[DETAILS.bytes]); at < end; at += COPY_BYTES) {
      this.writer.appendBytes(readAt(this.input, at, Math.min(COPY_BYTES, end - at)))
      if (this.writer.index >= COPY_BYTES) this.flush()
    }
    return { [CHUNK.start]: 0n, [CHUNK.details]: details }
  }

  blank({ type, isRepeated }: SchemaTree['leaves'][number], path: Uint8Array[], rows: bigint): Struct {
    const start = this.writer.offset
    const levels = zeroLevels(Number(rows))
    const page = { rows: Number(rows), valueBytes: 0, encoding: Encoding.plain }
    startDataPage(this.writer, page, isRepeated ? [levels, levels] : [levels])
    const bytes = BigInt(this.writer.offset - start)
    const details = {
      [DETAILS.type]: type,
      [DETAILS.encodings]: [Encoding.plain, Encoding.runLength],
      [DETAILS.path]: path,
      [DETAILS.codec]: 0,
      [DETAILS.values]: rows,
      [DETAILS.plainBytes]: bytes,
      [DETAILS.bytes]: bytes,
      [DETAILS.dataStart]: BigInt(start),
      // the count of nulls
      [DETAILS.statistics]: { field_3: rows },
    }
    return { [CHUNK.start]: 0n, [CHUNK.details]: details }
  }

  finish(metadata: Struct): void {
    const start = this.writer.offset
    serializeTCompactProtocol(this.writer, metadata)
    this.writer.appendUint32(this.writer.offset - start)
    this.writer.appendUint32(MAGIC)
    this.flush()
  }

  private flush(): void {
    writeFileSync(this.output, this.writer.getBytes())
    this.writer.index = 0
  }
}

function writeSpliced(input: number, output: number, columns: SplicedColumn[], footer: Footer): void {
  const metadata = readMetadata(input)
  const own = treesOf(metadata[FILE.schema])
  const wanted = columns.map(column => ({
    ...('blank' in column ? column.blank : own.get(column.from)!),
    name: Buffer.from(column.name),
    isBlank: 'blank' in column,
  }))
  const chunks = new ChunkWriter(input, output)
  const groups = (metadata[FILE.groups] as Struct[]).map((group): Struct => {
    const start = chunks.writer.offset
    const copied = wanted.flatMap(({ name, leaves, isBlank }) =>
      leaves.map(leaf => {
        const path = [name, ...leaf.path.slice(1)]
        return isBlank
          ? chunks.blank(leaf, path, group[GROUP.rows])
          : chunks.copy(group[GROUP.chunks][leaf.index], path)
      }),
    )
    return {
      [GROUP.chunks]: copied,
      [GROUP.plainBytes]: copied.reduce((sum, chunk) => sum + chunk[CHUNK.details][DETAILS.plainBytes], 0n),
      [GROUP.rows]: group[GROUP.rows],
      [GROUP.start]: BigInt(start),
      [GROUP.bytes]: BigInt(chunks.writer.offset - start),
    }
  })
  const elements = wanted.flatMap(({ name, elements: [top, ...rest] }) => [{ ...top, [ELEMENT.name]: name }, ...rest])
  chunks.finish({
    ...metadata,
    [FILE.schema]: [{ ...metadata[FILE.schema][0], [ELEMENT.children]: wanted.length }, ...elements],
    [FILE.groups]: groups,
    [FILE.pairs]: [{ field_1: FOOTER_KEY, field_2: footerText(footer) }],
    // every column is ordered as its type defines
    [FILE.orders]: wanted.flatMap(({ leaves }) => leaves.map(() => ({ field_1: {} }))),
  })
}

/** Copies a local file that the product wrote and that has rows, giving it these columns and this footer. */
export function splice(from: string, to: string, columns: SplicedColumn[], footer: Footer): void {
  const input = openSync(from, 'r')
  let output: number | undefined
  try {
    writeSpliced(input, (output = openSync(to, 'w')), columns, footer)
  } finally {
    closeSync(input)
    if (output !== undefined) closeSync(output)
  }
}
