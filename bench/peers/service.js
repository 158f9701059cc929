// Passes a file's events to the library, over and over, up to a count.
import { readFileSync } from 'node:fs'

import { ExportParquetService } from '../../dist/index.js'

const [input, count, out] = process.argv.slice(2)
const events = readFileSync(input, 'utf8')
  .trim()
  .split('\n')
  .map(line => JSON.parse(line))
const service = new ExportParquetService(console, 'events', out)
await service.start()
for (let index = 0; index < Number(count); index++) await service.process(events[index % events.length])
await service.done()
