import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { test } from 'node:test'

import fc from 'fast-check'

import { ByteSink } from '../../dist/common/byte-sink.js'
import { numberKind, survivesDouble } from '../../dist/sources/json/scan/kinds.js'
import { LineParser } from '../../dist/sources/json/scan/line-parser.js'
import { exportEvents } from '../../dist/index.js'
import { memoryLogger, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { footerOf, secondReader, typesOf } from '../support/read.js'

const SEED = 20_250_601
const INEXACT = 32

/** The payloads in a file. A time takes the spelling of the original if it is the same instant. */
async function rebuild(path, originals) {
  const { columns } = footerOf(path)
  return (await secondReader(path)).map((row, index) => {
    const entries = (row.flowcore.nullKeys ?? []).map(key => [key, null])
    for (const { name, source = name, form } of columns.filter(each => row[each.name] !== null)) {
      const value = row[name]
      const original = originals[index][source]
      const time = (ms, zone = '') =>
        ms === Date.parse(original.length > 10 ? original + zone : original) ? original : ms
      const restore = {
        bigint: () => Number(value),
        seconds: () => Number(value) / 1e6,
        milliseconds: () => Number(value) / 1e3,
        zoned: () => time(Number(value / 1000n)),
        local: () => time(Number(value / 1000n), 'Z'),
        date: () => time(value * 24 * HOUR),
      }
      entries.push([source, restore[form] ? restore[form]() : value])
    }
    return Object.fromEntries(entries)
  })
}

test('every GitHub webhook example is rebuilt from the file', async () => {
  const hooks = createRequire(import.meta.url)('@octokit/webhooks-examples')
  const flowcore = await Flowcore.start()
  const payloads = hooks.flatMap(({ name, examples }, hour) =>
    examples.map((payload, index) => {
      flowcore.add(`github.0/${name}.0`, payload, Date.UTC(2025, 0, 1) + hour * HOUR + index)
      return payload
    }),
  )
  const {
    files: [{ path }],
  } = await succeeds([flowcore.url(), '--no-live', '-o', tempFolder()], flowcore)
  assert.ok(payloads.length > 300)
  assert.deepEqual(await rebuild(path, payloads), payloads)
})

const instant = fc
  .date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true })
  .map(date => date.toISOString())
const text = fc.string({ unit: 'binary' })
const VALUES = [
  fc.boolean(),
  fc.integer(),
  fc.maxSafeInteger(),
  fc.double({ noNaN: true, min: -1e15, max: 1e15 }),
  fc.integer({ min: 1e9, max: 2e9 }),
  text,
  instant,
  instant.map(iso => iso.slice(0, 10)),
  instant.map(iso => iso.slice(0, -1)),
  instant.map(iso => iso.replace('Z', '-03:30')),
  fc.jsonValue({ maxDepth: 3, stringUnit: 'binary' }),
]
const key = fc.oneof(
  fc.constantFrom('a', 'A', 'a_2', 'createdAt', 'flowcore', '', 'select', 'payload', 'eventId'),
  text.filter(name => name !== '__proto__'),
)
const payloads = fc
  .uniqueArray(fc.tuple(key, fc.subarray(VALUES, { minLength: 1, maxLength: 2 })), {
    selector: ([name]) => name,
    maxLength: 8,
  })
  .chain(fields =>
    fc.array(
      fc.record(Object.fromEntries(fields.map(([name, kinds]) => [name, fc.option(fc.oneof(...kinds))])), {
        requiredKeys: [],
      }),
      { minLength: 1 },
    ),
  )
  .map(list => JSON.parse(JSON.stringify(list)))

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
      assert.deepEqual(await rebuild(path, list), list)
      assert.deepEqual(await typesByKey(await write(list.toReversed())), await typesByKey(path))
    }),
    { seed: SEED, numRuns: 100 },
  )
})

test('the parser accepts exactly what JSON.parse does', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom('', ...'{}[]",:\\ \t-+.eE01tfnu\x01')), {
    maxLength: 2,
  })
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
          accepts(() => assert.ok(new LineParser(sink, true).nextLine())),
          accepts(() => JSON.parse(line)),
          line,
        )
      },
    ),
    { seed: SEED, numRuns: 30_000 },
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
  fc.assert(
    fc.property(decimal, number => {
      assert.equal(
        !(numberKind(Buffer.from(`${number},`), 0, number.length, 0) & INEXACT),
        survivesDouble(number),
        number,
      )
    }),
    { seed: SEED, numRuns: 200_000 },
  )
})
