import { setImmediate } from 'node:timers/promises'

import { ByteSink } from '../common/byte-sink.js'
import { THREADS } from '../common/tasks.js'
import { removePath, type TempFolder } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import type { DeclaredDigits } from '../schema/decimals.js'
import type { EventLine } from '../sources/json/event-line.js'
import type { PlaceOf } from '../sources/json/line-events.js'
import { ROWS_PER_REVISIT } from '../sources/json/scan/envelope.js'
import { Byte } from '../sources/json/scan/json-syntax.js'
import { RedactionReport } from '../sources/json/redaction-report.js'
import { LineError } from '../sources/json/scan/line-parser.js'
import { addObserved, nothingObserved, type Observed } from '../sources/json/scan/observed.js'
import { BLOCK_BYTES, type Scanner } from '../sources/json/scan/scanner.js'
import {
  type ColumnId,
  type ColumnSize,
  type FileRange,
  MAX_KEY_COLUMNS,
  type ScanResult,
  type ScanTask,
  type Segment,
  type SpoolOptions,
} from '../sources/json/scan/task.js'

const UNMERGED_BLOCKS = 3 * THREADS
/**
 * Blocks are no longer cut by partition past this many segments for each, since DuckDB then sorts the rows more
 * quickly.
 */
const SEGMENTS_PER_PARTITION = 4
/**
 * A buffer counts as full a little below a block's size, since an input's blocks are cut back to their last whole line.
 */
const FULL_BYTES = 0.9 * BLOCK_BYTES
const SMALL_BLOCK_BYTES = 256 * 1024
/** The most that all of a run's spools buffer together. */
const BUFFERED_BYTES = 48 * MIB

/** The partitions from one to another, both included. */
export interface Partitions {
  first: string
  last: string
}

/** The file that holds the rows of one scanned block. */
export interface SpoolFile extends Partitions {
  path: string
  firstRow: number
  rows: number
  /** How many lines of the input come before it. */
  firstLine: number
  segments: Segment[]
  /** How many columns the footer has that `makeParquet` has given it. */
  columns?: number
}

/** What the spools of one run share. */
export class Spools {
  /** Those of the numbers under each key, where the input declares decimals. */
  readonly digits: Map<string, DeclaredDigits> = new Map()
  /** The spools that have unscanned events in memory. */
  readonly buffering: Set<Spool> = new Set()
  /** How many keys were repeated within one object. */
  repeatedKeys: number = 0
  readonly redacted: RedactionReport = new RedactionReport()

  constructor(
    readonly scanner: Scanner,
    readonly temp: TempFolder,
  ) {}

  /** Sends the full buffers to the scanner, and the largest others too if all together hold too much. */
  async flushFull(): Promise<void> {
    let total = 0
    for (const spool of [...this.buffering].sort((a, b) => a.bufferedBytes - b.bufferedBytes)) {
      total += spool.bufferedBytes
      const full = spool.bufferedBytes >= FULL_BYTES
      if (full || total > BUFFERED_BYTES) await spool.flush(full)
    }
  }
}

/** Rows that wait in the temporary folder until their types are known. */
export class Spool {
  /** The rows that have been scanned so far, and how many of them are events with an envelope. */
  rows: number = 0
  events: number = 0
  readonly files: SpoolFile[] = []
  readonly observed: Map<ColumnId, Observed> = new Map()
  /** The size of each spooled column over all files, by name. */
  readonly sizes: Map<string, ColumnSize> = new Map()
  /** The bytes of the events taken, scanned or not. */
  inputBytes: number = 0
  /** The average bytes of a row, in the block where that is largest. */
  rowBytes: number = 1
  /** Names a line's place in the input. It is set if the spool was given the input's lines unchanged. */
  placeOf?: PlaceOf
  private readonly keys: Set<ColumnId>
  private readonly partitions: Set<string> = new Set()
  private segments: number = 0
  private lines: number = 0
  private block: ByteSink = new ByteSink()
  private lastBlockBytes: number = 0
  private scanned: Promise<void> = Promise.resolve()
  private readonly unmerged: Promise<void>[] = []
  private failure?: unknown

  /** `keys` are the payload keys that have a column already. */
  constructor(
    private readonly spools: Spools,
    readonly options: SpoolOptions,
    keys: ColumnId[] = [],
  ) {
    this.keys = new Set(keys)
  }

  get bufferedBytes(): number {
    return this.block.length
  }

