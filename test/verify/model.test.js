// "Proved" means that nothing would be lost. Whenever `verify` exits with 0, a second reader must find all that is in scope.
import assert from 'node:assert/strict'
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'

import fc from 'fast-check'

import { filesIn, run, tempFolder } from '../support/cli.js'
import { replay } from '../support/delta.js'
import { cases } from '../support/effort.js'
import { closeConnections, database } from '../support/postgres.js'
import { printedStep } from '../support/proof.js'
import { parquetFiles, secondReader } from '../support/read.js'
import { rebuild } from '../support/rebuild.js'
import { HASH_ENV } from '../support/redaction.js'

const pickOf = (list, pick) => list[pick % list.length]
const removeOne = (paths, pick) => paths.length > 0 && rmSync(pickOf(paths, pick), { recursive: true })

/** Takes a copy of each row out of `held`, or fails. The members that are `omitted` do not count. */
function assertHeld(rows, held, omitted) {
  for (const row of rows) {
    const members = Object.entries(row).filter(([name]) => !omitted.has(name))
    const at = held.findIndex(copy => members.every(([name, value]) => isDeepStrictEqual(copy[name], value)))
    assert.ok(at >= 0, `${JSON.stringify(row)} would be lost`)
    held.splice(at, 1)
  }
}

/** Runs `verify`. If that passes, it gives the names that its omissions list. */
async function omittedBy(words, options) {
  const { code, stdout, stderr } = await run([...words, '--json'], options)
  assert.ok(code <= 1, stderr)
  return code === 0 ? JSON.parse(stdout).omissions : undefined
}

const namesIn = (omissions, kinds) =>
  new Set(
    omissions.flatMap(({ kind, names }) => (kinds.includes(kind) ? names.map(name => name.split('.').at(-1)) : [])),
  )

const COLUMNS = 'id int, note text, score float8, tags int[], created_at timestamptz, updated_at timestamptz'
const FIELDS = 'id, note, score, tags, created_at, updated_at'
const TABLES = {
  keyed: `CREATE TABLE keyed (${COLUMNS}, PRIMARY KEY (id))`,
  keyless: `CREATE TABLE keyless (${COLUMNS})`,
  'other.far': `CREATE TABLE other.far (${COLUMNS})`,
  child: `CREATE TABLE base (${COLUMNS}); CREATE TABLE child (own text DEFAULT 'mine') INHERITS (base)`,
  split: `CREATE TABLE split (${COLUMNS}) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF split FOR VALUES FROM (0) TO (1000); CREATE TABLE high PARTITION OF split DEFAULT`,
}
const row = fc.record({
  note: fc.constantFrom(`'a'`, `'7'`, 'NULL'),
  score: fc.constantFrom('0', '1.5', 'NULL'),
  tags: fc.constantFrom(`'{1,2}'`, `'{NULL}'`, 'NULL'),
  years: fc.constantFrom([2024, 2024], [2024, 2025], [2025, 2025]),
  isTwice: fc.boolean(),
})
const insert = (table, id, { note, score, tags, years: [created, updated], isTwice }) =>
  `INSERT INTO ${table} (${FIELDS}) SELECT ${id}, ${note}, ${score}, ${tags}, '${created}-06-01Z', '${updated}-07-01Z'
    FROM generate_series(1, ${isTwice && table !== 'keyed' ? 2 : 1});`
const first = table => `id = (SELECT min(id) FROM ${table})`

