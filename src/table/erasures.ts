// What keeps erased rows from coming back: files with a hash of each one's identity. They lie outside the state, so
// that they outlast its loss.
import { hash, randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import { DoubtError, listed } from '../common/errors.js'
import { IdSet } from '../common/id-set.js'
import { groupBy, mapSettled } from '../common/tasks.js'
import { asUuid } from '../common/uuid.js'
import { readFacts } from '../parquet/footer.js'
import { readParquet } from '../parquet/sql.js'
import { type Column, sourceNameOf } from '../schema/column.js'
import { hashOf, keyOf, type Redacted } from '../schema/redactions.js'
import { joinKey } from '../store/store.js'
import { erasedColumn, eventHash, valuesHash } from './identity.js'
import type { Lineage } from './state/entries.js'
import type { TableView } from './table.js'
import type { Transaction } from './transaction.js'

export const ERASED_FOLDER = '_erased'
const ENDING = '.hashes'

/** How the hashes in a file were made. One of format 2 has only `columns` and `sourceTable`. */
export interface ErasureFooter {
  /** The columns that `hash` is of, as they were then. */
  columns: Column[]
  /** Those that `fallback` is of, if the file has that. It finds a row again after a change of type. */
  fallbackColumns?: Column[]
  /** The table of a database in which the columns have their numbers. */
  sourceTable?: string
  /** The rules that had been applied to those columns. */
  redacted?: Redacted[]
  /** Tells the key under which the hashes were made, if any. */
  key?: string
  /** Set if the rows were no longer the source's present ones. Such an erasure lapses where it cannot be followed. */
  isOfOldVersions?: boolean
  /**
   * Set if the hashes are of an earlier form of the rows, which the source did not have when that form changed. They keep
   * nothing out by themselves, but each row that is read is looked up in them.
   */
  isOutdated?: boolean
  /** Set besides that if they are of the rows' `shortKeyOf`, which finds a row that has moved to another partition. */
  isOfShortKey?: boolean
}

/** The hashes of some erased rows. */
export interface Erasure extends ErasureFooter {
  /** Whether the rows to be tested are of the same table of the database, if that is known. */
  isSameTable?: boolean
  /** Each has the path that it has in its table. */
  files: { table: TableView; path: string; local: string }[]
}

export const idOf = (lineage: Pick<Lineage, 'origin' | 'oid'> | undefined): string | undefined =>
  lineage && `${lineage.origin} ${lineage.oid}`

/** What follows FROM for an erasure's hashes. */
export const hashesIn = ({ files }: Pick<Erasure, 'files'>): string => readParquet(files.map(({ local }) => local))

const saltOf = (key: string, place: string): string => hashOf('export-parquet erasures', keyOf(key, place))

/** The SQL for a hash as it is stored under a key, without which no guess can be tested. `place` is the output's. */
export function underKey(plainHash: string, key: string | undefined, place: string): string {
  return key === undefined ? plainHash : `left(sha256('${saltOf(key, place)}' || (${plainHash})::VARCHAR), 32)::UUID`
}

export const newErasurePath = (): string => joinKey(ERASED_FOLDER, randomUUID() + ENDING)

/** The query for the rows of an erasure's file, given one for plain hashes as `hash` and `fallback`. */
export function keyedHashes(select: string, { fallbackColumns, key }: ErasureFooter, table: TableView): string {
  const names = fallbackColumns ? ['hash', 'fallback'] : ['hash']
  const list = names.map(name => `${underKey(name, key, table.locate())} AS ${name}`)
  return `FROM (SELECT DISTINCT ${list} FROM (${select})) ORDER BY hash`
}

export async function erasurePaths(table: TableView): Promise<string[]> {
  const entries = await table.runtime.store.list(table.keyOf(ERASED_FOLDER), 'shallow')
  return entries.filter(({ key }) => key.endsWith(ENDING)).map(({ key }) => joinKey(ERASED_FOLDER, posix.basename(key)))
}

/** Records the plain hashes that a query gives as `hash` and `fallback`, for the transaction's table as it is. */
export async function addErasure(
  transaction: Transaction,
  select: string,
  { columns, fallbackColumns, ...kind }: ErasureFooter,
): Promise<void> {
  const { settings, lineage, table } = transaction
  const key = settings.redactions?.key
  const footer: ErasureFooter = {
    columns: columns.map(erasedColumn),
    fallbackColumns: fallbackColumns?.map(erasedColumn),
    key,
    ...kind,
    sourceTable: idOf(lineage),
    redacted: settings.redacted ?? [],
  }
  await transaction.addDocument(newErasurePath(), {
    select: keyedHashes(select, footer, table),
    footer,
    mode: 'streaming',
  })
}

/**
 * Runs a task with the erasures of some tables. Of those with one path the first counts, since it is a copy that has
 * been brought up to date. `lineage` is that of the rows to be tested.
 */
export async function withErasures<T>(
  tables: TableView[],
  task: (erasures: Erasure[]) => Promise<T>,
  lineage: Lineage | undefined = tables[0]?.lineage,
): Promise<T> {
  const listed = await mapSettled(tables, 8, async table => (await erasurePaths(table)).map(path => ({ table, path })))
  const first = [...groupBy(listed.flat(), ({ path }) => path).values()].map(([each]) => each)
  if (first.length === 0) return task([])
  const [{ runtime }] = tables
  const byKey = new Map(first.map(each => [each.table.keyOf(each.path), each]))
  return runtime.withFiles([...byKey.keys()], async (paths, found) => {
    const footers = await mapSettled(found, 8, async key => {
      const { footer, rows } = await readFacts(runtime.store, (await runtime.store.stat(key))!)
      // an empty file only stands in for a related table's
      return rows > 0 ? JSON.stringify({ ...footer, crc32: undefined }) : ''
    })
    const filled = [...paths.keys()].filter(index => footers[index])
    const erasures = [...groupBy(filled, index => footers[index])].map(([text, own]): Erasure => {
      const footer = JSON.parse(text) as ErasureFooter
      const isSameTable = footer.sourceTable && lineage ? footer.sourceTable === idOf(lineage) : undefined
      return { ...footer, isSameTable, files: own.map(index => ({ ...byKey.get(found[index])!, local: paths[index] })) }
    })
    return task(erasures)
  })
}

/** Which of some columns each of an erasure's is now. A renamed one is found by its number. */
export function counterparts<T extends Pick<Column, 'name' | 'source' | 'number'>>(
  { isSameTable }: Erasure,
  old: Column[],
  now: T[],
): (T | undefined)[] {
  return old.map(column => {
    const byName = now.find(({ source, name }) => (source ?? name) === sourceNameOf(column))
    const byNumber = now.find(({ number }) => number !== undefined && number === column.number)
    if (isSameTable === undefined) return byName ?? byNumber
    return isSameTable ? (byNumber ?? byName) : byName
  })
}

/** The error for erased rows that cannot be recognised any more. */
export function untraceable(cause: string): DoubtError {
  return new DoubtError(
    `Rows were erased from this output, and ${cause} they cannot be told from the others. Erase them in the source too, and export to another output.`,
  )
}

/** The condition that a row with some columns has been erased. */
export function isErased(erasures: Erasure[], columns: Column[], valueOf?: (column: Column) => string): string {
  const tests = erasures.flatMap(erasure => {
    if (erasure.isOutdated) return []
    const present = counterparts(erasure, erasure.columns, columns)
    const lost = erasure.columns.filter((_, index) => !present[index]).map(sourceNameOf)
    if (lost.length > 0 && erasure.isOfOldVersions) return []
    if (lost.length > 0) throw untraceable(`without ${listed(lost)}`)
    const plain = valuesHash(present as Column[], valueOf, erasure.columns)
    return `${underKey(plain, erasure.key, erasure.files[0].table.locate())} IN (SELECT hash FROM ${hashesIn(erasure)})`
  })
  return `(${tests.join(' OR ') || 'false'})`
}

const words = new Int32Array(4)

function packed(hex: string): Int32Array {
  for (let index = 0; index < 4; index++) words[index] = Number.parseInt(hex.slice(index * 8, index * 8 + 8), 16)
  return words
}

/** The erasures of some datasets in memory, since events are tested one by one before they reach DuckDB. */
export class ErasedEvents {
  private readonly hashes: IdSet = new IdSet()
  /** Set if any was made under a key. */
  private salt?: string

  static async of(tables: TableView[]): Promise<ErasedEvents> {
    const erased = new ErasedEvents()
    await withErasures(tables, async erasures => {
      for (const erasure of erasures) {
        const [{ table }] = erasure.files
        if (erasure.key !== undefined) erased.salt = saltOf(erasure.key, table.locate())
        const engine = await table.runtime.engine('single')
        const [hashes] = await engine.columns(`SELECT replace(hash::VARCHAR, '-', '') FROM ${hashesIn(erasure)}`, 0)
        for (const hex of hashes) erased.hashes.add(packed(hex as string))
      }
    })
    return erased
  }

  get isEmpty(): boolean {
    return this.hashes.size === 0
  }

  has({ flowType, eventType, bucket }: { flowType: string; eventType: string; bucket: string }, id: string): boolean {
    return this.hasHash(eventHash(flowType, eventType, bucket, id))
  }

  /** Takes a hash that is under no key, in 32 hex digits. */
  hasHash(plain: string): boolean {
    const { hashes, salt } = this
    if (hashes.has(packed(plain))) return true
    return salt !== undefined && hashes.has(packed(hash('sha256', salt + asUuid(plain))))
  }
}
