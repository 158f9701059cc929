import assert from 'node:assert/strict'
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { compact, exportEvents } from '../../dist/index.js'
import { cleanEnv, memoryLogger, ROOT, run, start, succeeds, tempFile, tempFolder, until } from '../support/cli.js'
import { cases, IS_LONG } from '../support/effort.js'
import { dataset, exported } from '../support/events.js'
import { eventJson, Flowcore, HOUR } from '../support/flowcore.js'
import { payloads } from '../support/generated.js'
import { disproves, linesOf, proves, verified } from '../support/proof.js'
import { parquetFiles, rowsOf } from '../support/read.js'
import { withRespelledTimes } from '../support/rebuild.js'

Object.assign(process.env, cleanEnv())
const JUNE = Date.UTC(2025, 5, 1, 12)
const onDay = (day, payload = { day }) => eventJson('f/e', payload, { at: JUNE + (day - 1) * 24 * HOUR })

test('generated JSON verifies and comes back from cat, and any one change is named', async () => {
  const settings = fc.record({
    payload: fc.boolean(),
    nested: fc.constantFrom('json', 'struct'),
    step: fc.constantFrom(undefined, 2, 3),
    onConflict: fc.constantFrom('widen', 'rescue'),
  })
  const property = async (list, { step, ...options }, pick) => {
    const [outputDir, lines] = [tempFolder(), list.map(payload => eventJson('f/e', payload))]
    for (let from = 0; from < lines.length; from += step ?? Infinity)
      await exportEvents(
        tempFile(lines.slice(from, step && from + step)),
        { outputDir, resume: Boolean(step), ...options },
        memoryLogger(),
      )
    await compact(outputDir, {}, memoryLogger())
    await proves(outputDir, { source: tempFile(lines) })
    const back = (await linesOf(outputDir))
      .map(line => JSON.parse(line))
      .map(record => (options.payload ? record : record.payload))
    const texts = all =>
      all
        .map(each =>
          JSON.stringify(
            Object.entries(withRespelledTimes(each))
              .filter(([, value]) => typeof value !== 'object' || !value)
              .sort(),
          ),
        )
        .sort()
    assert.deepEqual(texts(back), texts(list))

    const at = pick % list.length
    const event = JSON.parse(lines[at])
    const [key = 'added'] = Object.keys(event.payload).slice(pick % 3)
    const changed = { ...event, payload: { ...event.payload, [key]: [event.payload[key] ?? 0] } }
    const { differences } = await disproves(outputDir, { source: tempFile(lines.with(at, changed)) })
    assert.match(differences[0].row, new RegExp(`line ${at + 1} of`))
    if (!options.payload) assert.deepEqual([differences[0].kind, differences[0].column], ['different', key])
  }
  await fc.assert(fc.asyncProperty(payloads, settings, fc.nat(), property), cases(14, 5, 80))
})

test('a key with a NUL whose value is always null verifies and comes back', async () => {
  const [outputDir, source] = [tempFolder(), tempFile([eventJson('f/e', { 'a\0b': null })])]
  await exportEvents(source, { outputDir }, memoryLogger())
  await proves(outputDir, { source })
  assert.deepEqual(JSON.parse((await linesOf(outputDir))[0]).payload, { 'a\0b': null })
})

test('generated nested values verify as STRUCT and LIST, also as they evolve', async () => {
  const leaf = fc.constantFrom(
    1,
    2.5,
    'x',
    null,
    true,
    '2024-03-04',
    '4 Mar 2024',
    '2024-03-04T10:00:00+01:00',
    1638422847,
  )
  const shapes = fc.letrec(tie => ({
    any: fc.oneof(
      { maxDepth: 3 },
      fc
        .subarray([1, 2.5, 'x', null, '2024-03-04', 1638422847], { minLength: 1, maxLength: 2 })
        .map(some => fc.constantFrom(...some)),
      fc.constant(leaf),
      tie('list'),
      tie('object'),
      tie('object'),
    ),
    list: tie('any').map(element => fc.array(element, { maxLength: 2 })),
    object: fc
      .dictionary(fc.constantFrom('a', 'b', 'ts'), tie('any'))
      .map(fields => fc.record(fields, { requiredKeys: [] })),
  }))
  const lists = shapes.object.chain(shape => fc.array(fc.record({ v: shape }), { minLength: 2, maxLength: 5 }))
  const property = async (list, onConflict) => {
    const [{ addLines, outputDir }, lines] = [
      dataset({ nested: 'struct', onConflict }),
      list.map(payload => eventJson('f/e', payload)),
    ]
    for (const line of lines) await addLines([line])
    await proves(outputDir, { source: tempFile(lines) })
  }
  await fc.assert(fc.asyncProperty(lists, fc.constantFrom('widen', 'rescue'), property), cases(15, 2, 50))
})

