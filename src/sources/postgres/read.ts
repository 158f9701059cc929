import type { ByteSink } from '../../common/byte-sink.js'
import { MIB } from '../../common/units.js'
import { type Batch, BATCH_ROWS, Feed } from '../../parquet/feed.js'
import { withBadColumn } from './bad-text.js'
import { streamCopy, type RowConsumer } from './copy.js'
import { type Decoder, decodeRow, UnfitValue } from './decoder.js'
import { rowsOf, type TableInfo } from './describe.js'
import type { Session } from './session.js'
import { labelOf } from './tables.js'
import type { ColumnPlan } from './types.js'

const BATCH_BYTES = 2 * MIB
/** By the columns that are read. A mirror reads a table in many short ranges, and growing new batches for each is slow. */
const spareBatches = new WeakMap<object, Batch[]>()

export interface TableRead {
  table: TableInfo
  columns: Pick<ColumnPlan, 'select' | 'decoder' | 'fedType'>[]
  /** Types of further columns, which `onBatch` fills. */
  addedTypes?: string[]
  where?: string
  /** Each is a condition, or a part of the table with its own. */
  chunks: (string | TableInfo | undefined)[]
  /** The rows that each connection may hold. */
  fetchSize: number
  /** The most bytes in a batch. */
  batchBytes?: number
  onBatch?(batch: Batch): void
}

/** Decodes one chunk's rows into batches. */
class Batcher implements RowConsumer {
  private batch: Batch
  private readonly decoders: Decoder[]
  private readonly maxRows: number
  private readonly maxBytes: number

  constructor(
    private readonly read: TableRead,
    private readonly feed: Feed,
  ) {
    this.batch = feed.newBatch()
    this.decoders = read.columns.map(({ decoder }) => decoder)
    this.maxRows = Math.min(read.fetchSize, BATCH_ROWS)
    this.maxBytes = Math.min(read.batchBytes ?? BATCH_BYTES, BATCH_BYTES)
  }

  row(source: ByteSink, start: number, end: number): void {
    const { batch } = this
    decodeRow(this.decoders, batch.vectors, source, start)
    batch.bytes += end - start
    if (++batch.rows < this.maxRows && batch.bytes < this.maxBytes) return
    this.flush()
    this.batch = this.feed.newBatch()
  }

  pending(): Promise<void> | undefined {
    return this.feed.isFull ? this.feed.room() : undefined
  }

  flush(): void {
    if (this.batch.rows === 0) return
    this.read.onBatch?.(this.batch)
    this.feed.push(this.batch)
  }
}

/**
 * Starts reading a table's chunks into a feed, whose reader is told of any failure.
 * `done` resolves when the session is free again.
 */
export function readTable(session: Session, read: TableRead): { feed: Feed; done: Promise<void> } {
  const { table, columns, addedTypes = [], where, chunks, fetchSize } = read
  const spare = addedTypes.length > 0 ? [] : (spareBatches.get(columns) ?? spareBatches.set(columns, []).get(columns)!)
  const types = [...columns.map(({ fedType }) => fedType), ...addedTypes]
  const feed = new Feed(types, fetchSize * session.options.poolSize, spare)
  const list = columns.map(({ select }) => select).join(', ')
  const done = session
    .each(chunks, async (chunk, connection) => {
      const batcher = new Batcher(read, feed)
      const rows = typeof chunk === 'object' ? rowsOf(chunk, where) : rowsOf(table, where, chunk)
      await streamCopy(connection, `SELECT ${list} ${rows}`, batcher).catch(async error => {
        const named = await withBadColumn(error, connection, columns, rows)
        throw named instanceof UnfitValue ? named.inTable(labelOf(table)) : named
      })
      batcher.flush()
      await feed.room()
    })
    .then(
      () => feed.end(),
      error => feed.fail(error),
    )
  return { feed, done }
}
