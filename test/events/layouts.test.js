// The ordinary ways in which people have their JSON saved.
import assert from 'node:assert/strict'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'

import fc from 'fast-check'

import { ByteSink } from '../../build/common/byte-sink.js'
import { exportEvents, ExportParquetService } from '../../dist/index.js'
import { Framer } from '../../build/sources/json/input/framer.js'
import { LineError, LineParser } from '../../build/sources/json/scan/line-parser.js'
import { filesIn, ROOT, run, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { cases, IS_LONG } from '../support/effort.js'
import { eventJson } from '../support/flowcore.js'
import { plainly, quote, secondReader, sql, typesOf } from '../support/read.js'
import { rebuild } from '../support/rebuild.js'

const clean = readFileSync(join(ROOT, 'examples/orders.jsonl'), 'utf8')
const lines = clean.trimEnd().split('\n')

const exported = (source, options) => exportEvents(source, { outputDir: tempFolder(), ...options })
const payloadsOf = async (content, options) => rebuild((await exported(tempFile(content), options)).files[0].path)
const tableOf = async ({ files: [{ path }] }) => [
  await typesOf(path),
  await rebuild(path),
  (await secondReader(path)).map(row => row.flowcore),
]
const expected = await tableOf(await exported(tempFile(clean)))

/** JSON on many lines, without a trip through JavaScript's numbers. */
const pretty = (json, indent = '  ') =>
  json.replace(/"(?:\\.|[^"\\])*"|([{[,])|([}\]])|:/g, (all, opens, closes) =>
    opens ? `${all}\n${indent}` : closes ? `\n${all}` : all === ':' ? ': ' : all,
  )
const array = `[${lines.join(',')}]`

/** A zstd frame of blocks that are stored as they are. */
function zstd(text) {
  const bytes = Buffer.from(text)
  const header = Buffer.alloc(3)
  header.writeUIntLE((bytes.length << 3) | 1, 0, 3)
  return Buffer.concat([Buffer.of(0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38), header, bytes])
}