const PAIRS = [
  ['1234567890123456789', '1234567890123456788', false],
  ['0.1234567890123456789012', '0.1234567890123456789013', false],
  ['7', '"7"', false],
  ['null', undefined, false],
  ['"2025-06-01T12:00:00+02:00"', '"2025-06-01T10:00:00Z"', false],
  ['"2025-06-01T12:00:00.000001Z"', '"2025-06-01T12:00:00Z"', false],
  ['"2025-06-01"', '"2025-06-01T00:00:00"', false],
  ['[1,2]', '[2,1]', false],
  ['{"a":null}', '{}', false],
  ['{"a":1}', '{"a":0,"a":1}', false],
  ['"\\ud800"', '"\\ufffd"', false],
  ['NaN', 'null', false],
  ['10', '100', false],
  ['-1', '1', false],
  ['0', '-0.0', false],
  ['-0', '0', false],
  ['1', '1e4294967296', false],
  ['-0', '-0.0', true],
  ['1.50', '15e-1', true],
  ['100', '1E+2', true],
  ['"2025-06-01T12:00:00.500+02:00"', '"2025-06-01 12:00:00.5+02"', true],
  ['"é/\\n\\""', '"\\u00e9\\/\\u000a\\u0022"', true],
  ['{"a":1,"b":[ 2 ]}', '{"b":[2], "a":1, "a":1}', true],
]

for (const [held, given, isEqual] of PAIRS) {
  test(`${held} ${isEqual ? 'equals' : 'differs from'} ${given ?? 'an absent key'}`, async () => {
    const record = value => `{"n":1${value === undefined ? '' : `,"v":${value}`}}`
    const { path } = await exported(['{"n":0}', record(held)])
    const { equal, checks } = await verified(path, { source: tempFile(['{"n":0}', record(given)]) })
    assert.equal(equal, isEqual)
    const named = checks[0].differences.map(({ kind, row, column, source }) => [kind, row.slice(0, 6), column, source])
    assert.deepEqual(named, isEqual ? [] : [['different', 'line 2', 'v', given]])
  })
}

test('missing, extra, repeated and different rows are told apart, and the last line says what was proved', async () => {
  const lines = [1, 2, 3, 4].map(day => onDay(day))
  const { path } = await exported([lines[0], lines[1], lines[1], lines[2]])
  const { code, stdout } = await run(['verify', path, '--source', '-'], {
    input: [lines[1], lines[2].replace('"day":3', '"day":5'), lines[3]].join('\n'),
  })
  const id = index => JSON.parse(lines[index]).eventId
  assert.equal(code, 1)
  assert.deepEqual(stdout.replaceAll(path, 'F').trimEnd().split('\n'), [
    'F: 4 rows in 1 file',
    `  1 row missing, all newer than the last export. The first is the event "${id(3)}", on line 3 of standard input.`,
    `  1 row extra. The first is the event "${id(0)}", on row 1 of F.`,
    `  1 row repeated. The first is the event "${id(1)}", on row 3 of F.`,
    `  1 row different. The first is the event "${id(2)}", on line 2 of standard input: "day" is 5 in the source and 3 in the output.`,
    'Not proved: 1 row missing, 1 row extra, 1 row repeated, 1 row different. Keep the source.',
  ])
})

test('a dataset may hold more than its source, and -s and -e narrow the check', async () => {
  const lines = [1, 2, 3, 4].map(day => onDay(day))
  const { addLines, outputDir } = dataset({ partitionBy: 'month' })
  await addLines(lines.slice(0, 3))
  const source = tempFile(lines.slice(1))
  const { verdict, checks } = await verified(outputDir, { source })
  assert.deepEqual([checks[0].extra, checks[0].missing], [1, 1])
  assert.match(verdict, /all newer than the last export/)
  assert.equal((await proves(outputDir, { source, start: '2025-06-02', end: '2025-06-03' })).rows, 2)
  assert.equal(
    (await disproves(outputDir, { source: tempFile([onDay(1), ...lines.slice(0, 3)]), end: '2025-06-01' })).missing,
    1,
  )
})

test('every flipped bit of a file fails, and names it', async () => {
  const lines = [onDay(1)]
  const { addLines, outputDir } = dataset()
  await addLines(lines)
  for (const [file, path] of [[(await exported(lines)).path], [parquetFiles(outputDir)[0], outputDir]]) {
    const bytes = readFileSync(file)
    const marks = ['export-parquet', '"crc32"', '"export"', '"columns"', '"format"', '"format":3,'].map(
      text => bytes.indexOf(text) + text.length - 2,
    )
    const length = IS_LONG ? 40 : 10
    const spread = Array.from({ length }, (_, step) => Math.floor((step * (bytes.length - 1)) / (length - 1)))
    const flips = [...marks.flatMap(at => [0, 1, 2, 3].map(bit => [at, bit])), ...spread.map(at => [at, at % 8])]
    for (const [at, bit] of flips) {
      writeFileSync(file, bytes.with(at, bytes[at] ^ (1 << bit)))
      assert.ok((await disproves(path ?? file)).faults[0].includes(file), `byte ${at}`)
    }
  }
})

