// What keeps erased rows from coming back: files with a hash of each one's identity. They lie outside the state, so
// that they outlast its loss.
import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import { ExportError, listed } from '../common/errors.js'
import { IdSet } from '../common/id-set.js'
import { groupBy, mapSettled } from '../common/tasks.js'
import { readFacts } from '../parquet/footer.js'
import { readParquet } from '../parquet/sql.js'
import { type Column, sourceNameOf } from '../schema/column.js'
import { joinKey } from '../store/store.js'
import { eventHash, type RowIdentity, valuesHash } from './identity.js'
import type { Lineage } from './state/entries.js'
import type { TableView } from './table.js'
import type { Transaction } from './transaction.js'

export const ERASED_FOLDER = '_erased'
const ENDING = '.hashes'

interface ErasureFooter {
  columns: Column[]
  /** The table of a database in which the columns have their numbers. */
  sourceTable?: string
}

const idOf = (lineage: Lineage | undefined): string | undefined => lineage && `${lineage.origin} ${lineage.oid}`

export async function erasurePaths(table: TableView): Promise<string[]> {
  const entries = await table.runtime.store.list(table.keyOf(ERASED_FOLDER), 'shallow')
  return entries.filter(({ key }) => key.endsWith(ENDING)).map(({ key }) => joinKey(ERASED_FOLDER, posix.basename(key)))
}

/** Records the hashes of an identity, which a query gives as `hash`. */
export async function addErasure(transaction: Transaction, select: string, identity: RowIdentity): Promise<void> {
  const columns = identity.columns.map(({ name, source, type, number }) => ({ name, source, type, number }))
  const footer: ErasureFooter = { columns, sourceTable: idOf(transaction.lineage) }
  await transaction.addDocument(joinKey(ERASED_FOLDER, randomUUID() + ENDING), {
    select: `FROM (${select}) ORDER BY hash`,
    footer,
    mode: 'streaming',
  })
}

/** The hashes of some erased rows. */
export interface Erasure {
  /** The columns that were hashed, as they were then. */
  identity: Column[]
  /** Whether the rows to be tested are of the same table of the database, if that is known. */
  isSameTable?: boolean
  /** What follows FROM. */
  from: string
}

/** Runs a task with the erasures of some tables. `lineage` is that of the rows to be tested. */
export async function withErasures<T>(
  tables: TableView[],
  task: (erasures: Erasure[]) => Promise<T>,
  lineage: Lineage | undefined = tables[0]?.lineage,
): Promise<T> {
  const keys = await mapSettled(tables, 8, async table => (await erasurePaths(table)).map(path => table.keyOf(path)))
  if (keys.flat().length === 0) return task([])
  const [{ runtime }] = tables
  return runtime.withFiles(keys.flat(), async (paths, found) => {
    const identities = await mapSettled(found, 8, async key => {
      const { footer } = await readFacts(runtime.store, { key, bytes: (await runtime.store.size(key))! })
      const { columns: identity, sourceTable } = footer as ErasureFooter
      return JSON.stringify({ identity, isSameTable: sourceTable && lineage && sourceTable === idOf(lineage) })
    })
    const groups = groupBy(paths.keys(), index => identities[index])
    return task(
      [...groups].map(([text, own]) => ({
        ...(JSON.parse(text) as Erasure),
        from: readParquet(own.map(index => paths[index])),
      })),
    )
  })
}

/** The condition that a row with some columns has been erased. A renamed column is found by its number. */
export function isErased(erasures: Erasure[], columns: Column[], valueOf?: (column: Column) => string): string {
  const tests = erasures.map(({ identity, isSameTable, from }) => {
    const present = identity.map(old => {
      const byName = columns.find(column => sourceNameOf(column) === sourceNameOf(old))
      const byNumber = columns.find(({ number }) => number !== undefined && number === old.number)
      if (isSameTable === undefined) return byName ?? byNumber
      return isSameTable ? (byNumber ?? byName) : byName
    })
    const lost = identity.filter((_, index) => !present[index]).map(sourceNameOf)
    if (lost.length > 0)
      throw new ExportError(
        `Rows were erased from this output, and without ${listed(lost)} they cannot be told from the others. Erase them in the source too, and export to another output.`,
      )
    return `${valuesHash(present as Column[], valueOf)} IN (SELECT hash FROM ${from})`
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

  static async of(tables: TableView[]): Promise<ErasedEvents> {
    const erased = new ErasedEvents()
    await withErasures(tables, async erasures => {
      for (const { from } of erasures) {
        const engine = await tables[0].runtime.engine('single')
        const [hashes] = await engine.columns(`SELECT replace(hash::VARCHAR, '-', '') FROM ${from}`, 0)
        for (const hex of hashes) erased.hashes.add(packed(hex as string))
      }
    })
    return erased
  }

  get isEmpty(): boolean {
    return this.hashes.size === 0
  }

  has({ flowType, eventType, bucket }: { flowType: string; eventType: string; bucket: string }, id: string): boolean {
    return this.hashes.has(packed(eventHash(flowType, eventType, bucket, id)))
  }
}
