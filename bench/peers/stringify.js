// What a program would do without the library: write its events to a file, and have DuckDB read that.
import { closeSync, openSync, rmSync, writeFileSync } from 'node:fs'

import { DuckDBInstance } from '@duckdb/node-api'

import { distinctOrders } from './distinct.js'

const [input, count, out] = process.argv.slice(2)
const eventAt = distinctOrders(input)
const path = `${out}/events.jsonl`
const file = openSync(path, 'w')
for (let from = 0; from < Number(count); from += 100) {
  let text = ''
  for (let index = from; index < from + 100; index++) text += `${JSON.stringify(eventAt(index))}\n`
  writeFileSync(file, text)
}
closeSync(file)
const connection = await (await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' })).connect()
await connection.run(`COPY (FROM read_json('${path}')) TO '${out}/out.parquet' (COMPRESSION zstd, COMPRESSION_LEVEL 1)`)
rmSync(path)