test('files that are stray, missing or removed for their age', async () => {
  const lines = [1, 2, 3, 4].map(day => onDay(day))
  const { addLines, folder } = dataset({ partitionBy: 'day' })
  await addLines(lines)
  const files = parquetFiles(folder)
  cpSync(files[0], join(folder, 'copy.parquet'))
  assert.match((await disproves(folder)).faults.join(), /copy\.parquet is not one of the output's files/)
  rmSync(join(folder, 'copy.parquet'))
  rmSync(files[0])
  for (const source of [undefined, tempFile(lines.slice(1))])
    assert.match((await disproves(folder, { source })).faults.join(), /day=01.* is missing.*pass -s/)
  const start = '2025-06-02'
  assert.deepEqual((await proves(folder, { start })).removed, [files[0].slice(folder.length + 1)])
  rmSync(files[2])
  assert.match((await disproves(folder, { start })).faults.join(), /^\S+day=03\S+ is missing/)
})

test('without partitions, -s passes the files that were written before it', async () => {
  const { addLines, folder } = dataset()
  for (const n of [1, 2, 3]) await addLines([eventJson('f/e', { n }, { at: Date.now() + n * HOUR })])
  const files = parquetFiles(folder)
  rmSync(files[0])
  const [, start] = /pass -s (\S+) or later/.exec((await disproves(folder, { start: '2025-01-01' })).faults[0])
  assert.match((await verified(folder, { start })).verdict, /^The files .*2 rows, are intact. No source was compared/)
  rmSync(files[2])
  await disproves(folder, { start })
})

test('an event that a dataset holds twice fails without a source', async () => {
  const { addLines, folder } = dataset()
  await addLines([onDay(1)])
  const [file] = parquetFiles(folder)
  cpSync(file, file.replace(/_\d{4}/, '_2001'))
  await addLines([])
  assert.equal((await disproves(folder)).repeated, 1)
})

test('parts, split files, ranges, limits and records are remembered', async () => {
  const lines = Array.from({ length: 3000 }, (_, n) => eventJson(`f/t${n % 2}`, { n }, { at: JUNE + n * 1000 }))
  const [source, outputDir] = [tempFile(`{"rows":[${lines}]}`), tempFolder()]
  await exportEvents(
    source,
    { outputDir, records: 'rows', split: true, fileSizeThreshold: '20KB', start: '2025-06-01T12:01Z' },
    memoryLogger(),
  )
  assert.match((await verified(outputDir, { source })).verdict, /^Proved: .* 2,940 rows \(from 2025-06-01T12:01/)
  assert.equal((await disproves(join(outputDir, 'f/t1'), { source })).missing, 1470)
  assert.equal((await disproves(outputDir, { source, start: '2025-06-01' })).missing, 60)
  assert.match((await verified(outputDir, { source, start: '2052-01-01' })).faults.join(), /No row lies in that range/)
  rmSync(parquetFiles(outputDir).at(-1))
  assert.match((await disproves(outputDir)).faults[0], /Part \d of t1 is missing/)
  assert.equal((await proves((await exported(lines, { max: 5 })).path, { source: tempFile(lines) })).rows, 5)
})

test('a stream verifies beside its live export, but not if it holds fake values', async t => {
  const [flowcore, out] = [await Flowcore.start(), tempFolder()]
  for (let n = 0; n < 50; n++) flowcore.add(`f/t${n % 2}`, { n }, JUNE + n * HOUR)
  const writer = start([flowcore.url(), '-o', out, '--roll-interval', '100ms'], flowcore)
  t.after(() => writer.stop())
  const published = () => [...writer.stderr.matchAll(/Published .*?: (\d+) row/g)].map(([, rows]) => Number(rows))
  await until(() => published().reduce((sum, rows) => sum + rows, 0) === 50, 'the first 50 rows')
  let round = 0
  const arriving = setInterval(() => flowcore.add('f/t0', { [`late${round++ >> 3}`]: 1 }), 50)
  const { verdict } = await succeeds(['verify', out, '--source', flowcore.url(), '-e', '2025-12-31'], flowcore).finally(
    () => clearInterval(arriving),
  )
  assert.match(verdict, /^Proved: .* 50 rows/)
  await writer.stop()
  const other = await run(['verify', out, '--source', 'https://flowcore.io/acme/Staging/*'], flowcore)
  assert.deepEqual([other.code, /another data core, "acme\/My Shop"/.test(other.stdout)], [1, true])
  flowcore.type('f/masked', { sensitiveDataEnabled: true })
  const { code, stdout } = await run(['verify', out, '--source', flowcore.url()], flowcore)
  assert.deepEqual([code, /without -i.*"f\/masked" hold fake values/.test(stdout)], [1, true])
})

for (const name of [
  'cars.json',
  'earthquakes.json',
  ...(IS_LONG ? ['movies.json', 'flights-2k.json', 'countries.json'] : []),
]) {
  test(`${name} of vega-datasets verifies, and exporting what cat gives makes an equal table`, async () => {
    const source = join(ROOT, 'node_modules/vega-datasets/data', name)
    const options = {
      outputDir: tempFolder(),
      nested: 'struct',
      records: name === 'earthquakes.json' ? 'features' : undefined,
    }
    const [{ path }] = (await exportEvents(source, options, memoryLogger())).files
    await proves(path, { source })
    assert.deepEqual(await rowsOf((await exported(await linesOf(path), { nested: 'struct' })).path), await rowsOf(path))
  })
}
