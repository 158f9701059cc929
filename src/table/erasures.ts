// What keeps erased rows from coming back: files with a hash of each one's identity. They lie outside the state, so
// that they outlast its loss.
import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import { ExportError, listed } from '../common/errors.js'
import { groupBy, mapSettled } from '../common/tasks.js'
import { readFacts } from '../parquet/footer.js'
import { identifier, readParquet } from '../parquet/sql.js'
import { type Column, sourceNameOf } from '../schema/column.js'
import { joinKey } from '../store/store.js'
import type { TableView } from './table.js'
import type { Transaction } from './transaction.js'

export const ERASED_FOLDER = '_erased'
const ENDING = '.hashes'

/** The hash of a row's values in some columns, as SQL. A wider type of number gives the same hash. */
export function identityHash(
  columns: Column[],
  valueOf: (column: Column) => string = ({ name }) => identifier(name),
): string {
  const texts = columns.map(column => {
    const text = `${valueOf(column)}::VARCHAR`
    return /^(DECIMAL|FLOAT|DOUBLE)/.test(column.type)
      ? String.raw`regexp_replace(${text}, '(\.\d*[1-9])0+$|\.0+$', '\1')`
      : text
  })
  return `md5(json_array(${texts.join(', ')})::VARCHAR)::UUID`
}

export async function erasurePaths({ runtime, folder }: TableView): Promise<string[]> {
  const entries = await runtime.store.list(joinKey(folder, ERASED_FOLDER), 'shallow')
  return entries.filter(({ key }) => key.endsWith(ENDING)).map(({ key }) => joinKey(ERASED_FOLDER, posix.basename(key)))
}

/** Records the hashes that a query gives as `hash`. `identity` has the columns that they are of, and none for events. */
export async function addErasure(transaction: Transaction, select: string, identity: Column[]): Promise<void> {
  const columns = identity.map(({ name, source, type, number }) => ({ name, source, type, number }))
  const path = joinKey(ERASED_FOLDER, randomUUID() + ENDING)
  await transaction.addDocument(path, {
    select: `FROM (${select}) ORDER BY hash`,
    footer: { columns },
    mode: 'streaming',
  })
}

/** The hashes of some erased rows. */
export interface Erasure {
  identity: Column[]
  /** What follows FROM. */
  from: string
}

/** Runs a task with the erasures of some tables. */
export async function withErasures<T>(tables: TableView[], task: (erasures: Erasure[]) => Promise<T>): Promise<T> {
  const keys = await mapSettled(tables, 8, async table => (await erasurePaths(table)).map(path => table.keyOf(path)))
  if (keys.flat().length === 0) return task([])
  const [{ runtime }] = tables
  return runtime.withFiles(keys.flat(), async (paths, found) => {
    const identities = await mapSettled(found, 8, async key => {
      const { footer } = await readFacts(runtime.store, { key, bytes: (await runtime.store.size(key))! })
      return JSON.stringify(footer!.columns)
    })
    const groups = groupBy(paths.keys(), index => identities[index])
    return task(
      [...groups].map(([identity, own]) => ({
        identity: JSON.parse(identity) as Column[],
        from: readParquet(own.map(index => paths[index])),
      })),
    )
  })
}

/** The condition that a row with some columns has been erased. A renamed column is found by its number. */
export function isErased(erasures: Erasure[], columns: Column[], valueOf?: (column: Column) => string): string {
  const tests = erasures.map(({ identity, from }) => {
    const present = identity.map(
      old =>
        columns.find(column => sourceNameOf(column) === sourceNameOf(old)) ??
        columns.find(({ number }) => number !== undefined && number === old.number),
    )
    const lost = identity.filter((_, index) => !present[index]).map(sourceNameOf)
    if (lost.length > 0)
      throw new ExportError(
        `Rows were erased from this output, and without ${listed(lost)} they cannot be told from the others. Erase them in the source too, and export to another output.`,
      )
    return `${identityHash(present as Column[], valueOf)} IN (SELECT hash FROM ${from})`
  })
  return `(${tests.join(' OR ') || 'false'})`
}
