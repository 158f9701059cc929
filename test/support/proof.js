import assert from 'node:assert/strict'
import { PassThrough } from 'node:stream'
import { text } from 'node:stream/consumers'

import { cat, verify } from '../../dist/index.js'
import { memoryLogger } from './cli.js'

export const verified = (path, options) => verify(path, options, memoryLogger())

/** Expects `verify` to pass, and returns its first check. */
export async function proves(path, options) {
  const { equal, checks } = await verified(path, options)
  assert.ok(equal, JSON.stringify(checks.filter(check => !check.equal)))
  return checks[0]
}

/** Expects `verify` to fail, and returns the first check that does. */
export async function disproves(path, options) {
  const { equal, checks } = await verified(path, options)
  assert.equal(equal, false)
  return checks.find(check => !check.equal)
}

/** The lines that `cat` gives. */
export async function linesOf(path, options) {
  const to = new PassThrough()
  const [all] = await Promise.all([text(to), cat(path, { ...options, to }, memoryLogger()).finally(() => to.end())])
  return all.split('\n').slice(0, -1)
}

/** The option that names a test's database. */
export const against = ({ url }) => ({ source: url })
