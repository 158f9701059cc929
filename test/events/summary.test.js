import assert from 'node:assert/strict'
import { test } from 'node:test'

import { syncLines } from '../../build/cli/summary.js'
import { ExportParquetService } from '../../dist/index.js'
import { noResult } from '../../build/jobs/database/result.js'
import { fails, memoryLogger, run, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { eventJson } from '../support/flowcore.js'

const events = (...payloads) => tempFile(payloads.map(payload => eventJson('f/e', payload)))
const OWN_KEYS = Array.from({ length: 1200 }, (_, n) => ({ [`key${n}`]: n }))
const IN_EXTRA = /^Keys past the first 1,000 .* in _extra, as JSON, in 200 of 1,200 rows\.$/

async function summary(args) {
  const { code, stdout, stderr } = await run(args)
  assert.equal(code, 0, stderr)
  return stdout.split('\n')
}

test('keys that went to _extra come first, for a file, a dataset and the service', async () => {
  for (const flags of [[], ['--resume']]) {
    const lines = await summary([events(...OWN_KEYS), '-o', tempFolder(), ...flags])
    assert.match(lines[0], IN_EXTRA)
    assert.ok(lines.some(line => /^ {2}_extra +JSON/.test(line)))
  }
  const logger = memoryLogger()
  const service = new ExportParquetService(logger, 'a', tempFolder())
  for (const payload of OWN_KEYS) await service.process(payload)
  await service.done()
  assert.deepEqual(service.result.outputs[0].overflow, { column: '_extra', rows: 200 })
  assert.match(logger.lines[0].replace('Warning: ', ''), IN_EXTRA)
})

test('a long name is cut in summaries, warnings and errors, and whole in the result', async () => {
  const key = `start${'k'.repeat(50_000)}end`
  const input = events({ [key]: 1, [key.toUpperCase()]: 2 })
  const { code, stdout, stderr } = await run([input, '-o', tempFolder(), '--column-type', 'other=BIGINT'])
  assert.equal(code, 0)
  assert.match(stdout, /startk+\.\.\.k+end +BIGINT[^]*renamed from "STARTK+\.\.\.K+END"/)
  assert.match(stderr, /The columns are .*"startk+\.\.\.k+end"/)
  assert.ok(stdout.length + stderr.length < 2000)
  const dataset = ['-o', tempFolder(), '--resume', '--on-conflict', 'fail']
  const { outputs } = await succeeds([input, ...dataset])
  assert.ok(outputs[0].columns.some(({ name }) => name === key))
  const failed = await fails([events({ [key]: 'text' }), ...dataset], /Column "startk+\.\.\.k+end" holds "text"/)
  assert.ok(failed.stderr.length < 2000)
})

test('a dataset says first that it rewrote earlier files, also when no row is new', async () => {
  const dataset = ['-o', tempFolder(), '--resume']
  const input = events({ n: 1 })
  assert.match((await summary([input, ...dataset]))[0], /^Wrote/)
  assert.equal((await succeeds([events({ n: 2, added: true }), ...dataset])).rewritten, 1)
  assert.deepEqual((await summary([input, ...dataset, '--column-type', 'n=VARCHAR'])).slice(0, 2), [
    'Rewrote 2 earlier files with the present columns.',
    'No new rows.',
  ])
})

test('a sync says what it skipped, updated and rewrote before what is new', () => {
  assert.deepEqual(syncLines({ ...noResult(), rewritten: 40 }), ['Rewrote 40 earlier files.', 'No new rows.'])
  assert.deepEqual(syncLines({ ...noResult(), rewritten: 1, updated: 2, skipped: [{ table: 't', reason: 'why' }] }), [
    'Skipped t: why.',
    'Updated 2 rows.',
    'Rewrote 1 earlier file.',
    'No new rows.',
  ])
})

test('a type chosen for a column of the envelope is not passed over in silence', async () => {
  const flags = ['--column-type', '_event_time=VARCHAR', '--column-type', 'a=int']
  const { code, stderr } = await run([events({ a: 1 }), '-o', tempFolder(), ...flags])
  assert.equal(code, 0, stderr)
  assert.match(stderr, /--column-type does not apply to "_event_time"\. /)
})
