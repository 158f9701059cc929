// Finds the tables that the options choose.
import { mapSettled } from '../../common/tasks.js'
import { type DatabaseId, databaseIdOf } from '../../sources/postgres/database-id.js'
import { loadColumns, type SourceColumn } from '../../sources/postgres/describe.js'
import { describeQuery } from '../../sources/postgres/query.js'
import type { Session } from '../../sources/postgres/session.js'
import {
  chooseTables,
  type ChosenTables,
  labelOf,
  loadRelations,
  type SourceTable,
} from '../../sources/postgres/tables.js'
import type { DatabaseSettings } from './options.js'

/** A table or query with its columns, as the catalog had them before any snapshot was taken. */
export type FoundTable = SourceTable & { columns: SourceColumn[] }

/** It covers all shards. */
export interface Discovery extends Pick<ChosenTables, 'unreadable' | 'unused'> {
  database: DatabaseId
  /** The chosen tables, and then the queries. */
  tables: FoundTable[]
  /** The tables that would have been chosen, if they were not excluded or unreadable. */
  leftOut: FoundTable[]
  /** The oid of every table and view, by its label. */
  oids: Map<string, number>
}

const NO_TABLES: ChosenTables = { tables: [], leftOut: [], unreadable: [], unused: [] }

export async function discover(session: Session, { choice, queries }: DatabaseSettings): Promise<Discovery> {
  return session.lookUp(async connection => {
    const relations = await loadRelations(connection)
    const { tables, unreadable, unused, ...chosen } = choice
      ? await chooseTables(connection, relations, choice)
      : NO_TABLES
    const leftOut = [...chosen.leftOut, ...unreadable.map(({ table }) => table)]
    const columns = await loadColumns(connection, [...tables, ...leftOut])
    const withColumns = (table: SourceTable): FoundTable => ({ ...table, columns: columns.get(table.oid) ?? [] })
    return {
      database: await databaseIdOf(connection),
      tables: [...tables.map(withColumns), ...(await mapSettled(queries, 1, each => describeQuery(connection, each)))],
      leftOut: leftOut.map(withColumns),
      unreadable,
      unused,
      oids: new Map(relations.map(relation => [labelOf(relation), relation.oid])),
    }
  })
}
