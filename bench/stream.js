import { Flowcore, bucketOf, HOUR } from '../test/support/flowcore.js'
import { s3 } from '../test/support/places.js'
import { sleep, tempFolder } from '../test/support/cli.js'
import { measure, ours, prove, report, residentMb, script, wanted } from './measure.js'
import { eventAt, PAYLOADS, START } from './payloads.js'
import { reportShape } from './shapes.js'

/** A stand-in whose pages are made beforehand, so that it takes little of the cores it shares. Only the buckets' names differ. */
async function standIn(buckets, eventsPerBucket, latencyMs) {
  const flowcore = await Flowcore.start()
  const first = bucketOf(START)
  const pages = []
  for (let from = 0; from < eventsPerBucket; from += 1000) {
    const events = Array.from({ length: Math.min(1000, eventsPerBucket - from) }, (_, index) =>
      eventAt(from + index, PAYLOADS.order, { stepMs: HOUR / eventsPerBucket }),
    )
    const body = Buffer.from(
      `{"events":[${events}]${from + 1000 < eventsPerBucket ? `,"nextCursor":"${pages.length + 1}"` : ''}}`,
    )
    const places = []
    for (let at = body.indexOf(first); at >= 0; at = body.indexOf(first, at + 1)) places.push(at)
    pages.push({ body, places })
  }
  for (let hour = 0; hour < buckets; hour++)
    flowcore.type('order.0/order.placed.0').buckets.set(bucketOf(START + hour * HOUR), [])
  flowcore.latencyMs = latencyMs
  flowcore.page = query => {
    const { body, places } = pages[Number(query.get('cursor'))]
    const [copy, bucket] = [Buffer.from(body), Buffer.from(query.get('timeBucket'))]
    for (const at of places) copy.set(bucket, at)
    return copy
  }
  return flowcore
}

const oneOff = (flowcore, ...flags) => ours([flowcore.url(), '--no-live', ...flags], flowcore)

export async function eventStream() {
  if (wanted('stream: 160,000 events')) {
    const flowcore = await standIn(80, 2000, 250)
    report(
      'stream: 160,000 events at 250 ms a page',
      await measure({ ours: oneOff(flowcore), 'the SDK, writing nothing': script('sdk.js', [], flowcore) }, 1),
    )
  }
  await reportShape('stream shape: a year of hourly buckets of 3 events, no latency', async (share, time) => {
    const flowcore = await standIn(8760 * share, 3, 0)
    await time({
      call: 'exportEvents',
      stream: flowcore.url(),
      options: { live: false },
      peer: ['sdk.js'],
      env: flowcore.env,
    })
  })
}

export async function eventDatasets() {
  if (wanted('dataset: 1M events')) {
    const [flowcore, place] = [await standIn(25, 40_000, 0), await s3()]
    let run = 0
    const toS3 = out =>
      ours([flowcore.url(), '--no-live', '--resume', '-o', `${place.url}/${run++}`], {
        env: { ...flowcore.env, ...place.env },
      })(out)
    toS3.prove = () => prove(`${place.url}/0`, flowcore.url(), { env: { ...flowcore.env, ...place.env } })
    const results = await measure({ disk: oneOff(flowcore, '--resume'), s3: toS3, once: oneOff(flowcore) })
    report('dataset: 1M events to disk, no latency', { ours: results.disk, 'one-off export': results.once })
    report('dataset: 1M events to S3, no latency', { ours: results.s3, 'one-off export to disk': results.once })
  }
  if (wanted('dataset: 10M events')) {
    const flowcore = await standIn(1000, 10_000, 0)
    for (const threshold of ['600KB', '128MB']) {
      const samples = []
      const launch = out => {
        const running = oneOff(flowcore, '--resume', '--file-size-threshold', threshold, '--json')(out)
        const timer = setInterval(
          () => running.child.exitCode === null && samples.push(residentMb(running.child.pid)),
          500,
        )
        running.child.on('exit', () => clearInterval(timer))
        return running
      }
      launch.prove = out => prove(out, flowcore.url(), flowcore)
      const results = await measure({ ours: launch }, 1)
      const quarters = [0, 1, 2, 3].map(index =>
        Math.max(...samples.slice((index * samples.length) / 4, ((index + 1) * samples.length) / 4)).toFixed(0),
      )
      report(
        `dataset: 10M events in ${JSON.parse(results.ours.stdout).files.length} files`,
        results,
        `MB by quarter ${quarters.join(', ')}`,
      )
    }
  }
  if (wanted('dataset: idle')) {
    const rates = [1, 10, 100].map(async flows => {
      const flowcore = await Flowcore.start()
      for (let n = 0; n < 100; n++)
        for (const hours of [0, 1, 2, 50, 51, 52])
          flowcore.add(`flow${n % flows}/type${n}`, { n }, Date.now() - hours * HOUR)
      const running = ours([flowcore.url()], flowcore)(tempFolder())
      await running.logged(/Caught up/)
      flowcore.requests = []
      await sleep(600_000)
      await running.stop()
      return `${(flowcore.requests.length / 600).toFixed(2)} in ${flows} flow types`
    })
    console.log(
      `dataset: idle, 100 event types, requests a second over 10 minutes: ${(await Promise.all(rates)).join(', ')}`,
    )
  }
}
