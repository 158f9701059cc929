// Reads every event with the official SDK, one page after the other, and writes nothing.
import * as sdk from '@flowcore/sdk'

const client = new sdk.FlowcoreClient({ apiKey: process.env.FLOWCORE_API_KEY })
client.setBaseUrl(process.env.FLOWCORE_BASE_URL)
const [core] = await client.execute(new sdk.DataCoreListCommand({ tenant: 'acme', name: 'My Shop' }))
const [flow] = await client.execute(new sdk.FlowTypeListCommand({ dataCoreId: core.id }))
const [{ id: eventTypeId }] = await client.execute(new sdk.EventTypeListCommand({ flowTypeId: flow.id }))
const { timeBuckets } = await client.execute(new sdk.TimeBucketListCommand({ tenant: 'acme', eventTypeId }))
for (const timeBucket of timeBuckets) {
  let cursor
  do
    cursor = (
      await client.execute(
        new sdk.EventListCommand({ tenant: 'acme', eventTypeId, timeBucket, cursor, pageSize: 1000 }),
      )
    ).nextCursor
  while (cursor)
}
client.close()
