import type { DuckDBConnection, DuckDBValue } from '@duckdb/node-api'
import duckdb from '@duckdb/node-bindings'
import pLimit, { type LimitFunction } from 'p-limit'

import { explain, ExportError, messageOf, shortened } from '../common/errors.js'
import type { TempFolder } from '../common/temp-folder.js'
import { releaseDatabase, takeDatabase } from './databases.js'
import { FAILURE_MARK, helperName, literal } from './sql.js'

/**
 * DuckDB writes an ordered file in parallel only if a quarter of its memory limit covers 4 MB for each column and thread.
 * So the limit is raised by this much for each column. Far less is used, because our row groups are small.
 */
const MEGABYTES_PER_COLUMN = 17
const COPIES_OF_A_ROW = 8
/** No value in PostgreSQL is larger. */
const LARGEST_ROW_BYTES = 2 ** 30

export interface EngineProfile {
  /** Whether files must keep the order of their rows, which takes more memory. */
  ordered: boolean
  threads: number
  /** The usual memory limit. Joins and tables spill to disk past it. */
  megabytes: number
}

/** A failure in DuckDB's own words, which may quote a value. */
export class QueryError extends ExportError {}

/** DuckDB refused the statement itself, not the data that it read. The cause can be a user's SQL. */
export class SqlError extends QueryError {
  constructor(
    message: string,
    readonly code: 'unknown-column' | 'invalid',
  ) {
    super(message)
  }
}

let functionCount = 0

class OutOfMemoryError extends ExportError {}

/** Gives a DuckDB error its class. DuckDB reports only text, and no other code reads that text. */
function classify(error: unknown): ExportError {
  const [line] = messageOf(error).split('\n')
  if (/^(Parser|Binder|Catalog) Error/.test(line)) {
    const lacksColumn = /Referenced (column|table) .* not found|Could not find key/.test(line)
    return new SqlError(shortened(line, 500), lacksColumn ? 'unknown-column' : 'invalid')
  }
  const [, ours] = line.split(FAILURE_MARK)
  if (ours) return new ExportError(ours)
  if (line.includes('Out of Memory'))
    return new OutOfMemoryError(explain(line, 'DuckDB failed').message, { cause: error })
  const [, file, cause] = /^IO Error: Could not write file (".*"): (.*)/.exec(line) ?? []
  if (file) return explain(new Error(cause), `Cannot write ${file}`)
  return new QueryError(explain(line, 'DuckDB failed').message, { cause: error })
}

/**
 * An in-memory DuckDB. It spills to the run's temporary folder and downloads nothing.
 * Statements go straight to the bindings, since loading the API on top of them takes longer than a small export.
 */
export class Engine {
  private readonly running: Map<duckdb.Connection, Promise<unknown>> = new Map()
  private readonly needs: Set<{ megabytes: number }> = new Set()
  private readonly limitChanges: LimitFunction = pLimit(1)
  private lastLimitSql?: string
  private largestRowBytes: number = 0
  private stopped?: unknown
  private isClosed: boolean = false
  private hasFunctions: boolean = false

  private constructor(
    readonly database: duckdb.Database,
    private threads: number,
    private readonly megabytes: number,
    private readonly limit: LimitFunction,
  ) {}

  /** `limit` bounds how many queries run at once. */
  static async open(
    temp: TempFolder,
    { ordered, threads, megabytes }: EngineProfile,
    limit: LimitFunction,
  ): Promise<Engine> {
    const engine = new Engine(await takeDatabase(threads), threads, megabytes, limit)
    engine.lastLimitSql = engine.limitSql()
    await engine.run(`SET GLOBAL threads = ${threads}; SET GLOBAL preserve_insertion_order = ${ordered};
      SET GLOBAL temp_directory = ${literal(temp.path())}; SET GLOBAL TimeZone = 'UTC';
      SET GLOBAL Calendar = 'gregorian'; ${engine.lastLimitSql}`)
    return engine
  }

  /** Runs SQL on a connection of its own, and returns the number of rows written. */
  async run(sql: string): Promise<number> {
    return this.connected(async connection => duckdb.rows_changed(await duckdb.query(connection, sql)))
  }

  /** Like `run`, but tries again with more memory if it runs out. The statement must be safe to repeat. */
  async runOnFiles(sql: string): Promise<number> {
    return this.retryWithMemory(() => this.run(sql))
  }

  /** Runs a task with the memory limit raised for a write of many columns or very large rows. */
  async withMemory<T>(columns: number, rowBytes: number, task: () => Promise<T>): Promise<T> {
    const need = { megabytes: this.threads * (columns * MEGABYTES_PER_COLUMN + (rowBytes * COPIES_OF_A_ROW) / 1e6) }
    this.needs.add(need)
    return task().finally(() => this.needs.delete(need))
  }

  /** Raises the memory limit for the rest of the run, for a row that turns up in the middle of a query. */
  async growFor(rowBytes: number): Promise<void> {
    this.largestRowBytes = Math.max(this.largestRowBytes, rowBytes)
    await this.updateLimit()
  }

  /** Gives it at least this many threads for the rest of the run. */
  async raiseThreads(count: number): Promise<void> {
    if (count > this.threads) await this.run(`SET GLOBAL threads = ${(this.threads = count)}`)
  }

