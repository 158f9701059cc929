import escapeRegExp from 'escape-string-regexp'

import { ExportError, listed, quoted } from '../../common/errors.js'
import { groupBy } from '../../common/tasks.js'
import { identifier } from '../../parquet/sql.js'
import type { Connection } from './connection.js'

const SYSTEM_SCHEMA = /^(pg_|information_schema$)/
const TIMESCALE_SCHEMA =
  /^(_timescaledb_(cache|catalog|config|debug|functions|internal)|timescaledb_(experimental|information))$/

const hasTimescale = (relations: Relation[]): boolean =>
  relations.some(({ schema, name }) => schema === 'timescaledb_information' && name === 'chunks')

/** A table or view to export. */
export interface SourceTable {
  oid: number
  /** Empty for a query. */
  schema: string
  name: string
  /** `pg_class.relkind`. */
  kind: string
  /** Whether the role may read the whole table, and so lock it and read its system columns. */
  granted: boolean
  /** Present for a TimescaleDB hypertable. */
  hypertable?: { dimension: string | null; chunks: number }
  /** The descendants whose rows another table of the export holds. */
  excluded: number[]
}

export interface Relation extends Omit<SourceTable, 'excluded'> {
  parents: number[]
  isPartition: boolean
  /** Set for an unlogged table on a standby, which refuses to read it. */
  isUnreadable: boolean
}

export interface TableChoice {
  /** Default: every schema but the system's. */
  schemas?: string[]
  /** Names, alone or after their schema. Default: every table of the schemas. */
  tables?: string[]
  /** The names of tables to leave out, in which `*` stands for any text. */
  exclude?: string[]
  /** Tables that the database need no longer have, though they or their schemas are named. */
  mayBeGone?: TableName[]
}

/** A table that is not exported, and why. */
export interface Skip<T = TableName> {
  table: T
  reason: string
}

export interface ChosenTables {
  tables: SourceTable[]
  /** The tables that are left out by name. */
  leftOut: SourceTable[]
  /** The tables that are left out since this server cannot read them. */
  unreadable: Skip<SourceTable>[]
  /** The names in `exclude` that fit no table. */
  unused: string[]
}

/** The system's table that holds the content of large objects. */
export const LARGE_OBJECTS: TableName = { schema: 'pg_catalog', name: 'pg_largeobject' }

export type TableName = Pick<SourceTable, 'schema' | 'name'>

