// What compacting and erasing need to know of a dataset.
import { posix } from 'node:path'

import { ExportError } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import { literal, readParquet } from '../../../parquet/sql.js'
import type { Transaction } from '../../../table/transaction.js'
import type { Tidied } from '../../compact/tidied.js'
import type { OpenFile } from '../../stored/files.js'
import { eventTime } from '../../stored/json-rows.js'
import { stampOf } from '../stamps.js'
import { bucketsOf } from './ledger.js'
import type { OpenDataset } from './open.js'

/** For a dataset without envelopes: runs a task on the query for the ids of some files' rows, in the order of those. */
export async function withIdsOf<T>(
  { table, layout }: OpenDataset,
  files: OpenFile[],
  task: (select: string) => Promise<T>,
): Promise<T> {
  const { output } = table
  const partition = posix.dirname(files[0].path).replace(/\D/g, '')
  const keys = files.map(({ path }) => table.keyOf(layout.idsPath(stampOf(path), '')))
  return output.withFiles(keys, async paths => {
    const from = `FROM ${readParquet(paths)} WHERE starts_with(origin ->> 2, ${literal(partition)})`
    const [count] = paths.length < keys.length ? [] : await (await output.engine()).firstRow(['count(*)'], from)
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
  let buckets: Map<string, string[]> | undefined

  async function moveIds(transaction: Transaction, files: OpenFile[], stampMs: number): Promise<void> {
    const path = layout.idsPath(stampMs, '')
    await withIdsOf(dataset, files, select =>
      transaction.addDocument(path, { select, footer: { columns: [] }, lane: 'streaming' }),
    )
    // a roll's ids stay while it has a file in another partition
    const merged = new Set(files.map(file => file.path))
    const others = new Set([...table.files()].flatMap(([own]) => (merged.has(own) ? [] : stampOf(own))))
    for (const stamp of [...merged].map(stampOf)) if (!others.has(stamp)) transaction.remove(layout.idsPath(stamp, ''))
  }

  return {
    table,
    rank: stampOf,
    timeOf: eventTime,
    async merged(transaction, files) {
      const [stampMs, stamps] = [nextStamp(), new Set(files.map(({ path }) => stampOf(path)))]
      const folder = posix.dirname(files[0].path)
      for (const key of (buckets ??= groupBy(bucketsOf(table).keys(), folderOf)).get(folder) ?? []) {
        const rolls = [...new Set(ledger.get(key)!.rolls.map(stamp => (stamps.has(stamp) ? stampMs : stamp)))]
        if (rolls.includes(stampMs)) ledger.update(key, { rolls })
      }
      ledger.release(transaction)
      if (shape.payloadOnly) await moveIds(transaction, files, stampMs)
      return posix.join(folder, posix.basename(layout.dataPath(stampMs, '')))
    },
  }
}
