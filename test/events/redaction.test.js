// --drop-column and --hash-column for events.
import assert from 'node:assert/strict'
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import fc from 'fast-check'

import { ExportParquetService } from '../../dist/index.js'
import { ByteSink } from '../../build/common/byte-sink.js'
import { Redactor } from '../../build/sources/json/redactor.js'
import { fails, filesIn, memoryLogger, run, start, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { eventJson, Flowcore } from '../support/flowcore.js'
import { parquetFiles, plainly } from '../support/read.js'
import { rebuild } from '../support/rebuild.js'
import { assertNoLeak, HASH_ENV, hashed } from '../support/redaction.js'

Object.assign(process.env, HASH_ENV)
const options = { env: HASH_ENV }
const PLAIN = ['--compression', 'none']
const RULES = [
  '--hash-column',
  'customer.email',
  '--drop-column',
  'items[].note',
  '--drop-column',
  'phone',
  '--hash-column',
  'id',
]
const ORDER = {
  id: 42,
  phone: 'secret1',
  customer: { email: 'secret@é.no', n: 1 },
  items: [{ note: 'secret2', sku: 'a' }, { sku: 'b' }],
}
const REDACTED = {
  id: hashed('42'),
  customer: { email: hashed('secret@é.no'), n: 1 },
  items: [{ sku: 'a' }, { sku: 'b' }],
}

test('values are dropped and hashed wherever they would land', async () => {
  const out = tempFolder()
  const wide = Object.fromEntries(Array.from({ length: 1001 }, (_, n) => [`k${n}`, n]))
  const lines = [
    eventJson('f/e', ORDER),
    '{"id":"42","ph\\u006fne":"secret\\ud800","phone":NaN,"customer":[{"email":null}],"customer.email":"secret3"}',
    '[{"phone":"secret4"}]',
    { ...wide, phone: 'secret5' },
  ]
  const { stderr, ...result } = await succeeds(
    [tempFile(lines), '-o', out, ...PLAIN, ...RULES, '--log-level', 'debug'],
    options,
  )
  assertNoLeak(out, stderr, JSON.stringify(result))
  assert.deepEqual((await rebuild(result.files[0].path)).slice(0, 2), [
    REDACTED,
    { id: hashed('42'), customer: [{ email: null }], 'customer.email': hashed('secret3') },
  ])
})

test('the redactor agrees with a model, in any layout', () => {
  const key = fc.constantFrom('a', 'b', 'c')
  const { value } = fc.letrec(tie => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(1, 'x', '"]', null, true),
      fc.array(tie('value'), { maxLength: 3 }),
      fc.dictionary(key, tie('value')),
    ),
  }))
  const model = (each, [first, ...rest], action) => {
    if (Array.isArray(each)) return each.map(element => model(element, [first, ...rest], action))
    if (typeof each !== 'object' || each === null || !(first in each)) return each
    const own = each[first]
    const whole = own === null ? null : hashed(typeof own === 'string' ? own : JSON.stringify(own))
    return { ...each, [first]: rest.length > 0 ? model(own, rest, action) : action === 'hash' ? whole : undefined }
  }
  const property = (record, path, action, indent) => {
    const out = new ByteSink()
    const redactor = new Redactor({ drop: [], hash: [], [action]: [path.join('.')], secret: HASH_ENV.EXPORT_HASH_KEY })
    redactor.redactValue(Buffer.from(JSON.stringify(record, null, indent)), out)
    assert.equal(JSON.stringify(JSON.parse(out.contents())), JSON.stringify(model(record, path, action)))
  }
  fc.assert(
    fc.property(
      value,
      fc.array(key, { minLength: 1, maxLength: 3 }),
      fc.constantFrom('drop', 'hash'),
      fc.constantFrom(0, 1),
      property,
    ),
    { seed: 1, numRuns: 3000 },
  )
})

test('metadata and the elements of an array can be named', async () => {
  const line = {
    ...JSON.parse(eventJson('f/e', { to: ['secret1', 'secret2'] })),
    metadata: { user: 'secret3', app: 'x' },
  }
  const out = tempFolder()
  await succeeds(
    [tempFile([line]), '-o', out, ...PLAIN, '--hash-column', 'to[]', '--drop-column', 'flowcore.metadata.user'],
    options,
  )
  assert.deepEqual(await plainly(out, `"to", flowcore -> 'metadata'`), [
    [JSON.stringify(['secret1', 'secret2'].map(hashed)), '{"app":"x"}'],
  ])
  assertNoLeak(out)
})

