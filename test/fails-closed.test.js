// Runs that would lose, double or leak rows with exit 0, unless they are refused.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { cpSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'

import { shardFilter } from '../build/common/shard.js'
import { shardNameOf } from '../build/sources/postgres/tables.js'
import { erase, exportEvents, ExportParquetService, IncompleteErasure, mirrorPostgres } from '../dist/index.js'
import {
  cleanEnv,
  fails,
  filesIn,
  loseState,
  memoryLogger,
  start,
  run,
  succeeds,
  tempFile,
  tempFolder,
} from './support/cli.js'
import { logs, TIME } from './support/logs.js'
import { database } from './support/postgres.js'
import { disproves, linesOf, proves } from './support/proof.js'
import { parquetFiles } from './support/read.js'
import { HASH_ENV } from './support/redaction.js'
import { startPostgres } from './support/servers.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)
const log = memoryLogger()
const TABLE = `CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, '2025-06-01')`
const dated = (day, more) => ({ at: `2025-06-0${day}T10:00:00Z`, ...more })
const byDay = outputDir => ({ outputDir, timeField: 'at', partitionBy: 'day' })

test('verify takes no further source after a stream', async () => {
  const [source, outputDir] = [tempFile([{ n: 1 }]), tempFolder()]
  await exportEvents(source, { outputDir }, log)
  await fails(['verify', outputDir, '--source', 'https://flowcore.io/a/b/*', source], /in turn/, { code: 2 })
})

test('an output inside its source folder is not proved until its files are named', async () => {
  const source = tempFolder()
  const [file, outputDir] = [join(source, 'in.jsonl'), join(source, 'out')]
  writeFileSync(file, '{"n":1}\n')
  await exportEvents(source, { outputDir }, log)
  assert.match((await disproves(outputDir, { source })).faults.join(), /would be deleted with that/)
  await proves(outputDir, { source: file })
})

test('verify names a wrong key, and adds a flag for reading to the remembered ones', async () => {
  const [source, out] = [tempFile([{ items: [{ email: 'a' }] }]), tempFolder()]
  await succeeds([source, '-o', out, '--records', 'items', '--hash-column', 'email'], { env: HASH_ENV })
  await succeeds(['verify', out, '--encoding', 'utf-8', '--source', source], { env: HASH_ENV })
  await fails(['verify', out, '--source', source], /another key/, {
    env: { EXPORT_HASH_KEY: 'another-long-random-key' },
  })
})

test('cat fails on a missing part, a missing file of a snapshot and a changed byte', async () => {
  const [outputDir, db, snapshot] = [tempFolder(), await database(TABLE), tempFolder()]
  const source = tempFile(Array.from({ length: 20_000 }, (_, n) => ({ text: `value ${n}` })))
  await exportEvents(source, { outputDir, filename: 'x', fileSizeThreshold: '100KB', compression: 'none' }, log)
  const [first, second] = parquetFiles(outputDir)
  const bytes = readFileSync(second)
  bytes.write('V', bytes.indexOf('value'))
  writeFileSync(second, bytes)
  await assert.rejects(linesOf(outputDir), /is damaged/)
  rmSync(first)
  await assert.rejects(linesOf(outputDir), /Part 1 of x is missing/)
  await succeeds(['postgres', 'snapshot', '-o', snapshot], db)
  rmSync(parquetFiles(snapshot)[0])
  await assert.rejects(linesOf(snapshot), /is missing/)
})

test('an input that has been emptied does not replace its export', async () => {
  const [source, options] = [tempFile([{ n: 1 }]), { outputDir: tempFolder(), filename: 'x', overwrite: true }]
  const { files } = await exportEvents(source, options, log)
  writeFileSync(source, '')
  await assert.rejects(exportEvents(source, options, log), /has no records for .*x\.parquet, so nothing was replaced/)
  assert.deepEqual(await linesOf(files[0].path), ['{"n":1}'])
  rmSync(files[0].path)
  for (let run = 0; run < 2; run++) assert.equal((await exportEvents(source, options, log)).rows, 0)
})

test('two carried fields cannot share a name', async () => {
  const [source, outputDir] = [tempFile([{ user: { id: 1 }, org: { id: 2 }, items: [{ n: 3 }] }]), tempFolder()]
  const exported = (...carry) => exportEvents(source, { outputDir, records: 'items', carry }, log)
  await assert.rejects(exported('user.id', 'org.id'), /"id" already.*outer_id=org\.id/)
  await exported('user.id', 'outer_id=org.id')
  assert.deepEqual(await linesOf(outputDir), ['{"n":3,"id":1,"outer_id":2}'])
})

