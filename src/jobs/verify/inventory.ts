// Starts from the tables of a database, and finds the output that must hold the rows of each.
import { posix } from 'node:path'

import { groupBy } from '../../common/tasks.js'
import type { Connection } from '../../sources/postgres/connection.js'
import { type DatabaseId, databaseIdOf, originOf } from '../../sources/postgres/database-id.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { hasLargeObjects, loadPartitionKeys, ownColumnsOf } from '../../sources/postgres/inventory.js'
import {
  chooseTables,
  Hierarchy,
  isNamed,
  labelOf,
  LARGE_OBJECTS,
  loadRelations,
  type Relation,
  type SourceTable,
  type TableName,
} from '../../sources/postgres/tables.js'
import { parentOf } from '../../store/store.js'
import type { Stored } from '../../stored/find.js'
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

/** Rows that no output holds or, with `columns`, values of those. There may be none. */
export interface Gap {
  table: SourceTable
  columns?: SourceColumn[]
  partitionKeys: string[]
}

export interface Inventory {
  database: DatabaseId
  pairings: Pairing[]
  gaps: Gap[]
  lacksLargeObjects: boolean
}

/** The name of the table that an output is of. One that does not record it goes by its folder. */
export function tableNameOf({ table }: Stored): TableName {
  return table!.sourceTable ?? { schema: '', name: posix.basename(table!.folder) }
}

/** Outputs that one export has written lie in one folder and are of one kind. */
const exportOf = ({ kind, table }: Stored): string => `${kind} ${parentOf(table!.folder)}`

/** Tells which tables of a database each output answers for. */
class Owners {
  private readonly tables: Map<Stored, Relation> = new Map()
  readonly successors: Map<Stored, Stored> = new Map()
  private readonly outputs: Map<Relation, [Stored, Relation][]>

  constructor(
    private readonly hierarchy: Hierarchy,
    private readonly origin: string,
    all: Stored[],
  ) {
    const { tables } = this
    const byLabel = new Map([...hierarchy.byOid.values()].map(relation => [labelOf(relation), relation]))
    const named = new Set(all.map(stored => `${exportOf(stored)} ${labelOf(tableNameOf(stored))}`))
    for (const stored of all.filter(({ table }) => table!.sourceTable?.query === undefined)) {
      const { lineage } = stored.table!
      const renamed = lineage?.origin === origin ? hierarchy.byOid.get(lineage.oid) : undefined
      const isFree = renamed && !named.has(`${exportOf(stored)} ${labelOf(renamed)}`)
      const table = byLabel.get(labelOf(tableNameOf(stored))) ?? (isFree ? renamed : undefined)
      if (table) tables.set(stored, table)
    }
    this.outputs = groupBy(tables, ([, table]) => table)
  }

  tableOf(stored: Stored): Relation | undefined {
    return this.successors.has(stored) ? undefined : this.tables.get(stored)
  }

  /** A table that has been attached as a partition goes on in its parent's output, if that parent is asked for. */
  followAttached(wanted: Set<Relation>): void {
    for (const [stored, table] of this.tables) {
      const parents = table.isPartition ? this.hierarchy.ancestors(table).filter(each => wanted.has(each)) : []
      const successor = parents
        .flatMap(parent => this.outputsOf(parent))
        .find(other => exportOf(other) === exportOf(stored) && this.recorded(other, 'members').includes(table))
      if (successor) this.successors.set(stored, successor)
    }
  }

  outputsOf(table: Relation): Stored[] {
    return (this.outputs.get(table) ?? []).flatMap(([stored]) => (this.successors.has(stored) ? [] : stored))
  }

  /** The tables that an output has taken rows of, and that are no descendants of its table any more. */
  detachedFrom(stored: Stored): Relation[] {
    const table = this.tableOf(stored)
    if (!table) return []
    const family = new Set(this.hierarchy.family(table))
    const earlier = [...this.recorded(stored, 'members'), ...this.recorded(stored, 'former')]
    return [...new Set(earlier.filter(each => !family.has(each)).flatMap(this.hierarchy.family))].filter(
      each => !family.has(each),
    )
  }

  /** The tables whose rows an output must hold: those that it took last time, and those for which there is no nearer one. */
  membersOf(stored: Stored, wanted: Set<Relation>): Relation[] {
    const table = this.tableOf(stored)
    if (!table) return []
    const { ancestors, family } = this.hierarchy
    const above = new Set([table, ...ancestors(table)])
    const hasOther = (member: Relation): boolean =>
      [member, ...ancestors(member)].some(each => !above.has(each) && this.outputsOf(each).length > 0)
    const taken = new Set(wanted.has(table) ? this.recorded(stored, 'members') : [])
    return [
      ...family(table).filter(member => taken.has(member) || !hasOther(member)),
      ...this.detachedFrom(stored).filter(member => !hasOther(member)),
    ]
  }

  recorded({ table }: Stored, which: 'members' | 'former'): Relation[] {
    const { lineage } = table!
    return lineage?.origin === this.origin ? lineage[which].flatMap(oid => this.hierarchy.byOid.get(oid) ?? []) : []
  }
}

