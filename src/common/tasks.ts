import { setMaxListeners } from 'node:events'
import { availableParallelism } from 'node:os'
import { setTimeout } from 'node:timers/promises'

import pLimit from 'p-limit'

import { ExportError } from './errors.js'

export const THREADS = Math.min(availableParallelism(), 8)
const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Waits for a time, or until the signal aborts. Without `ref` the wait does not keep the process alive. */
export async function pause(ms: number, signal?: AbortSignal, ref: boolean = true): Promise<void> {
  for (let left = ms; left > 0 && !signal?.aborted; left -= LONGEST_TIMER_MS) {
    await setTimeout(Math.min(left, LONGEST_TIMER_MS), undefined, { signal, ref }).catch(() => {})
  }
}

/** Maps with bounded concurrency. After a failure it starts nothing new and waits for what runs, so cleanup is safe. */
export async function mapSettled<T, R>(
  items: Iterable<T>,
  concurrency: number,
  task: (item: T) => Promise<R>,
): Promise<R[]> {
  if (Array.isArray(items) && items.length === 0) return []
  const failures: unknown[] = []
  const results = await pLimit(concurrency).map(items, async item =>
    failures.length > 0 ? undefined : task(item).catch(error => void failures.push(error)),
  )
  if (failures.length > 0) throw failures[0]
  return results as R[]
}

/** Splits a list into lists of at most `size` items. */
export function batches<T>(items: T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, index) =>
    items.slice(index * size, (index + 1) * size),
  )
}

/** Groups items by a key, in order of first appearance. */
export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>()
  for (const item of items) {
    const key = keyOf(item)
    const group = groups.get(key)
    if (group) group.push(item)
    else groups.set(key, [item])
  }
  return groups
}

/** Lets producers and consumers wait for each other's progress. */
export class Condition {
  private waiting: (() => void)[] = []

  async until(met: () => boolean): Promise<void> {
    while (!met()) await new Promise<void>(resolve => this.waiting.push(resolve))
  }

  notify(): void {
    for (const wake of this.waiting.splice(0)) wake()
  }
}

/** Runs a task with a signal that aborts `graceMs` after `stop` does, and when the task has ended. */
export async function withGracePeriod<T>(
  stop: AbortSignal | undefined,
  graceMs: () => number,
  task: (abandon: AbortSignal) => Promise<T>,
): Promise<T> {
  const abandon = new AbortController()
  const onStop = (): void => void pause(graceMs(), abandon.signal, false).then(() => abandon.abort(stop!.reason))
  setMaxListeners(0, abandon.signal)
  stop?.addEventListener('abort', onStop)
  try {
    return await task(abandon.signal)
  } finally {
    stop?.removeEventListener('abort', onStop)
    abandon.abort(new ExportError('The run has ended.'))
  }
}
