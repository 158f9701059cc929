// Finds the tables that a purge may delete from, and the archive that answers for each.
import { ExportError, listed, quoted } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import type { Connection } from '../../../sources/postgres/connection.js'
import { databaseIdOf, databaseIn, isSameDatabase, originOf } from '../../../sources/postgres/database-id.js'
import { loadPartitionKeys } from '../../../sources/postgres/inventory.js'
import {
  definitionsOf,
  type ForeignKey,
  loadFacts,
  loadForeignKeys,
  skipsForeignKeys,
  type TableFacts,
} from '../../../sources/postgres/constraints.js'
import { Hierarchy, labelOf, loadRelations, oneTable, type Relation } from '../../../sources/postgres/tables.js'
import type { Stored } from '../../../stored/find.js'
import { isOriginal } from '../../../table/siblings.js'
import { withArticle } from '../../../table/state/entries.js'
import type { PurgeSettings } from './options.js'

/** A table that stores rows which the purge may delete. */
export interface Reached {
  table: Relation
  /** The archive that holds its rows, and the table that this is of: itself or an ancestor. */
  archive: Stored
  archived: Relation
  /** The table that statements name, for the role's grants. */
  via: Relation
  /** The foreign keys that refer to it. */
  keys: ForeignKey[]
}

/** All of it is from one snapshot of the catalog. */
export interface Reach {
  origin: string
  hierarchy: Hierarchy
  named: Relation
  /** By oid. Those of the named table come first. */
  tables: Map<number, Reached>
  facts: Map<number, TableFacts>
  definitions: Map<number, string>
  partitionKeys: Map<number, string[]>
}

export const refusal = (table: Relation, cause: string): ExportError =>
  new ExportError(`Cannot purge ${quoted(labelOf(table))}, so nothing was deleted. ${cause}`)

/** The tables that store the rows which a key of a table covers. */
export const storesOf = (hierarchy: Hierarchy, table: Relation): Relation[] =>
  table.kind === 'p' ? hierarchy.family(table).filter(({ kind }) => kind !== 'p') : [table]

class Finder {
  private readonly byOid: Map<number, Stored[]>
  private readonly byParent: Map<number, ForeignKey[]>
  readonly tables: Map<number, Omit<Reached, 'via'>> = new Map()

  constructor(
    private readonly settings: PurgeSettings,
    private readonly hierarchy: Hierarchy,
    outputs: Stored[],
    keys: ForeignKey[],
  ) {
    this.byOid = groupBy(outputs, ({ table }) => table!.lineage!.oid)
    this.byParent = groupBy(keys, ({ parent }) => parent)
  }

  /** Adds some tables, and all that their keys cascade to. */
  add(tables: Relation[]): void {
    const { hierarchy } = this
    for (const table of tables) this.tables.set(table.oid, this.reached(table))
    for (const { table, keys } of this.tables.values())
      for (const key of keys) {
        const child = hierarchy.byOid.get(key.child)!
        this.checkKey(table, key, child)
        for (const each of key.onDelete === 'CASCADE' ? storesOf(hierarchy, child) : [])
          if (!this.tables.has(each.oid)) this.tables.set(each.oid, this.reached(each))
      }
  }

  private checkKey(table: Relation, { name, onDelete }: ForeignKey, child: Relation): void {
    const key = `The key ${quoted(name)} of ${quoted(labelOf(child))} has ON DELETE ${onDelete}`
    if (onDelete.startsWith('SET'))
      throw refusal(table, `${key}, which changes rows in a way that restore cannot undo. Change the key to NO ACTION.`)
    if (onDelete === 'CASCADE' && !this.settings.cascade)
      throw refusal(table, `${key}. Pass --cascade to prove and purge those rows too.`)
  }

  private reached(table: Relation): Omit<Reached, 'via'> {
    const line = this.hierarchy.withAncestors(table)
    const outputs = line.flatMap(archived =>
      (this.byOid.get(archived.oid) ?? []).map(archive => ({ archive, archived })),
    )
    const archives = outputs.filter(({ archive }) => archive.kind === 'archive')
    const rank = ({ table: own }: Stored): number =>
      Number(own!.lineage!.members.includes(table.oid)) * 2 + Number(isOriginal(own!))
    const [best] = archives.toSorted((a, b) => rank(b.archive) - rank(a.archive))
    if (!best) throw refusal(table, this.lackOf(outputs[0]?.archive))
    const referred = table.isPartition ? line : [table]
    return { table, ...best, keys: referred.flatMap(({ oid }) => this.byParent.get(oid) ?? []) }
  }

