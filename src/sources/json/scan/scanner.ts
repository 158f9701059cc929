import { ByteSink } from '../../../common/byte-sink.js'
import { explain } from '../../../common/errors.js'
import { THREADS } from '../../../common/tasks.js'
import { MIB } from '../../../common/units.js'
import { WORKERS, Workers } from '../../../common/workers.js'
import { scanBlock } from './worker.js'
import type { FileRange, ScanResult, ScanTask } from './task.js'

export const BLOCK_BYTES = 4 * MIB
/**
 * Each block costs a millisecond besides its bytes, so a large input is cut into larger ones. Each thread holds several, so
 * that is only for a few threads.
 */
function blockBytesFor(inputBytes: number): number {
  const factor = inputBytes >= 2048 * MIB ? 3 : inputBytes >= 256 * MIB ? 2 : 1
  return BLOCK_BYTES * Math.min(factor, Math.max(Math.floor(6 / THREADS), 1))
}
/**
 * The input size from which workers pay. Each has to compile the scanner anew, which costs more if no core is spare.
 */
const THREADS_FROM_BYTES = (THREADS > 2 ? 24 : 256) * MIB
/** Short records take more time for their size, so workers also start for an input that seems to have this many. */
const THREADS_FROM_ROWS = 2_000_000
/**
 * When workers start for an input of unknown size. Such input keeps this thread busy with fetching, so they pay sooner.
 */
const LARGE_FROM_BYTES = 24 * MIB
/** The blocks that may wait for each worker. Beyond that this thread scans too, which also holds the reader back. */
const QUEUED_BLOCKS = 2.5

/** Runs the scans of one export, on worker threads and on this one. */
export class Scanner {
  /** The size for blocks that are scanned as they were read. */
  blockBytes: number = BLOCK_BYTES
  private readonly workers: Workers<ScanTask, ScanResult> = new Workers(new URL('worker.js', import.meta.url))
  private readonly spareBlocks: ArrayBufferLike[] = []
  private queuedBytes: number = 0
  private totalBytes: number = 0
  private inputBytes: number = NaN
  private startAtBytes: number = LARGE_FROM_BYTES

  /** Decides on threads at once, from the size of the whole input, unless that is NaN. */
  expect(inputBytes: number): void {
    this.inputBytes = inputBytes
    if (this.blockBytes !== blockBytesFor(inputBytes)) this.spareBlocks.length = 0
    this.blockBytes = blockBytesFor(inputBytes)
    if (inputBytes >= THREADS_FROM_BYTES) this.workers.start()
    else if (inputBytes >= 0) this.startAtBytes = THREADS_FROM_BYTES
  }

  /**
   * An empty block, recycled if possible, since fresh memory is slower to fill. Blocks are shared with the workers and
   * not transferred, since V8 slows down every typed array of a thread once one of its buffers has been transferred.
   */
  newBlock(): ByteSink {
    return new ByteSink(this.spareBlocks.pop() ?? new SharedArrayBuffer(this.blockBytes + 2 * MIB))
  }

  /** Keeps a block for reuse. None is dropped, since V8 does not count shared memory and would be slow to free it. */
  recycle(block: ByteSink | FileRange): void {
    if (block instanceof ByteSink && block.bytes.buffer instanceof SharedArrayBuffer)
      this.spareBlocks.push(block.bytes.buffer)
  }

  async scan(task: ScanTask): Promise<ScanResult> {
    this.totalBytes += task.length
    if (this.totalBytes >= this.startAtBytes) this.workers.start()
    const mostBytes = WORKERS * QUEUED_BLOCKS * Math.max(task.length, BLOCK_BYTES)
    const queued = this.workers.areReady && this.queuedBytes < mostBytes ? task.length : 0
    this.queuedBytes += queued
    try {
      const result = await (queued > 0
        ? this.workers.run(task)
        : scanBlock({ ...task, hasNoWorkers: !this.workers.areReady }))
      if (task.length >= BLOCK_BYTES / 2 && (result.rows * this.inputBytes) / task.length >= THREADS_FROM_ROWS)
        this.workers.start()
      return result
    } catch (error) {
      throw explain(error, 'Cannot hold events in the temporary folder')
    } finally {
      this.queuedBytes -= queued
    }
  }

  /** Ends the threads and frees their memory. A later scan starts new ones. */
  async close(): Promise<void> {
    this.inputBytes = NaN
    this.spareBlocks.length = 0
    await this.workers.close()
  }
}
