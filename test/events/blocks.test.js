// The scan guesses each record's shape from the one before, and starts anew with each block. Neither may show in the result.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { ByteSink } from '../../build/common/byte-sink.js'
import { exportEvents } from '../../build/index.js'
import { Spool } from '../../build/spool/spool.js'
import {
  BIN,
  cleanEnv,
  MEASURED_NODE,
  memoryLogger,
  peakMb,
  seeded,
  start,
  tempFile,
  tempFolder,
} from '../support/cli.js'
import { runsOf, seedOf } from '../support/effort.js'
import { hasLastValues } from '../support/proof.js'
import { footerOf, rowsOf } from '../support/read.js'

Object.assign(process.env, cleanEnv())

const VALUES = [
  ['1', '-20', '0', '1638422847'],
  ['1.5', '2.50', '-0', '1e3', 'NaN', '9007199254740993'],
  ['true', 'false'],
  ['"a"', '""', String.raw`"é\n\u00e9\ud83d\udc1f"`, String.raw`"half \ud83d"`, `"${'long '.repeat(200)}"`],
  ['"2024-01-02T03:04:05Z"', '"2024-01-02T03:04:05.120Z"', '"2024-01-02T03:04:05+02:00"'],
  ['"2024-01-02"', '"25/03/2024"'],
  ['{}', '[]', '{"a": [1, {"b": null}]}', '[Infinity]', '{"a":1,"a":2}'],
]
const KEYS = ['', 'a', 'A', 'ab', String.raw`\u0061b`, 'a_long_key_of_many_bytes', 'payload', 'eventId', 'metadata']

/** Lines that mostly repeat the one before in shape, and now and then differ from it in some way. */
function linesOf(random) {
  const pick = list => list[Math.floor(random() * list.length)]
  const [oddness, eventShare] = [pick([0.01, 0.05, 0.3]), pick([0, 0.5, 1, 1])]
  const isOdd = () => random() < oddness
  const usual = KEYS.filter(() => random() < 0.6).map(key => [key, pick(VALUES)])
  const object = members =>
    `{${members.map(([key, value]) => `"${key}":${isOdd() ? ' ' : ''}${value}`).join(isOdd() ? ' , ' : ',')}}`
  const payload = () => {
    const members = usual
      .filter(() => !isOdd())
      .map(([key, own]) => [key, isOdd() ? 'null' : pick(isOdd() ? pick(VALUES) : own)])
    return object(isOdd() ? [[pick(KEYS), pick(pick(VALUES))], ...members] : members)
  }
  const steady = pick([[], [], [['source', '"web"']], [[String.raw`half\ud83d`, '1']], [['nullKeys', '["a"]']]])
  let [hour, type, isEvent] = [10, 0, random() < eventShare]
  return Array.from({ length: 150 }, (_, line) => {
    if (isOdd()) isEvent = random() < eventShare
    if (!isEvent) return isOdd() ? pick(pick(VALUES)) : payload()
    const members = [
      ['eventId', `"id${line}"`],
      ['timeBucket', `"20240101${isOdd() ? (hour = pick([10, 11])) : hour}0000"`],
      [isOdd() ? 'aggregator' : 'flowType', '"f"'],
      ['eventType', `"e${isOdd() ? (type = pick([0, 1, 22])) : type}"`],
      ['metadata', isOdd() ? pick(VALUES[6]) : '{}'],
      ['payload', isOdd() ? pick(pick(VALUES)) : payload()],
      ['validTime', pick(VALUES[4])],
      ...steady,
    ]
    if (isOdd())
      members.push(
        pick([
          ['other', '1'],
          ['payload', payload()],
          ['eventType', '"last"'],
        ]),
      )
    return object(isOdd() ? members.reverse() : members)
  })
}

test('a few large records after many short ones do not make every column take room for as many', async () => {
  const wide = bytes =>
    JSON.stringify(Object.fromEntries(Array.from({ length: 999 }, (_, n) => [n, 'x'.repeat(bytes)])))
  const lines = [...Array(128).fill('{"0":"x"}'), wide(2500), wide(1100)]
  const { stderr, code } = await start([tempFile(lines), '-o', tempFolder()], { program: [...MEASURED_NODE, BIN] })
    .ended
  assert.equal(code, 0, stderr)
  assert.ok(peakMb(stderr) < 200, stderr)
})

/** Exports a file with a block for each run of lines. */
async function exported(t, input, options, lengthOf) {
  const { addBlock } = Spool.prototype
  const hook = t.mock.method(Spool.prototype, 'addBlock', async function (whole) {
    for (
      const lines = whole
        .contents()
        .toString()
        .split(/(?<=\n)/);
      lines.length > 0;
    ) {
      const block = new ByteSink()
      block.text(lines.splice(0, lengthOf()).join(''))
      await addBlock.call(this, block)
    }
  })
  const logger = memoryLogger()
  const { files } = await exportEvents(input, { outputDir: tempFolder(), ...options }, logger)
  hook.mock.restore()
  const { columns: all, nullKeys } = footerOf(files[0].path)
  // once a block has had text, no more dates are looked for
  const columns = all.map(column => ({ ...column, kinds: undefined }))
  const repeats = logger.lines.filter(line => line.includes('repeated'))
  return { path: files[0].path, result: { columns, nullKeys, repeats, rows: await rowsOf(files[0].path) } }
}

test('the result does not depend on where blocks end, nor on the record before', async t => {
  for (let run = 0; run < runsOf(12, 300); run++) {
    const random = seeded(seedOf(28_657 * run + 5))
    const [input, options] = [tempFile(linesOf(random)), [{}, { payload: true }, { nested: 'struct' }][run % 3]]
    // a block's first record is parsed before it is read, so this guesses nothing
    const { result: expected } = await exported(t, input, options, () => 1)
    for (const lengthOf of [() => Infinity, () => 1 + Math.floor(random() * 40)]) {
      const { path, result } = await exported(t, input, options, lengthOf)
      assert.deepEqual(result, expected, `run ${run}`)
      await hasLastValues(path, { source: input })
    }
  }
})

test('an unknown field of the envelope that never changes is in each row', async () => {
  const envelopes = ['03', '04', '05'].map(second => ({
    eventId: `id${second}`,
    timeBucket: '20240102030000',
    validTime: `2024-01-02T03:04:${second}Z`,
    source: 'web',
  }))
  const input = tempFile(envelopes.map(envelope => JSON.stringify({ ...envelope, payload: { a: 1 } })))
  const { files } = await exportEvents(input, { outputDir: tempFolder() }, memoryLogger())
  assert.deepEqual(
    (await rowsOf(files[0].path)).map(({ flowcore }) => JSON.parse(flowcore)),
    envelopes,
  )
})