const SAVED = {
  'a byte order mark': `\uFEFF${clean}`,
  CRLF: clean.replaceAll('\n', '\r\n'),
  CR: clean.replaceAll('\n', '\r'),
  'blank lines and padding': `\n \t\n${clean.replaceAll('\n', ' \n\n\t')}`,
  'no final newline': clean.trimEnd(),
  'UTF-16': Buffer.from(`\uFEFF${clean.replaceAll('\n', '\r\n')}`, 'utf16le'),
  'big-endian UTF-16, as an array': Buffer.from(`\uFEFF${array}`, 'utf16le').swap16(),
  'a space in its times': clean.replace(/("placedAt":"[\d-]+)T/g, '$1 '),
  escapes: clean.replace(/[^\0-~]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`),
  'the envelope in another order': clean.replace(/^\{("eventId":"[^"]*"),(.*)}$/gm, '{$2,$1}'),
  'one array': array,
  'one array, a record on each line': `\uFEFF[\r\n${lines.join(',\r\n')}\r\n]\r\n`,
  'one array with leading commas': `[ ${lines.join('\n, ')}\n]`,
  'one pretty-printed array': pretty(array),
  'pretty-printed records': lines.map(line => pretty(line, '\t')).join('\n'),
  'records run together': lines.join(''),
  'some records run together': `${lines.slice(0, 3).join('\n')}\n${lines.slice(3).join('')}`,
  gzip: gzipSync(clean),
  'gzip in two members, with padding': Buffer.concat([
    gzipSync(clean.slice(0, 999)),
    gzipSync(clean.slice(999)),
    Buffer.alloc(512),
  ]),
  'a gzipped array': gzipSync(pretty(array)),
  'zstd in two frames': Buffer.concat([zstd(clean.slice(0, 999)), zstd(clean.slice(999))]),
}

for (const [name, content] of Object.entries(SAVED)) {
  test(`the example with ${name} gives the same table`, async () => {
    assert.deepEqual(await tableOf(await exported(tempFile(content, 'data'))), expected)
  })
}

const PIPED = ['UTF-16', 'one pretty-printed array', 'gzip in two members, with padding', 'zstd in two frames']

for (const [name, content] of Object.entries(SAVED).filter(([each]) => IS_LONG || PIPED.includes(each))) {
  test(`so does standard input with ${name}`, async () => {
    assert.deepEqual(
      await tableOf(await succeeds(['-', '-s', '2020-01-01', '-o', tempFolder()], { input: content })),
      expected,
    )
  })
}

const BROKEN = {
  'a cut array': [array.slice(0, -1), /Line 1 of .* cut off/],
  'an array cut in a record': [pretty(array).slice(0, -40), /Line \d+ of .* never ends, so the file is cut off/],
  'a cut last line': [clean.slice(0, -9), /Line 8 of .* ends too early/],
  'a cut gzip file': [gzipSync(clean).subarray(0, 300), /not a whole gzip file/],
  'zeros between gzip members': [
    Buffer.concat([gzipSync(clean), Buffer.alloc(3), gzipSync(clean)]),
    /other bytes after its gzip data/,
  ],
  'a cut zstd file': [zstd(clean).subarray(0, 300), /not a whole zstd file/],
  'bytes after a zstd frame': [Buffer.concat([zstd(clean), Buffer.from('more')]), /not a whole zstd file/],
  'a missing comma between records': ['[\n{"a":1}\n{"a":2}]', /Line 3 of .* cannot go on with/],
}

for (const [name, [content, message]] of Object.entries(BROKEN)) {
  test(`${name} is an error, also with --rejects`, async () => {
    const outputDir = tempFolder()
    for (const rejects of [undefined, join(tempFolder(), 'bad')])
      await assert.rejects(exported(tempFile(content), { outputDir, rejects }), message)
    assert.deepEqual(filesIn(outputDir), [])
  })
}

test('--rejects takes all of a pretty-printed record among JSON Lines, and makes no row of its parts', async () => {
  const rejects = join(tempFolder(), 'bad.jsonl')
  const pretty = '{\n "tags": [\n  "a",\n  "b"\n ],\n "items": [\n  {"z": 1}\n ]\n}\n'
  const payloads = await payloadsOf(`{"n":0}\n${pretty}  {"n":1}\n`, { rejects })
  assert.deepEqual([payloads, readFileSync(rejects, 'utf8')], [[{ n: 0 }, { n: 1 }], pretty])
})

test('--rejects takes malformed records byte for byte, and the summary counts them', async () => {
  const rejects = join(tempFolder(), 'bad.jsonl')
  const bad = Buffer.from('{"a":\r\n  {"a":"\xE6"}\nnot json\n', 'latin1')
  const { stdout } = await run([
    tempFile(Buffer.concat([Buffer.from('{"a":1,"b\n{"a":1}\n'), bad, bad])),
    '--rejects',
    rejects,
    '-o',
    tempFolder(),
  ])
  assert.match(stdout, /^Rejected 7 malformed records.\nWrote .*: 1 row/)
  assert.deepEqual(readFileSync(rejects), Buffer.concat([Buffer.from('{"a":1,"b\n'), bad, bad]))
  const document = '[\n {"a": 1},\n {"a": 1 2,\n  "b": 3},\n {"a": 2}]'
  await assert.rejects(
    payloadsOf(document),
    /Line 3 of .* starts a record that is not valid JSON: it cannot go on with "2,/,
  )
  assert.deepEqual(
    [await payloadsOf(document, { rejects }), readFileSync(rejects, 'utf8')],
    [[{ a: 1 }, { a: 2 }], '{"a": 1 2,\n  "b": 3}\n'],
  )
  await assert.rejects(exported(rejects, { rejects }), /would overwrite the input/)
})

test('--rejects takes a first line that is cut anywhere', async () => {
  const line = '{"a":[1,{"b":2}],"c":3}'
  const rejects = join(tempFolder(), 'bad.jsonl')
  for (const end of [1, 4, 5, 6, 7, 8, 13, 16, 17, 21]) {
    assert.deepEqual(await payloadsOf(`${line.slice(0, end)}\n{"n":1}\n{"n":2}\n`, { rejects }), [{ n: 1 }, { n: 2 }])
    assert.equal(readFileSync(rejects, 'utf8'), `${line.slice(0, end)}\n`)
  }
  assert.deepEqual(await payloadsOf('{"a":[\n{"n":1}\n,{"n":2}\n]}\n'), [{ a: [{ n: 1 }, { n: 2 }] }])
})

test('arrays on lines of their own are records, however long the first is', async () => {
  const second = [{ s: 'c' }, { s: 'd' }]
  // the middle lengths end the first line where the first read of a file ends
  for (const length of [1, 262_121, 262_122, 262_123, 262_124, 3_000_000]) {
    const first = [{ s: 'x'.repeat(length) }, { s: 'b' }]
    const text = `${JSON.stringify(first)}\r\n${JSON.stringify(second)}`
    const { files } = await exported(tempFile(length % 2 ? gzipSync(text) : text))
    const rows = await secondReader(files[0].path)
    assert.deepEqual(
      rows.map(row => row._payload),
      [first, second],
    )
    assert.deepEqual(await payloadsOf(`${JSON.stringify(first)}\n\n`), first)
  }
})

test('an array after a long object is one record too', async () => {
  const { files } = await exported(tempFile([`{"s":"${'x'.repeat(300_000)}"}`, '[1,2,3]']))
  assert.deepEqual(
    (await secondReader(files[0].path)).slice(1).map(row => row._payload),
    [[1, 2, 3]],
  )
})

function folderOf(files) {
  const folder = tempFolder()
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), content)
  }
  return folder
}

test('folders, globs and several files are read in order, and what is no data is passed over', async () => {
  const folder = folderOf({
    '2024/b': gzipSync('{"n":2}'),
    '2024/a.json': '[{"n":1}]',
    '2025/c.jsonl': '{"n":3}\r\n\r\n{"n":4}',
    '2025/empty.json': '',
    '2025/_SUCCESS': '',
    '.git/x.json': '{"n":9}',
    'README.md': '[![badge](x)](y)',
    'notes.txt': 'hello',
  })
  const numbers = async source => (await rebuild((await exported(source)).files[0].path)).map(({ n }) => n).join('')
  assert.match(
    (await run([folder, '-o', tempFolder()])).stdout,
    /^Passed over \S+x.json", \S+README.md", \S+notes.txt"\./,
  )
  assert.equal(await numbers(folder), '1234')
  assert.equal(await numbers([`${folder}/**/*.jsonl`, `${folder}/2024/b`, `${folder}/20*`]), '3421')
  writeFileSync(join(folder, '2025/d.json'), '\n{"n":5}\n{"n":x}\n')
  await assert.rejects(exported(folder), /Line 3 of ".*2025\/d.json" is not valid JSON/)
  await assert.rejects(exported(`${folder}/*.csv`), /There is no file/)
})

const DOCUMENTS = [
  [
    'Records',
    {
      Records: [
        { a: 1, b: 'one' },
        { a: 2, b: 'two' },
      ],
    },
  ],
  [
    'data.items',
    {
      page: 1,
      data: {
        next: null,
        items: [
          { a: 1, b: 'one' },
          { a: 2, b: 'two' },
        ],
      },
    },
  ],
  [
    'logs[].scopes[].records',
    {
      logs: [
        { scopes: [{ records: [{ a: 1, b: 'one' }] }, { records: [] }] },
        { scopes: [{ records: [{ a: 2, b: 'two' }] }] },
      ],
    },
  ],
  ['_source', { _id: 'x', _source: { a: 1, b: 'one' } }, { _id: 'y', _source: { a: 2, b: 'two' } }],
  [
    'hits.hits[]._source',
    {
      took: 1,
      hits: {
        hits: [
          { _id: 'x', _source: { a: 1, b: 'one' } },
          { _id: 'y', _source: { a: 2, b: 'two' } },
        ],
      },
    },
  ],
]

for (const [records, ...documents] of DOCUMENTS) {
  test(`--records ${records} takes the records out, and is suggested without it`, async () => {
    for (const indent of [0, 2]) {
      const text = documents.map(each => JSON.stringify(each, null, indent)).join('\n')
      assert.deepEqual(await payloadsOf(text, { records }), [
        { a: 1, b: 'one' },
        { a: 2, b: 'two' },
      ])
      const { rows, input } = await exported(tempFile(text))
      assert.deepEqual([rows, input.suggested.records], [documents.length, records])
    }
  })
}

test('a path that matches nothing is an error, and documents without it are counted', async () => {
  const input = tempFile([{ rows: [{ a: 1 }] }, { rows: null }, { other: 1 }, { rows: [] }])
  await assert.rejects(exported(input, { records: 'Rows' }), /No document has anything at --records "Rows"/)
  await assert.rejects(exported(input, { records: 'a..b' }), /--records takes a path/)
  assert.match(
    (await run([input, '--records', 'rows', '-o', tempFolder()])).stdout,
    /^Found nothing at --records in 2 documents/,
  )
  assert.deepEqual((await exported(tempFile(clean))).input.suggested, { records: undefined, dialect: undefined })
})

test('a document past the limit is refused with the path to use, and streams with it', async () => {
  const input = tempFile(`{"Records":[${Array(70_000).fill(`{"a":"${'x'.repeat(1000)}"}`)}]}`)
  await assert.rejects(
    exported(input),
    /longer than the limit of 64 MiB. Take the records from inside it with --records "Records"/,
  )
  assert.equal((await exported(input, { records: 'Records' })).rows, 70_000)
})

const DIALECTS = {
  mongo: [
    '{"_id":{"$oid":"65a1"},"at":{"$date":{"$numberLong":"1735689600123"}},"n":{"$numberLong":"9007199254740993"},"more":[{"$numberDecimal":"1.10"},{"$date":"2025-01-01T00:00:00Z"},{"$regex":"x"}]}',
    ['65a1', '2025-01-01 00:00:00.123+00', '9007199254740993', '[1.10,"2025-01-01T00:00:00Z",{"$regex":"x"}]'],
  ],
  dynamodb: [
    '{"Item": {"S":{"S":"a"},"n":{"N":"9007199254740993"},"no":{"NULL":true},"m":{"M":{"N":{"L":[{"BOOL":true},{"NS":["+.50","007"]},{"SS":["1"]}]}}}}}',
    ['a', '9007199254740993', null, '{"N":[true,[0.50,7],["1"]]}'],
  ],
}

for (const [dialect, [line, row]] of Object.entries(DIALECTS)) {
  test(`--dialect ${dialect} unwraps exactly, and is suggested without it`, async () => {
    const { files } = await exported(tempFile([line]), { dialect })
    assert.deepEqual(await plainly(dirname(files[0].path), 'COLUMNS(*)::VARCHAR'), [row])
    assert.match((await run([tempFile([line]), '-o', tempFolder()])).stdout, new RegExp(`pass --dialect ${dialect}`))
    await assert.rejects(exported(tempFile([line, '{"a":{"N":}}']), { dialect }), /Line 2 of .* not valid JSON/)
  })
}

test('NaN and the infinities are doubles, and null with the original in _exact inside JSON', async () => {
  const read = async ({ files }) =>
    (await sql(`SELECT COLUMNS(*)::VARCHAR FROM ${quote(files[0].path)}`)).map(Object.values)
  const rows = [
    ['-inf', '{"NaN":[null,"NaN"]}', 'null', '{"deep":"{\\"NaN\\":[Infinity,\\"NaN\\"]}","mixed":"NaN"}'],
    ['nan', '[]', 'true', null],
  ]
  const text = ['{"x":-Infinity,"deep":{"NaN":[Infinity,"NaN"]},"mixed":NaN}', '{"x":NaN,"deep":[],"mixed":true}']
  assert.deepEqual(await read(await exported(tempFile(text))), rows)
  const service = new ExportParquetService(undefined, 'a', tempFolder())
  await service.process({ x: -Infinity, deep: { NaN: [Infinity, 'NaN'] }, mixed: NaN })
  await service.process({ x: NaN, deep: [], mixed: true })
  await service.done()
  assert.deepEqual(await read(service.result), rows)
  const outputDir = tempFolder()
  for (const value of ['NaN', '"x"'])
    await exported(tempFile([eventJson('f/e', `{"v":${value}}`)]), { outputDir, resume: true })
  assert.deepEqual(await plainly(outputDir, 'v, _exact'), [
    ['NaN', '{"v":"NaN"}'],
    ['x', null],
  ])
})

test('other encodings get a message, and --encoding reads them', async () => {
  for (const [encoding, bytes] of [
    ['windows-1252', Buffer.from('{"a":"\xE6\x80"}', 'latin1')],
    ['utf-16le', Buffer.from('{"a":"æ€"}', 'utf16le')],
  ]) {
    await assert.rejects(payloadsOf(bytes), /Line 1 of .* is not UTF-8 text. Name its encoding with --encoding/)
    assert.deepEqual(await payloadsOf(bytes, { encoding }), [{ a: 'æ€' }])
  }
  await assert.rejects(payloadsOf('{}', { encoding: 'klingon' }), /--encoding takes a name/)
})

/** The records that the framer and the parser find in a text that comes in two chunks, or undefined if they refuse it. */
function framed(bytes, cut) {
  const [out, framer, records] = [new ByteSink(), new Framer([]), []]
  try {
    for (const chunk of [bytes.subarray(0, cut), bytes.subarray(cut), undefined]) framer.push(chunk, out)
    for (const parser = new LineParser(out, true); parser.nextLine();)
      records.push(JSON.parse(out.bytes.toString('utf8', parser.start, parser.end)))
    return framer.documents.matched === 1 ? records : undefined
  } catch (error) {
    if (error instanceof LineError) return undefined
    throw error
  }
}

test('a document is accepted exactly when JSON.parse accepts it, wherever it is split', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom('', ...'{}[]",:\\ \n\t-+.eE01tfnu\x01')), {
    maxLength: 2,
  })
  const property = fc.property(
    fc.jsonValue({ maxDepth: 3, stringUnit: 'binary' }),
    fc.nat(2),
    damage,
    (value, indent, edits) => {
      const text = edits
        .reduce(
          (all, [at, cut, put]) => all.slice(0, at % (all.length + 1)) + put + all.slice((at % (all.length + 1)) + cut),
          JSON.stringify(value, null, indent),
        )
        .toWellFormed()
      let wanted
      try {
        const parsed = JSON.parse(text)
        wanted = Array.isArray(parsed) ? parsed : [parsed]
      } catch {
        wanted = undefined
      }
      const bytes = Buffer.from(text)
      for (let cut = 0; cut <= Math.min(bytes.length, 150); cut++)
        assert.deepEqual(framed(bytes, cut), wanted, `${text} at ${cut}`)
    },
  )
  fc.assert(property, cases(20_250_601, 400, 5000))
})

test('a zstd file must match its checksum', async () => {
  const packed = Buffer.from('28b52ffd04585900007b2261223a313233347d0ab77f3ec4', 'hex')
  assert.deepEqual(await payloadsOf(packed), [{ a: 1234 }])
  packed.write('9', packed.indexOf('1234'))
  await assert.rejects(payloadsOf(packed), /not a whole zstd file \(its checksum does not match\)/)
})
