import assert from 'node:assert/strict'
import { createHmac } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'

import { filesIn } from './cli.js'

export const HASH_ENV = { EXPORT_HASH_KEY: 'a key of the tests' }
export const hashed = text => createHmac('sha256', HASH_ENV.EXPORT_HASH_KEY).update(text).digest('hex')

/** Expects neither the key nor the word "secret" in some texts, or in any file of an uncompressed output. */
export function assertNoLeak(folder, ...texts) {
  const files = filesIn(folder).map(name => [name, name + readFileSync(join(folder, name), 'latin1')])
  for (const [name, text] of [...files, ...texts.entries()])
    assert.doesNotMatch(text, /secret|a key of the tests/, String(name))
}
