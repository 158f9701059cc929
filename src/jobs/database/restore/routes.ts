// Finds the outputs that a restore reads, and the table that each is loaded into.
import { isDeepStrictEqual } from 'node:util'

import { ExportError, listed, quoted } from '../../../common/errors.js'
import type { Connection } from '../../../sources/postgres/connection.js'
import { databaseIdOf, originOf } from '../../../sources/postgres/database-id.js'
import { type ForeignKey, loadFacts, loadForeignKeys } from '../../../sources/postgres/constraints.js'
import { newTableName } from '../../../sources/postgres/restore.js'
import {
  Hierarchy,
  isNamed,
  labelOf,
  loadRelations,
  oneTable,
  type Relation,
  type TableName,
} from '../../../sources/postgres/tables.js'
import { type Stored, tableNameOf } from '../../../stored/find.js'
import { isOriginal } from '../../../table/siblings.js'
import type { RestoreOptions } from './options.js'

/** An output, and where its rows go. */
export interface Route {
  stored: Stored
  into: TableName
  /** Absent if the table has yet to be made. */
  relation?: Relation
  /** Whether that is the table which the output is of, or one that has taken its place. */
  isSource: boolean
  /** Set if `--table` names it. Keys lead to the others. */
  isRequested: boolean
}

export interface Routes {
  origin: string
  hierarchy: Hierarchy
  keys: ForeignKey[]
  /** The first is that of the named table. */
  all: Route[]
}

/** The test for whether a route's table has the rows of some table, as itself or as a partition. */
export function holds({ ancestors, byOid }: Hierarchy, { relation }: Route, oid: number): boolean {
  const table = byOid.get(oid)!
  return [table, ...(table.isPartition ? ancestors(table) : [])].some(each => each.oid === relation?.oid)
}

export const refusal = (table: TableName, cause: string): ExportError =>
  new ExportError(`Cannot restore ${quoted(labelOf(table))}, so nothing was loaded. ${cause}`)

const nameOf = ({ schema, name }: TableName): TableName => ({ schema, name })

class Router {
  private readonly outputs: Stored[]

  constructor(
    private readonly options: RestoreOptions,
    private readonly origin: string,
    private readonly hierarchy: Hierarchy,
    all: Stored[],
  ) {
    const rank = ({ kind, table }: Stored): number =>
      Number(table!.lineage?.origin === origin) * 4 + Number(kind === 'archive') * 2 + Number(isOriginal(table!))
    this.outputs = all.filter(({ kind }) => /^(archive|snapshot|mirror)$/.test(kind)).sort((a, b) => rank(b) - rank(a))
  }

  /** The table that an output was written from, if this database still has it. */
  private sourceOf({ table }: Stored): Relation | undefined {
    return table!.lineage?.origin === this.origin ? this.hierarchy.byOid.get(table!.lineage.oid) : undefined
  }

  /** The table that an output is of or, failing that, the one with its name. */
  tableFor(stored: Stored): Relation | undefined {
    const { schema, name } = tableNameOf(stored)
    return this.sourceOf(stored) ?? this.hierarchy.relations.find(each => each.schema === schema && each.name === name)
  }

  outputOf(table: Relation): Stored | undefined {
    return (
      this.outputs.find(each => this.sourceOf(each) === table) ??
      this.outputs.find(each => this.tableFor(each) === table)
    )
  }

  /** The outputs of the named table and of its descendants. */
  named(): Stored[] {
    const { options, hierarchy, outputs } = this
    const tables = hierarchy.relations.filter(each => isNamed(each, options.table))
    const outputsOf = (table: Relation): Stored[] => hierarchy.family(table).flatMap(each => this.outputOf(each) ?? [])
    const stored = tables.filter(table => outputsOf(table).length > 0)
    if (stored.length > 0) return outputsOf(oneTable(stored, options.table))
    const byName = outputs.filter(each => isNamed(tableNameOf(each), options.table))
    const labels = [...new Set(byName.map(each => labelOf(tableNameOf(each))))]
    if (labels.length === 1) return byName.slice(0, 1)
    if (labels.length > 1)
      throw new ExportError(`${quoted(options.table)} may be any of ${listed(labels)}. Name it with its schema.`)
    const parent = tables.flatMap(hierarchy.ancestors).find(each => this.outputOf(each))
    const advice = parent
      ? `Its rows are under ${quoted(labelOf(parent))}. Name that, with --where.`
      : `It has: ${listed(outputs.map(each => labelOf(tableNameOf(each)))) || 'none'}. If an archive has lost its _export folder, run sync first.`
    throw new ExportError(
      `${quoted(options.from)} has no archive, snapshot or mirror of ${quoted(options.table)}. ${advice}`,
    )
  }

  route(stored: Stored, into: TableName, relation: Relation | undefined, isRequested: boolean): Route {
    const source = this.sourceOf(stored)
    const replacesSource =
      stored.table!.lineage?.origin === this.origin && isDeepStrictEqual(nameOf(into), nameOf(tableNameOf(stored)))
    return {
      stored,
      into: nameOf(into),
      relation,
      isSource: source ? source === relation : replacesSource,
      isRequested,
    }
  }
}

async function checkLoadable(connection: Connection, tables: Relation[]): Promise<void> {
  const facts = await loadFacts(
    connection,
    tables.map(({ oid }) => oid),
  )
  for (const table of tables) {
    const { mayInsert, hasRowSecurity } = facts.get(table.oid)!
    if (!'rp'.includes(table.kind)) throw refusal(table, 'It is not a table. Load one with --into.')
    if (!mayInsert || !table.granted) throw refusal(table, 'Grant the role SELECT and INSERT on it.')
    if (hasRowSecurity) throw refusal(table, 'It has row security. Use a role with BYPASSRLS.')
  }
}

/** Needs a transaction. */
export async function findRoutes(connection: Connection, options: RestoreOptions, all: Stored[]): Promise<Routes> {
  const { into } = options
  const origin = originOf(await databaseIdOf(connection))
  const hierarchy = new Hierarchy(await loadRelations(connection))
  const keys = await loadForeignKeys(connection)
  const router = new Router(options, origin, hierarchy, all)
  const other = hierarchy.relations.some(each => isNamed(each, into ?? ''))
    ? oneTable(hierarchy.relations, into!)
    : undefined
  const name = into === undefined ? undefined : (other ?? (await newTableName(connection, into)))
  const routes = router.named().map(stored => {
    const relation = name ? other : router.tableFor(stored)
    if (name ?? relation) return router.route(stored, name ?? relation!, relation, true)
    throw new ExportError(
      `The database has no table ${quoted(labelOf(tableNameOf(stored)))}. Make it, or have it made with --into NAME.`,
    )
  })
  for (const parent of options.cascade ? routes : [])
    for (const key of keys.filter(each => holds(hierarchy, parent, each.parent))) {
      const child = hierarchy.byOid.get(key.child)!
      const holders =
        child.kind === 'p' || child.isPartition ? [...hierarchy.ancestors(child), ...hierarchy.family(child)] : [child]
      for (const table of holders) {
        const stored = router.outputOf(table)
        if (stored && !routes.some(each => each.stored === stored))
          routes.push(router.route(stored, table, table, false))
      }
    }
  await checkLoadable(
    connection,
    routes.flatMap(({ relation }) => relation ?? []),
  )
  return { origin, hierarchy, keys, all: routes }
}
