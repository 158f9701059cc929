// A user's query, described like a view so that it is read like one.
import { quoted } from '../../common/errors.js'
import { identifier } from '../../parquet/sql.js'
import { ColumnNames } from '../../schema/names.js'
import type { Connection } from './connection.js'
import { type TableInfo, withBaseTypes } from './describe.js'

export interface NamedQuery {
  name: string
  sql: string
}

/** Describes a query's result. That locks the tables that it reads, until the transaction ends. */
export async function describeQuery(connection: Connection, { name, sql }: NamedQuery): Promise<TableInfo> {
  // the line end closes any `--` comment at the end of the query
  const rows = `(${sql.replace(/[\s;]+$/, '')}\n) AS ${identifier(name)}`
  const fields = await connection.fieldsOf(`SELECT * FROM ${rows} LIMIT 0`).catch((error: Error) => {
    throw Object.assign(error, { message: `Cannot run the query ${quoted(name)}. ${error.message}` })
  })
  const types = await connection.query<{ type: number; modifier: number; declared: string }>(
    'SELECT type, modifier, format_type(type, modifier) AS declared FROM unnest($1::oid[], $2::int[]) field (type, modifier)',
    [fields.map(({ dataTypeID }) => dataTypeID), fields.map(({ dataTypeModifier }) => dataTypeModifier)],
  )
  const names = new ColumnNames([])
  const unindexed = { notNull: false, inPrimaryKey: false, leadsIndex: false, inIndex: false }
  const columns = await withBaseTypes(
    connection,
    types.map((type, index) => ({ ...type, ...unindexed, name: names.claim(fields[index].name), number: index + 1 })),
  )
  return {
    oid: 0,
    schema: '',
    name,
    kind: 'v',
    granted: true,
    excluded: [],
    columns,
    members: [],
    pages: [],
    estimatedRows: 0,
    hasSystemColumns: false,
    isForeign: true,
    wasRewritten: false,
    from: columns.length > 0 ? `${rows} (${columns.map(column => identifier(column.name)).join(', ')})` : rows,
    filters: [],
  }
}

/**
 * The name of a locked table that has been replaced or rewritten since the snapshot, which therefore sees none of its
 * rows.
 */
export async function rewrittenAmongLocked(connection: Connection): Promise<string | undefined> {
  const [found] = await connection.query<{ name: string }>(`
    SELECT l.relation::regclass::text AS name FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'
      AND (c.oid IS NULL OR c.relkind IN ('r', 'm') AND c.relfilenode <> 0 AND c.relfilenode <> pg_relation_filenode(c.oid)) LIMIT 1`)
  return found?.name
}
