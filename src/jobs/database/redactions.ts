// Keeps an output's redactions in force from run to run, and through renames.
import { UsageError } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import { sourceNameOf } from '../../schema/column.js'
import { namesIn, type Redacted, type Redactions, tooLate, unmatchedMessage } from '../../schema/redactions.js'
import type { TableInfo } from '../../sources/postgres/describe.js'
import { hasMatch, redactedIn } from '../../sources/postgres/redactions.js'
import type { Session } from '../../sources/postgres/session.js'
import type { TableView } from '../../table/table.js'
import type { FoundTable } from './discover.js'

/** Fails if a new rule names a column that a table holds, under that name or as one of those that are `mapped` to its own. */
export function checkNotLate(added: Redacted[], table: TableView, mapped: string[] = []): void {
  const held = new Set([...mapped, ...table.schema.map(sourceNameOf)])
  const late = added.filter(({ name }) => held.has(name))
  if (late.length > 0) throw tooLate([...new Set(late.map(({ rule }) => rule))], table.locate())
}

/** The same for the rules that name a table's columns and that its output has not applied so far. */
export function checkNoneLate(rules: Redactions, source: FoundTable, table: TableView): void {
  const isNew = ({ name, path }: Redacted): boolean =>
    !table.settings.redacted?.some(old => old.name === name && old.path === path)
  checkNotLate(redactedIn(rules, source).filter(isNew), table)
}

/** The rules that have met a value in some table of an output. */
export function matchedIn(tables: TableView[]): string[] {
  return tables.flatMap(table => [
    ...table.matchedRules,
    ...(table.settings.redacted ?? []).flatMap(({ rule, path }) => (path ? [] : rule)),
  ])
}

/** What it takes to look for the keys that rules name inside JSON. */
interface Lookup {
  session: Session
  begin(table: FoundTable): Promise<TableInfo>
}

/** Returns the rules that meet something now or are `known` to have. Any other is a mistake, or for a service a warning. */
export async function checkMatched(
  rules: Redactions,
  tables: FoundTable[],
  known: string[],
  { session, begin }: Lookup,
  { once, log }: { once: boolean; log: Logger },
): Promise<string[]> {
  const matched = new Set(known)
  for (const table of tables)
    for (const { rule, name, path } of redactedIn(rules, table)) {
      if (matched.has(rule)) continue
      if (!path || (await hasMatch(session, await begin(table), name, path))) matched.add(rule)
      if (path) await session.commit()
    }
  const unmatched = namesIn(rules).filter(name => !matched.has(name))
  if (unmatched.length > 0 && once) throw new UsageError(unmatchedMessage(unmatched))
  if (unmatched.length > 0) log.warn(unmatchedMessage(unmatched))
  return [...matched]
}
