// Replaces the rows that have some keys by those that the table has now.

import { DamageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { removePath, sizeSoFar } from '../../../common/temp-folder.js'
import { type LocalFile, sumOfRows } from '../../../run/files.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import { Deletion } from '../../../table/deletions.js'
import { nextPart } from '../../../table/layouts.js'
import type { Transaction } from '../../../table/transaction.js'
import { type Copy, type Parts, writeRows } from '../copy.js'
import type { Updated } from '../cycle.js'
import type { TableUpdate } from '../table-update.js'
import { fileBytesOf } from './sizes.js'

/** `chunks` have the rows that may have changed. */
export interface ChangedRows extends Pick<Copy, 'plans' | 'chunks' | 'erasures' | 'progress'> {
  /** At most how many rows those are, if that is known. */
  mostRows?: number
  /** Has the keys that may have lost their rows. */
  gone?: TableInfo
  /**
   * Where the keys of deleted rows are not known, this has all rows, and any stored row with another key goes. If their
   * `count` is known and is the mirror's too, none can have been deleted.
   */
  survivors?: { chunks: TableInfo[]; count?: number }
}

export async function replaceRows(
  update: TableUpdate,
  transaction: Transaction,
  { gone, survivors, mostRows = 0, ...changed }: ChangedRows,
): Promise<Updated> {
  const { table, settings } = update
  const deletion = new Deletion(transaction)
  const temporary: string[] = []
  const kept = { bytes: 0, rows: 0 }
  const keep: Parts<LocalFile>['keep'] = async ({ write }) => {
    const file = table.runtime.temp.path()
    const sizeOf = (): number => sizeSoFar(file)
    temporary.push(file)
    const rows = await write(file, sizeOf)
    kept.bytes += sizeOf()
    kept.rows += rows
    return { file, rows }
  }
  // the keys go through the server, so that they are converted and hashed just as their rows were
  const fetchKeys = (chunks: Copy['chunks']): Promise<LocalFile[]> => {
    const plans = changed.plans.filter((_, index) => table.schema[index].key)
    const footer = transaction.footer({ columns: deletion.key })
    return writeRows(update, { plans, chunks, erasures: [], footer, fileBytes: () => Infinity, keep })
  }
  const withRows = (files: LocalFile[]): LocalFile[] => files.filter(({ rows }) => rows > 0)
  const pathsOf = (files: LocalFile[]): string[] => files.map(({ file }) => file)
  try {
    const footer = transaction.footer({ columns: table.schema })
    // files that are sized for the whole change need no merge after it
    const expectedBytes = (): number => kept.rows && kept.bytes * Math.max(mostRows / kept.rows, 1)
    const fileBytes = (): number => Math.min(fileBytesOf(transaction, expectedBytes()), settings.fileBytes)
    const { keptOut } = update
    const fetched = withRows(await writeRows(update, { ...changed, footer, fileBytes, keep }))
    // a row that has changed into an erased version stays out, and its earlier one must still go
    const leaving = [...(update.keptOut > keptOut ? changed.chunks : []), ...(gone ? [gone] : [])]
    await deletion.addRowsWith(pathsOf([...fetched, ...(leaving.length > 0 ? withRows(await fetchKeys(leaving)) : [])]))
    const isCountOff = (): boolean => survivors!.count !== deletion.rowsLeft + sumOfRows(fetched)
    // an erased row is missing from the mirror, and would make up for a deleted one
    const hasErasures = changed.erasures.length > 0
    if (survivors && (hasErasures || isCountOff())) {
      await deletion.addRowsWithout(pathsOf(await fetchKeys(survivors.chunks)))
      if (survivors.count !== undefined && !hasErasures && isCountOff())
        throw new DamageError(`${table.locate()} has another number of rows than its table.`)
    }
    // new files come first, so that an old one which loses all its rows is not kept as the table's last
    const added = await mapSettled(fetched, 4, file => transaction.add(nextPart(transaction), file))
    return { files: [...(await deletion.stage()), ...added], rows: sumOfRows(fetched) }
  } finally {
    await Promise.all(temporary.map(removePath))
  }
}
