// Makes a file by copying the spool's pages. DuckDB writes only the columns whose values the scanner could not type.
import { closeSync, openSync, rmSync, unlink } from 'node:fs'
import { setImmediate } from 'node:timers/promises'

import { checkRowCount } from '../common/errors.js'
import { groupBy, THREADS } from '../common/tasks.js'
import { MIB } from '../common/units.js'
import { BackgroundFile } from '../parquet/background-file.js'
import { type ColumnSlice, treeOf, writeChunk } from '../parquet/chunk.js'
import { FileWriter } from '../parquet/file-writer.js'
import type { Footer } from '../parquet/footer.js'
import { seal } from '../parquet/seal.js'
import { ROW_GROUP_BYTES, ROW_GROUP_ROWS, ROW_GROUP_SLOT_BYTES, SLOT_BYTES } from '../parquet/sizes.js'
import { literal } from '../parquet/sql.js'
import { FILE, GROUP, readFooter, type SchemaTree, type Struct, treesOf } from '../parquet/thrift.js'
import { leavesOf } from '../run/copy.js'
import { type FileSource, sumOfRows } from '../run/files.js'
import { QUERIES_AT_ONCE, type Runtime } from '../run/runtime.js'
import type { Column } from '../schema/column.js'
import { type Segment, Spooled } from '../sources/json/scan/task.js'
import { exactSlice } from './null-entries.js'
import { readSegment } from './spool-reader.js'
import type { SpoolFile } from './spool.js'
import type { PageSource, SpooledRows } from './spooled-rows.js'

/** The size of a row group before compression. Copying pages needs little memory, so it can be larger than DuckDB's. */
const GROUP_BYTES = 32 * MIB
/** A row group up to this size after compression is written while the next is made, which holds both in memory. */
const BACKGROUND_BYTES = 16 * MIB
/** With fewer rows than this in the average partition, one DuckDB statement for each costs more than it saves. */
const STATEMENT_ROWS = 4096

interface EventFooter extends Footer {
  columns: Column[]
}

interface PlacedSegment {
  file: SpoolFile
  segment: Segment
  /** The number of its first row among all spooled rows. */
  firstRow: number
}

/** The segments of one row group. */
type RowGroup = PlacedSegment[]

const groupRows = (group: RowGroup): number => group.reduce((sum, { segment }) => sum + segment.rows, 0)
const groupBytes = (group: RowGroup): number => group.reduce((sum, { segment }) => sum + segment.end - segment.start, 0)

function sliceFrom({ name, nulls }: PageSource, sliceOf: (name: string | undefined) => ColumnSlice): ColumnSlice {
  const own = sliceOf(name)
  if (!nulls?.length) return own
  const columns = nulls.map(([column, raw]): [string, ColumnSlice] => [column, sliceOf(raw)])
  return exactSlice(columns, own.rows)
}

/** The files that some spooled rows make, one for each partition. */
export class DirectFiles {
  readonly partitions: Map<string, PlacedSegment[]>
  /** The columns that need no SQL. */
  private readonly copied: Map<Column, PageSource> = new Map()
  private readonly converted: Column[] = []

  private constructor(
    private readonly runtime: Runtime,
    private readonly rows: SpooledRows,
    private readonly footer: EventFooter,
    files: SpoolFile[],
  ) {
    for (const column of footer.columns) {
      const from = rows.copiedFrom(column)
      if (from) this.copied.set(column, from)
      else this.converted.push(column)
    }
    const segments = files.flatMap(file => {
      let end = file.firstRow
      return file.segments.map(segment => ({ file, segment, firstRow: (end += segment.rows) - segment.rows }))
    })
    this.partitions = groupBy(segments, ({ segment }) => segment.partition!)
  }

  /** Gives undefined if pages cannot be copied, or if DuckDB would write the whole files more quickly. */
  static of(
    runtime: Runtime,
    rows: SpooledRows,
    footer: EventFooter,
    spooled: SpoolFile[] = rows.spool.files,
  ): DirectFiles | undefined {
    const [segments, count] = [spooled.flatMap(file => file.segments), sumOfRows(spooled)]
    const isCut = segments.every(({ partition }) => partition !== undefined)
    if (count === 0 || !isCut || runtime.compression !== 'zstd') return undefined
    const files = new DirectFiles(runtime, rows, footer, spooled)
    const { converted, partitions } = files
    const areSmall = partitions.size > QUERIES_AT_ONCE && count < partitions.size * STATEMENT_ROWS
    const isSparse = segments.some(segment => segment.rows > files.mostRows)
    // a statement for a whole file uses all cores, while those for single row groups use only `QUERIES_AT_ONCE`
    const isMostlyConverted = THREADS > QUERIES_AT_ONCE && rows.shareOf(converted) > QUERIES_AT_ONCE / THREADS
    return converted.length > 0 && (areSmall || isSparse || isMostlyConverted) ? undefined : files
  }

  /** The file of a partition. That of a table without partitions has the empty name. */
  source(partition: string): FileSource {
    return { write: path => this.write(path, partition, false) }
  }

