// Keeps an output's redactions in force from run to run, and through renames.
import { ExportError, listed, UsageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import { sourceNameOf } from '../../schema/column.js'
import { namesIn, type Redactions, tooLate, unmatchedMessage, withRemembered } from '../../schema/redactions.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import type { Session } from '../../sources/postgres/session.js'
import type { SourceTable } from '../../sources/postgres/tables.js'
import type { TableView } from '../../table/table.js'
import { hasMatch, redactColumns, type Redacted, redactedIn } from './redactions.js'
import type { ArchiveSettings } from './archive/archive.js'
import { mapColumns } from './mapping.js'

const isSame = (a: Redacted, b: Redacted): boolean => a.name === b.name && a.path === b.path && a.action === b.action

/** Fails if a rule names a column that an archive holds, under that name or as one of those that are `mapped` to its own. */
function checkNotLate(added: Redacted[], archive: TableView, mapped: Set<string> = new Set()): void {
  const late = added.filter(
    ({ name }) => mapped.has(name) || archive.schema.some(column => sourceNameOf(column) === name),
  )
  if (late.length > 0) throw tooLate([...new Set(late.map(({ rule }) => rule))], archive.locate())
}

/**
 * What applies to a table's columns now: the rules that name them, and those that applied to the same column or to one
 * of the same name. `earlier` is the archive that has the table's rows so far.
 */
export function redactionsFor(
  rules: Redactions | undefined,
  table: TableInfo,
  earlier: TableView<ArchiveSettings>,
  isSameTable: boolean,
): { columns: SourceColumn[]; redacted?: Redacted[] } {
  const before = earlier.settings.redacted ?? []
  const followed = before.flatMap(each =>
    table.columns
      .filter(({ name, number }) => name === each.name || (isSameTable && number === each.number))
      .map(({ name, number }) => ({ ...each, name, number })),
  )
  const mapping = mapColumns(earlier.schema, table.columns, isSameTable)
  const added = redactedIn(rules, table, table.columns).filter(each => !followed.some(old => isSame(old, each)))
  checkNotLate(added, earlier, new Set([...mapping.keys()].map(({ name }) => name)))
  const present = [...followed, ...added]
  const columns = redactColumns(table.columns, present)
  const lost = table.columns.filter(
    ({ name, inPrimaryKey }) => inPrimaryKey && !columns.some(kept => kept.name === name),
  )
  if (lost.length > 0)
    throw new ExportError(
      `Its rows are told apart by their primary key, so ${listed(lost.map(({ name }) => name))} cannot be dropped. Use --hash-column.`,
    )
  // a column that is gone may come back under its name, though never under its number
  const all = [...present, ...before.map(each => ({ ...each, number: 0 }))]
  const redacted = all.filter((each, index) => all.findIndex(other => isSame(other, each)) === index)
  return { columns, redacted: redacted.length > 0 ? redacted : undefined }
}

/** The names that meet nothing in some tables, and never have in their archives. */
async function unmatchedRedactions(
  session: Session,
  rules: Redactions | undefined,
  tables: { table: SourceTable; columns: SourceColumn[] }[],
  archives: TableView<ArchiveSettings>[],
): Promise<string[]> {
  const matched = new Set(archives.flatMap(table => table.position<string[]>('redacted') ?? []))
  await mapSettled(tables, 1, async ({ table, columns }) => {
    for (const each of redactedIn(rules, table, columns).filter(({ rule }) => !matched.has(rule))) {
      const [described] = each.path ? await session.begin([table]) : []
      if (await hasMatch(session, described, each)) matched.add(each.rule)
      if (described) await session.commit()
    }
  })
  return namesIn(rules).filter(name => !matched.has(name))
}

/** The redactions of a run and of its output, and those of them that have met something. */
export interface RunRedactions {
  rules?: Redactions
  matched: string[]
}

/** A new table takes the redactions that the output's others have, so that a forgotten flag lets nothing through. */
export async function findRedactions(
  { redactions: asked, once }: { redactions?: Redactions; once: boolean },
  tables: { table: SourceTable; columns: SourceColumn[] }[],
  archives: TableView<ArchiveSettings>[],
  { folderOf, connect, log }: { folderOf(table: SourceTable): string; connect(): Promise<Session>; log: Logger },
): Promise<RunRedactions> {
  const rules = archives.reduce((all, table) => withRemembered(all, table.settings.redactions, table.locate()), asked)
  if (!rules) return { matched: [] }
  // a rule that one archive must refuse may not be remembered by the others
  for (const { table, columns } of tables) {
    const archive = archives.find(({ folder }) => folder === folderOf(table))
    const isNew = ({ name, path }: Redacted): boolean =>
      !archive!.settings.redacted?.some(old => old.name === name && old.path === path)
    if (archive) checkNotLate(redactedIn(asked, table, columns).filter(isNew), archive)
  }
  const session = await connect()
  const unmatched = await unmatchedRedactions(session, rules, tables, archives).finally(() => session.close())
  const mistyped = unmatched.filter(name => namesIn(asked).includes(name))
  if (mistyped.length > 0 && once) throw new UsageError(unmatchedMessage(mistyped))
  if (mistyped.length > 0) log.warn(unmatchedMessage(mistyped))
  return { rules, matched: namesIn(rules).filter(name => !unmatched.includes(name)) }
}
