// What compacting and erasing need to know of a dataset.
import { posix } from 'node:path'

import { ExportError } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import { literal, readParquet } from '../../../parquet/sql.js'
import type { Transaction } from '../../../table/transaction.js'
import type { Replaced, Tidied } from '../../compact/tidied.js'
import { eventTime } from '../../../stored/json-rows.js'
import { stampOf } from '../stamps.js'
import { bucketsOf } from './ledger.js'
import type { OpenDataset } from './open.js'

/** For a dataset without envelopes: runs a task on the query for the ids of some files' rows, in the order of those. */
export async function withIdsOf<T>(
  { table, layout }: OpenDataset,
  files: Replaced[],
  task: (select: string) => Promise<T>,
): Promise<T> {
  const { runtime } = table
  const partition = posix.dirname(files[0].path).replace(/\D/g, '')
  const keys = files.map(({ path }) => table.keyOf(layout.idsPath(stampOf(path), '')))
  return runtime.withFiles(keys, async paths => {
    const from = `FROM ${readParquet(paths)} WHERE starts_with(origin ->> 2, ${literal(partition)})`
    const [count] = paths.length < keys.length ? [] : await (await runtime.engine()).firstRow(['count(*)'], from)
    if (Number(count) !== files.reduce((sum, { rows }) => sum + rows, 0))
      throw new ExportError(
        `The ids in ${table.locate(posix.dirname(layout.idsPath(0, '')))} do not match ${table.locate(files[0].path)} or a file after it. Restore that folder.`,
      )
    return task(`SELECT origin, id ${from}`)
  })
}

export function tidiedDataset(dataset: OpenDataset, nextStamp: () => number): Tidied {
  const { table, layout, ledger, shape } = dataset
  const bucketIn = (key: string): string => (JSON.parse(key) as string[])[2]
  const folderOf = (key: string): string => posix.dirname(layout.dataPath(0, bucketIn(key)))
  let previous: number | undefined
  let buckets: Map<string, string[]> | undefined

  async function moveIds(transaction: Transaction, files: Replaced[], stampMs: number): Promise<void> {
    const path = layout.idsPath(stampMs, '')
    await withIdsOf(dataset, files, select =>
      transaction.addDocument(path, { select, footer: { columns: [] }, mode: 'streaming' }),
    )
    // a roll's ids stay while a bucket of another partition needs them
    const needed = ledger.rolls()
    for (const stamp of files.map(file => stampOf(file.path)))
      if (!needed.has(stamp)) transaction.remove(layout.idsPath(stamp, ''))
  }

  return {
    table,
    rank: stampOf,
    timeOf: eventTime,
    needsOrder: shape.payloadOnly,
    async merged(transaction, files, isReordered) {
      const [stampMs, stamps] = [nextStamp(), new Set(files.map(({ path }) => stampOf(path)))]
      const folder = posix.dirname(files[0].path)
      const path = posix.join(folder, posix.basename(layout.dataPath(stampMs, '')))
      // the ids stay where they are, since the rows no longer tell which is whose
      if (shape.payloadOnly && isReordered) return path
      for (const key of (buckets ??= groupBy(bucketsOf(table).keys(), folderOf)).get(folder) ?? []) {
        const { rolls } = ledger.get(key)!
        if (!rolls.some(stamp => stamps.has(stamp) || (isReordered && stamp === previous))) continue
        ledger.update(key, { rolls: [...rolls.filter(stamp => !stamps.has(stamp)), stampMs] })
      }
      previous = stampMs
      if (shape.payloadOnly) await moveIds(transaction, files, stampMs)
      ledger.release(transaction)
      return path
    },
  }
}
