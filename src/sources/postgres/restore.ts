// The statements that load rows back into a table.
import { once } from 'node:events'
import { finished } from 'node:stream/promises'

import { from as copyFrom } from 'pg-copy-streams'

import { codeOf, ExportError, OutageError, quoted } from '../../common/errors.js'
import { identifier } from '../../parquet/sql.js'
import { INSUFFICIENT_PRIVILEGE } from './advice.js'
import { type Connection, pgLiteral } from './connection.js'
import { rowsOf, type SourceColumn, type TableInfo } from './describe.js'
import type { Session } from './session.js'
import { labelOf, sqlNameOf, type TableName } from './tables.js'
import type { Witness } from './commit-outcome.js'

/** Where a table of some name would be made. What comes before a dot is a schema. */
export async function newTableName(connection: Connection, text: string): Promise<TableName> {
  const [, given, name] = /^(?:([^.]+)\.)?(.+)$/s.exec(text)!
  const [found] = await connection.query<{ schema: string }>(
    'SELECT nspname AS schema FROM pg_namespace WHERE nspname = coalesce($1, current_schema())',
    [given],
  )
  if (!found) throw new ExportError(`There is no schema for the table ${quoted(text)}. Make it, or name another.`)
  if (Buffer.byteLength(name) > 63) throw new ExportError(`${quoted(name)} is too long for a table's name.`)
  return { schema: found.schema, name }
}

export interface NewColumn {
  name: string
  type: string
  isKey: boolean
}

/** Returns its oid. Needs a transaction. */
export async function createTable(session: Session, table: TableName, columns: NewColumn[]): Promise<number> {
  // the types come from a stored file, and this fails for any text that is not just the name of one
  await session.query('SELECT $1::text[]::regtype[]', [columns.map(({ type }) => type)]).catch((error: Error) => {
    if (error instanceof OutageError) throw error
    throw new ExportError(`Cannot make ${quoted(labelOf(table))}. ${error.message} Make that type, or the table.`)
  })
  const key = columns.filter(({ isKey }) => isKey).map(({ name }) => identifier(name))
  const parts = [
    ...columns.map(({ name, type }) => `${identifier(name)} ${type}\n`),
    ...(key.length > 0 ? [`PRIMARY KEY (${key})`] : []),
  ]
  await session.query(`CREATE TABLE ${sqlNameOf(table)} (${parts})`).catch(error => {
    if (codeOf(error) !== INSUFFICIENT_PRIVILEGE) throw error
    throw new ExportError(
      `Cannot make ${quoted(labelOf(table))}. Grant the role CREATE on that schema, or name another in --into.`,
    )
  })
  return (await session.query<{ oid: number }>('SELECT $1::regclass::oid AS oid', [sqlNameOf(table)]))[0].oid
}

export async function generatedColumns(session: Session, { oid }: TableInfo): Promise<string[]> {
  const found = await session.query<{ name: string }>(
    `SELECT attname AS name FROM pg_attribute WHERE attrelid = $1 AND attgenerated <> '' AND NOT attisdropped`,
    [oid],
  )
  return found.map(({ name }) => name)
}

/** The mark between the whole and the fraction of an amount of money, which depends on `lc_monetary`. */
export async function moneyPointOf(session: Session): Promise<string> {
  const [{ text }] = await session.query<{ text: string }>('SELECT 1.5::money::text AS text')
  return /1(\D+)5/.exec(text)?.[1] ?? '.'
}

/** Some columns of a table, and a task that passes on their rows in COPY's text format. */
export interface Insert {
  table: TableName
  columns: SourceColumn[]
  send(write: (lines: Buffer) => Promise<void>): Promise<void>
}

const listOf = ({ columns }: Insert): string => columns.map(({ name }) => identifier(name)).join(', ')

async function copyInto(session: Session, name: string, insert: Insert): Promise<void> {
  const { leader, unpinned } = session
  // the names of objects were printed under this path
  const namesObjects = insert.columns.some(({ base }) => base.settings.includes('search_path'))
  const setPath = async (path: string): Promise<unknown> =>
    namesObjects && session.query(`SELECT set_config('search_path', $1, true)`, [path])
  await setPath('public')
  const stream = leader.client.query(copyFrom(`COPY ${name} (${listOf(insert)}) FROM STDIN`))
  const ended = finished(stream)
  // after the server's error the stream has no connection, but would still try to write to it
  let hasFailed = false
  ended.catch(() => (hasFailed = true))
  try {
    await insert.send(async lines => {
      if (hasFailed) await leader.explained(ended)
      if (!stream.write(lines)) await leader.explained(Promise.race([once(stream, 'drain'), ended]))
    })
    if (!hasFailed) stream.end()
  } catch (error) {
    if (!hasFailed) stream.destroy(new Error('The restore has failed.'))
    throw error
  }
  await leader.explained(ended)
  await setPath(unpinned.search_path!)
}

