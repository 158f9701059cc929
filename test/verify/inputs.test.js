// `verify` accounts for every input file, and names what the flags of an export have left out.
import assert from 'node:assert/strict'
import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { erase, exportEvents, ExportParquetService } from '../../dist/index.js'
import { cleanEnv, fails, memoryLogger, run, tempFile, tempFolder } from '../support/cli.js'
import { IS_LONG } from '../support/effort.js'
import { dataset, exported } from '../support/events.js'
import { eventJson } from '../support/flowcore.js'
import { disproves, linesOf, printedStep, proves, verified } from '../support/proof.js'
import { column, parquetFiles, quote } from '../support/read.js'
import { HASH_ENV } from '../support/redaction.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)

/** Exports the folder `in` of some files, and runs the command that the summary prints. */
async function exportAndProve(files, words = []) {
  const cwd = tempFolder()
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, 'in', name)), { recursive: true })
    writeFileSync(join(cwd, 'in', name), text)
  }
  const { stdout: summary, code, stderr } = await run(['in', ...words], { cwd })
  assert.equal(code, 0, stderr)
  return { cwd, summary, ...(await run(printedStep(summary), { cwd })) }
}

test('a file that was passed over fails if it has content, until it is named or excluded', async () => {
  const passed = ['_2024/z.jsonl', '_y.jsonl', 'old.parquet', 'LICENSE', 'a.log', 'cut.csv']
  const files = {
    ...{ 'b.log': '{"n":2}', _SUCCESS: '', 'blank.log': ' \n', '_2024/z.jsonl': '{}', '_y.jsonl': '{"n":3}' },
    ...{ LICENSE: 'MIT', 'a.log': 'starting', 'cut.csv': 'a,b', 'old.parquet': 'PAR1' },
  }
  const namesIn = text => [...text.matchAll(/\/in\/([^"]+)"/g)].map(([, name]) => name)
  const { summary, code, stdout } = await exportAndProve(files)
  assert.deepEqual([namesIn(summary), code, namesIn(stdout)], [passed, 1, passed])
  assert.match(summary, /name it as an input/)
  const patterns = ['_2024', '*.parquet', 'in/a.log', '{cut.csv,LIC*}'].flatMap(pattern => ['--exclude', pattern])
  const settled = await exportAndProve(files, ['in/_y.jsonl', ...patterns])
  assert.match(settled.stdout, /^Proved: .* 2 rows \(without "_2024", "\*.parquet",/m)
})

test('a file or folder whose name is not UTF-8 is an error', { skip: process.platform !== 'linux' }, async () => {
  for (const make of [path => writeFileSync(path, '{}'), mkdirSync]) {
    const folder = dirname(tempFile(['{}']))
    make(Buffer.from(`${folder}/caf\xe9`, 'latin1'))
    await fails([folder, '-o', tempFolder()], /The name of .* is not UTF-8/)
  }
})

test('a dataset refuses two lines of one id that differ in a further field of their envelopes', async () => {
  const line = eventJson('f/e', {})
  await assert.rejects(dataset().addLines([1, 2].map(n => line.replace(/}$/, `,"extra":${n}}`))), /line 2/i)
})

test('an output in the folder of its inputs is no input, and is not proved there', async () => {
  const { code, stdout } = await exportAndProve({ 'a.jsonl': '{"id":1}' }, [
    '--id-field',
    'id',
    '--resume',
    '-o',
    'in/out',
  ])
  assert.match(stdout, /: 1 row in 1 file\n.*would be deleted with that.*\nNot proved: 1 fault/)
  assert.equal(code, 1)
})

test('a document without the path of --records fails, and the fields beside it are named', async () => {
  const first = '{"Records":[{"n":1}],"account":"keep"}'
  for (const text of [`${first}\n{"records":[{"n":2}]}`, `[${first},{"Records":null}]`]) {
    const { summary, code, stdout } = await exportAndProve({ 'r.json': text }, ['--records', 'Records'])
    for (const each of [summary, stdout]) assert.match(each, /nothing at --records in 1 document of "in\/r.json"/)
    assert.equal(code, 1)
  }
  const { stdout } = await exportAndProve({ 'r.json': first }, ['--records', 'Records'])
  assert.match(stdout, /^Proved: .* once, apart from "account", outside --records\.$/m)
  const logs = '{"logs":[{"resource":{"name":"shop"},"rows":[{"n":1}]},7]}'
  assert.match(
    (await exportAndProve({ 'r.json': logs }, ['--records', 'logs[].rows'])).stdout,
    /"resource", "logs", outside/,
  )
})

test('the shards and the split datasets of an export pass with the commands that they print', async () => {
  const files = { 'a.jsonl': ['a', 'b', 'c', 'd'].map(type => eventJson(`f/${type}`, {})).join('\n') }
  for (const more of [
    ['--shard', '0/2'],
    ['--shard', '1/2', '--resume'],
  ]) {
    const { code, stdout } = await exportAndProve(files, ['--split', ...more])
    assert.deepEqual([code, /of shard/.test(stdout)], [0, true], stdout)
  }
})

const OMITTED = [
  [{ payload: true }, eventJson('f/e', { n: 1 }), ['envelopes']],
  [{ payload: true }, '{"n":1}', []],
  [{ dropColumns: ['a'], hashColumns: ['b'] }, '{"a":1,"b":2}', ['dropped', 'hashed']],
  [{ dialect: 'mongo' }, '{"n":{"$numberLong":"1"}}', ['dialect']],
  [{}, '{"n":1,"n":1}', []],
  [{ dropColumns: ['n'] }, '{"n":1,"n":2,"m":3}', ['dropped']],
  [{ max: 1 }, '{"n":1}', ['limits']],
  [{ records: 'rows' }, '{"rows":[{"n":1}]}', []],
  [{ columnTypes: { n: 'DOUBLE' } }, '{"n":0.12345678901234567891}', []],
]

test('only a verdict without omissions says that every value is equal', async () => {
  for (const [options, line, kinds] of OMITTED) {
    const { omissions, verdict } = await verified((await exported([line], options)).path, { source: tempFile([line]) })
    assert.deepEqual(
      [omissions.map(({ kind }) => kind), /every value equal/.test(verdict)],
      [kinds, kinds.length === 0],
      line,
    )
    for (const { description } of omissions) assert.ok(verdict.includes(description))
  }
  const lines = ['{"n":1}', '{"n":2}']
  const { path } = await exported(lines)
  await erase(path, { where: 'n = 1' }, memoryLogger())
  assert.match((await verified(path, { source: tempFile(lines) })).verdict, /2 rows once, apart from 1 erased row\.$/)
})

test('a key that a record or its payload has twice, with different values, is not proved', async () => {
  for (const wrap of [text => text, text => `{"eventId":"a","timeBucket":"20250601120000","payload":${text}}`]) {
    const { path } = await exported([wrap('{"n":2,"m":3}')])
    const check = text => disproves(path, { source: tempFile([wrap(text)]) })
    const { faults, different } = await check('{"n":1,"n":2,"m":3}')
    assert.match(faults.join(), /has a key twice/)
    assert.deepEqual([different, (await check('{"n":2,"n":1,"m":3}')).different], [0, 1])
  }
})

test('a record past the limit is named as such, and not as malformed', async () => {
  const outputDir = tempFolder()
  await exportEvents(tempFile(['{"a":"x"}']), { outputDir }, memoryLogger())
  const source = tempFile(['{"a":"x"}', `{"a":"${'x'.repeat(70 << 20)}"}`])
  await assert.rejects(verified(outputDir, { source }), /Line 2 of .* longer than the limit of 64 MiB/)
})

test('the earlier value of a key that a nested object has twice counts too', async () => {
  const event = (payload, metadata = '{}') =>
    `{"eventId":"a","timeBucket":"20250601120000","metadata":${metadata},"payload":${payload}}`
  const [both, last] = ['{"a":"first","a":"last"}', '{"a":"last"}']
  for (const wrap of [text => `{"payload":${text}}`, text => event(`{"o":[${text}]}`), text => event('{"n":1}', text)])
    for (const nested of ['json', 'struct']) {
      assert.match((await linesOf((await exported([wrap(both)], { nested })).path)).join(), /"first"/)
      const { path } = await exported([wrap(last)], { nested })
      assert.equal((await disproves(path, { source: tempFile([wrap(both)]) })).different, 1)
    }
  const versions = tempFile([last, both].map(text => `{"id":1,"o":${text}}`))
  await fails([versions, '--resume', '--id-field', 'id', '-o', tempFolder()], /--on-repeat/)
})

test('a line of control characters or of a stray character is no blank line', async () => {
  const { path } = await exported(['{"n":1}', '{"n":2}'])
  for (const line of ['\0\0\0', '\uFFFD'])
    await fails(['verify', path, '--source', tempFile(['{"n":1}', line, '{"n":2}'])], /Line 2 .* is not valid JSON/)
})

test('a record with NaN verifies whatever the order of its keys', async () => {
  await exported(['{"b":1}', '{"a":NaN,"b":1}'])
})

test('-0 keeps its sign, from a file, in a struct, under a chosen type and through the library', async () => {
  const lines = ['{"n":0,"o":{"n":1},"c":1}', '{"n":-0,"o":{"n":-0},"c":-0}']
  const { path } = await exported(lines, { nested: 'struct', columnTypes: { c: 'INTEGER' } })
  assert.deepEqual(await linesOf(path), lines)
  assert.deepEqual(await column(`SELECT signbit(n) AND signbit(o.n) FROM ${quote(path)}`), [false, true])
  const outputDir = tempFolder()
  const service = new ExportParquetService(memoryLogger(), 'zeros', outputDir)
  await service.start()
  for (const event of [{ n: -0 }, { n: -0, big: 1n }]) await service.process(event)
  await service.done()
  assert.deepEqual(await linesOf(parquetFiles(outputDir)[0]), ['{"n":-0}', '{"n":-0,"big":1}'])
})

test('an envelope keeps a nullKeys of its own apart from the nulls of its payload', async () => {
  const withOwn = (payload, own) => eventJson('f/e', payload).replace(/}$/, `,"nullKeys":${own}}`)
  const lines = [
    withOwn({ n: 1 }, '["x"]'),
    withOwn({ n: null }, '["x"]'),
    withOwn({}, '5'),
    eventJson('f/e', { n: 2 }),
  ]
  const back = (await linesOf((await exported(lines)).path)).map(line => JSON.parse(line))
  const parts = ({ payload, nullKeys }) => [payload, nullKeys]
  assert.deepEqual(
    back.map(parts),
    lines.map(line => parts(JSON.parse(line))),
  )
})

test('rescued values verify after a later run has stopped rescuing, and has widened their column', async () => {
  const { addLines, outputDir } = dataset()
  const lines = [{ n: 1 }, { n: 'x' }, { n: 'y' }].map(payload => eventJson('f/e', payload))
  for (const [index, onConflict] of ['rescue', 'rescue', 'widen'].entries())
    await addLines([lines[index]], { onConflict })
  await proves(outputDir, { source: tempFile(lines) })
})

test('an object of very many keys verifies, with a repeat among them', async () => {
  const members = Array.from({ length: IS_LONG ? 1e6 : 1e5 }, (_, n) => `"k${n}":${n}`)
  const { path } = await exported([`{"o":{${members}}}`])
  const source = value => ({ source: tempFile([`{"o":{${members.toReversed()},"k5000":${value}}}`]) })
  assert.deepEqual([(await verified(path, source(5000))).equal, (await verified(path, source(1))).equal], [true, false])
})
