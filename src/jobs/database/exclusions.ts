// Keeps out the tables that `--exclude` has named, through typos, renames and a forgotten flag.
import { listed, quoted, quotedForShell, UsageError } from '../../common/errors.js'
import { isPattern } from '../../schema/name-patterns.js'
import { originOf } from '../../sources/postgres/database-id.js'
import { isExcluded, isNamed, labelOf, type TableName } from '../../sources/postgres/tables.js'
import { idOf } from '../../table/erasures.js'
import { exclusionsWithoutTable } from '../../table/exclusions.js'
import type { Excluded } from '../../table/state/entries.js'
import type { TableView } from '../../table/table.js'
import type { Cycle } from './cycle.js'
import type { FoundTable } from './discover.js'

const lowered = ({ schema, name }: TableName): TableName => ({ schema: schema.toLowerCase(), name: name.toLowerCase() })

/** What an output knows of a name: the tables that it has left out under that, or has taken rows of. */
function knownIn({ excluded, sourceTable, lineage }: TableView, name: string): Excluded[] {
  const isOwn = sourceTable && isNamed(sourceTable, name)
  return [...excluded.filter(each => each.name === name), ...(isOwn ? [{ name, table: idOf(lineage) ?? '' }] : [])]
}

const idIn = ({ found }: Cycle, { oid }: { oid: number }): string => idOf({ origin: originOf(found.database), oid })!

/** The patterns that are in force. Of a database's entries, only those have no table. */
const patternsIn = (entries: Excluded[]): string[] => [
  ...new Set(entries.flatMap(({ name, table }) => (table ? [] : name))),
]

/** What an output has recorded. A pattern that fits a table of its own has lapsed, and stands only for the tables that it left out. */
export async function recordedIn({ run }: Cycle): Promise<Excluded[]> {
  const output = await run.tables.all()
  const all = [...(await exclusionsWithoutTable(run.runtime)), ...output.flatMap(({ excluded }) => excluded)]
  const lifted = patternsIn(all).filter(name =>
    output.some(({ sourceTable }) => sourceTable && isExcluded(sourceTable, [name])),
  )
  return all.filter(({ name, table }) => table || !lifted.includes(name))
}

/** The entries without the tables that patterns have left out. Those may be many and change often, so one table records them for all. */
export const withoutPatternTables = (entries: Excluded[]): Excluded[] =>
  entries.filter(({ name, table }) => !table || !isPattern(name))

/** Fails if a table that has been left out is about to be exported for the first time, unless `--table` names it. */
export async function checkNoneReturns(cycle: Cycle, chosen: FoundTable[], recorded: Excluded[]): Promise<void> {
  const { run } = cycle
  const names = new Map(recorded.map(({ table, name }) => [table, name]))
  const patterns = patternsIn(recorded)
  const plainNames = [...new Set(recorded.map(({ name }) => name))].filter(name => !isPattern(name))
  for (const table of chosen.filter(({ schema }) => schema)) {
    const id = idIn(cycle, table)
    const [pattern, leftOutAs] = [patterns.find(each => isExcluded(table, [each])), names.get(id)]
    const entry = leftOutAs ?? pattern ?? plainNames.find(name => isNamed(table, name))
    if (entry === undefined || run.settings.choice?.tables?.some(name => isNamed(table, name))) continue
    const output = await run.tables.all()
    if (output.some(({ lineage }) => idOf(lineage) === id)) continue
    // a table that is filled under a name such as `tmp_orders` is meant to take the place of an exported one
    const isSuccessor = output.some(({ sourceTable }) => sourceTable && labelOf(sourceTable) === labelOf(table))
    if (isSuccessor && !pattern && (leftOutAs === undefined || isPattern(leftOutAs))) continue
    const word = quotedForShell(labelOf(table))
    throw new UsageError(
      `Earlier runs have left out ${quoted(labelOf(table))}, as ${quoted(entry)}. Pass --exclude ${pattern ? quotedForShell(pattern) : word}, or export it once with --table ${word}.`,
    )
  }
}

/**
 * Gives the patterns, and the tables that each entry stands for or stood for last. `before` is what the last cycle got,
 * and `recorded` is that or, in the first, what the output has. It fails on a name that fits no table, unless it has fitted one
 * whose rows are not exported under another name now.
 */
export async function followExclusions(cycle: Cycle, before: Excluded[], recorded: Excluded[]): Promise<Excluded[]> {
  const { found, run, isFirst } = cycle
  const { hierarchy, tables, leftOut, unused } = found
  const idOfTable = (table: { oid: number }): string => idIn(cycle, table)
  const idsIn = (some: FoundTable[]): string[] => some.flatMap(each => hierarchy.membersOf(each).map(idOfTable))
  const exclude = run.settings.choice?.exclude ?? []
  if (exclude.length === 0) return []
  const exported = new Set(idsIn(tables.filter(({ schema }) => schema)))
  const isExported = ({ table }: Excluded): boolean => exported.has(table)
  const [all, mistyped] = [[] as Excluded[], [] as string[]]
  for (const name of exclude) {
    if (isPattern(name)) {
      const known = new Set(recorded.flatMap(each => (each.name === name ? each.table : [])))
      const remaining = hierarchy.relations.filter(each => known.has(idOfTable(each)))
      const attached = remaining.find(each => exported.has(idOfTable(each)) && isExcluded(each, [name]))
      if (attached)
        throw new UsageError(
          `--exclude ${quoted(name)} has left out ${quoted(labelOf(attached))}, whose rows would now go with its parent. Detach it or, to export them, give it another name.`,
        )
      const now = idsIn(leftOut.filter(each => isExcluded(each, [name])))
      const ids = new Set([...now, ...remaining.map(idOfTable).filter(id => !exported.has(id))])
      all.push(...['', ...[...ids].sort()].map(table => ({ name, table })))
      // one that fits nothing may be meant for tables that come later
      if (isFirst && unused.includes(name) && tables.some(each => isExcluded(lowered(each), [name.toLowerCase()])))
        mistyped.push(name)
    } else if (!unused.includes(name)) {
      all.push(...idsIn(leftOut.filter(each => isNamed(each, name))).map(table => ({ name, table })))
    } else {
      const known = before.filter(each => each.name === name)
      if (known.length === 0) known.push(...(await run.tables.all()).flatMap(table => knownIn(table, name)))
      const distinct = [...new Map(known.map(each => [each.table, each])).values()]
      if (distinct.length === 0 || distinct.some(isExported)) mistyped.push(name)
      all.push(...distinct)
    }
  }
  if (mistyped.length === 0) return all
  throw new UsageError(
    `--exclude names ${listed(mistyped)}, which is not among the chosen tables. Correct or remove it. A partition goes with its parent.`,
  )
}
