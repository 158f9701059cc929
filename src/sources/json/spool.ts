import { setImmediate } from 'node:timers/promises'

import { ByteSink } from '../../common/byte-sink.js'
import { THREADS } from '../../common/tasks.js'
import { removePath } from '../../common/temp-folder.js'
import { identifier, readParquet, textSchema } from '../../parquet/sql.js'
import { ENVELOPE_COLUMN, type EventColumn, type EventColumns } from '../../jobs/export/columns.js'
import type { EventLine } from './event-line.js'
import type { EventRun } from '../../jobs/export/run.js'
import { Byte } from './scan/json-syntax.js'
import { LineError } from './scan/line-parser.js'
import { type ScanResult, type ScanTask, STAGED_ENVELOPE, STAGED_PARTITION } from './scan/task.js'

const UNMERGED_BLOCKS = 6 * THREADS
const SMALL_BLOCK_BYTES = 256 * 1024

/** The partitions from one to another, both included. */
export interface Partitions {
  first: string
  last: string
}

interface StagedFile extends Partitions {
  path: string
  firstRow: number
  rows: number
  /** The number of its staged payload columns. */
  parts: number
}

export interface StagingOptions {
  /** Whether to stage the envelope. */
  envelope: boolean
  partitionDigits: number
}

/** The rows of one future file, held as text in the temporary folder until their types are known. */
export class Staging {
  /** Counts of what has been scanned so far. */
  rows: number = 0
  events: number = 0
  /** The bytes of the lines taken, scanned or not. */
  inputBytes: number = 0
  /** The largest average row of any block. */
  rowBytes: number = 1
  private lines: number = 0
  private block: ByteSink = new ByteSink()
  private readonly files: StagedFile[] = []
  private lastBlockBytes: number = 0
  private scanned: Promise<void> = Promise.resolve()
  private readonly unmerged: Promise<void>[] = []
  private failure?: unknown

  constructor(
    private readonly run: EventRun,
    private readonly columns: EventColumns,
    private readonly options: StagingOptions,
  ) {}

  get bufferedBytes(): number {
    return this.block.length
  }

  /** Buffers an event. The run's `relieve` passes full buffers on. */
  add({ source, start, end }: EventLine): void {
    if (this.block.length === 0) {
      this.run.buffering.add(this)
      this.block.reserve(this.lastBlockBytes)
    }
    this.block.copyText(source, start, end)
    this.block.byte(Byte.newline)
    this.inputBytes += end - start
  }

  /** Takes over a block of whole lines. A fault in it is thrown by a later call. */
  async addBlock(block: ByteSink): Promise<void> {
    if (this.failure) throw this.failure
    const task: ScanTask = {
      ...this.options,
      buffer: block.bytes.buffer as ArrayBuffer,
      length: block.length,
      path: this.run.output.temp.path(),
      known: [...this.columns.keys],
    }
    const result = this.run.scanner.scan(task)
    this.scanned = Promise.allSettled([this.scanned, result])
      .then(async () => (this.failure ? undefined : this.merge(task, await result)))
      .catch(error => {
        this.failure = error
      })
    // a block keeps its memory until those before it are merged
    if (this.unmerged.push(this.scanned) > UNMERGED_BLOCKS) await this.unmerged.shift()
    // lets the workers' results in
    await setImmediate()
  }

  /** Passes the buffered events on to be scanned. `refill` says that as many again are likely to come soon. */
  async flush(refill: boolean): Promise<void> {
    const { block } = this
    this.run.buffering.delete(this)
    if (block.length === 0) return
    this.lastBlockBytes = refill ? 0 : Math.min(block.length, SMALL_BLOCK_BYTES)
    this.block = refill ? this.run.scanner.newBlock() : new ByteSink()
    await this.addBlock(block)
  }

  /** Waits until every row has been scanned, after which the columns are final. */
  async settle(): Promise<void> {
    await this.flush(false)
    await this.scanned
    if (this.failure) throw this.failure
  }

  /** The query for the rows. `more` may use the staged partition and `position`. `only` skips files without those partitions. */
  select(columns: EventColumn[], envelope: boolean, more: string[] = [], only?: Partitions): string {
    const files = this.filesWith(only)
    const made = columns.map(column => ({ ...this.columns.fromStaged(column), name: column.name }))
    const list = [
      ...(envelope ? [`${STAGED_ENVELOPE}::JSON AS ${ENVELOPE_COLUMN}`] : []),
      ...made.map(({ sql, name }) => `${sql} AS ${identifier(name)}`),
      ...more,
    ]
    const reads = made.flatMap(({ reads }) => reads)
    const staged = [STAGED_ENVELOPE, STAGED_PARTITION, ...reads]
    const none = `(SELECT ${staged.map(name => `NULL::VARCHAR AS ${name}`)} LIMIT 0)`
    // a schema fills in the columns that a file lacks, but is slow to plan
    const options = files.every(({ parts }) => parts === reads.length) ? [] : [textSchema(staged)]
    const paths = files.map(({ path }) => path)
    return `SELECT ${list.join(', ')} FROM ${files.length > 0 ? readParquet(paths, ...options) : none}`
  }

  /** The SQL for a row's place among all rows. */
  position(only?: Partitions): string {
    return `[${this.filesWith(only).map(({ firstRow }) => firstRow)}][file_index::BIGINT + 1] + file_row_number`
  }

  /** The rows that a query for some partitions has to read. */
  rowsInFilesWith(only: Partitions): number {
    return this.filesWith(only).reduce((sum, { rows }) => sum + rows, 0)
  }

  /** Frees the temporary space. */
  async discard(): Promise<void> {
    this.run.buffering.delete(this)
    await this.scanned
    await Promise.all(this.files.splice(0).map(({ path }) => removePath(path)))
  }

  private filesWith(only: Partitions | undefined): StagedFile[] {
    return this.files.filter(({ first, last }) => !only || (first <= only.last && last >= only.first))
  }

  private async merge(task: ScanTask, first: ScanResult): Promise<void> {
    const { fault } = first
    if (fault)
      throw new LineError({
        ...fault,
        line: this.lines + fault.line,
        opensDocument: fault.opensDocument && this.rows + first.rows === 0,
      })
    // blocks are scanned side by side, so an earlier one may have taken the last free columns meanwhile
    const outdated =
      task.known.length < this.columns.keys.length &&
      (first.kinds.has('extra') || !this.columns.hasRoomFor(first.kinds.keys()))
    const result = outdated
      ? await this.run.scanner.scan({ ...task, buffer: first.buffer, known: [...this.columns.keys] })
      : first
    this.run.scanner.recycle(result.buffer)
    this.run.loneSurrogates += first.loneSurrogates
    this.run.repeatedKeys += first.repeatedKeys
    this.columns.observe(result.kinds)
    this.lines += result.lines
    if (result.rows === 0) return
    this.files.push({
      path: task.path,
      firstRow: this.rows,
      rows: result.rows,
      parts: result.parts,
      first: result.partitions[0],
      last: result.partitions.at(-1)!,
    })
    this.rows += result.rows
    this.events += result.events
    this.rowBytes = Math.max(this.rowBytes, result.bytes / result.rows)
  }
}
