// The rules that keep personal data out of a table.
import { createHmac, type KeyObject } from 'node:crypto'

import { ExportError, listed, quoted, UsageError } from '../common/errors.js'
import { groupBy } from '../common/tasks.js'
import { formatCount } from '../common/units.js'

/** Each option is the flag of the same name. */
export interface RedactionOptions {
  /** Columns, or paths into nested JSON such as `customer.email` or `items[].note`. */
  dropColumns?: string[]
  /** The same, to be replaced by their HMAC-SHA-256 under the key in `EXPORT_HASH_KEY`. */
  hashColumns?: string[]
  /** Columns or paths that are to be exported as they are, though their names look like those in a rule. */
  keepColumns?: string[]
  /** Lets a new rule rewrite rows of which the output may be the only copy. */
  rewriteHistory?: boolean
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
  /** For a column that is held back, the ruled name that it looks like. */
  rule: string
  action: 'drop' | 'hash' | 'hold'
  name: string
  number: number
  /** The path within the column's JSON. It is empty for the whole column. */
  path: string
  /** Set if the column had been exported before the rule came. */
  isLate?: boolean
}

/** What an export does with a column or key, in an output with rules. */
export type Treatment = 'plain' | 'hashed' | 'dropped' | 'partly redacted' | 'held back'

/** What some rules do to each of the present columns that they are about. */
export function treatmentsOf(redacted: Redacted[]): { path: string; treatment: Treatment }[] {
  return [
    ...groupBy(
      redacted.filter(({ number }) => number !== 0),
      ({ name }) => name,
    ),
  ].map(([path, own]) => {
    const has = (action: string): boolean => own.some(each => each.action === action && !each.path)
    return {
      path,
      treatment: has('hold') ? 'held back' : has('drop') ? 'dropped' : has('hash') ? 'hashed' : 'partly redacted',
    }
  })
}

export function hashKey(): string {
  const key = process.env.EXPORT_HASH_KEY
  if (key) return key
  throw new UsageError(
    'Hashed columns need a key in EXPORT_HASH_KEY. Set it to a long random text, and use the same one in every run.',
  )
}

/** The rules with the key that they need, if any, and with the paths that are kept as they are. */
export function withSecret(
  rules: Redactions | undefined,
  kept?: string[],
): (Redactions & { secret?: string; kept?: string[] }) | undefined {
  return rules && { ...rules, secret: rules.key && hashKey(), kept }
}

export function hashOf(value: string | Uint8Array, key: string | KeyObject): string {
  return createHmac('sha256', key).update(value).digest('hex')
}

/** What an output records of the key, in order to tell it from another. */
export const keyCheck = (): string => hashOf('export-parquet key check', hashKey()).slice(0, 16)

/** The key with which the output at `place` was hashed, given what that records of it. */
export function keyOf(check: string, place: string): string {
  if (check === keyCheck()) return hashKey()
  throw new ExportError(
    `${place} was hashed with another key, so its hashes would not match. Set EXPORT_HASH_KEY to that key.`,
  )
}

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
  if (remembered.key !== undefined) keyOf(remembered.key, place)
  return redactions([...remembered.drop, ...(rules?.drop ?? [])], [...remembered.hash, ...(rules?.hash ?? [])])
}

/** What to say of the names that have matched nothing. `mayCome` is set for an export that keeps running. */
export function unmatchedMessage(names: string[], mayCome: boolean = false): string {
  const advice = mayCome ? ' For a name that is still to come, end it with *.' : ''
  return `Nothing matches ${listed(names)} in --drop-column or --hash-column. Check the spelling and the case.${advice}`
}

/** The error for new rules that would change rows of which the output at `place` may be the only copy. */
export function needsRewriteHistory(place: string, columns: string[], rows: number): ExportError {
  return new ExportError(
    `${place} already holds values of ${listed(columns)}, and may be the only copy of ${formatCount(rows, 'row')}. Pass --rewrite-history to drop or hash them there for good, or export to another output.`,
  )
}

/** What to say of a column that is held back, given its name after its table's. */
export function heldMessage(column: string, ruledName: string): string {
  return `The new column ${quoted(column)} looks like ${quoted(ruledName)}, so it is held back. Give the export --hash-column or --drop-column for it or, to keep it as it is, --keep-column.`
}

/** What to say of the look-alikes that the first run with a rule exports as they are. */
export function plainMessage(names: string[]): string {
  return `No rule covers ${listed(names)}, though the names look like ruled ones, so they are exported as they are. To change that, name them in --hash-column or --drop-column.`
}
