// Takes events out of a dataset by their ids.
import { posix } from 'node:path'

import { ExportError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Engine } from '../parquet/engine.js'
import { readParquet } from '../parquet/sql.js'
import { joinKey } from '../store/store.js'
import { idKeysOf, IDS_FOLDER, withRowIds } from './event-ids.js'
import type { OpenFile } from './files.js'
import { EVENT_HASH } from './identity.js'
import type { Transaction } from './transaction.js'

/** Takes the events whose hashes a query gives out of the files of ids at some keys. */
export async function removeFromIdFiles(
  transaction: Transaction,
  keys: string[],
  hashes: string,
  engine: Engine,
): Promise<void> {
  const { runtime } = transaction.table
  const isGone = `${EVENT_HASH} IN (${hashes})`
  await mapSettled(keys, 2, key =>
    runtime.withFiles([key], async paths => {
      const from = `FROM ${readParquet(paths)}`
      if (!(await engine.firstRow(['true'], `${from} WHERE ${isGone}`))[0]) return
      const [path, select] = [joinKey(IDS_FOLDER, posix.basename(key)), `${from} WHERE NOT ${isGone}`]
      transaction.removeDocument(path)
      await transaction.addDocument(path, { select, footer: { columns: [] }, mode: 'streaming' })
    }),
  )
}

/** Writes some files again without the events whose hashes a query gives. */
export async function removeEvents(transaction: Transaction, files: OpenFile[], hashes: string): Promise<void> {
  const { table } = transaction
  const engine = await table.runtime.engine('single')
  for (const file of files) {
    if (table.descriptor!.hasIdFiles && file.recorded!.isReordered)
      throw new ExportError(
        `Another engine has merged ${table.locate(file.path)}, so its rows cannot be told by their ids. Pass --on-repeat first.`,
      )
    const [places = []] = await withRowIds(table, file, select =>
      engine.columns(
        `SELECT place::INTEGER FROM (SELECT *, row_number() OVER () - 1 AS place FROM (${select})) WHERE ${EVENT_HASH} IN (${hashes})`,
        0,
      ),
    )
    if (places.length > 0) await transaction.rewriteWithout(file, Uint32Array.from(places as number[]).sort())
  }
  if (table.descriptor!.hasIdFiles)
    await removeFromIdFiles(
      transaction,
      [...new Set(files.flatMap(({ path }) => idKeysOf(table, path)))],
      hashes,
      engine,
    )
}