/** Each gives SQL for a table, or changes the output. One that does not apply fails, and is passed over. */
const TABLE_CHANGES = [
  ({ table, pick }) =>
    insert(table, 500 + (pick % 1000), { note: `'new'`, score: 1, tags: 'NULL', years: [2024, 2025 - (pick % 2)] }),
  ({ table }) => `INSERT INTO ${table} SELECT * FROM ${table} LIMIT 1`,
  ({ table }) => `UPDATE ${table} SET note = 'changed', updated_at = '2026-01-01Z' WHERE ${first(table)}`,
  ({ table }) => `UPDATE ${table} SET score = '-0' WHERE ${first(table)}`,
  ({ table }) => `UPDATE ${table} SET tags = '{{1,2}}' WHERE ${first(table)}`,
  ({ table }) => `ALTER TABLE ${table} ALTER id TYPE text USING '00' || id`,
  ({ table }) => `ALTER TABLE ${table} ADD added text DEFAULT 'x'`,
  ({ table }) => `DELETE FROM ${table} WHERE ${first(table)}`,
  ({ table }) => `ALTER TABLE ${table} RENAME TO renamed`,
  ({ table }) => `DROP TABLE ${table}`,
  ({ table }) =>
    `CREATE TABLE late (${COLUMNS}); INSERT INTO late SELECT id + 5000, note, score, tags, created_at, updated_at FROM ${table}`,
  () => 'ALTER TABLE split DETACH PARTITION low',
  () => `ALTER TABLE split DETACH PARTITION low; UPDATE low SET note = 'late'`,
  () => 'ALTER TABLE split ATTACH PARTITION low FOR VALUES FROM (0) TO (1000)',
  () => `SELECT lo_from_bytea(0, 'x')`,
  ({ out, pick }) => removeOne(parquetFiles(out), pick),
  ({ out, pick }) =>
    removeOne(
      readdirSync(out).map(name => join(out, name)),
      pick,
    ),
  ({ exportAgain }) => exportAgain(),
  ({ exportAgain }) => exportAgain(),
]
const TABLE_JOBS = [
  ['snapshot', '--overwrite'],
  ['snapshot', '--overwrite', '--where', 'score = 0'],
  ['snapshot', '--overwrite', '--columns', 'id,score,tags,created_at,updated_at'],
  ['sync', '--once'],
  ['sync', '--once', '--format', 'delta'],
  ['mirror', '--once'],
]
const RULES = [[], [], ['--hash-column', 'note'], ['--drop-column', 'tags']]
const SELECTIONS = [
  [[], 'true'],
  [[], 'true'],
  [['-e', '2024-12-31'], `created_at < '2025-01-01Z' OR updated_at < '2025-01-01Z'`],
  [['--where', 'note IS NOT NULL'], 'note IS NOT NULL'],
]

async function storedRows(out) {
  const files = []
  for (const folder of readdirSync(out).map(name => join(out, name))) {
    const isDelta = existsSync(join(folder, '_delta_log'))
    const paths = isDelta
      ? [...(await replay(folder)).files.keys()].map(path => join(folder, path))
      : parquetFiles(folder)
    if (basename(folder) !== '_superseded') files.push(...paths.filter(existsSync))
  }
  const rows = (await Promise.all(files.map(file => secondReader(file, { utf8: true })))).flat()
  const plain = value =>
    typeof value === 'bigint' ? Number(value) : Array.isArray(value) ? value.map(plain) : (value ?? null)
  return rows.map(each => Object.fromEntries(Object.entries(each).map(([name, value]) => [name, plain(value)])))
}

/** The rows of each table that the words of `verify` take in. `roots` has the table that each has belonged to, by oid. */
async function rowsInScope(db, words, where, roots) {
  const flags = name => words.flatMap((word, index) => (word === name ? words[index + 1].replace('public.', '') : []))
  const tables = await db.query(`SELECT oid, oid::regclass::text AS name, relnamespace::regnamespace::text AS schema
    FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 'other')`)
  const rows = []
  for (const { oid, name, schema } of tables) {
    const names = [name, roots.get(oid)]
    const allows = (flag, own) => flags(flag).length === 0 || flags(flag).some(each => own.includes(each))
    if (
      !allows('--table', names) ||
      !allows('--schema', [schema]) ||
      flags('--exclude').some(each => names.includes(each))
    )
      continue
    const micros = column => `'${column}', extract(epoch FROM ${column}) * 1000000`
    const list = `to_jsonb(r) || jsonb_build_object(${['created_at', 'updated_at'].map(micros)}) AS json, score::text`
    for (const { json, score } of await db.query(`SELECT ${list} FROM ONLY ${name} r WHERE ${where}`))
      rows.push({ ...JSON.parse(json), score: score === null ? null : Number(score) })
  }
  return rows
}