/** The tables whose rows are asked for. That takes in descendants, as a DELETE does, and what has been detached. */
async function wantedTables(
  connection: Connection,
  hierarchy: Hierarchy,
  owners: Owners,
  all: Stored[],
  scope: Scope,
): Promise<Set<Relation>> {
  const relations = [...hierarchy.byOid.values()]
  const { schemas, exclude } = scope
  // an output may be of a query, or of a table that is gone
  const names = scope.tables.filter(
    name => relations.some(each => isNamed(each, name)) || !all.some(stored => isNamed(tableNameOf(stored), name)),
  )
  const { tables = [], unreadable = [] } =
    names.length > 0 || scope.tables.length === 0
      ? await chooseTables(connection, relations, {
          schemas: schemas.length > 0 ? schemas : undefined,
          tables: names,
          exclude,
        })
      : {}
  const chosen = [...tables, ...unreadable.map(({ table }) => table)].filter(table => !scope.leavesOut(table))
  const wanted = new Set<Relation>()
  const add = (members: Relation[]): void => {
    const excluded = new Set(members.filter(member => scope.excludes(member)).flatMap(hierarchy.family))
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

/** `all` are the outputs at a PATH, without the superseded rows of archives. */
export async function takeInventory(connection: Connection, all: Stored[], scope: Scope): Promise<Inventory> {
  const [hierarchy, database] = [new Hierarchy(await loadRelations(connection)), await databaseIdOf(connection)]
  const owners = new Owners(hierarchy, originOf(database), all)
  const wanted = await wantedTables(connection, hierarchy, owners, all, scope)
  owners.followAttached(wanted)

  const keys = scope.range.isBounded ? await loadPartitionKeys(connection) : new Map<number, string[]>()
  const keysOf = (members: Relation[]): string[] => {
    const tables = new Set(members.flatMap(member => [member, ...hierarchy.ancestors(member)]))
    return [...tables].flatMap(({ oid, hypertable }) => keys.get(oid) ?? hypertable?.dimension ?? [])
  }
  const formerKeys = new Map(
    all.flatMap(stored => owners.detachedFrom(stored).map(each => [each, keysOf([owners.tableOf(stored)!])] as const)),
  )
  const partitionKeysOf = (members: Relation[]): string[] => [
    ...new Set([...keysOf(members), ...members.flatMap(member => formerKeys.get(member) ?? [])]),
  ]

  const pairings: Pairing[] = []
  const held = new Set<Relation>()
  const exports: { table: Relation; members: Relation[] }[] = []
  for (const stored of all) {
    const [table, own] = [owners.tableOf(stored), owners.membersOf(stored, wanted)]
    const members = own.filter(member => wanted.has(member))
    const successor = owners.successors.get(stored)
    if (table ? members.length === 0 : !successor && !scope.includes(tableNameOf(stored))) continue
    const [parts, compared] = [hierarchy.tablesFor(members), new Set(members)]
    const detached = new Set(owners.detachedFrom(stored).map(({ oid }) => oid))
    pairings.push({
      ...{ stored, successor, parts },
      table: table && (parts.find(({ oid }) => oid === table.oid) ?? { ...table, excluded: [] }),
      isPartial:
        Boolean(table) &&
        [table!, ...owners.recorded(stored, 'members')].some(each => !compared.has(each) && !wanted.has(each)),
      detached: parts.filter(({ oid }) => detached.has(oid)).map(labelOf),
      partitionKeys: table ? partitionKeysOf([table, ...members]) : [],
    })
    for (const member of members) held.add(member)
    // `--columns` leaves out every column that it does not name
    if (table && !stored.table!.settings.hasChosenColumns)
      exports.push({ table, members: members.filter(member => owners.outputsOf(member).length === 0) })
  }

  const unheld = [...wanted].filter(table => !held.has(table) && 'rp'.includes(table.kind))
  // a partition is reported with its parent, and an heir on its own, since it has an export of its own
  const topOf = (table: Relation): Relation =>
    hierarchy
      .ancestors(table)
      .findLast(each => (table.isPartition || each.hypertable) && wanted.has(each) && !held.has(each)) ?? table
  const gaps: Gap[] = [
    ...[...groupBy(unheld, topOf).values()].flatMap(members =>
      hierarchy.tablesFor(members).map(table => ({ table, partitionKeys: partitionKeysOf(members) })),
    ),
    ...(await ownColumnsOf(connection, hierarchy, exports)).map(({ table, columns }) => ({
      table: hierarchy.tablesFor([table])[0],
      columns,
      partitionKeys: partitionKeysOf([table]),
    })),
  ]
  const areObjectsAsked = !scope.namesTables && !scope.leavesOut(LARGE_OBJECTS)
  const areObjectsHeld = [...held].some(table => labelOf(table) === labelOf(LARGE_OBJECTS))
  const lacksLargeObjects = areObjectsAsked && !areObjectsHeld && (await hasLargeObjects(connection))
  return { database, pairings, gaps, lacksLargeObjects }
}