export async function copyRowsIn(session: Session, insert: Insert): Promise<void> {
  await copyInto(session, sqlNameOf(insert.table), insert)
}

/** Inserts rows that may refer to each other in any order. Keys are checked at the end of a statement, so it makes one. */
export async function insertTogether(session: Session, inserts: Insert[]): Promise<void> {
  const steps = []
  for (const [index, insert] of inserts.entries()) {
    const [name, table, list] = [`pg_temp.restored${index}`, sqlNameOf(insert.table), listOf(insert)]
    await session.query(`CREATE TEMP TABLE ${name} ON COMMIT DROP AS SELECT ${list} FROM ${table} WITH NO DATA`)
    await copyInto(session, name, insert)
    steps.push(`step${index} AS (INSERT INTO ${table} (${list}) OVERRIDING SYSTEM VALUE SELECT ${list} FROM ${name})`)
  }
  if (steps.length > 0) await session.query(`WITH ${steps.join(', ')} SELECT`)
}

/** The condition for the rows that the session's transaction has written. */
export async function writtenByOwn(
  session: Session,
  { name, hasSystemColumns }: TableInfo,
): Promise<string | undefined> {
  const [{ xid }] = await session.query<{ xid: string }>('SELECT (txid_current() % 4294967296)::text AS xid')
  return hasSystemColumns ? `${identifier(name)}.xmin = '${xid}'::xid` : undefined
}

/** One of the rows that meet a condition, which are there only if the transaction commits. */
export async function witnessAmong(session: Session, table: TableInfo, where: string | undefined): Promise<Witness> {
  const row = identifier(table.name)
  const [{ oid, ...version }] = await session.query<{ oid: number; ctid: string; xmin: string }>(
    `SELECT ${row}.tableoid AS oid, ${row}.ctid::text, ${row}.xmin::text ${rowsOf(table, where)} LIMIT 1`,
  )
  return { table: oid, row: { via: table.oid, ...version }, isThereAfter: true }
}

/** A sequence that gives a column its values. Its name is SQL. */
export interface Sequence {
  name: string
  column: string
  isRising: boolean
  /** Whether the role may read it. */
  isGranted: boolean
}

/** Those of identity columns, and those that a default calls and does nothing else with. */
export async function sequencesOf(session: Session, { oid }: TableInfo): Promise<Sequence[]> {
  return session.query<Sequence>(
    `SELECT seqrelid::regclass::text AS name, attname AS column, seqincrement > 0 AS "isRising",
      has_sequence_privilege(seqrelid, 'SELECT') AS "isGranted"
    FROM pg_attribute JOIN pg_sequence ON seqrelid IN (
      SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i'
      UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        WHERE adrelid = attrelid AND adnum = attnum AND pg_get_expr(adbin, adrelid) ~ '^[(]?nextval[(].*::regclass[)]([)]::\\w+)?$')
    WHERE attrelid = $1 AND NOT attisdropped`,
    [oid],
  )
}

/** Moves a sequence on, unless it is past a value already. */
export async function moveSequence(session: Session, { name, isRising }: Sequence, value: bigint): Promise<void> {
  const bound = isRising ? `least(${value}, seqmax)` : `greatest(${value}, seqmin)`
  await session
    .query(
      `SELECT setval(seqrelid, bound::int8) FROM (SELECT seqrelid, ${bound} AS bound FROM pg_sequence WHERE seqrelid = ${pgLiteral(name)}::regclass) own,
      ${name} WHERE last_value ${isRising ? '<' : '>'} bound OR (last_value = bound AND NOT is_called)`,
    )
    .catch(error => {
      if (codeOf(error) !== '42501') throw error
      throw new ExportError(
        `Nothing was restored, since the sequence ${name} has to move on. Grant the role UPDATE on it.`,
      )
    })
}
