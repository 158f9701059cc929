import { setImmediate } from 'node:timers/promises'

import { scanBlock } from './scan-block.js'
import type { ScanResult, ScanTask } from './task.js'

export { scanBlock }

/** Scans a block on a worker thread. A call without a task shows that the worker has started. */
export default async function scanInWorker(task: ScanTask | undefined): Promise<ScanResult | undefined> {
  // the pool goes from task to task without a turn of the event loop, in which Node frees what zstd has returned
  await setImmediate()
  return task && scanBlock(task)
}
