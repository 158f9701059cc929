import { groupBy } from '../../common/tasks.js'
import { identifier } from '../../parquet/sql.js'
import type { RedactionPlan } from '../json/index.js'
import type { Connection } from './connection.js'
import { sqlNameOf, type SourceTable } from './tables.js'

/** A type with its domains resolved. For an array it is the type of the elements. */
export interface BaseType {
  /** The name of a built-in type, or `enum` or `other`. */
  name: string
  modifier: number
  /** Set for a domain: the type that it stands for, as PostgreSQL writes it. */
  declared?: string
  isArray: boolean
  /** What separates the elements when an array of it is printed. */
  delimiter: string
  /** A digest of what else its text depends on: the labels of the enums in it, and the expression of a virtual column. */
  labels?: string
  /** The settings that its text depends on. */
  settings: TextSetting[]
  /**
   * Whether its text can change without a write to the row, as when an object or a composite type's field is renamed.
   */
  isUnstable: boolean
}

export type TextSetting = 'TimeZone' | 'search_path'

/** How a column is redacted: each whole value is hashed (`isWhole`), or the plan's paths apply inside its JSON. */
export type ColumnRedaction = RedactionPlan & { isWhole: boolean }

export interface SourceColumn {
  name: string
  number: number
  /** The type as PostgreSQL writes it. */
  declared: string
  base: BaseType
  notNull: boolean
  inPrimaryKey: boolean
  /** Whether an index starts with it, and whether any holds it. */
  leadsIndex: boolean
  inIndex: boolean
  redaction?: ColumnRedaction
}

export const primaryKey = (columns: SourceColumn[]): SourceColumn[] =>
  columns.filter(({ inPrimaryKey }) => inPrimaryKey)

/** A table as a snapshot sees it. */
export interface TableInfo extends SourceTable {
  columns: SourceColumn[]
  /** The oids of the table and of the descendants that are read with it, and their sizes. */
  members: number[]
  pages: number[]
  /** The names of the columns that it or any of its partitions is partitioned by. */
  partitionKey?: string[]
  /** By the last ANALYZE, or 0. */
  estimatedRows: number
  /** Whether rows can be picked by `ctid` and `xmin`. */
  hasSystemColumns: boolean
  /** Whether rows come from outside the snapshot, so that they must be read in one piece. */
  isForeign: boolean
  /**
   * Whether it was replaced, truncated or rewritten between the snapshot and the lock. The snapshot then sees no rows.
   */
  wasRewritten: boolean
  /** What follows FROM, and the conditions that keep out the rows of other tables. */
  from: string
  filters: string[]
}

interface TypeRow {
  oid: number
  name: string
  base: number
  baseDeclared: string
  modifier: number
  element: number | null
  delimiter: string
  labels: string | null
  /** The types that its values are made of: its base, its elements, its fields or its bounds. */
  parts: number[]
  isComposite: boolean
}

function resolveType(types: Map<number, TypeRow>, oid: number, modifier: number): BaseType {
  const type = types.get(oid)!
  if (type.base !== 0) {
    const base = resolveType(types, type.base, modifier === -1 ? type.modifier : modifier)
    return { ...base, declared: base.declared ?? type.baseDeclared }
  }
  if (type.element !== null) {
    const element = resolveType(types, type.element, modifier)
    return { ...element, name: element.isArray ? 'other' : element.name, declared: undefined, isArray: true }
  }
  const within = (own: TypeRow): TypeRow[] => [own, ...own.parts.flatMap(part => within(types.get(part)!))]
  const names = within(type).map(({ name }) => name)
  const namesObjects = names.some(name => name.startsWith('reg'))
  // a composite's values are compared anyway
  const labels = type.isComposite ? [] : within(type).flatMap(each => each.labels ?? [])
  const hasZone = names.some(name => name === 'timestamptz' || name === 'tstzmultirange')
  return {
    name: type.name,
    modifier,
    isArray: false,
    delimiter: type.delimiter,
    labels: labels.join() || undefined,
    settings: [...(hasZone ? ['TimeZone' as const] : []), ...(namesObjects ? ['search_path' as const] : [])],
    isUnstable: namesObjects || names.includes('aclitem') || within(type).some(({ isComposite }) => isComposite),
  }
}

