// However its shards are cut, ordered, repeated and killed, a run gives the table of one machine.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import fc from 'fast-check'

import { backfill, cellsOf, inputFolder, oneOffCells } from '../support/backfill.js'
import { KILLABLE, seeded, start } from '../support/cli.js'
import { cases, KILLS, runsOf, seedOf } from '../support/effort.js'
import { eventJson, HOUR } from '../support/flowcore.js'
import { payloads } from '../support/generated.js'
import { LAKES } from '../support/lakes.js'
import { PLACES } from '../support/places.js'
import { proves } from '../support/proof.js'

const spelled = fc.constantFrom(
  ...['1', '1.50', '2e3', '-0', '9007199254740993', '1'.repeat(30), '1750000000', 'true', 'null', '"x"', '{}', '[]'],
  ...[
    '"01/02/2025"',
    '"13/02/2025"',
    '"02/13/2025"',
    '"2025-06-01"',
    '"2025-06-01T10:00:00+02:00"',
    '"2025-06-01 10:00Z"',
  ],
  ...['{"a":1}', '{"a":null,"b":"x"}', '{"a":1.5}', '[1]', '[{"a":"2025-06-01"}]', '["x",null]'],
)
const record = fc.dictionary(fc.constantFrom('a', 'A', 'b', 'createdAt'), spelled, { maxKeys: 3 })
const textOf = fields => `{${Object.entries(fields).map(([key, value]) => `"${key}":${value}`)}}`
const file = fc.oneof(
  payloads.map(list => list.map(each => JSON.stringify(each))),
  fc.array(fc.oneof({ weight: 20, arbitrary: record.map(textOf) }, fc.constant('7')), { minLength: 1, maxLength: 4 }),
  record.map(fields => [textOf(fields), textOf(fields)]),
)
const run = fc.record({
  files: fc.array(fc.tuple(file, fc.boolean()), { minLength: 1, maxLength: 5 }),
  hasSample: fc.boolean(),
  envelopes: fc.constantFrom('none', 'all', 'some'),
  options: fc.record(
    { nested: fc.constant('struct'), payload: fc.constant(true), compression: fc.constant('snappy') },
    { requiredKeys: [] },
  ),
  order: fc.integer({ min: 1, max: 4 }).chain(count => {
    const shards = [...Array(count).keys()]
    return fc.shuffledSubarray([...shards, 0], { minLength: count + 1 })
  }),
})

test('the table has the rows, types and _exact entries of a one-off export', async () => {
  const holds = async ({ files, envelopes, options, order, hasSample }) => {
    const lists = files.map(([records, isWrapped]) =>
      envelopes === 'all' || (envelopes === 'some' && isWrapped)
        ? records.map(each => eventJson('f/e', each))
        : records,
    )
    const shards = order.length - 1
    // empty files leave the shards without a sample, so that each chooses columns of its own
    const { source, folder, shard } = backfill([...Array(hasSample ? 0 : 16).fill([]), ...lists], shards, options)
    for (const index of order) await shard(index)
    assert.deepEqual(await cellsOf(folder), await oneOffCells(source, options))
    await proves(folder, { source })
    await proves(folder, { source, shard: `${order[0]}/${shards}` })
  }
  await fc.assert(fc.asyncProperty(run, holds), cases(30, 25, 300))
})

test('keys past the limit on columns go to _extra as in a one-off export', async () => {
  const keyed = (from, count, value) =>
    Object.fromEntries(Array.from({ length: count }, (_, n) => [`k${from + n}`, value]))
  const lists = [[keyed(0, 600, 1)], [keyed(2000, 1000, 2), { k1: 'text' }], [keyed(300, 600, 3)]]
  for (const start of [[], Array(16).fill([])]) {
    const { source, folder, all } = backfill([...start, ...lists], 3)
    await all()
    assert.deepEqual(await cellsOf(folder), await oneOffCells(source))
  }
})

for (const [name, place] of Object.entries(PLACES))
  for (const format of ['parquet', 'delta', 'iceberg'])
    test(`on ${name} as ${format}, shards that are killed, retried and run twice at once commit each row once`, async () => {
      const random = seeded(seedOf(30) + format.length + name.length)
      const below = limit => Math.floor(random() * limit)
      for (let round = 0; round < runsOf(1, Math.ceil(KILLS / 32)); round++) {
        let n = 0
        const payloadFor = file => ({ n: n++, value: file % 3 === 2 ? n + 0.5 : n, [`own${file % 2}`]: 'x' })
        const source = inputFolder(
          Array.from({ length: 3 + below(4) }, (_, file) =>
            Array.from({ length: 1 + below(5) }, () =>
              eventJson('f/e', payloadFor(file), { at: 1.75e12 + below(48) * HOUR }),
            ),
          ),
        )
        const [{ url, env, local, files }, shards] = [await place(), 2 + below(2)]
        const flags = ['-o', url, '--run-id', 'r', '--format', format, ...(below(2) ? ['--partition-by', 'day'] : [])]
        const attempt = (index, KILL_AT) =>
          start([source, '--shard', `${index}/${shards}`, ...flags], { env: { ...env, KILL_AT }, program: KILLABLE })
            .ended
        // as an engine does, it runs each shard until one attempt has succeeded
        const finish = async index => {
          for (let killAt = below(3); ; killAt += 1 + below(KILLS >= 24 ? 2 : 8)) {
            const ended = await Promise.all([attempt(index, killAt), ...(below(4) ? [] : [attempt(index, below(40))])])
            for (const { code, stderr } of ended) assert.ok(code === null || code === 0, stderr)
            if (ended.some(({ code }) => code === 0)) return
          }
        }
        const order = [...Array(shards).keys()].sort(() => random() - 0.5)
        await finish(order.pop())
        assert.ok(!(await files()).some(path => path.endsWith('.parquet')))
        await Promise.all(order.map(finish))
        Object.assign(process.env, env)
        await proves(`${url}/events`, { source })
        // an Iceberg table names its files by their URLs
        const folder = `${format === 'iceberg' ? url : await local()}/events`
        const rows = format === 'parquet' ? (await cellsOf(folder)).rows : await (await LAKES[format]()).rows(folder)
        assert.deepEqual(
          rows.map(row => Number(row.n)).sort((a, b) => a - b),
          [...Array(n).keys()],
        )
        assert.match((await attempt(0)).stdout, /has finished/)
        assert.deepEqual(
          (await files()).filter(path => /_runs\/[^/]+\//.test(path)),
          [],
        )
      }
    })
