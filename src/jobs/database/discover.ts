// Finds the tables that the options choose.
import { quoted, quotedForShell } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Connection } from '../../sources/postgres/connection.js'
import { type DatabaseId, databaseIdOf } from '../../sources/postgres/database-id.js'
import { loadColumns, type SourceColumn } from '../../sources/postgres/describe.js'
import { hasLargeObjects, ownColumnsOf } from '../../sources/postgres/inventory.js'
import { type DetachedPartition, loadDetached } from '../../sources/postgres/purge/partitions.js'
import { describeQuery } from '../../sources/postgres/query.js'
import type { Session } from '../../sources/postgres/session.js'
import {
  chooseTables,
  type ChosenTables,
  Hierarchy,
  isExcluded,
  labelOf,
  LARGE_OBJECTS,
  loadRelations,
  type Skip,
  type SourceTable,
  type TableName,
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
  /** What the options would seem to cover, and what is not exported all the same. */
  missed: Skip[]
  hierarchy: Hierarchy
  /** The partitions that a purge has detached in order to drop them. They are in none of the above. */
  detached: DetachedPartition[]
}

const NO_TABLES: ChosenTables = { tables: [], leftOut: [], unreadable: [], unused: [] }

async function missedBy(
  connection: Connection,
  hierarchy: Hierarchy,
  { choice = {}, isWholeDatabase }: DatabaseSettings,
  tables: SourceTable[],
): Promise<Skip[]> {
  const { exclude = [] } = choice
  const exports = tables.map(table => ({ table, members: hierarchy.membersOf(table) }))
  const children = (await ownColumnsOf(connection, hierarchy, exports)).map(({ table, parent }) => ({
    table,
    reason: `its rows go with ${quoted(labelOf(parent))}, which lacks some of its columns; name it with --table in a further run`,
  }))
  if (!isWholeDatabase) return children
  const read = new Set(exports.flatMap(({ members }) => members.map(({ oid }) => oid)))
  const others = choice.schemas
    ? (await chooseTables(connection, hierarchy, { exclude })).tables.filter(
        ({ oid, schema }) => !read.has(oid) && !choice.schemas!.includes(schema),
      )
    : []
  const lacksObjects = !isExcluded(LARGE_OBJECTS, exclude) && (await hasLargeObjects(connection))
  const reason = `it holds the large objects; name it with --table in a further run, or pass --exclude ${LARGE_OBJECTS.name}`
  return [
    ...children,
    ...others.map(table => ({
      table,
      reason: `it is in another schema; pass --schema ${[...choice.schemas!, table.schema].map(quotedForShell).join(' --schema ')}`,
    })),
    ...(lacksObjects ? [{ table: LARGE_OBJECTS, reason }] : []),
  ]
}

export async function discover(
  session: Session,
  settings: DatabaseSettings,
  mayBeGone?: TableName[],
): Promise<Discovery> {
  const { choice, queries } = settings
  return session.lookUp(async connection => {
    const detached = await loadDetached(connection)
    const hierarchy = new Hierarchy(await loadRelations(connection)).without(detached)
    const { tables, unreadable, unused, ...chosen } = choice
      ? await chooseTables(connection, hierarchy, { ...choice, mayBeGone })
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
      missed: await missedBy(connection, hierarchy, settings, tables),
      hierarchy,
      detached,
    }
  })
}
