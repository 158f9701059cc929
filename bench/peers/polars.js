// Polars for Node, which guesses its types from the first rows.
import { createRequire } from 'node:module'

const [installed, input, out] = process.argv.slice(2)
const polars = createRequire(`${installed}/`)('nodejs-polars')
await polars.scanJson(input).sinkParquet(`${out}/out.parquet`, { compression: 'zstd', compressionLevel: 1 }).collect()
