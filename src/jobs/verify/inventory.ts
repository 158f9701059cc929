// Starts from the tables of a database, and finds the output that must hold the rows of each.
import { groupBy } from '../../common/tasks.js'
import type { Connection } from '../../sources/postgres/connection.js'
import { type DatabaseId, databaseIdOf, originOf } from '../../sources/postgres/database-id.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { hasLargeObjects, loadPartitionKeys, ownColumnsOf } from '../../sources/postgres/inventory.js'
import {
  chooseTables,
  Hierarchy,
  isExcluded,
  labelOf,
  LARGE_OBJECTS,
  loadRelations,
  namesOf,
  type Relation,
  type SourceTable,
} from '../../sources/postgres/tables.js'
import { type Stored, tableNameOf } from '../../stored/find.js'
import { Owners } from './owners.js'
import type { Scope } from './scope.js'

/** An output, with the rows of the database that it must hold. */
export interface Pairing {
  stored: Stored
  /** The table that it is of. There is none for a query, or if the table is gone or now goes with `successor`. */
  table?: SourceTable
  successor?: Stored
  /** The tables to read, which together have each of those rows once. */
  parts: SourceTable[]
  /** Set if it also holds the rows of tables that are not asked for. */
  isPartial: boolean
  /** The labels of the parts that were detached from its table. */
  detached: string[]
  partitionKeys: string[]
}

/** A table that no output holds or, with `columns`, its columns that none has. Nothing is lost if those are empty. */
export interface Gap {
  table: SourceTable
  columns?: SourceColumn[]
  /** Set if `--columns` has left those out. */
  isLeftOut?: boolean
  partitionKeys: string[]
}

export interface Inventory {
  database: DatabaseId
  pairings: Pairing[]
  gaps: Gap[]
  lacksLargeObjects: boolean
}

/** What pairings and gaps are found from. */
interface Survey {
  hierarchy: Hierarchy
  owners: Owners
  wanted: Set<Relation>
  partitionKeysOf(tables: Relation[]): string[]
}

/** The tables whose rows are asked for. That takes in descendants, as a DELETE does, and what has been detached. */
async function wantedTables(
  connection: Connection,
  hierarchy: Hierarchy,
  owners: Owners,
  all: Stored[],
  scope: Scope,
): Promise<Set<Relation>> {
  const { schemas, exclude } = scope
  // an output may be of a query, or of a table that is gone
  const [present, exported] = [hierarchy.relations, all.map(tableNameOf)].map(
    tables => new Set(tables.flatMap(namesOf)),
  )
  const names = scope.tables.filter(name => present.has(name) || !exported.has(name))
  const { tables = [], unreadable = [] } =
    names.length > 0 || scope.tables.length === 0
      ? await chooseTables(connection, hierarchy, {
          schemas: schemas.length > 0 ? schemas : undefined,
          tables: names,
          exclude,
        })
      : {}
  const chosen = [...tables, ...unreadable.map(({ table }) => table)].filter(table => !scope.leavesOut(table))
  const wanted = new Set<Relation>()
  const add = (members: Relation[]): void => {
    // partitions and chunks go with their parent, and inheritance children do not
    const excluded = new Set(
      members
        .filter(member => isExcluded(member, exclude))
        .flatMap(member => (member.kind === 'p' || member.hypertable ? hierarchy.family(member) : member)),
    )
    for (const member of members) if (!excluded.has(member)) wanted.add(member)
  }
  for (const table of chosen) add(hierarchy.membersOf(table))
  // a view or a table of the system counts only if it has been exported, and a renamed table also under its old name
  for (const stored of all.filter(each => scope.includes(tableNameOf(each)))) {
    const table = owners.tableOf(stored)
    if (table && !table.isPartition && !wanted.has(table)) add(hierarchy.family(table))
  }
  for (const stored of all.filter(each => wanted.has(owners.tableOf(each)!))) add(owners.detachedFrom(stored))
  return wanted
}

/** Gives the names of the columns that some tables are partitioned by, or were before they were detached. */
async function partitionKeyFinder(
  connection: Connection,
  hierarchy: Hierarchy,
  owners: Owners,
  all: Stored[],
): Promise<(tables: Relation[]) => string[]> {
  const keys = await loadPartitionKeys(connection)
  const formerParents = new Map(
    all.flatMap(stored => owners.detachedFrom(stored).map(each => [each, owners.tableOf(stored)!] as const)),
  )
  return tables => {
    const above = tables
      .flatMap(table => [table, formerParents.get(table) ?? table])
      .flatMap(table => hierarchy.withAncestors(table))
    return [...new Set(above.flatMap(({ oid, hypertable }) => keys.get(oid) ?? hypertable?.dimension ?? []))]
  }
}

