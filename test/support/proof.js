import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { PassThrough } from 'node:stream'
import { text } from 'node:stream/consumers'

import { cat, verify } from '../../dist/index.js'
import { memoryLogger } from './cli.js'

export const verified = (path, options) => verify(path, options, memoryLogger())

/** Expects `verify` to pass, and returns its first check. */
export async function proves(path, options) {
  const { equal, checks, faults } = await verified(path, options)
  assert.ok(equal, JSON.stringify([...faults, ...checks.filter(check => !check.equal)]))
  return checks[0]
}

/** The same for records that may have a key twice. Their last values must be there, though that is no proof. */
export async function hasLastValues(path, options) {
  const { checks, faults } = await verified(path, options)
  const [{ missing, extra, repeated, different }] = checks
  const others = [...faults, ...checks[0].faults].filter(fault => !/has a key twice/.test(fault))
  assert.deepEqual([others, missing, extra, repeated, different], [[], 0, 0, 0, 0])
}

/** Expects `verify` to fail, and returns the first check that does. */
export async function disproves(path, options) {
  const { equal, checks } = await verified(path, options)
  assert.equal(equal, false)
  return checks.find(check => !check.equal)
}

/** The arguments of the command that a summary ends with. */
export function printedStep(stdout) {
  const [, command] = /^Prove it with: export-parquet (.*)$/m.exec(stdout)
  return execFileSync('sh', ['-c', `printf '%s\\0' ${command}`], { encoding: 'utf8' })
    .split('\0')
    .slice(0, -1)
}

/** The lines that `cat` gives. */
export async function linesOf(path, options) {
  const to = new PassThrough()
  const [all] = await Promise.all([text(to), cat(path, { ...options, to }, memoryLogger()).finally(() => to.end())])
  return all.split('\n').slice(0, -1)
}

/** The option that names a test's database. */
export const against = ({ url }) => ({ source: url })