/** Gives each column its base type. */
export async function withBaseTypes<T extends { type: number; modifier: number }>(
  connection: Connection,
  columns: T[],
): Promise<(T & { base: BaseType })[]> {
  const parts = `array_remove(ARRAY[t.typbasetype, t.typelem]
    || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
    || ARRAY(SELECT rngsubtype FROM pg_range r WHERE rngtypid = t.oid OR (t.typtype = 'm' AND to_jsonb(r) ->> 'rngmultitypid' = t.oid::text)), 0::oid)`
  const types = await connection.query<TypeRow>(
    `
    WITH RECURSIVE used(oid) AS (SELECT unnest($1::oid[]) UNION SELECT unnest(${parts}) FROM pg_type t JOIN used USING (oid))
    SELECT t.oid, t.typbasetype AS base, t.typtypmod AS modifier, t.typdelim AS delimiter, ${parts} AS parts, t.typtype = 'c' AS "isComposite",
      format_type(t.typbasetype, t.typtypmod) AS "baseDeclared",
      CASE WHEN t.typtype = 'e' THEN 'enum' WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname ELSE 'other' END AS name,
      (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid) AS element,
      (SELECT hashtextextended(array_agg(enumlabel ORDER BY enumsortorder)::text COLLATE "C", 0)::text FROM pg_enum WHERE enumtypid = t.oid) AS labels
    FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT oid FROM used))`,
    [[...new Set(columns.map(({ type }) => type))]],
  )
  const byOid = new Map(types.map(type => [type.oid, type]))
  return columns.map(column => ({ ...column, base: resolveType(byOid, column.type, column.modifier) }))
}

/** The columns of each table, by its oid. */
export async function loadColumns(
  connection: Connection,
  tables: { oid: number }[],
): Promise<Map<number, SourceColumn[]>> {
  const indexed = (test: string): string => `EXISTS (SELECT FROM pg_index i WHERE i.indrelid = a.attrelid AND ${test})`
  const columns = await connection.query<
    Omit<SourceColumn, 'base'> & { table: number; type: number; modifier: number; expression: string | null }
  >(
    `
    SELECT attrelid AS table, attname AS name, attnum AS number, atttypid AS type, atttypmod AS modifier,
      format_type(atttypid, atttypmod) AS declared, attnotnull AS "notNull",
      CASE WHEN attgenerated = 'v' THEN (SELECT md5(pg_get_expr(adbin, adrelid)) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END AS expression,
      ${indexed('indisprimary AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])')} AS "inPrimaryKey",
      ${indexed('indkey[0] = attnum')} AS "leadsIndex", ${indexed('attnum = ANY (indkey)')} AS "inIndex"
    FROM pg_attribute a WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum`,
    [tables.map(({ oid }) => oid)],
  )
  const typed = await withBaseTypes(connection, columns)
  for (const { base, expression } of typed) if (expression) base.labels = (base.labels ?? '') + expression
  return groupBy(typed, ({ table }) => table)
}

/** A table, or one of its descendants. */
interface TreeTable {
  root: number
  oid: number
  /** As SQL. */
  name: string
  kind: string
  /** By the last ANALYZE. */
  pages: number
  rows: number
  rewritten: boolean
  partitionKey: string[]
  /** Whether it is stored as a heap. Other storage, such as Citus's columnar, may have no system columns. */
  isHeap: boolean
}

/** The present number of pages of each table, if the server tells. */
async function pagesOf(
  connection: Connection,
  members: TreeTable[],
): Promise<Record<number, number | null | undefined>> {
  const found = await connection.optional<{ pages: Record<number, number | null> | null }>(
    `SELECT json_object_agg(id, pg_relation_size(id) / current_setting('block_size')::int) AS pages
    FROM unnest('{${members.map(({ oid }) => oid).join(',')}}'::oid[]) id`,
  )
  return found?.pages ?? {}
}

/** A query for the rows of exactly these tables, for storage that has no `tableoid` to filter by. */
function unionOf(members: TreeTable[], columns: SourceColumn[]): string {
  const list = columns.map(({ name }) => identifier(name)).join(', ')
  return `(${members.map(({ name }) => `SELECT ${list} FROM ONLY ${name}`).join(' UNION ALL ')})`
}