test('whenever a database is proved, its rows can be read from the output', async () => {
  const source = fc.uniqueArray(
    fc.tuple(fc.constantFrom(...Object.keys(TABLES)), fc.array(row, { minLength: 1, maxLength: 3 })),
    { selector: ([name]) => name, minLength: 2 },
  )
  const steps = fc.array(
    fc.record({ change: fc.nat(), table: fc.nat(), pick: fc.nat(), selection: fc.constantFrom(...SELECTIONS) }),
    { minLength: 3, maxLength: 5 },
  )
  const property = async (tables, job, rules, choice, changes) => {
    const filled = tables.map(
      ([name, rows], at) =>
        `${TABLES[name]}; ${rows.map((each, n) => insert(name, at * 10 + n * 1000, each)).join('')}`,
    )
    const [db, out] = [await database(`CREATE SCHEMA other; ${filled.join('')}`), tempFolder()]
    const options = { env: { ...db.env, ...HASH_ENV } }
    const names = tables.map(([name]) => name)
    const named = names.find(name => name !== 'other.far')
    const scope = [[], [], ['--table', named.replace('child', 'base')], ['--schema', 'public']][choice]
    const words = ['postgres', ...job, ...(job.includes('--columns') ? [] : rules), ...scope, '-o', out]
    const roots = new Map((await db.query('SELECT inhrelid, inhparent::regclass FROM pg_inherits')).map(Object.values))
    const { stdout, stderr, code } = await run(words, options)
    assert.equal(code, 0, stderr)
    const printed = printedStep(stdout)

    const check = async ([flags, where]) => {
      const omissions = await omittedBy([...printed, ...flags], options)
      if (!omissions) return false
      const exported = omissions.find(({ kind }) => kind === 'where')?.names[0] ?? 'true'
      const rows = await rowsInScope(db, printed, `(${where}) AND ${exported}`, roots)
      assertHeld(rows, await storedRows(out), namesIn(omissions, ['dropped', 'hashed', 'columns']))
      if (scope.length === 0) assert.deepEqual(await db.query('SELECT FROM pg_largeobject_metadata'), [])
      return true
    }
    const isComplete = !/^Skipped/m.test(stdout)
    assert.ok((await check(SELECTIONS[0])) || !isComplete, stdout)
    for (const { change, table, pick, selection } of changes) {
      const exportAgain = () => run(words, options)
      const sql = await pickOf(TABLE_CHANGES, change)({ table: pickOf(names, table), pick, out, exportAgain })
      if (typeof sql === 'string') await db.query(sql).catch(() => {})
      await check(selection)
    }
    await closeConnections()
  }
  const flags = [fc.constantFrom(...TABLE_JOBS), fc.constantFrom(...RULES), fc.nat(3)]
  await fc.assert(fc.asyncProperty(source, ...flags, steps, property), { ...cases(23, 4, 80), endOnFailure: true })
})

const VALUES = [
  '1',
  '-0',
  '1.5',
  '"7"',
  '"a"',
  'true',
  'null',
  '[1]',
  '{"k":2}',
  '"2025-06-01T12:00:00+02:00"',
  '"2025-06-01"',
]
const record = fc.dictionary(fc.constantFrom('a', 'b', 'c'), fc.constantFrom(...VALUES))
const NAMES = ['a.jsonl', 'b.log', 'sub/c.json', '_side.jsonl', '.hidden.json', 'README.log']
const FILE_FLAGS = [
  ['-p'],
  ['--drop-column', 'gone'],
  ['--hash-column', 'type'],
  ['--records', 'rows'],
  ['--exclude', '_*', '--exclude', '.*', '--exclude', 'README*'],
  ['--id-field', 'id', '--resume'],
  ['--type-field', 'type', '--split'],
  ['--compression', 'snappy'],
]
const FILE_CHANGES = [
  ({ file, lineOf }) => appendFileSync(file, lineOf({ a: '2' })),
  ({ file }) => appendFileSync(file, readFileSync(file)),
  ({ file }) => appendFileSync(file, '{"id":0,"type":"t","other":[{"id":-1}]}\n'),
  ({ file }) =>
    writeFileSync(file, readFileSync(file, 'utf8').replace('-0', '0').replace('"7"', '7').replace('+02', '+03')),
  ({ file }) => writeFileSync(file, `starting\n${readFileSync(file, 'utf8')}`),
  ({ file }) => writeFileSync(file, ''),
  ({ file, pick, lineOf }) =>
    writeFileSync(join(dirname(file), pickOf(['new.jsonl', '_new', 'new.txt'], pick)), lineOf({})),
  ({ out, pick }) => removeOne(parquetFiles(out), pick),
  ({ out, pick }) =>
    removeOne(
      readdirSync(out).map(name => join(out, name)),
      pick,
    ),
  ({ exportAgain }) => exportAgain(),
]

