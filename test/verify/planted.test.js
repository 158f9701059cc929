// A fault in any conversion of the writer must be found by the same build, which proves that `verify` does not share it.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { BRIEF_NODE, ROOT, start, tempFile, tempFolder } from '../support/cli.js'
import { IS_LONG } from '../support/effort.js'
import { eventJson } from '../support/flowcore.js'
import { plantedBuild } from '../support/planted.js'
import { database } from '../support/postgres.js'

/** Runs calls of the library in turn. The last is `verify`, whose first finding it returns. */
async function findingOf(library, calls) {
  const script = `const library = await import(${JSON.stringify(library)})
    const log = { info() {}, error() {}, debug() {} }
    let result
    for (const [name, ...args] of ${JSON.stringify(calls)})
      if (name === 'sql') await (await (await import(${JSON.stringify(import.meta.resolve('../support/postgres.js'))})).connect(args[0]))(args[1])
      else result = await library[name](...args, log)
    const [{ differences, faults }] = result.checks
    console.log(result.equal ? 'nothing' : (faults[0] ?? differences[0].column ?? differences[0].kind))`
  const { stdout, stderr, code } = await start([tempFile(script, 'run.mjs')], { program: BRIEF_NODE }).ended
  assert.equal(code, 0, stderr)
  return stdout.trim()
}

/** Each run of a dataset gets the values of one list, under the key `v_at`. */
function eventCalls(runs, options) {
  const outputDir = tempFolder()
  const lines = runs.map(values => values.map(value => eventJson('f/e', `{"v_at":${value}}`)))
  const exports = lines.map(own => ['exportEvents', tempFile(own), { outputDir, resume: runs.length > 1, ...options }])
  return [...exports, ['verify', outputDir, { source: tempFile(lines.flat()) }]]
}

/** `change` is SQL that runs between two cycles of an archive. Without it the table gets a snapshot. */
async function tableCalls(value, { change, ...options } = {}) {
  const [{ url }, outputDir] = [
    await database(`CREATE TABLE t AS SELECT 1 AS id, ${value} AS v; ALTER TABLE t ADD PRIMARY KEY (id)`),
    tempFolder(),
  ]
  const write = [
    change ? 'syncPostgres' : 'snapshotPostgres',
    { db: { url }, outputDir, once: true, allTables: true, ...options },
  ]
  return [write, ...(change ? [['sql', url, change], write] : []), ['verify', outputDir, { source: url }]]
}

const CELL = /^A cell of "v_at" is not/
const chosen = type => ({ columnTypes: { v_at: type } })

// the file, what it says, what it says with the fault, the values of each run, the options, and the finding
const OF_EVENTS = [
  ['sources/json/scan/typed.js', 'milliseconds: 1000', 'milliseconds: 1001', [['1638422847287']]],
  ['sources/json/scan/json-syntax.js', "'t\\t'", "'t '", [['"a\\tb"']]],
  ['sources/json/scan/classify.js', 'first > start ? -value : value', 'value', [['-7']]],
  ['sources/json/scan/classify.js', 'mantissa / POWERS[decimals & 15]', 'mantissa * 0.1 ** decimals', [['0.3']]],
  [
    'sources/json/scan/classify.js',
    'decimals >= 0 && digits + decimals <= EXACT_DIGITS',
    'decimals >= 0',
    [['0.12345678901234567891']],
  ],
  ['sources/json/scan/classify.js', 'mantissa > 0 || first === start', 'true', [['-0']]],
  ['sources/json/scan/iso-time.js', ': hours * 60 + minutes', ': 0', [['"2025-06-01T12:00:00+02:00"']]],
  ['sources/json/event-time.js', 'high * 6 + low', 'high * 6 + low + 10', [['1']], {}, /_event_time/],
  ['sources/json/scan/envelope.js', 'nulls.count > 0;', 'false;', [['1', 'null']]],
  ['schema/convert.js', '::BIGINT // 1000`', '::BIGINT // 1001`', [['1638422847287000000']]],
  ['schema/convert.js', '::DECIMAL(24,6) * 1000000', '::DECIMAL(24,5) * 1000000', [['1638422847.000001']]],
  ['schema/convert.js', "chr(1), 'null')", "chr(1), '0')", [['NaN', '[1]']], {}, CELL],
  [
    'schema/convert.js',
    '${asIso(column, text)}::${type}',
    'upper(${asIso(column, text)})::${type}',
    [['"1"', 'true']],
    {},
    CELL,
  ],
  [
    'schema/convert.js',
    '${asIso(column, text)}::${type}',
    'left(${asIso(column, text)}, 19)::${type}',
    [['"2025-06-01T12:00:00Z"'], ['"2025-06-01T12:00:00+02:00"', '"4 Mar 2024 10:00 GMT"']],
    {},
    /v_at/,
  ],
  [
    'schema/convert.js',
    'const stored = splitCell(from, cell)',
    'const stored = splitCell(from, `(${cell} + 1)`)',
    [['1'], ['"a"']],
  ],
  [
    'schema/date-format.js',
    'MM %m,M %-m,DD %d',
    'MM %d,M %-m,DD %m',
    [['"03.04.2024"']],
    { dateFormats: { v_at: 'DD.MM.YYYY' } },
    CELL,
  ],
  [
    'schema/convert.js',
    '${asIso(column, text)}::${type}',
    '(${asIso(column, text)}::${type} + 1)',
    [['"25/03/2024"']],
    {},
    CELL,
  ],
  ['schema/date-format.js', 'EST: -5', 'EST: -4', [['"4 Mar 2024 10:00 EST"']], {}, /v_at/],
  [
    'schema/date-format.js',
    ".replace('%6', '.%f')",
    ".replace('%6', '.%f').replace('%H:%M', '%M:%H')",
    [['"2024-03-04T10:00"', '"4 Mar 2024 10:11"']],
    {},
    CELL,
  ],
  ['schema/chosen-types.js', 'WHEN 13 THEN 1000 ', 'WHEN 13 THEN 1001 ', [['1638422847287']], chosen('TIMESTAMPTZ')],
  [
    'schema/chosen-types.js',
    'TRY_CAST(${text} AS ${type})',
    '(TRY_CAST(${text} AS ${type}) + 1)',
    [['"007"']],
    chosen('INTEGER'),
    CELL,
  ],
  [
    'schema/convert.js',
    'value = lossless(asIso(column, text), type)',
    'value = `(${lossless(text, type)} * 2)`',
    [['0.12345678901234567891']],
    chosen('DOUBLE'),
    CELL,
  ],
  [
    'schema/nested.js',
    'return { structure: type }',
    "return { structure: type.replace('DOUBLE', 'FLOAT') }",
    [['{"n":0.123456789}']],
    { nested: 'struct' },
  ],
  [
    'schema/nested.js',
    'return { value, castFailures: castFailure',
    'return { value: `(${value} + INTERVAL 1 SECOND)`, castFailures: castFailure',
    [['{"created_at":1638422847}']],
    { nested: 'struct' },
  ],
  [
    'table/formats/delta/statistics.js',
    'isUpper && rest > 0',
    'false',
    [['"2025-06-01T12:00:00.000001Z"']],
    { format: 'delta' },
    /wrong greatest value/,
  ],
]

