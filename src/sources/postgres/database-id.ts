import type { Connection } from './connection.js'

/** What tells a database from others, whatever its host, its port and the role that reads it. */
export interface DatabaseId {
  /** Standbys share their primary's. Some hosted servers do not give it. */
  system?: string
  oid: number
  name: string
}

/** Needs a transaction. */
export async function databaseIdOf(connection: Connection): Promise<DatabaseId> {
  const [database] = await connection.query<DatabaseId>(
    'SELECT oid, datname AS name FROM pg_database WHERE datname = current_database()',
  )
  const control = await connection.optional<DatabaseId>(
    'SELECT system_identifier::text AS system FROM pg_control_system()',
  )
  return { system: control?.system, ...database }
}

/** A database as a table records its source. */
export const sourceText = (database: DatabaseId): string => JSON.stringify(database)

/** The database that a recorded source names, if it is one. */
export const databaseIn = (source: string): DatabaseId | undefined =>
  source.startsWith('{') ? (JSON.parse(source) as DatabaseId) : undefined

/** Whether a recorded source is this database. It may have been renamed, or restored under its name on the same server. */
export function isSameDatabase(source: string, database: DatabaseId): boolean {
  const { system, oid, name } = JSON.parse(source) as DatabaseId
  if (!system || !database.system) return oid === database.oid && name === database.name
  return system === database.system && (oid === database.oid || name === database.name)
}

/** Names the space in which oids and transaction ids mean the same. */
export const originOf = ({ system = '', oid }: DatabaseId): string => `${system}/${oid}`
