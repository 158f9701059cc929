// The blocks of a large source are cut into parts, which several threads digest.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { WORKERS, Workers } from '../../build/common/workers.js'
import { exportEvents, verify } from '../../build/index.js'
import { digestLines } from '../../build/jobs/verify/digest-lines.js'
import { cleanEnv, memoryLogger, tempFile, tempFolder } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'

Object.assign(process.env, cleanEnv())
const needsCores = { skip: WORKERS === 0 && 'there is one core' }

async function exported(lines, options) {
  const outputDir = tempFolder()
  await exportEvents(tempFile(lines), { outputDir, ...options }, memoryLogger())
  return outputDir
}

const outcomeOf = (folder, source) =>
  verify(folder, { source }, memoryLogger()).then(
    ({ equal, checks: [{ faults, differences }] }) => ({ equal, faults, differences }),
    error => ({ error: error.message }),
  )

test('a fault has the same line in whichever part of its block it lies', needsCores, async t => {
  const lines = Array.from({ length: 30 }, (_, n) => eventJson(`f/e${n % 3}`, { n }))
  const [whole, limited] = [await exported(lines), await exported(lines, { max: 20 })]
  const faults = [() => '{"n":', line => line.replace('"n":', '"n":0.5,"n":'), line => line.replace('"n":', '"n":-1')]
  const cases = faults.flatMap(fault =>
    [1, 15, 29].flatMap(at => {
      const source = tempFile(`\uFEFF${lines.with(at, fault(lines[at])).join('\r\n\r\n')}`)
      return [whole, limited].map(folder => ({ folder, source, at, isRead: folder === whole || at < 20 }))
    }),
  )
  t.mock.getter(Workers.prototype, 'areReady', () => true)
  const run = t.mock.method(Workers.prototype, 'run', async task => digestLines(task))
  for (const { folder, source, at, isRead } of cases) {
    const outcome = await outcomeOf(folder, source)
    assert.equal(Boolean(outcome.equal), !isRead)
    if (isRead) assert.match(JSON.stringify(outcome), new RegExp(`line ${at * 2 + 1} of`, 'i'))
  }
  assert.ok(run.mock.callCount() >= cases.length)
})

test('workers find the one changed value at the end of a large source', needsCores, async t => {
  const lines = Array.from({ length: 50_000 }, (_, n) => eventJson(`f/e${n % 3}`, { n, list: Array(600).fill(n % 10) }))
  const folder = await exported(lines)
  const run = t.mock.method(Workers.prototype, 'run')
  const { differences } = await outcomeOf(folder, tempFile(lines.with(-1, lines.at(-1).replace('[9', '[8'))))
  assert.deepEqual(
    differences.map(({ kind, column }) => [kind, column]),
    [['different', 'list']],
  )
  assert.match(differences[0].row, /line 50000 of/)
  assert.ok(run.mock.callCount() > 0)
})
