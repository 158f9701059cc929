// DuckDB's COPY of a query, to a file whose name gives its format.
import { DuckDBInstance } from '@duckdb/node-api'

const [query, name, out] = process.argv.slice(2)
const connection = await (await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' })).connect()
const options = name.endsWith('.parquet') ? '(COMPRESSION zstd, COMPRESSION_LEVEL 1)' : ''
await connection.run(`COPY (${query}) TO '${out}/${name}' ${options}`)