  private lackOf(other: Stored | undefined): string {
    const advice = 'Archive the table with postgres sync, and give that output as --from.'
    return other
      ? `${other.place} is ${withArticle(other.kind)}, whose next run would drop the rows too. ${advice}`
      : `${quoted(this.settings.from)} has no archive of it. ${advice}`
  }
}

/** Fails if deleting from a table would do more or less than that. */
function checkEffects({ hierarchy, facts }: Pick<Reach, 'hierarchy' | 'facts'>, { table, via, keys }: Reached): void {
  if (!facts.get(table.oid)!.isHeap || hierarchy.ancestors(table).some(({ hypertable }) => hypertable))
    throw refusal(table, 'It is not a plain table or partition. Delete its rows yourself, after verify.')
  for (const each of [table, ...hierarchy.ancestors(table).filter(other => table.isPartition || other === via)]) {
    const { deleteTriggers, deleteRules, hasRowSecurity } = facts.get(each.oid)!
    if (deleteTriggers.length > 0)
      throw refusal(each, `It has the DELETE trigger ${listed(deleteTriggers)}. Disable that for the purge.`)
    if (deleteRules.length > 0)
      throw refusal(each, `It has the DELETE rule ${listed(deleteRules)}. Disable that for the purge.`)
    if (hasRowSecurity) throw refusal(each, 'It has row security. Use a role with BYPASSRLS.')
  }
  if (!via.granted || !facts.get(via.oid)!.mayDelete) throw refusal(table, 'Grant the role SELECT and DELETE on it.')
  for (const child of keys.map(key => hierarchy.byOid.get(key.child)!)) {
    const cause = `Rows of ${quoted(labelOf(child))} may refer to it`
    if (!child.granted) throw refusal(table, `${cause}. Grant the role SELECT on that.`)
    if (facts.get(child.oid)!.hasRowSecurity)
      throw refusal(table, `${cause}, and row security hides some. Use a role with BYPASSRLS.`)
  }
}

/** Needs a transaction. */
export async function findReach(connection: Connection, settings: PurgeSettings, all: Stored[]): Promise<Reach> {
  const database = await databaseIdOf(connection)
  const recorded = all.filter(({ table }) => table?.source && databaseIn(table.source))
  if (recorded.length > 0 && !recorded.some(({ table }) => isSameDatabase(table!.source!, database)))
    throw new ExportError(
      `${recorded[0].place} is of another database, named ${quoted(databaseIn(recorded[0].table!.source!)!.name)}, so nothing was deleted. Check --db-name or, if this database has taken that one's place, run sync with --accept-new-source.`,
    )
  const origin = originOf(database)
  const hierarchy = new Hierarchy(await loadRelations(connection))
  const named = oneTable(hierarchy.relations, settings.table)
  if (await skipsForeignKeys(connection))
    throw refusal(named, 'With session_replication_role = replica, foreign keys are not checked. Set it to origin.')

  const outputs = all.filter(({ table }) => table?.lineage?.origin === origin)
  const finder = new Finder(settings, hierarchy, outputs, await loadForeignKeys(connection))
  finder.add(hierarchy.family(named).filter(({ kind }) => kind !== 'p'))
  const found = [...finder.tables.values()]
  const oids = found.flatMap(({ table, keys }) => [
    ...hierarchy.withAncestors(table).map(({ oid }) => oid),
    ...keys.map(({ child }) => child),
  ])
  const facts = await loadFacts(connection, [...new Set(oids)])
  const tables = found.map((each): Reached => {
    const line = hierarchy.withAncestors(each.table)
    const candidates = line.slice(0, line.indexOf(each.archived) + 1)
    return { ...each, via: candidates.find(({ oid, granted }) => granted && facts.get(oid)!.mayDelete) ?? each.table }
  })
  for (const each of tables) checkEffects({ hierarchy, facts }, each)
  return {
    ...{ origin, hierarchy, named, facts },
    tables: new Map(tables.map(each => [each.table.oid, each])),
    definitions: await definitionsOf(connection, [...facts.keys()]),
    partitionKeys: await loadPartitionKeys(connection),
  }
}
