import type { Tinypool } from 'tinypool'

import { ByteSink } from '../../common/byte-sink.js'
import { explain } from '../../common/errors.js'
import { Condition, THREADS } from '../../common/tasks.js'
import { MIB } from '../../common/units.js'
import { scanBlock } from './scan-block.js'
import type { ScanResult, ScanTask } from './task.js'

export const BLOCK_BYTES = 4 * MIB
/** Below this much input, starting threads takes longer than they save. */
const THREADS_FROM_BYTES = 3 * MIB
const QUEUED_BYTES = (2 * THREADS - 0.5) * BLOCK_BYTES

/** Runs the scans of one export: on this thread while the input is small, and on worker threads after that. */
export class Scanner {
  private pool?: Promise<Tinypool>
  private readonly spareBlocks: ArrayBuffer[] = []
  private readonly room: Condition = new Condition()
  private queuedBytes: number = 0
  private totalBytes: number = 0

  /** An empty block. A used one is quicker to fill than fresh memory. */
  newBlock(): ByteSink {
    return new ByteSink(this.spareBlocks.pop())
  }

  recycle(buffer: ArrayBuffer): void {
    const fits = buffer.byteLength >= BLOCK_BYTES && buffer.byteLength <= 4 * BLOCK_BYTES
    if (fits && this.spareBlocks.length <= THREADS) this.spareBlocks.push(buffer)
  }

  /** Resolves when the threads can take more work. */
  async ready(): Promise<void> {
    await this.room.until(() => this.queuedBytes < QUEUED_BYTES)
  }

  async scan(task: ScanTask): Promise<ScanResult> {
    this.totalBytes += task.length
    this.queuedBytes += task.length
    try {
      if (this.totalBytes < THREADS_FROM_BYTES) return scanBlock(task)
      return await (await this.threads()).run(task, { transferList: [task.buffer] }) as ScanResult
    } catch (error) {
      throw explain(error, 'Cannot stage events in the temporary folder')
    } finally {
      this.queuedBytes -= task.length
      this.room.notify()
    }
  }

  /** Starts the worker threads, if they are not running. */
  async threads(): Promise<Tinypool> {
    this.pool ??= import('tinypool').then(({ Tinypool }) => new Tinypool({
      filename: new URL('worker.js', import.meta.url).href,
      minThreads: THREADS,
      maxThreads: THREADS,
      concurrentTasksPerWorker: 2,
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 8 },
    }))
    return this.pool
  }

  /** Ends the threads and frees their memory. A later scan starts new ones. */
  async close(): Promise<void> {
    const { pool } = this
    this.pool = undefined
    this.spareBlocks.length = 0
    await (await pool)?.destroy()
  }
}
