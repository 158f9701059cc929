import duckdb from '@duckdb/node-bindings'

import { messageOf } from '../common/errors.js'
import { Condition, THREADS } from '../common/tasks.js'
import { MIB } from '../common/units.js'
import type { Engine } from './engine.js'
import { HEAVY_ROW_BYTES } from './sizes.js'
import { parseDecimalType, type TypeTree, typeTree } from './types.js'
import { Vector, type VectorType } from './vector.js'

/** The most rows in one of DuckDB's data chunks. */
export const BATCH_ROWS = 2048
const QUEUED_BYTES = 16 * MIB
const LONGEST_SLEEP_MS = 50

const { Type } = duckdb
const SIMPLE: Record<string, [duckdb.Type, number] | undefined> = {
  BOOLEAN: [Type.BOOLEAN, 1],
  SMALLINT: [Type.SMALLINT, 2],
  INTEGER: [Type.INTEGER, 4],
  BIGINT: [Type.BIGINT, 8],
  FLOAT: [Type.FLOAT, 4],
  DOUBLE: [Type.DOUBLE, 8],
  DATE: [Type.DATE, 4],
  TIME: [Type.TIME, 8],
  TIMESTAMP: [Type.TIMESTAMP, 8],
  TIMESTAMPTZ: [Type.TIMESTAMP_TZ, 8],
  UUID: [Type.UUID, 16],
  VARCHAR: [Type.VARCHAR, 16],
  BLOB: [Type.BLOB, 16],
}
const NO_SLEEP = new ArrayBuffer(BATCH_ROWS * 4)

type FeedType = VectorType & { type: duckdb.LogicalType }

function feedTypeOf({ type: name, element, fields }: TypeTree): FeedType {
  if (element) {
    const child = feedTypeOf(element)
    return { layout: 'list', width: 16, children: [child], type: duckdb.create_list_type(child.type) }
  }
  if (fields) {
    const children = fields.map(feedTypeOf)
    const [types, names] = [children.map(({ type }) => type), fields.map(field => field.name)]
    return { layout: 'struct', width: 0, children, type: duckdb.create_struct_type(types, names) }
  }
  const simple = SIMPLE[name]
  if (simple) return { layout: 'flat', width: simple[1], children: [], type: duckdb.create_logical_type(simple[0]) }
  const { precision, scale } = parseDecimalType(name)!
  const width = precision <= 4 ? 2 : precision <= 9 ? 4 : precision <= 18 ? 8 : 16
  return { layout: 'flat', width, children: [], type: duckdb.create_decimal_type(precision, scale) }
}

/** Up to `BATCH_ROWS` rows, by column. */
export interface Batch {
  vectors: Vector[]
  rows: number
  bytes: number
}

/** The bytes that a query has read from a feed so far: in all, and in batches whose rows exceed `HEAVY_ROW_BYTES`. */
export interface FedBytes {
  bytes: number
  heavyBytes: number
}

interface Scan {
  feed: Feed
  /** Fills a chunk, or leaves it empty to end the scan. */
  fill(chunk: duckdb.DataChunk): void
}

const scans = new Map<number, Scan>()
const registered = new WeakMap<duckdb.Database, Promise<void>>()
let lastScan = 0

/** Registers the table function `feed(id)`, which reads the scan with that id. */
async function registerFeed(connection: duckdb.Connection): Promise<void> {
  const feed = duckdb.create_table_function()
  const { type: integer } = feedTypeOf({ type: 'INTEGER' })
  const scanOf = (data: object | undefined): Scan => scans.get((data as { id: number }).id)!
  duckdb.table_function_set_name(feed, 'feed')
  duckdb.table_function_add_parameter(feed, integer)
  duckdb.table_function_set_bind(feed, info => {
    const data = { id: duckdb.get_int32(duckdb.bind_get_parameter(info, 0)) }
    duckdb.bind_add_result_column(info, 'sleep', integer)
    scanOf(data).feed.vectorTypes.forEach(({ type }, index) => duckdb.bind_add_result_column(info, `c${index}`, type))
    duckdb.bind_set_bind_data(info, data)
  })
  // a feed that has already ended fits in the queue, so it is small, and one thread keeps its rows in order
  duckdb.table_function_set_init(feed, info =>
    duckdb.init_set_max_threads(info, scanOf(duckdb.init_get_bind_data(info)).feed.hasEnded ? 1 : THREADS),
  )
  duckdb.table_function_set_function(feed, (info, chunk) => {
    try {
      scanOf(duckdb.function_get_bind_data(info)).fill(chunk)
    } catch (error) {
      duckdb.function_set_error(info, messageOf(error))
    }
  })
  duckdb.register_table_function(connection, feed)
}

