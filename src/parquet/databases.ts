// Opening a DuckDB costs more than all the queries of a small run. So one that a run has finished with is emptied, and
// waits a moment for the next run of the process.
import duckdb from '@duckdb/node-bindings'

const IDLE_MS = 5000
const SETTINGS = {
  // with background writes, a file's size on disk lags too far behind to tell when to start the next file
  async_threads: '0',
  // otherwise a filter gathers small batches into 2,048 rows, however large the rows are
  enable_caching_operators: 'false',
  // With statistics, a column that happens to hold no NULL is written as REQUIRED, and its file differs from the
  // others. The join optimizers may swap a join's sides and hold the left one in memory, and our widest rows are on
  // the left.
  disabled_optimizers: 'statistics_propagation,join_order,build_side_probe_side',
  autoinstall_known_extensions: 'false',
  autoload_known_extensions: 'false',
  enable_external_file_cache: 'false',
}
/** Drops all tables. It fails in a database that has spilled to disk, which is tied to its run's temporary folder. */
const EMPTY_SQL = `SET GLOBAL temp_directory = ''; ATTACH ':memory:' AS other; USE other; DETACH memory;
  ATTACH ':memory:' AS memory; USE memory; DETACH other`

/** The idle databases, each with the timer that closes it. */
const idle = new Map<duckdb.Database, NodeJS.Timeout>()

function leaveIdle(database: duckdb.Database): duckdb.Database {
  clearTimeout(idle.get(database))
  idle.delete(database)
  return database
}

/** An in-memory DuckDB without tables. The caller must set its threads, order, memory limit and temporary folder. */
export async function takeDatabase(threads: number): Promise<duckdb.Database> {
  const [reused] = idle.keys()
  if (reused) return leaveIdle(reused)
  const config = duckdb.create_config()
  for (const [name, value] of Object.entries({ ...SETTINGS, threads })) duckdb.set_config(config, name, String(value))
  return duckdb.open(':memory:', config)
}

/** Takes back a database that has no connection left. */
export async function releaseDatabase(database: duckdb.Database): Promise<void> {
  try {
    const connection = await duckdb.connect(database)
    await duckdb.query(connection, EMPTY_SQL).finally(() => duckdb.disconnect_sync(connection))
    idle.set(database, setTimeout(() => duckdb.close_sync(leaveIdle(database)), IDLE_MS).unref())
  } catch {
    duckdb.close_sync(database)
  }
}
