import assert from 'node:assert/strict'
import { createHmac } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'

import { filesIn } from './cli.js'
import { secondReader } from './read.js'

export const HASH_ENV = { EXPORT_HASH_KEY: 'a key of the tests' }
export const hashed = text => createHmac('sha256', HASH_ENV.EXPORT_HASH_KEY).update(text).digest('hex')

/** Expects neither the key nor the word "secret" in some texts, or in any file of an uncompressed output. */
export function assertNoLeak(folder, ...texts) {
  const files = filesIn(folder).map(name => [name, name + readFileSync(join(folder, name), 'latin1')])
  for (const [name, text] of [...files, ...texts.entries()])
    assert.doesNotMatch(text, /secret|a key of the tests/, String(name))
}

const printable = (_, value) =>
  typeof value === 'bigint'
    ? String(value)
    : value instanceof Uint8Array
      ? Buffer.from(value).toString('latin1')
      : value

/** Expects no match in the name, the bytes or the decoded rows of any file below a folder, or in some texts. */
export async function assertNowhere(pattern, folder, ...texts) {
  for (const name of filesIn(folder)) {
    const bytes = readFileSync(join(folder, name), 'latin1')
    const rows = /^PAR1.*PAR1$/s.test(bytes) ? JSON.stringify(await secondReader(join(folder, name)), printable) : ''
    assert.equal(pattern.exec(name + bytes + rows)?.[0], undefined, `in ${name}`)
  }
  for (const text of texts) assert.doesNotMatch(text, pattern)
}