test('a dataset does not change its dialect', async () => {
  const [source, options] = [tempFile([dated(1, { n: { $numberLong: '1' } })]), byDay(tempFolder())]
  await exportEvents(source, options, log)
  await assert.rejects(exportEvents(source, { ...options, dialect: 'mongo', scan: true }, log), /without --dialect/)
})

test('a rebuilt state has a rule that only the newest file names', async () => {
  const outputDir = tempFolder()
  const add = (record, more) => exportEvents(tempFile([record]), { ...byDay(outputDir), ...more }, log)
  await add(dated(2, { n: 1 }))
  await add(dated(1, { email: 'secret' }), { hashColumns: ['email'] })
  loseState(outputDir)
  await add(dated(3, { email: 'secret too' }))
  assert.doesNotMatch((await linesOf(outputDir)).join(), /secret/)
})

test('erase and cat fail while a file is away, and work once it is back', async () => {
  const [outputDir, away] = [tempFolder(), join(tempFolder(), 'away')]
  await exportEvents(tempFile([dated(1, { who: 'ann' }), dated(2, { who: 'bob' })]), byDay(outputDir), log)
  const [[file], words] = [parquetFiles(outputDir), ['erase', outputDir, '--where', `who = 'ann'`]]
  renameSync(file, away)
  for (const each of [words, [...words, '--dry-run'], ['cat', outputDir]]) await fails(each, /day=01.* is missing/)
  assert.match((await run(['cat', outputDir, '--allow-missing-files'])).stdout, /^.*"bob".*\n$/)
  assert.equal((await succeeds([...words, '--dry-run', '--allow-missing-files'])).rows, 0)
  renameSync(away, file)
  assert.equal((await succeeds(words)).rows, 1)
})

test('erase fails without a file of an archive, of its superseded rows or of a snapshot', async () => {
  const db = await database(`${TABLE}; ALTER TABLE t ADD v text; INSERT INTO t VALUES (2, '2025-06-02')`)
  const [out, away] = [tempFolder(), join(tempFolder(), 'away')]
  for (const change of ['', `UPDATE t SET v = 'new'`]) {
    await db.query(change)
    await succeeds(['postgres', 'sync', '--once', '-o', join(out, 'archive')], db)
  }
  await succeeds(['postgres', 'snapshot', '-o', join(out, 'snapshot')], db)
  for (const [path, folder] of [['archive/table=t'], ['archive/table=t', 'archive/_superseded'], ['snapshot']]) {
    const [file] = parquetFiles(join(out, folder ?? path))
    renameSync(file, away)
    await fails(['erase', join(out, path), '--where', 'id = 1'], /\.parquet is missing/)
    renameSync(away, file)
  }
  assert.equal((await succeeds(['erase', out, '--where', 'id = 1'])).rows, 2)
})

test('erase fails without a part of a one-off export', async () => {
  const outputDir = tempFolder()
  const source = tempFile(Array.from({ length: 40_000 }, (_, n) => ({ n, text: randomUUID() })))
  const { files } = await exportEvents(source, { outputDir, filename: 'all', fileSizeThreshold: '200KB' }, log)
  rmSync(files[0].path)
  await fails(['erase', outputDir, '--where', 'n = 1'], /Part 1 of all is missing/)
})

test('a file that was away during an erasure is not taken back', async () => {
  const [outputDir, away] = [tempFolder(), join(tempFolder(), 'away')]
  const source = tempFile([dated(1, { who: 'ann' }), dated(2, { who: 'bob' })])
  await exportEvents(source, byDay(outputDir), log)
  const [file] = parquetFiles(outputDir)
  renameSync(file, away)
  await erase(outputDir, { where: `who = 'ann'`, allowMissingFiles: true }, log)
  renameSync(away, file)
  await disproves(outputDir)
  await assert.rejects(exportEvents(source, byDay(outputDir), log), /was away while rows were erased/)
  await assert.rejects(erase(outputDir, { where: `who = 'ann'` }, log), IncompleteErasure)
  rmSync(file)
  await exportEvents(source, byDay(outputDir), log)
})

