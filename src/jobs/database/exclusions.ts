// Keeps out the tables that `--exclude` has named, through typos, renames and a forgotten flag.
import { listed, quoted, quotedForShell, UsageError } from '../../common/errors.js'
import { isPattern } from '../../schema/name-patterns.js'
import { originOf } from '../../sources/postgres/database-id.js'
import { isExcluded, isNamed, labelOf, type TableName } from '../../sources/postgres/tables.js'
import { idOf } from '../../table/erasures.js'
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

/** What an output has recorded, apart from the patterns that fit a table of its own. */
function recordedIn(output: TableView[]): Excluded[] {
  const all = output.flatMap(({ excluded }) => excluded)
  const patterns = [...new Set(all.map(({ name }) => name))].filter(isPattern)
  const lifted = patterns.filter(name =>
    output.some(({ sourceTable }) => sourceTable && isExcluded(sourceTable, [name])),
  )
  return all.filter(({ name }) => !lifted.includes(name))
}

/** Fails if a table that has been left out is about to be exported for the first time, unless `--table` names it. */
export async function checkNoneReturns(cycle: Cycle, chosen: FoundTable[], before: Excluded[]): Promise<void> {
  const { run, isFirst } = cycle
  const recorded = isFirst ? recordedIn(await run.tables.all()) : before
  const names = new Map(recorded.map(({ table, name }) => [table, name]))
  const patterns = [...new Set(recorded.map(({ name }) => name))].filter(isPattern)
  for (const table of chosen.filter(({ schema }) => schema)) {
    const id = idIn(cycle, table)
    const pattern = patterns.find(each => isExcluded(table, [each]))
    const entry = names.get(id) ?? pattern
    if (entry === undefined || run.settings.choice?.tables?.some(name => isNamed(table, name))) continue
    if ((await run.tables.all()).some(({ lineage }) => idOf(lineage) === id)) continue
    const word = quotedForShell(labelOf(table))
    throw new UsageError(
      `Earlier runs have left out ${quoted(labelOf(table))}, as ${quoted(entry)}. Pass --exclude ${pattern ? quotedForShell(pattern) : word}, or export it once with --table ${word}.`,
    )
  }
}

/**
 * Gives the patterns, and the tables that the other names stand for or stood for last. `before` is what the last cycle got. It fails
 * on a name that fits no table, unless it has fitted one whose rows are not exported under another name now.
 */
export async function followExclusions(cycle: Cycle, before: Excluded[]): Promise<Excluded[]> {
  const { found, run, isFirst } = cycle
  const { hierarchy, tables, leftOut, unused } = found
  const idOfTable = (table: { oid: number }): string => idIn(cycle, table)
  const isExported = ({ table }: Excluded): boolean =>
    tables.some(each => each.schema && hierarchy.membersOf(each).map(idOfTable).includes(table))
  const [all, mistyped] = [[] as Excluded[], [] as string[]]
  for (const name of run.settings.choice?.exclude ?? []) {
    if (isPattern(name)) {
      all.push({ name, table: '' })
      // one that fits nothing may be meant for tables that come later
      if (isFirst && unused.includes(name) && tables.some(each => isExcluded(lowered(each), [name.toLowerCase()])))
        mistyped.push(name)
    } else if (!unused.includes(name)) {
      for (const table of leftOut.filter(each => isNamed(each, name)))
        all.push(...hierarchy.membersOf(table).map(each => ({ name, table: idOfTable(each) })))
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
