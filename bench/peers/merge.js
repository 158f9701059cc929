// DuckDB's COPY over many files, in order of time.
import { DuckDBInstance } from '@duckdb/node-api'

const [glob, out] = process.argv.slice(2)
const connection = await (await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' })).connect()
await connection.run(
  `COPY (FROM '${glob}' ORDER BY _event_time) TO '${out}/out.parquet' (FORMAT parquet, COMPRESSION zstd)`,
)
