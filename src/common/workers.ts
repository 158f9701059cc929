import type { Tinypool } from 'tinypool'

import { THREADS } from './tasks.js'

export const WORKERS = THREADS - 1

async function newPool(module: URL): Promise<Tinypool> {
  const { Tinypool } = await import('tinypool')
  const pool = new Tinypool({
    filename: module.href,
    minThreads: WORKERS,
    maxThreads: WORKERS,
    concurrentTasksPerWorker: 3,
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 8 },
  })
  // The pool emits an error when an idle worker fails. No work is lost, but an unhandled error would end the process.
  return pool.on('error', () => {})
}

/** Threads that call a module's default export. Its first call has no task, and shows that it has been loaded. */
export class Workers<Task, Result> {
  private pool?: Promise<Tinypool | undefined>
  private ready?: Tinypool

  constructor(private readonly module: URL) {}

  /** Until this is true a task would only wait, so the caller does the work. It stays false if no thread can start. */
  get areReady(): boolean {
    return this.ready !== undefined
  }

  start(): void {
    if (WORKERS === 0 || this.pool) return
    const starting = (this.pool = newPool(this.module).catch(() => undefined))
    starting
      .then(async pool => {
        if (!pool) return
        await pool.run(undefined)
        if (this.pool === starting) this.ready = pool
        // a task under way keeps the process alive, and an idle worker must not
        for (const thread of pool.threads) thread.unref?.()
      })
      .catch(() => {})
  }

  run(task: Task): Promise<Result> {
    return this.ready!.run(task) as Promise<Result>
  }

  /** Ends the threads and frees their memory. They can be started again. */
  async close(): Promise<void> {
    const { pool } = this
    this.pool = this.ready = undefined
    await (await pool)?.destroy()
  }
}
