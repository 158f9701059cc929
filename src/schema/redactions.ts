// The rules that keep personal data out of a table.
import { createHmac, type KeyObject } from 'node:crypto'

import { ExportError, listed, UsageError } from '../common/errors.js'

/** Each option is the flag of the same name. */
export interface RedactionOptions {
  /** Columns, or paths into nested JSON such as `customer.email` or `items[].note`. */
  dropColumns?: string[]
  /** The same, to be replaced by their HMAC-SHA-256 under the key in `EXPORT_HASH_KEY`. */
  hashColumns?: string[]
}

/** The rules as a table remembers them. */
export interface Redactions {
  drop: string[]
  hash: string[]
  /** Tells the key from another. */
  key?: string
}

/** A rule as it applies to one column of a database's table. Tables keep these, so that a rule follows a renamed column. */
export interface Redacted {
  rule: string
  action: 'drop' | 'hash'
  name: string
  number: number
  /** The path within the column's JSON. It is empty for the whole column. */
  path: string
}

export function hashKey(): string {
  const key = process.env.EXPORT_HASH_KEY
  if (key) return key
  throw new UsageError(
    'Hashed columns need a key in EXPORT_HASH_KEY. Set it to a long random text, and use the same one in every run.',
  )
}

/** The rules with the key that they need, if any. */
export function withSecret(rules: Redactions | undefined): (Redactions & { secret?: string }) | undefined {
  return rules && { ...rules, secret: rules.key && hashKey() }
}

export function hashOf(value: string | Uint8Array, key: string | KeyObject): string {
  return createHmac('sha256', key).update(value).digest('hex')
}

const keyCheck = (): string => hashOf('export-parquet key check', hashKey()).slice(0, 16)

export const namesIn = (rules: Redactions | undefined): string[] => [...(rules?.drop ?? []), ...(rules?.hash ?? [])]

function redactions(drop: string[], hash: string[]): Redactions | undefined {
  if (drop.length + hash.length === 0) return undefined
  const both = drop.filter(name => hash.includes(name))
  if (both.length > 0)
    throw new UsageError(
      `${listed(both)} cannot be both dropped and hashed. An output keeps the rules of its earlier runs, so choose another to change one.`,
    )
  const sorted = (names: string[]): string[] => [...new Set(names)].sort()
  return { drop: sorted(drop), hash: sorted(hash), key: hash.length > 0 ? keyCheck() : undefined }
}

export function askedRedactions({ dropColumns = [], hashColumns = [] }: RedactionOptions): Redactions | undefined {
  return redactions(dropColumns, hashColumns)
}

/** The rules with those that the table at `place` remembers. Fails if that was hashed with another key. */
export function withRemembered(
  rules: Redactions | undefined,
  remembered: Redactions | undefined,
  place: string,
): Redactions | undefined {
  if (!remembered) return rules
  if (remembered.key !== undefined && remembered.key !== keyCheck())
    throw new ExportError(
      `${place} was hashed with another key, so its hashes would not match. Set EXPORT_HASH_KEY to that key, or choose another output.`,
    )
  return redactions([...remembered.drop, ...(rules?.drop ?? [])], [...remembered.hash, ...(rules?.hash ?? [])])
}

/** What to say of the names that have matched nothing. */
export function unmatchedMessage(names: string[]): string {
  return `Nothing matches ${listed(names)} in --drop-column or --hash-column. Check the spelling and the case.`
}

/** The error for rules that come after a table has taken the values that they name. */
export function tooLate(names: string[], place: string): ExportError {
  return new ExportError(
    `${place} may already hold values of ${listed(names)}, which a new --drop-column or --hash-column would leave there. Export to another output.`,
  )
}
