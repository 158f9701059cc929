// DuckDB's own JSON reader. The mode is `sample`, `all`, `columns` (a column for each payload key) or a key to partition by.
import { DuckDBInstance } from '@duckdb/node-api'

const [input, mode, out] = process.argv.slice(2)
const connection = await (await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' })).connect()
const select =
  {
    sample: `FROM read_json('${input}')`,
    columns: `SELECT * EXCLUDE (payload), payload.* FROM read_json('${input}', sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0)`,
  }[mode] ?? `FROM read_json('${input}', sample_size = -1)`
const partition = ['sample', 'all', 'columns'].includes(mode) ? '' : `, PARTITION_BY (${mode})`
await connection.run(`COPY (${select}) TO '${out}/out.parquet' (FORMAT parquet, COMPRESSION zstd${partition})`)