for (const mode of [[], ['--resume'], ['--split']]) {
  test(`a typo, a missing key or a malformed record publishes and shows nothing ${mode}`, async () => {
    const out = tempFolder()
    const args = (...lines) => [tempFile([eventJson('f/e', ORDER), ...lines]), '-o', out, ...mode, ...RULES]
    await fails([...args(), '--drop-column', 'customer.emial'], /Nothing matches "customer.emial"/, {
      ...options,
      code: 2,
    })
    await fails(args(), /need a key in EXPORT_HASH_KEY/, { code: 2 })
    await fails([...args(), '--rejects', join(out, 'bad')], /--rejects would keep/, { ...options, code: 2 })
    const broken = await fails(args('{"phone":secret}'), /Line 2 of .* is not valid JSON/, options)
    const inArray = await fails([tempFile('[{"id":1}\n"secret"]'), ...args().slice(1)], /not valid JSON/, options)
    assertNoLeak(out, broken.stderr, inArray.stderr)
    assert.deepEqual(parquetFiles(out), [])
  })
}

test('a dataset keeps its rules, refuses another key, and takes a rule for values that it has only with a flag', async () => {
  const out = tempFolder()
  const args = (payload, ...flags) => [tempFile([eventJson('f/e', payload)]), '-o', out, '--resume', ...PLAIN, ...flags]
  await succeeds(args(ORDER, ...RULES), options)
  await succeeds(args(ORDER), options)
  await succeeds(args({ n: 1 }, ...RULES), options)
  await succeeds(args({ ssn: 'secret' }, '--drop-column', 'ssn'), options)
  await fails(args(ORDER), /hashed with another key/, { env: { EXPORT_HASH_KEY: 'another' } })
  await fails(args(ORDER), /need a key/, { code: 2 })
  await fails(args(ORDER, '--drop-column', 'customer.n'), /already holds values of "customer.n".* 2 rows/, options)
  await fails([...args(ORDER), '--rejects', join(out, 'bad')], /--rejects would keep/, { ...options, code: 2 })
  for (const name of filesIn(out).filter(each => each.endsWith('.json'))) rmSync(join(out, name))
  await succeeds(args({ ...ORDER, ssn: 'secret' }), options)
  assert.deepEqual((await plainly(join(out, 'events'), 'id')).flat(), [...Array(3).fill(hashed('42')), null, null])
  assertNoLeak(out)
})

test('under --split a new event type takes the rules of the others, and an id is copied as its hash', async () => {
  const out = tempFolder()
  const args = kind => [
    tempFile([{ kind, user: 'secret1', phone: 'secret2' }]),
    '-o',
    out,
    '--resume',
    '--split',
    ...PLAIN,
  ]
  await succeeds(
    [...args('a'), '--type-field', 'kind', '--id-field', 'user', '--hash-column', 'user', '--drop-column', 'phone'],
    options,
  )
  await succeeds(args('b'), options)
  assert.deepEqual(await plainly(out, `kind, flowcore ->> 'eventId'`), [
    ['a', hashed('secret1')],
    ['b', hashed('secret1')],
  ])
  assertNoLeak(out)
})

test('a live export redacts, fails on a name that matches nothing, and warns of such a pattern', async () => {
  const [out, flowcore] = [tempFolder(), await Flowcore.start()]
  flowcore.add('f/e', ORDER)
  const flags = ['-o', out, ...PLAIN, ...RULES, '--roll-interval', '300ms', '--drop-column']
  const env = { ...flowcore.env, ...HASH_ENV }
  assert.equal((await run([flowcore.url(), ...flags, 'fax'], { env })).code, 2)
  assert.deepEqual(parquetFiles(out), [])
  const running = start([flowcore.url(), ...flags, 'fax*'], { env })
  await running.logged(/Nothing matches \\"fax\*\\"[^]*Published/)
  const { code, stderr } = await running.stop()
  assert.equal(code, 0)
  assert.deepEqual(await rebuild(parquetFiles(out)[0]), [REDACTED])
  assertNoLeak(out, stderr)
})

test('the service redacts', async () => {
  const rules = { dropColumns: ['phone', 'items[].note'], hashColumns: ['id', 'customer.email'] }
  const service = new ExportParquetService(memoryLogger(), 'a', tempFolder(), rules)
  await service.process(ORDER)
  await service.done()
  assert.deepEqual(await rebuild(service.result.files[0].path), [REDACTED])
})
