import { posix } from 'node:path'

import { ExportError, quoted } from '../../../common/errors.js'
import type { ProgressView } from '../../../monitor/progress.js'
import type { StagedRows } from '../../../run/runtime.js'
import { identifier } from '../../../parquet/sql.js'
import type { Column } from '../../../schema/column.js'
import { ColumnNames } from '../../../schema/names.js'
import { partitionColumnOf, planChunks } from '../../../sources/postgres/chunks.js'
import { rowsOf, type SourceColumn, type TableInfo } from '../../../sources/postgres/describe.js'
import { readTable } from '../../../sources/postgres/read.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { type ColumnPlan, planColumns } from '../../../sources/postgres/types.js'
import { type Erasure, isErased, withErasures } from '../../../table/erasures.js'
import type { Transaction } from '../../../table/transaction.js'
import type { PostgresSettings } from '../options.js'
import { TableProgress } from '../progress.js'
import { addManifest, type Manifest, partName } from './manifest.js'
import { groupBytesFor, writeParts } from '../parts.js'

/** What all tables of a snapshot share. */
export interface CopyContext {
  session: Session
  settings: PostgresSettings
  progress: ProgressView
  startedMs: number
  position: Pick<Manifest, 'snapshot' | 'walPosition'>
}

/** What to read of one table or query. */
export interface Wanted {
  table: TableInfo
  columns: SourceColumn[]
  where?: string
  partitionColumn?: SourceColumn
  query?: string
  hasChosenColumns?: boolean
}

export const rowsIn = (parts: StagedRows[]): number => parts.reduce((sum, { rows }) => sum + rows, 0)

/** The columns that some plans give. */
export function columnsOf(table: TableInfo, plans: ColumnPlan[]): Column[] {
  const names = new ColumnNames([])
  // the rows of inheritance children need not keep to their parent's key
  const isUnique = table.kind === 'p' || table.members.length === 1
  const hasKey =
    isUnique &&
    table.columns.every(({ name, inPrimaryKey }) => !inPrimaryKey || plans.some(({ source }) => source.name === name))
  return plans.map(({ source, type, chosen }) => ({
    ...names.column(source.name),
    type,
    sourceType: source.declared,
    chosen,
    key: (hasKey && source.inPrimaryKey) || undefined,
  }))
}

/** The query for the rows of a file, given the FROM clause of those that were read. */
export function selectOf(plans: ColumnPlan[], columns: Column[], erasures: Erasure[]): (from: string) => string {
  // Parquet has no file without a column
  const list =
    plans.map((plan, index) => `${plan.convert(`c${index}`)} AS ${identifier(columns[index].name)}`).join(', ') ||
    'NULL::VARCHAR AS _empty'
  const filter = erasures.length > 0 ? ` WHERE NOT ${isErased(erasures, columns)}` : ''
  return from => `FROM (SELECT ${list} ${from})${filter}`
}

/** Adds a table's parts and manifest to a transaction. `onRead` is called once the session is free for the next table. */
export async function copyTable(
  { session, settings, progress: view, startedMs, position }: CopyContext,
  { table, columns: wanted, where, partitionColumn, query, hasChosenColumns }: Wanted,
  transaction: Transaction,
  onRead: () => void,
): Promise<StagedRows[]> {
  const { fileBytes, fetchSize, parallelism } = settings
  const { log } = transaction.table.runtime
  session.turnTo(table)
  // a single statement only, so that the condition cannot end the read-only transaction
  if (where !== undefined) await session.query(`SELECT ${rowsOf(table, where)} LIMIT 0`)
  const plans = await planColumns(session, table, wanted, where, settings.typeOptions(table))
  const by = partitionColumn && partitionColumnOf(table, partitionColumn, log)
  const chunks = await planChunks(session, table, by, parallelism, where)
  const columns = columnsOf(table, plans)
  for (const { name, source } of columns.filter(column => column.source))
    log.warn(
      `Column ${quoted(source!)} of ${quoted(labelOf(table))} is named ${quoted(name)}, since Parquet readers ignore case.`,
    )
  await transaction.evolve(columns)
  const progress = new TableProgress(view, table)
  const { feed, done } = readTable(session, {
    table,
    columns: plans,
    where,
    chunks,
    fetchSize,
    batchBytes: groupBytesFor(fileBytes),
    onBatch: progress.onBatch,
  })
  void done.then(() => {
    progress.stop()
    if (feed.hasEnded) onRead()
  })
  const parts = await withErasures([transaction.table], async erasures => {
    const select = selectOf(plans, columns, erasures)
    const written = await writeParts(transaction, feed, {
      select,
      fileBytes,
      nameOf: index => partName(startedMs, index),
    })
    if (erasures.length === 0 && rowsIn(written) !== progress.rows)
      throw new ExportError(`${progress.rows} rows were read but ${rowsIn(written)} written. Report this as a bug.`)
    return written
  }).catch(error => {
    feed.fail(error)
    progress.stop()
    throw error
  })
  const files = parts.map(({ key, rows: count, bytes }) => ({ path: posix.basename(key), rows: count, bytes }))
  const { schema, name } = table
  await addManifest(transaction, {
    schema: schema || undefined,
    table: name,
    query,
    where,
    hasChosenColumns,
    rows: rowsIn(parts),
    files,
    columns,
    ...position,
  })
  return parts
}
