// The threads that scan a large plain file read their own ranges of it. The same bytes from a pipe come in blocks.
import assert from 'node:assert/strict'
import { appendFileSync, readFileSync, renameSync, truncateSync, writeFileSync } from 'node:fs'
import { test } from 'node:test'

import { exportEvents, verify } from '../../build/index.js'
import { SourceSide } from '../../build/jobs/verify/source-side.js'
import { Scanner } from '../../build/sources/json/scan/scanner.js'
import { Spool } from '../../build/spool/spool.js'
import { cleanEnv, fails, memoryLogger, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { column, quote } from '../support/read.js'

Object.assign(process.env, cleanEnv())

const COUNT = 40_000
/** About 14 MB, mostly in characters of several bytes, so that some lie across each boundary. */
const linesOf = () =>
  Array.from({ length: COUNT }, (_, n) =>
    JSON.stringify({ n, text: 'é東🐟'.repeat(30 + (n % 13)) + 'x'.repeat(n % 4) }),
  )
const cellsIn = folder =>
  column(`SELECT n || md5(text) FROM read_parquet(${quote(`${folder}/*.parquet`)}, hive_partitioning = false)`)

/** Exports a file, and calls `onRange` before each range is taken. */
async function exported(t, input, onRange = () => {}) {
  const { addBlock } = Spool.prototype
  let ranges = 0
  const hook = t.mock.method(Spool.prototype, 'addBlock', function (block) {
    if ('descriptor' in block) onRange(block, ranges++)
    return addBlock.call(this, block)
  })
  const outputDir = tempFolder()
  await exportEvents(input, { outputDir }, memoryLogger()).finally(() => hook.mock.restore())
  return { ranges, cells: await cellsIn(outputDir) }
}

const long = n => JSON.stringify({ n, text: 'y'.repeat(5_000_000) })
const FORMS = {
  'a clean file': lines => `${lines.join('\n')}\n`,
  'a BOM, CRLF, blank lines and no last line end': lines => `\uFEFF${lines.join('\r\n\r\n')}`,
  'a line longer than a range': lines => `${lines.with(30_000, long(30_000)).join('\n')}\n`,
  'a second half with CR alone': lines => `${lines.slice(0, 30_000).join('\n')}\n${lines.slice(30_000).join('\r')}`,
}

for (const [name, textOf] of Object.entries(FORMS))
  test(`ranges give the rows that a pipe gives: ${name}`, async t => {
    const [input, piped] = [tempFile(textOf(linesOf())), tempFolder()]
    const [{ ranges, cells }] = await Promise.all([
      exported(t, input),
      succeeds(['-', '-o', piped], { input: readFileSync(input) }),
    ])
    assert.ok(ranges > 0)
    assert.equal(cells.length, COUNT)
    assert.deepEqual(cells, await cellsIn(piped))
  })

test('a fault in a range, or after the last, is named by its line', async () => {
  const withLine = (line, bytes, end) =>
    Buffer.concat(linesOf().flatMap((text, n) => [n === line - 1 ? bytes : Buffer.from(text), end(n)]))
  const end = n => Buffer.from(n === COUNT - 1 ? '' : '\n')
  for (const line of [25_000, COUNT])
    for (const bytes of [Buffer.from('{"n":}'), Buffer.from('{"text":"\xF0\x9F"}', 'latin1')])
      await fails([tempFile(withLine(line, bytes, end)), '-o', tempFolder()], new RegExp(`line ${line}\\b`, 'i'))
})

test('a file that is cut short while it is read fails the export', async t => {
  for (const cutAt of [({ start }) => start + 1000, ({ start, length }) => start + length]) {
    const input = tempFile(linesOf())
    await assert.rejects(
      exported(t, input, range => truncateSync(input, cutAt(range))),
      /(has changed meanwhile|while it was read)/,
    )
  }
})

const CHANGES = {
  'rewritten in its place': input => writeFileSync(input, readFileSync(input), { flag: 'r+' }),
  replaced: input => renameSync(tempFile(readFileSync(input)), input),
}

for (const [name, change] of Object.entries(CHANGES))
  test(`a file that is ${name} while it is read fails the export, and the proof of a dataset`, async t => {
    const [input, outputDir] = [tempFile(linesOf()), tempFolder()]
    const message = /was changed or replaced while it was read/
    await assert.rejects(
      exported(t, input, () => change(input)),
      message,
    )
    await exportEvents(input, { outputDir, resume: true, idField: 'n' }, memoryLogger())
    const { add } = SourceSide.prototype
    t.mock.method(SourceSide.prototype, 'add', function (...args) {
      change(input)
      return add.apply(this, args)
    })
    await assert.rejects(verify(outputDir, { source: input }, memoryLogger()), message)
  })

test('a range that cannot be read for its second scan fails the export', async t => {
  // each block brings more keys than there are columns, so those that were scanned side by side are scanned again
  const input = tempFile(linesOf().map((line, n) => line.replace('{', `{"key${n}":1,`)))
  const { scan } = Scanner.prototype
  const { addBlock } = Spool.prototype
  const scanned = new Set()
  t.mock.method(Spool.prototype, 'addBlock', function (block) {
    const adding = addBlock.call(this, block)
    return scanned.size < 2 ? undefined : adding
  })
  t.mock.method(Scanner.prototype, 'scan', function (task) {
    const isRescan = scanned.size === scanned.add(task.path).size
    return scan.call(this, isRescan ? { ...task, text: { ...task.text, start: 1e9 } } : task)
  })
  await assert.rejects(exportEvents(input, { outputDir: tempFolder() }, memoryLogger()), /has changed meanwhile/)
})

test('a file that grows while it is read is read to its new end', async t => {
  const lines = linesOf()
  const input = tempFile(lines.slice(0, 30_000))
  const { cells } = await exported(t, input, (_, index) => {
    if (index === 0) appendFileSync(input, lines.slice(30_000).join('\n'))
  })
  assert.deepEqual(cells, (await exported(t, input)).cells)
  assert.equal(cells.length, COUNT)
})
