import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { EventError, ExportParquetService } from '../../dist/index.js'
import { filesIn, memoryLogger, ROOT, run, tempFile, tempFolder, until } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'
import { column, parquetFiles, plainly, quote, rowsOf } from '../support/read.js'

const event = (payload, fields) => ({ ...JSON.parse(eventJson('f/e', {})), payload, ...fields })
const upTo = count => Array.from({ length: count }, (_, n) => n)
const numbersIn = out => column(`SELECT n::INTEGER FROM ${quote(`${out}/**/*.parquet`)} ORDER BY 1`)
const refusal = pattern => error => error instanceof EventError && pattern.test(error.message)

async function serviceWith(numbers, out, options, logger = memoryLogger()) {
  const service = new ExportParquetService(logger, options?.split ? undefined : 'a', out, options)
  for (const n of numbers) await service.process(event({ n }))
  return service
}

/** Runs a program that has the library as `library` and a service without a logger as `service`. */
function program(out, code, env) {
  const script = `import * as library from ${JSON.stringify(join(ROOT, 'dist/index.js'))}
    const service = new library.ExportParquetService(undefined, 'a', ${JSON.stringify(out)})
    ${code}`
  return run([], { program: [process.execPath, tempFile(script, 'program.mjs')], env })
}

test('a one-off export that saw an error leaves an earlier file as it was', async () => {
  const out = tempFolder()
  await (await serviceWith([1, 2, 3], out)).done()
  const complete = readFileSync(join(out, 'a.parquet'))
  for (const numbers of [[], [1]]) {
    const service = await serviceWith(numbers, out, { overwrite: true })
    await service.error(new Error('connection reset'))
    await assert.rejects(service.done(), /reported an error \(connection reset\).* Nothing was published/)
    assert.equal(service.result, undefined)
  }
  const late = await serviceWith([1], out, { overwrite: true })
  await Promise.all([assert.rejects(late.done(), /reported an error \(late\)/), late.error('late')])
  assert.deepEqual(filesIn(out), ['a.parquet'])
  assert.ok(readFileSync(join(out, 'a.parquet')).equals(complete))
})

test('a dataset that saw an error keeps what came, and only a live one succeeds', async () => {
  const out = tempFolder()
  const once = await serviceWith([0], out, { resume: true })
  await once.error(new Error('cut'))
  await assert.rejects(once.done(), /events may be missing. The events that came were published/)
  const live = await serviceWith([1], out, { live: true })
  await live.error(new Error('cut'))
  await live.process(event({ n: 2 }))
  await live.done()
  assert.deepEqual(await numbersIn(out), [0, 1, 2])
})

test('abort() publishes nothing more and frees the output', async () => {
  const out = tempFolder()
  for (const options of [{}, { live: true }]) {
    const service = await serviceWith([9], out, options)
    await service.abort()
    await assert.rejects(service.process(event({ n: 9 })), /was aborted/)
    await assert.rejects(service.done(), /was aborted/)
  }
  const finishing = await serviceWith([9], out)
  await Promise.all([assert.rejects(finishing.done(), /was aborted/), finishing.abort()])
  assert.deepEqual(parquetFiles(out), [])
  const next = await serviceWith([0], out, { live: true })
  await next.done()
  await next.abort()
  await next.done()
  assert.deepEqual(await numbersIn(out), [0])

  const temp = tempFolder()
  const ended = await program(tempFolder(), 'await service.process({ n: 1 }); await service.abort()', { TMPDIR: temp })
  assert.deepEqual([ended.code, ended.stderr, readdirSync(temp)], [0, '', []])
})

const first = event({ n: 0 })
const BAD_ENVELOPES = [
  [event(undefined), /has no payload/],
  [{ n: -1 }, /has no eventId, timeBucket, payload/],
  [null, /has no eventId/],
  [event({ n: -1 }, { timeBucket: '2025-06-01' }), /timeBucket "2025-06-01"/],
  [event({ n: -1 }, { timeBucket: 20250601120000 }), /timeBucket "20250601120000" instead of a string/],
  [event({ n: -1 }, { eventId: 7 }), /no string as its eventId/],
  [event({ n: -1, text: 'é'.repeat(2 ** 25) }), /larger than the limit of 64 MiB/],
  [event({ n: -1, tags: new Set() }), /Column "tags" holds a Set/],
]
const REUSED_ID = [{ ...first, payload: { n: -1 } }, /same eventId/]
const BAD_TYPES = [
  [event({ n: -1 }, { eventType: undefined }), /no flowType and eventType/],
  [event({ n: -1 }, { eventType: 'e'.repeat(240) }), /too long to name a file/],
  [event({ n: -1 }, { flowType: 'f'.repeat(300) }), /too long to name a file/],
]