test('whenever a folder is proved, its records can be read from the output', async () => {
  const source = fc.tuple(
    fc.array(record, { minLength: 1, maxLength: 3 }),
    fc.dictionary(fc.constantFrom(...NAMES), fc.array(record, { maxLength: 3 }), { maxKeys: 3 }),
  )
  const steps = fc.array(fc.record({ change: fc.nat(), pick: fc.nat() }), { minLength: 2, maxLength: 4 })
  const property = async ([main, others], chosen, changes) => {
    const [folder, out, flags] = [tempFolder(), tempFolder(), chosen.flat()]
    const [hasPath, options] = [flags.includes('--records'), { env: HASH_ENV }]
    let id = 0
    const lineOf = values => {
      const members = Object.entries({ id: ++id, type: `"t${id % 2}"`, gone: 1, ...values }).map(
        ([key, text]) => `"${key}":${text}`,
      )
      return hasPath ? `{"page":1,"rows":[{${members}}]}\n` : `{${members}}\n`
    }
    for (const [name, records] of Object.entries({ ...others, 'main.jsonl': main })) {
      mkdirSync(dirname(join(folder, name)), { recursive: true })
      writeFileSync(join(folder, name), records.map(lineOf).join(''))
    }
    const words = [folder, ...flags, ...(flags.includes('--split') ? [] : ['-f', 'all']), '-o', out]
    const { stdout, stderr, code } = await run(words, options)
    assert.equal(code, 0, stderr)
    const printed = printedStep(stdout)

    const check = async () => {
      const omissions = await omittedBy(printed, options)
      if (!omissions) return false
      const names = filesIn(folder).filter(name => !(flags.includes('--exclude') && /(^|\/)(_|\.|README)/.test(name)))
      const documents = names.flatMap(name =>
        readFileSync(join(folder, name), 'utf8')
          .split('\n')
          .filter(Boolean)
          .map(line => JSON.parse(line)),
      )
      const beside = namesIn(omissions, ['records'])
      for (const key of hasPath ? documents.flatMap(Object.keys) : []) assert.ok(key === 'rows' || beside.has(key), key)
      let records = documents.flatMap(each => (hasPath ? (assert.ok(each.rows), each.rows) : [each]))
      // a dataset holds a record once, however often its id comes
      if (flags.includes('--resume'))
        records = records.filter((each, at) => records.findIndex(other => isDeepStrictEqual(other, each)) === at)
      assertHeld(
        records,
        (await Promise.all(parquetFiles(out).map(rebuild))).flat(),
        namesIn(omissions, ['dropped', 'hashed']),
      )
      return true
    }
    assert.equal(await check(), !/^Passed over/m.test(stdout), stdout)
    for (const { change, pick } of changes) {
      const file = join(folder, pickOf(filesIn(folder), pick))
      await pickOf(FILE_CHANGES, change)({ file, pick, out, lineOf, exportAgain: () => run(words, options) })
      await check()
    }
  }
  await fc.assert(fc.asyncProperty(source, fc.subarray(FILE_FLAGS, { maxLength: 4 }), steps, property), {
    ...cases(23, 5, 100),
    endOnFailure: true,
  })
})
