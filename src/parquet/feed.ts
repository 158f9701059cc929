import {
  BIGINT, BLOB, BOOLEAN, DATE, DECIMAL, DOUBLE, type DuckDBDataChunk, DuckDBTableFunction, type DuckDBType, FLOAT, INTEGER, LIST,
  SMALLINT, STRUCT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, VARCHAR,
} from '@duckdb/node-api'
import duckdb from '@duckdb/node-bindings'

import { messageOf } from '../common/errors.js'
import { Condition, THREADS } from '../common/tasks.js'
import { MIB } from '../common/units.js'
import { decimalShape } from './column-types.js'
import type { Engine } from './engine.js'
import { type Shape, Vector } from './vector.js'

export const INTERVAL_STRUCT = 'STRUCT(months INTEGER, days INTEGER, micros BIGINT)'
/** DuckDB takes no more rows at once. */
export const BATCH_ROWS = 2048
const QUEUED_BYTES = 16 * MIB
const LONGEST_SLEEP_MS = 50

const FIXED: Record<string, [DuckDBType, number]> = {
  BOOLEAN: [BOOLEAN, 1], SMALLINT: [SMALLINT, 2], INTEGER: [INTEGER, 4], BIGINT: [BIGINT, 8], FLOAT: [FLOAT, 4], DOUBLE: [DOUBLE, 8],
  DATE: [DATE, 4], TIME: [TIME, 8], TIMESTAMP: [TIMESTAMP, 8], TIMESTAMPTZ: [TIMESTAMPTZ, 8], UUID: [UUID, 16],
}

function shapeOf(name: string): Shape & { type: DuckDBType } {
  if (name.endsWith('[]')) {
    const child = shapeOf(name.slice(0, -2))
    return { layout: 'list', width: 16, children: [child], type: LIST(child.type) }
  }
  if (name === INTERVAL_STRUCT) {
    const type = STRUCT({ months: INTEGER, days: INTEGER, micros: BIGINT })
    return { layout: 'struct', width: 0, children: ['INTEGER', 'INTEGER', 'BIGINT'].map(shapeOf), type }
  }
  if (name === 'VARCHAR' || name === 'BLOB') return { layout: 'string', width: 16, children: [], type: name === 'BLOB' ? BLOB : VARCHAR }
  const { precision, scale } = decimalShape(name) ?? { precision: 0, scale: 0 }
  const [type, width] = FIXED[name] ?? [DECIMAL(precision, scale), precision <= 4 ? 2 : precision <= 9 ? 4 : precision <= 18 ? 8 : 16]
  return { layout: 'fixed', width, children: [], type }
}

/** Up to `BATCH_ROWS` rows, by column. */
export interface Batch {
  vectors: Vector[]
  rows: number
  bytes: number
}

interface Scan {
  feed: Feed
  /** Fills a chunk, or leaves it empty to end the scan. */
  fill(chunk: DuckDBDataChunk): void
}

const scans = new Map<number, Scan>()
const registered = new WeakMap<Engine, Promise<void>>()
let lastScan = 0

function tableFunction(): DuckDBTableFunction {
  return DuckDBTableFunction.create({
    name: 'feed',
    parameterTypes: [INTEGER],
    bindFunction(info) {
      const id = info.getParameter(0) as number
      info.addResultColumn('sleep', INTEGER)
      scans.get(id)!.feed.shapes.forEach(({ type }, index) => info.addResultColumn(`c${index}`, type))
      info.setBindData({ id })
    },
    initFunction(info) {
      // a table that has arrived whole is small, and one thread keeps its rows in order
      info.setMaxThreads(scans.get((info.bindData as { id: number }).id)!.feed.hasEnded ? 1 : THREADS)
    },
    mainFunction(info, chunk) {
      try {
        scans.get((info.bindData as { id: number }).id)!.fill(chunk)
      } catch (error) {
        info.setError(messageOf(error))
      }
    },
  })
}

/** Rows on their way from JavaScript into DuckDB queries, through a bounded queue. */
export class Feed {
  readonly shapes: (Shape & { type: DuckDBType })[]
  hasEnded: boolean = false
  private readonly queue: Batch[] = []
  private readonly spare: Batch[] = []
  private readonly changed: Condition = new Condition()
  private queuedBytes: number = 0
  private queuedRows: number = 0
  private failure?: unknown