// the same, with a value in SQL
const DECODER = 'sources/postgres/decoder.js'
const OF_TABLES = [
  [DECODER, 'EPOCH_DAYS = 10_957', 'EPOCH_DAYS = 10_958', `date '2024-01-01'`],
  [DECODER, 'value = -value', 'value = +value', '-1.5::numeric(5,2)'],
  [DECODER, 'multiplyAdd(1, 1)', 'multiplyAdd(1, 0)', '-12345678901234567890.5::numeric(30,2)'],
  [DECODER, '0x3b37e000', '0x3b37e001', `timestamptz '2024-01-01Z'`],
  [DECODER, 'addWord(vector.children[1], days)', 'addWord(vector.children[1], months)', `interval '1 day'`],
  [DECODER, 'addTime(decoder, vector, view.getInt32(at)', 'addTime(decoder, vector, 0', `time '12:00'`],
  [DECODER, ' ^ INT32_MIN', '', 'gen_random_uuid()'],
  [DECODER, 'setUint8(slot, view.getUint8(at))', 'setUint8(slot, 0)', 'true'],
  [DECODER, 'view.getInt16(at), true)', 'view.getInt16(at))', '1::int2'],
  [DECODER, 'addWord(vector, view.getInt32(at))', 'addWord(vector, view.getInt32(at) & 0x7fffffff)', `'-0'::real`],
  [DECODER, 'view.getInt32(at), view.getInt32(at + 4))', 'view.getInt32(at), view.getInt32(at + 4) | 1)', '2::int8'],
  [DECODER, 'at + 1, length - 1', 'at, length', `'{}'::jsonb`],
  [DECODER, 'addBytes(source, at, length, true)', 'addBytes(source, at, length - 1, true)', `'\\x0000'::bytea`],
  [DECODER, 'view.getInt32(bounds + 4) !== 1', 'false', `'[0:1]={1,2}'::int[]`],
  [
    'sources/postgres/types.js',
    'const text = withPinnedSettings(session, source, psqlText(value))',
    'const text = `${value}::text`',
    `'10.0.0.1'::inet`,
  ],
  [
    'sources/postgres/types.js',
    '`${fed}::${fileType}`',
    '`upper(${fed}::${fileType})`',
    `'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid`,
    { portable: true },
  ],
  ['schema/chosen-types.js', ' AND ${fitsScale(text, scale)}', '', '1.5', { columnTypes: { v: 'INTEGER' } }],
  [
    'schema/chosen-types.js',
    'WHEN 13 THEN 1000 ',
    'WHEN 13 THEN 1001 ',
    '1638422847287',
    { columnTypes: { v: 'TIMESTAMPTZ' } },
  ],
  [
    'schema/convert.js',
    'return { ...cell, value: text }',
    'return { ...cell, value: `(${text} || 0)` }',
    '1',
    { change: `INSERT INTO t VALUES (2, 2); DELETE FROM t WHERE id = 1; ALTER TABLE t ALTER v TYPE text` },
    /./,
  ],
]

test('each fault has its place in the build', () => {
  for (const [file, right] of [...OF_EVENTS, ...OF_TABLES])
    assert.ok(readFileSync(join(ROOT, 'build', file), 'utf8').includes(right), `${file} has no ${right}`)
})

/** `npm test` plants every fourth fault. */
const sampled = faults => faults.filter((_, index) => IS_LONG || index % 4 === 0)

for (const [file, right, wrong, runs, options, finding = /^v_at$/] of sampled(OF_EVENTS)) {
  test(`a fault in ${file} is found in ${runs.flat()}`, async () => {
    assert.match(await findingOf(plantedBuild(file, right, wrong).library, eventCalls(runs, options)), finding)
  })
}

for (const [file, right, wrong, value, options, finding = /^v$/] of sampled(OF_TABLES)) {
  test(`a fault in ${file} is found in ${value}`, async () => {
    assert.match(await findingOf(plantedBuild(file, right, wrong).library, await tableCalls(value, options)), finding)
  })
}
