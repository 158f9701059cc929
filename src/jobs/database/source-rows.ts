// Reads some columns of all a table's rows into DuckDB, for a question that the output alone cannot answer.
import type { Engine } from '../../parquet/engine.js'
import { helperName } from '../../parquet/sql.js'
import type { Runtime } from '../../run/runtime.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { readTable, type TableRead } from '../../sources/postgres/read.js'
import type { Session } from '../../sources/postgres/session.js'
import { planColumns, type TypeOptions } from '../../sources/postgres/types.js'
import type { DatabaseSettings } from './options.js'

/** A table with all its columns, in a session's snapshot. */
export interface LiveSource {
  session: Session
  whole: TableInfo
  types: TypeOptions
  settings: DatabaseSettings
  /** Set if only the rows that meet it count. */
  where?: string
  /** Set if only the rows of these parts of the table count. */
  chunks?: TableRead['chunks']
}

let serial = 0

/**
 * Runs a task on a table of DuckDB with a row for each of the source's. `select` gives its columns, from the SQL for the
 * values of each list of `columns`. One that is undefined has NULL.
 */
export async function withSourceRows<T>(
  runtime: Runtime,
  { session, whole, types, settings, where, chunks }: LiveSource,
  columns: (SourceColumn | undefined)[][],
  select: (values: string[][]) => string[],
  task: (rows: string, engine: Engine) => Promise<T>,
): Promise<T> {
  const distinct = [...new Set(columns.flat())].filter(column => column !== undefined)
  const plans = await planColumns(session, whole, distinct, where, types)
  const values = columns.map(list =>
    list.map(column => {
      const index = distinct.indexOf(column!)
      return index < 0 ? 'NULL::VARCHAR' : `(${plans[index].convert(`c${index}`)})`
    }),
  )
  const [engine, name] = [await runtime.engine('streaming'), helperName(`source${++serial}`)]
  const { feed, done } = readTable(session, {
    table: whole,
    columns: plans,
    chunks: chunks ?? [undefined],
    where,
    fetchSize: settings.fetchSize,
  })
  await feed.hasRows()
  await feed.read(engine, from => engine.run(`CREATE TABLE ${name} AS SELECT ${select(values).join(', ')} ${from}`))
  await done
  return task(name, engine).finally(() => engine.run(`DROP TABLE ${name}`))
}