  /** Buffers an event. `Spools.flushFull` passes full buffers on. */
  add({ source, start, end }: EventLine): void {
    if (this.block.length === 0) {
      this.spools.buffering.add(this)
      this.block.reserve(this.lastBlockBytes)
    }
    this.block.copyText(source, start, end)
    this.block.byte(Byte.newline)
    this.inputBytes += end - start
  }

  /** Takes ownership of a block of whole lines, and starts its scan. A malformed line is thrown by a later call. */
  async addBlock(block: ByteSink | FileRange): Promise<void> {
    if (this.failure) throw this.failure
    const task: ScanTask = {
      ...this.options,
      text: block instanceof ByteSink ? block.bytes.buffer : block,
      length: block.length,
      path: this.spools.temp.path(),
      known: [...this.keys],
      cuts: this.segments <= SEGMENTS_PER_PARTITION * this.partitions.size + this.rows / ROWS_PER_REVISIT,
    }
    const result = this.spools.scanner.scan(task)
    this.scanned = Promise.allSettled([this.scanned, result])
      .then(async () =>
        this.failure ? undefined : this.merge(task, await result).then(() => this.spools.scanner.recycle(block)),
      )
      .catch(error => {
        this.failure = error
      })
    // results are merged in order and a block's memory is held until then, so only a few may be outstanding
    if (this.unmerged.push(this.scanned) > UNMERGED_BLOCKS) await this.unmerged.shift()
    // gives the event loop a turn, in which the workers' results arrive
    await setImmediate()
  }

  /** Passes the buffered events on to be scanned. `refill` says that as many again are likely to come soon. */
  async flush(refill: boolean): Promise<void> {
    const { block } = this
    this.spools.buffering.delete(this)
    if (block.length === 0) return
    this.lastBlockBytes = refill ? 0 : Math.min(block.length, SMALL_BLOCK_BYTES)
    this.block = refill ? this.spools.scanner.newBlock() : new ByteSink()
    await this.addBlock(block)
  }

  /** Waits until every row has been scanned. */
  async settle(): Promise<void> {
    await this.flush(false)
    await this.scanned
    if (this.failure) throw this.failure
  }

  /** Frees the temporary space. */
  async discard(): Promise<void> {
    this.spools.buffering.delete(this)
    this.spools.scanner.recycle(this.block)
    this.block = new ByteSink()
    await this.scanned
    await Promise.all(this.files.splice(0).map(({ path }) => removePath(path)))
  }

  private async merge(task: ScanTask, first: ScanResult): Promise<void> {
    const { keys, spools } = this
    const newKeys = ({ observed }: ScanResult): ColumnId[] =>
      [...observed.keys()].filter(id => id.startsWith('.') && !keys.has(id))
    // Blocks are scanned in parallel, so an earlier one may have taken the last free columns since this scan started.
    // The block is then scanned again, to put the right keys in `_extra`.
    const isOutdated =
      task.known.length < keys.size &&
      (first.observed.has('extra') || keys.size + newKeys(first).length > MAX_KEY_COLUMNS)
    const result = isOutdated ? await spools.scanner.scan({ ...task, known: [...keys] }) : first
    const { fault, rows, segments, partitions } = result
    if (fault) throw new LineError({ ...fault, line: this.lines + fault.line })
    spools.repeatedKeys += result.repeatedKeys
    if (result.redacted) spools.redacted.add(result.redacted)
    const firstLine = this.lines
    this.lines += result.lines
    if (rows === 0) return
    for (const id of newKeys(result)) keys.add(id)
    for (const [name, { values, plainBytes }] of result.sizes) {
      const total = this.sizes.get(name) ?? { values: 0, plainBytes: 0 }
      this.sizes.set(name, { values: total.values + values, plainBytes: total.plainBytes + plainBytes })
    }
    for (const partition of partitions) this.partitions.add(partition)
    this.segments += segments.length - 1
    for (const [id, seen] of result.observed) {
      if (!this.observed.has(id)) this.observed.set(id, nothingObserved())
      for (const example of seen.examples) example.row += this.rows
      addObserved(this.observed.get(id)!, seen)
    }
    this.files.push({
      path: task.path,
      firstRow: this.rows,
      rows,
      firstLine,
      segments,
      first: partitions[0],
      last: partitions.at(-1)!,
    })
    this.rows += rows
    this.events += result.events
    this.rowBytes = Math.max(this.rowBytes, segments.reduce((sum, { plainBytes }) => sum + plainBytes, 0) / rows)
  }
}