for (const [options, bad] of [
  [{ live: true }, [...BAD_ENVELOPES, REUSED_ID]],
  [{ partitionBy: 'day', fileSizeThreshold: '20KB' }, [...BAD_ENVELOPES, REUSED_ID]],
  [{ resume: true, split: true }, [...BAD_ENVELOPES, REUSED_ID, ...BAD_TYPES]],
  [{ split: true }, [...BAD_ENVELOPES, ...BAD_TYPES]],
]) {
  test(`a bad event rejects its own call and no other, with ${JSON.stringify(options)}`, async () => {
    const out = tempFolder()
    const service = await serviceWith([], out, options)
    await assert.rejects(service.process(bad[0][0]), refusal(bad[0][1]))
    await service.process(first)
    let count = 1
    const good = () => service.process(event({ n: count++ }))
    for (const [each, pattern] of bad) {
      for (let n = 0; n < 100; n++) await good()
      await assert.rejects(service.process(each), refusal(pattern))
    }
    if (options.split) await service.process(event({ n: count++ }, { eventType: 'e'.repeat(222) }))
    const overlapping = upTo(5000).map(n =>
      n % 1000 === 999 ? assert.rejects(service.process(bad.at(-1)[0]), refusal(bad.at(-1)[1])) : good(),
    )
    await Promise.all([...overlapping, service.done()])
    assert.deepEqual(await numbersIn(out), upTo(count))
    if (options.fileSizeThreshold) assert.ok(service.result.files.length > 1)
  })
}

test('an event type whose dataset refuses the run costs no event of another', async () => {
  const out = tempFolder()
  const other = event({ n: 0 }, { eventType: 'other' })
  const earlier = await serviceWith([], out, { split: true, partitionBy: 'day' })
  await earlier.process(other)
  await earlier.done()
  const service = await serviceWith([1], out, { split: true, partitionBy: 'hour' })
  await assert.rejects(service.process(other), refusal(/was started with --partition-by day/))
  await service.done()
  assert.deepEqual(await numbersIn(join(out, 'f/e')), [1])
})

test('a second run skips the events of every bucket that the dataset holds, and keeps to its shard', async () => {
  const out = tempFolder()
  const events = upTo(300).map(n => event({ n }, { eventType: `e${n % 7}`, timeBucket: `2025060${1 + (n % 5)}120000` }))
  const rowsFrom = async (count, shard) => {
    const service = await serviceWith([], out, { split: true, partitionBy: 'day', shard })
    for (const each of events.slice(0, count)) await service.process(each)
    await service.done()
    return service.result.rows
  }
  const some = await rowsFrom(200, '1/2')
  assert.ok(some > 0 && some < 200)
  assert.equal(await rowsFrom(300), 300 - some)
  assert.deepEqual(await numbersIn(out), upTo(300))
})

for (const options of [{ columnTypes: { n: 'BIGINT' } }, { onConflict: 'fail' }]) {
  test(`a value that a dataset refuses under ${JSON.stringify(options)} is kept in _exact and reported`, async () => {
    const [out, logger] = [tempFolder(), memoryLogger()]
    await (await serviceWith([0], out, { ...options, resume: true })).done()
    const service = await serviceWith([1, 1.5, 2], out, { ...options, live: true, rollInterval: 100 }, logger)
    await until(() => logger.lines.some(line => /holds "1.5" in the event/.test(line)), 'the report')
    for (const n of [3, 'four']) await service.process(event({ n }))
    await assert.rejects(service.done(), /Column "n" holds "1.5" .* in _exact/)
    assert.equal(service.result.rescued, 2)
    assert.deepEqual(await plainly(out, `n::INTEGER, _exact ->> 'n'`), [
      ...upTo(4).map(n => [n, null]),
      [null, '"four"'],
      [null, '1.5'],
    ])
  })
}

