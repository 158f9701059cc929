// What erasing from a backfill takes beyond the steps for any table.
import { ExportError } from '../../common/errors.js'
import { digestsOfRows } from '../../stored/digest/rows.js'
import { recordHash } from '../../stored/erased-records.js'
import { settingsOf } from '../../stored/events.js'
import type { Stored } from '../../stored/find.js'
import { Runs, unfinishedMessage } from '../../stored/runs.js'
import { addErasure } from '../../table/erasures.js'
import { withCopies } from '../../table/files.js'
import type { Transaction } from '../../table/transaction.js'
import type { Matches } from './matches.js'

/** Deletes the files that killed shards have left. It fails while a run still needs its own. */
export async function clearStaged({ table }: Stored): Promise<void> {
  const { store } = table!.runtime
  const runs = new Runs(store, table!.folder)
  const [last, unfinished] = [await runs.last(), await runs.unfinished(table!)]
  if (unfinished && !unfinished.failure)
    throw new ExportError(
      `${unfinishedMessage(unfinished)} Its staged files cannot be erased from. Finish it or, to give it up, stop its shards and delete ${store.locate(runs.planKey(last!))} and ${store.locate(runs.folderOf(last!))}.`,
    )
  // also those of a plan that has been deleted
  await runs.clear(Infinity, true)
}

/** Records some matches by their digests, so that a later run keeps them out. */
export async function addRecordErasure(transaction: Transaction, all: Matches[]): Promise<void> {
  const { runtime, schema } = transaction.table
  const hashes: string[] = []
  for (const matches of all)
    for (const each of await matches.byFile()) {
      const [{ file }, places] = [each, await matches.placesIn(each)]
      // a file of an earlier run has that run's columns
      const digests = await withCopies(runtime, [file], true, ([path]) =>
        digestsOfRows(runtime, file, path, places, file.recorded && schema),
      )
      for (const words of digests) hashes.push(recordHash(words, settingsOf(file)))
    }
  if (hashes.length === 0) return
  await runtime.withLines(hashes, lines =>
    addErasure(transaction, `SELECT line::UUID AS hash FROM (${lines})`, { columns: [] }),
  )
}
