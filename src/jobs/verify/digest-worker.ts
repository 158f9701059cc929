import { type DigestedLines, digestLines, type LinesTask } from './digest-lines.js'

/** Digests lines on a worker thread. A call without a task shows that the worker has started. */
export default function digestInWorker(task: LinesTask | undefined): DigestedLines | undefined {
  return task && digestLines(task)
}
