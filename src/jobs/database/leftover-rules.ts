// Takes an output's rules to all its tables, also to those that a run does not export.
import { namesIn, type Redactions } from '../../schema/redactions.js'
import { originOf } from '../../sources/postgres/database-id.js'
import { removeOldVersions } from '../../table/old-versions.js'
import type { TableView } from '../../table/table.js'
import type { Cycle } from './cycle.js'
import type { FoundTable } from './discover.js'
import { applyLateRules, checkRewritable, lateRulesIn, namesFormerColumn, type RulesByColumn } from './late-rules.js'
import type { LiveSource } from './source-rows.js'

/** A table that holds values which the rules name, with the table that it is exported from now. */
interface Due {
  table: TableView
  late: RulesByColumn
  source?: FoundTable
}

/** The tables of an output that are this shard's, with those that have been emptied. */
async function tablesOfShard({ run }: Cycle): Promise<TableView[]> {
  return (await run.tables.all()).filter(({ sourceTable }) => !sourceTable || run.settings.inShard(sourceTable))
}

async function dueIn(cycle: Cycle, rules: Redactions): Promise<Due[]> {
  const { run, found } = cycle
  const byOid = new Map([...found.tables, ...found.leftOut].map(source => [source.oid, source]))
  const byFolder = new Map(found.tables.map(source => [run.tables.folderOf(source), source]))
  const due: Due[] = []
  for (const table of (await tablesOfShard(cycle)).filter(({ sourceTable }) => sourceTable)) {
    const { lineage, folder } = table
    const oids =
      lineage?.origin === originOf(found.database) ? [lineage.oid, ...lineage.members, ...lineage.former] : []
    const source = (oids[0] ? byOid.get(oids[0]) : undefined) ?? byFolder.get(folder)
    const sources = [...new Set([source, ...oids.filter(Boolean).map(oid => byOid.get(oid))])].filter(
      each => each !== undefined,
    )
    const late = lateRulesIn(rules, table, sources, found)
    if (late.size > 0 || (await namesFormerColumn(rules, table))) due.push({ table, late, source })
  }
  return due
}

async function check(cycle: Cycle, { table, late, source }: Due): Promise<void> {
  const { settings, job } = cycle.run
  if (!job.keepsRows) return
  const session = await cycle.session()
  let hasBegun = false
  const live = async (): Promise<LiveSource> => {
    hasBegun = true
    const [whole] = await cycle.begin(session, [source!])
    return { session, whole, settings, types: { chosen: new Map(), portable: Boolean(table.settings.portable) } }
  }
  const origin = originOf(cycle.found.database)
  await checkRewritable(table, late, { rewritesHistory: settings.rewritesHistory, origin, live: source && live })
  if (hasBegun) await session.commit()
}

/** Fails if any table must refuse a new rule. That comes first, or the others would remember the rule. */
export async function checkNewRules(cycle: Cycle, rules: Redactions): Promise<void> {
  for (const due of await dueIn(cycle, rules)) await check(cycle, due)
}

/** Applies the rules to what the export of some `sources` leaves untouched, such as the folders of dropped tables. */
export async function applyToLeftovers(cycle: Cycle, rules: Redactions, sources: FoundTable[]): Promise<void> {
  const { tables, job } = cycle.run
  const own = await tablesOfShard(cycle)
  const remembered = new Set(own.flatMap(({ settings }) => namesIn(settings.redactions)))
  // a bucket with versioning has the files of each folder's earlier tables, whose columns nothing records
  if (!namesIn(rules).every(rule => remembered.has(rule)))
    for (const table of own.filter(({ version }) => version > 0)) await removeOldVersions(table)
  const exported = new Set(sources.map(source => tables.folderOf(source)))
  for (const { table, late } of await dueIn(cycle, rules)) {
    if (exported.has(table.folder)) continue
    try {
      await check(cycle, { table, late })
      await applyLateRules(await tables.open(table.folder, table.format.name), late, rules, job.onRewritten)
    } catch (error) {
      cycle.fail(table.sourceTable!, error)
    }
  }
}
