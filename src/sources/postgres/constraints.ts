// What the catalog says about deleting a table's rows, and about inserting them.
import { identifier } from '../../parquet/sql.js'
import type { Connection } from './connection.js'
import { sqlNameOf, type TableName } from './tables.js'

const ACTIONS = { a: 'NO ACTION', r: 'RESTRICT', c: 'CASCADE', n: 'SET NULL', d: 'SET DEFAULT' } as const

export interface ForeignKey {
  name: string
  /** The oids of the table that has the key, and of the one that it refers to. */
  child: number
  parent: number
  onDelete: (typeof ACTIONS)[keyof typeof ACTIONS]
  /** The operator and collation are those by which the server compares the two, as SQL. */
  columns: { child: string; parent: string; operator: string; collation: string | null }[]
}

/** All of the database's, but for the copies that partitions have of their parents'. */
export async function loadForeignKeys(connection: Connection): Promise<ForeignKey[]> {
  const keys = await connection.query<Omit<ForeignKey, 'onDelete'> & { action: keyof typeof ACTIONS }>(`
    SELECT conname AS name, conrelid AS child, confrelid AS parent, confdeltype AS action, (
      SELECT json_agg(json_build_object('child', c.attname, 'parent', p.attname,
        'operator', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = k.operator),
        'collation', (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
          WHERE oid = p.attcollation AND oid <> c.attcollation AND c.attcollation <> 0)))
      FROM unnest(conkey, confkey, conpfeqop) k (child, parent, operator)
      JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = k.child
      JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = k.parent) AS columns
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY conname, oid`)
  return keys.map(({ action, ...key }) => ({ ...key, onDelete: ACTIONS[action] }))
}

/** The condition that the row `child` refers to the row `parent`. */
export function refersTo({ columns }: ForeignKey, child: string, parent: string): string {
  return columns
    .map(each => {
      const value = `${child}.${identifier(each.child)}${each.collation ? ` COLLATE ${each.collation}` : ''}`
      return `${parent}.${identifier(each.parent)} ${each.operator} ${value}`
    })
    .join(' AND ')
}

/** What happens beside a change to a table's own rows, and what the role may do. */
export interface TableFacts {
  oid: number
  /** The names of the user's enabled triggers, and of the rules. */
  deleteTriggers: string[]
  insertTriggers: string[]
  deleteRules: string[]
  /** Whether row security applies to this role. */
  hasRowSecurity: boolean
  mayDelete: boolean
  mayInsert: boolean
  /** Whether it is stored as a heap, whose rows have a `ctid`. */
  isHeap: boolean
}

export async function loadFacts(connection: Connection, oids: number[]): Promise<Map<number, TableFacts>> {
  const triggers = (bit: number): string =>
    `ARRAY(SELECT tgname::text FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D' AND tgtype & ${bit} <> 0)`
  const facts = await connection.query<TableFacts>(
    `SELECT oid, ${triggers(8)} AS "deleteTriggers", ${triggers(4)} AS "insertTriggers",
      ARRAY(SELECT rulename::text FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '4' AND ev_enabled <> 'D') AS "deleteRules",
      row_security_active(oid) AS "hasRowSecurity",
      has_table_privilege(oid, 'DELETE') AS "mayDelete", has_table_privilege(oid, 'INSERT') AS "mayInsert",
      relkind = 'r' AND EXISTS (SELECT FROM pg_am WHERE pg_am.oid = relam AND amname = 'heap') AS "isHeap"
    FROM pg_class c WHERE oid = ANY ($1)`,
    [oids],
  )
  return new Map(facts.map(each => [each.oid, each]))
}

/** A digest for each of some tables that changes with its name, storage, columns, rules, row security, and triggers, which include foreign keys. */
export async function definitionsOf(connection: Connection, oids: number[]): Promise<Map<number, string>> {
  const found = await connection.query<{ oid: number; digest: string }>(
    `SELECT oid, md5(ROW(relname, relnamespace, relfilenode, relrowsecurity, relforcerowsecurity,
      ARRAY(SELECT ROW(attname, atttypid, atttypmod) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
      ARRAY(SELECT ROW(oid, tgenabled) FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 8 <> 0 ORDER BY oid),
      ARRAY(SELECT ROW(oid, ev_enabled) FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid))::text) AS digest
    FROM pg_class c WHERE oid = ANY ($1)`,
    [oids],
  )
  return new Map(found.map(({ oid, digest }) => [oid, digest]))
}

/** The statements that keep the definitions of some tables as they are, and do not hold up their writers. */
export const lockDefinitions = (tables: TableName[], writes: boolean): string[] =>
  [...new Set(tables.map(sqlNameOf))].map(
    name => `LOCK TABLE ${name} IN ${writes ? 'ROW EXCLUSIVE' : 'ACCESS SHARE'} MODE`,
  )

/** Whether the session skips foreign keys, as `session_replication_role = replica` makes it. */
export async function skipsForeignKeys(connection: Connection): Promise<boolean> {
  return (await connection.query(`SELECT WHERE current_setting('session_replication_role') = 'replica'`)).length > 0
}

/** The names of the publications that send the deletes of any of some tables. */
export async function publicationsOf(connection: Connection, oids: number[]): Promise<string[]> {
  const found = await connection.query<{ name: string }>(
    `SELECT DISTINCT pubname AS name FROM pg_publication_tables JOIN pg_publication USING (pubname)
    JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
    WHERE pubdelete AND c.oid = ANY ($1) ORDER BY 1`,
    [oids],
  )
  return found.map(({ name }) => name)
}

/** How far the slowest replica is behind. It is NaN if there is one that the role may not see. */
export async function replicaLagMs(connection: Connection): Promise<number> {
  const [{ lag }] = await connection.query<{ lag: number }>(`
    SELECT CASE WHEN bool_or(state IS NULL) THEN 'NaN'
      ELSE coalesce(date_part('epoch', max(replay_lag) FILTER (WHERE replay_lsn < sent_lsn)), 0) * 1000 END AS lag
    FROM pg_stat_replication`)
  return lag
}
