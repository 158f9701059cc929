import type { UsageError } from '../../common/errors.js'
import { type DatabaseId, databaseIdOf } from '../../sources/postgres/database-id.js'
import { loadColumns, type SourceColumn } from '../../sources/postgres/describe.js'
import type { Session } from '../../sources/postgres/session.js'
import {
  chooseTables,
  labelOf,
  loadRelations,
  type SourceTable,
  type TableChoice,
} from '../../sources/postgres/tables.js'
import { askedColumns, strayColumns } from './asked-columns.js'
import { type ByTable, type PostgresSettings, strayTables } from './options.js'
import type { SyncPartition } from './archive/layout.js'
import { askedColumn, isTime } from './timestamp-column.js'

export interface Wanted extends TableChoice, Pick<PostgresSettings, 'inShard' | 'unusedTypes'> {
  columns: string[]
  timestampColumns: string[]
  allTables: boolean
  partitionBy?: ByTable<SyncPartition>
}

export interface Skipped {
  table: string
  reason: string
}

export interface Discovery {
  database: DatabaseId
  /** Those of this shard. */
  tables: SourceTable[]
  /** Those of all shards, with their columns. */
  described: { table: SourceTable; columns: SourceColumn[] }[]
  skipped: Skipped[]
  /** Whether any shard has a table to export. */
  hasAny: boolean
  /** The names in the options that fit nothing. */
  unused: string[]
  /** Set if `--columns` names a table that is not there. */
  stray?: UsageError
  /** The tables of this shard that the server cannot read. */
  unreadable: Skipped[]
}

/** Finds the tables to export. One without a time column is among them if it is named or `isInUse`. */
export async function discover(
  session: Session,
  wanted: Wanted,
  isInUse: (table: SourceTable) => boolean,
): Promise<Discovery> {
  return session.lookUp(async connection => {
    const chosen = await chooseTables(connection, await loadRelations(connection), wanted)
    const all = [...chosen.tables, ...chosen.leftOut, ...chosen.unreadable.map(({ table }) => table)]
    const columns = await loadColumns(connection, all)
    const described = all.map(table => ({ table, columns: columns.get(table.oid) ?? [] }))
    const unused = [
      ...chosen.unused,
      ...wanted.timestampColumns.filter(
        pair => !described.some(each => askedColumn([pair], each.table, each.columns) !== undefined),
      ),
      ...wanted.unusedTypes(described),
      ...strayTables(wanted.partitionBy, all),
    ]
    const judged = described.slice(0, chosen.tables.length).map(({ table, columns: own }) => {
      const isWanted =
        wanted.allTables ||
        wanted.tables?.length ||
        own.some(isTime) ||
        isInUse(table) ||
        askedColumns(
          wanted.columns.filter(entry => entry.includes('.')),
          table,
          own,
        ) !== undefined ||
        askedColumn(wanted.timestampColumns, table, own) !== undefined
      const reason =
        own.length === 0
          ? 'it has no columns'
          : isWanted
            ? undefined
            : 'it has no time column; name it with --table, or pass --all-tables'
      return { table, reason }
    })
    const own = judged.filter(({ table }) => wanted.inShard(table))
    return {
      database: await databaseIdOf(connection),
      tables: own.filter(({ reason }) => !reason).map(({ table }) => table),
      described: described.slice(0, chosen.tables.length),
      skipped: own.flatMap(({ table, reason }) => (reason ? [{ table: labelOf(table), reason }] : [])),
      hasAny: judged.some(({ reason }) => !reason),
      unused,
      stray: strayColumns(wanted.columns, described),
      unreadable: chosen.unreadable.flatMap(({ table, reason }) =>
        wanted.inShard(table) ? [{ table: labelOf(table), reason }] : [],
      ),
    }
  })
}