  /** Some columns of a query's result. */
  async columns(sql: string, ...indexes: number[]): Promise<DuckDBValue[][]> {
    const chunks = await this.connected(async connection => {
      // the API loads while the query runs
      const [result, { DuckDBMaterializedResult }] = await Promise.all([
        duckdb.query(connection, sql),
        import('@duckdb/node-api'),
      ])
      return new DuckDBMaterializedResult(result).fetchAllChunks()
    })
    return indexes.map(index => chunks.flatMap(chunk => chunk.getColumnValues(index)))
  }

  /** The same for a query whose columns are all INTEGER and never NULL. It is far quicker, and needs no API. */
  async integers(sql: string): Promise<Int32Array[]> {
    return this.connected(async connection => {
      const result = await duckdb.query(connection, sql)
      const chunks = Array.from({ length: duckdb.result_chunk_count(result) }, (_, index) =>
        duckdb.result_get_chunk(result, index),
      )
      return Array.from({ length: duckdb.column_count(result) }, (_, column) => {
        const parts = chunks.map(chunk =>
          duckdb.vector_get_data(duckdb.data_chunk_get_vector(chunk, column), duckdb.data_chunk_get_size(chunk) * 4),
        )
        return new Int32Array(new Uint8Array(Buffer.concat(parts)).buffer)
      })
    })
  }

  /** The values of some expressions as text, for the first row of `SELECT list rest`. */
  async firstRow(list: string[], rest: string): Promise<(string | undefined)[]> {
    const sql = `SELECT ${list.map(each => `(${each})::VARCHAR`).join(', ')} ${rest} LIMIT 1`
    return (await this.retryWithMemory(() => this.columns(sql, ...list.keys()))).map(
      ([value]) => (value as string | null) ?? undefined,
    )
  }

  /** Lends a connection with the whole API for one task. */
  async use<T>(task: (connection: DuckDBConnection) => Promise<T>): Promise<T> {
    const { DuckDBConnection } = await import('@duckdb/node-api')
    return this.connected(connection => task(new DuckDBConnection(connection)))
  }

  /** Makes a function of a number and a text one of SQL, and returns its name. NULL gives NULL. */
  async define(body: (number: number, text: string) => string): Promise<string> {
    const { DuckDBScalarFunction, INTEGER, VARCHAR } = await import('@duckdb/node-api')
    const name = helperName(`function${++functionCount}`)
    const defined = DuckDBScalarFunction.create({
      ...{ name, parameterTypes: [INTEGER, VARCHAR], returnType: VARCHAR },
      mainFunction(_, input, output) {
        const [numbers, texts] = input.getColumns() as [number[], (string | null)[]]
        for (const [row, text] of texts.entries()) output.setItem(row, text === null ? null : body(numbers[row], text))
        output.flush()
      },
    })
    this.hasFunctions = true
    await this.use(async connection => connection.registerScalarFunction(defined))
    return name
  }

  /** Fails the running queries and all later ones with a reason. */
  interrupt(reason: unknown): void {
    this.stopped ??= reason
    for (const connection of this.running.keys()) duckdb.interrupt(connection)
  }

  async close(): Promise<void> {
    // the database may be another run's by now
    if (this.isClosed) return
    this.isClosed = true
    this.interrupt(new ExportError('The export has ended.'))
    await Promise.allSettled(this.running.values())
    // a function of `define` cannot be dropped, and may hold a secret
    if (this.hasFunctions) duckdb.close_sync(this.database)
    else await releaseDatabase(this.database)
  }

  /** Lends a connection of the bindings for one task. */
  async connected<T>(task: (connection: duckdb.Connection) => Promise<T>): Promise<T> {
    return this.limit(() => this.updateLimit().then(() => this.connect(task)))
  }

  /** Runs a task, and runs it again with a higher memory limit if it runs out of memory. */
  private async retryWithMemory<T>(task: () => Promise<T>): Promise<T> {
    return task().catch((error: Error) => {
      if (!(error instanceof OutOfMemoryError)) throw error
      return this.withMemory(0, LARGEST_ROW_BYTES, task)
    })
  }

  private async connect<T>(task: (connection: duckdb.Connection) => Promise<T>): Promise<T> {
    if (this.stopped) throw this.stopped
    const connection = await duckdb.connect(this.database)
    const result = this.stopped ? Promise.reject(this.stopped) : task(connection)
    this.running.set(connection, result)
    try {
      return await result
    } catch (error) {
      throw this.stopped ?? (error instanceof ExportError ? error : classify(error))
    } finally {
      this.running.delete(connection)
      duckdb.disconnect_sync(connection)
    }
  }

  /**
   * Sets the memory limit that is due now, unless it has that. It skips the queue of queries, since a running one may be
   * waiting for it.
   */
  private async updateLimit(): Promise<void> {
    await this.limitChanges(async () => {
      const sql = this.limitSql()
      if (sql === this.lastLimitSql) return
      this.lastLimitSql = sql
      // DuckDB refuses to lower the limit while other queries use more, and keeping the higher one does no harm
      await this.connect(connection => duckdb.query(connection, sql)).catch(() => {})
    })
  }

  private limitSql(): string {
    const forRows = (this.threads * this.largestRowBytes * COPIES_OF_A_ROW) / 1e6
    const needed = [...this.needs].reduce((sum, { megabytes }) => sum + megabytes, forRows)
    return `SET GLOBAL memory_limit = '${Math.ceil(Math.max(this.megabytes, needed))}MB'`
  }
}
