// Small questions about a table's rows, in a session's snapshot.
import { identifier } from '../../parquet/sql.js'
import { pgLiteral } from './connection.js'
import { rowsOf, type SourceColumn, type TableInfo } from './describe.js'
import type { Session } from './session.js'

/** Fails unless a user's condition is one. The query takes a single statement, so it cannot end the read-only transaction. */
export async function checkCondition(session: Session, table: TableInfo, where: string): Promise<void> {
  await session.query(`SELECT ${rowsOf(table, where)} LIMIT 0`)
}

/** Whether any row meets `where` and any of some conditions. */
export async function hasRow(
  session: Session,
  table: TableInfo,
  conditions: string[],
  where?: string,
): Promise<boolean> {
  if (conditions.length === 0) return false
  return (await session.query(`SELECT ${rowsOf(table, conditions.join(' OR '), where)} LIMIT 1`)).length > 0
}

/** Whether any row has a value in any of some columns. */
export async function hasValue(
  session: Session,
  table: TableInfo,
  columns: SourceColumn[],
  where?: string,
): Promise<boolean> {
  return hasRow(
    session,
    table,
    columns.map(({ name }) => `num_nulls(${identifier(name)}) = 0`),
    where,
  )
}

/** The condition that a row's key is one of some, each given as the texts of its columns. */
export function keyAmong(names: string[], texts: string[][]): string {
  return `(${names.map(identifier)}) IN (${texts.map(each => `(${each.map(pgLiteral)})`)})`
}

/** Whether row security may hide rows of a table from this role. For a view or a query that is not known. */
export async function mayHideRows(session: Session, { oid, kind }: TableInfo): Promise<boolean> {
  if (!session.options.allowRowSecurity || kind === 'v') return session.options.allowRowSecurity
  return (await session.query<{ isActive: boolean }>('SELECT row_security_active($1::oid) AS "isActive"', [oid]))[0]
    .isActive
}

/** Whether two rows of a table agree in some columns. */
export async function hasDuplicates(session: Session, table: TableInfo, names: string[]): Promise<boolean> {
  const list = names.map(name => `${identifier(table.name)}.${identifier(name)}`)
  return (await session.query(`SELECT ${rowsOf(table)} GROUP BY ${list} HAVING count(*) > 1 LIMIT 1`)).length > 0
}
