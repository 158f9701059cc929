// Reads a table's rows into files.
import { checkRowCount } from '../../common/errors.js'
import { type Progress, progressLines, type ProgressView } from '../../monitor/progress.js'
import type { Batch, FedBytes, Feed } from '../../parquet/feed.js'
import { ROW_GROUP_BYTES } from '../../parquet/sizes.js'
import { identifier } from '../../parquet/sql.js'
import { type StagedRows, sumOfRows } from '../../run/files.js'
import type { Column } from '../../schema/column.js'
import { readTable, type TableRead } from '../../sources/postgres/read.js'
import { labelOf } from '../../sources/postgres/tables.js'
import type { ColumnPlan } from '../../sources/postgres/types.js'
import { type Erasure, isErased } from '../../table/erasures.js'
import type { Transaction } from '../../table/transaction.js'
import type { TableUpdate } from './table-update.js'

/** A file's size is known only for the row groups already written, so it must hold several. */
const GROUPS_PER_FILE = 4

export const groupBytesFor = (fileBytes: number): number =>
  Math.ceil(Math.min(ROW_GROUP_BYTES, fileBytes / GROUPS_PER_FILE))

/** Counts the rows that are read from a table, and shows how far that has come. */
export class TableProgress {
  rows: number = 0
  private readonly progress: Progress
  private readonly expected: number

  /** `share` is how much of the table is going to be read, or 0 if that is not known. */
  constructor(
    { source, session }: TableUpdate,
    share: number = 1,
    view: ProgressView = progressLines(session.options.log),
  ) {
    this.progress = view(labelOf(source), 'row')
    this.expected = source.estimatedRows * share
  }

  readonly onBatch = ({ rows }: Batch): void => {
    this.rows += rows
    // the server's count is an estimate
    this.progress.update(this.rows, this.expected > 0 ? Math.min(this.rows / this.expected, 0.99) : undefined)
  }

  stop(): void {
    this.progress.stop()
  }
}

/** The query for the rows of a file, given the FROM clause of those that were read. It leaves out the erased ones. */
export function selectOf(plans: ColumnPlan[], columns: Column[], erasures: Erasure[]): (from: string) => string {
  // Parquet has no file without a column
  const list =
    plans.map((plan, index) => `${plan.convert(`c${index}`)} AS ${identifier(columns[index].name)}`).join(', ') ||
    'NULL::VARCHAR AS _empty'
  const filter = erasures.length > 0 ? ` WHERE NOT ${isErased(erasures, columns)}` : ''
  return from => `FROM (SELECT ${list} ${from})${filter}`
}

export interface Copy extends Pick<TableRead, 'chunks' | 'where'> {
  plans: ColumnPlan[]
  erasures: Erasure[]
  progress: TableProgress
  nameOf(index: number): string
  /** Called once the session is free, which may be before the last file is written. */
  onRead?(): void
}

/** Streams a feed into parts of about the threshold's size. A feed without rows gives one part without rows. */
async function writeParts(
  transaction: Transaction,
  feed: Feed,
  select: (from: string) => string,
  { fileBytes, nameOf }: { fileBytes: number } & Pick<Copy, 'nameOf'>,
): Promise<StagedRows[]> {
  const { runtime } = transaction.table
  const engine = await runtime.engine()
  const groupBytes = groupBytesFor(fileBytes)
  const footer = transaction.footer()
  const write = async (path: string, written: () => number): Promise<number> => {
    let checkedAt = 0
    const isFull = ({ bytes: fedBytes }: FedBytes): boolean => {
      if (fedBytes - checkedAt < groupBytes / 4) return false
      checkedAt = fedBytes
      return written() >= fileBytes - groupBytes / 2
    }
    const copy = (from: string): Promise<number> =>
      runtime.copy({ select: select(from), footer, groupBytes, count: feed.remainingRows }, path)
    return feed.read(engine, copy, isFull)
  }
  const parts: StagedRows[] = []
  while ((await feed.hasRows()) || parts.length === 0)
    parts.push(await transaction.add(nameOf(parts.length), { write, stream: feed.hasEnded ? 'short' : 'long' }))
  return parts
}

/** Adds some of a table's rows to a transaction that has their columns. */
export async function copyRows(update: TableUpdate, transaction: Transaction, copy: Copy): Promise<StagedRows[]> {
  const { session, source: table, settings } = update
  const { plans: columns, chunks, where, erasures, progress, nameOf } = copy
  const { fileBytes, fetchSize } = settings
  const [select, before] = [selectOf(columns, transaction.schema, erasures), progress.rows]
  const read = { table, columns, chunks, where, fetchSize, onBatch: progress.onBatch }
  const { feed, done } = readTable(session, { ...read, batchBytes: groupBytesFor(fileBytes) })
  void done.then(() => feed.hasEnded && copy.onRead?.())
  const parts = await writeParts(transaction, feed, select, { fileBytes, nameOf }).catch(error => {
    feed.fail(error)
    throw error
  })
  await done
  if (erasures.length === 0) checkRowCount(progress.rows - before, sumOfRows(parts))
  update.keptOut += progress.rows - before - sumOfRows(parts)
  return parts
}
