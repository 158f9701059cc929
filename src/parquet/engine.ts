import { type DuckDBConnection, DuckDBInstance, type DuckDBMaterializedResult } from '@duckdb/node-api'
import pLimit, { type LimitFunction } from 'p-limit'

import { ExportError, explain, messageOf } from '../common/errors.js'
import { THREADS } from '../common/tasks.js'
import type { TempFolder } from '../common/temp-folder.js'

/** Each query holds one of Node's four pool threads, and file operations need the last. */
const QUERIES_AT_ONCE = 3
const MEGABYTES_PER_THREAD = 200

function explainQuery(error: unknown): ExportError {
  const [line] = messageOf(error).split('\n')
  const ours = /^Invalid Input Error: (Column .*)/.exec(line)
  return ours ? new ExportError(ours[1]) : explain(new Error(line), 'Cannot write Parquet')
}

/** The in-memory DuckDB of one run. It spills to the run's temporary folder and downloads nothing. */
export class Engine {
  private readonly limit: LimitFunction = pLimit(QUERIES_AT_ONCE)
  private readonly running: Map<DuckDBConnection, Promise<unknown>> = new Map()
  private stopped?: unknown

  private constructor(readonly instance: DuckDBInstance) {}

  /** `ordered` says whether files must keep the order of their rows, which takes more memory. */
  static async open(temp: TempFolder, ordered: boolean): Promise<Engine> {
    const engine = new Engine(await DuckDBInstance.create(':memory:', {
      autoinstall_known_extensions: 'false',
      autoload_known_extensions: 'false',
      enable_external_file_cache: 'false',
      memory_limit: `${Math.max(THREADS, 2) * MEGABYTES_PER_THREAD}MB`,
      preserve_insertion_order: String(ordered),
      temp_directory: temp.path(),
      threads: String(THREADS),
    }))
    await engine.run(`SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'`)
    return engine
  }

  /** Runs SQL on a connection of its own. */
  async run(sql: string): Promise<DuckDBMaterializedResult> {
    return this.use(connection => connection.run(sql))
  }

  /** Lends a connection for one task. */
  async use<T>(task: (connection: DuckDBConnection) => Promise<T>): Promise<T> {
    return this.limit(async () => {
      if (this.stopped) throw this.stopped
      const connection = await this.instance.connect()
      const result = this.stopped ? Promise.reject(this.stopped) : task(connection)
      this.running.set(connection, result)
      try {
        return await result
      } catch (error) {
        throw this.stopped ?? (error instanceof ExportError ? error : explainQuery(error))
      } finally {
        this.running.delete(connection)
        connection.closeSync()
      }
    })
  }

  /** Fails the running queries and all later ones with a reason. */
  interrupt(reason: unknown): void {
    this.stopped ??= reason
    for (const connection of this.running.keys()) connection.interrupt()
  }

  async close(): Promise<void> {
    this.interrupt(new ExportError('The export has ended.'))
    await Promise.allSettled(this.running.values())
    this.instance.closeSync()
  }
}
