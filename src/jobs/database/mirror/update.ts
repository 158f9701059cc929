// Brings one mirror to the state that its table has in a session's snapshot, in one commit.
import { progressLines } from '../../../monitor/progress.js'
import type { StagedRows } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { readTable } from '../../../sources/postgres/read.js'
import type { Session } from '../../../sources/postgres/session.js'
import type { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { type ColumnPlan, planColumns, type TypeOptions } from '../../../sources/postgres/types.js'
import type { Erasure } from '../../../table/erasures.js'
import type { Transaction } from '../../../table/transaction.js'
import type { PostgresSettings } from '../options.js'
import { TableProgress } from '../progress.js'
import { columnsOf, selectOf } from '../snapshot/copy-table.js'
import { groupBytesFor, writeParts } from '../parts.js'
import { mapColumns, withRemembered } from '../mapping.js'
import { replaceRows } from './by-keys.js'
import { fingerprints, isEmpty, pagesPerRange, rangeChunks } from './ranges.js'
import { RANGES, type Ranges } from './state.js'
import { newPart } from './tidied.js'

export interface Update {
  session: Session
  settings: PostgresSettings
  transaction: Transaction
  /** With the columns to mirror. */
  table: TableInfo
  types: TypeOptions
  origin: string
  /** Reads what must stay out of the files. It is called only if there is anything to write. */
  withErasures<T>(task: (erasures: Erasure[]) => Promise<T>): Promise<T>
}

/** The files that a commit adds, and the rows that were read for them. */
export interface Updated {
  files: StagedRows[]
  rows: number
}

const UNCHANGED: Updated = { files: [], rows: 0 }

/** The plans for the rows that meet any of some conditions, unless those need other types than the files have. */
async function plansWithin(
  { session, table, types, transaction }: Update,
  conditions: (string | undefined)[],
): Promise<ColumnPlan[] | undefined> {
  const { schema } = transaction
  const where = conditions.includes(undefined) ? undefined : conditions.join(' OR ') || 'false'
  const plans = await planColumns(
    session,
    table,
    table.columns,
    where,
    withRemembered(types, mapColumns(schema, table.columns, true)),
  )
  return plans.every(({ type }, index) => type === schema[index].type) ? plans : undefined
}

/** Replaces the files of the ranges whose fingerprints are not those `before`. */
async function fetchRanges(update: Update, plans: ColumnPlan[], before: Ranges, found: string[]): Promise<Updated> {
  const { session, settings, transaction, table } = update
  const { fileBytes, fetchSize, poolSize } = settings
  const files: StagedRows[] = []
  const cells: Ranges['cells'] = []
  const changed = found.filter((fingerprint, index) => fingerprint !== before.cells[index]?.fingerprint)
  const { onBatch } = new TableProgress(progressLines(session.options.log), table, changed.length / found.length)
  await update.withErasures(async erasures => {
    const select = selectOf(plans, transaction.schema, erasures)
    for (const [index, chunks] of rangeChunks(table, before.pages, poolSize).entries()) {
      const [old, fingerprint] = [before.cells[index], found[index]]
      const cell = old?.fingerprint === fingerprint ? old : { fingerprint, paths: [] }
      cells.push(cell)
      // readers want a file even of a table without rows
      if (cell === old || (index > 0 && isEmpty(fingerprint))) continue
      const read = { table, columns: plans, chunks, fetchSize, batchBytes: groupBytesFor(fileBytes), onBatch }
      const { feed, done } = readTable(session, read)
      const nameOf = (): string => cell.paths[cell.paths.push(newPart(transaction)) - 1]
      const parts = await writeParts(transaction, feed, { select, fileBytes, nameOf }).catch(error => {
        feed.fail(error)
        throw error
      })
      files.push(...parts)
      await done
    }
  })
  const kept = new Set(cells.flatMap(({ paths }) => paths))
  for (const path of transaction.paths()) if (!kept.has(path)) transaction.remove(path)
  transaction.setPosition(RANGES, { pages: before.pages, cells } satisfies Ranges)
  return { files, rows: files.reduce((sum, { rows }) => sum + rows, 0) }
}

export async function copyWhole(update: Update): Promise<Updated> {
  const { session, transaction, table, types, origin } = update
  const plans = await planColumns(session, table, table.columns, undefined, types)
  const columns = columnsOf(table, plans).map((column, index): Column => ({
    ...column,
    number: plans[index].source.number,
    digits: plans[index].digits,
  }))
  for (const path of transaction.paths()) transaction.remove(path)
  await transaction.evolve(columns)
  const pages = pagesPerRange(session, table)
  return fetchRanges(update, plans, { pages, cells: [] }, await fingerprints(session, table, pages, origin))
}

/** For a table whose shape is as it was. */
export async function compare(update: Update): Promise<Updated> {
  const { session, transaction, table, origin } = update
  const before = transaction.position<Ranges>(RANGES)
  const pages = pagesPerRange(session, table)
  // ranges that were cut for a far smaller table have grown too many
  if (!before || pages > 4 * before.pages || (pages === 0 && before.pages > 0)) return copyWhole(update)
  const found = await fingerprints(session, table, before.pages, origin)
  const changed = rangeChunks(table, before.pages, 1).filter(
    (_, index) => found[index] !== before.cells[index]?.fingerprint,
  )
  if (changed.length === 0 && found.length === before.cells.length) return UNCHANGED
  const plans = await plansWithin(update, changed.flat())
  return plans ? fetchRanges(update, plans, before, found) : copyWhole(update)
}

/** For a table whose shape is as it was, given the keys of all rows that have changed. */
export async function applyKeys(update: Update, keys: ChangedKeys): Promise<Updated> {
  if (keys.size === 0) return UNCHANGED
  const chunks = keys.conditions()
  const plans = await plansWithin(update, chunks)
  if (!plans) return copyWhole(update)
  update.transaction.setPosition(RANGES, null)
  return update.withErasures(erasures =>
    replaceRows(update, plans, { chunks, gone: keys.goneAs(update.table) }, erasures),
  )
}
