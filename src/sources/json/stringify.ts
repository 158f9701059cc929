import { randomUUID } from 'node:crypto'

import { ExportError, messageOf, quoted } from '../../common/errors.js'

const BIGINT_MARK = randomUUID()
const MARKED_BIGINT = new RegExp(`"${BIGINT_MARK}(-?\\d+)"`, 'g')

/** The key of a number that `JSON.stringify` would turn into null. */
function nonFiniteKey(value: object): string | undefined {
  for (const key in value) {
    const member = (value as Record<string, unknown>)[key]
    if (typeof member === 'number' && !Number.isFinite(member)) return key
    if (typeof member === 'object' && member !== null && nonFiniteKey(member) !== undefined) return key
  }
  return undefined
}

function stringifyBigints(value: unknown): string {
  try {
    return JSON.stringify(value, (_, member) => (typeof member === 'bigint' ? BIGINT_MARK + member : member)).replace(
      MARKED_BIGINT,
      '$1',
    )
  } catch (error) {
    throw new ExportError(`An event cannot be written as JSON (${messageOf(error).split('\n')[0]}). Pass plain data.`)
  }
}

/** An event as one line of JSON. A bigint keeps its digits, and a value that JSON would lose is an error. */
export function stringifyEvent(event: unknown): string {
  let line: string | undefined
  try {
    line = JSON.stringify(event)
  } catch {
    line = stringifyBigints(event)
  }
  if (line === undefined) throw new ExportError(`An event cannot be ${typeof event}. Pass an object.`)
  if (typeof event === 'object' && event !== null && line.includes('null') && nonFiniteKey(event) !== undefined) {
    const { payload } = event as { payload?: object }
    const key = nonFiniteKey(payload ?? {}) ?? nonFiniteKey(event)!
    throw new ExportError(
      `Column ${quoted(key)} holds NaN or Infinity, which JSON cannot keep. Pass it as a string or null.`,
    )
  }
  return line
}