/** Rows on their way from JavaScript into DuckDB queries, through a bounded queue. */
export class Feed {
  readonly vectorTypes: FeedType[]
  hasEnded: boolean = false
  private readonly queue: Batch[] = []
  private readonly changed: Condition = new Condition()
  private queuedBytes: number = 0
  private queuedRows: number = 0
  private failure?: unknown

  /**
   * The columns have these DuckDB types and are named `c0`, `c1` and so on. The queue holds about `maxRows`. Feeds with
   * the same types may share their `spare` batches.
   */
  constructor(
    types: string[],
    private readonly maxRows: number,
    private readonly spare: Batch[] = [],
  ) {
    this.vectorTypes = types.map(typeTree).map(feedTypeOf)
  }

  get isFull(): boolean {
    return this.queuedBytes >= QUEUED_BYTES || this.queuedRows >= this.maxRows
  }

  /** The rows left to read, once that is known. */
  get remainingRows(): number | undefined {
    return this.hasEnded ? this.queuedRows : undefined
  }

  newBatch(): Batch {
    return this.spare.pop() ?? { vectors: this.vectorTypes.map(type => new Vector(type)), rows: 0, bytes: 0 }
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

  /** Fails the producer and the reading queries. */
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

  /**
   * Runs a query on the feed, giving it the FROM clause to use. The query gets rows until the feed ends or `enough` is
   * true.
   */
  async read<T>(
    engine: Engine,
    query: (from: string) => Promise<T>,
    enough: (fed: FedBytes) => boolean = () => false,
  ): Promise<T> {
    const registering = registered.get(engine.database) ?? engine.connected(registerFeed)
    registered.set(engine.database, registering)
    // a later run may get the database of one that was interrupted here
    registering.catch(() => registered.delete(engine.database))
    const id = ++lastScan
    const fed: FedBytes = { bytes: 0, heavyBytes: 0 }
    let done = false
    let idle = 0
    // a batch larger than `roomBytes` is held back until DuckDB's memory limit has been raised for it
    let askedBytes = QUEUED_BYTES
    let roomBytes = QUEUED_BYTES
    const fill = (chunk: duckdb.DataChunk): void => {
      if (this.failure) throw this.failure
      done ||= (this.hasEnded && this.queue.length === 0) || (fed.bytes > 0 && enough(fed))
      if (done) return duckdb.data_chunk_set_size(chunk, 0)
      const nextBytes = this.queue[0]?.bytes ?? 0
      if (nextBytes > askedBytes) {
        askedBytes = nextBytes
        void engine.growFor(nextBytes).then(() => (roomBytes = nextBytes))
      }
      const batch = nextBytes > roomBytes ? undefined : this.queue.shift()
      idle = batch ? 0 : idle + 1
      fed.bytes += batch?.bytes ?? 0
      if (batch && batch.bytes > batch.rows * HEAVY_ROW_BYTES) fed.heavyBytes += batch.bytes
      this.moveTo(chunk, batch, Math.min(Math.ceil(idle / 2) * 2, LONGEST_SLEEP_MS))
    }
    scans.set(id, { feed: this, fill })
    try {
      await registering
      // `fill` runs on this thread, so it cannot wait for rows. While the queue is empty it gives one row whose `sleep`
      // is above zero. This filter makes DuckDB's own thread sleep for that long, and drops the row.
      return await query(`FROM feed(${id}) WHERE CASE WHEN sleep = 0 THEN true ELSE sleep_ms(sleep) IS NOT NULL END`)
    } catch (error) {
      this.fail(error)
      throw this.failure
    } finally {
      scans.delete(id)
    }
  }

  private moveTo(chunk: duckdb.DataChunk, taken: Batch | undefined, sleepMs: number): void {
    const batch = taken ?? this.newBatch()
    if (!taken) for (const vector of batch.vectors) vector.addNull()
    const rows = taken?.rows ?? 1
    duckdb.data_chunk_set_size(chunk, rows)
    const sleeps = taken ? NO_SLEEP : Int32Array.of(sleepMs).buffer
    duckdb.copy_data_to_vector(duckdb.data_chunk_get_vector(chunk, 0), 0, sleeps, 0, rows * 4)
    batch.vectors.forEach((vector, index) => vector.moveTo(duckdb.data_chunk_get_vector(chunk, index + 1)))
    this.queuedBytes -= batch.bytes
    this.queuedRows -= batch.rows
    // batches are used again, unless a huge row has grown their buffers
    if (batch.bytes < QUEUED_BYTES) this.spare.push(batch)
    batch.rows = batch.bytes = 0
    this.changed.notify()
  }
}
