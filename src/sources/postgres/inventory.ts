// What a database holds that an export of its tables might miss.
import { groupBy, mapSettled } from '../../common/tasks.js'
import { identifier } from '../../parquet/sql.js'
import type { Connection } from './connection.js'
import { loadColumns, type SourceColumn, type TableInfo } from './describe.js'
import { hasRow } from './probes.js'
import type { Session } from './session.js'
import type { Hierarchy, Relation, SourceTable, TableName } from './tables.js'

/** Any role may ask this, though only a superuser may read them all. */
export async function hasLargeObjects(connection: Connection): Promise<boolean> {
  return (await connection.query('SELECT FROM pg_largeobject_metadata LIMIT 1')).length > 0
}

/** A table's columns that have the number of a large object in any row. */
export async function columnsWithLargeObjects(session: Session, table: TableInfo): Promise<SourceColumn[]> {
  const numbers = table.columns.filter(({ base }) => base.name === 'oid')
  if (numbers.length === 0 || !(await hasLargeObjects(session.leader))) return []
  const found = await mapSettled(numbers, 1, async column => {
    const value = column.base.isArray ? `ANY (${identifier(column.name)})` : identifier(column.name)
    const test = `EXISTS (SELECT FROM (SELECT oid FROM pg_largeobject_metadata) objects (large_object) WHERE large_object = ${value})`
    return (await hasRow(session, table, [test])) ? [column] : []
  })
  return found.flat()
}

/** The names of the columns that each partitioned table is divided by, also within an expression. */
export async function loadPartitionKeys(connection: Connection): Promise<Map<number, string[]>> {
  const keys = await connection.query<{ table: number; name: string }>(`
    SELECT partrelid AS table, attname AS name FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid
    WHERE attnum > 0 AND (attnum = ANY (partattrs) OR EXISTS (
      SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = partrelid AND objsubid = attnum
        AND refclassid = classid AND refobjid = partrelid AND deptype = 'i'))`)
  return new Map([...groupBy(keys, ({ table }) => table)].map(([oid, own]) => [oid, own.map(({ name }) => name)]))
}

/** The columns of a table that are not in the `parent` whose export takes its rows. */
export interface OwnColumns {
  table: Relation
  parent: TableName
  columns: SourceColumn[]
}

/** The test for whether some columns have one of the same name and type, which can be read in its place. */
export function hasColumnLike(columns: SourceColumn[]): (column: SourceColumn) => boolean {
  const types = new Map(columns.map(({ name, declared }) => [name, declared]))
  return ({ name, declared }) => types.get(name) === declared
}

/** The columns that some exports lack. Each export is of a `table`, and takes the rows of its `members` too. */
export async function ownColumnsOf(
  connection: Connection,
  hierarchy: Hierarchy,
  exports: { table: Relation | SourceTable; members: Relation[] }[],
): Promise<OwnColumns[]> {
  const pairs = exports.flatMap(({ table: parent, members }) => {
    // partitions and chunks have just the columns of their parent
    const alike = new Set(
      parent.kind === 'p' || parent.hypertable ? hierarchy.family(hierarchy.byOid.get(parent.oid)!) : [],
    )
    return members.filter(member => member.oid !== parent.oid && !alike.has(member)).map(table => ({ table, parent }))
  })
  if (pairs.length === 0) return []
  const columns = await loadColumns(
    connection,
    pairs.flatMap(({ table, parent }) => [table, parent]),
  )
  return pairs.flatMap(({ table, parent }) => {
    const isShared = hasColumnLike(columns.get(parent.oid) ?? [])
    const own = (columns.get(table.oid) ?? []).filter(column => !isShared(column))
    return own.length > 0 ? [{ table, parent, columns: own }] : []
  })
}
