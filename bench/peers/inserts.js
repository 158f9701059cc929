// Prepares and runs an INSERT for each event, as the earlier Flowcore plugin does, and prints the seconds that took.
import { readFileSync } from 'node:fs'

import { DuckDBInstance } from '@duckdb/node-api'

const events = readFileSync(process.argv[2], 'utf8')
  .trim()
  .split('\n')
  .map(line => JSON.parse(line))
const connection = await (await DuckDBInstance.create(':memory:')).connect()
await connection.run(`CREATE TABLE events (flowcore JSON, id VARCHAR, customerId BIGINT, status VARCHAR, total DOUBLE, paid BOOLEAN,
  createdAt TIMESTAMP, note VARCHAR, address JSON, tags JSON)`)
const started = performance.now()
for (const { payload, ...envelope } of events) {
  const values = [envelope, ...Object.values(payload)].map(value =>
    typeof value === 'object' ? JSON.stringify(value) : value,
  )
  const insert = await connection.prepare(`INSERT INTO events VALUES (${values.map(() => '?')})`)
  insert.bind(values)
  await insert.run()
  insert.destroySync()
}
console.log((performance.now() - started) / 1000)
