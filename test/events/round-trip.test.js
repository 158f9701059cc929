import assert from 'node:assert/strict'
import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { ByteSink } from '../../build/common/byte-sink.js'
import { doubleKind, numberKind } from '../../build/sources/json/scan/classify.js'
import { LineParser } from '../../build/sources/json/scan/line-parser.js'
import { exportEvents } from '../../dist/index.js'
import { filesIn, memoryLogger, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { cases, IS_LONG, seedOf } from '../support/effort.js'
import { dataset } from '../support/events.js'
import { eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { payloads } from '../support/generated.js'
import { linesOf, proves } from '../support/proof.js'
import { footerOf, parquetFiles, plainly, typesOf } from '../support/read.js'
import { rebuild, withRespelledTimes } from '../support/rebuild.js'

const SEED = 20_250_601
const INEXACT_OR_LONGHAND = 32 | 65_536

test('every GitHub webhook example is rebuilt from the file', async () => {
  const hooks = createRequire(import.meta.url)('@octokit/webhooks-examples')
  const flowcore = await Flowcore.start()
  const all = hooks.flatMap(({ name, examples }, hour) =>
    examples.slice(0, IS_LONG ? undefined : 1).map((payload, index) => {
      flowcore.add(`github.0/${name}.0`, payload, Date.UTC(2025, 0, 1) + hour * HOUR + index)
      return payload
    }),
  )
  const {
    files: [{ path }],
  } = await succeeds([flowcore.url(), '--no-live', '-o', tempFolder()], flowcore)
  assert.ok(all.length > (IS_LONG ? 300 : 50))
  assert.deepEqual(await rebuild(path), all.map(withRespelledTimes))
  const { files } = await succeeds([flowcore.url(), '--no-live', '-o', tempFolder(), '--nested', 'struct'], flowcore)
  Object.assign(process.env, flowcore.env)
  for (const each of [path, files[0].path]) await proves(each, { source: flowcore.url() })
})

test('generated payloads read back, and their types do not depend on their order', async () => {
  const write = async list =>
    (
      await exportEvents(
        tempFile(list.map(payload => eventJson('f/e', payload))),
        { outputDir: tempFolder() },
        memoryLogger(),
      )
    ).files[0].path
  const typesByKey = async path => {
    const types = await typesOf(path)
    return new Map(footerOf(path).columns.map(({ name, source = name }) => [source, types[name]]))
  }
  await fc.assert(
    fc.asyncProperty(payloads, async list => {
      const path = await write(list)
      assert.deepEqual(await rebuild(path), list.map(withRespelledTimes))
      assert.deepEqual(await typesByKey(await write(list.toReversed())), await typesByKey(path))
    }),
    cases(SEED, 12, 200),
  )
})

test('generated payloads read back from a dataset that gets them in several runs, under each rule', async () => {
  const settings = fc.record({
    payload: fc.boolean(),
    onConflict: fc.constantFrom('widen', 'rescue'),
    step: fc.integer({ min: 1, max: 4 }),
  })
  await fc.assert(
    fc.asyncProperty(payloads, settings, async (list, { step, ...options }) => {
      const outputDir = tempFolder()
      for (let from = 0; from < list.length; from += step) {
        const lines = list.slice(from, from + step).map(payload => eventJson('f/e', payload))
        await exportEvents(tempFile(lines), { outputDir, resume: true, ...options }, memoryLogger())
      }
      assert.equal((await plainly(outputDir, '1')).length, list.length)
      assert.deepEqual((await Promise.all(parquetFiles(outputDir).map(rebuild))).flat(), list.map(withRespelledTimes))
    }),
    cases(SEED, 10, 100),
  )
})

test('a key that has only been null is known from the files alone, and goes from them when it is erased', async () => {
  const list = [
    { id: 1, a: 1 },
    { id: 2, _exact: null, '': null, A: null, plain: null },
    { id: 3, 'ann@example.com': null },
  ]
  const { outputDir, folder, add, payloads } = dataset({ payload: true })
  await add(list)
  assert.deepEqual(await payloads(), list)

  const state = join(folder, '_export')
  for (const name of readdirSync(state).filter(name => /^\d+\.json$/.test(name))) rmSync(join(state, name))
  await add({ id: 4 })
  assert.deepEqual(
    (await linesOf(outputDir)).map(line => JSON.parse(line)),
    [...list, { id: 4 }],
  )

  await succeeds(['erase', outputDir, '--where', 'id = 3'])
  for (const name of filesIn(outputDir)) assert.ok(!readFileSync(join(outputDir, name)).includes('ann@'), name)
})

test('the parser accepts exactly what JSON.parse does', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom('', ...'{}[]",:\\ \t-+.eE01tfnu\x01')), {
    maxLength: 2,
  })
  const isOneRecord = parser => parser.nextLine() && !parser.nextLine()
  const accepts = parse => {
    try {
      parse()
      return true
    } catch {
      return false
    }
  }
  fc.assert(
    fc.property(
      fc.oneof(
        fc.json(),
        fc.json().map(json => `{"payload":${json},"b":1}`),
      ),
      damage,
      (json, edits) => {
        const line = edits.reduce(
          (all, [at, cut, put]) => all.slice(0, at % (all.length + 1)) + put + all.slice((at % (all.length + 1)) + cut),
          json,
        )
        const sink = new ByteSink()
        sink.text(`${line}\n`)
        assert.equal(
          accepts(() => assert.ok(isOneRecord(new LineParser(sink, true)))),
          accepts(() => JSON.parse(line)),
          line,
        )
      },
    ),
    { seed: seedOf(SEED), numRuns: 30_000 },
  )
})

test('the quick test for exact doubles agrees with printing them', () => {
  const decimal = fc.tuple(fc.bigInt(10n ** 14n, 10n ** 19n), fc.nat(25)).map(([digits, decimals]) =>
    decimals === 0
      ? String(digits)
      : String(digits)
          .padStart(decimals + 1, '0')
          .replace(new RegExp(`(?=.{${decimals}}$)`), '.'),
  )
  const printed = fc.tuple(fc.double({ min: 1e-4, max: 1e18, noNaN: true }), fc.constantFrom(undefined, 16, 17))
  fc.assert(
    fc.property(
      fc.oneof(
        decimal,
        printed.map(([value, digits]) => value.toPrecision(digits)),
      ),
      number => {
        assert.equal(numberKind(Buffer.from(`${number},`), 0, 0) & INEXACT_OR_LONGHAND, doubleKind(number), number)
      },
    ),
    { seed: seedOf(SEED), numRuns: 100_000 },
  )
})