/** The pairing for an output, given those of its tables that are asked for. */
function pairingOf(
  { hierarchy, owners, wanted, partitionKeysOf }: Survey,
  stored: Stored,
  members: Relation[],
): Pairing {
  const [table, parts] = [owners.tableOf(stored), hierarchy.tablesFor(members)]
  if (!table)
    return {
      stored,
      successor: owners.successors.get(stored),
      parts,
      isPartial: false,
      detached: [],
      partitionKeys: [],
    }
  const detached = new Set(owners.detachedFrom(stored).map(({ oid }) => oid))
  return {
    ...{ stored, parts },
    table: parts.find(({ oid }) => oid === table.oid) ?? { ...table, excluded: [] },
    isPartial: [table, ...owners.recorded(stored, 'members')].some(each => !wanted.has(each)),
    detached: parts.filter(({ oid }) => detached.has(oid)).map(labelOf),
    partitionKeys: partitionKeysOf([table, ...members]),
  }
}

/** `held` has the tables that each output must hold. */
async function gapsOf(connection: Connection, survey: Survey, held: Map<Stored, Relation[]>): Promise<Gap[]> {
  const { hierarchy, owners, wanted, partitionKeysOf } = survey
  const allHeld = new Set([...held.values()].flat())
  const isUnheld = (table: Relation): boolean => wanted.has(table) && !allHeld.has(table) && 'rp'.includes(table.kind)
  // a partition is reported with its parent, and an inheritance child alone, as each is exported
  const topOf = (table: Relation): Relation =>
    hierarchy.ancestors(table).findLast(each => (table.isPartition || each.hypertable) && isUnheld(each)) ?? table
  const gaps = [...groupBy([...wanted].filter(isUnheld), topOf).values()].flatMap(members =>
    hierarchy.tablesFor(members).map((table): Gap => ({ table, partitionKeys: partitionKeysOf(members) })),
  )
  for (const [stored, members] of [...held].filter(([, own]) => own.length > 0)) {
    const taken = {
      table: owners.tableOf(stored)!,
      members: members.filter(each => owners.outputsOf(each).length === 0),
    }
    for (const { table, columns } of await ownColumnsOf(connection, hierarchy, [taken]))
      gaps.push({
        table: hierarchy.tablesFor([table])[0],
        columns,
        isLeftOut: stored.table!.settings.hasChosenColumns,
        partitionKeys: partitionKeysOf([table]),
      })
  }
  return gaps
}

/** `all` are the outputs at a PATH, without the superseded rows of archives. */
export async function takeInventory(connection: Connection, all: Stored[], scope: Scope): Promise<Inventory> {
  const [hierarchy, database] = [new Hierarchy(await loadRelations(connection)), await databaseIdOf(connection)]
  const owners = new Owners(hierarchy, originOf(database), all)
  const wanted = await wantedTables(connection, hierarchy, owners, all, scope)
  owners.followAttached(wanted)
  const survey = {
    hierarchy,
    owners,
    wanted,
    partitionKeysOf: await partitionKeyFinder(connection, hierarchy, owners, all),
  }
  const held = new Map(all.map(stored => [stored, owners.membersOf(stored, wanted).filter(each => wanted.has(each))]))
  const isAsked = (stored: Stored): boolean =>
    owners.tableOf(stored)
      ? held.get(stored)!.length > 0
      : owners.successors.has(stored) || scope.includes(tableNameOf(stored))
  const areObjectsAsked = !scope.namesTables && !scope.leavesOut(LARGE_OBJECTS)
  const areObjectsHeld = [...held.values()].flat().some(table => labelOf(table) === labelOf(LARGE_OBJECTS))
  return {
    database,
    pairings: all.filter(isAsked).map(stored => pairingOf(survey, stored, held.get(stored)!)),
    gaps: await gapsOf(connection, survey, held),
    lacksLargeObjects: areObjectsAsked && !areObjectsHeld && (await hasLargeObjects(connection)),
  }
}
