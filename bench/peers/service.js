// Passes a number of events to the library.
import { ExportParquetService } from '../../dist/index.js'
import { distinctOrders } from './distinct.js'

const [input, count, out] = process.argv.slice(2)
const eventAt = distinctOrders(input)
const service = new ExportParquetService(console, 'events', out)
await service.start()
for (let index = 0; index < Number(count); index++) await service.process(eventAt(index))
await service.done()