  /** The file of rows without partitions. It can be written only once, since it deletes the spool to take over its space. */
  consumingSource(): FileSource {
    return { write: path => this.write(path, '', true) }
  }

  /** The most rows in a row group, given that DuckDB holds the converted columns of a whole one in memory. */
  private get mostRows(): number {
    return ROW_GROUP_SLOT_BYTES / SLOT_BYTES / leavesOf({ columns: this.converted })
  }

  private groupsOf(all: PlacedSegment[]): RowGroup[] {
    const mostRows = Math.min(ROW_GROUP_ROWS, this.mostRows)
    const mostBytes = Math.min(GROUP_BYTES, ROW_GROUP_BYTES / this.rows.shareOf(this.converted))
    const groups: RowGroup[] = []
    let [rows, bytes] = [Infinity, 0]
    for (const placed of all) {
      rows += placed.segment.rows
      bytes += placed.segment.plainBytes
      if (rows > mostRows || bytes > mostBytes) {
        groups.push([])
        ;({ rows, plainBytes: bytes } = placed.segment)
      }
      groups.at(-1)!.push(placed)
    }
    return groups
  }

  private async write(path: string, partition: string, deletesSpool: boolean): Promise<number> {
    const { footer, runtime } = this
    const groups = this.groupsOf(this.partitions.get(partition)!)
    const converting: Promise<string | undefined>[] = []
    const space = Buffer.allocUnsafe(groups.reduce((most, group) => Math.max(most, groupBytes(group)), 0))
    const file = openSync(path, 'w')
    const output = groups.length > 1 && space.length <= BACKGROUND_BYTES ? new BackgroundFile(file) : undefined
    try {
      const writer = new FileWriter(output ?? file)
      let trees: SchemaTree[] = []
      for (const [index, group] of groups.entries()) {
        for (const ahead of groups.slice(converting.length, index + QUERIES_AT_ONCE))
          // a failure is thrown where the group is awaited
          converting[converting.push(this.convert(ahead)) - 1].catch(() => {})
        if (index > 0) await (output?.endPart() ?? setImmediate())
        runtime.signal.throwIfAborted()
        trees = this.writeGroup(writer, group, space, await converting[index])
        // a file that cannot be deleted now is removed with the temporary folder
        if (deletesSpool) for (const { file: spooled } of group) unlink(spooled.path, () => {})
      }
      writer.finish(trees, footer)
      await output?.end()
    } finally {
      await output?.settle()
      closeSync(file)
      await Promise.allSettled(converting)
    }
    if (footer.crc32) seal(path, output?.checksum)
    return groupRows(groups.flat())
  }

  /** Has DuckDB write the converted columns of a group, and returns the path of that file. */
  private async convert(group: RowGroup): Promise<string | undefined> {
    const { rows, converted, runtime } = this
    if (converted.length === 0) return undefined
    const files = [...new Set(group.map(({ file }) => file))]
    const [first, last, count] = [group[0], group.at(-1)!, groupRows(group)]
    const range = `${rows.position(files)} BETWEEN ${first.firstRow} AND ${last.firstRow + last.segment.rows - 1}`
    const filter =
      this.partitions.size > 1 ? ` WHERE ${Spooled.partition} = ${literal(first.segment.partition!)} AND ${range}` : ''
    const written = await runtime.toLocal({
      select: rows.select(converted, files) + filter,
      footer: { columns: converted, isPortable: this.footer.isPortable },
      rowBytes: rows.spool.rowBytes,
      count,
      mode: 'single',
      isOneGroup: true,
    })
    return written.file
  }

  /** Writes a row group, and returns the schema of its columns. */
  private writeGroup(
    writer: FileWriter,
    group: RowGroup,
    space: Buffer,
    convertedPath: string | undefined,
  ): SchemaTree[] {
    let used = 0
    const readers = group.map(({ file, segment }) =>
      readSegment(file.path, segment, space.subarray(used, (used += segment.end - segment.start))),
    )
    const rows = BigInt(groupRows(group))
    const input = convertedPath ? openSync(convertedPath, 'r') : undefined
    try {
      const metadata = input === undefined ? undefined : readFooter(input)
      const made: Struct | undefined = metadata?.[FILE.groups][0]
      if (made) checkRowCount(Number(rows), Number(made[GROUP.rows]))
      const madeTrees = metadata ? [...treesOf(metadata).values()] : []
      const { columns } = this.footer
      const trees = columns.map(column =>
        this.copied.has(column) ? treeOf(column.name, column.type) : madeTrees.shift()!,
      )
      const chunks = trees.flatMap(({ leaves }, index) => {
        const from = this.copied.get(columns[index])
        return leaves.map(leaf =>
          from
            ? writeChunk(
                writer,
                leaf,
                readers.map(sliceOf => sliceFrom(from, sliceOf)),
              )
            : writer.copy(input!, made![GROUP.chunks][leaf.index], leaf.path),
        )
      })
      writer.endGroup(chunks, rows)
      return trees
    } finally {
      if (input !== undefined) closeSync(input)
      if (convertedPath) rmSync(convertedPath)
    }
  }
}