test('nor is one that missed a rule, also once the state has been rebuilt', async () => {
  const [outputDir, away] = [tempFolder(), join(tempFolder(), 'away')]
  const source = tempFile([dated(1, { who: 'ann' }), dated(2, { who: 'bob' })])
  const ruled = () => exportEvents(source, { ...byDay(outputDir), hashColumns: ['who'], rewriteHistory: true }, log)
  await exportEvents(source, byDay(outputDir), log)
  const [file] = parquetFiles(outputDir)
  renameSync(file, away)
  await ruled()
  renameSync(away, file)
  await assert.rejects(linesOf(outputDir), /was away while/)
  loseState(outputDir)
  await assert.rejects(ruled(), /was away while/)
})

test('a mistyped --exclude starts no archive or mirror, and a dropped table may stay excluded', async () => {
  for (const job of ['sync', 'mirror']) {
    const db = await database(`${TABLE}; CREATE TABLE audit (LIKE t)`)
    const words = ['postgres', job, '--once', '-o', tempFolder(), '--exclude']
    await fails([...words, 'audti'], /--exclude names "audti"/, { ...db, code: 2 })
    await succeeds([...words, 'audit'], db)
    await db.query('DROP TABLE audit')
    await succeeds([...words, 'audit'], db)
  }
})

for (const job of ['sync', 'mirror']) {
  test(`${job} refuses a mistyped --exclude that is added later, and one whose table has been renamed`, async () => {
    const db = await database(`${TABLE}; CREATE TABLE old AS TABLE t`)
    const out = tempFolder()
    const words = (...names) => ['postgres', job, '--once', '-o', out, ...names.map(name => `--exclude=${name}`)]
    await succeeds(words(), db)
    await db.query('CREATE TABLE audit AS TABLE t; DROP TABLE old')
    for (const typo of ['audti', 'Aud*']) await fails(words(typo), /--exclude names/, { ...db, code: 2 })
    await succeeds(words('audit', 'old'), db)
    await db.query('ALTER TABLE audit RENAME TO trail')
    await fails(words('audit'), /--exclude names "audit"/, { ...db, code: 2 })
    assert.doesNotMatch(filesIn(out).join(), /audit|trail/)
    await db.query('DROP TABLE trail')
    for (const names of [['audit'], [], ['audit']]) await succeeds(words(...names), db)
  })

  test(`${job} does not start as a service with a mistyped rule`, async () => {
    const [db, out] = [await database(`${TABLE}; ALTER TABLE t ADD email text`), tempFolder()]
    const words = ['postgres', job, '-o', out, '--http-port', '0', '--drop-column']
    await fails([...words, 'emial'], /Nothing matches "emial"/, { ...db, code: 2 })
    assert.deepEqual(parquetFiles(out), [])
    const running = start([...words, 'ssn*'], db)
    await running.logged(/Nothing matches[^]*Checked 1 table/)
    assert.equal((await running.stop()).code, 0)
  })
}

test('a broken link among the inputs fails an export and its proof, unless it is left out', async () => {
  const [source, outputDir] = [tempFolder(), tempFolder()]
  writeFileSync(join(source, 'a.jsonl'), '{"at":"2025-06-01T10:00:00Z"}\n')
  symlinkSync('nowhere', join(source, '.#a.jsonl'))
  await exportEvents(source, { outputDir }, log)
  symlinkSync('unmounted', join(source, 'b.jsonl'))
  const broken = /b\.jsonl.* is a link to .*unmounted.*, which is missing/
  for (const input of [source, `${source}/*.jsonl`, `${source}/**/a.jsonl`]) {
    for (const flags of [[], ['--time-field', 'at', '--once'], ['--run-id', 'one', '--shard', '0/1']])
      await fails([input, '-o', tempFolder(), ...flags], broken)
    await fails(['verify', outputDir, '--source', input], broken)
  }
  await proves(outputDir, { source: `${source}/a*` })
  await proves(outputDir, { source, exclude: ['b.jsonl'] })
  assert.equal((await succeeds([source, '-o', tempFolder(), '--exclude', 'b.jsonl'])).rows, 1)
})

test('a live export outlasts a link that breaks while it runs, and then takes its file', async () => {
  const [source, outputDir, target] = [tempFolder(), tempFolder(), join(tempFolder(), 'b.jsonl')]
  const running = start([source, '-o', outputDir, '--time-field', 'at', '--live', '--roll-interval', '300ms'])
  await running.logged(/Caught up/)
  symlinkSync(target, join(source, 'b.jsonl'))
  await running.logged(/is a link to/)
  writeFileSync(target, '{"at":"2025-06-01T10:00:00Z"}\n')
  await running.logged(/Published/)
  assert.equal((await running.stop()).code, 0)
  await proves(outputDir, { source })
})