test('a value without a JSON form is an error that names its key', async () => {
  const service = await serviceWith([0], tempFolder(), { payload: true })
  const cycle = {}
  cycle.self = cycle
  for (const [value, what] of [
    [new Map([['a', 1]]), 'a Map'],
    [new Set([1]), 'a Set'],
    [Object.assign(new Error('lost'), { code: 'kept' }), 'an Error'],
    [/a/, 'a RegExp'],
    [new Date(NaN), 'an invalid Date'],
    [{ toJSON: () => null, valueOf: () => NaN }, 'an invalid date'],
    [Promise.resolve(), 'a Promise'],
    [new ArrayBuffer(1), 'an ArrayBuffer'],
    [() => {}, 'a function'],
    [Symbol('s'), 'a symbol'],
    [[1, undefined], 'undefined at "key.1"'],
    [{ deep: [{ map: new Map() }] }, 'a Map at "key.deep.0.map"'],
    [{ toJSON: () => ({ set: new Set() }) }, 'a Set at "key.set"'],
  ]) {
    for (const each of [event({ big: 1n, key: value }), { key: value }])
      await assert.rejects(service.process(each), refusal(new RegExp(`^Column "key" holds ${what}, which JSON`)))
  }
  await assert.rejects(service.process(event({}, { metadata: new Map() })), refusal(/Field "metadata" holds a Map/))
  await assert.rejects(service.process(event({ cycle })), refusal(/circular.*'self'/))
  await service.done()
  assert.deepEqual(await rowsOf(service.result.files[0].path), [{ n: '0' }])
})

test('an object with toJSON() is written as that says, whatever else it holds', async () => {
  class Entity {
    manager = { entity: this, cache: new Map(), ratio: NaN }
    toJSON = () => ({ id: 7, parent: null })
  }
  class Point {
    x = 1
  }
  const service = await serviceWith([], tempFolder(), { payload: true })
  await service.process(event({ order: new Entity(), point: new Point(), list: [new Date(0)], absent: undefined }))
  await service.done()
  assert.deepEqual(await rowsOf(service.result.files[0].path), [
    { order: '{"id":7,"parent":null}', point: '{"x":1}', list: '["1970-01-01T00:00:00.000Z"]' },
  ])
})

test('a program that ends without done() says so and fails', async () => {
  const out = tempFolder()
  for (const ending of ['', 'process.exit(0)']) {
    const { code, stderr } = await program(out, `await service.process({ n: 1 }); ${ending}`)
    assert.equal(code, 1)
    assert.match(stderr, /^Error: The program ended with events that were not published. Await done\(\)[^\n]*\n$/)
  }
  assert.equal((await program(out, 'await service.start()')).code, 0)
  assert.deepEqual(filesIn(out), [])
})

test('the logger is optional', async () => {
  const out = tempFolder()
  const { code, stdout, stderr } = await program(
    out,
    `await service.process({ n: 0 })
    await service.done()
    await library.exportEvents(${JSON.stringify(tempFile([{ n: 1 }]))}, { outputDir: ${JSON.stringify(out)} })`,
  )
  assert.deepEqual([code, stdout, stderr], [0, '', ''])
  assert.deepEqual(await numbersIn(out), [0, 1])
})

for (const [fault, preload] of [
  ['fails as it loads', `if (!threads.isMainThread) { mark(); throw new Error('no start') }`],
  ['cannot be made', `threads.Worker = class { constructor() { mark(); throw new Error('no thread') } }`],
]) {
  test(`the export goes on when a worker ${fault}`, async () => {
    const [out, marks] = [tempFolder(), tempFolder()]
    const file = tempFile(
      `const threads = require('node:worker_threads')
      const mark = () => require('node:fs').writeFileSync(${JSON.stringify(join(marks, 'failed'))}, '')
      ${preload}`,
      'preload.cjs',
    )
    // The pool runs a task on its first worker only, so the others fail with none. That takes more than two cores.
    const cores = tempFile(`require('node:os').availableParallelism = () => 4`, 'cores.cjs')
    const { code, stderr } = await program(
      out,
      `for (let n = 0; n < 1000; n++) await service.process({ n, pad: 'x'.repeat(40_000) })
      await new Promise(resolve => setTimeout(resolve, 1000))
      await service.done()`,
      { NODE_OPTIONS: `--require ${cores} --require ${file}` },
    )
    assert.deepEqual([code, stderr, readdirSync(marks)], [0, '', ['failed']])
    assert.deepEqual(await numbersIn(out), upTo(1000))
  })
}
