import { Tinypool } from 'tinypool'

import { scanBlock } from './scan-block.js'
import type { ScanTask } from './task.js'

/** Scans a block on a worker thread and moves its buffer back without a copy. Without a task it only answers. */
export default function scanInWorker(task: ScanTask | undefined): unknown {
  if (!task) return undefined
  const result = scanBlock(task)
  return Tinypool.move({ [Tinypool.transferableSymbol]: [result.buffer], [Tinypool.valueSymbol]: result } as never)
}