for (const [job, again] of Object.entries({ snapshot: '--overwrite', sync: '--once', mirror: '--once' })) {
  const columns = `(id int PRIMARY KEY, created_at timestamptz DEFAULT '2025-01-01Z')`
  const tables = `CREATE TABLE t ${columns}; CREATE TABLE secrets ${columns}; INSERT INTO t VALUES (1)`

  test(`${job} keeps to a pattern of --exclude until --table names a table that fits it`, async () => {
    const db = await database(tables)
    const words = ['postgres', job, again, '-o', tempFolder()]
    await succeeds([...words, '--exclude', 'sec*'], db)
    await fails(words, /left out "public.secrets", as "sec\*". Pass --exclude 'sec\*'/, { ...db, code: 2 })
    await succeeds([...words, '--table', 'secrets'], db)
    await db.query(`CREATE TABLE second ${columns}`)
    await succeeds(words, db)
  })

  test(`${job} keeps out a table that is renamed out of a pattern, unless it takes an exported one's place`, async () => {
    const db = await database(`${tables}; CREATE TABLE second ${columns}; INSERT INTO second VALUES (7)`)
    const words = ['postgres', job, again, '-o', tempFolder(), '--exclude', 'sec*']
    await succeeds(words, db)
    await db.query('ALTER TABLE secrets RENAME TO former')
    await succeeds([...words, '--table', 't'], db)
    await fails(words, /left out "public.former", as "sec\*". Pass --exclude public.former/, { ...db, code: 2 })
    await db.query('DROP TABLE t; ALTER TABLE second RENAME TO t')
    await succeeds([...words, '--exclude', 'former'], db)
    assert.match(String(await linesOf(words[4])), /"id":7/)
  })

  test(`${job} keeps out an excluded table that is made anew, or attached while it fits a pattern`, async () => {
    const db = await database(
      `${tables}; CREATE TABLE p ${columns} PARTITION BY LIST (id); CREATE TABLE tmp_p ${columns}`,
    )
    const words = ['postgres', job, again, '-o', tempFolder(), '--exclude', 'tmp_*']
    await succeeds([...words, '--exclude', 'secrets'], db)
    await db.query(`DROP TABLE secrets; CREATE TABLE secrets ${columns}`)
    await fails(words, /left out "public.secrets", as "secrets"/, { ...db, code: 2 })
    await db.query(`DROP TABLE secrets; INSERT INTO tmp_p VALUES (9); ALTER TABLE p ATTACH PARTITION tmp_p DEFAULT`)
    await fails(words, /"public.tmp_p", whose rows would now go with its parent/, { ...db, code: 2 })
    await db.query('ALTER TABLE tmp_p RENAME TO rest')
    await succeeds(words, db)
    assert.match(String(await linesOf(words[4])), /"id":9/)
  })

  test(`a shard of ${job} that has no table remembers --exclude`, async () => {
    const [db, out] = [await database(tables), tempFolder()]
    const has = (shard, name) => shardFilter(shard)(shardNameOf({ schema: 'public', name }))
    const shard = [0, 1, 2, 3, 4].map(index => `${index}/5`).find(each => has(each, 'secrets') && !has(each, 't'))
    const words = ['postgres', job, again, '-o', out, '--shard', shard]
    await succeeds([...words, '--exclude', 'secrets'], db)
    assert.deepEqual(parquetFiles(out), [])
    await fails(words, /left out "public.secrets"/, { ...db, code: 2 })
  })

  test(`${job} keeps the rules and erasures of a table that is renamed while its state is lost`, async () => {
    const [db, out] = [await database(`${tables}, (2); ALTER TABLE t ADD v text DEFAULT 'plain'`), tempFolder()]
    const [words, env] = [['postgres', job, again, '-o', out], { env: { ...db.env, ...HASH_ENV } }]
    const folderOf = name => join(out, job === 'sync' ? `table=${name}` : `public.${name}`)
    await succeeds([...words, '--hash-column', 'v'], env)
    await erase(out, { where: 'id = 1' }, log)
    loseState(out)
    await db.query('ALTER TABLE t RENAME TO u')
    await fails(words, /would come back. Put its folder _erased in/, env)
    cpSync(join(folderOf('t'), '_erased'), join(folderOf('u'), '_erased'), { recursive: true })
    await succeeds(words, env)
    assert.match(String(await linesOf(folderOf('u'))), /^\{"id":2,[^{]*"v":"[0-9a-f]{64}"}$/)
  })

  test(`${job} keeps to --exclude after its state is lost, though no file has been written since`, async () => {
    const [db, out] = [await database(tables), tempFolder()]
    const words = ['postgres', job, again, '-o', out]
    await succeeds([...words, '--table', 't'], db)
    await succeeds([...words, '--exclude', 'secrets'], db)
    for (const round of ['first', 'second']) {
      loseState(out)
      await fails(words, /left out "public.secrets"/, { ...db, code: 2 })
      await succeeds([...words, ...(round === 'first' ? ['--table', 't'] : ['--exclude', 'secrets'])], db)
      await fails(words, /left out "public.secrets"/, { ...db, code: 2 })
    }
    const proof = ['verify', out, '--source', 'postgres', '--exclude', 'secrets']
    rmSync(
      join(
        out,
        filesIn(out).find(name => name.endsWith('_excluded.json')),
      ),
    )
    assert.match((await run(proof, db)).stdout, /_excluded.json is missing. Run the export again/)
    await succeeds([...words, '--exclude', 'secrets'], db)
    await succeeds(proof, db)
  })

  test(`${job} does not start a table anew whose folder is gone with its erasures`, async () => {
    const [db, out] = [await database(`${tables}, (2)`), tempFolder()]
    const [words, name] = [['postgres', job, again, '-o', out], job === 'sync' ? 'table=t' : 'public.t']
    await succeeds(words, db)
    // given the table's own folder, erase writes nothing beside it, and the next export does
    await erase(job === 'mirror' ? join(out, name) : out, { where: 'id = 1' }, log)
    if (job === 'mirror') await succeeds(words, db)
    rmSync(join(out, name), { recursive: true })
    await fails(words, /Rows were erased from .* and would come back/, db)
    await db.query('DELETE FROM t WHERE id = 1')
    rmSync(join(out, '_erased', name, 'marker'))
    await succeeds(words, db)
    await succeeds(['verify', out, '--source', 'postgres'], db)
  })

  test(`${job} takes a table that it has left out only once --table names it`, async () => {
    const db = await database(tables)
    const words = ['postgres', job, again, '-o', tempFolder()]
    await succeeds([...words, '--exclude', 'secrets'], db)
    await fails(words, /left out "public.secrets", as "secrets"/, { ...db, code: 2 })
    await db.query(`ALTER TABLE secrets RENAME TO former; CREATE TABLE secrets (LIKE former INCLUDING ALL)`)
    await fails([...words, '--exclude', 'secrets'], /--table public.former/, { ...db, code: 2 })
    await succeeds([...words, '--table', 'public.former'], db)
    await db.query(`INSERT INTO former VALUES (1)`)
    assert.equal((await succeeds([...words, '--exclude', 'secrets'], db)).rows, job === 'snapshot' ? 2 : 1)
  })
}

test('a new table that fits a pattern of --exclude changes the state of one table only', async () => {
  const [db, out] = [await database(`${TABLE}; CREATE TABLE u (LIKE t INCLUDING ALL)`), tempFolder()]
  const words = ['postgres', 'mirror', '--once', '-o', out, '--exclude', 'tmp_*']
  const copyOf = name => readFileSync(join(out, `public.${name}/_excluded.json`), 'utf8')
  await succeeds(words, db)
  const before = copyOf('t')
  await db.query('CREATE TABLE tmp_a (LIKE t)')
  await succeeds(words, db)
  assert.deepEqual([copyOf('t') === before, copyOf('u') === before], [false, true])
})

test('a snapshot takes the rows that the last one has left out only when they are asked for', async () => {
  const [db, out] = [await database(`${TABLE}, (2, NULL)`), tempFolder()]
  const words = ['postgres', 'snapshot', '--overwrite', '-o', out]
  const isRefused = () => fails(words, /Pass --where 'id > 1' again, or --where true for all/, { ...db, code: 2 })
  assert.equal((await succeeds([...words, '--where', 'id > 1'], db)).rows, 1)
  await isRefused()
  await fails([...words, '--where', ''], /only some of its rows/, { ...db, code: 2 })
  loseState(out)
  await isRefused()
  assert.equal((await succeeds([...words, '--where', 'id > 1'], db)).rows, 1)
  await db.query('ALTER TABLE t RENAME TO u')
  await isRefused()
  assert.equal((await succeeds([...words, '--where', 'true'], db)).rows, 2)
  assert.equal((await succeeds(words, db)).rows, 2)
})

test('a new type of a split output gets its rules after the state is lost', async () => {
  const outputDir = tempFolder()
  const run = (record, more) =>
    exportEvents(
      tempFile([record]),
      { outputDir, resume: true, split: true, idField: 'k', typeField: 'k', ...more },
      log,
    )
  await run({ k: 'a', email: 'secret' }, { hashColumns: ['email'] })
  loseState(outputDir)
  await run({ k: 'b', email: 'secret' })
  assert.doesNotMatch(String(await linesOf(outputDir)), /secret/)
})

test('a split output keeps to --exclude when it is shared out otherwise', async () => {
  const source = tempFolder()
  for (const name of ['a', 'secret']) writeFileSync(join(source, `${name}.log`), `{"k":"${name}"}\n`)
  const words = [source, '--once', '--split', '--id-field', 'k', '--type-field', 'k', '-o', tempFolder()]
  await succeeds([...words, '--exclude', 'secret.log'])
  for (const shard of ['0/2', '1/2']) await fails([...words, '--shard', shard], /leaves out "secret.log"/, { code: 2 })
})

test('erase refuses the files of a table without its state, since the next export would bring the rows back', async () => {
  const [source, outputDir] = [tempFile([{ n: 1 }, { n: 2 }]), tempFolder()]
  const run = () => exportEvents(source, { outputDir, resume: true, idField: 'n' }, log)
  const [{ path }] = (await run()).files
  await assert.rejects(erase(path, { where: 'n = 1' }, log), /Give the table's folder/)
  loseState(outputDir)
  await assert.rejects(erase(outputDir, { where: 'n = 1' }, log), ({ result }) => result.rows === 0)
  await run()
  assert.equal((await erase(outputDir, { where: 'n = 1' }, log)).rows, 1)
  assert.equal((await run()).rows, 0)
})

test('a growing file of documents is refused at once if a record in it can never end', async () => {
  const source = tempFile('{"n":1}\n{"n":2,\n{"n":3}\n')
  const options = { outputDir: tempFolder(), resume: true, idField: 'n', records: '.' }
  await assert.rejects(
    exportEvents(source, options, log),
    /Line 2 .* never ends, so the later ones cannot be told apart/,
  )
})

test('a dataset does not start anew where one with erasures has been removed', async () => {
  const [source, outputDir] = [tempFile([{ n: 1 }, { n: 2 }]), tempFolder()]
  const run = () => exportEvents(source, { outputDir, resume: true, idField: 'n' }, log)
  await run()
  await erase(outputDir, { where: 'n = 1' }, log)
  loseState(outputDir)
  assert.equal((await run()).rows, 0)
  for (const lost of ['events/_erased', 'events']) {
    rmSync(join(outputDir, lost), { recursive: true })
    await assert.rejects(run(), /would come back/)
  }
})

test('a snapshot takes the columns that the last one has left out only when they are asked for', async () => {
  const db = await database(TABLE)
  const words = ['postgres', 'snapshot', '--overwrite', '-o', tempFolder()]
  await succeeds([...words, '--columns', 'id'], db)
  await fails(words, /Pass --columns t.id again, or --columns 't.\*' for all/, { ...db, code: 2 })
  await db.query('ALTER TABLE t RENAME TO u')
  await fails(words, /Pass --columns u.id again/, { ...db, code: 2 })
  await succeeds([...words, '--columns', 'u.*'], db)
  await succeeds(words, db)
})

test('--exclude adds to the list of --config', async () => {
  const source = tempFolder()
  for (const name of ['a', 'b', 'c']) writeFileSync(join(source, `${name}.log`), '{"n":1}\n')
  const config = tempFile(['exclude: a.log'])
  assert.equal((await succeeds([source, '-o', tempFolder(), '--config', config, '--exclude', 'b.log'])).rows, 1)
})

test('a one-off export replaces files only with --overwrite', async () => {
  const [first, second] = [tempFile(['{"k":"a"}']), tempFile(['{"k":"a"}', '{"k":"b"}'])]
  for (const flags of [
    ['-f', 'x'],
    ['--split', '--type-field', 'k'],
  ]) {
    const outputDir = tempFolder()
    await succeeds([first, '-o', outputDir, ...flags])
    await fails([second, '-o', outputDir, ...flags], /already exists.*Pass --overwrite/)
    await proves(outputDir, { source: first })
    assert.equal(filesIn(outputDir).length, 1)
    await succeeds([second, '-o', outputDir, ...flags, '--overwrite'])
    await proves(outputDir, { source: second })
  }
})

test('of two exports that began under one name, the second to end is refused', async () => {
  const outputDir = tempFolder()
  const services = [1, 2, 3].map(() => new ExportParquetService(log, 'x', outputDir))
  for (const n of [0, 1]) await services[n].process({ n })
  await services[0].done()
  await assert.rejects(services[1].done(), /already exists/)
  await assert.rejects(services[2].process({ n: 2 }), /already exists/)
  await proves(outputDir, { source: tempFile(['{"n":0}']) })
})

test('a run that has forgotten --split starts no dataset without the rules', async () => {
  const [source, out] = [tempFile(['{"k":"a","email":"a@x"}']), tempFolder()]
  const words = [source, '-o', out, '--once', '--id-field', 'k']
  await succeeds([...words, '--split', '--type-field', 'k', '--hash-column', 'email'], { env: HASH_ENV })
  await fails(words, /Pass --split/, { code: 2 })
  assert.equal(parquetFiles(out).length, 1)
  assert.equal((await succeeds([...words, '--filename', 'all'])).rows, 1)
})

test('a partition that is detached from an excluded table stays out', async () => {
  const db = await database(
    `${TABLE}; CREATE TABLE audit (LIKE t) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF audit DEFAULT; INSERT INTO audit TABLE t`,
  )
  const words = ['postgres', 'sync', '--once', '-o', tempFolder(), '--exclude', 'audit']
  await succeeds(words, db)
  await db.query('ALTER TABLE audit DETACH PARTITION rest')
  await fails(words, /left out "public.rest", as "audit"/, { ...db, code: 2 })
  assert.equal((await succeeds([...words, '--exclude', 'rest'], db)).rows, 0)
})

test('a file of --exclude stays out when it is rotated, or its folder is moved', async () => {
  const [source, moved, out] = [tempFolder(), join(tempFolder(), 'moved'), tempFolder()]
  for (const name of ['a', 'secret']) writeFileSync(join(source, `${name}.log`), `{"name":"${name}"}\n`)
  const words = input => [input, '--once', '--id-field', 'name', '-o', out, '--exclude', join(source, 'secret.log')]
  assert.equal((await succeeds(words(source))).rows, 1)
  renameSync(source, moved)
  await fails(words(moved), /does not fit "secret.log"/, { code: 2 })
  renameSync(moved, source)
  renameSync(join(source, 'secret.log'), join(source, 'secret.log.1'))
  await fails(words(source), /would let "secret.log.1" through/, { code: 2 })
  renameSync(join(source, 'secret.log.1'), join(source, 'secret.log.gz'))
  await fails(words(source), /would let "secret.log.gz" through/, { code: 2 })
  assert.equal((await succeeds([...words(source), '--exclude', join(source, 'secret.log*')])).rows, 0)
})

test("no export goes into a table's own folder", async () => {
  const [source, out] = [tempFile(['{"id":1,"at":"2025-06-01T10:00:00Z"}']), tempFolder()]
  await succeeds([source, '-o', out, '-f', 'ds', '--time-field', 'at', '--partition-by', 'day'])
  await fails([source, '-o', parquetFiles(out)[0], '--overwrite'], /is the folder of a table/, { code: 2 })
  for (const flags of [[], ['--once', '--id-field', 'id']])
    await fails([source, '-o', join(out, 'ds'), ...flags], /is the folder of a table/, { code: 2 })
  assert.equal(parquetFiles(out).length, 1)
})

test('a command refuses a variable that would hold data back, if it does not read that', async () => {
  const words = [tempFile(['{"email":"a","n":1}']), '-o', tempFolder()]
  const env = { EXPORT_DROP_COLUMN: 'email' }
  await fails(words, /Only sync and mirror read EXPORT_DROP_COLUMN/, { env, code: 2 })
  assert.equal((await succeeds([...words, '--drop-column', 'email'], { env })).rows, 1)
  await fails(['erase', words[2], '--where', 'true'], /EXPORT_DRY_RUN/, { env: { EXPORT_DRY_RUN: 'true' }, code: 2 })
})

test('a dataset takes a file that it has left out only with --scan', async () => {
  for (const flags of [[], ['--split', '--type-field', 'k']]) {
    const source = tempFolder()
    for (const name of ['a', 'secret']) writeFileSync(join(source, `${name}.log`), `{"k":"t","name":"${name}"}\n`)
    const words = [source, '--once', '--id-field', 'name', '-o', tempFolder(), ...flags]
    assert.equal((await succeeds([...words, '--exclude', 'sec*'])).rows, 1)
    await fails(words, /leaves out "sec\*"/, { code: 2 })
    assert.equal((await succeeds([...words, '--scan'])).rows, 1)
    assert.equal((await succeeds(words)).rows, 0)
    // with no new row, the change must be recorded too
    await succeeds([...words, '--exclude', '*.md'])
    await fails(words, /leaves out "\*.md"/, { code: 2 })
    loseState(words[5])
    await fails(words, /leaves out "\*.md"/, { code: 2 })
    await succeeds([...words, '--scan'])
    await succeeds(words)
  }
})

test('a mistyped --exclude of an input file exports nothing', async () => {
  const [source, outputDir] = [tempFolder(), tempFolder()]
  mkdirSync(join(source, 'private'))
  for (const name of ['a.jsonl', 'private/b.jsonl']) writeFileSync(join(source, name), '{"at":"2025-06-01"}\n')
  for (const flags of [[], ['--time-field', 'at', '--once'], ['--run-id', 'one', '--shard', '0/1']])
    await fails([source, '-o', outputDir, ...flags, '--exclude', 'privat'], /--exclude names "privat"/, { code: 2 })
  assert.deepEqual(parquetFiles(outputDir), [])
  assert.equal((await succeeds([source, '-o', outputDir, '--exclude', 'private', '--exclude', '*.tmp'])).rows, 1)
})

test('a dataset refuses a mistyped --exclude that is added later, and a deleted file may stay excluded', async () => {
  for (const more of [{}, { split: true, typeField: 'k' }]) {
    const { write, remove, run } = logs({ timeField: 't', ...more })
    const line = n => `{"t":"${TIME}","k":"a","n":${n}}\n`
    write('app.log', line(1))
    await run()
    write('private.log', line(2))
    await assert.rejects(run({ exclude: ['privat.log'] }), /--exclude names "privat.log"/)
    assert.equal((await run({ exclude: ['private.log'] })).rows, 0)
    remove('private.log')
    write('next.log', line(3))
    assert.equal((await run({ exclude: ['private.log'] })).rows, 1)
  }
})

test('restore says which right it needs to make a table', async () => {
  const [db, out] = [await database(TABLE), tempFolder()]
  await succeeds(['postgres', 'snapshot', '-o', out], db)
  const role = `maker_${db.name}`
  await db.query(`CREATE ROLE ${role} LOGIN PASSWORD 'x'; REVOKE CREATE ON SCHEMA public FROM public`)
  const url = db.url.replace(/\/\/[^@]*@/, `//${role}:x@`)
  const words = ['postgres', 'restore', url, '--from', out, '--table', 't', '--into', 'copy']
  await fails(words, /Grant the role CREATE on that schema/)
  await db.query(`GRANT CREATE ON SCHEMA public TO ${role}`)
  assert.equal((await succeeds(words)).rows, 1)
})

test(`a mirror leaves another program's slot alone`, async () => {
  const server = await startPostgres({ settings: ['wal_level = logical'] })
  after(() => server.close())
  const [own, other] = [await database(TABLE, server.url), await database(TABLE, server.url)]
  const slots = [
    [own, 'physical', `pg_create_physical_replication_slot('physical', true)`],
    [own, 'beside', `pg_create_logical_replication_slot('beside', 'pgoutput')`],
    [other, 'elsewhere', `pg_create_logical_replication_slot('elsewhere', 'pgoutput')`],
  ]
  for (const [db, , call] of slots) await db.query(`SELECT ${call}`)
  const state = () => own.query('SELECT slot_name, database, restart_lsn FROM pg_replication_slots ORDER BY 1')
  const before = await state()
  for (const [, slot] of slots)
    await assert.rejects(
      mirrorPostgres({ db: { url: own.url }, outputDir: tempFolder(), once: true, slot }, log),
      /Choose another name/,
    )
  assert.deepEqual([await state(), await own.query('TABLE pg_publication')], [before, []])
})
