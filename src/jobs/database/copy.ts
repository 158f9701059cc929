// Reads a table's rows into files.
import { checkRowCount } from '../../common/errors.js'
import { type Progress, progressLines, type ProgressView } from '../../monitor/progress.js'
import type { Batch, FedBytes, Feed } from '../../parquet/feed.js'
import { ROW_GROUP_BYTES } from '../../parquet/sizes.js'
import { identifier } from '../../parquet/sql.js'
import { type EngineMode, type FileSource, type StagedRows, sumOfRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { readTable, type TableRead } from '../../sources/postgres/read.js'
import { labelOf } from '../../sources/postgres/tables.js'
import type { ColumnPlan } from '../../sources/postgres/types.js'
import { type Erasure, isErased } from '../../table/erasures.js'
import type { FileHistory, TableFooter } from '../../table/state/entries.js'
import type { Transaction } from '../../table/transaction.js'
import type { TableUpdate } from './table-update.js'

/** A file's size is known only for the row groups already written, so it must hold several. */
const GROUPS_PER_FILE = 4

const groupBytesFor = (fileBytes: number): number => Math.ceil(Math.min(ROW_GROUP_BYTES, fileBytes / GROUPS_PER_FILE))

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
  progress?: TableProgress
  /** Called once the session is free, which may be before the last file is written. */
  onRead?(): void
}

/** Where the rows of a copy go. */
export interface Parts<T> {
  footer: TableFooter
  /** About how large the next file is to be. */
  fileBytes(): number
  /** `single` suits copies that run side by side, whose callers would spin while they wait for DuckDB's threads. */
  mode?: EngineMode
  keep(source: Extract<FileSource, { write: unknown }>, index: number): Promise<T>
}

/** Streams a feed into parts. A feed without rows gives one part without rows. */
async function writeParts<T>(
  runtime: Runtime,
  feed: Feed,
  select: (from: string) => string,
  { footer, mode, ...parts }: Parts<T>,
): Promise<T[]> {
  const engine = await runtime.engine(mode)
  const write = async (path: string, written: () => number): Promise<number> => {
    const fileBytes = parts.fileBytes()
    const groupBytes = groupBytesFor(fileBytes)
    let checkedAt = 0
    const isFull = ({ bytes: fedBytes }: FedBytes): boolean => {
      if (fedBytes - checkedAt < groupBytes / 4) return false
      checkedAt = fedBytes
      return written() >= fileBytes - groupBytes / 2
    }
    const copy = (from: string): Promise<number> =>
      runtime.copy({ select: select(from), footer, mode, groupBytes, count: feed.remainingRows }, path)
    return feed.read(engine, copy, isFull)
  }
  const kept: T[] = []
  while ((await feed.hasRows()) || kept.length === 0)
    kept.push(await parts.keep({ write, stream: feed.hasEnded ? 'short' : 'long' }, kept.length))
  return kept
}

/** Reads some of a table's rows into files with the footer's columns. */
export async function writeRows<T extends { rows: number }>(update: TableUpdate, copy: Copy & Parts<T>): Promise<T[]> {
  const { session, source: table, settings } = update
  const { plans: columns, chunks, where, erasures, progress, footer } = copy
  let rows = 0
  const onBatch = (batch: Batch): void => {
    rows += batch.rows
    progress?.onBatch(batch)
  }
  const read = { table, columns, chunks, where, fetchSize: settings.fetchSize, onBatch }
  const { feed, done } = readTable(session, { ...read, batchBytes: groupBytesFor(copy.fileBytes()) })
  void done.then(() => feed.hasEnded && copy.onRead?.())
  const parts = await writeParts(update.table.runtime, feed, selectOf(columns, footer.columns, erasures), copy).catch(
    error => {
      feed.fail(error)
      throw error
    },
  )
  await done
  if (erasures.length === 0) checkRowCount(rows, sumOfRows(parts))
  update.keptOut += rows - sumOfRows(parts)
  return parts
}

/** Adds some of a table's rows to a transaction that has their columns. */
export async function copyRows(
  update: TableUpdate,
  transaction: Transaction,
  { nameOf, history, ...copy }: Copy & { nameOf(index: number): string; history?: FileHistory; mode?: EngineMode },
): Promise<StagedRows[]> {
  return writeRows(update, {
    ...copy,
    footer: transaction.footer(),
    fileBytes: () => update.settings.fileBytes,
    keep: (source, index) => transaction.add(nameOf(index), source, history),
  })
}
