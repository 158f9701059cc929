// Rules and erasures in exports of JSON.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { erase, exportEvents } from '../../dist/index.js'
import { cleanEnv, fails, filesIn, memoryLogger, run, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { dataset, exported } from '../support/events.js'
import { eventJson } from '../support/flowcore.js'
import { linesOf, proves } from '../support/proof.js'
import { contentsOf } from '../support/read.js'
import { assertNowhere, HASH_ENV, hashed } from '../support/redaction.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)
const log = memoryLogger()
const isClean = folder => assertNowhere(/secret/, folder)
const payloadsOf = async path => (await linesOf(path)).map(line => JSON.parse(line)).map(row => row.payload ?? row)

test('a rule reaches the payload of a near-event and the further fields of an envelope, and look-alikes are listed', async () => {
  const lines = [
    { eventId: 'a', timeBucket: '20250101000000', email: 'secret1', payload: { email: 'secret2', Email: 'plain' } },
    { eventId: 'b', payload: { email: 'secret3' } },
  ]
  const { path, log: logged } = await exported(lines, { hashColumns: ['email'] })
  assert.doesNotMatch((await linesOf(path)).join(), /secret/)
  assert.match(logged, /No rule covers "Email",/)
})

test('a name with * ignores case, reaches any depth and the metadata, and leaves the envelope alone', async () => {
  const event = { eventId: 'a', timeBucket: '20250101000000', metadata: { userId: 'secret1' } }
  const payload = { ID: 'secret2', a: [{ b: { orderId: 'secret3', n: 1 } }], c: { Note: 'secret4' }, note: 'stays' }
  const { path } = await exported([{ ...event, payload }], { hashColumns: ['*id'], dropColumns: ['C.no*'] })
  assert.deepEqual(JSON.parse((await linesOf(path))[0]), {
    ...{ ...event, metadata: { userId: hashed('secret1') } },
    payload: { ID: hashed('secret2'), a: [{ b: { orderId: hashed('secret3'), n: 1 } }], c: {}, note: 'stays' },
  })
  const deep = tempFile([`${'{"a":'.repeat(5000)}{"id":"secret"}${'}'.repeat(5000)}`])
  await assert.rejects(exportEvents(deep, { outputDir: tempFolder(), hashColumns: ['*id'] }, log), /1000 levels deep/)
})

test('a dry run shows what becomes of each key', async () => {
  const flags = ['--dry-run', '--hash-column', 'email', '--drop-column', 'phone', '--drop-column', 'a.ssn']
  const { stdout } = await run([tempFile([{ n: 1, email: 'a', phone: 'b', a: { ssn: 1 } }]), ...flags], {
    env: HASH_ENV,
  })
  assert.match(
    stdout,
    /n +BIGINT +plain\n +email +VARCHAR +hashed.*\n +a +JSON +partly redacted.*\n +phone +dropped\n +a\.ssn +dropped\n/,
  )
})

test('a dataset stops before it commits a new key that looks like a ruled one, until that is decided', async () => {
  const { add, outputDir, folder } = dataset()
  await add(
    { email: 'secret', email_kind: 'work', a: { emailKind: 'home' }, email_new: null },
    { hashColumns: ['email'] },
  )
  await add({ email_kind: 'work', a: { emailKind: 'home' }, email_count: 2 })
  const before = contentsOf(outputDir)
  for (const [payload, key] of [
    [{ email_new: 'secret' }, 'email_new'],
    [{ b: [{ Email: 'secret' }] }, 'b.Email'],
  ])
    await assert.rejects(add(payload), {
      message: new RegExp(`"${key}" looks like "email".*--hash-column "${key}".*--keep-column "${key}"`),
    })
  assert.deepEqual(contentsOf(outputDir), before)
  await add({ email_new: 'secret', email_tone: 'warm' }, { hashColumns: ['email_new'], keepColumns: ['email_tone'] })
  await add({ email_new: 'secret', email_tone: 'cold' })
  assert.deepEqual((await payloadsOf(folder)).at(-1), { email_new: hashed('secret'), email_tone: 'cold' })
  await isClean(outputDir)
})

const PEOPLE = [
  { id: 1, email: 'secret1', old: 'secret2', phone: 47, a: { ssn: 'secret3', n: 1 }, mixed: 1, tags: ['secret4'] },
  { id: 2, email: null, phone: 'secret5', a: { n: 2 }, mixed: { ssn: 'secret6' } },
  { id: 3, phone: null, mixed: 'text' },
]
const LATE = { hashColumns: ['email', '*ssn', 'tags[]', '*old*'], dropColumns: ['phone'] }

for (const options of [{}, { format: 'delta' }, { payload: true }, { nested: 'struct' }, { onConflict: 'rescue' }])
  test(`a later rule rewrites a dataset with --rewrite-history, given ${JSON.stringify(options)}`, async () => {
    const { addLines, outputDir, folder } = dataset(options)
    const lines = PEOPLE.map(payload => eventJson('f/e', payload))
    await addLines(lines.slice(0, 1), { hashColumns: ['old'] })
    await addLines(lines.slice(1))
    await assert.rejects(
      addLines(lines, LATE),
      /already holds values of .*"phone".* the only copy of [23] rows\. Pass --rewrite-history/,
    )
    assert.equal((await addLines(lines, { ...LATE, rewriteHistory: true })).rows, 0)
    await isClean(outputDir)
    await proves(outputDir, { source: tempFile(lines) })
    await addLines([eventJson('f/e', PEOPLE[0])])
    const [first, , , last] = await payloadsOf(folder)
    assert.deepEqual(first, last)
    assert.deepEqual([first.email, first.old, first.tags], [hashed('secret1'), hashed('secret2'), [hashed('secret4')]])
  })

test('erase and later rules leave nothing of a value that _exact keeps for its spelling', async () => {
  const { add, addLines, outputDir } = dataset({ nested: 'struct' })
  const payload = (n, number) => `{"n":${n},"hashed":${number},"dropped":${number},"a":[{"b":${number}}]}`
  await add(payload(1, '1.5'))
  await add([payload(2, '7.7777e3'), payload(3, '8.8888e3')])
  await assert.rejects(assertNowhere(/7\.7777e3/, outputDir))
  await erase(outputDir, { where: 'n = 2' }, log)
  await assertNowhere(/7\.7777e3|7777\.7/, outputDir)
  await addLines([], { hashColumns: ['hashed', 'a[].b'], dropColumns: ['dropped'], rewriteHistory: true })
  await assertNowhere(/8\.8888e3|8888\.8/, outputDir)
})

test('after a later rule, records without an id are not repeated, and an erased one stays out', async () => {
  const source = tempFile(
    [1, 2, 3].map(n => ({ at: '2025-01-01', kind: n % 2 ? 'odd' : 'even', n, email: `secret${n}` })),
  )
  const options = { outputDir: tempFolder(), resume: true, split: true, timeField: 'at', typeField: 'kind' }
  await exportEvents(source, options, log)
  await erase(options.outputDir, { where: 'n = 3' }, log)
  await assert.rejects(
    exportEvents(source, { ...options, hashColumns: ['kind'], rewriteHistory: true }, log),
    /laid out by --type-field/,
  )
  for (const more of [{ hashColumns: ['email'], rewriteHistory: true }, { scan: true }]) {
    const { rows, keptOut } = await exportEvents(source, { ...options, ...more }, log)
    assert.deepEqual([rows, keptOut], [0, 1])
  }
  await isClean(options.outputDir)
  assert.equal((await erase(options.outputDir, { where: `email = 'secret1'` }, log)).rows, 1)
  assert.equal((await exportEvents(source, { ...options, scan: true }, log)).keptOut, 2)
  assert.equal((await proves(options.outputDir, { source })).erased, 2)
})

test('erase refuses a name that two keys share apart from case, and says how to name each', async () => {
  const { path } = await exported([{ Email: 'a' }, { email: 'b' }, { x: 1 }])
  await assert.rejects(erase(path, { where: `email = 'b'` }, log), {
    exitCode: 2,
    message: /"Email_1" for "Email" and "email_2" for "email"/,
  })
  assert.equal((await erase(path, { where: `Email_1 = 'b'` }, log)).rows, 0)
  assert.equal((await erase(path, { where: `Email_1 = 'a' OR email_2 = 'b'` }, log)).rows, 2)
})

test('erase finds rescued values, keys past the limit on columns, and values in a column of JSON', async () => {
  const { add, folder } = dataset({ onConflict: 'rescue' })
  const wide = Object.fromEntries(Array.from({ length: 1000 }, (_, index) => [`k${index}`, 1]))
  await add([
    { id: 1, phone: 123, day: '25/03/2024', a: { b: 'x' } },
    { id: 2, phone: 5, a: 'y', ...wide },
  ])
  await add([
    { id: 3, phone: '123' },
    { id: 4, phone: 'secret' },
    { id: 5, late: 'secret' },
    { id: 6, late: 8 },
    { id: 7 },
  ])
  const erased = async where => (await erase(folder, { where, dryRun: true }, log)).rows
  const counts = {
    [`phone = '123'`]: 2,
    [`phone IN ('secret', '5')`]: 2,
    'phone > 100': 2,
    [`late = 'secret'`]: 1,
    'late > 7': 1,
  }
  for (const [where, count] of Object.entries({
    ...counts,
    [`a.b = 'x' OR a = 'y'`]: 2,
    [`day < '2024-01-01'`]: 0,
    [`day > current_date`]: 0,
  }))
    assert.equal(await erased(where), count, where)
  await erase(folder, { where: `phone = 'secret' OR late = 'secret'` }, log)
  await isClean(folder)
})

test('erase takes the example of a value out of every part of a one-off export', async () => {
  const lines = Array.from({ length: 30_000 }, (_, n) => ({ n, who: n === 29_999 ? 'secret@x' : n }))
  const outputDir = tempFolder()
  const { files } = await exportEvents(tempFile(lines), { outputDir, fileSizeThreshold: '20KB' }, log)
  assert.ok(files.length > 1)
  await erase(outputDir, { where: `who = 'secret@x'` }, log)
  await isClean(outputDir)
})

test('a key that is personal data itself goes with the only rows that had it', async () => {
  const rows = [
    { id: 1, 'secret@x': true, coupon: 'a' },
    { id: 2, 'bob@x': true },
  ]
  const [{ path }, { add, folder, outputDir }] = [await exported(rows), dataset({ format: 'delta' })]
  await add(rows)
  for (const place of [path, folder]) {
    await erase(place, { where: 'id = 1' }, log)
    assert.equal((await erase(place, { where: `coupon = 'a'` }, log)).rows, 0)
    assert.deepEqual(await payloadsOf(place), [rows[1]])
  }
  await isClean(outputDir)
  await isClean(path.replace(/[^/]*$/, ''))
})

test('records that differ only in a dropped value stay apart, under a key', async () => {
  const [outputDir, files] = [tempFolder(), ['secret1', 'secret2'].map(email => tempFile([{ t: '2025-01-01', email }]))]
  const words = [files[0], '-o', outputDir, '--resume', '--time-field', 't', '--drop-column', 'email']
  await fails(words, /needs --id-field or a key in EXPORT_HASH_KEY/, { code: 2 })
  await fails([...words, '--drop-column', 't'], /--time-field "t" cannot be dropped/, { code: 2, env: HASH_ENV })
  await succeeds(words, { env: HASH_ENV })
  for (const file of [files[1], files[0]]) await exportEvents(file, { outputDir, resume: true }, log)
  assert.equal((await linesOf(outputDir)).length, 2)
  await proves(outputDir, { source: files })
  await fails([files[1], '-o', outputDir, '--resume'], /need a key/, { code: 2 })
  await isClean(outputDir)
})

test('an erased record without an id stays out after a rule that only it would have met', async () => {
  const [outputDir, records] = [tempFolder(), [{ t: '2025-01-01', who: 'secret', phone: '1' }, { t: '2025-01-02' }]]
  const source = tempFile(records)
  const write = options => exportEvents(source, { outputDir, resume: true, timeField: 't', ...options }, log)
  await write()
  await erase(outputDir, { where: `who = 'secret'` }, log)
  for (const options of [{ hashColumns: ['phone'] }, { scan: true }]) assert.equal((await write(options)).rows, 0)
  await isClean(outputDir)
})

test('a key that is data shows in no message or setting about look-alikes', async () => {
  const { add, outputDir } = dataset()
  const by = key => ({ email: 'a', by: { [key]: { email2: 'b' }, 'email@x': 'c' } })
  await add(by('alice'), { hashColumns: ['email'] })
  await add(by('bob'))
  await assert.rejects(add({ by: { carol: { email3: 'c' } } }), /The new key "by\.\*\.email3" looks/)
  const states = filesIn(outputDir).filter(path => path.endsWith('.json'))
  const text = states.map(path => readFileSync(join(outputDir, path), 'utf8')).join()
  assert.match(text, /"plainColumns":\["by\.\*\.email2"]/)
})
