import { scanBlock } from './scan-block.js'
import type { ScanResult, ScanTask } from './task.js'

/** Scans a block on a worker thread. A call without a task shows that the worker has started. */
export default async function scanInWorker(task: ScanTask | undefined): Promise<ScanResult | undefined> {
  return task && scanBlock(task)
}
