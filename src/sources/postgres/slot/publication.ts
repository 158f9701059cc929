// Which tables can be followed through a slot, and the publication that has them.
import { codeOf, ExportError, quoted } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import { identifier } from '../../../parquet/sql.js'
import { type Connection, pgLiteral } from '../connection.js'
import { primaryKey, type SourceColumn } from '../describe.js'
import type { SourceTable } from '../tables.js'
import { isPlainKey } from './keys.js'

const NOT_ALLOWED = '42501'

interface Leaf {
  root: number
  oid: number
  /** As SQL. */
  name: string
  /** Whether it is safe to publish: the application can still write to it, and each change comes with its primary key. Citus
   * refuses to insert into a columnar table that is published. */
  isSafe: boolean
  /**
   * Identifies its membership of the publication, and changes if that was interrupted. Null while it is not published.
   */
  entry: string | null
  /** Changes when it or a table above it moves to another schema, even if it moves back. */
  moves: string
}

/** The tables whose rows Citus keeps on other servers. Their changes are not in this one's log. */
async function distributedTables(connection: Connection): Promise<number[]> {
  const [{ hasCitus }] = await connection.query<{ hasCitus: boolean }>(
    `SELECT to_regclass('pg_dist_partition') IS NOT NULL AS "hasCitus"`,
  )
  const rows = hasCitus
    ? await connection.query<{ oid: number }>('SELECT logicalrelid::oid AS oid FROM pg_dist_partition')
    : []
  return rows.map(({ oid }) => oid)
}

/** The tables that store the rows of the given ones: themselves, or their partitions and other descendants. */
async function leafTablesOf(connection: Connection, tables: SourceTable[], publication: string): Promise<Leaf[]> {
  const leaves = await connection.query<Leaf>(
    `
    WITH RECURSIVE family(root, oid, line) AS (
      SELECT oid, oid, ARRAY[oid] FROM unnest($1::oid[]) oid
      UNION SELECT root, inhrelid, line || inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
    listed AS MATERIALIZED (
      SELECT c.oid FROM pg_publication_tables t
      JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
      WHERE pubname = $2 AND to_jsonb(t) ->> 'rowfilter' IS NULL)
    SELECT root, c.oid, c.oid::regclass::text AS name,
      relkind = 'r' AND relpersistence = 'p' AND NOT relrowsecurity AND (c.oid = root OR relispartition)
        AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND NOT line && $3::oid[]
        AND (relreplident = 'd' OR relreplident = 'f' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''))
        AND EXISTS (SELECT FROM pg_index i WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid AND NOT EXISTS (
          SELECT FROM pg_attribute a LEFT JOIN pg_collation l ON l.oid = attcollation
          WHERE attrelid = c.oid AND attnum = ANY (indkey) AND (attgenerated <> '' OR NOT collisdeterministic))) AS "isSafe",
      (SELECT concat_ws(' ', p.oid, p.xmin, relnamespace, (SELECT array_agg(r.oid ORDER BY r.oid) FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY (line)))
        FROM pg_publication p WHERE pubname = $2 AND pubinsert AND pubupdate AND pubdelete AND line && ARRAY(SELECT oid FROM listed)) AS entry,
      (SELECT array_agg(xmin::text ORDER BY objid)::text FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = ANY (line) AND refclassid = 'pg_namespace'::regclass) AS moves
    FROM family JOIN pg_class c USING (oid) WHERE relkind <> 'p' ORDER BY 1, 2`,
    [tables.map(({ oid }) => oid), publication, await distributedTables(connection)],
  )
  const byOid = new Map(tables.map(table => [table.oid, table]))
  return leaves.filter(leaf => !byOid.get(leaf.root)!.excluded?.includes(leaf.oid))
}

/**
 * By oid, the tables whose changes are all published. Each has a text that changes if publishing it was interrupted.
 */
export async function publishedTables(
  connection: Connection,
  tables: SourceTable[],
  publication: string,
): Promise<Map<number, string>> {
  const families = [...groupBy(await leafTablesOf(connection, tables, publication), ({ root }) => root)]
  const whole = families.filter(([, leaves]) => leaves.every(({ isSafe, entry }) => isSafe && entry))
  // a publication can list schemas from version 15 on
  const listed = await connection.optional<{ schemas: string }>(
    `SELECT array_agg(n.oid ORDER BY n.oid)::text AS schemas FROM pg_publication_namespace n
    JOIN pg_publication p ON p.oid = pnpubid WHERE pubname = ${pgLiteral(publication)}`,
  )
  return new Map(
    whole.map(([root, leaves]) => [
      root,
      leaves.map(({ oid, entry, moves }) => `${oid} ${entry}${listed?.schemas ? moves : ''}`).join() +
        (listed?.schemas ?? ''),
    ]),
  )
}

/** Whether a table's rows can be read, can be found by their keys, and change only when they are written. */
export function isFollowable({ kind, hypertable, granted }: SourceTable, columns: SourceColumn[]): boolean {
  const key = primaryKey(columns)
  return (
    'rp'.includes(kind) &&
    granted &&
    !hypertable &&
    key.length > 0 &&
    key.every(isPlainKey) &&
    !columns.some(({ base }) => base.isUnstable)
  )
}

export async function hasPublication(connection: Connection, name: string): Promise<boolean> {
  return (await connection.query('SELECT FROM pg_publication WHERE pubname = $1', [name])).length > 0
}

/**
 * Makes a publication list exactly those of the tables that are safe to publish. It lists partitions and not their
 * parents, so that a partition attached later is not published before it has been checked.
 */
export async function keepPublication(connection: Connection, tables: SourceTable[], name: string): Promise<void> {
  const families = groupBy(await leafTablesOf(connection, tables, name), ({ root }) => root)
  const wanted = new Set(
    [...families.values()].flatMap(leaves =>
      leaves.every(({ isSafe }) => isSafe) ? leaves.map(leaf => leaf.name) : [],
    ),
  )
  const rows = await connection.query<{ name: string }>(
    'SELECT prrelid::regclass::text AS name FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1',
    [name],
  )
  const present = new Set(rows.map(row => row.name))
  const alter = (verb: string, names: string[]): string[] =>
    names.length > 0
      ? [`ALTER PUBLICATION ${identifier(name)} ${verb} TABLE ${names.map(each => `ONLY ${each}`).join(', ')}`]
      : []
  const statements = [
    ...((await hasPublication(connection, name)) ? [] : [`CREATE PUBLICATION ${identifier(name)}`]),
    ...alter(
      'DROP',
      [...present].filter(each => !wanted.has(each)),
    ),
    ...alter(
      'ADD',
      [...wanted].filter(each => !present.has(each)),
    ),
  ]
  if (statements.length === 0) return
  await connection.run(statements).catch(error => {
    if (codeOf(error) !== NOT_ALLOWED) throw error
    throw new ExportError(
      `This role may not change the publication. Have the tables' owner run this, and pass --publication ${quoted(name)}: ${statements.join('; ')};`,
    )
  })
}
