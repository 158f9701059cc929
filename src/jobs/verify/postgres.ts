// Finds the table or query behind each output of a database.
import { posix } from 'node:path'

import { ExportError, listed, quoted } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { databaseIdOf, originOf } from '../../sources/postgres/database-id.js'
import { accessOf, type AccessOptions } from '../../sources/postgres/options.js'
import { Session } from '../../sources/postgres/session.js'
import {
  chooseTables,
  labelOf,
  loadRelations,
  type SourceTable,
  type TableName,
} from '../../sources/postgres/tables.js'
import type { Stored } from '../../stored/find.js'
import { besideWriters } from './own-record.js'
import type { Check } from './report.js'
import { checkTable, type TableJob } from './tables.js'

/** The name of the table that an output is of. One that does not record it goes by its folder. */
export function tableNameOf({ table }: Stored): TableName {
  return table!.sourceTable ?? { schema: '', name: posix.basename(table!.folder) }
}

/** The table for each output, without the descendants that have an output of their own, and the tables that have none. */
async function findTables(
  session: Session,
  all: Stored[],
): Promise<{ tables: Map<Stored, SourceTable>; others: string[] }> {
  return session.lookUp(async connection => {
    const [relations, origin] = [await loadRelations(connection), originOf(await databaseIdOf(connection))]
    const labels = all.map(stored => {
      // only an archive goes on under a new name
      const lineage = stored.kind === 'archive' ? stored.table!.lineage : undefined
      const renamed = lineage?.origin === origin ? relations.find(({ oid }) => oid === lineage.oid) : undefined
      const label = labelOf(tableNameOf(stored))
      return relations.some(each => labelOf(each) === label) ? label : renamed && labelOf(renamed)
    })
    const named = labels.filter(label => label !== undefined)
    const chosen = named.length > 0 ? (await chooseTables(connection, relations, { tables: named })).tables : []
    const tables = new Map(
      all.flatMap((stored, index) =>
        chosen.filter(table => labelOf(table) === labels[index]).map(table => [stored, table] as const),
      ),
    )
    const usual = (await chooseTables(connection, relations, {})).tables.map(labelOf)
    return { tables, others: usual.filter(label => !named.includes(label)) }
  })
}

/** Compares the `wanted` ones of some outputs with a database. It also gives the tables that none of them is of. */
export async function checkDatabase(
  job: TableJob,
  all: Stored[],
  wanted: Stored[],
  options: AccessOptions,
): Promise<{ checks: Check[]; others: string[] }> {
  const { runtime } = job
  const settings = accessOf(options)
  // a snapshot's condition sees the role's own time zone
  const connect = (inUtc: boolean): Promise<Session> =>
    Session.open(settings.connection, { ...settings, inUtc, log: runtime.log }, runtime.signal)
  const first = await connect(true)
  const { tables, others } = await findTables(first, all).finally(() => first.close())
  const checks = await mapSettled(wanted, 1, each => {
    const [table, query] = [tables.get(each), each.table!.sourceTable?.query]
    const attempt = async ([stored]: Stored[]): Promise<Check> => {
      if (stored.kind === 'superseded') return checkTable(job, stored)
      if (!table && query === undefined) {
        const check = await checkTable(job, stored)
        const gone = `The source has no table ${quoted(labelOf(tableNameOf(stored)))}.`
        if (check.keepsRows) return { ...check, sourceRows: 0, extra: check.rows, notes: [...check.notes, gone] }
        return { ...check, equal: false, faults: [...check.faults, gone] }
      }
      const session = await connect(stored.kind === 'archive')
      try {
        const [described] = await (query === undefined
          ? session.begin([table!])
          : session.begin([], undefined, [{ name: tableNameOf(stored).name, sql: query }]))
        return await checkTable(job, stored, { session, table: described })
      } finally {
        session.close()
      }
    }
    return besideWriters(runtime, [each], attempt, ({ equal }) => !equal)
  })
  if (tables.size === 0 && wanted.every(({ table }) => table!.sourceTable?.query === undefined))
    throw new ExportError(
      `The database has none of the tables ${listed(wanted.map(each => labelOf(tableNameOf(each))))}. Check --db-name.`,
    )
  return { checks, others }
}
