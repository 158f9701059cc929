// Small questions about a table's rows, in a session's snapshot.
import { identifier } from '../../parquet/sql.js'
import { rowsOf, type SourceColumn, type TableInfo } from './describe.js'
import type { Session } from './session.js'

/** Fails unless a user's condition is one. The query takes a single statement, so it cannot end the read-only transaction. */
export async function checkCondition(session: Session, table: TableInfo, where: string): Promise<void> {
  await session.query(`SELECT ${rowsOf(table, where)} LIMIT 0`)
}

/** Whether any row meets any of some conditions. */
export async function hasRow(session: Session, table: TableInfo, conditions: string[]): Promise<boolean> {
  if (conditions.length === 0) return false
  return (await session.query(`SELECT ${rowsOf(table, conditions.join(' OR '))} LIMIT 1`)).length > 0
}

/** Whether any row has a value in any of some columns. */
export async function hasValue(session: Session, table: TableInfo, columns: SourceColumn[]): Promise<boolean> {
  return hasRow(
    session,
    table,
    columns.map(({ name }) => `num_nulls(${identifier(name)}) = 0`),
  )
}
