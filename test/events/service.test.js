import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'

import { ExportParquetService } from '../../dist/index.js'
import { filesIn, memoryLogger, ROOT, start, succeeds, tempFile, tempFolder, until } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'
import { column, metadataOf, quote, rowsOf } from '../support/read.js'

const event = payload => ({ ...JSON.parse(eventJson('f/e', {})), payload })

test('it gives the same columns and rows as the command, also when calls overlap', async () => {
  const out = tempFolder()
  const events = Array.from({ length: 30_000 }, (_, n) =>
    event({ n, at: '2025-06-01T12:00:00Z', tags: [n], gone: null }),
  )
  const service = new ExportParquetService(memoryLogger(), 'mine', out)
  assert.deepEqual(
    [service.getName(), service.getDescription()],
    ['export-parquet', 'Export data as parquet files using DuckDB'],
  )
  await service.start()
  await Promise.all(events.map(each => service.process(each, {}, () => {})))
  await service.done()
  await service.done()
  const { files } = await succeeds([tempFile(events), '-o', out])
  assert.equal(service.result.rows, 30_000)
  const [mine, theirs] = [join(out, 'mine.parquet'), files[0].path].map(metadataOf)
  assert.deepEqual(mine.schema, theirs.schema)
  assert.deepEqual(await rowsOf(join(out, 'mine.parquet')), await rowsOf(files[0].path))
  await assert.rejects(service.process(events[0]), /has finished/)
})

test("a bigint keeps its digits, a Map is refused, and the host's -p counts", async () => {
  const service = new ExportParquetService(memoryLogger(), 'a.parquet', tempFolder())
  await service.process(event({ n: 9007199254740993n }), { payload: true })
  await assert.rejects(service.process(event({ n: { deep: new Map() } })), /Column "n" holds a Map/)
  await service.done()
  assert.deepEqual(await rowsOf(service.result.files[0].path), [{ n: '9007199254740993' }])
})

test('a failed write rejects', async () => {
  await assert.rejects(
    new ExportParquetService(memoryLogger(), 'a', join(tempFile('x'), 'below')).start(),
    /Cannot write/,
  )
  const out = tempFolder()
  const service = new ExportParquetService(memoryLogger(), 'a', out, { columnTypes: { n: 'BIGINT' } })
  await service.process(event({ n: 1.5 }))
  await assert.rejects(service.done(), /Column "n" holds "1.5"/)
  await assert.rejects(service.process(event({ n: 1 })), /Column "n"/)
  assert.deepEqual(filesIn(out), [])
})

test('it rolls when the host passes live, and takes no event twice', async () => {
  const out = tempFolder()
  const service = new ExportParquetService(memoryLogger(), undefined, out, { rollInterval: '200ms' })
  const first = event({ n: 1 })
  await service.process(first, { live: true })
  await until(() => filesIn(out).some(name => name.endsWith('.parquet')), 'a rolled file')
  for (const each of [first, event({ n: 1.5 })]) await service.process(each, { live: true })
  await service.done()
  assert.deepEqual(await column(`SELECT n FROM ${quote(`${out}/events/*.parquet`)}`), [1, 1.5])
})

for (const ending of ['SIGTERM', 'the end of the program']) {
  test(`a live service that is never told it is done publishes at ${ending}`, async () => {
    const out = tempFolder()
    // with four cores, worker threads start after 24 MB
    const cores = tempFile(`require('node:os').availableParallelism = () => 4`, 'cores.cjs')
    const script = `import { once } from 'node:events'
      import { setTimeout as sleep } from 'node:timers/promises'
      import { ExportParquetService } from ${JSON.stringify(join(ROOT, 'dist/index.js'))}
      const service = new ExportParquetService(console, undefined, ${JSON.stringify(out)})
      const started = once(process, 'worker')
      for (const each of ${JSON.stringify([event({ n: 1 }), event({ n: 2 })])}) await service.process(each, { live: true })
      const repeated = ${JSON.stringify(event({ n: 3 }))}
      repeated.payload.pad = 'x'.repeat(50_000)
      for (let id = 0; id < 1000; id++) {
        await service.process({ ...repeated, eventId: String(id) })
        // the workers must be ready in time to get some of the blocks
        if (id === 700) await started.then(() => sleep(1500))
      }
      console.error('taken')
      ${ending === 'SIGTERM' ? 'setInterval(() => {}, 1000)' : ''}`
    const running = start([], { program: [process.execPath, '--require', cores, tempFile(script, 'program.mjs')] })
    await running.logged(/taken/)
    if (ending === 'SIGTERM') running.stop()
    await until(() => running.code !== undefined, 'the program to end', 30_000).finally(() => running.stop('SIGKILL'))
    assert.equal(running.code, 0, running.stderr)
    assert.deepEqual(await column(`SELECT n::INTEGER FROM ${quote(`${out}/events/*.parquet`)}`), [
      1,
      2,
      ...Array(1000).fill(3),
    ])
  })
}
