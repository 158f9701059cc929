// Runs the tables of test/advice, whose cases provoke an error, follow its advice, and check the result.
import assert from 'node:assert/strict'
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { test } from 'node:test'

import { run, tempFolder } from './cli.js'
import { database } from './postgres.js'
import { HASH_ENV } from './redaction.js'

const FILES = {
  'a.json': '{"id":1,"t":"2025-06-01T12:00:00Z","type":"x","v":1,"email":"a@x"}',
  'b.json': '{"id":2,"t":"2025-06-02T12:00:00Z","type":"x","v":"text","email":"b@x","email_kind":"work"}',
  'again.json': '{"id":1,"t":"2025-06-01T12:00:00Z","type":"x","v":2,"email":"a@x"}',
  'document.json': '{"id":9,"items":[{"id":1}],"numbers":[1]}',
  'dots.json': '{"id":1,"a":{"b":1},"a.b":2}',
  'mixed.json': '{"id":1}\n{\n  "id": 2\n}\n',
  'logs/a.json': '{"id":1}',
  'logs/.hidden': '{"id":2}',
  'logs/b.xz': Buffer.from('fd377a585a000004', 'hex'),
  'latin.json': Buffer.from('{"v":"é"}', 'latin1'),
}
export const DATASET = '--resume --id-field id'
export const TABLE = `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz, v text);
  INSERT INTO t VALUES (1, '2024-01-01Z', 'a'), (2, '2024-01-02Z', 'b')`
export const SYNC = 'postgres sync --once'
export const MIRROR = 'postgres mirror --once'
export const PURGE = 'postgres purge --from exports --table t --yes'
export const RESTORE = 'postgres restore --from exports --table t'
export const PURGED = [TABLE, SYNC, `${PURGE} --before 2025-01-01`]
export const PROOF = 'verify exports --source postgres'
export const PROVED = { equal: true }

/** A place is a path, in which `$1` is as in a command, or a pattern for the first path that it matches. */
function pathOf(place, { cwd, found }) {
  if (typeof place === 'string') return resolve(cwd, place.replace('$1', found))
  const paths = readdirSync(cwd, { recursive: true }).sort()
  return join(cwd, paths.find(path => place.test(path)) ?? assert.fail(`No path matches ${place}`))
}

export const remove = place => own => rmSync(pathOf(place, own), { recursive: true })
export const removeState = folder => own => {
  const path = pathOf(folder, own)
  for (const name of readdirSync(path)) if (/^\d+\.json$/.test(name)) rmSync(join(path, name))
}
export const move = (from, to) => own => {
  const [source, target] = [pathOf(from, own), pathOf(to, own)]
  mkdirSync(dirname(target), { recursive: true })
  renameSync(source, target)
  own.undo = () => {
    // a run that fails may have made the folder again
    rmSync(source, { recursive: true, force: true })
    renameSync(target, source)
  }
}
export const moveAway = place => move(place, 'away')
export const write = (place, content) => own => writeFileSync(pathOf(place, own), content)
export const damage =
  (place, change = () => 'damaged') =>
  own => {
    const path = pathOf(place, own)
    const content = readFileSync(path)
    writeFileSync(path, change(Buffer.from(content)))
    own.undo = () => writeFileSync(path, content)
  }
/** Takes back the last `move`, `moveAway` or `damage`. */
export const putBack = own => own.undo()

const wordsOf = line =>
  line.match(/(?:"[^"]*"|'[^']*'|[^ "'])+/g).map(word => word.replace(/"([^"]*)"|'([^']*)'/g, '$1$2'))

/**
 * A step is SQL, a function, a command that must succeed, or a command with the error or the result that it must give.
 * `...` stands for the last command that failed, and `$1` for the first group of its error's pattern.
 */
export function follow(cases, env) {
  for (const [what, steps] of Object.entries(cases))
    test(what, async () => {
      const own = { cwd: tempFolder() }
      mkdirSync(join(own.cwd, 'logs'))
      for (const [name, content] of Object.entries(FILES)) writeFileSync(join(own.cwd, name), content)
      for (const [step, expected = {}] of steps.map(each => [each].flat())) {
        if (typeof step === 'function') await step(own)
        else if (/^[A-Z]/.test(step)) await (own.db ??= await database()).query(step)
        else {
          const line = step.replace(/^\.\.\./, own.failed).replace('$1', own.found)
          const options = { cwd: own.cwd, env: { ...HASH_ENV, ...env, ...own.db?.env } }
          const isError = expected instanceof RegExp
          const { code, stdout, stderr } = await run([...wordsOf(line), ...(isError ? [] : ['--json'])], options)
          assert.equal(code !== 0, isError, `${line}\n${stderr}${stdout}`)
          if (isError) {
            assert.match(stderr + stdout, expected)
            Object.assign(own, { failed: line, found: expected.exec(stderr + stdout)[1] })
          } else {
            const result = JSON.parse(line.startsWith('cat') ? stdout.trimEnd().split('\n').at(-1) : stdout)
            for (const [key, value] of Object.entries(expected)) assert.equal(result[key], value, `${line}\n${stdout}`)
          }
        }
      }
    })
}
