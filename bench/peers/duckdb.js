// DuckDB's own JSON reader. The mode is `sample`, `all`, `columns` (a column for each payload key) or a key to partition by.
// Its S3 extension is not bundled, so files for S3 pass through the disk.
import { mkdtempSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

import { DuckDBInstance } from '@duckdb/node-api'

const [input, mode, out] = process.argv.slice(2)
const folder = out.startsWith('s3://') ? mkdtempSync(join(tmpdir(), 'peer-')) : out
const connection = await (await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' })).connect()
const select =
  {
    sample: `FROM read_json('${input}')`,
    columns: `SELECT * EXCLUDE (payload), payload.* FROM read_json('${input}', sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0)`,
  }[mode] ?? `FROM read_json('${input}', sample_size = -1)`
const target = ['sample', 'all', 'columns'].includes(mode) ? `out.parquet' (` : `out' (PARTITION_BY (${mode}), `
await connection.run(`COPY (${select}) TO '${folder}/${target}FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)`)
if (folder !== out) await (await import('./upload.js')).upload(folder, out)