/** Reads the tables' columns, descendants and sizes from the catalog. The tables must be locked. */
export async function describeTables(connection: Connection, tables: SourceTable[]): Promise<TableInfo[]> {
  const columns = await loadColumns(connection, tables)
  // pg_class is read through the snapshot, while pg_relation_filenode sees the present
  const family = await connection.query<TreeTable>(
    `
    WITH RECURSIVE family(root, oid) AS (
      SELECT oid, oid FROM unnest($1::oid[], $2::text[]) named (oid, name) WHERE to_regclass(name) = oid
      UNION SELECT root, inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
    SELECT root, oid, relkind AS kind, relfilenode <> 0 AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid) AS rewritten,
      greatest(relpages, 0) AS pages, oid::regclass::text AS name,
      relkind NOT IN ('r', 'm') OR NOT EXISTS (SELECT FROM pg_am WHERE pg_am.oid = relam AND amname <> 'heap') AS "isHeap",
      ARRAY(SELECT attname::text FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = ANY (partattrs)
        WHERE partrelid = family.oid) AS "partitionKey",
      CASE WHEN relkind = 'p' THEN 0 ELSE greatest(reltuples, 0) END AS rows
    FROM family JOIN pg_class USING (oid) WHERE relpersistence <> 't'`,
    [tables.map(({ oid }) => oid), tables.map(sqlNameOf)],
  )
  const sizes = await pagesOf(connection, family)
  const families = groupBy(family, ({ root }) => root)
  return tables.map(table => {
    const excluded = new Set(table.excluded)
    const members = families.get(table.oid)?.filter(({ oid }) => !excluded.has(oid)) ?? []
    const isAlone = members.length === 1 && table.kind === 'r' && !table.hypertable
    const isForeign = members.some(({ kind }) => kind === 'f')
    const isHeap = (families.get(table.oid) ?? []).every(member => member.isHeap)
    const own = columns.get(table.oid) ?? []
    const rows =
      !isAlone && !isHeap && excluded.size > 0 ? unionOf(members, own) : `${isAlone ? 'ONLY ' : ''}${sqlNameOf(table)}`
    // our lock does not stop a partition from being attached, so the query names the ones that the snapshot has
    const namesMembers =
      !isAlone && isHeap && 'rp'.includes(table.kind) && (excluded.size > 0 || (table.granted && !table.hypertable))
    return {
      ...table,
      columns: own,
      members: members.map(({ oid }) => oid),
      pages: members.map(({ oid, pages }) => sizes[oid] ?? pages),
      partitionKey: table.kind === 'p' ? [...new Set(members.flatMap(each => each.partitionKey))].sort() : undefined,
      estimatedRows: members.reduce((sum, member) => sum + member.rows, 0),
      hasSystemColumns: table.granted && 'rpm'.includes(table.kind) && !table.hypertable && !isForeign && isHeap,
      isForeign,
      wasRewritten: members.length === 0 || members.some(({ rewritten }) => rewritten),
      from: `${rows} AS ${identifier(table.name)}`,
      filters: namesMembers
        ? [`${identifier(table.name)}.tableoid = ANY ('{${members.map(({ oid }) => oid).join(',')}}')`]
        : [],
    }
  })
}

/** The condition that some others all hold, if there are any. A line end closes any `--` comment at the end of one. */
export function allOf(...conditions: (string | undefined)[]): string | undefined {
  return conditions.flatMap(each => (each ? `(${each}\n)` : [])).join(' AND ') || undefined
}

/** The FROM and WHERE of a query on a table's rows. */
export function rowsOf({ from, filters }: TableInfo, ...conditions: (string | undefined)[]): string {
  const where = allOf(...filters, ...conditions)
  return `FROM ${from}${where ? ` WHERE ${where}` : ''}`
}

/** The rows of a table that meet some further conditions. */
export const withFilters = (table: TableInfo, ...more: (string | undefined)[]): TableInfo => ({
  ...table,
  filters: [...table.filters, ...more.filter(each => each !== undefined)],
})
