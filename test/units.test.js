import assert from 'node:assert/strict'
import { test } from 'node:test'

import { durationMs, sizeBytes } from '../build/common/units.js'

test('a size is read with any common unit, and other text is refused', () => {
  for (const text of ['134217728', '128MB', '128 mb', '128MiB', '128M', '0.125GB'])
    assert.equal(sizeBytes(text, '--size'), 128 * 1024 * 1024, text)
  for (const text of ['', '0', '-1MB', '128 megabytes', '1,000'])
    assert.throws(() => sizeBytes(text, '--size'), /--size takes a size/, text)
})

test('a duration needs a unit after each number', () => {
  for (const text of ['90m', '1h30m', '1.5h', '1h 30min', '5400s'])
    assert.equal(durationMs(text, '--time'), 5_400_000, text)
  for (const text of ['', '5', '1h30', '-5m', 'every 5m', '*/5 * * * *'])
    assert.throws(() => durationMs(text, '--time'), /--time takes a duration/, text)
})