/** A name that no other table has: a part with a dot or a quote is quoted, as in SQL. */
export function labelOf({ schema, name }: TableName): string {
  return [schema, name].flatMap(part => (/[."]/.test(part) ? identifier(part) : part || [])).join('.')
}

/** The ways in which an option may name a table, the most exact first. */
export function namesOf(table: TableName): string[] {
  const { schema, name } = table
  return [...new Set([labelOf(table), schema ? `${schema}.${name}` : name, name])]
}

export const sqlNameOf = ({ schema, name }: TableName): string => `${identifier(schema)}.${identifier(name)}`

export const isNamed = (table: TableName, name: string): boolean => namesOf(table).includes(name)

/** Whether a table has a name in which `*` stands for any text. */
function fits(table: TableName, pattern: string): boolean {
  const expression = new RegExp(`^${pattern.split('*').map(escapeRegExp).join('.*')}$`, 's')
  return namesOf(table).some(name => expression.test(name))
}

export const isExcluded = (table: TableName, patterns: string[] = []): boolean =>
  patterns.some(pattern => fits(table, pattern))

/** The name by which a table falls into a shard. It is part of the stored layout. */
export const shardNameOf = ({ schema, name }: TableName): string => (schema ? `${schema}.${name}` : name)

/** Every table and view of the database. */
export async function loadRelations(connection: Connection): Promise<Relation[]> {
  const relations = await connection.query<Relation>(`
    SELECT c.oid, n.nspname AS schema, c.relname AS name, c.relkind AS kind, c.relispartition AS "isPartition",
      c.relpersistence = 'u' AND pg_is_in_recovery() AS "isUnreadable",
      has_table_privilege(c.oid, 'SELECT') AS granted, ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) AS parents
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't' ORDER BY n.nspname, c.relname`)
  if (!hasTimescale(relations)) return relations
  const hypertables = await connection.query<{
    schema: string
    name: string
    dimension: string | null
    chunks: number
  }>(`
    SELECT hypertable_schema AS schema, hypertable_name AS name, min(to_jsonb(c) ->> 'primary_dimension') AS dimension, count(*)::int AS chunks
    FROM timescaledb_information.chunks c GROUP BY 1, 2`)
  return relations.map(relation => ({
    ...relation,
    hypertable: hypertables.find(({ schema, name }) => schema === relation.schema && name === relation.name),
  }))
}

/** How tables inherit from each other, as partitions or otherwise. */
export class Hierarchy {
  readonly byOid: Map<number, Relation>
  private readonly children: Map<number, { child: Relation }[]>

  constructor(readonly relations: Relation[]) {
    this.byOid = new Map(relations.map(relation => [relation.oid, relation]))
    const links = relations.flatMap(child => child.parents.map(parent => ({ parent, child })))
    this.children = groupBy(links, ({ parent }) => parent)
  }

  /** Each parent comes before its own ancestors. */
  readonly ancestors = ({ parents }: Relation): Relation[] =>
    parents.flatMap(oid => this.byOid.get(oid) ?? []).flatMap(this.withAncestors)

  readonly withAncestors = (relation: Relation): Relation[] => [relation, ...this.ancestors(relation)]

  /** A table, and then its descendants, each after a parent. */
  readonly family = (relation: Relation): Relation[] => [
    ...new Set([relation, ...(this.children.get(relation.oid) ?? []).flatMap(({ child }) => this.family(child))]),
  ]

  /** The same without some tables and their descendants. */
  without(tables: { oid: number }[]): Hierarchy {
    const gone = new Set(tables.flatMap(({ oid }) => this.family(this.byOid.get(oid)!)))
    return gone.size > 0 ? new Hierarchy(this.relations.filter(relation => !gone.has(relation))) : this
  }

  /** The table and those of its descendants whose rows are read with it. */
  membersOf({ oid, excluded }: SourceTable): Relation[] {
    const others = new Set(excluded)
    return this.family(this.byOid.get(oid)!).filter(member => !others.has(member.oid))
  }

  /** A table's ancestors, and the descendants whose rows are read with it. A query has none. */
  relativesOf(table: SourceTable): Relation[] {
    const own = this.byOid.get(table.oid)
    return own ? [...this.ancestors(own), ...this.membersOf(table).slice(1)] : []
  }

  /** The fewest tables that together have the rows of exactly these. */
  tablesFor(members: Relation[]): SourceTable[] {
    const left = new Set(members)
    const isTop = (member: Relation): boolean => !this.ancestors(member).some(each => left.has(each))
    return members
      .filter(isTop)
      .map(top => ({ ...top, excluded: this.family(top).flatMap(member => (left.delete(member) ? [] : member.oid)) }))
  }
}

function findNamed(relations: Relation[], candidates: Relation[], name: string, mayBeGone: TableName[]): Relation[] {
  const plain = candidates.filter(relation => relation.name === name)
  const found =
    plain.length > 0 ? plain : relations.filter(relation => relation.name !== name && isNamed(relation, name))
  if (found.length > 0 || mayBeGone.some(table => isNamed(table, name))) return found
  const names = candidates.filter(({ isPartition }) => !isPartition).map(labelOf)
  throw new ExportError(
    `There is no table ${quoted(name)}. Check the database, the schema and the case of the name. The tables are: ${listed(names)}.`,
  )
}

/** The only table of the database with a name. */
export function oneTable(relations: Relation[], name: string): Relation {
  const found = findNamed(
    relations,
    relations.filter(({ schema }) => !SYSTEM_SCHEMA.test(schema)),
    name,
    [],
  )
  if (found.length === 1) return found[0]
  throw new ExportError(`${quoted(name)} may be any of ${listed(found.map(labelOf))}. Name it with its schema.`)
}

/** The chosen tables. A partition or chunk goes with its parent; any other descendant that is chosen holds its own rows. */
export async function chooseTables(
  connection: Connection,
  { relations, ancestors }: Hierarchy,
  { schemas, tables, exclude = [], mayBeGone = [] }: TableChoice,
): Promise<ChosenTables> {
  const known = (await connection.query<{ name: string }>('SELECT nspname AS name FROM pg_namespace ORDER BY 1')).map(
    ({ name }) => name,
  )
  const systems = [SYSTEM_SCHEMA, ...(hasTimescale(relations) ? [TIMESCALE_SCHEMA] : [])]
  const isSystem = (schema: string): boolean => systems.some(pattern => pattern.test(schema))
  const unknown = schemas?.find(schema => !known.includes(schema) && !mayBeGone.some(table => table.schema === schema))
  if (unknown !== undefined) {
    throw new ExportError(
      `There is no schema ${quoted(unknown)}. The schemas are: ${listed(known.filter(name => !isSystem(name)))}.`,
    )
  }
  const candidates = relations.filter(({ schema }) => schemas?.includes(schema) ?? !isSystem(schema))
  const inScope = new Set(candidates)
  const goesWithParent = (relation: Relation): boolean =>
    ancestors(relation).some(ancestor => inScope.has(ancestor) && (relation.isPartition || ancestor.hypertable))
  const chosen = new Set(
    tables?.length
      ? tables.flatMap(name => findNamed(relations, candidates, name, mayBeGone))
      : candidates.filter(relation => 'rp'.includes(relation.kind) && !goesWithParent(relation)),
  )
  const exclusions = relations.flatMap(relation => {
    const [owner, ...others] = [relation, ...ancestors(relation)].filter(each => chosen.has(each))
    return others.filter(other => other !== owner).map(other => ({ from: other, oid: relation.oid }))
  })
  const byTable = groupBy(exclusions, ({ from }) => from)
  // a query on a table opens all its descendants, so one that is unlogged stops it too
  const unlogged = new Map(
    relations
      .filter(({ isUnreadable }) => isUnreadable)
      .flatMap(relation => [relation, ...ancestors(relation)].map(each => [each, relation] as const)),
  )
  const result: ChosenTables = {
    tables: [],
    leftOut: [],
    unreadable: [],
    unused: exclude.filter(pattern => ![...chosen, LARGE_OBJECTS].some(relation => fits(relation, pattern))),
  }
  for (const relation of chosen) {
    const table = { ...relation, excluded: byTable.get(relation)?.map(({ oid }) => oid) ?? [] }
    const cause = tables?.length ? undefined : unlogged.get(relation)
    if (isExcluded(relation, exclude)) result.leftOut.push(table)
    else if (cause) {
      const what = relation.isUnreadable ? 'it' : `its descendant ${quoted(labelOf(cause))}`
      result.unreadable.push({ table, reason: `${what} is unlogged, so only the primary can read it` })
    } else result.tables.push(table)
  }
  return result
}