  /** The columns have these DuckDB types and are named `c0`, `c1` and so on. The queue holds about `maxRows`. */
  constructor(types: string[], private readonly maxRows: number) {
    this.shapes = types.map(shapeOf)
  }

  get isFull(): boolean {
    return this.queuedBytes >= QUEUED_BYTES || this.queuedRows >= this.maxRows
  }

  newBatch(): Batch {
    return this.spare.pop() ?? { vectors: this.shapes.map(shape => new Vector(shape)), rows: 0, bytes: 0 }
  }

  push(batch: Batch): void {
    if (this.failure) throw this.failure
    this.queue.push(batch)
    this.queuedBytes += batch.bytes
    this.queuedRows += batch.rows
    this.changed.notify()
  }

  /** Resolves when the queue can take more. */
  async room(): Promise<void> {
    await this.changed.until(() => !this.isFull || this.failure !== undefined)
    if (this.failure) throw this.failure
  }

  /** Says that no more rows will come. */
  end(): void {
    this.hasEnded = true
    this.changed.notify()
  }

  /** Fails both sides. */
  fail(error: unknown): void {
    this.failure ??= error
    this.changed.notify()
  }

  /** Waits until it is known whether there are rows left to read. */
  async hasRows(): Promise<boolean> {
    await this.changed.until(() => this.isFull || this.hasEnded || this.failure !== undefined)
    if (this.failure) throw this.failure
    return this.queue.length > 0
  }

  /** Runs a query that reads `from`. That gives rows until the feed ends, or until `enough` says so of the bytes given. */
  async read<T>(engine: Engine, query: (from: string) => Promise<T>, enough: (bytes: number) => boolean = () => false): Promise<T> {
    if (!registered.has(engine)) registered.set(engine, engine.use(async connection => connection.registerTableFunction(tableFunction())))
    const id = ++lastScan
    let bytes = 0
    let done = false
    let idle = 0
    const fill = (chunk: DuckDBDataChunk): void => {
      if (this.failure) throw this.failure
      done ||= this.hasEnded && this.queue.length === 0 || bytes > 0 && enough(bytes)
      if (done) return void (chunk.rowCount = 0)
      const batch = this.queue.shift()
      idle = batch ? 0 : idle + 1
      bytes += batch?.bytes ?? 0
      this.moveTo(chunk, batch, Math.min(Math.ceil(idle / 2) * 2, LONGEST_SLEEP_MS))
    }
    scans.set(id, { feed: this, fill })
    try {
      await registered.get(engine)
      // the callback runs on this thread and must not block it, so a row of nulls tells DuckDB's thread to wait instead
      return await query(`FROM feed(${id}) WHERE CASE WHEN sleep = 0 THEN true ELSE sleep_ms(sleep) IS NOT NULL END`)
    } catch (error) {
      this.fail(error)
      throw this.failure
    } finally {
      scans.delete(id)
    }
  }

  private moveTo(chunk: DuckDBDataChunk, taken: Batch | undefined, sleepMs: number): void {
    const batch = taken ?? this.newBatch()
    if (!taken) for (const vector of batch.vectors) vector.addNull()
    const rows = chunk.rowCount = taken?.rows ?? 1
    const sleeps = taken ? NO_SLEEP : Int32Array.of(sleepMs).buffer
    duckdb.copy_data_to_vector(duckdb.data_chunk_get_vector(chunk.chunk, 0), 0, sleeps, 0, rows * 4)
    batch.vectors.forEach((vector, index) => vector.moveTo(duckdb.data_chunk_get_vector(chunk.chunk, index + 1)))
    this.queuedBytes -= batch.bytes
    this.queuedRows -= batch.rows
    // the buffers of an outsize row are not worth keeping
    if (batch.bytes < QUEUED_BYTES) this.spare.push(batch)
    batch.rows = batch.bytes = 0
    this.changed.notify()
  }
}

const NO_SLEEP = new ArrayBuffer(BATCH_ROWS * 4)
